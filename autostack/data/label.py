"""Conversion between the label's values and class codes or standardized numbers."""

from functools import cached_property
from itertools import filterfalse
from typing import Any

import numpy as np
import pandas as pd

from autostack.core import Array, Problem, Target, expand_probabilities, record
from autostack.data import number_parsing, strings
from autostack.data.date_parsing import DateFormat
from autostack.data.file_formats import get_option, mask_values
from autostack.data.strings import BOOLEAN_TOKENS, MIDNIGHT, is_placeholder
from autostack.data.value_parsing import ValueFormat, apply_format, detect_kinds, parse_column
from autostack.errors import InputError

_MAX_CITED_VALUES = 5


@record("label")
class LabelCodec:
    """Converts labels to class codes or standardized numbers, and predictions back."""

    name: str
    problem: Problem
    classes: tuple[Any, ...] = ()  # in the order of `predict_proba`
    positive_index: int = 1  # in `classes`, for a binary label
    dtype: str = "float64"  # of the predictions
    categories: tuple[Any, ...] = ()  # all levels, if the column was categorical
    ordered: bool = False
    value_format: ValueFormat | None = None  # for regression
    na_values: tuple[str, ...] = ()

    @property
    def positive_class(self) -> Any:
        return self.classes[self.positive_index]

    @property
    def has_order(self) -> bool:
        """Whether the classes are numbers, an ordered categorical's levels, or only two."""
        return self.ordered or len(self.classes) <= 2 or not self._has_text_classes

    @property
    def _has_text_classes(self) -> bool:
        return all(isinstance(value, str | bytes) for value in self.classes)

    def encode(self, column: pd.Series) -> tuple[Array, Target]:
        """Return the indices of the labeled rows, and their labels. An unseen class is -1."""
        column = mask_values(column, self.na_values)
        if self.value_format is None:
            values = self._encode_classes(column)
        else:
            values = check_parsed(column, apply_format(column, self.value_format))
            values = self.problem.transform_labels(values)
        rows = np.flatnonzero(~np.isnan(values))
        dtype = np.intp if self.problem.is_classification else float
        return rows, Target.from_values(self.problem, values[rows].astype(dtype))

    def _encode_classes(self, column: pd.Series) -> Array:
        classes = self.get_classes_by_code()
        exact = {strings.format_value(value): code for code, value in enumerate(classes)}
        fuzzy = {normalize_class(text): code for text, code in exact.items()}

        def find_code(text: str) -> float:
            default = np.nan if is_placeholder(text) else -1
            return exact.get(text, fuzzy.get(normalize_class(text), default))

        column = column if self._has_text_classes else convert_text_column(column)
        indices, texts = strings.factorize_text(column)
        return np.array(list(map(find_code, texts)), float)[indices]

    def decode(self, codes: Array, index: pd.Index) -> pd.Series:
        """Convert class codes to the label's values and dtype."""
        categorical = pd.CategoricalDtype(list(self.categories), self.ordered)
        dtype: Any = categorical if self.categories else self.dtype
        values = np.array(self.get_classes_by_code(), object)[codes]
        return pd.Series(values, index, name=self.name, dtype=object).astype(dtype)

    def format_predictions(self, predictions: Array, index: pd.Index) -> pd.DataFrame | pd.Series:
        if self.problem.is_classification:
            return self.format_probabilities(predictions, index)
        return self.format_values(predictions, index)

    def format_values(self, predictions: Array, index: pd.Index) -> pd.Series:
        values = self.problem.restore_predictions(predictions[:, 0])
        return pd.Series(self.restore_dtype(values), index, name=self.name)

    def restore_dtype(self, values: Array) -> Any:
        """Convert seconds to durations or dates if the label had them. Infinity becomes NaT."""
        if self.dtype == "float64":
            return values
        microseconds = np.round(np.where(np.abs(values) < 9e12, values, np.nan) * 1e6)
        times: Any = pd.Index(microseconds.astype(self.dtype))
        if isinstance(self.value_format, DateFormat) and self.value_format.time_zone != "UTC":
            return times.tz_localize("UTC").tz_convert(self.value_format.time_zone or "UTC")
        return times

    @property
    def class_order(self) -> slice:
        """Converts between the order of `classes` and that of codes, where positive is second."""
        return slice(None, None, 1 if self.positive_index else -1)

    def format_probabilities(self, predictions: Array, index: pd.Index) -> pd.DataFrame:
        probabilities = expand_probabilities(predictions.astype(float))[:, self.class_order]
        if self.problem.output_count > 1:  # in float32 they only nearly summed to 1
            probabilities /= probabilities.sum(axis=1, keepdims=True)
        return pd.DataFrame(probabilities, index, self._class_index.view(), copy=False)

    @cached_property
    def _class_index(self) -> Any:
        return pd.Index(list(self.classes))

    def get_classes_by_code(self) -> tuple[Any, ...]:
        """Return the classes in the order of their codes, where 1 is the positive class."""
        return self.classes[self.class_order]


def convert_text_column(column: pd.Series) -> pd.Series:
    """Convert a text file's column to booleans or numbers, if possible. `007` stays text."""
    if get_option(column, "delimiter") is None or column.dtype.kind != "O":
        return column
    texts = strings.to_texts(column)
    if "number" in detect_kinds(column):
        _, numbers, number_format, unparsed = parse_column(column, ["number"])
        is_plain = not number_format.unit and all(map(is_placeholder, unparsed))
        if not is_plain or number_parsing.has_numeric_aliases(column):
            return column
        if number_parsing.has_fractions(numbers):
            return pd.Series(numbers, column.index, name=column.name)
        if strings.match_regex(texts, r"^0\d").any():
            return column
        if not strings.match_regex(texts, r"\d{16}").any():  # which float64 would round
            texts = strings.to_texts(pd.Series(numbers))
    indices, distinct = strings.factorize_text(texts.to_pandas())
    values = [None if is_placeholder(text) else strings.parse_value(text) for text in distinct]
    if set(map(type, values)) - {type(None)} not in ({int}, {bool}):
        return column
    result = pd.Series(pd.array(values)[indices], column.index, name=column.name)
    return result if result.hasnans else result.astype(np.array(result[:1].tolist()).dtype)


def check_parsed(column: pd.Series, values: Array) -> Array:
    """Reject a regression label that is neither parsed nor a placeholder. Infinity becomes NaN."""
    if texts := list(filterfalse(is_placeholder, strings.count_unparsed(column, values))):
        cited = ", ".join(strings.cite_value(column, text) for text in texts[:_MAX_CITED_VALUES])
        if len(texts) > _MAX_CITED_VALUES:
            cited += f" and {len(texts) - _MAX_CITED_VALUES:,} more distinct values"
        cause = f"The label {column.name!r} needs numbers for regression"
        hint = "Add each value that means missing to the file's na_values (--na-value)."
        raise InputError(f"{cause}, but has {cited}. {hint}")
    return np.where(np.isfinite(values), values, np.nan)


def normalize_label_text(value: object) -> str:
    text = strings.decode_bytes_literal(strings.format_value(value)).removesuffix(MIDNIGHT)
    return text.lower() if text.lower() in strings.BOOLEAN_VALUES else text


def normalize_class(value: object) -> bool | int | float | str:
    """Return the same key for every notation of a class: `1` and `1.0`, or `Yes` and `yes`."""
    return strings.parse_value(normalize_label_text(value))


def is_true_token(value: object) -> bool:
    """Return whether `value` means true or yes. The number 1 equals True."""
    return normalize_class(value) in [normalize_class(token) for _, token in BOOLEAN_TOKENS]
