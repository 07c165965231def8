"""Memory that the host and the PEs share. An access outside a live buffer is a fault."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault

POISON = 0x64  # fills unwritten memory; as float16 it is 1124, an unlikely correct output
# Buffers are this far apart, so that an address past the end of one still identifies it.
_SPACING = 2**40


@dataclass
class _Buffer:
    name: str
    data: Array
    freed: bool = False


class Memory:
    def __init__(self) -> None:
        self._buffers: list[_Buffer] = []

    def allocate(self, name: str, size: int, *, zeroed: bool = False) -> int:
        """Allocate `size` bytes and return their address.

        `name` becomes the site of faults in this buffer, so it must contain no numbers.
        """
        if size < 0:
            raise Fault(f"{name} is allocated with {size} bytes", "out-of-bounds", name)
        data = np.empty(size, np.uint8)
        data.fill(0 if zeroed else POISON)
        self._buffers.append(_Buffer(name, data))
        return len(self._buffers) * _SPACING

    def place(self, name: str, array: Array, spare: int = 0) -> int:
        """Allocate a copy of `array` followed by `spare` zero bytes, and return its address."""
        address = self.allocate(name, array.nbytes + spare, zeroed=True)
        self.write(address, array)
        return address

    def free(self, address: int) -> None:
        self._buffer(address).freed = True

    def view(self, address: int, dtype: npt.DTypeLike, count: int) -> Array:
        """Return a writable view of `count` elements. An invalid access raises `Fault`."""
        buffer, start = self._buffer(address), address % _SPACING
        end = start + count * np.dtype(dtype).itemsize
        if buffer.freed:
            raise Fault(f"{buffer.name} is used after it was freed", "use-after-free", buffer.name)
        if not start <= end <= len(buffer.data):
            reason = (
                f"bytes {start} to {end} of {buffer.name} are used, but it has {len(buffer.data)}"
            )
            raise Fault(reason, "out-of-bounds", buffer.name)
        return buffer.data[start:end].view(dtype)

    def write(self, address: int, array: Array) -> None:
        self.view(address, array.dtype, array.size).reshape(array.shape)[...] = array

    def size(self, address: int) -> int:
        return len(self._buffer(address).data)

    def _buffer(self, address: int) -> _Buffer:
        if not 1 <= address // _SPACING <= len(self._buffers):
            raise Fault(f"address {address:#x} is in no buffer", "out-of-bounds", "no buffer")
        return self._buffers[address // _SPACING - 1]


def up(n: int, multiple: int) -> int:
    """Round `n` up to a multiple. The defect descriptions use the same notation."""
    return -(-n // multiple) * multiple


class Image(NamedTuple):
    """The address and layout of an image in HWC order. Pitches are in elements."""

    address: int
    height: int
    width: int
    channels: int
    row_pitch: int
    pixel_pitch: int
    dtype: type = np.float16

    @classmethod
    def with_padded_rows(
        cls, address: int, height: int, width: int, channels: int, dtype: type = np.float16
    ) -> "Image":
        """Return an image in the layout of KD and V1, which pad each row to 16 elements."""
        return cls(address, height, width, channels, up(width * channels, 16), channels, dtype)

    @property
    def nbytes(self) -> int:
        return self.height * self.row_pitch * np.dtype(self.dtype).itemsize

    def rows(self, memory: Memory) -> Array:
        """Return a view of shape [height, row_pitch], which includes the padding."""
        if min(self.height, self.width, self.channels) < 1:
            shape = f"{self.channels}x{self.height}x{self.width}"
            raise Fault(f"a job has an image of {shape}", "invalid-job", "empty image")
        if self.row_pitch < self.width * self.pixel_pitch or self.pixel_pitch < self.channels:
            raise Fault("a job's pitch is less than what it holds", "invalid-job", "pitch")
        return memory.view(self.address, self.dtype, self.height * self.row_pitch).reshape(
            self.height, self.row_pitch
        )

    def pixels(self, memory: Memory) -> Array:
        """Return a writable view of shape [height, width, channels]."""
        used = self.rows(memory)[:, : self.width * self.pixel_pitch]
        return used.reshape(self.height, self.width, self.pixel_pitch)[:, :, : self.channels]

    def store(self, memory: Memory, pixels: Array) -> None:
        """Write `pixels`, of shape [height, width, channels], and zero all the padding."""
        self.rows(memory)[...] = 0
        self.pixels(memory)[...] = pixels

    def nchw(self, memory: Memory) -> Array:
        return self.pixels(memory).transpose(2, 0, 1)[None].copy()
