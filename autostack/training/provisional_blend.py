"""The blend that a layer's search refits as results arrive, and by which it allocates its time.

A *candidate* is one model configuration that is being cross-validated; it is *complete* when it has
all folds of the first repeat. The *blend* is the weighted average of the candidates' out-of-fold
*raw predictions*, which are log-odds or the standardized label.
"""

import math
from collections.abc import Mapping

from autostack.core import Array
from autostack.models.stack import format_blend_name
from autostack.training import blending
from autostack.training.bagging import Candidate, Weights
from autostack.training.scheduler import FoldScheduler

_MAX_CROSS_FIT_ROWS = 20_000  # with more, the weights hardly overfit the rows


class ProvisionalBlend:
    """The current blend of one layer. It is not refitted or scored after the layer's deadline.

    Args:
        scheduler: Holds the layer's data, splits, metric, deadline and progress log.
        pinned_weights: The weights that the recipe fixes, by configuration name; or None.

    Attributes:
        weights: Each candidate's weight, if it has any.
        loss: The log loss or regression loss when all of its candidates were last complete.
        diversity_gain: Its relative loss reduction over the weighted mean loss of its inputs.
    """

    def __init__(
        self, scheduler: FoldScheduler, pinned_weights: Mapping[str, float] | None
    ) -> None:
        self.weights: Weights = {}
        self.loss = math.inf
        self.diversity_gain = 0.0
        self._scheduler = scheduler
        self._cv_plan = scheduler.cv_plan
        self._pinned_weights = pinned_weights

    def refit(self, candidates: list[Candidate]) -> None:
        """Fit the weights on the folds that all of `candidates` have.

        Above layer 1, the previous layer's blend is one more input. Pinned weights need no fit.
        """
        by_name = {candidate.name: candidate for candidate in candidates if candidate.may_blend}
        if not (by_name and self._scheduler.start_deadline.remaining_seconds):
            return
        candidates = list(by_name.values())
        if self._pinned_weights:
            self.weights = {c: self._pinned_weights.get(c.recipe_name, 0.0) for c in candidates}
            return
        rows = self._cv_plan.get_validated_rows(min(len(c.fold_results) for c in candidates))
        target = self._cv_plan.dataset.target[rows]
        inputs = {name: candidate.compute_oof_raw(rows) for name, candidate in by_name.items()}
        if (lower_blend := self._cv_plan.dataset.matrix.lower_blend) is not None:
            inputs[format_blend_name(self._cv_plan.layer_number - 1)] = lower_blend[rows]
        blend = blending.fit_loss_blend(inputs, target, self._cv_plan.prior)
        weights = blend.weights_by_name
        self.weights = {by_name[name]: weights[name] for name in weights if name in by_name}
        self.diversity_gain = blending.compute_diversity_gain(blend, inputs, target)
        if all(candidate.repeat_count for candidate in candidates):
            self.loss = target.compute_loss(target.problem.inverse_link(blend.predict_raw(inputs)))

    def record_score(self, completed: list[Candidate]) -> None:
        """Record the score that layer 1 would get if it ended with these complete candidates."""
        candidates = [candidate for candidate in completed if candidate.may_blend]
        is_learned = self._cv_plan.layer_number == 1 and not self._pinned_weights
        if is_learned and candidates and self._scheduler.start_deadline.remaining_seconds:
            metric = self._scheduler.metric
            target = self._cv_plan.dataset.target[self._cv_plan.validated_rows]
            predictions = target.problem.inverse_link(self._predict_raw(candidates))
            rule = metric.fit_decision_rule(target, predictions)
            score = metric.compute_score(target, predictions, rule)
            self._scheduler.progress.record_score(metric.name, score)

    def is_significantly_better(self, candidates: list[Candidate], others: list[Candidate]) -> bool:
        """Return whether the blend of complete `candidates` clearly beats that of `others`."""
        target = self._cv_plan.dataset.target[self._cv_plan.validated_rows]
        raw, reference = self._predict_raw(candidates), self._predict_raw(others)
        return blending.is_significantly_better(raw, reference, target)

    def _predict_raw(self, candidates: list[Candidate]) -> Array:
        """Blend complete candidates of layer 1, with cross-fitted weights unless rows are many.

        A time series always needs them, since weights from later periods hide the effect of drift.
        """
        rows, prior = self._cv_plan.validated_rows, self._cv_plan.prior
        target = self._cv_plan.dataset.target[rows]
        inputs = {candidate.name: candidate.compute_oof_raw(rows) for candidate in candidates}
        if len(rows) > _MAX_CROSS_FIT_ROWS and target.times is None:
            return blending.fit_loss_blend(inputs, target, prior).predict_raw(inputs)
        metric, seed = self._scheduler.metric, self._cv_plan.seed
        _, raw = blending.fit_blend(
            inputs,
            target,
            metric,
            seed,
            may_tune_metric=False,
            prior=prior,
            max_cross_fit_rows=_MAX_CROSS_FIT_ROWS,
        )
        return raw
