"""The requantisation step of the oracles: from exact integer sums to a narrow output."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from kfuzz.bounds.sums import allow_any_where
from kfuzz.core.case import Array, CaseWithFacts, Facts, Params, Tensors
from kfuzz.core.limits import Rule
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.kernel import Settings
from kfuzz.refs import nn_int8
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.refs.quantization import TWICE, Quantization, Scale

Events = dict[str, bool]
CLAMP_IN_ORDER = Rule("clamp-in-order", "act_min <= act_max", enforced=False)
UNUSUAL = (
    "a multiplier below 2^30, a shift below -30, a weight of -128 or an int32 overflow is checked "
    "only with extremes = true, and a negative multiplier or a shift outside -31 to 30 never is"
)
OUT_OF_RANGE = "the scale or the sums are outside the range that this format must support"
PAST_SHIFT = "a sum is past 2^(30 - shift), which sum_fits_shift = true rules out"
WIDE_BITS = 48  # the accumulator width with an int64 bias, as in TensorFlow Lite and TOSA
MAX_WIDE_SHIFT = 7
FLOAT_ROUNDINGS = 5
FLOAT64 = Format(np.dtype(np.float64), 52, 2.0**-1022, np.inf)  # one bit is left for our own error
# The rounding that replaces double rounding if there is no 31-bit multiplier or 32-bit sum.
_ROUNDED_ONCE = {"float": "half-even", "shift": "single", "multiplier": "single"}


class IntegerSums(NamedTuple):
    """The exact sums of an integer kernel, before its bias and its scale."""

    products: Array  # exact, and without the bias
    axis: int  # the channel axis
    reach: int  # an upper bound on the magnitude of any partial sum of the products
    has_usual_weights: bool = True
    # The sum of the terms' magnitudes. Needed only if a saturating sum may overflow.
    magnitude: Array | None = None


def facts_of_settings(settings: Settings) -> dict[str, str]:
    """Return the facts that tell the data recipes about a target's settings."""
    facts = {name: "True" for name in ("extremes", "sum_fits_shift") if settings.get(name)}
    if reduced := settings.get("reduce_range"):
        facts["reduce_activations" if reduced == "activations" else "reduce_range"] = "True"
    if not settings.get("signed_block_scales", True):
        facts["positive_block_scales"] = "True"
    for name in ("accumulator_bits", "bias_bits", "max_shift"):
        if settings.get(name, "usual") != "usual":
            facts[name] = str(settings[name])
    if _overflow_is_declared(settings):
        facts["sums_may_overflow"] = "True"
    return facts


def requantization_events(when: str, channels: str, has_bias: str = "True") -> dict[str, str]:
    """Return the events of `requantized`, each with a condition under which it is likely."""
    likely = {
        "clamps_low": "act_min > -20",
        "clamps_high": "act_max < 20",
        "positive_tie": "data == 'ties'",
        "negative_tie": "data == 'ties'",
        "roundings_differ": "data == 'ties'",
        "negative_tie_in_shift": "data == 'ties'",
        "result_past_16_bits": f"data == 'extremes' and {channels} > 3",
        "result_past_30_bits": f"data == 'extremes' and {has_bias}",
        "left_shift": "data == 'small'",
        "no_shift": "data == 'small'",
        "long_right_shift": f"data == 'specials' and {has_bias}",
        "lowest_multiplier": "data == 'ties'",
        "top_multiplier": f"data == 'extremes' and {channels} > 3",
    }
    return {event: f"{when} and {condition}" for event, condition in likely.items()}


def quantization_of(facts: Facts, settings: Settings) -> Quantization:
    """Return how a target with these settings accumulates and rounds in this case."""
    kind, is_wide = facts.get("scale_kind", "multiplier"), facts.get("wide_sums", False)
    bits = settings.get("accumulator_bits", "usual")
    bits = (WIDE_BITS if is_wide else 32) if bits == "usual" else bits
    rounding = "double" if settings["rounding"] == "any" else settings["rounding"]
    if rounding in TWICE and (kind != "multiplier" or is_wide):
        rounding = _ROUNDED_ONCE[kind]
    is_short = is_wide and kind == "multiplier" and settings["wide_multiplier_bits"] == 16
    return Quantization(rounding, bits, settings.get("overflow") == "saturate", is_short)


def requantized(case: CaseWithFacts, sums: IntegerSums, settings: Settings) -> Expectation:
    """Return the expected `y` of a kernel that adds its bias, scales, rounds and saturates.

    The case has the parameters `output_zero_point`, `act_min` and `act_max`, and its bias and
    scales are inputs named as those of `nn.conv2d`.
    """
    p, facts, quantization = case.params, case.facts, quantization_of(case.facts, settings)
    given = _along_channels(case.inputs, sums)
    bias = given["bias"] << given["bias_shift"].clip(0, 31)
    total, scale, is_defined, is_ordinary = sums.products + bias, *_scale(given, facts)
    zero, dtype = p["output_zero_point"], facts.get("y_dtype", "int8")
    in_float64 = "weight_scale" in given and settings["scale_precision"] == "float64"
    if in_float64 and is_defined:
        scale = Scale.of_float(_combined_scale(given, np.float64))
    value = quantization.scaled(total, scale)
    y, events = saturated(nn_int8.wrap32(value + zero), p, dtype)
    ends = _saturating_sum_bounds(sums, bias, quantization)
    ways = [value, *(quantization.scaled(end, scale) for end in ends)]
    if settings["rounding"] == "any":
        ways += _rounded_in_any_way(total, scale, quantization, "multiplier" in given)
    if "weight_scale" in given:
        scale_format = FLOAT64 if in_float64 else FORMATS["float32"]
        ways += _with_float_scales(total, bias, given, scale, quantization, zero, scale_format)
    if len(ways) > 1:
        admitted = (np.array(ways) + zero).clip(p["act_min"], p["act_max"])
        y = replace(y, low=admitted.min(axis=0), high=admitted.max(axis=0))
    accumulated = quantization.accumulated(total)
    events |= size_events(accumulated) | _scale_events(
        accumulated, scale, value, case, quantization
    )
    fits = _fits(sums, bias, quantization, settings)
    if "multiplier" in given and not facts.get("wide_sums"):
        left = np.maximum(31 - scale.right_shift, 0)
        # The result must fit 32 bits, with any zero point. A double rounding shifts left first.
        is_single = settings["rounding"] not in ("any", *TWICE)
        has_room = np.abs(accumulated) * (scale.value if is_single else 2.0**left) < 2**31 - 2**16
        if _overflow_is_declared(settings):
            has_room |= left == 0
        is_ordinary = is_ordinary and sums.has_usual_weights and fits and bool(has_room.all())
        is_taken = settings["extremes"] or is_ordinary
        judged, reason = is_defined and is_taken and np.abs(accumulated).max() <= 2**31, UNUSUAL
        if settings.get("sum_fits_shift") and not _fits_shift(accumulated, scale):
            judged, reason = False, PAST_SHIFT
    else:
        is_taken = settings["extremes"] or (is_ordinary and sums.has_usual_weights)
        in_range = np.abs(accumulated * scale.value).max() < 2**29
        judged, reason = is_defined and is_taken and fits and in_range, OUT_OF_RANGE
    if excess := _past_declared_width(given, settings):
        judged, reason = False, excess
    return Expectation(
        {"y": allow_any_where(y, not judged)}, events, unjudged="" if judged else reason
    )


def raw_sums(case: CaseWithFacts, sums: IntegerSums, settings: Settings) -> Expectation:
    """Return the expected int32 output of a kernel that adds its bias but does not requantise."""
    quantization = quantization_of(case.facts, settings)
    bias = _along_channels(case.inputs, sums)["bias"]
    total = sums.products + bias
    y = Expected(quantization.accumulated(total).astype(np.int32))
    if ends := _saturating_sum_bounds(sums, bias, quantization):
        y = replace(y, low=ends[0].astype(float), high=ends[1].astype(float))
    is_ordinary = sums.has_usual_weights and _fits(sums, bias, quantization, settings)
    reason = _past_declared_width({"bias": bias}, settings)
    reason = reason or ("" if settings["extremes"] or is_ordinary else UNUSUAL)
    return Expectation({"y": allow_any_where(y, bool(reason))}, size_events(total), reason)


def _past_declared_width(given: Tensors, settings: Settings) -> str:
    """Return why the setting `bias_bits` or `max_shift` rules out these inputs, or else ""."""
    bits, max_shift = (settings.get(name, "usual") for name in ("bias_bits", "max_shift"))
    if bits != "usual" and not np.isin(given["bias"] >> (bits - 1), (-1, 0)).all():
        return f"a bias does not fit in {bits} bits, which bias_bits = {bits} requires"
    if max_shift != "usual" and "shift" in given and given["shift"].max() > max_shift:
        return f"a shift is above {max_shift}, which max_shift = {max_shift} rules out"
    return ""


def _along_channels(inputs: Tensors, sums: IntegerSums) -> Tensors:
    """Return the bias and scale inputs, reshaped to broadcast along the sums' channel axis."""
    along = [1] * sums.products.ndim
    along[sums.axis] = -1
    given = {"bias": np.zeros(1, np.int64), "bias_shift": np.zeros(1, np.int64)}
    for name in ("bias", "bias_shift", "multiplier", "shift", "right_shift"):
        if name in inputs:
            given[name] = inputs[name].astype(np.int64)
    for name in ("input_scale", "weight_scale", "output_scale"):
        if name in inputs:
            given[name] = inputs[name]
    return {name: array.reshape(along) for name, array in given.items()}


def _scale(given: Tensors, facts: Facts) -> tuple[Scale, bool, bool]:
    """Return the scale, whether its inputs are valid, and whether a converter could emit them."""
    if "multiplier" in given:
        multiplier, shift = given["multiplier"], given["shift"]
        max_shift = MAX_WIDE_SHIFT if facts.get("wide_sums") else nn_int8.MAX_SHIFT
        inside = shift.clip(nn_int8.MIN_SHIFT, max_shift)
        is_defined = multiplier.min() >= 0 and (shift == inside).all()
        is_ordinary = multiplier.min() >= 2**30 and shift.min() >= -30
        return Scale.of_multiplier(multiplier, inside), bool(is_defined), bool(is_ordinary)
    if "right_shift" in given:
        shift, lifted = given["right_shift"], np.ldexp(np.abs(given["bias"]), given["bias_shift"])
        is_defined = min(shift.min(), given["bias_shift"].min()) >= 0 and shift.max() <= 30
        is_defined = (
            is_defined and given["bias_shift"].max() <= 30 and lifted.max() < 2.0**WIDE_BITS
        )
        return Scale.of_shift(shift.clip(-30, 62)), bool(is_defined), True
    factors = [given[f"{name}_scale"] for name in ("input", "weight", "output")]
    combined = _combined_scale(given, np.float32)
    # This is the range that ONNX Runtime and QNNPACK accept.
    is_defined = (combined >= 2.0**-32) & (combined < 256)
    is_normal = all(factor.min() > 2.0**-48 and factor.max() < 2.0**24 for factor in factors)
    inside = np.nan_to_num(combined).clip(0, 2.0**23)  # beyond which a float32 has no fraction
    return Scale.of_float(inside), bool(is_normal and is_defined.all()), True


@np.errstate(all="ignore")
def _combined_scale(given: Tensors, dtype: type) -> Array:
    combined: Array = given["input_scale"].astype(dtype) * given["weight_scale"]
    combined /= given["output_scale"]
    return combined


def _fits(sums: IntegerSums, bias: Array, quantization: Quantization, settings: Settings) -> bool:
    """Return whether the sums cannot overflow, or the target declares its overflow behaviour."""
    # Kernels add the bias first or last.
    limit = 1 << (quantization.accumulator_bits - 1)
    return bool(_overflow_is_declared(settings) or sums.reach + np.abs(bias).max() < limit)


def _fits_shift(sums: Array, scale: Scale) -> bool:
    end = np.ldexp(1.0, scale.right_shift - 1)
    return bool(((-end <= sums) & (sums < end)).all())


def _overflow_is_declared(settings: Settings) -> bool:
    return bool(settings.get("overflow", "avoided") != "avoided")


def _saturating_sum_bounds(
    sums: IntegerSums, bias: Array, quantization: Quantization
) -> list[Array]:
    """Return the min and max result of a saturating sum over all orders, if the target saturates.

    The min comes from adding the positive terms first, and the max from adding them last.
    """
    if not quantization.saturates or sums.magnitude is None:
        return []
    total, magnitude = sums.products + bias, sums.magnitude + np.abs(bias)
    rises, falls = (magnitude + total) // 2, (total - magnitude) // 2
    add = quantization.accumulated
    return [add(add(rises) + falls), add(add(falls) + rises)]


def _rounded_in_any_way(
    total: Array, scale: Scale, quantization: Quantization, has_multiplier: bool
) -> list[Array]:
    exact = quantization.accumulated(total) * scale.value
    ways = [*_in_floats(exact, np.abs(exact), FORMATS["float32"], "single")]
    if has_multiplier and quantization.accumulator_bits <= 32:
        ways += [replace(quantization, rounding=name).scaled(total, scale) for name in TWICE]
    return ways


def _with_float_scales(
    sums: Array,
    bias: Array,
    given: Tensors,
    scale: Scale,
    how: Quantization,
    zero: int,
    scale_format: Format,
) -> list[Array]:
    """Return the min and max result of applying float scales in this format, in any order."""
    total = how.accumulated(sums)
    exact, size = total * scale.value, (np.abs(total - bias) + np.abs(bias)) * scale.value
    low, high = _in_floats(exact, size, scale_format, how.rounding)
    # With power-of-two scales and a small enough sum, every step is exact, so a tie has only one
    # correct result.
    factors = (np.frexp(given[f"{name}_scale"])[0] == 0.5 for name in ("input", "weight", "output"))
    is_exact = np.all(np.broadcast_arrays(*factors), axis=0) & (
        size + 256 < 2**scale_format.precision * scale.value
    )
    if zero % 2 and how.rounding == "half-even":  # some kernels add the zero point first
        is_exact = is_exact & (exact % 1 != 0.5)
    value = how.scaled(total, scale)
    return [np.where(is_exact, value, low), np.where(is_exact, value, high)]


def _in_floats(
    exact: Array, size: Array, scale_format: Format, rounding: str
) -> tuple[Array, Array]:
    """Return the min and max integer result of scaling in floats, with ties rounded either way.

    The sum, the scale's product and quotient, and the result are each rounded once. Adding the zero
    point before the last rounding may cost one more ULP of 256.
    """
    error = (size * FLOAT_ROUNDINGS + 512) * scale_format.unit_roundoff
    if rounding in ("floor", "toward-zero"):
        cut = np.floor if rounding == "floor" else np.trunc
        return cut(exact - error), cut(exact + error)
    return np.ceil(exact - error - 0.5), np.floor(exact + error + 0.5)


def _scale_events(
    sums: Array, scale: Scale, value: Array, case: CaseWithFacts, quantization: Quantization
) -> Events:
    p = case.params
    used = scale.cut_to_16_bits() if quantization.short_multiplier else scale
    output = value + p["output_zero_point"]
    visible = (p["act_min"] <= output) & (output <= p["act_max"])
    events = tie_events(sums, visible & (sums * used.value % 1 == 0.5))
    events["result_past_16_bits"] = bool(np.abs(value).max() >= 2**15)
    if "multiplier" not in case.inputs:
        return events
    multiplier, shift = scale.multiplier, 31 - scale.right_shift
    if not case.facts.get("wide_sums"):
        double, upward = (way(sums, multiplier, shift) for way in TWICE.values())
        single = nn_int8.requantize_single(sums, multiplier, shift)
        events["roundings_differ"] = bool((visible & (single != double)).any())
        events["negative_tie_in_shift"] = bool((visible & (upward != double)).any())
    return events | {
        "result_past_30_bits": bool(np.abs(value).max() >= 2**30),
        "left_shift": bool(shift.max() > 0),
        "no_shift": not shift.all(),
        "long_right_shift": bool(shift.min() < -16),
        "lowest_multiplier": bool((multiplier == 2**30).any()),
        "top_multiplier": bool(multiplier.max() > 2**31 - 512),
    }


def saturated(values: Array, p: Params, dtype: str = "int8") -> tuple[Expected, Events]:
    """Return the values saturated at the parameters `act_min` and `act_max`, and the events."""
    low, high = p["act_min"], p["act_max"]
    events = {"clamps_low": bool(values.min() < low), "clamps_high": bool(values.max() > high)}
    return Expected(values.clip(low, high).astype(dtype), clamp=(low, high)), events


def tie_events(sums: Array, ties: Array) -> Events:
    """Return whether any positive sum, and any negative one, is marked in `ties`."""
    return {
        "positive_tie": bool((ties & (sums > 0)).any()),
        "negative_tie": bool((ties & (sums < 0)).any()),
    }


def size_events(sums: Array) -> Events:
    """Return whether any integer sum is negative, or overflows 16 or 32 bits, as events."""
    low, high = int(sums.min()), int(sums.max())
    return {
        "negative_sum": low < 0,
        "sum_past_16_bits": low < -(2**15) or high >= 2**15,
        "sum_past_32_bits": low < -(2**31) or high >= 2**31,
    }
