"""Synthetic rows near the training rows, labeled with a teacher's predictions, for distillation.

A teacher overfits its training rows, so its predictions for them differ from those for new rows.
Each synthetic row therefore starts from a *base row*, and moves toward a similar *donor row*, as in
the MUNGE method: it takes some columns from the donor, and interpolates the numeric ones.
"""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target
from autostack.data import Schema
from autostack.data.encoders import DatetimeEncoder, NumericEncoder
from autostack.features.dense_encoding import fit_dense_encoder
from autostack.inspection.column_mixing import ColumnMixer, PredictFunction
from autostack.inspection.column_values import parse_values
from autostack.training.execution.deadline import Deadline

_BATCH_ROWS = 1_024
_FIRST_BATCH_ROWS = 128  # a slow teacher must not exceed the time limit on one batch
_MAX_BATCH_VALUES = 500_000  # rows times features
_MAX_DISTANCE_INDICATORS = 200
# Set on the development tables of benchmarks/tabarena.py.
_ROWS_PER_CANDIDATE = 48  # so a donor is among the roughly this many nearest rows
_MAX_CANDIDATE_COUNT = 512
_MAX_SWAP_PROBABILITY = 0.5
_INTERPOLATION_PROBABILITY = 0.5
_RANK_NOISE = 0.02
_FORECAST_FRACTION = 0.25  # of the training period


class SyntheticRows(NamedTuple):
    """Synthetic rows in random order.

    Attributes:
        matrix: Their features, as the schema would encode them.
        predictions: The teacher's predictions. Shape (rows, outputs).
        base_rows: The index of each row's base row. Shape (rows,).
    """

    matrix: FeatureMatrix
    predictions: Array
    base_rows: Array


class RowSynthesizer:
    """Generates and labels synthetic rows.

    Args:
        schema: The teacher's schema.
        matrix: The training rows.
        target: Their labels, used only to select the columns of a very wide matrix.
        predict: The teacher.
    """

    def __init__(
        self, schema: Schema, matrix: FeatureMatrix, target: Target, predict: PredictFunction
    ) -> None:
        self._mixer = ColumnMixer(schema, matrix, predict)
        self._encoder = fit_dense_encoder(matrix, target, max_indicators=_MAX_DISTANCE_INDICATORS)
        numeric = (column for column in schema.columns if isinstance(column, NumericEncoder))
        indices = [schema.feature_indices[column.name][0] for column in numeric]
        columns = {index: matrix.values[:, index] for index in sorted(indices)}
        self._sorted_values = {
            index: np.sort(values[~np.isnan(values)])
            for index, values in columns.items()
            if not np.isnan(values).all()
        }

    def generate_rows(
        self, max_rows: int, *, deadline: Deadline, thread_count: int, seed: int
    ) -> SyntheticRows:
        """Generate `max_rows` rows or, at `deadline`, fewer; but at least one batch."""
        matrix = self._mixer.matrix
        order = np.random.default_rng(seed).permutation(len(matrix))
        base_rows = np.resize(order, max_rows)  # all rows are used equally often

        def label_batch(rows: slice) -> SyntheticRows | None:
            if rows.start and not deadline.remaining_seconds:
                return None
            batch = self._create_batch(base_rows[rows], np.random.default_rng([seed, rows.start]))
            return SyntheticRows(batch, self._mixer.predict(batch), base_rows[rows])

        max_size = min(_BATCH_ROWS, _MAX_BATCH_VALUES // len(matrix.is_category) + 1)
        with ThreadPoolExecutor(thread_count) as executor:  # Ctrl-C cancels the pending batches
            results = executor.map(label_batch, _iterate_batches(max_rows, max_size))
            matrices, predictions, bases = zip(*filter(None, results), strict=True)
        return SyntheticRows(_stack_rows(matrices), np.vstack(predictions), np.concatenate(bases))

    def _create_batch(self, base_rows: Array, rng: np.random.Generator) -> FeatureMatrix:
        matrix = self._mixer.matrix
        donor_rows = self._find_donors(base_rows, rng)
        probabilities = rng.uniform(0, _MAX_SWAP_PROBABILITY, (len(base_rows), 1))
        masks = rng.random((len(base_rows), len(self._mixer.columns))) < probabilities
        batch = self._mixer.mix_rows(base_rows, donor_rows, masks)
        rows = np.flatnonzero(rng.random(len(base_rows)) < _INTERPOLATION_PROBABILITY)
        # One fraction for the whole row preserves the correlations between columns.
        fractions = rng.uniform(-0.5, 0.5, len(rows))
        for index, sorted_values in self._sorted_values.items():
            # Interpolating ranks gives only values that occur, so an integer remains one.
            ends = matrix.values[np.array([base_rows[rows], donor_rows[rows]]), index]
            low, high = (np.searchsorted(sorted_values, ends, side) for side in ("left", "right"))
            start, end = (low + high) / 2
            ranks = start + (end - start) * (fractions + rng.normal(0, _RANK_NOISE, len(rows)))
            values = sorted_values.take(ranks.astype(np.intp), mode="clip")
            is_present = ~np.isnan(ends).any(axis=0)
            batch.values[rows[is_present], index] = values[is_present]
        return batch

    def _find_donors(self, base_rows: Array, rng: np.random.Generator) -> Array:
        """Return, for each base row, the nearest other row in a random sample of the rows."""
        matrix = self._mixer.matrix
        size = min(len(matrix) // _ROWS_PER_CANDIDATE + 2, _MAX_CANDIDATE_COUNT, len(matrix))
        candidates = rng.choice(len(matrix), size, replace=False)
        points, queries = (
            self._encoder.transform(matrix[rows]) for rows in (candidates, base_rows)
        )
        distances = (points**2).sum(axis=1) / 2 - queries @ points.T  # up to a constant per query
        distances[base_rows[:, None] == candidates] = np.inf
        return np.asarray(candidates[distances.argmin(axis=1)])


def shift_to_future(
    schema: Schema, frame: pd.DataFrame, matrix: FeatureMatrix, timestamp: str, seed: int
) -> FeatureMatrix:
    """Move a random half of the rows to times after the training period, where forecasts lie.

    Args:
        schema: The teacher's schema.
        frame: The training rows.
        matrix: Their features.
        timestamp: The name of the time column. If it is no feature, nothing changes.
        seed: The seed of the rows and of their times.

    Returns:
        The features of all rows.
    """
    encoder = next((column for column in schema.columns if column.name == timestamp), None)
    if not isinstance(encoder, DatetimeEncoder | NumericEncoder):
        return matrix
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(rng.random(len(matrix)) < 0.5)
    values = matrix.values.copy()
    indices = schema.feature_indices[timestamp]
    if isinstance(encoder, DatetimeEncoder):
        times = parse_values(schema, frame, encoder)
        # Whole weeks preserve the weekday and the time of day.
        week = pd.Timedelta(weeks=1)
        horizon = _FORECAST_FRACTION * (times.max() - times.min()) / week
        offsets = (times.max() - times.iloc[rows]) / week + rng.uniform(0, horizon, len(rows))
        future = times.iloc[rows] + np.ceil(offsets) * week
        values[np.ix_(rows, indices)] = encoder.encode(future)
    else:
        first, last = np.nanquantile(values[:, indices[0]], [0, 1])
        horizon = _FORECAST_FRACTION * (last - first)
        values[rows, indices[0]] = last + rng.uniform(0, horizon, len(rows))
    return replace(matrix, values=values)


def _iterate_batches(row_count: int, max_size: int) -> Iterator[slice]:
    """Yield consecutive slices whose sizes double up to `max_size`."""
    start, size = 0, min(_FIRST_BATCH_ROWS, max_size)
    while start < row_count:
        yield slice(start, start + size)
        start, size = start + size, min(2 * size, max_size)


def _stack_rows(matrices: tuple[FeatureMatrix, ...]) -> FeatureMatrix:
    from scipy import sparse

    blocks = [matrix.tfidf for matrix in matrices if matrix.tfidf is not None]
    values = np.vstack([matrix.values for matrix in matrices])
    tfidf = sparse.vstack(blocks, "csr") if blocks else None
    return FeatureMatrix(values, matrices[0].is_category, tfidf)
