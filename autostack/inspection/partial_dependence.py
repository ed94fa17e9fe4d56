"""Partial dependence: the mean prediction when one column has the same value in every row.

The *grid* is the list of those values. Each is copied from a *donor row* that has it, with all the
features that encode it, so the model receives only values that occur.
"""

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, sample_rows
from autostack.core.validation import check_count
from autostack.data import find_column
from autostack.errors import InputError
from autostack.inspection.column_mixing import ColumnMixer, MixedRows
from autostack.inspection.column_values import parse_values
from autostack.models.state import PredictorState

CATEGORICAL_KINDS = ("category", "boolean", "compound")
_ORDERED_KINDS = ("number", "code", "date", "time", "duration")


def compute_partial_dependence(
    state: PredictorState,
    frame: pd.DataFrame,
    matrix: FeatureMatrix,
    column: str,
    *,
    grid_size: int,
    max_rows: int | None,
) -> pd.DataFrame:
    """Return the result of `Predictor.partial_dependence` for `frame`, encoded as `matrix`."""
    check_count("grid_size", grid_size)
    max_rows = None if max_rows is None else check_count("max_rows", max_rows)
    encoders = {encoder.name: encoder for encoder in state.schema.columns}
    name = find_column(encoders, column, "feature")
    encoder = encoders[name]
    if encoder.kind not in (*CATEGORICAL_KINDS, *_ORDERED_KINDS):
        expected = "a numeric, categorical or date column that the model uses"
        raise InputError(f"column must be {expected}; {name!r} has the type {encoder.kind!r}.")
    values = parse_values(state.schema, frame, encoder)
    if not values.notna().any():
        raise InputError(f"column {name!r} has no values in table.")
    grid = select_grid(values, encoder.kind, grid_size)
    means = average_predictions(state, matrix, name, grid.index.to_numpy(), max_rows)
    label, index = state.label, pd.Index(grid, name=name)
    if label.problem.is_classification:
        return label.format_probabilities(means, index)
    return pd.DataFrame({label.name: label.restore_dtype(means[:, 0])}, index)


def select_grid(values: pd.Series, kind: str, max_size: int) -> pd.Series:
    """Select the values at which to compute the partial dependence.

    Args:
        values: The column, in the user's units.
        kind: Its column type.
        max_size: The maximum number of values.

    Returns:
        Distinct values that are not missing, indexed by the position of a donor row. Categories are
        in descending order of frequency. Other values ascend, and are quantiles if too many.
    """
    values = values.reset_index(drop=True).dropna()
    if kind in CATEGORICAL_KINDS:
        counts = np.bincount(values.factorize()[0])
        return values.drop_duplicates().iloc[np.argsort(-counts, kind="stable")[:max_size]]
    values = values.sort_values(kind="stable")
    if values.nunique() > max_size:
        values = values.iloc[((np.arange(max_size) + 0.5) / max_size * len(values)).astype(int)]
    return values.drop_duplicates()


def average_predictions(
    state: PredictorState, matrix: FeatureMatrix, name: str, donor_rows: Array, max_rows: int | None
) -> Array:
    """Average the predictions with one column replaced by that of each donor row in turn.

    Args:
        state: The fitted predictor.
        matrix: The encoded rows.
        name: The column to replace.
        donor_rows: Indices into `matrix`. Shape (grid values,).
        max_rows: The size of the random sample of rows to average over, or None for all rows.

    Returns:
        Mean probabilities, or mean predictions in the label's unit. Shape (grid values, outputs).
    """
    problem = state.label.problem
    # The mean of a logarithmic prediction must be taken after converting it.
    restore_unit = np.asarray if problem.is_classification else problem.restore_predictions
    sample = sample_rows(np.arange(len(matrix)), max_rows, seed=0)
    mixer = ColumnMixer(state.schema, matrix[np.r_[sample, donor_rows]], state.predict)
    mask = np.array([[column == name for column in mixer.columns]])
    grid_indices, base_rows = np.indices((len(donor_rows), len(sample))).reshape(2, -1)
    mixed = MixedRows(base_rows, len(sample) + grid_indices, np.zeros_like(base_rows))
    predictions = restore_unit(mixer.predict_mixed(mask, mixed))
    return np.asarray(predictions.reshape(len(donor_rows), len(sample), -1).mean(1, dtype=float))
