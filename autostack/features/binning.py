"""LightGBM datasets whose histogram bins are quick to compute, and still separate rare values.

LightGBM computes the bins from a random sample of rows. Its default of 200,000 rows can take longer
than the boosting, and a small sample misses a rare value, on which no tree can then split.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

from autostack.core import Array

if TYPE_CHECKING:
    import lightgbm

_ROWS_PER_BIN = 10  # in each half of the summary


def create_binned_dataset(
    values: Array, options: dict[str, Any], categorical: list[int]
) -> lightgbm.Dataset:
    """Create a training set whose bins are computed from a summary of each whole column.

    Half of the summary is evenly spaced quantiles of the column's rows. The other half is quantiles
    of its distinct values, among which a rare value counts as much as a frequent one.

    Args:
        values: The features. Shape (rows, columns), float32.
        options: LightGBM's parameters, including `max_bin`.
        categorical: The indices of the categorical columns.

    Returns:
        The dataset, without labels.
    """
    import lightgbm

    count = _ROWS_PER_BIN * options["max_bin"]
    reference = None
    if len(values) > 2 * count:
        levels = (np.arange(count) + 0.5) / count
        summary = np.empty((2 * count, values.shape[1]), np.float32, order="F")
        for index, column in enumerate(values.T):
            column = np.sort(np.fmin(column, np.inf))  # NaN is not equal to itself, unlike infinity
            distinct = column[np.r_[True, column[1:] != column[:-1]]]
            summary[:count, index] = column[(levels * len(column)).astype(int)]
            summary[count:, index] = distinct[(levels * len(distinct)).astype(int)]
            summary[-1, index] = column[-1]
        summary[summary == np.inf] = np.nan
        reference = lightgbm.Dataset(summary, params=options, categorical_feature=categorical)
    return lightgbm.Dataset(
        values, reference=reference, params=options, categorical_feature=categorical
    )
