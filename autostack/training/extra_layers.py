"""The training of the layers that follow the stack: one for known rows, and one per quantile.

*Known rows* repeat a training row or belong to a training entity. OOF means out-of-fold.
"""

from collections.abc import Callable
from functools import partial

from autostack.core import Array
from autostack.models.stack import KnownRowLayer, QuantileLayer
from autostack.training import known_rows, quantiles
from autostack.training.bagging import CrossValidationPlan
from autostack.training.layer import FittedLayer
from autostack.training.planning import LayerPlanner, share_dataset


def fit_known_rows(planner: LayerPlanner, layers: list[FittedLayer]) -> KnownRowLayer | None:
    """Fit the layer for known rows on top of the stack's `layers`, if there are such rows."""
    if planner.data.key_columns is None or planner.deadline.was_interrupted:
        return None
    fit = partial(_fit_known_rows, planner, layers, planner.data.key_columns)
    return _load_or_fit(planner, "known_rows", layers[-1], fit)


def _fit_known_rows(
    planner: LayerPlanner, layers: list[FittedLayer], key_columns: Array
) -> KnownRowLayer | None:
    data, executor = planner.data, planner.executor
    planner.progress.set_stage("fitting models for known rows")
    dataset = share_dataset(known_rows.build_dataset(data.dataset, layers[-1]), executor)
    if not (folds := known_rows.create_splits(dataset, key_columns, data.options.seed)):
        return None
    executor.import_modules({"sklearn.ensemble"}, planner.deadline)
    cv_plan = CrossValidationPlan(dataset, [folds], len(layers) + 1, data.options.seed)
    time_weights = planner.list_extra_time_ratios()
    scheduler = planner.create_quiet_scheduler(cv_plan, time_weights, data.metric)
    return known_rows.fit_known_row_layer(
        scheduler, key_columns, layers[-1], planner.progress.log_warning
    )


def fit_quantiles(planner: LayerPlanner, layers: list[FittedLayer]) -> tuple[QuantileLayer, ...]:
    """Fit one layer for each quantile level, in equal parts of the remaining time."""
    results: list[QuantileLayer] = []
    levels = planner.data.quantiles
    for index, level in enumerate(levels):
        fit = partial(_fit_quantile, planner, layers, level, len(levels) - index)
        layer = _load_or_fit(planner, f"quantile_{index}", layers[-1], fit)
        results.append(layer or quantiles.build_dataset(planner.data.dataset, layers[-1], level)[1])
    if constant_levels := [result.level for result in results if result.layer is None]:
        planner.progress.log_warning(
            f"The quantiles {constant_levels} are at a constant distance from the prediction, "
            "since no model for them finished. A higher time_limit would help."
        )
    return tuple(results)


def _fit_quantile(
    planner: LayerPlanner, layers: list[FittedLayer], level: float, remaining_level_count: int
) -> QuantileLayer | None:
    """Train on the stack's OOF predictions or, if no split can, on the features alone."""
    if not planner.deadline.remaining_seconds:
        return None
    planner.progress.set_stage(f"fitting quantile {level:g}")
    data, number = planner.data, len(layers) + 1
    dataset, initial = quantiles.build_dataset(data.dataset, layers[-1], level)
    if not (repeats := planner.create_cv_plan(number, dataset).repeats):
        dataset, initial = quantiles.build_dataset(data.dataset, None, level)
        repeats = planner.create_cv_plan(1, dataset).repeats
    planner.executor.import_modules(quantiles.WORKER_MODULES, planner.deadline)
    dataset = share_dataset(dataset, planner.executor)
    cv_plan = CrossValidationPlan(dataset, repeats[:1], number, data.options.seed)
    metric = quantiles.get_pinball_metric(level)
    scheduler = planner.create_quiet_scheduler(cv_plan, [1.0] * remaining_level_count, metric)
    rows, needs_refit = planner.calibration_rows, data.has_untrained_rows
    return quantiles.fit_quantile_layer(initial, scheduler, rows, needs_refit)


def _load_or_fit[Layer](
    planner: LayerPlanner, topic: str, top: FittedLayer, fit: Callable[[], Layer | None]
) -> Layer | None:
    """Return the layer that the checkpoint holds for this stack, or else fit and store it."""
    stack_score = top.leaderboard[-1].score  # a resumed fit may have another stack
    stored: dict[float | None, Layer] = planner.checkpoint.read_last_record(topic) or {}
    if stack_score in stored:
        return stored[stack_score]
    if (layer := fit()) and planner.deadline.remaining_seconds:
        planner.checkpoint.write_record(topic, {stack_score: layer})
    return layer
