"""Turns the sums of any CV18xx kernel into its expected output, and its data events."""

import numpy as np

from kfuzz.core.case import Array, Params
from kfuzz.core.dtypes import BY_NUMPY
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.refs import cv18xx as refs
from kfuzz.refs.formats import BF16_MAX, shift_right_ties_up
from kfuzz.refs.nn_int8 import requantize_double_upward, requantize_single, wrap32


def low_byte(value: int, signed: bool) -> int:
    """Return the low byte of `value`, as a signed or unsigned number."""
    return (value + 128) % 256 - 128 if signed else value % 256


def scaled_result(sums: Array, params: Params) -> Expectation:
    """Return the result of integer sums, by the parameters' shift and any multiplier."""
    narrowing = params.get("relu", False), np.dtype(params["out_dtype"])
    if multiplier := params.get("multiplier"):
        return multiplied_result(sums, multiplier, params["rshift"], *narrowing)
    return shifted_result(sums, params["rshift"], *narrowing)


def shifted_result(sums: Array, shift: int, relu: bool, out_dtype: np.dtype) -> Expectation:
    """Return the result of integer sums that are scaled by a right shift."""
    low, high = int(sums.min()), int(sums.max())
    ties = sums[sums & ((1 << shift) - 1) == 1 << (shift - 1)] if 0 < shift < 32 else sums[:0]
    scaled = shift_right_ties_up(np.array([low, high]), shift)
    events = _integer_events(low, high, ties, scaled, relu, out_dtype)
    return Expectation({"y": Expected(refs.narrow_int8(sums, shift, relu, out_dtype))}, events)


def multiplied_result(
    sums: Array, multiplier: Array | int, rshift: Array | int, relu: bool, out_dtype: np.dtype
) -> Expectation:
    """Return the result of integer sums that are scaled by multipliers and shifts."""
    scaled = refs.multiplied(sums, multiplier, rshift)
    factor, shift = np.asarray(multiplier, np.int64), -np.asarray(rshift, np.int64)
    wrapped = wrap32(sums.astype(np.int64))
    ties = wrapped[wrapped * factor % 2**31 == 2**30]
    events = _integer_events(int(sums.min()), int(sums.max()), ties, scaled, relu, out_dtype)
    y = refs.saturate(scaled, relu, out_dtype)

    def differs(other: Array) -> bool:
        return not np.array_equal(y, refs.saturate(other, relu, out_dtype))

    events |= {
        "negative_tie_in_shift": differs(requantize_double_upward(wrapped, factor, shift)),
        "roundings_differ": differs(requantize_single(wrapped, factor, shift.clip(max=30))),
        "left_shift": bool((shift > 0).any()),
        "no_shift": bool((shift == 0).any()),
        "long_right_shift": bool((shift < -16).any()),
        "lowest_multiplier": bool((factor == 2**30).any()),
        "top_multiplier": bool((factor >= 2**31 - 512).any()),
    }
    return Expectation({"y": Expected(y)}, events)


def _integer_events(
    low: int, high: int, ties: Array, scaled: Array, relu: bool, out_dtype: np.dtype
) -> dict[str, bool]:
    """`low` and `high` are the extremes of the sums, and `scaled` holds those of the results."""
    output = BY_NUMPY[out_dtype]
    return {
        "positive_tie": ties.size > 0 and bool(ties.max() > 0),
        "negative_tie": ties.size > 0 and bool(ties.min() < 0),
        "negative_sum": low < 0,
        "saturates_high": bool(scaled.max() > output.highest),
        "saturates_low": bool(scaled.min() < output.lowest) and not relu,
        "sum_past_16_bits": low < -(2**15) or high >= 2**15,
        "sum_past_24_bits": low < -(2**23) or high >= 2**23,
        "accumulator_wraps": low < -(2**31) or high >= 2**31,
    }


def bf16_result(sums: Array, x: Array, relu: bool) -> Expectation:
    """Return the result of float32 accumulators. `x` is the kernel's first input."""
    events = special_events(x) | {
        "bf16_tie": bool((sums.view(np.uint32) & 0xFFFF == 0x8000).any()),
        "invalid_sum": bool(np.isnan(sums).any()),
        "rounding_overflows": bool((np.abs(sums) >= BF16_MAX + 2.0**119).any()),
        "rounding_overflows_below": bool((sums <= -BF16_MAX - 2.0**119).any()),
        "negative_sum": bool((sums < 0).any()),
    }
    return Expectation({"y": Expected(refs.narrow_bf16(sums, relu))}, events)


def special_events(x: Array) -> dict[str, bool]:
    magnitudes = x.view(np.uint16) & 0x7FFF
    return {
        "nan_input": bool(magnitudes.max() > 0x7F80),
        "inf_input": bool((magnitudes == 0x7F80).any()),
        "subnormal_input": bool(((magnitudes - 1) < 0x7F).any()),  # 0 wraps around
        "negative_zero_input": bool((x.view(np.uint16) == 0x8000).any()),
    }
