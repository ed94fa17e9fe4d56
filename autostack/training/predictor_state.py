"""Assembly of the trained layers into the state that a predictor holds and saves."""

import numpy as np

from autostack.core import Array
from autostack.metrics.evaluation import compute_fingerprint, compute_scores
from autostack.models import diagnostics, leaderboard, shapley_background, sklearn_adapter
from autostack.models.conformal import ConformalCalibration
from autostack.models.date_limits import find_date_limits
from autostack.models.drift_reference import DriftReference
from autostack.models.stack import KnownRowLayer, Stack
from autostack.models.state import PredictorState
from autostack.recipe import Recipe
from autostack.training.fold import LayerDataset
from autostack.training.layer import FittedLayer
from autostack.training.preparation import TrainingData
from autostack.training.progress import Progress


def build_predictor_state(
    data: TrainingData,
    layers: list[FittedLayer],
    known_rows: KnownRowLayer | None,
    recipe: Recipe,
    progress: Progress,
) -> PredictorState:
    """Build the stack, and the summaries of its out-of-fold (OOF) predictions.

    The summaries (diagnostics, conformal calibration and the Shapley background) let a saved
    predictor report and explain itself without the training table. They describe the final model,
    the top layer's weighted average, which is last in `stack.model_names` and in that layer's
    leaderboard. They use only the rows that have an OOF prediction. A metric has a `decision_type`
    if it scores predicted classes, as accuracy does. The drift reference describes the training
    rows, without those of `validation` and `extra_train`.

    Args:
        data: The encoded training table.
        layers: The trained layers, lowest first.
        known_rows: The extra layer for rows that are related to training rows, if any.
        recipe: The configuration that retrains these layers. Its `members` is the approximate
            number of fold models that each layer keeps.
        progress: Holds the fit's warnings and its score over time.

    Returns:
        The complete state, with `was_interrupted` set to False.
    """
    rows = _select_reported_rows(data.dataset)
    matrix = (data.unmasked_matrix or data.dataset.matrix)[rows]
    rate_target = data.dataset.target[rows]
    target = rate_target.to_totals()
    training = slice(len(data.row_indices))
    models = [fitted.layer for fitted in layers]
    if recipe.members:
        models = [layer.limit_fold_models(recipe.members) for layer in models]
    stack = Stack(
        data.label.problem,
        tuple(models),
        recipe.skip_connection,
        known_rows,
        data.reserved_columns,
        external_columns=data.schema.prediction_columns,
    )
    rates = {name: oof for layer in layers for name, oof in layer.oof_predictions.items()}
    by_model = {name: rate_target.convert_to_totals(oof[rows]) for name, oof in rates.items()}
    oof = leaderboard.OofPredictions(
        data.frame_index, data.row_indices, target, by_model, layers[0].row_folds
    )
    oof_rows = oof.get_validated_rows(stack.model_names[-1])
    oof_target, predictions = oof.get_validated(stack.model_names[-1])
    rule = layers[-1].decision_rule
    recipe_json, estimators = recipe.to_json()
    final_score = (progress.elapsed_seconds, np.float64(layers[-1].leaderboard[-1].score))
    scores = compute_scores(data.metric, data.label, oof_target, predictions, rule)
    exposure_index = data.reserved_columns.exposure_index if data.reserved_columns else None
    return PredictorState(
        schema=data.schema,
        label=data.label,
        weight_column=data.role_columns.get("weight"),
        stack=stack,
        decision_rule=rule,
        metric=data.metric.name,
        chooses_classes=bool(data.metric.decision_type),
        recipe_json=recipe_json,
        estimators=tuple(map(sklearn_adapter.SkopsObject, estimators)),
        leaderboard=tuple(row for layer in layers for row in layer.leaderboard),
        training_fingerprint=compute_fingerprint(
            matrix[training], target[training], data.is_subsampled
        ),
        training_scores=scores,
        oof=oof,
        was_interrupted=False,
        warnings=tuple(progress.warnings),
        score_history=np.array([*progress.score_history, final_score]),
        diagnostics=diagnostics.Diagnostics.from_predictions(oof_target, predictions, rule),
        conformal=ConformalCalibration.from_predictions(
            matrix, oof_rows, oof_target, predictions, exposure_index
        ),
        background=shapley_background.ShapleyBackground.from_matrix(data.schema, matrix),
        date_limits=find_date_limits(data.schema, matrix) if target.times is None else (),
        minimizes_metric=data.metric.better == "lower",
        has_validation_table=data.options.validation is not None,
        search=layers[0].search_state,
        drift_reference=DriftReference.from_matrix(
            data.schema, matrix[training], recipe.min_row_count, data.role_columns.get("timestamp")
        ),
    )


def _select_reported_rows(dataset: LayerDataset) -> Array | slice:
    """Return an index of all rows but those of `extra_train`, which no summary describes."""
    if dataset.extra_start is None:
        return slice(None)
    extra_rows = slice(dataset.extra_start, dataset.validation_start)
    return np.delete(np.arange(len(dataset.target)), extra_rows)
