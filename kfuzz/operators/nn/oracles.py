"""What each standard convolution and pool should give, and how closely."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import accumulator_format, bounded, linear_sums, opened, selected
from kfuzz.operators.kernel import Settings
from kfuzz.refs import nn_int8
from kfuzz.refs.convolution import conv2d, max_pool2d
from kfuzz.refs.nn import ceiled, scatter2d, tap_counts
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.window import Window, taps
from kfuzz.space.conditions import parse
from kfuzz.strategies.images import window_at

Events = dict[str, bool]
# A rounding that no target can declare, but that a finding can point to.
UPWARD = "upward"
UNUSUAL = (
    "a multiplier below 2^30, a shift below -30, a weight of -128 or an int32 overflow is judged "
    "only with extremes = true, and a negative multiplier or a shift outside -31 to 30 never"
)


@np.errstate(all="ignore")
def convolution(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, weight = case.params, case.inputs["x"], case.inputs["weight"]
    apply: Callable[[Array, Array], Array]
    if "output_pad_h" not in p:
        apply = partial(conv2d, window=window_at(case.facts), groups=p["groups"])
    else:
        more = p["output_pad_h"], p["output_pad_w"]
        apply = partial(
            scatter2d, window=window_at(case.facts), groups=p["groups"], output_pad=more
        )
    if x.dtype == np.int8:
        # Padding holds the zero point. float64 holds these sums exactly, and multiplies faster.
        sums = apply(x.astype(np.int64) - p["input_zero_point"], weight).astype(np.int64)
        return _requantized(case, sums, settings)
    bias = case.inputs["bias"].reshape(-1, 1, 1) if "bias" in case.inputs else None
    terms = linear_sums(apply, x, weight, bias, padded_axes=(0, 2, 3))
    y = bounded(terms, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings))
    return Expectation({"y": y}, _float_events(x, y) | _sum_events(terms.total, y))


@np.errstate(all="ignore")
def average(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    window = _sliding(case)
    counts = tap_counts(window_at(case.facts), x.shape, p["ceil_mode"], p["count_include_pad"])
    divisor = np.maximum(counts, 1)
    if x.dtype == np.int8:
        sums = taps(x, window, 0).sum(axis=(0, 1), dtype=np.int64)
        y, events = _clamped(nn_int8.divide_half_away(sums, divisor), p)
        events |= _tie_events(sums, 2 * (sums % divisor) == divisor) | _size_events(sums)
    else:
        terms = linear_sums(
            lambda image, one: taps(image, window, 0).sum(axis=(0, 1)) * one,
            x,
            np.ones(1, x.dtype),
            None,
        )
        y = bounded(terms, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings), divisor)
        events = _float_events(x, y) | _sum_events(terms.total, y)
    events["empty_window"] = not counts.all()
    return Expectation({"y": opened(y, counts == 0)}, events)


@np.errstate(all="ignore")
def maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    largest = max_pool2d(x, _sliding(case))
    if x.dtype.name in FORMATS:
        y = selected(largest, FORMATS[x.dtype.name])
        events = _float_events(x, y)
    else:
        lowest = dtype_of(x).lowest
        largest = np.maximum(largest, lowest)
        y, events = Expected(largest.astype(x.dtype)), {}
        if x.dtype == np.int8:
            y, events = _clamped(largest, p)
        events["lowest_maximum"] = bool(largest.min() == lowest)
    counts = tap_counts(window_at(case.facts), x.shape, p["ceil_mode"])
    events["negative_maximum"] = bool(((largest < 0) & (counts > 0)).any())
    events["empty_window"] = not counts.all()
    return Expectation({"y": opened(y, counts == 0)}, events)


def _sliding(case: CaseWithFacts) -> Window:
    window = window_at(case.facts)
    return ceiled(window, case.inputs["x"].shape) if case.params["ceil_mode"] else window


def _per_filter(case: CaseWithFacts, name: str) -> Array:
    return case.inputs.get(name, np.zeros(1)).astype(np.int64).reshape(-1, 1, 1)


def _requantized(case: CaseWithFacts, products: Array, settings: Settings) -> Expectation:
    p = case.params
    bias, multiplier, given_shift = (_per_filter(case, n) for n in ("bias", "multiplier", "shift"))
    shift = given_shift.clip(nn_int8.MIN_SHIFT, nn_int8.MAX_SHIFT)
    sums = nn_int8.wrap32(products + bias)
    results = {name: way(sums, multiplier, shift) for name, way in nn_int8.REQUANTIZE.items()}
    results[UPWARD] = nn_int8.requantize_double_upward(sums, multiplier, shift)
    zero = p["output_zero_point"]
    value = results.get(settings["rounding"], results["double"])
    y, events = _clamped(nn_int8.wrap32(value + zero), p)
    # A framework may round in any way on some of its code paths, which its options choose.
    if settings["rounding"] == "any" or parse(settings.get("any_rounding_when", "False")).value(p):
        ways = [*results.values(), *_in_float32(sums * np.ldexp(multiplier, shift - 31))]
        admitted = (np.array(ways) + zero).clip(p["act_min"], p["act_max"])
        y = replace(y, low=admitted.min(axis=0), high=admitted.max(axis=0))
    visible = (p["act_min"] <= results["single"] + zero) & (
        results["single"] + zero <= p["act_max"]
    )
    half = 1 << (30 - shift)
    events |= _tie_events(sums, visible & (sums * multiplier & (2 * half - 1) == half))
    events |= _size_events(sums) | {
        "roundings_differ": bool((visible & (results["single"] != results["double"])).any()),
        "negative_tie_in_shift": bool((visible & (results[UPWARD] != results["double"])).any()),
        "result_past_16_bits": bool(np.abs(value).max() >= 2**15),
        "left_shift": bool(shift.max() > 0),
        "no_shift": not shift.all(),
        "long_right_shift": bool(shift.min() < -16),
        "lowest_multiplier": bool((multiplier == 2**30).any()),
        "top_multiplier": bool(multiplier.max() > 2**31 - 512),
    }
    defined = multiplier.min() >= 0 and (shift == given_shift).all()
    judged = defined and (settings["extremes"] or _ordinary(case, products + bias))
    return Expectation({"y": opened(y, not judged)}, events, unjudged="" if judged else UNUSUAL)


def _in_float32(exact: Array) -> tuple[Array, Array]:
    """The least and the most that a nearest whole number can be, with ties going either way.

    The sum, the scale's product and quotient, and the result each round to float32 once, and
    adding the zero point before the last rounding may cost a float32 step at 256.
    """
    error = np.abs(exact) * 5 * FORMATS["float32"].unit + 2.0**-15
    return np.ceil(exact - error - 0.5), np.floor(exact + error + 0.5)


def _ordinary(case: CaseWithFacts, sums: Array) -> bool:
    """Whether a converter could have made these values, and no usual kernel overflows on them."""
    bias, multiplier, shift = (_per_filter(case, n) for n in ("bias", "multiplier", "shift"))
    weight = case.inputs["weight"]
    # Kernels add the bias first or last, and may add the zero point's share apart from the rest.
    reach = 256 * 127 * (weight.size // len(shift)) + np.abs(bias).max()
    return bool(
        multiplier.min() >= 2**30
        and shift.min() >= -30
        and weight.min() >= -127
        and reach < 2**31
        and (np.abs(sums) < 2**30 >> np.maximum(shift, 0)).all()  # with a bit spare to round in
    )


def _clamped(values: Array, p: Params) -> tuple[Expected, Events]:
    low, high = p["act_min"], p["act_max"]
    events = {"clamps_low": bool(values.min() < low), "clamps_high": bool(values.max() > high)}
    return Expected(values.clip(low, high).astype(np.int8), clamp=(low, high)), events


def _tie_events(sums: Array, ties: Array) -> Events:
    return {
        "positive_tie": bool((ties & (sums > 0)).any()),
        "negative_tie": bool((ties & (sums < 0)).any()),
    }


def _size_events(sums: Array) -> Events:
    low, high = int(sums.min()), int(sums.max())
    return {"negative_sum": low < 0, "sum_past_16_bits": low < -(2**15) or high >= 2**15}


def _sum_events(total: Array, y: Expected) -> Events:
    return {
        "negative_sum": bool((total < 0).any()),
        "sum_past_float16": bool((np.abs(total) > 65504).any()),
        "judged_exactly": bool(np.all(y.low == y.high)),
    }


def _float_events(x: Array, y: Expected) -> Events:
    values = x.astype(np.float32)
    sizes = np.abs(values)
    return {
        "nan_input": bool(np.isnan(sizes).any()),
        "inf_input": bool(np.isinf(sizes).any()),
        "subnormal_input": bool(((sizes > 0) & (sizes < FORMATS[x.dtype.name].tiny)).any()),
        "negative_zero_input": bool((values.view(np.uint32) == 2**31).any()),
    }
