"""Evaluation on a labeled table: resolving the metric, reading the labels and computing scores.

A *fingerprint* is a hash of the training rows. It lets a predictor detect that it is being
evaluated on its own training table. The *standardized label* is a regression label scaled to mean 0
and variance 1. A `Target` holds labels, standardized or as class indices (negative for a class that
was not seen in training), with their sample weights. A `LabelCodec` holds the label column's name,
problem type and classes; its `encode` returns the indices of the labeled rows and their `Target`.
`match_columns` matches column names regardless of case and separators.
"""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target, hash_rows
from autostack.data import LabelCodec, match_columns, metadata_columns
from autostack.errors import InputError, logger
from autostack.metrics.base import DecisionRule, Metric, choose_min_prediction
from autostack.metrics.registry import METRICS, find_builtin_metric
from autostack.metrics.unseen_classes import ExtendedTarget

type MetricSource = str | Callable[..., float]


def is_classification_metric(source: MetricSource | None) -> bool | None:
    """Determine whether a metric implies classification or regression.

    Args:
        source: A built-in metric's name, a function, a scikit-learn scorer or its name, or None.

    Returns:
        True for classification, False for regression, and None if `source` implies neither.

    Raises:
        InputError: `source` is an unknown name.
    """
    if source is None:
        return None
    if metric := find_builtin_metric(source):
        return "regression" not in metric.problem_types
    from autostack.metrics.function_adapter import inspect_function, is_plain_function
    from autostack.metrics.sklearn_adapter import inspect_scorer

    info = inspect_function(source) if is_plain_function(source) else inspect_scorer(source)
    return info.is_classification


def resolve_metric(source: MetricSource | None, label: LabelCodec, target: Target) -> Metric:
    """Convert the user's `metric` argument to a `Metric` that is valid for the label.

    Args:
        source: A built-in metric's name, a `function(y_true, y_pred)`, or a scikit-learn scorer or
            its name. None means log loss for classification and RMSE for regression.
        label: The label's problem type and classes.
        target: Labels on which a function or a scorer is tested.

    Returns:
        The built-in metric, or the wrapped function or scorer.

    Raises:
        InputError: `source` is unknown, or is not defined for this label.
    """
    if source is None:
        source = "log_loss" if label.problem.is_classification else "rmse"
    if not (isinstance(source, str) or callable(source)):
        expected = "a function(y_true, y_pred), a name or a scikit-learn scorer"
        raise InputError(f"metric must be {expected}; got {source!r}.")
    metric = find_builtin_metric(source)
    # scikit-learn's function may support more problem types, as `average_precision_score` does.
    if not metric or (callable(source) and label.problem.type not in metric.problem_types):
        metric = _resolve_custom_metric(source, label, target)
    if label.problem.type not in metric.problem_types:
        expected = f"metric {metric.name!r} is for {' or '.join(metric.problem_types)} labels"
        raise InputError(f"{expected}, but {label.name!r} is {label.problem.type}.")
    if _lacks_class_order(metric, label):
        hint = "Use a numeric label or an ordered categorical."
        raise InputError(f"metric {metric.name!r} needs ordered classes. {hint}")
    return metric


def _resolve_custom_metric(source: MetricSource, label: LabelCodec, target: Target) -> Metric:
    """Wrap a function or a scorer, which is tested on predictions derived from the labels."""
    from autostack.metrics.function_adapter import is_plain_function, wrap_function
    from autostack.metrics.sklearn_adapter import wrap_scorer

    if not label.problem.is_classification:
        labels = target.restore_labels()
        if labels.min() >= 0 and labels.any():  # a deviance accepts 0 as a label only
            problem = replace(target.problem, min_prediction=choose_min_prediction(labels))
            target = replace(target, problem=problem)
    if is_plain_function(source):
        return wrap_function(source, label, target)
    if isinstance(target, ExtendedTarget):
        # With every class present, a scorer that supports only binary labels is sure to fail.
        all_classes = Target.from_values(target.extended_problem, target.indices_by_code.repeat(2))
        if label.problem.type == "multiclass":
            return wrap_scorer(source, all_classes, target.classes)
        with suppress(InputError):
            metric = wrap_scorer(source, all_classes, target.classes)
            return replace(metric, problem_types=("binary", "multiclass"))
        target = target.to_one_vs_rest()
    return wrap_scorer(source, target, label.get_classes_by_code())


def _lacks_class_order(metric: Metric, label: LabelCodec) -> bool:
    """Return whether `metric` needs ordered classes (type "ranks") and `label` has none."""
    return metric.decision_type == "ranks" and not label.has_order


def read_target(
    frame: pd.DataFrame, label: LabelCodec, weight_column: str | None, *, drop_unseen: bool = False
) -> tuple[pd.DataFrame, Target]:
    """Select the rows of an evaluation table that can be scored, and encode their labels.

    Rows with a missing label are dropped with a warning, and rows with a weight of 0 silently.

    Args:
        frame: A table that contains the label column.
        label: The label encoding that was fitted in training.
        weight_column: The name of the sample weight column. It is used if `frame` has it.
        drop_unseen: Whether to drop the rows of classes that were not seen in training.

    Returns:
        The selected rows of `frame`, and their labels and weights: an `ExtendedTarget` if some
        have an unseen class.

    Raises:
        InputError: The label column is absent, or has no label that can be scored.
    """
    frame = match_columns(frame, [label.name, weight_column] if weight_column else [label.name])
    if label.name not in frame:
        raise InputError(f"Scoring needs the label column {label.name!r}, which the table lacks.")
    rows, target = label.encode(frame[label.name])
    if not len(rows):
        raise InputError(f"Scoring needs labels, but all values of {label.name!r} are missing.")
    if len(rows) < len(frame):
        logger.warning("Scores exclude %d rows without a label.", len(frame) - len(rows))
    is_unseen = target.values < 0
    if label.problem.is_classification and is_unseen.any():
        texts = frame[label.name].iloc[rows[is_unseen]].astype(str).unique()[:10].tolist()
        if is_unseen.all():
            raise InputError(f"The labels {texts} are not among the classes {list(label.classes)}.")
        message = "%d rows have classes not seen in training, and %s: %s."
        effect = "are excluded" if drop_unseen else "count as errors"
        logger.warning(message, is_unseen.sum(), effect, texts)
        if drop_unseen:
            rows, target = rows[~is_unseen], target[~is_unseen]
    if weight_column and weight_column in frame:
        rows, target = apply_weight_column(frame[weight_column], rows, target)
    if label.problem.is_classification and (target.values < 0).any():
        target = ExtendedTarget.from_target(target, frame[label.name].iloc[rows], label)
    return frame.iloc[rows], target


def apply_weight_column(column: pd.Series, rows: Array, target: Target) -> tuple[Array, Target]:
    """Attach sample weights to the labels, and drop the rows whose weight is 0.

    Args:
        column: The weight column of the whole table.
        rows: The position in `column` of each row of `target`. Shape (rows,).
        target: The unweighted labels.

    Returns:
        The elements of `rows` that have a positive weight, and their weighted labels.

    Raises:
        InputError: `column` does not contain valid weights.
    """
    weights = metadata_columns.read_weights(column.iloc[rows])
    return rows[weights > 0], target[weights > 0].with_weights(weights[weights > 0])


def compute_scores(
    primary: Metric | None,
    label: LabelCodec,
    target: Target,
    predictions: Array,
    rule: DecisionRule,
) -> dict[str, float]:
    """Compute the metric `primary` and every built-in metric that applies to the label.

    Args:
        primary: The metric to list first, if any.
        label: The label's encoding, which determines whether the classes are ordered.
        target: The true labels and the sample weights.
        predictions: Probabilities or the standardized label. Shape (rows, outputs).
        rule: Maps probabilities to classes, for the metrics that score predicted classes.

    Returns:
        Scores by metric name. Undefined (NaN) scores are omitted, except that of `primary`.
        With a deviance as the training loss, `actual_to_expected` is the ratio of the totals.
    """
    scores = {primary.name: primary.compute_score(target, predictions, rule)} if primary else {}
    for metric in METRICS:
        applies = target.problem.type in metric.problem_types
        if applies and metric.name not in scores and not _lacks_class_order(metric, label):
            score = metric.compute_score(target, predictions, rule)
            if not np.isnan(score):
                scores[metric.name] = score
    if target.problem.tweedie_power:
        expected = target.sample_weights @ target.problem.restore_predictions(predictions)[:, 0]
        if expected > 0:
            actual = target.sample_weights @ target.restore_labels()
            scores["actual_to_expected"] = float(actual / expected)
    return scores


def compute_fingerprint(matrix: FeatureMatrix, target: Target, is_sample: bool = False) -> str:
    """Hash labeled rows, independently of their order and of the file format they came from.

    Args:
        matrix: The encoded features.
        target: The labels, which are rounded so that floating-point noise does not matter.
        is_sample: Whether the rows are a stratified sample of the training table.

    Returns:
        The hash in hexadecimal, followed for a sample by "/" and the row count.
    """
    labels = target.values.round(4)[:, None]
    # An odd multiplier is invertible modulo 2**64, so the product loses no bits of the row hash.
    checksum = int((hash_rows(matrix.values) * (hash_rows(labels) | np.uint64(1))).sum())
    return f"{checksum:x}/{len(matrix)}" if is_sample else f"{checksum:x}"


def matches_fingerprint(matrix: FeatureMatrix, target: Target, fingerprint: str) -> bool:
    """Check whether labeled rows are the table that a fingerprint was computed from.

    Args:
        matrix: The encoded features of the whole table.
        target: The labels of the whole table.
        fingerprint: A result of `compute_fingerprint`. If it is of a sample, the same
            deterministic sample is drawn again before the comparison.

    Returns:
        True if the fingerprints are equal.
    """
    if sample_size := fingerprint.partition("/")[2]:
        rows = target.sample_stratified(int(sample_size))
        matrix, target = matrix[rows], target[rows]
    return compute_fingerprint(matrix, target, is_sample=bool(sample_size)) == fingerprint
