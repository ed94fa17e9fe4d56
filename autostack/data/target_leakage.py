"""Detection of target leakage: columns that alone predict the label almost perfectly."""

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target, hash_rows

_MAX_ROWS, _MAX_VALUES = 20_000, 2_000_000
_MIN_DISTINCT_ROWS = 50
_MIN_EXPECTED_MISMATCHES = 10  # under shuffled labels, so that finding none is evidence
_MAX_MISMATCH_RATIO = 0.02  # relative to shuffled labels


def sample_rows_to_check(target: Target, column_count: int) -> Array:
    """Sample one row per group if there are enough: any column predicts a duplicate's label."""
    rows = np.unique(target.groups, return_index=True)[1]
    rows = rows if len(rows) >= _MIN_DISTINCT_ROWS else np.arange(len(target))
    max_rows = min(_MAX_ROWS, 100 + _MAX_VALUES // column_count)
    return np.random.default_rng(0).permutation(rows)[:max_rows]


def find_leaky_columns(columns: dict[str, FeatureMatrix], target: Target) -> list[str]:
    """Name those of `columns`, whose rows are in random order, that alone predict the label.

    Duplicate rows count once, because in every column a row is adjacent to its duplicates. That
    leaves too few rows of a table with only a few discrete columns, so there a column is tested on
    all rows if its values recur in distinct rows, or if it has no more values than classes.
    """
    if not columns:
        return []
    hashes = hash_rows(np.hstack([matrix.values for matrix in columns.values()]))
    distinct_rows = np.sort(np.unique(hashes, return_index=True)[1])
    deduplicated = {name: matrix.values[distinct_rows] for name, matrix in columns.items()}
    leaky_names = _find_predictive_columns(deduplicated, target[distinct_rows])
    if len(distinct_rows) < _MIN_DISTINCT_ROWS:
        max_value_count = max(2, target.problem.output_count, len(distinct_rows) // 2)
        discrete = {
            name: columns[name].values
            for name, values in deduplicated.items()
            if len(np.unique(hash_rows(values))) <= max_value_count
        }
        leaky_names |= _find_predictive_columns(discrete, target)
    leaky = {name: matrix for name, matrix in columns.items() if name in leaky_names}
    # Rows may be duplicates in these columns and differ in another, such as a batch number.
    return find_leaky_columns(leaky, target) if 1 < len(leaky) < len(columns) else list(leaky)


def _find_predictive_columns(columns: dict[str, Array], target: Target) -> set[str]:
    """Return the columns with a feature in whose order adjacent rows have nearly equal labels."""
    labels = target.values.astype(float)
    if not target.problem.is_classification:
        ranks = pd.Series(labels).rank().to_numpy()
        labels = (ranks - ranks.mean()) / (ranks.std() + 1e-30) / 2**0.5

    def measure_mismatch(first: Array, second: Array) -> float:
        differences = labels[first] - labels[second]
        is_class = target.problem.is_classification
        return float(np.count_nonzero(differences) if is_class else (differences**2).sum())

    def have_equal_labels(first: Array, second: Array, allowed: int = 0) -> bool:
        mismatch = measure_mismatch(first, second) - allowed
        if mismatch > _MAX_MISMATCH_RATIO * 2 * len(first):
            return False  # chance gives about 1 for a pair, or less
        expected = measure_mismatch(first, np.random.default_rng(0).permutation(second))
        return expected >= _MIN_EXPECTED_MISMATCHES and mismatch <= _MAX_MISMATCH_RATIO * expected

    def predicts_label(values: Array) -> bool:
        """Return whether adjacent rows have nearly equal labels when sorted by `values`."""
        values = np.fmin(values, np.inf)
        order = np.argsort(values, kind="stable")
        first, second = order[:-1], order[1:]
        tied = values[first] == values[second]
        # A step from one class or level to the next is not a mismatch.
        class_changes = max(target.problem.output_count - 1, target.problem.is_classification)
        return have_equal_labels(first, second, class_changes) or bool(
            tied.mean() >= 0.5 and have_equal_labels(first[tied], second[tied])
        )

    return {name for name, values in columns.items() if any(map(predicts_label, values.T))}
