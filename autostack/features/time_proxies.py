"""Masking of *time proxies*: columns that are nearly monotonic in time, such as a date or row ID.

With time proxies, a model can fit the noise of each date, and then extrapolates the noise of the
last training date to all later rows. Without them, it cannot learn a trend. Time-series
cross-validation decides which of the two models is better.
"""

from dataclasses import replace

import numpy as np

from autostack.core import FeatureMatrix, Target, get_strided_rows

_MIN_RANK_CORRELATION = 0.8
_MAX_DISCORDANT_FRACTION = 0.02
_MAX_SAMPLE_ROWS = 2_000
_MAX_PAIRWISE_ROWS = 200


def mask_time_proxies(matrix: FeatureMatrix, target: Target) -> FeatureMatrix:
    """Set the time proxies to 0, so that no model or feature fitted on the result uses them.

    A numeric column is a time proxy if it has a high absolute Spearman correlation with time and
    almost no discordant row pairs (as in Kendall's tau). The second test keeps measurements that
    merely have a trend, because they move against the trend more often. A pair is discordant if
    its earlier row is further along the trend. `np.triu` keeps each pair once, in half of the
    square matrix, hence the factor of 2.

    Args:
        matrix: The training rows.
        target: Their labels, which must have `times`, the time of each row.

    Returns:
        A copy of `matrix` with the same shape.
    """
    assert target.times is not None
    rows = np.argsort(target.times)[get_strided_rows(len(matrix), _MAX_SAMPLE_ROWS)]
    time_ranks = np.arange(len(rows)) - (len(rows) - 1) / 2
    is_time_proxy = np.zeros(len(matrix.is_category), bool)
    for column in np.flatnonzero(~matrix.is_category):
        values = matrix.values[rows, column]
        ranks = np.searchsorted(np.sort(values), values).astype(float)
        ranks -= ranks.mean()
        covariance = ranks @ time_ranks
        max_covariance = np.linalg.norm(ranks) * np.linalg.norm(time_ranks)
        if abs(covariance) > _MIN_RANK_CORRELATION * max_covariance:
            ascending = np.sign(covariance) * ranks[get_strided_rows(len(rows), _MAX_PAIRWISE_ROWS)]
            discordant_fraction = np.triu(ascending[:, None] > ascending).mean() * 2
            is_time_proxy[column] = discordant_fraction <= _MAX_DISCORDANT_FRACTION
    return replace(matrix, values=np.where(is_time_proxy, np.float32(0), matrix.values))
