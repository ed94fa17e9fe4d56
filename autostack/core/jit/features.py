"""Numba kernels that compute generated features and write them to their last argument.

Matrices are transposed: `columns` is a feature matrix of shape (columns, rows) with NaN for missing
values, and `out` has shape (features, rows). Literals are float32 to prevent promotion to float64.
"""

import numpy as np
from numba.extending import register_jitable

from autostack.core.jit import compiler
from autostack.core.jit.constants import (
    GOLDEN_RATIO_MULTIPLIER,
    MULTIPLY,
    MURMUR_MULTIPLIERS,
    PIECEWISE_LINEAR,
    SCALED,
    SUBTRACT,
)

_ZERO = np.float32(0)
_HALF = np.float32(0.5)
_ONE = np.float32(1)
_INFINITY = np.float32(np.inf)
_HARD_CLIP = np.float32(1e4)  # prevents overflow when a scaled value is squared
_SOFT_CLIP = np.float32(3)
_SHIFT = np.uint32(15)
_FIRST_MULTIPLIER, _SECOND_MULTIPLIER = MURMUR_MULTIPLIERS
_HALF_KEY_BITS = np.uint64(32)


@register_jitable
def _get_canonical_bits(value: np.float32) -> np.uint32:
    """Return the bits of `value`, with NaN as infinity and -0.0 as 0.0, so equal values match."""
    return np.float32(value + _ZERO if value < _INFINITY else _INFINITY).view(np.uint32)


@compiler.compile_kernel
def combine_columns(
    columns: compiler.FloatMatrix,
    operands: compiler.IntMatrix,
    factors: compiler.FloatMatrix,
    operations: compiler.IntMatrix,
    out: compiler.OutMatrix,
) -> None:
    """Start from one column, and apply `result <operation> (factor * column)` once per term.

    Args:
        columns: Shape (columns, rows).
        operands: Shape (features, terms + 1). The column indices.
        factors: Shape (features, terms). The multiplier of each term's column. 0 skips the term.
        operations: Shape (features, terms). `ADD`, `SUBTRACT`, `MULTIPLY` or `DIVIDE` (0 to 3).
        out: Shape (features, rows). Receives the results, with NaN for those that are not finite.
    """
    compiler.prefer_wide_vectors()
    for feature in range(len(out)):
        results, first_column = out[feature], columns[operands[feature, 0]]
        for row in range(len(results)):
            results[row] = first_column[row]
        for term in range(factors.shape[1]):
            column, operation = columns[operands[feature, term + 1]], operations[feature, term]
            factor = -factors[feature, term] if operation == SUBTRACT else factors[feature, term]
            for row in range(len(results) if factor else 0):
                left, right = results[row], column[row] * factor
                if operation <= SUBTRACT:  # ADD or SUBTRACT
                    result = left + right
                else:
                    result = left * right if operation == MULTIPLY else left / right
                results[row] = result if abs(result) < _INFINITY else np.float32(np.nan)


@compiler.compile_kernel
def hash_subsets(
    columns: compiler.FloatMatrix,
    subsets: compiler.IntMatrix,
    bit_count: compiler.Int,
    out: compiler.OutIntMatrix,
) -> None:
    """Hash each row's values in several subsets of the columns. Saved files depend on the result.

    Args:
        columns: Shape (columns, rows).
        subsets: Shape (subsets, maximum size). Column indices; negative ones are skipped.
        bit_count: The size of a hash, from 1 to 31.
        out: Shape (subsets, rows). Receives the hashes.
    """
    compiler.prefer_wide_vectors()
    shift = np.uint32(32 - bit_count)
    for subset in range(len(out)):
        hashes = out[subset].view(np.uint32)
        hashes[:] = 0
        for index in subsets[subset]:
            column = columns[max(index, 0)]
            for row in range(len(hashes) if index >= 0 else 0):
                mixed = np.uint32(hashes[row] + _get_canonical_bits(column[row]))
                mixed = np.uint32(np.uint32(mixed ^ (mixed >> _SHIFT)) * _FIRST_MULTIPLIER)
                hashes[row] = np.uint32(mixed ^ (mixed >> _SHIFT)) * _SECOND_MULTIPLIER
        for row in range(len(hashes)):
            hashes[row] >>= shift


@compiler.compile_kernel
def pack_keys(
    high: compiler.FloatVector, low: compiler.FloatVector, out: compiler.OutKeyVector
) -> None:
    """Concatenate the bit patterns of two float32 columns into one 64-bit key per row.

    Args:
        high: Shape (rows,). The column for the upper 32 bits.
        low: Shape (rows,). The column for the lower 32 bits.
        out: Shape (rows,). Receives the keys.
    """
    compiler.prefer_wide_vectors()
    for row in range(len(out)):
        upper, lower = _get_canonical_bits(high[row]), _get_canonical_bits(low[row])
        out[row] = np.uint64(upper) << np.uint64(32) | lower


@register_jitable
def _hash_key(key: np.uint64, slot_count: int) -> np.uint64:
    """Return the first slot of `key` in a hash table, by Fibonacci hashing."""
    mixed = (key ^ (key >> np.uint64(29))) * GOLDEN_RATIO_MULTIPLIER
    return ((mixed >> _HALF_KEY_BITS) * np.uint64(slot_count)) >> _HALF_KEY_BITS


@compiler.compile_kernel
def build_hash_tables(
    offsets: compiler.IntMatrix, keys: compiler.KeyVector, out: compiler.OutIntVector
) -> None:
    """Index the keys of `look_up_statistics` in one hash table with linear probing per table.

    Args:
        offsets: As for `look_up_statistics`.
        keys: As for `look_up_statistics`.
        out: Shape (total keys * slots per key,), zeros. The slot of each key receives the key's
            index in its table, plus 1.
    """
    slots_per_key = len(out) // len(keys)
    for table in range(len(offsets) - 1):
        start, end = offsets[table, 0], offsets[table + 1, 0]
        slots = out[start * slots_per_key : end * slots_per_key]
        for index in range(end - start):
            slot = np.int64(_hash_key(keys[start + index], len(slots)))
            while slots[slot]:
                slot = (slot + 1) % len(slots)
            slots[slot] = index + 1


@compiler.compile_kernel
def look_up_statistics(
    columns: compiler.FloatMatrix,
    pairs: compiler.IntMatrix,
    offsets: compiler.IntMatrix,
    keys: compiler.KeyVector,
    all_slots: compiler.IntVector,
    statistics: compiler.FloatVector,
    out: compiler.OutMatrix,
) -> None:
    """Look up each row's statistics in several tables, each keyed by a pair of columns.

    Args:
        columns: Shape (columns, rows).
        pairs: Shape (tables, 2). The indices of the columns that `pack_keys` combines into a key.
        offsets: Shape (tables + 1, 2). The start of each table in `keys` and in `out`, followed
            by the lengths of these two arrays.
        keys: Shape (total keys,). The sorted keys of each table, concatenated.
        all_slots: The result of `build_hash_tables`.
        statistics: Shape (total statistics,). One value per key for each feature, concatenated.
        out: Shape (features, rows). Receives the statistics, or 0 if a table lacks the row's key.
    """
    compiler.prefer_wide_vectors()
    row_count = columns.shape[1]
    row_keys = np.empty(row_count, np.uint64)
    indices = np.empty(row_count, np.uint32)  # unsigned, for which Numba omits its wraparound
    row_slots, collided_rows = np.empty_like(indices), np.empty_like(indices)
    is_found = np.empty(row_count, np.float32)
    slots_per_key = len(all_slots) // len(keys)
    statistics_start = 0
    for table in range(len(pairs)):
        pack_keys(columns[pairs[table, 0]], columns[pairs[table, 1]], row_keys)
        start, end = offsets[table, 0], offsets[table + 1, 0]
        table_keys, slots = keys[start:end], all_slots[start * slots_per_key : end * slots_per_key]
        for row in range(row_count):
            row_slots[row] = _hash_key(row_keys[row], len(slots))
        collision_count = 0
        for row in range(row_count):  # without branches, so that cache misses overlap
            is_occupied = slots[row_slots[row]] != 0
            indices[row] = slots[row_slots[row]] - is_occupied
            is_found[row] = table_keys[indices[row]] == row_keys[row]
            collided_rows[collision_count] = row
            collision_count += is_occupied & (table_keys[indices[row]] != row_keys[row])
        for row in collided_rows[:collision_count]:
            slot = np.int64(row_slots[row])
            while slots[slot] and not is_found[row]:
                indices[row] = slots[slot] - 1
                is_found[row] = table_keys[indices[row]] == row_keys[row]
                slot = (slot + 1) % len(slots)
        for feature in range(offsets[table, 1], offsets[table + 1, 1]):
            values, results = statistics[statistics_start:], out[feature]
            statistics_start += len(table_keys)
            for row in range(row_count):
                results[row] = values[indices[row]] * is_found[row]


@compiler.compile_kernel
def assign_bins(
    columns: compiler.FloatMatrix,
    column_indices: compiler.IntVector,
    offsets: compiler.IntVector,
    edges: compiler.FloatVector,
    out: compiler.OutMatrix,
) -> None:
    """Compute each value's bin index, which is the number of bin edges below the value.

    Args:
        columns: Shape (columns, rows).
        column_indices: Shape (features,). The column that each feature bins.
        offsets: Shape (features + 1,). The start of each feature in `edges`, then `len(edges)`.
        edges: Shape (total edges,). The bin edges of each feature, concatenated.
        out: Shape (features, rows). Receives the bin indices. Missing values get the last bin.
    """
    compiler.prefer_wide_vectors()
    for feature in range(len(out)):
        values, bins = columns[column_indices[feature]], out[feature]
        bins[:] = 0
        for edge in edges[offsets[feature] : offsets[feature + 1]]:
            for row in range(len(values)):
                bins[row] += _ZERO if values[row] <= edge else _ONE


@compiler.compile_kernel
def encode_dense(
    columns: compiler.FloatMatrix,
    column_indices: compiler.IntVector,
    encodings: compiler.ByteVector,
    centers: compiler.FloatVector,
    scales: compiler.FloatVector,
    out: compiler.OutMatrix,
) -> None:
    """Encode columns as bounded features without missing values.

    With `z = (value - center) / scale`, the encodings are:

    - `SCALED`: `z / sqrt(1 + (z / 3)**2)`, a soft clip to (-3, 3). A missing value gives 0.
    - `PIECEWISE_LINEAR`: `z` clipped to [-0.5, 0.5]. A missing value gives 0.
    - `INDICATOR`: 1 if the value equals the center, else 0. A center of infinity matches missing
      values.

    The test `z == z` is false only for NaN, that is, for a missing value.

    Args:
        columns: Shape (columns, rows).
        column_indices: Shape (features,). The column that each feature encodes.
        encodings: Shape (features,). The encoding of each feature.
        centers: Shape (features,).
        scales: Shape (features,), positive.
        out: Shape (features, rows). Receives the encoded features.
    """
    compiler.prefer_wide_vectors()
    for feature in range(len(out)):
        values = columns[column_indices[feature]]
        center, inverse_scale = centers[feature], _ONE / scales[feature]
        if encodings[feature] == SCALED:
            for row in range(len(values)):
                z = (values[row] - center) * inverse_scale
                z = min(max(z, -_HARD_CLIP), _HARD_CLIP) if z == z else _ZERO
                out[feature, row] = z / np.sqrt(_ONE + z * z / (_SOFT_CLIP * _SOFT_CLIP))
        elif encodings[feature] == PIECEWISE_LINEAR:
            for row in range(len(values)):
                z = (values[row] - center) * inverse_scale
                out[feature, row] = min(max(z, -_HALF), _HALF) if z == z else _ZERO
        else:
            for row in range(len(values)):
                value = values[row] if values[row] == values[row] else _INFINITY
                out[feature, row] = _ONE if value == center else _ZERO
