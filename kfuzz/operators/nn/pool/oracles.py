"""The oracles of the pooling operators: expected outputs and their bounds."""

from dataclasses import replace

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected
from kfuzz.bounds import (
    FORMATS,
    accumulator_format,
    allow_any_where,
    bounded,
    candidates_of_maximum,
    float_events,
    linear_sums,
    saturated,
    selection_bounds,
    size_events,
    sum_events,
    tie_events,
    under_infinity_rule,
    with_nan_setting,
)
from kfuzz.operators.nn.shared.products import CLAMPS
from kfuzz.refs import Axis, ceiled, divided, tap_counts, window_maxima, window_sums
from kfuzz.toolkit import DTYPES, Array, Settings, axes_at


@with_nan_setting
@np.errstate(all="ignore")
def average(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    window = _window(case)
    counts = tap_counts(axes_at(case.facts), x.shape, p["ceil_mode"], p["count_include_pad"])
    divisor = np.maximum(counts, case.facts["taps"] if p["count_overhang"] else 1)
    if DTYPES[x.dtype.name].is_integer:
        sums = window_sums(x, window, np.int64)
        is_tie, rounding = 2 * (sums % divisor) == divisor, settings["average_rounding"]
        value = divided(sums, divisor, "half-away" if rounding == "any" else rounding)
        y, events = saturated(value, p, x.dtype.name)
        if rounding == "any":
            ends = np.where(is_tie, [sums // divisor, sums // divisor + 1], value)
            low, high = ends.clip(p["act_min"], p["act_max"])
            y = replace(y, low=low, high=high)
        y = allow_any_where(y, DTYPES[x.dtype.name].highest * case.facts["taps"] >= 2**31)
        events |= tie_events(sums, is_tie) | size_events(sums)
    else:
        terms = linear_sums(
            lambda image, one: window_sums(image, window) * one,
            x,
            np.ones(1, x.dtype),
            None,
        )
        output_format, accumulator = FORMATS[x.dtype.name], accumulator_format(x.dtype, settings)
        terms = under_infinity_rule(terms, settings)
        y = bounded(terms, output_format, accumulator, divisor, CLAMPS[p["activation"]])
        if settings["rounded_reciprocal"]:
            y = _or_by_rounded_reciprocal(y, case, divisor, settings)
        events = float_events(x) | sum_events(terms.total, y)
    events["empty_window"] = not counts.all()
    return Expectation({"y": allow_any_where(y, counts == 0)}, events)


def _or_by_rounded_reciprocal(
    y: Expected, case: CaseWithFacts, divisor: Array, settings: Settings
) -> Expected:
    """Widen an average's bounds for a kernel that multiplies by `1 / divisor` in its own format."""
    x, window = case.inputs["x"], _window(case)
    own_format, clamp = FORMATS[x.dtype.name], CLAMPS[case.params["activation"]]
    reciprocal = own_format.rounded(1 / divisor)
    terms = linear_sums(lambda image, by: window_sums(image, window) * by, x, reciprocal, None)
    terms = under_infinity_rule(terms, settings)
    other = bounded(terms, own_format, accumulator_format(x.dtype, settings), clamp=clamp)
    assert y.low is not None and y.high is not None and other.low is not None
    assert other.high is not None
    return replace(y, low=np.minimum(y.low, other.low), high=np.maximum(y.high, other.high))


@with_nan_setting
@np.errstate(all="ignore")
def maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, window = case.params, case.inputs["x"], _window(case)
    largest = window_maxima(x, window)
    if x.dtype.name in FORMATS:
        if settings["infinities"] == "cv18xx":
            has_special = window_maxima(~np.isfinite(x), window) > 0
            largest = np.where(has_special, np.inf, largest)
        numbers = candidates_of_maximum(lambda values: window_maxima(values, window), x)
        y = selection_bounds(largest, numbers, FORMATS[x.dtype.name], CLAMPS[p["activation"]])
        events = float_events(x)
    else:
        lowest = DTYPES[x.dtype.name].lowest
        largest = np.maximum(largest, lowest)
        y, events = Expected(largest.astype(x.dtype)), {}
        if x.dtype == np.int8 or p["has_clamp"]:
            y, events = saturated(largest, p, x.dtype.name)
        events["lowest_maximum"] = bool(largest.min() == lowest)
    counts = tap_counts(axes_at(case.facts), x.shape, p["ceil_mode"])
    events["negative_maximum"] = bool(((largest < 0) & (counts > 0)).any())
    events["empty_window"] = not counts.all()
    return Expectation({"y": allow_any_where(y, counts == 0)}, events)


def _window(case: CaseWithFacts) -> tuple[Axis, ...]:
    window = axes_at(case.facts)
    return ceiled(window, case.inputs["x"].shape) if case.params["ceil_mode"] else window
