"""The encoder of each column type. It stores the decisions of `fit`, and applies them to any table.

`encode` returns floats of shape (rows, features), and `is_category` has a flag for each feature.
All features of a value that cannot be parsed are NaN.
"""

import re
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like

from autostack.core import Array, get_strided_rows, record
from autostack.data import strings
from autostack.data.categories import CategoricalEncoder, fit_categorical, get_fuzzy_key
from autostack.data.date_parsing import DateFormat, compute_calendar_parts, to_local_seconds
from autostack.data.duration_parsing import DAY_SECONDS, DurationFormat
from autostack.data.number_parsing import NumberFormat
from autostack.data.text_encoder import TextEncoder
from autostack.data.value_parsing import ParsedColumn, apply_format
from autostack.errors import logger

MIN_PLAINTEXT_ROWS = 10  # a saved predictor does not reveal a value of fewer training rows
MAX_MAGNITUDE = 1e30  # so that sums do not overflow float32
# In brackets, or else three or more numbers of which the first has a fraction.
_VECTOR_TEXT = re.compile(r"(?s)\[.*\]|c?\(.*\)|\{.*\}|-?\d+\.\d[-\d.e]*([,; ]+[-\d.e]+){2,}")
_VECTOR_PUNCTUATION = str.maketrans(dict.fromkeys("[](){},;", " "))


@record("number_column")
class NumericEncoder:
    """Encodes a number and, as a second feature, texts such as `<20` that occur among numbers."""

    name: str
    kind: str  # number, code, time, duration or prediction
    value_format: NumberFormat | DurationFormat
    offset: float
    scale: float
    unparsed_examples: tuple[str, ...]  # of the training rows
    unparsed_encoder: CategoricalEncoder | None = None

    @property
    def is_category(self) -> list[bool]:
        return [False, True] if self.unparsed_encoder else [False]

    def encode(self, column: pd.Series) -> Array:
        had_other_units = strings.has_digit("".join(self.unparsed_examples))
        check_unit = self.kind != "code" and not had_other_units
        values = apply_format(column, self.value_format, check_unit=check_unit)
        features = rescale(values[:, None], self.offset, self.scale)
        if self.unparsed_encoder:
            codes = self.unparsed_encoder.encode_texts([""]).repeat(len(values), axis=0)
            codes[np.isnan(values)] = self.unparsed_encoder.encode(column[np.isnan(values)])
            features = np.hstack([features, codes])
        return features


def rescale(values: Array, offsets: Array | float, scales: Array | float) -> Array:
    with np.errstate(over="ignore"):
        return np.asarray((values - offsets) / scales).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)


def fit_numeric(name: str, parsed: ParsedColumn, levels: Array) -> NumericEncoder:
    """Fit on the sorted distinct values. They are rescaled only if float32 would merge them."""
    kind, _, value_format, unparsed = parsed
    offset, scale = 0.0, 1.0
    levels = levels[get_strided_rows(len(levels), 50_000)]
    if len(levels := levels[np.isfinite(levels)]) > 1:
        median = float(levels[(len(levels) - 1) // 2])
        deviation = float(np.quantile(np.abs(levels / 2 - median / 2), 0.75, method="higher"))
        if abs(median) > min(1e7, 1e3 * deviation) and abs(median) > 10 * deviation:
            offset = median
        scale = 1.0 if 1e-12 < deviation < 1e12 else deviation
    categories, examples = None, _list_examples(unparsed)
    # A symbol such as `?` says no more than an empty value does.
    if texts := [text for text, count in unparsed.items() if count > 1 and re.search(r"\w", text)]:
        row_count = sum(unparsed.values())
        categories = fit_categorical(name, {"": row_count + 1, **unparsed})  # "" for parsed values
        message = "Column %r: %d values such as %r are not a %s, and form a separate category."
        logger.warning(message, name, row_count, texts[0][:60], kind)
    return NumericEncoder(name, kind, value_format, offset, scale, examples, categories)


def _list_examples(counts: dict[str, int]) -> tuple[str, ...]:
    """List the most frequent texts. A rare one is reduced to its pattern, such as `000-0000`."""
    texts = strings.sort_by_frequency(counts)[:20]
    patterns = {text: re.sub(r"\d", "0", re.sub(r"[^\W\d]", "x", text)) for text in texts}
    return tuple(text if counts[text] >= MIN_PLAINTEXT_ROWS else patterns[text] for text in texts)


@record("boolean_column")
class BooleanEncoder:
    name: str

    kind: ClassVar[str] = "boolean"
    is_category: ClassVar[list[bool]] = [False]

    def encode(self, column: pd.Series) -> Array:
        indices, texts = strings.factorize_text(column)
        values = np.array(
            [strings.BOOLEAN_VALUES.get(get_fuzzy_key(text)) for text in texts], float
        )
        return values[indices, None]


@record("date_column")
class DatetimeEncoder:
    """Encodes the seconds since `origin`, and the calendar parts that varied in training."""

    name: str
    value_format: DateFormat
    origin: float  # seconds since 1970
    parts: Array  # indices into `date_parsing.CALENDAR_PARTS`
    unparsed_examples: tuple[str, ...]

    kind: ClassVar[str] = "date"

    @property
    def is_category(self) -> list[bool]:
        return [False] * (1 + len(self.parts))

    def encode(self, column: pd.Series) -> Array:
        seconds = apply_format(column, self.value_format)
        parts = compute_calendar_parts(to_local_seconds(seconds, self.value_format.time_zone))
        return np.column_stack([seconds - self.origin, parts[:, self.parts]])


def fit_datetime(name: str, parsed: ParsedColumn) -> DatetimeEncoder:
    seconds = to_local_seconds(parsed.values, parsed.value_format.time_zone)
    seconds = np.zeros(1) if np.isnan(seconds).all() else seconds[~np.isnan(seconds)]
    midnights = np.floor(seconds / DAY_SECONDS) * DAY_SECONDS
    days = pd.unique(midnights)
    varies = np.ptp(compute_calendar_parts(days), axis=0) > 0
    varies[-1] = np.ptp(seconds - midnights) > 0
    origin, examples = float(np.median(days)), _list_examples(parsed.unparsed)
    date_format = replace(parsed.value_format, origin=origin)
    return DatetimeEncoder(name, date_format, origin, np.flatnonzero(varies), examples)


@record("vector_column")
class VectorEncoder:
    """Encodes lists of `size` numbers, or their text, as one feature for each element."""

    name: str
    size: int

    kind: ClassVar[str] = "vector"

    @property
    def is_category(self) -> list[bool]:
        return [False] * self.size

    def encode(self, column: pd.Series) -> Array:
        features = np.full((len(column), self.size), np.nan, np.float32)
        with np.errstate(over="ignore"):
            for index, value in enumerate(column.to_numpy(object)):
                if len(vector := parse_vector(value)) == self.size:
                    features[index] = vector
        return features.clip(-MAX_MAGNITUDE, MAX_MAGNITUDE, out=features)


def parse_vector(value: Any) -> Array:
    """Return the floats of a sequence or of text such as `[0.1, 2]`; empty if it is neither."""
    if isinstance(value, str) and _VECTOR_TEXT.fullmatch(text := value.strip()):
        value = text.translate(_VECTOR_PUNCTUATION).split()
        if "n" in text or "N" in text or text[0] == "c":  # `null`, `np.float64(1)` or R's `c(1)`
            tokens = (token for token in value if token != "c" and not token.startswith("np."))
            value = ["nan" if strings.is_missing(token) else token for token in tokens]
    try:
        return np.asarray(value if is_list_like(value) else (), float).ravel()
    except TypeError, ValueError:
        return np.zeros(0)


@record("compound_column")
class CompoundEncoder:
    """Encodes each part of a code such as `B/0/P`, and the whole code if its values repeat."""

    name: str
    separator: str
    parts: tuple[NumericEncoder | CategoricalEncoder | None, ...]  # None if constant or unique
    whole: CategoricalEncoder | None

    kind: ClassVar[str] = "compound"

    @property
    def is_category(self) -> list[bool]:
        return [part.is_category[0] for part in (*self.parts, self.whole) if part]

    def encode(self, column: pd.Series) -> Array:
        indices, texts = strings.factorize_text(column)
        empty = [""] * len(self.parts)
        rows = [[] if strings.is_missing(text) else text.split(self.separator) for text in texts]
        by_part = zip(*(row if len(row) == len(empty) else empty for row in rows), strict=True)
        blocks = []
        for part, part_texts in zip(self.parts, by_part, strict=True):
            if isinstance(part, NumericEncoder):
                values = np.array([strings.parse_float(text.strip()) for text in part_texts], float)
                blocks.append(rescale(values, part.offset, part.scale)[indices, None])
            elif part:
                blocks.append(part.encode_texts(map(str.strip, part_texts))[indices])
        return np.hstack([*blocks, self.whole.encode(column)] if self.whole else blocks)


@record("unused_column")
class UnusedColumn:
    name: str
    kind: str  # constant, id or ignored


type FeatureEncoder = (
    NumericEncoder
    | CategoricalEncoder
    | BooleanEncoder
    | DatetimeEncoder
    | VectorEncoder
    | CompoundEncoder
    | TextEncoder
)
type ColumnEncoder = FeatureEncoder | UnusedColumn
