"""Conversion of a table to four dtypes, so that the values of different files can be compared.

A normalized column holds dates (`datetime64`, in UTC), integers (`Int64`), other numbers
(`float64`) or text (`str`). Digits with a leading zero, or beyond the range of `Int64`, are text.
A normalized column no longer depends on the decimal separator or date order of its file.
"""

from collections.abc import Mapping
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from autostack.core import Array, get_strided_rows
from autostack.data import number_parsing, strings
from autostack.data.date_parsing import DateFormat
from autostack.data.type_inference import infer_encoder
from autostack.data.value_parsing import apply_format, detect_kinds, parse_column

_MAX_UNPARSED_FRACTION = 0.05  # of the rows; with more, the column is text
_MAX_EXACT_FLOAT = 2**53
_MAX_DATE_SECONDS = 9e12  # the range of `datetime64[us]`


def infer_date_format(column: pd.Series, user_kind: str = "") -> DateFormat | None:
    """Return the format of a column of dates, or None for any other column.

    Args:
        column: A column as `read_table` returns it.
        user_kind: Its entry in `column_kinds`, if any.

    Raises:
        InputError: The order of day and month is ambiguous.
    """
    kinds = [user_kind] if user_kind else detect_kinds(column)
    if kinds == ["number"] and not user_kind:  # `20240131` is a date if the column name denotes one
        integers = _parse_integers(column.iloc[get_strided_rows(len(column), strings.SAMPLE_SIZE)])
        if integers is not None and infer_encoder(str(column.name), integers).kind == "date":
            kinds = ["date"]
    if not any(kind.startswith("date") for kind in kinds):
        return None
    parsed = parse_column(column, kinds)
    is_date = parsed.kind == "date" and _is_mostly_parsed(parsed.unparsed, len(column))
    return parsed.value_format if is_date else None


def normalize_table(
    frame: pd.DataFrame, date_formats: Mapping[str, DateFormat | None] | None = None
) -> pd.DataFrame:
    """Return the normalized columns of `frame`, with a default index.

    Args:
        frame: A table as `read_table` returns it.
        date_formats: The format of each date column. By default, they are inferred.

    Raises:
        InputError: A column has an ambiguous decimal separator or date order.
    """
    if date_formats is None:
        date_formats = {name: infer_date_format(frame[name]) for name in frame.columns}
    columns = {
        name: normalize_column(frame[name], date_formats.get(name)) for name in frame.columns
    }
    return pd.DataFrame(columns, pd.RangeIndex(len(frame)))


def normalize_column(column: pd.Series, date_format: DateFormat | None = None) -> pd.Series:
    """Convert a column to a normalized dtype: to dates if there is a `date_format`."""
    if date_format:
        seconds = apply_format(column, date_format)
        seconds = np.where(np.abs(seconds) < _MAX_DATE_SECONDS, seconds, np.nan)
        return pd.Series(np.round(seconds * 1e6).astype("M8[us]"))
    if column.dtype.kind != "b" and "number" in detect_kinds(column):
        if (integers := _parse_integers(column)) is not None:
            return integers
        if column.dtype.kind == "f" or not _has_digit_codes(column):
            parsed = parse_column(column, ["number"])
            if _is_mostly_parsed(parsed.unparsed, len(column)):
                return pd.Series(np.where(np.isfinite(parsed.values), parsed.values, np.nan))
    return _convert_to_text(column)


def concatenate_columns(*columns: pd.Series) -> pd.Series:
    """Concatenate normalized columns, as text if their dtypes differ: 7 is `7`, but not `007`."""
    dtypes = {column.dtype for column in columns if column.notna().any()} or {columns[0].dtype}
    if len(dtypes) > 1:
        return pd.concat(map(_convert_to_text, columns), ignore_index=True)
    (dtype,) = dtypes
    typed = (c if c.dtype == dtype else pd.Series(index=c.index, dtype=dtype) for c in columns)
    return pd.concat(typed, ignore_index=True)


def concatenate_tables(first: pd.DataFrame, second: pd.DataFrame) -> pd.DataFrame:
    """Concatenate the rows of two normalized tables that have the same columns."""
    columns = {name: concatenate_columns(first[name], second[name]) for name in first.columns}
    return pd.DataFrame(columns, pd.RangeIndex(len(first) + len(second)))


def convert_to_floats(column: pd.Series) -> Array:
    """Return a normalized column's numbers, or its dates as seconds, with NaN if missing."""
    if column.dtype.kind == "M":
        column = (column - pd.Timestamp(0)).dt.total_seconds()
    return column.to_numpy(float, na_value=np.nan)


def is_text(column: pd.Series) -> bool:
    """Return whether a normalized column holds text."""
    return column.dtype.kind == "O"


def _parse_integers(column: pd.Series) -> pd.Series | None:
    """Return the column as `Int64` if that loses no digit and no leading zero; otherwise None."""
    if column.dtype.kind == "f":
        values = column.to_numpy(float, na_value=np.nan)
        is_exact = not (np.abs(values) > _MAX_EXACT_FLOAT).any()
        is_integral = is_exact and not number_parsing.has_fractions(values)
        return pd.Series(values).astype("Int64") if is_integral else None
    if column.dtype.kind == "i":
        return pd.Series(column.array).astype("Int64")
    for rows in (column.iloc[: strings.SAMPLE_SIZE], column):  # the sample fails faster
        texts = _to_canonical_texts(rows)
        if not strings.match_regex(texts.drop_null(), r"^(0|-?[1-9]\d*)$").all():
            return None
    with suppress(pa.ArrowInvalid):  # beyond the range of int64
        return pd.Series(pd.Int64Dtype().__from_arrow__(texts.cast(pa.int64())))  # type: ignore[attr-defined]
    return None


def _has_digit_codes(column: pd.Series) -> bool:
    """Return whether floats would merge distinct texts: `007` and `7`, or integers of 16 digits."""
    has_codes = strings.match_regex(strings.to_texts(column), r"^(0\d+|-?\d{16,})$").any()
    return bool(has_codes) or number_parsing.has_numeric_aliases(column)


def _to_canonical_texts(column: pd.Series) -> strings.Texts:
    """Return trimmed texts, with `7` for `7.0`. `7.000` is kept, since it may mean 7000."""
    texts = strings.to_texts(column)
    if pc.any(pc.ends_with(texts, ".0")).as_py():
        texts = pc.replace_substring_regex(texts, r"^(-?\d+)\.0$", r"\1")
    return texts


def _convert_to_text(column: pd.Series) -> pd.Series:
    texts = _to_canonical_texts(column)
    if not strings.to_mask(pc.string_is_ascii(texts.drop_null())).all():
        texts = pc.utf8_normalize(texts, "NFC")
    return pd.Series(texts.to_pandas(), dtype="str")


def _is_mostly_parsed(unparsed: dict[str, int], row_count: int) -> bool:
    counts = (count for text, count in unparsed.items() if not strings.is_placeholder(text))
    return sum(counts) <= _MAX_UNPARSED_FRACTION * row_count
