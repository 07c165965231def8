"""Interval bounds of a softmax, on its own or in attention.

docs/reference/tolerances.md derives them.
"""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.bounds.sums import accumulator_format, input_format
from kfuzz.core.case import Array
from kfuzz.operators.kernel import Settings
from kfuzz.refs.nn_formats import FORMATS, Format

_FLOAT32 = FORMATS["float32"]
# Roundings in subtracting the max, or the log of the sum, and in changing to base 2.
EXPONENT_ROUNDINGS = 3
# Roundings of the weight, the value, their product, the denominator and its reciprocal. If the keys
# are split into parts, each part's result and its share of the total are rounded too.
OUTPUT_ROUNDINGS = 8
KEY_ROUNDINGS = 4  # an addition and a rescaling, in both the numerator and the denominator
EXP_ERROR = 2.0**-18  # 32 steps of float32, which admits the fast versions of libraries
NEGLIGIBLE = 2.0**-40  # a key with less of the weight adds no more error than its own size
LARGEST_EXPONENT = math.log(_FLOAT32.largest)


class SoftmaxArithmetic(NamedTuple):
    """The formats and rounding errors with which a target may compute a softmax."""

    output_format: Format
    accumulator: Format
    stored: float  # the relative error of a value that is stored between two steps
    summed: float  # the relative error of one addition


def softmax_arithmetic(q: Array, settings: Settings) -> SoftmaxArithmetic:
    """Return the arithmetic of a target with these settings, for a tensor of `q`'s dtype."""
    output_format, accumulator = FORMATS[q.dtype.name], accumulator_format(q.dtype, settings)
    narrow = input_format(q.dtype, settings)
    stored = (
        2 * narrow.unit_roundoff if narrow else output_format.unit_roundoff
    )  # a matrix unit may truncate
    # A narrow format is usually emulated, so that each step rounds to float32 first.
    return SoftmaxArithmetic(
        output_format,
        accumulator,
        stored + _FLOAT32.unit_roundoff,
        accumulator.unit_roundoff * (1 + 2.0**-11),
    )


def softmax_weight_bounds(
    scores: Array, errors: Array, top: Array, arithmetic: SoftmaxArithmetic
) -> tuple[Array, Array, Array]:
    """Return the lower and upper bounds of each softmax weight, and each row's count of keys.

    Each row of `scores` lies along the last axis, and has the max `top`. `errors` bounds the
    absolute error of each score. Keys of negligible weight are not counted.
    """
    output_format, _, stored, summed = arithmetic
    keys = scores.shape[-1]
    distance = np.where(scores > -np.inf, np.abs(scores) + np.abs(top) + math.log(keys), 0)
    errors = errors + EXPONENT_ROUNDINGS * stored * distance
    highest = (scores + errors).max(axis=-1, keepdims=True)
    low, high = np.exp(scores - errors - highest), np.exp(scores + errors - highest)
    counts = high > NEGLIGIBLE * low.max(axis=-1, keepdims=True)
    counted = counts.sum(axis=-1, keepdims=True)
    # A weight comes from one exp, and from one more each time that the running maximum rises.
    by_exp = np.exp(counted * EXP_ERROR + stored)
    total = high.sum(axis=-1, keepdims=True) * by_exp
    # A subnormal weight may be flushed, or rounded up by far more than a normal one.
    low = np.where(counts & (low > 2 * output_format.tiny * total), low / by_exp, 0)
    high = high * by_exp + np.minimum(
        3 * high, 8 * output_format.unit_roundoff * output_format.tiny * total
    )
    high = np.where(counts, high, 2 * high * math.exp(min(keys * summed, LARGEST_EXPONENT)))
    total = high.sum(axis=-1, keepdims=True)
    others_high = total * (1 + 2.0**-48) - high
    others_low = np.maximum(low.sum(axis=-1, keepdims=True) * (1 - 2.0**-48) - low, 0)
    min_weights = np.where(low > 0, low / (low + others_high), 0)
    # A share may underflow in float64 too, and then the highest score's interval decides.
    max_weights = np.where(
        high > 0, high / (high + others_low), (scores > -np.inf) * (others_low == 0)
    )
    return min_weights, max_weights, counted


def softmax_growth(counted: Array, keys: int, arithmetic: SoftmaxArithmetic) -> Array:
    """Return the worst-case error factor from summing a row's weights and dividing by the sum."""
    exponent = -KEY_ROUNDINGS * (counted - 1) * math.log1p(-arithmetic.summed)
    exponent -= OUTPUT_ROUNDINGS * math.log1p(-arithmetic.stored)
    # A kernel may divide by its running sum at every key, in float32.
    growth: Array = np.exp(
        np.minimum(exponent + 3 * keys * _FLOAT32.unit_roundoff, LARGEST_EXPONENT)
    )
    return growth
