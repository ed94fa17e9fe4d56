"""Fitting a *blend*: a calibrated weighted average of several models' out-of-fold predictions.

A blend averages *raw predictions*, which are log-odds or the standardized label. It predicts
`prior + scale * (weighted mean - prior)`, where the prior is the best constant raw prediction.
Throughout this module, `inputs` maps model names to raw predictions of shape (rows, outputs).
`problem.link` maps predictions (probabilities, in classification) to raw predictions, and
`inverse_link` maps them back. The *loss* is the differentiable objective that the models train on,
such as log loss; the *metric* is what the user wants optimized, such as accuracy.
"""

import timeit
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from scipy.optimize import LinearConstraint, minimize

from autostack.core import Array, Target, sample_rows
from autostack.metrics import Metric
from autostack.models.stack import Blend

type Inputs = Mapping[str, Array]
type Scalars = Mapping[str, float]  # one number per model name

_L2_PENALTY = 8.0  # relative to the summed loss, so that small tables get more even weights
_TIME_SERIES_PENALTY = 0.1  # relative to the mean loss: more rows do not remove drift
_MAX_TIME_SERIES_LOSS_RATIO = 1.5  # to the loss of the best input
_MIN_WEIGHT = 0.02  # a model with less is not worth its inference cost
_MIN_NOISE = 1e-12
_MAX_EXACT_NOISE = 1e-3
_MIN_SCALE, _MAX_SCALE = 0.25, 4.0
_MIN_Z_SCORE = 2.5  # high, since the model under test was selected from many on the same rows
_CROSS_FIT_FOLDS = 5
_CROSS_FIT_PERIODS = 10  # more than folds, since the first period has no fitted weights
_METRIC_STEP_FRACTIONS = (1.0, 0.3, 0.3, 0.1)  # of all weight, moved to one input at each step
_MAX_FIT_VALUES = 200_000  # rows times outputs
_MAX_METRIC_ROWS = 12_000


def fit_loss_blend(inputs: Inputs, target: Target, prior: Array | None = None) -> Blend:
    """Find the non-negative weights that minimize the loss, with an L2 penalty.

    The sum of the weights is free and becomes the blend's scale, so one convex fit also calibrates.
    For time series the sum is fixed at 1: the prior includes the later periods, so shrinking
    towards it would look better under drift than it is.

    A regression loss is divided by `noise`, the residual scale of the best input, so that the same
    penalty suits every problem type. For a quantile loss that scale is 0.6 times the median
    absolute residual, an empirical factor; otherwise it is twice the loss.

    Args:
        inputs: Raw predictions by model name.
        target: The labels of the same rows.
        prior: The prior of all training rows, shape (outputs,). By default it is estimated from
            `target`, which is noisy if that has few rows per class.

    Returns:
        The blend, without the inputs whose weight is negligible.
    """
    problem = target.problem
    rows = target.sample_stratified(_MAX_FIT_VALUES // problem.output_count)
    target, inputs = target[rows], _select_rows(inputs, rows)
    if target.times is not None:
        inputs = _drop_weak_inputs(inputs, target)
    prior = problem.link(target.compute_prior()) if prior is None else prior
    offsets = np.stack([(raw - prior).ravel() for raw in inputs.values()])
    encoded = target.encode_targets()
    row_weights = target.loss_weights[:, None] / target.loss_weights.sum()
    noise = 1.0  # dividing by this puts a regression loss on the scale of a log-likelihood
    if problem.quantile:  # a robust estimate, since a quantile loss is chosen to ignore outliers
        noise = 0.6 * float(np.median(np.abs(offsets + prior - encoded.T), axis=1).min())
    elif not problem.is_classification:
        single_predictions = (problem.inverse_link(prior + offset[:, None]) for offset in offsets)
        noise = 2 * min(map(target.compute_loss, single_predictions))
    noise = max(noise, _MIN_NOISE)
    penalty = _L2_PENALTY / len(target) + _TIME_SERIES_PENALTY * (target.times is not None)

    def compute_loss_and_gradient(weights: Array) -> tuple[float, Array]:
        blended = (weights.astype(np.float32) @ offsets).reshape(encoded.shape)
        predictions = problem.inverse_link(prior + blended)
        row_gradients = problem.loss.compute_gradient(predictions, encoded) * row_weights
        loss = target.compute_loss(predictions) / noise + penalty * (weights @ weights) / 2
        return loss, offsets @ row_gradients.ravel() / noise + penalty * weights

    uniform = np.full(len(inputs), 1 / len(inputs))
    weights = minimize(
        compute_loss_and_gradient,
        uniform,
        method="SLSQP",
        jac=True,
        bounds=[(0, _MAX_SCALE)] * len(inputs),
        constraints=[] if target.times is None else [LinearConstraint(np.ones(len(inputs)), 1, 1)],
        options={"maxiter": 40, "ftol": 1e-7},
    ).x
    # SLSQP can fail, or stop early, if one input is almost exact and the others are not.
    if noise < _MAX_EXACT_NOISE:
        proposals = [weights, *np.eye(len(inputs))]
        weights = min(proposals, key=lambda proposal: compute_loss_and_gradient(proposal)[0])
    scale = float(np.clip(weights.sum(), _MIN_SCALE, _MAX_SCALE))
    weights = weights if weights.sum() > 1e-6 else uniform
    return _create_pruned_blend(list(inputs), weights, scale, prior)


def fit_blend(
    inputs: Inputs,
    target: Target,
    metric: Metric,
    seed: int,
    *,
    may_tune_metric: bool = True,
    prior: Array | None = None,
    default_raw: Array | None = None,
    max_cross_fit_rows: int | None = None,
) -> tuple[Blend, Array]:
    """Fit a blend for a metric, and cross-fit it to get unbiased predictions.

    Weights that minimize the loss have lower variance. Weights that are tuned for the
    metric replace them only if they are better on every held-out fold.

    Args:
        inputs: Raw predictions by model name.
        target: The labels of the same rows.
        metric: The metric to optimize.
        seed: Seed of the cross-fitting folds.
        may_tune_metric: If False, only the loss is optimized.
        prior: As for `fit_loss_blend`.
        default_raw: Shape (rows, outputs). The result for the first period of a time series, which
            has no earlier rows to fit weights on. By default, the median of the inputs.
        max_cross_fit_rows: If set, cross-fitting learns weights from a sample of this many rows.

    Returns:
        The blend that is fitted on all rows, and raw predictions of shape (rows, outputs) in which
        each row comes from a blend that was fitted without it and, in a time series, only on
        earlier rows.
    """
    tunes_metric = may_tune_metric and not metric.matches_loss
    loss_raw, tuned_raw = np.zeros((2, len(target), target.problem.output_count), np.float32)
    is_sampled = np.zeros(len(target), bool)
    is_sampled[sample_rows(np.arange(len(target)), max_cross_fit_rows, seed)] = True
    for allowed, held_out in _iterate_cross_fit_masks(target, seed):
        training = allowed & is_sampled
        training_inputs = _select_rows(inputs, training)
        held_out_inputs = _select_rows(inputs, held_out)
        if not training.any():
            median = np.median([*held_out_inputs.values()], axis=0)
            raw = median if default_raw is None else default_raw[held_out]
            loss_raw[held_out] = tuned_raw[held_out] = raw
            continue
        blend = fit_loss_blend(training_inputs, target[training], prior)
        loss_raw[held_out] = blend.predict_raw(held_out_inputs)
        if tunes_metric:
            blend = _tune_weights(blend, training_inputs, target[training], metric)
            tuned_raw[held_out] = blend.predict_raw(held_out_inputs)
            gain = compute_gain(tuned_raw[held_out], loss_raw[held_out], target[held_out], metric)
            tunes_metric = gain > 0
    blend = fit_loss_blend(inputs, target, prior)
    if tunes_metric:
        return _tune_weights(blend, inputs, target, metric), tuned_raw
    return blend, loss_raw


def add_guaranteed_weight(blend: Blend, name: str, weight: float) -> Blend:
    """Interpolate between a blend and one model.

    Args:
        blend: The fitted blend.
        name: The model, which may already be an input of the blend.
        weight: Its fraction of the result.

    Returns:
        The blend that predicts `(1 - weight) * blend + weight * model`.
    """
    weights = {key: (1 - weight) * blend.scale * old for key, old in blend.weights_by_name.items()}
    weights[name] = weights.get(name, 0.0) + weight
    return create_blend(weights, blend.prior)


def fit_intercept(raw: Array, target: Target) -> float:
    """Fit the offset that corrects a blend's bias, which only a log link has.

    Args:
        raw: The blend's raw predictions, shape (rows, outputs).
        target: The labels of the same rows.

    Returns:
        The value to add to the raw predictions.
    """
    loss = target.problem.loss
    return loss.fit_intercept(loss.inverse_link(raw), target.encode_targets(), target.loss_weights)


def create_blend(weights: Scalars, prior: Array) -> Blend:
    """Create a blend from unnormalized weights.

    Args:
        weights: Positive weights by model name. Their sum becomes the scale.
        prior: The best constant raw prediction, shape (outputs,).

    Returns:
        The blend, with its inputs in descending order of weight.
    """
    names = sorted(weights, key=weights.__getitem__, reverse=True)
    total = sum(weights.values())
    normalized = np.array([weights[name] / total for name in names], np.float32)
    return Blend(tuple(names), normalized, float(total), prior)


def compute_gain(raw: Array, reference: Array, target: Target, metric: Metric) -> float:
    """Compare two models on a metric, each with its best decision threshold.

    Args:
        raw: The first model's raw predictions, shape (rows, outputs).
        reference: The second model's raw predictions, of the same shape.
        target: The labels of the same rows.
        metric: The metric.

    Returns:
        How much better `raw` scores than `reference`; NaN if the metric is undefined for both.
    """
    error = metric.compute_min_error(target, target.problem.inverse_link(raw))
    reference_error = metric.compute_min_error(target, target.problem.inverse_link(reference))
    return float(reference_error) - float(error)


def compute_diversity_gain(blend: Blend, inputs: Inputs, target: Target) -> float:
    """Measure how much a blend gains from the disagreement between its inputs.

    Args:
        blend: The blend. Its calibration is ignored.
        inputs: Raw predictions by model name.
        target: The labels of the same rows.

    Returns:
        The fraction by which its loss is below the weighted mean of its inputs' losses.
    """
    raws = [replace(blend, scale=1.0).predict_raw(inputs), *(inputs[name] for name in blend.names)]
    blend_loss, *losses = (target.compute_loss(target.problem.inverse_link(raw)) for raw in raws)
    return max(0.0, 1 - blend_loss / (float(blend.weights @ losses) + _MIN_NOISE))


def is_significantly_better(raw: Array, reference: Array, target: Target) -> bool:
    """Test whether a model's loss is lower than another's by more than chance explains.

    Args:
        raw: The first model's raw predictions, shape (rows, outputs).
        reference: The second model's raw predictions, of the same shape.
        target: The labels of the same rows.

    Returns:
        Whether the mean difference of the rows' losses exceeds `_MIN_Z_SCORE` standard errors.
    """
    losses = [target.compute_row_losses(target.problem.inverse_link(x)) for x in (reference, raw)]
    gains = (losses[0] - losses[1]) * target.loss_weights
    return bool(gains.mean() * len(gains) ** 0.5 > _MIN_Z_SCORE * gains.std())


def estimate_metric_tuning_seconds(target: Target, metric: Metric) -> float:
    """Estimate the time that `fit_blend` spends in the metric, which may be a slow custom scorer.

    Args:
        target: The training labels.
        metric: The metric, which is timed on random predictions.

    Returns:
        An upper estimate in seconds; 0 if the metric is equivalent to the loss.
    """
    if metric.matches_loss:
        return 0.0
    target, predictions = create_random_predictions(target)
    timings = timeit.repeat(lambda: metric.compute_score(target, predictions), number=1, repeat=2)
    call_count = 700 if metric.decision_type else 300  # more if it scores thresholded classes
    return min(timings) * call_count


def create_random_predictions(target: Target) -> tuple[Target, Array]:
    """Create seeded input for timing a metric, or for identifying it by its output.

    Args:
        target: The training labels.

    Returns:
        As many labels as metric tuning uses, and random predictions of shape (rows, outputs).
    """
    target = target[target.sample_stratified(_MAX_METRIC_ROWS)]
    raw = np.random.default_rng(0).normal(size=(len(target), target.problem.output_count))
    return target, target.problem.inverse_link(raw)


def _drop_weak_inputs(inputs: Inputs, target: Target) -> Inputs:
    """Drop the inputs of a time series whose loss is far above that of the best input.

    Such an input gets weight by offsetting the others' bias in some periods, which does not recur.
    """
    inverse_link = target.problem.inverse_link
    losses = {name: target.compute_loss(inverse_link(raw)) for name, raw in inputs.items()}
    max_loss = _MAX_TIME_SERIES_LOSS_RATIO * min(losses.values())
    return {name: raw for name, raw in inputs.items() if losses[name] <= max_loss}


def _iterate_cross_fit_masks(target: Target, seed: int) -> Iterator[tuple[Array, Array]]:
    """Yield the training and held-out masks of each fold. A time series trains on earlier rows."""
    if target.times is None:
        for held_out in target.iterate_holdout_masks(_CROSS_FIT_FOLDS, seed):
            yield held_out if held_out.all() else ~held_out, held_out
    else:
        for held_out in target.iterate_holdout_masks(_CROSS_FIT_PERIODS, seed):
            yield target.times < target.times[held_out].min(), held_out


def _tune_weights(blend: Blend, inputs: Inputs, target: Target, metric: Metric) -> Blend:
    """Greedily move weight, in decreasing steps, to the input that improves the metric most.

    Only the blend's inputs and the best single input are considered. The decision rule, such as a
    probability threshold, is fitted once for the initial blend.
    """
    rows = target.sample_stratified(_MAX_METRIC_ROWS)
    inputs, target = _select_rows(inputs, rows), target[rows]
    inverse_link = target.problem.inverse_link
    rule = metric.fit_decision_rule(target, inverse_link(blend.predict_raw(inputs)))

    def compute_error(proposal: Blend) -> float:
        return metric.compute_error(target, inverse_link(proposal.predict_raw(inputs)), rule)

    def reweight(weights: Array) -> Blend:
        return _create_pruned_blend(names, weights, blend.scale, blend.prior)

    singles = {name: replace(blend, names=(name,), weights=np.ones(1)) for name in inputs}
    best_single = min(singles, key=lambda name: compute_error(singles[name]))
    names = list(dict.fromkeys([*blend.names, best_single]))
    weights = np.pad(blend.weights, (0, len(names) - len(blend.names)))
    for fraction in _METRIC_STEP_FRACTIONS:
        proposals = [weights, *((1 - fraction) * weights + fraction * np.eye(len(names)))]
        weights = min(proposals, key=lambda proposal: compute_error(reweight(proposal)))
    return reweight(weights)


def _create_pruned_blend(names: list[str], weights: Array, scale: float, prior: Array) -> Blend:
    """Drop the negligible weights, and normalize and sort the others.

    The cutoff is at most half of the largest weight, so that many equal weights all remain.
    """
    order = np.argsort(-weights, kind="stable")
    selected = order[weights[order] >= min(_MIN_WEIGHT * weights.sum(), weights.max() / 2)]
    normalized = (weights[selected] / weights[selected].sum()).astype(np.float32)
    return Blend(tuple(names[index] for index in selected), normalized, scale, prior)


def _select_rows(inputs: Inputs, rows: Array) -> Inputs:
    return {name: raw[rows] for name, raw in inputs.items()}
