"""Sliding windows, in three steps: insert gaps, pad, and view."""

from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import numpy.typing as npt

Array: TypeAlias = npt.NDArray[Any]


class Axis(NamedTuple):
    """A window along one axis. Tap t of output o reads position `o * stride + t * dilation`."""

    kernel: int = 1
    stride: int = 1
    dilation: int = 1
    pad_before: int = 0
    pad_after: int = 0
    ins: int = 0  # fill elements between neighbours
    ins_last: int = 0  # fill elements after the last one

    @property
    def span(self) -> int:
        return (self.kernel - 1) * self.dilation + 1

    def extent(self, size: int) -> int:
        """The length of an input of `size` after insertion and padding."""
        return (size - 1) * (self.ins + 1) + 1 + self.ins_last + self.pad_before + self.pad_after

    def outputs(self, size: int) -> int:
        return (self.extent(size) - self.span) // self.stride + 1

    def places(self, size: int) -> slice:
        """Return the slice of the padded input that holds the original elements."""
        return slice(self.pad_before, self.pad_before + size * (self.ins + 1), self.ins + 1)


class Window(NamedTuple):
    h: Axis = Axis()
    w: Axis = Axis()


def spread(x: Array, window: Sequence[Axis], fill: Any) -> Array:
    """Return `x` after insertion and padding, with `fill` in the new elements.

    It has a batch axis, a channel axis, and then one for each of the window's.
    """
    sizes = x.shape[2:]
    extents = tuple(map(Axis.extent, window, sizes))
    if any(axis.span > extent for axis, extent in zip(window, extents, strict=True)):
        raise ValueError(f"{window} does not fit an input of {'x'.join(map(str, sizes))}")
    if extents == sizes:
        return np.ascontiguousarray(x)
    wide = np.empty((*x.shape[:2], *extents), x.dtype)
    wide.fill(fill)
    places = (slice(None), slice(None), *map(Axis.places, window, sizes))
    wide[places][tuple(map(slice, x.shape))] = x
    return wide


def taps(x: Array, window: Sequence[Axis], fill: Any) -> Array:
    """A view of every window's elements, as [kernel_h, kernel_w, n, c, out_h, out_w] in 2-D."""
    wide = spread(x, window, fill)
    steps = list(zip(window, wide.strides[2:], strict=True))
    return np.ndarray(
        (*(axis.kernel for axis in window), *x.shape[:2], *map(Axis.outputs, window, x.shape[2:])),
        wide.dtype,
        wide,
        strides=(
            *(step * axis.dilation for axis, step in steps),
            *wide.strides[:2],
            *(step * axis.stride for axis, step in steps),
        ),
    )


def tap_axes(window: Sequence[Axis]) -> tuple[int, ...]:
    """Return the axes of the view from `taps` that index the elements within one window."""
    return tuple(range(len(window)))
