"""A small fallback model, returned if the time limit or Ctrl-C leaves no better one."""

import math
from dataclasses import replace

import numpy as np

from autostack.core import sample_rows
from autostack.recipe import ModelConfig
from autostack.training import blending
from autostack.training.bagging import (
    Candidate,
    CandidateState,
    CrossValidationPlan,
    select_completed,
)
from autostack.training.cost_model import compute_subsample_limits, estimate_row_seconds
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import Executor
from autostack.training.fold import FoldResult, SubsampleLimits
from autostack.training.splits import Split

_PARAMS = {"learning_rate": 0.15, "num_leaves": 12, "feature_fraction": 0.5, "max_bin": 31}
# Without generated features, training does not wait for Numba to compile anything.
_CONFIG = ModelConfig(family="lightgbm", features=(), settings=_PARAMS)
_BUDGET_SECONDS = 0.1  # by the cost model, not by the clock, so that load does not change the model
_BOOSTING_SECONDS = _BUDGET_SECONDS / 2  # binning and validation take the rest
_SECONDS_PER_TREE = 300e-6  # in addition to the cost model's time for each row
_MIN_TREES = 30  # the learning rate needs about this many rounds; a round has one tree per output
_MIN_ROUNDS = 2
_TIMEOUT_SECONDS = 60  # may exceed the time limit, since a fit must return some model
_MAX_TRAINING_VALUES = 600_000  # rows times (features + outputs)
_MAX_VALIDATION_VALUES = 100_000
_COMPARISON_PARTS = 20  # of the validation rows, whose losses give a standard error
_TIME_SERIES_MARGIN = 0.25  # of the baseline's gain over a constant


def fit_baseline(
    cv_plan: CrossValidationPlan, executor: Executor, deadline: Deadline
) -> Candidate | None:
    """Fit one small LightGBM model on a subsample of the first fold.

    However wide the table, the subsample may have 300 training rows and 100 validation rows.

    Args:
        cv_plan: The first layer's dataset and cross-validation splits.
        executor: The worker pool.
        deadline: The fit's deadline. Only its Ctrl-C signal applies here.

    Returns:
        A candidate whose only fold result is the model; None if training failed or was interrupted.
    """
    dataset = cv_plan.dataset
    values_per_row = dataset.matrix.values.shape[1] + dataset.target.problem.output_count
    training, validation = cv_plan.splits[0]
    training = sample_rows(training, 300 + _MAX_TRAINING_VALUES // values_per_row, cv_plan.seed)
    validation_count = 100 + _MAX_VALIDATION_VALUES // values_per_row
    validation = validation[dataset.is_scored[validation]]
    validation = sample_rows(validation, validation_count, cv_plan.seed)
    cv_plan = replace(cv_plan, repeats=[[Split(training, validation)]])
    limits = compute_subsample_limits(_CONFIG, cv_plan, _BUDGET_SECONDS, executor.task_bytes)
    settings = _PARAMS | {"max_rounds": _compute_max_rounds(cv_plan, limits)}
    config = _CONFIG.model_copy(update={"settings": settings})
    baseline = Candidate("baseline", config, cv_plan, limits=limits)
    executor.submit_task(baseline, lambda: baseline.create_task(0), has_timeout=False)
    _, result = executor.wait_for_result(deadline.after_seconds(_TIMEOUT_SECONDS))
    if not isinstance(result, FoldResult):
        return None
    baseline.fit_seconds = result.elapsed_seconds
    baseline.add_results(0, [result])
    return baseline


def _compute_max_rounds(cv_plan: CrossValidationPlan, limits: SubsampleLimits) -> int:
    """Return the number of boosting rounds that are estimated to take `_BOOSTING_SECONDS`."""
    dataset = cv_plan.dataset
    output_count = dataset.target.problem.output_count
    row_count = limits.max_rows or len(cv_plan.splits[0].training)
    column_count = limits.max_columns or dataset.matrix.values.shape[1]
    round_seconds = row_count * estimate_row_seconds(_CONFIG, dataset, column_count)
    round_seconds += output_count * _SECONDS_PER_TREE
    return math.ceil(max(_BOOSTING_SECONDS / round_seconds, _MIN_TREES / output_count, _MIN_ROUNDS))


def should_use_baseline(baseline: Candidate, candidates: list[Candidate]) -> bool:
    """Decide whether the baseline replaces the first layer's candidates.

    It does so only for lack of time, never because they failed: if none has a result, or if all
    were cut short and their weighted average has a higher loss on the baseline's validation rows.
    A fully cross-validated candidate is replaced only if that difference is significant. In a time
    series it must also be a large part of the baseline's gain over a constant, since the best model
    varies by period and the baseline is validated on only one.

    Args:
        baseline: The result of `fit_baseline`.
        candidates: The recipe's models that were started or skipped.

    Returns:
        Whether the stack should consist of the baseline.
    """
    completed = select_completed(candidates)
    if not completed:
        return not candidates or any(c.state is not CandidateState.FAILED for c in candidates)
    if not all(c.hit_time_limit or c.limits.max_rows for c in completed):
        return False
    rows = baseline.cv_plan.splits[0].validation
    target = baseline.cv_plan.dataset.target[rows]
    prior = baseline.cv_plan.prior
    losses = []
    for models in (completed, [baseline]):
        inputs = {model.name: model.compute_oof_raw(rows) for model in models}
        raw = blending.fit_loss_blend(inputs, target, prior).predict_raw(inputs)
        predictions = target.problem.inverse_link(raw)
        parts = np.array_split(np.arange(len(rows)), min(len(rows), _COMPARISON_PARTS))
        losses.append([target[part].compute_loss(predictions[part]) for part in parts])
    gains = np.subtract(losses[0], losses[1])
    margin = 2 * gains.std() / len(gains) ** 0.5 if completed[0].repeat_count else 0
    if completed[0].repeat_count and target.times is not None:
        baseline_gain = baseline.cv_plan.prior_loss - np.mean(losses[1])
        margin = max(margin, _TIME_SERIES_MARGIN * baseline_gain)
    return bool(gains.mean() > margin)
