"""The contract between a learner, which trains one model on one fold, and the code that calls it.

A learner is a function of a `FoldData`, the family's `LearnerParams` and an
`EarlyStoppingMonitor`. To add a family, write one in this form and register a `Family` for it in
`autostack.learners.FAMILIES`:

    def fit_example(fold, params, monitor):
        models = {}
        for step_count in monitor.iterate_steps(first_step=1, max_steps=100, growth=1.5):
            models[step_count] = ...  # continue training until step_count steps are done in total
            raw_predictions = models[step_count].predict_raw(fold.validation_matrix)
            monitor.record_predictions(fold.predict_validation(raw_predictions))
        return models

The learner never sees the validation labels and does not choose its best model. The caller picks
one step count for the whole *bag* (the models of one config, one per fold), so the learner returns
a model for every step count that the monitor yielded. It runs on one thread, takes all randomness
from `fold.seed`, and must not write to the arrays of `fold`, which may be read-only memory maps.

Terms:
    family: A type of model, such as "lightgbm": a learner with its hyperparameter class.
    recipe: The TOML configuration. It lists *model configs*, each a family with hyperparameters
        (under the key `settings`).
    step: The unit of training: one boosting round, tree, mini-batch, neighbor or penalty value.
    validation step: A step count at which the learner predicts the validation rows.
    raw predictions: Log-odds, or the standardized label in regression. Shape (rows, outputs),
        with one output per class in multiclass problems and one output otherwise.
    predictions: Raw predictions after the inverse link: probabilities, or the standardized label.
"""

import math
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np
from pydantic import BaseModel, ConfigDict

from autostack.core import Array, FeatureMatrix, Problem, Target
from autostack.core.input_columns import InputColumn
from autostack.features.base import MIN_ROW_COUNT
from autostack.models import Model
from autostack.models.reserved_columns import MonotoneColumns

_MIN_RELATIVE_IMPROVEMENT = 3e-4  # a smaller decrease of the loss is not worth more steps
_LABEL_JITTER = 1e-5  # in standard deviations; well above the rounding error of float32


class MemoryEstimate(NamedTuple):
    """A learner's approximate peak memory, in float32 values.

    Attributes:
        floats_per_row: Values held for each training row.
        floats_per_validation_row: Values held for each validation row.
        max_rows: Maximum number of rows that the learner trains on, if it subsamples.
    """

    floats_per_row: float
    floats_per_validation_row: float
    max_rows: float = math.inf


class LearnerParams(BaseModel):
    """Base class of a family's hyperparameters, whose fields are a recipe's `settings` keys."""

    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, allow_inf_nan=False)
    validation_row_cost: ClassVar[float] = 0.3  # relative to a training row, in `compute_max_rows`

    def get_tunable_values(self) -> dict[str, Any]:
        """Return the current value of each hyperparameter that a search space may name."""
        return self.model_dump()

    def get_required_modules(self, problem: Problem) -> set[str]:
        """Return the modules that workers must import in addition to `Family.module`.

        Args:
            problem: The problem that the learner will be trained on.

        Returns:
            Module names; none by default.

        Raises:
            InputError: In a subclass, if these hyperparameters cannot be used for `problem`.
        """
        return set()

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of training, so that a fold too large for it is subsampled.

        The default suits gradient boosting. A row needs one copy of its features, and a rough
        allowance of 10 values per output for its predictions, gradients and Hessians.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`). `max_rows` is infinite, because all rows are trained on.
        """
        float_count = column_count + 10 * output_count
        return MemoryEstimate(floats_per_row=float_count, floats_per_validation_row=float_count)

    def compute_max_rows(self, seconds: float, column_count: int, output_count: int) -> float:
        """Estimate how many rows the learner can train on before its first validation step.

        Args:
            seconds: The training time.
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            A row count, in which a validation row counts as `validation_row_cost` rows.
            Infinity by default, which suits a learner whose steps are short.
        """
        return math.inf


@dataclass(frozen=True)
class FoldData:
    """The training rows of one fold, and its validation rows without their labels.

    Attributes:
        matrix: Features of the training rows. Values may be NaN.
        target: Labels and weights of the training rows. `target.problem` defines the problem type
            and the loss, with its link function.
        init_raw: Initial raw predictions of the training rows, like LightGBM's `init_score`.
            Shape (rows, outputs). A family with `supports_init` learns what to add to them.
        validation_matrix: Features of the validation rows.
        validation_init_raw: Initial raw predictions of the validation rows.
            Shape (validation rows, outputs).
        seed: Seed for all of the learner's randomness.
        min_row_count: The model stores no leaf value that comes from fewer rows than this.
        columns: The names and units of the columns of `matrix`, for a user's estimator.
        monotone_count: The number of last columns in which the model must not decrease.
    """

    matrix: FeatureMatrix
    target: Target
    init_raw: Array
    validation_matrix: FeatureMatrix
    validation_init_raw: Array
    seed: int
    min_row_count: int = MIN_ROW_COUNT
    columns: tuple[InputColumn, ...] = ()
    monotone_count: int = 0

    @property
    def monotone_constraints(self) -> list[int]:
        """1 for each constrained column and 0 for each other; empty without constraints."""
        free_count = len(self.matrix.is_category) - self.monotone_count
        return [0] * free_count + [1] * self.monotone_count if self.monotone_count else []

    @property
    def booster_weights(self) -> Array:
        """The row weights that give a boosting library's objective the scale of the loss."""
        return self.target.loss_weights * self.target.problem.loss.objectives.weight_factor

    def sample_training_rows(self, max_rows: int) -> FoldData:
        """Draw training rows without replacement and in random order, reproducibly from `seed`.

        Args:
            max_rows: Maximum sample size. If there are no more rows than this, all are shuffled.

        Returns:
            A copy with the selected training rows and the same validation rows.
        """
        rows = np.random.default_rng(self.seed).permutation(len(self.matrix))[:max_rows]
        matrix, target = self.matrix[rows], self.target[rows]
        return replace(self, matrix=matrix, target=target, init_raw=self.init_raw[rows])

    def jitter_tied_labels(self) -> FoldData:
        """Add tiny noise to the labels that equal `init_raw`, if they would stall a quantile fit.

        The pinball loss gives such a row the gradient of the rows on one side of it. If most labels
        are 0, or the top rating, all gradients can be equal, so no split or descent step is found.

        Returns:
            A copy with those labels changed, if they outweigh the labels above or below them.
            Otherwise, and for any other loss, this fold.
        """
        target = self.target
        if target.problem.quantile is None:
            return self
        signs = np.sign(target.encode_targets() - self.init_raw)[:, 0].astype(np.intp)
        below, tied, above = np.bincount(signs + 1, target.loss_weights, minlength=3)
        if tied <= min(below, above):
            return self
        noise = np.random.default_rng(self.seed).uniform(-_LABEL_JITTER, _LABEL_JITTER, len(target))
        return replace(self, target=replace(target, values=target.values + noise * (signs == 0)))

    def add_init_model(self, model: Model) -> FoldData:
        """Add a model's output to the initial raw predictions, so a learner fits its residuals.

        Args:
            model: A fitted model that reads the columns of `matrix`.

        Returns:
            A copy with `init_raw` and `validation_init_raw` updated.
        """
        init_raw = self.init_raw + model.predict_raw(self.matrix)
        validation_init_raw = self.validation_init_raw + model.predict_raw(self.validation_matrix)
        return replace(self, init_raw=init_raw, validation_init_raw=validation_init_raw)

    def append_monotone_columns(self) -> FoldData:
        """Return a copy whose matrices end with their `monotone_values`, which are constrained."""
        transform = MonotoneColumns().transform
        values = transform(self.matrix)
        validation = self.validation_matrix.append_columns(transform(self.validation_matrix))
        matrix = self.matrix.append_columns(values)
        count = values.shape[1]
        return replace(self, matrix=matrix, validation_matrix=validation, monotone_count=count)

    def predict_validation(self, raw_predictions: Array) -> Array:
        """Add `validation_init_raw` to a model's output and apply the inverse link.

        Args:
            raw_predictions: The model's output for `validation_matrix`.
                Shape (validation rows, outputs).

        Returns:
            Predictions of the same shape, for `EarlyStoppingMonitor.record_predictions`.
        """
        return self.target.problem.inverse_link(self.validation_init_raw + raw_predictions)


class StagedModel(Protocol):
    """What a learner returns: a model for each validation step. A `dict[int, Model]` qualifies."""

    def __getitem__(self, step_count: int, /) -> Model:
        """Return the model as it was after `step_count` steps. Its output excludes `init_raw`."""


class ValidationResult(NamedTuple):
    """The outcome of one validation step.

    Attributes:
        step_count: Total number of steps trained.
        predictions: Predictions of the validation rows. Shape (validation rows, outputs).
        loss: Validation loss of `predictions`.
    """

    step_count: int
    predictions: Array
    loss: float


@dataclass
class EarlyStoppingMonitor:
    """Schedules the validation steps of one fit, and stops it on a plateau or at its time budget.

    The caller constructs it. A learner calls `iterate_steps` once, and `record_predictions` once
    for each step count that it yields.

    Attributes:
        compute_loss: Maps predictions of the validation rows to their loss.
        budget_seconds: Time budget, counted from `start_time`.
        min_steps: Plateaus are ignored until this many steps are done.
        exact_steps: If set, replaces the learner's `max_steps`, and plateaus are ignored. The
            time budget still applies.
        max_seconds: The cap on an extension of the budget, not a limit on the duration of the fit.
            If the setup before the first step took more than half of `budget_seconds`, the budget
            grows to twice the setup time, but not beyond this. The default allows no extension.
        history: The result of each validation step so far.
        hit_time_limit: Whether the time budget stopped the training.
        start_time: The `time.perf_counter()` value at which the fit began.
    """

    compute_loss: Callable[[Array], float]
    budget_seconds: float = math.inf
    min_steps: int = 0
    exact_steps: int | None = None
    max_seconds: float = 0.0
    history: list[ValidationResult] = field(default_factory=list)
    hit_time_limit: bool = False
    start_time: float = field(default_factory=time.perf_counter)
    _step_count: int = 0

    @property
    def elapsed_seconds(self) -> float:
        """The number of seconds since `start_time`."""
        return time.perf_counter() - self.start_time

    def iterate_steps(
        self, first_step: int, max_steps: int, growth: float = 1, early_stopping_rounds: int = 10**6
    ) -> Iterator[int]:
        """Yield the step counts at which the learner must validate, until training should stop.

        Training stops at `max_steps`, when the validation loss plateaus, or when the remaining
        time is too short for one more step or for 3% more steps, whichever is more. The 3% is a
        heuristic cutoff, which avoids a series of validations after ever fewer steps. The first
        step count is yielded even if no time remains, so there is always a model.

        Args:
            first_step: Step count of the first validation.
            max_steps: Maximum step count, unless `exact_steps` is set.
            growth: Ratio of each step count to the previous one. The count rises by at least 1,
                and by no more than the remaining time allows.
            early_stopping_rounds: The constant term of the plateau test. Unlike LightGBM's
                parameter of this name, it is not the whole number of steps without improvement:
                training stops at `1.3 * best + early_stopping_rounds` steps, where `best` is the
                step count at which the loss last improved. The heuristic factor 1.3 makes the
                required plateau longer in a longer fit. The default never stops a fit in practice.

        Yields:
            The total number of steps that must be done before `record_predictions` is called.
        """
        max_steps = self.exact_steps or max_steps
        step_count = min(first_step, max_steps)
        # On wide data, feature generation and binning could use up the budget before any step.
        budget_seconds = max(self.budget_seconds, min(2 * self.elapsed_seconds, self.max_seconds))
        while True:
            seconds_before = self.elapsed_seconds
            added_steps = step_count - self._step_count
            self._step_count = step_count
            yield step_count
            if step_count >= max_steps or self._has_plateaued(early_stopping_rounds):
                return
            seconds_per_step = (self.elapsed_seconds - seconds_before + 1e-9) / added_steps
            affordable_steps = (budget_seconds - self.elapsed_seconds) / seconds_per_step
            if affordable_steps < max(1, 0.03 * step_count):
                self.hit_time_limit = True
                return
            scheduled_steps = max(step_count * growth, step_count + 1)
            step_count = int(min(scheduled_steps, step_count + affordable_steps, max_steps))

    def record_predictions(self, predictions: Array, step_count: int | None = None) -> None:
        """Append the result of a validation step to `history`.

        Args:
            predictions: Predictions (not raw predictions) of the validation rows.
                Shape (validation rows, outputs). They are stored as float32.
            step_count: Their step count; by default the one that was yielded last.

        Raises:
            FloatingPointError: If a prediction is NaN or infinite.
        """
        if not np.isfinite(predictions).all():
            raise FloatingPointError("validation predictions contain NaN or infinity")
        predictions = predictions.astype(np.float32)
        loss = self.compute_loss(predictions)
        self.history.append(ValidationResult(step_count or self._step_count, predictions, loss))

    def _has_plateaued(self, early_stopping_rounds: int) -> bool:
        """Return whether the loss came within tolerance of its minimum long enough ago to stop.

        The best result is the earliest one within tolerance; `iterate_steps` explains the final
        comparison. The tolerance is a fraction of the minimum loss, or of 1/50 of the first loss if
        that is larger. Otherwise a loss that converges to zero would count as improving forever.
        """
        if self.exact_steps or self._step_count < self.min_steps:
            return False
        min_loss = min(result.loss for result in self.history)
        tolerance = _MIN_RELATIVE_IMPROVEMENT * max(min_loss, self.history[0].loss / 50)
        best_result = next(result for result in self.history if result.loss <= min_loss + tolerance)
        return self._step_count >= 1.3 * best_result.step_count + early_stopping_rounds


@dataclass(frozen=True)
class Family:
    """A learner, and what the training code must know to schedule it.

    Attributes:
        fit: The learner, called as `fit(fold, params, monitor)`. Indexing its result with a
            validation step gives the model at that step.
        params_class: The class of `params`, which validates a recipe's `settings` and estimates
            the learner's memory use.
        supports_init: Whether the model's output is added to `FoldData.init_raw`. If false, the
            learner ignores `init_raw`, and its model's output is the complete raw prediction.
        is_boosting: Whether a higher `learning_rate` (a required field of `params_class`) needs
            fewer steps. If true, the rate is raised when time is short.
        supports_monotone: Whether the learner obeys `FoldData.monotone_constraints`. Otherwise it
            never sees a constrained column, and needs `supports_init` to train with constraints.
        overfits_slowly: Whether the validation loss rises slowly after its minimum. If true, a
            bag trains somewhat past the best step count, since averaging its models cancels part
            of their overfitting.
        module: A module that workers import in advance, so that the import does not count
            against the time budget.
        is_optional: Whether `module` is an optional dependency, with the same name on PyPI.
        is_pretrained: Whether the learner needs pretrained weights. No other family resembles such
            a model, so it starts first in its portfolio.
    """

    fit: Callable[[FoldData, Any, EarlyStoppingMonitor], StagedModel]
    params_class: type[LearnerParams]
    supports_init: bool = True
    is_boosting: bool = False
    supports_monotone: bool = False
    overfits_slowly: bool = False
    module: str = "numpy"
    is_optional: bool = False
    is_pretrained: bool = False
