"""The `predict_raw` of each type of model, in a graph."""

from collections.abc import Callable
from typing import Any

import numpy as np

from autostack.core import Array
from autostack.export.features import SymbolicMatrix, convert_transformer
from autostack.export.graph import Tensor, add_all, concatenate
from autostack.export.links import apply_link
from autostack.export.lookups import find_pairs, search_sorted
from autostack.export.trees import convert_trees
from autostack.models import external
from autostack.models.gaussian_process import GaussianProcessModel, LocalProcess
from autostack.models.knn import KNNModel, LabelAverageModel
from autostack.models.linear import KernelModel, LinearModel, LinearTrend
from autostack.models.local_level import LocalLevelModel
from autostack.models.mlp import MLPModel
from autostack.models.reserved_columns import MonotoneEffect
from autostack.models.sklearn_adapter import SklearnModel
from autostack.models.stack import ConstantModel, LowerBlendModel
from autostack.models.tabicl import TabICLModel
from autostack.models.trees import TreeEnsemble

UNSUPPORTED_MODELS: dict[type, str] = {
    SklearnModel: "a custom estimator",
    TabICLModel: "the pretrained network TabICL",
}


def convert_model(model: object, matrix: SymbolicMatrix) -> Tensor:
    """Return a model's raw predictions. Shape (rows, outputs), float32."""
    return MODEL_CONVERTERS[type(model)](model, matrix)


def _convert_constant(model: ConstantModel, matrix: SymbolicMatrix) -> Tensor:
    return matrix.values.repeat_per_row(model.value, np.float32)


def _convert_lower_blend(_: LowerBlendModel, matrix: SymbolicMatrix) -> Tensor:
    assert matrix.lower_blend is not None
    return matrix.lower_blend


def _convert_linear(model: LinearModel, matrix: SymbolicMatrix) -> Tensor:
    return convert_transformer(model.encoder, matrix) @ model.weights + model.bias


def _convert_trend(model: LinearTrend, matrix: SymbolicMatrix) -> Tensor:
    offsets = matrix.values.take(model.column_indices, axis=1).clip(*model.bounds) - model.centers
    return offsets.fill_nan(0) @ model.slopes[:, None]


def _convert_mlp(model: MLPModel, matrix: SymbolicMatrix) -> Tensor:
    hidden = convert_transformer(model.encoder, matrix)
    for weights, bias in zip(model.parameters[:-2:2], model.parameters[1:-2:2], strict=True):
        x = hidden @ weights + bias
        hidden = x * (0.5 + 0.5 * x / (x * x + 4).apply("Sqrt"))
    return hidden @ model.parameters[-2] + model.parameters[-1]


def _compute_distances(points: Tensor, references: Array, offset: float = 1e-5) -> Tensor:
    """Return `sqrt(distance**2 + offset)` for each pair, as `compute_distances` does.

    The result is float64, since float32 would round small distances too coarsely.
    """
    points = points.cast(float)
    products = points @ points.graph.add_constant(-2 * references.T).cast(float)
    reference_terms = points.convert(np.square(references, dtype=float).sum(axis=1) + offset)
    squares = products + (points * points).sum(axis=1) + reference_terms
    return squares.maximum(0).apply("Sqrt")


def _convert_kernel(model: KernelModel, matrix: SymbolicMatrix) -> Tensor:
    points = convert_transformer(model.encoder, matrix) @ model.projection
    distances = _compute_distances(points, model.centers).cast(np.float32)
    return distances.apply("Neg").apply("Exp") @ model.weights + model.bias


def _convert_local_process(model: LocalProcess, inputs: Tensor) -> Tensor:
    distances = _compute_distances(inputs @ model.projection, model.centers.T, model.smoothness**2)
    roots = 1 / (1 + 0.25 * (distances.cast(np.float32) - model.smoothness))
    squares = roots * roots
    raw = inputs @ model.input_weights + model.bias + (squares * squares) @ model.center_weights
    return raw.clip(*model.bounds)


def _convert_gaussian_process(model: GaussianProcessModel, matrix: SymbolicMatrix) -> Tensor:
    inputs = convert_transformer(model.encoder, matrix)
    if len(model.leaves) == 1:
        return _convert_local_process(model.leaves[0], inputs)
    goes_right = ((inputs @ model.projection) @ model.normals.T > model.thresholds).cast(np.int64)
    nodes = inputs.repeat_per_row([0], np.int64)
    for _ in range(len(model.thresholds).bit_length()):
        nodes = 2 * nodes + 1 + goes_right.take_along_rows(nodes)
    raw = inputs.repeat_per_row(np.zeros_like(model.leaves[0].bias), np.float32)
    for node, leaf in enumerate(model.leaves, start=len(model.thresholds)):
        rows = nodes.equals(node).apply("NonZero", dtype=np.int64).take(0)
        leaf_raw = _convert_local_process(leaf, inputs.take(rows))
        raw = raw.apply("ScatterND", rows.expand_dims(), leaf_raw)
    return raw


def _convert_knn(model: KNNModel, matrix: SymbolicMatrix) -> Tensor:
    pairwise = _compute_distances(convert_transformer(model.encoder, matrix), model.points)
    count = min(model.neighbor_count + 1, len(model.points))
    distances, indices = pairwise.graph.add_node(
        "TopK", [pairwise, [count]], [float, np.int64], largest=0
    )
    similarities = 1 + 1e-6 - distances / distances.slice_columns(-1)
    weights = similarities * indices.look_up(model.weights, float) + 1e-12
    averages = (weights / weights.sum(axis=1)).expand_dims(1) @ indices.look_up(model.labels, float)
    return averages.reshape(-1, model.labels.shape[1]).cast(np.float32)


def _convert_label_average(model: LabelAverageModel, matrix: SymbolicMatrix) -> Tensor:
    averages = convert_model(model.model, matrix)
    if model.problem.loss.has_identity_link:
        return averages
    return apply_link(0.99 * averages + 0.01 * model.prior, model.problem)


def _convert_local_level(model: LocalLevelModel, matrix: SymbolicMatrix) -> Tensor:
    times = matrix.values.take([model.time_column], axis=1).cast(float)
    periods = search_sorted(times, [model.boundaries]).reshape(-1)
    terms = [periods.look_up(model.overall_levels, np.float32)]
    for table in model.tables:
        indices = find_pairs(matrix.values, np.array([table.pair]), [table.keys]).reshape(-1)
        levels = np.pad(table.levels, [(1, 0), (0, 0), (0, 0)])  # zeros for an unknown key
        positions = (indices + 1) * levels.shape[1] + periods
        terms.append(positions.look_up(levels.reshape(-1, levels.shape[2]), np.float32))
    return add_all(terms)


def _convert_monotone_effect(model: MonotoneEffect, matrix: SymbolicMatrix) -> Tensor:
    assert matrix.monotone_values is not None
    terms = []
    for index, (knots, heights) in enumerate(zip(model.knots, model.heights, strict=True)):
        knots, heights = knots.astype(float), heights.astype(float)
        values = matrix.monotone_values.take([index], axis=1).cast(float).clip(knots[0], knots[-1])
        segments = search_sorted(values, [knots[1:]])
        slopes = np.append(np.diff(heights) / np.diff(knots), 0)
        increments = segments.look_up(slopes) * (values - segments.look_up(knots))
        effects = segments.look_up(heights) + increments
        terms.append(effects.fill_nan(model.missing_heights[index]))
    return add_all(terms).cast(np.float32)


def _convert_external(model: external.ExternalModel, matrix: SymbolicMatrix) -> Tensor:
    assert matrix.external_values is not None
    problem = model.problem
    values = concatenate([matrix.external_values[name] for name in model.columns]).cast(float)
    if problem.is_classification:
        values = concatenate([1 - values, values]) if len(model.columns) == 1 else values
        values = values.clip(external.MIN_VALUE, 1)
        values = values / values.sum(axis=1)
    else:
        values = (values.maximum(0) + 1).apply("Log") if problem.is_logarithmic else values
        values = (values - problem.label_mean) / problem.label_std
    values = values.take(model.output_indices, axis=1).fill_nan(model.prior)
    values = values if problem.loss.has_identity_link else values.maximum(external.MIN_VALUE)
    return apply_link(values.cast(np.float32), problem)


MODEL_CONVERTERS: dict[type, Callable[[Any, SymbolicMatrix], Tensor]] = {
    ConstantModel: _convert_constant,
    external.ExternalModel: _convert_external,
    GaussianProcessModel: _convert_gaussian_process,
    KernelModel: _convert_kernel,
    KNNModel: _convert_knn,
    LabelAverageModel: _convert_label_average,
    LinearModel: _convert_linear,
    LinearTrend: _convert_trend,
    LocalLevelModel: _convert_local_level,
    LowerBlendModel: _convert_lower_blend,
    MLPModel: _convert_mlp,
    MonotoneEffect: _convert_monotone_effect,
    TreeEnsemble: convert_trees,
}
