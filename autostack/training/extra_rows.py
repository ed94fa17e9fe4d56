"""The rows of `extra_train`, which train the first layer and are never validated.

They follow the training rows in the dataset. An extra row that is related to a training row, as its
copy or a member of its group, joins that row's group. No split trains on it while validating on
that group, since the score would then be optimistic.
"""

from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target, hash_rows
from autostack.data import LabelCodec, find_column, match_columns, metadata_columns, strings
from autostack.errors import InputError
from autostack.training.additional_tables import RowLimit, name_table_in_errors, read_labeled_rows
from autostack.training.fold import LayerDataset
from autostack.training.options import FitOptions
from autostack.training.splits import RepeatedSplits, Split
from autostack.training.validation_plan import TrainingTable, ValidationPlan

# With more conflicting labels and more unmatched rows than these, equal rows are coincidences.
_MAX_CONFLICT_FRACTION = 0.05
_MAX_UNMATCHED_FRACTION = 0.2


def append_extra_rows(
    options: FitOptions,
    table: TrainingTable,
    label: LabelCodec,
    plan: ValidationPlan,
    estimate_max_rows: RowLimit,
) -> tuple[FeatureMatrix, Target]:
    """Encode `options.extra_train` with the encoders that were fitted on the training rows.

    Args:
        options: The options of the fit.
        table: The training rows.
        label: The label's encoder.
        plan: The training labels, with their groups and times.
        estimate_max_rows: Gives the number of a table's rows that can be encoded in time.

    Returns:
        The features and labels of both tables.

    Raises:
        InputError: The table is unreadable, lacks a column or has no labeled row; or it cannot be
            ordered in time.
    """
    target = plan.target
    if target.times is not None and "timestamp" not in table.roles:
        reason = "the extra rows have no position in their order"
        raise InputError(f"extra_train cannot be used with time-ordered folds: {reason}.")
    with name_table_in_errors("extra_train"):
        frame, matrix, labels = read_labeled_rows(
            "extra_train", options, table, label, estimate_max_rows
        )
        groups = _assign_groups(table, plan, frame, matrix, labels)
    joined = target.append_rows(replace(labels, groups=groups))
    if name := table.roles.get("weight"):  # each table's weights were normalized separately
        weights = [metadata_columns.read_weights(rows[name]) for rows in (table.frame, frame)]
        joined = joined.with_weights(np.concatenate(weights))
    return table.matrix.append_rows(matrix), joined


def group_validation_copies(matrix: FeatureMatrix, target: Target, rows: range) -> Target:
    """Put each of the extra `rows` that copies a validation table's row in that row's group."""
    extra, validation = slice(rows.start, rows.stop), slice(rows.stop, None)
    matches = _match_copies(matrix[validation], target[validation], matrix[extra], target[extra])
    groups = target.groups.copy()
    groups[extra] = np.where(matches >= 0, groups[validation][matches], groups[extra])
    return replace(target, groups=groups)


def add_to_training(repeats: RepeatedSplits, dataset: LayerDataset) -> RepeatedSplits:
    """Add to each split's training rows the extra rows that cannot reveal its validation labels."""
    if dataset.extra_start is None:
        return repeats
    target = dataset.target
    rows = np.arange(len(target))[dataset.extra_start : dataset.validation_start]

    def extend_split(split: Split) -> Split:
        is_allowed = ~np.isin(target.groups[rows], target.groups[split.validation])
        if target.times is not None and dataset.validation_start is None:
            is_allowed &= target.times[rows] <= target.times[split.training].max()
        return Split(np.r_[split.training, rows[is_allowed]], split.validation)

    return [list(map(extend_split, splits)) for splits in repeats]


def _assign_groups(
    table: TrainingTable,
    plan: ValidationPlan,
    frame: pd.DataFrame,
    matrix: FeatureMatrix,
    labels: Target,
) -> Array:
    """Return each extra row's group: that of a related training row, or else a new one."""
    target = plan.target
    matches = _match_copies(table.matrix, target, matrix, labels)
    new_groups = np.arange(len(labels))
    if related_keys := _get_related_keys(table, plan, frame, matrix):
        related = _match_keys(*related_keys, is_one_to_one=False)
        matches = np.where(related >= 0, related, matches)
        new_groups = np.unique(related_keys[1], return_inverse=True)[1]
    return np.where(matches >= 0, target.groups[matches], target.groups.max() + 1 + new_groups)


def _match_copies(
    matrix: FeatureMatrix, target: Target, extra_matrix: FeatureMatrix, extra_target: Target
) -> Array:
    """Return for each extra row the index of a row with its features and label, or -1.

    If equal rows are coincidences, a row gets at most one copy. Withholding all extra rows that
    equal it would leave those with its features and another label, and bias the models against it.
    """
    keys = hash_rows(np.c_[matrix.values, target.values])
    extra_keys = hash_rows(np.c_[extra_matrix.values, extra_target.values])
    distinct_keys = np.unique(extra_keys)
    conflict_fraction = 1 - len(np.unique(hash_rows(extra_matrix.values))) / len(distinct_keys)
    are_coincidences = (
        conflict_fraction > _MAX_CONFLICT_FRACTION
        and np.mean(~np.isin(distinct_keys, keys)) > _MAX_UNMATCHED_FRACTION
    )
    return _match_keys(keys, extra_keys, is_one_to_one=bool(are_coincidences))


def _get_related_keys(
    table: TrainingTable, plan: ValidationPlan, frame: pd.DataFrame, matrix: FeatureMatrix
) -> tuple[Array, Array] | None:
    """Return keys of the training and the extra rows that are equal within a group, if any are."""
    if name := table.roles.get("group"):
        column = frame[find_column(frame, name, "group")]
    elif (name := plan.entity) and name in (frame := match_columns(frame, [name])):
        column = frame[name]
    elif (columns := plan.related_columns) is not None:
        return hash_rows(table.matrix.values[:, columns]), hash_rows(matrix.values[:, columns])
    else:
        return None
    texts = [strings.to_texts(part).to_pandas() for part in (table.frame[name], column)]
    keys = metadata_columns.read_groups(pd.concat(texts, ignore_index=True))
    return keys[: len(table.frame)], keys[len(table.frame) :]


def _match_keys(keys: Array, extra_keys: Array, *, is_one_to_one: bool) -> Array:
    """Return for each extra key the index of an equal element of `keys`, or -1.

    The nth occurrence of an extra key gets the nth such element. Once they are used up, they are
    assigned again, unless `is_one_to_one`.
    """
    order = np.argsort(keys, kind="stable")
    starts = np.searchsorted(keys[order], extra_keys, "left")
    counts = np.searchsorted(keys[order], extra_keys, "right") - starts
    occurrences = pd.Series(extra_keys).groupby(extra_keys).cumcount().to_numpy()
    matches = order.take(starts + occurrences % counts.clip(1), mode="clip")
    return np.where(counts > occurrences * is_one_to_one, matches, -1)
