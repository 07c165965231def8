"""What each pool should give, and how closely."""

from dataclasses import replace

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import (
    accumulator_format,
    allow_any_where,
    bounded,
    linear_sums,
    selected,
)
from kfuzz.operators.float_events import float_events, sum_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn.shared.products import CLAMPS
from kfuzz.operators.requantization import clamped, size_events, tie_events
from kfuzz.refs.nn import ceiled, tap_counts, window_maxima, window_sums
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.quantization import divided
from kfuzz.refs.window import Axis
from kfuzz.strategies.images import axes_at


@np.errstate(all="ignore")
def average(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    window = _window(case)
    counts = tap_counts(axes_at(case.facts), x.shape, p["ceil_mode"], p["count_include_pad"])
    divisor = np.maximum(counts, case.facts["taps"] if p["count_overhang"] else 1)
    if dtype_of(x).is_integer:
        sums = window_sums(x, window, np.int64)
        is_tie, rounding = 2 * (sums % divisor) == divisor, settings["average_rounding"]
        value = divided(sums, divisor, "half-away" if rounding == "any" else rounding)
        y, events = clamped(value, p, x.dtype.name)
        if rounding == "any":
            ends = np.where(is_tie, [sums // divisor, sums // divisor + 1], value)
            low, high = ends.clip(p["act_min"], p["act_max"])
            y = replace(y, low=low, high=high)
        y = allow_any_where(y, dtype_of(x).highest * case.facts["taps"] >= 2**31)
        events |= tie_events(sums, is_tie) | size_events(sums)
    else:
        terms = linear_sums(
            lambda image, one: window_sums(image, window) * one,
            x,
            np.ones(1, x.dtype),
            None,
        )
        output_format, accumulator = FORMATS[x.dtype.name], accumulator_format(x.dtype, settings)
        y = bounded(terms, output_format, accumulator, divisor, CLAMPS[p["activation"]])
        events = float_events(x) | sum_events(terms.total, y)
    events["empty_window"] = not counts.all()
    return Expectation({"y": allow_any_where(y, counts == 0)}, events)


@np.errstate(all="ignore")
def maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, window = case.params, case.inputs["x"], _window(case)
    largest = window_maxima(x, window)
    if x.dtype.name in FORMATS:
        y = selected(largest, FORMATS[x.dtype.name], CLAMPS[p["activation"]])
        events = float_events(x)
    else:
        lowest = dtype_of(x).lowest
        largest = np.maximum(largest, lowest)
        y, events = Expected(largest.astype(x.dtype)), {}
        if x.dtype == np.int8 or p["has_clamp"]:
            y, events = clamped(largest, p, x.dtype.name)
        events["lowest_maximum"] = bool(largest.min() == lowest)
    counts = tap_counts(axes_at(case.facts), x.shape, p["ceil_mode"])
    events["negative_maximum"] = bool(((largest < 0) & (counts > 0)).any())
    events["empty_window"] = not counts.all()
    return Expectation({"y": allow_any_where(y, counts == 0)}, events)


def _window(case: CaseWithFacts) -> tuple[Axis, ...]:
    window = axes_at(case.facts)
    return ceiled(window, case.inputs["x"].shape) if case.params["ceil_mode"] else window
