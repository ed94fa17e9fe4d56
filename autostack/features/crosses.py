"""Target encoding of feature crosses: combinations of the values of two or more discrete columns.

A *subset* is the column indices of one cross, padded with -1. `FeatureSearch` chooses the subsets.
`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record, sample_rows
from autostack.features.base import FeatureContext, GeneratedFeatures
from autostack.features.grid_encoding import fit_grid_encoder
from autostack.features.search import FeatureSearch, pair_with_columns
from autostack.features.target_encoding import find_discrete_columns

# Set on the development tables of benchmarks/arena.py.
_MAX_COLUMNS = 24
_MAX_SEARCH_ROWS = 30_000
_ROUND_COUNT = 4
_CROSSES_PER_ROUND = 10
_ROWS_PER_CROSS = 100  # in each round, since few rows favor a cross by chance
_MAX_MEANS_PER_ROUND = 24  # a cross has one target mean per class
_UPDATE_RATE = 0.3  # low, because several noisy encodings of one effect beat a single one
HASH_BITS = 24  # a float32 holds integers of this size exactly


@record("column_hasher")
class ColumnHasher:
    """Assigns rows to hash buckets, by their values in each of several subsets of the columns.

    Attributes:
        subsets: Shape (outputs, maximum size), int32. Column indices, padded with -1.
    """

    subsets: Array

    @cached_property
    def _validated_column_count(self) -> int:
        return jit.count_required_columns(self.subsets[self.subsets >= 0])

    def compute_codes(self, matrix: FeatureMatrix, bit_count: int) -> Array:
        """Return bucket indices below `2**bit_count`, of shape (outputs, rows) and type int32."""
        out = np.empty((len(self.subsets), len(matrix)), np.int32)
        columns = matrix.transpose_values(self._validated_column_count)
        jit.features.hash_subsets(columns, self.subsets, bit_count, out)
        return out

    def assign_bins(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """Return a matrix of bucket indices with one column per output."""
        codes = self.compute_codes(matrix, HASH_BITS).astype(np.float32)
        return FeatureMatrix(codes.T, is_category=np.zeros(len(codes), bool))

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return the comma-separated column names of each subset."""
        return [", ".join(input_names[index] for index in row[row >= 0]) for row in self.subsets]

    def select_outputs(self, indices: Array) -> ColumnHasher:
        """Return a copy that computes only the outputs at `indices`."""
        return ColumnHasher(self.subsets[indices])


def encode_crosses(context: FeatureContext) -> GeneratedFeatures | None:
    """Search for useful crosses of 2 to 5 discrete columns, and target-encode them.

    A cross's key is the hashes of two halves of its columns, since one hash would often collide.
    Multiclass problems get fewer crosses, because each adds a feature per class.

    Args:
        context: The training rows of the fold.

    Returns:
        The features, with out-of-fold values for the training rows, or None if no cross is useful.
    """
    key = ("subsets", context.search_width)
    subsets = context.get_or_search(key, partial(_search_subsets, context))
    if not subsets:
        return None
    halves = np.full((2 * len(subsets), _ROUND_COUNT // 2 + 1), -1, np.int32)
    for index, half in enumerate(part for row in subsets for part in (row[::2], row[1::2])):
        halves[index, : len(half)] = half
    pairs = [(index, index + 1) for index in range(0, len(halves), 2)]
    return fit_grid_encoder(context, ColumnHasher(halves), pairs)


def _search_subsets(context: FeatureContext) -> list[Array]:
    columns = np.array(context.select_top_columns(find_discrete_columns(context), _MAX_COLUMNS))
    if len(columns) < 2:
        return []
    row_count = context.limit_row_count(_MAX_SEARCH_ROWS)
    rows = sample_rows(np.arange(len(context.matrix)), row_count, context.seed)
    matrix = context.matrix[rows].to_column_major()
    bit_count = len(rows).bit_length() + 1
    extend = partial(_extend_subsets, columns=columns)
    search = FeatureSearch(
        residuals=context.compute_residuals(rows),
        extend=extend,
        compute_codes=lambda subsets: ColumnHasher(subsets).compute_codes(matrix, bit_count),
        code_count=2**bit_count,
        update_rate=_UPDATE_RATE / context.search_width**0.5,
    )
    count = min(_CROSSES_PER_ROUND, _MAX_MEANS_PER_ROUND // context.centered_targets.shape[1])
    count = min(count * context.search_width, len(rows) // _ROWS_PER_CROSS + 1)
    return search.run(extend(columns[:, None]), _ROUND_COUNT, count)


def _extend_subsets(subsets: Array, columns: Array) -> Array:
    """Return the distinct sorted subsets that add one of `columns` to one of `subsets`."""
    extended = pair_with_columns(subsets, columns)
    extended.sort(axis=1)
    return np.unique(extended[np.diff(extended).all(axis=1)], axis=0).astype(np.int32)
