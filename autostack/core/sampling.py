"""Row subsampling, which bounds the cost of computing statistics on large tables."""

import numpy as np

from autostack.core.records import Array


def sample_rows(row_indices: Array, max_count: int | None, seed: int) -> Array:
    """Return `row_indices`, or a sorted random sample of `max_count` of them if there are more.

    Args:
        row_indices: Shape (rows,). The indices to sample from, without replacement.
        max_count: The maximum sample size, or None for no limit.
        seed: The seed of the random sample.

    Returns:
        Row indices. Shape (at most `max_count`,).
    """
    if max_count is None or len(row_indices) <= max_count:
        return row_indices
    rng = np.random.default_rng(seed)
    return np.sort(rng.choice(row_indices, max_count, replace=False, shuffle=False))


def get_strided_rows(row_count: int, max_count: int) -> slice:
    """Return a slice that selects evenly spaced rows, starting with the first.

    Args:
        row_count: The number of rows to select from.
        max_count: The maximum number of selected rows. All rows are selected if `row_count` is
            less than this; otherwise at least half of `max_count` are.

    Returns:
        A slice with only a step.
    """
    return slice(None, None, row_count // max_count + 1)
