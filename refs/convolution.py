"""Convolution and pooling over the real numbers, in float64. Images are NCHW."""

import math
from collections.abc import Sequence

import numpy as np

from kfuzz.refs.window import Array, Axis, Window, taps


def conv2d(x: Array, weight: Array, window: Window, groups: int = 1) -> Array:
    """Convolve `x` with `weight`: [filters, channels / groups, kernel_h, kernel_w]. Pads are 0."""
    return convolve(x, weight, window, groups)


def convolve(x: Array, weight: Array, window: Sequence[Axis], groups: int = 1) -> Array:
    """Convolve as `conv2d` does, along any number of axes."""
    view, rank = taps(x.astype(np.float64, copy=False), window, 0), len(window)
    batch, _, *outputs = view.shape[rank:]
    by_channel = view.transpose(rank, rank + 1, *range(rank), *range(rank + 2, view.ndim))
    patches = by_channel.reshape(batch, groups, -1, math.prod(outputs))
    filters = weight.astype(np.float64, copy=False).reshape(groups, len(weight) // groups, -1)
    y: Array = (filters @ patches).reshape(batch, len(weight), *outputs)
    return y


def conv_transpose2d(x: Array, weight: Array, window: Window) -> Array:
    """Return the transposed convolution of `x`. Each pad of `window` crops the output.

    It adds `weight[o, c, r, q] * x[c, i, j]` to the output at `(i, j) * stride - pad + (r, q)`.
    That is a convolution with the flipped kernel, over an image with `stride - 1` zeros inserted.
    """
    axes, crops = [], []
    for axis in window:
        before, after = axis.span - 1 - axis.pad_before, axis.span - 1 - axis.pad_after
        pads = max(before, 0), max(after, 0)
        axes.append(Axis(axis.kernel, 1, axis.dilation, *pads, ins=axis.stride - 1))
        # A pad that comes out negative is applied by cropping the result.
        start = max(-before, 0)
        stop = after if after < 0 else None
        crops.append(slice(start, stop))
    return conv2d(x, weight[:, :, ::-1, ::-1], Window(*axes))[:, :, crops[0], crops[1]]


def avg_pool2d(x: Array, window: Window) -> Array:
    """Return each window's mean. Padding counts as zeros, so all have the same divisor."""
    y: Array = taps(x.astype(np.float64, copy=False), window, 0).mean(axis=(0, 1))
    return y


def max_pool2d(x: Array, window: Window) -> Array:
    """Return each window's maximum. Padding counts as minus infinity."""
    y: Array = taps(x.astype(np.float64, copy=False), window, -np.inf).max(axis=(0, 1))
    return y


def fold_batch_norm(
    bias: Array, scale: Array, shift: Array, mean: Array, variance: Array, epsilon: float
) -> tuple[Array, Array]:
    """Return the scale and bias that are equivalent to a batch norm after a convolution."""
    factor = scale / np.sqrt(variance + epsilon)
    return factor, shift + (bias - mean) * factor
