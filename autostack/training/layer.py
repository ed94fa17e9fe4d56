"""Layer finalization: blend and score a layer's cross-validated models, and refit them if needed.

A *candidate* is one cross-validated model configuration, and its fold models form a *bag*. The
*blend* is a weighted average of the bags and of the *lower blend*, which is the previous layer's.
It averages *raw predictions*: log-odds, or the standardized label. OOF means out-of-fold. The
*recipe* is the stack's configuration; it can *pin* all blend weights instead of learning them.

*Refitting* replaces a bag with one model that is trained on all rows. Time-series fits need this
because no fold trains on the newest rows.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from autostack.core import Array
from autostack.core.input_columns import InputColumn
from autostack.inspection.model_info import describe_config
from autostack.metrics import DecisionRule, Metric
from autostack.models.leaderboard import LeaderboardRow, scatter_rows
from autostack.models.search_state import SearchState
from autostack.models.stack import Bag, Blend, Layer, build_stacked_matrix, format_blend_name
from autostack.recipe import LayerConfig
from autostack.training import blending
from autostack.training.bagging import Candidate, CrossValidationPlan, select_completed
from autostack.training.execution.worker import TaskFailure
from autostack.training.fold import FoldResult, LayerDataset
from autostack.training.leakage_probe import LeakageProbe
from autostack.training.scheduler import FoldScheduler

_REFIT_TIME_FRACTION = 0.8  # of all remaining time: the newest rows matter more than another layer


@dataclass(kw_only=True)
class FittedLayer:
    """A trained layer, with the training results that the next layer and the predictor need.

    All arrays have shape (training rows, outputs), with NaN in rows that were never validated.

    Attributes:
        layer: The bags and the blend, which make predictions.
        decision_rule: Converts the blend's probabilities to classes.
        oof_predictions: OOF probabilities or standardized values, by bag or blend name.
        blend_raw: The blend's OOF raw predictions.
        input_raws: The OOF raw predictions of each input of the blend, in the blend's order.
        leaderboard: One row for each candidate, followed by the blend's row.
        replay_config: The layer configuration that retrains this layer without a search.
        fold_count: Number of folds in one cross-validation repeat.
        is_incomplete: Whether no bag was fully cross-validated, so that no layer can follow.
        has_plateaued: Whether tuning stopped early because the loss no longer improved.
        studies: The layer's Optuna studies, by name.
        search_state: In the first layer, the results from which a later fit can continue.
        row_folds: In the first layer, the fold of the first repeat that validates each row of the
            training table, or -1. Shape (rows,).
    """

    layer: Layer
    decision_rule: DecisionRule
    oof_predictions: dict[str, Array]
    blend_raw: Array
    input_raws: list[Array]
    leaderboard: list[LeaderboardRow]
    replay_config: LayerConfig
    fold_count: int
    is_incomplete: bool = False
    has_plateaued: bool = False
    studies: Mapping[str, Any] = field(default_factory=dict)
    search_state: SearchState | None = None
    row_folds: Array | None = None

    def build_next_dataset(self, base: LayerDataset, skip_connection: bool) -> LayerDataset:
        """Build the training data of the layer above from this layer's OOF predictions.

        Args:
            base: The first layer's dataset.
            skip_connection: Whether to include the original features.

        Returns:
            The dataset, with the probe that checks the next layer's models for stacking leakage.
        """
        matrix = build_stacked_matrix(base.matrix, self.blend_raw, self.input_raws, skip_connection)
        dataset = base.derive(matrix, base.target)
        if matrix.monotone_values is not None:  # a model that increases with the blend cannot leak
            return dataset
        probe = LeakageProbe.from_blend(self.layer.blend, self.input_raws, base.target.problem)
        columns = list(base.columns if skip_connection else ())
        first_index = len(base.matrix.is_category) if skip_connection else 0
        names = self.layer.get_output_names(self.blend_raw.shape[1])
        indices = range(first_index, len(matrix.is_category))  # may omit the last differences
        columns += map(InputColumn, names, indices, strict=False)
        return replace(dataset, probe=probe, columns=tuple(columns))


@dataclass(frozen=True)
class LayerFinalizer:
    """Turns a layer's candidates into a `FittedLayer`.

    Attributes:
        cv_plan: The layer's dataset and cross-validation splits.
        metric: The metric to optimize and report.
        pinned_weights: Blend weights that the recipe pins, by configuration name, with "blend"
            for the lower blend; or None to learn the weights.
        may_tune_metric: Whether there is time to optimize the weights for `metric` itself, rather
            than only for the training loss.
        needs_significance: Whether the blend replaces the lower blend only if its loss is
            significantly lower.
    """

    cv_plan: CrossValidationPlan
    metric: Metric
    pinned_weights: Mapping[str, float] | None
    may_tune_metric: bool
    needs_significance: bool = True

    def finalize(self, candidates: list[Candidate], name: str) -> FittedLayer:
        """Blend the completed candidates, and score them and the blend out of fold.

        Args:
            candidates: All candidates to list in the leaderboard, including unfinished ones.
            name: The blend's name.

        Returns:
            The trained layer.
        """
        number = self.cv_plan.layer_number
        target = self.cv_plan.dataset.target
        inverse_link = target.problem.inverse_link
        # An upper layer can fall back on the lower blend, so it accepts only complete repeats.
        completed = [c for c in select_completed(candidates) if c.repeat_count or number == 1]
        fold_count = min((len(c.fold_results) for c in completed), default=self.cv_plan.fold_count)
        rows = self.cv_plan.get_validated_rows(fold_count)
        predicted_rows = self.cv_plan.get_predicted_rows(fold_count)
        inputs, predictions = {}, {}
        for candidate in completed:
            raw = candidate.compute_oof_raw(predicted_rows)
            raw = scatter_rows(len(target), predicted_rows, raw)
            if candidate.may_blend:
                inputs[candidate.name] = raw
            predictions[candidate.name] = inverse_link(raw)
        if (lower_blend := self.cv_plan.dataset.matrix.lower_blend) is not None:
            inputs[self._lower_name] = lower_blend
        blend, blend_raw, blend_note = self._fit_blend(completed, inputs, rows)
        blend_rows = np.flatnonzero(~np.isnan(blend_raw[:, 0]) & self.cv_plan.dataset.is_scored)
        # The bias of past periods does not recur, and a validation table must not set the level.
        training_rows = predicted_rows[predicted_rows < len(self.cv_plan.dataset.training_target)]
        if len(training_rows) and target.times is None and blend.names != (self._lower_name,):
            raw = blend.predict_raw(inputs)[training_rows]
            intercept = blending.fit_intercept(raw, target[training_rows])
            blend, blend_raw = replace(blend, intercept=intercept), blend_raw + intercept
        predictions[name] = inverse_link(blend_raw)
        rule = self.metric.fit_decision_rule(target[blend_rows], predictions[name][blend_rows])

        def compute_score(model: str, scored_rows: Array) -> float:
            scored_predictions = predictions[model][scored_rows]
            return self.metric.compute_score(target[scored_rows], scored_predictions, rule)

        subset_note = self._describe_row_subset(rows, rule)
        leaderboard = [
            LeaderboardRow(
                model=candidate.name,
                layer=number,
                source=candidate.source,
                family=candidate.config.family,
                repeats=candidate.repeat_count,
                score=compute_score(candidate.name, rows) if candidate in completed else None,
                fit_seconds=candidate.fit_seconds,
                note=candidate.note or (subset_note if candidate in completed else ""),
                config=describe_config(candidate.config, candidate.step_count),
            )
            for candidate in candidates
        ]
        score = compute_score(name, blend_rows)
        leaderboard.append(LeaderboardRow(model=name, layer=number, score=score, note=blend_note))
        bags = {candidate.name: candidate.build_bag() for candidate in completed}
        return FittedLayer(
            layer=Layer(name, bags, blend, is_base=number == 1),
            decision_rule=rule,
            oof_predictions=predictions,
            blend_raw=blend_raw,
            input_raws=[inputs[input_name] for input_name in blend.names],
            leaderboard=leaderboard,
            replay_config=_build_replay_config(blend, completed),
            fold_count=self.cv_plan.fold_count,
        )

    @property
    def _lower_name(self) -> str:
        return format_blend_name(self.cv_plan.layer_number - 1)

    def _fit_blend(
        self, completed: list[Candidate], inputs: dict[str, Array], rows: Array
    ) -> tuple[Blend, Array, str]:
        """Return the blend, its OOF raw predictions for all rows, and its leaderboard note.

        Pinned weights apply if all of their models finished training. Otherwise the weights are
        fitted on `rows`, and discarded unless they beat the lower blend. A candidate with a
        guaranteed weight, which it gets regardless of its score, is then mixed into the result; a
        time-series model only if the fitted weights use it.
        """
        target = self.cv_plan.dataset.target[rows]
        lower_name = self._lower_name
        note = ""
        if self.pinned_weights:
            names = {c.recipe_name: c.name for c in completed} | {"blend": lower_name}
            is_undertrained = any(candidate.hit_time_limit for candidate in completed)
            if self.pinned_weights.keys() <= names.keys() and not is_undertrained:
                weights = {names[key]: weight for key, weight in self.pinned_weights.items()}
                blend = blending.create_blend(weights, self.cv_plan.prior)
                return blend, blend.predict_raw(inputs), "" if completed else f"reuses {lower_name}"
            note = "weights were refitted, since a model of the recipe did not finish training"
        validated = {name: raw[rows] for name, raw in inputs.items()}
        blend, cross_fitted = blending.fit_blend(
            validated,
            target,
            self.metric,
            self.cv_plan.seed,
            may_tune_metric=self.may_tune_metric,
            prior=self.cv_plan.prior,
            default_raw=validated.get(lower_name),
        )
        raw = blend.predict_raw(inputs)
        raw[rows] = cross_fitted
        lower = inputs.get(lower_name)
        if lower is not None and not (completed and self._beats_lower_blend(raw, lower, rows)):
            blend = blending.create_blend({lower_name: 1.0}, blend.prior)
            raw = lower
            where = "" if target.times is None else " in every period"
            note = f"reuses {lower_name}, since this layer did not clearly improve on it{where}"
        eligible = (c for c in completed if c.name in blend.names or not c.config.time_series_only)
        if guaranteed := next((c for c in eligible if c.guaranteed_weight), None):
            weight = guaranteed.guaranteed_weight
            blend = blending.add_guaranteed_weight(blend, guaranteed.name, weight)
            raw = (1 - weight) * raw + weight * inputs[guaranteed.name]
            note = f"gives {guaranteed.name} a fixed weight, which tends to help on new data"
        return blend, raw, note

    def _beats_lower_blend(self, raw: Array, lower: Array, rows: Array) -> bool:
        """Return whether `raw` clearly beats the lower blend, and loses in no time-series fold.

        Its metric must be better on `rows`. Every period must agree, since a gain from one period's
        drift does not carry to the next.
        """
        target = self.cv_plan.dataset.target

        def compute_gain(subset: Array) -> float:
            """Return the reduction in error, or NaN if the metric is undefined on these rows."""
            return blending.compute_gain(raw[subset], lower[subset], target[subset], self.metric)

        comparison = (raw[rows], lower[rows], target[rows])
        if self.needs_significance and not blending.is_significantly_better(*comparison):
            return False
        periods = [] if target.times is None else [s.validation for s in self.cv_plan.splits]
        return compute_gain(rows) > 0 and not any(compute_gain(period) < 0 for period in periods)

    def _describe_row_subset(self, rows: Array, rule: DecisionRule) -> str:
        """Return a note with the lower blend's score on `rows`, if they are fewer than its own."""
        dataset = self.cv_plan.dataset
        lower = dataset.matrix.lower_blend
        if lower is None or len(rows) == np.count_nonzero(dataset.is_usable & dataset.is_scored):
            return ""
        target = dataset.target[rows]
        score = self.metric.compute_score(target, target.problem.inverse_link(lower[rows]), rule)
        return f"scored on fewer rows, on which {self._lower_name} scores {score:.5g}"


def finalize_extra_layer(
    scheduler: FoldScheduler, candidates: list[Candidate], name: str
) -> FittedLayer:
    """Blend a layer that follows the stack, by its loss and without a significance test."""
    finalizer = LayerFinalizer(
        scheduler.cv_plan,
        scheduler.metric,
        pinned_weights=None,
        may_tune_metric=False,
        needs_significance=False,
    )
    return finalizer.finalize(candidates, name)


def refit_on_all_rows(
    fitted: FittedLayer, candidates: list[Candidate], scheduler: FoldScheduler
) -> FittedLayer:
    """Replace each bag in the blend with one model that is trained on all rows.

    A bag keeps its fold models, with a warning, if the refit fails or gets through less than half
    of the training steps that cross-validation chose.

    Args:
        fitted: The blended layer.
        candidates: The cross-validation results from which its bags were built.
        scheduler: Provides the worker pool, the deadline and the progress log.

    Returns:
        A copy of `fitted` with the new bags. Its scores and blend weights are unchanged.
    """
    blended = [candidate for candidate in candidates if candidate.name in fitted.layer.blend.names]
    if not blended:
        return fitted
    executor = scheduler.executor
    deadline = scheduler.stop_deadline
    scheduler.progress.set_stage(f"refitting {fitted.layer.name} on all rows")
    round_count = math.ceil(len(blended) / executor.worker_count)
    min_seconds = _REFIT_TIME_FRACTION * deadline.remaining_seconds / round_count
    for candidate in sorted(blended, key=lambda candidate: -candidate.fold_seconds):
        executor.submit_task(candidate, partial(candidate.create_refit_task, min_seconds))
    bags = dict(fitted.layer.bags)
    for candidate, result in (executor.wait_for_result(deadline) for _ in blended):
        name, step_count = candidate.name, candidate.step_count
        if isinstance(result, FoldResult) and 2 * result.history[-1].step_count >= step_count:
            bags[name] = Bag((result.build_model(step_count),), bags[name].uses_voting)
        elif not deadline.was_interrupted:
            reason = (isinstance(result, TaskFailure) and result.message) or "it needs more time"
            warning = f"{name} keeps its fold models, and was not refitted on all rows: {reason}."
            scheduler.progress.log_warning(warning)
    return replace(fitted, layer=replace(fitted.layer, bags=bags))


def _build_replay_config(blend: Blend, candidates: list[Candidate]) -> LayerConfig:
    """Return a configuration that fixes the blend's models, steps, repeats and weights.

    `least_weight`, the guaranteed weight, is cleared because the pinned weights include it.
    """
    portfolio, recipe_names = {}, {}
    for candidate in (candidate for candidate in candidates if candidate.name in blend.names):
        repeat_count = max(1, candidate.repeat_count)
        changes = {"steps": candidate.step_count, "repeats": repeat_count, "least_weight": 0.0}
        changes["time_series_only"] = False  # the weights need this model with any splits
        portfolio[candidate.recipe_name] = candidate.config.model_copy(update=changes)
        recipe_names[candidate.name] = candidate.recipe_name
    # The one input that is not a candidate is the lower blend.
    normalized = blend.weights_by_name.items()
    weights = {recipe_names.get(name, "blend"): blend.scale * weight for name, weight in normalized}
    return LayerConfig(portfolio=portfolio, weights=weights)
