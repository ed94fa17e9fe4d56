"""The structure of a fitted stack: fold models, bags, blends and layers.

A fold model is trained on one cross-validation fold. A bag averages the fold models of one model
config. A layer holds bags and a blend, which is a weighted average of those bags and of the lower
blend (the previous layer's blend).

Raw predictions are log-odds, and predictions are probabilities. For regression, both are the
standardized label, unless the loss has a log link. Both have shape (rows, outputs). `Problem.link`
converts predictions to raw predictions, and `Problem.inverse_link` converts them back.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce

import numpy as np

from autostack.core import Array, FeatureMatrix, Problem, record
from autostack.features.base import FeatureTransformer
from autostack.features.imputation import fill_missing
from autostack.models import Model
from autostack.models.external import separate_external_values
from autostack.models.reserved_columns import MonotoneColumns, ReservedColumns
from autostack.models.row_filter import RowFilter
from autostack.models.target_transform import LogTargetTransform

_MAX_DIFFERENCE_COLUMNS = 64


@record("constant")
class ConstantModel:
    """A model that ignores the features.

    Attributes:
        value: The raw prediction for every row. Shape (outputs,).
    """

    value: Array

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Return `value` repeated for each row of `matrix`.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        return self.value[None].repeat(len(matrix), axis=0)


@record("lower_blend")
class LowerBlendModel:
    """A model that outputs the lower blend, so the rest of a fold model learns a correction."""

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Return the raw predictions of the lower blend, which `matrix` carries.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        assert matrix.lower_blend is not None
        return matrix.lower_blend


@record("fold_model")
class FoldModel:
    """The pipeline fitted on one fold: feature generation, an additive model, a target transform.

    Attributes:
        transformers: Each generates columns that are appended to the feature matrix.
        components: The models whose raw predictions on the extended matrix are summed.
        target_transform: The transform that the label was trained under, if any.
        fill_values: Replaces missing values in the columns where it is not NaN. Shape (columns,).
    """

    transformers: tuple[FeatureTransformer | MonotoneColumns, ...]
    components: tuple[Model, ...]
    target_transform: LogTargetTransform | None = None
    fill_values: Array | None = None

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Return the raw predictions for `matrix`, with any target transform inverted.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        if self.fill_values is not None:
            matrix = fill_missing(matrix, self.fill_values)
        if self.transformers:
            generated = [transformer.transform(matrix) for transformer in self.transformers]
            matrix = matrix.append_columns(*generated)
        raw: Array = reduce(np.add, [model.predict_raw(matrix) for model in self.components])
        return self.target_transform.inverse_transform(raw) if self.target_transform else raw


@record("bag")
class Bag:
    """The fold models of one model config.

    Attributes:
        fold_models: The models to average.
        uses_voting: Whether to average their hard class votes instead of their raw predictions.
    """

    fold_models: tuple[FoldModel, ...]
    uses_voting: bool

    def predict(self, matrix: FeatureMatrix, problem: Problem) -> Array:
        """Average the fold models.

        Log-odds are averaged, because a mean of probabilities would be less confident than the
        single fold models on whose out-of-fold predictions the blend was calibrated.

        Args:
            matrix: The input features of the bag's layer.
            problem: The problem type and its link function.

        Returns:
            Predictions. Shape (rows, outputs).
        """
        outputs = (model.predict_raw(matrix) for model in self.fold_models)
        if self.uses_voting:
            outputs = (encode_hard_votes(problem.inverse_link(raw)) for raw in outputs)
        mean = np.asarray(sum(outputs) / len(self.fold_models))
        return mean if self.uses_voting else problem.inverse_link(mean)


def encode_hard_votes(predictions: Array) -> Array:
    """One-hot encode the most probable class, with 2% label smoothing to keep log loss finite.

    Args:
        predictions: Shape (rows, classes), or (rows, 1) for the positive class of two.

    Returns:
        Smoothed votes of the same shape, float32.
    """
    class_count = max(predictions.shape[1], 2)
    if predictions.shape[1] == 1:
        votes = predictions >= 0.5
    else:
        votes = predictions.argmax(axis=1)[:, None] == np.arange(class_count)
    return np.asarray(0.98 * votes + 0.02 / class_count, np.float32)


@record("blend")
class Blend:
    """A weighted average of raw predictions, calibrated by scaling its distance from the prior.

    Attributes:
        names: The names of its inputs (bags or the lower blend), largest weight first.
        weights: Their weights, which sum to 1. Shape (inputs,).
        scale: The calibration factor, an inverse temperature.
        prior: The best constant raw prediction. Shape (outputs,).
        intercept: Added to the result, to correct the bias of a log link or of a quantile.
    """

    names: tuple[str, ...]
    weights: Array
    scale: float
    prior: Array
    intercept: float = 0.0

    @property
    def weights_by_name(self) -> dict[str, float]:
        """The weight of each input, by name."""
        return dict(zip(self.names, self.weights.tolist(), strict=True))

    def predict_raw(self, inputs: Mapping[str, Array]) -> Array:
        """Blend the inputs.

        Args:
            inputs: Raw predictions of shape (rows, outputs) for at least each of `names`.

        Returns:
            Raw predictions. Shape (rows, outputs), float32.
        """
        mean = sum(weight * inputs[name] for name, weight in self.weights_by_name.items())
        offset = self.prior + self.intercept
        return np.asarray(offset + self.scale * (mean - self.prior), np.float32)


def format_blend_name(layer_number: int) -> str:
    """Format the leaderboard name of a layer's blend.

    Args:
        layer_number: Position of the layer in the stack, from 1.

    Returns:
        A name such as `blend_L1`.
    """
    return f"blend_L{layer_number}"


def count_difference_inputs(inputs: list[Array]) -> int:
    """Count the inputs of a blend whose differences from it become features of the next layer.

    Args:
        inputs: The raw predictions of the blend's inputs. Each has shape (rows, outputs).

    Returns:
        The number of inputs that fit in `_MAX_DIFFERENCE_COLUMNS`, or 0 if there is only one.
    """
    return min(len(inputs), _MAX_DIFFERENCE_COLUMNS // inputs[0].shape[1]) if len(inputs) > 1 else 0


def build_stacked_matrix(
    matrix: FeatureMatrix, blend: Array, inputs: list[Array], skip_connection: bool
) -> FeatureMatrix:
    """Build the input features of the layer above a blend.

    Args:
        matrix: The original features.
        blend: The blend's raw predictions. Shape (rows, outputs).
        inputs: The raw predictions of the blend's inputs, largest weight first.
        skip_connection: Whether to include the original features.

    Returns:
        The original features if included, then `blend`, then the first `inputs` minus `blend`.
        With monotone constraints, `blend` instead becomes one more constrained column; the
        differences are omitted, since they are not monotone.
    """
    if matrix.monotone_values is not None:
        monotone_values = np.hstack([matrix.monotone_values, blend])
        return replace(matrix, lower_blend=blend, monotone_values=monotone_values)
    differences = [raw - blend for raw in inputs[: count_difference_inputs(inputs)]]
    if not skip_connection:
        matrix = replace(
            matrix, values=matrix.values[:, :0], is_category=matrix.is_category[:0], tfidf=None
        )
    return replace(matrix.append_columns(blend, *differences), lower_blend=blend)


@record("layer")
class Layer:
    """One layer of a stack.

    Attributes:
        name: The leaderboard name of its blend.
        bags: Its bags, by leaderboard name.
        blend: The weighted average that is its output.
        is_base: Whether it reads only the original features, and nothing from a previous layer.
    """

    name: str
    bags: dict[str, Bag]
    blend: Blend
    is_base: bool

    def get_output_names(self, output_count: int) -> list[str]:
        """Name the columns that `build_stacked_matrix` adds, and the differences that it omits."""
        names = [self.name, *(f"{name}_minus_blend" for name in self.blend.names)]
        if output_count == 1:
            return names
        return [f"{name}_{output}" for name in names for output in range(output_count)]

    def drop_unused_bags(self) -> Layer:
        """Return a copy with only the bags that the blend uses."""
        bags = {name: bag for name, bag in self.bags.items() if name in self.blend.names}
        return replace(self, bags=bags)

    def predict_raw(self, matrix: FeatureMatrix, lower_blend: Array, problem: Problem) -> Array:
        """Blend all bags with the layer's one other input.

        Args:
            matrix: The input features of the bags.
            lower_blend: The raw predictions of that input. Shape (rows, outputs).
            problem: The problem type and its link function.

        Returns:
            Raw predictions. Shape (rows, outputs).
        """
        inputs = dict.fromkeys(self.blend.names, lower_blend)
        for name, bag in self.bags.items():
            inputs[name] = problem.link(bag.predict(matrix, problem))
        return self.blend.predict_raw(inputs)

    def limit_fold_models(self, total_count: int) -> Layer:
        """Drop fold models from the blended bags, except from those that use voting.

        A fold model's variance enters the blend by the square of its weight, so a bag with a small
        weight needs few fold models.

        Args:
            total_count: The number of fold models to divide among the bags.

        Returns:
            A copy in which each of those bags has at most `ceil(total_count * weight)` fold models.
        """
        bags = dict(self.bags)
        for name, weight in self.blend.weights_by_name.items():
            if name in bags and not bags[name].uses_voting:
                fold_models = bags[name].fold_models[: math.ceil(total_count * weight)]
                bags[name] = Bag(fold_models, uses_voting=False)
        return replace(self, bags=bags)


@record("known_row_layer")
class KnownRowLayer:
    """Replaces the final blend's output for rows that repeat a training row or a training entity.

    Attributes:
        row_filter: Recognizes those rows.
        layer: Bags on the original features, and their blend with the stack's final blend.
        score: Its out-of-fold metric value on such rows, or None if that is no longer known.
    """

    row_filter: RowFilter
    layer: Layer
    score: float | None

    def adjust_raw(self, matrix: FeatureMatrix, raw: Array, problem: Problem) -> Array:
        """Blend the layer's bags into the stack's output for the known rows.

        Args:
            matrix: The original features.
            raw: The final blend's raw predictions. Shape (rows, outputs).
            problem: The problem type and its link function.

        Returns:
            Raw predictions of the same shape, which are unchanged for new rows.
        """
        is_known = self.row_filter.contains(matrix)
        if not is_known.any():
            return raw
        known = matrix[is_known].to_column_major()
        raw = raw.copy()
        raw[is_known] = self.layer.predict_raw(known, raw[is_known], problem)
        return raw


@record("quantile_layer")
class QuantileLayer:
    """Predicts one quantile of the standardized label from the final blend and the features.

    Attributes:
        level: The quantile level, in (0, 1).
        shift: That quantile of the final blend's residuals. Their sum is the initial prediction.
        layer: Bags that improve on the initial prediction, or None if time ran out before them.
        uses_stack: If False, `shift` alone is the initial prediction, since the training rows had
            no out-of-fold predictions.
    """

    level: float
    shift: float
    layer: Layer | None = None
    uses_stack: bool = True

    @property
    def name(self) -> str:
        """The name under which `Stack.predict` returns its predictions."""
        return f"quantile_{self.level}"

    def predict(self, matrix: FeatureMatrix, point_predictions: Array) -> Array:
        """Predict from the original features and the final blend's `point_predictions`."""
        initial: Array = point_predictions * self.uses_stack + np.float32(self.shift)
        if self.layer is None:
            return initial
        features = build_stacked_matrix(matrix, initial, [], skip_connection=True)
        return self.layer.predict_raw(features, initial, Problem("regression"))


@record("stack")
class Stack:
    """A multi-layer stacked ensemble, whose final model is the last layer's blend.

    Attributes:
        problem: The problem type and its link function.
        layers: The layers, lowest first.
        skip_connection: Whether upper layers also read the original features.
        known_rows: Adjusts the final blend for rows that are related to training rows, if any were.
        reserved_columns: The exposure and the columns with a monotone constraint, if any.
        quantile_layers: One layer for each level of the `quantiles` option, in ascending order.
        external_columns: The names of the last features, which are external models' predictions.
    """

    problem: Problem
    layers: tuple[Layer, ...]
    skip_connection: bool
    known_rows: KnownRowLayer | None = None
    reserved_columns: ReservedColumns | None = None
    quantile_layers: tuple[QuantileLayer, ...] = ()
    external_columns: tuple[str, ...] = ()

    @property
    def model_names(self) -> list[str]:
        """The names of all bags and blends. The last is the final blend."""
        return [name for layer in self.layers for name in (*layer.bags, layer.name)]

    def predict(self, matrix: FeatureMatrix, names: list[str]) -> dict[str, Array]:
        """Predict with the named models, skipping the layers and bags that they do not need.

        Args:
            matrix: The original features of the rows to predict.
            names: Names from `model_names`. With the last, also names of `quantile_layers`.

        Returns:
            The predictions for each name. Shape (rows, outputs).
        """
        predictions: dict[str, Array] = {}
        raw: dict[str, Array] = {}
        reserved, exposure = self.reserved_columns, self.get_exposure(matrix)
        matrix = separate_external_values(matrix, self.external_columns)
        matrix = (reserved.mask_features(matrix) if reserved else matrix).to_column_major()
        layers = self._select_required_layers(names)
        for index, layer in enumerate(layers):
            features = matrix
            if not layer.is_base:
                lower = layers[index - 1]
                blend, *inputs = (raw[name] for name in (lower.name, *lower.blend.names))
                features = build_stacked_matrix(matrix, blend, inputs, self.skip_connection)
            for name, bag in layer.bags.items():
                if name in names or name in layer.blend.names:
                    predictions[name] = bag.predict(features, self.problem)
                    raw[name] = self.problem.link(predictions[name])
            raw[layer.name] = layer.blend.predict_raw(raw)
            if self.known_rows and layer is self.layers[-1]:
                raw[layer.name] = self.known_rows.adjust_raw(matrix, raw[layer.name], self.problem)
            predictions[layer.name] = self.problem.inverse_link(raw[layer.name])
        for quantile in self.quantile_layers:
            if quantile.name in names:
                predictions[quantile.name] = quantile.predict(matrix, predictions[layers[-1].name])
        if exposure is not None:
            return {name: predictions[name] * exposure[:, None] for name in names}
        return {name: predictions[name] for name in names}

    def get_exposure(self, matrix: FeatureMatrix) -> Array | None:
        """Return the relative exposure of the rows, with shape (rows,), if the fit had one."""
        return self.reserved_columns.get_exposure(matrix) if self.reserved_columns else None

    def set_exposure(self, matrix: FeatureMatrix, exposure: Array | float) -> FeatureMatrix:
        """Return a copy of `matrix` with this relative exposure; `matrix` if the fit had none."""
        if not self.reserved_columns or self.reserved_columns.exposure_index is None:
            return matrix
        values = matrix.values.copy()
        values[:, self.reserved_columns.exposure_index] = exposure
        return replace(matrix, values=values)

    def compute_bag_weights(self) -> dict[str, float]:
        """Return each bag's weight in its own layer's blend, in the layers that `predict` uses.

        A product of weights through the layers would hide a bag on which the layer above trains.
        """
        layers = self._select_required_layers(self.model_names[-1:])
        blend_weights = [(layer, layer.blend.weights_by_name) for layer in layers]
        return {
            name: weights.get(name, 0.0) for layer, weights in blend_weights for name in layer.bags
        }

    def drop_unused_models(self) -> Stack:
        """Return a copy without the bags and layers that the final blend does not need."""
        layers = self._select_required_layers(self.model_names[-1:])
        return replace(self, layers=tuple(layer.drop_unused_bags() for layer in layers))

    def _select_required_layers(self, names: list[str]) -> tuple[Layer, ...]:
        """Return the layers that hold `names`, and those below them down to a base layer."""
        layers = enumerate(self.layers)
        indices = [index for index, layer in layers if {layer.name, *layer.bags} & set(names)]
        base_index = max(index for index in range(indices[0] + 1) if self.layers[index].is_base)
        return self.layers[base_index : indices[-1] + 1]
