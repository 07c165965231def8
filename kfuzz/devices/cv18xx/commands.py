"""The interface between the host and a device: commands, and the tensors that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Protocol, TypeAlias

import ml_dtypes
import numpy as np

from kfuzz.core.errors import Fault, Refusal
from kfuzz.devices.cv18xx.chips import ALIGNMENT, LANE_BYTES

# The byte that fills unwritten memory. It reads as 100 in int8 and 1.7e22 in bf16. A NaN would be
# a worse choice, since the device turns it into 0x7F7F, which many correct outputs equal.
POISON = 0x64

Quad: TypeAlias = tuple[int, int, int, int]  # in n, c, h, w order


@dataclass(frozen=True, eq=False)
class Format:
    size: int  # bytes per element
    dtype: np.dtype[Any]  # the element type on the host
    stored: np.dtype[Any]  # the element type on the device, where a bf16 is a uint16


INT8 = Format(1, np.dtype(np.int8), np.dtype(np.int8))
UINT8 = Format(1, np.dtype(np.uint8), np.dtype(np.uint8))
BF16 = Format(2, np.dtype(ml_dtypes.bfloat16), np.dtype(np.uint16))
FORMATS = {format.dtype: format for format in (INT8, UINT8, BF16)}


class Global(NamedTuple):
    """A tensor in global memory. Strides are in bytes, and a row is always dense."""

    address: int
    format: Format
    shape: Quad
    stride: tuple[int, int, int]


class Local(NamedTuple):
    """A tensor in local memory, with channel i in lane `(lane + i) % lanes`.

    Strides are in bytes within a lane, so the c stride applies each time the lane number wraps.
    """

    offset: int
    format: Format
    shape: Quad
    stride: Quad
    lane: int = 0

    @property
    def address(self) -> int:
        return self.lane * LANE_BYTES + self.offset

    def end(self, lanes: int) -> int:
        """Return the offset just past the tensor's last byte in any lane."""
        (n, c, h, w), (step_n, step_c, step_h, step_w) = self.shape, self.stride
        rounds = (self.lane + c - 1) // lanes
        return self.offset + (n - 1) * step_n + rounds * step_c + (h - 1) * step_h + w * step_w


class Axis(NamedTuple):
    """The window along one spatial axis."""

    kernel: int
    stride: int
    pad_before: int
    pad_after: int
    dilation: int
    ins: int
    ins_last: int

    def extent(self, size: int) -> int:
        """Return the length of an input of `size` elements after insertion and padding."""
        return size + (size - 1) * self.ins + self.ins_last + self.pad_before + self.pad_after

    def outputs(self, size: int) -> int:
        return (self.extent(size) - (self.kernel - 1) * self.dilation - 1) // self.stride + 1


class Unit(Enum):
    DEPTHWISE = "depthwise"
    AVERAGE = "average pool"
    MAX = "max pool"


class Load(NamedTuple):
    source: Global
    local: Local


class Store(NamedTuple):
    local: Local
    destination: Global


class Compute(NamedTuple):
    """A command that runs the depthwise, average pool or max pool unit on local memory."""

    unit: Unit
    y: Local  # the device does not check its height and width against the window
    x: Local
    rows: Axis
    columns: Axis
    fill: int  # ins_val for an 8-bit x, and ins_fp for a bf16 x
    weight: Local | None = None
    constant: int = 0  # used for every weight if `weight` is None: a byte, or a bf16's bits
    constant_signed: bool = False
    bias: Local | None = None
    rshift: int = 0
    relu: bool = False


Command: TypeAlias = Load | Store | Compute


def trace_fields(command: Command) -> dict[str, str | int]:
    """Return a command's name and fields for a trace, each as a number or a line of text."""
    name = command.unit.value if isinstance(command, Compute) else type(command).__name__.lower()
    fields: dict[str, str | int] = {"command": name}
    for field, value in command._asdict().items():
        if isinstance(value, Global | Local):
            tensor = f"{value.format.dtype}{list(value.shape)}"
            fields[field] = f"{tensor} at {value.address}, strides {list(value.stride)}"
        elif isinstance(value, Axis):
            fields[field] = ", ".join(f"{key} {number}" for key, number in value._asdict().items())
        elif isinstance(value, int):
            fields[field] = int(value)
    return fields


class Backend(Protocol):
    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        """Run the commands in order, updating `memory` in place. Local memory starts poisoned."""


class Rejected(Refusal):
    """A fixed device's refusal of an illegal command.

    `fault` is what the vendor's device raises for the same command.
    """

    def __init__(self, reason: str, fault: Fault | None = None) -> None:
        super().__init__(reason)
        self.fault = fault


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def local_strides(shape: Quad, format: Format, lanes: int, *, align: bool = True) -> Quad:
    _, c, h, w = shape
    row = w * format.size
    channel = aligned(h * row) if align else h * row
    return channel * -(-c // lanes), channel, row, format.size


def local_reach(commands: Sequence[Command], lanes: int) -> tuple[int, int]:
    """Return how many lanes the commands use, and how many bytes at the start of each lane."""
    tensors = [field for command in commands for field in command if type(field) is Local]
    widest = max(tensor.lane + tensor.shape[1] for tensor in tensors)
    return min(widest, lanes), aligned(max(tensor.end(lanes) for tensor in tensors))
