"""Sums, means and cumulative sums."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arithmetic import (
    F32,
    Array,
    Function,
    Rounding,
    Sum,
    blocks,
    kahan,
    keep,
    pairwise,
    prefix_sums,
    sequential,
    to_bfloat16,
    to_format,
    truncate,
    welford,
)
from .kernel import ANY_ACCUMULATOR, FLOAT16, FLOAT32, SIXTEEN_BITS, Kernel


@dataclass(frozen=True)
class Mean:
    """A sum that is divided by its length, or multiplied by a reciprocal that is rounded so."""

    total: Sum = field(default_factory=Sum)
    reciprocal: Rounding | None = None

    def __call__(self, x: Array, dtype: DTypeLike) -> Array:
        total, length = self.total(x, dtype), x.shape[-1]
        if self.reciprocal is None:
            return total / length
        return total * self.reciprocal(np.array(1 / length, F32), dtype)


def _running_mean(x: Array, dtype: DTypeLike) -> Array:
    """Update the mean with each element, and use a plain sum where that is not finite.

    Without the second step, an infinite element would give NaN, and a difference could overflow.
    """
    mean, _ = welford(x, lanes=1)
    return np.where(np.isfinite(mean), mean, Mean()(x, dtype))


@dataclass(frozen=True)
class Reduce:
    """A reduction that gathers its axes into one, and applies `method` along it."""

    method: Callable[[Array, DTypeLike], Array]
    output: Rounding = keep

    @np.errstate(all="ignore")
    def __call__(self, x: Array, axes: Sequence[int], keep_dims: bool = False, **_: Any) -> Array:
        kept = [axis for axis in range(x.ndim) if axis not in axes]
        rows = x.transpose(*kept, *axes).reshape(-1, reduced_length(x, axes)).astype(F32)
        y = self.output(self.method(rows, x.dtype), x.dtype)
        y = y.astype(x.dtype).reshape([x.shape[axis] for axis in kept])
        return np.expand_dims(y, tuple(axes)) if keep_dims else y


def reduced_length(x: Array, axes: Sequence[int]) -> int:
    """Return the number of elements that go into one output of a reduction."""
    return math.prod(x.shape[axis] for axis in axes)


def _hillis_steele(x: Array) -> Array:
    """Scan in parallel, by adding the element at a distance that doubles in each step."""
    y, distance = x.copy(), 1
    while distance < x.shape[-1]:
        y[..., distance:] = y[..., distance:] + y[..., :-distance]
        distance *= 2
    return y


@dataclass(frozen=True)
class Cumsum:
    """A scan of each block, to which the total of the earlier blocks is added.

    `carry` rounds that total, and `narrow` scans in the tensors' format.
    """

    scan: Function = prefix_sums
    block: int | None = None
    carry: Rounding = keep
    narrow: bool = False

    @np.errstate(all="ignore")
    def __call__(self, x: Array, axis: int = 0, **_: Any) -> Array:
        rows = np.moveaxis(x, axis, -1).astype(x.dtype if self.narrow else F32)
        parts, carry = [], np.zeros((), F32)
        for part in blocks(rows.shape[-1], self.block):
            parts.append(self.scan(rows[..., part]).astype(F32) + carry)
            carry = self.carry(parts[-1][..., -1:], x.dtype)
        return np.moveaxis(np.concatenate(parts, axis=-1), -1, axis).astype(x.dtype, order="C")


def _sum(name: str, run: Reduce, *scope: Any) -> Kernel:
    return Kernel(f"sum-{name}", "nn.reduce_sum", run, *scope)


def _mean(name: str, run: Reduce, *scope: Any) -> Kernel:
    return Kernel(f"mean-{name}", "nn.reduce_mean", run, *scope)


def _cumsum(name: str, run: Cumsum, *scope: Any) -> Kernel:
    return Kernel(f"cumsum-{name}", "nn.cumsum", run, *scope)


_NARROW_SUM = Sum(sequential, narrow=True)

CORRECT = (
    _sum("sequential", Reduce(Sum(sequential))),
    _sum("pairwise", Reduce(Sum(pairwise))),
    _sum("kahan", Reduce(Sum(kahan))),
    _sum("two-stage", Reduce(Sum(block=256))),
    _sum("declared-16-bit-tree", Reduce(Sum(pairwise, narrow=True)), SIXTEEN_BITS, ANY_ACCUMULATOR),
    _mean("division", Reduce(Mean(Sum(sequential)))),
    _mean("reciprocal", Reduce(Mean(reciprocal=keep))),
    _mean("running", Reduce(_running_mean)),
    _cumsum("sequential", Cumsum()),
    _cumsum("hillis-steele", Cumsum(_hillis_steele)),
    _cumsum("blocked", Cumsum(_hillis_steele, block=32)),
)

BUGS = (
    _sum("16-bit-running-sum", Reduce(_NARROW_SUM), SIXTEEN_BITS),
    _sum("16-bit-partials", Reduce(Sum(block=256, partial=to_format)), SIXTEEN_BITS),
    _sum("truncated-output", Reduce(Sum(), output=truncate), SIXTEEN_BITS),
    _mean("16-bit-running-sum", Reduce(Mean(_NARROW_SUM)), SIXTEEN_BITS),
    _mean("float16-sum-overflows", Reduce(Mean(Sum(partial=to_format))), FLOAT16),
    _mean("bfloat16-reciprocal", Reduce(Mean(reciprocal=to_bfloat16)), FLOAT32),
    _cumsum("16-bit-running-sum", Cumsum(narrow=True), SIXTEEN_BITS),
    _cumsum("16-bit-carry", Cumsum(block=32, carry=to_format), SIXTEEN_BITS),
)
