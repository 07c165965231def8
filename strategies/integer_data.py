"""Generates integer tensors for the standard operators, following the case's data recipe."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.strategies.data import (
    Rng,
    Shape,
    choose,
    either_target,
    integers,
    nonzero,
    one_hot,
    positions,
    sprinkle,
)
from kfuzz.strategies.fitting import (
    draws_extremes,
    fit_bias_and_scales,
    max_sum,
    overflowing_bias,
    within_bias_bits,
)


class Codes(NamedTuple):
    """The range of quantised values that a tensor may hold."""

    low: int
    high: int
    zero: int  # the zero point


def image(facts: Facts, rng: Rng, shape: Shape) -> Array:
    """Generate the input of a pooling operator."""
    recipe, info = facts["data"], np.iinfo(facts["dtype"])
    low, high = int(info.min), int(info.max)
    x = integers(rng, shape, low, high)
    for_each_channel = (*shape[:2], *[1] * len(shape[2:]))
    if recipe in ("small", "ties"):
        level = x[tuple(map(slice, for_each_channel))] // 2
        x = integers(rng, shape, max(low, -3), 3) + (recipe == "ties") * level
    elif recipe == "position":
        x = positions(shape, 127)
    elif recipe == "onehot":
        x = x * one_hot(rng, shape, len(shape) - 2)
    elif recipe == "extremes":
        x = choose(rng, for_each_channel if rng.random() < 0.5 else shape, (low, high)) + 0 * x
    elif recipe == "cancel":
        x = choose(rng, shape, (low + 1, high))
    elif recipe == "specials":
        x = sprinkle(rng, x // 2 + low // 2, (low, low + 1), float(choose(rng, (), (0, 0.2, 0.9))))
    return x.astype(info.dtype)


def product(
    facts: Facts,
    rng: Rng,
    shapes: tuple[Shape, Shape],
    zeros: tuple[int, int],
    sums_of: Callable[[Array, Array], Array],
    has_weights: bool = True,
) -> Tensors:
    """Generate `x`, `weight`, `bias` and the scales of a quantised product.

    The weight's first axis is the filters. `sums_of(x, weight)` returns one row of sums per output
    channel. If `has_weights` is false, both operands are activations, and so may contain -128.
    """
    recipe, extremes = facts["data"], draws_extremes(facts, rng)
    of_x, of_weight = _operand_codes(facts, zeros, has_lowest=extremes or not has_weights)
    x, weight = _operands(recipe, rng, of_x, of_weight, *shapes)
    x, weight = x - zeros[0], weight - zeros[1]
    may_overflow = facts.get("sums_may_overflow") and rng.random() < 0.5
    if not may_overflow:
        x, weight = _small_enough(x, weight, max_sum(facts) // weight[0].size)
    tensors = {"x": x + zeros[0], "weight": (weight + zeros[1]).clip(of_weight.low, of_weight.high)}
    sums = sums_of(x, tensors["weight"] - zeros[1]).astype(np.int64)
    if facts["out_dtype"] != "int32":
        return tensors | fit_bias_and_scales(facts, rng, sums, extremes)
    bias = overflowing_bias(facts, rng, sums)
    if bias is None:
        max_bias = max_sum(facts) if recipe in ("extremes", "specials") else 1000
        bias = nonzero(rng, shapes[1][:1], min(max_bias, max_sum(facts)))
    return tensors | {"bias": within_bias_bits(facts, bias)}


def _operand_codes(facts: Facts, zeros: tuple[int, int], has_lowest: bool) -> tuple[Codes, Codes]:
    """Return the values that the input and the weight may hold."""
    dtype, weight_dtype = DTYPES[facts["dtype"]], DTYPES[facts["weight_dtype"]]
    of_x = Codes(int(dtype.lowest), int(dtype.highest), zeros[0])
    of_weight = Codes(int(weight_dtype.lowest), int(weight_dtype.highest), zeros[1])
    if dtype.name == "uint8" and weight_dtype.name == "int8":
        narrow_x = either_target(facts, "reduce_activations")
        # Padding holds the zero point. If that needs all 8 bits, limit the weights to 7 instead.
        if either_target(facts, "reduce_range") or (narrow_x and of_x.zero > 127):
            return of_x, of_weight._replace(low=-64, high=63)
        if narrow_x:
            return of_x._replace(high=127), of_weight
    if weight_dtype.name == "int8" and not has_lowest:
        of_weight = of_weight._replace(low=-127)
    return of_x, of_weight


def _operands(
    recipe: str, rng: Rng, of_x: Codes, of_weight: Codes, x_shape: Shape, weight_shape: Shape
) -> tuple[Array, Array]:
    (low, high, zero), (weight_low, weight_high, weight_zero) = of_x, of_weight
    x = integers(rng, x_shape, low, high)
    weight = integers(rng, weight_shape, weight_low, weight_high - 1)
    weight += weight >= weight_zero  # so that every tap counts
    if recipe in ("small", "ties"):
        # Small sums need little or no right shift, so that a difference of 1 shows.
        spread = int(choose(rng, (), (1, 3, 3, 12)))
        x = integers(rng, x_shape, max(zero - spread, low), min(zero + spread, high))
        weight = weight_zero + nonzero(rng, weight_shape, 2 if recipe == "small" else 5)
    elif recipe == "position":
        x, weight = positions(x_shape, 127), weight_zero + nonzero(rng, weight_shape, 2)
    elif recipe == "onehot":
        sizes = weight - weight_zero if rng.random() < 0.5 else 1
        weight = weight_zero + one_hot(rng, weight_shape, len(weight_shape) - 1) * sizes
    elif recipe == "extremes":
        # A constant tensor gives the longest run of products with the same sign.
        uniform = rng.random() < 0.5
        x = choose(rng, (1,) if uniform else x_shape, (low, high)) + 0 * x
        weight = (
            choose(rng, (1,) if uniform else weight_shape, (weight_low, weight_high)) + 0 * weight
        )
    elif recipe == "cancel":
        # Large products of alternating sign, so that a partial sum is far above the result.
        x = integers(rng, x_shape, 0, 3) + (high - 3 if 2 * zero < low + high else low)
        inward = integers(rng, weight_shape, 0, 1)
        weight = np.where(
            positions(weight_shape, 2) == 1, weight_low + inward, weight_high - inward
        )
    elif recipe == "specials":
        specials = (low, high, zero, 0, (low + high) // 2)
        x = sprinkle(rng, x, specials, float(choose(rng, (), (0.2, 0.9))))
        near_zero = (weight_zero, weight_zero + 1, weight_zero - 1)
        weight = sprinkle(rng, weight, (weight_low, weight_high, *near_zero), 0.3)
    return x, weight.clip(weight_low, weight_high)


def _small_enough(x: Array, weight: Array, max_product: int) -> tuple[Array, Array]:
    """Halve the larger operand until no product exceeds the limit. Nonzero values stay nonzero."""
    factors, sizes = [x, weight], [int(np.abs(factor).max()) for factor in (x, weight)]
    while sizes[0] * sizes[1] > max_product and max(sizes) > 1:
        larger = sizes.index(max(sizes))
        factors[larger] = np.sign(factors[larger]) * ((np.abs(factors[larger]) + 1) // 2)
        sizes[larger] = (sizes[larger] + 1) // 2
    return factors[0], factors[1]
