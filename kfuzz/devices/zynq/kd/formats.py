"""How the host turns float32 weights, scales and biases into the bytes that a job reads."""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.target import Defects
from kfuzz.devices.zynq import pes
from kfuzz.devices.zynq.memory import up


def _half_rule(exponent: int) -> tuple[int, int]:
    """Return the float16 bits of 2**exponent, and how many float32 mantissa bits are dropped."""
    if exponent < -24:
        return 0, 23
    if exponent < -14:
        return 1 << (exponent + 24), -exponent - 1
    if exponent <= 15:
        return (exponent + 15) << 10, 13
    if exponent == 128:  # Inf or NaN, which keeps the top of its mantissa
        return 0x7C00, 13
    return 0x7C00, 23  # too large for float16, so it becomes Inf


_BASE, _DROPPED = np.array([_half_rule(e) for e in range(-127, 129)] * 2, np.uint32).T.copy()
_BASE[256:] |= 0x8000  # both tables are indexed by the sign and the exponent together


def half(values: Array) -> Array:
    """Convert float32 to float16 toward zero, as the driver does. NumPy rounds to nearest."""
    bits = values.view(np.uint32)
    top = bits >> 23
    halves: Array = _BASE[top] + ((bits & 0x7FFFFF) >> _DROPPED[top])
    return halves.astype(np.uint16).view(np.float16)


def tile(values: Array) -> Array:
    """Convert each row to float16, repeat it up to a multiple of 16 values, and join the rows."""
    length = values.shape[-1]
    rows = half(values).reshape(-1, 1, length)
    return rows.repeat(16 // math.gcd(length, 16), axis=1).ravel()


class Quantised(NamedTuple):
    filters: Array  # int8 [filters, depth], each in HWC order
    pair: Array  # the scale pair of all the job's weights
    ratios: Array  # each filter's largest magnitude divided by the job's


def quantise(weight: Array, defects: Defects) -> Quantised:
    """Quantise each filter so that its largest magnitude is 127. Its ratio corrects for that."""
    flat = weight.transpose(0, 2, 3, 1).reshape(len(weight), -1)
    peaks = np.abs(flat).max(axis=1)
    filters = pes.quantise(flat, np.float32(127) / peaks[:, None]).astype(np.int8)
    peak = peaks.max()
    if peak == 0 and "zero-filters" in defects:
        # The signs are those recorded on x86, written out so that every machine gives these bytes.
        return Quantised(
            filters, np.array([-0.0, -np.inf], np.float32), np.full_like(peaks, -np.nan)
        )
    if peak == 0:
        peak = np.float32(1)  # any step quantises zeros exactly
    return Quantised(filters, pes.pair(np.asarray(peak)), peaks / peak)


def conv_filter(filters: Array, groups: int, block: int) -> Array:
    """Lay out int8 [filters, depth] as the conv PE fetches them."""
    per_group, depth = len(filters) // groups, filters.shape[1]
    slots = np.zeros((groups, up(per_group, block), up(depth, 16)), np.int8)
    slots[:, :per_group, :depth] = filters.reshape(groups, per_group, depth)
    # In each block, the even sets of four filters go before the odd ones.
    reordered = slots.reshape(-1, block // 8, 2, 4 * slots.shape[2]).swapaxes(1, 2)
    # Then each pair of neighbouring filters is interleaved, 16 bytes at a time.
    return reordered.reshape(-1, 2, slots.shape[2] // 16, 16).swapaxes(1, 2).ravel()


def scale_bias(scale: Array, bias: Array) -> Array:
    """Return the table that the conv PE reads: the tiled biases, and then the tiled scales."""
    return tile(np.array([bias, scale]))


def float32_scale_bias(scale: Array, bias: Array) -> Array:
    """Return the table in an older float32 layout, which the defect `cs-format` writes.

    Every four biases are followed by their four scales, and the filters are padded to a multiple of
    eight.
    """
    table = np.zeros((2, up(len(scale), 8)), np.float32)
    table[1] = 1
    table[:, : len(scale)] = bias, scale
    return table.reshape(2, -1, 4).swapaxes(0, 1).ravel()


def dwconv_filter(weight: Array, scale: Array) -> Array:
    """Lay out depthwise weights as float16 [kernel_h, kernel_w, filters padded to 16].

    The scale is multiplied into the weights, because the PE cannot apply one.
    """
    filters, _, kernel_h, kernel_w = weight.shape
    taps = np.zeros((kernel_h, kernel_w, up(filters, 16)), np.float16)
    taps[:, :, :filters] = half(weight[:, 0].transpose(1, 2, 0) * scale)
    return taps.ravel()
