"""Fitting the additive effect of the columns that have a monotone constraint.

A learner that cannot constrain its splits starts from this effect, and never sees those
columns. The effect comes from a generalized additive model that also has the other columns, so it
does not absorb what they explain.
"""

import numpy as np

from autostack.core import Array
from autostack.features.dense_encoding import fit_dense_encoder
from autostack.learners.base import FoldData
from autostack.models.reserved_columns import MonotoneEffect

_MAX_ROWS = 30_000
_KNOT_LEVELS = (0.001, 0.02, 0.1, 0.25, 0.4, 0.6, 0.75, 0.9, 0.98, 0.999)  # quantiles
_COVARIATE_BINS = 4
_COVARIATE_PENALTY = 20.0  # L2, relative to the summed loss
_INCREMENT_PENALTY = 4.0
_LBFGS = {"method": "L-BFGS-B", "jac": True, "options": {"maxiter": 60, "ftol": 1e-7}}


def fit_monotone_effect(fold: FoldData) -> MonotoneEffect:
    """Minimize the penalized loss, with a non-negative increment between each pair of knots.

    Args:
        fold: The training rows, whose matrix has `monotone_values`, and the initial raw predictions
            to which the effect is added.

    Returns:
        The effect, with a mean of 0 on the training rows.
    """
    fold = fold.sample_training_rows(_MAX_ROWS)
    assert fold.matrix.monotone_values is not None
    columns = fold.matrix.monotone_values.T
    knots = [_select_knots(values) for values in columns]
    ramps = list(map(_encode_ramps, columns, knots, strict=True))
    covariates = fit_dense_encoder(fold.matrix, fold.target, _COVARIATE_BINS).transform(fold.matrix)
    inputs = np.hstack([*ramps, np.isnan(columns.T), covariates], dtype=np.float32)
    means = np.average(inputs, axis=0, weights=fold.target.loss_weights)
    ends = np.cumsum([ramp.shape[1] for ramp in ramps])
    weights = _fit_weights(inputs - means, fold, bounded_count=ends[-1])
    heights, missing_heights = [], []
    for index, ramp_indices in enumerate(np.split(np.arange(ends[-1]), ends[:-1])):
        missing_index = ends[-1] + index
        indices = np.r_[ramp_indices, missing_index]
        mean = means[indices] @ weights[indices]
        increments = weights[ramp_indices]
        heights.append(np.r_[0, increments.cumsum()] - mean)
        missing_heights.append(increments.sum() / 2 + weights[missing_index] - mean)
    return MonotoneEffect(tuple(knots), tuple(heights), np.array(missing_heights))


def _select_knots(values: Array) -> Array:
    """Return distinct quantiles, and a rare extreme value if the column is otherwise constant."""
    present = values[~np.isnan(values)].astype(float)
    if not len(present):
        return np.zeros(1)
    knots = np.unique(np.quantile(present, _KNOT_LEVELS, method="nearest"))
    return knots if len(knots) > 1 else np.unique([present.min(), present.max()])


def _encode_ramps(values: Array, knots: Array) -> Array:
    """Return one input per pair of knots, which goes from 0 to 1 between them; 0.5 if missing."""
    ramps = ((values[:, None] - knots[:-1]) / np.diff(knots)).clip(0, 1)
    return np.asarray(np.nan_to_num(ramps, nan=0.5))


def _fit_weights(inputs: Array, fold: FoldData, bounded_count: int) -> Array:
    """Fit a linear model on centered `inputs`, whose first `bounded_count` weights are >= 0."""
    from scipy.optimize import Bounds, minimize

    target, loss = fold.target, fold.target.problem.loss
    inputs = np.column_stack([inputs, np.ones(len(inputs), np.float32)])
    is_bounded = np.arange(inputs.shape[1]) < bounded_count
    penalties = np.where(is_bounded, _INCREMENT_PENALTY, _COVARIATE_PENALTY)
    labels, total_weight = target.encode_targets(), float(target.loss_weights.sum())
    curvatures = loss.compute_curvature(loss.inverse_link(fold.init_raw))[:, 0]
    scales = ((curvatures * target.loss_weights) @ inputs**2 + penalties) ** -0.5  # preconditioner

    def compute_objective(variables: Array) -> tuple[float, Array]:
        weights = variables * scales
        predictions = loss.inverse_link(
            fold.init_raw + inputs @ weights[:, None].astype(np.float32)
        )
        errors = loss.compute_gradient(predictions, labels)[:, 0] * target.loss_weights
        value = target.compute_loss(predictions) * total_weight + penalties @ weights**2 / 2
        return value, (errors @ inputs + penalties * weights) * scales

    bounds = Bounds(np.where(is_bounded, 0, -np.inf))
    result = minimize(compute_objective, np.zeros(len(scales)), bounds=bounds, **_LBFGS)
    return np.asarray(result.x * scales)
