"""A sentence for each event of the built-in operators, which coverage reports print."""

from collections.abc import Iterable

from kfuzz.core.errors import unknown

_INPUTS = {
    "nan_input": "An input element is NaN.",
    "inf_input": "An input element is infinite.",
    "subnormal_input": "An input element is subnormal.",
    "negative_zero_input": "An input element is -0.0.",
    "special_input": "A query, key or value is NaN or infinite, or the mask has NaN or +inf.",
    "zero_filter": "Every weight of one filter is zero.",
    "zero_weights": "Every weight is zero.",
}
_SUMS = {
    "negative_sum": "An accumulated sum is negative.",
    "sum_past_16_bits": "An accumulated sum does not fit in int16.",
    "sum_past_24_bits": "An accumulated sum does not fit in 24 signed bits.",
    "sum_past_32_bits": "An accumulated sum does not fit in int32.",
    "sum_past_float16": "A sum exceeds 65504 in magnitude, and would overflow float16.",
    "accumulator_wraps": "A sum does not fit in int32, so the accumulator wraps around.",
    "invalid_sum": "An accumulated sum is NaN, as when infinities of both signs are added.",
    "empty_window": "A window lies wholly in the padding, and covers no input element.",
}
_ROUNDING = {
    "tie": "A scaled input lies halfway between two integers, so the rounding rule decides.",
    "positive_tie": "A positive result lies halfway between two integers before it is rounded.",
    "negative_tie": "A negative result lies halfway between two integers before it is rounded.",
    "negative_tie_in_shift": (
        "Requantisation's right shift meets a negative tie, so that rounding it up and rounding "
        "it away from zero give different outputs."
    ),
    "roundings_differ": "Requantising with one rounding and with two gives different outputs.",
    "bf16_tie": "A float32 sum lies halfway between two bfloat16 values.",
    "rounding_overflows": "A sum is too large in magnitude to round to a finite bfloat16.",
    "rounding_overflows_below": "A negative sum is too large to round to a finite bfloat16.",
    "judged_exactly": "The data leaves no room for rounding, so every output must match exactly.",
    "compared_exactly": "The data leaves no room for rounding, so every output must match exactly.",
}
_SCALES = {
    "left_shift": "A requantisation shift is positive, so the sum is shifted left.",
    "no_shift": "A requantisation shift is zero.",
    "long_right_shift": "Requantisation shifts right by more than 16 bits.",
    "lowest_multiplier": "A requantisation multiplier is 2^30, the smallest normalised one.",
    "top_multiplier": "A requantisation multiplier is within 512 of 2^31.",
}
_RESULTS = {
    "clamps_low": "A result is below act_min, and saturates.",
    "clamps_high": "A result is above act_max, and saturates.",
    "saturates": "A scaled input lies outside the output type's range, and saturates.",
    "saturates_low": "A shifted sum is below the output type's minimum, and saturates.",
    "saturates_high": "A shifted sum is above the output type's maximum, and saturates.",
    "result_past_16_bits": "A requantised result reaches 2^15 in magnitude before it saturates.",
    "result_past_30_bits": "A requantised result reaches 2^30 in magnitude before it saturates.",
    "output_overflows": "A sum exceeds the output format's largest finite value in magnitude.",
    "overflows": "An exact result exceeds 65504 in magnitude, and would overflow float16.",
    "negative_result": "An exact result is negative, before any ReLU.",
    "subnormal_result": "An exact result is nonzero, and smaller than any normal float16.",
    "zero_result": "Every exact result is zero.",
}
_MAXIMA = {
    "negative_maximum": "A maximum is negative, which a running maximum that starts at 0 misses.",
    "lowest_maximum": "A window's maximum is the lowest value of its type.",
    "positive_minimum": "A minimum is positive, which a running minimum that starts at 0 misses.",
    "highest_minimum": "A window's minimum is the highest value of its type.",
    "tied_maximum": "The maximum occurs more than once along the reduced axes.",
}
_SOFTMAX_AND_NORMS = {
    "exp_overflows": "A row's maximum is so large that its exp overflows float32.",
    "exp_overflows_float16": "A row's maximum is so large that its exp overflows float16.",
    "exp_underflows": "A row's maximum is so negative that its exp underflows float32.",
    "negative_scores": "Every score that one query sees is negative.",
    "maximum_rises": "A row's maximum is not its first score, so an online softmax must rescale.",
    "first_key_masked": "A query's first key is masked, and a later one is not.",
    **{
        f"total_reaches_{total}": f"A row's sum of exp(x - max(x)) reaches {total}."
        for total in (256, 512, 4096)
    },
    "epsilon_matters": "A row's variance or mean square is less than ten times epsilon.",
}
_ALL = _INPUTS | _SUMS | _ROUNDING | _SCALES | _RESULTS | _MAXIMA | _SOFTMAX_AND_NORMS


def describe_events(events: Iterable[str]) -> dict[str, str]:
    """Return the `descriptions` of a `Bins` that has these built-in events."""
    try:
        return {event: _ALL[event] for event in events}
    except KeyError as error:
        raise unknown("built-in event", error.args[0], _ALL) from None
