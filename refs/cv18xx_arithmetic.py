"""Matrix multiplication and element-wise arithmetic in bf16, as the CV18xx computes them.

Each function returns float32 accumulators, which are NaN after an overflow, Inf or NaN.
`cv18xx.narrow_bf16` turns them into outputs.
"""

from typing import NamedTuple

import numpy as np

from kfuzz.refs.cv18xx import accumulate, operands
from kfuzz.refs.formats import FLOAT32_MAX, FLOAT32_TINY
from kfuzz.refs.window import Array

# Smaller terms than this cannot bring an overflowed partial sum back below the largest bf16.
_HARMLESS = 2.0**117


@np.errstate(all="ignore")
def added(start: Array | float, term: Array | float) -> Array:
    """Add in float32, rounding toward zero. A subnormal counts as 0, except in `start`."""
    first, second = np.broadcast_arrays(np.float32(start), np.float32(term))
    return accumulate(first, second[None])


class MatmulSums(NamedTuple):
    usual: Array  # from the exact sum of the products
    low: Array  # the bounds over every order of adding them
    high: Array
    is_unknown: Array  # where the order decides whether the sum overflows


@np.errstate(all="ignore")
def matmul_sums(a: Array, b: Array, bias: Array | None) -> MatmulSums:
    """Return the accumulators of `a @ b + bias`, for any order in which the products are added.

    The chip's order follows from how the driver spreads `a` over the lanes, and from where it cuts
    the sum. The bias always comes last.
    """
    left, right = operands(a).astype(np.float64), operands(b).astype(np.float64)
    is_invalid = np.isnan(left).any(axis=1, keepdims=True) | np.isnan(right).any(axis=0)
    left, right = np.nan_to_num(left), np.nan_to_num(right)
    exact, magnitude, terms = left @ right, np.abs(left) @ np.abs(right), len(right)
    # No partial sum is larger than all the terms of one sign together.
    largest = (magnitude + np.abs(exact)) / 2
    error = (terms - 1) * 2.0**-23 * largest + 2 * terms * FLOAT32_TINY
    # Multiples of one power of two add exactly, while they stay below 2**24 times that power.
    grain = _grain(left).min(axis=1)[:, None] * _grain(right).min(axis=0)
    error[(magnitude == 0) | ((largest <= 2**24 * grain) & (grain >= FLOAT32_TINY))] = 0

    def finished(sums: Array) -> Array:
        # The true sum is a float32, and rounding a bound to one cannot carry it past that sum.
        totals = np.where(is_invalid, np.nan, sums).astype(np.float32)
        return added(added(0, totals), 0 if bias is None else bias)

    usual, low, high = finished(exact), finished(exact - error), finished(exact + error)
    bias_size = 0 if bias is None else np.nan_to_num(np.abs(bias.astype(np.float64)), posinf=0)
    may_overflow = largest + error >= FLOAT32_MAX
    may_recover = is_invalid & (magnitude + bias_size > _HARMLESS)
    return MatmulSums(usual, low, high, (may_overflow | may_recover) & (terms > 1))


def _grain(values: Array) -> Array:
    """Return the largest power of two that divides each bf16 value. For 0, it is infinite."""
    fraction, exponent = np.frexp(values)
    digits = np.abs(fraction * 256).astype(np.int32)
    return np.where(digits == 0, np.inf, np.ldexp((digits & -digits) / 256, exponent))
