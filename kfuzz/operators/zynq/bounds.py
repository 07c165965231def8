"""Error bounds for the Zynq kernels. Every term is derived, and none is tuned.

Each function bounds the error of a value just before it is stored. Rounding is monotonic, so the
stored value lies between the rounded bounds. If the data quantises without loss, only float32's
error is left. Both bounds then round to the same float16, and the comparison is exact.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.oracle import Expected
from kfuzz.devices.zynq.drivers import Arithmetic

SINGLE = 2.0**-24  # the relative error of one float32 rounding
HALF = 2.0**-11  # the relative error of one float16 rounding; truncation doubles it
HALF_TINY = 2.0**-24  # the spacing of float16's subnormals
HALF_MAX = 65504.0
# The float32 roundings in one output: two scale pairs, their product, the filter's ratio, its
# scale, the sum's conversion, the multiplication and the addition.
CONV_ROUNDINGS = 8

Linear = Callable[[Array, Array], Array]  # an operator, from image and weights to NCHW sums


@dataclass(frozen=True)
class Affine:
    """Each filter's `sum * scale + bias`, with the errors from folding them in float32."""

    scale: Array
    bias: Array
    scale_error: Array
    bias_error: Array


def stored(exact: Array, error: Array | float, relu: bool, dtype: type = np.float16) -> Expected:
    """Return the bounds of a stored result. A NaN or an unbounded error allows any value."""
    unknown = np.isnan(exact + error) | np.isinf(error)
    ends = np.stack([exact, exact - error, exact + error])
    rounded: Array = (np.maximum(ends, 0) if relu else ends).astype(dtype)
    value, low, high = rounded
    low[unknown], high[unknown] = -np.inf, np.inf
    return Expected(value, low, high)


def _by_filter(values: Array) -> Array:
    return values[:, None, None]


def _fits_half(values: Array) -> Array:
    fits: Array = values.astype(np.float16) == values
    return fits


def _truncation_error(values: Array, error: Array) -> Array:
    """Return the total error of values known to within `error`, after truncation to float16."""
    size = np.abs(values) + error
    loss = np.where(size <= HALF_MAX, np.maximum(2 * HALF * size, HALF_TINY), np.inf)
    return np.where(_fits_half(values) & (error == 0), 0, error + loss)


def _quantisation_error(values: Array, largest: Array) -> Array:
    """Return each value's distance from the nearest multiple of `largest / 127`."""
    error: Array = values * 127 / np.where(largest > 0, largest, 1)
    error -= np.rint(error)
    # Near a tie, float32's error in the scaling can send a value to the farther level.
    error *= (1 + 2.0**-13) * largest / 127
    return np.abs(error)


def _weight_error(weight: Array, arithmetic: Arithmetic, in_parts: bool) -> Array:
    sizes = np.abs(weight)
    own = sizes.max(axis=(1, 2, 3), keepdims=True)
    errors = []
    if in_parts:
        # Each part has its own quantisation step. Only a filter whose nonzero weights all have the
        # same magnitude is exact under every step.
        ternary = ((sizes == own) | (sizes == 0)).all(axis=(1, 2, 3), keepdims=True)
        half_step = np.where(ternary, 0, own / 127 * (0.5 + 2.0**-14))
        errors.append(np.broadcast_to(half_step, weight.shape))
    elif arithmetic.per_filter:
        errors.append(_quantisation_error(weight, own))
    if arithmetic.per_tensor:  # a target that may sum in parts does not have to
        errors.append(_quantisation_error(weight, own.max()))
    error: Array = np.maximum.reduce(errors)
    return error


def _half_scale_error(weight: Array, affine: Affine, lossless: bool) -> Array:
    """Return the error of the filter scales that a job stores in float16.

    A job stores `scale * m / M`, where m is the filter's largest weight and M the job's.
    """
    own = np.abs(weight).max(axis=(1, 2, 3))
    share = np.where(own > 0, own / own.max(), 1)  # the min of m / M over all possible jobs
    powers_of_two = np.frexp(share)[0] == 0.5
    exact = powers_of_two & _fits_half(affine.scale) & _fits_half(affine.scale * share)
    if lossless and exact.all() and not affine.scale_error.any():
        return affine.scale_error
    size = np.abs(affine.scale) + affine.scale_error
    loss = np.where(size <= HALF_MAX, 2 * HALF * size + HALF_TINY / share, np.inf)
    error: Array = affine.scale_error + loss
    return error


def quantised_dot(
    linear: Linear,
    x: Array,
    weight: Array,
    affine: Affine,
    arithmetic: Arithmetic,
    partial_sums: Callable[[], Array] | None = None,
) -> tuple[Array, Array]:
    """Return the exact result and its error bound, for a PE that quantises both operands to int8.

    If the channels are summed in parts, `partial_sums` bounds the sum over any range of channels.
    """
    sums = linear(x, weight)
    x_error = _quantisation_error(x, np.abs(x).max())
    weight_error = _weight_error(weight, arithmetic, partial_sums is not None)
    lossy = bool(weight_error.any())
    sum_error = np.zeros_like(sums)
    if x_error.any():
        sum_error += linear(x_error, np.abs(weight) + weight_error)
    if lossy:
        sum_error += linear(np.abs(x), weight_error)
    if arithmetic.float_sums:
        sum_error += weight[0].size * SINGLE * (linear(np.abs(x), np.abs(weight)) + sum_error)

    scale_error, bias_error = affine.scale_error, affine.bias_error
    if arithmetic.half_constants:
        scale_error = _half_scale_error(weight, affine, not lossy)
        bias_error = _truncation_error(affine.bias, bias_error)
    scale, bias = _by_filter(affine.scale), _by_filter(affine.bias)
    largest_sum = np.abs(sums) + sum_error
    if partial_sums and arithmetic.split_channels:
        parts = -(-x.shape[1] // arithmetic.split_channels)
        largest_sum = partial_sums() + sum_error
        if scale_error.any():  # each part has its own scale, so their errors need not cancel
            scale_error = scale_error * parts
    error = (
        sum_error * np.abs(scale) + largest_sum * _by_filter(scale_error) + _by_filter(bias_error)
    )
    size = largest_sum * np.abs(scale) + np.abs(bias) + error
    error += CONV_ROUNDINGS * SINGLE * size
    if partial_sums and arithmetic.split_channels:
        # Each part is stored, and then each running total; the bias is truncated in shares.
        roundings = 2 * parts * (HALF * size + HALF_TINY) + 2 * HALF * np.abs(bias)
        error += np.where(size < HALF_MAX, roundings, np.inf)
    return sums * scale + bias, error


def half_dot(linear: Linear, x: Array, weight: Array, affine: Affine) -> tuple[Array, Array]:
    """Return the exact result and its error bound, for a PE that accumulates in float32.

    The scale is folded into float16 weights.
    """
    folded = weight * affine.scale[:, None, None, None]
    folding_error = np.abs(weight) * affine.scale_error[:, None, None, None]
    folding_error += np.abs(folded - folded.astype(np.float32))
    weight_error = _truncation_error(folded, folding_error)
    # The products are exact, and each tap and the bias take one addition. A kernel that applies the
    # scale afterwards, in float32, takes two more roundings.
    rounding = (weight[0].size + 3) * SINGLE
    bias_error = _truncation_error(affine.bias, affine.bias_error)
    error = linear(np.abs(x), weight_error + rounding * (np.abs(folded) + weight_error))
    error += _by_filter(bias_error + rounding * (np.abs(affine.bias) + bias_error))
    return linear(x, folded) + _by_filter(affine.bias), error


def mean_error(mean: Array, mean_size: Array, area: int) -> Array:
    """Return the error bound of a float32 sum of `area` values times 1 / area in float16."""
    reciprocal = np.array(1 / area)
    off = 0 if _fits_half(reciprocal) else max(HALF, HALF_TINY / 2 * area) + SINGLE
    error: Array = np.abs(mean) * off + area * SINGLE * mean_size * (1 + off)
    return error
