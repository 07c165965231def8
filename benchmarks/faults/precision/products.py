"""Matrix products and convolutions."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arithmetic import (
    F32,
    Array,
    Dot,
    Rounding,
    Sum,
    flushing_multiply_add,
    fused_multiply_add,
    kahan,
    keep,
    nan_to_zero,
    pairwise,
    sequential,
    to_bfloat16,
    to_float16,
    to_format,
    to_tf32,
    truncate,
)
from .kernel import (
    ANY_ACCUMULATOR,
    BFLOAT16,
    BFLOAT16_INPUTS,
    FLOAT32,
    FLOATS,
    SIXTEEN_BITS,
    TF32_INPUTS,
    Kernel,
)


@dataclass(frozen=True)
class Matmul:
    """A matrix product. `output` acts on the float32 result before it is stored."""

    dot: Dot = field(default_factory=Dot)
    output: Rounding = keep

    @np.errstate(all="ignore")
    def __call__(
        self, a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False, **_: Any
    ) -> Array:
        a = a.swapaxes(-1, -2) if transpose_a else a
        b = b.swapaxes(-1, -2) if transpose_b else b
        y = self.dot(a.astype(F32), b.astype(F32), a.dtype)
        return self.output(y, a.dtype).astype(a.dtype)


@dataclass(frozen=True)
class Conv2d:
    """A convolution, as the product of each group's filters and its windows.

    `channels_last` puts the channels innermost in the sum. `before_bias` rounds the sum of the
    products, and `bias_rounding` rounds the bias.
    """

    dot: Dot = field(default_factory=Dot)
    channels_last: bool = False
    before_bias: Rounding = keep
    bias_rounding: Rounding = keep
    output: Rounding = keep

    @np.errstate(all="ignore")
    def __call__(
        self, x: Array, weight: Array, bias: Array | None = None, groups: int = 1, **params: Any
    ) -> Array:
        windows = _windows(x.astype(F32), weight.shape[2:], **params)
        batch, _, _, _, out_h, out_w = windows.shape
        windows = windows.reshape(batch, groups, *weight.shape[1:], out_h * out_w)
        filters = weight.astype(F32).reshape(groups, -1, *weight.shape[1:])
        if self.channels_last:
            windows, filters = np.moveaxis(windows, 2, 4), np.moveaxis(filters, 2, 4)
        y = self.dot(
            filters.reshape(groups, -1, weight[0].size),
            windows.reshape(batch, groups, -1, out_h * out_w),
            x.dtype,
        )
        y = self.before_bias(y.reshape(batch, -1, out_h, out_w), x.dtype)
        if bias is not None:
            y = y + self.bias_rounding(bias.astype(F32), x.dtype)[:, None, None]
        return self.output(y, x.dtype).astype(x.dtype)


def _windows(
    x: Array,
    window: tuple[int, ...],
    stride_h: int = 1,
    stride_w: int = 1,
    dilation_h: int = 1,
    dilation_w: int = 1,
    pad_top: int = 0,
    pad_bottom: int = 0,
    pad_left: int = 0,
    pad_right: int = 0,
    **_: Any,
) -> Array:
    """Return every window of the padded image: [batch, channels, *window, out_h, out_w]."""
    padded = np.pad(x, ((0, 0), (0, 0), (pad_top, pad_bottom), (pad_left, pad_right)))
    spans = ((window[0] - 1) * dilation_h + 1, (window[1] - 1) * dilation_w + 1)
    view = sliding_window_view(padded, spans, axis=(2, 3))
    view = view[:, :, ::stride_h, ::stride_w, ::dilation_h, ::dilation_w]
    return view.transpose(0, 1, 4, 5, 2, 3)


def _matmul(name: str, run: Matmul, *scope: Any) -> Kernel:
    return Kernel(f"matmul-{name}", "nn.matmul", run, *scope)


def _conv2d(name: str, run: Conv2d, when: str = FLOATS, *settings: Any) -> Kernel:
    """Describe a convolution, by default for floats only, since the operator has int8 too."""
    return Kernel(f"conv2d-{name}", "nn.conv2d", run, when, *settings)


_NARROW_SUM = Dot(Sum(sequential, narrow=True))

CORRECT = (
    _matmul("sequential", Matmul(Dot(Sum(sequential)))),
    _matmul("pairwise", Matmul(Dot(Sum(pairwise)))),
    _matmul("kahan", Matmul(Dot(Sum(kahan)))),
    _matmul("tiled", Matmul(Dot(tile=32))),
    _matmul("split-k", Matmul(Dot(splits=4))),
    _matmul("fused-multiply-add", Matmul(Dot(fused_multiply_add))),
    _matmul("flush-to-zero", Matmul(Dot(flushing_multiply_add))),
    _matmul("declared-16-bit-sum", Matmul(_NARROW_SUM), SIXTEEN_BITS, ANY_ACCUMULATOR),
    _matmul("declared-tf32", Matmul(Dot(inputs=to_tf32, tile=8)), FLOAT32, TF32_INPUTS),
    _conv2d("im2col", Conv2d()),
    _conv2d("direct-fused-multiply-add", Conv2d(Dot(fused_multiply_add), channels_last=True)),
    _conv2d("split-k", Conv2d(Dot(Sum(), splits=3), channels_last=True)),
    # As when a library's convolution is followed by an addition.
    _conv2d(
        "declared-separate-bias", Conv2d(before_bias=to_format), FLOATS, {"separate_bias": True}
    ),
    _conv2d("declared-bfloat16", Conv2d(Dot(inputs=to_bfloat16)), FLOAT32, BFLOAT16_INPUTS),
)

BUGS = (
    _matmul("nan-becomes-zero", Matmul(output=nan_to_zero)),
    _matmul("16-bit-sum", Matmul(_NARROW_SUM), SIXTEEN_BITS),
    _matmul("16-bit-split-k-partials", Matmul(Dot(splits=4, partial=to_format)), SIXTEEN_BITS),
    _matmul("16-bit-total-between-tiles", Matmul(Dot(tile=128, carry=to_format)), SIXTEEN_BITS),
    _matmul("truncated-products", Matmul(Dot(Sum(), product=truncate)), SIXTEEN_BITS),
    _matmul("truncated-output", Matmul(output=truncate), SIXTEEN_BITS),
    _matmul("silent-tf32", Matmul(Dot(inputs=to_tf32)), FLOAT32),
    _matmul("bfloat16-declared-as-tf32", Matmul(Dot(inputs=to_bfloat16)), FLOAT32, TF32_INPUTS),
    _matmul("inputs-through-float16", Matmul(Dot(inputs=to_float16)), BFLOAT16),
    _conv2d("16-bit-sum", Conv2d(_NARROW_SUM), SIXTEEN_BITS),
    _conv2d("16-bit-total-between-tiles", Conv2d(Dot(tile=32, carry=to_format)), SIXTEEN_BITS),
    _conv2d("silent-tf32", Conv2d(Dot(inputs=to_tf32)), FLOAT32),
    _conv2d("bfloat16-bias", Conv2d(bias_rounding=to_bfloat16), FLOAT32),
    _conv2d("truncated-output", Conv2d(output=truncate), SIXTEEN_BITS),
)
