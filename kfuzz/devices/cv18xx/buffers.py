"""The named buffers of global memory, which know what may be done to each of their bytes."""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError
from kfuzz.devices.cv18xx.tensors import POISON, Format, Global, Quad, aligned

_POISON = bytes([POISON])


class _Buffer(NamedTuple):
    start: int
    end: int
    written: bytearray | None  # of an output: a flag for each byte. An input has None


class GlobalMemory:
    def __init__(self) -> None:
        self.data = bytearray()
        self._buffers: dict[str, _Buffer] = {}

    def add(self, name: str, shape: Quad, format: Format, contents: bytes | None) -> Global:
        """Add a dense tensor. Without `contents`, it is an output, and starts out poisoned."""
        if name in self._buffers:
            raise UsageError(f"there is already a buffer named {name}")
        start, size = len(self.data), math.prod(shape) * format.size
        written = bytearray(size) if contents is None else None
        self._buffers[name] = _Buffer(start, start + size, written)
        self.data += (contents or b"").ljust(aligned(size), _POISON)
        _, c, h, w = shape
        row = w * format.size
        return Global(start, format, shape, (c * h * row, h * row, row), name)

    def check_load(self, source: Global) -> None:
        self._holding(source, "a load reads")

    def check_store(self, destination: Global) -> None:
        """Check a store, and record the bytes that it writes."""
        buffer, name = self._holding(destination, "a store writes"), destination.buffer
        if buffer.written is None:
            raise Fault(f"a store writes to the input {name}", "modified-input", name)
        if 0 not in destination.shape:
            _flags(buffer, destination)[...] = 1

    def read(self, tensor: Global) -> Array:
        """Return a copy of a tensor, every element of which must have been written."""
        buffer, name = self._holding(tensor, "the host reads"), tensor.buffer
        if 0 in tensor.shape:
            return np.empty(tensor.shape, tensor.dtype)
        if buffer.written is not None and not (flags := _flags(buffer, tensor)).all():
            count = flags.size - np.count_nonzero(flags)
            first = np.argwhere(flags == 0)[0].tolist()
            reason = f"{count} of {flags.size} elements of {name} were never written, from {first}"
            raise Fault(reason, "unwritten", name)
        return tensor.array_in(self.data).copy().view(tensor.dtype)

    def _holding(self, tensor: Global, access: str) -> _Buffer:
        """Return the tensor's buffer, or raise the Fault of an overrun."""
        name = tensor.buffer
        if name not in self._buffers:
            raise UsageError(f"the buffer {name!r} belongs to another Tpu")
        buffer, (first, end) = self._buffers[name], tensor.reach()
        if 0 not in tensor.shape and (first < buffer.start or end > buffer.end):
            span = f"bytes {first - buffer.start} to {end - 1 - buffer.start} of {name}"
            raise Fault(f"{access} {span}, which has {buffer.end - buffer.start}", "overrun", name)
        return buffer


def _flags(buffer: _Buffer, tensor: Global) -> Array:
    assert buffer.written is not None
    return tensor._replace(address=tensor.address - buffer.start).array_in(buffer.written)
