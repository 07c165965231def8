"""Chooses how an int8 kernel's sums are requantised.

A saturated output hides whatever went wrong before it. So each channel's multiplier and shift are
fitted to the sums that its data really gives, as calibration would fit them.
"""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.strategies.data import Rng, choose, integers, nonzero, sprinkle
from kfuzz.strategies.proposal import Proposal

LOWEST, HIGHEST = 2**30, 2**31 - 1  # multipliers
EDGE_MULTIPLIERS = (LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 3 << 29)


def draw_zero_point(proposal: Proposal, knob: str) -> None:
    anywhere = proposal.between(-128, 127)
    proposal.set(knob, proposal.pick((0, 0, -128, 127, 1, -1, anywhere, anywhere)))


def draw_output_range(proposal: Proposal) -> None:
    """The output's zero point, if it has one, and a clamp that mostly leaves room around that."""
    zero = 0
    if proposal.has("output_zero_point"):
        # At either end, half of the outputs saturate unless a bias lifts them.
        ends = (-128, 127) if proposal.chance(12) else (0, 0, 1, -1, proposal.between(-64, 64))
        zero = proposal.set("output_zero_point", proposal.pick(ends))
    low, high = -128, 127
    if proposal.chance(30):
        low = proposal.pick((low, zero, -127, proposal.between(-128, min(zero, 0))))
        high = proposal.pick((high, proposal.between(max(zero, 0), 127)))
    elif proposal.chance(2):  # a clamp that leaves the zero point out
        low, high = sorted((proposal.between(-128, 127), proposal.between(-128, 127)))
    low = proposal.set("act_min", low)
    proposal.set("act_max", max(high, low))


def draws_extremes(facts: Facts, rng: Rng) -> bool:
    """Whether this case gets values that only a target with `extremes = true` takes."""
    return bool(facts.get("extremes", False) and rng.random() < 0.3)


def fitted(facts: Facts, rng: Rng, sums: Array, extremes: bool) -> Tensors:
    """`bias`, `multiplier` and `shift` for sums that have a row for each channel."""
    low, high = _calibrated(rng, sums)
    bias = _bias(facts, rng, low, high) * facts.get("has_bias", False)
    low, high = low + bias, high + bias
    if facts.get("per_tensor"):
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    multiplier, shift = _scales(facts, rng, low, high)
    if facts["data"] == "ties":
        multiplier, bias = _tied(facts, rng, sums, bias, shift)
    if extremes:
        multiplier = sprinkle(rng, multiplier >> integers(rng, low.shape, 0, 2), (0, 1), 0.1)
        shift = sprinkle(rng, shift, (-31, 30, 24), 0.15)
        bias = sprinkle(rng, bias, (-(2**31), 2**31 - 1), 0.15)
    # The second name is the first's when it is the limit of the target that a run is held against.
    if divisor := facts.get("scale_divisor", facts.get("other_scale_divisor")):
        multiplier = _from_scales(multiplier, divisor)
    per_channel = {"bias": bias, "multiplier": multiplier, "shift": shift}
    return {name: each.astype(np.int32) for name, each in per_channel.items()}


def _calibrated(rng: Rng, sums: Array) -> tuple[Array, Array]:
    """The least and the greatest sum that each channel is fitted to."""
    low, high = sums.min(axis=1), sums.max(axis=1)
    if sums.shape[1] > 1 or rng.random() < 0.3:
        return low, high
    # A bias would cancel a channel's only sum, and every output would lie at the zero point.
    width = np.abs(low) + 4
    below = (width * rng.random(low.shape)).astype(np.int64)
    return low - below, high + width - below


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
    if (facts["act_min"], facts["act_max"]) != (-128, 127) and rng.random() < 0.4:
        # A clamp that no output reaches is not tested.
        below, above = below + facts["act_min"] + 128, above + 127 - facts["act_max"]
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
    chosen = sums[:, sums.shape[1] // 2] + bias
    return multiplier, bias + (half - chosen % step) * facts.get("has_bias", False)
