"""Counts the multiply-adds of an ONNX node, whether or not kfuzz has a kernel for it."""

import math
import re
from collections.abc import Callable

from kfuzz.operators.model_nodes import OnnxNode

_PAST_KEY = 4
# By these words, a product that a later release of ONNX adds is not taken for free.
_PRODUCT_NAMES = re.compile("Conv|MatMul|Gemm|Attention")


def _convolution(node: OnnxNode) -> int:
    return math.prod(node.output_shape()) * math.prod(node.shape(1)[1:])


def _transposed_convolution(node: OnnxNode) -> int:
    return math.prod(node.shape(0)) * math.prod(node.shape(1)[1:])


def _matrix_product(node: OnnxNode) -> int:
    terms = node.shape(0)[-2 if node.attributes.get("transA") else -1]
    return math.prod(node.output_shape()) * terms


def _attention(node: OnnxNode) -> int:
    """Return the multiply-adds of the scores and of the weighted values, ignoring any mask."""
    keys = node.shape(1)[-2] + (node.shape(_PAST_KEY)[2] if node.has(_PAST_KEY) else 0)
    return keys * (math.prod(node.shape(0)) + math.prod(node.output_shape()))


def _recurrence(node: OnnxNode) -> int:
    return math.prod(node.shape(0)[:2]) * (math.prod(node.shape(1)) + math.prod(node.shape(2)))


def _einsum(node: OnnxNode) -> int | None:
    terms = node.attributes["equation"].decode().replace(" ", "").partition("->")[0].split(",")
    if len(terms) != 2:  # with more, the count depends on the order of the products
        return 0 if len(terms) == 1 else None
    lengths: dict[str | int, int] = {}
    for index, term in enumerate(terms):
        shape, (before, _, after) = node.shape(index), term.partition("...")
        unnamed = range(len(before) + len(after) - len(shape), 0)
        for label, length in zip([*before, *unnamed, *after], shape, strict=True):
            lengths[label] = max(lengths.get(label, 0), length)
    return math.prod(lengths.values())


_COUNTS: dict[str, Callable[[OnnxNode], int | None]] = {
    **dict.fromkeys(("Conv", "ConvInteger", "QLinearConv", "DeformConv"), _convolution),
    **dict.fromkeys(("MatMul", "MatMulInteger", "QLinearMatMul", "Gemm"), _matrix_product),
    **dict.fromkeys(("RNN", "GRU", "LSTM"), _recurrence),
    "ConvTranspose": _transposed_convolution,
    "Attention": _attention,
    "Einsum": _einsum,
}


def is_product(operator: str) -> bool:
    """Return whether a standard operator has multiply-adds."""
    return operator in _COUNTS or bool(_PRODUCT_NAMES.search(operator))


def multiply_adds(operator: str, node: OnnxNode) -> int | None:
    """Return the multiply-adds of a standard operator, or None if they are not known."""
    if operator in _COUNTS:
        return _COUNTS[operator](node)
    return None if is_product(operator) else 0
