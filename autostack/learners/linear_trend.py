"""The *linear trend* of a regression: the part of the label that is linear in some columns.

Trees are constant beyond their last split, and the other learners clip their inputs, so none of
them can follow a line into a column's tails. Learners therefore fit the label minus the trend.

A column's *effect* is its term in an additive ridge regression, which has the column itself and its
piecewise-linear encoding as inputs. The effect is linear if a straight line through it leaves
almost nothing unexplained.
"""

from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, Target, sample_rows
from autostack.features.selection import select_correlated_columns
from autostack.models.linear import LinearTrend

_MAX_SAMPLE_ROWS = 4_000
_MAX_COLUMNS = 60
_MIN_ROWS_PER_COLUMN = 6
_MIN_DISTINCT_VALUES = 5  # fewer cannot show that an effect is linear
_MIN_INDEPENDENT_VARIANCE = 1e-5  # of a column, after regressing it on the columns before it
_MIN_BINS, _MAX_BINS = 2, 8
_MAX_CATEGORIES = 20
_NONLINEAR_PENALTY = 10.0  # makes the unpenalized line take the part that both can express
_MAX_NONLINEAR_FRACTION = 0.005  # of the line's sum of squares
_NOISE_SQUARES = 25.0  # noise variances; chance exceeds this in about 1 of 500 linear effects
_MIN_LINE_SQUARES = 100.0  # noise variances, which is a t-statistic of 10
_MIN_TREND_VARIANCE = 0.25  # relative to the noise variance; a weaker trend is not worth fitting
_MAX_UNEXPLAINED_FRACTION = 0.1  # of the label's variance, for a dominant trend
_TAIL_LENGTHS = 20  # the line continues this many times the length of a column's outer decile


class LinearColumns(NamedTuple):
    """The columns of a linear trend.

    Attributes:
        indices: Shape (columns,), int32.
        is_dominant: Whether the trend explains nearly all of the label's variance.
    """

    indices: Array
    is_dominant: bool


class _Effects(NamedTuple):
    """The straight line through the effect of each column. Sums are in units of noise variance."""

    slopes: Array
    line_squares: Array
    nonlinear_squares: Array
    row_count: int


def find_linear_columns(
    matrix: FeatureMatrix, target: Target, is_excluded: Array
) -> LinearColumns | None:
    """Find the numeric columns whose effect on the label is strong and linear.

    Args:
        matrix: The features of all training rows.
        target: Their labels.
        is_excluded: Marks a date's calendar fields, which would take part of its timestamp's slope.
            Shape (columns,), bool.

    Returns:
        The columns, or None if the loss has a link function or the trend would be weak.
    """
    if not target.problem.loss.has_identity_link:
        return None
    candidates = _select_candidates(matrix, target, is_excluded | matrix.is_category)
    if not len(candidates):
        return None
    effects = _estimate_effects(matrix, target, candidates)
    tolerance = _MAX_NONLINEAR_FRACTION * effects.line_squares + _NOISE_SQUARES
    is_linear = (effects.line_squares > _MIN_LINE_SQUARES) & (effects.nonlinear_squares < tolerance)
    if effects.line_squares[is_linear].sum() < _MIN_TREND_VARIANCE * effects.row_count:
        return None
    trend = fit_linear_trend(matrix, target, candidates[is_linear])
    unexplained = np.var(target.values - trend.predict_raw(matrix)[:, 0]) / np.var(target.values)
    if unexplained >= 1:  # a column's slope offsets that of a correlated, nonlinear column
        return None
    return LinearColumns(trend.column_indices, bool(unexplained < _MAX_UNEXPLAINED_FRACTION))


def fit_linear_trend(matrix: FeatureMatrix, target: Target, indices: Array) -> LinearTrend:
    """Fit the slopes of the linear columns, adjusted for the effects of the other columns.

    The line ends far beyond a heavy tail and closer to a light one, so that an extreme value, such
    as a placeholder of 1e12, gives a bounded prediction.

    Args:
        matrix: The training rows of one fold.
        target: Their labels.
        indices: The columns that `find_linear_columns` found. Shape (columns,).

    Returns:
        The trend, which is 0 at the median of each column.
    """
    values = np.ma.masked_invalid(matrix.values[:, indices].astype(float))
    values[:, values.mask.all(axis=0)] = 0
    low, p10, median, p90, high = np.nanquantile(values.filled(np.nan), [0, 0.1, 0.5, 0.9, 1], 0)
    lower = np.minimum(low - _TAIL_LENGTHS * (p10 - low), 2 * low - high)
    upper = np.maximum(high + _TAIL_LENGTHS * (high - p90), 2 * high - low)
    slopes = _estimate_effects(matrix, target, indices).slopes
    return LinearTrend(indices, centers=median, slopes=slopes, bounds=np.array([lower, upper]))


def _select_covariates(matrix: FeatureMatrix, target: Target) -> Array:
    """Return the most correlated columns, as many as the rows can support."""
    max_count = min(_MAX_COLUMNS, len(matrix) // _MIN_ROWS_PER_COLUMN)
    return select_correlated_columns(matrix, target, max_count)


def _select_candidates(matrix: FeatureMatrix, target: Target, is_excluded: Array) -> Array:
    """Return the columns with several values that are not a linear function of earlier ones."""
    sample = matrix.values[sample_rows(np.arange(len(matrix)), _MAX_SAMPLE_ROWS, seed=0)]
    candidates, basis = [], np.zeros((len(sample), 0))
    for column in _select_covariates(matrix, target):
        if is_excluded[column] or len(np.unique(sample[:, column])) < _MIN_DISTINCT_VALUES:
            continue
        scaled = _standardize_columns(sample[:, [column]])[0]
        residual = scaled - basis @ (basis.T @ scaled)
        if residual.var() > _MIN_INDEPENDENT_VARIANCE:
            candidates.append(column)
            basis = np.hstack([basis, residual / np.linalg.norm(residual)])
    return np.array(candidates, np.int32)


def _estimate_effects(matrix: FeatureMatrix, target: Target, columns: Array) -> _Effects:
    """Fit the additive model on a sample, and a straight line through each column's effect."""
    rows = sample_rows(np.arange(len(matrix)), _MAX_SAMPLE_ROWS, seed=0)
    target = target[rows]
    sample = matrix[rows]
    lines, stds = _standardize_columns(sample.values[:, columns])
    covariates = np.union1d(columns, _select_covariates(sample, target))
    bin_count = int(
        np.clip(len(rows) // (_MIN_ROWS_PER_COLUMN * len(covariates)), _MIN_BINS, _MAX_BINS)
    )
    blocks = [
        _encode_basis(sample.values[:, index], bin_count, matrix.is_category[index])
        for index in covariates
    ]
    input_columns = np.r_[columns, covariates.repeat([block.shape[1] for block in blocks])]
    inputs = np.column_stack([lines, *blocks, target.values])
    inputs -= np.average(inputs, axis=0, weights=target.loss_weights)
    inputs *= np.sqrt(target.loss_weights / target.loss_weights.mean())[:, None]
    inputs, labels = inputs[:, :-1], inputs[:, -1]
    penalties = np.where(np.arange(inputs.shape[1]) < len(columns), 1e-6, _NONLINEAR_PENALTY)
    weights = np.linalg.solve(inputs.T @ inputs + np.diag(penalties), inputs.T @ labels)
    noise_variance = np.mean((labels - inputs @ weights) ** 2) + 1e-12
    effects = inputs @ (weights[:, None] * (input_columns[:, None] == columns))
    lines = inputs[:, : len(columns)]
    slopes = (effects * lines).sum(axis=0) / ((lines**2).sum(axis=0) + 1e-12)
    return _Effects(
        slopes=slopes / stds,
        line_squares=((slopes * lines) ** 2).sum(axis=0) / noise_variance,
        nonlinear_squares=((effects - slopes * lines) ** 2).sum(axis=0) / noise_variance,
        row_count=len(rows),
    )


def _encode_basis(values: Array, bin_count: int, is_category: bool) -> Array:
    """Return one-hot or piecewise-linear inputs, and a missing-value indicator.

    `DenseEncoder` would make the calling process wait for Numba before any model is fitted.
    """
    is_missing = np.isnan(values)
    if is_category or is_missing.all():
        return np.column_stack([values[:, None] == np.arange(_MAX_CATEGORIES), is_missing])
    values = values.astype(float)
    edges = np.unique(np.quantile(values[~is_missing], np.linspace(0, 1, bin_count + 1)))
    pieces = ((values[:, None] - edges[:-1]) / np.diff(edges)).clip(0, 1)
    return np.column_stack([np.nan_to_num(pieces), is_missing])


def _standardize_columns(values: Array) -> tuple[Array, Array]:
    """Return the columns with mean 0, variance 1 and 0 for NaN, and their standard deviations."""
    masked = np.ma.masked_invalid(values.astype(float))
    stds = masked.std(axis=0).filled(0) + 1e-300
    return ((masked - masked.mean(axis=0)) / stds).filled(0), stds
