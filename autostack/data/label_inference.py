"""Inference of the problem type and the classes from the label column."""

from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any, get_args

import numpy as np
import pandas as pd

from autostack.core import Array, Problem, ProblemType
from autostack.data import label, limits, number_parsing, strings
from autostack.data.file_formats import get_option
from autostack.data.label import LabelCodec, normalize_class
from autostack.data.strings import BOOLEAN_TOKENS, LogCallback, is_placeholder
from autostack.data.value_parsing import ParsedColumn, parse_column
from autostack.errors import InputError, suggest_name

_MAX_INFERRED_CLASSES = 20  # more distinct integers, durations or dates are a regression
_YES_NO_PAIRS = (*BOOLEAN_TOKENS, ("f", "t"), ("nein", "ja"), ("non", "oui"), ("no", "sí"))
_REGRESSION_DTYPES = {"number": "float64", "duration": "m8[us]", "date": "M8[us]"}


def infer_label(
    raw_column: pd.Series,
    problem_type: str | None,
    positive_class: object,
    is_classification: bool | None,
    log: LogCallback | None = None,
) -> tuple[LabelCodec, str]:
    """Return the codec, and the reason for its problem type. A metric sets `is_classification`."""
    name = str(raw_column.name)
    if any(isinstance(value, list | dict | np.ndarray) for value in raw_column.dropna().head(1)):
        raise InputError(f"The label {name!r} must hold single values, not lists or dicts.")
    column = label.convert_text_column(raw_column)
    if problem_type not in (None, *get_args(ProblemType)):
        hint = suggest_name(problem_type, get_args(ProblemType))
        raise InputError(f"Unknown problem_type {problem_type!r}. {hint}")
    counts = _count_values(column, log)
    if len(counts) < 2:
        content = f"only the value {next(iter(counts))!r}" if counts else "no values"
        raise InputError(f"The label {name!r} has {content}, but needs 2 or more distinct values.")
    reason = "set by problem_type"
    parse_label = cache(lambda: parse_column(raw_column))  # lazy, as classes need not be parsable
    if problem_type is None:
        problem_type, reason = _infer_problem_type(column, counts, is_classification, parse_label)
    if problem_type != "binary" and positive_class is not None:
        raise InputError(f"positive_class is for binary labels, and {name!r} is {problem_type}.")
    na_values = tuple(get_option(raw_column, "na_values") or ())
    if problem_type == "regression":
        kind, values, value_format, _ = parse_label()
        problem = fit_regression_problem(label.check_parsed(raw_column, values))
        codec = LabelCodec(name, problem, dtype=_REGRESSION_DTYPES[kind], na_values=na_values)
        return replace(codec, value_format=value_format), reason
    limits.check_size(len(counts), limits.CLASSES, f"The label {name!r}")
    if problem_type == "binary" and len(counts) > 2:
        raise InputError(f"The label {name!r} has {len(counts)} classes, and a binary label has 2.")
    classes = tuple(sorted(counts, key=lambda value: (isinstance(value, str | bytes), value)))
    problem, positive_index = Problem("multiclass", len(classes)), 1
    if problem_type == "binary":
        problem, positive_index = Problem("binary"), _find_positive(classes, counts, positive_class)
    keeps_dtype = column.dtype.kind in "iufbmM" or isinstance(column.dtype, pd.StringDtype)
    dtype = str(column.dtype) if keeps_dtype else "O"
    codec = LabelCodec(name, problem, classes, positive_index, dtype, na_values=na_values)
    if isinstance(column.dtype, pd.CategoricalDtype):
        levels = tuple(map(_to_serializable, column.dtype.categories.tolist()))
        is_ordered = bool(column.dtype.ordered)
        codec = replace(codec, dtype="category", categories=levels, ordered=is_ordered)
        if is_ordered and problem_type == "multiclass":
            codec = replace(codec, classes=tuple(level for level in levels if level in classes))
    return codec, reason


def fit_regression_problem(values: Array) -> Problem:
    """Return the problem that standardizes `values`, which may have NaN."""
    size = float(np.nanmax(np.abs(values)))  # squares of the values themselves may overflow
    mean, std = (size * float(moment(values / size)) for moment in (np.nanmean, np.nanstd))
    return Problem("regression", 1, mean, std)


def _count_values(column: pd.Series, log: LogCallback | None) -> dict[Any, int]:
    """Count each value's rows. Variants like `Yes` and `yes ` merge into the most frequent."""
    raw_counts = column.value_counts()
    if strings.is_numeric(column):
        raw_counts = raw_counts[np.isfinite(raw_counts.index.to_numpy(float))]
        return dict(zip(raw_counts.index.tolist(), raw_counts.tolist(), strict=True))
    raw_counts = raw_counts[raw_counts > 0]
    values = list(map(_to_serializable, raw_counts.index.tolist()))
    texts = list(map(label.normalize_label_text, values))
    missing_texts = _find_missing_texts(set(texts))
    representatives: dict[str, Any] = {}
    counts: Counter[Any] = Counter()
    for value, text, count in zip(values, texts, raw_counts, strict=True):
        if text not in missing_texts:
            counts[representatives.setdefault(text, value)] += count
            if log and value != representatives[text]:
                log(f"In {column.name!r}, the class {value!r} counts as {representatives[text]!r}.")
    return counts


def _find_missing_texts(texts: set[str]) -> set[str]:
    """Placeholders are missing beside numbers or a yes/no pair. Beside words they are classes."""
    others = {text for text in texts if not is_placeholder(text)}
    if not others:
        return set(filter(strings.is_missing, texts))
    is_yes_no = {text.casefold() for text in others} in map(set, _YES_NO_PAIRS)
    return texts - others if is_yes_no or number_parsing.are_amounts(others) else {""}


def _infer_problem_type(
    column: pd.Series,
    counts: dict[Any, int],
    is_classification: bool | None,
    parse_label: Callable[[], ParsedColumn],
) -> tuple[ProblemType, str]:
    classification: ProblemType = "binary" if len(counts) == 2 else "multiclass"
    if is_classification is not None:
        return (classification if is_classification else "regression"), "as the metric implies"
    if classification == "binary":
        return classification, "it has two values"
    is_few = len(counts) <= min(_MAX_INFERRED_CLASSES, sum(counts.values()) / 4)
    kind, values, _, unparsed = parse_label()
    distinct = np.unique(values[np.isfinite(values)])
    is_parsed = len(distinct) > 9 * sum(not is_placeholder(text) for text in unparsed)
    is_nominal = column.dtype == "category" or number_parsing.has_numeric_aliases(column)
    if is_nominal or not is_parsed or (is_few and kind != "number" and column.dtype.kind != "m"):
        return classification, f"it has {len(counts):,} distinct values that are not numbers"
    if kind != "number" or number_parsing.has_fractions(distinct):
        return "regression", f"it has {'fraction' if kind == 'number' else kind}s"
    reason = f"it has {len(distinct):,} distinct whole numbers"
    return (classification if is_few else "regression"), reason


def _find_positive(classes: tuple[Any, ...], counts: dict[Any, int], requested: object) -> int:
    """Return the index of the requested class, or else of a true token, or else of the rarer."""
    for normalize in (strings.format_value, normalize_class) if requested is not None else ():
        if (key := normalize(requested)) in (keys := list(map(normalize, classes))):
            return keys.index(key)
    if requested is not None:
        raise InputError(f"positive_class {requested!r} is not one of the classes {list(classes)}.")
    true_indices = [index for index, value in enumerate(classes) if label.is_true_token(value)]
    return true_indices[0] if true_indices else int(counts[classes[1]] <= counts[classes[0]])


def _to_serializable(value: Any) -> Any:
    """Convert a class of a type that cannot be saved, such as an interval, to text."""
    value = value.item() if isinstance(value, np.number | np.bool_) else value
    return value if isinstance(value, bool | int | float | str | bytes) else str(value)
