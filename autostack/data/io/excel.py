"""The reader of Excel and OpenDocument workbooks."""

import re
import zipfile
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas.api.types import infer_dtype

from autostack.data import limits, strings
from autostack.data.io import frames, header
from autostack.data.io.options import File
from autostack.data.io.row_filtering import filter_rows, make_grid
from autostack.errors import InputError, suggest_name

_CELL = rb'<c r="([A-Z]+)(\d+)"'
_UNCACHED_FORMULA = _CELL + rb'(?![^>]*"str")[^>]*><f\b[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'


def read_workbook(path: Path, file: File, log: strings.LogCallback) -> pd.DataFrame:
    """Read one sheet. Numbers stay numeric, and all other cells become strings."""
    formula_cells = list(_inspect_archive(path)) if zipfile.is_zipfile(path) else []
    cells = _select_sheet(path, file.sheet, log).to_python(skip_empty_area=False)
    for line, column_number in formula_cells:  # they may belong to another sheet
        if line <= len(cells) and cells[line - 1][column_number - 1 : column_number] == [""]:
            cause = f"row {line} has a formula with no stored result"
            raise InputError(f"{cause}. Save the workbook in a spreadsheet application.")
    columns = [list(map(_convert_cell, column)) for column in zip(*cells, strict=True)]
    rows = ((line, list(map(str, row))) for line, row in enumerate(zip(*columns, strict=True), 1))
    first_line = (file.header_line or 0) - file.header  # the row above may name groups of columns
    rows = ((line, row) for line, row in rows if line >= first_line and any(row))
    names, end = header.find_header(dict(islice(rows, header.HEAD_ROW_COUNT)), file, log)
    texts = [pa.array(map(str, column), pa.large_string()) for column in columns]
    grid = make_grid(texts, np.full(len(cells), len(names)), np.arange(len(cells)) + 1)
    (body,) = filter_rows([grid[end:]], names, {"delimiter": "", "decimal": file.decimal}, log)
    frame: pd.DataFrame = pa.table(body.columns[:-2], names).to_pandas()
    for index, values in enumerate(np.array(columns, object)[:, body["line"].to_numpy() - 1]):
        if infer_dtype(values) != "string":
            values[values == ""] = None  # beside numbers, an empty cell is null
            frame.isetitem(index, frames.preserve_integers(values.tolist()))
    return frame


def _convert_cell(cell: object) -> object:
    """Return a number or a string. Workbooks store integers as floats."""
    if isinstance(cell, float):
        return int(cell) if cell.is_integer() and abs(cell) < 2**63 else cell
    return cell if type(cell) is int else str(cell)


def _inspect_archive(path: Path) -> Iterator[tuple[int, int]]:
    """Check the size limits, and yield the row and column of formulas that have no result."""
    with zipfile.ZipFile(path) as archive:
        limits.check_size(sum(x.file_size for x in archive.filelist), limits.UNCOMPRESSED_BYTES)
        for xml in (archive.read(name) for name in archive.namelist() if "worksheets/" in name):
            corners = map(
                _parse_reference, re.findall(rb'<dimension ref="\w+:([A-Z]+)(\d+)"', xml[:4096])
            )
            if any(row * column > limits.SHEET_CELLS.maximum for row, column in corners):
                # The dimension includes cells that have only a style, which calamine does not load.
                filled = map(_parse_reference, re.findall(_CELL + rb"[^>/]*><(?!/c)", xml))
                rows, columns = zip((1, 1), *filled, strict=True)
                limits.check_size(max(rows) * max(columns), limits.SHEET_CELLS)
            yield from map(
                _parse_reference, re.findall(_UNCACHED_FORMULA, xml) if b"</f>" in xml else ()
            )


def _parse_reference(reference: tuple[bytes, bytes]) -> tuple[int, int]:
    """Convert a cell's column letters and row digits to its row and column, counted from 1."""
    return int(reference[1]), sum((x - 64) * 26**n for n, x in enumerate(reference[0][::-1]))


def _select_sheet(path: Path, sheet: str | int | None, log: strings.LogCallback) -> Any:
    """Load `sheet`, or else the only visible sheet that has several columns."""
    from python_calamine import CalamineWorkbook, SheetVisibleEnum

    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    names = [item.name for item in book.sheets_metadata if item.visible == SheetVisibleEnum.Visible]
    if sheet is not None:
        choices = {str(number): name for number, name in enumerate(book.sheet_names, 1)}
        if str(sheet) not in (choices := choices | {name: name for name in book.sheet_names}):
            raise InputError(f"it has no sheet {sheet!r}. {suggest_name(sheet, book.sheet_names)}")
        names = [choices[str(sheet)]]
    sheets = [book.get_sheet_by_name(name, load_merged_cells=False) for name in names]
    filled = [item for item in sheets if item.height] or sheets[:1]
    if len(tables := [item for item in filled if item.width > 1] or filled) != 1:
        names = [item.name for item in tables]
        raise InputError(f"the sheets {names} each hold a table. Set sheet (--sheet).")
    if len(filled) > 1:
        log(f"Read the sheet {tables[0].name!r}, the only one with a table.")
    return tables[0]
