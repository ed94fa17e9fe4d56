"""The Bloom filter of known rows, in a graph."""

import numpy as np

from autostack.core.jit.constants import GOLDEN_RATIO_MULTIPLIER
from autostack.export.graph import Tensor
from autostack.export.lookups import get_canonical_bits
from autostack.models.row_filter import HASH_COUNT, HASH_MULTIPLIERS, RowFilter


def convert_row_filter(row_filter: RowFilter, values: Tensor) -> Tensor:
    """Apply `RowFilter.contains` to the feature matrix `values`. Shape (rows, 1), bool."""
    keys = values.take(row_filter.column_indices, axis=1)
    key_bits = get_canonical_bits(keys).cast(np.uint64)

    def mix_column(index: Tensor, hashes: Tensor) -> list[Tensor]:  # as in `hash_rows`
        hashes = (hashes ^ key_bits.take(index, axis=1).expand_dims()) * GOLDEN_RATIO_MULTIPLIER
        return [hashes ^ (hashes >> 29)]

    zeros = keys.repeat_per_row([0], np.uint64)
    (hashes,) = keys.graph.add_loop(mix_column, [zeros], len(row_filter.column_indices))
    indices = (hashes * HASH_MULTIPLIERS >> 24).cast(np.int64) % (8 * len(row_filter.bits))
    bits = (indices / 8).look_up(row_filter.bits) >> (indices % 8).cast(np.uint8)
    is_member = (bits.cast(np.int64) % 2).sum(axis=1).equals(HASH_COUNT)
    return is_member & ((~keys.is_nan()).count_nonzero() > 0)
