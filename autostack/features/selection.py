"""Univariate feature selection for very wide matrices, and the row sample for ranking columns."""

from dataclasses import replace

import numpy as np

from autostack.core import Array, FeatureMatrix, Target

_MAX_SAMPLE_ROWS = 4_000
_MAX_ENCODED_CLASSES = 8
_BLOCK_COLUMNS = 256  # bounds the size of the float64 copy


def center_targets(target: Target) -> Array:
    """Subtract the prior (the best constant prediction) from the labels.

    Args:
        target: The labels.

    Returns:
        Shape (rows, targets), float32. Binary and regression problems have one column. Multiclass
        problems have a one-hot column for each of the 8 most frequent classes, most frequent first.
    """
    prior = target.compute_prior()
    if target.problem.type != "multiclass":
        return np.asarray(target.encode_targets() - prior)
    classes = np.argsort(-prior, kind="stable")[:_MAX_ENCODED_CLASSES]
    return np.asarray((target.values[:, None] == classes) - prior[classes])


def sample_informative_rows(target: Target, max_count: int, seed: int) -> tuple[Array, Array]:
    """Sample rows by priority sampling, which favors rare classes and extreme labels.

    A uniform sample of a large table would have too few of those rows to show which columns explain
    them. A row's importance is its label's distance from the prior, plus the mean of that distance.

    Args:
        target: The labels of the rows to sample from.
        max_count: The maximum sample size.
        seed: Random seed.

    Returns:
        The row indices, and weights with a mean of 1 that make sums over the sample unbiased.
    """
    rows = np.arange(len(target))
    weights = target.loss_weights
    if len(target) > max_count:
        prior = target.compute_prior()
        if target.problem.type == "multiclass":
            distances = 1 - prior[target.values]
        else:
            distances = np.abs(target.values - prior[0])
        importances = distances + distances.mean() + 1e-12
        priorities = importances / (1 - np.random.default_rng(seed).random(len(target)))
        order = np.argpartition(priorities, -max_count - 1)[-max_count - 1 :]
        rows = np.sort(order[1:])
        weights = weights[rows] * np.maximum(1, priorities[order[0]] / importances[rows])
    return rows, (weights / weights.mean()).astype(np.float32)


def select_correlated_columns(matrix: FeatureMatrix, target: Target, max_count: int) -> Array:
    """Select the columns that are most correlated with the target, on a sample of the rows.

    A column is ranked by its absolute covariance with the target divided by its own standard
    deviation, using the maximum over classes if multiclass. Missing values count as 0. The labels
    (one-hot if multiclass) are centered on `target.compute_prior()`, the best constant prediction:
    the class frequencies, or the mean or quantile of a regression label.

    Args:
        matrix: The training rows.
        target: Their labels.
        max_count: The maximum number of columns.

    Returns:
        Sorted column indices of shape (min(columns, max_count),).
    """
    column_count = len(matrix.is_category)
    if column_count <= max_count:
        return np.arange(column_count)
    rows, weights = sample_informative_rows(target, _MAX_SAMPLE_ROWS, seed=0)
    centered_targets = (target[rows].encode_targets() - target.compute_prior()) * weights[:, None]
    relevances = []
    for block in np.array_split(matrix.values[rows], column_count // _BLOCK_COLUMNS + 1, axis=1):
        values = np.nan_to_num(block.astype(float, order="C"), copy=False)
        values -= weights @ values / len(rows)
        covariances = np.abs(values.T @ centered_targets).max(axis=1)
        relevances.append(covariances / (np.sqrt(weights @ values**2) + 1e-30))
    return np.sort(np.argsort(-np.concatenate(relevances), kind="stable")[:max_count])


def mask_weak_columns(matrix: FeatureMatrix, target: Target, max_count: int) -> FeatureMatrix:
    """Set the numeric columns that are least correlated with the target to 0.

    Learners skip constant columns cheaply, and column indices stay valid. Categorical columns are
    always kept, because the correlation of their codes is meaningless.

    Args:
        matrix: The training rows.
        target: Their labels.
        max_count: The number of columns to keep by correlation.

    Returns:
        A copy of `matrix` with the same shape.
    """
    is_selected = matrix.is_category.copy()
    is_selected[select_correlated_columns(matrix, target, max_count)] = True
    return replace(matrix, values=np.where(is_selected, matrix.values, np.float32(0)))
