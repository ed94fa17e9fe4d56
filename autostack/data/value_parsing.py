"""One interface to the parsers of numbers, dates and durations."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from autostack.core import Array
from autostack.data import date_parsing, number_parsing, strings
from autostack.data.date_parsing import DateFormat, infer_dates, looks_like_dates, parse_dates
from autostack.data.duration_parsing import DurationFormat, looks_like_durations, parse_durations
from autostack.data.file_formats import set_options
from autostack.data.number_parsing import NumberFormat, looks_numeric, parse_numbers
from autostack.errors import InputError

type ValueFormat = NumberFormat | DateFormat | DurationFormat

_DETECTORS = {"number": looks_numeric, "date": looks_like_dates, "duration": looks_like_durations}
_KINDS_BY_DTYPE = {"i": "number", "u": "number", "f": "number", "M": "date", "m": "duration"}


class ParsedColumn(NamedTuple):
    kind: str
    values: Array  # float64, with NaN for a missing or unparsed value
    value_format: Any  # a `ValueFormat`
    unparsed: dict[str, int]  # the row count of each text that could not be parsed


def detect_kinds(column: pd.Series) -> list[str]:
    """Return which of "number", "date" and "duration" the column's dtype or a sample suggests."""
    if column.dtype.kind in _KINDS_BY_DTYPE:
        return [_KINDS_BY_DTYPE[column.dtype.kind]]
    texts = strings.to_raw_texts(column)
    # A cast is faster than the detectors.
    for kind, arrow_type in (("number", pa.float64()), ("date", pa.timestamp("us"))):
        values = strings.try_cast(texts[: strings.SAMPLE_SIZE], arrow_type)
        if values is not None and not strings.to_mask(values.is_null(nan_is_null=True)).all():
            return [kind]
    sample = strings.sample_digit_texts(texts)
    return [kind for kind, detect in _DETECTORS.items() if len(sample) and detect(sample)]


def parse_column(column: pd.Series, kinds: list[str] | None = None) -> ParsedColumn:
    """Infer the format of whichever of `kinds` parses most rows; by default the detected ones."""
    results = (_parse_as(column, kind) for kind in kinds or detect_kinds(column) or ["number"])
    return min(results, key=lambda result: sum(result.unparsed.values()))


def _parse_as(column: pd.Series, kind: str) -> ParsedColumn:
    kind, _, argument = kind.partition(":")  # as in `number:,`
    value_format: ValueFormat
    if kind == "date":
        values, value_format = infer_dates(column, argument)
    elif kind in ("time", "duration"):
        values, value_format = parse_durations(column)
    elif argument in ("", ".", ","):
        column = set_options(column, decimal=argument) if argument else column
        values, value_format = parse_numbers(column)
    else:
        raise InputError(f"The decimal separator of {column.name!r} must be '.' or ','.")
    return ParsedColumn(kind, values, value_format, strings.count_unparsed(column, values))


def apply_format(
    column: pd.Series, value_format: ValueFormat, *, check_unit: bool = False
) -> Array:
    """Parse a column with the format of the training rows."""
    if isinstance(value_format, NumberFormat):
        if column.dtype.kind == "m" and value_format.unit:  # pandas writes timedeltas as `5 days`
            unit_seconds, _ = parse_durations(pd.Series([f"1 {value_format.unit}"]))
            return np.asarray(parse_durations(column)[0] / unit_seconds)
        return parse_numbers(column, value_format, check_unit=check_unit)[0]
    if isinstance(value_format, DateFormat):
        return parse_dates(column, value_format)[0]
    return parse_durations(column, value_format)[0]


def compile_independent_pattern(value_format: ValueFormat) -> re.Pattern[str]:
    """Return a pattern of texts that `apply_format` parses independently of each other.

    If every text of an in-memory column fully matches, each has the value that it has alone. Any
    other text, such as `1,5` or `01/13/2024`, may prove a format that changes the other rows.
    """
    if isinstance(value_format, NumberFormat):
        patterns = number_parsing.list_independent_patterns(value_format)
    elif isinstance(value_format, DateFormat):
        patterns = date_parsing.list_independent_patterns(value_format)
    else:
        patterns = [r"\d\d?:\d\d(?::\d\d)?"]
    return re.compile("|".join([r"[ -/:-~]*", *patterns]), re.ASCII)  # or ASCII without a digit
