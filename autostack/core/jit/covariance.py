"""The covariance function of the Gaussian process, fused with its pairwise distances."""

import numpy as np

from autostack.core.jit import compiler

_ONE = np.float32(1)
_QUARTER = np.float32(0.25)


@compiler.compile_kernel
def convert_squares(values: compiler.OutVector, smoothness: compiler.Float) -> None:
    """Overwrite each `distance**2 + smoothness**2` in `values` with its covariance, as below.

    Rounding may have made a value negative.
    """
    compiler.prefer_wide_vectors()
    for index in range(len(values)):
        root = _ONE / (_ONE + _QUARTER * (np.sqrt(abs(values[index])) - smoothness))
        values[index] = (root * root) * (root * root)


@compiler.compile_kernel
def compute_covariances(
    points: compiler.FloatMatrix,
    references: compiler.FloatMatrix,
    smoothness: compiler.Float,
    out: compiler.OutMatrix,
) -> None:
    """Compute `(1 + (sqrt(distance**2 + smoothness**2) - smoothness) / 4) ** -4` for every pair.

    With a smoothness of 0 this resembles the Laplace kernel, and with a large one the Gaussian
    kernel, but it needs no exponential. Distances come from coordinate differences, because a
    float32 matrix product would round small ones too coarsely for a Cholesky factorization.

    Args:
        points: Shape (points, dimensions), where dimensions is a multiple of 4.
        references: Shape (dimensions, references).
        smoothness: The distance below which the covariance is flat.
        out: Shape (points, references). Receives the covariances.
    """
    compiler.prefer_wide_vectors()
    for index in range(len(points)):
        row = out[index]
        row[:] = smoothness * smoothness
        for first in range(0, len(references), 4):  # four at once saves loads and stores of `row`
            point = points[index, first : first + 4]
            p0, p1, p2, p3 = point[0], point[1], point[2], point[3]
            r0, r1 = references[first], references[first + 1]
            r2, r3 = references[first + 2], references[first + 3]
            for column in range(len(row)):
                d0, d1, d2, d3 = p0 - r0[column], p1 - r1[column], p2 - r2[column], p3 - r3[column]
                row[column] += (d0 * d0 + d1 * d1) + (d2 * d2 + d3 * d3)
        convert_squares(row, smoothness)
