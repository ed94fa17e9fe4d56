"""The MLP's fused bias and activation, which in NumPy would cost as much as its matrix products."""

import numpy as np

from autostack.core.jit.compiler import FloatVector, OutMatrix, compile_kernel, prefer_wide_vectors

_HALF = np.float32(0.5)
_SQRT_OFFSET = np.float32(4)  # gives the gate the logistic sigmoid's slope at 0, which is 1/4


@compile_kernel
def apply_activation(hidden: OutMatrix, bias: FloatVector, derivative: OutMatrix) -> None:
    """Add `bias` to a hidden layer's values and apply the activation function, in place.

    The activation is `x * gate(x)` with `gate(x) = (1 + x / sqrt(x**2 + 4)) / 2`. It resembles
    SiLU, but its gate is an algebraic sigmoid, which needs no exponential.

    Args:
        hidden: Shape (rows, units). Pre-activations, which are overwritten with the activations.
        bias: Shape (units,).
        derivative: Shape (rows, units). Receives the derivative of each activation, for
            backpropagation. Pass an array with no rows to skip this.
    """
    prefer_wide_vectors()
    for row in range(len(hidden)):
        for unit in range(len(bias)):
            x = hidden[row, unit] + bias[unit]
            inverse_root = np.float32(1) / np.sqrt(x * x + _SQRT_OFFSET)
            gate = _HALF + _HALF * x * inverse_root
            hidden[row, unit] = x * gate
            if len(derivative):
                gate_derivative = _HALF * _SQRT_OFFSET * inverse_root * inverse_root * inverse_root
                derivative[row, unit] = gate + x * gate_derivative
