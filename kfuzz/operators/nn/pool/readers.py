"""Reads the pools of ONNX and TensorFlow Lite models."""

import operator
from functools import partial

from kfuzz.operators.nn.window.readers import (
    kernel_params,
    onnx_pads,
    onnx_steps,
    onnx_window,
    tflite_window,
)
from kfuzz.toolkit import OnnxNode, Operation, Shape, TfliteNode


def _read_onnx(kind: str, node: OnnxNode) -> Operation:
    kernel = tuple(node.attributes.get("kernel_shape", node.shape(0)[2:]))
    params = onnx_window(node, kernel) | kernel_params(kernel)
    params["ceil_mode"] = bool(node.attributes.get("ceil_mode"))
    node.ignore("storage_order")  # of the second output, the indices
    if kind == "avg":
        params["count_include_pad"] = bool(node.attributes.get("count_include_pad"))
        # ONNX's own tests then count all of the last window, though ONNX Runtime does not.
        if params["count_include_pad"] and params["ceil_mode"] and _overhangs(node, kernel):
            params["count_overhang"] = True
    return f"nn.{kind}_pool{len(kernel)}d", {"x": node.shape(0)}, params


def _overhangs(node: OnnxNode, kernel: Shape) -> bool:
    """Return whether ceil mode adds a window that reaches beyond the pads."""
    (strides, dilations), (pads, mode) = onnx_steps(node, kernel), onnx_pads(node, len(kernel))
    along = zip(node.output_shape()[2:], strides, kernel, dilations, strict=True)
    ends = ((out - 1) * stride + (taps - 1) * gap + 1 for out, stride, taps, gap in along)
    extents = (size + sum(pair) for size, pair in zip(node.shape(0)[2:], pads, strict=True))
    return not mode.startswith(b"SAME") and any(map(operator.gt, ends, extents))


def _read_tflite(kind: str, node: TfliteNode) -> Operation:
    x, kernel = node.image(0), (node.attributes["filter_height"], node.attributes["filter_width"])
    params = tflite_window(node, x, kernel) | kernel_params(kernel) | {"ceil_mode": False}
    params |= {"count_include_pad": False} if kind == "avg" else {}
    return f"nn.{kind}_pool2d", {"x": x}, params


ONNX_AVERAGE = dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_read_onnx, "avg"))
ONNX_MAXIMUM = dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_read_onnx, "max"))
TFLITE_AVERAGE = {"AVERAGE_POOL_2D": partial(_read_tflite, "avg")}
TFLITE_MAXIMUM = {"MAX_POOL_2D": partial(_read_tflite, "max")}
