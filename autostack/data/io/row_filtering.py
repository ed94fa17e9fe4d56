"""Removal of rows that are not data: comments, units, repeated headers, padding, notes, totals."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from autostack.core import Array
from autostack.data import number_parsing, strings
from autostack.data.file_formats import set_options
from autostack.data.io.header import LAYOUT_OPTIONS, is_missing_number, is_number
from autostack.data.strings import LogCallback, Texts
from autostack.errors import InputError

_MIN_PADDING_ROWS, _MIN_PADDING_ROWS_IF_SPARSE = 2, 10  # sparse data has empty rows elsewhere too
_TOTAL = r"(?i)(grand )?(totals?|totale|totaal|sum|summe|suma|somme|gesamt(summe)?|合计|合計)\b"
_MIN_LABELED_TERMS, _MIN_TERMS = 2, 5  # fewer numbers add up to the next one by chance
_MAX_SUMMABLE = 1e100


def make_grid(columns: list[Texts], field_counts: Array, lines: Array) -> pa.Table:
    """Return a *grid*: a table of string columns, then each row's field count and line number."""
    names = [*map(str, range(len(columns))), "field_count", "line"]
    return pa.table([*columns, field_counts, lines], names)


def filter_rows(
    grids: Iterable[pa.Table], names: list[str], options: dict[str, Any], log: LogCallback
) -> Iterator[pa.Table]:
    """Yield the data rows of one file's grids. `options` has its `delimiter` and `decimal`."""
    width, pending, summaries = len(names), list[pa.Table](), list[list[Array]]()
    for grid, next_grid in pairwise(chain(grids, [None])):
        grid = pa.concat_tables([*pending, grid])
        *columns, field_counts, lines = grid.columns
        counts, indices = field_counts.to_numpy(), np.arange(len(grid))
        is_empty = match_rows(columns, [""] * width) | (counts == 0)
        is_kept, skipped = (counts > 0) | (width == 1), {}
        if (is_irregular := (counts != width) & ~is_empty).any():
            is_tag = (counts > width) & strings.match_regex(columns[0], r"^#\w")
            skipped["comments"] = is_irregular & strings.match_regex(columns[0], "^ *#") & ~is_tag
        if width > 1 and not all(map(is_number, names)):
            skipped["repeated headers"] = match_rows(columns, names)
        is_filled = ~np.logical_or.reduce([is_empty, *skipped.values()])
        if not pending and width > 1 and len(rows := np.flatnonzero(is_filled)):
            skipped["a row of units"] = _has_units(columns, rows) & (indices == rows[0])
        rows = np.flatnonzero(is_filled & ~_find_notes(columns, counts) if width > 1 else is_filled)
        if next_grid is not None:  # the last row may turn out to be a totals row
            end = rows[-2] + 1 if len(rows) > 1 else 0
            pending, is_kept[end:] = [grid[end:]], False
            summaries.append([_summarize_values(_parse_numbers(c[:end], options)) for c in columns])
        elif len(rows):
            if len(rows) > 1 and _ends_with_totals(grid[: rows[-1] + 1], summaries, options):
                skipped["the totals row"], rows = indices == rows[-1], rows[:-1]
            end = rows[-1] + 1
            is_sparse = bool((is_empty & is_kept)[:end].any())
            is_footer = _find_footer(counts[end:] == 0, is_empty[end:], width, is_sparse)
            skipped["padding or notes below the table"] = np.pad(is_footer, (end, 0))
        for description, is_skipped in skipped.items():
            if (is_skipped := is_skipped & is_kept).any():
                log(f"Skipped {description}, from line {lines[int(is_skipped.argmax())]}.")
                is_kept &= ~is_skipped
        if not options["delimiter"] and (is_missing := is_empty & is_kept).any():
            # In a sheet, a row that only separates sections looks the same.
            log(f"Read empty rows as missing values, from line {lines[int(is_missing.argmax())]}.")
        if len(invalid := np.flatnonzero(is_kept & is_irregular)):
            cause = f"line {lines[invalid[0]]} has {counts[invalid[0]]} fields instead of {width}"
            raise InputError(f"{cause}. Correct that line, or set {LAYOUT_OPTIONS}.")
        if (count := int(is_kept.sum())) or next_grid is None:
            yield grid[:count] if is_kept[:count].all() else grid.filter(is_kept)


def match_rows(columns: list[Texts], values: list[str]) -> Array:
    """Return whether each row holds exactly `values`."""
    is_match = np.ones(len(columns[0]), bool)
    for column, value in zip(columns, values, strict=True):
        if not (is_match := is_match & strings.to_mask(pc.equal(column, value))).any():
            break
    return is_match


def _find_footer(is_blank: Array, is_empty: Array, width: int, is_sparse: bool) -> Array:
    """Mark the last rows that follow a blank line, or empty rows that are many or precede notes."""
    if width == 1:  # a blank line above a missing value is one too
        return np.logical_and.accumulate(is_blank[::-1])[::-1]
    is_below, follows_blank = np.logical_or.accumulate([is_empty, is_blank], axis=1)
    min_count = _MIN_PADDING_ROWS_IF_SPARSE if is_sparse else _MIN_PADDING_ROWS
    is_evident = (is_below & ~follows_blank).sum() >= min_count or (is_below & ~is_empty).any()
    return np.asarray(is_below if is_evident else follows_blank)


def _find_notes(columns: list[Texts], counts: Array) -> Array:
    """Return whether each row is short text, or a phrase in the first column alone."""
    is_alone, is_short = match_rows(columns[1:], [""] * (len(columns) - 1)), counts < len(columns)
    if not (is_alone | is_short).any():
        return is_alone
    is_phrase = strings.match_regex(columns[0], r"\pL.* | .*\pL")
    is_alone &= len(columns) > 2 or not (is_phrase & ~is_alone).any()  # or it lacks one value
    return (is_alone & is_phrase) | (is_short & strings.match_regex(columns[0], r"\pL"))


def _has_units(columns: list[Texts], rows: Array) -> bool:
    """Return whether the first of `rows` has only words, each unique in a column of numbers."""
    has_unit, sample_rows = False, rows[1 : strings.SAMPLE_SIZE]
    for column in columns:
        if not is_missing_number(text := column[rows[0]].as_py().strip()):
            is_word = not strings.has_digit(text.rstrip("23²³") or text)  # as in m2
            has_unit = is_word and number_parsing.looks_numeric(column.take(sample_rows))
            if not has_unit or pc.sum(pc.equal(column, text)).as_py() > 1:
                return False
    return has_unit


def _ends_with_totals(grid: pa.Table, earlier: list[list[Array]], options: dict[str, Any]) -> bool:
    """Return whether the last row sums the rows above it and the `earlier` chunks' summaries."""
    row = [column[-1].as_py().strip() for column in grid.columns[:-2]]
    words = [text for text in row if text and not strings.has_digit(text)]
    mentions_total = any(re.match(_TOTAL, word) for word in words)
    is_labeled = any(re.fullmatch(rf"{_TOTAL}\W*", word) for word in words)
    if len(row) < 2 or (len(words) > 1 and not mentions_total):
        return False
    sum_count, min_terms = 0, _MIN_LABELED_TERMS if is_labeled else _MIN_TERMS
    for index in np.flatnonzero(list(map(strings.has_digit, row))):
        values = _parse_numbers(grid.column(int(index)), options)
        sums, terms, largest = np.c_[_summarize_values(values[:-1]), *(s[index] for s in earlier)]
        # A spreadsheet sums before it rounds, and a labeled row may also hold means or rates.
        is_sum = np.isclose(values[-1], sums.sum(), 1e-3 if mentions_total else 1e-6, 0)
        if not (is_sum or mentions_total):
            return False
        is_chance = terms.sum() < min_terms or np.array_equal(values, [1, 2, 3])  # row numbers
        sum_count += bool(is_sum and abs(sums.sum()) > largest.max() and not is_chance)
    return sum_count >= (1 if is_labeled or "" in row else 2)


def _parse_numbers(texts: Texts, options: dict[str, Any]) -> Array:
    """Parse a column to floats, which are all NaN unless it is numeric."""
    if number_parsing.looks_numeric(texts):
        with suppress(InputError):  # the schema reports an ambiguous decimal separator
            return number_parsing.parse_numbers(set_options(texts.to_pandas(), **options))[0]
    return np.full(len(texts), np.nan)


def _summarize_values(values: Array) -> Array:
    """Return the sum, the nonzero count and the largest magnitude of the summable values."""
    values = values[np.abs(values) < _MAX_SUMMABLE]
    return np.array([values.sum(), np.count_nonzero(values), np.abs(values).max(initial=0)])
