"""A *local level*: an intercept that changes over time, overall and for each category.

Time is divided into *periods*. A *key* is a uint64 that packs a row's values in a pair of columns;
a single column is paired with itself. `@record(tag)` defines a frozen dataclass that a saved
predictor stores under `tag`.
"""

import numpy as np

from autostack.core import Array, FeatureMatrix, record
from autostack.features.target_encoding import pack_pair


@record("level_table")
class LevelTable:
    """The level of each key in each period.

    Attributes:
        pair: The indices of the two columns that form the key.
        keys: Shape (keys,), uint64, sorted.
        levels: Shape (keys, periods, outputs), float32.
    """

    pair: tuple[int, int]
    keys: Array
    levels: Array


@record("local_level")
class LocalLevelModel:
    """The sum of an overall level and of the levels of a row's keys, in the row's period.

    Attributes:
        time_column: The index of the column that holds the time.
        boundaries: Shape (periods - 1,), ascending. The times that separate the periods.
        overall_levels: Shape (periods, outputs), float32.
        tables: The levels by key.
    """

    time_column: int
    boundaries: Array
    overall_levels: Array
    tables: tuple[LevelTable, ...]

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Look up each row's level at the time in its `time_column`.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Shape (rows, outputs).
        """
        return self.look_up_levels(matrix, matrix.values[:, self.time_column])

    def look_up_levels(self, matrix: FeatureMatrix, times: Array) -> Array:
        """Look up each row's level at a given time.

        Args:
            matrix: The input features, which hold the keys.
            times: Shape (rows,). A time after the last boundary, or NaN, is in the last period.

        Returns:
            Shape (rows, outputs). A table adds nothing to a row whose key it lacks.
        """
        periods = np.searchsorted(self.boundaries, times)
        levels: Array = self.overall_levels[periods]
        for table in self.tables:
            row_keys = pack_pair(matrix, table.pair)
            indices = np.searchsorted(table.keys[:-1], row_keys)
            levels += table.levels[indices, periods] * (table.keys[indices] == row_keys)[:, None]
        return levels
