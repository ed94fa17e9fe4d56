"""The scores of a fitted predictor's models, on a labeled table or out of fold (OOF).

The models were trained on the labels of the training table, so that table is scored by its OOF
predictions. `state.oof` is None after loading a file that was saved without `full=True`.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target
from autostack.data import find_column
from autostack.errors import InputError, logger, suggest_name
from autostack.inspection.column_values import read_column
from autostack.metrics import Metric, MetricSource, evaluation, find_builtin_metric
from autostack.metrics.functions import compute_pinball_loss
from autostack.models.leaderboard import OofPredictions, build_leaderboard, rescore_rows
from autostack.models.state import PredictorState


class LabeledRows(NamedTuple):
    """The rows of a table that can be scored.

    Attributes:
        frame: Their original columns.
        matrix: Their encoded features.
        target: Their labels and sample weights.
        is_training: Whether they are the training table.
    """

    frame: pd.DataFrame
    matrix: FeatureMatrix
    target: Target
    is_training: bool


@dataclass(frozen=True)
class Evaluator:
    """Resolves the `model` and `metric` arguments of `Predictor`, and computes its scores.

    Attributes:
        state: The fitted predictor.
        metric_source: The metric of the fit, or None if it is a scorer object that was not saved.
    """

    state: PredictorState
    metric_source: MetricSource | None

    def resolve_model(self, model: str | None = None) -> str:
        """Return `model` if it can predict, or the name of the final blend if it is None."""
        names = self.state.stack.model_names
        if model is None or model in names:
            return model or names[-1]
        row = next((row for row in self.state.leaderboard if row.model == model), None)
        if row is None:
            raise InputError(f"Unknown model {model!r}. {suggest_name(model, names)}")
        if row.score is None:
            raise InputError(f"model {model!r} was not finished: {row.note}.")
        raise InputError(f"model {model!r} is not in the final blend; save it with full=True.")

    def resolve_metric(self, metric: MetricSource | None, target: Target) -> Metric | None:
        """Resolve `metric`, or else that of the fit, which is None for an unsaved scorer object."""
        source = metric or self.metric_source
        return evaluation.resolve_metric(source, self.state.label, target) if source else None

    def require_metric(self, metric: MetricSource | None, target: Target) -> Metric:
        """Return the result of `resolve_metric`, or raise `InputError` if it is None."""
        if resolved := self.resolve_metric(metric, target):
            return resolved
        raise InputError(f"The fit's {self.state.metric} was not saved: pass it again as `metric`.")

    def require_oof(self) -> OofPredictions:
        """Return the OOF predictions, or raise `InputError` if they were not saved."""
        if self.state.oof is None:
            raise InputError("Out-of-fold predictions were not saved; use save(path, full=True).")
        return self.state.oof

    def compute_scores(
        self, labeled: LabeledRows, model: str | None, metric: MetricSource | None
    ) -> dict[str, float]:
        """Return the result of `Predictor.evaluate` without `by`."""
        state = self.state
        model_name = self.resolve_model(model)
        quantile_scores = {}
        if not labeled.is_training:
            names = [model_name] if model else [model_name, *list_quantile_names(state)]
            outputs = state.predict_by_model(labeled.matrix, names)
            target, predictions = labeled.target, outputs[model_name]
            quantile_scores = {} if model else compute_quantile_scores(state, outputs, target)
        elif state.oof is None and not (model or metric):
            return dict(state.training_scores)
        else:
            target, predictions = self.require_oof().get_validated(model_name)
        primary = self.resolve_metric(metric, target)
        scores = self._score_rows(primary, target, predictions)
        if primary and not np.isfinite(score := scores[primary.name]):
            cause = _describe_undefined_score(primary, target, predictions)
            logger.warning("%s is %s, because %s.", primary.name, score, cause)
        return scores | quantile_scores

    def compute_segment_scores(
        self, labeled: LabeledRows, by: str, model: str | None, metric: MetricSource | None
    ) -> pd.DataFrame:
        """Return the result of `Predictor.evaluate` with `by`."""
        model_name = self.resolve_model(model)
        column = read_column(
            self.state.schema, labeled.frame[find_column(labeled.frame, by, "`by`")]
        )
        if labeled.is_training:
            if self.state.has_validation_table:
                raise InputError("With `by`, pass the validation table or a test table instead.")
            oof = self.require_oof()
            column = column.iloc[_locate_oof_rows(oof, labeled)[oof.get_validated_rows(model_name)]]
            target, predictions = oof.get_validated(model_name)
        else:
            target, predictions = labeled.target, self.state.predict(labeled.matrix, model_name)
        primary = self.resolve_metric(metric, target)
        codes, segments = column.factorize(sort=True, use_na_sentinel=False)
        rows_by_segment = np.split(codes.argsort(kind="stable"), np.bincount(codes).cumsum()[:-1])
        scores = [
            {"row_count": len(rows)} | self._score_rows(primary, target[rows], predictions[rows])
            for rows in rows_by_segment
        ]
        # A segment omits the scores that are undefined for it, so the whole table sets the order.
        names = ["row_count", *self._score_rows(primary, target, predictions)]
        return pd.DataFrame(scores, pd.Index(segments, name=column.name), names)

    def build_leaderboard(
        self, labeled: LabeledRows | None, metric: MetricSource | None
    ) -> pd.DataFrame:
        """Return the result of `Predictor.leaderboard`."""
        state = self.state
        test_scores = self._score_models(labeled, metric) if labeled else None
        rows, lower_is_better = state.leaderboard, state.lower_is_better
        if labeled is None and not self._is_fit_metric(metric):
            oof = self.require_oof()
            resolved = self.require_metric(metric, oof.target)
            rows = rescore_rows(rows, oof, resolved, state.decision_rule)
            lower_is_better = resolved.better == "lower"
        weights = state.stack.compute_bag_weights()
        return build_leaderboard(rows, lower_is_better, weights, test_scores)

    def _score_rows(
        self, primary: Metric | None, target: Target, predictions: Array
    ) -> dict[str, float]:
        label, rule = self.state.label, self.state.decision_rule
        return evaluation.compute_scores(primary, label, target, predictions, rule)

    def _is_fit_metric(self, metric: MetricSource | None) -> bool:
        """Return whether `metric` is omitted, or is the metric of the fit or an alias of it."""
        builtin = find_builtin_metric(metric)
        return (builtin.name if builtin else metric) in (None, self.metric_source)

    def _score_models(self, labeled: LabeledRows, metric: MetricSource | None) -> dict[str, Any]:
        """Score every available model; out of fold if `labeled` is the training table."""
        state = self.state
        if labeled.is_training and self._is_fit_metric(metric):
            return {row.model: row.score for row in state.leaderboard}
        compute_score = self.require_metric(metric, labeled.target).compute_score
        rule = state.decision_rule
        names = state.stack.model_names
        if labeled.is_training:
            oof = self.require_oof()
            names = [name for name in names if name in oof.predictions]  # not the distilled model
            return {name: compute_score(*oof.get_validated(name), rule) for name in names}
        predictions = state.predict_by_model(labeled.matrix, names)
        return {name: compute_score(labeled.target, predictions[name], rule) for name in names}


def list_quantile_names(state: PredictorState) -> list[str]:
    """Return the names with which `state.predict_by_model` also predicts the fit's quantiles."""
    return [layer.name for layer in state.stack.quantile_layers]


def compute_quantile_scores(
    state: PredictorState, outputs: Mapping[str, Array], target: Target
) -> dict[str, float]:
    """Return the pinball loss and the coverage of each quantile of the fit, if it has any.

    `outputs` has the predictions, of shape (rows, 1), for each of `list_quantile_names`.
    """
    scores = {}
    layers, problem = state.stack.quantile_layers, target.problem
    quantiles = np.sort([outputs[layer.name][:, 0] for layer in layers], axis=0)  # so none cross
    for layer, values in zip(layers, quantiles, strict=True):
        is_covered = target.restore_labels() <= problem.restore_predictions(values)
        scores[f"quantile_loss:{layer.level}"] = compute_pinball_loss(
            target, values[:, None], layer.level
        )
        scores[f"coverage:{layer.level}"] = float(
            np.average(is_covered, weights=target.sample_weights)
        )
    return scores


def _describe_undefined_score(metric: Metric, target: Target, predictions: Array) -> str:
    """Return why `metric` is NaN or infinite for these rows."""
    if metric.tweedie_power:
        labels, means = target.restore_labels(), target.problem.restore_predictions(predictions)
        causes = {
            "a negative label": labels < 0,
            "a label of 0": (labels == 0) & (metric.tweedie_power == 2),
            "a positive label and an exposure of 0": (labels > 0) & (means[:, 0] == 0),
        }
        for cause, is_affected in causes.items():
            if is_affected.any():
                return f"{is_affected.sum():,} of {len(labels):,} rows have {cause}"
    return "it is not defined for these labels and predictions"


def _locate_oof_rows(oof: OofPredictions, labeled: LabeledRows) -> Array:
    """Return the position in the training table `labeled` of each row of `oof.target`.

    That table is recognized in any row order, so rows are matched by index or else by position.
    """
    index = labeled.frame.index
    candidates = [index.get_indexer(oof.index[oof.row_indices])] if index.is_unique else []
    candidates += [np.arange(len(index))] if len(index) == len(oof.target) else []
    for rows in candidates:
        if rows.min() >= 0 and np.allclose(labeled.target.values[rows], oof.target.values, 0, 1e-4):
            return rows
    raise InputError("With `by`, the training table must have its original index or row order.")
