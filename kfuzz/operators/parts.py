"""An operator's optional model readers and starters.

A *reader* turns a node of a model into a layer for `--model`. A *starter* is the code that `kfuzz
init` writes, with a plain implementation that stands in for the user's kernel.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.model_nodes import OnnxNode, Operation, TfliteNode
from kfuzz.operators.registry import kernel_named

TEMPLATE_FOLDER = Path(__file__).parent
# The tensor and the values that the RTL template of any 2D window reads.
RTL_IMAGE = {"x": "batch * channels * height * width"}
RTL_WINDOW = (
    *("batch", "channels", "height", "width", "out_h", "out_w", "kernel_h", "kernel_w"),
    *("stride_h", "stride_w", "dilation_h", "dilation_w", "pad_top", "pad_left"),
)


class CStarter(NamedTuple):
    """The C code that `kfuzz init` writes for an operator: a plain loop."""

    template: str  # its path in TEMPLATE_FOLDER, without ".jinja"
    supports: Sequence[str] = ("dtype == float32",)  # the cases that the loop takes


class RtlStarter(NamedTuple):
    """A behavioural module in SystemVerilog.

    A job for it is a list of 32-bit words: the `values`, and then each element of the `tensors`.
    """

    template: str
    values: Sequence[str]
    tensors: Mapping[str, str]  # each with its number of elements
    supports: Sequence[str]


@dataclass(frozen=True, kw_only=True)
class Parts:
    """A kernel's readers, each under its operator's name in that format, and its starters."""

    onnx: Mapping[str, Callable[[OnnxNode], Operation]] = field(default_factory=dict)
    tflite: Mapping[str, Callable[[TfliteNode], Operation]] = field(default_factory=dict)
    c: CStarter | None = None
    rtl: RtlStarter | None = None


_PARTS: dict[str, Parts] = {}


def add_parts(kernel: str, parts: Parts) -> None:
    """Give a kernel that has been declared its model readers and starters."""
    _PARTS[kernel_named(kernel).name] = parts


def parts_of(kernel: str) -> Parts:
    if kernel in MODULE_OF:
        importlib.import_module(MODULE_OF[kernel])
    return _PARTS.get(kernel, Parts())


def parts_with_readers() -> dict[str, Parts]:
    """Return the `Parts` of the `nn.*` kernels, then the user's, whose readers take priority."""
    standard = {kernel: parts_of(kernel) for kernel in MODULE_OF if kernel.startswith("nn.")}
    return standard | {kernel: parts for kernel, parts in _PARTS.items() if kernel not in MODULE_OF}
