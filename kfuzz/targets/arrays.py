"""Guard bytes and poison for a Python kernel's arrays, which compiled code can overrun."""

import ctypes
import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.views import DENSE, Placement, placement

GUARD = 64  # bytes on each side
ALIGNED = 64  # bytes, enough for the widest vector loads


class OutOfMemory(UsageError):
    """kfuzz ran out of memory for its own copy of an array, which is not the kernel's bug."""


class Arrays:
    """The arrays of one call."""

    current: "Arrays | None" = None
    guards_empty = True

    def __init__(self, poison: int, tight: bool = False) -> None:
        """Prepare one call. If `tight` is set, inputs are aligned only to their element size."""
        self.poison, self.tight = poison, tight
        self.blocks: list[tuple[str, bytearray, int, int]] = []  # name, block, start, end
        self.with_gaps: list[tuple[str, Placement, Array]] = []

    def like(self, name: str, array: Array) -> Array:
        block, start = self._block(name, array.nbytes, 0)
        return np.ndarray(array.shape, array.dtype, block, start, array.strides)

    def copy(self, name: str, array: Array, view: str = DENSE) -> Array:
        place = placement(view, array.shape)
        offset = array.itemsize if self.tight else 0
        block, start = self._block(name, place.block_size * array.itemsize, offset)
        flat = np.frombuffer(block, array.dtype, place.block_size, start)
        if place.block_size > array.size:
            self.with_gaps.append((name, place, flat))
        copy = place.elements(flat)
        copy[...] = array
        return copy

    def _block(self, name: str, size: int, offset: int) -> tuple[bytearray, int]:
        """Allocate a guarded block, and return it with the index at which the array starts.

        The start is `offset` bytes past an aligned address.
        """
        try:
            block = bytearray([self.poison]) * (size + 2 * GUARD + ALIGNED)
        except MemoryError:
            raise OutOfMemory(f"out of memory: no room for {name} and its guards") from None
        start = GUARD + (offset - ctypes.addressof(ctypes.c_char.from_buffer(block))) % ALIGNED
        self.blocks.append((name, block, start, start + size))
        return block, start

    def check_guards(self) -> None:
        for name, place, flat in self.with_gaps:
            place.check_gaps(name, flat, self.poison)
        intact = bytes([self.poison]) * GUARD
        for name, block, start, end in self.blocks:
            if block[end : end + GUARD] != intact:
                raise Fault(f"wrote past the end of {name}", "overrun", name)
            if block[start - GUARD : start] != intact:
                raise Fault(f"wrote before the start of {name}", "overrun", name)


def poison_empty_arrays() -> None:
    """Make `np.empty` and `np.empty_like` return poisoned arrays. Call it in the guarded child.

    An empty array often still holds an earlier call's correct result, so without poison a kernel
    that fails to fill one would pass or fail at random.
    """
    if "numba" not in sys.modules:  # Numba cannot compile calls to the replacements
        for name in ("empty", "empty_like"):
            setattr(np, name, _wrap_with_poison(getattr(np, name)))


def _wrap_with_poison(make: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(make)
    def make_poisoned(*args: Any, **kwargs: Any) -> Array:
        array = make(*args, **kwargs)
        arrays = Arrays.current
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        plain = type(array) is np.ndarray and not array.dtype.hasobject
        if arrays is None or caller in ("numpy", "kfuzz") or not plain:
            return array
        if arrays.guards_empty:
            return arrays.like(f"an array from np.{make.__name__}", array)
        array.ravel("K").view(np.uint8)[:] = arrays.poison
        return array

    return make_poisoned
