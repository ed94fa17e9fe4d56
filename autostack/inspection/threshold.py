"""The decision threshold of a binary predictor: selecting it, and updating the scores for it.

A predictor that was saved without `full=True` has no out-of-fold (OOF) predictions, but has their
histogram, which gives the exact confusion matrix at each of its bin edges.
"""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from autostack.core import Array, Target, get_strided_rows
from autostack.core.validation import is_number
from autostack.errors import InputError
from autostack.inspection.evaluator import Evaluator, LabeledRows
from autostack.metrics import METRICS, DecisionRule, Metric, compute_scores
from autostack.models.diagnostics import Diagnostics
from autostack.models.leaderboard import rescore_rows
from autostack.models.probability_histogram import ProbabilityHistogram
from autostack.models.state import PredictorState

_COST_KEYS = ("false_positive", "false_negative")
_MAX_SCORED_THRESHOLDS = 500  # each takes one pass over the rows
_GOAL_NAMES = "min_precision, min_recall and costs"


@dataclass(frozen=True, kw_only=True)
class ThresholdGoal:
    """The validated keywords of `Predictor.tune_threshold`, of which at most one is set."""

    min_precision: float | None
    min_recall: float | None
    costs: Mapping[str, float] | None

    def __post_init__(self) -> None:
        arguments = {name: value for name, value in vars(self).items() if value is not None}
        if len(arguments) > 1:
            raise InputError(f"Pass at most one of {_GOAL_NAMES}; got {arguments}.")
        for name in arguments.keys() - {"costs"}:
            _check_probability(name, arguments[name])
        if (costs := self.costs) is not None and not (
            isinstance(costs, Mapping)
            and costs.keys() == set(_COST_KEYS)
            and all(is_number(cost) and 0 < cost < math.inf for cost in costs.values())
        ):
            expected = "two positive numbers, as in {'false_positive': 1, 'false_negative': 5}"
            raise InputError(f"costs must be {expected}; got {costs!r}.")

    def select_threshold(self, histogram: ProbabilityHistogram) -> float | None:
        """Return the best of `histogram.thresholds`, or None if no keyword is set."""
        rates = histogram.compute_rates()
        precision, recall = np.nan_to_num(rates["precision"]), rates["recall"]
        if self.costs is not None:
            false_positives, true_positives = histogram.positive_counts.T
            errors = np.c_[false_positives, true_positives[0] - true_positives]
            index = np.argmin(errors @ [self.costs[key] for key in _COST_KEYS])
        elif self.min_recall is not None:
            index = np.lexsort((recall, precision, recall >= self.min_recall))[-1]
        elif self.min_precision is not None:
            index = np.lexsort((precision, recall, precision >= self.min_precision))[-1]
            if precision[index] < self.min_precision:
                index = precision.argmax()
                reachable = math.floor(precision[index] * 1e4) / 1e4  # rounding up would exceed it
                raise InputError(
                    f"No threshold reaches min_precision={self.min_precision}. The highest "
                    f"precision is {reachable:g}, at a recall of {recall[index]:.4g}."
                )
        else:
            return None
        return float(histogram.thresholds[index])


def find_threshold(evaluator: Evaluator, labeled: LabeledRows | None, goal: ThresholdGoal) -> float:
    """Select the threshold that `Predictor.tune_threshold` sets.

    Args:
        evaluator: The fitted predictor and its metric.
        labeled: The rows to tune on. None, or the training table, selects the OOF predictions.
        goal: The constraint or the costs. If it has neither, the metric is optimized.

    Returns:
        The threshold.

    Raises:
        InputError: As in `Predictor.tune_threshold`.
    """
    state = evaluator.state
    _check_binary(state)
    summary = None
    if labeled and not labeled.is_training:
        target, predictions = labeled.target, state.predict(labeled.matrix)
    elif state.oof:
        target, predictions = state.oof.get_validated(state.stack.model_names[-1])
    elif summary := state.diagnostics.histogram:
        target, predictions = summary.to_weighted_rows()
    else:
        raise InputError(
            "This predictor was saved in format 1, which has no summary of the out-of-fold "
            "predictions. Pass labeled rows that were not used in training as `table`."
        )
    histogram = summary or ProbabilityHistogram.from_predictions(target, predictions)
    if not histogram.counts.any(axis=0).all():
        raise InputError("Tuning the threshold needs rows of both classes; got only one class.")
    if (threshold := goal.select_threshold(histogram)) is not None:
        return threshold
    if state.chooses_classes and (metric := evaluator.resolve_metric(None, target)):
        return _optimize_metric(metric.surrogate or metric, target, predictions, histogram)
    reason = "was not saved" if state.chooses_classes else "does not depend on the threshold"
    raise InputError(f"The fit's metric {state.metric} {reason}: pass one of {_GOAL_NAMES}.")


def _optimize_metric(
    metric: Metric, target: Target, predictions: Array, histogram: ProbabilityHistogram
) -> float:
    """Search the corners of the ROC curve. Any other threshold has a neighbor with fewer errors."""
    has_negatives, has_positives = histogram.counts.T > 0
    corners = histogram.thresholds[1:][has_negatives[:-1] & has_positives[1:]]
    corners = corners[get_strided_rows(len(corners), _MAX_SCORED_THRESHOLDS)]
    rules = map(DecisionRule, np.r_[corners, histogram.thresholds[[0, -1]]].tolist())
    return min(rules, key=lambda rule: metric.compute_error(target, predictions, rule)).threshold


def apply_threshold(evaluator: Evaluator, value: float) -> PredictorState:
    """Assign the decision threshold.

    Args:
        evaluator: The fitted predictor and its metric.
        value: The new threshold.

    Returns:
        The new state, whose recipe has the threshold. Results that depend on the threshold are
        recomputed if possible, and otherwise dropped.

    Raises:
        InputError: The label is not binary, or `value` is not in [0, 1].
    """
    state = evaluator.state
    _check_binary(state)
    rule = DecisionRule(_check_probability("threshold", value))
    if state.oof or rule.threshold != state.decision_rule.threshold:
        state = _rescore_state(evaluator, rule)
    recipe = json.loads(state.recipe_json) | {"threshold": rule.threshold}
    return replace(state, recipe_json=json.dumps(recipe))


def _rescore_state(evaluator: Evaluator, rule: DecisionRule) -> PredictorState:
    state = evaluator.state
    diagnostics, histogram = state.diagnostics, state.diagnostics.histogram
    scored_rows = primary = None
    if state.oof:
        scored_rows = state.oof.get_validated(state.stack.model_names[-1])
        diagnostics = Diagnostics.from_predictions(*scored_rows, rule)
    elif histogram and rule.threshold in histogram.thresholds:
        scored_rows = histogram.to_weighted_rows()
        confusion = Diagnostics.from_predictions(*scored_rows, rule).counts
        diagnostics = replace(diagnostics, counts=confusion, threshold=rule.threshold)
    # A metric without a `decision_type` scores probabilities, not predicted classes.
    unchanged = [metric.name for metric in METRICS if metric.decision_type is None]
    unchanged += [] if state.chooses_classes else [state.metric]
    scores = {name: old for name, old in state.training_scores.items() if name in unchanged}
    if scored_rows:
        primary = evaluator.resolve_metric(None, scored_rows[0]) if state.chooses_classes else None
        new_scores = compute_scores(primary, state.label, *scored_rows, rule)
        scores |= {name: new for name, new in new_scores.items() if name not in unchanged}
        scores = dict(sorted(scores.items(), key=lambda item: item[0] != state.metric))
    if state.chooses_classes:
        *rows, final_row = rescore_rows(state.leaderboard, state.oof, primary, rule)
        final_row = replace(final_row, score=scores.get(state.metric, np.nan))
        known_rows = state.stack.known_rows and replace(state.stack.known_rows, score=None)
        stack = replace(state.stack, known_rows=known_rows)
        history = state.score_history[-1:].copy()  # earlier scores cannot be recomputed
        history[:, 1] = final_row.score
        state = replace(state, leaderboard=(*rows, final_row), stack=stack, score_history=history)
    return replace(state, decision_rule=rule, training_scores=scores, diagnostics=diagnostics)


def _check_binary(state: PredictorState) -> None:
    if (problem_type := state.label.problem.type) != "binary":
        raise InputError(f"threshold needs a binary label; this label is {problem_type}.")


def _check_probability(name: str, value: object) -> float:
    if is_number(value) and 0 <= value <= 1:
        return float(value)
    raise InputError(f"{name} must be a number in [0, 1]; got {value!r}.")
