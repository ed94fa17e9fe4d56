"""The reader of delimited text. Values stay strings, and the schema interprets them."""

import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from autostack.core import Array
from autostack.core.threads import get_core_count
from autostack.data import limits, strings
from autostack.data.io import header
from autostack.data.io.dialect import detect_dialect
from autostack.data.io.options import File
from autostack.data.io.quotes import QuoteNormalizer
from autostack.data.io.row_filtering import filter_rows, make_grid, match_rows

_MAX_THREAD_COUNT = 4  # each thread holds a block in memory


class CsvReader:
    """Detects the `dialect` and the column `names` from the first blocks, then parses the body."""

    def __init__(self, blocks: Iterator[bytes], file: File, log: strings.LogCallback) -> None:
        lines: list[bytes] = []
        for block in blocks:
            lines += block.splitlines(keepends=True)
            head = lines[file.header_line or 0 :][-header.HEAD_LINE_COUNT :]
            if sum(line[:1] != b"#" for line in head) > header.HEAD_ROW_COUNT:
                break
        self.dialect, rows = detect_dialect(lines, file)
        self.names, end = header.find_header(rows, file, log)
        limits.check_size(len(self.names), limits.COLUMNS)
        self._has_comments = b"#" in {line[:1] for line in lines[: min(rows) - 1]}
        first_line, delimiter = lines[end - file.header], self.dialect.delimiter.encode()
        self._is_padded = first_line.count(delimiter + b" ") == first_line.count(delimiter) > 0
        body = map(self.dialect.collapse_whitespace, chain([b"".join(lines[end:])], blocks))
        normalizer = QuoteNormalizer(self.dialect, len(self.names), end + 1, log)
        self._options = {"delimiter": self.dialect.delimiter, "decimal": file.decimal}
        self._blocks, self._log = normalizer.normalize_blocks(body), log

    def read_frames(self, *, is_whole: bool) -> Iterator[pd.DataFrame]:
        """Yield the data rows of each block, or of all blocks together."""
        with ThreadPoolExecutor(count := min(_MAX_THREAD_COUNT, get_core_count())) as pool:
            grids = pool.map(lambda item: self._parse_grid(*item), self._blocks, buffersize=count)
            grids = iter([pa.concat_tables(grids)]) if is_whole else grids
            for grid in filter_rows(grids, self.names, self._options, self._log):
                yield pa.table(grid.columns[:-2], self.names).to_pandas()

    def _parse_grid(self, block: bytes, lines: Array) -> pa.Table:
        """Parse a block, and count each row's fields. A blank line has none."""
        width = len(self.names)
        columns = self._parse_columns(block, len(lines), width)
        counts = np.full(len(columns[0]), width)
        for index, column in enumerate(columns):
            if index >= width:  # surplus fields may be empty
                counts[strings.match_regex(column, r"\S")] = index + 1
            elif column.null_count:
                counts -= strings.to_mask(column.is_null())
            strings.check_value_sizes(column)
        if (counts < width).any():
            counts[(counts == 1) & strings.match_regex(columns[0], r"^\s*$")] = 0
        # Arrow parses a blank line like a row of empty fields. An inserted space tells them apart.
        if (is_empty := match_rows(columns[:width], [""] * width)).any():
            marked_block = re.sub(rb"(?<![^\r\n])(?:\r|(?<!\r)\n)", rb" \g<0>", block)
            marked = self._parse_columns(marked_block, len(lines), len(columns))[0]
            counts[is_empty & strings.to_mask(pc.equal(marked, " "))] = 0
        if self._has_comments:  # a comment may be as wide as the table by chance
            counts[strings.to_mask(pc.starts_with(columns[0], "# "))] = width + 1
        columns = [column.fill_null("") if column.null_count else column for column in columns]
        if len(counts) != len(lines):  # Arrow also ends a record at a lone CR
            lines = lines[0] + np.arange(len(counts))
        if b"\\" in block and rb"\N" in block:  # how MySQL, PostgreSQL and Hive write null
            columns = [pc.if_else(pc.equal(column, r"\N"), "", column) for column in columns]
        columns = list(map(pc.utf8_trim_whitespace, columns)) if self._is_padded else columns
        return make_grid(columns[:width], counts, lines)

    def _parse_columns(self, block: bytes, line_count: int, width: int) -> list[strings.Texts]:
        """Parse records into at least `width` columns. Short rows are padded with nulls."""
        limits.check_size(line_count * width, limits.VALUES)
        names, widths = list(map(str, range(width))), list[int]()

        def record_long_row(row: csv.InvalidRow) -> str:
            widths.append(row.actual_columns)
            return "skip"

        options = csv.ParseOptions(delimiter=self.dialect.delimiter, ignore_empty_lines=False)
        options.pad_short_rows, options.invalid_row_handler = True, record_long_row
        # Arrow does not split the block, so newlines_in_values would only add a pass over it.
        table = csv.read_csv(
            pa.BufferReader(block or b"\n"),  # Arrow rejects empty input
            csv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
            options,
            csv.ConvertOptions(check_utf8=False, default_column_type=pa.large_string()),
        )[: None if block else 0]
        return self._parse_columns(block, line_count, max(widths)) if widths else table.columns
