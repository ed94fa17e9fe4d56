"""Two Numba kernels that predict with a tree ensemble, with identical results.

Both traverse trees without branching on the outcome of a split, which the CPU could not predict.
Rows are processed in blocks that stay in the CPU cache while all trees are evaluated.
"""

import numpy as np
from numba.extending import register_jitable

from autostack.core import Array
from autostack.core.jit import CACHE_LINE_BYTES, compiler
from autostack.core.jit.constants import IS_CATEGORICAL_SPLIT, MAX_CATEGORY_COUNT, MISSING_GOES_LEFT

_BLOCK_SIZE = 1024


@register_jitable
def _add_tree(
    bins: Array,
    children: Array,
    test_offsets: Array,
    test_columns: Array,
    test_ranges: Array,
    leaf_values: Array,
    row_nodes: Array,
    out: Array,
) -> None:
    """Add one tree's leaf values to `out`. The dtype of `row_nodes` must hold its split count."""
    compiler.prefer_wide_vectors()
    split_ids = np.zeros(len(leaf_values), row_nodes.dtype)
    leaves_by_id = np.zeros(len(leaf_values), np.uint32)
    for row in range(bins.shape[1]):
        row_nodes[row] = 0
    for split in range(len(children)):
        node, left = split_ids[split], row_nodes.dtype.type(split + 1)
        for side, child_id in enumerate((left, node)):
            child = children[split, side]
            split_ids[np.uint32(child if child >= 0 else split)] = child_id
            leaves_by_id[child_id] = ~child  # unless it is a leaf, a later split overwrites this
        for test in range(np.uint32(test_offsets[split]), np.uint32(test_offsets[split + 1])):
            column = np.uint32(test_columns[test])
            first_bin, bin_count = test_ranges[test, 0], test_ranges[test, 1]
            for row in range(bins.shape[1]):
                passes = np.uint8(bins[column, row] - first_bin) < bin_count
                row_nodes[row] = left if passes & (row_nodes[row] == node) else row_nodes[row]
    values_by_id = np.empty(len(leaf_values))
    for output in range(leaf_values.shape[1]):
        for node_id, leaf in enumerate(leaves_by_id):
            values_by_id[node_id] = leaf_values[min(int(leaf), len(children)), output]
        for row in range(out.shape[1]):
            out[output, row] += values_by_id[row_nodes[row]]


@compiler.compile_kernel
def predict_by_split(
    bins: compiler.ByteMatrix,
    offsets: compiler.IntMatrix,
    output_indices: compiler.IntVector,
    children: compiler.IntMatrix,
    test_offsets: compiler.IntVector,
    test_columns: compiler.IntVector,
    test_ranges: compiler.ByteMatrix,
    leaf_values: compiler.FloatMatrix,
    out: compiler.OutDoubleMatrix,
) -> None:
    """Add the predictions of all trees to `out`, applying one split at a time to all rows.

    `row_nodes` holds the ID of each row's current node. Splits are visited in storage order,
    parents before children. Each test of a split checks every row in a SIMD loop, and moves the
    rows that are at the split and pass the test to the left child, whose ID is the split's index
    plus 1. The right child inherits the split's ID, so the other rows need not move.

    The cost is rows * splits, which suits many rows and small trees. Bins are bytes, and so are the
    IDs of a small tree, so that one instruction handles up to 64 rows.

    Args:
        bins: Shape (binned columns, rows). The row count is padded to whole SIMD registers.
        test_offsets: Shape (splits + 1,). The index of each split's first test, then their count.
        test_columns: Shape (tests,). The index in `bins` of the column that each test reads.
        test_ranges: Shape (tests, 2). The first bin that passes, and the number of bins that do.

    The other arguments are those of `predict_by_row`, below.
    """
    buffer = np.empty(2 * bins.shape[1] + CACHE_LINE_BYTES, np.uint8)
    row_nodes = buffer[-np.int64(buffer.ctypes.data) % CACHE_LINE_BYTES :][: 2 * bins.shape[1]]
    for tree in range(len(output_indices)):
        start, end = offsets[tree, 0], offsets[tree + 1, 0]
        splits = children[start:end], test_offsets[start:], test_columns, test_ranges
        leaves = leaf_values[offsets[tree, 1] : offsets[tree + 1, 1]]
        if end - start < 256:
            _add_tree(bins, *splits, leaves, row_nodes, out[output_indices[tree] :])
        else:
            _add_tree(bins, *splits, leaves, row_nodes.view(np.uint16), out[output_indices[tree] :])


@compiler.compile_kernel
def count_lower_edges(
    columns: compiler.FloatMatrix,
    column_indices: compiler.IntVector,
    offsets: compiler.IntVector,
    edges: compiler.FloatVector,
    out: compiler.OutByteMatrix,
) -> None:
    """Compute the bins for `predict_by_split`: the number of edges below each value, or 0 for NaN.

    Args:
        columns: Shape (columns, rows).
        column_indices: Shape (binned columns,). The column that each one bins.
        offsets: Shape (binned columns + 1,). The start of each in `edges`, then `len(edges)`.
        edges: Shape (total edges,). At most 255 for each binned column.
        out: Shape (binned columns, at least rows). Receives the bins.
    """
    compiler.prefer_wide_vectors()
    counts = np.empty(columns.shape[1], np.int32)
    for index in range(len(out)):
        values, end = columns[column_indices[index]], offsets[index + 1]
        counts[:] = 0
        for first in range(offsets[index], end, 4):  # four at once saves loads and stores
            e0 = edges[first]
            e1 = edges[first + 1] if first + 1 < end else np.float32(np.inf)
            e2 = edges[first + 2] if first + 2 < end else np.float32(np.inf)
            e3 = edges[first + 3] if first + 3 < end else np.float32(np.inf)
            for row in range(len(values)):
                value = values[row]
                counts[row] += (value > e0) + (value > e1) + (value > e2) + (value > e3)
        for row in range(len(values)):
            out[index, row] = counts[row]


@compiler.compile_kernel
def predict_by_row(
    columns: compiler.FloatMatrix,
    offsets: compiler.IntMatrix,
    output_indices: compiler.IntVector,
    features: compiler.IntVector,
    thresholds: compiler.FloatVector,
    flags: compiler.ByteVector,
    children: compiler.IntMatrix,
    category_bitsets: compiler.BitsetMatrix,
    leaf_values: compiler.FloatMatrix,
    out: compiler.OutDoubleMatrix,
) -> None:
    """Add the predictions of all trees to `out`, following each row's path from root to leaf.

    The cost is rows * depth per tree, which suits few rows or very large trees. A *path* is the
    traversal of one tree by one row. Up to `_BLOCK_SIZE` paths are interleaved: each round advances
    every active path by one level, so their memory loads are independent and cache misses overlap.

    `active_paths` lists the paths that have not reached a leaf. It is compacted without a branch:
    every path is written to the next slot, but the count increases only if the path is at a split.
    Indices are cast to uint32, for which Numba omits its wraparound of negative indices.

    Args:
        columns: Shape (columns, rows). The transposed feature matrix, with NaN for missing values.
        offsets: Shape (trees + 1, 2). The indices of each tree's first split and first leaf,
            followed by the total numbers of splits and leaves.
        output_indices: Shape (trees,). The first output that each tree's leaf values are added to.
        features: Shape (splits,). The index of the column that each split tests.
        thresholds: Shape (splits,). Values up to and including the threshold go left. For a
            categorical split, an index into `category_bitsets` instead.
        flags: Shape (splits,). The bits `MISSING_GOES_LEFT` and `IS_CATEGORICAL_SPLIT`. Missing
            values always go right at a categorical split.
        children: Shape (splits, 2). The left and right child, indexed within the tree: `i` for
            split `i`, and the negative number `~i` for leaf `i`.
        category_bitsets: Shape (categorical splits, 8). 256 bits each, set for the categories that
            go left.
        leaf_values: Shape (leaves, values per leaf).
        out: Shape (outputs, rows). The sums that the leaf values are added to.
    """
    path_nodes = np.empty(_BLOCK_SIZE, np.int32)  # encoded like `children`
    active_paths = np.empty(_BLOCK_SIZE, np.int32)
    path_roots = np.empty(_BLOCK_SIZE, np.int32)
    path_rows = np.empty(_BLOCK_SIZE, np.int32)
    for first_row in range(0, columns.shape[1], _BLOCK_SIZE):
        row_count = min(_BLOCK_SIZE, columns.shape[1] - first_row)
        for first_tree in range(0, len(output_indices), _BLOCK_SIZE // row_count):
            end_tree = min(first_tree + _BLOCK_SIZE // row_count, len(output_indices))
            active_count = 0
            for tree in range(first_tree, end_tree):
                root = offsets[tree, 0]
                has_splits = offsets[tree + 1, 0] > root
                for row in range(row_count):
                    path = np.uint32((tree - first_tree) * row_count + row)
                    path_nodes[path] = 0 if has_splits else ~0
                    path_roots[path] = root
                    path_rows[path] = first_row + row
                    active_paths[np.uint32(active_count)] = path
                    active_count += has_splits
            while active_count:
                slots = range(active_count)
                active_count = 0
                for slot in slots:
                    path = np.uint32(active_paths[slot])
                    split = np.uint32(path_roots[path] + path_nodes[path])
                    value = columns[np.uint32(features[split]), np.uint32(path_rows[path])]
                    goes_left = value <= thresholds[split]
                    goes_left |= np.isnan(value) & (flags[split] & MISSING_GOES_LEFT > 0)
                    if flags[split] & IS_CATEGORICAL_SPLIT:
                        goes_left = False
                        if 0 <= value < MAX_CATEGORY_COUNT:
                            bits = category_bitsets[int(thresholds[split]), int(value) >> 5]
                            goes_left = (bits >> (int(value) & 31)) & 1 > 0
                    path_nodes[path] = child = children[split, np.uint32(not goes_left)]
                    active_paths[np.uint32(active_count)] = path
                    active_count += child >= 0
            for tree in range(first_tree, end_tree):
                for row in range(row_count):
                    node = path_nodes[(tree - first_tree) * row_count + row]
                    leaf = np.uint32(offsets[tree, 1] + ~node)
                    for i in range(leaf_values.shape[1]):
                        out[output_indices[tree] + i, first_row + row] += leaf_values[leaf, i]
