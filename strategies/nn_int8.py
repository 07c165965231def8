"""Integer tensors for the standard operators."""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.refs.convolution import conv2d
from kfuzz.refs.nn import scatter2d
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
from kfuzz.strategies.fitting import draws_extremes, fitted
from kfuzz.strategies.images import window_at


def image(facts: Facts, rng: Rng, shape: Shape) -> Array:
    """The input of a pool."""
    recipe, info = facts["data"], np.iinfo(facts["dtype"])
    low, high = int(info.min), int(info.max)
    x = integers(rng, shape, low, high)
    if recipe in ("small", "ties"):
        x = integers(rng, shape, max(low, -3), 3) + (recipe == "ties") * x[:, :, :1, :1] // 2
    elif recipe == "position":
        x = positions(shape, 127)
    elif recipe == "onehot":
        x = x * one_hot(rng, shape)
    elif recipe == "extremes":
        x = choose(rng, (*shape[:2], 1, 1) if rng.random() < 0.5 else shape, (low, high)) + 0 * x
    elif recipe == "cancel":
        x = choose(rng, shape, (low + 1, high))
    elif recipe == "specials":
        x = sprinkle(rng, x // 2 + low // 2, (low, low + 1), float(choose(rng, (), (0, 0.2, 0.9))))
    return x.astype(info.dtype)


def convolution(facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape) -> Tensors:
    """`weight_shape` is [filters, channels of a group, kernel_h, kernel_w]."""
    extremes = draws_extremes(facts, rng)
    zero = facts["input_zero_point"]
    x, weight = operands(facts["data"], rng, zero, x_shape, weight_shape, extremes)
    sums = _sums(facts, x - zero, weight).swapaxes(0, 1).reshape(len(weight), -1)
    tensors = {"x": x.astype(np.int8), "weight": weight.astype(np.int8)}
    return tensors | fitted(facts, rng, sums, extremes)


def operands(
    recipe: str, rng: Rng, zero: int, x_shape: Shape, weight_shape: Shape, extremes: bool
) -> tuple[Array, Array]:
    """`zero` is the zero point of `x`. Only with `extremes` is a weight ever -128."""
    x, weight = integers(rng, x_shape, -128, 127), nonzero(rng, weight_shape, 127)
    if recipe in ("small", "ties"):
        # Small sums need little or no right shift, so that a difference of 1 shows.
        most = int(choose(rng, (), (1, 3, 3, 12)))
        x = integers(rng, x_shape, max(zero - most, -128), min(zero + most, 127))
        weight = nonzero(rng, weight_shape, 2 if recipe == "small" else 5)
    elif recipe == "position":
        x, weight = positions(x_shape, 127), nonzero(rng, weight_shape, 2)
    elif recipe == "onehot":
        weight = one_hot(rng, weight_shape, len(weight_shape) - 1) * (
            weight if rng.random() < 0.5 else 1
        )
    elif recipe == "extremes":
        # One value throughout makes the longest run of one sign.
        uniform = rng.random() < 0.5
        x = choose(rng, (1,) if uniform else x_shape, (-128, 127)) + 0 * x
        weight = choose(rng, (1,) if uniform else weight_shape, (-127, 127)) + 0 * weight
    elif recipe == "cancel":
        # Large products of alternating sign, so that a partial sum is far above the result.
        x = integers(rng, x_shape, 0, 3) + (124 if zero < 0 else -128)
        weight = (positions(weight_shape, 2) * 2 - 3) * integers(rng, weight_shape, 126, 127)
    elif recipe == "specials":
        x = sprinkle(rng, x, (-128, 127, zero, 0, -1), float(choose(rng, (), (0.2, 0.9))))
        weight = sprinkle(rng, weight, (-127, 127, 0, 1, -1), 0.3)
    if extremes:
        weight = np.where(weight == -127, -128, sprinkle(rng, weight, (-128,), 0.05))
    return x, weight


def _sums(facts: Facts, x: Array, weight: Array) -> Array:
    window, groups = window_at(facts), facts["groups"]
    if min(facts["out_h"], facts["out_w"]) < 1:  # an invalid case has no sums
        return np.zeros((1, len(weight), 1, 1), np.int64)
    if "output_pad_h" not in facts:
        return conv2d(x, weight, window, groups).astype(np.int64)
    turned = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    more = facts["output_pad_h"], facts["output_pad_w"]
    return scatter2d(x, turned, window, groups, more).astype(np.int64)
