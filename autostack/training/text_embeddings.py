"""The choice of the text columns that get pretrained embeddings, by the recipe or by validation."""

import os
from dataclasses import replace
from importlib.util import find_spec
from typing import cast

import numpy as np
import pandas as pd
from scipy import sparse

from autostack.core import Array, FeatureMatrix, Target, model_files
from autostack.core.model_files import PretrainedModel
from autostack.core.threads import limit_blas_threads
from autostack.data import Schema
from autostack.data.file_formats import mask_values
from autostack.data.text_encoder import TextEncoder
from autostack.errors import PretrainedModelError, logger
from autostack.features import text_embedding
from autostack.features.base import FeatureContext
from autostack.features.text import fit_text_ridge
from autostack.features.text_embedding import TextEmbedding, fit_text_embedding
from autostack.recipe import Recipe
from autostack.training.options import FitOptions
from autostack.training.progress import Progress

_SWITCH_VARIABLE = "AUTOSTACK_TEXT_EMBEDDINGS"
_MAX_VALIDATION_ROWS = 10_000
_MIN_STANDARD_ERRORS = 2.0
_MAX_TIME_FRACTION = 0.2  # of the time limit, for the download and again for embedding
# Measured with the default model on one core.
_SECONDS_PER_COLUMN = 0.3
_SECONDS_PER_ROW = 20e-6
_SECONDS_PER_CHARACTER = 0.15e-6
_SECONDS_PER_VALIDATION_ROW = 150e-6


def add_text_embeddings(
    schema: Schema,
    matrix: FeatureMatrix,
    frame: pd.DataFrame,
    target: Target,
    *,
    recipe: Recipe,
    options: FitOptions,
    progress: Progress,
) -> tuple[Schema, FeatureMatrix]:
    """Add embeddings to the text columns that `recipe.text_embeddings` selects.

    Args:
        schema: The fitted encoders.
        matrix: `frame`, encoded by `schema`.
        frame: The training rows.
        target: Their labels.
        recipe: Names the model, and the columns or "auto".
        options: The options of the fit, with `time_limit` in seconds.
        progress: Receives what was done, and why.

    Returns:
        The schema and the matrix with the additional features.

    Raises:
        PretrainedModelError: The recipe requires embeddings, but the model is unavailable.
    """
    is_auto = recipe.text_embeddings == "auto"
    budget_seconds = _MAX_TIME_FRACTION * cast(float, options.time_limit) if is_auto else np.inf
    names = _list_requested_columns(schema, recipe, progress)
    if is_auto:
        affordable = _list_affordable_columns(schema, matrix, names, budget_seconds)
        if skipped := [name for name in names if name not in affordable]:
            progress.log_info(f"time_limit is too short for the text embeddings of {skipped}.")
        names = affordable
    if not names:
        return schema, matrix
    try:
        model = _load_model(recipe.text_model, budget_seconds)
    except PretrainedModelError as error:
        if not is_auto:
            raise
        # A warning is saved with the predictor, and the cause may quote a path or a proxy.
        progress.log_warning(
            f"The fit uses no text embeddings, since {recipe.text_model.partition('@')[0]} is "
            "unavailable. Set the recipe's text_embeddings to false to skip the attempt.",
        )
        logger.warning("%s", error)
        return schema, matrix

    columns = {name: mask_values(frame[name], schema.na_values) for name in names}
    fitted = {name: fit_text_embedding(model, column) for name, column in columns.items()}
    embeddings = {name: embedding for name, embedding in fitted.items() if embedding}
    features = {name: embeddings[name].encode(columns[name]) for name in embeddings}
    if skipped := [name for name in names if name not in embeddings]:
        progress.log_info(f"{skipped} have too few distinct texts for text embeddings.")
    if is_auto and features:
        features = _select_useful_features(features, matrix, target)
    if features:
        progress.log_info(f"Added text embeddings ({model.name}) of {list(features)}.")
    if unused := [name for name in embeddings if name not in features]:
        progress.log_info(f"Text embeddings of {unused} do not lower the validation loss.")
    return _insert_features(schema, matrix, embeddings, features)


def build_replay_keys(schema: Schema) -> dict[str, object]:
    """Return the recipe keys that embed the same columns of another table with the same model."""
    embeddings = {
        column.name: column.embedding
        for column in schema.columns
        if isinstance(column, TextEncoder) and column.embedding
    }
    if not embeddings:
        return {"text_embeddings": False}
    model = next(iter(embeddings.values())).model
    return {"text_embeddings": tuple(embeddings), "text_model": model.reference}


def _list_requested_columns(schema: Schema, recipe: Recipe, progress: Progress) -> list[str]:
    """Return the text columns that the recipe asks for, in feature order."""
    kinds = schema.kinds  # which is built on each access
    names = [name for name in schema.needed if kinds[name] == "text"]
    requested = recipe.text_embeddings
    if isinstance(requested, tuple):
        if invalid := [name for name in requested if name not in names]:
            progress.log_warning(
                f"The recipe's text_embeddings lists {invalid}, which get none, since the text "
                f"columns are {names}."
            )
        return [name for name in names if name in requested]
    if requested == "auto":
        is_enabled = os.environ.get(_SWITCH_VARIABLE) != "0"
        return names if names and is_enabled and find_spec("model2vec") else []
    return names if requested else []


def _list_affordable_columns(
    schema: Schema, matrix: FeatureMatrix, names: list[str], budget_seconds: float
) -> list[str]:
    """Return the columns that fit the budget. A timing would make a resumed fit choose others."""
    affordable = []
    for name in names:
        lengths = matrix.values[:, schema.feature_indices[name][-1]]
        character_count = np.nansum(lengths.clip(max=text_embedding.MAX_CHARACTERS), dtype=float)
        seconds = _SECONDS_PER_COLUMN + _SECONDS_PER_ROW * len(matrix)
        seconds += _SECONDS_PER_CHARACTER * character_count
        seconds += _SECONDS_PER_VALIDATION_ROW * min(len(matrix), _MAX_VALIDATION_ROWS)
        if seconds <= budget_seconds:
            affordable.append(name)
            budget_seconds -= seconds
    return affordable


def _load_model(reference: str, budget_seconds: float) -> PretrainedModel:
    """Find and load the model, so that every cause of failure is raised here."""
    model_files.import_extra("model2vec", "text")
    timeout_seconds = min(budget_seconds, model_files.DOWNLOAD_TIMEOUT_SECONDS)
    model = model_files.find_model(reference, text_embedding.MODEL_FILES, timeout_seconds)
    text_embedding.load_static_model(model)
    return model


def _select_useful_features(
    features: dict[str, Array], matrix: FeatureMatrix, target: Target
) -> dict[str, Array]:
    """Keep each block that significantly improves a ridge regression on TF-IDF and earlier ones."""
    rows = target.sample_stratified(_MAX_VALIDATION_ROWS)
    matrix, target = matrix[rows], target[rows]
    errors = _compute_ridge_errors(matrix, target)
    selected = {}
    for name, block in features.items():
        inputs = sparse.hstack([matrix.tfidf, sparse.csr_array(np.nan_to_num(block[rows]))], "csr")
        extended = replace(matrix, tfidf=inputs)
        extended_errors = _compute_ridge_errors(extended, target)
        gains = errors - extended_errors
        if gains.mean() > _MIN_STANDARD_ERRORS * gains.std() / len(gains) ** 0.5:
            selected[name] = block
            matrix, errors = extended, extended_errors
    return selected


def _compute_ridge_errors(matrix: FeatureMatrix, target: Target) -> Array:
    """Return each row's weighted squared error under cross-validation, of shape (rows,)."""
    context = FeatureContext(matrix, target, seed=0)
    targets, weights = context.centered_targets, target.loss_weights[:, None]
    with limit_blas_threads():
        ridge = fit_text_ridge(context)
    predictions = ridge.get_training_values(matrix) if ridge else np.zeros_like(targets)
    # The ridge penalty is not tuned. Without rescaling, a block could win by mere shrinkage.
    scale = np.sum(weights * predictions * targets) / (np.sum(weights * predictions**2) + 1e-12)
    return np.asarray(weights * (targets - max(scale, 0) * predictions) ** 2).sum(axis=1)


def _insert_features(
    schema: Schema,
    matrix: FeatureMatrix,
    embeddings: dict[str, TextEmbedding],
    features: dict[str, Array],
) -> tuple[Schema, FeatureMatrix]:
    """Return the schema with the embeddings of `features`, and the matrix that it would output."""
    if not features:
        return schema, matrix
    blocks = {name: block.values for name, block in schema.split_by_column(matrix).items()}
    columns = list(schema.columns)
    for index, column in enumerate(columns):
        if isinstance(column, TextEncoder) and (name := column.name) in features:
            columns[index] = replace(column, embedding=embeddings[name])
            blocks[name] = column.insert_embedding(blocks[name], features[name])
    schema = replace(schema, columns=tuple(columns))
    return schema, FeatureMatrix(np.hstack([*blocks.values()]), schema.is_category, matrix.tfidf)
