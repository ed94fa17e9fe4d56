"""`Metric`, a scoring function with its training loss, and the `DecisionRule` that it tunes.

*Predictions* are probabilities or the standardized label, with shape (rows, outputs); only a
multiclass problem has more than one output. A *class code* is the index of a class; for a binary
label, code 1 is the positive class. A *decision rule* maps probabilities to class codes.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Literal

import numpy as np

from autostack.core import Array, Problem, ProblemType, Target, record
from autostack.errors import InputError
from autostack.metrics.unseen_classes import ExtendedTarget

type MetricFunction = Callable[[Target, Array], float]

_MAX_RULE_SEARCH_ROWS = 50_000
_MAX_PROBE_ROWS = 2_000
_ONE_VS_REST = ("roc_auc", "brier")  # their multiclass form is not comparable to the binary one
_MIN_DISPERSION = 1e-6


@record("decision_rule")
class DecisionRule:
    """A mapping from probabilities to class codes. The default predicts the most probable class.

    Attributes:
        threshold: Binary only. The minimum probability at which the positive class is predicted.
        class_weights: Multiclass only. Shape (classes,). Multiplies the probabilities before the
            argmax.
        rank_thresholds: Ordered multiclass only. Shape (classes - 1,). Ascending cut points on
            the expected class code (the probability-weighted mean code), used instead of the
            argmax.
    """

    threshold: float = 0.5
    class_weights: Array | None = None
    rank_thresholds: Array | None = None

    def predict_classes(self, predictions: Array) -> Array:
        """Predict a class for each row.

        Args:
            predictions: Probabilities. Shape (rows, classes), or (rows, 1) for a binary label.

        Returns:
            Class codes. Shape (rows,), intp.
        """
        if predictions.shape[1] == 1:
            return (predictions[:, 0] >= self.threshold).astype(np.intp)
        if self.rank_thresholds is not None:
            expected_codes = predictions @ np.arange(predictions.shape[1])
            return np.asarray(np.searchsorted(self.rank_thresholds, expected_codes))
        weights = 1 if self.class_weights is None else self.class_weights
        return np.asarray((predictions * weights).argmax(axis=1))


_DEFAULT_RULE = DecisionRule()


@dataclass(frozen=True)
class Metric:
    """An evaluation metric.

    Attributes:
        name: The name under which scores are reported.
        problem_types: The problem types for which the metric is defined.
        better: The direction of improvement: "higher" (accuracy) or "lower" (RMSE).
        function: Computes the score from the labels and the predictions or, if `decision_type` is
            set, from the labels and the predicted class codes.
        decision_type: None if the metric scores the predictions themselves (log loss, RMSE), so
            that it needs no decision rule. "classes" if it scores predicted classes (accuracy).
            "ranks" if it scores them as ordinal values, where predicting grade 1 for grade 5 is
            worse than predicting grade 4 (quadratic kappa).
        matches_loss: Whether the metric orders models exactly as the training loss does.
        is_logarithmic: Whether regression models are trained on `log1p(label)`.
        quantile: If set, regression models are trained on the pinball loss at this quantile
            instead of the squared error.
        is_relative: Whether the training loss of each row is divided by its absolute label.
        tweedie_power: If set, regression models are trained on the deviance of this power.
        threshold: If set, the binary decision threshold, which is then not tuned.
        surrogate: If set, the metric for which the decision rule is tuned, because this metric's
            optimum is degenerate: recall is highest if every row is predicted positive.
    """

    name: str
    problem_types: tuple[ProblemType, ...]
    better: Literal["higher", "lower"]
    function: MetricFunction
    _: KW_ONLY
    decision_type: Literal["classes", "ranks"] | None = None
    matches_loss: bool = False
    is_logarithmic: bool = False
    quantile: float | None = None
    is_relative: bool = False
    tweedie_power: float | None = None
    threshold: float | None = None
    surrogate: Metric | None = None

    @property
    def description(self) -> str:
        """The name, the direction and, in classification, the input, for the log."""
        scored = "classes" if self.decision_type else "probabilities"
        suffix = "" if "regression" in self.problem_types else f"; it scores {scored}"
        return f"{self.name} ({self.better} is better{suffix})"

    def configure_loss(self, target: Target, exposure: Array | None = None) -> Problem:
        """Configure a regression problem with the training loss that optimizes this metric.

        Args:
            target: The training labels.
            exposure: Shape (rows,), with a mean of 1. With it, the default loss is Poisson's.

        Returns:
            `target.problem` with this metric's loss options and the bounds on predictions. For a
            logarithmic metric, the label's mean and standard deviation are those of its logarithm.

        Raises:
            InputError: A label is 0 for a relative metric, or negative for a logarithmic one or a
                deviance; or there is an exposure, and the metric needs a loss without a log link.
        """
        labels = target.restore_labels()
        has_dedicated_loss = self.matches_loss or self.quantile or self.is_logarithmic
        if exposure is not None and has_dedicated_loss and not self.tweedie_power:
            hint = "Use 'poisson', 'gamma' or 'tweedie:1.5'."
            raise InputError(f"exposure needs a log link, which metric {self.name!r} lacks. {hint}")
        if self.tweedie_power or exposure is not None:
            return _configure_deviance(target, self.tweedie_power or 1.0, exposure)
        if self.is_relative and not labels.all():
            raise InputError(f"metric {self.name!r} divides by the label, but some labels are 0.")
        problem = replace(target.problem, quantile=self.quantile, is_relative=self.is_relative)
        problem = replace(problem, label_sign=int(labels.min() >= 0) - int(labels.max() <= 0))
        if problem.label_sign > 0 and self._is_undefined_at_zero(target):
            problem = replace(problem, min_prediction=choose_min_prediction(labels))
        if not self.is_logarithmic:
            return problem
        problem = replace(problem, label_mean=0.0, label_std=1.0, is_logarithmic=True)
        logs = problem.transform_labels(labels)
        return replace(problem, label_mean=float(logs.mean()), label_std=float(logs.std()))

    def _is_undefined_at_zero(self, target: Target) -> bool:
        """Return whether predicting 0 for one row, and the label for the others, has no score."""
        target = target[target.sample_stratified(_MAX_PROBE_ROWS)]
        predicted = target.restore_labels()
        predicted[predicted.argmin()] = 0
        predictions = target.problem.transform_labels(predicted)[:, None]
        return not np.isfinite(self.compute_score(target, predictions))

    def check_defined(self, target: Target) -> None:
        """Check before training that the metric can score these labels.

        Args:
            target: The labels of the validation rows.

        Raises:
            InputError: The score is NaN or infinite for both good and random predictions.
        """
        sample = target[target.sample_stratified(_MAX_PROBE_ROWS)]
        labels = sample.encode_targets()
        noise = sample.problem.inverse_link(np.random.default_rng(0).normal(size=labels.shape))
        for noise_weight in (0.1, 1):
            score = self.compute_score(sample, (1 - noise_weight) * labels + noise_weight * noise)
            if np.isfinite(score):
                return
        cause = "" if np.ptp(target.values) else ", which all have the same label"
        raise InputError(
            f"metric {self.name!r} is {score} on the {len(target):,} validation rows{cause}. "
            "Choose another metric, or splits on which it is defined."
        )

    def compute_score(
        self, target: Target, predictions: Array, rule: DecisionRule = _DEFAULT_RULE
    ) -> float:
        """Compute the value of the metric.

        Args:
            target: The true labels and the sample weights.
            predictions: Shape (rows, outputs).
            rule: Maps probabilities to classes. It is used only if `decision_type` is set.

        Returns:
            The score, or NaN if it is undefined for these labels.
        """
        target, predictions = target.to_totals(), target.convert_to_totals(predictions)
        predicted = rule.predict_classes(predictions) if self.decision_type else predictions
        if not isinstance(target, ExtendedTarget):
            return self.function(target, predicted)
        if self.decision_type == "ranks" and not target.has_order:
            return np.nan
        is_one_vs_rest = "multiclass" not in self.problem_types or self.name in _ONE_VS_REST
        if target.problem.type == "binary" and is_one_vs_rest:
            return self.function(target.to_one_vs_rest(), predicted)
        return self.function(target.to_multiclass(), target.extend_predictions(predicted))

    def compute_error(self, target: Target, predictions: Array, rule: DecisionRule) -> float:
        """Compute the score as a value to minimize.

        Args:
            target: The true labels and the sample weights.
            predictions: Shape (rows, outputs).
            rule: Maps probabilities to classes. It is used only if `decision_type` is set.

        Returns:
            The score, negated if higher is better, or infinity if it is undefined.
        """
        score = self.compute_score(target, predictions, rule)
        return np.inf if np.isnan(score) else score if self.better == "lower" else -score

    def fit_decision_rule(self, target: Target, predictions: Array) -> DecisionRule:
        """Select the decision rule with the best score, by grid search on a stratified sample.

        Args:
            target: The true labels and the sample weights.
            predictions: Shape (rows, outputs).

        Returns:
            The best rule, or the default rule if the metric does not score predicted classes.
            If `threshold` is set, the rule with that threshold.
        """
        if self.threshold is not None:
            return DecisionRule(self.threshold)
        if not self.decision_type:
            return _DEFAULT_RULE
        if self.surrogate:
            return self.surrogate.fit_decision_rule(target, predictions)
        rows = target.sample_stratified(_MAX_RULE_SEARCH_ROWS)
        target, predictions = target[rows], predictions[rows]
        rules = _list_rules(target, predictions, is_ordered=self.decision_type == "ranks")
        return min(rules, key=lambda rule: self.compute_error(target, predictions, rule))

    def compute_min_error(self, target: Target, predictions: Array) -> float:
        """Compute the error under the decision rule that is best for these predictions.

        Args:
            target: The true labels and the sample weights.
            predictions: Shape (rows, outputs).

        Returns:
            The result of `compute_error` with the rule from `fit_decision_rule`; that of
            `surrogate` if it is set.
        """
        rule = self.fit_decision_rule(target, predictions)
        return (self.surrogate or self).compute_error(target, predictions, rule)


def _configure_deviance(target: Target, power: float, exposure: Array | None) -> Problem:
    """Return the problem that scales the label to a mean of 1, and minimizes its deviance."""
    labels = target.restore_labels()
    if labels.min() < 0 or (power == 2 and not labels.all()):
        requirement = "above 0; 'tweedie:1.5' allows 0" if power == 2 else "of 0 or more"
        name = {1.0: "Poisson", 2.0: "gamma"}.get(power, "Tweedie")
        raise InputError(
            f"A label is {labels.min():g}, but the {name} loss needs labels {requirement}."
        )
    mean = float(np.average(labels, weights=target.sample_weights))
    exposure = np.ones(len(labels)) if exposure is None else exposure
    squares = (labels / mean - exposure) ** 2
    dispersion = target.sample_weights @ squares / (target.sample_weights @ exposure**power)
    return Problem(
        "regression",
        label_std=mean,
        label_sign=1,
        tweedie_power=power,
        dispersion=max(float(dispersion), _MIN_DISPERSION),
    )


def choose_min_prediction(labels: Array) -> float:
    """Choose a positive lower bound on predictions, for a metric that is undefined at 0.

    A deviance diverges as the prediction approaches 0, so the bound is small but not negligible.

    Args:
        labels: Labels in their original unit, of which at least one is positive. Shape (rows,).

    Returns:
        1 % of the mean positive label or, if lower, their 5th percentile, to 1 significant digit.
    """
    positive = labels[labels > 0]
    return float(f"{min(0.01 * positive.mean(), np.quantile(positive, 0.05)):.1g}")


def _list_rules(target: Target, predictions: Array, is_ordered: bool) -> list[DecisionRule]:
    """List the decision rules for a grid search.

    Each kind of rule has one free parameter, so selecting the best rule overfits very little. The
    parameter is the threshold if binary. Otherwise it is the power of the inverse class frequency
    that weights each class (0 suits accuracy, and 1 balanced accuracy), or the scale of the cut
    points. The grid sizes and ranges are empirical.

    Args:
        target: The true labels. Their prior is the smoothed frequency of each class or, if binary,
            of the positive class alone (`prior[0]`).
        predictions: Probabilities. Shape (rows, classes), or (rows, 1) for a binary label.
        is_ordered: Whether to include rules that threshold the expected class code.

    Returns:
        The rules. The default rule is first, so that it wins ties.
    """
    prior = target.compute_prior()
    if target.problem.type == "binary":
        # Half of the thresholds cover the tail of the minority class, up to 3 times its frequency.
        uniform_levels = np.linspace(0, 1, 26)[1:-1]
        tail_levels = uniform_levels * min(1, 3 * min(prior[0], 1 - prior[0]))
        quantile_levels = np.r_[uniform_levels, 1 - tail_levels if prior[0] < 0.5 else tail_levels]
        thresholds = [0.5, prior[0], *np.quantile(predictions, quantile_levels)]
        return [DecisionRule(float(threshold)) for threshold in thresholds]
    rules = [DecisionRule(class_weights=prior**-power) for power in (0.25, 0.5, 0.75, 1)]
    if is_ordered:
        # Expected codes shrink toward the mean code, so shrink the midpoints between codes too.
        mean_code = prior @ np.arange(len(prior))
        midpoint_offsets = np.arange(len(prior) - 1) + 0.5 - mean_code
        for scale in np.linspace(1, 0.3, 15):
            rules.append(DecisionRule(rank_thresholds=mean_code + midpoint_offsets * scale))
    return [DecisionRule(), *rules]
