"""Checks that a side table does not reveal a target, and describes training and test rows alike."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.competition.join_keys import KeyCodes
from autostack.competition.joins import Join
from autostack.competition.normalization import convert_to_floats, is_text, normalize_column
from autostack.competition.specification import CompetitionSpec
from autostack.core import Array, FeatureMatrix, Target, hash_rows
from autostack.data import infer_label, match_names
from autostack.data.target_leakage import find_leaky_columns, sample_rows_to_check
from autostack.errors import InputError

_MIN_SHARED_FRACTION, _MIN_SHARED_COUNT = 0.8, 3  # of columns, in a table like the training table
_MAX_COVERAGE_RATIO = 0.1
_SIGNIFICANCE_LEVEL = 0.01
_MIN_NEW_ROW_FRACTION = 0.05  # of the test rows; a few unknown keys occur in any download
_MIN_EXPECTED_MISSES, _MAX_MISS_RATIO = 5, 0.02  # under, and relative to, shuffled labels
_MAX_RESIDUAL_VARIANCE = 1e-4  # relative to the label's; allows for rounding in a file
_MIN_BASELINE_ERRORS, _MAX_ERROR_RATIO = 20, 0.1  # of, and relative to, the majority class
_MAX_LINEAR_COLUMNS = 500


class Label(NamedTuple):
    """A target's name, its labeled training rows, and their encoded and normalized values."""

    name: str
    rows: Array
    target: Target
    values: pd.Series


def read_labels(spec: CompetitionSpec) -> list[Label]:
    """Encode the targets. One that is constant or invalid is skipped: `fit` reports the latter."""
    labels = []
    for name in spec.targets:
        with suppress(InputError):
            column = spec.train[name]
            rows, target = infer_label(column, None, None, None)[0].encode(column)
            labels.append(Label(name, rows, target, normalize_column(column.iloc[rows])))
    return labels


def check_column_names(side: pd.DataFrame, spec: CompetitionSpec) -> None:
    """Raise `InputError` if a table has a target column, or the training table's columns."""
    names = set(match_names(side.columns, spec.train.columns))
    features = set(spec.test.columns) - set(spec.row_match.test_id_columns)
    shared_count = len(names & features)
    targets = [name for name in spec.targets if name in names]
    has_features = shared_count >= max(_MIN_SHARED_FRACTION * len(features), 1)
    has_few_others = len(names & set(spec.train.columns)) >= _MIN_SHARED_FRACTION * len(names)
    if has_features and (targets or (has_few_others and shared_count >= _MIN_SHARED_COUNT)):
        hint = "If it has more labeled rows, pass it as extra_train (--extra-train)"
        raise InputError(f"it has the training table's columns. {hint}")
    if targets:
        raise InputError(f"it has the target column {targets[0]!r}")
    if names >= set(spec.test.columns) and len(side) == len(spec.test):
        raise InputError("it has the test table's columns and row count")


def check_coverage(join: Join, codes: KeyCodes, training_count: int) -> None:
    """Raise `InputError` if a join matches only training keys, or only test keys.

    Args:
        join: The join to check.
        codes: Its key codes. The parent is the training rows, followed by the test rows.
        training_count: The number of training rows.
    """
    train, test = (
        KeyCodes(pd.unique(part[part >= 0]), codes.side)
        for part in np.split(codes.parent, [training_count])
    )
    if not (train.is_matched.any() or test.is_matched.any()):
        raise InputError(f"no value of the key {list(join.key)} matches")
    is_new = ~np.isin(test.parent, train.parent)
    new_fraction = np.isin(codes.parent[training_count:], test.parent[is_new]).mean()
    # A table that was computed from the labels has only the test keys that training has too. So
    # does a history of past events, but a cutoff keeps a row's label out of that.
    checks_new_keys = new_fraction >= _MIN_NEW_ROW_FRACTION and not join.cutoff
    if _is_underrepresented(
        test.is_matched[is_new] if checks_new_keys else test.is_matched, train.is_matched
    ):
        raise InputError(f"it covers only training values of {list(join.key)}, as labels do")
    if _is_underrepresented(train.is_matched, test.is_matched):
        raise InputError(f"it covers only test values of {list(join.key)}, as a solution does")


def find_one_sided_columns(
    columns: pd.DataFrame, keys: pd.DataFrame, training_count: int
) -> list[str]:
    """Name the joined columns that have values for only the training rows or only the test rows.

    Args:
        columns: The joined columns of the training rows, followed by those of the test rows.
        keys: The parent columns that determine them. Rows that are equal in these count once.
        training_count: The number of training rows.
    """
    has_value = columns.notna()
    for name in columns.columns[columns.columns.str.contains(r"\.count\b")]:
        has_value[name] &= columns[name].ne(0).fillna(value=False).astype(bool)
    train, test = (
        has_value.iloc[rows][~keys.iloc[rows].duplicated()]
        for rows in (slice(training_count), slice(training_count, None))
    )
    pairs = {name: (train[name].to_numpy(), test[name].to_numpy()) for name in columns.columns}
    return [
        name
        for name, pair in pairs.items()
        if _is_underrepresented(*pair) or _is_underrepresented(*pair[::-1])
    ]


def check_leakage(join: Join, codes: KeyCodes, columns: pd.DataFrame, labels: list[Label]) -> None:
    """Raise `InputError` if a side table reveals a label.

    Args:
        join: The join to check.
        codes: Its key codes. The parent is the training rows, followed by the test rows.
        columns: The result of the join for those rows.
        labels: The targets.
    """
    for label in labels:
        sample = sample_rows_to_check(label.target, columns.shape[1])
        rows, target = label.rows[sample], label.target[sample]
        sampled_codes = KeyCodes(codes.parent[rows], codes.side)
        is_matched = sampled_codes.is_matched
        # With a cutoff, a copy of a row's label is excluded, and earlier ones are its history.
        raw_columns = join.table.drop(columns=join.table if join.cutoff else join.key.values())
        copies = _find_label_copies(raw_columns, sampled_codes, label.values.iloc[sample])
        predictive = _find_predictive_columns(columns.iloc[rows], sampled_codes.parent, target)
        if (name := next(chain(copies, predictive), None)) is not None:
            raise InputError(f"its column {name!r} reveals the target {label.name!r}")
        if _is_linear_function(columns.iloc[rows[is_matched]], target[is_matched]):
            cause = "a linear function of its columns equals the target"
            raise InputError(f"{cause} {label.name!r}, or its mean per key")


def _is_underrepresented(is_present: Array, reference: Array) -> bool:
    """Return whether a mask is true far less often than `reference`, and not by chance."""
    if not (len(is_present) and reference.any()):
        return False
    is_significant = (1 - reference.mean()) ** len(is_present) < _SIGNIFICANCE_LEVEL
    return bool(is_significant and is_present.mean() <= _MAX_COVERAGE_RATIO * reference.mean())


def _find_predictive_columns(columns: pd.DataFrame, keys: Array, target: Target) -> Iterator[str]:
    """Yield the columns that alone predict `target`, in all rows or in those that have a value.

    The rows are in random order. `find_leaky_columns` counts equal rows once, so it also receives
    the `keys`: otherwise all rows without a match would count as one.
    """

    def make_matrix(values: Array) -> FeatureMatrix:
        return FeatureMatrix(values.astype(np.float32)[:, None], np.array([False]))

    key_matrix = make_matrix(pd.factorize(keys)[0])
    for name in columns.columns:
        ranks = pd.factorize(columns[name], sort=not is_text(columns[name]))[0]  # -1 if missing
        if target.problem.is_classification and _separates_classes(ranks, keys, target):
            yield name
        matrices = {"column": make_matrix(ranks), "key": key_matrix}
        for min_rank in range(min(int(ranks.min()), 0), 1):
            rows = np.flatnonzero(ranks >= min_rank)
            selected = {role: matrix[rows] for role, matrix in matrices.items()}
            is_constant = len(np.unique(ranks[rows])) < 2
            if not is_constant and "column" in find_leaky_columns(selected, target[rows]):
                yield name


def _separates_classes(ranks: Array, keys: Array, target: Target) -> bool:
    """Return whether a column gives the class with few errors, as an outdated copy of it would.

    `find_leaky_columns` allows almost none. The rule is the majority class of each value or, for
    two classes and many values, the best threshold. Equal rows of one key count once.
    """
    distinct_rows = np.unique(hash_rows(np.c_[ranks, keys, target.values]), return_index=True)[1]
    levels = np.unique(ranks[distinct_rows], return_inverse=True)[1]
    classes = target.values[distinct_rows]
    class_counts = np.bincount(classes)
    baseline_error_count = len(classes) - class_counts.max()
    has_few_levels = levels.max() <= len(class_counts)  # one for each class, and one for missing
    if baseline_error_count < _MIN_BASELINE_ERRORS or not (
        has_few_levels or len(class_counts) == 2
    ):
        return False
    counts = np.zeros((levels.max() + 1, len(class_counts)))
    np.add.at(counts, (levels, classes), 1)
    if has_few_levels:
        correct_count = counts.max(axis=1).sum()
    else:
        below = counts.cumsum(axis=0)
        correct_count = (below.max(axis=1) + (class_counts - below).max(axis=1)).max()
    return bool(len(classes) - correct_count <= _MAX_ERROR_RATIO * baseline_error_count)


def _find_label_copies(side: pd.DataFrame, codes: KeyCodes, labels: pd.Series) -> Iterator[str]:
    """Yield the side columns in which a row's label is nearly always among its key's values.

    This finds a copy that a summary would dilute with other rows, or that has missing values.
    """
    is_used = np.isin(codes.side, codes.parent[codes.parent >= 0])
    for name in side.columns:
        if is_text(side[name]) != is_text(labels):
            continue
        is_present = is_used & side[name].notna().to_numpy()
        has_values = np.isin(codes.parent, codes.side[is_present])
        values, expected = (
            column.to_numpy() if is_text(column) else convert_to_floats(column)
            for column in (side[name][is_present], labels[has_values])
        )
        pairs = pd.MultiIndex.from_arrays([codes.side[is_present], values]).unique()
        miss_count, shuffled_miss_count = (
            np.sum(pairs.get_indexer(pd.MultiIndex.from_arrays([codes.parent[has_values], x])) < 0)
            for x in (expected, np.roll(expected, 1))  # the rows are in random order
        )
        is_testable = shuffled_miss_count >= _MIN_EXPECTED_MISSES
        if is_testable and miss_count <= _MAX_MISS_RATIO * shuffled_miss_count:
            yield name


def _is_linear_function(columns: pd.DataFrame, target: Target) -> bool:
    """Return whether the numeric columns give the mean label of the rows that share their values.

    This finds the parts of a total, and a target encoding that includes each row's label.
    """
    numeric = [name for name in columns.columns if not is_text(columns[name])]
    if not numeric or len(numeric) > _MAX_LINEAR_COLUMNS or target.problem.output_count > 1:
        return False
    values = np.nan_to_num(np.column_stack([convert_to_floats(columns[name]) for name in numeric]))
    means = pd.DataFrame(np.c_[values, target.values]).groupby(hash_rows(values)).mean()
    if len(means) < 10 + 3 * len(numeric):  # with few rows, any columns give an exact fit
        return False
    standardized = ((means - means.mean()) / means.std()).fillna(0).to_numpy()
    features, labels = standardized[:, :-1], standardized[:, -1]
    residuals = labels - features @ np.linalg.lstsq(features, labels)[0]
    return bool(residuals.var() < _MAX_RESIDUAL_VARIANCE * labels.var())
