"""An adapter that turns a plain `function(y_true, y_pred)` into a `Metric`.

Unlike a scorer, a plain function declares neither its direction nor its input, so it is *probed*:
called on seeded synthetic predictions of known quality. In classification the probe labels are
synthetic too, so that the result is the same for the training table and for every test table.

A *class code* is the index of a class; for a binary label, code 1 is the positive class.
*Class values* are what the function receives for each class code: the original labels, or integers.
"""

import inspect
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal, TypeGuard

import numpy as np
from sklearn.metrics import make_scorer

from autostack.core import Array, Problem, Target
from autostack.data import LabelCodec
from autostack.errors import InputError
from autostack.metrics import sklearn_adapter
from autostack.metrics.base import DecisionRule, Metric
from autostack.metrics.unseen_classes import ExtendedTarget

type Function = Callable[..., float]

_PROBE_ROWS = 1_000
_MAKE_SCORER_HINT = (
    "State its direction and input with sklearn.metrics.make_scorer(function, "
    "greater_is_better=..., response_method='predict' or 'predict_proba')."
)


def is_plain_function(source: object) -> TypeGuard[Function]:
    """Tell a `function(y_true, y_pred)` from a name or a `scorer(estimator, X, y)`.

    Args:
        source: The user's `metric` argument.

    Returns:
        True if `source` is a callable whose signature is not that of a scorer.
    """
    parameters = [
        parameter
        for parameter in _get_parameters(source).values()
        if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and parameter.name != "sample_weight"
    ]
    if len(parameters) < 3:
        return len(parameters) == 2
    first, _, third, *_ = parameters
    is_third_label = third.default is third.empty or third.name in ("y", "y_true")
    return first.name in ("y", "y_true") or not is_third_label


def inspect_function(function: Function) -> sklearn_adapter.ScorerInfo:
    """Read the properties that follow from a function's name, module and bound keywords.

    Args:
        function: A plain function, or a `functools.partial` of one.

    Returns:
        The properties of the equivalent scorer.
    """
    keywords = getattr(function, "keywords", {})
    scorer = make_scorer(getattr(function, "func", function), **keywords)
    return sklearn_adapter.inspect_scorer(scorer)


def wrap_function(function: Function, label: LabelCodec, target: Target) -> Metric:
    """Wrap a plain function as a metric that preserves the function's sign.

    Args:
        function: A plain function, or a `functools.partial` of one.
        label: The label's problem type and classes.
        target: The labels and sample weights that will be scored.

    Returns:
        The metric, with the detected direction and input.

    Raises:
        InputError: The function cannot score this label, it does not accept the sample weights of
            `target`, or its direction or input is ambiguous.
    """
    info = inspect_function(function)
    info.check_problem(label.problem)
    if np.ptp(target.sample_weights) and "sample_weight" not in _get_parameters(function):
        raise InputError(
            f"metric {info.name!r} has no sample_weight parameter, so it would ignore the weight "
            "column. Add that parameter, or fit without weight."
        )
    probe = _create_probe_target(label, target)
    detected: dict[bool, tuple[Metric, _FunctionCall]] = {}  # by `takes_probabilities`
    failures = []
    for call in _list_calls(function, label, info):
        if call.takes_probabilities in detected:
            continue
        metric = Metric(info.name, (label.problem.type,), "higher", call)
        if label.problem.is_classification and not call.takes_probabilities:
            metric = replace(metric, decision_type="ranks" if info.is_ordinal else "classes")
        try:
            better = _detect_direction(metric, probe)
        except Exception as error:
            failures.append(f"{type(error).__name__}: {error}")
        else:
            detected[call.takes_probabilities] = replace(metric, better=better), call
    if not detected:
        causes = "; ".join(dict.fromkeys(cause.rstrip(".") for cause in failures))
        subject = f"metric {info.name!r} cannot score this {label.problem.type} label"
        raise InputError(f"{subject} ({causes}). {_MAKE_SCORER_HINT}")
    metric, call = detected[max(detected)]
    if len(detected) == 2 and label.problem.type == "binary":
        class_metric = detected[False][0]
        if class_metric.better != metric.better:
            cause = "has opposite directions for classes and for probabilities"
            raise InputError(f"metric {info.name!r} {cause}. {_MAKE_SCORER_HINT}")
        if _prefers_classes(metric):
            call = replace(call, takes_probabilities=False)
            metric = replace(class_metric, function=call)
    if isinstance(target, ExtendedTarget):
        metric = _extend_classes(metric, call, label, target)
    return info.finalize_metric(metric)


@dataclass(frozen=True, eq=False)
class _FunctionCall:
    """A `MetricFunction` that calls a plain function with one format of arguments.

    Attributes:
        function: The plain function.
        class_values: The value that stands for each class code. Shape (classes,).
        takes_probabilities: Whether `y_pred` is probabilities instead of classes or values.
        positive_value: If binary, the class value whose probability is `y_pred`.
    """

    function: Function
    class_values: Array
    takes_probabilities: bool = False
    positive_value: Any = 1

    def __call__(self, target: Target, predictions: Array) -> float:
        scorer = self._compute_score
        return sklearn_adapter.call_scorer(scorer, self.class_values, target, predictions)

    def _compute_score(
        self, estimator: Any, predictions: Array, labels: Array, **options: Array
    ) -> float:
        """Act as a scikit-learn scorer."""
        weight = _get_parameters(self.function).get("sample_weight")
        if weight and weight.default is weight.empty:
            options.setdefault("sample_weight", np.ones(len(labels)))
        if not self.takes_probabilities:
            return self.function(labels, estimator.predict(predictions), **options)
        probabilities = estimator.predict_proba(predictions)
        if predictions.shape[1] == 1:
            probabilities = probabilities[:, list(estimator.classes_).index(self.positive_value)]
        return self.function(labels, probabilities, **options)


def _get_parameters(function: Any) -> dict[str, inspect.Parameter]:
    """Return the parameters by name, or none if `function` has no signature."""
    try:
        return dict(inspect.signature(function).parameters)
    except TypeError, ValueError:
        return {}


def _list_calls(
    function: Function, label: LabelCodec, info: sklearn_adapter.ScorerInfo
) -> Iterator[_FunctionCall]:
    """List the formats of arguments to try. For each kind of input, the preferred one is first."""
    classes = np.array(label.get_classes_by_code())
    if not label.problem.is_classification:
        yield _FunctionCall(function, classes)
        return
    parameters = _get_parameters(function)
    is_text = classes.dtype.kind in "OSU"
    # Labels that are already 0 and 1 keep their meaning, whichever of them is the positive class.
    codes = classes.astype(int) if set(classes) == {0, 1} else np.arange(len(classes))
    for_classes = info.list_class_values(classes, codes)
    for_probabilities: list[tuple[Array, Any]] = [(classes, None), (codes, None)]
    if label.problem.type == "binary":
        # Arithmetic on other numbers, such as 1 and 2, would give a wrong score without an error.
        for_probabilities = [(codes, 1), (classes, classes[1])][: 1 + is_text]
        module = getattr(function, "func", function).__module__ or ""
        keywords = getattr(function, "keywords", {})
        if "pos_label" in keywords or ("pos_label" in parameters and module.startswith("sklearn.")):
            positive_value = keywords.get("pos_label", classes[1])
            function = partial(function, pos_label=positive_value)
            for_classes, for_probabilities = [classes], [(classes, positive_value)]
    prediction_name = list(parameters)[1]
    if prediction_name == "pred_decision":  # as in `hinge_loss`, which accepts any numbers
        raise InputError(f"metric takes decision values, which are undefined. {_MAKE_SCORER_HINT}")
    if not re.search("prob|score", prediction_name):
        yield from (_FunctionCall(function, values) for values in for_classes)
    for values, positive_value in for_probabilities:
        yield _FunctionCall(
            function, values, takes_probabilities=True, positive_value=positive_value
        )


def _create_probe_target(label: LabelCodec, target: Target) -> Target:
    """Return unweighted labels: every class equally often, or a sample of regression labels."""
    if label.problem.is_classification:
        row_count = max(_PROBE_ROWS, 4 * len(label.classes))
        return Target.from_values(label.problem, np.arange(row_count) % len(label.classes))
    values = np.resize(target.values[target.sample_stratified(_PROBE_ROWS)], _PROBE_ROWS)
    if not np.ptp(values):  # as in a test table with one row
        values = values + np.arange(_PROBE_ROWS) % 2
    return Target.from_values(target.problem, values)


def _detect_direction(metric: Metric, target: Target) -> Literal["higher", "lower"]:
    """Compare the scores of poor predictions with those of good ones, which err in 10 % of rows.

    The poor predictions are shuffled labels, only too high, or only too low. A signed bias improves
    in opposite directions for the last two, and an equality test scores all probabilities alike.
    Both raise a `ValueError`.
    """
    rng = np.random.default_rng(0)
    problem, labels = target.problem, target.values
    shuffled = rng.permutation(labels)
    is_wrong = rng.random(len(labels)) < 0.1
    noise = problem.inverse_link(rng.normal(size=(len(labels), problem.output_count)) * 2)

    def compute_score(values: Array) -> float:
        if not problem.is_classification:
            return metric.compute_score(target, values[:, None])
        one_hot = replace(target, values=values).encode_targets()
        return metric.compute_score(target, 0.6 * one_hot + 0.4 * noise)

    scores = []
    for poor in (shuffled, np.maximum(labels, shuffled), np.minimum(labels, shuffled)):
        wrong = poor if problem.is_classification else labels + 0.1 * (poor - labels)
        good = np.where(is_wrong, wrong, labels)
        scores.append((compute_score(good), compute_score(poor)))
    tolerance = 1e-9 * np.abs(scores)[np.isfinite(scores)].max(initial=0)
    is_higher = {good > poor for good, poor in scores if abs(good - poor) > tolerance}
    if len(is_higher) != 1:
        raise ValueError("good predictions score neither consistently higher nor lower than poor")
    return "higher" if is_higher.pop() else "lower"


def _prefers_classes(metric: Metric) -> bool:
    """Return whether a binary metric that accepts both probabilities and 0 or 1 means the latter.

    A proper scoring rule, such as the Brier score, is best for calibrated probabilities. Arithmetic
    on the confusion matrix, such as a cost, is better for thresholded ones.
    """
    calibrated = np.linspace(0.001, 0.999, _PROBE_ROWS)[:, None]
    labels = np.random.default_rng(0).binomial(1, calibrated[:, 0])
    target = Target.from_values(Problem("binary"), labels)
    compute_error = partial(metric.compute_error, target, rule=DecisionRule())
    with suppress(ArithmeticError, ValueError):  # such as the logarithm of 0
        rounded = calibrated.round()
        if compute_error(rounded) == compute_error(rounded.clip(0.004, 0.996)):
            return False  # it ranks or thresholds its input, so it expects probabilities
        errors = [compute_error(1.0 * (calibrated > level)) for level in np.arange(0.1, 1, 0.1)]
        return min(errors) < compute_error(calibrated)
    return False


def _extend_classes(
    metric: Metric, call: _FunctionCall, label: LabelCodec, target: ExtendedTarget
) -> Metric:
    """Adapt a metric to unseen classes. If it needs a binary label, they count as negatives."""
    has_labels = call.class_values.tolist() == list(label.get_classes_by_code())
    class_values = np.array(target.classes) if has_labels else np.arange(len(target.classes))
    extended = replace(metric, function=replace(call, class_values=class_values))
    if label.problem.type == "multiclass":
        return extended
    if has_labels and not call.takes_probabilities:
        with suppress(Exception):
            extended.function(target.to_multiclass(), target.indices_by_code[target.values.clip(0)])
            return replace(extended, problem_types=("binary", "multiclass"))
    return metric
