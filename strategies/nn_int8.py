"""Integer tensors for the standard operators.

A saturated output hides whatever went wrong before it. So each filter's multiplier and shift are
fitted to the sums that its data really gives, as calibration would fit them.
"""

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
from kfuzz.strategies.images import window_at

LOWEST, HIGHEST = 2**30, 2**31 - 1  # multipliers
EDGE_MULTIPLIERS = (LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 3 << 29)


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
    extremes = facts.get("extremes", False) and rng.random() < 0.3
    x, weight = _operands(facts, rng, x_shape, weight_shape)
    if extremes:
        weight = np.where(weight == -127, -128, sprinkle(rng, weight, (-128,), 0.05))
    sums = _sums(facts, x - facts["input_zero_point"], weight)
    low, high = sums.min(axis=(0, 2, 3)), sums.max(axis=(0, 2, 3))
    bias = _bias(facts, rng, low, high) * facts["has_bias"]
    multiplier, shift = _scales(facts, rng, low + bias, high + bias)
    if facts["data"] == "ties":
        multiplier, bias = _tied(facts, rng, sums, bias, shift)
    if extremes:
        multiplier = sprinkle(rng, multiplier >> integers(rng, low.shape, 0, 2), (0, 1), 0.1)
        shift = sprinkle(rng, shift, (-31, 30, 24), 0.15)
        bias = sprinkle(rng, bias, (-(2**31), 2**31 - 1), 0.15)
    # The second name is the first's when it is the limit of the target that a run is held against.
    if divisor := facts.get("scale_divisor", facts.get("other_scale_divisor")):
        multiplier = _from_scales(multiplier, divisor)
    per_filter = {"bias": bias, "multiplier": multiplier, "shift": shift}
    return {"x": x.astype(np.int8), "weight": weight.astype(np.int8)} | {
        name: each.astype(np.int32) for name, each in per_filter.items()
    }


def _operands(facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape) -> tuple[Array, Array]:
    recipe, zero = facts["data"], facts["input_zero_point"]
    x, weight = integers(rng, x_shape, -128, 127), nonzero(rng, weight_shape, 127)
    if recipe in ("small", "ties"):
        # Small sums need little or no right shift, so that a difference of 1 shows.
        most = int(choose(rng, (), (1, 3, 3, 12)))
        x = integers(rng, x_shape, max(zero - most, -128), min(zero + most, 127))
        weight = nonzero(rng, weight_shape, 2 if recipe == "small" else 5)
    elif recipe == "position":
        x, weight = positions(x_shape, 127), nonzero(rng, weight_shape, 2)
    elif recipe == "onehot":
        weight = one_hot(rng, weight_shape, 3) * (weight if rng.random() < 0.5 else 1)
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


def _room(facts: Facts) -> tuple[int, int]:
    """How far an output can go below and above its zero point before it is clamped."""
    zero = facts["output_zero_point"]
    return max(zero - facts["act_min"], 0), max(facts["act_max"] - zero, 0)


def _bias(facts: Facts, rng: Rng, low: Array, high: Array) -> Array:
    """Moves each filter's sums to the side on which the output has room."""
    below, above = _room(facts)
    width = np.maximum(high - low, 4)
    if facts["data"] == "specials" and rng.random() < 0.3:  # one that dwarfs the products
        return nonzero(rng, low.shape, 2**29) >> integers(rng, low.shape, 0, 12)
    centred = -low - width * below // max(below + above, 1)
    bias: Array = centred + (width * rng.uniform(-0.2, 0.2, low.shape)).round().astype(np.int64)
    return bias.clip(-(2**29), 2**29)


def _scales(facts: Facts, rng: Rng, low: Array, high: Array) -> tuple[Array, Array]:
    """Multipliers and shifts that spread sums from `low` to `high` over the output's range."""
    # With next to no room on one side, as after a ReLU, that side is given up.
    below, above = (room if room > 8 else 127 for room in _room(facts))
    scale = np.minimum(below / np.maximum(-low, 1), above / np.maximum(high, 1))
    scale *= rng.uniform(0.5, 1.05, low.shape) * choose(rng, (), (*[1] * 14, 0.1, 3))
    if facts["data"] == "ties":  # whole numbers would give no ties
        scale = np.minimum(scale, 2.0 ** -integers(rng, low.shape, 1, 3))
    elif rng.random() < 0.5:  # as in networks, whose scales are nearly all below 1
        scale = np.minimum(scale, rng.uniform(0.5, 1, low.shape))
    if rng.random() < 0.15:  # one scale for the whole tensor
        scale = np.full(low.shape, scale.min())
    fraction, shift = np.frexp(scale)
    multiplier = (fraction * 2**31).astype(np.int64)
    if facts["data"] in ("extremes", "specials"):
        multiplier = sprinkle(rng, multiplier, EDGE_MULTIPLIERS, 0.5)
        shift = shift - (multiplier > fraction * 2**31 * 1.2)
        shift = sprinkle(rng, shift, (-30, -29, -24), 0.03)
        # Far past the clamp, where a narrowing that should saturate may wrap instead.
        shift = sprinkle(rng, shift, (int(shift.max()) + 10,), 0.08)
    spare = 30 - np.frexp(np.maximum(-low, high))[1]  # bits that a sum may be shifted left by
    return multiplier, shift.astype(np.int64).clip(-30, spare.clip(0, 7))


def _from_scales(multiplier: Array, divisor: int) -> Array:
    """The nearest multipliers that are a float32 over `divisor`, for a target that takes scales."""
    scales = (multiplier.clip(LOWEST, HIGHEST - 255) * float(divisor)).astype(np.float32)
    nearest: Array = np.floor(scales.astype(np.float64) / divisor + 0.5).astype(np.int64)
    return nearest


def _tied(facts: Facts, rng: Rng, sums: Array, bias: Array, shift: Array) -> tuple[Array, Array]:
    """Multipliers of few bits, and a bias that puts one sum of each filter on a tie."""
    multiplier = choose(rng, shift.shape, (LOWEST, LOWEST, LOWEST, 3 << 29, 5 << 28))
    # The product lies on a tie when the sum is an odd multiple of `half`.
    half = (1 << (30 - shift)) // (multiplier & -multiplier)
    step = np.maximum(2 * half, 1)
    chosen = sums[0, :, sums.shape[2] // 2, sums.shape[3] // 2] + bias
    return multiplier, bias + (half - chosen % step) * facts["has_bias"]
