"""Sums, differences, products and ratios of numeric columns, which trees can only approximate.

A *formula* is a float32 row: the index of its first column, followed by the column index, operation
and factor of each further *term*. `FeatureSearch` chooses the formulas. `@record(tag)` defines a
frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence
from functools import cached_property, partial

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.core.jit.constants import ADD, DIVIDE, MULTIPLY, SUBTRACT
from autostack.features import selection
from autostack.features.base import FeatureContext, GeneratedFeatures
from autostack.features.search import FeatureSearch, pair_with_columns

# Set on the development tables of benchmarks/arena.py.
_MAX_OPERAND_COLUMNS = 80
_MAX_SEARCH_ROWS = 6_000
_ROUND_COUNT = 3
_FORMULAS_PER_ROUND = 8
_UPDATE_RATE = 0.8
_ROWS_PER_BIN = 60
_MAX_SAME_UNIT_RANGE_RATIO = 4
_RANGE_SAMPLE_ROWS = 500

_SYMBOLS = {ADD: "+", SUBTRACT: "-", MULTIPLY: "*", DIVIDE: "/"}


@record("arithmetic")
class ArithmeticFeatures:
    """A transformer that applies `result <operation> (factor * column)` once for each term.

    Attributes:
        operands: Shape (features, terms + 1), int32. The first column, then that of each term.
        factors: Shape (features, terms), float32. A factor of 0 skips its term.
        operations: Shape (features, terms), int32. `ADD`, `SUBTRACT`, `MULTIPLY` or `DIVIDE`.
    """

    operands: Array
    factors: Array
    operations: Array

    @classmethod
    def from_formulas(cls, formulas: Array) -> ArithmeticFeatures:
        """Create a transformer from formulas of shape (features, 1 + 3 * terms)."""
        operands = np.c_[formulas[:, :1], formulas[:, 1::3]].astype(np.int32, order="C")
        return cls(
            operands, formulas[:, 3::3].copy(), formulas[:, 2::3].astype(np.int32, order="C")
        )

    @cached_property
    def _validated_column_count(self) -> int:
        """The column count that a matrix needs. Raises `ValueError` if the arrays are invalid.

        The Numba code does not check bounds, so the first access validates shapes and indices.
        """
        shape = (len(self.operands), self.operands.shape[1] - 1)
        jit.check_bounds(
            self.factors.shape == self.operations.shape == shape, "an arithmetic feature"
        )
        return jit.count_required_columns(self.operands)

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Compute the arithmetic features.

        Args:
            matrix: The rows to transform.

        Returns:
            Shape (rows, features), float32, with NaN for results that are not finite.
        """
        columns = matrix.transpose_values(self._validated_column_count)
        out = np.empty((len(self.operands), len(matrix)), np.float32)
        jit.features.combine_columns(columns, self.operands, self.factors, self.operations, out)
        return out.T

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return each formula, up to a constant factor, such as `(price - 0.5 * tax) / area`."""
        rows = zip(self.operands, self.factors.tolist(), self.operations, strict=True)
        return [
            _format_formula([input_names[index] for index in operands], factors, operations)
            for operands, factors, operations in rows
        ]

    def select_columns(self, mask: Array) -> ArithmeticFeatures:
        """Return a transformer that computes a subset of the features.

        Args:
            mask: Shape (features,), bool. True for the features to keep.

        Returns:
            A copy with only the selected features, in their original order.
        """
        return ArithmeticFeatures(self.operands[mask], self.factors[mask], self.operations[mask])


def _format_formula(names: list[str], factors: list[float], operations: Array) -> str:
    """Format one formula, whose value is `scale` times that of the text."""
    text, scale, is_sum = names[0], 1.0, False
    for name, factor, operation in zip(names[1:], factors, operations, strict=True):
        if not factor:
            continue
        if operation in (ADD, SUBTRACT):
            coefficient = f"{factor / scale:.3g} * " if factor != scale else ""
            text, is_sum = f"{text} {_SYMBOLS[operation]} {coefficient}{name}", True
        else:
            left = f"({text})" if is_sum else text
            text, is_sum = f"{left} {_SYMBOLS[operation]} {name}", False
            scale *= factor if operation == MULTIPLY else 1 / factor
    return text


def generate_arithmetic(context: FeatureContext) -> GeneratedFeatures | None:
    """Search all pairs of non-binary numeric columns, and extend the best to 3 and 4 columns.

    Args:
        context: The training rows of the fold.

    Returns:
        The features, or None if no formula is useful.
    """
    key = ("formulas", context.search_width)
    formulas = context.get_or_search(key, partial(_search_formulas, context))
    if not formulas:
        return None
    padded = [np.pad(formula, (0, len(formulas[-1]) - len(formula))) for formula in formulas]
    return GeneratedFeatures(ArithmeticFeatures.from_formulas(np.array(padded)))


def _search_formulas(context: FeatureContext) -> list[Array]:
    width = context.search_width
    is_eligible = ~context.matrix.is_category & (context.unique_counts > 2)
    columns = np.array(context.select_top_columns(is_eligible, _MAX_OPERAND_COLUMNS), np.float32)
    if len(columns) < 2:
        return []
    row_count = context.limit_row_count(_MAX_SEARCH_ROWS * width)
    rows, _ = selection.sample_informative_rows(context.target, row_count, context.seed)
    rows = np.random.default_rng(context.seed).permutation(rows)
    matrix = context.matrix[rows].to_column_major()
    bin_count = 4 * int(np.clip(len(rows) // (4 * _ROWS_PER_BIN), 2, 8))
    sample = matrix[:_RANGE_SAMPLE_ROWS].to_column_major()

    def compute_codes(formulas: Array) -> Array:
        values = ArithmeticFeatures.from_formulas(formulas).transform(matrix).T
        codes = np.empty(values.shape, np.int32)
        jit.screening.assign_quantile_bins(values, bin_count, codes)
        return codes

    search = FeatureSearch(
        residuals=context.compute_residuals(rows),
        extend=lambda formulas: _extend_formulas(formulas, columns, sample),
        compute_codes=compute_codes,
        code_count=bin_count + 1,
        update_rate=_UPDATE_RATE / width**0.5,
    )
    pairs = search.extend(columns[:, None])
    return search.run(pairs[pairs[:, 0] < pairs[:, 1]], _ROUND_COUNT, _FORMULAS_PER_ROUND * width)


def _extend_formulas(formulas: Array, columns: Array, sample: FeatureMatrix) -> Array:
    """Return every formula that adds one term, with any of `columns` and any operation.

    Two operands with similar interdecile ranges may have the same unit, so they are combined
    unscaled. Otherwise the column is rescaled to the range of the formula.
    """
    left, right = (_compute_ranges(items, sample) for items in (formulas, columns[:, None]))
    ratios = (left[:, None] / right).clip(1e-12, 1e12).ravel()
    factors = np.where(np.abs(np.log(ratios)) < np.log(_MAX_SAME_UNIT_RANGE_RATIO), 1, ratios)
    prefixes = pair_with_columns(formulas, columns)
    operations = (ADD, SUBTRACT, MULTIPLY, DIVIDE)
    blocks = [
        np.c_[prefixes, np.full(len(prefixes), operation), factors] for operation in operations
    ]
    return np.vstack(blocks, dtype=np.float32)


def _compute_ranges(formulas: Array, sample: FeatureMatrix) -> Array:
    """Return the range from the first to the last decile of each formula's distinct values.

    Counting each value once gives a sparse column the range of its nonzero values.
    """
    ranges = []
    for values in ArithmeticFeatures.from_formulas(formulas).transform(sample).T:
        distinct = np.unique(values[~np.isnan(values)]).astype(float)
        margin = len(distinct) // 10
        ranges.append(distinct[-1 - margin] - distinct[margin] if len(distinct) > 1 else 1)
    return np.array(ranges)
