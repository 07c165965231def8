"""Descriptors of the tensors in the device's global and local memory."""

from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError
from kfuzz.devices.cv18xx.chips import ALIGNMENT, LANE_BYTES

# The byte that fills unwritten memory. It reads as 100 in int8 and 1.7e22 in bf16. A NaN would be
# a worse choice, since the device turns it into 0x7F7F, which many correct outputs equal.
POISON = 0x64

Quad: TypeAlias = tuple[int, int, int, int]  # in n, c, h, w order
Indices: TypeAlias = range | None  # along one axis. None stands for the whole axis


@dataclass(frozen=True, eq=False)
class Format:
    size: int  # bytes per element
    dtype: np.dtype[Any]  # the element type on the host
    stored: np.dtype[Any]  # the element type on the device, where a bf16 is a uint16


INT8 = Format(1, np.dtype(np.int8), np.dtype(np.int8))
UINT8 = Format(1, np.dtype(np.uint8), np.dtype(np.uint8))
BF16 = Format(2, np.dtype(ml_dtypes.bfloat16), np.dtype(np.uint16))
FORMATS = {format.dtype: format for format in (INT8, UINT8, BF16)}


def format_of(dtype: npt.DTypeLike) -> Format:
    try:
        return FORMATS[np.dtype(dtype)]
    except (KeyError, TypeError):
        name = getattr(dtype, "__name__", dtype)
        raise UsageError(
            f"the chip's tensors are int8, uint8 or bfloat16, not {name}. "
            "Split wider numbers with kfuzz.cv18xx.planes."
        ) from None


class Global(NamedTuple):
    """A tensor in global memory. Strides are in bytes, and a row is always dense."""

    address: int
    format: Format
    shape: Quad
    stride: tuple[int, int, int]
    buffer: str = ""  # the name of the buffer that it must lie in

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    def part(
        self, *, n: Indices = None, c: Indices = None, h: Indices = None, w: Indices = None
    ) -> "Global":
        """Return these indices of each axis. Like pointer arithmetic, this checks no bounds."""
        start, shape = _box(self.shape, (n, c, h, w))
        steps = (*self.stride, self.format.size)
        offset = sum(index * step for index, step in zip(start, steps, strict=True))
        return self._replace(address=self.address + offset, shape=shape)

    def view(self, shape: Quad, stride: tuple[int, int, int], offset: int = 0) -> "Global":
        """Return another tensor in the same buffer, which starts `offset` bytes after this one."""
        return Global(self.address + offset, self.format, shape, stride, self.buffer)

    def array_in(self, memory: bytearray) -> Array:
        """Return a writable view of the tensor's elements in global memory."""
        strides = (*self.stride, self.format.size)
        return np.ndarray(self.shape, self.format.stored, memory, self.address, strides)

    def reach(self) -> tuple[int, int]:
        """Return the address of the tensor's first byte, and the one just past its last."""
        spans = [(size - 1) * step for size, step in zip(self.shape, self.stride, strict=False)]
        first = self.address + sum(span for span in spans if span < 0)
        end = self.address + sum(span for span in spans if span > 0)
        return first, end + self.shape[3] * self.format.size


class Local(NamedTuple):
    """A tensor in local memory, with channel i in lane `(lane + i) % lanes`.

    Strides are in bytes within a lane, so the c stride applies each time the lane number wraps.
    A matrix has the shape (rows, c, 1, w): each row is cut into c pieces of w columns.
    """

    offset: int
    format: Format
    shape: Quad
    stride: Quad
    lane: int = 0
    columns: int = 0  # of a matrix, whose last piece may be short. It is 0 for any other tensor

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.format.dtype

    @property
    def address(self) -> int:
        return self.lane * LANE_BYTES + self.offset

    def part(self, *, n: Indices = None, h: Indices = None, w: Indices = None) -> "Local":
        """Return these indices of every channel. Like pointer arithmetic, this checks no bounds."""
        start, shape = _box(self.shape, (n, None, h, w))
        offset = sum(index * step for index, step in zip(start, self.stride, strict=True))
        return self._replace(offset=self.offset + offset, shape=shape)

    def end(self, lanes: int) -> int:
        """Return the offset just past the tensor's last byte in any lane."""
        (n, c, h, w), (step_n, step_c, step_h, step_w) = self.shape, self.stride
        rounds = (self.lane + c - 1) // lanes
        last = (n - 1) * step_n + rounds * step_c + (h - 1) * step_h + (w - 1) * step_w
        return self.offset + last + self.format.size


def _box(shape: Quad, wanted: tuple[Indices, ...]) -> tuple[list[int], Quad]:
    """Return the first index and the length along each axis."""
    if not all(each is None or (type(each) is range and each.step == 1) for each in wanted):
        raise UsageError("part takes a range with a step of 1 for each axis, as in h=range(2, 5)")
    axes = [range(n) if each is None else each for n, each in zip(shape, wanted, strict=True)]
    n, c, h, w = map(len, axes)
    return [axis.start for axis in axes], (n, c, h, w)


def aligned(size: int) -> int:
    return -(-size // ALIGNMENT) * ALIGNMENT


def local_strides(shape: Quad, format: Format, lanes: int, *, align: bool = True) -> Quad:
    _, c, h, w = shape
    row = w * format.size
    channel = aligned(h * row) if align else h * row
    return channel * -(-c // lanes), channel, row, format.size


def matrix_shape(rows: int, columns: int, format: Format, lanes: int) -> Quad:
    """Return the shape that the vendor's library gives a matrix: at most one piece in each lane."""
    vector = ALIGNMENT // format.size
    width = vector * -(-columns // (vector * lanes)) if columns >= vector else columns
    return rows, -(-columns // max(width, 1)), 1, width
