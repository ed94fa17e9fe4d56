"""Target encoding and count encoding of discrete columns and of pairs of them.

A *key* is a uint64 that packs a row's values in a pair of columns. A single column is handled as a
pair of that column with itself. A missing value is a category like any other.

The *centered targets* are the labels minus the best constant prediction (the *prior*), in one
column or, if multiclass, in a one-hot column for each of the most frequent classes.
*Important* columns are those with the highest split gain in a short LightGBM run.

A *generator* is a function that fits additional features on the training rows of one
cross-validation fold. Its `context` holds those rows (`matrix`), their labels (`target`) and the
number of unique values in each column (`unique_counts`). `@record(tag)` defines a frozen dataclass
that a saved predictor stores under `tag`.
`target.loss_weights` are the row weights in the training loss, with a mean of about 1.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.core.jit.constants import SLOTS_PER_KEY
from autostack.features.base import FeatureContext, GeneratedFeatures

_SMOOTHING_ROWS = 3.0  # pseudo-observations of the prior; set on the tables of benchmarks/arena.py
_FOLD_COUNT = 8
_MAX_LOW_CARDINALITY = 12
_MAX_MEAN_FEATURES = 48  # per generator, excluding count features


class LookupTable(NamedTuple):
    """Statistics for each combination of values that a pair of columns has in the training rows.

    Attributes:
        pair: The indices of the two columns.
        keys: Shape (keys,), uint64, sorted.
        statistics: Shape (features, keys). The value of each feature for each key.
    """

    pair: tuple[int, int]
    keys: Array
    statistics: Array

    def select_keys(self, mask: Array) -> LookupTable:
        """Return a table with a subset of the keys.

        Args:
            mask: Shape (keys,), bool. True for the keys to keep.

        Returns:
            The table. A lookup needs at least one key, so an empty one gets a key with zeros.
        """
        if not mask.any():
            return LookupTable(
                self.pair, np.zeros(1, np.uint64), np.zeros((len(self.statistics), 1))
            )
        return LookupTable(self.pair, self.keys[mask], self.statistics[:, mask])


@record("lookup_encoder")
class LookupEncoder:
    """A transformer of several lookup tables, concatenated so that one Numba call applies all.

    Attributes:
        pairs: Shape (tables, 2), int32. The column indices of each table.
        offsets: Shape (tables + 1, 2), int32. Column 0 has the index of each table's first key,
            and column 1 that of its first feature. The last row has the two total counts.
        keys: Shape (total keys,), uint64. The sorted keys of each table, concatenated.
        statistics: Shape (total statistics,), float32. The flattened statistics of each table,
            concatenated.
    """

    pairs: Array
    offsets: Array
    keys: Array
    statistics: Array

    @classmethod
    def from_tables(cls, tables: Sequence[LookupTable]) -> LookupEncoder:
        """Create an encoder that outputs the features of all `tables`, in order.

        Args:
            tables: At least one lookup table.

        Returns:
            The encoder, with all tables concatenated.
        """
        pairs, keys, statistics = zip(*tables, strict=True)
        key_and_feature_counts = [(len(table.keys), len(table.statistics)) for table in tables]
        offsets = np.cumsum([(0, 0), *key_and_feature_counts], axis=0, dtype=np.int32)
        flat_statistics = np.concatenate(statistics, axis=None, dtype=np.float32)
        return cls(np.array(pairs, np.int32), offsets, np.concatenate(keys), flat_statistics)

    @cached_property
    def _validated_column_count(self) -> int:
        """The column count that a matrix needs. Raises `ValueError` if the arrays are invalid.

        The Numba code does not check bounds, so the first access validates shapes and indices.
        """
        jit.check_bounds(
            self.offsets.shape == (len(self.pairs) + 1, 2)
            and self.pairs.shape[1] == 2
            and jit.are_valid_offsets(self.offsets[:, 0], len(self.keys), min_length=1)
            and jit.are_valid_offsets(self.offsets[:, 1], self.offsets[-1, 1])
            and np.diff(self.offsets, axis=0).prod(axis=1).sum() == len(self.statistics),
            "a lookup table",
        )
        return jit.count_required_columns(self.pairs)

    @cached_property
    def _slots(self) -> Array:
        """The hash tables of `keys`. Read `_validated_column_count` first."""
        slots = np.zeros(len(self.keys) * SLOTS_PER_KEY, np.int32)
        jit.features.build_hash_tables(self.offsets, self.keys, slots)
        return slots

    def transform(self, matrix: FeatureMatrix) -> Array:
        """Look up the statistics of each row in every table.

        Args:
            matrix: The rows to transform.

        Returns:
            Shape (rows, features), float32. A key that was not seen in training gives 0.
        """
        columns = matrix.transpose_values(self._validated_column_count)
        out = np.empty((self.offsets[-1, 1], len(matrix)), np.float32)
        tables = (self.pairs, self.offsets, self.keys, self._slots, self.statistics)
        jit.features.look_up_statistics(columns, *tables, out)
        return out.T

    def get_feature_names(self, input_names: Sequence[str]) -> list[str]:
        """Return names such as `target_mean(shop)` and `count(shop, weekday)`."""
        key_counts, feature_counts = np.diff(self.offsets, axis=0).T
        statistics = np.split(self.statistics, key_counts.repeat(feature_counts).cumsum()[:-1])
        return [
            f"{'count' if _is_log_count(values) else 'target_mean'}({key})"
            for values, key in zip(statistics, self.get_key_names(input_names), strict=True)
        ]

    def get_key_names(self, input_names: Sequence[str]) -> list[str]:
        """Return, for each feature, the comma-separated names of the columns of its key."""
        pairs = self.pairs.repeat(np.diff(self.offsets[:, 1]), axis=0)
        return [", ".join(input_names[index] for index in dict.fromkeys(pair)) for pair in pairs]

    def select_columns(self, mask: Array) -> LookupEncoder:
        """Return an encoder that computes a subset of the features, without the unused tables.

        Args:
            mask: Shape (features,), bool. True for the features to keep, at least one.

        Returns:
            A copy with only the selected features, in their original order.
        """
        table_sizes = np.diff(self.offsets, axis=0).prod(axis=1)
        statistics = np.split(self.statistics, table_sizes.cumsum()[:-1])
        keys = np.split(self.keys, self.offsets[1:-1, 0])
        tables = []
        for index, table_mask in enumerate(np.split(mask, self.offsets[1:-1, 1])):
            if table_mask.any():
                selected = statistics[index].reshape(len(table_mask), -1)[table_mask]
                tables.append(LookupTable(self.pairs[index], keys[index], selected))
        return LookupEncoder.from_tables(tables)


def encode_high_cardinality_columns(context: FeatureContext) -> GeneratedFeatures | None:
    """Target-encode the most important high-cardinality categorical columns.

    Args:
        context: The training rows of the fold.

    Returns:
        The result of `fit_target_encoding`, or None if no column is eligible.
    """
    is_high_cardinality = context.unique_counts > _MAX_LOW_CARDINALITY
    return _encode_columns(context, context.matrix.is_category & is_high_cardinality)


def encode_discrete_columns(context: FeatureContext) -> GeneratedFeatures | None:
    """Target-encode the most important discrete columns that have more than two values.

    Args:
        context: The training rows of the fold.

    Returns:
        The result of `fit_target_encoding`, or None if no column is eligible.
    """
    return _encode_columns(context, find_discrete_columns(context) & (context.unique_counts > 2))


def find_discrete_columns(context: FeatureContext) -> Array:
    """Return a mask of the non-constant columns that are categorical or whose values repeat.

    Numeric columns with at least two rows per value are included because they may be integer IDs.
    """
    has_repeats = context.unique_counts <= len(context.matrix) / 2
    return np.asarray((context.matrix.is_category | has_repeats) & (context.unique_counts > 1))


def _encode_columns(context: FeatureContext, is_eligible: Array) -> GeneratedFeatures | None:
    """Target-encode the most important eligible columns individually, if there are any."""
    max_count = _MAX_MEAN_FEATURES // context.centered_targets.shape[1]
    pairs = [(column, column) for column in context.select_top_columns(is_eligible, max_count)]
    return fit_target_encoding(context, pairs) if pairs else None


def fit_target_encoding(context: FeatureContext, pairs: list[tuple[int, int]]) -> GeneratedFeatures:
    """Fit a smoothed target encoding and a count encoding for each pair of columns.

    As in scikit-learn's `TargetEncoder`, new rows get the means over all training rows, whereas
    training rows get out-of-fold (OOF) means, to prevent target leakage. The count of a training
    row excludes the row itself, because a new row is not included in its count either. The OOF
    sums of a row are the sums of its key over all rows, minus those over the row's own fold.

    A key with fewer than `context.min_row_count` rows is not stored, so new rows get 0 for it. A
    training row gets 0 likewise, if too few other rows have its key.

    Args:
        context: The training rows of the fold.
        pairs: At least one pair of column indices.

    Returns:
        A `LookupEncoder` and the cross-fitted training values. The features of each pair are the
        weighted mean of each column of `context.centered_targets`, followed by `log(1 + count)`.
    """
    folds = context.target.assign_folds(_FOLD_COUNT, np.random.default_rng(context.seed))
    weights = context.target.loss_weights.astype(float)
    summands = [weights, *(context.centered_targets.T * weights)]
    tables, oof_features = [], []
    for pair in pairs:
        keys, codes = factorize_pair(context.matrix, pair)
        fold_codes = folds * len(keys) + codes  # flat indices into a (folds, keys) array
        fold_sums = [np.bincount(fold_codes, terms, _FOLD_COUNT * len(keys)) for terms in summands]
        key_sums = [sums.reshape(_FOLD_COUNT, -1).sum(axis=0) for sums in fold_sums]
        oof_sums = [key_sums[i][codes] - sums[fold_codes] for i, sums in enumerate(fold_sums)]
        counts = np.bincount(codes)
        table = LookupTable(pair, keys, np.array(_compute_statistics(key_sums, counts)))
        tables.append(table.select_keys(counts >= context.min_row_count))
        is_stored = counts[codes] > context.min_row_count
        oof_features += [is_stored * x for x in _compute_statistics(oof_sums, counts[codes] - 1)]
    return GeneratedFeatures(LookupEncoder.from_tables(tables), np.array(oof_features).T)


def _compute_statistics(sums: list[Array], counts: Array) -> list[Array]:
    """Return the smoothed mean of each target, followed by `log(1 + counts)`.

    `sums[0]` holds the sums of weights, and each further array the weighted sums of one target.
    The targets are centered, so adding to the denominator alone shrinks a mean toward the prior.
    """
    means = [(total / (sums[0] + _SMOOTHING_ROWS)).astype(np.float32) for total in sums[1:]]
    return [*means, np.log(counts.astype(np.float32) + 1)]


def _is_log_count(statistic: Array) -> bool:
    """Recognize `log(1 + counts)` by its values, since selection discards a feature's position."""
    counts = np.expm1(statistic.clip(max=30), dtype=float)
    return bool(counts.min() > 0.5 and np.allclose(counts, counts.round(), rtol=1e-5))


def factorize_pair(matrix: FeatureMatrix, pair: tuple[int, int]) -> tuple[Array, Array]:
    """Find the unique combinations of values in a pair of columns.

    Args:
        matrix: The rows to factorize.
        pair: The indices of the two columns.

    Returns:
        The sorted unique keys with shape (keys,), and each row's index into them, with shape
        (rows,).
    """
    from pandas import factorize  # hash-based, so several times faster than np.unique

    codes, keys = factorize(pack_pair(matrix, pair), sort=True)
    return keys, codes


def pack_pair(matrix: FeatureMatrix, pair: tuple[int, int]) -> Array:
    """Compute the key of each row.

    Args:
        matrix: The rows.
        pair: The indices of the two columns.

    Returns:
        Shape (rows,), uint64.
    """
    row_keys = np.empty(len(matrix), np.uint64)
    jit.features.pack_keys(*(matrix.values[:, column].copy() for column in pair), row_keys)
    return row_keys
