"""Convolution and pooling, in the arithmetic of the CV18xx.

Depthwise convolution is average pooling with a weight for each tap, so one function serves both.
`weight` is [1, c, kernel_h, kernel_w], or one number for every tap. `bias` is [c]. `fill` is the
value of padded and inserted elements.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import numpy.typing as npt

from kfuzz.refs.convolution import conv2d
from kfuzz.refs.formats import (
    BF16_MAX,
    BFLOAT16,
    FLOAT32_MAX,
    FLOAT32_TINY,
    add_toward_zero,
    flush,
    shift_right_ties_up,
)
from kfuzz.refs.nn_int8 import requantize_double, wrap32
from kfuzz.refs.window import Array, Axis, Window, spread, taps

try:
    from kfuzz.refs._bf16_sums import accumulate as _compiled_sums

    IS_COMPILED = True
except ImportError:  # kfuzz was installed without a compiler
    IS_COMPILED = False

LARGE_PLANE = 2**14  # elements
BLOCK = 2**18  # products


def _per_tap(weight: Array | float, window: Window, channels: int, dtype: npt.DTypeLike) -> Array:
    """The weight of each tap, as [kernel_h, kernel_w, c]."""
    weights = np.empty((1, channels, window.h.kernel, window.w.kernel), dtype)
    weights[...] = weight
    return weights.reshape(weights.shape[1:]).transpose(1, 2, 0)


def sums_int8(
    x: Array, weight: Array | int, bias: Array | None, window: Window, fill: int = 0
) -> Array:
    """The exact sums of 8-bit pooling, in int32 unless they might not fit."""
    count = window.h.kernel * window.w.kernel
    sums: Array
    if count <= 256 and x.shape[2] * x.shape[3] >= LARGE_PLANE:
        # float32 holds such sums exactly, and NumPy multiplies matrices of it several times faster.
        weights = _per_tap(weight, window, x.shape[1], np.float32)
        sums = _row_by_row(x, weights, window, fill)
    else:
        exact = np.int32 if count <= 2**15 else np.int64
        weights = _per_tap(weight, window, x.shape[1], exact)
        sums = np.einsum("ijnchw,ijc->nchw", taps(x.astype(exact), window, fill), weights)
    if bias is not None:
        sums += bias[:, None, None]
    return sums


def _row_by_row(x: Array, weights: Array, window: Window, fill: int) -> Array:
    """Apply each kernel row to every image row, and add the results at their row offsets."""
    h = window.h
    every_row = window._replace(h=h._replace(kernel=1, stride=1))
    view = taps(x, every_row, fill)[0]  # [kernel_w, n, c, row, out_w]
    sums = np.empty((*x.shape[:2], h.outputs(x.shape[2]), view.shape[-1]), np.int32)
    # The image is worked on in bands of rows, so that each band stays in the cache.
    rows_at_once = max(LARGE_PLANE // view.shape[-1], 4 * h.span) // h.stride + 1
    for n, c, top in product(*map(range, x.shape[:2]), range(0, sums.shape[2], rows_at_once)):
        out = sums[n, c, top : top + rows_at_once]
        reach = (len(out) - 1) * h.stride + 1
        first_row = top * h.stride
        end_row = first_row + reach + h.span - 1
        band = view[:, n, c, first_row:end_row].astype(np.float32, order="C")
        partial = weights[:, :, c] @ band.reshape(len(band), -1)
        partial = partial.reshape(h.kernel, *band.shape[1:])
        total = partial[0, : reach : h.stride]
        for i in range(1, h.kernel):
            total += partial[i, i * h.dilation :][: reach : h.stride]
        out[...] = total
    return sums


def conv_sums_int8(
    x: Array, weight: Array, bias: Array | None, window: Window, fill: int = 0
) -> Array:
    """The exact sums of an 8-bit convolution. `weight` is [filters, c, kernel_h, kernel_w]."""
    unpadded = Window(*(Axis(axis.kernel, axis.stride, axis.dilation) for axis in window))
    sums = conv2d(spread(x, window, fill), weight, unpadded).astype(np.int64)
    return sums if bias is None else sums + bias[:, None, None]


def multiplied(sums: Array, multiplier: Array | int, rshift: Array | int) -> Array:
    """Wrap to 32 bits, and scale by `multiplier / 2**(31 + rshift)`, as TensorFlow Lite does.

    It rounds twice: the product with ties going up, and the shift with ties going away from zero.
    A negative `rshift` shifts left before the product, and wraps.
    """
    factor, shift = np.asarray(multiplier, np.int64), -np.asarray(rshift, np.int64)
    return requantize_double(wrap32(sums.astype(np.int64)), factor, shift)


def narrow_int8(sums: Array, rshift: int, relu: bool, out_dtype: npt.DTypeLike) -> Array:
    """Wrap to the 32 bits of the accumulator, shift with ties going up, apply relu, and clamp."""
    return saturate(shift_right_ties_up(sums.astype(np.int32, copy=False), rshift), relu, out_dtype)


def saturate(values: Array, relu: bool, out_dtype: npt.DTypeLike) -> Array:
    limits = np.iinfo(np.dtype(out_dtype).name)
    low = 0 if relu else limits.min
    return values.clip(np.int32(low), np.int32(limits.max)).astype(out_dtype)


def pooling_avg_int8(
    x: Array,
    weight: Array | int,
    window: Window,
    *,
    bias: Array | None = None,
    fill: int = 0,
    rshift: int = 0,
    relu: bool = False,
    out_dtype: npt.DTypeLike = np.int8,
) -> Array:
    """A weighted sum of int8 or uint8 `x`, shifted right. It does not divide."""
    return narrow_int8(sums_int8(x, weight, bias, window, fill), rshift, relu, out_dtype)


def sums_bf16(
    x: Array, weight: Array | float, bias: Array | None, window: Window, fill: float = 0
) -> Array:
    """The float32 accumulators of bf16 pooling; NaN after an overflow, Inf or NaN.

    Taps are added row by row and the bias last, each sum rounded toward zero and flushed.
    """
    with np.errstate(all="ignore"):
        weights = flush(_per_tap(weight, window, x.shape[1], np.float32))
        filler = flush(np.array(fill, np.float32))
        view = taps(flush(x.astype(np.float32)), window, filler)
        are_bf16 = x.dtype == BFLOAT16 and _is_bf16(weights) and _is_bf16(filler)
        return _sums_in_order(view, weights, bias, are_bf16)


def conv_sums_bf16(
    x: Array, weight: Array, bias: Array | None, window: Window, fill: float = 0
) -> Array:
    """The accumulators of a bf16 convolution, as for `sums_bf16`.

    `weight` is [filters, c, kernel_h, kernel_w]. All of a tap's channels are added before the next.
    """
    filters, channels, _, _ = weight.shape
    with np.errstate(all="ignore"):
        filler = flush(np.array(fill, np.float32))
        view = taps(flush(x.astype(np.float32)), window, filler)
        batch, _, *outputs = view.shape[2:]
        patches = view.transpose(0, 1, 3, 2, 4, 5).reshape(-1, channels, batch, 1, *outputs)
        for_each_filter = np.broadcast_to(patches, (*patches.shape[:3], filters, *outputs))
        weights = flush(weight.astype(np.float32)).reshape(filters, channels, -1).T
        are_bf16 = x.dtype == weight.dtype == BFLOAT16 and _is_bf16(filler)
        return _sums_in_order(for_each_filter, weights, bias, are_bf16)


def _sums_in_order(view: Array, weights: Array, bias: Array | None, are_bf16: bool) -> Array:
    """Add `view[i, j] * weights[i, j]` in the order of i and j, and then the bias."""
    sums: Array = np.zeros(view.shape[2:], np.float32)
    # The compiled version rounds its products too, so they must be exact.
    if IS_COMPILED and are_bf16:
        last = np.zeros(sums.shape[1], np.float32)
        last[:] = 0 if bias is None else bias
        _compiled_sums(view, np.ascontiguousarray(weights), last, sums)
        return sums
    weights = weights[:, :, None, :, None, None]
    for rows, tap_block in _in_blocks(view.shape):
        products = np.multiply(view[tap_block][..., rows, :], weights[tap_block], order="C")
        start = sums[..., rows, :]
        sums[..., rows, :] = accumulate(start, products.reshape(-1, *start.shape))
    if bias is not None:
        sums = accumulate(sums, np.broadcast_to(bias[:, None, None], (1, *sums.shape)))
    return sums


def _is_bf16(values: Array) -> bool:
    return not (values.view(np.uint32) & 0xFFFF).any()


def _in_blocks(shape: tuple[int, ...]) -> Iterator[tuple[slice, tuple[slice, ...]]]:
    """Yield blocks of output rows and taps that fit in the cache, with each row's taps in order."""
    kernel_h, kernel_w, n, c, out_h, out_w = shape
    rows = BLOCK // (kernel_h * kernel_w * n * c * out_w)
    if rows:
        yield from ((slice(top, top + rows), ()) for top in range(0, out_h, rows))
    else:
        for i, j in np.ndindex(kernel_h, kernel_w):
            yield slice(None), (slice(i, i + 1), slice(j, j + 1))


def accumulate(start: Array, terms: Array) -> Array:
    """Add each of `terms` to the float32 accumulators in turn. An overflow gives NaN."""
    terms = flush(terms)
    sums = np.concatenate([start[None], terms])
    # A sum of multiples of the smallest normal is never subnormal, and nearly all terms are such.
    may_underflow = ((np.abs(sums) < FLOAT32_TINY * 2**24) & (sums != 0)).any()
    first = 0
    if not may_underflow and len(terms) > 2 and terms.size < BLOCK:
        # Until rounding to nearest first differs, one running sum gives all the steps at once.
        sums = np.cumsum(sums, axis=0, dtype=np.float32)
        agree = add_toward_zero(sums[:-1], terms).view(np.int32) == sums[1:].view(np.int32)
        first = int(np.cumprod(agree.reshape(len(terms), -1).all(axis=1)).sum())
    for step in range(first, len(terms)):
        total = add_toward_zero(sums[step], terms[step])
        sums[step + 1] = flush(total) if may_underflow else total
    # One overflow at any step makes the result invalid, even if later terms would undo it. So does
    # a NaN, for which these comparisons are false.
    valid = ((np.abs(sums[1:]) < FLOAT32_MAX) & (np.abs(terms) < FLOAT32_MAX)).all(axis=0)
    return np.where(valid, sums[-1], np.float32(np.nan))


def narrow_bf16(sums: Array, relu: bool) -> Array:
    """Round to nearest even. Anything not finite becomes the largest positive bf16."""
    with np.errstate(all="ignore"):
        rounded = sums.astype(BFLOAT16).astype(np.float32)
        result = np.maximum(rounded, 0) if relu else rounded
        return np.where(np.isfinite(rounded), result, BF16_MAX).astype(BFLOAT16)


def pooling_avg_bf16(
    x: Array,
    weight: Array | float,
    window: Window,
    *,
    bias: Array | None = None,
    fill: float = 0,
    relu: bool = False,
) -> Array:
    """A weighted sum of bf16 `x`. For a mean, the weight is 1 / taps, rounded to bf16.

    Subnormals count as zero. An Inf or NaN operand, or an overflow at any step, gives 0x7F7F
    whatever the sign. So no output is Inf, NaN, subnormal or -0.
    """
    return narrow_bf16(sums_bf16(x, weight, bias, window, fill), relu)


def mean_weight(constant: float, window: Window) -> float:
    """Return the bf16 weight that average pooling applies to each element, in place of dividing."""
    with np.errstate(all="ignore"):
        share = np.array(constant, np.float32) / np.float32(window.h.kernel * window.w.kernel)
        weight = share.astype(BFLOAT16).astype(np.float32)
    return float(BF16_MAX if np.isinf(weight) else weight)


def max_pool(x: Array, window: Window, *, fill: float = 0, relu: bool = False) -> Array:
    """The largest element of each window, fill elements included.

    In bf16, subnormals count as zero, and any Inf or NaN in a window gives 0x7F7F.
    """
    if x.dtype != BFLOAT16:
        largest: Array = taps(x, window, fill).max(axis=(0, 1))
        return np.maximum(largest, 0) if relu else largest
    with np.errstate(all="ignore"):
        return narrow_bf16(taps(operands(x), window, operands(fill)).max(axis=(0, 1)), relu)


def min_pool(x: Array, window: Window, *, fill: float = 0) -> Array:
    """The smallest element of each window. bf16 is padded with `fill`, and integers not at all."""
    if x.dtype != BFLOAT16:
        smallest: Array = taps(x, window, np.iinfo(x.dtype).max).min(axis=(0, 1))
        return smallest
    with np.errstate(all="ignore"):
        return narrow_bf16(taps(operands(x), window, operands(fill)).min(axis=(0, 1)), False)


def operands(values: Array | float) -> Array:
    """Return bf16 values as the chip reads them, in float32: subnormals as 0, and Inf as NaN."""
    with np.errstate(all="ignore"):
        wide = np.asarray(values).astype(np.float32)
        return np.where(np.isfinite(wide), flush(wide), np.float32(np.nan))
