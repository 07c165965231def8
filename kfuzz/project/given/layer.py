"""A layer as a file gives it, in kfuzz's names."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from kfuzz.core.case import Params
from kfuzz.core.casefile import CaseRecord

Shape = tuple[int, ...]
_AXES = (("d", "front", "back"), ("h", "top", "bottom"), ("w", "left", "right"))
MAX_LAYERS = 100_000
MAX_BYTES = 2**31 - 1  # of a model's file, as its format allows no more


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: str = ""  # none, if it is left out
    shapes: dict[str, Shape] = field(default_factory=dict)  # of its inputs
    params: Params = field(default_factory=dict)
    dtype: str | None = None
    weight_dtype: str | None = None  # of its second input, which counts only in a product
    record: CaseRecord | None = None  # for a whole case, with its data
    left_out: str = ""  # the reason


class LeftOut(Exception):
    """A layer that no kernel stands for."""


Operation = tuple[str, dict[str, Shape], dict[str, Any]]  # a kernel, its shapes and its parameters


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
    """Those that give `size / stride` outputs, with an odd one at the end."""
    total = max((math.ceil(size / stride) - 1) * stride + (kernel - 1) * dilation + 1 - size, 0)
    return total // 2, total - total // 2
