"""The arithmetic of the processing elements (PEs), which the three drivers share.

All of it is assumed, because the hardware is unpublished. Each driver's device model decodes a job
into the arguments of a function here, which writes the output image and returns its scale pair.
"""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq.image import Image
from kfuzz.devices.zynq.memory import Memory

# A wrong pad or stride can ask for terabytes of padding. The model faults past this many elements.
_MAX_PADDING = 2**28


class WindowAxis(NamedTuple):
    """A window along one axis, padded equally on both sides."""

    kernel: int
    stride: int
    pad: int
    dilation: int = 1

    def outputs(self, size: int) -> int:
        return (size + 2 * self.pad - self.dilation * (self.kernel - 1) - 1) // self.stride + 1


def check_field(name: str, value: int, bits: int) -> None:
    if not 0 <= value < 1 << bits:
        reason = f"a job's {name} is {value}, which is outside the field range of {bits} bits"
        raise Fault(reason, "invalid-job", "field range")


def window_axis(kernel: int, stride: int, pad: int, dilation: int = 1) -> WindowAxis:
    """Return the window that a job's fields describe, or fault if there is no such window."""
    if min(kernel, stride, dilation) < 1:
        reason = "a job has an empty window: its kernel size, stride or dilation is 0"
        raise Fault(reason, "invalid-job", "empty window")
    return WindowAxis(kernel, stride, pad, dilation)


def check_groups(groups: int, channels: int, filters: int) -> None:
    if min(groups, channels, filters) < 1 or channels % groups or filters % groups:
        reason = f"{channels} channels and {filters} filters do not make {groups} whole groups"
        raise Fault(reason, "invalid-job", "whole groups")


@np.errstate(all="ignore")
def pair(values: Array) -> Array:
    """Return the scale pair (m / 127, 127 / m) in float32, where m is the largest magnitude."""
    largest = np.abs(values.astype(np.float32, copy=False)).max()
    return np.array([largest / np.float32(127), np.float32(127) / largest])


@np.errstate(all="ignore")
def quantise(values: Array, factor: Array) -> Array:
    """Round `values * factor` to whole float32 numbers from -127 to 127.

    Ties round away from zero, and NaN becomes 0.
    """
    scaled = values.astype(np.float32, copy=False) * factor
    rounded = np.trunc(scaled + np.copysign(np.float32(0.5), scaled))
    rounded[np.isnan(rounded)] = 0
    clamped: Array = np.minimum(np.maximum(rounded, -127), 127)
    return clamped


def _windows(
    pixels: Array, rows: WindowAxis, columns: WindowAxis, out: Image, fill: float
) -> Array:
    """Return a view of the windows, of shape [out_h, out_w, kernel_h, kernel_w, channels].

    The job's output size is not checked. Windows that run past the image read `fill`.
    """
    height, width, channels = pixels.shape
    reach = [
        max(axis.pad + size, (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1)
        for axis, size, outputs in ((rows, height, out.height), (columns, width, out.width))
    ]
    if math.prod(reach) * channels - pixels.size > _MAX_PADDING:
        reason = f"a job's window reach is {reach[0]}x{reach[1]}, on an image of {height}x{width}"
        raise Fault(reason, "invalid-job", "window reach")
    padded = np.full((*reach, channels), fill, pixels.dtype)
    padded[rows.pad : rows.pad + height, columns.pad : columns.pad + width] = pixels
    down, across, deep = padded.strides
    strides = (
        down * rows.stride,
        across * columns.stride,
        down * rows.dilation,
        across * columns.dilation,
        deep,
    )
    shape = (out.height, out.width, rows.kernel, columns.kernel, channels)
    return np.ndarray(shape, padded.dtype, padded, 0, strides)


def float16_of(*bits: int) -> Array:
    """Return the float16 numbers in the low 16 bits of these fields."""
    return np.array([field & 0xFFFF for field in bits], np.uint16).view(np.float16)


def _finish(memory: Memory, out: Image, values: Array, relu: bool) -> Array:
    if relu:
        values = np.maximum(values, 0)
    stored: Array = values.astype(out.dtype)
    memory.store_pixels(out, stored)
    return pair(stored)


def _sum_in_row_order(terms: Array) -> Array:
    """Sum each window in float32, one element at a time and row by row."""
    out_h, out_w, rows, columns, channels = terms.shape
    if rows * columns > out_h * out_w * channels:  # the same sums, in fewer NumPy calls
        return np.add.accumulate(terms.reshape(out_h, out_w, -1, channels), axis=2)[:, :, -1]
    total = np.zeros((out_h, out_w, channels), np.float32)
    for row, column in np.ndindex(rows, columns):
        total += terms[:, :, row, column]
    return total


@np.errstate(all="ignore")
def conv(
    memory: Memory,
    image: Image,
    out: Image,
    rows: WindowAxis,
    columns: WindowAxis,
    *,
    filters: Array,
    groups: int,
    image_pair: Array,
    filter_pair: Array,
    scale: Array,
    bias: Array,
    relu: bool,
) -> Array:
    """Quantise the image to int8, convolve it, and apply the scale and bias.

    `filters` holds whole numbers, with the shape [out.channels, kernel_h, kernel_w, image.channels
    / groups].
    """
    memory.check_fits(out)  # a job that cannot store its result faults before any work
    quantised = quantise(memory.fetch_pixels(image), image_pair[1]).astype(np.float64)
    windows = _windows(quantised, rows, columns, out, 0)
    by_group = windows.reshape(*windows.shape[:4], groups, -1).transpose(4, 0, 1, 2, 3, 5)
    patches = by_group.reshape(groups, out.height * out.width, -1)
    weights = filters.astype(np.float64).reshape(groups, out.channels // groups, -1)
    # float64 holds these integers exactly, as the PE's int32 does.
    sums = (patches @ weights.transpose(0, 2, 1)).transpose(1, 0, 2)
    sums = sums.reshape(out.height, out.width, out.channels).astype(np.float32)
    factor = (image_pair[0] * filter_pair[0]) * scale.astype(np.float32)
    return _finish(memory, out, sums * factor + bias.astype(np.float32), relu)


@np.errstate(all="ignore")
def dwconv(
    memory: Memory,
    image: Image,
    out: Image,
    rows: WindowAxis,
    columns: WindowAxis,
    *,
    filters: Array,
    bias: Array,
    relu: bool,
) -> Array:
    """Run a depthwise convolution in float32, without quantising.

    `filters` is float16, with the shape [kernel_h, kernel_w, channels].
    """
    memory.check_fits(out)  # a job that cannot store its result faults before any work
    windows = _windows(memory.fetch_pixels(image).astype(np.float32), rows, columns, out, 0)
    sums = _sum_in_row_order(windows * filters.astype(np.float32))
    return _finish(memory, out, sums + bias.astype(np.float32), relu)


@np.errstate(all="ignore")
def scale(memory: Memory, image: Image, out: Image, *, factors: Array, bias: Array) -> Array:
    """Compute `image * factors + bias`, where both broadcast to [height, width, channels]."""
    scaled = memory.fetch_pixels(image).astype(np.float32) * factors.astype(np.float32)
    return _finish(memory, out, scaled + bias.astype(np.float32), relu=False)


@np.errstate(all="ignore")
def pool(
    memory: Memory,
    image: Image,
    out: Image,
    rows: WindowAxis,
    columns: WindowAxis,
    *,
    reciprocal: Array | None,
) -> Array:
    """Multiply each window's sum by the float16 `reciprocal`, or take its maximum if that is None.

    The maximum ignores padding.
    """
    memory.check_fits(out)  # a job that cannot store its result faults before any work
    pixels = memory.fetch_pixels(image).astype(np.float32)
    if reciprocal is None:
        values = _windows(pixels, rows, columns, out, -np.inf).max(axis=(2, 3))
    else:
        sums = _sum_in_row_order(_windows(pixels, rows, columns, out, 0))
        values = sums * reciprocal.astype(np.float32)
    return _finish(memory, out, values, relu=False)


@np.errstate(all="ignore")
def element_wise(
    memory: Memory, images: tuple[Image, Image], out: Image, *, coefficients: Array, relu: bool
) -> Array:
    """Compute `c0 * x0 + c1 * x1`, where `coefficients` holds c0 and c1 in float16."""
    first, second = (memory.fetch_pixels(image).astype(np.float32) for image in images)
    c0, c1 = coefficients.astype(np.float32)
    return _finish(memory, out, c0 * first + c1 * second, relu)


@np.errstate(all="ignore")
def bypass(memory: Memory, source: Image, out: Image) -> Array:
    """Convert between float16 and float32. This PE has no shapes, so pass each image as one row."""
    return _finish(memory, out, memory.fetch_pixels(source), relu=False)
