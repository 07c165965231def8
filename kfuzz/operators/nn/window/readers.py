"""Reads a window's strides, dilations and pads from a layer of a model."""

import math
from collections.abc import Sequence
from typing import Any

from kfuzz.toolkit import LeftOut, OnnxNode, Params, Shape, TfliteNode

_AXES = (("d", "front", "back"), ("h", "top", "bottom"), ("w", "left", "right"))
_TFLITE_SAME = 0  # a value of the schema's Padding


def window_params(
    strides: Sequence[int], dilations: Sequence[int], pads: Sequence[tuple[int, int]]
) -> Params:
    if not 1 <= len(strides) <= len(_AXES):
        raise LeftOut("its window does not have one to three axes")
    params = {}
    along = zip(_AXES[-len(strides) :], strides, dilations, pads, strict=True)
    for (letter, first, last), stride, dilation, (before, after) in along:
        params[f"stride_{letter}"], params[f"dilation_{letter}"] = stride, dilation
        params[f"pad_{first}"], params[f"pad_{last}"] = before, after
    return params


def kernel_params(kernel: Sequence[int]) -> Params:
    along = zip(_AXES[-len(kernel) :], kernel, strict=True)
    return {f"kernel_{letter}": size for (letter, _, _), size in along}


def same_pads(size: int, kernel: int, stride: int, dilation: int) -> tuple[int, int]:
    """Return the pads that give `ceil(size / stride)` outputs, with any odd element at the end."""
    total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2


def onnx_window(node: OnnxNode, kernel: Shape) -> dict[str, Any]:
    sizes, (strides, dilations) = node.shape(0)[2:], onnx_steps(node, kernel)
    pads, mode = onnx_pads(node, len(kernel))
    if mode.startswith(b"SAME"):
        pads = list(map(same_pads, sizes, kernel, strides, dilations))
    if mode == b"SAME_LOWER":
        pads = [(after, before) for before, after in pads]
    return window_params(strides, dilations, pads)


def onnx_steps(node: OnnxNode, kernel: Shape) -> tuple[list[int], list[int]]:
    """Return the strides and the dilations of a window of this shape."""
    given, ones = node.attributes, [1] * len(kernel)
    if tuple(given.get("kernel_shape", kernel)) != kernel:
        raise LeftOut("its kernel_shape differs from that of its weights")
    return given.get("strides", ones), given.get("dilations", ones)


def onnx_pads(node: OnnxNode, rank: int) -> tuple[list[tuple[int, int]], bytes]:
    """Return the pads that a node gives for each axis, and its `auto_pad`."""
    flat = node.attributes.get("pads", [0] * 2 * rank)
    mode = node.attributes.get("auto_pad") or b"NOTSET"
    if mode not in (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"):
        raise LeftOut("its auto_pad is unknown")
    if mode == b"VALID" and any(flat):
        raise LeftOut("it has pads, though its auto_pad is VALID")
    return list(zip(flat[:rank], flat[rank:], strict=True)), mode


def tflite_window(node: TfliteNode, image: Shape, kernel: Shape) -> dict[str, Any]:
    given, letters = node.attributes, "dhw"[-len(kernel) :]
    strides = [given[f"stride_{letter}"] for letter in letters]
    dilations = [given.get(f"dilation_{letter}_factor", 1) for letter in letters]
    pads = [(0, 0)] * len(kernel)
    if given["padding"] == _TFLITE_SAME:
        pads = list(map(same_pads, image[2:], kernel, strides, dilations))
    return window_params(strides, dilations, pads)
