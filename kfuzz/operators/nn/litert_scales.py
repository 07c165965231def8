"""Float scales from which the interpreter works out exactly a case's multipliers and clamp.

It takes `input_scale * weight_scale / output_scale` in float64 and rounds that to 31 bits, but each
scale has only 24. All filters share the input's and the output's, so not every set of multipliers
can be had: only those that are float32 numbers over one common divisor.
"""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import Refusal

# The one that strategies draw for. It fills all 31 bits, and leaves 1/2, 5/8 and 3/4 exact.
DIVISOR = 15
# The output's scale is the divisor times the input's, so their digits must fit in a float32.
DIGITS = 12


class Scales(NamedTuple):
    x: float
    weight: list[float]
    y: float


def activation(low: int, high: int, zero: int) -> tuple[str, float]:
    """The activation for no clamp or one from the zero point up, and the output scale it needs."""
    if (low, high) == (-128, 127):
        return "NONE", 1.0
    return ("RELU", 1.0) if high == 127 else ("RELU6", 6 / max(high - zero, 0.25))


def scales(multiplier: Array, shift: Array, near: float) -> Scales:
    """The output's scale lies within a part in 4,096 of `near`."""
    if multiplier.min() < 2**30 or shift.min() < -31 or shift.max() > 30:
        raise Refusal("scales give only multipliers from 2^30, with shifts from -31 to 30")
    divisor = _divisor(multiplier)
    fraction, exponent = math.frexp(near / divisor)
    x = math.ldexp(round(fraction * 2**DIGITS), exponent - DIGITS)
    weight = np.ldexp((multiplier * float(divisor)).astype(np.float32), shift - 31)
    return Scales(x, weight.tolist(), x * divisor)


def _divisor(multiplier: Array) -> int:
    for divisors in (np.array([1, DIVISOR]), np.arange(3, 2**DIGITS, 2)):
        column = divisors[:, None].astype(np.float64)
        given = np.floor((multiplier * column).astype(np.float32) / column + 0.5)
        if (exact := (given == multiplier).all(axis=1)).any():
            return int(divisors[exact.argmax()])
    raise Refusal("no float32 scales give exactly these multipliers")
