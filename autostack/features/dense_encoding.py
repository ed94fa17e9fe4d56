"""Preprocessing for the learners that need scaled inputs without missing values.

These are the linear model, kernel ridge regression, k-NN, the MLP and users' own estimators. An
*input* is one column of the encoded matrix. The number of inputs is capped because the cost of
these learners grows with its square. `@record(tag)` defines a frozen dataclass that a saved
predictor stores under `tag`.
"""

from functools import cached_property
from itertools import pairwise

import numpy as np

from autostack.core import Array, FeatureMatrix, Target, get_strided_rows, jit, record
from autostack.core.jit.constants import INDICATOR, PIECEWISE_LINEAR, SCALED
from autostack.features.base import MIN_ROW_COUNT
from autostack.features.selection import select_correlated_columns

_MAX_SAMPLE_ROWS = 4_000
_MAX_ONE_HOT_CATEGORIES = 48  # per column
_MAX_COLUMNS = 400
_MAX_TOTAL_BINS = 500
_MAX_INDICATORS = 500


@record("dense_encoder")
class DenseEncoder:
    """A fitted encoder that computes each input from one column, with one of three encodings.

    - `SCALED`: `(value - center) / scale`, softly clipped to (-3, 3). A missing value gives 0.
    - `PIECEWISE_LINEAR`: the same, clipped to [-0.5, 0.5], where `center` and `scale` are the
      midpoint and width of a bin.
    - `INDICATOR`: 1 if the value equals `center`, else 0. Infinity matches missing values.

    Attributes:
        column_indices: Shape (inputs,), int32. The index of the column that each input encodes.
        encodings: Shape (inputs,), uint8. The encoding of each input.
        centers: Shape (inputs,), float32.
        scales: Shape (inputs,), float32, positive.
    """

    column_indices: Array
    encodings: Array
    centers: Array
    scales: Array

    @cached_property
    def _validated_column_count(self) -> int:
        """The column count that a matrix needs. Raises `ValueError` if the arrays are invalid.

        The Numba code does not check bounds, so the first access validates shapes and indices.
        """
        arrays = (self.column_indices, self.encodings, self.centers, self.scales)
        jit.check_bounds(len(set(map(len, arrays))) == 1, "a dense encoder")
        return jit.count_required_columns(self.column_indices)

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Encode each row independently of the others.

        Args:
            matrix: The rows to encode.

        Returns:
            Shape (rows, inputs), float32, finite.
        """
        out = np.empty((len(self.column_indices), len(matrix)), np.float32)
        parameters = (self.column_indices, self.encodings, self.centers, self.scales)
        columns = matrix.transpose_values(self._validated_column_count)
        jit.features.encode_dense(columns, *parameters, out)
        return out.T


def estimate_input_count(column_count: int, bin_count: int = 0) -> int:
    """Estimate the number of inputs that `fit_dense_encoder` produces, for memory planning.

    The three terms count the scaled columns, the bins and the indicators. The number of indicators
    depends on the data, so the last term is a rough estimate: 4 per column, and at most 100.

    Args:
        column_count: The number of columns in the feature matrix.
        bin_count: The number of piecewise linear bins per numeric column.

    Returns:
        The approximate number of inputs.
    """
    total_bin_count = min(bin_count * column_count, _MAX_TOTAL_BINS)
    return min(column_count, _MAX_COLUMNS) + total_bin_count + min(4 * column_count, 100)


def fit_dense_encoder(
    matrix: FeatureMatrix, target: Target, bin_count: int = 0, max_indicators: int = _MAX_INDICATORS
) -> DenseEncoder:
    """Fit a dense encoder. Quantiles come from a sample of the rows, unless it is constant.

    A non-constant numeric column gets robust scaling (by median and interquartile range, or twice
    the standard deviation if that range is 0) and a piecewise linear encoding over quantile bins.
    A categorical column gets a one-hot encoding of its most frequent categories. A column with some
    missing values also gets a missing-value indicator. If there are too many indicators, those that
    match the most rows are kept. If there is none, a missing-value indicator of column 0 is added.

    Args:
        matrix: The training rows.
        target: Their labels, used only to select the columns of a very wide matrix.
        bin_count: The maximum number of piecewise linear bins per numeric column, or 0 for none.
        max_indicators: The maximum number of one-hot and missing-value indicators.

    Returns:
        An encoder with at least one input, even if all columns are constant.
    """
    sample = get_strided_rows(len(matrix), _MAX_SAMPLE_ROWS)
    columns = select_correlated_columns(matrix, target, _MAX_COLUMNS)
    bin_count = min(bin_count, _MAX_TOTAL_BINS // max(1, int((~matrix.is_category[columns]).sum())))
    scaled: list[tuple[float, ...]] = []  # (column, median, scale)
    bins: list[tuple[float, ...]] = []  # (column, midpoint, width)
    indicators: list[tuple[float, ...]] = []  # (column, category, row count)
    for column in columns:
        values = matrix.values[:, column]
        present = values[~np.isnan(values)]
        if len(present):
            indicators.append((column, np.inf, len(values) - len(present)))
        if matrix.is_category[column]:
            counts = np.bincount(present[present < _MAX_ONE_HOT_CATEGORIES].astype(np.intp))
            indicators += [(column, code, count) for code, count in enumerate(counts.tolist())]
        elif len(present) and float(present.max()) - float(present.min()) > 1e-30:
            is_sample_constant = (present[sample] == present[0]).all()
            present = (present if is_sample_constant else present[sample]).astype(float)
            low, median, high = np.quantile(present, [0.25, 0.5, 0.75])
            scaled.append((column, median, high - low if high - low > 1e-30 else 2 * present.std()))
            levels = np.linspace(0, 1, bin_count + 1)
            edges = np.unique(np.quantile(present, levels, method="nearest"))
            if len(edges) > 2:
                bins += [(column, (start + end) / 2, end - start) for start, end in pairwise(edges)]
    indicators = [item for item in indicators if item[2] >= MIN_ROW_COUNT]
    indicators = sorted(indicators, key=lambda item: -item[2])[:max_indicators] or [(0, np.inf, 0)]
    # Clipping keeps centers and scales within the range of float32.
    indices, centers, scales = np.array([*scaled, *bins, *indicators]).T.clip(-3e38, np.inf)
    input_counts = [len(scaled), len(bins), len(indicators)]
    encodings = np.array([SCALED, PIECEWISE_LINEAR, INDICATOR], np.uint8).repeat(input_counts)
    scales = np.where(encodings == INDICATOR, 1, scales.clip(1e-37, 3e38)).astype(np.float32)
    return DenseEncoder(indices.astype(np.int32), encodings, centers.astype(np.float32), scales)
