"""Local memory: a run of bytes in each lane, reached only through descriptors."""

from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.devices.cv18xx.commands import POISON, Local


class LocalMemory:
    def __init__(self, lanes: int, size: int) -> None:
        """Only the first `size` bytes of each lane exist, since poisoning whole lanes is slow."""
        self._lanes, self._size = lanes, size
        self._bytes = bytearray([POISON]) * (lanes * size)

    def read(self, tensor: Local) -> Array:
        view, channels = self._locate(tensor)
        values: Array = view[channels]
        return values

    def write(self, tensor: Local, values: Array) -> None:
        view, channels = self._locate(tensor)
        view[channels] = values

    def _locate(self, tensor: Local) -> tuple[Array, tuple[Any, ...]]:
        """A view by (n, round, lane, h, w), and the index that picks out the channels."""
        (n, c, h, w), (step_n, step_c, step_h, step_w) = tensor.shape, tensor.stride
        first, last = tensor.lane, tensor.lane + c
        rounds = -(-last // self._lanes)
        shape = (n, rounds, self._lanes, h, w)
        strides = (step_n, step_c, self._size, step_h, step_w)
        view = np.ndarray(shape, tensor.format.stored, self._bytes, tensor.offset, strides)
        if rounds == 1:
            return view, (slice(None), 0, slice(first, last))
        return view, (slice(None), *np.divmod(np.arange(first, last), self._lanes))
