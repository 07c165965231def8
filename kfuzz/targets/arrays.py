"""Guards and poison for a Python kernel's arrays, which compiled code behind it can overrun."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.views import DENSE, Placement, placement

GUARD = 64  # bytes on each side


class OutOfMemory(UsageError):
    """kfuzz's own copy of an array did not fit, which is no fault of the kernel."""


class Arrays:
    """The arrays of one call."""

    current: "Arrays | None" = None
    guards_empty = True

    def __init__(self, poison: int) -> None:
        self.poison = poison
        self.blocks: list[tuple[str, bytearray]] = []
        self.with_gaps: list[tuple[str, Placement, Array]] = []
        self.left_empty = False  # whether the kernel asked for an array without values

    def like(self, name: str, array: Array) -> Array:
        block = self._block(name, array.nbytes)
        return np.ndarray(array.shape, array.dtype, block, GUARD, array.strides)

    def copy(self, name: str, array: Array, view: str = DENSE) -> Array:
        place = placement(view, array.shape)
        block = self._block(name, place.block_size * array.itemsize)
        flat = np.frombuffer(block, array.dtype, place.block_size, GUARD)
        if place.block_size > array.size:
            self.with_gaps.append((name, place, flat))
        copy = place.elements(flat)
        copy[...] = array
        return copy

    def _block(self, name: str, size: int) -> bytearray:
        try:
            block = bytearray([self.poison]) * (size + 2 * GUARD)
        except MemoryError:
            raise OutOfMemory(f"out of memory: no room for {name} and its guards") from None
        self.blocks.append((name, block))
        return block

    def check_guards(self) -> None:
        for name, place, flat in self.with_gaps:
            place.check_gaps(name, flat, self.poison)
        intact = bytes([self.poison]) * GUARD
        for name, block in self.blocks:
            if block[-GUARD:] != intact:
                raise Fault(f"wrote past the end of {name}", "overrun", name)
            if block[:GUARD] != intact:
                raise Fault(f"wrote before the start of {name}", "overrun", name)


def poison_empty_arrays() -> None:
    """Makes `np.empty` and `np.empty_like` return poisoned arrays. Call it in the guarded child.

    An empty array often still holds an earlier call's right answer, so without poison a kernel
    that fails to fill one would pass or fail at random.
    """
    if "numba" not in sys.modules:  # Numba cannot compile calls to the replacements
        for name in ("empty", "empty_like"):
            setattr(np, name, _poisoning(getattr(np, name)))


def _poisoning(make: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(make)
    def make_poisoned(*args: Any, **kwargs: Any) -> Array:
        array = make(*args, **kwargs)
        arrays = Arrays.current
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        plain = type(array) is np.ndarray and not array.dtype.hasobject
        if arrays is None or caller in ("numpy", "kfuzz") or not plain:
            return array
        arrays.left_empty = True
        if arrays.guards_empty:
            return arrays.like(f"an array from np.{make.__name__}", array)
        array.ravel("K").view(np.uint8)[:] = arrays.poison
        return array

    return make_poisoned
