"""Element-wise functions and normalisations over the real numbers, in float64."""

import math
from collections.abc import Callable

import numpy as np

from kfuzz.refs.window import Array

# Operators of two tensors, which broadcast. A minimum or a maximum with a NaN is NaN.
ARITHMETIC: dict[str, np.ufunc] = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
CHOICES: dict[str, np.ufunc] = {"minimum": np.minimum, "maximum": np.maximum}

_erfc = np.vectorize(math.erfc, otypes=[np.float64])


def _sigmoid(x: Array) -> Array:
    small = np.exp(-np.abs(x))  # which cannot overflow
    y: Array = np.where(x < 0, small, 1) / (1 + small)
    return y


ACTIVATIONS: dict[str, Callable[[Array], Array]] = {
    "relu": lambda x: np.maximum(x, 0),
    "relu6": lambda x: x.clip(0, 6),
    "sigmoid": _sigmoid,
    "tanh": np.tanh,
    "gelu": lambda x: x * _erfc(-x / math.sqrt(2)) / 2,
    # (1 + tanh(t)) / 2 is the sigmoid of 2t, which does not cancel for a negative t.
    "gelu_tanh": lambda x: x * _sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3)),
    "silu": lambda x: x * _sigmoid(x),
    "hard_swish": lambda x: x * (x + 3).clip(0, 6) / 6,
    "exp": np.exp,
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def activation(x: Array, function: str, alpha: float = 0.0) -> Array:
    """Apply an activation function. `alpha` is the slope of `leaky_relu` below 0."""
    values = x.astype(np.float64)
    if function == "leaky_relu":
        return np.where(values < 0, alpha * values, values)
    return ACTIVATIONS[function](values)


def softmax(x: Array, axis: int = -1) -> Array:
    values = x.astype(np.float64)
    powers = np.exp(values - values.max(axis=axis, keepdims=True))
    y: Array = powers / powers.sum(axis=axis, keepdims=True)
    return y


def rms_norm(x: Array, weight: Array, epsilon: float) -> Array:
    """Normalise the last axis by its root mean square."""
    values = x.astype(np.float64)
    mean_square = np.square(values).mean(axis=-1, keepdims=True)
    y: Array = values / np.sqrt(mean_square + epsilon) * weight.astype(np.float64)
    return y


def layer_norm(
    x: Array, weight: Array, bias: Array | None, epsilon: float, one_pass: bool = False
) -> Array:
    """Centre and normalise the last axis. The variance is divided by the axis's length.

    With `one_pass`, the variance is the mean square less the square of the mean. That is the same
    function, but it cancels if the mean is large.
    """
    values = x.astype(np.float64)
    mean = values.mean(axis=-1, keepdims=True)
    if one_pass:
        variance = np.square(values).mean(axis=-1, keepdims=True) - np.square(mean)
    else:
        variance = np.square(values - mean).mean(axis=-1, keepdims=True)
    y: Array = (values - mean) / np.sqrt(variance + epsilon) * weight.astype(np.float64)
    return y if bias is None else y + bias.astype(np.float64)
