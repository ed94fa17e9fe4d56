"""The MLP's optimizer: AdamW at a constant learning rate, with a moving average of the parameters.

The average has the effect of a decaying learning rate, without the need to know when training will
end. Optionally, Adam runs in the eigenbasis of each layer's inputs (one-sided SOAP), which fits
fine detail in fewer steps. Importing this module compiles the two Numba functions at its end.
In their signatures, `OutVector` is a float32 vector that the function modifies in place.
"""

import numpy as np

from autostack.core import Array
from autostack.core.jit.compiler import Float, FloatVector, OutVector, compile_kernel
from autostack.models import mlp

_WARM_UP_STEPS = 20
_BETA_1 = np.float32(0.9)
_BETA_2 = np.float32(0.98)
_INPUT_SCALE_RATE_FACTOR = 4  # the input scales select features, so they should adapt first
_AVERAGING_WINDOW_FRACTION = 0.12  # of the steps so far
_MAX_ROTATED_INPUTS = 300  # with more inputs, rotating a layer costs more than it gains


class AdamW:
    """The optimizer state of one network. Fill `gradients`, then call `apply_gradients`.

    Args:
        flat_parameters: Initial parameters, updated in place. Shape (parameters,), float32.
        layer_sizes: The number of inputs, of units in each hidden layer, and of outputs.
        learning_rate: The learning rate after the linear warm-up.
        weight_decay: The decoupled weight decay.

    Attributes:
        parameters: Views of `flat_parameters`: a scale for each input, then the weights and the
            bias of each layer.
        gradients: Views of one flat buffer, with the same shapes as `parameters`. The buffer holds
            the gradient before `apply_gradients`, and the parameter updates after it.
        average: The exponential moving average of `flat_parameters`.
        step_count: Number of updates applied.
    """

    def __init__(
        self,
        flat_parameters: Array,
        layer_sizes: tuple[int, ...],
        learning_rate: float,
        weight_decay: float,
    ) -> None:
        self._flat_parameters = flat_parameters
        self._buffer = np.zeros_like(flat_parameters)
        self._moment_1, self._moment_2 = np.zeros((2, len(flat_parameters)), np.float32)
        self._layer_sizes = layer_sizes
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._eigenbases: dict[int, Array] = {}  # by the index of the weights in `parameters`
        self.parameters = mlp.split_parameters(flat_parameters, layer_sizes)
        self.gradients = mlp.split_parameters(self._buffer, layer_sizes)
        self.average = flat_parameters.copy()
        self.step_count = 0

    def update_eigenbases(self, inputs: Array) -> None:
        """Recompute the eigenbasis of each layer's inputs, and rotate Adam's moments into it.

        The first layer's inputs never change, so its eigenbasis is computed only before step 1.
        Weight matrices have the odd indices in `parameters`, so index 1 is the first layer.

        Args:
            inputs: A sample of the network's inputs. Shape (rows, inputs), float32.
        """
        _, layer_inputs, _ = mlp.run_forward_pass(mlp.merge_input_scales(self.parameters), inputs)
        first_moments = mlp.split_parameters(self._moment_1, self._layer_sizes)
        second_moments = mlp.split_parameters(self._moment_2, self._layer_sizes)
        for index, activations in zip(range(1, len(self.parameters), 2), layer_inputs, strict=True):
            if activations.shape[1] > _MAX_ROTATED_INPUTS or (index == 1 and self.step_count):
                continue
            eigenbasis = np.linalg.eigh(activations.T @ activations).eigenvectors
            if index in self._eigenbases:
                rotation = eigenbasis.T @ self._eigenbases[index]
                first_moments[index][:] = rotation @ first_moments[index]
                second_moments[index][:] = rotation**2 @ second_moments[index]
            self._eigenbases[index] = eigenbasis

    def apply_gradients(self) -> None:
        """Update `parameters` and `average` by one step. This overwrites `gradients`.

        The gradients of each layer that has an eigenbasis are rotated into it and converted to
        Adam's updates, which are then rotated back. `gradients[0]` belongs to the input scales.
        """
        self.step_count += 1
        rate = self._learning_rate * min(1, self.step_count / _WARM_UP_STEPS)
        # The moments are decayed sums, not averages, so their bias corrections include 1 - beta.
        betas = (float(_BETA_1), float(_BETA_2))
        correction_1, correction_2 = ((1 - beta) / (1 - beta**self.step_count) for beta in betas)
        for index, eigenbasis in self._eigenbases.items():
            self.gradients[index][:] = eigenbasis.T @ self.gradients[index]
        step_size = rate * correction_1 / correction_2**0.5
        _convert_to_updates(self._buffer, self._moment_1, self._moment_2, step_size)
        for index, eigenbasis in self._eigenbases.items():
            self.gradients[index][:] = eigenbasis @ self.gradients[index]
        self.gradients[0] *= _INPUT_SCALE_RATE_FACTOR
        shrinkage = 1 - rate * self._weight_decay
        ema_rate = 1 / (1 + _AVERAGING_WINDOW_FRACTION * self.step_count)
        _apply_updates(self._flat_parameters, self._buffer, self.average, shrinkage, ema_rate)


@compile_kernel
def _convert_to_updates(
    buffer: OutVector, moment_1: OutVector, moment_2: OutVector, step_size: Float
) -> None:
    """Accumulate the gradient in `buffer` into both moments, and replace it with Adam's update.

    The 1e-7 is Adam's epsilon, which prevents division by zero.
    """
    for index in range(len(buffer)):
        # The offset keeps a dead unit's moments from decaying to subnormal numbers, which are slow.
        gradient = buffer[index] + np.float32(1e-12)
        moment_1[index] = _BETA_1 * moment_1[index] + gradient
        moment_2[index] = _BETA_2 * moment_2[index] + gradient * gradient
        buffer[index] = step_size * moment_1[index] / (np.sqrt(moment_2[index]) + np.float32(1e-7))


@compile_kernel
def _apply_updates(
    weights: OutVector, updates: FloatVector, average: OutVector, shrinkage: Float, ema_rate: Float
) -> None:
    """Apply weight decay and `updates` to `weights`, and update their moving `average`."""
    for index in range(len(updates)):
        weights[index] = shrinkage * weights[index] - updates[index]
        average[index] += ema_rate * (weights[index] - average[index])
