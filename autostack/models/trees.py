"""One array representation for the decision trees of LightGBM, XGBoost, CatBoost and forests.

A *kernel* is a Numba-compiled prediction function from `jit.trees`. Kernels require C-contiguous
arrays with exactly the dtypes that `TreeEnsemble` lists.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MAX_CATEGORY_COUNT, MISSING_GOES_LEFT
from autostack.core.problem import MAX_CLASS_COUNT
from autostack.models.binned_splits import BinnedSplits

# Testing each split on all rows at once beats per-row traversal only within these limits.
_MAX_VECTORIZED_SPLITS = 1_200
_MIN_VECTORIZED_ROWS = 32
_BLOCK_ROWS = 4_096  # so that their bins stay in the CPU cache
_BITSET_WORDS = MAX_CATEGORY_COUNT // 32  # 32 category codes per uint32


@record("trees")
class TreeEnsemble:
    """A sum of binary decision trees, with the splits and leaves of all trees concatenated.

    Attributes:
        output_count: The number of output columns.
        offsets: The index of each tree's first split and first leaf, followed by the total counts.
            Shape (trees + 1, 2), int32.
        output_indices: The first output column that each tree adds to. Shape (trees,), int32.
        features: The feature column that each split tests. Shape (splits,), int32.
        thresholds: A value at most the threshold goes left. For a categorical split, this is a row
            index in `category_bitsets` instead. Shape (splits,), float32.
        flags: The bits `MISSING_GOES_LEFT` and `IS_CATEGORICAL_SPLIT`. Shape (splits,), uint8.
        children: The left and right child, indexed within the tree: `i` for split i, and `~i` for
            leaf i. Shape (splits, 2), int32.
        category_bitsets: The category codes that go left, as 256 bits per categorical split.
            Shape (categorical splits, 8), uint32.
        leaf_values: Shape (leaves, outputs per tree), float32.
    """

    output_count: int
    offsets: Array
    output_indices: Array
    features: Array
    thresholds: Array
    flags: Array
    children: Array
    category_bitsets: Array
    leaf_values: Array

    @cached_property
    def _required_column_count(self) -> int:
        """The number of feature columns that the trees read. First access validates the arrays."""
        jit.check_bounds(all(self._iterate_invariants()), "a tree")
        return jit.count_required_columns(self.features)

    @cached_property
    def _max_tree_splits(self) -> int:
        return int(np.diff(self.offsets[:, 0]).max(initial=0))

    @cached_property
    def _binned_splits(self) -> BinnedSplits:
        return BinnedSplits.from_ensemble(self)

    def _iterate_invariants(self) -> Iterator[object]:
        """Yield one truth value per condition that keeps every index within its array.

        The kernels check no bounds, so a damaged file could otherwise crash the process. Later
        conditions assume the earlier ones, so stop at the first that is false.

        The last condition checks `children`. For each split, `parents` is its index in its tree,
        and `tree_split_counts` is that tree's split count n. A child must be a later split below n,
        or one of the leaves 0 to n.
        """
        split_count = len(self.features)
        yield self.offsets.shape == (len(self.output_indices) + 1, 2)
        yield jit.are_valid_offsets(self.offsets[:, 0], split_count)
        yield jit.are_valid_offsets(self.offsets[:, 1], len(self.leaf_values))
        yield self.output_count <= MAX_CLASS_COUNT
        yield self.children.shape == (split_count, 2)
        yield self.thresholds.shape == self.flags.shape == (split_count,)
        yield self.category_bitsets.shape[1:] == (_BITSET_WORDS,)
        max_output_index = self.output_count - self.leaf_values.shape[1]
        yield jit.is_in_range(self.output_indices, 0, max_output_index + 1)
        bitset_indices = self.thresholds[(self.flags & IS_CATEGORICAL_SPLIT) > 0]
        yield jit.is_in_range(bitset_indices, 0, len(self.category_bitsets))
        split_counts, leaf_counts = np.diff(self.offsets, axis=0).T
        yield (leaf_counts == split_counts + 1).all()
        tree_split_counts = split_counts.repeat(split_counts)
        parents = np.arange(split_count, dtype=np.int32) - self.offsets[:-1, 0].repeat(split_counts)
        children = self.children.T
        is_split = (children > parents) & (children < tree_split_counts)  # no cycles
        yield (is_split | ((children < 0) & (~children <= tree_split_counts))).all()

    def select_split_bitsets(self) -> Array:
        """Return the bitset of each categorical split, in split order. Shape (those splits, 8)."""
        is_categorical = (self.flags & IS_CATEGORICAL_SPLIT) > 0
        return self.category_bitsets.take(self.thresholds[is_categorical].astype(np.intp), axis=0)

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Sum the leaf values that each row reaches. Shape (rows, outputs), float32."""
        return self.predict_staged(matrix, [len(self.output_indices)])[0]

    def predict_staged(self, matrix: FeatureMatrix, tree_counts: Sequence[int]) -> list[Array]:
        """Predict with the first trees for several tree counts, in one pass over the trees.

        Args:
            matrix: The features of the rows to predict.
            tree_counts: The numbers of trees to sum, in ascending order.

        Returns:
            For each count, raw predictions of shape (rows, outputs), float32.

        Raises:
            ValueError: If the arrays are inconsistent, or `matrix` has too few columns.
        """
        if len(matrix) > _BLOCK_ROWS:
            starts = range(0, len(matrix), _BLOCK_ROWS)
            blocks = (matrix[start : start + _BLOCK_ROWS] for start in starts)
            stages_by_block = [self.predict_staged(block, tree_counts) for block in blocks]
            return [np.vstack(stage) for stage in zip(*stages_by_block, strict=True)]
        inputs = matrix.transpose_values(self._required_column_count)
        splits: tuple[Array, ...]
        if len(matrix) >= _MIN_VECTORIZED_ROWS and self._max_tree_splits <= _MAX_VECTORIZED_SPLITS:
            binned = self._binned_splits
            kernel, inputs = jit.trees.predict_by_split, binned.compute_bins(inputs)
            splits = self.children, binned.test_offsets, binned.test_columns, binned.test_ranges
        else:
            kernel = jit.trees.predict_by_row
            splits = self.features, self.thresholds, self.flags
            splits += self.children, self.category_bitsets
        totals = np.zeros((self.output_count, len(matrix)))
        stages = []
        for start, end in pairwise([0, *tree_counts]):
            trees = self.offsets[start:], self.output_indices[start:end]
            kernel(inputs, *trees, *splits, self.leaf_values, totals)
            stages.append(totals.T.astype(np.float32))
        return stages

    def select_first_trees(self, count: int, scale: float = 1.0) -> TreeEnsemble:
        """Truncate the ensemble.

        Args:
            count: The maximum number of trees to keep.
            scale: The factor to multiply the leaf values by.

        Returns:
            A new ensemble.
        """
        split_count, leaf_count = self.offsets[: count + 1][-1]
        bitset_count = np.count_nonzero(self.flags[:split_count] & IS_CATEGORICAL_SPLIT)
        return TreeEnsemble(
            output_count=self.output_count,
            offsets=self.offsets[: count + 1],
            output_indices=self.output_indices[:count],
            features=self.features[:split_count].copy(),
            thresholds=self.thresholds[:split_count].copy(),
            flags=self.flags[:split_count].copy(),
            children=self.children[:split_count].copy(),
            category_bitsets=self.category_bitsets[:bitset_count],
            leaf_values=self.leaf_values[:leaf_count] * np.float32(scale),
        )


def compute_offsets(split_counts: Array) -> Array:
    """Compute `TreeEnsemble.offsets`. A binary tree has one more leaf than it has splits.

    Args:
        split_counts: The number of splits in each tree. Shape (trees,).

    Returns:
        The index of each tree's first split and first leaf, followed by the total counts.
        Shape (trees + 1, 2), int32.
    """
    node_counts = np.vstack([(0, 0), np.column_stack([split_counts, split_counts + 1])])
    return node_counts.cumsum(axis=0, dtype=np.int32)


def round_down_thresholds(thresholds: Array) -> Array:
    """Round thresholds down to float32, so that every float32 value goes to the same child.

    Args:
        thresholds: The thresholds in the training library's dtype. Shape (splits,).

    Returns:
        Shape (splits,), float32.
    """
    float32_max = np.finfo(np.float32).max
    rounded: Array = thresholds.clip(-float32_max, float32_max).astype(np.float32)
    rounded[rounded > thresholds] = np.nextafter(rounded[rounded > thresholds], -float32_max)
    return rounded


class TreeNodes(NamedTuple):
    """One tree in scikit-learn's layout, where splits and leaves share one sequence of indices.

    Attributes:
        children: The left and right child's node index, negative in a leaf. Shape (nodes, 2).
        features: The feature column that a split tests. Shape (nodes,).
        thresholds: A value at most the threshold goes left. Shape (nodes,).
        missing_goes_left: Whether NaN goes left. Shape (nodes,).
        values: The output of a leaf. Shape (nodes, outputs per tree).
    """

    children: Array
    features: Array
    thresholds: Array
    missing_goes_left: Array
    values: Array


def convert_nodes(trees: list[TreeNodes], output_count: int) -> TreeEnsemble:
    """Convert trees in scikit-learn's layout to a `TreeEnsemble`.

    Args:
        trees: The trees. Either each has one output, and tree i adds to column `i % output_count`
            (one tree per class in each boosting round), or each has all `output_count` outputs, in
            which case a round has one tree and every tree starts at column 0.
        output_count: The number of output columns.

    Returns:
        The ensemble.
    """
    split_arrays, leaf_values = [], []
    for children, *arrays, values in trees:
        is_split = children[:, 0] >= 0
        indices = np.where(is_split, is_split.cumsum() - 1, -(~is_split).cumsum())  # ~i for leaf i
        split_arrays.append((indices[children[is_split]], *(array[is_split] for array in arrays)))
        leaf_values.append(values[~is_split])
    children, features, thresholds, goes_left = map(np.concatenate, zip(*split_arrays, strict=True))
    trees_per_round = output_count // leaf_values[0].shape[1]
    return TreeEnsemble(
        output_count=output_count,
        offsets=compute_offsets(np.array([len(tree[0]) for tree in split_arrays])),
        output_indices=np.arange(len(trees), dtype=np.int32) % trees_per_round,
        features=features.astype(np.int32),
        thresholds=round_down_thresholds(thresholds),
        flags=(goes_left * MISSING_GOES_LEFT).astype(np.uint8),
        children=np.ascontiguousarray(children, np.int32),
        category_bitsets=np.zeros((0, _BITSET_WORDS), np.uint32),
        leaf_values=np.ascontiguousarray(np.concatenate(leaf_values), np.float32),
    )
