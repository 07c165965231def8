"""The settings by which a target says how its library quantises."""

from typing import Any

from kfuzz.core.packing import ORDERS
from kfuzz.refs.quantization import ONCE, TWICE

Choices = dict[str, tuple[Any, ...]]

# Of every kernel that requantises int32 sums by a multiplier.
REQUANTIZATION: Choices = {
    # "any" admits each way to round to the nearest, and a float32 product too.
    "rounding": ("double", "single", "any", "double-upward", *list(ONCE)[1:]),
    # Whether it takes any multiplier from 0, a shift of -31, a weight of -128 and sums that wrap.
    "extremes": (False, True),
}
# Of the standard operators that multiply two tensors.
PRODUCTS: Choices = {
    **REQUANTIZATION,
    "scales": ("multiplier", "float", "shift"),
    "scale_precision": ("float32", "float64"),  # in which float scales are applied
    "wide_multiplier_bits": (16, 32),  # of the multiplier by which int16's wide sums are scaled
    "accumulator_bits": ("usual", *range(12, 65)),
    "overflow": ("avoided", "wrap", "saturate"),
    # Which of int8 weights and uint8 activations have only 7 bits. True means the weights.
    "reduce_range": (False, True, "activations"),
    "sum_fits_shift": (False, True),  # whether a 32-bit sum must lie within 2^(30 - shift)
    "float8_overflow": ("any", "saturate", "overflow"),
    "packing": ORDERS,
    "pack_rows": (False, True),
}
AVERAGE: Choices = {
    "average_rounding": ("half-away", "any", *(name for name in ONCE if name != "half-away"))
}

# The other ways to compute, by the words in which a finding names them.
ROUNDINGS: dict[str, dict[str, Any]] = {
    "double rounding": {"rounding": "double"},
    "single rounding": {"rounding": "single"},
    "double rounding whose shift takes ties upward": {"rounding": "double-upward"},
    "rounding with ties to even": {"rounding": "half-even"},
    "rounding with ties away from zero": {"rounding": "half-away"},
    "rounding down": {"rounding": "floor"},
    "rounding toward zero": {"rounding": "toward-zero"},
}
# Elsewhere these two stand for another rounding, which has its own name.
_CAN_ROUND_TWICE = {"when": "scale_kind == 'multiplier' and not wide_sums"}
OF_PRODUCTS: dict[str, dict[str, Any]] = {
    words: changes | (_CAN_ROUND_TWICE if changes["rounding"] in TWICE else {})
    for words, changes in ROUNDINGS.items()
} | {
    "a multiplier that is cut to 16 bits for int16": {"wide_multiplier_bits": 16},
    "a multiplier that keeps all its bits for int16": {"wide_multiplier_bits": 32},
    "single rounding, with all of int16's multiplier": {
        "rounding": "single",
        "wide_multiplier_bits": 32,
    },
    "fp8 outputs that saturate": {"float8_overflow": "saturate"},
    "fp8 outputs that overflow": {"float8_overflow": "overflow"},
}
OF_AVERAGE = {
    f"an average that is rounded {words}": {"average_rounding": name}
    for name, words in {
        "half-away": "with ties away from zero",
        "single": "with ties upward",
        "half-even": "with ties to even",
        "floor": "down",
        "toward-zero": "toward zero",
    }.items()
}
