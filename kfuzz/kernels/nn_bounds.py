"""What a float sum may come to, in any order of summation. docs/nn.md has the derivation."""

import math
from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import ml_dtypes
import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.oracle import Expected

FLOAT32 = np.dtype(np.float32)
# Of an average, beyond those of its sum: a reciprocal and a product for each axis, of which the
# last is the output's own, and the conversion of the count.
DIVISION_ROUNDINGS = 4


class Format(NamedTuple):
    digits: int
    tiny: float  # the smallest normal
    largest: float

    @property
    def unit(self) -> float:
        """The most by which rounding to nearest is off, relative to the value."""
        return 2.0**-self.digits


@cache
def format_of(dtype: np.dtype) -> Format:
    info = ml_dtypes.finfo(dtype)
    return Format(int(info.nmant) + 1, float(info.tiny), float(info.max))


class Sums(NamedTuple):
    """For each output, what is known of the finite terms that it adds up."""

    total: Array
    magnitude: Array  # the sum of their absolute values
    count: Array  # of those that are not 0, since adding 0 rounds nothing
    flushable: Array | float  # the magnitude of those with a subnormal factor
    quantum: float  # a power of two that divides every term
    infinite: Array | None  # 0, or what the terms that are not finite add up to


def rounded(values: Array, dtype: np.dtype) -> Array:
    """To nearest even, still in float64. A cast to bfloat16 would round twice."""
    form = format_of(dtype)
    exponent = np.frexp(np.maximum(np.abs(values), form.tiny))[1]
    step = np.ldexp(1.0, exponent - form.digits)
    near = np.rint(values / step) * step
    return np.where(np.abs(near) > form.largest, near * np.inf, near)


def quantum(values: Array) -> float:
    """The largest power of two that divides all these finite values."""
    fractions, exponents = np.frexp(values[values != 0])
    digits = (fractions * 2.0**53).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 53).min(initial=math.inf))


def linear_sums(
    apply: Callable[[Array, Array], Array], x: Array, weight: Array, bias: Array | None
) -> Sums:
    """The terms of `apply(x, weight) + bias`, where `apply` sums products."""
    tiny = format_of(x.dtype).tiny
    given = [
        each.astype(np.float64)
        for each in (x, weight, np.zeros(1) if bias is None else bias.reshape(-1, 1, 1))
    ]
    infinite = None
    x, weight, bias = given
    if not all(np.isfinite(each).all() for each in given):
        # Padding may be skipped or multiplied, so such a weight leaves its whole filter open.
        open_weight = ~np.isfinite(weight)
        spoilt = apply(np.ones_like(x), np.where(open_weight, np.nan, 0)).sum((0, 2, 3))
        weight = np.where(open_weight, 0, weight)
        x, bias = (np.where(np.isfinite(each), each, 0) for each in (x, bias))
        infinite = apply(given[0] - x, weight) + (given[2] - bias) + spoilt.reshape(-1, 1, 1)
    sizes = np.abs(x), np.abs(weight), np.abs(bias)
    magnitude = apply(sizes[0], sizes[1]) + sizes[2]
    flushable: Array | float = 0.0
    quanta = [quantum(each) for each in (x, weight, bias)]
    if min(quanta) < tiny:
        small = [each * (each < tiny) for each in sizes]
        if any(each.any() for each in small):
            flushable = apply(small[0], sizes[1]) + apply(sizes[0], small[1]) + small[2]
    count = apply(x != 0, weight != 0) + (bias != 0)
    common = min(quanta[0] * quanta[1], quanta[2])
    return Sums(apply(x, weight) + bias, magnitude, count, flushable, common, infinite)


def bounded(
    sums: Sums, dtype: np.dtype, accumulator: np.dtype, divisor: Array | None = None
) -> Expected:
    """The sums, or their quotients, with the least and the most that each output may be."""
    form, wide, single = format_of(dtype), format_of(accumulator), format_of(FLOAT32)
    # A narrow format is usually emulated, so that each step rounds to float32 first.
    first = single.unit if wide.digits < single.digits else 2.0**-52
    unit = wide.unit + 2 * first
    # No partial sum is larger than all the terms of one sign.
    peak = (sums.magnitude + np.abs(sums.total)) / 2
    # In the output's own format the last rounding is the output's, which is applied below.
    roundings = np.maximum(sums.count - (wide == form), 0)
    exact = (peak <= sums.quantum * 2.0**wide.digits) | (sums.count <= 1)
    total, magnitude, smallest = sums.total, sums.magnitude, np.float64(sums.quantum)
    if divisor is not None:
        shifts = divisor & (divisor - 1) == 0
        roundings = roundings + np.where(shifts, 0, DIVISION_ROUNDINGS)
        exact = exact & shifts
        total, magnitude = total / divisor, magnitude / divisor
        smallest = np.where(shifts, smallest / divisor, 0)
    growth = np.where(exact, 0, np.expm1(roundings * math.log1p(unit)) + 2 * first)
    # Each product and each sum may be flushed, unless all of them are multiples of a normal.
    underflow = (smallest < wide.tiny) * 2 * (sums.count + (divisor is not None)) * wide.tiny
    error = growth * magnitude + (underflow * (sums.count > 0) + sums.flushable) * (1 + growth)
    low, high = _widened(rounded(total - error, dtype), rounded(total + error, dtype), form)
    value = rounded(total, dtype)
    anything = peak * (1 + growth) > wide.largest
    if sums.infinite is not None:
        special = sums.infinite != 0
        value = np.where(special, sums.infinite, value)
        ends = _widened(value, value, form)
        low, high = np.where(special, ends[0], low), np.where(special, ends[1], high)
    return opened(Expected(value.astype(dtype), low, high), anything | np.isnan(value))


def selected(value: Array, dtype: np.dtype) -> Expected:
    """A maximum: exact, but for the sign of 0, for subnormals, infinities and NaN."""
    form = format_of(dtype)
    # Where subnormals compare as 0, any one of them may be taken for the largest.
    small = np.abs(value) < form.tiny
    below_normal = form.tiny * (1 - 2 * form.unit)
    low, high = np.where(small, -below_normal, value), np.where(small, below_normal, value)
    return opened(Expected(value.astype(dtype), *_widened(low, high, form)), np.isnan(value))


def _widened(low: Array, high: Array, form: Format) -> tuple[Array, Array]:
    """A subnormal may be flushed, and an infinity clamped to the largest finite value."""
    low = np.where((low > 0) & (low < form.tiny), 0, np.minimum(low, form.largest))
    high = np.where((high < 0) & (high > -form.tiny), 0, np.maximum(high, -form.largest))
    return low, high


def opened(expected: Expected, anything: Array | bool) -> Expected:
    """The same, but with any output admitted where `anything` is true."""
    if not np.any(anything):
        return expected
    value, low, high = expected.value, expected.low, expected.high
    if low is None or high is None:
        low = high = value.astype(np.float64)
    return Expected(value, np.where(anything, -np.inf, low), np.where(anything, np.inf, high))
