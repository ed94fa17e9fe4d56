"""Reading a table from any source, whole or in chunks."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

import pandas as pd

from autostack.data import limits
from autostack.data.column_names import normalize_column_name
from autostack.data.file_formats import mask_values, set_options
from autostack.data.io import csv, excel, frames, streams, typed_files
from autostack.data.io.options import File
from autostack.data.number_parsing import detect_file_decimal
from autostack.data.strings import LogCallback
from autostack.errors import InputError

PARQUET, FEATHER = (".parquet", ".pq"), (".feather", ".arrow", ".arrows", ".ipc")
WORKBOOKS, JSON = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"), (".jsonl", ".ndjson", ".json")
# Excludes `.txt` and `.json`, which often hold descriptions and metadata.
_SUFFIXES = "|".join(map(re.escape, PARQUET + FEATHER + WORKBOOKS))
TABLE_SUFFIX = re.compile(rf"(\.([ct]sv|jsonl|ndjson|arff)(\.(gz|bz2|xz|zip|zst))?|{_SUFFIXES})$")


class ArrowFrame(Protocol):
    """A polars frame, an Arrow table, or any other source of an Arrow stream."""

    def __arrow_c_stream__(self, requested_schema: object = None) -> object: ...


type Rows = pd.Series | Mapping[Any, Any] | Sequence[Mapping[Any, Any]]
type TableSource = pd.DataFrame | ArrowFrame | Rows | File | str | os.PathLike[str]


@dataclass
class LabeledSource:
    """A table to fit or score on. `test_frame` holds the rows that will be predicted."""

    source: TableSource
    test_frame: pd.DataFrame | None = None
    predicts_unlabeled: bool = False  # if so, `fit` validates the unlabeled rows too
    check_label: Callable[..., None] | None = None  # `fit` passes it the label codec and the metric
    frame: pd.DataFrame = field(init=False)

    def read(self, log: LogCallback) -> pd.DataFrame:
        """Read the table, and keep it as `frame`."""
        self.frame = read_table(self.source, log)
        return self.frame


def read_table(source: TableSource, log: LogCallback | None = None) -> pd.DataFrame:
    """Read a table into a dataframe with distinct string column names, without modifying `source`.

    Delimited text gives string columns. `log` receives a message about each skipped part of a file.
    """
    if isinstance(source, str | os.PathLike):
        file = source if isinstance(source, File) else File(source)
        (frame,) = read_chunks(file, log or (lambda _: None), is_whole=True)
        return frame
    return _normalize_names(frames.convert_source(source))


def read_chunks(file: File, log: LogCallback, *, is_whole: bool = False) -> Iterator[pd.DataFrame]:
    """Yield a file's rows in chunks. If `is_whole`, yield one, and enforce the size limits."""
    path = Path(file).expanduser()
    try:
        path.stat()  # Arrow's error for a missing file gives no cause
        chunks, delimiter = _open_chunks(path, file, log, is_whole=is_whole)
        for chunk in chunks:
            chunk = _drop_unnamed(chunk) if delimiter is not None and "" in chunk else chunk
            chunk = _normalize_names(chunk)
            if file.na_values:  # the decimal separator is detected again without them
                for name, column in _attach_options(chunk, file, delimiter).items():
                    chunk[name] = mask_values(column, file.na_values).array
            yield _attach_options(chunk, file, delimiter)
    except UnicodeError as error:
        raise InputError(f"Cannot read {path}: {error}. Set encoding (--encoding).") from error
    except Exception as error:  # each library raises different exceptions for a damaged file
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read {path}: {cause}") from error


def _open_chunks(
    path: Path, file: File, log: LogCallback, *, is_whole: bool
) -> tuple[Iterable[pd.DataFrame], str | None]:
    """Return the chunks and the delimiter, which is "" in a workbook and None in a typed file."""
    suffix = PARQUET[0] if path.is_dir() else streams.get_format_suffix(path)
    if suffix in PARQUET + FEATHER:
        read = typed_files.read_feather if suffix in FEATHER else typed_files.read_parquet
        return typed_files.convert_batches(read(path, is_whole=is_whole), is_whole=is_whole), None
    if suffix in WORKBOOKS:
        return [excel.read_workbook(path, file, log)], ""
    line_count = streams.check_text_size(path) if is_whole or suffix in (".json", ".arff") else 0
    blocks = streams.read_blocks(path, file.encoding, log)
    if suffix == ".arff":
        return [typed_files.read_arff(blocks)], None
    if suffix in JSON:
        return typed_files.read_json(blocks, is_whole=is_whole), None
    reader = csv.CsvReader(blocks, file, log)
    limits.check_size(line_count * len(reader.names), limits.VALUES)
    return reader.read_frames(is_whole=is_whole), reader.dialect.delimiter


def _attach_options(frame: pd.DataFrame, file: File, delimiter: str | None) -> pd.DataFrame:
    """Return `frame` with the options that the parsers need."""
    file_decimal = None if delimiter is None else detect_file_decimal(frame, delimiter)
    options = {name: getattr(file, name) or None for name in ("decimal", "date_order", "na_values")}
    return set_options(frame, delimiter=delimiter, file_decimal=file_decimal, **options)


def _drop_unnamed(frame: pd.DataFrame) -> pd.DataFrame:
    """Drop the empty columns without a name, and name the others as pandas does."""
    is_kept = [bool(name) or bool(column.ne("").any()) for name, column in frame.items()]
    frame = frame.loc[:, is_kept]
    return frame.set_axis([name or f"Unnamed: {index}" for index, name in enumerate(frame)], axis=1)


def _normalize_names(frame: pd.DataFrame) -> pd.DataFrame:
    """Convert the column names to strings, and check that they are distinct."""
    limits.check_size(frame.shape[1], limits.COLUMNS, "The table")
    names = list(map(normalize_column_name, original_names := frame.columns.tolist()))
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise InputError(f"Column names must differ, but these are repeated: {repeated[:10]}.")
    return frame if names == original_names else frame.set_axis(names, axis=1)
