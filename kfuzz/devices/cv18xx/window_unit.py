"""Runs convolutions and pools. It reads only a command's registers, and local memory."""

from collections.abc import Iterator

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16, integers
from kfuzz.devices.cv18xx.chips import Chip
from kfuzz.devices.cv18xx.commands import Axis, Compute, Unit
from kfuzz.devices.cv18xx.layouts import RECORD_WITH_BIAS
from kfuzz.devices.cv18xx.memory import LocalMemory
from kfuzz.devices.cv18xx.rules import BrokenRule
from kfuzz.devices.cv18xx.tensors import BF16, INT8, POISON

# Insertion can make an image 256 times larger, so expand about this many elements at a time.
_SPREAD_AT_ONCE = 2**22


def execute(command: Compute, memory: LocalMemory, chip: Chip, defects: Defects) -> None:
    x = memory.read(command.x)
    x = x.reshape(-1, *x.shape[2:])  # a plane is one channel of one image
    n, c, out_h, out_w = command.y.shape
    y = np.empty((n * c, out_h, out_w), command.y.format.stored)
    is_bf16 = command.x.format is BF16
    if command.unit in (Unit.MAX, Unit.MIN):
        _extreme_bf16(command, x, y) if is_bf16 else _extreme_8bit(command, x, y, defects)
    elif is_bf16:
        _sum_bf16(command, x, y, memory, defects)
    else:
        total = _sum_8bit(command, x, memory).reshape(command.y.shape)
        total = _scaled(command, total, memory, chip, defects)
        y[...] = integers.saturated(total, command.y.format, command.relu).reshape(y.shape)
    memory.write(command.y, y.reshape(command.y.shape))


def _extreme_8bit(command: Compute, x: Array, y: Array, defects: Defects) -> None:
    fill = integers.low_bits(command.fill, 8, signed=command.x.format is INT8)
    lowest = -128 if command.x.format is INT8 else 0
    for planes, windows in _windows(command, x, fill):
        if command.unit is Unit.MAX:
            y[planes] = windows.max(axis=(0, 1), initial=lowest)
        else:
            y[planes] = windows.min(axis=(0, 1), initial=lowest + 255)
    if command.unit is Unit.MAX and y.min() < fill and "max-pool-floor" in defects:
        np.maximum(y, fill, out=y)


def _extreme_bf16(command: Compute, x: Array, y: Array) -> None:
    for planes, windows in _windows(command, bf16.VALUES.take(x), bf16.VALUES[command.fill]):
        if command.unit is Unit.MAX:
            y[planes] = bf16.to_bits(windows.max(axis=(0, 1), initial=-np.inf))
        else:
            y[planes] = bf16.to_bits(windows.min(axis=(0, 1), initial=np.inf))


def _sum_8bit(command: Compute, x: Array, memory: LocalMemory) -> Array:
    """Return the sums of the products in int32, which wraps as the device's accumulator does."""
    fill = integers.low_bits(command.fill, 8, signed=command.x.format is INT8)
    if command.unit is Unit.CONVOLUTION:
        assert command.weight is not None
        # float64 holds these sums exactly, and NumPy multiplies matrices of it far faster.
        filters = memory.read(command.weight)[0].reshape(command.y.shape[1], -1).astype(np.float64)
        images = [
            filters @ windows.reshape(filters.shape[1], -1)
            for _, windows in _windows(command, x.astype(np.float64), fill)
        ]
        return np.array(images).astype(np.int64).astype(np.int32)
    constant = integers.low_bits(command.constant, 8, signed=command.constant_signed)
    weights = _weights(command, memory, constant, np.int32)
    total = np.empty((len(x), *command.y.shape[2:]), np.int32)
    for planes, windows in _windows(command, x.astype(np.int32), fill):
        np.einsum("ijpyx,ijp->pyx", windows, weights[..., planes], out=total[planes])
    return total


def _scaled(
    command: Compute, total: Array, memory: LocalMemory, chip: Chip, defects: Defects
) -> Array:
    """Add the bias to the sums, and scale them for the whole tensor or for each channel."""
    if command.records is None:
        if command.bias is not None:
            total += integers.joined(memory.read(command.bias))
        return integers.shift_right(total, command.rshift, defects)
    # The bytes of the records as planes, each of shape (channels, 1, 1).
    planes = memory.read(command.records)[0].view(np.int8).transpose(2, 0, 1)[..., None]
    if len(planes) == RECORD_WITH_BIAS:
        total += integers.joined(planes[:4])
    if not chip.is_newer and (planes[-1] & 0x20).any():
        raise BrokenRule.named("left-shift", f"{chip.name} cannot shift a channel's sum left")
    return integers.multiplied(total, integers.joined(planes[-5:-1]), planes[-1])


def _sum_bf16(command: Compute, x: Array, y: Array, memory: LocalMemory, defects: Defects) -> None:
    _, _, h, w = command.x.shape
    fill = bf16.VALUES[command.fill]
    filled = command.rows.extent(h) > h or command.columns.extent(w) > w
    if command.fill and filled and "bf16-fill-integer" in defects:
        fill = command.fill  # the integer keeps all 16 bits, and is never rounded to a bf16
    bias = None
    if command.bias is not None:
        high, low = memory.read(command.bias)
        bias = _per_plane(command, (high.astype(np.uint32) << 16) | low).view(np.float32).ravel()
    chunks = _windows(command, bf16.VALUES.take(x), fill)
    if command.unit is Unit.CONVOLUTION:
        terms = _convolution_terms(command, chunks, memory)
    else:
        weights = bf16.VALUES.take(_weights(command, memory, command.constant % 2**16, np.uint16))
        terms = ((planes, windows, weights[..., planes]) for planes, windows in chunks)
    for planes, windows, factors in terms:
        plane_bias = None if bias is None else bias[planes]
        y[planes] = bf16.weighted_sum(windows, factors, plane_bias, command.relu)


def _convolution_terms(
    command: Compute, images: Iterator[tuple[slice, Array]], memory: LocalMemory
) -> Iterator[tuple[slice, Array, Array]]:
    """Yield each image's output planes, windows and weights. Channels are added within each tap."""
    assert command.weight is not None
    weights = bf16.VALUES.take(memory.read(command.weight)[0]).transpose(1, 2, 0)
    taps, channels, filters = weights.shape
    for image, (_, windows) in enumerate(images):
        patches = windows.reshape(taps, channels, 1, *windows.shape[3:])
        shared = np.broadcast_to(patches, (*weights.shape, *windows.shape[3:]))
        yield slice(image * filters, (image + 1) * filters), shared, weights


def _per_plane(command: Compute, channels: Array) -> Array:
    """Repeat each channel's values for every image of the batch."""
    batch = command.x.shape[0]
    return channels if batch == 1 else np.concatenate([channels] * batch)


def _weights(command: Compute, memory: LocalMemory, constant: int, dtype: type) -> Array:
    """Return a depthwise weight at each kernel position (tap), with the shape (kh, kw, planes)."""
    if command.weight is not None:
        weight = memory.read(command.weight)[0]
        signed = weight if command.weight.format is BF16 else weight.view(np.int8)
        return _per_plane(command, signed.astype(dtype)).transpose(1, 2, 0)
    n, c, _, _ = command.x.shape
    shape = (command.rows.kernel, command.columns.kernel, n * c)
    # Strides of 0 make every tap read the same element.
    element: Array = np.array(constant, dtype)
    return np.ndarray(shape, dtype, element, 0, (0, 0, 0))


def _windows(command: Compute, x: Array, fill: float) -> Iterator[tuple[slice, Array]]:
    """Yield chunks of planes, each as a slice and a (kh, kw, planes, oh, ow) window view.

    For a convolution, each chunk is one image.
    """
    rows, columns = command.rows, command.columns
    (count, h, w), (_, _, out_h, out_w) = x.shape, command.y.shape
    height, width = rows.extent(h), columns.extent(w)
    # If a pad or an insertion was truncated, the output is too large for the image. Windows then
    # run on into the next row, and off the end into uninitialised memory.
    size = height * width
    pitch = max(size, _last_read(rows, out_h) * width + _last_read(columns, out_w) + 1)
    if pitch - size > _SPREAD_AT_ONCE:
        raise Fault("the window reads far outside its image", "crash", command.unit.value)
    steps = (rows.dilation * width, columns.dilation, pitch, rows.stride * width, columns.stride)
    strides = [step * x.itemsize for step in steps]
    is_convolution = command.unit is Unit.CONVOLUTION
    at_once = command.x.shape[1] if is_convolution else max(_SPREAD_AT_ONCE // pitch, 1)
    for first in range(0, count, at_once):
        planes = slice(first, first + at_once)
        chunk = x[planes]
        spread = np.empty((len(chunk), pitch), x.dtype)
        spread[:, size:] = POISON
        image = spread[:, :size].reshape(-1, height, width)
        image[...] = fill
        image[:, _positions(rows, h), _positions(columns, w)] = chunk
        shape = (rows.kernel, columns.kernel, len(chunk), out_h, out_w)
        yield planes, np.ndarray(shape, x.dtype, spread, 0, strides)


def _positions(axis: Axis, size: int) -> slice:
    """Return the positions of the input's elements after insertion and padding."""
    step = axis.ins + 1
    return slice(axis.pad_before, axis.pad_before + (size - 1) * step + 1, step)


def _last_read(axis: Axis, outputs: int) -> int:
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation
