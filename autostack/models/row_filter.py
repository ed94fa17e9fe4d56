"""A Bloom filter that recognizes rows which repeat a training row, or one of its entities.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np

from autostack.core import Array, FeatureMatrix, hash_rows, record
from autostack.core.jit.constants import GOLDEN_RATIO_MULTIPLIER

_BYTES_PER_KEY = 2  # with the hash count, this gives about 1 false positive in 2,000 rows
HASH_COUNT = 11
HASH_MULTIPLIERS = np.full(HASH_COUNT, GOLDEN_RATIO_MULTIPLIER).cumprod()


@record("row_filter")
class RowFilter:
    """A set of *keys*, which are a row's values in some columns. It stores no values or labels.

    Attributes:
        column_indices: The columns of a key. Shape (columns,).
        bits: The filter's packed bits. Shape (bytes,), uint8.
    """

    column_indices: Array
    bits: Array

    @classmethod
    def from_matrix(cls, matrix: FeatureMatrix, column_indices: Array) -> RowFilter:
        """Create the filter that contains every row of `matrix`.

        Args:
            matrix: The training rows.
            column_indices: The columns of a key. Shape (columns,).

        Returns:
            The filter.
        """
        hashes = np.unique(hash_rows(matrix.values[:, column_indices]))
        bits = np.zeros(8 * _BYTES_PER_KEY * len(hashes), bool)
        bits[_compute_bit_indices(hashes, len(bits))] = True
        return cls(column_indices, np.packbits(bits, bitorder="little"))

    def contains(self, matrix: FeatureMatrix) -> Array:
        """Test each row's key. One with only missing values, such as a new entity's, is absent.

        Args:
            matrix: Any rows.

        Returns:
            Shape (rows,), bool.
        """
        keys = matrix.values[:, self.column_indices]
        byte_indices, shifts = divmod(_compute_bit_indices(hash_rows(keys), 8 * len(self.bits)), 8)
        is_member = ((self.bits[byte_indices] >> shifts) & 1).all(axis=1)
        return np.asarray(is_member & ~np.isnan(keys).all(axis=1))


def _compute_bit_indices(hashes: Array, bit_count: int) -> Array:
    """Derive the bits of each key by multiplicative hashing. Shape (keys, `HASH_COUNT`)."""
    mixed = hashes[:, None] * HASH_MULTIPLIERS >> np.uint64(24)
    return np.asarray(mixed % np.uint64(bit_count), np.int64)
