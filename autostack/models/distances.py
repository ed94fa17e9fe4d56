"""Pairwise Euclidean distances, for kernel, k-NN and Gaussian process models.

A squared distance `|p|**2 - 2 p.r + |r|**2` is one matrix product, of points and references that
are *extended* by two coordinates.
"""

from collections.abc import Iterator

import numpy as np

from autostack.core import Array

_CHUNK_BYTES = 600_000  # of pairwise values, so that they stay in the CPU cache


def extend_points(points: Array) -> Array:
    """Return the rows `[p, |p|**2, 1]`, of shape (points, dimensions + 2)."""
    return np.column_stack([points, np.vecdot(points, points), np.ones(len(points), points.dtype)])


def extend_references(references: Array, offset: float = 0.0) -> Array:
    """Return the columns `[-2 r, 1, |r|**2 + offset]`, of shape (dimensions + 2, references)."""
    norms = np.vecdot(references, references) + offset
    return np.vstack([-2 * references.T, np.ones_like(norms), norms])


def iterate_chunks(point_count: int, references: Array) -> Iterator[slice]:
    """Yield slices of the points, whose distances to the columns of `references` fit in cache."""
    size = max(_CHUNK_BYTES // max(references.shape[1] * references.itemsize, 1), 32)
    return (slice(start, start + size) for start in range(0, point_count, size))


def compute_distances(points: Array, references: Array) -> Array:
    """Compute pairwise Euclidean distances, as `sqrt(|p|**2 - 2 p.r + |r|**2)`.

    Squared distances are increased by 1e-5 to mask rounding errors, which the square root would
    magnify near zero, and clipped at 1e-7 in case those errors still make them negative.

    Args:
        points: Shape (points, dimensions).
        references: Shape (references, dimensions).

    Returns:
        Positive distances. Shape (points, references).
    """
    distances = extend_points(points) @ extend_references(references, offset=1e-5)
    return np.asarray(np.sqrt(distances.clip(1e-7, np.inf, out=distances), out=distances))


def compute_laplace_kernel(points: Array, references: Array) -> Array:
    """Compute the Laplace kernel, exp(-Euclidean distance), of every pair.

    Args:
        points: Shape (points, dimensions).
        references: Shape (references, dimensions).

    Returns:
        Shape (points, references).
    """
    kernel = compute_distances(points, references)
    return np.asarray(np.exp(np.negative(kernel, out=kernel), out=kernel))


def compute_rms_distance(points: Array) -> float:
    """Return the root-mean-square distance between two random points, and at least 0.001."""
    return max(float(np.sqrt(2 * points.var(axis=0).sum())), 1e-3)
