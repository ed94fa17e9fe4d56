"""Generated features and the dense encoding, in a graph.

Each converter performs the float32 operations of its Numba kernel in the same order, since a
difference in the last bit could change the outcome of a tree's split.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from autostack.core.jit import constants
from autostack.core.jit.constants import MURMUR_MULTIPLIERS
from autostack.export.graph import Tensor, concatenate
from autostack.export.lookups import find_pairs, get_canonical_bits, search_sorted
from autostack.features.arithmetic import ArithmeticFeatures
from autostack.features.crosses import HASH_BITS, ColumnHasher
from autostack.features.dense_encoding import DenseEncoder
from autostack.features.grid_encoding import Binner, GridEncoder
from autostack.features.group_statistics import GroupDeviations
from autostack.features.target_encoding import LookupEncoder
from autostack.models.reserved_columns import MonotoneColumns


@dataclass(frozen=True)
class SymbolicMatrix:
    """The counterpart of a `FeatureMatrix` in a graph. Its tensors are float32.

    Attributes:
        values: Shape (rows, columns).
        lower_blend: Shape (rows, outputs), or None in the first layer.
        monotone_values: Shape (rows, constrained columns), or None.
        external_values: The predictions of external models by column name, each of shape (rows, 1).
    """

    values: Tensor
    lower_blend: Tensor | None = None
    monotone_values: Tensor | None = None
    external_values: dict[str, Tensor] | None = None


def convert_transformer(transformer: object, matrix: SymbolicMatrix) -> Tensor:
    """Return the output of a feature transformer or discretizer. Shape (rows, outputs), float32."""
    return TRANSFORMER_CONVERTERS[type(transformer)](transformer, matrix)


def _convert_arithmetic(features: ArithmeticFeatures, matrix: SymbolicMatrix) -> Tensor:
    results = matrix.values.take(features.operands[:, 0], axis=1)
    terms = zip(features.operands.T[1:], features.factors.T, features.operations.T, strict=True)
    for columns, factors, operations in terms:
        factors = np.where(operations == constants.SUBTRACT, -factors, factors)
        operands = matrix.values.take(columns, axis=1) * factors
        combined = results + operands
        combined = combined.replace(operations == constants.MULTIPLY, results * operands)
        combined = combined.replace(operations == constants.DIVIDE, results / operands)
        results = results.replace(factors != 0, combined.mask_infinity())
    return results


def _convert_lookups(encoder: LookupEncoder, matrix: SymbolicMatrix) -> Tensor:
    keys = np.split(encoder.keys, encoder.offsets[1:-1, 0])
    key_counts, feature_counts = np.diff(encoder.offsets, axis=0).T
    tables = np.arange(len(keys)).repeat(feature_counts)  # of each feature
    starts = key_counts[tables].cumsum() - key_counts[tables]  # in `statistics`
    indices = find_pairs(matrix.values, encoder.pairs, keys).take(tables, axis=1)
    positions: Tensor = indices + (starts - encoder.offsets[tables, 0])
    return positions.replace(indices < 0, -1).look_up(np.append(encoder.statistics, 0), np.float32)


def _convert_bins(binner: Binner, matrix: SymbolicMatrix) -> Tensor:
    edges = np.split(binner.edges, binner.offsets[1:-1])
    return search_sorted(matrix.values.take(binner.column_indices, axis=1), edges).cast(np.float32)


def _convert_hasher(hasher: ColumnHasher, matrix: SymbolicMatrix) -> Tensor:
    hashes = matrix.values.repeat_per_row(np.zeros(len(hasher.subsets)), np.uint32)
    for columns in hasher.subsets.T[(hasher.subsets >= 0).any(axis=0)]:
        mixed = hashes + get_canonical_bits(matrix.values.take(columns.clip(0), axis=1))
        for multiplier in MURMUR_MULTIPLIERS:
            mixed = (mixed ^ (mixed >> 15)) * multiplier
        hashes = hashes.replace(columns >= 0, mixed)
    return (hashes >> (32 - HASH_BITS)).cast(np.float32)


def _convert_grids(encoder: GridEncoder, matrix: SymbolicMatrix) -> Tensor:
    bins = SymbolicMatrix(convert_transformer(encoder.binner, matrix))
    return _convert_lookups(encoder.cell_encoder, bins)


def _convert_deviations(deviations: GroupDeviations, matrix: SymbolicMatrix) -> Tensor:
    values = matrix.values.take(deviations.column_indices, axis=1)
    return values - _convert_lookups(deviations.group_means, matrix)


def _convert_monotone_columns(_: MonotoneColumns, matrix: SymbolicMatrix) -> Tensor:
    assert matrix.monotone_values is not None
    return matrix.monotone_values


def _convert_dense(encoder: DenseEncoder, matrix: SymbolicMatrix) -> Tensor:
    boundaries = np.flatnonzero(np.diff(encoder.encodings)) + 1
    blocks = []
    for run in np.split(np.arange(len(encoder.encodings)), boundaries):  # of equal encodings
        values = matrix.values.take(encoder.column_indices[run], axis=1)
        encoding, centers = encoder.encodings[run[0]], encoder.centers[run]
        if encoding == constants.INDICATOR:
            blocks.append(values.fill_nan(np.inf).equals(centers).cast(np.float32))
            continue
        scaled = ((values - centers) * (1 / encoder.scales[run])).fill_nan(0)
        if encoding == constants.PIECEWISE_LINEAR:
            blocks.append(scaled.clip(-0.5, 0.5))
        else:
            scaled = scaled.clip(-1e4, 1e4)
            blocks.append(scaled / (1 + scaled * scaled / 9).apply("Sqrt"))
    return concatenate(blocks)


TRANSFORMER_CONVERTERS: dict[type, Callable[[Any, SymbolicMatrix], Tensor]] = {
    ArithmeticFeatures: _convert_arithmetic,
    Binner: _convert_bins,
    ColumnHasher: _convert_hasher,
    DenseEncoder: _convert_dense,
    GridEncoder: _convert_grids,
    GroupDeviations: _convert_deviations,
    LookupEncoder: _convert_lookups,
    MonotoneColumns: _convert_monotone_columns,
}
