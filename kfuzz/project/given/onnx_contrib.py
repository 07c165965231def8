"""The shapes and multiply-adds of the common operators in ONNX Runtime's own domain.

Its optimiser and its quantiser write these, and ONNX cannot infer their outputs. Without the
shapes, every layer after the first of them would be left out.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from kfuzz.operators.model_nodes import LeftOut, OnnxNode, Shape
from kfuzz.project.given import onnx_work
from kfuzz.project.given.readers import MISFITS

DOMAIN = "com.microsoft."


def _unchanged(node: OnnxNode) -> Shape:
    return node.shape(0)


def _broadcast(node: OnnxNode) -> Shape:
    return np.broadcast_shapes(node.shape(0), node.shape(3))


def _pooled(node: OnnxNode) -> Shape:
    batch, *rest = node.shape(0)
    ones = [1] * (len(rest) - 1)
    is_last = node.attributes.get("channels_last")
    return (batch, *ones, rest[-1]) if is_last else (batch, rest[0], *ones)


def _joined(node: OnnxNode) -> Shape:
    shapes, axis = [node.shape(i) for i in range(2, len(node.inputs), 3)], node.attributes["axis"]
    joined = list(shapes[0])
    joined[axis] = sum(shape[axis] for shape in shapes)
    return tuple(joined)


def _product(second: int, node: OnnxNode) -> Shape:
    a, b, given = node.shape(0), node.shape(second), node.attributes
    if given.get("transBatchA") or given.get("transBatchB"):
        raise LeftOut("its batch axes are transposed")
    rows, columns = a[-1 if given.get("transA") else -2], b[-2 if given.get("transB") else -1]
    return *np.broadcast_shapes(a[:-2], b[:-2]), rows, columns


def _packed_product(node: OnnxNode) -> Shape:
    return *node.shape(0)[:-1], node.attributes["N"]


def _recurrent(node: OnnxNode) -> Shape:
    steps, batch, _ = node.shape(0)
    return steps, node.shape(1)[0], batch, node.attributes["hidden_size"]


_WITHOUT_PRODUCTS: dict[str, Callable[[OnnxNode], Shape]] = {
    **dict.fromkeys(("Gelu", "FastGelu", "BiasGelu", "QuickGelu", "RotaryEmbedding"), _unchanged),
    **dict.fromkeys(("SkipLayerNormalization", "SkipSimplifiedLayerNormalization"), _unchanged),
    **dict.fromkeys(("QLinearSigmoid", "QLinearLeakyRelu", "QLinearSoftmax"), _unchanged),
    **dict.fromkeys(("QLinearAdd", "QLinearMul"), _broadcast),
    "SimplifiedLayerNormalization": _unchanged,  # which is also written in the standard domain
    "QLinearGlobalAveragePool": _pooled,
    "QLinearConcat": _joined,
}
_PRODUCTS: dict[str, Callable[[OnnxNode], Shape]] = {
    **dict.fromkeys(("FusedMatMul", "FusedGemm", "DynamicQuantizeMatMul"), partial(_product, 1)),
    **dict.fromkeys(("MatMulNBits", "MatMulBnb4"), _packed_product),
    "MatMulIntegerToFloat": partial(_product, 1),
    "QGemm": partial(_product, 3),
}
_LSTM = "DynamicQuantizeLSTM"
_SHAPES = {**_WITHOUT_PRODUCTS, **_PRODUCTS, _LSTM: _recurrent}
_DTYPE_FROM = {"MatMulIntegerToFloat": 2, "QLinearConcat": 1}  # the input; by default the first


def first_output(operator: str, node: OnnxNode) -> tuple[int, Shape] | None:
    """Return the index of the input whose dtype the first output has, and that output's shape."""
    name = operator.removeprefix(DOMAIN)
    if name not in _SHAPES:
        return None
    try:
        return _DTYPE_FROM.get(name, 0), _SHAPES[name](node)
    except (LeftOut, *MISFITS):
        return None


def multiply_adds(operator: str, node: OnnxNode) -> int | None:
    """Return a node's multiply-adds, or None for an operator that is not known here."""
    name = operator.removeprefix(DOMAIN)
    if name == _LSTM:
        return onnx_work.multiply_adds("LSTM", node)
    if name in _PRODUCTS:
        return onnx_work.multiply_adds("Gemm", node)
    return 0 if name in _WITHOUT_PRODUCTS else None
