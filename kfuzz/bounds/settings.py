"""The settings that describe a target's arithmetic, and the conventions built from them.

A *convention* is another valid way to compute an operator, such as another rounding. A finding
names one if it explains the target's outputs.
"""

from typing import Any

from kfuzz.core.packing import ORDERS
from kfuzz.refs.nn_formats import INPUT_FORMATS
from kfuzz.refs.quantization import ONCE, TWICE

Choices = dict[str, tuple[Any, ...]]

# What else passes where the result is NaN. `with_nan_setting` applies it.
NAN_SETTINGS: Choices = {"nan": ("propagate", "lowest", "highest", "any")}
# "any" is never suggested, since it would also excuse a kernel that invents a value.
NAN_CONVENTIONS = {
    f"a final clamp that ignores NaN, and so gives the {end} value": {"nan": end}
    for end in ("lowest", "highest")
}
# The accumulator "any" may have the data's own 16-bit format.
FLOAT_SETTINGS: Choices = {"accumulator": ("float32", "truncating", "any"), **NAN_SETTINGS}
# A finding names the first convention that matches, so the narrower ones come first.
_WIDE_SUMS = {"a float32 accumulator that truncates": {"accumulator": "truncating"}}
_NARROW_SUMS = {"an accumulator of 16 bits": {"accumulator": "any"}}
FLOAT_CONVENTIONS = NAN_CONVENTIONS | _NARROW_SUMS
# For kernels that multiply two tensors.
FLOAT_PRODUCT_SETTINGS = FLOAT_SETTINGS | {"input_precision": ("float32", *INPUT_FORMATS)}
FLOAT_PRODUCT_CONVENTIONS = {
    **NAN_CONVENTIONS,
    **_WIDE_SUMS,
    "a float32 product in six bfloat16 passes": {"input_precision": "bfloat16x6"},
    "a float32 product in three bfloat16 passes": {"input_precision": "bfloat16x3"},
    "a unit that rounds float32 inputs to TF32": {"input_precision": "tf32"},
    "a unit that rounds float32 inputs to bfloat16": {"input_precision": "bfloat16"},
    **_NARROW_SUMS,
}
# For sums that `under_infinity_rule` is applied to, and for the element-wise operators.
INFINITY_SETTINGS: Choices = {"infinities": ("ieee", "cv18xx")}
INFINITY_CONVENTIONS = {
    "the CV18xx, which gives the largest value for any infinity or NaN": {"infinities": "cv18xx"}
}
# The error that an elementwise function may have: in ULPs for floats, and in steps for integers.
ULP_SETTINGS = {"ulps": ("usual", *range(4097))}
STEP_SETTINGS = {"steps": ("usual", *range(4097))}

# The settings of every kernel that requantises int32 sums by a multiplier.
REQUANTIZATION_SETTINGS: Choices = {
    # "any" allows every round-to-nearest method, and also a float32 product.
    "rounding": ("double", "single", "any", "double-upward", *list(ONCE)[1:]),
    # Whether the target accepts any multiplier from 0 up, a shift of -31, a weight of -128, and
    # sums that wrap.
    "extremes": (False, True),
}
# The settings of the standard operators that multiply two tensors.
QUANTIZED_PRODUCT_SETTINGS: Choices = {
    **REQUANTIZATION_SETTINGS,
    "scales": ("multiplier", "float", "shift"),
    "scale_precision": ("float32", "float64"),  # the precision in which scales are applied
    "wide_multiplier_bits": (16, 32),  # the width of the multiplier for int16's wide sums
    "accumulator_bits": ("usual", *range(12, 65)),
    "overflow": ("avoided", "wrap", "saturate"),
    "bias_bits": ("usual", *range(8, 33)),  # the width of an integer bias's values
    "max_shift": ("usual", *range(8)),  # the longest left shift that goes with a multiplier
    # Whether int8 weights (True) or uint8 activations are limited to 7 bits.
    "reduce_range": (False, True, "activations"),
    "sum_fits_shift": (False, True),  # whether a 32-bit sum must lie within 2^(30 - shift)
    "float8_overflow": ("any", "saturate", "overflow"),
    "packing": ORDERS,
    "pack_rows": (False, True),
}
AVERAGE_SETTINGS: Choices = {
    "average_rounding": ("half-away", "any", *(name for name in ONCE if name != "half-away"))
}

# Alternative roundings that may explain a mismatch, keyed by their description in a finding.
REQUANTIZATION_CONVENTIONS: dict[str, dict[str, Any]] = {
    "double rounding": {"rounding": "double"},
    "single rounding": {"rounding": "single"},
    "double rounding whose shift takes ties upward": {"rounding": "double-upward"},
    "rounding with ties to even": {"rounding": "half-even"},
    "rounding with ties away from zero": {"rounding": "half-away"},
    "rounding down": {"rounding": "floor"},
    "rounding toward zero": {"rounding": "toward-zero"},
}
# Double rounding applies only here. Elsewhere it equals a rounding that has its own entry.
_CAN_ROUND_TWICE = {"when": "scale_kind == 'multiplier' and not wide_sums"}
QUANTIZED_PRODUCT_CONVENTIONS: dict[str, dict[str, Any]] = {
    words: changes | (_CAN_ROUND_TWICE if changes["rounding"] in TWICE else {})
    for words, changes in REQUANTIZATION_CONVENTIONS.items()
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
AVERAGE_CONVENTIONS = {
    f"an average that is rounded {words}": {"average_rounding": name}
    for name, words in {
        "half-away": "with ties away from zero",
        "single": "with ties upward",
        "half-even": "with ties to even",
        "floor": "down",
        "toward-zero": "toward zero",
    }.items()
}
