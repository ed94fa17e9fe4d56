"""Cross-validation of one model configuration: its fold results, step count and OOF predictions.

A *bag* is the set of models that one configuration gives on all folds, and a *candidate* is a bag
in training. A *step* is a learner's unit of training, such as a boosting round. *Raw predictions*
are log-odds, or the standardized label in regression; `problem.link` maps predictions to them. OOF
means out-of-fold. A layer's *blend* is the weighted average of its bags. The *recipe* configures
the stack, and a *family* is an algorithm, such as "lightgbm". The *leakage check* rejects an
upper-layer model whose output falls when the lower layer's predictions rise, since such a model is
recovering the labels from them.
"""

import math
import re
from dataclasses import KW_ONLY, dataclass, field, replace
from enum import Enum
from functools import cached_property, partial
from itertools import permutations, takewhile

import numpy as np

from autostack.core import Array
from autostack.learners import FAMILIES
from autostack.metrics import Metric
from autostack.models.stack import Bag, encode_hard_votes
from autostack.recipe import ModelConfig
from autostack.training.fold import NO_LIMITS, FoldResult, FoldTask, LayerDataset, SubsampleLimits
from autostack.training.leakage_probe import indicates_leakage
from autostack.training.progress import FinishedBag
from autostack.training.splits import RepeatedSplits, Split

_REFIT_TIME_FACTOR = 1.5  # times a fold's budget, since a refit trains on more rows
_EXTRA_STEPS_FACTOR = 1.42  # set on the development tables of benchmarks/arena.py
_STEEP_LOSS_REDUCTION = 0.08  # of the prior's loss, in the second half of a fold's steps


@dataclass(frozen=True)
class CrossValidationPlan:
    """The data and splits that all bags of a layer share.

    Attributes:
        dataset: The layer's features and labels.
        repeats: The (training, validation) splits of each cross-validation repeat.
        layer_number: Position of the layer in the stack, from 1.
        seed: Seed from which each fold's seed is derived.
        uses_voting: Whether a bag counts class votes instead of averaging raw predictions.
    """

    dataset: LayerDataset
    repeats: RepeatedSplits
    layer_number: int = 1
    seed: int = 0
    uses_voting: bool = False

    @cached_property
    def splits(self) -> list[Split]:
        """The splits of all repeats in order. A fold index is a position in this list."""
        return [split for repeat in self.repeats for split in repeat]

    @cached_property
    def prior(self) -> Array:
        """The best constant raw prediction for all training rows, shape (outputs,)."""
        return self.dataset.target.problem.link(self.dataset.training_target.compute_prior())

    @cached_property
    def prior_loss(self) -> float:
        """The loss of `prior` on `validated_rows`."""
        target = self.dataset.target[self.validated_rows]
        prediction = target.problem.inverse_link(self.prior[None])
        return target.compute_loss(np.broadcast_to(prediction, (len(target), len(self.prior))))

    @property
    def fold_count(self) -> int:
        """The number of folds in the first repeat."""
        return len(self.repeats[0])

    @cached_property
    def has_cross_trained_folds(self) -> bool:
        """Whether folds train on each other's validation rows, as in k-fold but not time series."""
        if self.dataset.validation_start:  # no fold trains on the rows that are scored
            return False
        pairs = list(permutations(self.repeats[0][:2]))
        return len(pairs) > 1 and all(np.isin(a.validation, b.training).any() for a, b in pairs)

    @cached_property
    def validated_rows(self) -> Array:
        """The sorted indices of the rows on which the first repeat is scored."""
        return self.get_validated_rows(self.fold_count)

    @property
    def row_folds(self) -> Array:
        """The first fold that validates each row, or -1 if the first repeat has none."""
        folds = np.full(len(self.dataset.matrix), -1, np.int32)
        for index, split in reversed(list(enumerate(self.repeats[0]))):
            folds[split.validation] = index
        return folds

    def get_validated_rows(self, fold_count: int) -> Array:
        """Return the rows of `get_predicted_rows` on which models are scored and weighted."""
        rows = self.get_predicted_rows(fold_count)
        return np.asarray(rows[self.dataset.is_scored[rows]])

    def get_predicted_rows(self, fold_count: int) -> Array:
        """Return the rows that have an OOF prediction after some folds.

        Args:
            fold_count: Number of folds, counted from the first.

        Returns:
            Sorted row indices, shape (predicted rows,).
        """
        is_predicted = np.zeros(len(self.dataset.matrix), bool)
        for split in self.splits[:fold_count]:
            is_predicted[split.validation] = True
        return np.flatnonzero(is_predicted)


class CandidateState(Enum):
    """Whether a candidate may get more folds and, if not, the reason.

    Each value is only the template of the text that users see, which calls the leakage check the
    overfitting check.

    Attributes:
        ACTIVE: It may get more folds.
        PRUNED: Optuna's pruner stopped it after its first folds.
        SKIPPED: It cannot run within the time or memory that one fold has.
        FAILED: A fold raised an exception, timed out or lost its worker.
        UNDERTRAINED: Time ran out while it was still worse than the fallback model.
        INSIGNIFICANT: It is a trial, and the trials did not clearly improve the layer's blend.
        EXCLUDED: Its first repeat failed the stacking leakage check, so all results were dropped.
        REPEAT_EXCLUDED: A later repeat failed that check; the earlier repeats are still used.
    """

    ACTIVE = ""
    PRUNED = "pruned"
    SKIPPED = "skipped: not enough {resource}"
    FAILED = "failed: {message}"
    UNDERTRAINED = "time ran out while it was worse than the baseline"
    INSIGNIFICANT = "not blended, since tuning gained no more than chance explains"
    EXCLUDED = "excluded by the stack's overfitting check"
    REPEAT_EXCLUDED = "one further repeat was excluded by the stack's overfitting check"


@dataclass(eq=False, repr=False)
class Candidate:
    """One model configuration that is being cross-validated.

    Attributes:
        config_name: Its name in the recipe or, for a tuning trial, the name of its Optuna study.
        config: The model family, features and hyperparameters.
        cv_plan: The layer's dataset and splits.
        fold_budget_seconds: Training time for each fold.
        trial_number: For a tuning trial, its number in the layer from 1; otherwise 0.
        limits: The row and column subsampling of each fold.
        state: Whether it may get more folds.
        failure: The cause, if `state` is FAILED.
        fold_results: The results of the first folds, in order of fold index.
        step_count: The number of steps that all of its fold models use.
        fit_seconds: Training time summed over all of its folds, including discarded ones.
        is_far_from_convergence: Whether time ended its folds while their loss still fell steeply.
    """

    config_name: str
    config: ModelConfig
    cv_plan: CrossValidationPlan
    fold_budget_seconds: float = math.inf
    _: KW_ONLY
    trial_number: int = 0
    limits: SubsampleLimits = NO_LIMITS
    state: CandidateState = CandidateState.ACTIVE
    failure: str = ""
    fold_results: list[FoldResult] = field(default_factory=list)
    step_count: int = 0
    fit_seconds: float = 0.0
    is_far_from_convergence: bool = False

    @property
    def recipe_name(self) -> str:
        """Its key in the recipe that retrains the stack, such as `net` or `net_trial3`."""
        return self.config_name + (f"_trial{self.trial_number}" if self.trial_number else "")

    @property
    def has_reserved_name(self) -> bool:
        """Whether a new trial could get `config_name` as its `recipe_name`, as after a replay."""
        return bool(re.search(r"_trial\d+$", self.config_name))

    @property
    def name(self) -> str:
        """Its name in the leaderboard, such as `net_trial3_L1`."""
        return f"{self.recipe_name}_L{self.cv_plan.layer_number}"

    @property
    def source(self) -> str:
        """The leaderboard's `source`: "tuned" for a trial, "external", or else "portfolio"."""
        if self.config.family == "external":
            return "external"
        return "tuned" if self.trial_number else "portfolio"

    @property
    def study_name(self) -> str:
        """The Optuna study that tunes it: its family's, unless it has its own search space.

        Such a study is named after the configuration. If a family has that name too, it gets a
        suffix: a configuration `linear` with its own space has the study `linear_entry`.
        """
        if not self.config.space:
            return self.config.family
        return f"{self.config_name}_entry" if self.config_name in FAMILIES else self.config_name

    @property
    def is_active(self) -> bool:
        """Whether it may get more folds."""
        return self.state is CandidateState.ACTIVE

    @property
    def may_blend(self) -> bool:
        """Whether its results, if it has any, may enter a blend."""
        return self.state is not CandidateState.INSIGNIFICANT

    @property
    def is_unstarted(self) -> bool:
        """Whether it is active and no fold of it has run yet."""
        return self.is_active and not self.fit_seconds

    @property
    def repeat_count(self) -> int:
        """The number of cross-validation repeats of which it has every fold."""
        repeat_ends = np.cumsum([len(repeat) for repeat in self.cv_plan.repeats])
        return int((repeat_ends <= len(self.fold_results)).sum())

    @property
    def next_folds(self) -> range:
        """The fold indices that would complete its next repeat."""
        end_index = sum(map(len, self.cv_plan.repeats[: self.repeat_count + 1]))
        return range(len(self.fold_results), end_index)

    @property
    def fold_seconds(self) -> float:
        """The mean measured duration of its folds."""
        return float(np.mean([result.elapsed_seconds for result in self.fold_results]))

    @property
    def guaranteed_weight(self) -> float:
        """The blend weight that it gets regardless of its OOF score: `config.least_weight`.

        The final blend is `(1 - weight) * fitted blend + weight * this bag`. With k-fold splits, a
        row's label pulls the lower layer's predictions for similar rows in other folds towards it,
        so a model of their residuals pushes that row away from its label. Such a model thus scores
        worse out of fold than on new data. The weight offsets that bias, so other splits get none.
        Bags that vote get none either, since votes are too coarse for a small correction.

        A `time_series_only` model gets it for another reason: a few drifting periods rank models
        unreliably, so the recipe can favor a robust one.
        """
        is_eligible = self.config.time_series_only or self.cv_plan.has_cross_trained_folds
        return self.config.least_weight if is_eligible and not self.cv_plan.uses_voting else 0.0

    @property
    def hit_time_limit(self) -> bool:
        """Whether the time budget, rather than early stopping, ended any of its folds."""
        return any(result.hit_time_limit for result in self.fold_results)

    @cached_property
    def second_half_gain(self) -> float:
        """The relative loss reduction in the second half of its steps; 0 if it has converged."""
        if not self.hit_time_limit:
            return 0.0
        last_step = max(result.history[-1].step_count for result in self.fold_results)
        halfway_loss = _compute_mean_loss(self.fold_results, last_step // 2)
        return 1 - _compute_mean_loss(self.fold_results, last_step) / (halfway_loss + 1e-30)

    @property
    def stop_reason(self) -> str:
        """Its state as text for users; empty while it is active."""
        return self.state.value.format(resource=self.limits.limited_by, message=self.failure)

    @property
    def note(self) -> str:
        """The leaderboard's `note`: why it stopped, and whether its folds were subsampled."""
        notes = [self.stop_reason or ("" if self.repeat_count else "stopped")]
        if self.fold_results and not self.repeat_count:
            notes[0] += f" after {len(self.fold_results)} of {self.cv_plan.fold_count} folds"
        if self.fold_results and self.is_far_from_convergence:
            notes.append("time ran out while its loss was still falling steeply")
        counts = {"rows": self.limits.max_rows, "columns": self.limits.max_columns}
        sizes = " and ".join(f"{count:,} {unit}" for unit, count in counts.items() if count)
        if self.fold_results and sizes:
            notes.append(f"each fold subsampled to {sizes} to save {self.limits.limited_by}")
        return "; ".join(filter(None, notes))

    def create_task(self, fold_index: int) -> FoldTask:
        """Describe one fold for a worker. Later repeats reuse the first repeat's step count.

        Within the first repeat, `min_steps` postpones early stopping until the fold has reached the
        step count that the earlier folds chose, so that all folds can be compared at that count.

        Args:
            fold_index: Position in `cv_plan.splits`.

        Returns:
            The task, with this candidate's time budget.
        """
        task = self._build_task(self.cv_plan.splits[fold_index], fold_index)
        return replace(task, budget_seconds=self.fold_budget_seconds, min_steps=self.step_count)

    def create_refit_task(self, min_seconds: float) -> FoldTask:
        """Describe the training of one model on all rows, with the chosen step count.

        Args:
            min_seconds: Lower bound of the task's time budget.

        Returns:
            The task. Its validation set is a single placeholder row, since nothing is scored.
        """
        dataset = self.cv_plan.dataset
        rows = np.flatnonzero(dataset.is_usable[: dataset.validation_start])
        split = Split(rows, self.cv_plan.validated_rows[:1])
        task = self._build_task(split, fold_index=len(self.cv_plan.splits))
        seconds = _REFIT_TIME_FACTOR * max(self.fold_budget_seconds, self.fold_seconds)
        return replace(task, budget_seconds=max(seconds, min_seconds))

    def add_results(self, first_fold_index: int, results: list[FoldResult]) -> None:
        """Store the results of consecutive folds, and update the step count and the state.

        Args:
            first_fold_index: Fold index of `results[0]`. Within the first repeat, results from
                this index on are replaced.
            results: One result per fold.
        """
        vars(self).pop("second_half_gain", None)  # invalidates the cached property
        if first_fold_index < self.cv_plan.fold_count:
            self.fold_results[first_fold_index:] = results
            self._choose_step_count()
            self.is_far_from_convergence = self._has_steep_loss_curve()
        elif _fails_leakage_check(results, self.step_count):
            self.state = CandidateState.REPEAT_EXCLUDED
        else:
            self.fold_results += results
        if self.repeat_count:
            self.fold_results = [fold.keep_only_step(self.step_count) for fold in self.fold_results]

    def compute_initial_loss(self, fold_count: int) -> float:
        """Compute the validation loss on the first folds, on which tuning compares candidates.

        Args:
            fold_count: Number of folds, counted from the first.

        Returns:
            The mean loss per validation row.
        """
        return _compute_mean_loss(self.fold_results[:fold_count], self.step_count)

    def compute_oof_raw(self, rows: Array | slice = slice(None)) -> Array:
        """Average, for each row, the fold models that did not train on it.

        Args:
            rows: The row indices to return; all rows by default.

        Returns:
            Raw predictions, shape (rows, outputs); NaN for a row that no finished fold validated.
        """
        problem = self.cv_plan.dataset.target.problem
        row_count = len(self.cv_plan.dataset.target)
        encode = encode_hard_votes if self.cv_plan.uses_voting else problem.link
        totals = np.zeros((row_count, problem.output_count), np.float32)
        counts = np.zeros((row_count, 1), np.float32)
        for result, split in zip(self.fold_results, self.cv_plan.splits, strict=False):
            totals[split.validation] += encode(result.get_validation(self.step_count).predictions)
            counts[split.validation] += 1
        means = totals[rows] / np.where(counts > 0, counts, np.float32(np.nan))[rows]
        # The round trip normalizes a mean of log-probabilities, as prediction on new rows does.
        return problem.link(means if self.cv_plan.uses_voting else problem.inverse_link(means))

    def build_bag(self) -> Bag:
        """Return the bag of its fold models, each at the chosen step count."""
        fold_models = tuple(result.build_model(self.step_count) for result in self.fold_results)
        return Bag(fold_models, self.cv_plan.uses_voting)

    def build_summary(self, metric: Metric, elapsed_seconds: float) -> FinishedBag:
        """Describe the candidate for the user's callback.

        Args:
            metric: The metric to compute on its OOF predictions.
            elapsed_seconds: Time since the fit began.

        Returns:
            The callback's argument.
        """
        rows = self.cv_plan.get_validated_rows(len(self.fold_results))
        target = self.cv_plan.dataset.target[rows]
        predictions = target.problem.inverse_link(self.compute_oof_raw(rows))
        rule = metric.fit_decision_rule(target, predictions)
        return FinishedBag(
            model=self.name,
            layer=self.cv_plan.layer_number,
            family=self.config.family,
            source=self.source,
            settings=dict(self.config.settings),
            repeats=self.repeat_count,
            metric=metric.name,
            score=metric.compute_score(target, predictions, rule),
            fit_seconds=self.fit_seconds,
            elapsed=elapsed_seconds,
        )

    def _build_task(self, split: Split, fold_index: int) -> FoldTask:
        """Return a task without a time budget. After the first repeat, its step count is fixed.

        The large multiplier keeps the fold seeds of fits with nearby seeds apart.
        """
        config = self.config
        if fold_index >= self.cv_plan.fold_count:
            config = config.model_copy(update={"steps": self.step_count})
        seed = (self.cv_plan.seed * 100_003 + fold_index) % 2**31
        return FoldTask(split, seed, config, limits=self.limits)

    def _has_steep_loss_curve(self) -> bool:
        """Return whether time-limited folds gained much in the second half of their steps.

        The gain is compared with the prior's loss, since a loss near 0 can halve indefinitely.
        """
        if not self.hit_time_limit:
            return False
        reductions = []
        for result in self.fold_results:
            last = result.get_validation(self.step_count)
            halfway = result.get_validation(last.step_count // 2) if result.hit_time_limit else last
            reductions.append(halfway.loss - last.loss)
        return bool(np.mean(reductions) > _STEEP_LOSS_REDUCTION * self.cv_plan.prior_loss)

    def _choose_step_count(self) -> None:
        """Choose one early-stopping point for all folds; one per fold would bias the OOF score.

        Only steps before the first failed leakage check are eligible, since a later model may still
        leak without failing it. Families that overfit slowly train somewhat past the best step,
        because averaging the fold models cancels part of their overfitting.
        """
        results = self.fold_results
        recorded = sorted({point.step_count for result in results for point in result.history})
        choices = [self.config.steps] if self.config.steps else recorded
        passed = list(takewhile(lambda steps: not _fails_leakage_check(results, steps), choices))
        self.step_count = min(passed or choices, key=partial(_compute_mean_loss, results))
        if FAMILIES[self.config.family].overfits_slowly and len(self.cv_plan.splits) > 1:
            allowed = (steps for steps in passed if steps <= _EXTRA_STEPS_FACTOR * self.step_count)
            self.step_count = max(allowed, default=self.step_count)
        if not passed:
            self.fold_results = []
            self.state = CandidateState.EXCLUDED


type Weights = dict[Candidate, float]  # each candidate's weight in a layer's weighted average


def select_completed(candidates: list[Candidate]) -> list[Candidate]:
    """Select the candidates that can enter a blend.

    Args:
        candidates: The candidates of one layer.

    Returns:
        Those with a complete repeat or, if there are none, those with the most finished folds.
    """
    completed = [candidate for candidate in candidates if candidate.repeat_count]
    max_fold_count = max((len(candidate.fold_results) for candidate in candidates), default=0)
    return completed or [c for c in candidates if len(c.fold_results) == max_fold_count > 0]


def _fails_leakage_check(results: list[FoldResult], step_count: int) -> bool:
    """Return whether these upper-layer models react negatively to the lower layer's predictions.

    Each fold raises the lower layer's predictions on some validation rows, and `probe_responses`
    holds the resulting change in its own output, by step count. Layer 1 has none. A fold may lack
    `step_count`; `get_validation` then gives its last earlier step, or else its first step.
    """
    probed = [result for result in results if result.probe_responses]
    responses = [r.probe_responses[r.get_validation(step_count).step_count] for r in probed]
    return bool(responses) and indicates_leakage(responses)


def _compute_mean_loss(results: list[FoldResult], step_count: int) -> float:
    """Return the validation loss at `step_count`, with folds weighted by their row counts."""
    losses = [result.get_validation(step_count).loss for result in results]
    return float(np.average(losses, weights=[result.validation_row_count for result in results]))
