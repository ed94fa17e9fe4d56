"""Numba kernels that score thousands of candidate features by how well they explain residuals.

A candidate is scored through its *codes*: the index of each row's bin or hash bucket.
"""

import numpy as np

from autostack.core.jit import compiler

_SAMPLE_ROWS_PER_BIN = 4


@compiler.compile_kernel
def assign_quantile_bins(
    values: compiler.FloatMatrix, bin_count: compiler.Int, out: compiler.OutIntMatrix
) -> None:
    """Discretize each feature by the quantiles of its first few values.

    Those values are sorted by counting the smaller ones, which is quadratic but branchless.

    Args:
        values: Shape (features, rows), with the rows in random order and NaN for missing values.
        bin_count: The number of bin edges, a multiple of 4.
        out: Shape (features, rows). Receives codes from 0 to `bin_count`, the last for NaN too.
    """
    sample_count = min(_SAMPLE_ROWS_PER_BIN * bin_count, values.shape[1])
    sample = np.empty(sample_count, np.float32)
    ordered = np.empty(_SAMPLE_ROWS_PER_BIN * bin_count, np.float32)
    for feature in range(len(values)):
        column, codes = values[feature], out[feature]
        for index in range(sample_count):
            sample[index] = column[index] if column[index] == column[index] else np.inf
        ordered[:] = np.inf
        for index in range(sample_count):
            value, rank = sample[index], np.int32(0)
            for other in range(sample_count):
                is_before = (sample[other] < value) | ((sample[other] == value) & (other < index))
                rank = np.int32(rank + is_before)
            ordered[rank] = value
        codes[:] = 0
        edges = ordered[_SAMPLE_ROWS_PER_BIN // 2 :: _SAMPLE_ROWS_PER_BIN]
        for first in range(0, bin_count, 4):  # four at once saves loads and stores of `codes`
            e0, e1, e2, e3 = edges[first], edges[first + 1], edges[first + 2], edges[first + 3]
            for row in range(len(column)):
                x = column[row]
                below = np.int32(x <= e0) + np.int32(x <= e1) + np.int32(x <= e2)
                codes[row] += np.int32(4 - below - np.int32(x <= e3))


@compiler.compile_kernel
def score_codes(
    codes: compiler.IntMatrix,
    code_count: compiler.Int,
    residuals: compiler.FloatMatrix,
    smoothing: compiler.Float,
    out: compiler.OutVector,
) -> None:
    """Compute the z-score with which the other rows of a row's code predict its residual.

    A row's prediction is `(sum - residual) / (count + smoothing)` over its code. The score is the
    sum of prediction times residual, divided by the norm of the predictions. Both follow from each
    code's count, sum and sum of squares. Leaving the row out keeps a feature with many codes from
    scoring higher by chance.

    Args:
        codes: Shape (features, rows), each below `code_count`.
        code_count: The number of possible codes.
        residuals: Shape (targets, rows), with unit variance.
        smoothing: Pseudo-observations of 0 in each code.
        out: Shape (features,). Receives the scores.
    """
    totals = np.zeros((code_count, 3), np.float32)
    for feature in range(len(codes)):
        product, squared_norm = 0.0, 1e-9
        for values in residuals:
            for row in range(len(values)):
                code, value = np.uint32(codes[feature, row]), values[row]
                totals[code, 0] += np.float32(1)
                totals[code, 1] += value
                totals[code, 2] += value * value
            is_sparse = code_count > len(values)  # then the rows are the shorter list of codes
            for index in range(len(values) if is_sparse else code_count):
                code = np.uint32(codes[feature, index] if is_sparse else index)
                count, total, squares = totals[code, 0], totals[code, 1], totals[code, 2]
                scale = np.float32(1) / (count + smoothing)
                product += (total * total - squares) * scale
                squared_norm += ((count - np.float32(2)) * total * total + squares) * scale * scale
                totals[code, 0] = totals[code, 1] = totals[code, 2] = 0
        out[feature] = product / np.sqrt(max(squared_norm, 1e-9))
