"""Guards and poison for a Python kernel's arrays, which compiled code behind it can overrun."""

import functools
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault

GUARD = 64  # bytes on each side


class Arrays:
    """The arrays of one call."""

    current: "Arrays | None" = None
    guards_empty = True

    def __init__(self, poison: int) -> None:
        self.poison = poison
        self.blocks: list[tuple[str, bytearray]] = []
        self.left_empty = False  # whether the kernel asked for an array without values

    def like(self, name: str, array: Array) -> Array:
        block = bytearray([self.poison]) * (array.nbytes + 2 * GUARD)
        self.blocks.append((name, block))
        return np.ndarray(array.shape, array.dtype, block, GUARD, array.strides)

    def copy(self, name: str, array: Array) -> Array:
        copy = self.like(name, np.ascontiguousarray(array))
        copy[...] = array
        return copy

    def check_guards(self) -> None:
        intact = bytes([self.poison]) * GUARD
        for name, block in self.blocks:
            for side, guard in (
                ("past the end", block[-GUARD:]),
                ("before the start", block[:GUARD]),
            ):
                if guard != intact:
                    raise Fault(f"wrote {side} of {name}", "overrun", name)


def poison_empty_arrays() -> None:
    """In the guarded child. What `np.empty` leaves in an array is chance, and often an earlier
    call's right answer, so a kernel that fails to fill one would pass or fail at random."""
    if "numba" not in sys.modules:  # which would no longer know these functions
        for name in ("empty", "empty_like"):
            setattr(np, name, _poisoning(getattr(np, name)))


def _poisoning(make: Callable[..., Array]) -> Callable[..., Array]:
    @functools.wraps(make)
    def made(*args: Any, **kwargs: Any) -> Array:
        array, arrays = make(*args, **kwargs), Arrays.current
        caller = sys._getframe(1).f_globals.get("__name__", "").partition(".")[0]
        plain = type(array) is np.ndarray and not array.dtype.hasobject
        if arrays is None or caller in ("numpy", "kfuzz") or not plain:
            return array
        arrays.left_empty = True
        if arrays.guards_empty:
            return arrays.like(f"an array from np.{make.__name__}", array)
        array.ravel("K").view(np.uint8)[:] = arrays.poison
        return array

    return made
