"""The columns that hold the out-of-fold predictions of external models.

The *recipe*, which configures the stack, names them in its configs of the family "external".
`autostack.models.external` explains how they are hidden from the other models.
"""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from autostack.core import Array, Target
from autostack.data import metadata_columns
from autostack.data.encoders import MAX_MAGNITUDE, NumericEncoder
from autostack.data.value_parsing import parse_column
from autostack.errors import InputError
from autostack.models.external import separate_external_values
from autostack.recipe import Recipe

if TYPE_CHECKING:
    from autostack.training.preparation import TrainingData

_PROBABILITY_TOLERANCE = 1e-3  # for rounding errors


def list_external_columns(recipe: Recipe) -> list[str]:
    """Return the distinct columns that the recipe's external models read."""
    return list({name: None for names in _get_columns_by_model(recipe).values() for name in names})


def attach_external_columns(
    data: TrainingData, frame: pd.DataFrame, test_frame: pd.DataFrame | None, recipe: Recipe
) -> TrainingData:
    """Add the external models' columns to the schema and to the matrices.

    Args:
        data: The training data, which was prepared without those columns.
        frame: The rows that train, with them.
        test_frame: In a competition, the rows that will be predicted.
        recipe: Names the external models.

    Returns:
        The extended data; `data` itself if there are no external models.

    Raises:
        InputError: The predictions are invalid, or an option of the fit excludes them.
    """
    if not (columns_by_model := _get_columns_by_model(recipe)):
        return data
    for keyword, is_used in {
        "exposure": "exposure" in data.role_columns,
        "monotone_constraints": bool(data.monotone_constraints),
        "validation": data.options.validation is not None,
    }.items():
        if is_used:
            raise InputError(f"External predictions cannot be used with {keyword}.")
    encoders, values = {}, {}
    for name in list_external_columns(recipe):
        encoders[name], values[name] = _parse_predictions(frame, name)
    rows = np.arange(len(frame))
    if data.fixed_splits:  # the earliest rows of a time series have no out-of-fold predictions
        rows = np.unique(np.concatenate([split.validation for split in data.fixed_splits]))
    elif recipe.resampling != "kfold":  # which rows are validated is not known yet
        has_values = ~np.isnan(np.hstack([*values.values()])).all(axis=1)
        rows = rows[has_values] if has_values.any() else rows
    target = data.dataset.target[rows]
    for model, names in columns_by_model.items():
        predictions = np.hstack([values[name][rows] for name in names])
        _check_predictions(model, frame[list(names)].iloc[rows], predictions, target)
    for name, encoder in encoders.items():
        test_values = np.zeros(0) if test_frame is None else encoder.encode(test_frame[name])
        if target.problem.is_classification and not _is_probability(test_values).all():
            raise InputError(f"The test predictions in {name!r} must be probabilities from 0 to 1.")
    schema = replace(data.schema, columns=(*data.schema.columns, *encoders.values()))
    block = np.full((len(data.dataset.matrix), len(encoders)), np.nan)  # NaN in any extra rows
    block[: len(frame)] = np.hstack([values[name] for name in schema.prediction_columns])
    matrix = data.dataset.matrix.append_columns(block)
    external_values = separate_external_values(matrix, schema.prediction_columns).external_values
    dataset = replace(
        data.dataset, matrix=replace(data.dataset.matrix, external_values=external_values)
    )
    return replace(data, schema=schema, dataset=dataset, unmasked_matrix=matrix)


def _get_columns_by_model(recipe: Recipe) -> dict[str, tuple[str, ...]]:
    layers = (recipe.get_layer_config(number + 1) for number in range(recipe.layers))
    return {
        name: config.settings["columns"]
        for layer in layers
        for name, config in layer.portfolio.items()
        if config.family == "external"
    }


def _parse_predictions(frame: pd.DataFrame, name: str) -> tuple[NumericEncoder, Array]:
    """Return the column's encoder, and its values of shape (rows, 1), with NaN for infinity."""
    if name not in frame:
        raise InputError(f"The table lacks {name!r}, which holds an external model's predictions.")
    parsed = parse_column(frame[name], ["number"])
    values = np.where(np.abs(parsed.values) < MAX_MAGNITUDE, parsed.values, np.nan)
    return NumericEncoder(name, "prediction", parsed.value_format, 0.0, 1.0, ()), values[:, None]


def _is_probability(values: Array) -> Array:
    return np.asarray(np.abs(values - 0.5) <= 0.5 + _PROBABILITY_TOLERANCE)


def _check_predictions(model: str, frame: pd.DataFrame, values: Array, target: Target) -> None:
    """Raise `InputError` unless `values`, of shape (rows, columns), suit the labels."""
    problem = target.problem
    subject = f"The external model {model!r}"
    allowed_counts = (1, 2) if problem.type == "binary" else (problem.output_count,)
    if values.shape[1] not in allowed_counts:
        expected = " or ".join(map(str, allowed_counts))
        raise InputError(
            f"{subject} has {values.shape[1]} columns, but a {problem.type} label needs {expected}."
        )
    for name, column in zip(frame, values.T, strict=True):
        is_valid, requirement = np.isfinite(column), "an out-of-fold prediction"
        if problem.is_classification:
            is_valid = _is_probability(column)
            requirement = "an out-of-fold probability from 0 to 1"
        metadata_columns.reject_rows(frame[name], ~is_valid, requirement)
        if problem.type == "regression" and np.allclose(column, target.restore_labels(), 1e-7, 0):
            raise InputError(f"{subject} holds the labels themselves in {name!r}.")
    if problem.is_classification and np.isin(values, (0, 1)).all():
        raise InputError(f"{subject} holds classes or labels; it needs probabilities.")
