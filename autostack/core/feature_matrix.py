"""The numeric form of a table, which learners train on and models predict from.

The *lower blend* is the weighted average of the models in the previous stacking layer. Its *raw
predictions* are log-odds in classification and the standardized label in regression.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from autostack.core import jit
from autostack.core.jit.constants import GOLDEN_RATIO_MULTIPLIER
from autostack.core.records import Array

if TYPE_CHECKING:
    from scipy import sparse


@dataclass(frozen=True)
class FeatureMatrix:
    """The encoded features of a set of rows: scikit-learn's `X`.

    `len(matrix)` is the row count. `matrix[rows]` selects rows by indices, boolean mask or slice.

    Attributes:
        values: Shape (rows, columns), float32, in either memory order. Each value is finite, or
            NaN if missing. A category is encoded as its rank by frequency.
        is_category: Shape (columns,), bool. True for the categorical columns.
        tfidf: Shape (rows, terms). The TF-IDF vectors of all text columns, or None without text.
        lower_blend: Shape (rows, outputs). The raw predictions of the previous layer's blend, or
            None in the first layer.
        monotone_values: Shape (rows, constrained columns), float32, or None. The columns in which
            predictions must not decrease. They are constant in `values`, so that only a model that
            can meet the constraint reads them.
        external_values: Shape (rows,), or None. A structured array of the predictions of external
            models, by column name. They are not in `values`.
    """

    values: Array
    is_category: Array
    tfidf: sparse.csr_array | None = None
    lower_blend: Array | None = None
    monotone_values: Array | None = None
    external_values: Array | None = None

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Array | slice) -> FeatureMatrix:
        optional = (self.tfidf, self.lower_blend, self.monotone_values, self.external_values)
        selected: list[Any] = [None if array is None else array[rows] for array in optional]
        return FeatureMatrix(self.values[rows], self.is_category, *selected)

    @cached_property
    def columns_with_missing(self) -> Array:
        """The indices of the columns that have a NaN. `values` must not change afterwards."""
        return np.flatnonzero(np.isnan(self.values).any(axis=0))

    def transpose_values(self, min_column_count: int = 0) -> Array:
        """Return `values` in the layout that kernels (functions compiled by Numba) read.

        Args:
            min_column_count: The highest column index that the kernel will read, plus one.
                Kernels do not check bounds themselves.

        Returns:
            Shape (columns, rows), C-contiguous. A view if the matrix is column-major, else a copy.

        Raises:
            ValueError: If the matrix has fewer than `min_column_count` columns.
        """
        if self.values.shape[1] < min_column_count:
            raise ValueError(f"expected {min_column_count}+ columns; got shape {self.values.shape}")
        return np.ascontiguousarray(self.values.T)

    def to_column_major(self) -> FeatureMatrix:
        """Return a column-major copy, for which `transpose_values` needs no further copy."""
        return self.append_columns()

    def append_columns(self, *blocks: Array) -> FeatureMatrix:
        """Return a column-major copy with additional numeric columns after the existing ones.

        Args:
            *blocks: Arrays of shape (rows, new columns), appended in order.
        """
        transposed = [self.values.T, *(block.T for block in blocks)]
        columns = jit.allocate_aligned(sum(map(len, transposed)), len(self))
        np.concatenate(transposed, out=columns)
        is_category = np.zeros(len(columns), bool)
        is_category[: len(self.is_category)] = self.is_category
        return replace(self, values=columns.T, is_category=is_category)

    def append_rows(self, other: FeatureMatrix) -> FeatureMatrix:
        """Return the rows of both matrices, which come from one schema and have no lower blend."""
        from scipy import sparse

        tfidf = None if self.tfidf is None else sparse.vstack([self.tfidf, other.tfidf], "csr")
        return FeatureMatrix(np.vstack([self.values, other.values]), self.is_category, tfidf)


def concatenate_tfidf(blocks: Iterable[sparse.csr_array]) -> sparse.csr_array | None:
    """Concatenate the TF-IDF matrices of several text columns horizontally.

    Args:
        blocks: One matrix of shape (rows, terms) per text column.

    Returns:
        Shape (rows, total terms), or None if `blocks` is empty.
    """
    from scipy import sparse  # slow to import, and `fit` imports this module before workers start

    blocks = list(blocks)
    if len(blocks) > 1:
        return sparse.hstack(blocks, format="csr")
    return blocks[0] if blocks else None  # `hstack` would copy a single matrix


def hash_rows(values: Array) -> Array:
    """Compute a non-cryptographic hash of each row, for detecting duplicate rows.

    Each column is mixed in by Fibonacci hashing (a multiplication by 2**64 divided by the golden
    ratio), followed by an xorshift. Equal values must have equal bits, so `fmin` first maps every
    NaN to infinity, and adding 0 maps -0.0 to 0.0.

    Args:
        values: Shape (rows, columns). Values are compared as float32, and all NaNs are equal.

    Returns:
        Shape (rows,), uint64.
    """
    hashes = np.zeros(len(values), np.uint64)
    for column in values.T:
        canonical = np.asarray(np.fmin(column, np.inf) + 0, np.float32)
        hashes = (hashes ^ canonical.view(np.uint32)) * GOLDEN_RATIO_MULTIPLIER
        hashes ^= hashes >> np.uint64(29)
    return hashes
