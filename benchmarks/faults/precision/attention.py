"""Attention: in three passes, with an online softmax, and with the keys split for decoding."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .arithmetic import (
    F32,
    LOG2_E,
    Array,
    Dot,
    Function,
    Rounding,
    Sum,
    blocks,
    exp_base2,
    exp_polynomial,
    exp_schraudolph,
    keep,
    online_steps,
    sequential,
    to_bfloat16,
    to_format,
    to_fp8,
    to_tf32,
    truncate,
)
from .kernel import BFLOAT16, BFLOAT16_INPUTS, FLOAT16, FLOAT32, SIXTEEN_BITS, TF32_INPUTS, Kernel


@dataclass(frozen=True)
class ThreePass:
    """A whole softmax of the scores, rounded by `probabilities`, and then a product with `v`."""

    exp: Function = np.exp
    probabilities: Rounding = keep
    total: Sum = field(default_factory=Sum)
    dot: Dot = field(default_factory=Dot)

    def __call__(self, scores: Array, v: Array, dtype: DTypeLike) -> Array:
        weights = self.exp(scores - scores.max(axis=-1, keepdims=True))
        return self.dot(self.probabilities(weights / self.total(weights, dtype), dtype), v, dtype)


@dataclass(frozen=True)
class Flash:
    """An online softmax over blocks of keys, which divides at the end.

    `probabilities` rounds the weights that multiply `v`, and `sums_rounded` uses those in the
    denominator too. `numerator` and `denominator` round the running sums after each block.
    `guarded` and `slack` are as in `online_steps`.
    """

    block: int | None = 64
    exp: Function = np.exp
    probabilities: Rounding = keep
    sums_rounded: bool = False
    dot: Dot = field(default_factory=Dot)
    numerator: Rounding = keep
    denominator: Rounding = keep
    rescales_numerator: bool = True
    guarded: bool = True
    slack: float = 0

    def __call__(self, scores: Array, v: Array, dtype: DTypeLike) -> Array:
        out, total, _ = self.accumulate(scores, v, dtype)
        return out * (1 / total)

    def accumulate(self, scores: Array, v: Array, dtype: DTypeLike) -> tuple[Array, Array, Array]:
        """Return the weighted sum of `v`, the sum of the weights, and the maximum score."""
        out = total = np.zeros((), F32)
        for step in online_steps(
            scores, self.block, self.exp, guarded=self.guarded, slack=self.slack
        ):
            rounded = self.probabilities(step.weights, dtype)
            added = (rounded if self.sums_rounded else step.weights).sum(axis=-1, keepdims=True)
            total = self.denominator(total * step.rescale + added, dtype)
            out = out * step.rescale if self.rescales_numerator else out
            out = self.numerator(out + self.dot(rounded, v[..., step.part, :], dtype), dtype)
        return out, total, step.maximum


@dataclass(frozen=True)
class SplitKeys:
    """Flash-decoding: each part of the keys gives a normalised result, and these are merged.

    A part's share comes from its log-sum-exp, which `log_sum_exp` rounds. If that is None, it
    comes from the part's maximum and sum, as in paged attention. `partial` rounds the results.
    """

    splits: int = 4
    inner: Flash = field(default_factory=Flash)
    partial: Rounding = keep
    log_sum_exp: Rounding | None = keep

    def __call__(self, scores: Array, v: Array, dtype: DTypeLike) -> Array:
        length = scores.shape[-1]
        parts = [
            self.inner.accumulate(scores[..., keys], v[..., keys, :], dtype)
            for keys in blocks(length, math.ceil(length / self.splits))
        ]
        outs, totals, maxima = (np.stack(arrays) for arrays in zip(*parts, strict=True))
        outs = self.partial(outs / np.where(totals == 0, F32(1), totals), dtype)
        if self.log_sum_exp is None:
            shares = totals * np.exp(maxima - maxima.max(axis=0))
        else:
            logs = self.log_sum_exp(maxima + np.log(totals), dtype)
            shares = np.exp(logs - logs.max(axis=0))
        return (shares / shares.sum(axis=0) * outs).sum(axis=0)


@dataclass(frozen=True)
class Attention:
    """Masked scores, from which `method` computes the output. A query that sees no key gives 0.

    `scaled_q` applies the scale to `q` and rounds it, and None scales the product instead.
    `base2` folds log2(e) into the scale, for a method that uses `exp2`. `hidden_score` is the
    score of a key that the query may not see.
    """

    method: Callable[[Array, Array, DTypeLike], Array] = field(default_factory=ThreePass)
    dot: Dot = field(default_factory=Dot)
    scaled_q: Rounding | None = None
    scores: Rounding = keep
    base2: bool = False
    scale_factor: float = 1
    scale_rounding: Rounding = keep
    hidden_score: float = -math.inf

    @np.errstate(all="ignore")
    def __call__(
        self,
        q: Array,
        k: Array,
        v: Array,
        mask: Array | None = None,
        scale: float = 1,
        causal: bool = False,
        causal_offset: int = 0,
        **_: Any,
    ) -> Array:
        dtype, unit = q.dtype, LOG2_E if self.base2 else 1
        k, v = (x.astype(F32).repeat(q.shape[1] // x.shape[1], axis=1) for x in (k, v))
        factor = self.scale_rounding(np.array(scale * self.scale_factor * unit, F32), dtype)
        scores = self.scores(self._scores(q.astype(F32), k, factor, dtype), dtype)
        last_seen = np.arange(q.shape[2])[:, None] + causal_offset
        hidden = (np.arange(k.shape[2]) > last_seen) & bool(causal)
        if mask is not None and mask.dtype == np.uint8:
            hidden = hidden | (mask == 0)
        elif mask is not None:
            added = mask.astype(F32)
            hidden = hidden | (added == -np.inf)
            scores = self.scores(scores + added * F32(unit), dtype)
        y = self.method(np.where(hidden, F32(self.hidden_score), scores), v, dtype)
        return np.where(hidden.all(axis=-1, keepdims=True), F32(0), y).astype(dtype)

    def _scores(self, q: Array, k: Array, factor: Array, dtype: DTypeLike) -> Array:
        if self.scaled_q is None:
            return self.dot(q, k.swapaxes(-1, -2), dtype) * factor
        return self.dot(self.scaled_q(q * factor, dtype), k.swapaxes(-1, -2), dtype)


def _kernel(name: str, run: Attention, *scope: Any) -> Kernel:
    return Kernel(f"attention-{name}", "nn.attention", run, *scope)


def _on_matrix_unit(inputs: Rounding, scale_factor: float = 1) -> Attention:
    """Return flash attention whose two products round their inputs."""
    dot = Dot(inputs=inputs)
    return Attention(Flash(128, dot=dot), dot, scale_factor=scale_factor)


_FLASH_16 = Flash(probabilities=to_format)
_SEQUENTIAL = Dot(Sum(sequential))
_NARROW_SUM = Sum(sequential, narrow=True)
# Beyond these cases, the factor log2(e) could make a finite score or mask overflow.
_BASE2_FITS = f"{FLOAT16} or (scale <= 0.5 and not has_mask)"

CORRECT = (
    _kernel("three-pass", Attention()),
    _kernel(
        "sequential", Attention(ThreePass(total=Sum(sequential), dot=_SEQUENTIAL), _SEQUENTIAL)
    ),
    _kernel("16-bit-probabilities", Attention(ThreePass(probabilities=to_format)), SIXTEEN_BITS),
    # Only bfloat16, since float16 scores can overflow.
    _kernel(
        "bfloat16-scores", Attention(ThreePass(probabilities=to_format), scores=to_format), BFLOAT16
    ),
    _kernel("online", Attention(Flash(16))),
    _kernel("flash-16-bit-probabilities", Attention(_FLASH_16), SIXTEEN_BITS),
    _kernel(
        "flash-rounded-denominator", Attention(Flash(32, exp_base2, to_format, sums_rounded=True))
    ),
    _kernel("flash-base-2", Attention(Flash(128, np.exp2, to_format), base2=True), _BASE2_FITS),
    _kernel("flash-prescaled-q", Attention(_FLASH_16, scaled_q=to_format), "scale <= 1"),
    _kernel(
        "flash-lazy-rescale", Attention(Flash(32, probabilities=to_format, slack=math.log(256)))
    ),
    _kernel("flash-decoding", Attention(SplitKeys(inner=_FLASH_16))),
    _kernel("paged", Attention(SplitKeys(3, _FLASH_16, partial=to_format, log_sum_exp=None))),
    _kernel("declared-tf32", _on_matrix_unit(to_tf32), FLOAT32, TF32_INPUTS),
    _kernel("declared-bfloat16", _on_matrix_unit(to_bfloat16), FLOAT32, BFLOAT16_INPUTS),
)

BUGS = (
    _kernel("scale-3-percent-high", Attention(_FLASH_16, scale_factor=1.03), BFLOAT16),
    _kernel("scale-1-percent-low", Attention(_FLASH_16, scale_factor=0.99), FLOAT16),
    _kernel("scale-10-percent-high", _on_matrix_unit(to_bfloat16, 1.1), FLOAT32, BFLOAT16_INPUTS),
    _kernel("bfloat16-scale", Attention(scale_rounding=to_bfloat16), FLOAT32),
    _kernel("fp8-probabilities", Attention(Flash(probabilities=to_fp8)), SIXTEEN_BITS),
    _kernel("bfloat16-probabilities", Attention(Flash(probabilities=to_bfloat16)), FLOAT32),
    _kernel("truncated-probabilities", Attention(Flash(probabilities=truncate)), SIXTEEN_BITS),
    _kernel("float16-sum-before-dividing", Attention(Flash(numerator=to_format)), FLOAT16),
    _kernel("float16-scores-overflow", Attention(scores=to_format), FLOAT16),
    _kernel("16-bit-denominator", Attention(ThreePass(total=_NARROW_SUM)), SIXTEEN_BITS),
    _kernel("16-bit-score-sum", Attention(dot=Dot(_NARROW_SUM)), SIXTEEN_BITS),
    _kernel("bfloat16-running-denominator", Attention(Flash(16, denominator=to_format)), BFLOAT16),
    _kernel("bfloat16-running-numerator", Attention(Flash(numerator=to_bfloat16)), FLOAT32),
    _kernel("missing-rescale", Attention(Flash(rescales_numerator=False))),
    _kernel("masked-first-block", Attention(Flash(16, guarded=False)), "has_mask"),
    _kernel("finite-mask-value", Attention(hidden_score=-1e4)),
    _kernel("bfloat16-log-sum-exp", Attention(SplitKeys(log_sum_exp=to_bfloat16)), FLOAT16),
    _kernel("silent-tf32", _on_matrix_unit(to_tf32), FLOAT32),
    _kernel("schraudolph-exp", Attention(Flash(exp=exp_schraudolph))),
    _kernel("cubic-exp", Attention(Flash(exp=partial(exp_polynomial, degree=3))), FLOAT32),
)
