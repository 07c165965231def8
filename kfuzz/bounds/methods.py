"""The further error of a separate bias, of quantising the input, and of Winograd's method.

docs/reference/tolerances.md derives the bounds.
"""

import numpy as np

from kfuzz.bounds.sums import Sums
from kfuzz.core.case import Array
from kfuzz.refs.matrix import matmul
from kfuzz.refs.nn_formats import FORMATS, Format

QUANTIZED_BLOCK = 32  # elements, as in ggml's Q8_0
INT8_LIMIT = 127
_SCALE_FORMAT = FORMATS["float16"]
# How much the transforms of F(2x2, 3x3) and F(4x4, 3x3) magnify one rounding.
WINOGRAD_GAINS = {2: 16, 4: 256}
TRANSFORM_ROUNDINGS = 10


def with_separate_bias(sums: Sums, bias: Array, output_format: Format) -> Sums:
    """Return the terms if the sum is rounded to the output's format before the bias is added."""
    values = bias.astype(np.float64)
    before = np.abs(sums.total - np.where(np.isfinite(values), values, 0)) + sums.lost
    before += 2 * sums.terms * FORMATS["float32"].unit_roundoff * sums.magnitude
    lost = np.where(before < output_format.tiny, before, before * output_format.unit_roundoff)
    fits = before * (1 + output_format.unit_roundoff) < output_format.largest
    return _with_loss(sums, np.where(fits, lost, np.nan))


def with_quantized_input(sums: Sums, x: Array, weight: Array, group: str) -> Sums:
    """Return the terms of `x @ weight.T` if `x` is first quantised to 8 bits.

    `group` says which elements share a scale: those of a "block", a "row" or the "tensor".
    """
    values = x.astype(np.float64)
    high, low = (_over_group(each, values, group) for each in (np.maximum, np.minimum))
    sizes, peak = np.abs(values), np.maximum(high, -low)
    # Unless both signs occur, the extreme value gets the last code, even with a zero point.
    is_on_a_code = (sizes == 0) | ((sizes == peak) & (low * high >= 0))
    scale_error = np.maximum(sizes, INT8_LIMIT * _SCALE_FORMAT.tiny * (sizes > 0))
    moves = np.where(is_on_a_code, 0, peak / (2 * INT8_LIMIT))
    moves += (scale_error + moves) * (_SCALE_FORMAT.unit_roundoff + 2.0**-20)
    moves[~(peak < INT8_LIMIT * _SCALE_FORMAT.largest)] = np.nan
    return _with_loss(sums, matmul(moves, np.abs(weight.astype(np.float64)), transpose_b=True))


def _over_group(choose: np.ufunc, values: Array, group: str) -> Array:
    """Return, for each element, the max or min of the elements that share its scale."""
    if group == "tensor":
        return np.broadcast_to(choose.reduce(values, axis=None), values.shape)
    length = values.shape[-1]
    size = QUANTIZED_BLOCK if group == "block" else length
    return np.asarray(choose.reduceat(values, range(0, length, size), -1))[
        ..., np.arange(length) // size
    ]


def with_winograd(
    sums: Sums, x: Array, weight: Array, tile: int, stored: Format, accumulator: Format
) -> Sums:
    """Return the terms of a 3 by 3 convolution if it is computed by Winograd's method.

    An output's error then follows the largest input nearby, whether its window holds it or not.
    `stored` is the format of the transformed inputs and weights.
    """
    filters, channels = weight.shape[:2]
    groups = x.shape[1] // channels
    peaks = np.abs(x.astype(np.float64)).max(axis=(2, 3)).reshape(len(x), groups, channels)
    sizes = np.abs(weight.astype(np.float64)).sum(axis=(2, 3)).reshape(groups, -1, channels)
    gain = WINOGRAD_GAINS[tile]
    reach = gain * np.einsum("ngc,gfc->ngf", peaks, sizes).reshape(len(x), filters, 1, 1)
    flushed = gain * stored.tiny * channels * (1 + peaks.max() + sizes.max())
    unit = stored.unit_roundoff + (channels + TRANSFORM_ROUNDINGS) * accumulator.unit_roundoff
    lost = reach * unit + flushed
    if tile == 2:  # its transforms only add and halve, so small integers stay exact
        is_exact = reach <= sums.quantum * 2.0**stored.precision
        lost = np.where(is_exact & (sums.quantum >= 1), 0, lost)
    largest = gain * max(peaks.max(), sizes.max())
    return _with_loss(sums, np.where(np.maximum(reach, largest) < stored.largest, lost, np.nan))


def _with_loss(sums: Sums, lost: Array) -> Sums:
    """Return the sums with a further error. They are unchecked where it is not finite."""
    is_bounded = np.isfinite(lost)
    lost = np.where(is_bounded, lost, 0)
    return sums._replace(
        lost=sums.lost + lost,
        unsure=sums.unsure | ~is_bounded,
        has_nan=sums.has_nan & is_bounded,
    )
