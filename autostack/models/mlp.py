"""A multilayer perceptron (MLP), and the forward pass that training and prediction share.

Raw predictions are log-odds for classification, and the standardized label for regression.

`@record(tag)` defines a frozen dataclass that a saved predictor stores under `tag`.
"""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np

from autostack.core import Array, FeatureMatrix, jit, record
from autostack.features.dense_encoding import DenseEncoder

type Dropout = Callable[[Array], Array] | None  # maps activations to a mask; None disables dropout
_MAX_BATCH_ROWS = 4_096  # keeps the encoded inputs and the activations in the CPU cache
_NO_DERIVATIVES = np.empty((0, 0), np.float32)  # makes `apply_activation` skip the derivatives


@record("mlp")
class MLPModel:
    """An MLP whose hidden layers apply the activation `x * (1 + x / sqrt(x**2 + 4)) / 2`.

    That is SiLU, `x * sigmoid(x)`, with an algebraic sigmoid, which needs no exponential.

    Attributes:
        encoder: Converts a feature matrix to numeric inputs.
        parameters: For each layer in turn, weights of shape (inputs, units) and biases of shape
            (units,).
    """

    encoder: DenseEncoder
    parameters: tuple[Array, ...]

    def __post_init__(self) -> None:
        """Validate the bias shapes, because the compiled activation does not check bounds."""
        layers = zip(self.parameters[::2], self.parameters[1::2], strict=True)
        jit.check_bounds(all(weights.shape[1:] == bias.shape for weights, bias in layers), "an MLP")

    def predict_raw(self, matrix: FeatureMatrix) -> Array:
        """Predict with this model.

        Args:
            matrix: The input features, one row per prediction.

        Returns:
            Raw predictions (log-odds, or the standardized label). Shape (rows, outputs).
        """
        if len(matrix) <= _MAX_BATCH_ROWS:
            return run_forward_pass(self.parameters, self.encoder.transform(matrix))[0]
        starts = range(0, len(matrix), _MAX_BATCH_ROWS)
        batches = (matrix[start : start + _MAX_BATCH_ROWS] for start in starts)
        return np.vstack([self.predict_raw(batch) for batch in batches])


def get_parameter_shapes(layer_sizes: tuple[int, ...]) -> list[tuple[int, ...]]:
    """List the shapes of the trainable parameters.

    Args:
        layer_sizes: The input count, the size of each hidden layer, and the output count.

    Returns:
        The shape of the learned per-input scales, then of each layer's weights and biases.
    """
    layer_shapes = (shape for sizes in pairwise(layer_sizes) for shape in (sizes, sizes[1:]))
    return [layer_sizes[:1], *layer_shapes]


def split_parameters(vector: Array, layer_sizes: tuple[int, ...]) -> list[Array]:
    """Split a flat parameter vector into views.

    Args:
        vector: All trainable parameters, concatenated. Shape (parameters,).
        layer_sizes: The input count, the size of each hidden layer, and the output count.

    Returns:
        Views of `vector` with the shapes from `get_parameter_shapes`.
    """
    shapes = get_parameter_shapes(layer_sizes)
    views = np.split(vector, np.cumsum([np.prod(shape) for shape in shapes])[:-1])
    return [view.reshape(shape) for view, shape in zip(views, shapes, strict=True)]


def merge_input_scales(parameters: list[Array]) -> tuple[Array, ...]:
    """Multiply the per-input scales into the first layer's weights.

    Args:
        parameters: The result of `split_parameters`.

    Returns:
        Each layer's weights and biases in turn, as `MLPModel.parameters` holds them.
    """
    return (parameters[0][:, None] * parameters[1], *parameters[2:])


def run_forward_pass(
    parameters: Sequence[Array], inputs: Array, training: bool = False, dropout: Dropout = None
) -> tuple[Array, list[Array], list[Array]]:
    """Compute the output of the network, and the values that backpropagation needs.

    The compiled `apply_activation` adds the bias and applies the activation in place, and writes
    the derivatives to its last argument.

    Args:
        parameters: Each layer's weights and biases in turn.
        inputs: Shape (rows, inputs), float32.
        training: Whether to compute the activation derivatives. `dropout` requires it.
        dropout: Draws the dropout mask of each hidden layer, or None for no dropout.

    Returns:
        The raw predictions, of shape (rows, outputs); the input of each layer; and the activation
        derivatives of each hidden layer, of shape (rows, units), or empty unless `training`.
    """
    activations, derivatives = [inputs], []
    for index in range(0, len(parameters) - 2, 2):
        activations.append(activations[-1].dot(parameters[index]))
        derivatives.append(np.empty_like(activations[-1]) if training else _NO_DERIVATIVES)
        jit.activations.apply_activation(activations[-1], parameters[index + 1], derivatives[-1])
        if dropout:
            mask = dropout(activations[-1])
            activations[-1] *= mask
            derivatives[-1] *= mask
    return activations[-1].dot(parameters[-2]) + parameters[-1], activations, derivatives
