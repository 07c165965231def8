"""Reads the convolutions of ONNX and TensorFlow Lite models."""

from functools import partial

from kfuzz.operators.nn.window.readers import onnx_window, tflite_window, window_params
from kfuzz.toolkit import LeftOut, OnnxNode, Operation, TfliteNode


def _read_onnx(node: OnnxNode) -> Operation:
    kernel = node.shape(1)[2:]
    params = onnx_window(node, kernel) | {"groups": node.attributes.get("group", 1)}
    return f"nn.conv{len(kernel)}d", node.operands("x", "weight", "bias"), params


def _read_onnx_transposed(node: OnnxNode) -> Operation:
    kernel, shapes, params = _read_onnx(node)
    has_own_pads = node.attributes.get("auto_pad", b"NOTSET") in (b"NOTSET", b"VALID")
    if kernel != "nn.conv2d" or "output_shape" in node.attributes or not has_own_pads:
        raise LeftOut("a transposed convolution needs two axes, and pads that are given")
    rows, columns = node.attributes.get("output_padding", (0, 0))
    return "nn.conv_transpose2d", shapes, params | {"output_pad_h": rows, "output_pad_w": columns}


def _read_tflite(kind: str, node: TfliteNode) -> Operation:
    x, weight = node.image(0), node.image(1)
    if kind == "DepthwiseConv2D":
        weight = (weight[1], 1, *weight[2:])
    shapes = {"x": x, "weight": weight} | ({"bias": weight[:1]} if node.has(2) else {})
    params = tflite_window(node.options(kind), x, weight[2:]) | {"groups": x[1] // weight[1]}
    return "nn.conv2d", shapes, params


def _read_tflite_transposed(node: TfliteNode) -> Operation:
    x, (filters, channels, *kernel), options = (
        node.image(2),
        node.image(1),
        node.options("TransposeConv"),
    )
    strides, outputs = (options.StrideH(), options.StrideW()), node.constant(0)[1:3]
    pads, params = [], {}
    for letter, size, length, stride, out in zip(
        "hw", x[2:], kernel, strides, outputs, strict=True
    ):
        spare = (size - 1) * stride + length - out
        pads.append((max(spare, 0) // 2, max(spare, 0) - max(spare, 0) // 2))
        params[f"output_pad_{letter}"] = max(-spare, 0)
    shapes = {"x": x, "weight": (channels, filters, *kernel)}
    shapes |= {"bias": (filters,)} if node.has(3) else {}
    return "nn.conv_transpose2d", shapes, window_params(strides, (1, 1), pads) | params


ONNX = dict.fromkeys(("Conv", "QLinearConv", "ConvInteger"), _read_onnx)
ONNX_TRANSPOSED = {"ConvTranspose": _read_onnx_transposed}
TFLITE = {
    "CONV_2D": partial(_read_tflite, "Conv2D"),
    "DEPTHWISE_CONV_2D": partial(_read_tflite, "DepthwiseConv2D"),
}
TFLITE_TRANSPOSED = {"TRANSPOSE_CONV": _read_tflite_transposed}
