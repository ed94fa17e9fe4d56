"""Training of a multi-layer perceptron (MLP) in NumPy. A training *step* is one mini-batch.

The network's output is added to the fold's initial *raw predictions* (log-odds, or the standardized
label). In training, its parameters are one flat float32 vector, which `split_parameters` splits
into views: a learned scale for each input, then the weights and the bias of each layer.
`merge_input_scales` multiplies the scales into the first weights, for a forward pass.
`fold.predict_validation` adds the initial raw predictions to the output and applies the inverse
link. *Inputs* are the scaled, one-hot and binned columns that `fit_dense_encoder` produces.
"""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from autostack.core import Array, Problem
from autostack.features.dense_encoding import estimate_input_count, fit_dense_encoder
from autostack.learners.base import EarlyStoppingMonitor, FoldData, LearnerParams, MemoryEstimate
from autostack.models import Model, mlp

_MAX_STEPS = 50_000
_EIGENBASIS_SAMPLE_ROWS = 1_000
_DROPOUT_OFFSET_COUNT = 2**17

type Tensors = list[Array]  # the input scales, then the weights and the bias of each layer
type Batch = list[Array]  # inputs, initial raw predictions, encoded labels and loss weights


class MLPParams(LearnerParams):
    """Hyperparameters of the MLP (`family = "net"` in a configuration file).

    Attributes:
        width: Number of units in each hidden layer.
        depth: Number of hidden layers.
        bins: Number of piecewise-linear inputs added for each numeric column.
        learning_rate: AdamW's learning rate, which is constant after a short warm-up.
        weight_decay: AdamW's decoupled weight decay.
        dropout: Probability of dropping a hidden unit.
        batch_size: Approximate number of rows in a mini-batch, capped at a quarter of the rows.
        whiten: Whether to run AdamW in the eigenbasis of each layer's inputs (one-sided SOAP).
    """

    width: int = Field(default=128, ge=1, le=4096)
    depth: int = Field(default=3, ge=1, le=16)
    bins: int = Field(default=0, ge=0)
    learning_rate: float = Field(default=0.01, gt=0, le=1)
    weight_decay: float = Field(default=0.1, ge=0)
    dropout: float = Field(default=0.0, ge=0, lt=1)
    batch_size: int = Field(default=192, ge=1)
    whiten: bool = False

    def estimate_memory(self, column_count: int, output_count: int) -> MemoryEstimate:
        """Estimate the peak memory of `fit_mlp`.

        The coefficients are rough counts of the arrays as wide as the encoded inputs or the
        outputs. Validation rows are encoded in batches, so their inputs are not counted.

        Args:
            column_count: Number of columns in the feature matrix.
            output_count: Number of model outputs.

        Returns:
            The float32 values held for each training row (`floats_per_row`) and validation row
            (`floats_per_validation_row`). `max_rows` is infinite, because all rows are trained on.
        """
        floats_per_row = 2 * estimate_input_count(column_count, self.bins) + 3 * output_count
        return MemoryEstimate(floats_per_row, floats_per_validation_row=4 * output_count)


def fit_mlp(fold: FoldData, params: MLPParams, monitor: EarlyStoppingMonitor) -> dict[int, Model]:
    """Train an MLP with AdamW until `monitor` stops the training.

    With `params.whiten`, the optimizer's eigenbases are recomputed at geometrically growing
    intervals. The coefficients of that schedule, and of the validation schedule, are empirical.
    Each validation comes after 1.4 times the steps of the previous one, and early stopping waits
    for at least 120 steps (mini-batches) without improvement.

    Args:
        fold: The training rows (features in `matrix`, labels and row weights in `target`), and the
            validation rows to predict.
        params: The hyperparameters.
        monitor: Schedules validation, records its predictions and decides when to stop.

    Returns:
        For each validated step count, the model with the moving average of the parameters.
    """
    from autostack.learners.mlp_optimizer import AdamW

    target, problem = fold.target, fold.target.problem
    rng = np.random.default_rng(fold.seed)
    encoder = fit_dense_encoder(fold.matrix, target, params.bins)
    inputs = np.ascontiguousarray(encoder.transform(fold.matrix))  # batches gather whole rows
    layer_sizes = (inputs.shape[1], *[params.width] * params.depth, problem.output_count)
    flat_parameters = initialize_parameters(layer_sizes, rng)
    optimizer = AdamW(flat_parameters, layer_sizes, params.learning_rate, params.weight_decay)
    parameters, gradients = optimizer.parameters, optimizer.gradients
    batch_size = min(params.batch_size, len(inputs) // 4 + 1)
    training_set = [inputs, fold.init_raw, target.encode_targets(), target.loss_weights]
    batches = _iterate_batches(training_set, batch_size, rng)
    dropout = _create_dropout(params.dropout, 2 * batch_size * params.width, rng)
    # Predicting all validation rows should not cost more than the steps before it.
    first_step = max(6, len(fold.validation_matrix) // batch_size)
    steps = monitor.iterate_steps(first_step, _MAX_STEPS, growth=1.4, early_stopping_rounds=120)
    next_eigenbasis_step = 0.0
    models: dict[int, Model] = {}
    for step in steps:
        while optimizer.step_count < step:
            if params.whiten and optimizer.step_count >= next_eigenbasis_step:
                sample = inputs[rng.integers(len(inputs), size=_EIGENBASIS_SAMPLE_ROWS)]
                optimizer.update_eigenbases(sample)
                next_eigenbasis_step = 1.5 * next_eigenbasis_step + 30
            backpropagate(parameters, gradients, next(batches), problem=problem, dropout=dropout)
            optimizer.apply_gradients()
        averaged_parameters = mlp.split_parameters(optimizer.average.copy(), layer_sizes)
        models[step] = mlp.MLPModel(encoder, mlp.merge_input_scales(averaged_parameters))
        raw_predictions = models[step].predict_raw(fold.validation_matrix)
        monitor.record_predictions(fold.predict_validation(raw_predictions))
    return models


def initialize_parameters(layer_sizes: tuple[int, ...], rng: np.random.Generator) -> Array:
    """Draw the initial parameters, with He initialization for the hidden layers' weights.

    The input scales are 1. The output layer is 0, so an untrained network leaves the initial raw
    predictions unchanged. The standard deviation of the hidden biases, 0.3, is an empirical choice.

    Args:
        layer_sizes: The number of inputs, of units in each hidden layer, and of outputs.
        rng: The source of randomness.

    Returns:
        The flat parameter vector. Shape (parameters,), float32.
    """
    parameter_count = sum(np.prod(shape) for shape in mlp.get_parameter_shapes(layer_sizes))
    flat_parameters = np.zeros(parameter_count, np.float32)
    input_scales, *layers = mlp.split_parameters(flat_parameters, layer_sizes)
    input_scales[:] = 1
    for weights, bias in zip(layers[:-2:2], layers[1:-2:2], strict=True):
        weights[:] = rng.normal(0, (2 / len(weights)) ** 0.5, weights.shape)
        bias[:] = rng.normal(0, 0.3, bias.shape)
    return flat_parameters


def backpropagate(
    parameters: Tensors, gradients: Tensors, batch: Batch, problem: Problem, dropout: mlp.Dropout
) -> None:
    """Compute the gradient of a mini-batch's mean weighted loss, in place.

    Args:
        parameters: The input scales, then the weights and the bias of each layer; all float32.
        gradients: Output arrays with the same shapes and dtype as `parameters`.
        batch: Four float32 arrays: inputs of shape (rows, inputs), initial raw predictions and
            encoded labels of shape (rows, outputs), and loss weights of shape (rows,).
        problem: Defines the link function and the loss.
        dropout: Returns a dropout mask for a layer's activations. None disables dropout.
    """
    inputs, init_raw, labels, row_weights = batch
    layers = mlp.merge_input_scales(parameters)
    forward_pass = mlp.run_forward_pass(layers, inputs, training=True, dropout=dropout)
    outputs, layer_inputs, derivatives = forward_pass
    predictions = problem.inverse_link(init_raw + outputs)
    delta = problem.loss.compute_gradient(predictions, labels)
    delta *= row_weights[:, None] / len(inputs)
    ones = np.ones(len(inputs), delta.dtype)
    for layer_index in reversed(range(len(layer_inputs))):
        np.dot(layer_inputs[layer_index].T, delta, out=gradients[2 * layer_index + 1])  # weights
        np.dot(ones, delta, out=gradients[2 * layer_index + 2])  # bias
        if layer_index:
            delta = np.dot(delta, parameters[2 * layer_index + 1].T)
            delta *= derivatives[layer_index - 1]
    # gradients[1] is still with respect to (input scales * first weights): apply the chain rule.
    np.einsum("ij,ij->i", gradients[1], parameters[1], out=gradients[0])
    gradients[1] *= parameters[0][:, None]


def _create_dropout(rate: float, max_size: int, rng: np.random.Generator) -> mlp.Dropout:
    """Return a function that gives an inverted-dropout mask of at most `max_size` elements.

    Each mask is a slice, at a random offset, of one long precomputed mask, because drawing a new
    one would cost as much as the layer itself. A `rate` of 0 returns None.
    """
    if not rate:
        return None
    pool = (rng.random(_DROPOUT_OFFSET_COUNT + max_size, np.float32) > rate) / np.float32(1 - rate)

    def draw_mask(activations: Array) -> Array:
        offset = rng.integers(_DROPOUT_OFFSET_COUNT)
        return pool[offset : offset + activations.size].reshape(activations.shape)

    return draw_mask


def _iterate_batches(dataset: Batch, batch_size: int, rng: np.random.Generator) -> Iterator[Batch]:
    """Yield mini-batches of the rows of `dataset` indefinitely, reshuffling in each epoch.

    An epoch is divided evenly, so a mini-batch may have up to twice `batch_size` rows.
    """
    row_count = len(dataset[0])
    while True:
        for rows in np.array_split(rng.permutation(row_count), max(1, row_count // batch_size)):
            yield [array[rows] for array in dataset]
