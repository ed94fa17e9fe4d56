"""The part of `Predictor` that describes the label and predicts it.

A *bag* is the set of cross-validation fold models of one model config. A *blend* is a layer's
weighted average of bags, and the *final blend* makes the predictions. *OOF* means out of fold.
"""

from __future__ import annotations  # lets `inspect.signature` work with TYPE_CHECKING imports

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix
from autostack.data import Schema, TableSource, match_columns, read_table
from autostack.errors import InputError, logger
from autostack.inspection.evaluator import Evaluator
from autostack.metrics import MetricSource
from autostack.models.leaderboard import is_distilled
from autostack.models.state import PredictorState

if TYPE_CHECKING:
    import optuna


type Studies = dict[str, optuna.Study] | None  # by name; None in a loaded predictor


class BasePredictor:
    """The prediction methods of `Predictor`, whose docstring describes `table` and `model`."""

    def __init__(
        self, state: PredictorState, metric: MetricSource | None = None, studies: Studies = None
    ) -> None:
        """Wrap a fitted state.

        Args:
            state: Everything that is saved to a file.
            metric: The `metric` argument of `fit`. It is needed only if it is a scorer object,
                which is code and is therefore not part of `state`.
            studies: The Optuna studies by name, which are not saved either.
        """
        self._state = state
        self._studies = studies
        self._metric_source = metric if state.metric.startswith("scorer:") else state.metric
        self._has_warned_about_dates = False

    @property
    def label(self) -> str:
        """The name of the label column."""
        return self._state.label.name

    @property
    def problem_type(self) -> str:
        """The problem type: "binary", "multiclass" or "regression"."""
        return self._state.label.problem.type

    @property
    def metric(self) -> str:
        """The name of the metric that the fit optimized; "scorer:<name>" for a custom one."""
        return self._state.metric

    @property
    def positive_class(self) -> object:
        """The positive class of a binary label, or None for other problem types."""
        return self._state.label.positive_class if self.problem_type == "binary" else None

    @property
    def classes_(self) -> Array:
        """The classes, in the order of `predict_proba`. As in scikit-learn, regression has none."""
        if self.problem_type == "regression":
            raise AttributeError("classes_ needs classification; this label is regression.")
        return np.array(pd.Index(list(self._state.label.classes)))

    @property
    def quantiles(self) -> tuple[float, ...]:
        """The levels that `predict_quantiles` predicts, in ascending order; possibly none."""
        return tuple(layer.level for layer in self._state.stack.quantile_layers)

    @property
    def chooses_classes(self) -> bool:
        """Whether the metric scores predicted classes, as accuracy does, and not probabilities."""
        return self._state.chooses_classes

    @property
    def schema(self) -> Schema:
        """The column encodings: `kinds` maps names to types, and `needed` lists required names."""
        return self._state.schema

    def predict(self, table: TableSource, *, model: str | None = None) -> pd.Series:
        """Predict the label.

        Args:
            table: The rows to predict.
            model: The leaderboard name of a bag or blend. The default is the final blend.

        Returns:
            The predicted classes or values, with the index of `table`. Classes are selected by
            the decision rule that was tuned for the metric, such as `threshold`.

        Raises:
            InputError: `table` is unreadable or lacks a column, or `model` is not available.
        """
        label = self._state.label
        predictions, index = self._predict_table(table, model)
        if label.problem.is_classification:
            return label.decode(self._state.decision_rule.predict_classes(predictions), index)
        return label.format_values(predictions, index)

    def predict_proba(self, table: TableSource, *, model: str | None = None) -> pd.DataFrame:
        """Predict class probabilities.

        Args:
            table: The rows to predict.
            model: The leaderboard name of a bag or blend. The default is the final blend.

        Returns:
            One column per class, named by the class, with the index of `table`.

        Raises:
            InputError: The problem is regression, `table` is unreadable or lacks a column, or
                `model` is not available.
        """
        if self.problem_type == "regression":
            raise InputError("Class probabilities need classification; for regression use predict.")
        return self._state.label.format_probabilities(*self._predict_table(table, model))

    def predict_quantiles(self, table: TableSource) -> pd.DataFrame:
        """Predict the quantiles that were passed to `fit`.

        Args:
            table: The rows to predict.

        Returns:
            One column per level, with the index of `table`. No row's values decrease.

        Raises:
            InputError: The fit had no quantiles, or `table` is unreadable or lacks a column.
        """
        if not self.quantiles:
            raise InputError("predict_quantiles needs a fit with quantiles, such as [0.1, 0.9].")
        matrix, index = self._encode_table(table)
        values = self._state.predict_quantiles(matrix)
        columns = [self._state.label.format_values(column[:, None], index) for column in values.T]
        return pd.concat(columns, axis=1, keys=self.quantiles)

    def predict_interval(self, table: TableSource, coverage: float = 0.9) -> pd.DataFrame:
        """Compute conformal prediction intervals, calibrated on the out-of-fold residuals.

        Args:
            table: The rows to predict.
            coverage: The expected fraction of labels inside their interval, in (0, 1).

        Returns:
            The columns `lower` and `upper`, with the index of `table`. If there were too few
            training rows for `coverage`, the intervals are bounded only by the label's sign.

        Raises:
            InputError: The problem is classification, `coverage` is out of range, or `table` is
                unreadable or lacks a column.
        """
        if self.problem_type != "regression":
            raise InputError("Intervals need regression; for classification use predict_set.")
        state = self._state
        matrix, index = self._encode_table(table)
        bounds = state.conformal.predict_interval(matrix, state.predict(matrix), coverage)
        # `restore_labels` caps a log-scale label, which would make an infinite upper bound finite.
        problem = state.label.problem
        bounds = np.where(bounds == np.inf, np.inf, problem.restore_labels(bounds))
        lower, upper = map(state.label.restore_dtype, problem.clip_to_label_sign(bounds).T)
        return pd.DataFrame({"lower": lower, "upper": upper}, index)

    def predict_set(self, table: TableSource, coverage: float = 0.9) -> pd.DataFrame:
        """Compute conformal prediction sets, calibrated on the out-of-fold probabilities.

        Args:
            table: The rows to predict.
            coverage: The expected fraction of rows whose set contains the true class, in (0, 1).

        Returns:
            One boolean column per class, true if the class is in the row's set, with the index of
            `table`. A set can be empty.

        Raises:
            InputError: The problem is regression, `coverage` is out of range, or `table` is
                unreadable or lacks a column.
        """
        if self.problem_type == "regression":
            raise InputError("Class sets need classification; for regression use predict_interval.")
        predictions, index = self._predict_table(table, model=None)
        is_in_set = self._state.conformal.predict_set(predictions, coverage)
        label = self._state.label
        return pd.DataFrame(is_in_set[:, label.class_order], index, list(label.classes))

    def oof_predictions(self, *, model: str | None = None) -> pd.DataFrame | pd.Series:
        """Return the out-of-fold predictions for the training table.

        Args:
            model: The leaderboard name of a bag or blend. The default is the final blend.

        Returns:
            Probabilities as from `predict_proba`, or regression values as from `predict`, with the
            index of the training table. Rows that were in no validation fold are NaN.

        Raises:
            InputError: The predictor was saved without `full=True`, or `model` is not available.
        """
        oof = self._evaluator.require_oof()
        name = self._evaluator.resolve_model(model)
        predictions = oof.expand_to_index(name)
        if is_distilled(self._state.leaderboard) and name == self._state.stack.model_names[-1]:
            logger.warning("The out-of-fold predictions of %r are from before distillation.", name)
        return self._state.label.format_predictions(predictions, oof.index)

    def get_folds(self) -> pd.Series:
        """Return the fold in which each training row was validated, in the first repeat.

        Returns:
            Fold numbers from 0, with the index of the training table. A row that was never
            validated has a missing value.

        Raises:
            InputError: The predictor was saved without `full=True`, or in format 1.
        """
        oof = self._evaluator.require_oof()
        if oof.folds is None:
            raise InputError("The folds were not saved, since the file has format 1.")
        folds = np.full(len(oof.index), -1)
        folds[oof.row_indices] = oof.folds
        return pd.Series(folds, oof.index, "Int64", name="fold").mask(folds < 0)

    def predictions_by_model(self, table: TableSource | None = None) -> pd.DataFrame:
        """Predict with every available bag and blend.

        Args:
            table: The rows to predict. None returns the out-of-fold predictions.

        Returns:
            One column per model for regression, or per (model, class) pair for classification.

        Raises:
            InputError: `table` is unreadable or lacks a column, or it is None and the predictor
                was saved without `full=True`.
        """
        names = self._state.stack.model_names
        if table is None:
            names = [name for name in names if name in self._evaluator.require_oof().predictions]
            return pd.concat({name: self.oof_predictions(model=name) for name in names}, axis=1)
        matrix, index = self._encode_table(table)
        predictions = self._state.predict_by_model(matrix, names)
        outputs = [self._state.label.format_predictions(predictions[name], index) for name in names]
        return pd.concat(outputs, axis=1, keys=names)

    def unlabelled(self, table: TableSource) -> pd.DataFrame:
        """Select the rows whose label is missing.

        Args:
            table: Rows of which some may be labeled.

        Returns:
            The unlabeled rows, or all rows if `table` has no label column.

        Raises:
            InputError: `table` is unreadable, or a regression label is not a number.
        """
        frame = match_columns(read_table(table, log=logger.warning), [self.label])
        if self.label not in frame:
            return frame
        labeled_rows, _ = self._state.label.encode(frame[self.label])
        return frame.iloc[np.setdiff1d(np.arange(len(frame)), labeled_rows)]

    @property
    def _evaluator(self) -> Evaluator:
        return Evaluator(self._state, self._metric_source)

    def _encode_table(self, table: TableSource) -> tuple[FeatureMatrix, pd.Index]:
        """Read `table`, and return its encoded features and its index."""
        frame = read_table(table, log=logger.warning)
        return self._encode_frame(frame), frame.index

    def _encode_frame(self, frame: pd.DataFrame) -> FeatureMatrix:
        """Encode the features, and warn once if most rows lie after the training dates."""
        matrix = self.schema.transform(frame, logger.warning, order="F")
        for limit in self._state.date_limits:
            if not self._has_warned_about_dates and limit.is_exceeded(matrix):
                self._has_warned_about_dates = True
                logger.warning(
                    "Most rows have a later %r than any training row, but the fit validated "
                    "without time order, so its scores may be optimistic. To predict later "
                    "periods, fit with timestamp=%r.",
                    limit.name,
                    limit.name,
                )
        return matrix

    def _predict_table(self, table: TableSource, model: str | None) -> tuple[Array, pd.Index]:
        """Return probabilities or the standardized label, shape (rows, outputs), and the index."""
        model_name = self._evaluator.resolve_model(model)
        matrix, index = self._encode_table(table)
        return self._state.predict(matrix, model_name), index
