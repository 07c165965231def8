"""The commands that a host sends to the device."""

from collections.abc import Iterator, Sequence
from enum import Enum
from typing import NamedTuple, Protocol, TypeAlias

from kfuzz.devices.cv18xx.tensors import Global, Local, aligned


class Axis(NamedTuple):
    """The window along one spatial axis."""

    kernel: int = 1
    stride: int = 1
    pad_before: int = 0
    pad_after: int = 0
    dilation: int = 1
    ins: int = 0
    ins_last: int = 0

    @property
    def span(self) -> int:
        """The distance from the window's first element to its last, plus 1."""
        return (self.kernel - 1) * self.dilation + 1

    def extent(self, size: int) -> int:
        """Return the length of an input of `size` elements after insertion and padding."""
        return size + (size - 1) * self.ins + self.ins_last + self.pad_before + self.pad_after

    def outputs(self, size: int) -> int:
        """Return the number of outputs for an input of `size` elements."""
        return (self.extent(size) - self.span) // self.stride + 1


class Unit(Enum):
    """What a command computes. Exported suites number these in order, so add new ones last."""

    DEPTHWISE = "depthwise"
    AVERAGE = "average pool"
    MAX = "max pool"
    MIN = "min pool"
    CONVOLUTION = "convolution"
    MATMUL = "matmul"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    MAC = "mac"
    MAXIMUM = "maximum"
    MINIMUM = "minimum"
    LOOKUP = "lookup"


WINDOW_UNITS = (Unit.DEPTHWISE, Unit.AVERAGE, Unit.MAX, Unit.MIN, Unit.CONVOLUTION)
ARITHMETIC_UNITS = (Unit.ADD, Unit.SUB, Unit.MUL, Unit.MAC, Unit.MAXIMUM, Unit.MINIMUM, Unit.LOOKUP)


class Load(NamedTuple):
    source: Global
    local: Local


class Store(NamedTuple):
    local: Local
    destination: Global


class Compute(NamedTuple):
    """A command that slides a window over an image: a convolution or a pool."""

    unit: Unit
    y: Local  # only a convolution checks its height and width against the window
    x: Local
    rows: Axis
    columns: Axis
    fill: int = 0  # ins_val for an 8-bit x, and ins_fp for a bf16 x
    weight: Local | None = None
    constant: int = 0  # used for every weight if `weight` is None: a byte, or a bf16's bits
    constant_signed: bool = False
    bias: Local | None = None
    rshift: int = 0
    relu: bool = False
    # In place of `bias` and `rshift`: each output channel's own bias, multiplier and shift.
    records: Local | None = None

    @property
    def is_pointwise(self) -> bool:
        """Whether each output depends only on the input element at the same place."""
        return self.unit is not Unit.CONVOLUTION and self.rows == self.columns == Axis()


class Matmul(NamedTuple):
    """A command that multiplies two matrices."""

    y: Local  # 16-bit results have twice the rows: all the low bytes, and then the high ones
    a: Local
    b: Local
    bias: Local | None = None
    rshift: int = 0
    relu: bool = False
    multiplier: int = 0  # if not 0, a fraction of 2**31 that scales the sum before the shift
    # A partial sum has 32 bits, which lie in the planes of y and of those that follow it.
    reads_partial: bool = False
    writes_partial: bool = False

    @property
    def unit(self) -> Unit:
        return Unit.MATMUL

    @property
    def partial_sums(self) -> Local:
        """The planes of the partial sums, as one matrix."""
        rows, pieces, _, width = self.y.shape
        return self.y._replace(shape=(rows * 4 // self.y.format.size, pieces, 1, width))


class Arithmetic(NamedTuple):
    """A command that combines two tensors element by element, or looks `a` up in the table `b`.

    A 16-bit integer is held in two tensors of bytes. The one without a suffix has the low bytes.
    """

    unit: Unit
    y: Local
    a: Local
    b: Local | None = None
    constant: int = 0  # used for every element if `b` is None: an integer, or a bf16's bits
    constant_signed: bool = False
    y_high: Local | None = None
    a_high: Local | None = None
    b_high: Local | None = None
    narrows: bool = False  # whether a mac, which reads 16 bits of y, writes only 8
    lshift: int = 0
    rshift: int = 0
    relu: bool = False
    multiplier: int = 0  # of a mul, as in `Matmul`


Computation: TypeAlias = Compute | Matmul | Arithmetic
Command: TypeAlias = Load | Store | Computation


class Backend(Protocol):
    def submit(self, commands: Sequence[Command], memory: bytearray) -> None:
        """Run the commands in order, updating the global `memory` in place."""


def name_of(command: Command) -> str:
    if isinstance(command, Load | Store):
        return type(command).__name__.lower()
    return command.unit.value


def trace_fields(command: Command) -> dict[str, str | int]:
    """Return a command's name and fields for a trace, each as a number or a line of text."""
    fields: dict[str, str | int] = {"command": name_of(command)}
    for field, value in command._asdict().items():
        if isinstance(value, Global | Local):
            tensor = f"{value.format.dtype}{list(value.shape)}"
            fields[field] = f"{tensor} at {value.address}, strides {list(value.stride)}"
        elif isinstance(value, Axis):
            fields[field] = ", ".join(f"{key} {number}" for key, number in value._asdict().items())
        elif isinstance(value, int):
            fields[field] = int(value)
    return fields


def accesses(command: Command) -> Iterator[tuple[Local, bool]]:
    """Yield each local tensor that a command touches, and whether it may write to it."""
    for field, value in zip(command._fields, command, strict=True):
        if type(value) is Local:
            yield value, field in ("y", "y_high") or type(command) is Load
    if isinstance(command, Matmul) and (command.reads_partial or command.writes_partial):
        yield command.partial_sums, True


def local_reach(commands: Sequence[Command], lanes: int) -> tuple[int, int]:
    """Return how many lanes the commands use, and how many bytes at the start of each lane."""
    tensors = [tensor for command in commands for tensor, _ in accesses(command)]
    widest = max(tensor.lane + tensor.shape[1] for tensor in tensors)
    return min(widest, lanes), aligned(max(tensor.end(lanes) for tensor in tensors))
