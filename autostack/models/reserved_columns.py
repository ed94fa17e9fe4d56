"""The *reserved columns*, which learners must not use freely: exposure, and constrained columns.

They are set to 0 in the feature matrix, so no feature generator or learner can depend on them. The
stack multiplies its output by the exposure. The constrained columns move to
`FeatureMatrix.monotone_values`, which only `MonotoneColumns` and `MonotoneEffect` read.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from autostack.core import Array, FeatureMatrix, record
from autostack.errors import InputError

MAX_EXPOSURE = 1e29  # the encoder clips infinity to 1e30


@record("reserved_columns")
class ReservedColumns:
    """The positions of the reserved columns in the feature matrix.

    Attributes:
        is_reserved: Marks all of their features. Shape (features,), bool.
        exposure_name: The name of the exposure column, if any.
        exposure_index: The feature that is the exposure divided by its training mean, if any.
        monotone_indices: The feature that orders each constrained column. Shape (constraints,).
        directions: 1 or -1, which makes each constraint increasing. Shape (constraints,), float32.
        fill_values: Replaces a missing value of those features, unless it is NaN.
    """

    is_reserved: Array
    exposure_name: str | None
    exposure_index: int | None
    monotone_indices: Array
    directions: Array
    fill_values: Array

    def mask_features(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """Return a copy of a schema's output in which learners cannot see the reserved columns."""
        masked = replace(matrix, values=np.where(self.is_reserved, np.float32(0), matrix.values))
        if not len(self.monotone_indices):
            return masked
        values = matrix.values[:, self.monotone_indices]
        values = np.where(np.isnan(values), self.fill_values, values) * self.directions
        return replace(masked, monotone_values=values)

    def get_exposure(self, matrix: FeatureMatrix) -> Array | None:
        """Return the relative exposure of a schema's output, with shape (rows,), if it has one."""
        return None if self.exposure_index is None else matrix.values[:, self.exposure_index]


def check_exposure(exposure: Array, column_name: str | None) -> None:
    """Raise `InputError` if an encoded exposure is missing, negative or infinite."""
    if not (is_valid := (exposure >= 0) & (exposure < MAX_EXPOSURE)).all():
        raise InputError(
            f"Every row to predict needs an exposure of 0 or more in column {column_name!r}, but "
            f"{np.count_nonzero(~is_valid):,} lack one. Set it to 1 to predict the rate."
        )


@record("monotone_columns")
class MonotoneColumns:
    """A feature transformer that appends the constrained columns, for monotone trees to split."""

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Return `matrix.monotone_values`, of shape (rows, constrained columns)."""
        assert matrix.monotone_values is not None
        return matrix.monotone_values

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return no names, since these are original columns and not generated features."""
        return []


@record("monotone_effect")
class MonotoneEffect:
    """A sum of non-decreasing piecewise-linear functions, one for each constrained column.

    Attributes:
        knots: The ascending values between which each function is linear. It is constant outside.
        heights: Each function's non-decreasing values at its knots.
        missing_heights: Each function's value for a missing input. Shape (constrained columns,).
    """

    knots: tuple[Array, ...]
    heights: tuple[Array, ...]
    missing_heights: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Return the term to add to the raw predictions. Shape (rows, 1), float32."""
        assert matrix.monotone_values is not None
        total = np.zeros(len(matrix))
        for index, values in enumerate(matrix.monotone_values.T):
            heights = np.interp(values, self.knots[index], self.heights[index])
            total += np.where(np.isnan(values), self.missing_heights[index], heights)
        return total.astype(np.float32)[:, None]
