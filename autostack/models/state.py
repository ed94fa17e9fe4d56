"""The fitted state of a `Predictor`, which is the root record of a saved file.

A bag is the fold models of one model config, and a blend is a layer's weighted average of bags.
Predictions are class probabilities, or the standardized label. OOF means out-of-fold.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from typing import IO

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, record
from autostack.core.threads import (
    ForkSafeLock,
    get_core_count,
    get_threadpool_controller,
    limit_blas_threads,
)
from autostack.data import LabelCodec, Schema
from autostack.metrics import DecisionRule, get_builtin_metric
from autostack.models.conformal import ConformalCalibration
from autostack.models.date_limits import DateLimit
from autostack.models.diagnostics import Diagnostics
from autostack.models.drift_reference import DriftReference
from autostack.models.leaderboard import LeaderboardRow, OofPredictions, is_distilled
from autostack.models.reserved_columns import check_exposure
from autostack.models.search_state import SearchState
from autostack.models.serialization import TrustedTypes, deserialize
from autostack.models.shapley_background import ShapleyBackground
from autostack.models.sklearn_adapter import SkopsObject
from autostack.models.stack import Stack

_MAX_SERIAL_ROWS = 1_024
_MIN_BATCH_ROWS = 512
_MAX_BATCH_ROWS = 2_560
_MAX_BATCH_VALUES = 500_000  # rows times features
_PARALLEL_LOCK = ForkSafeLock()  # one call uses all cores, and the BLAS limit is process-wide


@record("predictor")
class PredictorState:
    """Everything that a predictor needs after `fit`.

    Attributes:
        schema: Converts a table to a feature matrix.
        label: Converts labels to and from class codes or standardized values.
        weight_column: The name of the sample weight column, if any.
        stack: The fitted models.
        decision_rule: Converts probabilities to classes.
        metric: The name of the metric that `fit` optimized.
        chooses_classes: Whether that metric scores predicted classes instead of probabilities.
        recipe_json: The recipe (the fit's configuration) that retrains this stack, as JSON.
        estimators: The user's unfitted estimators, which `recipe_json` refers to by index.
        leaderboard: The training result of each bag and blend. The last is the final blend.
        training_fingerprint: A hash that recognizes the training table.
        training_scores: The final blend's OOF scores, by metric name.
        oof: The OOF predictions, or None if loaded from a file saved without `full=True`.
        was_interrupted: Whether an interrupt ended the fit.
        warnings: The warnings that were logged during the fit.
        score_history: Elapsed seconds and the blend's score at that time. Shape (points, 2).
        diagnostics: Error summaries of the final blend's OOF predictions.
        conformal: The conformal calibration on those predictions.
        background: The default background rows for Shapley values.
        date_limits: The latest training dates, or empty if the fit used time-series splits.
        minimizes_metric: Whether a lower `metric` is better. Read `lower_is_better` instead, since
            older files lack this field.
        has_validation_table: Whether the fit had a `validation` table. Its rows then replace the
            OOF predictions in all scores and summaries.
        search: What `warm_start` continues from, or None if loaded from a file saved without
            `full=True`.
        drift_reference: The distribution of each training column, or None in older files.
    """

    schema: Schema
    label: LabelCodec
    weight_column: str | None
    stack: Stack
    decision_rule: DecisionRule
    metric: str
    chooses_classes: bool
    recipe_json: str
    estimators: tuple[SkopsObject, ...]
    leaderboard: tuple[LeaderboardRow, ...]
    training_fingerprint: str
    training_scores: dict[str, float]
    oof: OofPredictions | None
    was_interrupted: bool
    warnings: tuple[str, ...]
    score_history: Array
    diagnostics: Diagnostics
    conformal: ConformalCalibration
    background: ShapleyBackground
    date_limits: tuple[DateLimit, ...] = ()
    minimizes_metric: bool = False
    has_validation_table: bool = False
    search: SearchState | None = None
    drift_reference: DriftReference | None = None

    @property
    def lower_is_better(self) -> bool:
        """Whether a lower `metric` is better."""
        metric = get_builtin_metric(self.metric)
        return metric.better == "lower" if metric else self.minimizes_metric

    @property
    def score_source(self) -> str:
        """The rows that the reported scores are from, as a phrase for messages."""
        source = "on the validation table" if self.has_validation_table else "out of fold"
        return f"{source}, before distillation" if is_distilled(self.leaderboard) else source

    def predict(self, matrix: FeatureMatrix, model: str | None = None) -> Array:
        """Predict with one model.

        Args:
            matrix: The features of the rows to predict.
            model: The name of a bag or blend. The default is the final blend.

        Returns:
            Predictions. Shape (rows, outputs).
        """
        model = model or self.stack.model_names[-1]
        return self.predict_by_model(matrix, [model])[model]

    def predict_quantiles(self, matrix: FeatureMatrix) -> Array:
        """Return the standardized quantiles, of shape (rows, levels), sorted so that none cross."""
        names = [layer.name for layer in self.stack.quantile_layers]
        if not names:
            return np.zeros((len(matrix), 0))
        predictions = self.predict_by_model(matrix, [self.stack.model_names[-1], *names])
        return np.sort(np.hstack([predictions[name] for name in names]))

    def predict_by_model(self, matrix: FeatureMatrix, names: list[str]) -> dict[str, Array]:
        """Predict with several models, on all cores, in batches of rows that fit in the CPU cache.

        `matrix.is_category` has one element per feature, so its length is the feature count.

        Args:
            matrix: The features of the rows to predict.
            names: The names of bags or blends.

        Returns:
            Predictions of shape (rows, outputs), by model name.

        Raises:
            InputError: A row lacks the exposure that the fit used.
        """
        reserved = self.stack.reserved_columns
        if reserved and (exposure := reserved.get_exposure(matrix)) is not None:
            check_exposure(exposure, reserved.exposure_name)
        max_size = min(_MAX_BATCH_ROWS, _MAX_BATCH_VALUES // len(matrix.is_category) + 1)
        if len(matrix) <= min(max_size, _MAX_SERIAL_ROWS):
            return self.stack.predict(matrix, names)
        core_count = get_core_count()
        batch_count = core_count * math.ceil(len(matrix) / (core_count * max_size))  # equal loads
        size = min(max(math.ceil(len(matrix) / batch_count), _MIN_BATCH_ROWS), max_size)
        batches = [slice(start, start + size) for start in range(0, len(matrix), size)]
        executor = ThreadPoolExecutor(core_count)
        with _PARALLEL_LOCK, limit_blas_threads(get_threadpool_controller()), executor:
            outputs = [*executor.map(lambda rows: self.stack.predict(matrix[rows], names), batches)]
        return {name: np.vstack([output[name] for output in outputs]) for name in names}


@record("multi_label_predictor")
class MultiLabelState:
    """The root record of a saved `MultiLabelPredictor`.

    Attributes:
        predictors: The state of each fitted label.
        unfitted_labels: The labels that an interrupted or failed fit did not finish.
    """

    predictors: tuple[PredictorState, ...]
    unfitted_labels: tuple[str, ...]

    @property
    def was_interrupted(self) -> bool:
        """Whether the fit ended before it had finished every label."""
        return bool(self.unfitted_labels) or any(item.was_interrupted for item in self.predictors)


type SavedState = PredictorState | MultiLabelState


def load_state(file: IO[bytes], name: object, trusted: TrustedTypes) -> SavedState:
    """Load and validate a saved predictor.

    Args:
        file: A seekable binary file, positioned at its start.
        name: What error messages call the file, such as its path.
        trusted: The estimator types to load besides those that skops trusts, or True for all.

    Returns:
        The saved state.

    Raises:
        InputError: If the file is damaged, is not a saved predictor, has a newer format, or holds
            an estimator that is untrusted or cannot be imported.
    """
    state: SavedState = deserialize(file, name, _validate_root, trusted)
    get_threadpool_controller()  # fills a cache, so that the first large prediction is not delayed
    return state


def _validate_root(root: SavedState) -> None:
    states = root.predictors if isinstance(root, MultiLabelState) else (root,)
    if not states:
        raise ValueError("it has no label")
    for state in states:
        _validate_models(state)


def _validate_models(state: PredictorState) -> None:
    """Predict one all-missing row with each bag and blend, which validate arrays on first use.

    The keys of `schema.kinds` are the names of the table's input columns.
    """
    row = pd.DataFrame(index=[0], columns=list(state.schema.kinds), dtype=float)
    outputs = state.stack.predict(state.schema.transform(row), state.stack.model_names)
    if any(output.shape != (1, state.label.problem.output_count) for output in outputs.values()):
        raise ValueError("a model's output count does not match the label")
