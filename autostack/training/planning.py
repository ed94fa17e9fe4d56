"""The splits and the time allocation of each layer of a fit.

The *recipe* is the stack's configuration. The *extra layers* follow the stack: the one for known
rows, which repeat a training row or entity, and one for each quantile.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from autostack.core import Array
from autostack.metrics import Metric
from autostack.recipe import Recipe
from autostack.training import blending, cost_model, extra_rows, known_rows, quantiles, splits
from autostack.training.bagging import CrossValidationPlan
from autostack.training.execution.checkpoint import Checkpoint
from autostack.training.execution.deadline import Deadline
from autostack.training.execution.executor import Executor
from autostack.training.fold import LayerDataset
from autostack.training.preparation import TrainingData
from autostack.training.progress import Progress
from autostack.training.scheduler import FoldScheduler

_OVERRUN_FRACTION = 0.03  # of the top layer's time, reserved for folds that finish late
_OVERRUN_SECONDS = 0.2  # reserved in addition to that fraction
_REFIT_TIME_FRACTION = 0.2
_MAX_METRIC_TUNING_FRACTION = 0.1  # of a layer's time


@dataclass(frozen=True, kw_only=True)
class LayerPlanner:
    """Creates the cross-validation plan and the scheduler of each layer.

    Attributes:
        data: The encoded training table.
        recipe: The stack's configuration, with the fold count that suits the time limit.
        executor: The worker pool that fits the folds.
        checkpoint: Stores the finished work.
        progress: Receives the messages.
        deadline: When the fit must end.
        time_limit: The fit's limit in seconds, or infinity.
        uses_single_holdout: Whether there is no time to cross-validate.
    """

    data: TrainingData
    recipe: Recipe
    executor: Executor
    checkpoint: Checkpoint
    progress: Progress
    deadline: Deadline
    time_limit: float
    uses_single_holdout: bool

    @cached_property
    def calibration_rows(self) -> Array:
        """The indices of the rows that only calibrate the quantiles; possibly none."""
        data = self.data
        if not data.quantiles or data.fixed_splits or data.dataset.validation_start:
            return np.arange(0)
        return quantiles.select_calibration_rows(data.dataset.training_target, data.options.seed)

    def list_extra_time_ratios(self) -> list[float]:
        """Return the time of the known-row layer and of the quantiles, relative to the stack's."""
        ratios = [quantiles.compute_time_ratio(len(self.data.quantiles))]
        if self.data.key_columns is not None:
            ratios.insert(0, known_rows.compute_time_ratio(self.time_limit))
        return [ratio for ratio in ratios if ratio]

    def create_cv_plan(self, number: int, dataset: LayerDataset) -> CrossValidationPlan:
        """Return the layer's splits, restricted to the rows that have a lower-layer prediction."""
        base, seed = self.data.dataset, self.data.options.seed
        target = base.training_target
        if self.data.fixed_splits:
            repeats = [self.data.fixed_splits]
        elif self.uses_single_holdout:
            repeats = [[splits.create_single_holdout(self.recipe, target, seed)]]
        else:
            repeats = splits.create_splits(self.recipe, target, number, seed)
        row_count = len(base.target)
        validation_rows = np.arange(base.validation_start or row_count, row_count)
        reserved_rows = np.r_[self.calibration_rows, validation_rows]
        repeats = splits.reserve_for_validation(repeats, reserved_rows)
        repeats = extra_rows.add_to_training(repeats, base)
        repeats = splits.filter_splits(repeats, dataset.is_usable)
        votes = self.recipe.combine == "vote" and target.problem.is_classification
        return CrossValidationPlan(dataset, repeats, number, seed, uses_voting=votes)

    def create_scheduler(
        self, cv_plan: CrossValidationPlan, time_weights: list[float]
    ) -> tuple[FoldScheduler, bool]:
        """Return a scheduler for the layer's fraction of the remaining time.

        This layer and those above it divide the time in proportion to `time_weights`. The deadlines
        reserve time to blend the layer. The second value is whether they also reserve time to
        tune the blend weights for the metric, which a slow metric rules out.
        """
        is_top = len(time_weights) == 1  # a lower layer's overrun comes out of the next layer
        will_refit = self.data.has_untrained_rows
        usable_fraction = 1 - _OVERRUN_FRACTION * is_top - _REFIT_TIME_FRACTION * will_refit
        fraction = time_weights[0] / sum(time_weights) * usable_fraction
        target = self.data.dataset.target
        if self.uses_single_holdout:
            validated_count, metric_seconds = splits.get_max_holdout_rows(target), math.inf
        else:
            validated_count = len(target)
            metric_seconds = blending.estimate_metric_tuning_seconds(target, self.data.metric)
        deadline = self.deadline
        max_metric_seconds = _MAX_METRIC_TUNING_FRACTION * fraction * deadline.remaining_seconds
        may_tune_metric = metric_seconds <= max_metric_seconds
        reserve = cost_model.estimate_finalization_seconds(target, validated_count)
        reserve += metric_seconds if may_tune_metric else 0
        scheduler = FoldScheduler(
            cv_plan=cv_plan,
            executor=self.executor,
            checkpoint=self.checkpoint,
            progress=self.progress,
            metric=self.data.metric,
            start_deadline=deadline.after_fraction(fraction, reserve + _OVERRUN_SECONDS * is_top),
            stop_deadline=deadline.after_fraction(1, reserve),
        )
        return scheduler, may_tune_metric

    def create_quiet_scheduler(
        self, cv_plan: CrossValidationPlan, time_weights: list[float], metric: Metric
    ) -> FoldScheduler:
        """Return a scheduler for models that the leaderboard, callback and checkpoint omit."""
        scheduler, _ = self.create_scheduler(cv_plan, time_weights)
        quiet = Progress(verbose=False, start_time=self.progress.start_time)
        checkpoint = Checkpoint(None, math.inf, quiet)
        return replace(scheduler, progress=quiet, checkpoint=checkpoint, metric=metric)


def share_dataset(dataset: LayerDataset, executor: Executor) -> LayerDataset:
    """Send `dataset` to the workers; use their memory-mapped matrix, so that one copy is held."""
    return replace(dataset, matrix=executor.share_data(dataset).matrix)
