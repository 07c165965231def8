"""What each standard convolution and pool should give, and how closely."""

from collections.abc import Callable
from functools import partial

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import (
    accumulator_format,
    bounded,
    input_format,
    linear_sums,
    opened,
    selected,
)
from kfuzz.operators.float_events import float_events, sum_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.requantization import (
    MOST_PRODUCT,
    clamped,
    requantized,
    size_events,
    tie_events,
)
from kfuzz.refs import nn_int8
from kfuzz.refs.convolution import conv2d, max_pool2d
from kfuzz.refs.nn import ceiled, scatter2d, tap_counts
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.window import Window, taps
from kfuzz.strategies.images import window_at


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
        terms = weight.size // case.facts["filters"]
        return requantized(case, sums, settings, 1, MOST_PRODUCT * terms, weight.min() >= -127)
    bias = case.inputs["bias"].reshape(-1, 1, 1) if "bias" in case.inputs else None
    parts = linear_sums(apply, x, weight, bias, (0, 2, 3), input_format(x.dtype, settings))
    y = bounded(parts, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings))
    return Expectation({"y": y}, float_events(x) | sum_events(parts.total, y))


@np.errstate(all="ignore")
def average(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    window = _sliding(case)
    counts = tap_counts(window_at(case.facts), x.shape, p["ceil_mode"], p["count_include_pad"])
    divisor = np.maximum(counts, 1)
    if x.dtype == np.int8:
        sums = taps(x, window, 0).sum(axis=(0, 1), dtype=np.int64)
        y, events = clamped(nn_int8.divide_half_away(sums, divisor), p)
        events |= tie_events(sums, 2 * (sums % divisor) == divisor) | size_events(sums)
    else:
        terms = linear_sums(
            lambda image, one: taps(image, window, 0).sum(axis=(0, 1)) * one,
            x,
            np.ones(1, x.dtype),
            None,
        )
        y = bounded(terms, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings), divisor)
        events = float_events(x) | sum_events(terms.total, y)
    events["empty_window"] = not counts.all()
    return Expectation({"y": opened(y, counts == 0)}, events)


@np.errstate(all="ignore")
def maximum(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    largest = max_pool2d(x, _sliding(case))
    if x.dtype.name in FORMATS:
        y = selected(largest, FORMATS[x.dtype.name])
        events = float_events(x)
    else:
        lowest = dtype_of(x).lowest
        largest = np.maximum(largest, lowest)
        y, events = Expected(largest.astype(x.dtype)), {}
        if x.dtype == np.int8:
            y, events = clamped(largest, p)
        events["lowest_maximum"] = bool(largest.min() == lowest)
    counts = tap_counts(window_at(case.facts), x.shape, p["ceil_mode"])
    events["negative_maximum"] = bool(((largest < 0) & (counts > 0)).any())
    events["empty_window"] = not counts.all()
    return Expectation({"y": opened(y, counts == 0)}, events)


def _sliding(case: CaseWithFacts) -> Window:
    window = window_at(case.facts)
    return ceiled(window, case.inputs["x"].shape) if case.params["ceil_mode"] else window
