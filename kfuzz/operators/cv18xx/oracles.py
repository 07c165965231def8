"""The oracles of the CV18xx kernels: expected outputs, and data events for coverage."""

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.dtypes import BY_NUMPY, dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.kernel import Settings
from kfuzz.refs import cv18xx as refs
from kfuzz.refs.formats import BF16_MAX, BFLOAT16, bf16_from_bits, shift_right_ties_up
from kfuzz.strategies.images import window_at


def low_byte(value: int, signed: bool) -> int:
    """Return the low byte of `value`, as a signed or unsigned number."""
    return (value + 128) % 256 - 128 if signed else value % 256


def depthwise(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    weight = case.inputs.get("weight")
    if x.dtype == BFLOAT16:
        constant = float(bf16_from_bits(p.get("weight_const_fp", 0)))
        return _bf16_sum(case, constant if weight is None else weight)
    byte = low_byte(p.get("weight_const", 0), p.get("weight_const_signed", False))
    return _byte_sum(case, byte if weight is None else weight, np.dtype(p["out_dtype"]))


def avg_pool(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype == BFLOAT16:
        constant = float(bf16_from_bits(p["avg_const_fp"]))
        return _bf16_sum(case, refs.mean_weight(constant, window_at(case.facts)))
    return _byte_sum(case, p["avg_const"], x.dtype)


def _byte_sum(case: CaseWithFacts, weight: Array | int, out_dtype: np.dtype) -> Expectation:
    p, x = case.params, case.inputs["x"]
    fill = low_byte(p["ins_val"], dtype_of(x).is_signed)
    sums = refs.sums_int8(x, weight, case.inputs.get("bias"), window_at(case.facts), fill)
    y = refs.narrow_int8(sums, p["rshift"], p.get("relu", False), out_dtype)
    return Expectation({"y": Expected(y)}, _byte_events(sums, p, out_dtype))


def _byte_events(sums: Array, p: Params, out_dtype: np.dtype) -> dict[str, bool]:
    shift, low, high = p["rshift"], int(sums.min()), int(sums.max())
    ties = sums[sums & ((1 << shift) - 1) == 1 << (shift - 1)] if 0 < shift < 32 else sums[:0]
    lowest, highest = shift_right_ties_up(np.array([low, high]), shift).tolist()
    return {
        "positive_tie": ties.size > 0 and bool(ties.max() > 0),
        "negative_tie": ties.size > 0 and bool(ties.min() < 0),
        "negative_sum": low < 0,
        "saturates_high": highest > BY_NUMPY[out_dtype].highest,
        "saturates_low": lowest < -128 and not p.get("relu"),
        "sum_past_16_bits": low < -(2**15) or high >= 2**15,
        "sum_past_24_bits": low < -(2**23) or high >= 2**23,
        "accumulator_wraps": low < -(2**31) or high >= 2**31,
    }


def _bf16_sum(case: CaseWithFacts, weight: Array | float) -> Expectation:
    p, x = case.params, case.inputs["x"]
    fill = float(bf16_from_bits(p["ins_fp"]))
    sums = refs.sums_bf16(x, weight, case.inputs.get("bias"), window_at(case.facts), fill)
    events = _special_events(x) | {
        "bf16_tie": bool((sums.view(np.uint32) & 0xFFFF == 0x8000).any()),
        "invalid_sum": bool(np.isnan(sums).any()),
        "rounding_overflows": bool((np.abs(sums) >= BF16_MAX + 2.0**119).any()),
        "rounding_overflows_below": bool((sums <= -BF16_MAX - 2.0**119).any()),
        "negative_sum": bool((sums < 0).any()),
    }
    return Expectation({"y": Expected(refs.narrow_bf16(sums, p.get("relu", False)))}, events)


def _special_events(x: Array) -> dict[str, bool]:
    magnitudes = x.view(np.uint16) & 0x7FFF
    return {
        "nan_input": bool(magnitudes.max() > 0x7F80),
        "inf_input": bool((magnitudes == 0x7F80).any()),
        "subnormal_input": bool(((magnitudes - 1) < 0x7F).any()),  # 0 wraps around
        "negative_zero_input": bool((x.view(np.uint16) == 0x8000).any()),
    }


def max_pool(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype == BFLOAT16:
        y = refs.max_pool(x, window_at(case.facts), fill=float(bf16_from_bits(p["ins_fp"])))
        events = _special_events(x)
    else:
        signed = dtype_of(x).is_signed
        # The chip treats the default fill of 0 as -128, so that by default padding never wins.
        fill = -128 if signed and p["ins_val"] == 0 else low_byte(p["ins_val"], signed)
        y = refs.max_pool(x, window_at(case.facts), fill=fill)
        events = {"lowest_maximum": bool(y.min() == (-128 if signed else 0))}
    events["negative_maximum"] = bool((y < 0).any())
    return Expectation({"y": Expected(y)}, events)
