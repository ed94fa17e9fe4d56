"""The splits of a tree ensemble as tests on one-byte bins, for `jit.trees.predict_by_split`.

A *test* passes the values in an interval `(low, high]` of one column. A row goes left if it passes
any test of the split. A numeric split has one test, and a categorical split has one per category.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, jit
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MISSING_GOES_LEFT

if TYPE_CHECKING:
    from autostack.models.trees import TreeEnsemble

_MAX_INTERVALS = 127  # per binned column, so that its two edges per interval fit in a byte
_ROW_ALIGNMENT = 256  # the rows in one iteration of an unrolled SIMD loop


class BinnedSplits(NamedTuple):
    """The bin edges and the tests. The kernels in `jit.trees` describe each array.

    A feature column with many distinct thresholds is binned several times, with different edges.
    """

    column_indices: Array
    edge_offsets: Array
    edges: Array
    test_offsets: Array
    test_columns: Array
    test_ranges: Array

    @classmethod
    def from_ensemble(cls, ensemble: TreeEnsemble) -> BinnedSplits:
        """Convert the splits of an ensemble whose arrays have been validated."""
        splits, highs = _list_tests(ensemble)
        flags = ensemble.flags[splits]
        # Most tests repeat an interval, so hash-based `factorize` leaves little to sort.
        high_indices, highs = pd.factorize(highs, sort=True, use_na_sentinel=False)
        shape = (int(ensemble.features.max(initial=0)) + 1, 2, max(len(highs), 1))
        keys = ensemble.features[splits], (flags & IS_CATEGORICAL_SPLIT) > 0, high_indices
        intervals, unique_keys = pd.factorize(np.ravel_multi_index(keys, shape), sort=True)
        features, is_category, high_indices = np.unravel_index(unique_keys, shape)
        highs = highs[high_indices]
        lows = np.where(is_category, highs - 1, -np.inf)

        starts_column = (
            np.arange(len(features)) - features.searchsorted(features)
        ) % _MAX_INTERVALS == 0
        binned_columns = starts_column.cumsum() - 1
        values, value_indices = np.unique([lows, highs], return_inverse=True)
        edges, edge_indices = np.unique(
            binned_columns * len(values) + value_indices, return_inverse=True
        )
        edge_offsets = edges.searchsorted(np.arange(starts_column.sum() + 1) * len(values))
        bounds = (edge_indices - edge_offsets[binned_columns] + 1).astype(np.uint8)
        first_bins, end_bins = bounds.take(intervals, axis=1)
        first_bins *= flags != MISSING_GOES_LEFT  # only NaN is not above the edge -inf, in bin 0
        test_counts = np.bincount(splits, minlength=len(ensemble.flags))
        return cls(
            column_indices=features[starts_column].astype(np.int32),
            edge_offsets=edge_offsets.astype(np.int32),
            edges=values[edges % len(values)],
            test_offsets=np.cumulative_sum(test_counts, dtype=np.int32, include_initial=True),
            test_columns=binned_columns.astype(np.int32)[intervals],
            test_ranges=np.column_stack([first_bins, end_bins - first_bins]),
        )

    def compute_bins(self, columns: Array) -> Array:
        """Bin a transposed feature matrix. The result has padding rows, with arbitrary bins."""
        padded_row_count = columns.shape[1] + -columns.shape[1] % _ROW_ALIGNMENT
        bins = jit.allocate_aligned(len(self.column_indices), padded_row_count, np.uint8)
        parameters = self.column_indices, self.edge_offsets, self.edges
        jit.trees.count_lower_edges(columns, *parameters, bins)
        return bins


def unpack_bitsets(bitsets: Array) -> Array:
    """Expand rows of `TreeEnsemble.category_bitsets` to one byte, 0 or 1, per category."""
    return np.unpackbits(bitsets.astype("<u4").view(np.uint8), axis=1, bitorder="little")


def _list_tests(ensemble: TreeEnsemble) -> tuple[Array, Array]:
    """Return each test's split index, in ascending order, and its threshold or category."""
    is_categorical = (ensemble.flags & IS_CATEGORICAL_SPLIT) > 0
    bitsets = ensemble.select_split_bitsets()
    bits = unpack_bitsets(bitsets)
    categories = np.flatnonzero(bits.view(bool)) % bits.shape[1]
    test_counts = np.ones(len(is_categorical), np.intp)
    test_counts[is_categorical] = np.bitwise_count(bitsets).sum(axis=1)
    splits = np.arange(len(test_counts)).repeat(test_counts)
    highs = ensemble.thresholds[splits]
    highs[is_categorical[splits]] = categories
    return splits, highs
