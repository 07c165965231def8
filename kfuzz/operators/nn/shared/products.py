"""The oracle of any standard operator whose outputs are sums of products, in any of its formats."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kfuzz import CaseWithFacts, Expectation
from kfuzz.bounds import (
    FORMATS,
    INPUT_FORMATS,
    UNUSUAL_SCALES,
    Clamp,
    Format,
    IntegerSums,
    Sums,
    accumulator_format,
    allow_any_where,
    bounded,
    float_events,
    has_usual_scales,
    input_format,
    linear_sums,
    quantization_of,
    raw_sums,
    requantized,
    scaled_sums,
    sum_events,
    under_infinity_rule,
    with_nan_setting,
    with_separate_bias,
)
from kfuzz.toolkit import DTYPES, Array, Settings

PRODUCT_RECIPES = (
    *("uniform", "small", "position", "onehot"),
    *("ties", "extremes", "cancel", "specials"),
)

CLAMPS: dict[str, Clamp | None] = {"none": None, "relu": (0, np.inf), "relu6": (0, 6)}
BIAS_SETTINGS = {"separate_bias": (False, True)}
BIAS_CONVENTIONS = {"a sum that is rounded before the bias is added": {"separate_bias": True}}
NEGATIVE_SCALES = "a negative block scale is unchecked, since signed_block_scales is false"


class Product(NamedTuple):
    apply: Callable[[Array, Array], Array]  # gives the sums of products, in float64
    x: Array
    weight: Array
    zero_points: tuple[int, int]
    terms: int  # the largest number in one sum
    axis: int = -1  # the output's channels
    padded_axes: tuple[int, ...] = ()  # those of the output along which a weight may meet padding
    has_weights: bool = True  # or else both factors are activations, which use their whole range
    # Adds the error of a fast method that the target declares, given the stored format and the
    # accumulator's.
    with_method: Callable[[Sums, Format, Format], Sums] | None = None


@with_nan_setting
@np.errstate(all="ignore")
def expect_product(case: CaseWithFacts, product: Product, settings: Settings) -> Expectation:
    if not DTYPES[product.x.dtype.name].is_integer:
        return _expect_floats(case, product, settings)
    step = raw_sums if case.params["out_dtype"] == "int32" else requantized
    return step(case, _integer_sums(case, product, settings), settings)


def _integer_sums(case: CaseWithFacts, product: Product, settings: Settings) -> IntegerSums:
    """Return the exact sums of an integer product, in which padding holds the zero point.

    They are computed in float64, which holds them exactly and multiplies faster.
    """
    x_zero, weight_zero = product.zero_points
    x, weight = (each.astype(np.int64) for each in (product.x, product.weight))
    how = quantization_of(case.facts, settings)
    if how.accumulator_bits < 32:
        largest = np.abs(x - x_zero).max() * np.abs(weight - weight_zero).max()
    else:  # a kernel may multiply the codes as they are, and correct for the zero points later
        largest = (np.abs(x).max() + abs(x_zero)) * (np.abs(weight).max() + abs(weight_zero))
    reach, factors = int(largest) * product.terms, (x - x_zero, weight - weight_zero)
    magnitude = product.apply(*map(np.abs, factors)).astype(np.int64) if how.saturates else None
    low, high = _weight_range(product, settings)
    is_usual = product.weight.dtype != np.int8 or low <= weight.min() <= weight.max() <= high
    sums = product.apply(*factors).astype(np.int64)
    return IntegerSums(sums, product.axis, reach, is_usual, magnitude)


def _weight_range(product: Product, settings: Settings) -> tuple[int, int]:
    """Return the min and max int8 weight that the target promises to take with this input."""
    if settings["reduce_range"] and product.x.dtype == np.uint8:
        # Padding holds the zero point, so that is an activation too.
        has_7_bit_input = max(int(product.x.max()), product.zero_points[0]) <= 127
        if settings["reduce_range"] == "activations" and has_7_bit_input:
            return -128, 127
        return -64, 63
    return (-127, 127) if product.has_weights else (-128, 127)


def _expect_floats(case: CaseWithFacts, product: Product, settings: Settings) -> Expectation:
    x, inputs = product.x, case.inputs
    output_format, clamp = FORMATS[case.facts["y_dtype"]], CLAMPS[case.params["activation"]]
    accumulator = _accumulator(FORMATS[x.dtype.name], output_format, settings)
    if output_format.dtype.itemsize == 1 and settings["float8_overflow"] == "saturate":
        low, high = clamp or (-np.inf, np.inf)
        clamp = max(low, -output_format.largest), min(high, output_format.largest)
    elif output_format.dtype.itemsize == 1 and settings["float8_overflow"] == "overflow":
        output_format = output_format._replace(may_saturate=False)
    bias, narrow = inputs.get("bias"), input_format(x.dtype, settings)
    if bias is not None and product.axis > 0:
        bias = bias.reshape(-1, *[1] * (x.ndim - product.axis - 1))
    if "block_scale" in inputs or "weight_scale" in inputs:
        sums = scaled_sums(case, x, product.weight, accumulator, narrow)
    else:
        sums = linear_sums(product.apply, x, product.weight, bias, product.padded_axes, narrow)
    if product.with_method:
        sums = product.with_method(sums, narrow or FORMATS[x.dtype.name], accumulator)
    if bias is not None and settings["separate_bias"]:
        sums = with_separate_bias(sums, bias, output_format)
    y = bounded(under_infinity_rule(sums, settings), output_format, accumulator, clamp=clamp)
    events = float_events(x) | sum_events(sums.total, y)
    events["output_overflows"] = bool((np.abs(sums.total) > output_format.largest).any())
    if not has_usual_scales(inputs):
        return Expectation({"y": allow_any_where(y, True)}, events, UNUSUAL_SCALES)
    has_negative_scale = "block_scale" in inputs and (inputs["block_scale"].astype(float) < 0).any()
    if has_negative_scale and not settings["signed_block_scales"]:
        return Expectation({"y": allow_any_where(y, True)}, events, NEGATIVE_SCALES)
    return Expectation({"y": y}, events)


def _accumulator(of_inputs: Format, of_output: Format, settings: Settings) -> Format:
    """Return the narrowest format in which the target may accumulate."""
    is_fp8 = of_inputs.dtype.itemsize == 1
    if is_fp8 and of_output.dtype == np.float32 and settings["accumulator"] == "any":
        return INPUT_FORMATS["tf32"]  # some matrix units keep only 14 bits of an fp8 sum
    wider = max(of_inputs.dtype, of_output.dtype, key=lambda dtype: dtype.itemsize)
    return accumulator_format(wider, settings)
