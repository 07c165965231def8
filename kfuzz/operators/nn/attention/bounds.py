"""The oracle of attention, which holds for any order in which a kernel does the work.

It carries an interval through three steps: the scores, the weights, and the weighted sum.
docs/reference/tolerances.md derives it.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected
from kfuzz.bounds import (
    FORMATS,
    LARGEST_EXPONENT,
    SoftmaxArithmetic,
    allow_any_where,
    allow_flush_and_saturation,
    require_nan,
    softmax_arithmetic,
    softmax_growth,
    softmax_weight_bounds,
    with_error_model,
    with_nan_setting,
)
from kfuzz.refs import attention, for_each_head, score_bias
from kfuzz.toolkit import Array, Settings

# Roundings of the scale's root and its product, for both q and k; of the score; and of the change
# to base 2.
SCORE_ROUNDINGS = 7


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, arithmetic = case.params, softmax_arithmetic(case.inputs["q"], settings)
    output_format, mask = arithmetic.output_format, case.inputs.get("mask")
    given = [case.inputs[name].astype(np.float64) for name in "qkv"]
    options = {name: p[name] for name in ("scale", "causal", "causal_offset")}
    reference = partial(attention, **options, mask=mask)
    value = reference(*given)
    given[1:] = (for_each_head(each, given[0]) for each in given[1:])
    q, k, v = (np.where(np.isfinite(each), each, 0) for each in given)
    bias = score_bias(q.shape[2], k.shape[2], p["causal"], p["causal_offset"], mask)
    is_seen = np.isfinite(bias)

    scores, errors, reach = _scores(q, k, p["scale"], np.where(is_seen, bias, 0), arithmetic)
    scores = np.where(is_seen, scores, -np.inf)
    top = scores.max(axis=-1, keepdims=True)
    low, high = _weighted_sums(
        *softmax_weight_bounds(scores, errors, top, arithmetic), v, arithmetic
    )

    # A kernel may multiply a masked value by 0, so an infinity or a NaN corrupts its whole head.
    in_head = ~np.isfinite(given[1] + given[2]).all(axis=(2, 3), keepdims=True)
    in_row = ~np.isfinite(given[0]).all(axis=3, keepdims=True) | ~(bias < np.inf).all(
        -1, keepdims=True
    )
    too_large = np.abs(v).sum(axis=2, keepdims=True) > arithmetic.accumulator.largest / 2
    sees_nothing = ~is_seen.any(axis=-1, keepdims=True)
    y = Expected(
        output_format.rounded(value).astype(output_format.dtype),
        *allow_flush_and_saturation(
            output_format.rounded(low), output_format.rounded(high), output_format
        ),
    )
    y = _large_scores(y, np.maximum(reach, 2 * np.abs(top)), v, arithmetic)
    y = with_error_model(y, value, reference, {n: case.inputs[n] for n in "qkv"}, settings)
    y = allow_any_where(y, in_head | in_row | too_large | sees_nothing)
    if in_head.any() or in_row.any():
        y = require_nan(y, _reads_nan(given, is_seen, scores - top))
    tops = top[np.isfinite(top)]
    events = {
        "special_input": bool(in_head.any() or in_row.any()),
        "exp_overflows_float16": bool((tops > math.log(FORMATS["float16"].largest)).any()),
        "exp_overflows": bool((tops > LARGEST_EXPONENT).any()),
        "exp_underflows": bool((tops < -LARGEST_EXPONENT).any()),
        "negative_scores": bool((tops < 0).any()),
        "maximum_rises": bool((top > scores[..., :1]).any()),
        "first_key_masked": bool((~is_seen[..., 0] & is_seen.any(axis=-1)).any()),
        "query_sees_nothing": bool(sees_nothing.any()),
    }
    return Expectation({"y": y}, events)


def _large_scores(y: Expected, reach: Array, v: Array, arithmetic: SoftmaxArithmetic) -> Expected:
    """Widen the bounds of the rows whose scores do not fit the tensors' format.

    While they fit the accumulator, an output must still be some average of the values.
    """
    is_large = ~(reach < arithmetic.output_format.largest)
    if not is_large.any():
        return y
    assert y.low is not None and y.high is not None
    limit = 2 * np.abs(v).max(axis=2, keepdims=True) + arithmetic.output_format.tiny
    y = replace(y, low=np.where(is_large, -limit, y.low), high=np.where(is_large, limit, y.high))
    return allow_any_where(y, ~(reach < arithmetic.accumulator.largest))


def _reads_nan(qkv: list[Array], is_seen: Array, log_weights: Array) -> Array:
    """Return the outputs that a NaN in an input must reach."""
    q, k, v = map(np.isnan, qkv)
    in_score = q.any(axis=-1, keepdims=True) | np.expand_dims(k.any(axis=-1), -2)
    # A kernel may skip a key whose weight underflows.
    in_value = (log_weights > math.log(FORMATS["float16"].tiny)) @ v
    is_finite = np.isfinite(qkv[0]).all(axis=-1, keepdims=True) & np.isfinite(qkv[1]).all()
    return np.asarray((in_score & is_seen).any(axis=-1, keepdims=True) | (in_value & is_finite))


def _scores(
    q: Array, k: Array, scale: float, bias: Array, arithmetic: SoftmaxArithmetic
) -> tuple[Array, Array, Array]:
    """Return the scores, the error bound of each, and the largest intermediate of each row."""
    output_format, accumulator, stored, summed = arithmetic
    k = k.swapaxes(-2, -1)
    sizes, larger = (np.abs(q), np.abs(k)), max(scale, 1)
    magnitude = sizes[0] @ sizes[1]
    terms = np.count_nonzero(q, axis=-1, keepdims=True)
    growth = np.expm1(terms * math.log1p(summed) + SCORE_ROUNDINGS * math.log1p(stored))
    errors = growth * scale * magnitude + 3 * stored * np.abs(bias)
    errors += (
        2 * larger * (terms * accumulator.tiny + output_format.tiny)
    )  # products and sums may be flushed
    # So may an input, before or after it is scaled.
    small = [np.where(each * min(scale, 1) < 2 * output_format.tiny, each, 0) for each in sizes]
    if any(each.any() for each in small):
        errors += scale * (small[0] @ sizes[1] + sizes[0] @ small[1])
    largest = np.maximum(magnitude.max(axis=-1, keepdims=True), sizes[0].max(-1, keepdims=True))
    largest = np.maximum(largest, sizes[1].max(axis=(2, 3), keepdims=True))
    return scale * (q @ k) + bias, errors, 2 * larger * largest * (1 + growth)


def _weighted_sums(
    min_weights: Array, max_weights: Array, counted: Array, v: Array, arithmetic: SoftmaxArithmetic
) -> tuple[Array, Array]:
    """Return the lower and upper bounds of the outputs, given those of the weights.

    Positive and negative values are summed separately, so that a sum of one sign keeps its sign.
    """
    output_format, accumulator, _, _ = arithmetic
    growth = softmax_growth(counted, v.shape[2], arithmetic)
    normal = np.where(np.abs(v) < output_format.tiny, 0, v)  # a subnormal value may be flushed
    terms = (max_weights > 0).astype(np.float64) @ (v != 0)
    flushed = terms * 2 * (accumulator.tiny + output_format.unit_roundoff * output_format.tiny)
    low = min_weights @ np.maximum(normal, 0) / growth - max_weights @ np.maximum(-v, 0) * growth
    high = max_weights @ np.maximum(v, 0) * growth - min_weights @ np.maximum(-normal, 0) / growth
    return low - flushed, high + flushed
