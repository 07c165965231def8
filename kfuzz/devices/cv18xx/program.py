"""The host's state for one submission: the local and global allocators, and the command queue."""

import math

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Refusal
from kfuzz.devices.cv18xx.chips import LANE_BYTES
from kfuzz.devices.cv18xx.commands import (
    POISON,
    Command,
    Format,
    Global,
    Load,
    Local,
    Quad,
    Store,
    aligned,
    local_strides,
)

_POISON = bytes([POISON])


class LocalMemoryFull(Refusal):
    """Raised where the vendor's allocator would return NULL."""


class Program:
    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self.commands: list[Command] = []
        self.memory = bytearray()
        self._lane_used = 0

    def allocate(self, shape: Quad, format: Format, *, align: bool = True) -> Local:
        """Reserve the same byte range in every lane, even if the tensor has fewer channels."""
        stride = local_strides(shape, format, self.lanes, align=align)
        tensor = Local(self._lane_used, format, shape, stride)
        self._lane_used += aligned(shape[0] * stride[0])
        if self._lane_used > LANE_BYTES:
            raise LocalMemoryFull(
                f"local memory is full: a lane has {LANE_BYTES} bytes, "
                f"and at least {self._lane_used} are needed"
            )
        return tensor

    def free_local(self) -> None:
        self._lane_used = 0

    def place(self, data: bytes) -> int:
        """Put bytes in global memory, and return their address."""
        address = len(self.memory)
        self.memory += data.ljust(aligned(len(data)), _POISON)
        return address

    def load(self, array: Array, local: Local) -> None:
        self.commands.append(Load(_dense(self.place(array.tobytes()), local), local))

    def store(self, local: Local) -> Global:
        address = self.place(_POISON * (math.prod(local.shape) * local.format.size))
        destination = _dense(address, local)
        self.commands.append(Store(local, destination))
        return destination

    def read(self, tensor: Global) -> Array:
        """Return a copy of a tensor in global memory."""
        format = tensor.format
        strides = (*tensor.stride, format.size)
        view = np.ndarray(tensor.shape, format.stored, self.memory, tensor.address, strides)
        return view.copy().view(format.dtype)


def _dense(address: int, like: Local) -> Global:
    _, c, h, w = like.shape
    row = w * like.format.size
    return Global(address, like.format, like.shape, (c * h * row, h * row, row))
