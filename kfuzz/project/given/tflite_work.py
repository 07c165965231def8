"""Counts the multiply-adds of a TensorFlow Lite operator, whether or not kfuzz has its kernel."""

import math
import re
from collections.abc import Callable
from functools import partial

from kfuzz.operators.model_nodes import TfliteNode
from kfuzz.project.given.tflite_file import UNKNOWN

# Custom and unknown operators, loops, and the products that have no count here.
_UNCOUNTED = re.compile(f"{UNKNOWN}.*|.*WHILE|SVDF|STABLEHLO_(CONVOLUTION|DOT_GENERAL|CUSTOM_CALL)")


def _by_outputs(weight_axes: slice, node: TfliteNode) -> int:
    return math.prod(node.output_shape()) * math.prod(node.shape(1)[weight_axes])


def _by_inputs(node: TfliteNode) -> int:
    return math.prod(node.shape(2)) * math.prod(node.shape(1)[:-1])


def _fully_connected(node: TfliteNode) -> int:
    return math.prod(node.shape(0)) * node.shape(1)[0]


def _matrix_product(node: TfliteNode) -> int:
    terms = node.shape(0)[-2 if node.attributes.get("adj_x") else -1]
    return math.prod(node.output_shape()) * terms


def _recurrence(weights: tuple[int, ...], node: TfliteNode) -> int:
    """Return the count for a cell that applies each of these matrices once a step."""
    sizes = (math.prod(node.shape(index)) for index in weights if node.has(index))
    return math.prod(node.shape(0)[:-1]) * sum(sizes)


_LSTM_WEIGHTS = (*range(1, 9), 16)


def _lstm(node: TfliteNode) -> int:
    is_basic = len(node.inputs) == 5  # which has all its weights in one matrix
    return _recurrence((2,) if is_basic else _LSTM_WEIGHTS, node)


_COUNTS: dict[str, Callable[[TfliteNode], int]] = {
    "CONV_2D": partial(_by_outputs, slice(1, None)),
    "DEPTHWISE_CONV_2D": partial(_by_outputs, slice(1, 3)),
    "CONV_3D": partial(_by_outputs, slice(-1)),
    **dict.fromkeys(("TRANSPOSE_CONV", "CONV_3D_TRANSPOSE"), _by_inputs),
    "FULLY_CONNECTED": _fully_connected,
    "BATCH_MATMUL": _matrix_product,
    **dict.fromkeys(("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN"), partial(_recurrence, (1, 2))),
    "BIDIRECTIONAL_SEQUENCE_RNN": partial(_recurrence, (1, 2, 5, 6, 10, 11)),
    **dict.fromkeys(("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM"), _lstm),
    "BIDIRECTIONAL_SEQUENCE_LSTM": partial(
        _recurrence, (*_LSTM_WEIGHTS, *(17 + index for index in _LSTM_WEIGHTS), *range(40, 48))
    ),
}


def multiply_adds(kind: str, node: TfliteNode) -> int | None:
    """Return an operator's multiply-adds, or None if they are not known."""
    if kind in _COUNTS:
        return _COUNTS[kind](node)
    return None if _UNCOUNTED.fullmatch(kind) else 0
