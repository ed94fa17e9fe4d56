"""Prediction on synthetic rows that combine the columns of two rows.

Permutation importance, Shapley values and distillation need such rows. A *column* is a column of
the user's table. It may be encoded as several features (a date or a text is), which are always
moved together.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, concatenate_tfidf
from autostack.data import Schema

type PredictFunction = Callable[[FeatureMatrix], Array]

MAX_BATCH_VALUES = 4_000_000  # rows times features


class MixedRows(NamedTuple):
    """The sources of synthetic rows. Each array has shape (synthetic rows,).

    Attributes:
        base_rows: The row that supplies the columns outside the mask.
        donor_rows: The row that supplies the columns in the mask.
        mask_indices: The index of the mask.
    """

    base_rows: Array
    donor_rows: Array
    mask_indices: Array


class ColumnMixer:
    """Builds synthetic rows from the rows of a feature matrix, and predicts them.

    Attributes:
        matrix: The encoded rows from which values are taken.
        predict: Maps a feature matrix to predictions of shape (rows, outputs).
        columns: For each table column that the model uses, by name and in feature order, the part
            of `matrix` that encodes it. For example, `columns["date"]` has every row, but only the
            timestamp and calendar features of that column.
    """

    def __init__(self, schema: Schema, matrix: FeatureMatrix, predict: PredictFunction) -> None:
        self.matrix = matrix
        self.predict = predict
        self.columns = schema.split_by_column(matrix)
        self._values = np.ascontiguousarray(matrix.values)  # row-major, since rows are gathered
        self._feature_counts = np.array([item.values.shape[1] for item in self.columns.values()])
        indexed = enumerate(self.columns.values())
        self._tfidf = {index: item.tfidf for index, item in indexed if item.tfidf is not None}

    def find_differences(self, row: int, other_rows: Array) -> Array:
        """Find the columns in which other rows may differ from one row. Text always may.

        Args:
            row: An index in `matrix`.
            other_rows: The indices of the rows to compare it with.

        Returns:
            Shape (other rows, columns), bool.
        """
        differs = self._values[other_rows].view(np.uint32) != self._values[row].view(np.uint32)
        first_features = self._feature_counts.cumsum() - self._feature_counts
        differences: Array = np.logical_or.reduceat(differs, first_features, axis=1)
        differences[:, list(self._tfidf)] = True
        return differences

    def predict_mixed(self, masks: Array, rows: MixedRows) -> Array:
        """Predict synthetic rows, in batches of about `MAX_BATCH_VALUES` feature values at most.

        Args:
            masks: Shape (masks, columns), bool. True for the columns to take from the donor row.
            rows: The two rows of `matrix` and the mask that make up each synthetic row.

        Returns:
            Predictions. Shape (synthetic rows, outputs).
        """
        batch_count = len(rows.base_rows) * self._values.shape[1] // MAX_BATCH_VALUES + 1
        batches = np.array_split(np.array(rows), batch_count, axis=1)
        matrices = (
            self.mix_rows(base, donors, masks[indices]) for base, donors, indices in batches
        )
        return np.vstack([self.predict(matrix) for matrix in matrices])

    def mix_rows(self, base_rows: Array, donor_rows: Array, masks: Array) -> FeatureMatrix:
        """Build one synthetic row for each base row, donor row and row of `masks`."""
        values = self._values[base_rows]
        feature_masks = masks.repeat(self._feature_counts, axis=1)
        np.copyto(values, self._values[donor_rows], where=feature_masks)
        tfidf = concatenate_tfidf(
            block[np.where(masks[:, column_index], donor_rows, base_rows)]
            for column_index, block in self._tfidf.items()
        )
        return FeatureMatrix(values, self.matrix.is_category, tfidf)
