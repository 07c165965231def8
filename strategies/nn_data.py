"""Generates the tensors of the standard convolutions and pools, following the data recipe."""

from functools import partial

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.refs.convolution import convolve
from kfuzz.refs.nn import scatter2d
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import integer_data
from kfuzz.strategies.data import (
    Rng,
    Shape,
    choose,
    integers,
    nonzero,
    one_hot,
    positions,
    sprinkle,
)
from kfuzz.strategies.images import axes_at, spatial_axes


def fill_windowed(rng: Rng, facts: Facts) -> Tensors:
    """Generate the inputs of a convolution or a pool."""
    axes = spatial_axes(facts)
    x_shape = (facts["batch"], facts["channels"], *(facts[axis.size] for axis in axes))
    kernel = tuple(facts[f"kernel_{axis.letter}"] for axis in axes)
    is_integer = DTYPES[facts["dtype"]].is_integer
    if "groups" not in facts and is_integer:
        return {"x": integer_data.image(facts, rng, x_shape)}
    if "groups" not in facts:
        values = floats(facts["data"], rng, data_format(facts), facts["taps"], x_shape, None)
        return in_their_formats(facts, {"x": values["x"]})
    weight_shape = (facts["filters"], facts["group_channels"], *kernel)
    if is_integer:
        zeros = facts["input_zero_point"], facts["weight_zero_point"]
        sums_of = partial(_sums_by_filter, facts)
        tensors = integer_data.product(facts, rng, (x_shape, weight_shape), zeros, sums_of)
    else:
        terms = facts["taps"] * weight_shape[1]
        values = floats(facts["data"], rng, data_format(facts), terms, x_shape, weight_shape)
        tensors = in_their_formats(facts, values)
    if "output_pad_h" in facts:
        tensors["weight"] = _by_channel(facts, tensors["weight"])
    return tensors


def _by_channel(facts: Facts, weight: Array) -> Array:
    """Reorder a weight from filters first to channels first, as a transposed convolution needs."""
    grouped = weight.reshape(facts["groups"], -1, *weight.shape[1:])
    return grouped.swapaxes(1, 2).reshape(facts["channels"], -1, *weight.shape[2:])


def _sums_by_filter(facts: Facts, x: Array, weight: Array) -> Array:
    window, groups = axes_at(facts), facts["groups"]
    if any(facts[f"out_{axis.letter}"] < 1 for axis in spatial_axes(facts)):
        return np.zeros((len(weight), 1))  # an invalid case has no sums
    if "output_pad_h" in facts:
        more = facts["output_pad_h"], facts["output_pad_w"]
        sums = scatter2d(x, _by_channel(facts, weight), window, groups, more)
    else:
        sums = convolve(x, weight, window, groups)
    return sums.swapaxes(0, 1).reshape(len(weight), -1)


def data_format(facts: Facts) -> Format:
    """Return the precision and range that the data recipes aim at, for this input and output."""
    input_format = FORMATS[facts["dtype"]]
    output = FORMATS[facts["y_dtype"]] if "y_dtype" in facts else input_format
    is_fp8 = input_format.dtype.itemsize == 1
    digits = min(output.precision, (FORMATS["float16"] if is_fp8 else input_format).precision)
    return Format(
        input_format.dtype,
        digits,
        max(input_format.tiny, output.tiny),
        min(input_format.largest, output.largest),
    )


@np.errstate(over="ignore")
def in_their_formats(facts: Facts, values: dict[str, Array]) -> Tensors:
    names = {"x": "dtype", "weight": "weight_dtype", "bias": "bias_dtype"}
    tensors = {}
    for name, array in values.items():
        tensor_format = FORMATS[facts.get(names[name], "float32")]
        # Saturate in fp8, where too many values would otherwise overflow.
        tensors[name] = (
            tensor_format.cast(array)
            if tensor_format.dtype.itemsize == 1
            else array.astype(tensor_format.dtype)
        )
    return tensors


def floats(
    recipe: str,
    rng: Rng,
    number_format: Format,
    terms: int,
    x_shape: Shape,
    weight_shape: Shape | None,
) -> dict[str, Array]:
    """Generate `x`, `weight` and `bias` for sums of `terms` terms. Pools pass no `weight_shape`."""
    has_weight, weight_shape = weight_shape is not None, weight_shape or (1, 1, 1, 1)
    whole, tiny, largest = 2**number_format.precision, number_format.tiny, number_format.largest
    bias_shape = weight_shape[:1]
    x, weight, bias = (rng.standard_normal(shape) for shape in (x_shape, weight_shape, bias_shape))
    if (
        number_format.dtype.itemsize == 1
        and recipe in ("uniform", "dense", "onehot")
        and rng.random() < 0.8
    ):
        # fp8's range is so small that real data reaches both ends of it.
        x *= choose(rng, (), (tiny, 4 * tiny, largest / 4, largest, largest))
    if recipe == "small":
        # Whole numbers, sparse enough that even a long sum is exact in the data's own type.
        x, weight = integers(rng, x_shape, -3, 3), nonzero(rng, weight_shape, 2)
        x = np.where(rng.random(x_shape) < whole / (3 * terms), x, 0)
        bias = nonzero(rng, bias_shape, 8)
    elif recipe == "position":
        x = positions(x_shape, min(251, max(whole // terms, 7)))
        weight, bias = nonzero(rng, weight_shape, 2), positions(bias_shape, 13)
    elif recipe == "onehot" and has_weight:
        # With one product per output, both its rounding and the tap that was read are visible.
        weight = one_hot(rng, weight_shape, len(weight_shape) - 1) * (
            weight if rng.random() < 0.5 else 1
        )
    elif recipe == "onehot":
        x = x * one_hot(rng, x_shape, len(x_shape) - 2)
    elif recipe == "ties":
        # Integers that use the full precision, so that an odd sum of two lies on a tie.
        x = nonzero(rng, x_shape, whole - 1)
        x = np.where(rng.random(x_shape) < 3 / terms, x, 0)
        weight, bias = choose(rng, weight_shape, (1, 1, -1, 3)), nonzero(rng, bias_shape, whole)
    elif recipe == "extremes":
        # Runs of one sign near overflow, past what float16 holds, or near underflow.
        edge = float(choose(rng, (), (largest / 2, largest / 4 / terms, 2.0**14, 4 * tiny)))
        x, weight, bias = (np.clip(array, -2, 2) for array in (x, weight, bias))
        if rng.random() < 0.5:
            x, weight = np.abs(x) * choose(rng, (), (1, -1)), np.abs(weight)
        x, bias = x * edge, bias * edge
    elif recipe == "cancel":
        # Large terms that cancel, all exact, so that the result is far below the partial sums.
        large = max(whole // (2 * terms), 4)
        x = integers(rng, x_shape, 0, 3) + large * choose(rng, x_shape, (1, -1))
        weight, bias = choose(rng, weight_shape, (1, -1)), nonzero(rng, bias_shape, 3)
    elif recipe == "specials":
        if rng.random() < 0.5:
            x = -np.abs(x)  # below a padding value or initial maximum of 0
        finite = (-0.0, 0.0, tiny, -tiny, tiny / 2, -tiny / 64)
        specials = finite if rng.random() < 0.4 else (*finite, np.inf, -np.inf, np.nan, -largest)
        x = sprinkle(rng, x, specials, float(choose(rng, (), (0, 0.03, 0.1, 0.3, 1))))
        weight = sprinkle(rng, weight, finite, float(choose(rng, (), (0, 0.2))))
        bias = sprinkle(rng, bias, finite, 0.3)
    return {"x": x, "weight": weight, "bias": bias}
