"""How the training rows are validated: their groups, times and any fixed splits.

A column's *role* is the `fit` option that names it, such as group or timestamp. Its *kind* is its
feature type, such as "number" or "date". The *recipe* is the stack's configuration.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target
from autostack.core.validation import is_number
from autostack.data import LabeledSource, Schema, metadata_columns
from autostack.data.group_detection import detect_groups
from autostack.errors import InputError
from autostack.learners import USER_FAMILIES
from autostack.recipe import Recipe
from autostack.training import known_rows, splits
from autostack.training.options import FitOptions
from autostack.training.progress import Progress

_UNGROUP_HINT = (
    "The score is for new rows. If you will predict the same rows or entities again, set the "
    "recipe's group_similar_rows to false."
)


class TrainingTable(NamedTuple):
    """The training rows, before and after encoding.

    Attributes:
        source: The user's whole table and, in a competition, the test table.
        frame: The rows that train.
        features: Their feature columns.
        row_indices: Their positions in the whole table, shape (rows,).
        roles: The column name of each role in use.
        user_kinds: The kinds that the user set, by column name.
        schema: The fitted encoders.
        matrix: The encoded `features`.
    """

    source: LabeledSource
    frame: pd.DataFrame
    features: pd.DataFrame
    row_indices: Array
    roles: dict[str, str]
    user_kinds: dict[str, str]
    schema: Schema
    matrix: FeatureMatrix

    def get_time_kind(self, gap: object) -> str | None:
        """Return the kind as which the timestamp column is parsed, or None to detect it."""
        name = self.roles["timestamp"]
        if (kind := self.user_kinds.get(name, "")).startswith(("date", "number")):
            return kind
        is_date = self.schema.kinds.get(name) == "date" and not is_number(gap)
        return "date" if is_date else None  # the column may hold serial numbers


class ValidationPlan(NamedTuple):
    """The result of `plan_validation`.

    Attributes:
        target: The labels, with their groups and times.
        fixed_splits: Time-series or user-defined splits; None to use the recipe's resampling.
        key_columns: If related rows get a separate layer, the features in which they are equal.
        has_duplicate_groups: Whether those rows are duplicates, and not the rows of an entity.
        entity: The column that was detected to identify an entity, if any.
        related_columns: If related rows were detected, the features in which they are equal.
    """

    target: Target
    fixed_splits: list[splits.Split] | None = None
    key_columns: Array | None = None
    has_duplicate_groups: bool = False
    entity: str | None = None
    related_columns: Array | None = None


def plan_validation(
    table: TrainingTable, target: Target, options: FitOptions, recipe: Recipe, progress: Progress
) -> ValidationPlan:
    """Derive the splits from `timestamp` or `folds` or, without those, the groups of the rows.

    Args:
        table: The training rows.
        target: Their labels.
        options: The options of the fit.
        recipe: Gives the fold count, and whether to group near-duplicate rows.
        progress: Receives the messages and warnings.

    Returns:
        The plan.

    Raises:
        InputError: The groups, times or folds allow no split.
    """
    roles = table.roles
    if "group" in roles:
        target = replace(target, groups=metadata_columns.read_groups(table.frame[roles["group"]]))
        if not np.ptp(target.groups):
            raise InputError(f"group={roles['group']!r} has one group; folds need at least two.")
    if "timestamp" in roles:
        return _plan_time_series(table, target, options, recipe, progress)
    if options.folds is not None:
        return _plan_user_folds(table, target, options.folds)
    if "group" in roles or not recipe.group_similar_rows:
        return ValidationPlan(target)
    # An ignored column may identify an entity, but another label must not define the folds.
    candidates = table.features.drop(columns=list(options.other_labels), errors="ignore")
    detected = detect_groups(
        candidates, table.schema, table.matrix, target, table.source.test_frame
    )
    columns = detected.key_columns
    target = replace(target, groups=detected.groups)
    plan = ValidationPlan(target, entity=detected.entity, related_columns=columns)
    if options.validation is not None:  # that table shows how well new rows are predicted
        return plan
    for warning in detected.warnings:
        progress.log_warning(warning)
    if columns is None or not known_rows.has_enough_related_rows(table.matrix, columns):
        return plan
    # Whether a row is known depends on its values, so that layer would break a constraint.
    if options.monotone_constraints or not _has_nonlinear_model(recipe):
        progress.log_warning(_UNGROUP_HINT)
        return plan
    return plan._replace(key_columns=columns, has_duplicate_groups=not detected.entity)


def _plan_time_series(
    table: TrainingTable, target: Target, options: FitOptions, recipe: Recipe, progress: Progress
) -> ValidationPlan:
    column, kind = table.frame[table.roles["timestamp"]], table.get_time_kind(options.gap)
    times = metadata_columns.read_times(column, kind)
    target = replace(target, times=times)
    gap = metadata_columns.read_gap(options.gap, metadata_columns.is_date(column, kind))
    if options.validation is not None:  # earlier windows would not represent the final models
        progress.log_info("The stack has one layer, since timestamp and validation give one split.")
        return ValidationPlan(target, [splits.Split(np.arange(len(target)), np.arange(0))])
    folds = splits.create_time_series_splits(target, splits.get_fold_count(recipe, target), gap)
    progress.log_info(f"Time-series cross-validation on {column.name!r}: {len(folds)} folds.")
    training, validation = folds[0]  # the newest period
    earlier_count = np.count_nonzero(times < times[validation].min() - gap)
    if 2 * len(training) < earlier_count:
        progress.log_warning(
            f"group leaves the last time-series fold only {len(training):,} of "
            f"{earlier_count:,} earlier rows to train on. To predict later periods of the "
            "same groups, as in panel data, omit group."
        )
    return ValidationPlan(target, folds)


def _plan_user_folds(table: TrainingTable, target: Target, folds: Any) -> ValidationPlan:
    frame, roles = table.frame, table.roles
    folds = frame[roles["folds"]] if "folds" in roles else folds
    if hasattr(folds, "split") or (isinstance(folds, pd.Series) and folds.name in frame):
        groups = target.groups if "group" in roles else None
        pairs = metadata_columns.read_folds(folds, frame, target.values, groups)
    else:
        labels = table.source.frame[roles["label"]]
        pairs = _read_positional_folds(folds, labels, table.row_indices, target)
    fixed_splits = [splits.Split(*pair) for pair in pairs if all(map(len, pair))]
    target = _apply_user_splits(fixed_splits, target, has_groups="group" in roles)
    return ValidationPlan(target, fixed_splits)


def _has_nonlinear_model(recipe: Recipe) -> bool:
    """Return False if the user chose only linear or custom models, to which none is added."""
    layers = (recipe.get_layer_config(number + 1) for number in range(recipe.layers))
    families = {config.family for layer in layers for config in layer.portfolio.values()}
    return bool(families - {"linear", *USER_FAMILIES})


def _read_positional_folds(folds: Any, labels: pd.Series, rows: Array, target: Target) -> list[Any]:
    """Convert folds that refer to the whole table to index pairs into its used `rows`."""
    new_indices = np.full(len(labels), -1)
    new_indices[rows] = np.arange(len(rows))
    pairs = metadata_columns.read_folds(folds, labels.to_frame(), target.values, None)
    return [[new_indices[side][new_indices[side] >= 0] for side in pair] for pair in pairs]


def _apply_user_splits(folds: list[splits.Split], target: Target, *, has_groups: bool) -> Target:
    """Validate the user's splits, and return `target` with the times and groups they imply.

    Without a group column, each of three or more validation sets becomes a group, with a negative
    id that no other row has. The inner cross-fitting of target encoders and ensemble weights then
    separates whatever the user's folds separate.
    """
    if not folds:
        raise InputError("`folds` gives no split with both training and validation rows.")
    groups = target.groups.copy()
    for number, (training, validation) in enumerate(folds, start=1):
        if np.isin(target.groups[validation], target.groups[training]).any():
            unit = "a group" if has_groups else "a row"
            raise InputError(f"Split {number} of `folds` both trains and validates on {unit}.")
        groups[validation] = -number
    target = replace(target, times=splits.infer_row_times(folds, len(target)))
    if not has_groups and len(folds) > 2:
        target = replace(target, groups=groups)
    return target
