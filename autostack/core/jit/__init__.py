"""Kernels (functions compiled by Numba), and the bounds checks that make them safe to call.

Kernels do not check array indices, and their arguments may come from a loaded file. Every model or
encoder therefore validates its arrays with the functions below before its first kernel call.

Most kernels read a transposed feature matrix of shape (columns, rows), so that their inner loops
access contiguous memory and compile to SIMD instructions. Numba is slow to import, so each module
in `JIT_MODULES` is imported on first attribute access, as in `jit.trees.predict_by_row`.
"""

from typing import TYPE_CHECKING

import lazy_loader
import numpy as np

from autostack.core.records import Array
from autostack.core.threads import LAZY_IMPORT_LOCK

_SUBMODULES = ("activations", "covariance", "features", "screening", "trees")
JIT_MODULES = [f"{__name__}.{name}" for name in _SUBMODULES]
CACHE_LINE_BYTES = 64

if TYPE_CHECKING:
    from autostack.core.jit import activations, covariance, features, screening, trees
else:
    _import_submodule, _, _ = lazy_loader.attach(__name__, _SUBMODULES)

    def __getattr__(name):
        with LAZY_IMPORT_LOCK:
            return _import_submodule(name)


def allocate_aligned(column_count: int, row_count: int, dtype: type = np.float32) -> Array:
    """Allocate an uninitialized transposed matrix that starts on a cache line boundary.

    A SIMD access that spans two cache lines takes twice as long as an aligned one.

    Args:
        column_count: The number of feature columns.
        row_count: The number of values in each feature column.
        dtype: The type of the values.

    Returns:
        Shape (column_count, row_count), C-contiguous.
    """
    buffer: Array = np.empty(column_count * row_count + CACHE_LINE_BYTES, dtype)
    aligned = buffer[-buffer.ctypes.data % CACHE_LINE_BYTES // buffer.itemsize :]
    return aligned[: column_count * row_count].reshape(column_count, row_count)


def check_bounds(is_valid: object, subject: str) -> None:
    """Raise an error if a bounds check on a kernel's arguments failed.

    Args:
        is_valid: The result of the check.
        subject: What was checked, as the subject of the error message, such as "a tree".

    Raises:
        ValueError: If `is_valid` is false.
    """
    if not is_valid:
        raise ValueError(f"{subject} has an invalid array shape or an out-of-bounds index")


def count_required_columns(column_indices: Array) -> int:
    """Return the minimum column count of a matrix for which all `column_indices` are valid.

    Args:
        column_indices: An integer array of any shape, which may be empty.

    Returns:
        The largest index plus 1, or 0 if there are no indices.

    Raises:
        ValueError: If an index is negative.
    """
    check_bounds(column_indices.min(initial=0) >= 0, "a column selection")
    return int(column_indices.max(initial=-1)) + 1


def is_in_range(values: Array, low: int, high: float) -> bool:
    """Return whether all `values` are in the half-open interval [low, high).

    Args:
        values: An array of any shape. An empty array passes, and NaN fails.
        low: The inclusive lower bound.
        high: The exclusive upper bound.

    Returns:
        False if any value is outside the interval.
    """
    return bool(values.size == 0 or low <= values.min() <= values.max() < high)


def are_valid_offsets(offsets: Array, item_count: int, min_length: int = 0) -> bool:
    """Return whether `offsets` partition an array into consecutive segments, like CSR's `indptr`.

    Args:
        offsets: Shape (segments + 1,). The start index of each segment, followed by `item_count`.
        item_count: The length of the partitioned array.
        min_length: The minimum length of a segment.

    Returns:
        False if a kernel could read out of bounds with these offsets.
    """
    lengths = np.diff(offsets.astype(np.int64))
    return bool(offsets[0] == 0 and offsets[-1] == item_count and (lengths >= min_length).all())
