"""Brings int32 sums back to int8 as TensorFlow Lite does, for every kernel that has that step."""

from dataclasses import replace

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.limits import Rule
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import opened
from kfuzz.operators.kernel import Settings
from kfuzz.operators.terms import Values
from kfuzz.refs import nn_int8
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.space.conditions import parse

Events = dict[str, bool]
# A rounding that no target can declare, but that a finding can point to.
UPWARD = "upward"
SETTINGS: dict[str, tuple[str | bool, ...]] = {
    # "any" admits a float32 product too.
    "rounding": ("double", "single", "any"),
    # Whether it takes any multiplier from 0, a shift of -31, a weight of -128 and sums that wrap.
    "extremes": (False, True),
}
ROUNDINGS = {
    "double rounding": {"rounding": "double"},
    "single rounding": {"rounding": "single"},
    "double rounding whose shift takes ties upward": {"rounding": UPWARD},
}
CLAMP_IN_ORDER = Rule("clamp-in-order", "act_min <= act_max", enforced=False)
UNUSUAL = (
    "a multiplier below 2^30, a shift below -30, a weight of -128 or an int32 overflow is judged "
    "only with extremes = true, and a negative multiplier or a shift outside -31 to 30 never"
)
MOST_PRODUCT = 256 * 127  # of an input less its zero point, and a weight


def clamp_knobs(when: str | None) -> dict[str, Values]:
    return {
        "act_min": Values(range(-128, 128), default=-128, when=when),
        "act_max": Values(range(-128, 128), default=127, when=when),
    }


def facts_of_settings(settings: Settings) -> dict[str, str]:
    """What the data recipes need to know of a target."""
    return {"extremes": "True"} if settings["extremes"] else {}


def likely_events(when: str, channels: str, has_bias: str = "True") -> dict[str, str]:
    """The events of `requantized`, each with the condition under which it is likely."""
    likely = {
        "clamps_low": "act_min > -20",
        "clamps_high": "act_max < 20",
        "positive_tie": "data == 'ties'",
        "negative_tie": "data == 'ties'",
        "roundings_differ": "data == 'ties'",
        "negative_tie_in_shift": "data == 'ties'",
        "result_past_16_bits": f"data == 'extremes' and {channels} > 3",
        "left_shift": "data == 'small'",
        "no_shift": "data == 'small'",
        "long_right_shift": f"data == 'specials' and {has_bias}",
        "lowest_multiplier": "data == 'ties'",
        "top_multiplier": f"data == 'extremes' and {channels} > 3",
    }
    return {event: f"{when} and {condition}" for event, condition in likely.items()}


def requantized(
    case: CaseWithFacts,
    products: Array,
    settings: Settings,
    axis: int,
    reach: int,
    has_usual_weights: bool = True,
) -> Expectation:
    """`products` are the sums without their bias, with a channel for each index of `axis`.

    `reach` is the most that a partial sum of them can be.
    """
    p, along = case.params, [1] * products.ndim
    along[axis] = -1
    bias, multiplier, given_shift = (
        case.inputs.get(name, np.zeros(1)).astype(np.int64).reshape(along)
        for name in ("bias", "multiplier", "shift")
    )
    shift = given_shift.clip(nn_int8.MIN_SHIFT, nn_int8.MAX_SHIFT)
    sums = nn_int8.wrap32(products + bias)
    results = {name: way(sums, multiplier, shift) for name, way in nn_int8.REQUANTIZE.items()}
    results[UPWARD] = nn_int8.requantize_double_upward(sums, multiplier, shift)
    zero = p["output_zero_point"]
    value = results.get(settings["rounding"], results["double"])
    y, events = clamped(nn_int8.wrap32(value + zero), p)
    # A framework may round in any way in some kernels, or on code paths that its options choose.
    any_when = parse(settings.get("any_rounding_when", "False"))
    if settings["rounding"] == "any" or any_when.value({**p, "kernel": case.kernel}):
        ways = [*results.values(), *_in_float32(sums * np.ldexp(multiplier, shift - 31))]
        admitted = (np.array(ways) + zero).clip(p["act_min"], p["act_max"])
        y = replace(y, low=admitted.min(axis=0), high=admitted.max(axis=0))
    visible = (p["act_min"] <= results["single"] + zero) & (
        results["single"] + zero <= p["act_max"]
    )
    half = 1 << (30 - shift)
    events |= tie_events(sums, visible & (sums * multiplier & (2 * half - 1) == half))
    events |= size_events(sums) | {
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
    # A converter could have made these values, and no usual kernel overflows on them.
    is_ordinary = (
        has_usual_weights
        and multiplier.min() >= 2**30
        and shift.min() >= -30
        and reach + np.abs(bias).max() < 2**31  # kernels add the bias first or last
        and (np.abs(products + bias) < 2**30 >> np.maximum(shift, 0)).all()  # a bit to round in
    )
    judged = defined and (settings["extremes"] or is_ordinary)
    return Expectation({"y": opened(y, not judged)}, events, unjudged="" if judged else UNUSUAL)


def raw_sums(
    case: CaseWithFacts, products: Array, settings: Settings, reach: int, has_usual_weights: bool
) -> Expectation:
    """The int32 sums as they are, with any bias along their last axis."""
    bias = case.inputs.get("bias", np.zeros(1)).astype(np.int64)
    judged = settings["extremes"] or (has_usual_weights and reach + np.abs(bias).max() < 2**31)
    y = opened(Expected((products + bias).astype(np.int32)), not judged)
    return Expectation({"y": y}, size_events(products + bias), "" if judged else UNUSUAL)


def _in_float32(exact: Array) -> tuple[Array, Array]:
    """The least and the most that a nearest whole number can be, with ties going either way.

    The sum, the scale's product and quotient, and the result each round to float32 once, and
    adding the zero point before the last rounding may cost a float32 step at 256.
    """
    error = np.abs(exact) * 5 * FORMATS["float32"].unit + 2.0**-15
    return np.ceil(exact - error - 0.5), np.floor(exact + error + 0.5)


def clamped(values: Array, p: Params) -> tuple[Expected, Events]:
    low, high = p["act_min"], p["act_max"]
    events = {"clamps_low": bool(values.min() < low), "clamps_high": bool(values.max() > high)}
    return Expected(values.clip(low, high).astype(np.int8), clamp=(low, high)), events


def tie_events(sums: Array, ties: Array) -> Events:
    return {
        "positive_tie": bool((ties & (sums > 0)).any()),
        "negative_tie": bool((ties & (sums < 0)).any()),
    }


def size_events(sums: Array) -> Events:
    low, high = int(sums.min()), int(sums.max())
    return {"negative_sum": low < 0, "sum_past_16_bits": low < -(2**15) or high >= 2**15}
