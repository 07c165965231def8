"""Chooses the bias and the requantisation scales of an integer kernel.

A saturated output hides any earlier error. So each channel's scale is fitted to the sums that its
data actually produces, as calibration would do.
"""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.refs.nn_int8 import MAX_SHIFT
from kfuzz.strategies.data import Rng, choose, integers, nonzero, sprinkle

LOWEST, HIGHEST = 2**30, 2**31 - 1  # the range of a normalised multiplier
WIDEST_BIAS = 63  # in bits, which no generated bias reaches
EDGE_MULTIPLIERS = (LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 3 << 29)


def draws_extremes(facts: Facts, rng: Rng) -> bool:
    """Decide whether this case gets values that only a target with `extremes = true` accepts."""
    return bool(facts.get("extremes", False) and rng.random() < 0.3)


def max_sum(facts: Facts) -> int:
    """Return the max magnitude of the sum of products, and of the bias, that avoids overflow."""
    bits = int(facts.get("accumulator_bits", 48 if facts.get("wide_sums") else 32))
    return 1 << (min(bits, 48 if facts.get("wide_sums") else 32) - 3)


def _declared(facts: Facts, setting: str, usual: int) -> int:
    """Return the lower of the limits that a setting gives the two sides of the comparison."""
    return int(min(facts.get(setting, usual), facts.get(f"other_{setting}", usual)))


def within_bias_bits(facts: Facts, bias: Array) -> Array:
    """Saturate a bias at the width that the setting `bias_bits` gives, if there is one."""
    end = 1 << (_declared(facts, "bias_bits", WIDEST_BIAS) - 1)
    saturated: Array = bias.clip(-end, end - 1)
    return saturated


def overflowing_bias(facts: Facts, rng: Rng, sums: Array) -> Array | None:
    """Occasionally return a bias that makes some sums of each row overflow, and otherwise None.

    Without a bias, 8-bit products would need about 100,000 terms to overflow 32 bits.
    """
    end = 4 * max_sum(facts)
    is_wider = end < 2 ** (int(facts.get("accumulator_bits", 0)) - 1)  # no bias can overflow it
    can_overflow = facts.get("sums_may_overflow") and facts.get("has_bias") and not is_wider
    if not can_overflow or facts["data"] == "ties" or rng.random() < 0.7:
        return None
    low, high = sums.min(axis=1), sums.max(axis=1)
    bias: Array = np.where(high > -low, end - 1 - high // 2, -end - (low + 1) // 2)
    return bias.clip(-end, end - 1)


def fit_bias_and_scales(facts: Facts, rng: Rng, sums: Array, extremes: bool) -> Tensors:
    """Return `bias` and the scale inputs, fitted to `sums`, which has one row per channel."""
    kind = facts.get("scale_kind", "multiplier")
    if facts.get("sums_may_overflow"):
        sums = sums.clip(-4 * max_sum(facts), 4 * max_sum(facts))
    low, high = _calibration_range(rng, sums)
    bias = overflowing_bias(facts, rng, sums)
    if bias is None:
        bias = _bias(facts, rng, low, high) * facts.get("has_bias", False)
    bias = within_bias_bits(facts, bias)
    tensors = _in_8_bits(facts, bias) if facts.get("bias_format") == "int8" else {}
    if tensors:
        bias = tensors["bias"] << tensors["bias_shift"]
    is_full = _full_channels(facts, rng, low, high)
    if is_full.any():
        sizes = integers(rng, low.shape, 2**30, 7 * 2**28) * choose(rng, low.shape, (1, -1))
        bias = within_bias_bits(facts, np.where(is_full, sizes, bias))
    low, high = low + bias, high + bias
    if facts.get("per_tensor"):
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    multiplier, shift = _scales(facts, rng, low, high)
    if is_full.any() and rng.random() < 0.6:
        is_full = np.ones(1, bool) if facts.get("per_tensor") else is_full
        # A scale near 1 keeps such a sum above 30 bits until it is clamped.
        near_one = integers(rng, shift.shape, HIGHEST - 2**26, HIGHEST)
        multiplier, shift = np.where(is_full, near_one, multiplier), np.where(is_full, 0, shift)
    if kind == "shift":
        multiplier, shift = np.full_like(multiplier, LOWEST), shift.clip(-29, 1)
    elif kind == "multiplier":
        shift = shift.clip(max=_declared(facts, "max_shift", MAX_SHIFT))
    # Float scales are checked bit-exactly only if they are powers of two, so favour those.
    has_ties = facts["data"] == "ties" or (kind == "float" and rng.random() < 0.3)
    if has_ties:
        few_bits = (LOWEST, LOWEST, LOWEST, 3 << 29, 5 << 28) if kind == "multiplier" else (LOWEST,)
        multiplier = choose(rng, shift.shape, few_bits)
        bias = bias + _to_ties(sums, bias, multiplier, shift) * facts.get("has_bias", False)
        bias = within_bias_bits(facts, bias)
    if kind == "shift":
        return {"bias": bias, "right_shift": 1 - shift} | tensors
    if kind == "float":
        return {"bias": bias} | _as_floats(rng, np.ldexp(multiplier, shift - 31), has_ties)
    if extremes:
        multiplier = sprinkle(rng, multiplier >> integers(rng, low.shape, 0, 2), (0, 1), 0.1)
        if not facts.get("wide_sums"):
            shift = sprinkle(rng, shift, (-31, MAX_SHIFT, 24), 0.15)
            shift = shift.clip(max=_declared(facts, "max_shift", MAX_SHIFT))
            bias = within_bias_bits(facts, sprinkle(rng, bias, (-(2**31), 2**31 - 1), 0.15))
    # A fact that starts with `other_` is a limit of the target that this one is compared with.
    if facts.get("sum_fits_shift", facts.get("other_sum_fits_shift")):
        shift = np.minimum(shift, _max_shifts(facts, sums, bias))
    if divisor := facts.get("scale_divisor", facts.get("other_scale_divisor")):
        multiplier = _from_scales(multiplier, divisor)
    return {"bias": bias, "multiplier": multiplier, "shift": shift}


def _max_shifts(facts: Facts, sums: Array, bias: Array) -> Array:
    """Return the largest shift for which each channel's sums lie within 2^(30 - shift)."""
    largest = np.abs(sums + bias[:, None]).max(axis=1)
    if facts.get("per_tensor"):
        largest = largest.max(keepdims=True)
    max_shift: Array = 30 - np.frexp(largest)[1].astype(np.int64)
    return max_shift.clip(min=-30)


def _full_channels(facts: Facts, rng: Rng, low: Array, high: Array) -> Array:
    """Choose the channels whose bias will take their sums above 30 bits. Usually there are none."""
    is_plain = facts.get("scale_kind", "multiplier") == "multiplier" and max_sum(facts) == 2**29
    has_bias = facts.get("has_bias") and facts.get("bias_format") != "int8"
    # Leave room for the products, and for a zero point that the kernel folds into the bias.
    is_narrow = DTYPES[facts.get("dtype", "int8")].bits == 8
    has_room = has_bias and is_narrow and max(-low.min(), high.max()) < 2**24
    is_full = np.zeros(low.shape, bool)
    if is_plain and has_room and facts["data"] in ("extremes", "specials") and rng.random() < 0.5:
        is_full = rng.random(low.shape) < 0.3
        is_full[rng.integers(len(low))] = True
    return is_full


def _calibration_range(rng: Rng, sums: Array) -> tuple[Array, Array]:
    """Return the min and max sum that each channel's scale is fitted to."""
    low, high = sums.min(axis=1), sums.max(axis=1)
    if sums.shape[1] > 1 or rng.random() < 0.3:
        return low, high
    # A bias would cancel a channel's only sum, and every output would lie at the zero point.
    width = np.abs(low) + 4
    below = (width * rng.random(low.shape)).astype(np.int64)
    return low - below, high + width - below


def _room(facts: Facts) -> tuple[int, int]:
    """Return how far an output can go below and above its zero point before it saturates."""
    zero = facts["output_zero_point"]
    return max(zero - facts["act_min"], 0), max(facts["act_max"] - zero, 0)


def _bias(facts: Facts, rng: Rng, low: Array, high: Array) -> Array:
    """Return a bias that moves each filter's sums into the output's unsaturated range."""
    below, above = _room(facts)
    max_bias = min(max_sum(facts), 1 << _declared(facts, "bias_bits", WIDEST_BIAS - 1))
    width = np.maximum(high - low, 4)
    is_rare = not facts.get("wide_sums")  # a 64-bit bias has more bits to exercise
    share = {"specials": 0.3 if is_rare else 0.8, "uniform": 0 if is_rare else 0.2}
    if rng.random() < share.get(facts["data"], 0):  # a bias far larger than the products
        return nonzero(rng, low.shape, max_bias) >> integers(
            rng, low.shape, 0, max_bias.bit_length() // 3 + 2
        )
    centred = -low - width * below // max(below + above, 1)
    bias: Array = centred + (width * rng.uniform(-0.2, 0.2, low.shape)).round().astype(np.int64)
    return bias.clip(-max_bias, max_bias)


def _in_8_bits(facts: Facts, bias: Array) -> Tensors:
    """Return the bias in Q format: its top 8 bits, and the left shift to apply to them."""
    shift = np.maximum(np.frexp(bias)[1] - 7, 0).astype(np.int64)
    if facts["per_tensor"]:
        shift = shift.max(keepdims=True)
    return {"bias": bias >> shift, "bias_shift": shift}


def _scales(facts: Facts, rng: Rng, low: Array, high: Array) -> tuple[Array, Array]:
    """Return multipliers and shifts that map sums from `low` to `high` onto the output range."""
    dtype = DTYPES[facts.get("y_dtype", "int8")]
    # Ignore a side that has almost no room, such as the negative side after a ReLU.
    below, above = (room if room > 8 else 2 ** (dtype.bits - 1) - 1 for room in _room(facts))
    cut_off = facts["act_min"] - dtype.lowest, dtype.highest - facts["act_max"]
    if any(cut_off) and rng.random() < 0.4:  # some outputs must reach the clamp to test it
        below, above = below + cut_off[0], above + cut_off[1]
    scale = np.minimum(below / np.maximum(-low, 1), above / np.maximum(high, 1))
    scale *= rng.uniform(0.5, 1.05, low.shape) * choose(rng, (), (*[1] * 14, 0.1, 3))
    if facts["data"] == "ties":  # an integer scale would give no ties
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
        # Far out of range, to catch a narrowing conversion that wraps instead of saturating.
        shift = sprinkle(rng, shift, (int(shift.max()) + 10,), 0.08)
    spare = 30 - np.frexp(np.maximum(-low, high))[1]  # headroom for a left shift, in bits
    if facts.get("wide_sums") or facts.get("scale_kind") == "float":
        return multiplier, np.minimum(shift, spare - 2).astype(np.int64).clip(-30, 7)
    return multiplier, shift.astype(np.int64).clip(-30, spare.clip(0, 7))


def _as_floats(rng: Rng, scale: Array, has_ties: bool) -> Tensors:
    """Split `scale` into input, weight and output scales. Powers of two keep ties exact."""
    of_input, of_output = 2.0 ** integers(rng, (2, 1), -8, 1)
    if not has_ties and rng.random() < 0.8:
        of_input, of_output = (factor * rng.uniform(1, 2) for factor in (of_input, of_output))
    of_weight = scale * of_output / of_input
    return {"input_scale": of_input, "weight_scale": of_weight, "output_scale": of_output}


def _from_scales(multiplier: Array, divisor: int) -> Array:
    """Round multipliers to a float32 divided by `divisor`, for a target that takes scales."""
    scales = (multiplier.clip(LOWEST, HIGHEST - 255) * float(divisor)).astype(np.float32)
    nearest: Array = np.floor(scales.astype(np.float64) / divisor + 0.5).astype(np.int64)
    return nearest


def _to_ties(sums: Array, bias: Array, multiplier: Array, shift: Array) -> Array:
    """Return what to add to each filter's bias so that one of its sums lands on a rounding tie."""
    # The product lies on a tie when the sum is an odd multiple of `half`.
    half = (1 << (30 - shift)) // (multiplier & -multiplier)
    step = np.maximum(2 * half, 1)
    chosen = sums[:, sums.shape[1] // 2] + bias
    more: Array = half - chosen % step
    return more
