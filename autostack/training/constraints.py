"""The `monotone_constraints` and `exposure` options: their checks, and the columns they reserve.

A *reserved column* is hidden from the learners; `autostack.models.reserved_columns` explains how.
A column's *kind* is its feature type, such as "number" or "date". A *recipe* configures the stack.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from autostack.core import Array, FeatureMatrix, Problem, Target
from autostack.core.validation import is_number
from autostack.data import LogCallback, Schema, find_column, metadata_columns
from autostack.data.encoders import BooleanEncoder, DatetimeEncoder, NumericEncoder
from autostack.data.schema import infer_schema
from autostack.data.value_parsing import apply_format, detect_kinds
from autostack.errors import InputError
from autostack.features.imputation import compute_fill_values
from autostack.learners import FAMILIES
from autostack.models.reserved_columns import ReservedColumns, check_exposure
from autostack.recipe import LayerConfig, Recipe


def resolve_constraints(features: pd.DataFrame, constraints: object) -> dict[str, int]:
    """Validate `monotone_constraints`.

    Args:
        features: The feature columns of the training table.
        constraints: The user's directions by column name, or None.

    Returns:
        1 or -1 by the table's spelling of the name. Columns with a direction of 0 are omitted.

    Raises:
        InputError: `constraints` is not such a dict, or names no feature column.
    """
    constraints = {} if constraints is None else constraints
    if not (
        isinstance(constraints, Mapping)
        and all(is_number(value) and value in (-1, 0, 1) for value in constraints.values())
    ):
        expected = "a dict of 1 (increasing) or -1 (decreasing) by column name"
        raise InputError(f"monotone_constraints must be {expected}; got {constraints!r}.")
    directions = {
        find_column(features, key, "feature"): value for key, value in constraints.items()
    }
    return {name: int(direction) for name, direction in directions.items() if direction}


def check_constraints_apply(problem: Problem, metric_name: str, recipe: Recipe) -> None:
    """Raise `InputError` if no stack for this problem and recipe can be monotone."""
    if problem.type == "multiclass":
        reason = "the probabilities of several classes cannot all increase"
        raise InputError(f"monotone_constraints needs a binary or regression label: {reason}.")
    if problem.quantile:
        raise InputError(
            f"monotone_constraints cannot be used with metric {metric_name!r}, because boosted "
            "trees cannot constrain its quantile loss. Use 'rmse', 'rmsle' or a deviance."
        )
    if recipe.layers > 1 and not recipe.skip_connection:
        raise InputError("monotone_constraints needs a recipe with skip_connection or one layer.")


def drop_non_monotone_models(configs: list[LayerConfig], log: LogCallback) -> list[LayerConfig]:
    """Remove the models that can neither constrain their splits nor start from a monotone effect.

    Args:
        configs: The configuration of each layer.
        log: Receives the list of the removed families.

    Returns:
        The configurations without those models.

    Raises:
        InputError: No model of the first layer remains.
    """
    results, dropped = [], set()
    for layer in configs:
        items = layer.portfolio.items()
        portfolio = {name: item for name, item in items if FAMILIES[item.family].supports_init}
        dropped |= {config.family for name, config in items if name not in portfolio}
        results.append(layer.model_copy(update={"portfolio": portfolio}))
    message = f"These families cannot meet monotone_constraints: {', '.join(sorted(dropped))}."
    if dropped and not results[0].portfolio:
        raise InputError(f"{message} The recipe has no others.")
    if dropped:
        log(f"{message} They are left out.")
    return results


def read_exposure(column: pd.Series, target: Target) -> Array:
    """Parse the exposure of labeled rows.

    Args:
        column: The exposure column.
        target: The labels of the same rows.

    Returns:
        Shape (rows,). It is 0 only where the label is 0 too.

    Raises:
        InputError: An exposure is missing or negative, or is 0 in a row whose label is not.
    """
    exposure = metadata_columns.read_quantity(column)
    is_valid = np.isfinite(exposure) & (exposure >= 0)
    is_valid &= (exposure > 0) | (target.restore_labels() == 0)
    requirement = "an exposure above 0 (or of 0, if its label is 0)"
    metadata_columns.reject_rows(column, ~is_valid, requirement)
    return exposure


def check_exposure_column(schema: Schema, frame: pd.DataFrame, name: str | None) -> None:
    """Raise the `InputError` that predicting `frame` would, if the fit has the exposure `name`."""
    for encoder in schema.columns:
        if encoder.name == name and isinstance(encoder, NumericEncoder):
            check_exposure(encoder.encode(frame[name])[:, 0], name)


def infer_schema_with_reserved(
    features: pd.DataFrame,
    user_kinds: dict[str, str],
    directions: dict[str, int],
    exposure: str | None,
    log: LogCallback,
) -> Schema:
    """Fit the encoders, and keep reserved columns from becoming IDs, categories or constants.

    Args:
        features: The feature columns of the training rows.
        user_kinds: The kinds that the user set, by column name.
        directions: The result of `resolve_constraints`.
        exposure: The name of the exposure column, if any.
        log: Receives notes on the encoding.

    Returns:
        The schema, which encodes the exposure as its ratio to the mean.

    Raises:
        InputError: A column cannot be read as its kind, or the exposure is not a quantity.
    """
    names = _list_reserved_names(directions, exposure)
    kinds = {name: detected[0] for name in names if (detected := detect_kinds(features[name]))}
    kinds |= {name: kind for name, kind in user_kinds.items() if name in features}
    schema = infer_schema(features, kinds, log)
    if not exposure:
        return schema
    encoders = {encoder.name: encoder for encoder in schema.columns}
    if not isinstance(encoder := encoders[exposure], NumericEncoder):
        raise InputError(f"exposure={exposure!r} needs numbers or durations; it is {encoder.kind}.")
    mean = float(apply_format(features[exposure], encoder.value_format).mean())
    encoders[exposure] = replace(encoder, offset=0.0, scale=mean)
    return replace(schema, columns=tuple(encoders.values()))


def reserve_columns(
    schema: Schema,
    matrix: FeatureMatrix,
    target: Target,
    directions: dict[str, int],
    exposure: str | None,
) -> ReservedColumns | None:
    """Locate the reserved columns.

    Args:
        schema: The fitted encoders.
        matrix: The encoded training rows.
        target: Their labels.
        directions: The result of `resolve_constraints`.
        exposure: The name of the exposure column, if any.

    Returns:
        Their positions, or None if there is no such column.

    Raises:
        InputError: A constrained column has no order, or is the exposure.
    """
    if not (names := _list_reserved_names(directions, exposure)):
        return None
    if exposure in directions:
        reason = "predictions are proportional to it"
        raise InputError(f"The exposure {exposure!r} cannot be in monotone_constraints: {reason}.")
    is_reserved = np.zeros(len(schema.is_category), bool)
    for encoder in (encoder for encoder in schema.columns if encoder.name in names):
        if not isinstance(encoder, NumericEncoder | DatetimeEncoder | BooleanEncoder):
            raise InputError(
                "monotone_constraints needs columns of numbers, dates, durations or booleans, but "
                f"{encoder.name!r} is {encoder.kind}. Convert ordered categories to numbers."
            )
        is_reserved[schema.feature_indices[encoder.name]] = True
    indices = np.array([schema.feature_indices[name][0] for name in directions], np.int32)
    constrained = FeatureMatrix(matrix.values[:, indices], matrix.is_category[indices])
    return ReservedColumns(
        is_reserved=is_reserved,
        exposure_name=exposure,
        exposure_index=int(schema.feature_indices[exposure][0]) if exposure else None,
        monotone_indices=indices,
        directions=np.array([*directions.values()], np.float32),
        fill_values=compute_fill_values(constrained, target),
    )


def _list_reserved_names(directions: dict[str, int], exposure: str | None) -> list[str]:
    return [*directions, *([exposure] if exposure else [])]
