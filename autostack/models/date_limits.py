"""The latest training date of each date column, which reveals that a predictor is forecasting.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np

from autostack.core import FeatureMatrix, record
from autostack.data import Schema


@record("date_limit")
class DateLimit:
    """The end of one date column's training range.

    Attributes:
        name: The column's name.
        feature_index: The index in the feature matrix of the column's encoded time.
        max_value: The maximum of that feature in training.
    """

    name: str
    feature_index: int
    max_value: float

    def is_exceeded(self, matrix: FeatureMatrix) -> bool:
        """Check whether most rows lie after the training range.

        Args:
            matrix: The features of the rows to predict.

        Returns:
            True if more than half of the rows have a later date.
        """
        later_count = np.count_nonzero(matrix.values[:, self.feature_index] > self.max_value)
        return bool(2 * later_count > len(matrix))


def find_date_limits(schema: Schema, matrix: FeatureMatrix) -> tuple[DateLimit, ...]:
    """Find the end of each date column's range.

    Args:
        schema: The column encoders that produced `matrix`.
        matrix: The training features. The first feature of a date column is its time.

    Returns:
        One limit for each date column that has a value.
    """
    kinds = schema.kinds
    limits = []
    for name, indices in schema.feature_indices.items():
        times = matrix.values[:, indices[0]]
        if kinds[name] == "date" and not np.isnan(times).all():
            limits.append(DateLimit(name, int(indices[0]), float(np.nanmax(times))))
    return tuple(limits)
