"""The device's integer arithmetic: how it joins bytes, and scales a 32-bit sum to an output."""

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.target import Defects
from kfuzz.devices.cv18xx.tensors import INT8, Format


def low_bits(register: int, bits: int, *, signed: bool) -> int:
    value = register % (1 << bits)
    return value - (1 << bits) if signed and value >> (bits - 1) else value


def joined(planes: Array) -> Array:
    """Join planes of bytes, lowest first, into int32. The last plane has the sign."""
    total: Array = planes[-1].astype(np.int32)
    for plane in planes[-2::-1]:
        total = (total << 8) | plane.view(np.uint8)
    return total


def split(total: Array, count: int) -> Array:
    """Return the lowest `count` bytes of each number as planes, lowest first."""
    return np.array([total >> 8 * place for place in range(count)]).astype(np.uint8)


def shift_right(total: Array, rshift: int, defects: Defects) -> Array:
    """Divide by 2**rshift, rounding ties up."""
    if rshift == 0:
        return total
    halves = total >> (rshift - 1) % 32
    rounded: Array = (halves >> 1) + (halves & 1)
    if rshift == 1 and total.max() == 2**31 - 1 and "rounding-carry-wraps" in defects:
        rounded = (halves + 1) >> 1
    if rshift > 32 and rounded.size > 4:
        # Only silent truncation lets this through, on the chips with a six-bit register. The
        # simulator shifts four outputs at a time, which gives 0, and the last few one at a time,
        # which takes the count modulo 32.
        rounded.flat[: rounded.size // 4 * 4] = 0
    return rounded


def multiplied(total: Array, multiplier: Array | int, shift_field: Array | int) -> Array:
    """Scale by `multiplier / 2**31`, and by a shift of six bits that goes left if it is negative.

    The product is rounded with ties going up. A right shift then rounds ties away from zero.
    """
    field = np.asarray(shift_field, np.int32) & 0x3F
    left, right = np.where(field < 32, 0, -field & 31), np.where(field < 32, field, 0)
    product = (total << left).astype(np.int64) * multiplier
    high = (product + 2**30) >> 31
    magnitude = (np.abs(high) + (np.int64(1) << right >> 1)) >> right
    signed: Array = np.where(high < 0, -magnitude, magnitude)
    return signed


def scaled(total: Array, rshift: int, multiplier: int, defects: Defects) -> Array:
    """Scale by a command's multiplier and shift, or by the shift alone if the multiplier is 0."""
    if multiplier:
        return multiplied(total, low_bits(multiplier, 32, signed=True), rshift)
    return shift_right(total, rshift, defects)


def saturated(total: Array, format: Format, relu: bool, bits: int = 8) -> Array:
    """Clamp to an integer of this many bits, which is signed if `format` is."""
    lowest = -(2 ** (bits - 1)) if format is INT8 else 0
    clamped: Array = np.minimum(np.maximum(total, 0 if relu else lowest), lowest + 2**bits - 1)
    return clamped
