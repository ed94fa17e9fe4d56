"""Detection of a text file's dialect from its first lines."""

import re
from statistics import mode
from typing import NamedTuple

from autostack.data.io import header
from autostack.data.io.options import File

_DELIMITERS = "\t;|, "  # commas and spaces are the most common inside values, so they lose ties
_MAX_HEAD_BYTES, _MIN_ROWS, _MIN_REGULAR_FRACTION = 50_000, 10, 0.9


class Dialect(NamedTuple):
    """The syntax of a delimited file."""

    delimiter: str
    quoting: bool | None = None
    is_aligned: bool = False  # a run of whitespace is one delimiter
    has_escapes: bool = False  # a backslash escapes a quote, a delimiter or a line break

    def collapse_whitespace(self, block: bytes) -> bytes:
        """Reduce the whitespace between aligned fields to one space."""
        pattern = rb'(?m)("(?:\\"(?!\s)|[^"\n])*")|^ +| +(?=\r?$)|( )+'
        return re.sub(pattern, rb"\1\2", block.replace(b"\t", b" ")) if self.is_aligned else block

    def compile(self, template: str) -> re.Pattern[bytes]:
        """Compile a regex in which `D` is the delimiter. `FIELD` has a quoted and a plain group."""
        padding = "" if self.delimiter == " " else " *"
        quoted = rf'{padding}"((?:ESCAPE|""|[^"])*+)"{padding}(?=[D\r\n])'
        pattern = template.replace("FIELD", r"(?:QUOTED|((?:ESCAPE|[^D\r\n])*+))")
        pattern = pattern.replace("QUOTED", "(?!)()" if self.quoting is False else quoted)
        pattern = pattern.replace("ESCAPE", r"\\[\s\S]" if self.has_escapes else "(?!)")
        return re.compile(pattern.replace("D", rf"\x{ord(self.delimiter):02x}").encode())

    def unquote(self, field: re.Match[bytes]) -> bytes:
        """Return the value of a match of `FIELD`."""
        if self.has_escapes:
            return re.sub(rb'\\([\\"\r\n,;|\t ])', rb"\1", field[2] or field[1] or b"")
        return field[2] or (field[1] or b"").replace(b'""', b'"')


def detect_dialect(lines: list[bytes], file: File) -> tuple[Dialect, header.Rows]:
    """Return the dialect, and the first rows below any leading comments."""
    indices = (index for index, line in enumerate(lines) if re.match(rb"\s*[^#\s]", line))
    start = file.header_line - 1 if file.header_line else next(indices, 0)
    sample = b"".join(lines[start : start + header.HEAD_ROW_COUNT])
    delimiters = file.delimiter or [char for char in _DELIMITERS if char.encode() in sample]
    dialects = [Dialect(delimiter, file.quoting) for delimiter in delimiters]
    if file.delimiter in (None, " ") and re.search(rb"\s[ \t]|[ \t]\s", b"\n" + sample):
        dialects.insert(len(delimiters) - (" " in delimiters), Dialect(" ", is_aligned=True))
    dialects += [item._replace(has_escapes=True) for item in dialects if b"\\" in sample]
    tables = {item: _split_rows(lines, start, item) for item in dialects}
    scores = {item: _score_rows(rows, item, file) for item, rows in tables.items()}
    default = Dialect(file.delimiter or ",", file.quoting)
    dialect = max(scores, key=scores.__getitem__) if any(map(any, scores.values())) else default
    rows = tables.get(dialect) or _split_rows(lines, start, dialect)
    while not file.header_line and start and _is_row(lines[start - 1], rows, dialect, file):
        if dialect.delimiter == " ":  # NumPy writes its header as `# x y`
            lines[start - 1] = lines[start - 1].removeprefix(b"# ")
        rows = _split_rows(lines, start := start - 1, dialect)
    if file.header and file.header_line and start:  # the line above may name groups of columns
        rows = _split_rows(lines[:start], start - 1, dialect) | rows
    return dialect, rows


def _is_row(line: bytes, rows: header.Rows, dialect: Dialect, file: File) -> bool:
    """Return whether a line such as `#id,x` or `#ff0000,1` above `rows` is not a comment."""
    fields, below = _split_rows([line.removeprefix(b"# ")], 0, dialect).get(1), [*rows.values()]
    if not fields or not below or len(fields) != mode(map(len, below)):
        return False
    is_comment = line.startswith((b"##", b"# ", b"#\r", b"#\n"))
    if not file.header:
        return not is_comment
    is_comment &= len(fields) == 1 or dialect.delimiter == " " or fields[1][:1] == " "  # prose
    is_above_data = header.estimate_data_log_odds(below) > 0
    return is_above_data or not (is_comment or header.has_name_above_numbers(below))


def _split_rows(lines: list[bytes], start: int, dialect: Dialect) -> header.Rows:
    """Split the first lines from index `start` into fields, and skip blank lines."""
    text = dialect.collapse_whitespace(b"".join(lines[start : start + header.HEAD_LINE_COUNT]))
    rows, fields, row_start, line = dict[int, list[str]](), [], 0, start + 1
    for match in dialect.compile(r"FIELD(D|\r\n?|\n)").finditer(text):
        fields.append(dialect.unquote(match).decode())
        if match[3] != dialect.delimiter.encode():
            if (record := text[row_start : match.end()]).strip(b" \r\n"):
                rows[line] = fields
            fields, row_start, line = [], match.end(), line + len(record.splitlines())
            if len(rows) >= (header.HEAD_ROW_COUNT if row_start < _MAX_HEAD_BYTES else _MIN_ROWS):
                break
    return rows


def _score_rows(rows: header.Rows, dialect: Dialect, file: File) -> tuple[float, int]:
    """Score by the fraction of rows with the usual width, then by minimum literal quotes."""
    body = [row for row in rows.values() if not row[0].startswith("#")] or [*rows.values()]
    widths = list(map(len, body))
    width = mode([count for count in reversed(widths) if count > 1] or [0])
    indices = [index for index, count in enumerate(widths) if count == width] or [0]
    is_contiguous = len(indices) > max(1, _MIN_REGULAR_FRACTION * (indices[-1] - indices[0] + 1))
    if not width or (widths[0] == 1 and not (is_contiguous and len(indices) >= len(body) / 2)):
        return 0, 0  # one column whose values hold the character, and not a table below a title
    if dialect.delimiter == " " and not file.delimiter:  # or else it is one column of phrases
        has_numbers = sum(map(header.is_number, body[-1])) > 1
        is_evident = has_numbers or (len(body) >= _MIN_ROWS and widths[0] > 2)
        is_regular = width - 1 <= widths[0] <= width == mode(widths[1:] or [width * has_numbers])
        is_regular &= len(indices) > _MIN_REGULAR_FRACTION * len(body) - 1
        if not is_regular or (re.search(r"(?i)\.[ct]sv\b", str(file.path)) and not is_evident):
            return 0, 0
    return len(indices) / len(body), -sum("".join(row).count('"') for row in body)
