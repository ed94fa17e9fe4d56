"""Target encoding of two-dimensional grids over numeric columns, such as latitude and longitude.

Both columns of a pair are discretized into quantile bins. Each combination of two bins is a *cell*,
which is encoded like a category: by its smoothed target means and the logarithm of its row count.
*Important* columns are those with the highest split gain in a short LightGBM run.

A *generator* is a function that fits additional features on the training rows of one
cross-validation fold. Its `context` holds those rows (`matrix`), their labels (`target`) and the
number of unique values in each column (`unique_counts`). `@record(tag)` defines a frozen dataclass
that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import combinations
from typing import Protocol, Self

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.features.base import FeatureContext, GeneratedFeatures
from autostack.features.target_encoding import LookupEncoder, fit_target_encoding

_MAX_GRID_COLUMNS = 4
_ROWS_PER_CELL = (1, 4, 16)  # one grid resolution each, assuming evenly filled cells


class Discretizer(Protocol):
    """Maps rows to the bins whose pairs a `GridEncoder` looks up."""

    def assign_bins(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """Return a matrix of bin indices with one column per output."""

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return a name for each output, given the name of each input column."""

    def select_outputs(self, indices: Array) -> Self:
        """Return a copy that computes only the outputs at `indices`."""


@record("binner")
class Binner:
    """A transformer that discretizes numeric columns into bin indices.

    Attributes:
        column_indices: Shape (outputs,), int32. The column that each output discretizes. A
            column appears once per grid resolution.
        offsets: Shape (outputs + 1,), int32. The start of each output in `edges`, followed by
            `len(edges)`.
        edges: Shape (total edges,), float32. The sorted bin edges of each output, concatenated.
    """

    column_indices: Array
    offsets: Array
    edges: Array

    @classmethod
    def from_edges(cls, columns: Array, edges: list[Array]) -> Binner:
        """Create a binner from a separate array of bin edges for each output.

        Args:
            columns: Shape (outputs,), int32. The column index of each output.
            edges: The sorted float32 bin edges of each output.

        Returns:
            The binner, with all edges in one array.
        """
        return cls(columns, np.cumsum([0, *map(len, edges)], dtype=np.int32), np.concatenate(edges))

    @cached_property
    def _validated_column_count(self) -> int:
        """The column count that a matrix needs. Raises `ValueError` if the arrays are invalid.

        The Numba code does not check bounds, so the first access validates shapes and indices.
        """
        jit.check_bounds(len(self.offsets) == len(self.column_indices) + 1, "a grid")
        jit.check_bounds(jit.are_valid_offsets(self.offsets, len(self.edges)), "a grid")
        return jit.count_required_columns(self.column_indices)

    def assign_bins(self, matrix: FeatureMatrix) -> FeatureMatrix:
        """Compute the bin indices.

        Args:
            matrix: The rows to discretize.

        Returns:
            A matrix of bin indices with one column per output. Missing values get the last bin.
        """
        values = matrix.transpose_values(self._validated_column_count)
        out = np.empty((len(self.column_indices), len(matrix)), np.float32)
        jit.features.assign_bins(values, self.column_indices, self.offsets, self.edges, out)
        return FeatureMatrix(out.T, is_category=np.zeros(len(out), bool))

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return a name such as `bin(latitude)` for each output."""
        return [f"bin({input_names[index]})" for index in self.column_indices]

    def select_outputs(self, indices: Array) -> Binner:
        """Return a copy that computes only the outputs at `indices`."""
        edges = np.split(self.edges, self.offsets[1:-1])
        return Binner.from_edges(self.column_indices[indices], [edges[index] for index in indices])


@record("grid_encoder")
class GridEncoder:
    """A transformer that maps each row to the statistics of its cell in each grid.

    Attributes:
        binner: Discretizes the original columns.
        cell_encoder: Looks up the statistics by pairs of the binner's output columns.
    """

    binner: Discretizer
    cell_encoder: LookupEncoder

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Compute the grid features.

        Args:
            matrix: The rows to transform.

        Returns:
            Shape (rows, features), float32. A cell without training rows gives 0.
        """
        return self.cell_encoder.transform(self.binner.assign_bins(matrix))

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return names such as `target_mean(bin(latitude), bin(longitude))`."""
        return self.cell_encoder.get_feature_names(self.binner.get_feature_names(input_names))

    def select_columns(self, mask: Array) -> GridEncoder:
        """Return a transformer that computes a subset of the features, and only the bins they use.

        Args:
            mask: Shape (features,), bool. True for the features to keep, at least one.

        Returns:
            A copy with only the selected features, in their original order.
        """
        encoder = self.cell_encoder.select_columns(mask)
        used_outputs, pairs = np.unique(encoder.pairs.ravel(), return_inverse=True)
        binner = self.binner.select_outputs(used_outputs)
        return GridEncoder(binner, replace(encoder, pairs=pairs.reshape(-1, 2).astype(np.int32)))


def encode_grids(context: FeatureContext) -> GeneratedFeatures | None:
    """Target-encode grids over every pair of the most important continuous columns.

    A numeric column counts as continuous if it has more than 30 unique values. Multiclass problems
    use a single pair, because each grid adds a feature per class. A grid has
    `sqrt(rows / rows_per_cell)` bin edges on each axis, at evenly spaced quantiles.

    Args:
        context: The training rows of the fold.

    Returns:
        The features, with out-of-fold values for the training rows, or None if fewer than two
        columns are eligible.
    """
    max_count = 2 if context.target.problem.type == "multiclass" else _MAX_GRID_COLUMNS
    is_continuous = ~context.matrix.is_category & (context.unique_counts > 30)
    columns = context.select_top_columns(is_continuous, max_count)
    if len(columns) < 2:
        return None
    sorted_columns = [np.sort(x[~np.isnan(x)]) for x in context.matrix.values.T[columns]]
    edges: list[Array] = []
    pairs: list[tuple[int, int]] = []
    for rows_per_cell in _ROWS_PER_CELL:
        levels = np.linspace(0, 1, int((len(context.matrix) / rows_per_cell) ** 0.5) + 2)[1:-1]
        pairs += combinations(range(len(edges), len(edges) + len(columns)), 2)
        edges += [values[(levels * len(values)).astype(int)] for values in sorted_columns]
    binner = Binner.from_edges(np.array(columns * len(_ROWS_PER_CELL), np.int32), edges)
    return fit_grid_encoder(context, binner, pairs)


def fit_grid_encoder(
    context: FeatureContext, binner: Discretizer, pairs: list[tuple[int, int]]
) -> GeneratedFeatures:
    """Target-encode the cells of some pairs of a binner's outputs.

    Args:
        context: The training rows of the fold.
        binner: Discretizes the original columns.
        pairs: At least one pair of its output indices.

    Returns:
        A `GridEncoder`, and the out-of-fold values of the training rows.
    """
    binned = replace(context, matrix=binner.assign_bins(context.matrix), search_results={})
    cells = fit_target_encoding(binned, pairs)
    assert isinstance(cells.transformer, LookupEncoder)
    return GeneratedFeatures(GridEncoder(binner, cells.transformer), cells.cross_fitted)
