"""The saved distribution of each training column, which drift detection compares a table with.

Each column is reduced to one or more numeric *variables*, in which NaN is a missing or unparsable
value and infinity is an unseen category. A variable's *dominant value* is one that over half of its
finite values equal, such as the 0 of a sparse column.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import numpy as np

from autostack.core import Array, FeatureMatrix, record, sample_rows
from autostack.data import Schema
from autostack.data.categories import CategoricalEncoder
from autostack.data.encoders import ColumnEncoder, CompoundEncoder, VectorEncoder
from autostack.data.text_encoder import TextEncoder

QUANTILE_COUNT = 16
DOMINANT_INDEX, INFINITY_INDEX = QUANTILE_COUNT, QUANTILE_COUNT + 1  # among the thresholds
_ROWS_PER_THRESHOLD = 5  # so that no threshold is the value of a single row
_MIN_SAMPLE_ROWS, _MAX_SAMPLE_ROWS = 1_000, 20_000
_SAMPLE_VALUES = 1_000_000  # rows times features
_MAX_COMMON_IDF = 1 + np.log(10)  # of a term that occurs in a tenth of the training texts
_MAX_ROWS_PER_CATEGORY = 1_000  # with more on average, rare categories have a negligible fraction
_GOLDEN_RATIO = (1 + 5**0.5) / 2
_COUNTED_CATEGORY_COUNT = 256


@record("drift_reference")
class DriftReference:
    """The cumulative distribution of each variable in a sample of the training rows.

    Attributes:
        thresholds: Shape (variables, 18), float32. `QUANTILE_COUNT` quantiles of the values other
            than the dominant one, then the dominant value, then infinity. One that does not exist
            is minus infinity.
        counts: The rows below, and at or below, each threshold. Shape (variables, 18, 2).
        row_counts: The sampled rows. Shape (variables,).
        unseen_increases: By how much the fraction of unseen categories is expected to be higher in
            new rows than in the training rows. Shape (variables,).
        unseen_errors: The standard error of that estimate. Shape (variables,).
        timestamp_column: The fit's `timestamp` column, if any.
        category_variables: The indices of the categorical variables.
        category_counts: The sampled rows of their most frequent categories, or 0 if there are very
            few. Shape (categorical variables, 256).
    """

    thresholds: Array
    counts: Array
    row_counts: Array
    unseen_increases: Array
    unseen_errors: Array
    timestamp_column: str | None
    category_variables: Array
    category_counts: Array

    @classmethod
    def from_matrix(
        cls, schema: Schema, matrix: FeatureMatrix, min_row_count: int, timestamp_column: str | None
    ) -> DriftReference:
        """Summarize the training rows.

        Args:
            schema: The column encoders that produced `matrix`.
            matrix: The features of all rows on which `schema` was fitted, and of no others.
            min_row_count: The number of training rows below which `schema` omits a category.
            timestamp_column: The fit's `timestamp` column, if any.

        Returns:
            The summary.
        """
        size = min(_MAX_SAMPLE_ROWS, _MIN_SAMPLE_ROWS + _SAMPLE_VALUES // len(matrix.is_category))
        sample = matrix[sample_rows(np.arange(len(matrix)), size, seed=0)]
        encoders = {encoder.name: encoder for encoder in schema.columns}
        blocks, estimates, is_prediction, is_category = [], [], [], []
        for name, column in schema.split_by_column(sample).items():
            blocks.append(extract_variables(encoders[name], column))
            estimates.append(np.zeros((len(blocks[-1]), 2), np.float32))
            is_prediction += [encoders[name].kind == "prediction"] * len(blocks[-1])
            is_category += column.is_category[: len(blocks[-1])].tolist()
            for index in np.flatnonzero(column.is_category[: len(blocks[-1])]):
                max_code = np.fmax.reduce(column.values[:, index])
                if len(matrix) < _MAX_ROWS_PER_CATEGORY * (max_code + 1):
                    codes = matrix.values[:, schema.feature_indices[name][index]]
                    estimates[-1][index] = _estimate_unseen_increase(codes, min_row_count)
        variables = sort_variables(blocks)
        thresholds = np.array([_select_thresholds(values) for values in variables], np.float32)
        counts = count_rows(variables, thresholds)
        # An external model lacks predictions for the rows that it did not validate, unlike later.
        row_counts = np.where(is_prediction, counts[:, INFINITY_INDEX, 1], len(sample))
        increases, errors = np.vstack(estimates).T
        indices = np.flatnonzero(is_category)
        category_counts = count_categories(variables[indices])
        category_counts[category_counts < _ROWS_PER_THRESHOLD] = 0
        return cls(
            thresholds,
            counts,
            row_counts,
            increases,
            errors,
            timestamp_column,
            indices,
            category_counts,
        )


def extract_variables(encoder: ColumnEncoder, column: FeatureMatrix) -> Array:
    """Convert a column's features to variables that are distributed alike in training and new rows.

    A text has two variables, its length and its number of common terms. Its other features are
    fitted to the training texts, so they differ in any new rows. A date has only its time, since a
    batch of new rows rarely covers every month or weekday.

    Category codes are in the order of training frequency, in which the sampling errors of the
    frequencies would accumulate. Fibonacci hashing interleaves frequent and rare categories.

    Args:
        encoder: The column's encoder.
        column: Its part of a feature matrix.

    Returns:
        A new array of shape (variables, rows).
    """
    features = column.values.T
    if isinstance(encoder, TextEncoder):
        assert column.tfidf is not None
        term_counts = (column.tfidf[:, encoder.idf <= _MAX_COMMON_IDF] > 0).sum(axis=1)
        return np.array([features[-1], np.where(np.isnan(features[-1]), np.nan, term_counts)])
    if isinstance(encoder, CategoricalEncoder):
        is_missing = features[0] == (encoder.levels.index("") if "" in encoder.levels else -1)
    elif isinstance(encoder, CompoundEncoder):
        is_missing = np.isnan(features[: sum(map(bool, encoder.parts))]).all(axis=0)
    else:
        return np.array(features if isinstance(encoder, VectorEncoder) else features[:1])
    keys = np.where(np.isnan(features), np.inf, _hash_codes(features))
    return np.where(is_missing, np.nan, np.where(column.is_category[:, None], keys, features))


def _hash_codes(codes: Array) -> Array:
    return np.asarray(codes.astype(float) * _GOLDEN_RATIO % 1)


def count_categories(variables: Array) -> Array:
    """Count the rows of the first category codes, in each of these sorted variables."""
    keys = _hash_codes(np.arange(_COUNTED_CATEGORY_COUNT)).astype(np.float32)
    counts = [
        values.searchsorted(keys, "right") - values.searchsorted(keys) for values in variables
    ]
    return np.array(counts, np.int32).reshape(-1, len(keys))


def sort_variables(blocks: list[Array]) -> Array:
    """Stack results of `extract_variables`, and sort each variable's values, with NaN last."""
    variables = np.ascontiguousarray(np.vstack(blocks, dtype=np.float32))
    variables.sort()
    return variables


def count_rows(variables: Array, thresholds: Array) -> Array:
    """Count the values below, and at or below, each threshold.

    Args:
        variables: The result of `sort_variables`. Shape (variables, rows).
        thresholds: Shape (variables, thresholds).

    Returns:
        Shape (variables, thresholds, 2), int32.
    """
    counts = [
        (values.searchsorted(limits, "left"), values.searchsorted(limits, "right"))
        for values, limits in zip(variables, thresholds, strict=True)
    ]
    return np.array(counts, np.int32).swapaxes(1, 2)


def _select_thresholds(values: Array) -> Array:
    """Return one row of `DriftReference.thresholds` for a variable's sorted values.

    Each quantile is the mean of a group of consecutive values, without its extremes, which may be
    outliers. The groups do not overlap, since differences between overlapping means would reveal
    single values.
    """
    thresholds = np.append(np.full(INFINITY_INDEX, -np.inf), np.inf)
    values = values[: values.searchsorted(np.float32(np.inf))]
    if len(values) < _ROWS_PER_THRESHOLD:
        return thresholds
    median = values[len(values) // 2]
    start, end = values.searchsorted(median, "left"), values.searchsorted(median, "right")
    if end - start >= max(_ROWS_PER_THRESHOLD, len(values) // 2 + 1):
        thresholds[DOMINANT_INDEX] = median
        values = np.concatenate([values[:start], values[end:]])
    if group_count := len(values) // _ROWS_PER_THRESHOLD:
        groups = values[: group_count * _ROWS_PER_THRESHOLD].reshape(group_count, -1)
        indices = np.arange(1, 2 * QUANTILE_COUNT, 2) * group_count // (2 * QUANTILE_COUNT)
        thresholds[:QUANTILE_COUNT] = groups[indices, 1:-1].mean(axis=1, dtype=float)
    return thresholds


def _estimate_unseen_increase(codes: Array, min_row_count: int) -> tuple[float, float]:
    """Return the Good-Turing estimate for `unseen_increases`, and its standard error.

    A row of a category with exactly `min_row_count` rows would be unseen had it not been among the
    training rows. The error is the part beyond binomial sampling, under a Poisson model of counts.
    """
    row_counts = np.bincount(codes[~np.isnan(codes)].astype(np.intp))
    rare_row_count = min_row_count * np.sum(row_counts == min_row_count)
    variance = min_row_count * (min_row_count + 1) * np.sum(row_counts == min_row_count + 1)
    return float(rare_row_count / len(codes)), float(variance**0.5 / len(codes))
