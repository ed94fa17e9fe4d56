"""Detection of related rows, which would make a score optimistic if they were in different folds.

These are *duplicates*, whose features are equal, and the rows of one *entity*, such as a patient. A
possible grouping is tested by its *mismatch ratio*: how much the labels within its groups differ,
relative to how much shuffled labels would.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from autostack.core import Array, FeatureMatrix, Target, get_strided_rows, hash_rows
from autostack.data import strings
from autostack.data.column_names import is_id_name
from autostack.data.encoders import ColumnEncoder, NumericEncoder
from autostack.data.metadata_columns import read_groups
from autostack.data.number_parsing import has_fractions
from autostack.data.schema import Schema

_MIN_GROUP_COUNT = 50
_MIN_COPIED_ROWS = 20  # distinct rows; replaces _MIN_GROUP_COUNT for improbable duplicates
_MAX_REPLICATE_COUNT = 10
_MAX_MEAN_GROUP_ROWS = 30  # with larger groups, a column is an ordinary category
_MIN_EXPECTED_MISMATCHES = 15  # under shuffled labels, so that finding none is evidence
_MAX_ENTITY_CLASS_RATIO = 0.05
_MAX_ENTITY_REGRESSION_RATIO = 0.01  # lower, since a category can explain most of a label
_MAX_DUPLICATE_RATIO = 0.3
_MAX_COPY_RATIO = 0.8  # for duplicates that are too improbable to be coincidences
_MAX_COINCIDENCE_FRACTION = 0.01  # of the duplicates, for them to count as improbable


class DetectedGroups(NamedTuple):
    groups: Array  # each row's group ID
    key_columns: Array | None  # the feature columns in which related rows are equal
    entity: str | None  # the column that identifies an entity
    warnings: list[str]


def detect_groups(
    frame: pd.DataFrame,
    schema: Schema,
    matrix: FeatureMatrix,
    target: Target,
    test: pd.DataFrame | None,
) -> DetectedGroups:
    """Group the rows of each entity, and duplicates. Any other row is a group of its own.

    `matrix` is `frame` encoded by `schema`. If most rows of `test`, the table to predict, belong to
    training entities, folds should share entities too, so nothing is grouped.
    """
    groups, warnings = target.groups, []
    for name in (name for name, kind in schema.kinds.items() if kind == "vector"):  # unhashable
        frame = frame.assign(**{name: hash_rows(matrix.values[:, schema.feature_indices[name]])})
    if not target.problem.is_classification:  # ranks keep outliers from dominating the mismatch
        target = Target.from_values(target.problem, pd.Series(target.values).rank().to_numpy())
    distinct_rows = np.unique(hash_rows(matrix.values), return_index=True)[1]
    if entity := _find_entity(frame, schema, target, distinct_rows):
        if _recurs_in_test(frame[entity], test):
            return DetectedGroups(groups, key_columns=None, entity=None, warnings=[])
        groups = _split_catch_all_groups(read_groups(frame[entity]), target)
        cause = "since it seems to name an entity"
        warnings.append(f"Rows with the same {entity!r} share a fold, {cause}.")
    elif names := _find_id_columns(frame, schema, test):
        warnings.append(
            f"Several rows share each value of {' and of '.join(map(repr, names[:3]))}, so the "
            "score is for values that training has seen. If you will predict new ones, name the "
            "column as the group."
        )
    key_columns = None
    for columns in _list_duplicate_keys(matrix):
        if (duplicates := _find_duplicates(matrix, columns, target)) is None:
            continue
        joined = _join_groups(groups, duplicates)
        has_merged = _count_groups(joined) < _count_groups(groups)
        if has_merged and _are_many_and_small(joined, _MIN_COPIED_ROWS):
            count = len(joined) - _count_groups(duplicates)
            warnings.append(
                f"{count:,} duplicate rows share the fold of their original, so that no model is "
                "scored on a copy of its training row. Remove them only if they are a mistake."
            )
            groups, key_columns = joined, columns
            break
    if entity:
        key_columns = schema.feature_indices.get(entity, np.arange(len(matrix.is_category)))
    return DetectedGroups(groups, key_columns, entity, warnings)


def _list_duplicate_keys(matrix: FeatureMatrix) -> list[Array]:
    """Return all columns, and then those with many values: a replicate number has few."""
    sample = np.sort(matrix.values[get_strided_rows(len(matrix), 1_000)], axis=0)
    distinct_counts = 1 + (np.diff(sample, axis=0) > 0).sum(axis=0)
    has_many = distinct_counts > _MAX_REPLICATE_COUNT
    all_columns = np.arange(len(has_many))
    is_subset = 1 < has_many.sum() < len(has_many)
    return [all_columns, all_columns[has_many]] if is_subset else [all_columns]


def _find_duplicates(matrix: FeatureMatrix, columns: Array, target: Target) -> Array | None:
    """Group the rows that are equal in `columns`, unless they are so by coincidence.

    Coincidences have labels that often differ, and still occur if each column is shuffled. Whole
    rows need to pass only one of those tests. A match in only some columns must pass both, and must
    hold for much of the table.
    """
    values = matrix.values[:, columns]
    groups = _split_catch_all_groups(hash_rows(values), target)
    mismatch, expected = _measure_mismatch(groups, target)
    if not expected or mismatch > _MAX_COPY_RATIO * expected:
        return None
    is_whole_row = len(columns) == len(matrix.is_category)
    have_similar_labels = mismatch <= _MAX_DUPLICATE_RATIO * expected
    if is_whole_row and have_similar_labels and _are_many_and_small(groups):
        return groups
    has_rare_category = np.isnan(values[:, matrix.is_category[columns]]).any(axis=1)
    if has_rare_category[np.bincount(groups)[groups] > 1].mean() > 0.5:
        return None  # the rows differ, but a category of one row is encoded as missing
    distinct = values[np.unique(groups, return_index=True)[1]]
    shuffled = np.random.default_rng(0).permuted(distinct, axis=0)
    coincidence_count = len(distinct) - _count_groups(hash_rows(shuffled))
    duplicate_count = len(groups) - len(distinct)
    is_improbable = coincidence_count <= _MAX_COINCIDENCE_FRACTION * duplicate_count
    are_replicates = have_similar_labels and duplicate_count >= len(distinct) / 2
    return groups if is_improbable and (is_whole_row or are_replicates) else None


def _find_entity(
    frame: pd.DataFrame, schema: Schema, target: Target, distinct_rows: Array
) -> str | None:
    """Return the column with the most groups, among those with many small groups of one label.

    Labels are compared on `distinct_rows` only, since duplicates make any column look like one.
    """
    group_counts = {}
    encoders = {encoder.name: encoder for encoder in schema.columns}
    is_classification = target.problem.is_classification
    max_ratio = _MAX_ENTITY_CLASS_RATIO if is_classification else _MAX_ENTITY_REGRESSION_RATIO
    floats = frame.iloc[:100].select_dtypes(np.floating)
    is_fractional = (np.modf(floats.to_numpy(float, na_value=0))[0] != 0).any(axis=0)
    for name in sorted(set(frame.columns) - set(floats.columns[is_fractional])):
        encoder, column = encoders[name], frame[name]
        if encoder.kind in ("date", "boolean", "constant") or not _may_be_entity(column):
            continue
        groups = _split_catch_all_groups(read_groups(column), target)
        if not _are_many_and_small(groups) or _count_groups(groups) > 0.95 * len(groups):
            continue
        # A large group is still whole only because its labels are equal, so it is no evidence.
        rows = distinct_rows[np.bincount(groups)[groups[distinct_rows]] <= _MAX_MEAN_GROUP_ROWS]
        if not len(rows):
            continue
        mismatch, expected = _measure_mismatch(groups[rows], target[rows])
        has_one_label = expected >= _MIN_EXPECTED_MISMATCHES and mismatch <= max_ratio * expected
        if has_one_label and not _is_measurement(encoder, column, groups, target):
            group_counts[name] = _count_groups(groups)
    return max(group_counts, key=group_counts.__getitem__, default=None)


def _find_id_columns(frame: pd.DataFrame, schema: Schema, test: pd.DataFrame | None) -> list[str]:
    """Return the columns that only their names show to be entities, since their labels vary."""
    names = []
    for name, kind in schema.kinds.items():
        if kind in ("code", "category", "compound") and is_id_name(name):
            groups = read_groups(frame[name])
            is_shared = np.bincount(groups)[groups] > 1
            if is_shared.mean() > 0.5 and _are_many_and_small(groups[is_shared]):
                names.append(name)
    return [name for name in names if not _recurs_in_test(frame[name], test)]


def _recurs_in_test(column: pd.Series, test: pd.DataFrame | None) -> bool:
    """Return whether most rows of `test` have a value that occurs in `column`."""
    if test is None or column.name not in test:
        return False
    known = set(map(strings.parse_value, strings.factorize_text(column)[1]))
    indices, texts = strings.factorize_text(test[column.name])
    is_known = np.array([strings.parse_value(text) in known for text in texts])
    return bool(is_known[indices].mean() > 0.5)


def _may_be_entity(column: pd.Series) -> bool:
    """Rule out fractions, ordinary categories and unique values, without converting to text."""
    if column.dtype.kind == "f" and has_fractions(column.dropna().to_numpy(float)):
        return False
    sample = column.iloc[get_strided_rows(len(column), 5_000)]
    min_count = min(len(sample), len(column) / _MAX_MEAN_GROUP_ROWS) / 20
    has_many = len(strings.factorize(sample)[1]) >= max(_MIN_GROUP_COUNT, min_count)
    return has_many and len(strings.factorize(column)[1]) < len(column)


def _is_measurement(
    encoder: ColumnEncoder, column: pd.Series, groups: Array, target: Target
) -> bool:
    """Return whether a number is fractional, or its neighboring values have similar labels."""
    if not isinstance(encoder, NumericEncoder) or encoder.kind != "number":
        return False
    first_rows = np.unique(groups, return_index=True)[1]
    values, labels = encoder.encode(column)[first_rows, 0], target.values[first_rows].astype(float)
    sorted_step = np.abs(np.diff(labels[np.argsort(values)])).mean()
    shuffled_step = np.abs(np.diff(np.random.default_rng(0).permutation(labels))).mean()
    return bool(sorted_step < 0.5 * shuffled_step or has_fractions(values))


def _split_catch_all_groups(keys: Array, target: Target) -> Array:
    """Number the groups, but split up large ones of mixed labels, such as all `unknown` rows."""
    _, first_rows, groups, sizes = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    is_mixed = np.bincount(groups, target.values != target.values[first_rows][groups]) > 0
    is_catch_all = (is_mixed & (sizes > _MAX_MEAN_GROUP_ROWS))[groups]
    if is_catch_all.mean() > 0.5:  # then large groups are the rule, as in an ordinary category
        return np.asarray(groups)
    return np.where(is_catch_all, len(sizes) + np.arange(len(groups)), groups)


def _measure_mismatch(groups: Array, target: Target) -> tuple[float, float]:
    """Return how much labels differ from their group's first label, and how much shuffled ones do.

    Classes count 1 if they differ. Numbers count their squared difference, scaled to average 1.
    """
    labels = target.values
    _, first_rows, group_codes = np.unique(groups, return_index=True, return_inverse=True)
    differences = labels - labels[first_rows][group_codes]
    pair_count = len(groups) - len(first_rows)
    if not target.problem.is_classification:
        return float(differences @ differences / (2 * labels.var() + 1e-30)), pair_count
    frequencies = np.bincount(labels) / len(labels)
    return float(np.count_nonzero(differences)), float(pair_count * (1 - frequencies @ frequencies))


def _are_many_and_small(groups: Array, min_count: int = _MIN_GROUP_COUNT) -> bool:
    sizes = np.unique(groups, return_counts=True)[1]
    are_small = sizes.mean() <= _MAX_MEAN_GROUP_ROWS and sizes.max() <= len(groups) / 3
    return bool(len(sizes) >= min_count and are_small)


def _join_groups(first: Array, second: Array) -> Array:
    """Return the finest grouping that splits no group of either argument."""
    offset = first.max() + 1
    size = offset + second.max() + 1
    links = sparse.coo_array((np.ones(len(first), bool), (first, offset + second)), (size, size))
    return np.asarray(sparse.csgraph.connected_components(links, directed=False)[1][first])


def _count_groups(groups: Array) -> int:
    return len(np.unique(groups))
