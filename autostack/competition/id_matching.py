"""Matching each row of the template to a test row.

The template is a competition's sample submission, which shows the required rows and columns. A
target is a training column to predict.

A composite ID joins the values of test columns with a separator: `3_2012-11-02` is the test row
with store 3 and date 2012-11-02. In the long format, the template has a row for each test row and
target, and the ID ends in the target's name: `17_width` asks for the `width` of test row 17.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array
from autostack.data import strings
from autostack.data.column_names import is_id_name
from autostack.errors import InputError

_ID_SEPARATORS = "_-|/:. "
_MAX_ID_COLUMNS = 4


class RowMatch(NamedTuple):
    """The correspondence between template rows and test rows.

    Attributes:
        template_id_columns: The template columns that hold IDs and not predictions.
        test_id_columns: The test columns whose values make up those IDs, such as ["store", "date"]
            for `3_2012-11-02`. Empty if rows match by position.
        test_indices: The test row index of each template row. Shape (template rows,).
        row_targets: In the long format, the target that each template row asks for, such as
            ["width", "height", "width", ...]; otherwise None. Shape (template rows,), dtype object.
    """

    template_id_columns: list[str]
    test_id_columns: list[str]
    test_indices: Array
    row_targets: Array | None = None


def match_rows(template: pd.DataFrame, test: pd.DataFrame, target_names: list[str]) -> RowMatch:
    """Match rows by shared columns, else by a composite ID in the first column, else by position.

    If the tables share no column, the first rule that applies to the template's first column holds:

    1. It is the only column, or is in `target_names`: it holds predictions. Match by position.
    2. Its values can be built from test columns: it is a composite ID. Match by that ID.
    3. It is a row counter (1, 2, 3, ...): it is an ID. Match by position.
    4. It has duplicates (0.5, 0.5, ...): it holds predictions. Match by position.
    5. Otherwise it is an ID of unknown rows, which is an error.

    For a row counter, rule 2 tries only the first test column and those named like an ID,
    because the counter would also match a feature that is a ranking.

    Args:
        template: The sample submission.
        test: The test table.
        target_names: The possible targets: the columns that only the training table has.

    Returns:
        The ID columns, and the test row of each template row.

    Raises:
        InputError: The IDs do not identify test rows, or rows must be matched by position and the
            tables differ in length.
    """
    id_columns = [name for name in template.columns if name in test]
    if id_columns:
        indices = find_row_indices(template, test, id_columns)
        if indices is None:
            raise InputError(f"Each sample submission ID in {id_columns} must match one test row.")
        return RowMatch(id_columns, id_columns, indices)
    first_column = template.columns[0]
    if len(template.columns) > 1 and first_column not in target_names:
        ids = _format_column(template[first_column])
        is_counter = bool((pd.to_numeric(ids, errors="coerce").diff()[1:] == 1).all())
        id_like = [name for name in test.columns if is_id_name(name) or name == test.columns[0]]
        searched_columns = test[id_like] if is_counter else test
        if row_match := _match_composite_ids(ids, searched_columns, target_names):
            return row_match
        if ids.is_unique and not is_counter:
            raise InputError(f"No test columns match sample submission ID {ids.iloc[0]!r}.")
        id_columns = [first_column] if ids.is_unique else []
    if len(template) != len(test):
        raise InputError(f"Expected {len(test):,} sample submission rows; got {len(template):,}.")
    return RowMatch(id_columns, test_id_columns=[], test_indices=np.arange(len(test)))


def find_row_indices(
    rows: pd.DataFrame, table: pd.DataFrame, id_columns: list[str]
) -> Array | None:
    """Return the index in `table` of each of `rows`, or None if an ID is missing or ambiguous."""
    return _find_indices(_join_columns(rows, id_columns), _join_columns(table, id_columns))


def _match_composite_ids(ids: pd.Series, test: pd.DataFrame, targets: list[str]) -> RowMatch | None:
    """Search for a separator and test columns that reproduce all `ids`; return None if none do.

    If the first ID ends in the name of one of the possible `targets` (`17_width`), all IDs must
    end in such a name, which is removed before the search.
    """
    for separator in _ID_SEPARATORS:
        suffixes = [separator + name for name in sorted(targets, key=len)]
        row_ids = ids
        row_targets = None
        if ids.iloc[0].endswith(tuple(suffixes)):
            row_targets = np.full(len(ids), None, object)
            for suffix in suffixes:  # shortest first, so the longest match wins
                has_suffix = ids.str.endswith(suffix).to_numpy()
                row_ids = row_ids.mask(has_suffix, ids.str.removesuffix(suffix))
                row_targets[has_suffix] = suffix.removeprefix(separator)
            if not row_targets.all():
                continue
        for columns in _iterate_id_columns(row_ids.iloc[0], separator, test):
            indices = _find_indices(row_ids, _join_columns(test, columns, separator))
            if indices is not None:
                return RowMatch([str(ids.name)], columns, indices, row_targets)
    return None


def _iterate_id_columns(
    row_id: str, separator: str, test: pd.DataFrame, used_columns: tuple[str, ...] = ()
) -> Iterator[list[str]]:
    """Yield each list of columns whose values in some row, joined by `separator`, equal `row_id`.

    The search is depth-first. In a recursive call, `used_columns` have matched the start of the ID,
    `row_id` is its remainder, and `test` holds only the rows that still match.
    """
    if len(used_columns) == _MAX_ID_COLUMNS:
        return
    separator_indices = [end for end in range(1, len(row_id)) if row_id[end] == separator]
    for name in test.columns.drop(list(used_columns)):
        texts = _format_column(test[name])
        columns = (*used_columns, name)
        for end in separator_indices:
            matching_rows = test[(texts == row_id[:end]).to_numpy()]
            if len(matching_rows):
                yield from _iterate_id_columns(row_id[end + 1 :], separator, matching_rows, columns)
        if row_id and (texts == row_id).any():
            yield list(columns)


def _find_indices(template_ids: pd.Series, test_ids: pd.Series) -> Array | None:
    """Return each template ID's index in `test_ids`, or None if IDs are missing or ambiguous.

    Identical sequences match by position, even if they have duplicates. Otherwise IDs are compared
    as text, and then by parsed value, so that `7` matches `7.0` and `007`.
    """
    if template_ids.tolist() == test_ids.tolist():
        return np.arange(len(test_ids))
    for normalize in (str, lambda text: str(strings.parse_value(text))):
        test_index = pd.Index(test_ids.map(normalize))
        if test_index.is_unique:
            indices = test_index.get_indexer(pd.Index(template_ids.map(normalize)))
            if (indices >= 0).all():
                return np.asarray(indices)
    return None


def _join_columns(frame: pd.DataFrame, names: list[str], separator: str = "\0") -> pd.Series:
    """Join the text of the named columns into one string per row."""
    columns = [_format_column(frame[name]).tolist() for name in names]
    return pd.Series([separator.join(row) for row in zip(*columns, strict=True)], dtype=object)


def _format_column(column: pd.Series) -> pd.Series:
    """Convert values to text: a missing value to "", and a timestamp at midnight to its date."""
    codes, texts = strings.factorize_text(column)
    texts = [text.removesuffix(strings.MIDNIGHT) for text in texts]
    return pd.Series(np.array(texts, object)[codes], dtype=object, name=column.name)
