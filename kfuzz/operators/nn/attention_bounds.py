"""What attention may come to, whichever way a kernel goes about it.

docs/reference/tolerances.md derives it.

An interval is carried through the three steps: the scores, the weights, and the weighted sum.
"""

import math
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import (
    accumulator_format,
    allow_any_where,
    allow_flush_and_saturation,
    input_format,
)
from kfuzz.operators.kernel import Settings
from kfuzz.refs.matrix import attention, for_each_head, score_bias
from kfuzz.refs.nn_formats import FORMATS, Format

SINGLE = FORMATS["float32"]
# A scale's root and its product, on both q and k; the score; and the change to base 2.
SCORE_ROUNDINGS = 7
# The difference from a maximum and its change to base 2, or the same of a logarithm of a sum.
EXPONENT_ROUNDINGS = 3
# The weight, the value, their product, the denominator, its reciprocal, and a part's result and
# share where the keys are split.
OUTPUT_ROUNDINGS = 8
KEY_ROUNDINGS = 4  # an addition and a rescaling, in both the numerator and the denominator
EXP_ERROR = 2.0**-18  # 32 steps of float32, which admits the fast versions of libraries
NEGLIGIBLE = 2.0**-40  # a key with less of the weight adds no more error than its own size
LARGEST_EXPONENT = math.log(SINGLE.largest)


class Arithmetic(NamedTuple):
    form: Format  # of the tensors
    wide: Format  # of the accumulator
    stored: float  # the relative error of a value that is stored between two steps
    summed: float  # that of one addition


@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, arithmetic = case.params, arithmetic_of(case.inputs["q"], settings)
    form, mask = arithmetic.form, case.inputs.get("mask")
    given = [case.inputs[name].astype(np.float64) for name in "qkv"]
    value = attention(
        given[0], given[1], given[2], p["scale"], p["causal"], p["causal_offset"], mask
    )
    given[1:] = (for_each_head(each, given[0]) for each in given[1:])
    q, k, v = (np.where(np.isfinite(each), each, 0) for each in given)
    bias = score_bias(q.shape[2], k.shape[2], p["causal"], p["causal_offset"], mask)
    is_seen = np.isfinite(bias)

    scores, errors, overflows = _scores(q, k, p["scale"], np.where(is_seen, bias, 0), arithmetic)
    scores = np.where(is_seen, scores, -np.inf)
    top = scores.max(axis=-1, keepdims=True)
    low, high = _weighted_sums(*softmax_weights(scores, errors, top, arithmetic), v, arithmetic)

    # A kernel may multiply a masked value by 0, so one that is not finite spoils its whole head.
    in_head = ~np.isfinite(given[1] + given[2]).all(axis=(2, 3), keepdims=True)
    in_row = ~np.isfinite(given[0]).all(axis=3, keepdims=True) | ~(bias < np.inf).all(
        -1, keepdims=True
    )
    too_large = np.abs(v).sum(axis=2, keepdims=True) > arithmetic.wide.largest / 2
    anything = in_head | in_row | overflows | too_large | ~(2 * np.abs(top) < form.largest)
    y = Expected(
        form.rounded(value).astype(form.dtype),
        *allow_flush_and_saturation(form.rounded(low), form.rounded(high), form),
    )
    tops = top[np.isfinite(top)]
    events = {
        "special_input": bool(in_head.any() or in_row.any()),
        "exp_overflows_float16": bool((tops > math.log(FORMATS["float16"].largest)).any()),
        "exp_overflows": bool((tops > LARGEST_EXPONENT).any()),
        "exp_underflows": bool((tops < -LARGEST_EXPONENT).any()),
        "negative_scores": bool((tops < 0).any()),
        "maximum_rises": bool((top > scores[..., :1]).any()),
        "first_key_masked": bool((~is_seen[..., 0] & is_seen.any(axis=-1)).any()),
        "query_sees_nothing": not is_seen.any(axis=-1).all(),
    }
    return Expectation({"y": allow_any_where(y, anything)}, events)


def arithmetic_of(q: Array, settings: Settings) -> Arithmetic:
    form, wide = FORMATS[q.dtype.name], accumulator_format(q.dtype, settings)
    narrow = input_format(q.dtype, settings)
    stored = 2 * narrow.unit if narrow else form.unit  # a matrix unit may truncate
    # A narrow format is usually emulated, so that each step rounds to float32 first.
    return Arithmetic(form, wide, stored + SINGLE.unit, wide.unit * (1 + 2.0**-11))


def _scores(
    q: Array, k: Array, scale: float, bias: Array, arithmetic: Arithmetic
) -> tuple[Array, Array, Array]:
    """The scores, how far off each may be, and the rows in which one may overflow."""
    form, wide, stored, summed = arithmetic
    k = k.swapaxes(-2, -1)
    sizes, larger = (np.abs(q), np.abs(k)), max(scale, 1)
    magnitude = sizes[0] @ sizes[1]
    terms = np.count_nonzero(q, axis=-1, keepdims=True)
    growth = np.expm1(terms * math.log1p(summed) + SCORE_ROUNDINGS * math.log1p(stored))
    errors = growth * scale * magnitude + 3 * stored * np.abs(bias)
    errors += 2 * larger * (terms * wide.tiny + form.tiny)  # products and sums may be flushed
    # So may an input, before or after it is scaled.
    small = [np.where(each * min(scale, 1) < 2 * form.tiny, each, 0) for each in sizes]
    if any(each.any() for each in small):
        errors += scale * (small[0] @ sizes[1] + sizes[0] @ small[1])
    largest = np.maximum(magnitude.max(axis=-1, keepdims=True), sizes[0].max(-1, keepdims=True))
    largest = np.maximum(largest, sizes[1].max(axis=(2, 3), keepdims=True))
    overflows = 2 * larger * largest * (1 + growth) > form.largest
    return scale * (q @ k) + bias, errors, overflows


def softmax_weights(
    scores: Array, errors: Array, top: Array, arithmetic: Arithmetic
) -> tuple[Array, Array, Array]:
    """The least and the most that each key's share may be, and how many keys of a row count."""
    form, _, stored, summed = arithmetic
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
    low = np.where(counts & (low > 2 * form.tiny * total), low / by_exp, 0)
    high = high * by_exp + np.minimum(3 * high, 8 * form.unit * form.tiny * total)
    high = np.where(counts, high, 2 * high * math.exp(min(keys * summed, LARGEST_EXPONENT)))
    total = high.sum(axis=-1, keepdims=True)
    others_high = total * (1 + 2.0**-48) - high
    others_low = np.maximum(low.sum(axis=-1, keepdims=True) * (1 - 2.0**-48) - low, 0)
    least = np.where(low > 0, low / (low + others_high), 0)
    # A share may underflow in float64 too, and then the highest score's interval decides.
    most = np.where(high > 0, high / (high + others_low), (scores > -np.inf) * (others_low == 0))
    return least, most, counted


def growth_of_division(counted: Array, keys: int, arithmetic: Arithmetic) -> Array:
    """The factor by which summing a row's weights, and dividing by that, may be off."""
    exponent = -KEY_ROUNDINGS * (counted - 1) * math.log1p(-arithmetic.summed)
    exponent -= OUTPUT_ROUNDINGS * math.log1p(-arithmetic.stored)
    # A kernel may divide by its running sum at every key, in float32.
    growth: Array = np.exp(np.minimum(exponent + 3 * keys * SINGLE.unit, LARGEST_EXPONENT))
    return growth


def _weighted_sums(
    least: Array, most: Array, counted: Array, v: Array, arithmetic: Arithmetic
) -> tuple[Array, Array]:
    """Positive and negative values are summed apart, so that a sum of one sign keeps it."""
    form, wide, _, _ = arithmetic
    growth = growth_of_division(counted, v.shape[2], arithmetic)
    normal = np.where(np.abs(v) < form.tiny, 0, v)  # a subnormal value may be flushed
    terms = (most > 0).astype(np.float64) @ (v != 0)
    flushed = terms * 2 * (wide.tiny + form.unit * form.tiny)
    low = least @ np.maximum(normal, 0) / growth - most @ np.maximum(-v, 0) * growth
    high = most @ np.maximum(v, 0) * growth - least @ np.maximum(-normal, 0) / growth
    return low - flushed, high + flushed
