"""A layer read from a model or a case file, with kfuzz's names for its parameters."""

from dataclasses import dataclass, field
from typing import NamedTuple

from kfuzz.core.case import Params
from kfuzz.core.casefile import CaseRecord
from kfuzz.operators.model_nodes import Shape


class Clamp(NamedTuple):
    """A fused activation of a quantised layer, as the output's codes."""

    zero_point: int
    low: int
    high: int


@dataclass(frozen=True)
class Layer:
    name: str
    kernel: str = ""  # none, if it is left out
    shapes: dict[str, Shape] = field(default_factory=dict)  # of its inputs
    params: Params = field(default_factory=dict)
    dtype: str | None = None
    weight_dtype: str | None = None  # of its second input, which counts only in a product
    output_dtype: str | None = None
    bias_dtype: str | None = None
    block_size: int | None = None  # the weights that share a scale, if they are scaled by block
    input_dtypes: dict[str, str] = field(default_factory=dict)  # those that a case file gives
    activation: str = "none"  # the fused one
    clamp: Clamp | None = None
    remarks: tuple[str, ...] = ()  # how its reader's version differs from it
    record: CaseRecord | None = None  # for a whole case, with its data
    left_out: str = ""  # the reason
    multiply_adds: int | None = 0  # None if they cannot be counted
    read_by: tuple[str, ...] = ()  # the kernels that have a reader for its operator


@dataclass(frozen=True)
class Network:
    """The layers of a file."""

    layers: list[Layer]
    notes: list[str] = field(default_factory=list)  # on what was assumed in reading it
