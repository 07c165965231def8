"""The CV18xx kernels: each reference, paired with its strategy and its bins. All are bit exact."""

from collections.abc import Callable

import numpy as np

from kfuzz.core.case import Array, Case, Params
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.core.target import Target
from kfuzz.kernels.window_bins import WINDOW_CROSSES, window_groups, window_relations
from kfuzz.operators.kernel import CoveragePlan, Kernel
from kfuzz.refs import cv18xx as refs
from kfuzz.refs.formats import BF16_MAX, BFLOAT16, bf16_from_bits, shift_right_ties_up
from kfuzz.refs.window import Axis, Window
from kfuzz.space.draw import Strategy
from kfuzz.space.signature import Signature
from kfuzz.specs import cv18xx as specs
from kfuzz.specs.chips import CHIPS
from kfuzz.specs.cv18xx import BF16, BYTE
from kfuzz.specs.window import FOUR_PADS
from kfuzz.strategies import cv18xx as strategies


def window_of(case: Case) -> Window:
    p = case.params
    weight = case.inputs.get("weight")
    kernel = (p["kernel_h"], p["kernel_w"]) if weight is None else weight.shape[2:]
    return Window(
        *(
            Axis(
                kernel=size,
                stride=p[f"stride_{names.letter}"],
                dilation=p.get(f"dilation_{names.letter}", 1),
                pad_before=p.get(names.before, 0),
                pad_after=p.get(names.after, 0),
                ins=p.get(f"ins_{names.letter}", 0),
                ins_last=p.get(f"ins_last_{names.letter}", 0),
            )
            for names, size in zip(FOUR_PADS, kernel, strict=True)
        )
    )


def low_byte(value: int, signed: bool) -> int:
    """The low byte of `value`, as a number."""
    return (value + 128) % 256 - 128 if signed else value % 256


def _depthwise(case: Case, target: Target) -> Expectation:
    p, x = case.params, case.inputs["x"]
    weight = case.inputs.get("weight")
    if x.dtype == BFLOAT16:
        constant = float(bf16_from_bits(p.get("weight_const_fp", 0)))
        return _bf16_sum(case, constant if weight is None else weight)
    byte = low_byte(p.get("weight_const", 0), p.get("weight_const_signed", False))
    return _byte_sum(case, byte if weight is None else weight, np.dtype(p["out_dtype"]))


def _avg_pool(case: Case, target: Target) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype == BFLOAT16:
        constant = float(bf16_from_bits(p["avg_const_fp"]))
        return _bf16_sum(case, refs.mean_weight(constant, window_of(case)))
    return _byte_sum(case, p["avg_const"], x.dtype)


def _byte_sum(case: Case, weight: Array | int, out_dtype: np.dtype) -> Expectation:
    p, x = case.params, case.inputs["x"]
    fill = low_byte(p["ins_val"], x.dtype.kind == "i")
    sums = refs.sums_int8(x, weight, case.inputs.get("bias"), window_of(case), fill)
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
        "saturates_high": highest > (255 if out_dtype.kind == "u" else 127),
        "saturates_low": lowest < -128 and not p.get("relu"),
        "sum_past_16_bits": low < -(2**15) or high >= 2**15,
        "sum_past_24_bits": low < -(2**23) or high >= 2**23,
        "accumulator_wraps": low < -(2**31) or high >= 2**31,
    }


def _bf16_sum(case: Case, weight: Array | float) -> Expectation:
    p, x = case.params, case.inputs["x"]
    fill = float(bf16_from_bits(p["ins_fp"]))
    sums = refs.sums_bf16(x, weight, case.inputs.get("bias"), window_of(case), fill)
    events = _special_events(x) | {
        "bf16_tie": bool((sums.view(np.uint32) & 0xFFFF == 0x8000).any()),
        "invalid_sum": bool(np.isnan(sums).any()),
        "rounding_overflows": bool((np.abs(sums) >= BF16_MAX + 2.0**119).any()),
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


def _max_pool(case: Case, target: Target) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype == BFLOAT16:
        y = refs.max_pool(x, window_of(case), fill=float(bf16_from_bits(p["ins_fp"])))
        events = _special_events(x)
    else:
        signed = x.dtype.kind == "i"
        # The chip reads the default of 0 as "lowest", so that padding never wins unasked.
        fill = -128 if signed and p["ins_val"] == 0 else low_byte(p["ins_val"], signed)
        y = refs.max_pool(x, window_of(case), fill=fill)
        events = {"lowest_maximum": bool(y.min() == (-128 if signed else 0))}
    events["negative_maximum"] = bool((y < 0).any())
    return Expectation({"y": Expected(y)}, events)


_GROUPS = {
    "dtype": ("dtype == 'int8'", "dtype == 'uint8'", BF16),
    "batch": ("batch == 1", "batch == 2", "batch > 2"),
    "channels": ("channels == 1", "1 < channels < lanes", "channels == lanes", "channels > lanes"),
    "weights": ("has_weight", "not has_weight"),
    "constant": (
        "weight_const_signed and weight_const < 0",
        "not weight_const_signed and weight_const > 127",
        "weight_const > 255",
        "avg_const > 127",
    ),
    "bias": ("has_bias", "not has_bias"),
    "relu": ("relu", "not relu"),
    "output type": (f"{BYTE} and out_dtype == 'int8'", "out_dtype == 'uint8'"),
    "shift": (f"{BYTE} and rshift == 0", "rshift == 1", "1 < rshift < 16", "rshift >= 16"),
    "fill": ("fill == 0", "fill != 0"),
    "fill sign": ("ins_val < 0", "ins_val > 0", "ins_fp >= 32768"),
    "fill in": (
        "pad_top + pad_bottom > 0",
        "pad_left + pad_right > 0",
        "(ins_h > 0 and height > 1) or (ins_w > 0 and width > 1)",
        "ins_last_h + ins_last_w > 0",
    ),
    "taps": ("taps > 64", "taps > 256"),
    "bands": (
        "bands == 1",
        "1 < bands and bands * channels < lanes",
        "1 < bands == lanes // channels",
    ),
    "band overlap": (
        "kernel_h > stride_h",
        "kernel_h > band_out * stride_h",
        "kernel_h < stride_h",
    ),
    "unpack": ("unpack == 'skip'", "unpack == 'reload'"),
}
_CROSSES = (
    *WINDOW_CROSSES,
    ("dtype", "bias", "relu"),
    ("dtype", "fill", "fill in"),
    ("dtype", "weights"),
    ("dtype", "fast path"),
    ("batch", "channels"),
    ("bias", "channels"),
    ("weights", "dilation (h)"),
    ("weights", "dilation (w)"),
    ("bands", "band overlap"),
    ("bands", "bias"),
    ("bands", "unpack"),
)
_SPECIAL_EVENTS = dict.fromkeys(
    ("nan_input", "inf_input", "subnormal_input", "negative_zero_input"),
    f"{BF16} and data == 'specials'",
)
_LONG_RUN = "dtype == 'uint8' and data == 'extremes' and ins_val == -1"
# Only 255 * 255 wraps within what local memory holds, and only with most taps on inserted fill.
_WRAP = (
    f"{_LONG_RUN} and 182 < kernel_h < 200 and 182 < kernel_w < 200 and ins_h > 2 and ins_w > 2 "
    "and rshift > 24 and "
)
_SUM_EVENTS = _SPECIAL_EVENTS | {
    "positive_tie": "data == 'ties' and 0 < rshift < 12",
    "negative_tie": "data == 'ties' and 0 < rshift < 12",
    "negative_sum": "dtype != 'uint8'",
    "saturates_high": f"{BYTE} and data == 'extremes'",
    "saturates_low": "dtype == 'int8' and data == 'extremes'",
    "sum_past_16_bits": f"{BYTE} and data == 'extremes' and taps > 3 and rshift > 8",
    "sum_past_24_bits": f"{_LONG_RUN} and kernel_h > 24 and kernel_w > 24 and 16 < rshift < 24",
    "bf16_tie": f"{BF16} and data == 'ties'",
    "rounding_overflows": f"{BF16} and data == 'extremes' and 1 < taps < 10 and outputs > 30",
    "invalid_sum": f"{BF16} and data == 'extremes' and taps > 3",
}
_MAX_EVENTS = _SPECIAL_EVENTS | {
    "lowest_maximum": f"{BYTE} and data == 'extremes'",
    "negative_maximum": "dtype != 'uint8' and data == 'specials'",
}


def _kernel(
    signature: Signature,
    summary: str,
    expect: Callable[[Case, Target], Expectation],
    strategy: Strategy = strategies.PLAIN,
) -> Kernel:
    events = _MAX_EVENTS if expect is _max_pool else _SUM_EVENTS
    if signature is specs.DEPTHWISE:
        constant = "weight_const == 255 and not weight_const_signed"
        events = events | {"accumulator_wraps": _WRAP + constant}
    elif signature is specs.AVG_POOL:
        events = events | {"accumulator_wraps": _WRAP + "avg_const == 255"}
    limits = specs.limits(CHIPS["cv183x"], signature.name)
    relations = window_relations(FOUR_PADS, signature.names)
    groups = window_groups(FOUR_PADS, signature.names) | _GROUPS
    coverage = CoveragePlan(groups, _CROSSES, events, relations, room=("height", "width"))
    return Kernel(signature, summary, expect, strategy, limits, coverage)


KERNELS = (
    _kernel(specs.DEPTHWISE, "depthwise convolution, with insertion and dilation", _depthwise),
    _kernel(specs.DEPTHWISE_SAME, 'depthwise in the "same" packing', _depthwise, strategies.SAME),
    _kernel(
        specs.DEPTHWISE_SAME_PAD,
        'depthwise in the "same_pad" packing',
        _depthwise,
        strategies.SAME_PAD,
    ),
    _kernel(specs.AVG_POOL, "average pooling, by a constant and a shift", _avg_pool),
    _kernel(specs.MAX_POOL, "max pooling", _max_pool),
)
