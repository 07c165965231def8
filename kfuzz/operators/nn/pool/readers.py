"""Reads the pools of ONNX and TensorFlow Lite models."""

from functools import partial

from kfuzz.operators.nn.window.readers import kernel_params, onnx_window, tflite_window
from kfuzz.toolkit import OnnxNode, Operation, TfliteNode


def _read_onnx(kind: str, node: OnnxNode) -> Operation:
    kernel = tuple(node.attributes.get("kernel_shape", node.shape(0)[2:]))
    params = onnx_window(node, kernel) | kernel_params(kernel)
    params["ceil_mode"] = bool(node.attributes.get("ceil_mode"))
    if kind == "avg":
        params["count_include_pad"] = bool(node.attributes.get("count_include_pad"))
    return f"nn.{kind}_pool{len(kernel)}d", {"x": node.shape(0)}, params


def _read_tflite(kind: str, node: TfliteNode) -> Operation:
    options, x = node.options("Pool2D"), node.image(0)
    kernel = options.FilterHeight(), options.FilterWidth()
    params = tflite_window(options, x, kernel) | kernel_params(kernel) | {"ceil_mode": False}
    params |= {"count_include_pad": False} if kind == "avg" else {}
    return f"nn.{kind}_pool2d", {"x": x}, params


ONNX_AVERAGE = dict.fromkeys(("AveragePool", "GlobalAveragePool"), partial(_read_onnx, "avg"))
ONNX_MAXIMUM = dict.fromkeys(("MaxPool", "GlobalMaxPool"), partial(_read_onnx, "max"))
TFLITE_AVERAGE = {"AVERAGE_POOL_2D": partial(_read_tflite, "avg")}
TFLITE_MAXIMUM = {"MAX_POOL_2D": partial(_read_tflite, "max")}
