"""Reads the convolutions of ONNX and TensorFlow Lite models."""

from collections.abc import Sequence
from functools import partial

from kfuzz.operators.nn.window.readers import (
    onnx_pads,
    onnx_steps,
    onnx_window,
    tflite_window,
    window_params,
)
from kfuzz.toolkit import LeftOut, OnnxNode, Operation, Params, TfliteNode


def _read_onnx(node: OnnxNode) -> Operation:
    kernel = node.shape(1)[2:]
    params = onnx_window(node, kernel) | {"groups": node.attributes.get("group", 1)}
    return f"nn.conv{len(kernel)}d", node.operands("x", "weight", "bias"), params


def _read_onnx_transposed(node: OnnxNode) -> Operation:
    shapes, given = node.operands("x", "weight", "bias"), node.attributes
    sizes, kernel = shapes["x"][2:], shapes["weight"][2:]
    if len(kernel) > 2:
        raise LeftOut("a transposed convolution may have at most two axes")
    (strides, dilations), (pads, mode) = onnx_steps(node, kernel), onnx_pads(node, len(kernel))
    output_pads = given.get("output_padding", [0] * len(kernel))
    if "output_shape" in given or mode.startswith(b"SAME"):
        same = [size * stride for size, stride in zip(sizes, strides, strict=True)]
        outputs = given.get("output_shape", same)[-len(kernel) :]
        along = zip(sizes, strides, kernel, dilations, output_pads, outputs, strict=True)
        spare = [(n - 1) * s + (k - 1) * d + 1 + extra - out for n, s, k, d, extra, out in along]
        pads = _halves(spare)
        if mode != b"SAME_UPPER":
            pads = [(after, before) for before, after in pads]
        output_pads = [pad + max(-n, 0) for pad, n in zip(output_pads, spare, strict=True)]
    if len(kernel) == 1:
        node.remark("as an image of one row")
        shapes |= {name: (*shapes[name][:2], 1, shapes[name][2]) for name in ("x", "weight")}
        strides, dilations = [1, *strides], [1, *dilations]
        pads, output_pads = [(0, 0), *pads], [0, *output_pads]
    params = window_params(strides, dilations, pads) | _output_pads(output_pads)
    return "nn.conv_transpose2d", shapes, params | {"groups": given.get("group", 1)}


def _halves(totals: Sequence[int]) -> list[tuple[int, int]]:
    """Split each positive total into two pads, with any odd element at the end."""
    return [(n // 2, n - n // 2) if n > 0 else (0, 0) for n in totals]


def _output_pads(pads: Sequence[int]) -> Params:
    return dict(zip(("output_pad_h", "output_pad_w"), pads, strict=True))


def _read_tflite(is_depthwise: bool, node: TfliteNode) -> Operation:
    node.ignore("depth_multiplier", "quantized_bias_type")  # the tensors show both
    x, weight = node.image(0), node.image(1)
    if is_depthwise:
        weight = (weight[1], 1, *weight[2:])
    shapes = {"x": x, "weight": weight} | ({"bias": node.shape(2)} if node.has(2) else {})
    params = tflite_window(node, x, weight[2:]) | {"groups": x[1] // weight[1]}
    return "nn.conv2d", shapes, params


def _read_tflite_transposed(node: TfliteNode) -> Operation:
    node.ignore(0, "quantized_bias_type", "padding")  # the output's shape decides the pads
    x, (filters, channels, *kernel) = node.image(2), node.image(1)
    strides = node.attributes["stride_h"], node.attributes["stride_w"]
    along = zip(x[2:], strides, kernel, node.output_shape()[1:3], strict=True)
    spare = [(size - 1) * stride + length - out for size, stride, length, out in along]
    shapes = {"x": x, "weight": (channels, filters, *kernel)}
    shapes |= {"bias": node.shape(3)} if node.has(3) else {}
    params = window_params(strides, (1, 1), _halves(spare))
    return "nn.conv_transpose2d", shapes, params | _output_pads([max(-n, 0) for n in spare])


ONNX = dict.fromkeys(("Conv", "QLinearConv", "ConvInteger"), _read_onnx)
ONNX_TRANSPOSED = {"ConvTranspose": _read_onnx_transposed}
TFLITE = {
    "CONV_2D": partial(_read_tflite, False),
    "DEPTHWISE_CONV_2D": partial(_read_tflite, True),
}
TFLITE_TRANSPOSED = {"TRANSPOSE_CONV": _read_tflite_transposed}
