"""What each standard convolution and pool should give, and how closely."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import (
    accumulator_format,
    allow_any_where,
    linear_sums,
    selected,
    sum_bounds,
)
from kfuzz.operators.float_events import float_events, sum_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn.products import CLAMPS, Product, judged
from kfuzz.operators.requantization import clamped, size_events, tie_events
from kfuzz.refs.convolution import convolve
from kfuzz.refs.nn import ceiled, scatter2d, tap_counts
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.quantization import divided
from kfuzz.refs.window import Axis, tap_axes, taps
from kfuzz.strategies.images import axes_at


def convolution(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, weight = case.params, case.inputs["x"], case.inputs["weight"]
    apply: Callable[[Array, Array], Array]
    if "output_pad_h" not in p:
        apply = partial(convolve, window=axes_at(case.facts), groups=p["groups"])
    else:
        more = p["output_pad_h"], p["output_pad_w"]
        apply = partial(scatter2d, window=axes_at(case.facts), groups=p["groups"], output_pad=more)
    zero_points = p["input_zero_point"], p["weight_zero_point"]
    terms, padded_axes = weight.size // case.facts["filters"], (0, *range(2, x.ndim))
    return judged(case, Product(apply, x, weight, zero_points, terms, 1, padded_axes), settings)


@np.errstate(all="ignore")
def average(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    window = _sliding(case)
    counts = tap_counts(axes_at(case.facts), x.shape, p["ceil_mode"], p["count_include_pad"])
    divisor = np.maximum(counts, case.facts["taps"] if p["count_overhang"] else 1)
    if dtype_of(x).is_integer:
        sums = taps(x, window, 0).sum(axis=tap_axes(window), dtype=np.int64)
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
            lambda image, one: taps(image, window, 0).sum(axis=tap_axes(window)) * one,
            x,
            np.ones(1, x.dtype),
            None,
        )
        form, wide = FORMATS[x.dtype.name], accumulator_format(x.dtype, settings)
        y = sum_bounds(terms, form, wide, divisor, CLAMPS[p["activation"]])
        events = float_events(x) | sum_events(terms.total, y)
    events["empty_window"] = not counts.all()
    return Expectation({"y": allow_any_where(y, counts == 0)}, events)


@np.errstate(all="ignore")
def maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x, window = case.params, case.inputs["x"], _sliding(case)
    largest = taps(x.astype(np.float64), window, -np.inf).max(axis=tap_axes(window))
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


def _sliding(case: CaseWithFacts) -> tuple[Axis, ...]:
    window = axes_at(case.facts)
    return ceiled(window, case.inputs["x"].shape) if case.params["ceil_mode"] else window
