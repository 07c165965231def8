"""Sliding windows, in three steps: insert gaps, pad, and view."""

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
        """Where the input's own elements land."""
        return slice(self.pad_before, self.pad_before + size * (self.ins + 1), self.ins + 1)


class Window(NamedTuple):
    h: Axis = Axis()
    w: Axis = Axis()


def spread(x: Array, window: Window, fill: Any) -> Array:
    """NCHW `x` with its gaps inserted and its pads added, all holding `fill`."""
    n, c, height, width = x.shape
    shape = (n, c, window.h.extent(height), window.w.extent(width))
    if window.h.span > shape[2] or window.w.span > shape[3]:
        raise ValueError(f"{window} does not fit an input of {height}x{width}")
    if shape == x.shape:
        return np.ascontiguousarray(x)
    wide = np.empty(shape, x.dtype)
    wide.fill(fill)
    rows, columns = window.h.places(height), window.w.places(width)
    wide[:, :, rows, columns][:, :, :height, :width] = x
    return wide


def taps(x: Array, window: Window, fill: Any) -> Array:
    """A view of every window's elements: [kernel_h, kernel_w, n, c, out_h, out_w]."""
    h, w = window
    wide = spread(x, window, fill)
    step_n, step_c, step_h, step_w = wide.strides
    return np.ndarray(
        (h.kernel, w.kernel, *x.shape[:2], h.outputs(x.shape[2]), w.outputs(x.shape[3])),
        wide.dtype,
        wide,
        strides=(
            step_h * h.dilation,
            step_w * w.dilation,
            step_n,
            step_c,
            step_h * h.stride,
            step_w * w.stride,
        ),
    )
