"""An adapter that turns any scikit-learn scorer into a `Metric`.

A scorer is called as `scorer(estimator, X, y)`, but the predictions already exist. The adapter
therefore passes them as `X`, together with a passthrough estimator that returns its input.
A *class code* is the index of a class; for a binary label, code 1 is the positive class.
`Target.values` holds class codes or standardized regression labels, which `restore_labels` converts
to their original unit.

`_LOSS_FIELDS` are the fields of `Metric` that select the training loss in regression: whether to
train on `log1p(label)`, the quantile of a pinball loss, whether to divide by the label, and the
power of a deviance.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.metrics import cohen_kappa_score, get_scorer, get_scorer_names

from autostack.core import Array, Problem, Target, expand_probabilities
from autostack.errors import InputError, suggest_name
from autostack.metrics.base import Metric, MetricFunction
from autostack.metrics.registry import METRICS_BY_NAME, get_builtin_metric, get_deviance_name

type Scorer = Callable[..., float]

_LOSS_FIELDS = ("is_logarithmic", "quantile", "is_relative", "tweedie_power")


class ScorerInfo(NamedTuple):
    """The properties of a scorer that can be read without calling it.

    Attributes:
        name: The name to report: the scorer's scikit-learn name, or "scorer:<function name>".
        is_classification: Whether the scorer is for classification. It is known for scikit-learn's
            metric functions and for any scorer of probabilities, and is otherwise None.
        is_ordinal: Whether the score depends on the order of the classes. This is assumed for
            every kappa except scikit-learn's unweighted one.
        loss_name: The name under which to look up a built-in metric with the same training loss.
        has_labels: Whether the function gets the keyword `labels`, which lists the classes.
    """

    name: str
    is_classification: bool | None
    is_ordinal: bool
    loss_name: str
    has_labels: bool

    def check_problem(self, problem: Problem) -> None:
        """Raise `InputError` if the scorer is for regression and `problem` is classification."""
        if problem.is_classification and self.is_classification is False:
            raise InputError(f"metric {self.name!r} is for regression, not a {problem.type} label.")

    def list_class_values(self, classes: Array, codes: Array) -> list[Array]:
        """List the values that may stand for the classes in a call, in order of preference.

        scikit-learn ranks classes by sorting them, which ignores the order of a categorical. An
        ordinal metric therefore prefers `codes`, unless the classes are ascending numbers or
        `labels` states their order.
        """
        is_ascending = classes.dtype.kind not in "OSU" and (classes[:-1] < classes[1:]).all()
        prefers_codes = self.is_ordinal and not (is_ascending or self.has_labels)
        return [codes, classes] if prefers_codes else [classes, codes]

    def finalize_metric(self, metric: Metric) -> Metric:
        """Return `metric` with the loss of `loss_name`, and NaN for rows that it rejects."""
        loss_source = get_builtin_metric(self.loss_name) or metric
        loss_options = {field: getattr(loss_source, field) for field in _LOSS_FIELDS}
        return replace(metric, function=partial(_score_or_nan, metric.function), **loss_options)


def inspect_scorer(source: str | Scorer) -> ScorerInfo:
    """Read the properties of a scorer from the private attributes that `make_scorer` sets.

    scikit-learn has no public API for them, so all access to them is confined to this function.

    Args:
        source: A scikit-learn scorer, its name, or a plain callable, which lacks the attributes.

    Returns:
        The scorer's properties.

    Raises:
        InputError: `source` is not a scorer's name. The message suggests the closest name of a
            scorer or a built-in metric.
    """
    if isinstance(source, str) and source not in get_scorer_names():
        hint = suggest_name(source, [*METRICS_BY_NAME, "pinball", "tweedie", *get_scorer_names()])
        raise InputError(f"Unknown metric {source!r}. {hint}")
    scorer = get_scorer(source) if isinstance(source, str) else source
    function = getattr(scorer, "_score_func", None)
    options = getattr(scorer, "_kwargs", {})
    is_classification = True if "proba" in str(getattr(scorer, "_response_method", "")) else None
    module = getattr(function, "__module__", None) or ""
    if module.startswith("sklearn."):
        is_classification = "regression" not in module
    function_name = getattr(function or scorer, "__name__", "custom")
    name = source if isinstance(source, str) else f"scorer:{function_name}"
    is_unweighted = function is cohen_kappa_score and not options.get("weights")
    pinball_name = f"pinball:{options.get('alpha', 0.5)}"
    builtin_names = {"mean_pinball_loss": pinball_name, "mean_squared_log_error": "rmsle"}
    loss_name = builtin_names.get(function_name, function_name) if function else ""
    loss_name = get_deviance_name(function_name, options) or loss_name
    is_ordinal = "kappa" in name and not is_unweighted
    has_labels = options.get("labels") is not None
    return ScorerInfo(name, is_classification, is_ordinal, loss_name, has_labels)


def wrap_scorer(source: str | Scorer, target: Target, classes: tuple[Any, ...]) -> Metric:
    """Wrap a scorer as a higher-is-better metric.

    The scorer is called on synthetic predictions, to find out whether it scores probabilities or
    predicted classes, and whether it accepts the original class values or only class codes. The
    synthetic probabilities are the mean of the one-hot labels and random probabilities. A scorer of
    classes gets the `decision_type` "classes", or "ranks" if their order matters.

    Args:
        source: A scikit-learn scorer or its name.
        target: The labels on which the scorer is tested.
        classes: The original class values in order of class code; empty for regression.

    Returns:
        The metric. If the scorer's function has a built-in equivalent, models are trained with
        the loss of that built-in metric.

    Raises:
        InputError: `source` is an unknown name, or the scorer cannot score this label.
    """
    info = inspect_scorer(source)
    problem = target.problem
    info.check_problem(problem)
    predictions = target.encode_targets()
    if classes:
        random_logits = np.random.default_rng(0).normal(size=predictions.shape)
        predictions = (problem.inverse_link(random_logits) + predictions) / 2
    # Class codes suit a scorer that takes 1 as the positive class, as every named scorer does.
    codes = np.arange(len(classes))
    is_named = isinstance(source, str)
    for class_values in [codes] if is_named else info.list_class_values(np.array(classes), codes):
        function = partial(call_scorer, get_scorer(source), class_values)
        metric = Metric(info.name, (problem.type,), "higher", function)
        try:
            try:
                metric.compute_score(target, predictions)
            except _ClassesRequiredError:
                metric = replace(metric, decision_type="ranks" if info.is_ordinal else "classes")
                metric.compute_score(target, predictions)
        except Exception as error:
            failure = error
        else:
            return info.finalize_metric(metric)
    raise InputError(f"metric {info.name!r} cannot score this {problem.type} label: {failure}")


def _score_or_nan(function: MetricFunction, target: Target, predictions: Array) -> float:
    """Return NaN if the scorer rejects these rows, as it may for a fold that lacks a rare class."""
    try:
        return function(target, predictions)
    except ValueError:
        return np.nan


def call_scorer(scorer: Scorer, classes: Array, target: Target, predictions: Array) -> float:
    """Call a scorer on existing predictions, with the sample weights unless they are all equal.

    Args:
        scorer: Takes an estimator, its input and the labels.
        classes: The value of each class code. Shape (classes,).
        target: The true labels and the sample weights.
        predictions: Shape (rows, outputs), or predicted class codes of shape (rows,).

    Returns:
        The score.
    """
    options = {} if np.ptp(target.sample_weights) == 0 else {"sample_weight": target.sample_weights}
    # The threshold search tries degenerate thresholds, about which scorers warn.
    with warnings.catch_warnings(action="ignore"):
        if target.problem.is_classification:
            classifier = _PassthroughClassifier(classes)
            return float(scorer(classifier, predictions, classes[target.values], **options))
        predicted = target.problem.restore_predictions(predictions[:, 0])
        labels = target.restore_labels()
        # Standardization leaves rounding errors, which would fail an equality test on integers.
        labels = labels.round() if np.allclose(labels, labels.round(), 1e-12, 1e-12) else labels
        return float(scorer(_PassthroughRegressor(), predicted, labels, **options))


class _PassthroughRegressor(RegressorMixin, BaseEstimator):  # type: ignore[misc]
    def predict(self, predictions: Array) -> Array:
        """Return `predictions` unchanged."""
        return predictions


class _PassthroughClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Converts predictions from class code order (`classes`) to sorted order (`classes_`)."""

    def __init__(self, classes: Array) -> None:
        self.classes = classes
        self.classes_ = np.sort(classes)

    def predict(self, codes: Array) -> Array:
        """Return the class value of each code, or raise if `codes` is a matrix of probabilities."""
        if codes.ndim > 1:
            raise _ClassesRequiredError
        return np.asarray(self.classes[codes])

    def predict_proba(self, predictions: Array) -> Array:
        """Return normalized float64 probabilities, with a column for each of `classes_`."""
        probabilities = expand_probabilities(predictions.astype(float))
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        return probabilities[:, np.argsort(self.classes)]


class _ClassesRequiredError(Exception):
    """The scorer called `predict`, so it needs predicted classes instead of probabilities."""
