"""Hash table lookup and binary search in a graph, for many tables in the same nodes."""

from collections.abc import Sequence

import numpy as np

from autostack.core import Array
from autostack.core.jit.constants import GOLDEN_RATIO_MULTIPLIER
from autostack.export.graph import Tensor


def map_keys(keys: Tensor, known_keys: Array, values: Array, default: int) -> Tensor:
    """Return the int64 value of each int64 or string key, or `default` for an unknown one."""
    return keys.apply(
        "LabelEncoder",
        dtype=np.int64,
        keys_tensor=known_keys.astype(keys.dtype),
        values_int64s=values.tolist(),  # variable-length integers, which are smaller than a tensor
        default_int64=default,
    )


def find_keys(keys: Tensor, table_indices: Tensor, tables: Sequence[Array]) -> Tensor:
    """Find uint64 keys in one of several tables each.

    One hash table holds all keys, each plus a 64-bit offset for its table. A key therefore matches
    one of another table with the probability of a 64-bit hash collision.

    Args:
        keys: The keys to find, uint64.
        table_indices: The table in which to find each. It broadcasts to the shape of `keys`.
        tables: The distinct keys of each table, uint64.

    Returns:
        The index of each key in the concatenated tables, or -1 if its table lacks it.
    """
    offsets = np.arange(len(tables), dtype=np.uint64) * GOLDEN_RATIO_MULTIPLIER
    known_keys = np.concatenate(tables) + offsets.repeat(list(map(len, tables)))
    keys = (keys + table_indices.look_up(offsets)).cast(np.int64, "BitCast")
    return map_keys(keys, known_keys.view(np.int64), np.arange(len(known_keys)), default=-1)


def search_sorted(values: Tensor, edges: Sequence[Array]) -> Tensor:
    """Count the edges below each value, like `np.searchsorted`. NaN is above all edges.

    Args:
        values: Shape (rows, columns).
        edges: The finite, ascending edges of each column.

    Returns:
        Shape (rows, columns), int64.
    """
    step_count = max(1, max(map(len, edges)).bit_length())
    table = np.full((len(edges), 2**step_count), np.inf, values.dtype)
    for row, column_edges in zip(table, edges, strict=True):
        row[1 : 1 + len(column_edges)] = column_edges
    values = values.fill_nan(np.inf)
    indices = starts = values.graph.add_constant(np.arange(len(edges)) * 2**step_count)
    for step in 2 ** np.arange(step_count)[::-1]:
        candidates = indices + step
        indices = indices.replace(candidates.look_up(table.ravel()) < values, candidates)
    return indices - starts


def get_canonical_bits(values: Tensor) -> Tensor:
    """Return the uint32 bits of float32 values, with NaN as infinity and -0.0 as 0.0."""
    bits = values.fill_nan(np.inf).cast(np.uint32, "BitCast")
    return bits.replace(bits.equals(2**31), 0)  # an optimizer would remove an addition of 0


def find_pairs(values: Tensor, pairs: Array, tables: Sequence[Array]) -> Tensor:
    """Apply `find_keys` to the key of `pack_pair` for each pair of columns. Shape (rows, pairs)."""
    columns, indices = np.unique(pairs, return_inverse=True)
    bits = get_canonical_bits(values.take(columns, axis=1)).cast(np.uint64)
    keys = (bits.take(indices[:, 0], axis=1) << 32) + bits.take(indices[:, 1], axis=1)
    return find_keys(keys, values.graph.add_constant(np.arange(len(tables))), tables)
