"""Validation of JSON rows, and their conversion to features.

`Schema.transform` reads a column as a whole. pandas infers one dtype for it and treats `true` as
equal to `1`, and a few values such as `01/13/2024` or `1,5` change how the others are read. So that
no request affects another, each value is first converted by itself, and a request is *mergeable*
with others only if all of its numbers and dates are in a notation that cannot have that effect.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix
from autostack.data import Schema, match_names, normalize_column_name, strings
from autostack.data.encoders import (
    BooleanEncoder,
    DatetimeEncoder,
    FeatureEncoder,
    NumericEncoder,
    UnusedColumn,
    VectorEncoder,
    parse_vector,
)
from autostack.data.file_formats import mask_values
from autostack.data.number_parsing import NumberFormat
from autostack.data.value_parsing import apply_format, compile_independent_pattern
from autostack.errors import InputError


class ParsedRows(NamedTuple):
    """The rows of one request."""

    values: list[list[Any]]  # by row, and then in the order of `RowReader.columns`
    is_mergeable: bool


class ColumnReader:
    """Converts and validates the JSON values of one column.

    Attributes:
        encoder: The column's encoder.
        is_numeric: Whether a JSON number is passed on as a number, and not as its text.
        placeholders: The unparsable texts of the training column, which are valid missing values.
    """

    def __init__(self, encoder: FeatureEncoder) -> None:
        self.encoder = encoder
        self.is_numeric = False
        self.placeholders: tuple[str, ...] = ()
        self._mergeable_pattern = None
        self.accepts_numbers = False
        if isinstance(encoder, NumericEncoder | DatetimeEncoder):
            value_format = encoder.value_format
            self.is_numeric = isinstance(value_format, NumberFormat)
            self.placeholders = encoder.unparsed_examples
            self._mergeable_pattern = compile_independent_pattern(value_format)
            if self.is_numeric:  # beside a unit such as `%`, a bare number is parsed as text
                self.accepts_numbers = apply_format(pd.Series([1.0]), value_format).item() == 1

    def convert_value(self, value: Any) -> Any:
        """Return None, a float, a text or a vector.

        Raises:
            TypeError: The column cannot hold a value of this type or length.
            OverflowError: An integer exceeds the range of float64.
        """
        if value is None or value != value:  # Python's `json` writes NaN
            return None
        if isinstance(self.encoder, VectorEncoder):
            if isinstance(value, str) and strings.is_missing(value.strip()):
                return None
            if len(vector := parse_vector(value)) != self.encoder.size:
                raise TypeError
            return vector
        if isinstance(value, str):
            return value
        if isinstance(value, list | dict):
            raise TypeError
        return (
            float(value)
            if self.is_numeric
            else strings.format_value(strings.restore_integer(value))
        )

    def is_mergeable(self, value: Any) -> bool:
        """Return whether a converted value and the values of other requests are independent."""
        if value is None or self._mergeable_pattern is None:
            return True
        if isinstance(value, float):
            return self.accepts_numbers
        return self._mergeable_pattern.fullmatch(value) is not None

    def build_array(self, values: Sequence[Any]) -> Any:
        """Return converted values as the array of a dataframe's column."""
        if self.is_numeric and str not in set(map(type, values)):
            return np.array(values, float)
        if self.is_numeric or isinstance(self.encoder, VectorEncoder):
            return pd.Series(np.fromiter(values, object), dtype=object)
        return pd.array(values, "str")

    def describe_error(self, value: object, row_index: int) -> str:
        """Return the message for an invalid value."""
        expected = f"a valid {self.encoder.kind} value"
        if isinstance(self.encoder, VectorEncoder):
            expected = f"a list of {self.encoder.size} numbers"
        return (
            f"Column {self.encoder.name!r} has {value!r:.60} in row {row_index + 1:,}, which is "
            f"not {expected}. Send null for a missing value."
        )


class RowReader:
    """Converts JSON rows to the feature matrix of a schema.

    Attributes:
        columns: The reader of each required column, in the order of the training table.
    """

    def __init__(self, schema: Schema) -> None:
        used = (encoder for encoder in schema.columns if not isinstance(encoder, UnusedColumn))
        self.columns = {encoder.name: ColumnReader(encoder) for encoder in used}
        self._schema = schema
        self._match_keys = lru_cache(maxsize=4)(self._match_keys_uncached)

    def parse_rows(self, rows: Sequence[dict[str, Any]]) -> ParsedRows:
        """Convert each value of one request.

        Raises:
            InputError: A row lacks a column, or has a value of the wrong type.
        """
        table, is_mergeable = [], True
        for row_index, row in enumerate(rows):
            if not row.keys() >= self.columns.keys():
                row = dict(zip(self._match_keys(tuple(row)), row.values(), strict=True))
                if missing := [name for name in self.columns if name not in row]:
                    raise InputError(
                        f"Row {row_index + 1:,} lacks columns that the model uses: {missing}. "
                        "Send null for a missing value."
                    )
            values = []
            for name, column in self.columns.items():
                try:
                    values.append(value := column.convert_value(row[name]))
                except TypeError, OverflowError:
                    raise InputError(column.describe_error(row[name], row_index)) from None
                is_mergeable = is_mergeable and column.is_mergeable(value)
            table.append(values)
        return ParsedRows(table, is_mergeable)

    def encode_rows(self, values: Sequence[list[Any]]) -> FeatureMatrix:
        """Encode one or more rows of `ParsedRows.values`.

        Raises:
            InputError: A value cannot be parsed, and is not a placeholder of the training table.
        """
        by_name = dict(zip(self.columns, zip(*values, strict=True), strict=True))
        arrays = {name: column.build_array(by_name[name]) for name, column in self.columns.items()}
        frame = pd.DataFrame(arrays, copy=False)
        matrix = self._schema.transform(frame)
        is_nan = np.isnan(matrix.values)
        for name, column in self.columns.items() if is_nan.any() else ():
            if isinstance(column.encoder, NumericEncoder | DatetimeEncoder | BooleanEncoder):
                is_missing = is_nan[:, self._schema.feature_indices[name]].all(axis=1)
                self._check_missing_values(column, by_name[name], is_missing)
        return matrix

    def _check_missing_values(
        self, column: ColumnReader, values: Sequence[Any], is_missing: Array
    ) -> None:
        """Reject a value whose features are NaN, unless it denotes a missing value."""
        accepted = {None, *column.placeholders}
        for row_index in np.flatnonzero(is_missing).tolist():
            if (value := values[row_index]) in accepted:
                continue
            text = strings.format_value(value)
            if not (text in accepted or strings.is_missing(text) or self._is_na_value(value)):
                raise InputError(column.describe_error(value, row_index))
            accepted.add(value)

    def _is_na_value(self, value: object) -> bool:
        return mask_values(pd.Series([value]), self._schema.na_values).hasnans

    def _match_keys_uncached(self, keys: tuple[str, ...]) -> list[str]:
        """Return the column name for each key, such as `unit_price` for `Unit Price`."""
        return match_names(map(normalize_column_name, keys), self._schema.kinds)
