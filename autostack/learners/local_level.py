"""Fitting the *local level* of a time series: an intercept that drifts, overall and by category.

A learner minimizes its loss over all training rows, so it follows the latest level of a category
only in part. The local level is therefore fitted first, and the learner starts from it:

1. A short LightGBM run without the time, the *pilot*, explains what it can from the other columns.
   Seasonality thus stays out of the level, where it would be carried into the future.
2. The pilot's residuals are summed by *period* and smoothed with exponential weights: first
   overall, then by *key*, which is the value of one discrete column or of a pair of them.
3. A *backtest* chooses the half-life, the shrinkage and the keys: it forecasts the residuals of
   later periods from earlier ones only. A level that does not help there is 0.

With a link function, a level is a Newton step on the raw predictions.
"""

import math
from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, Target
from autostack.features.base import FeatureContext
from autostack.features.target_encoding import factorize_pair
from autostack.features.time_proxies import mask_time_proxies
from autostack.learners.base import EarlyStoppingMonitor, FoldData
from autostack.learners.lightgbm import LGBMParams, fit_lightgbm
from autostack.models.local_level import LevelTable, LocalLevelModel

# Heuristics that were set on the development suite of benchmarks/time_series.py.
_PILOT_PARAMS = LGBMParams(
    learning_rate=0.25, num_leaves=12, feature_fraction=1.0, min_data_in_leaf=20, max_bin=63
)
_PILOT_ROUNDS = 40
_MAX_PILOT_VALUES = 200_000  # rows times columns times outputs
_MIN_PILOT_ROWS = 1_000
_MAX_OUTPUTS = 10
_MAX_ERROR_MEDIANS = 6  # with a quantile loss, in median absolute residuals of the pilot
_MAX_PERIODS = 48
_HORIZON_FRACTION = 0.1  # of the periods, which the backtest forecasts from each origin
_HALF_LIFE_FRACTIONS = (1 / 96, 1 / 48, 1 / 24, 1 / 12, 1 / 6, 1 / 3, 1)  # of the periods
_SMOOTHING_ROWS = (0.1, 1, 10, 100, 1000)  # pseudo-observations of a level of 0
_SCALES = (1.0, 0.5)  # the fraction of a level that persists
_MAX_KEY_COLUMNS = 8
_MAX_PAIRED_COLUMNS = 3
_MAX_TABLES = 2
_MAX_TABLE_VALUES = 100_000  # keys times periods times outputs
_MIN_KEY_ROWS = 5
_MIN_TABLE_GAIN = 0.005  # fraction of the squared residuals that a table must forecast


class LocalLevelFit(NamedTuple):
    """The result of `fit_local_level`.

    Attributes:
        model: The levels, to add to the best constant prediction.
        training_raw: Shape (training rows, outputs). The model's output for the training rows.
    """

    model: LocalLevelModel
    training_raw: Array


class _Keys(NamedTuple):
    """The frequent keys of a pair of columns, the rows that have one, and its index in `keys`."""

    pair: tuple[int, int]
    keys: Array
    rows: Array
    codes: Array


class _Smoother(NamedTuple):
    """Exponential smoothing, and the fraction of the squared residuals that it forecasts."""

    gain: float
    kernel: Array
    smoothing: float
    scale: float


@dataclass
class _Residuals:
    """What the levels so far leave unexplained. Rows are in descending order of time.

    Attributes:
        gradients: Shape (rows, outputs). The weighted residuals, or negative loss gradients.
        hessians: Shape (rows, outputs). The weighted second derivatives of the loss.
        periods: Shape (rows,). Each row's period, from 0 for the earliest.
        period_count: The number of periods.
        min_row_count: Each level comes from at least this many rows.
    """

    gradients: Array
    hessians: Array
    periods: Array
    period_count: int
    min_row_count: int

    def select_smoother(self, keys: _Keys) -> _Smoother:
        """Return the smoother that is best in the backtest, which favors the later origins."""
        count = self.period_count
        periods = np.arange(count)
        lags = periods[:, None] - periods
        origin_weights = 0.25 ** (periods[::-1] / count) * (periods >= count // 4)
        horizons = ((lags > 0) & (lags <= math.ceil(_HORIZON_FRACTION * count))) * origin_weights
        gradient_sums = self._sum_by_period(self.gradients[keys.rows], keys)
        hessian_sums = self._sum_by_period(self.hessians[keys.rows], keys)
        later_gradients, later_hessians = gradient_sums @ horizons, hessian_sums @ horizons
        mean_hessian = self.hessians.mean()
        total = (self.gradients**2).sum(axis=1) @ horizons.sum(axis=1)[self.periods] / mean_hessian
        smoothers = [_Smoother(0.0, np.eye(count), 1.0, scale=0.0)]
        for half_life_fraction in _HALF_LIFE_FRACTIONS:
            kernel = 0.5 ** (np.abs(lags) / (half_life_fraction * count))
            past_kernel = np.triu(kernel)
            gradients, hessians = gradient_sums @ past_kernel, hessian_sums @ past_kernel
            for smoothing in np.multiply(_SMOOTHING_ROWS, mean_hessian):
                forecasts = gradients / (hessians + smoothing)
                linear = np.vdot(forecasts, later_gradients)
                quadratic = np.vdot(forecasts**2, later_hessians)
                for scale in _SCALES:
                    gain = (2 * scale * linear - scale**2 * quadratic) / (total + 1e-30)
                    smoothers.append(_Smoother(gain, kernel, smoothing, scale))
        return max(smoothers, key=lambda smoother: smoother.gain)

    def extract_levels(self, keys: _Keys, smoother: _Smoother) -> Array:
        """Return the levels, with shape (keys, periods, outputs), and subtract them from the rows.

        Consecutive rows of a key first share their mean residual in batches of `min_row_count`, so
        that no combination of levels reveals a single label. The oldest batch takes the remainder.
        """
        hessians = self.hessians[keys.rows]
        order = np.argsort(keys.codes, kind="stable")
        key_sizes = np.bincount(keys.codes)
        key_starts = (key_sizes.cumsum() - key_sizes)[keys.codes]
        ranks = np.argsort(order) - key_starts
        last_batches = key_sizes[keys.codes] // self.min_row_count - 1
        batches = key_starts + np.minimum(ranks // self.min_row_count, last_batches)
        batch_means = _sum_by_index(self.gradients[keys.rows], batches, len(batches))
        batch_means /= _sum_by_index(hessians, batches, len(batches)) + 1e-30
        gradient_sums = self._sum_by_period(hessians * batch_means.T[batches], keys)
        weights = self._sum_by_period(hessians, keys) @ smoother.kernel + smoother.smoothing
        levels = smoother.scale * (gradient_sums @ smoother.kernel) / weights
        levels = levels.reshape(-1, len(keys.keys), self.period_count).transpose(1, 2, 0)
        self.gradients[keys.rows] -= hessians * levels[keys.codes, self.periods[keys.rows]]
        return np.ascontiguousarray(levels, np.float32)

    def _sum_by_period(self, values: Array, keys: _Keys) -> Array:
        """Sum `values` of shape (`keys.rows`, outputs) to shape (outputs * keys, periods)."""
        indices = keys.codes * self.period_count + self.periods[keys.rows]
        sums = _sum_by_index(values, indices, len(keys.keys) * self.period_count)
        return sums.reshape(-1, self.period_count)


def fit_local_level(
    context: FeatureContext, times: Array, time_column: int
) -> LocalLevelFit | None:
    """Fit the local level on the training rows of one fold.

    Args:
        context: The training rows, whose `target` has times. Time proxies may be masked.
        times: Shape (rows,). The unmasked values of `time_column`.
        time_column: The index of the column that holds the time.

    Returns:
        The levels; or None if the backtest finds no drift, or if there are too many classes.
    """
    problem = context.target.problem
    distinct_times = np.unique(times).astype(float)
    period_ends = np.quantile(times, np.linspace(0, 1, _MAX_PERIODS + 1)[1:], method="lower")
    end_indices = np.searchsorted(distinct_times, np.unique(period_ends))
    end_indices = end_indices[end_indices < len(distinct_times) - 1]
    boundaries = (distinct_times[end_indices] + distinct_times[end_indices + 1]) / 2
    if not len(boundaries) or len(times) < _MIN_KEY_ROWS or problem.output_count > _MAX_OUTPUTS:
        return None
    order = np.argsort(-times, kind="stable")
    matrix, target = mask_time_proxies(context.matrix, context.target)[order], context.target[order]
    predictions = _predict_with_pilot(matrix, target, context.seed).astype(float)
    errors = -problem.loss.compute_gradient(predictions, target.encode_targets())
    if problem.quantile:  # a mean would follow the outliers that a quantile loss ignores
        errors = target.encode_targets() - predictions
        max_error = _MAX_ERROR_MEDIANS * np.median(np.abs(errors))
        errors = errors.clip(-max_error, max_error)
    row_weights = np.broadcast_to(target.loss_weights[:, None], predictions.shape)
    residuals = _Residuals(
        gradients=row_weights * errors,
        hessians=row_weights * problem.loss.compute_curvature(predictions),
        periods=np.searchsorted(boundaries, times[order]),
        period_count=len(boundaries) + 1,
        min_row_count=context.min_row_count,
    )
    all_rows = _Keys((0, 0), np.zeros(1), np.arange(len(times)), np.zeros(len(times), int))
    (overall_levels,) = residuals.extract_levels(all_rows, residuals.select_smoother(all_rows))
    max_key_count = _MAX_TABLE_VALUES // overall_levels.size
    candidates = [_find_frequent_keys(matrix, pair, max_key_count) for pair in _list_pairs(context)]
    candidates = [keys for keys in candidates if len(keys.keys) > 1]
    tables: list[LevelTable] = []
    while candidates and len(tables) < _MAX_TABLES:
        smoothers = [residuals.select_smoother(keys) for keys in candidates]
        best_index = int(np.argmax([smoother.gain for smoother in smoothers]))
        if smoothers[best_index].gain < _MIN_TABLE_GAIN:
            break
        keys = candidates.pop(best_index)
        levels = residuals.extract_levels(keys, smoothers[best_index])
        tables.append(LevelTable(keys.pair, keys.keys, levels))
    if not (tables or overall_levels.any()):
        return None
    model = LocalLevelModel(time_column, boundaries, overall_levels, tuple(tables))
    return LocalLevelFit(model, model.look_up_levels(context.matrix, times))


def _predict_with_pilot(matrix: FeatureMatrix, target: Target, seed: int) -> Array:
    """Fit the pilot on a sample of the rows, and return its predictions for all of them."""
    prior = target.problem.link(target.compute_prior())
    init_raw = np.tile(prior, (len(matrix), 1))
    fold = FoldData(matrix, target, init_raw, matrix[:1], init_raw[:1], seed)
    values_per_row = matrix.values.shape[1] * target.problem.output_count
    fold = fold.sample_training_rows(_MIN_PILOT_ROWS + _MAX_PILOT_VALUES // values_per_row)
    monitor = EarlyStoppingMonitor(lambda _: 0.0, exact_steps=_PILOT_ROUNDS)
    trees = fit_lightgbm(fold, _PILOT_PARAMS, monitor)[_PILOT_ROUNDS]
    return target.problem.inverse_link(init_raw + trees.predict_raw(matrix))


def _list_pairs(context: FeatureContext) -> list[tuple[int, int]]:
    """List the important discrete columns, and the pairs of the most important categorical ones.

    A numeric column with few values can be an ID, such as a store number, or a weekday.
    """
    is_category = context.matrix.is_category
    is_discrete = is_category | (context.unique_counts * _MIN_KEY_ROWS <= len(context.matrix))
    singles = context.select_top_columns(
        is_discrete & (context.unique_counts > 1), _MAX_KEY_COLUMNS
    )
    paired = context.select_top_columns(is_category, _MAX_PAIRED_COLUMNS)
    return [*((column, column) for column in singles), *combinations(paired, 2)]


def _find_frequent_keys(matrix: FeatureMatrix, pair: tuple[int, int], max_count: int) -> _Keys:
    """Return at most `max_count` of the most frequent keys with `_MIN_KEY_ROWS` rows or more."""
    keys, codes = factorize_pair(matrix, pair)
    row_counts = np.bincount(codes)
    ranks = np.argsort(np.argsort(-row_counts, kind="stable"))
    is_frequent = (row_counts >= _MIN_KEY_ROWS) & (ranks < max_count)
    rows = np.flatnonzero(is_frequent[codes])
    return _Keys(pair, keys[is_frequent], rows, (is_frequent.cumsum() - 1)[codes[rows]])


def _sum_by_index(values: Array, indices: Array, length: int) -> Array:
    """Sum the rows of `values` that share an index, to shape (outputs, length)."""
    return np.stack([np.bincount(indices, column, length) for column in values.T])
