"""Detection of the header among the first rows of a text file or a sheet."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate, chain, filterfalse, groupby
from statistics import mode

import numpy as np

from autostack.data import strings
from autostack.data.io.options import File
from autostack.errors import InputError

type Rows = dict[int, list[str]]  # fields by line number

HEAD_ROW_COUNT, HEAD_LINE_COUNT = 60, 2_000
LAYOUT_OPTIONS = "delimiter (--delimiter) or header_line (--header-line)"
_MIN_SAMPLE_ROWS, _MIN_PHRASE_WORDS = 10, 5
_CHARACTER_CLASSES = {"Lu": "A", "Ll": "a", "Lo": "a", "Nd": "0"}  # by Unicode category
_NAME_SHAPE = re.compile(r"[Aa][Aa0]*([-_. ][Aa0]+)*")
_PRIOR_LOG_ODDS, _CERTAIN_HEADER_LOG_ODDS = -1, -4  # that a first row of only text is data
_RECURRING_TEXT_LOG_ODDS, _RECURRING_SHAPE_LOG_ODDS = 4, 2  # a name is seldom one of its values


def find_header(rows: Rows, file: File, log: strings.LogCallback) -> tuple[list[str], int]:
    """Return the column names, and the number of the last line above the data."""
    if not rows:
        raise InputError("it is empty.")
    width = mode(map(len, reversed(rows.values())))
    if not file.header:
        return list(map(str, range(width))), min(rows) - 1
    rows = {n: [*map(str.strip, row)] for n, row in rows.items() if "".join(row).strip()}
    line = file.header_line or _find_header_line(rows, width)
    if line not in rows or "\0" in "".join(rows[line]):
        options = f"encoding (--encoding), {LAYOUT_OPTIONS}"
        raise InputError(f"line {line} has no readable column names. Set {options}.")
    names, *body = [row for number, row in rows.items() if number >= line]
    above = [row for number, row in rows.items() if number < line]
    log_odds = -np.inf if file.header_line else estimate_data_log_odds([names, *body])
    if log_odds > 0:
        cause = f"line {line} looks like data, not column names: {', '.join(names)[:60]!r}"
        raise InputError(f"{cause}. Set header=False (--no-header), {LAYOUT_OPTIONS}.")
    if log_odds > _CERTAIN_HEADER_LOG_ODDS and body:
        log(f"Read line {line} as the header. If it is data, set header=False (--no-header).")
    is_short = len(names) > 1 and {len(row) for row in body} == {len(names) + 1}
    if is_short and any(row[-1] for row in body):  # or else the rows end with a delimiter
        log("The header is one field short, so read the first column as row names.")
        names = ["", *names]
    elif _has_subheader(names, body):
        line = min(number for number in rows if number > line)
        log(f"Read line {line} as the second row of the header.")
        names = _join_names(names, body[0])
        if not names[0] and not any(body[1][1:]):  # pandas names the index in a third row
            line, names[0] = min(number for number in rows if number > line), body[1][0]
    elif above:
        if not file.header_line:
            log(f"Read line {line} as the header, below {' '.join(above[0]).strip()[:60]!r}.")
        names = _join_names(above[-1], names) if len(above[-1]) == len(names) else names
    return names, line + "".join(rows.get(line, "")).count("\n")


def is_number(text: str) -> bool:
    """Return whether `text` is a plain number with either decimal separator."""
    number = strings.parse_float(text.strip().replace(",", "."))
    return number is not None and strings.has_digit(text)


def is_missing_number(text: str) -> bool:
    """Return whether `text` is a placeholder or a word for one, and so is no name or unit."""
    return strings.is_placeholder(text) or text.strip().lower() in ("unknown", "missing")


def has_name_above_numbers(rows: list[list[str]]) -> bool:
    """Return whether a column has text in the first row, and numbers below it."""
    texts = (column for column in _get_columns(rows) if not is_number(column[0]))
    filled = ([*filterfalse(is_missing_number, column)] for column in texts)
    return any(sum(map(is_number, column)) > len(column) / 3 for column in filled)


def estimate_data_log_odds(rows: list[list[str]]) -> float:
    """Return the log-odds that the first row is data, and not a header such as `0,1,2,y`."""
    if has_name_above_numbers(rows):
        return -np.inf
    columns = _get_columns(rows)
    numeric = [column for column in columns if is_number(column[0])]
    texts = [column for column in columns if not is_number(column[0])]
    formats = ([re.sub(r"\d", "0", text) for text in column] for column in texts)
    if any(first.count("0") > 3 and first in others for first, *others in formats):
        return np.inf  # a date or an ID
    if not any(is_number(text) for column in numeric for text in column[1:] or column):
        return _PRIOR_LOG_ODDS + sum(map(_estimate_text_log_odds, texts))
    has_recurrence = any(first in others for first, *others in texts)
    return np.inf if has_recurrence or not _has_numeric_names(numeric, len(rows[0])) else -np.inf


def _estimate_text_log_odds(column: tuple[str, ...]) -> float:
    """Return the evidence that the first text is a value, from whether it or its shape recurs."""
    if column[0] in column[1:]:
        return _RECURRING_TEXT_LOG_ODDS
    shapes = tuple(map(_get_shape, column))
    is_shaped_like_values = shapes[0] in shapes[1:] and not _NAME_SHAPE.fullmatch(shapes[0])
    log_odds = _RECURRING_SHAPE_LOG_ODDS * is_shaped_like_values
    # A value is new about as often as values occur once (the Good-Turing estimate).
    frequencies = ([*Counter(items).values()] for items in (column, shapes))
    probabilities = [counts.count(1) / len(column) for counts in frequencies if counts[0] == 1]
    return float(log_odds + np.log(probabilities).sum())


def _get_shape(text: str) -> str:
    """Reduce `Route 66` to `Aa 0`, and any phrase to an ellipsis."""
    if len(text.split()) >= _MIN_PHRASE_WORDS:
        return "..."
    classes = (_CHARACTER_CLASSES.get(unicodedata.category(char), char) for char in text[:100])
    return "".join(key for key, _ in groupby(classes))


def _get_columns(rows: list[list[str]]) -> list[tuple[str, ...]]:
    """Return the columns that the first row fills, without what may be repeats of a header."""
    first, *body = [row for row in rows if len(row) == len(rows[0])]
    if len(first) > 1 and body.count(first) <= 1 + len(body) / 5:
        body = [row for row in body if row != first]
    return [column for column in zip(first, *body, strict=True) if not is_missing_number(column[0])]


def _has_numeric_names(columns: list[tuple[str, ...]], width: int) -> bool:
    """Return whether the first numbers are years, indices, an axis, or unlike those below them."""
    parsed = ([float(x.replace(",", ".")) for x in column if is_number(x)] for column in columns)
    names, below = zip(*((first, others) for first, *others in parsed), strict=True)
    is_integers = all(column[0].strip().isdigit() for column in columns)
    if is_integers and all(1900 < name < 2100 for name in names):
        return len(names) > 2 or not all(1900 < x < 2100 for x in chain(*below))
    steps = np.diff(names).round(9)
    is_axis = (steps > 0).all() and (len(steps) > 3 or (len(steps) > 1 and np.ptp(steps) == 0))
    is_row_number = len(names) == 1 and below[0][:2] == [names[0] + 1, names[0] + 2]
    is_indices = min(names) < min(2, len(names)) and max(names) <= width and not is_row_number
    is_above_floats = any(below) and all(re.search(r"^$|[.,]", x) for c in columns for x in c[1:])
    samples = [(name, x) for name, x in zip(names, below, strict=True) if len(x) > _MIN_SAMPLE_ROWS]
    is_outliers = len(samples) > 1 and all(abs(n - np.mean(x)) > 3 * np.ptp(x) for n, x in samples)
    is_names = is_axis or is_outliers or (is_integers and (is_indices or is_above_floats))
    return is_names and len(set(names)) == len(names)


def _find_header_line(rows: Rows, width: int) -> int:
    """Return the first line that fills most columns, or lacks only the name of R's row names."""
    max_count = max((sum(map(bool, row)) for row in rows.values() if len(row) == width), default=0)
    for line, row in rows.items():
        below = [fields for number, fields in rows.items() if number > line]
        is_short = bool(below) and len(row) < width == len(below[0])
        is_title = is_short and not (is_number(below[0][0]) or estimate_data_log_odds(below) > 0)
        is_comment = row[0].startswith("#") and len(row) != width
        follows_index = len(row) == 2 and not row[0]  # pandas leaves an index unnamed
        if (sum(map(bool, row)) > max_count / 2 or follows_index) and not (is_title or is_comment):
            return line
    return min(rows, default=1)


def _has_subheader(names: list[str], body: list[list[str]]) -> bool:
    """Return whether `names` has blanks or repeats, and the next row has names above numbers."""
    if len(body) < 2 or len(body[0]) != len(names) or any(map(is_number, body[0])):
        return False
    upper = [name for name, lower in zip(names, body[0], strict=True) if name or lower]
    return ("" in upper[1:] or len(set(upper)) < len(upper)) and has_name_above_numbers(body)


def _join_names(upper: list[str], lower: list[str]) -> list[str]:
    """Prefix each repeated name in `lower` with its group, which extends to the right."""
    groups: Iterator[str] = accumulate(upper, lambda group, name: name or group)
    counts = Counter(lower)
    return [
        f"{group} {name}".strip() if name and counts[name] > 1 else name or top
        for top, group, name in zip(upper, groups, lower, strict=True)
    ]
