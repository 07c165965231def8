"""Softmax, in three passes and online."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arithmetic import (
    F32,
    Array,
    Function,
    Rounding,
    Sum,
    exp_base2,
    exp_polynomial,
    exp_schraudolph,
    flush,
    keep,
    nan_to_zero,
    online_steps,
    pairwise,
    sequential,
    to_bfloat16,
    to_format,
    truncate,
)
from .kernel import ANY_ACCUMULATOR, FLOAT32, SIXTEEN_BITS, Kernel


def _row_maximum(x: Array) -> Array:
    return x.max(axis=-1, keepdims=True)


def _maximum_from_zero(x: Array) -> Array:
    return np.maximum(_row_maximum(x), 0)


@dataclass(frozen=True)
class Softmax:
    """A softmax that subtracts `shift(x)` from each row.

    With `block`, the maximum and the sum come from one online pass instead. `weights` rounds the
    exponentials, and `epsilon` is added to their sum.
    """

    exp: Function = np.exp
    total: Sum = field(default_factory=Sum)
    shift: Function = _row_maximum
    block: int | None = None
    guarded: bool = True
    rescales: bool = True
    weights: Rounding = keep
    reciprocal: bool = False
    epsilon: float = 0
    output: Rounding = keep

    @np.errstate(all="ignore")
    def __call__(self, x: Array, axis: int = 0, **_: Any) -> Array:
        weights, total = self._exponentials(np.moveaxis(x, axis, -1).astype(F32), x.dtype)
        total = total + F32(self.epsilon)
        y = weights * (1 / total) if self.reciprocal else weights / total
        return np.moveaxis(self.output(y, x.dtype), -1, axis).astype(x.dtype, order="C")

    def _exponentials(self, rows: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        """Return the exponentials and their sum."""
        if self.block is None:
            weights = self.weights(self.exp(rows - self.shift(rows)), dtype)
            return weights, self.total(weights, dtype)
        total = np.zeros((), F32)
        for step in online_steps(rows, self.block, self.exp, guarded=self.guarded):
            total = total * step.rescale if self.rescales else total
            total = total + self.total(step.weights, dtype)
        return self.weights(self.exp(rows - step.maximum), dtype), total


def _kernel(name: str, run: Softmax, *scope: Any) -> Kernel:
    return Kernel(f"softmax-{name}", "nn.softmax", run, *scope)


CORRECT = (
    _kernel("three-pass", Softmax(total=Sum(sequential))),
    _kernel("base-2-reciprocal", Softmax(exp_base2, reciprocal=True)),
    _kernel("online", Softmax(total=Sum(sequential), block=16)),
    _kernel("online-base-2", Softmax(exp_base2, Sum(pairwise), block=128, reciprocal=True)),
    _kernel("polynomial-exp", Softmax(exp_polynomial, reciprocal=True)),
    _kernel("16-bit-exponentials", Softmax(weights=to_format), SIXTEEN_BITS),
    _kernel("flush-to-zero", Softmax(exp_base2, weights=flush, output=flush)),
    _kernel("declared-16-bit-sum", Softmax(total=Sum(narrow=True)), SIXTEEN_BITS, ANY_ACCUMULATOR),
)

BUGS = (
    _kernel("masked-first-block", Softmax(total=Sum(sequential), block=16, guarded=False)),
    _kernel("nan-becomes-zero", Softmax(output=nan_to_zero)),
    _kernel("missing-rescale", Softmax(block=128, rescales=False)),
    _kernel("no-maximum", Softmax(shift=np.zeros_like)),
    _kernel("maximum-starts-at-zero", Softmax(shift=_maximum_from_zero)),
    _kernel("16-bit-sum", Softmax(total=Sum(sequential, narrow=True)), SIXTEEN_BITS),
    _kernel("bfloat16-exponentials", Softmax(weights=to_bfloat16), FLOAT32),
    _kernel("schraudolph-exp", Softmax(exp_schraudolph)),
    _kernel("quartic-exp", Softmax(partial(exp_polynomial, degree=4)), FLOAT32),
    _kernel("epsilon-in-denominator", Softmax(epsilon=1e-4), FLOAT32),
    _kernel("truncated-output", Softmax(output=truncate), SIXTEEN_BITS),
)
