"""Conversion of the user's table and options to arrays: labels, features, groups and splits.

A column's *role* is the `fit` option that names it: label, weight, exposure, group and so on. Its
*kind* is its feature type, such as "number", "category", "date" or "ignored". The *recipe* is the
stack's configuration. A `Target` holds the encoded labels with their weights, group ids and times.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import astuple, dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import joblib
import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Target, get_strided_rows
from autostack.data import LabelCodec, LabeledSource, Schema, find_column, strings
from autostack.data.categories import CategoricalEncoder
from autostack.data.label_inference import fit_regression_problem, infer_label
from autostack.data.redaction import redact_schema
from autostack.data.table_layout import describe_columns
from autostack.data.target_leakage import find_leaky_columns, sample_rows_to_check
from autostack.data.type_inference import fit_encoder, get_vector_size
from autostack.data.value_parsing import apply_format, detect_kinds
from autostack.errors import InputError, logger
from autostack.features.imputation import find_average_category
from autostack.features.selection import center_targets
from autostack.learners.linear_trend import find_linear_columns
from autostack.metrics import Metric, MetricSource, evaluation, resolve_metric
from autostack.models.reserved_columns import ReservedColumns
from autostack.recipe import Recipe
from autostack.training import (
    constraints,
    external_models,
    extra_rows,
    known_rows,
    quantiles,
    splits,
    text_embeddings,
)
from autostack.training.fold import LayerDataset
from autostack.training.options import FitOptions
from autostack.training.progress import Progress
from autostack.training.validation_plan import TrainingTable, ValidationPlan, plan_validation
from autostack.training.validation_table import append_validation_table

COLUMN_ROLES = ("weight", "group", "timestamp", "exposure")
_MIN_TRAINING_ROWS = 5
_MIN_SUBSAMPLE_ROWS = 1_000
_MAX_LISTED_COLUMNS = 8
# A label is dominant if it exceeds both this fraction of the total and this multiple of the mean.
_DOMINANT_FRACTION, _DOMINANT_RATIO = 0.1, 50
# benchmarks/pressure.py checks that fits keep their time limit with these.
_ENCODING_TIME_FRACTION = 0.3  # of the time limit
_MIN_ENCODING_SECONDS = 1.5
_SECONDS_PER_ROW = 1.5e-6
_SECONDS_PER_VALUE = 60e-9
_SECONDS_PER_CHARACTER = 120e-9


@dataclass(frozen=True, kw_only=True)
class TrainingData:
    """The encoded training table.

    Attributes:
        options: The options from which it was prepared.
        label: Converts between the label's values and class codes or standardized numbers.
        metric: The metric to optimize.
        schema: The fitted encoder of each feature column.
        role_columns: The column name of each role in use.
        column_kinds: The kinds that the user set, by column name.
        frame_index: The pandas index of the user's whole table.
        row_indices: Positions in that table of the training rows of `dataset`, shape (rows,).
        is_subsampled: Whether labeled rows were left out to meet the time limit.
        dataset: The feature matrix and labels.
        fixed_splits: Time-series or user-defined splits; None to use the recipe's resampling.
        key_columns: If related rows were detected, the feature columns in which they are equal.
        monotone_constraints: 1 or -1 by column name.
        quantiles: The quantile levels to predict, in ascending order.
        reserved_columns: The exposure and the constrained columns, which are masked in `dataset`.
        unmasked_matrix: If there are any, or external predictions, the schema's whole output.
    """

    options: FitOptions
    label: LabelCodec
    metric: Metric
    schema: Schema
    role_columns: dict[str, str]
    column_kinds: dict[str, str]
    frame_index: pd.Index
    row_indices: Array
    is_subsampled: bool
    dataset: LayerDataset
    fixed_splits: list[splits.Split] | None
    key_columns: Array | None
    monotone_constraints: dict[str, int]
    quantiles: tuple[float, ...]
    reserved_columns: ReservedColumns | None
    unmasked_matrix: FeatureMatrix | None

    @cached_property
    def content_hash(self) -> str:
        """A hash of all that the fold models depend on, apart from their configs and seeds."""
        dataset = self.dataset
        problem, *labels = (getattr(dataset.target, field.name) for field in fields(Target))
        matrix = replace(dataset.matrix, external_values=None)  # which no other model reads
        features = [getattr(matrix, field.name) for field in fields(FeatureMatrix)]
        layout = (self.fixed_splits, dataset.extra_start, dataset.validation_start)
        return str(joblib.hash((features, labels, astuple(problem), layout), coerce_mmap=True))

    @cached_property
    def has_untrained_rows(self) -> bool:
        """Whether some rows are in no training set, like the newest rows of a time series."""
        is_trained = np.zeros(len(self.row_indices), bool)
        for split in self.fixed_splits or ():
            is_trained[split.training] = True
        return bool(self.fixed_splits) and not is_trained.all()


def prepare_training_data(
    source: LabeledSource, options: FitOptions, recipe: Recipe, progress: Progress
) -> TrainingData:
    """Infer the problem type and the column kinds, encode the table, and derive groups or splits.

    Args:
        source: The training table, already read. In a competition it also holds the test table.
        options: The options of the fit, with `time_limit` in seconds. Rows are subsampled if
            encoding all of them would take too much of that time.
        recipe: Gives the fold count, whether to group near-duplicate rows and, if it comes from an
            earlier fit, the columns that this fit used.
        progress: Receives the messages and warnings.

    Returns:
        The encoded table, without the rows that have no label or a weight of 0.

    Raises:
        InputError: An option names a missing column or contradicts another option, or the table
            has too few usable rows.
    """
    frame = source.frame
    roles = _resolve_roles(frame, options)
    ignored = dict.fromkeys(normalize_ignore(options.ignore), "ignored")
    user_kinds = {**options.column_kinds, **ignored}
    kinds = {find_column(frame, name, "feature"): kind for name, kind in user_kinds.items()}
    levels = quantiles.parse_levels(options.quantiles)
    label = _infer_label(
        frame[roles["label"]], options, recipe, progress, has_quantiles=bool(levels)
    )
    label, rows, target, exposure = _read_labels(frame, roles, label, progress)
    estimate_max_rows = partial(_estimate_max_rows, kinds=kinds, time_limit=options.time_limit)
    sampled = target.sample_stratified(estimate_max_rows(frame))
    is_subsampled = len(sampled) < len(rows)
    if is_subsampled:
        progress.log_warning(
            f"time_limit allows encoding only {len(sampled):,} of the {len(rows):,} rows, so the "
            "fit uses a subsample. A new fit with a higher time_limit can use all rows."
        )
        rows, target = rows[sampled], target[sampled]
        exposure = None if exposure is None else exposure[sampled]
    _check_row_count(target, roles)
    frame = frame.iloc[rows] if len(rows) < len(frame) else frame
    label, metric, target = _configure_loss(options.metric, label, target, exposure)
    _warn_about_dominant_label(label, target, exposure, progress)

    feature_roles = ("timestamp", "exposure")
    features = frame.drop(columns=[roles[role] for role in roles if role not in feature_roles])
    features = features.drop(columns=external_models.list_external_columns(recipe), errors="ignore")
    if directions := constraints.resolve_constraints(features, options.monotone_constraints):
        constraints.check_constraints_apply(label.problem, metric.name, recipe)
    if levels:
        quantiles.check_quantiles_apply(
            label.problem, has_exposure="exposure" in roles, is_constrained=bool(directions)
        )
    schema = constraints.infer_schema_with_reserved(
        features, kinds, directions, roles.get("exposure"), progress.log_info
    )
    if (timestamp := roles.get("timestamp", "")) in features and timestamp not in kinds:
        schema = _encode_counter_as_number(schema, features[timestamp])
    _log_schema(schema, roles.get("exposure"), progress)
    _warn_about_changed_columns(schema, recipe, kinds, progress)
    # These warnings quote training values, so `progress` must not store them in the predictor.
    matrix = schema.transform(features, logger.warning)
    schema = _assign_missing_codes(
        redact_schema(schema, matrix, recipe.min_row_count), matrix, target
    )
    schema, matrix = text_embeddings.add_text_embeddings(
        schema, matrix, features, target, recipe=recipe, options=options, progress=progress
    )
    reserved = constraints.reserve_columns(
        schema, matrix, target, directions, roles.get("exposure")
    )

    table = TrainingTable(source, frame, features, rows, roles, kinds, schema, matrix)
    plan = plan_validation(
        table, target, replace(options, monotone_constraints=directions), recipe, progress
    )
    target = scored_target = plan.target
    if options.extra_train is not None:
        matrix, target = extra_rows.append_extra_rows(
            options, table, label, plan, estimate_max_rows
        )
        progress.log_info(f"extra_train adds {len(target) - len(rows):,} rows, which only train.")
    training_count = len(target)
    if options.validation is not None:
        matrix, target = append_validation_table(
            options, table, label, (matrix, target), estimate_max_rows
        )
        scored_target = target[training_count:]
        if added_rows := range(len(rows), training_count):
            target = extra_rows.group_validation_copies(matrix, target, added_rows)
    elif plan.fixed_splits:
        scored_target = target[np.concatenate([split.validation for split in plan.fixed_splits])]
    metric.check_defined(scored_target)
    _check_rows_to_predict(source, schema, label, roles.get("exposure"))
    if source.check_label:
        source.check_label(label, metric)
    _warn_about_leakage(table, plan.target, progress)
    plan = plan._replace(target=target)
    data = TrainingData(
        options=options,
        label=label,
        metric=metric,
        schema=schema,
        role_columns=roles,
        column_kinds=kinds,
        frame_index=source.frame.index,
        row_indices=rows,
        is_subsampled=is_subsampled,
        dataset=_build_dataset(
            table, matrix, plan, reserved, recipe, training_count=training_count
        ),
        fixed_splits=plan.fixed_splits,
        key_columns=plan.key_columns,
        monotone_constraints=directions,
        quantiles=levels,
        reserved_columns=reserved,
        unmasked_matrix=matrix if reserved else None,
    )
    return external_models.attach_external_columns(data, frame, source.test_frame, recipe)


def normalize_ignore(ignore: Any) -> list[Hashable]:
    """Convert `fit`'s `ignore` option to a list.

    Args:
        ignore: An iterable of column names, one name, or None.

    Returns:
        The column names.
    """
    if isinstance(ignore, Iterable) and not isinstance(ignore, str):
        return list(ignore)
    return [] if ignore is None else [ignore]


def _resolve_roles(frame: pd.DataFrame, options: FitOptions) -> dict[str, str]:
    """Return the column of each role, with the table's own spelling of its name."""
    optional = {role: getattr(options, role) for role in COLUMN_ROLES}
    optional["folds"] = options.folds if isinstance(options.folds, str) else None
    roles = {"label": find_column(frame, options.label, "label")}
    for role, name in optional.items():
        if name is not None:
            roles[role] = find_column(frame, name, role)
            if roles[role] == roles["label"]:
                raise InputError(f"Column {roles[role]!r} cannot be both the label and the {role}.")
    if "timestamp" in roles and options.folds is not None:
        raise InputError("timestamp and folds each define the splits, so pass only one of them.")
    if options.validation is not None and options.folds is not None:
        raise InputError("validation and folds each define the validation rows, so pass only one.")
    if options.validation is not None and options.gap:
        raise InputError("gap does not apply to validation: leave that interval out of the tables.")
    if options.gap and "timestamp" not in roles:
        raise InputError(f"gap={options.gap!r} needs a timestamp column: pass timestamp too.")
    for role, name in roles.items():
        if role != "exposure" and name == roles.get("exposure"):
            raise InputError(f"Column {name!r} cannot be both the exposure and the {role}.")
    if not len(frame):
        raise InputError("The table has no rows.")
    return roles


def _read_labels(
    frame: pd.DataFrame, roles: dict[str, str], label: LabelCodec, progress: Progress
) -> tuple[LabelCodec, Array, Target, Array | None]:
    """Return the label's encoder, and the indices, labels and exposure of the usable rows."""
    labels, exposure = frame[roles["label"]], None
    rows, target = label.encode(labels)
    if unlabeled_count := len(labels) - len(rows):
        progress.log_info(f"Left out {unlabeled_count:,} rows whose label is missing or infinite.")
    if "weight" in roles:
        labeled_count = len(rows)
        rows, target = evaluation.apply_weight_column(frame[roles["weight"]], rows, target)
        if len(rows) < labeled_count:
            progress.log_info(f"Left out {labeled_count - len(rows):,} rows whose weight is 0.")
            label, target = _rescale_label(label, labels.iloc[rows], target)
    if "exposure" in roles:
        if label.problem.is_classification:
            hint = "Leave metric unset or use 'poisson', and set problem_type to 'regression'."
            raise InputError(f"exposure needs a count or an amount, not classes. {hint}")
        exposure = constraints.read_exposure(frame[roles["exposure"]].iloc[rows], target)
        if not (is_exposed := exposure > 0).all():
            progress.log_info(f"Left out {np.sum(~is_exposed):,} rows whose exposure is 0.")
            rows, target, exposure = rows[is_exposed], target[is_exposed], exposure[is_exposed]
    return label, rows, target, exposure


def _configure_loss(
    source: MetricSource | None, label: LabelCodec, target: Target, exposure: Array | None
) -> tuple[LabelCodec, Metric, Target]:
    """Resolve the metric, and rescale a regression label for the loss that the metric selects."""
    if exposure is not None:
        exposure, source = exposure / exposure.mean(), source or "poisson"
    metric = resolve_metric(source, label, target)
    if not label.problem.is_classification:
        label = replace(label, problem=metric.configure_loss(target, exposure))
        values = label.problem.transform_labels(target.restore_labels())
        target = Target.from_values(label.problem, values).with_weights(target.sample_weights)
    return label, metric, target


def _build_dataset(
    table: TrainingTable,
    matrix: FeatureMatrix,
    plan: ValidationPlan,
    reserved: ReservedColumns | None,
    recipe: Recipe,
    *,
    training_count: int,
) -> LayerDataset:
    """Return what the learners see. Rows after the first `training_count` only validate."""
    schema, target = table.schema, plan.target
    time_column = _find_time_column(schema, table.roles.get("timestamp"))
    if reserved:
        if (exposure := reserved.get_exposure(matrix)) is not None:
            target = target.to_rates(exposure.astype(float))
        if time_column is not None and reserved.is_reserved[time_column]:
            time_column = None
        matrix = reserved.mask_features(matrix)
    if plan.has_duplicate_groups:
        target = known_rows.weight_distinct_rows(target)
    training = slice(training_count)
    return LayerDataset(
        matrix,
        target,
        min_row_count=recipe.min_row_count,
        linear_columns=find_linear_columns(
            matrix[training], target[training], schema.is_calendar_part
        ),
        columns=describe_columns(schema, table.features) if recipe.has_estimator else (),
        time_column=time_column,
        extra_start=len(table.frame) if training_count > len(table.frame) else None,
        validation_start=training_count if len(target) > training_count else None,
    )


def _check_row_count(target: Target, roles: dict[str, str]) -> None:
    if len(target) < _MIN_TRAINING_ROWS or not np.ptp(target.values):
        where = f", where {roles['weight']!r} is above 0" if "weight" in roles else ""
        raise InputError(
            f"Fitting needs {_MIN_TRAINING_ROWS} rows with a label, and two different labels"
            f"{where}; got {len(target)} rows with {len(np.unique(target.values))} distinct."
        )


def _warn_about_dominant_label(
    label: LabelCodec, target: Target, exposure: Array | None, progress: Progress
) -> None:
    """Warn if one row holds much of a deviance label's total. The mean omits labels of 0."""
    if not label.problem.tweedie_power:
        return
    amounts = target.values * target.sample_weights
    fraction = amounts.max() / amounts.sum()
    if exposure is not None:  # a row with much of the exposure is expected to have as much
        weighted = exposure * target.sample_weights
        fraction = (amounts / amounts.sum() - weighted / weighted.sum()).max()
    if fraction > max(_DOMINANT_FRACTION, _DOMINANT_RATIO / np.count_nonzero(amounts)):
        # The predictor stores this warning, so it must not quote a number that reveals the label.
        progress.log_warning(
            f"The largest value of {label.name!r} is over {_DOMINANT_FRACTION:.0%} of its total, "
            "so one row strongly affects the models, the mean prediction and the score. It is "
            "usual to cap such labels, for example at their 99.5th percentile, and to estimate "
            "the excess separately."
        )


def _warn_about_leakage(table: TrainingTable, target: Target, progress: Progress) -> None:
    """Warn about each single column that predicts the label almost perfectly."""
    checked = sample_rows_to_check(target, len(table.matrix.is_category))
    columns = table.schema.split_by_column(table.matrix[checked])
    for role in ("timestamp", "exposure"):  # adjacent values of these have similar labels anyway
        columns.pop(table.roles.get(role, ""), None)
    for name in find_leaky_columns(columns, target[checked]):
        progress.log_warning(
            f"Column {name!r} alone predicts the label almost perfectly, which may be target "
            "leakage. It is kept: add it to ignore if it is not known at prediction time."
        )


def _infer_label(
    column: pd.Series,
    options: FitOptions,
    recipe: Recipe,
    progress: Progress,
    *,
    has_quantiles: bool,
) -> LabelCodec:
    """Infer the problem type and the classes, and log them."""
    needs_classes = evaluation.is_classification_metric(options.metric)
    if needs_classes is None and (options.exposure is not None or has_quantiles):
        needs_classes = False
    label, reason = infer_label(
        column, options.problem_type, options.positive_class, needs_classes, log=progress.log_info
    )
    if recipe.keywords.problem_type == label.problem.type:
        reason = "set by warm_start" if options.warm_start else "set by the recipe"
    is_binary = label.problem.type == "binary"
    positive = f"; the positive class is {label.positive_class!r}" if is_binary else ""
    progress.log_info(f"Label {label.name!r}: {label.problem.type} ({reason}){positive}.")
    return label


def _rescale_label(
    label: LabelCodec, column: pd.Series, target: Target
) -> tuple[LabelCodec, Target]:
    """Standardize a regression label on `column` alone, since excluded rows may hold sentinels."""
    if label.value_format is None or not np.ptp(target.values):
        return label, target
    values = apply_format(column, label.value_format)
    label = replace(label, problem=fit_regression_problem(values))
    return label, label.encode(column)[1].with_weights(target.sample_weights)


def _check_rows_to_predict(
    source: LabeledSource, schema: Schema, label: LabelCodec, exposure: str | None
) -> None:
    """Reject, before training, an invalid value in the rows that the caller will predict."""
    if source.test_frame is not None:
        schema.check_values(source.test_frame, "the test table")
        constraints.check_exposure_column(schema, source.test_frame, exposure)
    if source.predicts_unlabeled:
        frame = source.frame.reset_index(drop=True)
        labeled_rows, _ = label.encode(frame[label.name])
        # The labeled rows become blank, so that an error cites the row number in the whole table.
        schema.check_values(frame.drop(labeled_rows).reindex(frame.index), "the unlabeled rows")
        constraints.check_exposure_column(schema, frame.drop(labeled_rows), exposure)


def _encode_counter_as_number(schema: Schema, timestamps: pd.Series) -> Schema:
    """Keep a timestamp column that counts the rows as a feature, although it looks like an ID."""
    name = str(timestamps.name)
    if schema.kinds[name] != "id" or "number" not in detect_kinds(timestamps):
        return schema
    encoder = fit_encoder(name, timestamps, "number")
    return replace(schema, columns=tuple(encoder if c.name == name else c for c in schema.columns))


def _assign_missing_codes(schema: Schema, matrix: FeatureMatrix, target: Target) -> Schema:
    """Encode a missing value as a typical category, in columns where NaN means a rare category."""
    columns, centered = list(schema.columns), None
    for index, encoder in enumerate(columns):
        if isinstance(encoder, CategoricalEncoder) and encoder.levels and "" not in encoder.levels:
            codes = matrix.values[:, schema.feature_indices[encoder.name][0]]
            if not (is_known := ~np.isnan(codes)).all():
                centered = center_targets(target) if centered is None else centered
                code = find_average_category(codes[is_known].astype(np.intp), centered[is_known])
                columns[index] = replace(encoder, missing_code=code)
    return replace(schema, columns=tuple(columns))


def _estimate_max_rows(frame: pd.DataFrame, kinds: dict[str, str], time_limit: Any) -> int:
    """Return how many rows can be encoded in time, since encoding cannot be stopped midway."""
    if len(frame) <= _MIN_SUBSAMPLE_ROWS:
        return len(frame)
    used = [name for name in frame.columns if kinds.get(name) != "ignored"]
    sample = frame.iloc[get_strided_rows(len(frame), 100)]
    row_seconds = _SECONDS_PER_ROW + sum(_estimate_value_seconds(sample[name]) for name in used)
    budget_seconds = max(_ENCODING_TIME_FRACTION * time_limit, _MIN_ENCODING_SECONDS)
    return int(min(len(frame), max(budget_seconds / row_seconds, _MIN_SUBSAMPLE_ROWS)))


def _estimate_value_seconds(sample: pd.Series) -> float:
    """Estimate the time to encode one value from its meaning, which no file format changes."""
    if vector_size := get_vector_size(sample, min_size=2):
        return _SECONDS_PER_VALUE * vector_size
    if detect_kinds(sample):
        return _SECONDS_PER_VALUE
    character_count = sum(map(len, strings.to_texts(sample).drop_null().to_pylist()))
    return _SECONDS_PER_VALUE + _SECONDS_PER_CHARACTER * character_count / len(sample)


def _log_schema(schema: Schema, exposure: str | None, progress: Progress) -> None:
    """List the columns by kind, and the exposure separately, since it is not a feature."""
    names_by_kind = defaultdict(list)
    for name, kind in schema.kinds.items():
        names_by_kind["exposure" if name == exposure else kind].append(name)
    for kind, names in names_by_kind.items():
        unlisted_count = len(names) - _MAX_LISTED_COLUMNS
        suffix = f" and {unlisted_count:,} more" if unlisted_count > 0 else ""
        progress.log_info(f"  {kind}: {', '.join(names[:_MAX_LISTED_COLUMNS])}{suffix}")


def _warn_about_changed_columns(
    schema: Schema, recipe: Recipe, user_kinds: dict[str, str], progress: Progress
) -> None:
    """Warn about used columns that the recipe's fit did not use, or used with another kind."""
    if recipe.columns and (added := [name for name in schema.needed if name not in recipe.columns]):
        change = f"Predicting now needs columns that the recipe's original fit did not use: {added}"
        progress.log_warning(f"{change}. Add them to ignore if new rows will not have them.")
    kinds = {name: kind for name, kind in schema.kinds.items() if name not in user_kinds}
    changed = [name for name in kinds if recipe.columns.get(name) not in (None, "", kinds[name])]
    if changed:
        listed = {name: recipe.columns[name] for name in changed[:_MAX_LISTED_COLUMNS]}
        changes = ", ".join(f"{name!r} from {old} to {kinds[name]}" for name, old in listed.items())
        suffix = f" and {len(changed) - len(listed):,} more" if len(changed) > len(listed) else ""
        progress.log_warning(
            f"Inferred column types changed since the recipe's original fit: {changes}{suffix}. "
            f"To keep them, pass column_kinds={listed} (--kind)."
        )


def _find_time_column(schema: Schema, name: str | None) -> int | None:
    """Return the feature index of the timestamp `name`; None unless it is a numeric feature."""
    if name is None or schema.kinds.get(name) not in ("date", "number", "code"):
        return None
    return int(schema.feature_indices[name][0])
