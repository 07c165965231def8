"""What a built-in kernel has beside its declaration: model readers, and starters.

A *reader* turns a node of a model into a layer for `--model`. A *starter* is the code that
`kfuzz init` writes, with a plain implementation that stands in for the user's kernel.
"""

import importlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.model_nodes import OnnxNode, Operation, TfliteNode

TEMPLATE_FOLDER = Path(__file__).parent
FLOAT32_ONLY = "dtype == float32"
RAW_INT8_SUMS = "dtype == int8 and out_dtype == int32"
# The tensor and the values that the RTL template of any 2D window reads.
RTL_IMAGE = {"x": "batch * channels * height * width"}
RTL_WINDOW = (
    *("batch", "channels", "height", "width", "out_h", "out_w", "kernel_h", "kernel_w"),
    *("stride_h", "stride_w", "dilation_h", "dilation_w", "pad_top", "pad_left"),
)


class CStarter(NamedTuple):
    """A plain loop in C."""

    template: str  # its path in TEMPLATE_FOLDER, without ".jinja"
    supports: Sequence[str] = (FLOAT32_ONLY,)  # the cases that the loop takes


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


PARTS: dict[str, Parts] = {}  # the module that declares a kernel adds its entry


def parts_of(kernel: str) -> Parts:
    if kernel in MODULE_OF:
        importlib.import_module(MODULE_OF[kernel])
    return PARTS.get(kernel, Parts())


def standard_parts() -> list[Parts]:
    """Return the parts of every `nn.*` kernel. Only those have model readers."""
    return [parts_of(kernel) for kernel in MODULE_OF if kernel.startswith("nn.")]
