"""Deviations of numeric columns from group means, such as a price minus its district's mean price.

A *group* here is the set of rows that share one value of a discrete column.
*Important* columns are those with the highest split gain in a short LightGBM run.

A *generator* is a function that fits additional features on the training rows of one
cross-validation fold. Its `context` holds those rows (`matrix`), their labels (`target`) and the
number of unique values in each column (`unique_counts`). `@record(tag)` defines a frozen dataclass
that a saved predictor stores under `tag`.
"""

from collections.abc import Sequence

import numpy as np

from autostack.core import Array, FeatureMatrix, record
from autostack.features.base import FeatureContext, GeneratedFeatures
from autostack.features.target_encoding import LookupEncoder, LookupTable, factorize_pair

_MAX_GROUPING_COLUMNS = 5
_MAX_NUMERIC_COLUMNS = 5
_MIN_ROWS_PER_GROUP = 20  # on average, for a numeric column to define groups
_SMOOTHING_ROWS = 2.0  # pseudo-observations of the global mean in every group


@record("group_deviations")
class GroupDeviations:
    """A transformer that subtracts centered group means from numeric columns.

    Attributes:
        column_indices: Shape (features,). The index of each feature's numeric column.
        group_means: Looks up each feature's group mean minus the column's global mean. An unseen
            group gives 0, so it is treated as having the global mean.
    """

    column_indices: Array
    group_means: LookupEncoder

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Compute the deviations from the group means, offset by each column's global mean.

        Args:
            matrix: The rows to transform.

        Returns:
            Shape (rows, features), float32, with NaN where the numeric column is missing.
        """
        values = matrix.transpose_values().take(self.column_indices, axis=0).T
        return np.asarray(values - self.group_means.transform(matrix))

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return names such as `price - mean(price by district)`."""
        columns = [input_names[index] for index in self.column_indices]
        groups = self.group_means.get_key_names(input_names)
        return [f"{x} - mean({x} by {group})" for x, group in zip(columns, groups, strict=True)]

    def select_columns(self, mask: Array) -> GroupDeviations:
        """Return a transformer that computes a subset of the features.

        Args:
            mask: Shape (features,), bool. True for the features to keep, at least one.

        Returns:
            A copy with only the selected features, in their original order.
        """
        return GroupDeviations(self.column_indices[mask], self.group_means.select_columns(mask))


def generate_group_deviations(context: FeatureContext) -> GeneratedFeatures | None:
    """Fit the group means of the most important numeric columns by the most important groupings.

    A numeric column needs more than 10 unique values, and a grouping column more than 2. The means
    do not use the labels, so they cannot leak them and need no out-of-fold computation.

    Args:
        context: The training rows of the fold.

    Returns:
        The features, or None if there is no pair of a numeric and a different grouping column.
    """
    matrix = context.matrix
    is_discrete = matrix.is_category | (context.unique_counts < len(matrix) / _MIN_ROWS_PER_GROUP)
    is_grouping = is_discrete & (context.unique_counts > 2)
    is_numeric = ~matrix.is_category & (context.unique_counts > 10)
    numeric_columns = context.select_top_columns(is_numeric, _MAX_NUMERIC_COLUMNS)
    is_present = ~np.isnan(matrix.values.T[numeric_columns])
    values = np.nan_to_num(matrix.values.T[numeric_columns].astype(float))
    values -= is_present * values.sum(axis=1, keepdims=True) / is_present.sum(axis=1, keepdims=True)
    columns, tables = [], []
    for group_by in context.select_top_columns(is_grouping, _MAX_GROUPING_COLUMNS):
        indices = [index for index, column in enumerate(numeric_columns) if column != group_by]
        if indices:
            pair = (group_by, group_by)  # a lookup table is keyed by two columns
            keys, codes = factorize_pair(matrix, pair)
            counts = np.array([np.bincount(codes, is_present[index]) for index in indices])
            sums = np.array([np.bincount(codes, values[index]) for index in indices])
            columns += [numeric_columns[index] for index in indices]
            means = (counts >= context.min_row_count) * sums / (counts + _SMOOTHING_ROWS)
            tables.append(LookupTable(pair, keys, means).select_keys(means.any(axis=0)))
    if not tables:
        return None
    return GeneratedFeatures(GroupDeviations(np.array(columns), LookupEncoder.from_tables(tables)))
