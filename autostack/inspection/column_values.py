"""The values of one column in the user's units, by which results are grouped and indexed."""

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix
from autostack.data import Schema, match_columns, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.duration_parsing import DAY_SECONDS
from autostack.data.encoders import BooleanEncoder, ColumnEncoder, DatetimeEncoder, NumericEncoder
from autostack.data.file_formats import mask_values
from autostack.data.label import convert_text_column
from autostack.data.value_parsing import apply_format


def read_column(schema: Schema, column: pd.Series) -> pd.Series:
    """Convert every notation of a missing value to NaN, including `schema.na_values`.

    The column of a text file is also converted to numbers or booleans, if possible.
    """
    column = convert_text_column(mask_values(column, schema.na_values))
    return column.mask(strings.to_mask(strings.to_texts(column).is_null()))


def parse_values(schema: Schema, frame: pd.DataFrame, encoder: ColumnEncoder) -> pd.Series:
    """Read a column as its encoder does, but without scaling it or rounding it to float32.

    Args:
        schema: The predictor's schema.
        frame: A table that has the encoder's column.
        encoder: An element of `schema.columns`.

    Returns:
        Numbers, timestamps or timedeltas for a column of such a type; otherwise the table's values.
    """
    column = match_columns(frame, schema.kinds)[encoder.name]
    if not isinstance(encoder, NumericEncoder | DatetimeEncoder):
        return read_column(schema, column)
    column = mask_values(column, schema.na_values)
    values = apply_format(column, encoder.value_format)
    values = np.where(np.isfinite(values), values, np.nan)
    if isinstance(encoder, DatetimeEncoder):
        times = _convert_seconds(values, "datetime64[us]")
        time_zone = encoder.value_format.time_zone  # "UTC" also if training had no time zone
        if time_zone == "UTC" and not isinstance(column.dtype, pd.DatetimeTZDtype):
            return times
        return pd.Series(times.dt.tz_localize("UTC").dt.tz_convert(time_zone or "UTC"))
    if encoder.kind in ("time", "duration"):
        return _convert_seconds(values, "timedelta64[us]")
    return column if column.dtype.kind in "iu" else pd.Series(values)


def decode_values(encoder: ColumnEncoder, column: FeatureMatrix) -> pd.Series | None:
    """Recover a column's values from its features, for the report's charts.

    Args:
        encoder: The column's encoder.
        column: Its part of a feature matrix.

    Returns:
        Numbers (seconds for a duration, days since 1970 for a date) or category names, with NaN for
        a category that is stored as a hash. None for any other type of column.
    """
    feature = pd.Series(column.values[:, 0], dtype=float)
    match encoder:
        case NumericEncoder():
            return encoder.offset + encoder.scale * feature
        case DatetimeEncoder():
            return (encoder.origin + feature) / DAY_SECONDS
        case BooleanEncoder():
            return feature.map({0: "false", 1: "true"})
        case CategoricalEncoder():
            names = feature.map(dict(enumerate(level or "(blank)" for level in encoder.levels)))
            return names.mask(names.astype(str).str.startswith(strings.HASH_PREFIX))
    return None


def _convert_seconds(seconds: Array, dtype: str) -> pd.Series:
    return pd.Series(np.round(seconds * 1e6).astype(dtype))
