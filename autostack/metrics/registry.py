"""The built-in metrics, and their lookup by name or by an AutoGluon or scikit-learn alias.

A metric's options say how to train for it. `matches_loss`: it orders models as the training loss
does. `quantile`: train on the pinball loss. `is_logarithmic`: train on `log1p(label)`.
`tweedie_power`: train on that deviance, with a log link.
`is_relative`: divide each row's loss by its absolute label. `decision_type`: it scores predicted
classes, as unordered values ("classes") or as ordinal ones ("ranks"). `surrogate`: tune the
threshold for this other metric.
"""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from autostack.core import ProblemType, Target
from autostack.errors import InputError
from autostack.metrics import functions
from autostack.metrics.base import Metric, MetricFunction

_CLASSIFICATION: tuple[ProblemType, ...] = ("binary", "multiclass")


def _create_class_metric(name: str, formula: functions.ConfusionFormula, **fields: Any) -> Metric:
    """Create a higher-is-better metric that applies `formula` to the confusion matrix."""
    function = partial(functions.score_confusion_matrix, formula)
    metric = Metric(name, _CLASSIFICATION, "higher", function, decision_type="classes")
    return replace(metric, **fields)


def _create_f_score(name: str, beta: float, surrogate: Metric | None = None) -> Metric:
    """Create the F-beta score of a binary label."""
    formula = partial(functions.compute_f_score, beta=beta)
    return _create_class_metric(name, formula, problem_types=("binary",), surrogate=surrogate)


def _create_error_metric(name: str, function: MetricFunction, **loss_options: Any) -> Metric:
    """Create a lower-is-better regression metric that is also the training loss."""
    return Metric(name, ("regression",), "lower", function, matches_loss=True, **loss_options)


def _create_deviance(power: float) -> Metric:
    """Create the Tweedie deviance of a power in [1, 2]."""
    name = {1.0: "poisson", 2.0: "gamma"}.get(power, f"tweedie:{power}")
    function = partial(functions.compute_deviance, power=power)
    return _create_error_metric(name, function, tweedie_power=power)


# `evaluate` lists all of these that apply.
METRICS = (
    Metric("log_loss", _CLASSIFICATION, "lower", Target.compute_loss, matches_loss=True),
    Metric("roc_auc", _CLASSIFICATION, "higher", functions.compute_roc_auc),
    Metric("average_precision", ("binary",), "higher", functions.compute_average_precision),
    Metric("brier", _CLASSIFICATION, "lower", functions.compute_brier_score),
    _create_class_metric("accuracy", functions.compute_accuracy),
    _create_class_metric("balanced_accuracy", functions.compute_balanced_accuracy),
    _create_f_score("precision", beta=0, surrogate=_create_f_score("f0.5", beta=0.5)),
    _create_f_score("recall", beta=np.inf, surrogate=_create_f_score("f2", beta=2)),
    _create_f_score("f1", beta=1),
    _create_class_metric("f1_macro", functions.compute_f1_macro),
    _create_class_metric("mcc", functions.compute_mcc),
    _create_class_metric("quadratic_kappa", functions.compute_kappa, decision_type="ranks"),
    _create_error_metric("rmse", functions.compute_rmse),
    _create_error_metric("mse", functions.compute_mse),
    _create_error_metric("mae", functions.compute_mae, quantile=0.5),
    _create_error_metric("rmsle", functions.compute_rmsle, is_logarithmic=True),
    _create_error_metric("mape", functions.compute_mape, quantile=0.5, is_relative=True),
    Metric("smape", ("regression",), "lower", functions.compute_smape, quantile=0.5),
    Metric("r2", ("regression",), "higher", functions.compute_r2, matches_loss=True),
    Metric("spearman", ("regression",), "higher", functions.compute_spearman),
)
_ALIASES = {
    "log_loss": ("neg_log_loss", "logloss", "nll"),
    "roc_auc": ("auc", "roc_auc_ovr", "roc_auc_ovr_macro"),
    "accuracy": ("acc",),
    "mcc": ("matthews_corrcoef",),
    "quadratic_kappa": ("qwk",),
    "rmse": ("root_mean_squared_error", "neg_root_mean_squared_error"),
    "mse": ("mean_squared_error", "neg_mean_squared_error"),
    "mae": ("mean_absolute_error", "neg_mean_absolute_error"),
    "rmsle": ("root_mean_squared_log_error", "neg_root_mean_squared_log_error"),
    "mape": ("mean_absolute_percentage_error", "neg_mean_absolute_percentage_error"),
    "r2": ("r2_score",),
    "spearman": ("spearmanr",),
}
# Calls of `sklearn.metrics` functions that equal a built-in metric but are not one of its aliases.
_NAMES_BY_SKLEARN_CALL = {
    "accuracy_score()": "accuracy",
    "average_precision_score()": "average_precision",
    "balanced_accuracy_score()": "balanced_accuracy",
    "brier_score_loss()": "brier",
    "cohen_kappa_score(weights=quadratic)": "quadratic_kappa",
    "f1_score()": "f1",
    "f1_score(average=macro)": "f1_macro",
    "precision_score()": "precision",
    "recall_score()": "recall",
    "roc_auc_score()": "roc_auc",
    "roc_auc_score(multi_class=ovr)": "roc_auc",
}
METRICS_BY_NAME = {
    name: metric
    for metric in (*METRICS, _create_deviance(1.0), _create_deviance(2.0))
    for name in (metric.name, *_ALIASES.get(metric.name, ()))
}


def find_builtin_metric(source: object) -> Metric | None:
    """Find the built-in metric that equals a `metric` argument.

    Args:
        source: A name, a function from `sklearn.metrics` or a `functools.partial` of one.

    Returns:
        The metric, or None if there is none or `source` is anything else.

    Raises:
        InputError: As for `get_builtin_metric`.
    """
    if isinstance(source, str):
        return get_builtin_metric(source)
    function, keywords = source, {}
    if isinstance(source, partial) and not source.args:
        function, keywords = source.func, source.keywords
    if not str(getattr(function, "__module__", "")).startswith("sklearn.metrics."):
        return None
    name = getattr(function, "__name__", "")  # a scorer has none
    if name == "mean_pinball_loss" and keywords.keys() == {"alpha"}:
        return get_builtin_metric(f"pinball:{keywords['alpha']}")
    arguments = ", ".join(f"{key}={value}" for key, value in keywords.items())
    alias = get_deviance_name(name, keywords) or ("" if keywords else name)
    return get_builtin_metric(_NAMES_BY_SKLEARN_CALL.get(f"{name}({arguments})", alias))


def get_builtin_metric(name: str) -> Metric | None:
    """Look up a built-in metric.

    Args:
        name: A name or an alias, in any case. The pinball loss takes its quantile after a colon,
            as in "pinball:0.9"; the default is 0.5. So does "tweedie" its power, by default 1.5.
            "map@k" takes a class count, as in "map@3".

    Returns:
        The metric, or None if no built-in metric has this name.

    Raises:
        InputError: The quantile, power or class count is invalid.
    """
    normalized = name.strip().lower()
    if normalized.startswith("map@"):
        suffix = normalized.removeprefix("map@")
        if not (suffix.isdecimal() and int(suffix)):
            raise InputError(f"metric {name!r} needs a positive integer after @, as in 'map@3'.")
        map_function = partial(functions.compute_map_at_k, k=int(suffix))
        return Metric(f"map@{int(suffix)}", _CLASSIFICATION, "higher", map_function)
    base_name, _, suffix = normalized.partition(":")
    if base_name in ("pinball", "pinball_loss", "mean_pinball_loss"):
        quantile = _parse_parameter(suffix, default=0.5)
        if not 0 < quantile < 1:
            raise InputError(
                f"metric {name!r} needs a quantile between 0 and 1, as in 'pinball:0.9'."
            )
        function = partial(functions.compute_pinball_loss, quantile=quantile)
        canonical_name = f"pinball:{np.format_float_positional(quantile)}"
        return _create_error_metric(canonical_name, function, quantile=quantile)
    if base_name == "tweedie":
        if not 1 <= (power := _parse_parameter(suffix, default=1.5)) <= 2:
            raise InputError(f"metric {name!r} needs a power between 1 and 2, as in 'tweedie:1.5'.")
        return _create_deviance(power)
    return METRICS_BY_NAME.get(normalized)


def get_deviance_name(function_name: str, keywords: Mapping[str, Any]) -> str:
    """Return the built-in deviance that a call of a `sklearn.metrics` function computes, or ""."""
    powers = {"mean_poisson_deviance": 1, "mean_gamma_deviance": 2}
    powers["mean_tweedie_deviance"] = keywords.get("power", 0)
    power = powers.get(function_name, 0)
    return f"tweedie:{power}" if 1 <= power <= 2 and keywords.keys() <= {"power"} else ""


def _parse_parameter(text: str, default: float) -> float:
    """Parse the number after a metric's colon; NaN if it is no number."""
    try:
        return float(text or default)
    except ValueError:
        return np.nan
