"""The final blend of a `Stack` in a graph. Each function follows one of `models/stack.py`."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from autostack.core import Problem
from autostack.errors import InputError
from autostack.export.features import SymbolicMatrix, convert_transformer
from autostack.export.graph import Tensor, add_all, concatenate
from autostack.export.links import apply_inverse_link, apply_link
from autostack.export.models import UNSUPPORTED_MODELS, convert_model
from autostack.export.row_filter import convert_row_filter
from autostack.models.reserved_columns import MAX_EXPOSURE
from autostack.models.stack import (
    Bag,
    FoldModel,
    Layer,
    QuantileLayer,
    Stack,
    count_difference_inputs,
)


class StackOutputs(NamedTuple):
    """The predictions of the final blend and of each quantile layer. Shape (rows, outputs)."""

    predictions: Tensor
    quantiles: list[Tensor]


def convert_stack(stack: Stack, values: Tensor) -> StackOutputs:
    """Predict from the output of the schema, with only the bags that the final blend needs.

    Raises:
        InputError: The graph cannot express one of those bags.
    """
    problem, matrix = stack.problem, _reserve_columns(stack, values)
    layers = stack.drop_unused_models().layers
    raw: dict[str, Tensor] = {}
    for index, layer in enumerate(layers):
        features = matrix
        if not layer.is_base:
            lower = layers[index - 1]
            inputs = [raw[name] for name in lower.blend.names]
            count = count_difference_inputs([np.empty((0, problem.output_count))] * len(inputs))
            features = _stack_features(
                matrix, raw[lower.name], inputs[:count], stack.skip_connection
            )
        raw |= _convert_bags(layer, features, problem)
        raw[layer.name] = _convert_blend(layer, raw)
    final = raw[layers[-1].name]
    if stack.known_rows:
        adjusted = _convert_layer(stack.known_rows.layer, matrix, final, problem)
        is_known = convert_row_filter(stack.known_rows.row_filter, matrix.values)
        final = final.replace(is_known, adjusted)
    predictions = apply_inverse_link(final, problem)
    quantiles = [_convert_quantile(layer, matrix, predictions) for layer in stack.quantile_layers]
    if (reserved := stack.reserved_columns) and reserved.exposure_index is not None:
        exposure = values.take([reserved.exposure_index], axis=1)
        # `predict` raises an error for these rows. ONNX has no operator for that.
        exposure = exposure.replace((exposure < 0) | (exposure >= MAX_EXPOSURE), np.nan)
        predictions, *quantiles = (output * exposure for output in (predictions, *quantiles))
    return StackOutputs(predictions, quantiles)


def _reserve_columns(stack: Stack, values: Tensor) -> SymbolicMatrix:
    """Apply `separate_external_values` and `ReservedColumns.mask_features`."""
    names = stack.external_columns
    external = {name: values.take([i - len(names)], axis=1) for i, name in enumerate(names)}
    values = values.slice_columns(0, -len(names)) if names else values
    monotone = None
    if reserved := stack.reserved_columns:
        if len(reserved.monotone_indices):
            monotone = values.take(reserved.monotone_indices, axis=1)
            monotone = monotone.fill_nan(reserved.fill_values) * reserved.directions
        values = values.replace(reserved.is_reserved, 0)
    return SymbolicMatrix(values, monotone_values=monotone, external_values=external)


def _stack_features(
    matrix: SymbolicMatrix, blend: Tensor, inputs: list[Tensor], skip_connection: bool
) -> SymbolicMatrix:
    """Apply `build_stacked_matrix`. `inputs` has only those whose differences are features."""
    if matrix.monotone_values is not None:
        monotone_values = concatenate([matrix.monotone_values, blend])
        return replace(matrix, lower_blend=blend, monotone_values=monotone_values)
    blocks = [blend, *(raw - blend for raw in inputs)]
    values = concatenate([matrix.values, *blocks] if skip_connection else blocks)
    return replace(matrix, values=values, lower_blend=blend)


def _convert_quantile(quantile: QuantileLayer, matrix: SymbolicMatrix, point: Tensor) -> Tensor:
    initial = point * float(quantile.uses_stack) + quantile.shift
    if quantile.layer is None:
        return initial
    features = _stack_features(matrix, initial, [], skip_connection=True)
    return _convert_layer(quantile.layer, features, initial, Problem("regression"))


def _convert_layer(
    layer: Layer, matrix: SymbolicMatrix, lower_blend: Tensor, problem: Problem
) -> Tensor:
    bags = _convert_bags(layer.drop_unused_bags(), matrix, problem)
    return _convert_blend(layer, dict.fromkeys(layer.blend.names, lower_blend) | bags)


def _convert_blend(layer: Layer, inputs: Mapping[str, Tensor]) -> Tensor:
    blend = layer.blend
    mean = add_all(inputs[name] * weight for name, weight in blend.weights_by_name.items())
    return (mean - blend.prior) * blend.scale + (blend.prior + blend.intercept)


def _convert_bags(layer: Layer, matrix: SymbolicMatrix, problem: Problem) -> dict[str, Tensor]:
    """Return the raw predictions of each bag."""
    for name, bag in layer.bags.items():
        for model in (model for fold in bag.fold_models for model in fold.components):
            if description := UNSUPPORTED_MODELS.get(type(model)):
                raise InputError(
                    f"ONNX cannot express the model {name!r}, which is {description}. Fit again "
                    "without it, or export the result of `distill`."
                )
    return {
        name: apply_link(_convert_bag(bag, matrix, problem), problem)
        for name, bag in layer.bags.items()
    }


def _convert_bag(bag: Bag, matrix: SymbolicMatrix, problem: Problem) -> Tensor:
    outputs = [_convert_fold_model(model, matrix) for model in bag.fold_models]
    if bag.uses_voting:
        outputs = [_encode_votes(apply_inverse_link(raw, problem), problem) for raw in outputs]
    mean = add_all(outputs) / len(outputs)
    return mean if bag.uses_voting else apply_inverse_link(mean, problem)


def _encode_votes(predictions: Tensor, problem: Problem) -> Tensor:
    if problem.output_count == 1:
        votes = predictions >= 0.5
    else:
        codes = predictions.apply("ArgMax", dtype=np.int64, axis=1)
        votes = codes.equals(np.arange(problem.output_count))
    return (0.98 * votes.cast(float) + 0.02 / max(problem.output_count, 2)).cast(np.float32)


def _convert_fold_model(model: FoldModel, matrix: SymbolicMatrix) -> Tensor:
    if model.fill_values is not None:
        matrix = replace(matrix, values=matrix.values.fill_nan(model.fill_values))
    generated = [convert_transformer(transformer, matrix) for transformer in model.transformers]
    matrix = replace(matrix, values=concatenate([matrix.values, *generated]))
    raw = add_all(convert_model(component, matrix) for component in model.components)
    if transform := model.target_transform:
        logs = (raw * transform.log_std).minimum(transform.max_log)
        return (logs.cast(float).apply("Exp") - 1).cast(np.float32) * -transform.origin
    return raw
