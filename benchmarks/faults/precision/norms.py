"""Layer normalisation and RMS normalisation."""

from collections.abc import Callable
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
    kahan,
    keep,
    pairwise,
    rsqrt,
    rsqrt_newton,
    sequential,
    to_bfloat16,
    to_format,
    welford,
)
from .kernel import BFLOAT16, FLOAT16, FLOAT32, ONE_PASS, SIXTEEN_BITS, Kernel

# A way to compute each row's mean and variance.
Moments = Callable[[Array, DTypeLike], tuple[Array, Array]]


@dataclass(frozen=True)
class MeanSquare:
    """The moments of an RMS norm: a mean of 0, and the mean square. `squares` rounds each one."""

    total: Sum = field(default_factory=Sum)
    squares: Rounding = keep

    def __call__(self, x: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        return np.zeros((), F32), self.total(self.squares(x * x, dtype), dtype) / x.shape[-1]


@dataclass(frozen=True)
class TwoPass:
    """The mean, rounded by `mean`, and then the mean square of the centred values.

    `unbiased` divides by `n - 1`. `padded_to` counts zeros up to a multiple of that length among
    the centred values, as a kernel does that forgets to mask its last block.
    """

    total: Sum = field(default_factory=Sum)
    mean: Rounding = keep
    squares: Rounding = keep
    unbiased: bool = False
    padded_to: int = 1

    def __call__(self, x: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        length = x.shape[-1]
        mean = self.mean(self.total(x, dtype) / length, dtype)
        squares = self.total(self.squares(np.square(x - mean), dtype), dtype)
        if padding := -length % self.padded_to:
            squares = squares + padding * mean * mean
        return mean, squares / max(length - self.unbiased, 1)


@dataclass(frozen=True)
class OnePass:
    """The mean, and the mean square minus the squared mean. `clamped` keeps that from below 0."""

    clamped: bool = True
    total: Sum = field(default_factory=Sum)

    def __call__(self, x: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        mean = self.total(x, dtype) / x.shape[-1]
        variance = self.total(x * x, dtype) / x.shape[-1] - mean * mean
        return mean, np.maximum(variance, 0) if self.clamped else variance


@dataclass(frozen=True)
class Welford:
    """The mean and the variance from running updates in each of several lanes."""

    lanes: int

    def __call__(self, x: Array, dtype: DTypeLike) -> tuple[Array, Array]:
        mean, squares = welford(x, self.lanes)
        return mean, squares / x.shape[-1]


def _epsilon_inside(variance: Array, epsilon: Array) -> Array:
    return variance + epsilon


def _epsilon_outside(variance: Array, epsilon: Array) -> Array:
    return np.square(np.sqrt(variance) + epsilon)


def _epsilon_dropped(variance: Array, epsilon: Array) -> Array:
    return variance


def _epsilon_fixed(variance: Array, epsilon: Array) -> Array:
    return variance + F32(1e-5)


@dataclass(frozen=True)
class Norm:
    """A norm over the last axis, whose statistics come from the `first` elements or from all.

    `rsqrt` gives the factor, and None divides by the root instead. `folded` computes
    `x * factor - mean * factor`. `centred`, `factor` and `normalised` round those intermediates.
    """

    moments: Moments
    first: int | None = None
    add_epsilon: Callable[[Array, Array], Array] = _epsilon_inside
    rsqrt: Function | None = rsqrt
    folded: bool = False
    centred: Rounding = keep
    factor: Rounding = keep
    normalised: Rounding = keep

    @np.errstate(all="ignore")
    def __call__(
        self, x: Array, weight: Array, bias: Array | None = None, *, epsilon: float, **_: Any
    ) -> Array:
        rows = x.astype(F32)
        mean, variance = self.moments(rows[..., : self.first], x.dtype)
        y = self._normalise(rows, mean, self.add_epsilon(variance, np.array(epsilon, F32)), x.dtype)
        y = self.normalised(y, x.dtype) * weight.astype(F32)
        return (y if bias is None else y + bias.astype(F32)).astype(x.dtype)

    def _normalise(self, x: Array, mean: Array, variance: Array, dtype: DTypeLike) -> Array:
        centred = self.centred(x - mean, dtype)
        if self.rsqrt is None:
            return centred / np.sqrt(variance)
        factor = self.factor(self.rsqrt(variance), dtype)
        return x * factor - mean * factor if self.folded else centred * factor


def _layer(name: str, run: Norm, *scope: Any) -> Kernel:
    return Kernel(f"layer-norm-{name}", "nn.layer_norm", run, *scope)


def _rms(name: str, run: Norm, *scope: Any) -> Kernel:
    return Kernel(f"rms-norm-{name}", "nn.rms_norm", run, *scope)


_NARROW_SUM = Sum(sequential, narrow=True)

CORRECT = (
    _layer("two-pass", Norm(TwoPass(Sum(sequential)), rsqrt=None)),
    _layer("pairwise-reciprocal", Norm(TwoPass(Sum(pairwise)))),
    _layer("welford", Norm(Welford(lanes=1))),
    _layer("welford-in-lanes", Norm(Welford(lanes=16))),
    # Only float16, since `x * factor` can overflow in the other formats.
    _layer("folded-mean", Norm(TwoPass(), folded=True), FLOAT16),
    _layer(
        "bfloat16-intermediates", Norm(TwoPass(), centred=to_format, normalised=to_format), BFLOAT16
    ),
    _layer("declared-one-pass", Norm(OnePass()), "True", ONE_PASS),
    _rms("sequential", Norm(MeanSquare(Sum(sequential)), rsqrt=None)),
    _rms("kahan", Norm(MeanSquare(Sum(kahan)))),
    _rms("llama", Norm(MeanSquare(), normalised=to_format), SIXTEEN_BITS),
    _rms("bfloat16-factor", Norm(MeanSquare(), factor=to_format, normalised=to_format), BFLOAT16),
    _rms(
        "newton-rsqrt", Norm(MeanSquare(Sum(block=256)), rsqrt=partial(rsqrt_newton, iterations=3))
    ),
)

BUGS = (
    _layer("first-256-elements", Norm(TwoPass(), first=256), BFLOAT16),
    _layer("one-pass", Norm(OnePass(clamped=False)), FLOAT32),
    _layer("clamped-one-pass", Norm(OnePass())),
    _layer("unbiased-variance", Norm(TwoPass(unbiased=True))),
    _layer("padding-in-variance", Norm(TwoPass(padded_to=8))),
    _layer("epsilon-outside-root", Norm(TwoPass(), add_epsilon=_epsilon_outside)),
    _layer("fixed-epsilon", Norm(TwoPass(), add_epsilon=_epsilon_fixed)),
    _layer("16-bit-sums", Norm(TwoPass(_NARROW_SUM)), SIXTEEN_BITS),
    _layer("float16-squares", Norm(TwoPass(squares=to_format)), FLOAT16),
    _layer("bfloat16-mean", Norm(TwoPass(mean=to_bfloat16)), FLOAT32),
    _rms("first-256-elements", Norm(MeanSquare(), first=256), BFLOAT16),
    _rms("float16-squares", Norm(MeanSquare(squares=to_format)), FLOAT16),
    _rms("bfloat16-sum", Norm(MeanSquare(_NARROW_SUM)), BFLOAT16),
    _rms("epsilon-dropped", Norm(MeanSquare(), add_epsilon=_epsilon_dropped)),
    _rms("epsilon-as-floor", Norm(MeanSquare(), add_epsilon=np.maximum)),
    _rms(
        "crude-rsqrt",
        Norm(MeanSquare(), rsqrt=partial(rsqrt_newton, iterations=1)),
        "dtype != 'bfloat16'",
    ),
    _rms("bfloat16-factor-in-float16", Norm(MeanSquare(), factor=to_bfloat16), FLOAT16),
)
