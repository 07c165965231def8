"""Chooses float scales that make LiteRT use exactly a case's integer multipliers and clamp.

LiteRT takes float32 scales, not multipliers. It computes each multiplier as `input_scale *
weight_scale / output_scale` in float64, and rounds it to 31 bits. But a float32 scale has only 24
bits, and all filters share the input and output scales. So the multipliers must be float32 numbers
divided by one common divisor.
"""

import math
from typing import NamedTuple

import numpy as np

from kfuzz import Refusal
from kfuzz.toolkit import Array, Facts

# The divisor of drawn multipliers. It fills all 31 bits, and leaves 1/2, 5/8 and 3/4 exact.
DIVISOR = 15
# The output's scale is the divisor times the input's, so their bits must fit in a float32.
DIGITS = 12
# The float32 numbers on each side of an output's scale that are tried in its place. They lie within
# a part in 1,024 of it, which moves no clamp.
NEIGHBOURS = 2**13
# Where the input's scale is 1, the divisor is the output's scale but for a power of two. This is
# the scale that `activation` asks of a ReLU6, cut to a whole number of at least 14 bits.
RELU6_DIVISOR = f"{6 << 21} // max(4 * (act_max - output_zero_point), 1)"


class Scales(NamedTuple):
    x: float
    weight: list[float]
    y: float


def activation(low: int, high: int, zero: int, dtype: str = "int8") -> tuple[str, float]:
    """Return the fused activation that gives a clamp, and the output scale that it needs.

    The clamp must be the dtype's whole range, or start at the zero point.
    """
    ends = np.iinfo(dtype)
    if (low, high) == (ends.min, ends.max):
        return "NONE", 1.0
    return ("RELU", 1.0) if high == ends.max else ("RELU6", 6 / max(high - zero, 0.25))


def scales(multiplier: Array, shift: Array, wanted_scale: float) -> Scales:
    """Return scales that give these multipliers, with one weight scale for each filter.

    The output's scale lies within a part in 4,096 of `wanted_scale`.
    """
    _check_range(multiplier, shift)
    divisor = _divisor(multiplier)
    fraction, exponent = math.frexp(wanted_scale / divisor)
    x = math.ldexp(round(fraction * 2**DIGITS), exponent - DIGITS)
    weight = np.ldexp((multiplier * float(divisor)).astype(np.float32), shift - 31)
    return Scales(x, weight.tolist(), x * divisor)


def tensor_scales(multiplier: Array, shift: Array, wanted_scale: float) -> Scales:
    """Return scales that give a single multiplier, with the output's close to `wanted_scale`.

    Here the interpreter rounds `input_scale * weight_scale` to float32, so the input's scale is 1.
    """
    _check_range(multiplier, shift)
    steps = np.arange(-NEIGHBOURS, NEIGHBOURS, dtype=np.int32)
    nearest_first = steps[np.abs(steps).argsort()]
    y = (
        (np.float32(wanted_scale).view(np.int32) + nearest_first)
        .view(np.float32)
        .astype(np.float64)
    )
    weight = (multiplier * y).astype(np.float32)
    exact = np.flatnonzero(np.floor(weight / y + 0.5) == multiplier)
    if not exact.size:
        raise Refusal("no float32 scales give exactly this multiplier")
    return Scales(1.0, np.ldexp(weight[exact[:1]], shift - 31).tolist(), float(y[exact[0]]))


def _check_range(multiplier: Array, shift: Array) -> None:
    if multiplier.min() < 2**30 or shift.min() < -31 or shift.max() > 30:
        raise Refusal("scales give only multipliers from 2^30, with shifts from -31 to 30")


def _divisor(multiplier: Array) -> int:
    for divisors in (np.array([1, DIVISOR]), np.arange(3, 2**DIGITS, 2)):
        column = divisors[:, None].astype(np.float64)
        given = np.floor((multiplier * column).astype(np.float32) / column + 0.5)
        if (exact := (given == multiplier).all(axis=1)).any():
            return int(divisors[exact.argmax()])
    raise Refusal("no float32 scales give exactly these multipliers")


def fused_activation(facts: Facts) -> tuple[str, float]:
    """Return a case's fused activation, in any dtype, and the output scale that it needs."""
    if facts["dtype"] == "float32":
        return facts["activation"].upper(), 1.0
    return activation(
        facts["act_min"], facts["act_max"], facts["output_zero_point"], facts["dtype"]
    )
