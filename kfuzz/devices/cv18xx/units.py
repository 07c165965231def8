"""The depthwise, average pool and max pool units, which read only registers and local memory."""

from collections.abc import Iterator

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx import bf16
from kfuzz.devices.cv18xx.commands import BF16, INT8, POISON, Axis, Compute, Unit
from kfuzz.devices.cv18xx.memory import LocalMemory

# Insertion can make an image 256 times larger, so expand about this many elements at a time.
_SPREAD_AT_ONCE = 2**22


def execute(command: Compute, memory: LocalMemory, defects: Defects) -> None:
    x = memory.read(command.x)
    x = x.reshape(-1, *x.shape[2:])  # each (n, c) plane is independent
    y = np.empty((len(x), *command.y.shape[2:]), command.y.format.stored)
    if command.unit is Unit.MAX and command.x.format is BF16:
        _max_bf16(command, x, y)
    elif command.unit is Unit.MAX:
        _max_8bit(command, x, y, defects)
    elif command.x.format is BF16:
        _sum_bf16(command, x, y, memory, defects)
    else:
        _sum_8bit(command, x, y, memory)
    memory.write(command.y, y.reshape(command.y.shape))


def _max_8bit(command: Compute, x: Array, y: Array, defects: Defects) -> None:
    fill = _byte(command.fill, signed=command.x.format is INT8)
    lowest = -128 if command.x.format is INT8 else 0
    for planes, windows in _windows(command, x, fill):
        y[planes] = windows.max(axis=(0, 1), initial=lowest)
    if y.min() < fill and "max-pool-floor" in defects:
        np.maximum(y, fill, out=y)


def _max_bf16(command: Compute, x: Array, y: Array) -> None:
    for planes, windows in _windows(command, bf16.VALUES.take(x), bf16.VALUES[command.fill]):
        y[planes] = bf16.to_bits(windows.max(axis=(0, 1), initial=-np.inf))


def _sum_8bit(command: Compute, x: Array, y: Array, memory: LocalMemory) -> None:
    fill = _byte(command.fill, signed=command.x.format is INT8)
    constant = _byte(command.constant, signed=command.constant_signed)
    weights = _weights(command, memory, constant, np.int32)
    total = np.empty(y.shape, np.int32)  # it wraps, as the device's accumulator does
    for planes, windows in _windows(command, x.astype(np.int32), fill):
        np.einsum("ijpyx,ijp->pyx", windows, weights[..., planes], out=total[planes])
    if command.bias is not None:
        low, high = memory.read(command.bias)
        total += _per_plane(command, (high.astype(np.int32) << 8) | low.view(np.uint8))
    if command.rshift:
        total = _shift_right(total, command.rshift)
    lowest, highest = (-128, 127) if command.y.format is INT8 else (0, 255)
    if command.relu:
        lowest = 0
    y[...] = np.minimum(np.maximum(total, lowest), highest)


def _shift_right(total: Array, rshift: int) -> Array:
    """Divide by 2**rshift, rounding ties up."""
    halves = total >> (rshift - 1) % 32
    rounded: Array = (halves >> 1) + (halves & 1)
    if rshift > 32 and rounded.size > 4:
        # Only silent truncation lets this through, on the chips with a six-bit register. The
        # simulator shifts four outputs at a time, which gives 0, and the last few one at a time,
        # which takes the count modulo 32.
        rounded.flat[: rounded.size // 4 * 4] = 0
    return rounded


def _sum_bf16(command: Compute, x: Array, y: Array, memory: LocalMemory, defects: Defects) -> None:
    _, _, h, w = command.x.shape
    fill = bf16.VALUES[command.fill]
    filled = command.rows.extent(h) > h or command.columns.extent(w) > w
    if command.fill and filled and "bf16-fill-integer" in defects:
        fill = command.fill  # the integer keeps all 16 bits, and is never rounded to a bf16
    weights = bf16.VALUES.take(_weights(command, memory, command.constant, np.uint16))
    bias = None
    if command.bias is not None:
        high, low = memory.read(command.bias)
        bias = _per_plane(command, (high.astype(np.uint32) << 16) | low).view(np.float32).ravel()
    for planes, windows in _windows(command, bf16.VALUES.take(x), fill):
        plane_bias = None if bias is None else bias[planes]
        y[planes] = bf16.weighted_sum(windows, weights[..., planes], plane_bias, command.relu)


def _byte(register: int, *, signed: bool) -> int:
    byte = register & 0xFF
    return byte - 256 if signed and byte > 127 else byte


def _per_plane(command: Compute, channels: Array) -> Array:
    """Repeat each channel's values for every image of the batch."""
    batch = command.x.shape[0]
    return channels if batch == 1 else np.concatenate([channels] * batch)


def _weights(command: Compute, memory: LocalMemory, constant: int, dtype: type) -> Array:
    """Return the weight at each kernel position (tap), with the shape (kh, kw, planes)."""
    if command.weight is not None:
        return _per_plane(command, memory.read(command.weight)[0].astype(dtype)).transpose(1, 2, 0)
    n, c, _, _ = command.x.shape
    shape = (command.rows.kernel, command.columns.kernel, n * c)
    # Strides of 0 make every tap read the same element.
    element: Array = np.array(constant, dtype)
    return np.ndarray(shape, dtype, element, 0, (0, 0, 0))


def _windows(command: Compute, x: Array, fill: float) -> Iterator[tuple[slice, Array]]:
    """Yield chunks of planes, each as a slice and a (kh, kw, planes, oh, ow) window view."""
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
    at_once = max(_SPREAD_AT_ONCE // pitch, 1)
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
