"""Writing a table, whole or in chunks."""

import re
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from autostack.core import write_atomically
from autostack.data import strings
from autostack.data.io import readers, streams
from autostack.errors import InputError, logger

_FORMULA = re.compile(r"\s*[-=+@]\s*\S")
# Ids and classes such as `-N3xQ`, `@alice` and `+ve`, and amounts, cannot call a function.
_HARMLESS = re.compile(r"[-+@][\w -]*|\s*[-+][$€£]?[0-9][0-9.,]*%?\s*")
_NON_CSV_SUFFIXES = (*readers.WORKBOOKS, *readers.FEATHER, *readers.PARQUET, *readers.JSON, ".arff")


def check_table_suffix(path: Path | None) -> None:
    """Raise `InputError` if the suffix of `path` names a format that cannot be written."""
    suffix = streams.get_format_suffix(path) if path else ""
    if path and suffix in _NON_CSV_SUFFIXES and path.suffix.lower() not in readers.PARQUET:
        name = "a workbook" if suffix in readers.WORKBOOKS else "".join(path.suffixes)
        raise InputError(f"Cannot write {path} as {name}. Use a CSV, TSV or Parquet file.")


def write_table(frame: pd.DataFrame, path: Path | None, *, verbatim: bool = False) -> None:
    """Write one dataframe with `write_chunks`."""
    write_chunks([frame], path, verbatim=verbatim)


def write_chunks(
    chunks: Iterable[pd.DataFrame], path: Path | None, *, verbatim: bool = False
) -> None:
    """Write to `path`, or as CSV to standard output. Formulas are escaped unless `verbatim`."""
    check_table_suffix(path)
    chunks = _check_columns(chunks)
    delimiter = "\t" if path and streams.get_format_suffix(path) == ".tsv" else ","
    texts = _format_chunks(chunks, delimiter, verbatim=verbatim)
    if path is None:
        sys.stdout.writelines(texts)
        return
    with write_atomically(path) as temporary_path:
        if path.suffix.lower() in readers.PARQUET:
            from pyarrow.parquet import ParquetWriter

            tables = map(_convert_to_arrow, chunks)
            with ParquetWriter(temporary_path, (first := next(tables)).schema) as writer:
                for table in chain([first], tables):
                    try:
                        writer.write_table(table.cast(first.schema))
                    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
                        cause = f"Cannot write {path}: a column's type differs from earlier rows"
                        raise InputError(f"{cause} ({error}). Write a CSV file.") from error
        else:
            with streams.open_stream(temporary_path, "w") as stream:
                stream.writelines(map(str.encode, texts))


def _check_columns(chunks: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """Yield the chunks if they have the same columns, which those of JSON Lines may not."""
    header = None
    for chunk in chunks:
        header = chunk.columns if header is None else header
        if not chunk.columns.equals(header):
            cause = f"The output starts with the columns {list(header)}, but later rows have"
            raise InputError(f"{cause} {list(chunk)}. Give the first input row every key.")
        yield chunk


def _format_chunks(
    chunks: Iterable[pd.DataFrame], delimiter: str, *, verbatim: bool
) -> Iterator[str]:
    """Yield each chunk as delimited text, and log how many values were escaped."""
    escaped_count = 0

    def format_value(value: object) -> object:
        nonlocal escaped_count
        value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        if verbatim or not isinstance(value, str) or not _FORMULA.match(value):
            return value
        if _HARMLESS.fullmatch(value) or strings.parse_float(value.strip()) is not None:
            return value
        escaped_count += 1
        return f"'{value}"

    for chunk_index, chunk in enumerate(chunks):
        chunk = chunk.copy() if chunk_index else chunk.rename(columns=format_value)
        for index, (_, column) in enumerate(chunk.items()):
            if column.dtype.kind in "OSU":  # `Series.map` would round integers beside nulls
                chunk.isetitem(index, np.fromiter(map(format_value, column), object))
        yield chunk.to_csv(sep=delimiter, index=False, header=not chunk_index, lineterminator="\n")
    if escaped_count:
        message = "Escaped %d cell(s) that start like a formula, with a leading apostrophe."
        logger.warning(message, escaped_count)


def _convert_to_arrow(frame: pd.DataFrame) -> pa.Table:
    """Convert a frame to Arrow. A column that mixes text with other values becomes text."""
    frame = frame.rename(columns=str)
    names = [name for name, x in frame.items() if x.dtype == object and str in map(type, x)]
    return pa.Table.from_pandas(frame.astype(dict.fromkeys(names, "str")), preserve_index=False)
