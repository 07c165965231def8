"""The oracles of the CV18xx convolutions and pools."""

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.devices.cv18xx.chips import MAX_RSHIFT
from kfuzz.operators.cv18xx.results import (
    bf16_result,
    low_byte,
    multiplied_result,
    shifted_result,
    special_events,
)
from kfuzz.operators.kernel import Settings
from kfuzz.refs import cv18xx as refs
from kfuzz.refs.formats import BFLOAT16, bf16_from_bits
from kfuzz.strategies.images import window_at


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


def conv(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, weight = case.params, case.inputs["x"], case.inputs["weight"]
    operands = x, weight, case.inputs.get("bias"), window_at(case.facts)
    if x.dtype == BFLOAT16:
        sums = refs.conv_sums_bf16(*operands, float(bf16_from_bits(p["ins_fp"])))
        return bf16_result(sums, x, p["relu"])
    fill = low_byte(p["ins_val"], dtype_of(x).is_signed)
    return _scaled(case, refs.conv_sums_int8(*operands, fill), np.dtype(p["out_dtype"]))


def _byte_sum(case: CaseWithFacts, weight: Array | int, out_dtype: np.dtype) -> Expectation:
    p, x, bias = case.params, case.inputs["x"], case.inputs.get("bias")
    fill = low_byte(p["ins_val"], dtype_of(x).is_signed)
    sums = refs.sums_int8(x, weight, None, window_at(case.facts), fill)
    if bias is not None:  # a bias of 32 bits can make the sum wrap, which is an event
        sums = sums + bias[:, None, None].astype(np.int64 if bias.itemsize > 2 else np.int32)
    return _scaled(case, sums, out_dtype)


def _scaled(case: CaseWithFacts, sums: Array, out_dtype: np.dtype) -> Expectation:
    p, relu = case.params, case.params.get("relu", False)
    if "multiplier" not in case.inputs:
        return shifted_result(sums, p["rshift"], relu, out_dtype)
    multiplier, rshift = (case.inputs[name][:, None, None] for name in ("multiplier", "rshift"))
    if multiplier.min() < 0:
        raise Refusal("a multiplier is negative")
    if rshift.max() > MAX_RSHIFT or rshift.min() < -MAX_RSHIFT * p["left_shifts"]:
        raise Refusal("each rshift must be at most 31, and at least 0, or -31 with left_shifts")
    return multiplied_result(sums, multiplier, rshift, relu, out_dtype)


def _bf16_sum(case: CaseWithFacts, weight: Array | float) -> Expectation:
    p, x = case.params, case.inputs["x"]
    fill = float(bf16_from_bits(p["ins_fp"]))
    sums = refs.sums_bf16(x, weight, case.inputs.get("bias"), window_at(case.facts), fill)
    return bf16_result(sums, x, p.get("relu", False))


def max_pool(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype == BFLOAT16:
        y = refs.max_pool(x, window_at(case.facts), fill=float(bf16_from_bits(p["ins_fp"])))
        events = special_events(x)
    else:
        signed = dtype_of(x).is_signed
        # The chip treats the default fill of 0 as -128, so that by default padding never wins.
        fill = -128 if signed and p["ins_val"] == 0 else low_byte(p["ins_val"], signed)
        y = refs.max_pool(x, window_at(case.facts), fill=fill)
        events = {"lowest_maximum": bool(y.min() == (-128 if signed else 0))}
    events["negative_maximum"] = bool((y < 0).any())
    return Expectation({"y": Expected(y)}, events)


def min_pool(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, fill = case.inputs["x"], float(bf16_from_bits(case.params["ins_fp"]))
    y = refs.min_pool(x, window_at(case.facts), fill=fill)
    if x.dtype == BFLOAT16:
        events = special_events(x)
    else:
        events = {"highest_minimum": bool(y.max() == dtype_of(x).highest)}
    return Expectation({"y": Expected(y)}, events | {"positive_minimum": bool((y > 0).any())})
