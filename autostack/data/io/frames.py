"""Conversion of in-memory tables to pandas, without rounding 64-bit integers."""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype, is_list_like

from autostack.data import limits
from autostack.errors import InputError


def convert_source(source: Any) -> pd.DataFrame:
    """Convert a frame, one row, a list of rows, a dict of columns or an Arrow stream."""
    if isinstance(source, pd.DataFrame):
        return _convert_views(source)
    if isinstance(source, pd.Series):
        return pd.DataFrame([source.tolist()], [source.name or 0], source.index)
    if isinstance(source, Mapping) and source and all(map(is_list_like, source.values())):
        try:
            return pd.DataFrame({name: preserve_integers(item) for name, item in source.items()})
        except (TypeError, ValueError) as error:
            raise InputError(f"The dict's lists are not columns of one table: {error}.") from error
    rows = [source] if isinstance(source, Mapping) else source
    if isinstance(rows, list | tuple) and all(isinstance(row, Mapping) for row in rows):
        return convert_rows(rows) if len(rows) > 1 else pd.DataFrame(list(map(dict, rows)))
    if type(source).__module__.startswith("polars.dataframe"):  # Arrow has no 128-bit integers
        names = [name for name, dtype in source.schema.items() if str(dtype).endswith("Int128")]
        source = source.cast(dict.fromkeys(names, str))
    try:
        return convert_arrow(pa.RecordBatchReader.from_stream(source).read_all())
    except (TypeError, pa.ArrowInvalid) as error:
        expected = "a pandas, polars or Arrow frame, a Series, a dict, a list of dicts or a path"
        raise InputError(f"A table is {expected}, not {type(source).__name__}.") from error


def convert_rows(rows: Sequence[Mapping[Any, Any]]) -> pd.DataFrame:
    """Convert dicts to rows. A key that a row lacks is a missing value."""
    names = dict.fromkeys(name for row in rows for name in row)
    limits.check_size(len(names) * len(rows), limits.VALUES, "The table")
    columns = {name: preserve_integers([row.get(name) for row in rows]) for name in names}
    return pd.DataFrame(columns, pd.RangeIndex(len(rows)))


def preserve_integers(values: Any) -> Any:
    """Return `values`, or an array if it is a list whose integers pandas would make floats."""
    kind = infer_dtype(values) if isinstance(values, list | tuple) else None
    has_nulls = kind == "integer" and infer_dtype(values, skipna=False) != kind
    if kind != "mixed-integer-float" and not has_nulls:
        return values
    if any(isinstance(value, int) and abs(value) > 2**53 for value in values):  # inexact as float
        return np.array(values, object)
    return pd.array(list(values), "Int64") if kind == "integer" else values


def convert_arrow(table: pa.Table) -> pd.DataFrame:
    """Convert an Arrow table. Integers beside nulls get a nullable dtype."""
    if metadata := table.schema.pandas_metadata:  # pandas cannot parse its names of nested dtypes
        for column in metadata["columns"]:
            column["numpy_type"] = re.sub(r".*<.*\[pyarrow\]", "object", column["numpy_type"])
        table = table.replace_schema_metadata({"pandas": json.dumps(metadata)})
    for index, field in enumerate(table.schema):  # Arrow cannot convert categories of intervals
        if pa.types.is_dictionary(field.type) and "interval" in str(field.type.value_type):
            chunks = [chunk.dictionary_decode() for chunk in table[index].chunks]
            table = table.set_column(index, field.name, pa.chunked_array(chunks))
    frame: pd.DataFrame = table.to_pandas(date_as_object=False)
    for name, column in zip(table.column_names, table.columns, strict=True):
        if column.null_count and pa.types.is_integer(column.type) and name in frame:
            frame[name] = column.to_pandas(types_mapper=select_nullable_dtype).array
    return frame


def select_nullable_dtype(arrow_type: pa.DataType) -> object:
    """Return a dtype that holds nulls and keeps the type, or None if pandas's default does."""
    if pa.types.is_integer(arrow_type):
        return pd.api.types.pandas_dtype(str(arrow_type).title().replace("Ui", "UI"))  # `UInt8`
    return pd.ArrowDtype(arrow_type) if re.match("bool|decimal|date", str(arrow_type)) else None


def _convert_views(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert Arrow's view and run-end types, on which pandas implements few operations."""
    for index, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.ArrowDtype) and re.match(r"\w+_view|run_end", dtype.name):
            frame = frame.copy(deep=False)
            frame.isetitem(index, pa.array(frame.iloc[:, index].array).to_pandas().array)
    return frame
