"""The parts that the declarations of matmul, fully connected and attention share."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expectation
from kfuzz.operators import requantization
from kfuzz.operators.bounds import accumulator_format, bounded, input_format, linear_sums
from kfuzz.operators.float_events import float_events, sum_events
from kfuzz.operators.kernel import BatchPart, Settings
from kfuzz.operators.nn.common import PRECISIONS, PRODUCT_SETTINGS, ZERO_POINT
from kfuzz.operators.nn.common import RECIPES as WINDOW_RECIPES
from kfuzz.operators.nn.facts import INT8
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, Knobs
from kfuzz.refs.nn_formats import FORMATS

# Enough for a case with a second tile of 128 along every axis. Few cases come near it.
MOST_WORK = 2**22
RECIPES = (*WINDOW_RECIPES, "dense")
SETTINGS = requantization.SETTINGS | PRODUCT_SETTINGS
CONVENTIONS = requantization.ROUNDINGS | PRECISIONS

REQUANTIZED = f"{INT8} and out_dtype == 'same'"
INT8_OUTPUT: Knobs = {
    "out_dtype": Values(("same", "int32"), when=INT8),
    "per_tensor": Values(FLAG, when=REQUANTIZED),
    "output_zero_point": Values(ZERO_POINT.values, when=REQUANTIZED),
    **requantization.clamp_knobs(REQUANTIZED),
}
INT8_EXTRAS = {"int32": "out_dtype == 'int32'", "per_tensor": "per_tensor"}


def scale_inputs(channels: str) -> dict[str, Tensor]:
    each = Tensor("int32", (f"1 if per_tensor else {channels}",), when=REQUANTIZED)
    return {"multiplier": each, "shift": each}


def configure(settings: Settings) -> Limits:
    return Limits(facts=requantization.facts_of_settings(settings))


@np.errstate(all="ignore")
def float_product(
    apply: Callable[[Array, Array], Array],
    x: Array,
    weight: Array,
    bias: Array | None,
    settings: Settings,
) -> Expectation:
    sums = linear_sums(apply, x, weight, bias, narrow=input_format(x.dtype, settings))
    y = bounded(sums, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings))
    return Expectation({"y": y}, float_events(x) | sum_events(sums.total, y))


def int8_product(
    case: CaseWithFacts, products: Array, settings: Settings, reach: int, has_usual_weights: bool
) -> Expectation:
    """`products` are the sums in float64, which holds them exactly and multiplies faster."""
    sums = products.astype(np.int64)
    if case.params["out_dtype"] == "int32":
        return requantization.raw_sums(case, sums, settings, reach, has_usual_weights)
    return requantization.requantized(case, sums, settings, -1, reach, has_usual_weights)


def parts_along(
    case: CaseWithFacts, noun: str, input_axes: Mapping[str, int], output_axis: int, length: int
) -> Iterator[BatchPart]:
    """Parts of a batch that lies along one axis, counted from the end, of `y` and of some inputs.

    The larger parts are for a target that does not take the smaller ones.
    """
    if length == 1:
        return
    cuts = {
        f"its last {noun} alone": slice(length - 1, None),
        f"a batch with each {noun} in the opposite place": slice(None, None, -1),
    }
    for count in (2**power for power in reversed(range((length - 1).bit_length()))):
        cuts[f"a batch that ends with {noun} {count - 1}"] = slice(count)
    for words, cut in cuts.items():
        inputs = {
            name: np.ascontiguousarray(case.inputs[name][_at(axis, cut)])
            for name, axis in input_axes.items()
        }
        yield words, case.inputs | inputs, _at(output_axis, cut)


def _at(axis: int, cut: slice) -> Any:
    return (..., cut, *[slice(None)] * (-1 - axis))
