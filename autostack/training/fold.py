"""Fitting one model configuration on one cross-validation split. Workers run this module.

A *step* is a learner's unit of training, such as a boosting round. A fold is validated at several
step counts, so that one early-stopping point can later be chosen for all folds together. *Raw
predictions* are log-odds, or the standardized label in regression. A *family* is an algorithm, such
as "lightgbm". The *lower blend* is the weighted average of the previous layer's models.
"""

import math
import uuid
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, Target
from autostack.core.input_columns import InputColumn
from autostack.features import imputation
from autostack.features.base import MIN_ROW_COUNT
from autostack.learners import FAMILIES, linear, linear_trend
from autostack.learners.base import EarlyStoppingMonitor, FoldData, StagedModel, ValidationResult
from autostack.models import Model, stack
from autostack.models.reserved_columns import MonotoneColumns
from autostack.recipe import ModelConfig
from autostack.training.fold_inputs import (
    generate_features,
    get_local_level,
    get_monotone_effect,
    prepare_rows,
)
from autostack.training.leakage_probe import LeakageProbe
from autostack.training.splits import Split

LINEAR_INIT_PARAMS = linear.LinearParams(penalty=30.0)  # for configurations with start="linear"


@dataclass(frozen=True)
class LayerDataset:
    """The training data of one layer of the stack.

    Attributes:
        matrix: The features. Above layer 1 they include the lower layer's predictions.
        target: The labels and sample weights.
        probe: Above layer 1, measures how a model reacts to the lower layer's predictions.
        min_row_count: Models store no encoding or leaf that comes from fewer rows than this.
        linear_columns: In layer 1 of a regression, the columns whose effect is a straight line.
        time_column: In layer 1, the column that holds the `timestamp`, if it is a feature.
        columns: The names and units of the features; needed only by a user's estimator.
        extra_start: If the rows of `extra_train` follow the training rows, the first of them.
        validation_start: If the user's validation table follows all of those, its first row.
        key: Identifies the dataset in the workers' caches.
    """

    matrix: FeatureMatrix
    target: Target
    probe: LeakageProbe | None = None
    min_row_count: int = MIN_ROW_COUNT
    linear_columns: linear_trend.LinearColumns | None = None
    time_column: int | None = None
    columns: tuple[InputColumn, ...] = field(default=(), kw_only=True)
    extra_start: int | None = field(default=None, kw_only=True)
    validation_start: int | None = field(default=None, kw_only=True)
    key: str = field(default_factory=lambda: uuid.uuid4().hex)

    def derive(self, matrix: FeatureMatrix, target: Target) -> LayerDataset:
        """Return the dataset of a later layer, which has the same rows."""
        return LayerDataset(
            matrix,
            target,
            min_row_count=self.min_row_count,
            extra_start=self.extra_start,
            validation_start=self.validation_start,
        )

    @property
    def is_usable(self) -> Array:
        """Boolean mask, shape (rows,): False where the lower layer has no prediction."""
        lower = self.matrix.lower_blend
        return np.ones(len(self.target), bool) if lower is None else ~np.isnan(lower[:, 0])

    @property
    def is_scored(self) -> Array:
        """Boolean mask, shape (rows,): the user's validation table, or else the training table."""
        is_scored = np.zeros(len(self.target), bool)
        rows = slice(self.validation_start, None if self.validation_start else self.extra_start)
        is_scored[rows] = True
        return is_scored

    @property
    def training_target(self) -> Target:
        """The labels of the training table, without any extra rows or validation table."""
        return self.target[: self.extra_start or self.validation_start]


class SubsampleLimits(NamedTuple):
    """The subsampling of a model that cannot afford all of the data.

    Attributes:
        max_rows: Maximum number of training rows; None for all, and 0 if the model cannot run.
        max_columns: Maximum number of feature columns; None for all.
        limited_by: The resource that forces the limits.
    """

    max_rows: int | None = None
    max_columns: int | None = None
    limited_by: Literal["time", "memory"] = "time"


NO_LIMITS = SubsampleLimits()


@dataclass(frozen=True)
class FoldTask:
    """What a worker needs, apart from the dataset, to fit one fold.

    Attributes:
        split: The training and validation row indices.
        seed: Random seed. Each split of a dataset has its own, so it also keys the feature cache.
        config: The model family, features and hyperparameters.
        budget_seconds: Training stops after about this time.
        min_steps: Early stopping does not apply before this step.
        max_seconds: The budget may grow to this if feature generation used most of it.
        limits: The row and column subsampling.
    """

    split: Split
    seed: int
    config: ModelConfig
    budget_seconds: float = math.inf
    min_steps: int = 0
    max_seconds: float = 0.0
    limits: SubsampleLimits = NO_LIMITS

    def run(self, dataset: LayerDataset) -> FoldResult:
        """Fit this fold. The executor calls this method in a worker.

        Args:
            dataset: The layer's features and labels.

        Returns:
            The result of `fit_fold`.
        """
        return fit_fold(dataset, self)


@dataclass(frozen=True, kw_only=True)
class FoldResult:
    """One fitted fold, at every step count at which it was validated.

    Attributes:
        base_model: The feature transformers and initial model, which all step counts share.
        staged_model: The learner's model, indexed by step count.
        history: The validation predictions and loss at each step count, in ascending order.
        probe_responses: By step count, the model's reaction to each lower-layer prediction, shape
            (lower-layer models,). Empty in layer 1.
        elapsed_seconds: Duration of the fit.
        hit_time_limit: Whether the time budget ended the training.
    """

    base_model: stack.FoldModel
    staged_model: StagedModel
    history: list[ValidationResult]
    probe_responses: dict[int, Array]
    elapsed_seconds: float
    hit_time_limit: bool

    @property
    def validation_row_count(self) -> int:
        """The number of rows in the fold's validation set."""
        return len(self.history[0].predictions)

    def get_validation(self, max_steps: int) -> ValidationResult:
        """Look up the validation result for a step count.

        Args:
            max_steps: The requested step count.

        Returns:
            The last result at or before it, or the first result if there is none.
        """
        reached = [point for point in self.history if point.step_count <= max_steps]
        return reached[-1] if reached else self.history[0]

    def build_model(self, max_steps: int) -> stack.FoldModel:
        """Build the model that gave `get_validation(max_steps)`.

        Args:
            max_steps: The requested step count.

        Returns:
            The complete fold model, from raw features to raw predictions.
        """
        model = self.staged_model[self.get_validation(max_steps).step_count]
        return replace(self.base_model, components=(*self.base_model.components, model))

    def keep_only_step(self, max_steps: int) -> FoldResult:
        """Drop the models and predictions of all other step counts, to free their memory.

        Args:
            max_steps: The requested step count.

        Returns:
            A copy whose history is only `get_validation(max_steps)`.
        """
        point = self.get_validation(max_steps)
        staged_model = {point.step_count: self.staged_model[point.step_count]}
        return replace(self, staged_model=staged_model, history=[point])


def fit_fold(dataset: LayerDataset, task: FoldTask) -> FoldResult:
    """Generate features on the training rows, and train the learner with early stopping.

    The learner fits the residuals of an initial model, which `config.start` selects: the best
    constant, that constant plus a linear model ("linear"), or the lower blend ("blend"). A label
    that `prepare_rows` has transformed is validated on its own scale. Above layer 1, perturbed
    *probe rows* follow the validation rows, to detect stacking leakage. Under monotone
    constraints, a learner either adds to their additive effect, or splits on those columns itself.

    Args:
        dataset: The layer's features and labels, for all rows.
        task: The split, the model configuration and the budget.

    Returns:
        The model and its validation predictions at each validated step count.
    """
    config = task.config
    family = FAMILIES[config.family]
    probe = dataset.probe
    validation_count = len(task.split.validation)
    scored = np.flatnonzero(dataset.is_scored[task.split.validation])
    scored_target = dataset.target[task.split.validation[scored]]

    def restore_scale(predictions: Array) -> Array:
        if training.log_transform:
            return training.log_transform.inverse_transform(predictions)
        return predictions if validation_trend is None else predictions + validation_trend

    def compute_loss(predictions: Array) -> float:
        """Score the real validation rows. Their labels stay here, hidden from the learner."""
        return scored_target.compute_loss(restore_scale(predictions)[scored])

    monitor = EarlyStoppingMonitor(
        compute_loss=compute_loss,
        budget_seconds=task.budget_seconds,
        min_steps=task.min_steps,
        exact_steps=config.steps,
        max_seconds=task.max_seconds,
    )
    training = prepare_rows(dataset, task)
    target = training.context.target
    transformers, matrix = generate_features(training, config)
    validation_matrix = dataset.matrix[task.split.validation]
    if probe:
        validation_matrix = probe.append_probe_rows(validation_matrix)
    validation_matrix = imputation.fill_missing(validation_matrix, training.fill_values)
    validation_trend = training.trend.predict_raw(validation_matrix) if training.trend else None
    generated = [transformer.transform(validation_matrix) for transformer in transformers]
    validation_matrix = validation_matrix.append_columns(*generated)
    init_model: Model = stack.ConstantModel(target.problem.link(target.compute_prior()))
    if config.start == "blend":
        init_model = stack.LowerBlendModel()
    data = FoldData(
        matrix=matrix,
        target=target,
        init_raw=init_model.predict_raw(matrix),
        validation_matrix=validation_matrix,
        validation_init_raw=init_model.predict_raw(validation_matrix),
        seed=task.seed,
        min_row_count=dataset.min_row_count,
        columns=dataset.columns,
    )
    init_models = [training.trend] if training.trend else []
    init_models += [init_model] if family.supports_init else []
    if config.local_level and (level := get_local_level(dataset, training)):
        init_models.append(level.model)
        validation_init_raw = data.validation_init_raw + level.model.predict_raw(validation_matrix)
        init_raw = data.init_raw + level.training_raw
        data = replace(data, init_raw=init_raw, validation_init_raw=validation_init_raw)
    is_constrained = matrix.monotone_values is not None
    if is_constrained and (config.start == "linear" or not family.supports_monotone):
        init_models.append(get_monotone_effect(training, config, data))
        data = data.add_init_model(init_models[-1])
    if config.start == "linear":
        one_step = EarlyStoppingMonitor(compute_loss, exact_steps=1)
        init_models.append(linear.fit_linear(data, LINEAR_INIT_PARAMS, one_step)[1])
        data = data.add_init_model(init_models[-1])
    monotone_columns = (MonotoneColumns(),) if is_constrained and family.supports_monotone else ()
    data = data.append_monotone_columns() if monotone_columns else data

    staged_model = family.fit(data, family.params_class(**config.settings), monitor)

    history, probe_responses = [], {}
    for point in monitor.history:
        predictions = restore_scale(point.predictions)
        history.append(point._replace(predictions=predictions[:validation_count]))
        if probe:
            responses = probe.compute_responses(predictions, validation_count)
            probe_responses[point.step_count] = responses
    return FoldResult(
        base_model=stack.FoldModel(
            transformers + monotone_columns,
            tuple(init_models),
            training.log_transform,
            training.fill_values,
        ),
        staged_model=staged_model,
        history=history,
        probe_responses=probe_responses,
        elapsed_seconds=monitor.elapsed_seconds,
        hit_time_limit=monitor.hit_time_limit,
    )
