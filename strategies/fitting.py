"""Chooses how an integer kernel's sums are requantised.

A saturated output hides whatever went wrong before it. So each channel's scale is fitted to the
sums that its data really gives, as calibration would fit it.
"""

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import DTYPES
from kfuzz.strategies.data import Rng, choose, integers, nonzero, sprinkle

LOWEST, HIGHEST = 2**30, 2**31 - 1  # multipliers
EDGE_MULTIPLIERS = (LOWEST, LOWEST + 1, HIGHEST, HIGHEST - 1, 3 << 29)


def draws_extremes(facts: Facts, rng: Rng) -> bool:
    """Whether this case gets values that only a target with `extremes = true` takes."""
    return bool(facts.get("extremes", False) and rng.random() < 0.3)


def most_sum(facts: Facts) -> int:
    """The size that the products' sum and the bias may each have, so that neither overflows."""
    bits = int(facts.get("accumulator_bits", 48 if facts.get("wide_sums") else 32))
    return 1 << (min(bits, 48 if facts.get("wide_sums") else 32) - 3)


def overflowing_bias(facts: Facts, rng: Rng, sums: Array) -> Array | None:
    """Now and then, one so near an end of the accumulator that some of each row's sums pass it.

    Products of 8 bits alone would take some 100,000 terms to overflow 32 bits.
    """
    end = 4 * most_sum(facts)
    is_wider = end < 2 ** (int(facts.get("accumulator_bits", 0)) - 1)  # than any bias can fill
    can_overflow = facts.get("sums_may_overflow") and facts.get("has_bias") and not is_wider
    if not can_overflow or facts["data"] == "ties" or rng.random() < 0.7:
        return None
    low, high = sums.min(axis=1), sums.max(axis=1)
    bias: Array = np.where(high > -low, end - 1 - high // 2, -end - (low + 1) // 2)
    return bias.clip(-end, end - 1)


def fitted(facts: Facts, rng: Rng, sums: Array, extremes: bool) -> Tensors:
    """`bias`, and the inputs that give the scales, for sums that have a row for each channel."""
    kind = facts.get("scale_kind", "multiplier")
    if facts.get("sums_may_overflow"):
        sums = sums.clip(-4 * most_sum(facts), 4 * most_sum(facts))
    low, high = _calibrated(rng, sums)
    bias = overflowing_bias(facts, rng, sums)
    if bias is None:
        bias = _bias(facts, rng, low, high) * facts.get("has_bias", False)
    tensors = _in_8_bits(facts, bias) if facts.get("bias_format") == "int8" else {}
    if tensors:
        bias = tensors["bias"] << tensors["bias_shift"]
    is_full = _fill_accumulator(facts, rng, low, high)
    if is_full.any():
        sizes = integers(rng, low.shape, 2**30, 7 * 2**28) * choose(rng, low.shape, (1, -1))
        bias = np.where(is_full, sizes, bias)
    low, high = low + bias, high + bias
    if facts.get("per_tensor"):
        low, high = low.min(keepdims=True), high.max(keepdims=True)
    multiplier, shift = _scales(facts, rng, low, high)
    if is_full.any() and rng.random() < 0.6:
        is_full = np.ones(1, bool) if facts.get("per_tensor") else is_full
        # A scale near 1 keeps such a sum past 30 bits, until the clamp.
        near_one = integers(rng, shift.shape, HIGHEST - 2**26, HIGHEST)
        multiplier, shift = np.where(is_full, near_one, multiplier), np.where(is_full, 0, shift)
    if kind == "shift":
        multiplier, shift = np.full_like(multiplier, LOWEST), shift.clip(-29, 1)
    # Float scales are judged to the bit only as powers of two, so those come more often.
    has_ties = facts["data"] == "ties" or (kind == "float" and rng.random() < 0.3)
    if has_ties:
        few_bits = (LOWEST, LOWEST, LOWEST, 3 << 29, 5 << 28) if kind == "multiplier" else (LOWEST,)
        multiplier = choose(rng, shift.shape, few_bits)
        bias = bias + _to_ties(sums, bias, multiplier, shift) * facts.get("has_bias", False)
    if kind == "shift":
        return {"bias": bias, "right_shift": 1 - shift} | tensors
    if kind == "float":
        return {"bias": bias} | _as_floats(rng, np.ldexp(multiplier, shift - 31), has_ties)
    if extremes:
        multiplier = sprinkle(rng, multiplier >> integers(rng, low.shape, 0, 2), (0, 1), 0.1)
        if not facts.get("wide_sums"):
            shift = sprinkle(rng, shift, (-31, 30, 24), 0.15)
            bias = sprinkle(rng, bias, (-(2**31), 2**31 - 1), 0.15)
    # The second name is the first's when it is the limit of the target that a run is held against.
    if facts.get("sum_fits_shift", facts.get("other_sum_fits_shift")):
        shift = np.minimum(shift, _most_shift(facts, sums, bias))
    if divisor := facts.get("scale_divisor", facts.get("other_scale_divisor")):
        multiplier = _from_scales(multiplier, divisor)
    return {"bias": bias, "multiplier": multiplier, "shift": shift}


def _most_shift(facts: Facts, sums: Array, bias: Array) -> Array:
    """The largest shift under which each channel's sums lie within 2^(30 - shift)."""
    largest = np.abs(sums + bias[:, None]).max(axis=1)
    if facts.get("per_tensor"):
        largest = largest.max(keepdims=True)
    most: Array = 30 - np.frexp(largest)[1].astype(np.int64)
    return most.clip(min=-30)


def _fill_accumulator(facts: Facts, rng: Rng, low: Array, high: Array) -> Array:
    """Which channels get a bias that takes their sums past 30 bits. Some of the cases have one."""
    is_plain = facts.get("scale_kind", "multiplier") == "multiplier" and most_sum(facts) == 2**29
    has_bias = facts.get("has_bias") and facts.get("bias_format") != "int8"
    # The products, and a zero point that a kernel folds into the bias, must still fit beside it.
    is_narrow = DTYPES[facts.get("dtype", "int8")].bits == 8
    has_room = has_bias and is_narrow and max(-low.min(), high.max()) < 2**24
    is_full = np.zeros(low.shape, bool)
    if is_plain and has_room and facts["data"] in ("extremes", "specials") and rng.random() < 0.5:
        is_full = rng.random(low.shape) < 0.3
        is_full[rng.integers(len(low))] = True
    return is_full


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
    (below, above), most = _room(facts), most_sum(facts)
    width = np.maximum(high - low, 4)
    is_rare = not facts.get("wide_sums")  # a wide one has more bits to try
    share = {"specials": 0.3 if is_rare else 0.8, "uniform": 0 if is_rare else 0.2}
    if rng.random() < share.get(facts["data"], 0):  # one that dwarfs the products
        return nonzero(rng, low.shape, most) >> integers(
            rng, low.shape, 0, most.bit_length() // 3 + 2
        )
    centred = -low - width * below // max(below + above, 1)
    bias: Array = centred + (width * rng.uniform(-0.2, 0.2, low.shape)).round().astype(np.int64)
    return bias.clip(-most, most)


def _in_8_bits(facts: Facts, bias: Array) -> Tensors:
    """The bias as a Q format holds it: its top bits, and how far to shift them left."""
    shift = np.maximum(np.frexp(bias)[1] - 7, 0).astype(np.int64)
    if facts["per_tensor"]:
        shift = shift.max(keepdims=True)
    return {"bias": bias >> shift, "bias_shift": shift}


def _scales(facts: Facts, rng: Rng, low: Array, high: Array) -> tuple[Array, Array]:
    """Multipliers and shifts that spread sums from `low` to `high` over the output's range."""
    dtype = DTYPES[facts.get("y_dtype", "int8")]
    # With next to no room on one side, as after a ReLU, that side is given up.
    below, above = (room if room > 8 else 2 ** (dtype.bits - 1) - 1 for room in _room(facts))
    cut_off = facts["act_min"] - dtype.lowest, dtype.highest - facts["act_max"]
    if any(cut_off) and rng.random() < 0.4:  # a clamp that no output reaches is not tested
        below, above = below + cut_off[0], above + cut_off[1]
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
    if facts.get("wide_sums") or facts.get("scale_kind") == "float":
        return multiplier, np.minimum(shift, spare - 2).astype(np.int64).clip(-30, 7)
    return multiplier, shift.astype(np.int64).clip(-30, spare.clip(0, 7))


def _as_floats(rng: Rng, scale: Array, has_ties: bool) -> Tensors:
    """Three scales whose product and quotient give these. Powers of two leave ties exact."""
    of_input, of_output = 2.0 ** integers(rng, (2, 1), -8, 1)
    if not has_ties and rng.random() < 0.8:
        of_input, of_output = (each * rng.uniform(1, 2) for each in (of_input, of_output))
    of_weight = scale * of_output / of_input
    return {"input_scale": of_input, "weight_scale": of_weight, "output_scale": of_output}


def _from_scales(multiplier: Array, divisor: int) -> Array:
    """The nearest multipliers that are a float32 over `divisor`, for a target that takes scales."""
    scales = (multiplier.clip(LOWEST, HIGHEST - 255) * float(divisor)).astype(np.float32)
    nearest: Array = np.floor(scales.astype(np.float64) / divisor + 0.5).astype(np.int64)
    return nearest


def _to_ties(sums: Array, bias: Array, multiplier: Array, shift: Array) -> Array:
    """What to add to each filter's bias, to put one of its sums on a tie."""
    # The product lies on a tie when the sum is an odd multiple of `half`.
    half = (1 << (30 - shift)) // (multiplier & -multiplier)
    step = np.maximum(2 * half, 1)
    chosen = sums[:, sums.shape[1] // 2] + bias
    more: Array = half - chosen % step
    return more
