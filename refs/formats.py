"""Number formats, and the roundings between them."""

from typing import Any

import ml_dtypes
import numpy as np

from kfuzz.refs.window import Array

BFLOAT16: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
BF16_MAX = (2 - 2.0**-7) * 2.0**127
FLOAT32_MAX = (2 - 2.0**-23) * 2.0**127
FLOAT32_TINY = 2.0**-126  # the smallest normal, of bf16 too


def bf16_from_bits(bits: int) -> np.float32:
    return np.uint32(bits << 16).view(np.float32)


def flush(values: Array) -> Array:
    """Replace subnormals and -0 by +0. NaN stays."""
    return np.where(np.abs(values) < FLOAT32_TINY, np.float32(0), values)


def add_toward_zero(a: Array, b: Array) -> Array:
    """The float32 sum, rounded toward zero.

    Knuth's two-sum gives the exact error of the nearest sum. Where that error points back toward
    zero, the nearest sum overshot, and the float before it is the answer.
    """
    total = a + b
    b_part = total - a
    error = (a - (total - b_part)) + (b - b_part)
    overshot = error * np.sign(total) < 0
    # Subtracting 1 from a float's bits gives the next float toward zero.
    result: Array = (total.view(np.int32) - overshot).view(np.float32)
    return result


def shift_right_ties_up(sums: Array, shift: int) -> Array:
    """`floor(sums / 2**shift + 1/2)`, without a carry that could overflow."""
    if shift == 0:
        return sums
    halves = sums >> (shift - 1)
    halves -= halves >> 1  # divides by 2, rounding up
    return halves
