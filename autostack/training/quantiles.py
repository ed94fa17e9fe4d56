"""The `quantiles` option: one more small layer for each quantile level, on top of the stack.

The layer's *initial prediction* is the stack's out-of-fold prediction plus that quantile of its
residuals. Its models minimize the pinball loss, with the original features and the initial
prediction as inputs. Their blend is then shifted, so that it has the right coverage out of fold.

A bag predicts new rows better than its single fold models predict out of fold, so these quantiles
would be too far apart. On a large table, no model trains on a few *calibration rows*. Whole bags
predict them, which corrects the shift.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from autostack.core import Array, Problem, Target
from autostack.core.problem import compute_quantiles
from autostack.core.validation import is_number
from autostack.errors import InputError
from autostack.learners import FAMILIES
from autostack.metrics import Metric, get_builtin_metric
from autostack.models.stack import QuantileLayer, build_stacked_matrix
from autostack.recipe import LayerConfig, ModelConfig
from autostack.training.fold import LayerDataset
from autostack.training.layer import FittedLayer, finalize_extra_layer, refit_on_all_rows
from autostack.training.scheduler import FoldScheduler
from autostack.training.search import LayerSearch

_MAX_LEVEL_COUNT = 99
_CALIBRATION_ROWS = 2_000  # these measure a coverage of 90 % to within 0.7 points
_MIN_CALIBRATED_ROWS = 15_000  # a smaller table needs all of its rows for training
_MAX_FOLD_MODELS = 8  # per level, approximately
_TIME_RATIO_PER_LEVEL, _MAX_TIME_RATIO = 0.35, 1.5  # relative to the time of the other layers
_TREE_SETTINGS = {"learning_rate": 0.1, "num_leaves": 12, "min_data_in_leaf": 40, "max_bin": 127}
_NET_SETTINGS = {"width": 64, "depth": 2, "bins": 8, "learning_rate": 0.004, "dropout": 0.1}
_PORTFOLIO = {
    "lightgbm": ModelConfig(family="lightgbm", start="blend", settings=_TREE_SETTINGS),
    "net": ModelConfig(family="net", start="blend", settings=_NET_SETTINGS),
    # A quantile that is constant for many rows, such as 0, is far from the initial prediction.
    "lightgbm_scratch": ModelConfig(family="lightgbm", settings=_TREE_SETTINGS),
    "linear": ModelConfig(family="linear", start="blend"),
}
WORKER_MODULES = {FAMILIES[config.family].module for config in _PORTFOLIO.values()}


def parse_levels(quantiles: Any) -> tuple[float, ...]:
    """Validate the `quantiles` option.

    Args:
        quantiles: One level, a sequence of them, or None.

    Returns:
        The distinct levels in ascending order.

    Raises:
        InputError: A level is not a number in (0, 1), or there are too many.
    """
    levels = np.ravel(np.array(() if quantiles is None else quantiles, object))
    if len(levels) > _MAX_LEVEL_COUNT or not all(is_number(q) and 0 < q < 1 for q in levels):
        expected = f"at most {_MAX_LEVEL_COUNT} numbers between 0 and 1, such as [0.1, 0.5, 0.9]"
        raise InputError(f"quantiles must be {expected}; got {quantiles!r}.")
    return tuple(sorted({round(float(level), 12) for level in levels}))


def check_quantiles_apply(problem: Problem, *, has_exposure: bool, is_constrained: bool) -> None:
    """Raise `InputError` if a fit with this label and these options cannot predict quantiles."""
    if problem.is_classification:
        raise InputError(f"quantiles needs a regression label; this one is {problem.type}.")
    if has_exposure:
        reason = "a quantile is not proportional to it. Without that option, it is a feature"
        raise InputError(f"quantiles cannot be used with exposure, because {reason}.")
    if is_constrained:
        reason = "boosted trees cannot constrain a quantile loss"
        raise InputError(f"quantiles cannot be used with monotone_constraints, because {reason}.")


def compute_time_ratio(level_count: int) -> float:
    """Return the time of all quantile layers, relative to that of the other layers together."""
    return min(_TIME_RATIO_PER_LEVEL * level_count, _MAX_TIME_RATIO)


def select_calibration_rows(target: Target, seed: int) -> Array:
    """Return the indices of a stratified sample of whole groups; none if the table is small."""
    if len(target) < _MIN_CALIBRATED_ROWS:
        return np.arange(0)
    folds = target.assign_folds(len(target) // _CALIBRATION_ROWS, np.random.default_rng(seed))
    rows = np.flatnonzero(folds == 0)
    return rows if len(rows) <= 1.5 * _CALIBRATION_ROWS else rows[:0]  # a group may be large


def get_pinball_metric(level: float) -> Metric:
    """Return the pinball loss of a quantile level."""
    metric = get_builtin_metric(f"pinball:{level}")
    assert metric
    return metric


def build_dataset(
    base: LayerDataset, top: FittedLayer | None, level: float
) -> tuple[LayerDataset, QuantileLayer]:
    """Build the training data for one level.

    Args:
        base: The first layer's dataset.
        top: The stack's last layer, or None to start from a constant.
        level: The quantile level.

    Returns:
        The dataset, whose lower blend is the initial prediction; and the layer without models.
    """
    point = np.zeros((len(base.target), 1), np.float32)
    point = base.target.problem.inverse_link(top.blend_raw) if top else point
    problem = replace(base.target.problem, quantile=level, is_relative=False, tweedie_power=None)
    target = replace(base.target, problem=problem).with_weights(base.target.sample_weights)
    shift = _compute_residual_quantile(point, target, base.is_scored)
    matrix = build_stacked_matrix(base.matrix, point + np.float32(shift), [], skip_connection=True)
    return base.derive(matrix, target), QuantileLayer(level, shift, uses_stack=top is not None)


def fit_quantile_layer(
    initial: QuantileLayer, scheduler: FoldScheduler, calibration_rows: Array, needs_refit: bool
) -> QuantileLayer | None:
    """Cross-validate and blend the models of one level.

    Args:
        initial: The layer that `build_dataset` returned.
        scheduler: Holds that level's dataset, splits and deadlines.
        calibration_rows: The result of `select_calibration_rows`, or none.
        needs_refit: Whether to refit on all rows, since no split trains on the newest ones.

    Returns:
        The layer, or None if no model completed its folds in time.
    """
    cv_plan = scheduler.cv_plan
    candidates = LayerSearch(LayerConfig(portfolio=_PORTFOLIO), scheduler).run()
    if not any(candidate.repeat_count for candidate in candidates):
        return None
    fitted = finalize_extra_layer(scheduler, candidates, initial.name)
    fitted = refit_on_all_rows(fitted, candidates, scheduler) if needs_refit else fitted
    dataset, blend = cv_plan.dataset, fitted.layer.blend
    intercept = _compute_residual_quantile(fitted.blend_raw, dataset.target, dataset.is_scored)
    if len(calibration_rows):
        predictions = fitted.blend_raw[calibration_rows] + intercept
        intercept += _compute_correction(predictions, dataset.target[calibration_rows])
    layer = replace(fitted.layer.drop_unused_bags(), blend=replace(blend, intercept=intercept))
    return replace(initial, layer=layer.limit_fold_models(_MAX_FOLD_MODELS))


def _compute_correction(predictions: Array, target: Target) -> float:
    """Return the offset for the calibration rows, shrunk to 0 as far as chance explains it."""
    level = target.problem.quantile
    assert level
    coverage = np.average(target.values <= predictions[:, 0], weights=target.sample_weights)
    variance = level * (1 - level) / len(np.unique(target.groups))
    factor = max(0.0, 1 - variance / ((coverage - level) ** 2 + 1e-30))
    return float(
        factor * _compute_residual_quantile(predictions, target, np.ones(len(target), bool))
    )


def _compute_residual_quantile(predictions: Array, target: Target, is_scored: Array) -> float:
    """Return the offset with which `predictions` cover `target.problem.quantile` of the labels."""
    assert target.problem.quantile
    rows = is_scored & ~np.isnan(predictions[:, 0])
    residuals = target.values[rows] - predictions[rows, 0]
    levels = [target.problem.quantile]
    return float(compute_quantiles(residuals, levels, target.sample_weights[rows])[0])
