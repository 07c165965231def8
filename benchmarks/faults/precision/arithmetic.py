"""Roundings, summation orders and approximate functions, from which the kernels are built.

Values travel as float32. An argument named `dtype` is the format of the kernel's tensors.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike, NDArray

Array = NDArray[Any]
Function = Callable[[Array], Array]
Rounding = Callable[[Array, DTypeLike], Array]

F32 = np.float32
LOG2_E = math.log2(math.e)
MIN_NORMAL = np.finfo(F32).smallest_normal


# Roundings. Each takes and returns float32.


def keep(x: Array, dtype: DTypeLike) -> Array:
    """Leave a value in float32."""
    return x


def to_format(x: Array, dtype: DTypeLike) -> Array:
    """Round to the nearest value of the tensors' format."""
    return x.astype(dtype).astype(F32)


def truncate(x: Array, dtype: DTypeLike) -> Array:
    """Round toward zero in the tensors' format, which must have 16 bits."""
    nearest = x.astype(dtype)
    too_large = np.abs(nearest.astype(F32)) > np.abs(x)
    return (nearest.view(np.uint16) - too_large).view(dtype).astype(F32)


def to_bfloat16(x: Array, dtype: DTypeLike) -> Array:
    return to_format(x, ml_dtypes.bfloat16)


def to_float16(x: Array, dtype: DTypeLike) -> Array:
    return to_format(x, np.float16)


def to_fp8(x: Array, dtype: DTypeLike) -> Array:
    return to_format(x, ml_dtypes.float8_e4m3fn)


def to_tf32(x: Array, dtype: DTypeLike) -> Array:
    """Round to 11 bits of precision with ties away from zero, as `cvt.rna.tf32.f32` does."""
    rounded = ((x.view(np.uint32) + 0x1000) & 0xFFFFE000).view(F32)
    return np.where(np.isnan(x), x, rounded)


def flush(x: Array, dtype: DTypeLike = F32) -> Array:
    """Replace float32's subnormals with zeros of the same sign."""
    return np.where(np.abs(x) < MIN_NORMAL, x * 0, x)


def nan_to_zero(x: Array, dtype: DTypeLike) -> Array:
    return np.where(np.isnan(x), F32(0), x)


# Summation orders. Each adds along the last axis in its argument's type, and removes that axis.


def blocks(length: int, size: int | None) -> list[slice]:
    """Cut an axis into blocks of `size`, of which the last may be short. None gives one block."""
    size = size or length
    return [slice(start, start + size) for start in range(0, length, size)]


def in_rows(x: Array, width: int) -> Array:
    """Fold the last axis into rows of `width` elements, and fill the last row with zeros."""
    padding = np.zeros((*x.shape[:-1], -x.shape[-1] % width), x.dtype)
    return np.concatenate([x, padding], axis=-1).reshape(*x.shape[:-1], -1, width)


def prefix_sums(x: Array) -> Array:
    """Return every partial sum, adding from left to right."""
    return np.add.accumulate(x, axis=-1, dtype=x.dtype)


def sequential(x: Array) -> Array:
    return prefix_sums(x)[..., -1]


def pairwise(x: Array) -> Array:
    """Add neighbours, then neighbouring sums, and so on."""
    while x.shape[-1] > 1:
        pairs = in_rows(x, 2)
        x = pairs[..., 0] + pairs[..., 1]
    return x[..., 0]


def strided(x: Array, lanes: int = 32) -> Array:
    """Add as a warp or a vector unit does: each lane in sequence, then the lanes as a tree."""
    return pairwise(sequential(in_rows(x, min(lanes, x.shape[-1])).swapaxes(-1, -2)))


def kahan(x: Array, lanes: int = 8) -> Array:
    """Add with Kahan's compensation in each lane, then add the lanes as a tree.

    A compensation that is not finite is dropped, since it would turn an infinite sum into NaN.
    """
    rows = np.moveaxis(in_rows(x, min(lanes, x.shape[-1])), -2, 0)
    total, excess = rows[0], np.zeros_like(rows[0])
    for row in rows[1:]:
        term = row - excess
        previous, total = total, total + term
        excess = (total - previous) - term
        excess[~np.isfinite(excess)] = 0
    return pairwise(total)


@dataclass(frozen=True)
class Sum:
    """A way to add along the last axis, which is left with a length of 1.

    `narrow` adds in the tensors' format. With `block`, each block is added in `order`, its sum is
    rounded by `partial`, and those sums are added in sequence.
    """

    order: Function = strided
    narrow: bool = False
    block: int | None = None
    partial: Rounding = keep

    def __call__(self, x: Array, dtype: DTypeLike) -> Array:
        terms = in_rows(x, min(self.block, x.shape[-1])) if self.block else x[..., None, :]
        sums = self.order(terms.astype(dtype if self.narrow else F32)).astype(F32)
        return sequential(self.partial(sums, dtype))[..., None]


# Matrix products of [..., m, k] and [..., k, n].


def steps(a: Array, b: Array) -> Iterator[tuple[Array, Array]]:
    """Yield the column of `a` and the row of `b` for each step along the summed axis."""
    return zip(np.moveaxis(a, -1, 0)[..., None], np.moveaxis(b, -2, 0)[..., None, :], strict=True)


def fused_multiply_add(a: Array, b: Array) -> Array:
    """Multiply matrices in sequence, with one rounding for each product and its addition."""
    total = np.zeros((), F32)
    for column, row in steps(a.astype(np.float64), b.astype(np.float64)):
        total = (column * row + total).astype(F32)
    return total


def flushing_multiply_add(a: Array, b: Array) -> Array:
    """Multiply matrices in sequence, and flush subnormal inputs, products and sums to zero."""
    total = np.zeros((), F32)
    for column, row in steps(flush(a), flush(b)):
        total = flush(total + flush(column * row))
    return total


@dataclass(frozen=True)
class Dot:
    """A way to multiply matrices.

    The summed axis is cut into tiles of `tile` terms, or into `splits` parts. `inner` multiplies
    each: it is a function of two matrices, or a `Sum` of products that `product` has rounded.
    `partial` rounds each tile's result, and `carry` rounds the running total after each tile.
    """

    inner: Callable[[Array, Array], Array] | Sum = np.matmul
    inputs: Rounding = keep
    product: Rounding = keep
    tile: int | None = None
    splits: int = 1
    partial: Rounding = keep
    carry: Rounding = keep

    def __call__(self, a: Array, b: Array, dtype: DTypeLike) -> Array:
        a, b = self.inputs(a, dtype), self.inputs(b, dtype)
        length = a.shape[-1]
        total = np.zeros((), F32)
        for terms in blocks(length, self.tile or math.ceil(length / self.splits)):
            part = self._multiply(a[..., terms], b[..., terms, :], dtype)
            total = self.carry(total + self.partial(part, dtype), dtype)
        return total

    def _multiply(self, a: Array, b: Array, dtype: DTypeLike) -> Array:
        if not isinstance(self.inner, Sum):
            return self.inner(a, b)
        products = a[..., :, None, :] * b.swapaxes(-1, -2)[..., None, :, :]
        return self.inner(self.product(products, dtype), dtype)[..., 0]


# Exponentials and reciprocal roots.


def exp_base2(x: Array) -> Array:
    """Compute `exp` through a base-2 exponential, as a GPU does."""
    return np.exp2(x * F32(LOG2_E))


def exp_polynomial(x: Array, degree: int = 7) -> Array:
    """Compute `exp` as a power of two times a Taylor polynomial. Degree 7 is accurate to a ULP."""
    x = np.clip(x, -110, 89)
    exponent = np.rint(x * F32(LOG2_E))
    # Cody and Waite's reduction: ln 2 in two parts, of which the first multiplies exactly.
    rest = x - exponent * F32(0.693359375) + exponent * F32(2.12194440e-4)
    y = np.zeros_like(x)
    for power in range(degree, -1, -1):
        y = y * rest + F32(1 / math.factorial(power))
    return np.ldexp(y, exponent.astype(np.int32))


def exp_schraudolph(x: Array) -> Array:
    """Approximate `exp` to about 4% by writing a linear function of `x` into a float's bits."""
    bits = np.clip(x * F32(2**23 * LOG2_E) + F32(1064866805), 0, 0x7F800000)
    return np.where(np.isnan(x), x, bits.astype(np.int32).view(F32))


def rsqrt(x: Array) -> Array:
    return 1 / np.sqrt(x)


def rsqrt_newton(x: Array, iterations: int) -> Array:
    """Estimate `1 / sqrt(x)` from the bits of `x`, and refine it by Newton's method.

    One iteration leaves an error of 0.2%, two leave 5e-6, and three leave only roundings.
    """
    y = (0x5F3759DF - (x.view(np.int32) >> 1)).view(F32)
    for _ in range(iterations):
        y = y * (1.5 - 0.5 * x * y * y)
    return np.where(np.isinf(x), F32(0), y)


class OnlineStep(NamedTuple):
    """One block of an online softmax. `rescale` is the factor for all that was added before it."""

    part: slice
    maximum: Array
    rescale: Array
    weights: Array


def online_steps(
    x: Array, block: int | None, exp: Function, *, guarded: bool = True, slack: float = 0
) -> Iterator[OnlineStep]:
    """Yield the exponentials of each block of the last axis, relative to a running maximum.

    `guarded` subtracts 0 while that maximum is -inf. It is updated only by a rise above `slack`.
    """
    maximum = np.full_like(x[..., :1], -np.inf)
    for part in blocks(x.shape[-1], block):
        previous, maximum = maximum, np.maximum(maximum, x[..., part].max(axis=-1, keepdims=True))
        if slack:
            maximum = np.where(maximum - previous <= slack, previous, maximum)
        base = np.where(maximum == -np.inf, F32(0), maximum) if guarded else maximum
        yield OnlineStep(part, maximum, exp(previous - base), exp(x[..., part] - base))


def welford(x: Array, lanes: int) -> tuple[Array, Array]:
    """Return the mean of the last axis and the sum of squared deviations, by Welford's method.

    Each lane updates its own statistics, and the lanes are then merged by Chan's formula.
    """
    length = x.shape[-1]
    lanes = min(lanes, length)
    means, squares = np.zeros((2, *x.shape[:-1], lanes), F32)
    for count, part in enumerate(blocks(length, lanes), 1):
        values = x[..., part]
        active = (..., slice(values.shape[-1]))
        delta = values - means[active]
        means[active] += delta / count
        squares[active] += delta * (values - means[active])
    counts = [len(range(lane, length, lanes)) for lane in range(lanes)]
    mean, square, merged = means[..., :1], squares[..., :1], counts[0]
    for lane, count in enumerate(counts[1:], 1):
        delta, share = means[..., lane, None] - mean, count / (merged + count)
        mean = mean + delta * share
        square = square + squares[..., lane, None] + delta * (delta * (merged * share))
        merged += count
    return mean, square
