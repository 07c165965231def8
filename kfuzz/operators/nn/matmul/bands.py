"""Fills and checks a very large fully connected layer one *band* of its filters at a time.

Otherwise each step would hold several copies of the weights in float64.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected
from kfuzz.strategies import Rng
from kfuzz.toolkit import DTYPES, Array, Facts, Oracle, Settings, Tensors

BAND_WEIGHTS = 2**22
_NOT_PER_FILTER = ("x", "input_block_scale", "input_scale", "output_scale")


def _band_filters(facts: Facts) -> int:
    return int(max(BAND_WEIGHTS // facts["channels"], 2))


def _select_filters(tensors: Tensors, filters: int, index: Array | slice) -> Tensors:
    """Index the filters of each tensor that has a value or a row for every filter."""
    return {
        name: each[index] if name not in _NOT_PER_FILTER and len(each) == filters else each
        for name, each in tensors.items()
    }


def fill_in_bands(fill: Callable[[Rng, Facts], Tensors], rng: Rng, facts: Facts) -> Tensors:
    """Generate one band of filters, and fill the layer with random copies of them."""
    count = _band_filters(facts)
    if facts["filters"] <= count:
        return fill(rng, facts)
    band = fill(rng, facts | {"filters": count})
    band["weight"] = band["weight"].astype(DTYPES[facts["weight_dtype"]].numpy)
    return _select_filters(band, count, rng.integers(count, size=(facts["filters"],)))


def expect_in_bands(oracle: Oracle, case: CaseWithFacts, settings: Settings) -> Expectation:
    count, filters = _band_filters(case.facts), case.facts["filters"]
    if filters <= count:
        return oracle(case, settings)
    bands = []
    for start in range(0, filters, count):
        inputs = _select_filters(case.inputs, filters, slice(start, start + count))
        facts = case.facts | {"filters": len(inputs["weight"])}
        bands.append(oracle(replace(case, inputs=inputs, facts=facts), settings))
    events = {name: any(each.events.get(name) for each in bands) for name in bands[0].events}
    unjudged = max(each.unjudged for each in bands)
    return Expectation({"y": _concatenate([each.outputs["y"] for each in bands])}, events, unjudged)


def _concatenate(parts: list[Expected]) -> Expected:
    value = np.concatenate([each.value for each in parts], axis=-1)
    if all(each.low is None for each in parts):
        return replace(parts[0], value=value)

    lows, highs = zip(*map(_bounds, parts), strict=True)
    low, high = (np.concatenate(ends, axis=-1) for ends in (lows, highs))
    return replace(parts[0], value=value, low=low, high=high)


def _bounds(part: Expected) -> list[Array]:
    ends = (part.value if end is None else end for end in (part.low, part.high))
    return [np.broadcast_to(end, part.value.shape).astype(np.float64) for end in ends]
