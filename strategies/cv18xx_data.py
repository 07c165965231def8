"""Generates the input tensors of the CV18xx kernels that add products.

A saturated output hides any earlier error. So 8-bit data is scaled to suit the case's shift and
number of taps, and only the `extremes` recipe saturates on purpose.
"""

import math

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.refs.formats import BF16_MAX, BFLOAT16, FLOAT32_MAX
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

TINY = 2.0**-126  # the smallest normal
SPECIALS = (
    np.inf,
    -np.inf,
    np.nan,
    -0.0,
    0.0,
    TINY,
    -TINY,
    TINY / 2,
    -TINY / 128,
    TINY * 127 / 128,
)


def fill(rng: Rng, facts: Facts) -> Tensors:
    """Return the inputs of a convolution or a pool."""
    channels, kernel = facts["channels"], (facts["kernel_h"], facts["kernel_w"])
    x_shape = (facts.get("batch", 1), channels, facts["height"], facts["width"])
    weight_shape = None
    if "out_channels" in facts:
        weight_shape = (facts["out_channels"], channels, *kernel)
        facts = facts | {"taps": facts["taps"] * channels, "channels": facts["out_channels"]}
    # A kernel with a `has_bias` knob but no `has_weight` knob always has a weight.
    elif facts.get("has_weight", "has_bias" in facts):
        weight_shape = (1, channels, *kernel)
    if "left_shifts" not in facts:
        return sum_operands(rng, facts, x_shape, weight_shape)
    # Any shift up to the one that suits data which uses the whole range.
    shift = int(rng.integers(1, 9 + facts["taps"].bit_length() // 2))
    shift = 1 if facts["data"] == "small" else shift
    tensors = sum_operands(rng, facts | {"rshift": shift}, x_shape, weight_shape, np.int32)
    return tensors | _channel_scales(rng, facts, shift)


def sum_operands(
    rng: Rng,
    facts: Facts,
    x_shape: Shape,
    weight_shape: Shape | None,
    bias_type: type = np.int16,
) -> Tensors:
    """Return x, a weight and a bias for sums of `taps` terms, in each of `channels` channels."""
    weight_type: np.dtype
    if facts["dtype"] == "bfloat16":
        x, weight, bias = _bf16(facts, rng, x_shape, weight_shape or (1, 1, 1, 1))
        x, weight_type, bias_type = x.astype(BFLOAT16), BFLOAT16, np.float32
    else:
        x, weight, bias = _bytes(facts, rng, x_shape, weight_shape)
        x, weight_type = x.astype(facts["dtype"]), np.dtype(np.int8)
        if bias_type is np.int32:
            bias = _wide_bias(rng, facts, bias)
    tensors = {"x": x}
    if weight_shape:
        tensors["weight"] = weight.astype(weight_type)
    if facts.get("has_bias"):
        tensors["bias"] = bias.astype(bias_type)
    return tensors


def _wide_bias(rng: Rng, facts: Facts, bias: Array) -> Array:
    if facts["data"] == "extremes":
        return sprinkle(rng, bias, (2**31 - 1, -(2**31), 2**24, -(2**24) - 1, 2**16), 0.6)
    if facts["data"] == "ties":
        return bias
    return nonzero(rng, bias.shape, 40 << min(facts["rshift"], 25))


def _channel_scales(rng: Rng, facts: Facts, shift: int) -> Tensors:
    """Return a multiplier and a shift for each channel, which together scale by about 2**-shift."""
    shape, recipe = (facts["channels"],), facts["data"]
    multiplier = integers(rng, shape, 2**30, 2**31 - 1)
    rshift = (shift + integers(rng, shape, -1, 1)).clip(0, 31)
    if recipe in ("ties", "small", "onehot"):
        multiplier[:], rshift[:] = 2**30, shift - 1
    elif recipe == "extremes":
        multiplier = sprinkle(rng, multiplier, (2**31 - 1, 2**31 - 1, 2**30, 1, 0), 0.6)
        rshift = sprinkle(rng, rshift, (0, 17, 24, 25, 31), 0.6)
    if facts["left_shifts"]:
        # The same scale, as a smaller multiplier after a left shift.
        moved = np.minimum(rshift + integers(rng, shape, 1, 4), 30) * (rng.random(shape) < 0.7)
        multiplier, rshift = multiplier >> moved, rshift - moved
    return {"multiplier": multiplier.astype(np.int32), "rshift": rshift.astype(np.int8)}


def _one_tap(facts: Facts, rng: Rng, weight_shape: Shape) -> Array:
    """Return a weight that gives each output channel one nonzero term."""
    return one_hot(rng, weight_shape, axes=3 if "out_channels" in facts else 2)


def _bytes(
    facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape | None
) -> tuple[Array, Array, Array]:
    recipe, signed = facts["data"], facts["dtype"] == "int8"
    low, high = (-128, 127) if signed else (0, 255)
    shift = min(facts.get("rshift", 0), 31)
    x_max, weight_max = _amplitudes(facts, rng, weight_shape is not None)
    weight_shape = weight_shape or (1, 1, 1, 1)
    bias_shape = (facts["channels"],)

    x = integers(rng, x_shape, max(low, -x_max), min(high, x_max if signed else 2 * x_max))
    weight = nonzero(rng, weight_shape, weight_max)
    bias = nonzero(rng, bias_shape, min(40 << shift, 32767))
    if recipe == "small":
        x = integers(rng, x_shape, -3 if signed else 0, 3)
        weight = nonzero(rng, weight_shape, 2)
    elif recipe == "position":
        x = positions(x_shape, min(high, max(x_max, 7)))
    elif recipe == "onehot":
        # The output is then one element of the window, so even a long kernel needs no shift.
        x = integers(rng, x_shape, low, high)
        weight = _one_tap(facts, rng, weight_shape) * min(1 << shift, 127)
    elif recipe == "ties" and shift:
        # Every term is a multiple of half the shift's step, so half of the sums lie on a tie.
        half = min(shift - 1, 14)
        x_step, weight_step = 1 << min(half - half // 2, 6), 1 << min(half // 2, 6)
        x = integers(rng, x_shape, -4 if signed else 0, 4)
        x = (x * x_step).clip(low, high + 1 - x_step)
        weight = (nonzero(rng, weight_shape, 3) * weight_step).clip(-128, 128 - weight_step)
        bias = (integers(rng, bias_shape, -9, 9) << half).clip(-32768, 32768 - (1 << half))
    elif recipe == "extremes":
        # A constant tensor gives the longest run of products with the same sign.
        uniform = rng.random() < 0.5
        x = np.broadcast_to(choose(rng, (1,) if uniform else x_shape, (low, high, high)), x_shape)
        weight = choose(rng, (1,) if uniform else weight_shape, (-128, 127))
        weight = np.broadcast_to(weight, weight_shape)
        bias = choose(rng, bias_shape, (-32768, 32767, -256, 255, 256, -129, 128))
    elif recipe == "cancel":
        # Large products that cancel, so that the partial sums are far larger than the result.
        offsets = integers(rng, x_shape, 0, 3)
        base = low if signed and rng.random() < 0.5 else high - 3
        x = offsets + base
        signs = np.where(positions(weight_shape, facts["taps"]) * 2 <= facts["taps"], 1, -1)
        weight = signs * integers(rng, weight_shape, 126, 127)
    elif recipe == "specials":
        if signed and rng.random() < 0.5:
            x = -1 - np.abs(x).clip(0, 127)  # below a fill value or initial maximum of 0
        x = sprinkle(rng, x, (low, high, low + 1, -1 if signed else 128), 0.2)
        x = sprinkle(rng, x, (low,), float(choose(rng, (), (0, 0, 0.9))))
        weight = sprinkle(rng, weight, (-128, 127, 0, -1), 0.2)
    return np.ascontiguousarray(x), np.ascontiguousarray(weight), bias


def _amplitudes(facts: Facts, rng: Rng, has_weight: bool) -> tuple[int, int]:
    """Return the max magnitudes of x and weight for which a typical shifted sum is about 50."""
    if "rshift" not in facts:
        return 128, 1
    taps = facts["taps"]
    same_sign = facts["dtype"] == "uint8" and not has_weight
    # Terms of one sign add up in proportion to their number, and mixed signs to its square root.
    growth = taps if same_sign else math.sqrt(taps)
    product = (100 << min(facts["rshift"], 31)) / growth
    if not has_weight:
        constant = abs(facts.get("weight_const", 0) + facts.get("avg_const", 0)) % 256
        return int(min(max(product / max(constant, 1), 2), 128)), 1
    x_max = min(max(product ** (0.4 + 0.6 * rng.random()), 2), 128)
    return int(x_max), int(min(max(product / max(x_max, abs(facts.get("ins_val", 0))), 1), 127))


def _bf16(
    facts: Facts, rng: Rng, x_shape: Shape, weight_shape: Shape
) -> tuple[Array, Array, Array]:
    recipe, bias_shape = facts["data"], (facts["channels"],)
    x, weight, bias = (rng.standard_normal(shape) for shape in (x_shape, weight_shape, bias_shape))
    if recipe == "small":
        x, weight = integers(rng, x_shape, -3, 3), nonzero(rng, weight_shape, 2)
        bias = nonzero(rng, bias_shape, 8)
    elif recipe == "position":
        x, weight = positions(x_shape, 251), nonzero(rng, weight_shape, 2)
    elif recipe == "onehot":
        weight = _one_tap(facts, rng, weight_shape)
    elif recipe == "ties":
        # bf16 has 8 bits. Odd sums between 256 and 512 lie on a tie, and a tiny term then shows
        # which way the accumulator rounds.
        x = sprinkle(rng, nonzero(rng, x_shape, 255), (2.0**-20, -(2.0**-20)), 0.15)
        weight = choose(rng, weight_shape, (1, 1, -1, 2, 3, 0.5))
        bias = choose(rng, bias_shape, (0.5, -0.5, 256, -256, 257, 1 + 2.0**-16, 2.0**-20))
    elif recipe == "extremes" and rng.random() < 0.5:
        # Exact boundaries: the largest bf16 and half its ULP, or the smallest normals.
        edges = (BF16_MAX, 2.0**119, 2.0**120, 0) if rng.random() < 0.6 else (TINY, 1.5 * TINY, 0)
        x = sprinkle(rng, np.zeros(x_shape), edges, min(4 / facts["taps"], 1)) * np.sign(x)
        weight = choose(rng, weight_shape, (1, 1, 1, -1, 0.5))
        bias = choose(rng, bias_shape, edges) * np.sign(bias)
    elif recipe == "extremes":
        # Near overflow or underflow, so that products and partial sums cross the limit.
        edge = float(choose(rng, (), (BF16_MAX / 2, 4 * TINY)))
        x = np.clip(x, -2, 2) * edge
        bias = np.clip(bias, -2, 2) * edge
    elif recipe == "cancel":
        # Small terms between large ones that cancel show the order and the rounding of the sum.
        x = sprinkle(rng, nonzero(rng, x_shape, 7), (2.0**24, -(2.0**24)), 0.5)
        weight = choose(rng, weight_shape, (1, 1, -1))
        bias = choose(rng, bias_shape, (2.0**24, -(2.0**24), 1, 3))
    elif recipe == "specials" and facts.get("has_weight") and rng.random() < 0.2:
        # Subnormal weights, with inputs large enough to make the products normal.
        x, weight, bias = x * 2.0**120, weight * TINY, bias / 64
    elif recipe == "specials":
        if rng.random() < 0.3:
            x = -np.abs(x)  # below a fill value or initial maximum of 0
        # A subnormal is visible only among zeros, or when multiplied by a large factor.
        specials = SPECIALS[3:] if rng.random() < 0.5 else SPECIALS
        x = sprinkle(rng, x, (*specials, -BF16_MAX), float(choose(rng, (), (0.05, 0.3, 1))))
        weight = sprinkle(rng, weight, (*specials, 2.0**120), float(choose(rng, (), (0, 0.1, 0.5))))
        bias = sprinkle(rng, bias, (*specials, FLOAT32_MAX), 0.5)
    return x, weight, bias
