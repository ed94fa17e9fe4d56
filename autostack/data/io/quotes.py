"""Normalization of quotes and escapes to RFC 4180, because Arrow lets a stray quote merge rows."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain, filterfalse
from typing import Any

import numpy as np

from autostack.core import Array
from autostack.data import strings
from autostack.data.io.dialect import Dialect
from autostack.data.io.streams import count_newlines
from autostack.errors import InputError

_REST_OF_LINE = r"(?=([^\r\n]*(?:\r\n?|\n)))"
_NUMBER_OR_ID = re.compile(r"[^a-z]*\d[^a-z]*|\S*\d\S*")
_SAMPLE_BYTES, _MIN_ROW_FRACTION, _MAX_STRAY_QUOTES = 100_000, 0.75, 5
_MAX_CHANCE_ROWS = 10  # lines of a text that may be as wide as the table by chance


@dataclass
class QuoteNormalizer:
    """Rewrites the body of a file with `width` columns. `line` numbers its next block."""

    dialect: Dialect
    width: int
    line: int
    log: strings.LogCallback

    def normalize_blocks(self, blocks: Iterator[bytes]) -> Iterator[tuple[bytes, Array]]:
        """Yield blocks of whole, well-formed records, with the line on which each record starts."""
        block = next(blocks)
        for next_block in chain(blocks, [b""]):
            if b"\\" in block and not self.dialect.has_escapes:
                self.dialect = self._detect_escapes(block + next_block)
            if self.dialect.has_escapes or b'"' in block:  # a field may continue in the next block
                quotes, ends, is_quoted = _scan_block(block)
                end = int(ends[~is_quoted].max(initial=0))
                is_complete = end == len(block) or (end and next_block)
                if is_complete and self._is_regular(block, quotes, ends, is_quoted):
                    block, next_block = block[:end], block[end:] + next_block
                    is_quoted = is_quoted[ends <= end]
                else:
                    block, next_block = self._requote_fields(block + next_block, len(block))
                    is_quoted = _scan_block(block)[2]
            else:
                is_quoted = np.zeros(count_newlines(block), bool)
            if len(is_quoted) < 2:  # lines may end with CR
                is_quoted = np.zeros(len(block.splitlines()), bool)
            yield block, self.line + np.flatnonzero(~np.r_[False, is_quoted[:-1]])
            block, self.line = next_block, self.line + len(is_quoted)

    def _detect_escapes(self, block: bytes) -> Dialect:
        """Return the dialect with escapes, if that leaves less text outside well-formed records."""
        escape = self.dialect.compile(r'\\["D\r\n]').search(block)
        if not escape or b"\\" in self.dialect.compile(r'\\[\\"D\r\nNnrt0]').sub(b"", block):
            return self.dialect
        sample = block[max(0, escape.start() - _SAMPLE_BYTES) : escape.start() + _SAMPLE_BYTES]
        field = r'(?:QUOTED|(?:ESCAPE|[^"D\r\n])*+)'
        record = rf"(?<![^\r\n])(?:{field}D){{{self.width - 1}}}{field}[\r\n]"
        dialects = self.dialect, self.dialect._replace(has_escapes=True)
        return min(dialects, key=lambda dialect: len(dialect.compile(record).sub(b"", sample)))

    def _is_regular(self, block: bytes, quotes: Array, ends: Array, is_quoted: Array) -> bool:
        """Return whether a block, with the results of `_scan_block`, needs no `_requote_fields`."""
        data, delimiter = np.frombuffer(block, np.uint8), ord(self.dialect.delimiter)
        neighbors = np.r_[data[quotes[::2] - 1], data[quotes[1::2] + 1]]  # outside each pair
        has_stray_quote = neighbors.tobytes().translate(None, bytes([delimiter, *b'"\r\n']))
        if has_stray_quote or self.dialect.has_escapes or self.dialect.quoting is False:
            return False
        if not is_quoted[:-1].any():
            return True
        # A line inside a field may be a row. Sums in uint8 are the fastest.
        counts = np.add.reduceat((data == delimiter).view(np.uint8), ends[:-1], dtype=np.uint8)
        return not (counts[is_quoted[:-1]] == (self.width - 1) % 256).any()

    def _requote_fields(self, text: bytes, end: int) -> tuple[bytes, bytes]:
        """Return the rewritten records that start before `end`, and the rest of `text`."""
        # A multiline field is regular unless its second or third line is as wide as a row.
        row = rf'\s*(?:[^"\n]*\n)?(?:[^D\r\n]*+D){{{self.width - 1}}}[^D\r\n]*+[\r\n]'
        special = r'"\\' if self.dialect.has_escapes else '"'
        content = rf'(?:[^{special}\r\n]++|"")*+(?:(?!{row})(?:[^{special}]++|"")*+)?'
        quoted = "(?!)" if self.dialect.quoting is False else rf'"{content}"(?=[D\r\n])'
        regular: Any = self.dialect.compile(rf"(?:[^{special}]++|\\N|(?<![^D\r\n]){quoted})*+")
        field: Any = self.dialect.compile(f"FIELD{_REST_OF_LINE}")  # all three always match
        literal: Any = self.dialect.compile(rf"()([^D\r\n]*){_REST_OF_LINE}")
        separators, pieces, position = self.dialect.delimiter.encode() + b"\r\n", [], 0
        while (index := regular.match(text, position, end).end()) < end:
            start = max(position, *(text.rfind(byte, position, index) + 1 for byte in separators))
            if (match := field.match(text, start))[1] and self._spans_rows(match):
                match = literal.match(text, start)
            value = self.dialect.unquote(match).replace(b'"', b'""')
            pieces += [text[position:start], b'"', value, b'"']
            position, end = match.end(), max(end, match.end(3))
        return b"".join([*pieces, text[position:end]]), text[end:]

    def _spans_rows(self, match: re.Match[bytes]) -> bool:
        """Return whether a quoted field is really several rows between two stray quotes."""
        text, delimiter = match.string, self.dialect.delimiter
        is_wide = len(match[0].splitlines()) > 1 and (self.width == 1 or ord(delimiter) in match[0])
        if not is_wide or self.dialect.quoting or self.dialect.has_escapes:
            return False
        start = text.rfind(b"\n", 0, match.start()) + 1
        start = text.rfind(b"\r", start, match.start()) + 1 or start
        lines = [line.decode() for line in text[start : match.end(3)].splitlines() if line]
        rows = [row for line in lines if len(row := line.split(delimiter)) == self.width]
        # Rows have their numbers in the same columns, and the lines of a text do not.
        columns = (column for column in zip(*rows, strict=True) if '"' not in "".join(column))
        filled = (filterfalse(strings.is_missing, column) for column in columns)
        flags = ([bool(_NUMBER_OR_ID.fullmatch(text)) for text in texts] for texts in filled)
        fraction = max(map(np.mean, filter(None, flags)), default=0)
        is_long = len(rows) > _MAX_CHANCE_ROWS
        is_rows = is_long or fraction > 0.5 or (not fraction and delimiter == "\t")
        is_text = not is_rows and (fraction or text.count(b'"', 0, 10_000) > _MAX_STRAY_QUOTES)
        if is_text or len(rows) <= _MIN_ROW_FRACTION * len(lines):
            return False
        cause = f"line {self.line + len(text[:start].splitlines())} opens a quote that spans"
        cause += f" {len(lines)} lines, which may be rows. Set quoting (--quoting or --no-quoting)"
        # A writer that quotes delimiters would have escaped a literal quote.
        has_quoting = self.dialect.compile(r'[D\n]"[^"\r\n]*D[^"\r\n]*"[D\r\n]').search(text)
        if is_rows == bool(has_quoting) and (is_rows or self.width > 1):
            raise InputError(f"{cause}.")
        self.log(f"Read as {'rows' if is_rows else 'one value'}: {cause} to override.")
        return bool(is_rows)


def _scan_block(block: bytes) -> tuple[Array, Array, Array]:
    """Return the quotes' positions, the lines' ends, and whether each end is between quotes."""
    data = np.frombuffer(block, np.uint8)
    positions = np.flatnonzero((data == ord('"')) | (data == ord("\n")))
    is_quote = data[positions] == ord('"')
    quotes, newlines = np.flatnonzero(is_quote), np.flatnonzero(~is_quote)
    is_quoted = (newlines - np.arange(len(newlines))) & 1 == 1  # an odd number of quotes precedes
    return positions[quotes], positions[newlines] + 1, is_quoted
