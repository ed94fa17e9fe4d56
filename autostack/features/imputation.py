"""Imputation of missing values in the columns whose training rows had almost none.

A learner cannot learn what a missing value means in such a column. LightGBM would read it as 0,
CatBoost as the minimum, and a categorical split as any category that it does not list.
"""

from dataclasses import replace

import numpy as np

from autostack.core import Array, FeatureMatrix, Target, get_strided_rows
from autostack.features.selection import center_targets

_MIN_MISSING_ROWS = 5  # with this many, the learner decides how to treat a missing value
_MAX_SAMPLE_ROWS = 1_000


def compute_fill_values(matrix: FeatureMatrix, target: Target) -> Array:
    """Choose a typical value for each column that has too few missing values to learn from.

    That is the median of a numeric column, and the category whose labels are closest to average. A
    new category is encoded as missing, so in a categorical column the categories with one row count
    as missing too: they are the training examples for new categories.

    Args:
        matrix: The training rows.
        target: Their labels.

    Returns:
        Shape (columns,), float32, with NaN for the columns that are not imputed.
    """
    missing_counts = np.isnan(matrix.values).sum(axis=0)
    sample = np.sort(matrix.values[get_strided_rows(len(matrix), _MAX_SAMPLE_ROWS)], axis=0)
    middle_rows = (~np.isnan(sample)).sum(axis=0) // 2  # NaN is sorted last
    fill_values: Array = sample[middle_rows, np.arange(len(middle_rows))]
    may_impute = missing_counts < min(_MIN_MISSING_ROWS, len(matrix))
    if len(columns := np.flatnonzero(matrix.is_category & may_impute)):
        centered = center_targets(target)
        for column in columns:
            is_present = ~np.isnan(matrix.values[:, column])
            codes = matrix.values[is_present, column].astype(np.intp)
            missing_counts[column] += np.count_nonzero(np.bincount(codes) == 1)
            fill_values[column] = find_average_category(codes, centered[is_present])
    fill_values[missing_counts >= _MIN_MISSING_ROWS] = np.nan
    return fill_values


def fill_missing(matrix: FeatureMatrix, fill_values: Array) -> FeatureMatrix:
    """Replace missing values.

    Args:
        matrix: Any rows.
        fill_values: The result of `compute_fill_values`.

    Returns:
        A copy in the same memory order, or `matrix` itself if there is nothing to replace.
    """
    columns = matrix.columns_with_missing
    if not len(columns) or np.isnan(fill_values[columns]).all():
        return matrix
    values = matrix.values.copy("K")
    values[:, columns] = np.where(
        np.isnan(values[:, columns]), fill_values[columns], values[:, columns]
    )
    return replace(matrix, values=values)


def find_average_category(codes: Array, centered_targets: Array) -> int:
    """Find the category whose mean centered target, plus its standard error, is closest to 0.

    Args:
        codes: Each row's category, as a non-negative integer. Shape (rows,).
        centered_targets: The result of `center_targets` for those rows. Shape (rows, outputs).

    Returns:
        Its code.
    """
    counts = np.bincount(codes)
    sums = np.array([np.bincount(codes, values) for values in centered_targets.T])
    variance = centered_targets.var(axis=0).sum()
    squared_errors = ((sums / counts.clip(1)) ** 2).sum(axis=0) + variance / counts.clip(1)
    return int(np.where(counts > 0, squared_errors, np.inf).argmin())
