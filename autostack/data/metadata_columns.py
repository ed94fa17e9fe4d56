"""Parsing of the columns that configure validation: weights, groups, timestamps and folds."""

from collections.abc import Iterable
from datetime import timedelta
from typing import Any

import numpy as np
import pandas as pd

from autostack.core import Array
from autostack.core.validation import is_number
from autostack.data import strings
from autostack.data.value_parsing import detect_kinds, parse_column
from autostack.errors import InputError

_MAX_FOLDS = 1_000


def read_weights(column: pd.Series) -> Array:
    weights = read_quantity(column, "number")
    reject_rows(column, ~(np.isfinite(weights) & (weights >= 0)), "a weight of 0 or more")
    if not weights.any():
        raise InputError(f"Every weight in column {column.name!r} is 0.")
    return weights


def read_times(column: pd.Series, kind: str | None) -> Array:
    times = read_quantity(column, kind)
    reject_rows(column, ~np.isfinite(times), "a time")
    return times


def read_gap(gap: object, has_dates: bool) -> float:
    """Convert the `gap` option to seconds for dates, or to the column's unit for numbers."""
    size = np.nan
    if has_dates and isinstance(gap, str | timedelta | np.timedelta64):
        if strings.parse_float(str(gap)) is None:  # a bare number has no unit
            size = pd.to_timedelta([gap], errors="coerce").total_seconds()[0]
    elif is_number(gap) and not (has_dates and gap):
        size = float(gap)
    if not size >= 0:
        expected = "a duration, such as '7D'," if has_dates else "a number of 0 or more"
        raise InputError(f"gap must be {expected} for this timestamp column; got {gap!r}.")
    return size


def read_groups(column: pd.Series) -> Array:
    """Return each row's group ID. A row with a missing value is a separate group."""
    indices, texts = strings.factorize_text(column)
    is_missing = list(map(strings.is_missing, texts))
    codes = np.where(is_missing, -1, pd.factorize(np.array(texts, object))[0])
    groups = codes[indices]
    return np.where(groups < 0, len(texts) + np.arange(len(groups)), groups)


def read_folds(folds: Any, frame: pd.DataFrame, labels: Array, groups: Array | None) -> list[Any]:
    """Return (training, validation) indices from a splitter, such pairs, or a fold per row."""
    if hasattr(folds, "split") and not isinstance(folds, type):
        try:
            folds = list(folds.split(frame, labels, *([] if groups is None else [groups])))
        except ValueError as error:
            raise InputError(f"The splitter in `folds` cannot split this table: {error}") from error
    if isinstance(folds, pd.Series) and not folds.index.equals(frame.index):
        if not (folds.index.is_unique and frame.index.isin(folds.index).all()):
            raise InputError("`folds` is a Series whose index is not the table's.")
        folds = folds.reindex(frame.index)
    items = list(folds) if isinstance(folds, Iterable) else []
    if items and np.isscalar(items[0]) | (items[0] is None or items[0] is pd.NA):
        return _split_by_fold_id(pd.Series(items), len(frame))
    if not items or not all(hasattr(pair, "__len__") and len(pair) == 2 for pair in items):
        forms = "a column's name, a fold for each row, (training, validation) pairs"
        hint = "To set the number of folds, use Recipe.load('default', folds=5)."
        raise InputError(f"`folds` must be {forms}, or a scikit-learn splitter. {hint}")
    try:
        return [tuple(np.arange(len(frame))[np.asarray(rows)] for rows in pair) for pair in items]
    except IndexError as error:
        raise InputError(f"`folds` must hold indices of the table's rows: {error}.") from error


def _split_by_fold_id(column: pd.Series, row_count: int) -> list[Any]:
    """A row with -1 or a missing value is in no validation set, as in `PredefinedSplit`."""
    if len(column) != row_count:
        raise InputError(f"`folds` has {len(column):,} entries for {row_count:,} rows.")
    indices, texts = strings.factorize_text(column)
    values = ["" if strings.is_missing(text) else str(strings.parse_value(text)) for text in texts]
    names = sorted(set(values) - {"", "-1"})
    if len(names) > _MAX_FOLDS:
        raise InputError(f"`folds` names {len(names):,} folds, and the limit is {_MAX_FOLDS:,}.")
    fold = np.array(values)[indices]
    return [(np.flatnonzero(fold != name), np.flatnonzero(fold == name)) for name in names]


def reject_rows(column: pd.Series, is_invalid: Array, requirement: str) -> None:
    if len(invalid := column[is_invalid]):
        cause = f"Every labeled row needs {requirement} in column {column.name!r}"
        first = f"The first, at index {invalid.index[0]}, has {str(invalid.iloc[0])!r}."
        raise InputError(f"{cause}, but {len(invalid):,} lack one. {first}")


def is_date(column: pd.Series, kind: str | None = None) -> bool:
    """Return whether `read_quantity` parses the column as dates."""
    return column.dtype.kind == "M" or (kind or "".join(detect_kinds(column))).startswith("date")


def read_quantity(column: pd.Series, kind: str | None = None) -> Array:
    """Parse numbers, or dates and durations as seconds, to float64 with NaN for missing values."""
    parsed = parse_column(column, [kind] if kind and column.dtype.kind != "M" else None)
    if parsed.unparsed:
        value = strings.cite_value(column, next(iter(parsed.unparsed)))
        raise InputError(f"Column {column.name!r} needs numbers or dates, but has {value}.")
    return parsed.values
