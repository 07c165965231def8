"""Coverage bins and events of the number formats, for any standard operator that has them."""

from kfuzz import Values
from kfuzz.bounds import requantization_events
from kfuzz.operators.nn.shared.dtypes import FLOATS
from kfuzz.operators.nn.shared.formats import (
    ANY_FLOAT,
    FP4,
    FP6,
    FP8,
    INTEGER,
    REQUANTIZED,
    Formats,
)

_CHOICES = {
    "weight_format": "weight format",
    "out_dtype": "output format",
    "scale_kind": "scale",
    "bias_format": "bias format",
    "block_scales": "block scales",
    "block_size": "block size",
    "activation": "activation",
}
_PACKED = f"weight_format in {('int4', 'uint4', FP4, *FP6)}"
FORMAT_CROSSES = (("dtype", "weight format"), ("dtype", "output format"), ("dtype", "scale"))
SPECIAL_EVENTS_WITH_FP8 = dict.fromkeys(
    ("nan_input", "inf_input", "subnormal_input", "negative_zero_input"),
    f"{ANY_FLOAT} and data == 'specials'",
)
SPECIAL_EVENTS_WITH_FP8["inf_input"] += " and dtype != 'float8_e4m3fn'"  # which has no infinity


def format_groups(formats: Formats, sizes: tuple[str, ...] = ()) -> dict[str, list[str]]:
    """Return bins for the formats. `sizes` names the terms of one sum, and then the filters."""
    groups = {}
    for knob, group in _CHOICES.items():
        if isinstance(term := formats.knobs.get(knob), Values):
            groups[group] = [f"{knob} == {value!r}" for value in term.values[1:]]
    groups["wide clamp"] = [
        "dtype == 'uint8' and act_min > 0",
        "dtype == 'uint8' and 127 < act_max < 255",
        "dtype == 'int16' and -32768 < act_min < -128",
        "dtype == 'int16' and 255 < act_max < 32767",
    ]
    if "per_tensor" in formats.knobs:
        groups["one scale"] = ["per_tensor"]
    if sizes:
        terms, filters = sizes
        packed = _PACKED if "block_size" in formats.knobs else "weight_format == 'int4'"
        parities = ((a, b) for a in (0, 1) for b in (0, 1))
        groups["packed weights"] = [
            f"{packed} and {terms} > 1 and {filters} > 1"
            f" and {terms} % 2 == {a} and {filters} % 2 == {b}"
            for a, b in parities
        ]
    if "block_size" in formats.knobs:
        blocked = "block_scales != 'none'"
        groups["blocks"] = [
            f"{blocked} and {sizes[0]} < block_size",
            f"{blocked} and {sizes[0]} == block_size",
            f"{blocked} and blocks > 1 and {sizes[0]} % block_size == 0",
            f"{blocked} and blocks > 1 and {sizes[0]} % block_size == 1",
            f"{blocked} and blocks > 2 and {sizes[0]} % block_size > 1",
            "has_scales",
        ]
    return groups


def product_events(terms: str, channels: str, has_bias: str) -> dict[str, str]:
    """Return the events of a product's sums, each with the condition under which it is likely."""
    long_run = f"data == 'extremes' and {terms} > 3"
    likely = requantization_events(
        f"{REQUANTIZED} and scale_kind == 'multiplier'", channels, has_bias
    )
    of_any_scale = requantization_events(REQUANTIZED, channels, has_bias)
    likely |= {name: of_any_scale[name] for name in ("positive_tie", "negative_tie")}
    likely |= {name: of_any_scale[name] for name in ("clamps_low", "clamps_high")}
    for name in ("roundings_differ", "negative_tie_in_shift"):
        likely[name] += " and not wide_sums"
    return likely | {
        "negative_sum": "data == 'uniform'",
        "judged_exactly": f"{ANY_FLOAT} and data == 'small'",
        "sum_past_float16": f"dtype == {FLOATS[1]!r} and {long_run}",
        "output_overflows": f"dtype in {FP8} and out_dtype == 'same' and {long_run}",
        "sum_past_16_bits": f"{INTEGER} and weight_format != 'int4' and {long_run}",
        "sum_past_32_bits": (
            f"dtype == 'int16' and wide_sums and weight_format != 'int4'"
            f" and data == 'extremes' and {terms} > 600"
        ),
    }
