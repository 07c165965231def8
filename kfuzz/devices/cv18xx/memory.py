"""The device's local memory: a byte array for each lane, accessed through tensor descriptors."""

from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.devices.cv18xx.tensors import POISON, Local


class LocalMemory:
    def __init__(self, lanes: int, size: int) -> None:
        """Allocate only the first `size` bytes of each lane, since filling whole lanes is slow."""
        self._lanes, self._size = lanes, size
        self._bytes = bytearray([POISON]) * (lanes * size)

    def grown(self, lanes: int, size: int) -> "LocalMemory":
        """Return a memory with the same contents, and at least this many lanes and bytes."""
        larger = LocalMemory(max(lanes, self._lanes), max(size, self._size))
        larger._by_lane()[: self._lanes, : self._size] = self._by_lane()
        return larger

    def _by_lane(self) -> Array:
        return np.ndarray((self._lanes, self._size), np.uint8, self._bytes)

    def read(self, tensor: Local) -> Array:
        view, channels = self._locate(tensor)
        values: Array = view[channels]
        return values

    def write(self, tensor: Local, values: Array) -> None:
        view, channels = self._locate(tensor)
        view[channels] = values

    def read_matrix(self, matrix: Local) -> Array:
        return self.read(matrix).reshape(matrix.shape[0], -1)[:, : matrix.columns]

    def write_matrix(self, matrix: Local, values: Array) -> None:
        rows = self.read(matrix).reshape(matrix.shape[0], -1)
        rows[:, : matrix.columns] = values
        self.write(matrix, rows.reshape(matrix.shape))

    def _locate(self, tensor: Local) -> tuple[Array, tuple[Any, ...]]:
        """Return a view of shape (n, round, lane, h, w), and the index of the tensor's channels.

        Channels go to the lanes in turn, and a round is one pass over all the lanes.
        """
        (n, c, h, w), (step_n, step_c, step_h, step_w) = tensor.shape, tensor.stride
        first, last = tensor.lane, tensor.lane + c
        rounds = -(-last // self._lanes)
        shape = (n, rounds, self._lanes, h, w)
        strides = (step_n, step_c, self._size, step_h, step_w)
        view = np.ndarray(shape, tensor.format.stored, self._bytes, tensor.offset, strides)
        if rounds == 1:
            return view, (slice(None), 0, slice(first, last))
        return view, (slice(None), *np.divmod(np.arange(first, last), self._lanes))


def overlap(one: Local, other: Local, lanes: int) -> bool:
    """Return whether two tensors have a byte in common."""
    ends = one.end(lanes), other.end(lanes)
    if ends[0] <= other.offset or ends[1] <= one.offset:
        return False
    memory = LocalMemory(lanes, max(ends))
    memory.write(one, np.zeros((), one.format.stored))
    return 0 in memory.read(other).tobytes()
