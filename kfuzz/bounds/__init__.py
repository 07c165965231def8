"""Error bounds for oracles: sums, ULPs, softmax and requantisation.

docs/reference/toolkit.md lists these names, and docs/reference/tolerances.md derives the bounds.
"""

from kfuzz.bounds.events import float_events, sum_events
from kfuzz.bounds.requantization import (
    CLAMP_IN_ORDER,
    IntegerSums,
    facts_of_settings,
    quantization_of,
    raw_sums,
    requantization_events,
    requantized,
    saturated,
    size_events,
    tie_events,
)
from kfuzz.bounds.scales import UNUSUAL_SCALES, has_usual_scales, scaled_sums
from kfuzz.bounds.settings import (
    AVERAGE_CONVENTIONS,
    AVERAGE_SETTINGS,
    FLOAT_PRODUCT_CONVENTIONS,
    FLOAT_PRODUCT_SETTINGS,
    FLOAT_SETTINGS,
    QUANTIZED_PRODUCT_CONVENTIONS,
    QUANTIZED_PRODUCT_SETTINGS,
    REQUANTIZATION_CONVENTIONS,
    REQUANTIZATION_SETTINGS,
    STEP_SETTINGS,
    ULP_SETTINGS,
)
from kfuzz.bounds.softmax import (
    LARGEST_EXPONENT,
    SoftmaxArithmetic,
    softmax_arithmetic,
    softmax_growth,
    softmax_weight_bounds,
)
from kfuzz.bounds.sums import (
    Clamp,
    Sums,
    accumulator_format,
    allow_any_where,
    allow_flush_and_saturation,
    bounded,
    input_format,
    linear_sums,
    selection_bounds,
)
from kfuzz.bounds.ulps import (
    UNDER_ONE_STEP,
    allowed_steps,
    codes_within,
    floats_between,
    maybe_flushed,
    real_values,
)
from kfuzz.core.oracle import NO_CLAMP
from kfuzz.refs.nn_formats import FORMATS, INPUT_FORMATS, Format

__all__ = [
    "AVERAGE_CONVENTIONS",
    "AVERAGE_SETTINGS",
    "CLAMP_IN_ORDER",
    "FLOAT_PRODUCT_CONVENTIONS",
    "FLOAT_PRODUCT_SETTINGS",
    "FLOAT_SETTINGS",
    "FORMATS",
    "INPUT_FORMATS",
    "LARGEST_EXPONENT",
    "NO_CLAMP",
    "QUANTIZED_PRODUCT_CONVENTIONS",
    "QUANTIZED_PRODUCT_SETTINGS",
    "REQUANTIZATION_CONVENTIONS",
    "REQUANTIZATION_SETTINGS",
    "STEP_SETTINGS",
    "ULP_SETTINGS",
    "UNDER_ONE_STEP",
    "UNUSUAL_SCALES",
    "Clamp",
    "Format",
    "IntegerSums",
    "SoftmaxArithmetic",
    "Sums",
    "accumulator_format",
    "allow_any_where",
    "allow_flush_and_saturation",
    "allowed_steps",
    "bounded",
    "codes_within",
    "facts_of_settings",
    "float_events",
    "floats_between",
    "has_usual_scales",
    "input_format",
    "linear_sums",
    "maybe_flushed",
    "quantization_of",
    "raw_sums",
    "real_values",
    "requantization_events",
    "requantized",
    "saturated",
    "scaled_sums",
    "selection_bounds",
    "size_events",
    "softmax_arithmetic",
    "softmax_growth",
    "softmax_weight_bounds",
    "sum_events",
    "tie_events",
]
