"""The windows of the standard operators, over the real numbers, in float64."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import DTypeLike

from kfuzz.refs.window import Array, Axis, tap_axes, taps


def scatter2d(
    x: Array,
    weight: Array,
    window: Sequence[Axis],
    groups: int = 1,
    output_pad: tuple[int, int] = (0, 0),
) -> Array:
    """Transposed convolution as in ONNX: `weight` is [channels, filters / groups, kh, kw].

    Tap t of input i lands on output `i * stride + t * dilation - pad_before`. No inserted zero is
    ever multiplied, so the cost does not grow with the stride.
    """
    h, w = window
    batch, channels, height, width = x.shape
    images = x.astype(np.float64, copy=False).reshape(batch, groups, channels // groups, -1)
    filters = weight.astype(np.float64, copy=False).reshape(groups, channels // groups, -1)
    products = filters.transpose(0, 2, 1) @ images
    products = products.reshape(batch, -1, h.kernel, w.kernel, height, width)
    rows = _overlap_add(products.transpose(0, 1, 3, 5, 2, 4), h, output_pad[0])
    return _overlap_add(rows.transpose(0, 1, 4, 2, 3), w, output_pad[1])


def _overlap_add(parts: Array, axis: Axis, output_pad: int) -> Array:
    """Add each tap's products at their output positions: [..., tap, input] to [..., output]."""
    reach = (parts.shape[-1] - 1) * axis.stride + 1
    full = np.zeros((*parts.shape[:-2], reach + axis.span - 1 + output_pad))
    for tap in range(axis.kernel):
        start = tap * axis.dilation
        full[..., start : start + reach : axis.stride] += parts[..., tap, :]
    return full[..., axis.pad_before : full.shape[-1] - axis.pad_after]


def ceiled(window: Sequence[Axis], shape: tuple[int, ...]) -> tuple[Axis, ...]:
    """Return the window with end pads long enough for ceil mode's last, partial window.

    As in PyTorch and ONNX from opset 22, there is none if it would start in the end pad.
    """
    axes = []
    for axis, size in zip(window, shape[2:], strict=True):
        missing = -(axis.extent(size) - axis.span) % axis.stride
        starts_inside = axis.outputs(size) * axis.stride < axis.pad_before + size
        if starts_inside:
            axis = axis._replace(pad_after=axis.pad_after + missing)
        axes.append(axis)
    return tuple(axes)


def tap_counts(
    window: Sequence[Axis], shape: tuple[int, ...], ceil_mode: bool = False, with_pads: bool = False
) -> Array:
    """Return the divisor of each average: its window's elements in the image, or with the pads.

    In ceil mode, the part of the last window that lies beyond the pads is never counted.
    """
    counts = []
    extended = ceiled(window, shape) if ceil_mode else window
    for axis, extended_axis, size in zip(window, extended, shape[2:], strict=True):
        starts = np.arange(extended_axis.outputs(size)) * axis.stride - axis.pad_before
        places = starts[:, None] + np.arange(axis.kernel) * axis.dilation
        first, end = (-axis.pad_before, size + axis.pad_after) if with_pads else (0, size)
        counts.append(((first <= places) & (places < end)).sum(axis=1))
    every: Array = reduce(np.multiply.outer, counts)
    return every


def window_sums(x: Array, window: Sequence[Axis], dtype: DTypeLike = np.float64) -> Array:
    """Return the sum of each window, which an average pool divides by `tap_counts`."""
    sums: Array = taps(x, window, 0).sum(axis=tap_axes(window), dtype=dtype)
    return sums


def window_maxima(x: Array, window: Sequence[Axis]) -> Array:
    """Return the maximum of each window. Padding counts as minus infinity."""
    maxima: Array = taps(x.astype(np.float64), window, -np.inf).max(axis=tap_axes(window))
    return maxima
