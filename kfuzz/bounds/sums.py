"""Error bounds for float sums that hold for any order of summation.

They are derived in docs/reference/tolerances.md.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from kfuzz.bounds.non_finite import NO_NUMBER, Range, require_nan
from kfuzz.bounds.random_errors import MIN_TERMS, is_noise, random_error
from kfuzz.core.case import Array
from kfuzz.core.oracle import Expected
from kfuzz.operators.kernel import Settings
from kfuzz.refs.nn_formats import FORMATS, INPUT_FORMATS, TRUNCATING, Format

# The roundings that an average adds to those of its sum: converting the count, and a reciprocal and
# a product per axis. The last product is not counted, as it is the rounding of the output.
DIVISION_ROUNDINGS = 4

Clamp: TypeAlias = tuple[float, float]  # the min and max output


class Sums(NamedTuple):
    """Statistics of the finite terms that are summed into each output."""

    total: Array
    magnitude: Array  # the sum of their absolute values
    terms: Array  # the number of nonzero terms, since adding 0 is exact
    lost: Array | float  # the error from flushing or rounding the inputs
    quantum: float  # a power of two that divides every term
    infinite: Array | None  # the sum of the non-finite terms, or 0 if there are none
    unsure: Array  # True where an infinity may be multiplied by 0, giving NaN
    has_nan: Array | bool = False  # True where a term is NaN, which no order of summation removes
    is_random: Array | bool = False  # True where the additions' errors are independent


def quantum(values: Array) -> float:
    """Return the largest power of two that divides all these finite values."""
    fractions, exponents = np.frexp(values[values != 0])
    digits = (fractions * 2.0**53).astype(np.int64)
    return float(np.ldexp(digits & -digits, exponents - 53).min(initial=math.inf))


def linear_sums(
    apply: Callable[[Array, Array], Array],
    x: Array,
    weight: Array,
    bias: Array | None,
    padded_axes: tuple[int, ...] = (),
    narrow: Format | None = None,
    tiny: float | None = None,
) -> Sums:
    """Return statistics of the terms of `apply(x, weight) + bias`, where `apply` sums products.

    Along the output's `padded_axes`, any weight may be multiplied by padding as well as by `x`. If
    `narrow` is given, each operand may first be rounded up or down to that format, or left as it
    is. Values below `tiny` may be flushed to 0. Its default depends on the format of `x`.
    """
    tiny = FORMATS[x.dtype.name].flushed_below if tiny is None else tiny
    given = [
        array.astype(np.float64) for array in (x, weight, np.zeros(()) if bias is None else bias)
    ]
    x, weight, bias = given
    infinite, unsure, has_nan = None, np.array(False), np.array(False)
    if not all(np.isfinite(array).all() for array in given):
        x, weight, bias = (np.where(np.isfinite(array), array, 0) for array in given)
        whole = apply(given[0], given[1]) + given[2]
        infinite = np.where(np.isfinite(whole), 0, whole)
        # A subnormal factor may be flushed, and padding may be multiplied or skipped.
        unsure = np.isnan(apply(given[0] - x, weight * (np.abs(weight) >= tiny)))
        by_special_weight = apply(np.ones_like(x), np.where(np.isfinite(given[1]), 0, np.nan))
        unsure |= np.isnan(by_special_weight).any(padded_axes, keepdims=True)
        # A kernel may skip a factor of 0, and with it a NaN in the other factor.
        nans = [np.isnan(array) for array in given]
        has_nan = apply(nans[0], given[1] != 0) + apply(given[0] != 0, nans[1]) + nans[2] > 0
        if narrow and narrow.passes > 1:  # the second part of an infinity is NaN
            unsure = unsure | (infinite != 0)
    sizes = np.abs(x), np.abs(weight), np.abs(bias)
    magnitude = apply(sizes[0], sizes[1]) + sizes[2]
    lost: Array | float = 0.0
    quanta = [quantum(array) for array in (x, weight, bias)]
    if min(quanta) < tiny:
        small = [np.where(size < tiny, size, 0) for size in sizes]
        if any(size.any() for size in small):
            lost = apply(small[0], sizes[1]) + apply(sizes[0], small[1]) + small[2]
    if narrow:
        moves = [rounding_moves(size, narrow) for size in sizes[:2]]
        moved = apply(moves[0], sizes[1]) + apply(sizes[0] + moves[0], moves[1])
        lost, magnitude = lost + moved, magnitude + 2 * moved  # twice, as all may have one sign
        if max(sizes[0].max(), sizes[1].max()) > narrow.largest:  # it may become infinite
            too_large = (np.where(size > narrow.largest, np.nan, 1) for size in sizes[:2])
            unsure = unsure | np.isnan(apply(*too_large))
    count = apply(x != 0, weight != 0) + (bias != 0)
    if narrow and narrow.passes > 1:
        count = np.where(moved > 0, narrow.passes * count, count)
    common = min(quanta[0] * quanta[1], quanta[2])
    # A large bias would swallow the terms.
    is_random = (count > MIN_TERMS) & (magnitude >= 2 * sizes[2])
    if is_random.any() and not all(is_noise(each) for each in (x, weight) if each.size > 1):
        is_random = False
    total = apply(x, weight) + bias
    return Sums(total, magnitude, count, lost, common, infinite, unsure, has_nan, is_random)


def rounding_moves(sizes: Array, narrow: Format) -> Array:
    """Return the max error of rounding each value up or down to `narrow`: 0 if it is exact."""
    if narrow.passes > 1:
        is_one_part = rounding_moves(sizes, FORMATS["bfloat16"]) == 0
        # A small part may be flushed.
        return np.where(is_one_part, 0, 2 * (narrow.unit_roundoff * sizes + narrow.tiny))
    step = narrow.step(sizes)
    below = sizes % step
    return np.where(below == 0, 0, np.maximum(below, step - below))


def bounded(
    sums: Sums,
    output_format: Format,
    sum_format: Format,
    divisor: Array | None = None,
    clamp: Clamp | None = None,
) -> Expected:
    """Return the expected sums, divided by `divisor` if given, with their lower and upper bounds.

    `sum_format` is the format of the accumulator.
    """
    single = FORMATS["float32"]
    # A narrow format is usually emulated, so that each step rounds to float32 first.
    first = single.unit_roundoff if sum_format.precision < TRUNCATING.precision else 2.0**-52
    unit = sum_format.unit_roundoff + 2 * first
    # No partial sum exceeds the sum of all the terms of one sign.
    peak = (sums.magnitude + np.abs(sums.total)) / 2
    # If the accumulator has the output's format, its last rounding is the one applied below.
    roundings = np.maximum(sums.terms - 1, 0) if sum_format == output_format else sums.terms
    exact = peak <= sums.quantum * 2.0**sum_format.precision
    if sum_format != TRUNCATING:
        exact = exact | (sums.terms <= 1)
    total, magnitude, smallest = sums.total, sums.magnitude, np.array(sums.quantum)
    if divisor is not None:
        shifts = divisor & (divisor - 1) == 0
        roundings = roundings + np.where(shifts, 0, DIVISION_ROUNDINGS)
        exact = exact & shifts
        total, magnitude = total / divisor, magnitude / divisor
        smallest = np.where(shifts, smallest / divisor, 0)
    growth = np.where(exact, 0, np.expm1(roundings * math.log1p(unit)) + 2 * first)
    # Each product and partial sum may be flushed, unless all are multiples of a normal number.
    steps = sums.terms if divisor is None else sums.terms + 1
    underflow = np.where(
        (smallest < sum_format.tiny) & (sums.terms > 0), 2 * steps * sum_format.tiny, 0
    )
    error = growth * magnitude
    if sum_format == single and np.any(sums.is_random):
        likely = random_error(roundings, (magnitude + np.abs(total)) / 2, unit)
        error = np.where(sums.is_random, np.minimum(error, likely), error)
    error = error + (underflow + sums.lost) * (1 + growth)
    low, high = allow_flush_and_saturation(
        output_format.rounded(total - error), output_format.rounded(total + error), output_format
    )
    value = output_format.rounded(total)
    anything = sums.unsure | (peak * (1 + growth) > sum_format.largest)
    if divisor is not None:  # a huge divisor has a subnormal reciprocal
        anything = anything | (divisor * sum_format.tiny > 1)
    if sums.infinite is not None:
        special = sums.infinite != 0
        value = np.where(special, sums.infinite, value)
        ends = allow_flush_and_saturation(value, value, output_format)
        low, high = np.where(special, ends[0], low), np.where(special, ends[1], high)
    y = allow_any_where(_clamped(value, low, high, output_format, clamp), anything)
    return require_nan(y, sums.has_nan | (np.isnan(value) & ~anything), clamp_ends(clamp))


def clamp_ends(clamp: Clamp | None) -> Range:
    """Return the range of what a clamp may give for a NaN, if it ignores it."""
    if clamp is None:
        return NO_NUMBER
    return clamp[0], clamp[1] if clamp[1] < np.inf else clamp[0]


def clamp_bounds(
    low: Array, high: Array, output_format: Format, clamp: Clamp
) -> tuple[Array, Array]:
    """Clamp bounds. A ReLU may pass a negative subnormal, since a CPU may compare it as 0."""
    tiny = output_format.flushed_below
    may_pass = (clamp[0] == 0) & (low < 0) & (high > -tiny) & (tiny > 0)
    return np.where(may_pass, np.maximum(low, -tiny), low.clip(*clamp)), high.clip(*clamp)


def under_infinity_rule(sums: Sums, settings: Settings) -> Sums:
    """Return the sums as the target's setting `infinities` treats their non-finite terms."""
    if settings.get("infinities") != "cv18xx":
        return sums
    # A negative sum that rounds to an infinity changes its sign, and this one may or may not.
    sums = sums._replace(unsure=sums.unsure | (sums.total < -FORMATS["bfloat16"].largest))
    if sums.infinite is None:
        return sums
    # That chip gives the largest positive value, which passes for a positive infinity.
    return sums._replace(infinite=np.where(sums.infinite == 0, 0, np.inf), has_nan=False)


def _clamped(
    value: Array, low: Array, high: Array, output_format: Format, clamp: Clamp | None
) -> Expected:
    if clamp:
        value, (low, high) = value.clip(*clamp), clamp_bounds(low, high, output_format, clamp)
    return Expected(value.astype(output_format.dtype), low, high)


def selection_bounds(
    value: Array, numbers: tuple[Array, Array], output_format: Format, clamp: Clamp | None = None
) -> Expected:
    """Return the bounds of an output that is selected from the inputs, such as a maximum.

    It must be exact, apart from the sign of 0, subnormals and infinities. Where `value` is NaN, it
    may also be any other candidate. `numbers` has the min and max of those that are not NaN.
    """
    least, most = (np.where(np.isnan(value), end, value) for end in numbers)
    # If subnormals compare equal to 0, any of them may be selected as the largest.
    below_normal = output_format.tiny * (1 - 2 * output_format.unit_roundoff)
    low = np.where(np.abs(least) < output_format.flushed_below, -below_normal, least)
    high = np.where(np.abs(most) < output_format.flushed_below, below_normal, most)
    low, high = allow_flush_and_saturation(low, high, output_format)
    if clamp:  # the clamp may ignore a NaN that the selection propagated
        low = np.where(np.isnan(value), -np.inf, low)
    return _clamped(value, low, high, output_format, clamp)


def candidates_of_maximum(maximum: Callable[[Array], Array], x: Array) -> tuple[Array, Array]:
    """Return the min and max of the numbers among which `maximum(x)` chooses, ignoring NaN.

    If there is none, both are -inf, with which a kernel starts.
    """
    values = x.astype(np.float64)
    is_nan = np.isnan(values)
    if not is_nan.any():
        return np.array(-np.inf), np.array(-np.inf)  # no output can be NaN
    most = maximum(np.where(is_nan, -np.inf, values))
    return np.minimum(-maximum(np.where(is_nan, -np.inf, -values)), most), most


def allow_flush_and_saturation(
    low: Array, high: Array, output_format: Format
) -> tuple[Array, Array]:
    """Widen bounds to let subnormals flush and infinities saturate, where the format may."""
    tiny = output_format.flushed_below
    largest = output_format.largest if output_format.may_saturate else np.inf
    low = np.where((low > 0) & (low < tiny), 0, np.minimum(low, largest))
    high = np.where((high < 0) & (high > -tiny), 0, np.maximum(high, -largest))
    return low, high


def allow_any_where(expected: Expected, anything: Array | bool) -> Expected:
    """Return `expected` with any output allowed where `anything` is true."""
    if not np.any(anything):
        return expected
    value, low, high = expected.value, expected.low, expected.high
    if low is None or high is None:
        low = high = value.astype(np.float64)
    low, high = np.where(anything, -np.inf, low), np.where(anything, np.inf, high)
    spread = expected.spread and expected.spread.without(anything)
    return replace(expected, low=low, high=high, spread=spread)


def accumulator_format(dtype: np.dtype[Any], settings: Settings) -> Format:
    """Return the narrowest format in which the target may accumulate this type."""
    if settings.get("accumulator") != "any":
        return TRUNCATING if settings.get("accumulator") == "truncating" else FORMATS["float32"]
    return FORMATS["float16" if dtype.itemsize == 1 else dtype.name]  # no target accumulates in fp8


def input_format(dtype: np.dtype[Any], settings: Settings) -> Format | None:
    """Return the narrower format to which the target may round operands of this type, or None."""
    return INPUT_FORMATS.get(settings.get("input_precision", "")) if dtype == np.float32 else None
