"""`Predictor`, the fitted model that `fit` and `load` return: analysis, deployment and saving.

A *bag* is the set of cross-validation fold models of one model config. A *blend* is a layer's
weighted average of bags, and the *final blend* makes the predictions. *OOF* means out of fold.

In `PredictorState`, the last row of `leaderboard` and the last of `stack.model_names` are the final
blend. `oof` is None after loading a file that was saved without `full=True`.
"""

from __future__ import annotations  # lets `inspect.signature` work with TYPE_CHECKING imports

import copy
import io
import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd

from autostack.base_predictor import BasePredictor
from autostack.core import write_file
from autostack.data import TableSource, read_table
from autostack.errors import InputError, logger
from autostack.inspection.drift import detect_drift
from autostack.inspection.evaluator import LabeledRows
from autostack.inspection.model_info import describe_model
from autostack.inspection.partial_dependence import compute_partial_dependence
from autostack.inspection.permutation_importance import TestSet, compute_importance
from autostack.inspection.shapley import compute_shapley_values
from autostack.inspection.threshold import ThresholdGoal, apply_threshold, find_threshold
from autostack.metrics import DecisionRule, MetricSource, evaluation
from autostack.models import serialization
from autostack.models.state import MultiLabelState, PredictorState, load_state

if TYPE_CHECKING:
    import optuna

    from autostack.recipe import Recipe


class Predictor(BasePredictor):
    """A fitted stacked ensemble. Create one with `autostack.fit` or `autostack.load`.

    The stack consists of layers. Each layer has *bags* (the cross-validation fold models of one
    model configuration) and a *blend* (their weighted average). Predictions come from the final
    blend, unless the argument `model` names another bag or blend of the leaderboard.

    A `table` is a pandas, polars or Arrow table, the path of a file such as a CSV, a `File`, one
    row as a dict or Series, a dict of columns or a list of dicts. It must have the columns in
    `schema.needed`, in any order. Other columns are ignored.
    """

    def __repr__(self) -> str:
        return f"<Predictor of {self.label!r} ({self.problem_type}): {self.summary()}>"

    def _repr_html_(self) -> str:
        """Render the summary and the five bags with the highest weights, for notebooks."""
        from autostack.inspection.report import render_template

        top_models = self.leaderboard().query("weight > 0").nlargest(5, "weight").to_dict("records")
        return render_template("summary.html", predictor=self, top_models=top_models)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle in the format of a default `save`, so that pickles load in later versions."""
        return _unpickle, (self._serialize(full=False),)

    def __copy__(self) -> Predictor:
        """Copy without `__reduce__`, which omits the training data. The state is immutable."""
        return Predictor(self._state, self._metric_source, self._studies)

    def __deepcopy__(self, memo: dict[int, Any]) -> Predictor:
        return Predictor(self._state, self._metric_source, copy.deepcopy(self._studies, memo))

    @property
    def recipe(self) -> Recipe:
        """The configuration with which `fit(..., recipe=...)` retrains this stack without a search.

        A recipe lists the models of each layer, and default keywords for `fit`: the metric and the
        column options, such as `weight` and `group`. It is stored as JSON, which cannot hold a
        scorer object, so the scorer that was passed to `fit` is put back here as `keywords.metric`.
        A loaded predictor no longer has that scorer.
        """
        from autostack.recipe import Recipe

        changes: dict[str, Any] = {}
        if callable(self._metric_source):
            changes["keywords.metric"] = self._metric_source
        # Format 1 does not record an assigned threshold, but one that was not tuned is assigned.
        if not self.chooses_classes and self.threshold not in (None, DecisionRule().threshold):
            changes["threshold"] = self.threshold
        estimators = [estimator.value for estimator in self._state.estimators]
        return Recipe.load(Recipe.from_json(self._state.recipe_json, estimators), **changes)

    @property
    def studies(self) -> dict[str, optuna.Study]:
        """The Optuna study of each tuned algorithm and layer, by names such as "lightgbm_L1".

        Raises:
            InputError: The predictor was loaded or unpickled. Studies are not saved.
        """
        if self._studies is None:
            raise InputError("Studies are not saved: only the predictor that fit returns has them.")
        return dict(self._studies)

    @property
    def threshold(self) -> float | None:
        """The minimum probability at which `predict` returns the positive class.

        It is None unless the label is binary. Setting it recomputes the out-of-fold scores and the
        confusion matrix. If the out-of-fold predictions were not saved, the results that depend on
        it are dropped, unless `tune_threshold` selected it from their summary. An assigned
        threshold becomes part of `recipe`.

        Raises:
            InputError: On assignment, if the label is not binary or the value is not in [0, 1].
        """
        return self._state.decision_rule.threshold if self.problem_type == "binary" else None

    @threshold.setter
    def threshold(self, value: float) -> None:
        self._state = apply_threshold(self._evaluator, value)

    def tune_threshold(
        self,
        table: TableSource | None = None,
        *,
        min_precision: float | None = None,
        min_recall: float | None = None,
        costs: Mapping[str, float] | None = None,
    ) -> float:
        """Select and assign `threshold`. Without a keyword, it optimizes the metric of the fit.

        Args:
            table: Labeled rows that were not used in training. None uses the out-of-fold
                predictions, or their histogram if the predictor was saved without `full=True`.
            min_precision: Maximize the recall, subject to this precision.
            min_recall: Maximize the precision, subject to this recall.
            costs: Minimize the total cost, given as `{"false_positive": 1, "false_negative": 5}`.

        Returns:
            The new threshold.

        Raises:
            InputError: The label is not binary, a keyword is invalid or unreachable, several are
                given, or none is and the metric does not score classes. Also if `table` cannot be
                scored, or is omitted for a file of format 1.
        """
        goal = ThresholdGoal(min_precision=min_precision, min_recall=min_recall, costs=costs)
        labeled = None if table is None else self._read_labeled(table)
        self.threshold = threshold = find_threshold(self._evaluator, labeled, goal)
        return threshold

    def summary(self) -> str:
        """Return one line with the out-of-fold score and the number of bags and layers in use.

        If training rows were duplicated or shared an entity, a second score is for *known rows*,
        which repeat a training row or belong to a training entity.
        """
        layers = [layer for layer in self._state.stack.drop_unused_models().layers if layer.bags]
        bag_count = sum(len(layer.bags) for layer in layers)
        value = np.float64(self._state.leaderboard[-1].score)  # of the final blend
        source, separator, qualifier = self._state.score_source.partition(", ")
        score = f"{self.metric} {value:.5g} {source}"
        if np.isnan(value) and self.chooses_classes and self.threshold is not None:
            score = f"{self.metric} is unknown at threshold {self.threshold:.5g}"
            separator = qualifier = ""
        if (known_rows := self._state.stack.known_rows) and known_rows.score is not None:
            score += f" for new rows, {known_rows.score:.5g} for known rows"
        suffix = "; the fit was interrupted" if self._state.was_interrupted else ""
        return f"{score}{separator}{qualifier}; bags: {bag_count}, layers: {len(layers)}{suffix}"

    def feature_importance(
        self,
        table: TableSource,
        *,
        shuffles: int = 5,
        rows: int | None = 5_000,
        metric: MetricSource | None = None,
        seed: int = 0,
    ) -> pd.DataFrame:
        """Compute permutation importance: how much the score worsens when a column is shuffled.

        Args:
            table: Labeled rows, preferably ones that were not used in training.
            shuffles: The number of permutations of each column.
            rows: The maximum number of rows to use; a longer table is sampled. None uses all rows.
            metric: A name, a function or a scorer. The default is the metric of the fit.
            seed: The seed of the permutations.

        Returns:
            The mean (`importance`) and the standard deviation (`std`) over the permutations,
            indexed by column name, in descending order of importance.

        Raises:
            InputError: An argument is invalid, `table` has fewer than two distinct labels, or
                `metric` is omitted and the scorer object of the fit was not saved.
        """
        _, matrix, target, _ = self._read_labeled(table, "its importances also reflect overfitting")
        if not np.ptp(target.values):
            raise InputError("table must have at least two distinct labels to compute importance.")
        test = TestSet(matrix, target, self._evaluator.require_metric(metric, target))
        return compute_importance(self._state, test, rows=rows, shuffles=shuffles, seed=seed)

    def explain(
        self, table: TableSource, *, of_class: object = None, background: TableSource | None = None
    ) -> pd.DataFrame:
        """Attribute each row's prediction to the columns, with Shapley values.

        Args:
            table: The rows to explain.
            of_class: The class whose probability is explained. The default is the positive class
                for a binary label, and each row's most probable class for a multiclass label.
            background: The reference rows. The default is 32 synthetic rows that follow the
                distribution of each training column.

        Returns:
            A Shapley value for each column, and the mean prediction for `background` as `baseline`,
            with the index of `table`. Each row sums to its prediction.

        Raises:
            InputError: `of_class` is not a class, `background` is empty, or a table is unreadable
                or lacks a column.
        """
        matrix, index = self._encode_table(table)
        if background is None:
            reference = self._state.background.to_matrix(self.schema)
        else:
            reference, _ = self._encode_table(background)
        return compute_shapley_values(self._state, matrix, reference, of_class).set_axis(index)

    def partial_dependence(
        self, table: TableSource, column: str, *, grid_size: int = 20, max_rows: int | None = 1_000
    ) -> pd.DataFrame:
        """Compute the mean prediction when `column` has the same value in every row.

        Args:
            table: The rows to average over, which also supply the values. It needs no labels.
            column: The name of a numeric, categorical or date column.
            grid_size: The maximum number of values: quantiles, or the most frequent categories.
            max_rows: A longer table is sampled to this many rows. None uses all rows.

        Returns:
            One row per value, indexed by the value. The columns are those of `predict_proba` or,
            for regression, the label.

        Raises:
            InputError: An argument is invalid, or `table` is unreadable or lacks a column.
        """
        frame = read_table(table, log=logger.warning)
        matrix = self._encode_frame(frame)
        return compute_partial_dependence(
            self._state, frame, matrix, column, grid_size=grid_size, max_rows=max_rows
        )

    def report(self, path: str | os.PathLike[str], table: TableSource | None = None) -> None:
        """Write a self-contained HTML report with the scores, diagnostics and leaderboard.

        Args:
            path: The output file. An existing file is replaced.
            table: Labeled test rows, for test scores, diagnostics, importance and drift.
                If it is None or the training table, scores and diagnostics are out of fold.

        Raises:
            InputError: `table` cannot be scored, or `path` cannot be written.
        """
        from autostack.inspection.report import render_report

        labeled = None if table is None else self._read_labeled(table)
        write_file(path, render_report(self._evaluator, labeled).encode())

    @overload
    def evaluate(
        self,
        table: TableSource,
        *,
        model: str | None = None,
        metric: MetricSource | None = None,
        by: None = None,
    ) -> dict[str, float]: ...

    @overload
    def evaluate(
        self,
        table: TableSource,
        *,
        model: str | None = None,
        metric: MetricSource | None = None,
        by: str,
    ) -> pd.DataFrame: ...

    def evaluate(
        self,
        table: TableSource,
        *,
        model: str | None = None,
        metric: MetricSource | None = None,
        by: str | None = None,
    ) -> dict[str, float] | pd.DataFrame:
        """Score the predictions for a labeled table with every applicable built-in metric.

        The training table is detected and gets its out-of-fold scores, because the models have
        seen its labels. Rows of a class that was not seen in training count as errors.

        Args:
            table: Labeled rows. The weight column of the fit is used if it is present.
            model: The leaderboard name of a bag or blend. The default is the final blend.
            metric: A name, a function or a scorer to list first. The default is the metric
                of the fit.
            by: Any column of `table`. The rows that share a value in it are scored separately.

        Returns:
            Scores by metric name. With `by`, a dataframe with a row for each value, including the
            missing value, and with `row_count` and the scores as columns.

        Raises:
            InputError: `table` cannot be scored, `model`, `metric` or `by` is invalid, or the
                scores need out-of-fold predictions that were not saved.
        """
        if by is None:
            return self._evaluator.compute_scores(self._read_labeled(table), model, metric)
        return self._evaluator.compute_segment_scores(self._read_labeled(table), by, model, metric)

    def leaderboard(
        self, table: TableSource | None = None, *, metric: MetricSource | None = None
    ) -> pd.DataFrame:
        """List every bag that was tried and every blend, best out-of-fold score first.

        Args:
            table: Labeled rows on which to compute `test_score`. The training table gets
                out-of-fold scores.
            metric: A name, a function or a scorer for `test_score` or, without `table`,
                for `score`. The default is the metric of the fit.

        Returns:
            The columns `model`, `layer`, `source` ("portfolio" for preset hyperparameters, "tuned"
            for an Optuna trial, "external", "distilled" or "blend"), `family` (such as
            "lightgbm"), `repeats` (completed repeats of cross-validation), `score` (out of fold),
            `test_score` (only with `table`), `weight` (in its own layer), `fit_seconds` and `note`
            (a remark, such as why training stopped).

        Raises:
            InputError: `table` cannot be scored, `metric` is invalid, or the scores need a scorer
                object or out-of-fold predictions that were not saved.
        """
        labeled = None if table is None else self._read_labeled(table)
        return self._evaluator.build_leaderboard(labeled, metric)

    def get_model_info(self, name: str | None = None) -> dict[str, Any]:
        """Describe a bag or blend.

        Args:
            name: Its name in the leaderboard. The default is the final blend.

        Returns:
            `model`, `layer` and `family`. A blend also has `weights` by model name, and its
            calibration factor `scale`. A bag also has `hyperparameters` (with defaults), `steps`,
            `options` (its other recipe keys), `fold_model_count` and `generated_features` (the
            number of fold models that have each, by name). A value that was not saved is None.
            The final blend's `known_rows` describes the layer for known rows, or is None.

        Raises:
            InputError: `name` is not in the leaderboard.
        """
        return describe_model(self._state, name, lambda: self.recipe)

    def detect_drift(self, table: TableSource) -> pd.DataFrame:
        """Compare each column of `table` with a summary of it that was computed in the fit.

        Args:
            table: New rows. They need no labels.

        Returns:
            `distance` (Kolmogorov-Smirnov), `missing_change`, `unseen_change` and `is_drifted`,
            indexed by column name, in descending order of `distance`.

        Raises:
            InputError: `table` is unreadable, empty or lacks a column, or the predictor has
                format 1.
        """
        return detect_drift(self._state, read_table(table, log=logger.warning))

    def distill(
        self, train: TableSource, *, time_limit: float | None = 60, seed: int = 0
    ) -> Predictor:
        """Train one small model to imitate this predictor, for faster predictions.

        Args:
            train: The training table of the fit.
            time_limit: The time limit in seconds. With None, the result depends only on `seed`.
            seed: The seed of all random choices.

        Returns:
            A new predictor.

        Raises:
            InputError: An argument is invalid, `train` is unreadable or lacks a column, or this
                predictor is already distilled or uses external models.
        """
        from autostack.training.distillation import distill_state

        labeled = self._read_labeled(train, warns=False)
        state = distill_state(self._evaluator, labeled, time_limit=time_limit, seed=seed)
        return Predictor(state, self._metric_source)

    def export_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the whole pipeline as an ONNX graph. This needs the `onnx` extra.

        Args:
            path: The output file. An existing file is replaced atomically.

        Raises:
            InputError: The graph cannot express a column or a model, or `path` cannot be written.
        """
        from autostack.export import serialize_onnx

        write_file(path, serialize_onnx(self._state))

    def save(self, path: str | os.PathLike[str], *, full: bool = False) -> None:
        """Save the predictor to one file, which `autostack.load` reads.

        Args:
            path: The output file. An existing file is replaced atomically.
            full: Whether to include the training index and labels, the out-of-fold predictions,
                the bags that the final blend does not use, and what `warm_start` needs.

        Raises:
            InputError: `path` cannot be written.
        """
        write_file(path, self._serialize(full=full))

    def _serialize(self, *, full: bool) -> bytes:
        """Return the content of a saved file; see `save` for `full`."""
        return serialization.serialize(self._select_saved_state(full=full))

    def _select_saved_state(self, *, full: bool) -> PredictorState:
        """Return the part of the state that `save` writes."""
        state = self._state
        if not full:
            state = replace(state, stack=state.stack.drop_unused_models(), oof=None, search=None)
        return state

    def _read_labeled(
        self, table: TableSource, consequence: str = "", *, warns: bool = True
    ) -> LabeledRows:
        """Read the scorable rows. For the training table, warn about the `consequence`."""
        state = self._state
        frame = read_table(table, log=logger.warning)
        frame, target = evaluation.read_target(frame, state.label, state.weight_column)
        matrix = self._encode_frame(frame)
        reserved = state.stack.reserved_columns
        if reserved and (exposure := reserved.get_exposure(matrix)) is not None:
            rows = np.flatnonzero((exposure != 0) | (target.values != 0))  # as in training
            if not len(rows):
                raise InputError(
                    f"Scoring needs a row in which {reserved.exposure_name!r} is not 0."
                )
            frame, matrix, target = frame.iloc[rows], matrix[rows], target[rows]
        is_training = evaluation.matches_fingerprint(matrix, target, state.training_fingerprint)
        if is_training and warns:
            consequence = consequence or f"the scores are {state.score_source}"
            logger.warning("This is the training table, so %s.", consequence)
        return LabeledRows(frame, matrix, target, is_training)


def load(path: str | os.PathLike[str], *, trusted: Iterable[str | type] = ()) -> Predictor | Any:
    """Load a predictor that `save` wrote.

    Args:
        path: The saved file.
        trusted: The types, or their fully qualified names, that custom scikit-learn estimators in
            the file may contain, in addition to the types that skops trusts by default.

    Returns:
        A `Predictor`, or a `MultiLabelPredictor` if it was fitted on a list of labels. The latter
        is annotated as `Any`, so that code for one label needs no type narrowing.

    Raises:
        InputError: The file is unreadable, damaged or from a newer version, or it contains a type
            that is not trusted.
    """
    path = Path(path).expanduser()
    try:
        with path.open("rb") as file:
            state = load_state(file, path, serialization.list_type_names(trusted))
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if state.was_interrupted:
        logger.warning("%s comes from a fit that was interrupted.", path)
    if isinstance(state, MultiLabelState):
        from autostack.multi_label import MultiLabelPredictor  # which imports this module

        return MultiLabelPredictor(map(Predictor, state.predictors), state.unfitted_labels)
    return Predictor(state)


def _unpickle(content: bytes) -> Predictor:
    """Restore a pickled predictor. Pickles refer to this function by name, so it must not move.

    All types are trusted, because unpickling can already run arbitrary code.
    """
    state = load_state(io.BytesIO(content), "The pickled predictor", trusted=True)
    assert isinstance(state, PredictorState)  # each label is pickled separately
    return Predictor(state)
