"""Conversion of a `TreeEnsemble` to the ONNX operator of the same name."""

import numpy as np

from autostack.core import Array
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MAX_CATEGORY_COUNT, MISSING_GOES_LEFT
from autostack.export.features import SymbolicMatrix
from autostack.export.graph import Tensor, concatenate
from autostack.models.binned_splits import unpack_bitsets
from autostack.models.trees import TreeEnsemble

_BRANCH_LEQ, _BRANCH_MEMBER = 0, 6  # values of the operator's `nodes_modes`


def convert_trees(trees: TreeEnsemble, matrix: SymbolicMatrix) -> Tensor:
    """Sum the leaves in float64, as `predict_raw` does. Shape (rows, outputs), float32."""
    tree_count, (leaf_count, value_count) = len(trees.output_indices), trees.leaf_values.shape
    if not tree_count:
        return matrix.values.repeat_per_row(np.zeros(trees.output_count), np.float32)
    leaf_trees = np.arange(tree_count).repeat(np.diff(trees.offsets[:, 1]))
    if value_count == 1:
        outputs, values = trees.output_indices[leaf_trees], trees.leaf_values[:, 0]
        return _sum_leaves(trees, matrix, values, outputs, trees.output_count).cast(np.float32)
    # A leaf of the operator has one value, so each tree outputs the index of its leaf instead.
    leaves = _sum_leaves(trees, matrix, np.arange(leaf_count), leaf_trees, tree_count)
    totals = leaves.cast(np.int64).look_up(trees.leaf_values).cast(float).sum(axis=1)
    return totals.reshape(-1, trees.output_count).cast(np.float32)


def _sum_leaves(
    trees: TreeEnsemble,
    matrix: SymbolicMatrix,
    leaf_values: Array,
    leaf_outputs: Array,
    output_count: int,
) -> Tensor:
    """Add the value of each leaf that a row reaches to that leaf's output."""
    split_counts = np.diff(trees.offsets[:, 0])
    starts = trees.offsets[:-1].repeat(split_counts, axis=0)
    is_leaf = trees.children < 0
    children = np.where(is_leaf, starts[:, 1:] + ~trees.children, starts[:, :1] + trees.children)
    is_categorical = (trees.flags & IS_CATEGORICAL_SPLIT) > 0
    missing_goes_left = ((trees.flags & MISSING_GOES_LEFT) > 0) & ~is_categorical
    # A tree without splits gets one, whose children are both its leaf.
    single_leaves = trees.offsets[:-1, 1][split_counts == 0]
    roots = trees.offsets[:-1, 0].copy()
    roots[split_counts == 0] = len(children) + np.arange(len(single_leaves))
    children = np.r_[children, np.c_[single_leaves, single_leaves]]
    is_leaf = np.r_[is_leaf, np.ones((len(single_leaves), 2), int)]

    def pad_splits(values: Array, dtype: type) -> Array:
        return np.pad(values, (0, len(single_leaves))).astype(dtype)

    bitsets = trees.select_split_bitsets()
    # The operator rejects an empty set, so that split becomes `value <= -inf`.
    thresholds = np.where(is_categorical, -np.inf, trees.thresholds)
    modes = np.full(len(thresholds), _BRANCH_LEQ)
    modes[is_categorical] = np.where(bitsets.any(axis=1), _BRANCH_MEMBER, _BRANCH_LEQ)
    bitsets = bitsets[bitsets.any(axis=1)]
    members = {"membership_values": _list_members(bitsets)} if len(bitsets) else {}
    inputs, features = _select_inputs(matrix.values, trees.features, is_categorical)
    return inputs.cast(float).apply(
        "TreeEnsemble",
        dtype=float,
        n_targets=output_count,
        tree_roots=roots.tolist(),
        nodes_featureids=pad_splits(features, int).tolist(),
        nodes_modes=pad_splits(modes, np.uint8),
        nodes_splits=pad_splits(thresholds, float),
        nodes_missing_value_tracks_true=pad_splits(missing_goes_left, int).tolist(),
        nodes_truenodeids=children[:, 0].tolist(),
        nodes_trueleafs=is_leaf[:, 0].tolist(),
        nodes_falsenodeids=children[:, 1].tolist(),
        nodes_falseleafs=is_leaf[:, 1].tolist(),
        leaf_targetids=leaf_outputs.tolist(),
        leaf_weights=leaf_values.astype(float),
        **members,
    )


def _select_inputs(values: Tensor, features: Array, is_categorical: Array) -> tuple[Tensor, Array]:
    """Return the columns that the splits test, and the index in them of each split's column.

    Categorical splits get a code of no set for NaN. ONNX Runtime would convert NaN to an integer,
    which is the code 0 on some platforms, such as WebAssembly.
    """
    numeric, numeric_indices = np.unique(features[~is_categorical], return_inverse=True)
    categorical, categorical_indices = np.unique(features[is_categorical], return_inverse=True)
    indices = np.empty_like(features)
    indices[~is_categorical] = numeric_indices
    indices[is_categorical] = len(numeric) + categorical_indices
    codes = values.take([*categorical, 0], axis=1)  # column 0 is for trees without splits
    return concatenate([values.take(numeric, axis=1), codes.fill_nan(MAX_CATEGORY_COUNT)]), indices


def _list_members(bitsets: Array) -> Array:
    """List the categories of each bitset, each list followed by NaN."""
    bits = unpack_bitsets(bitsets)
    _, codes = np.nonzero(np.pad(bits, [(0, 0), (0, 1)], constant_values=1))
    return np.where(codes == MAX_CATEGORY_COUNT, np.nan, codes)
