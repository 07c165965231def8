"""Reads a window's strides, dilations and pads from a layer of a model."""

import math
from collections.abc import Sequence
from typing import Any

from kfuzz.toolkit import LeftOut, OnnxNode, Params, Shape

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
    given, sizes, rank = node.attributes, node.shape(0)[2:], len(kernel)
    strides, dilations = (given.get(name, [1] * rank) for name in ("strides", "dilations"))
    flat, mode = given.get("pads", [0] * 2 * rank), given.get("auto_pad", b"NOTSET")
    pads = list(zip(flat[:rank], flat[rank:], strict=True))
    if mode.startswith(b"SAME"):
        pads = list(map(same_pads, sizes, kernel, strides, dilations))
    if mode == b"SAME_LOWER":
        pads = [(after, before) for before, after in pads]
    return window_params(strides, dilations, pads)


def tflite_window(options: Any, image: Shape, kernel: Shape) -> dict[str, Any]:
    strides, dilations = (options.StrideH(), options.StrideW()), (1, 1)
    if hasattr(options, "DilationHFactor"):
        dilations = options.DilationHFactor(), options.DilationWFactor()
    pads = [(0, 0)] * 2
    if options.Padding() == _TFLITE_SAME:
        pads = list(map(same_pads, image[2:], kernel, strides, dilations))
    return window_params(strides, dilations, pads)
