"""Bugs with NaN and with range, in kernels that have no sum."""

from typing import Any

import ml_dtypes
import numpy as np

from .arithmetic import F32, Array, nan_to_zero
from .kernel import FLOAT32, Kernel


@np.errstate(all="ignore")
def _add_without_nan(a: Array, b: Array, **_: Any) -> Array:
    """Add, and turn a NaN into 0."""
    return nan_to_zero(a.astype(F32) + b.astype(F32), a.dtype).astype(a.dtype)


@np.errstate(all="ignore")
def _argmax_by_equality(x: Array, axis: int = 0, keep_dims: bool = False, **_: Any) -> Array:
    """Find the first element that equals the maximum, which gives -1 if the maximum is NaN."""
    rows = x.astype(F32)
    matches = rows == rows.max(axis=axis, keepdims=True)
    first = matches.argmax(axis=axis, keepdims=keep_dims)
    return np.where(matches.any(axis=axis, keepdims=keep_dims), first, -1).astype(np.int32)


@np.errstate(all="ignore")
def _cast_without_nan_test(x: Array, **_: Any) -> Array:
    """Round float32 to bfloat16 by adding to its bits, which turns some NaNs into numbers."""
    bits = x.view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) >> 16).astype(np.uint16).view(ml_dtypes.bfloat16)


@np.errstate(all="ignore")
def _quantize_before_clamping(
    x: Array, to_dtype: str = "int8", scale: float = 1, zero_point: int = 0, **_: Any
) -> Array:
    """Convert to int32 and then clamp. As on x86, a value out of range becomes the lowest int32."""
    steps = np.rint(x / F32(scale))
    codes = np.where(np.abs(steps) < 2**31, steps, -(2**31)).astype(np.int64)
    limits = np.iinfo(to_dtype)
    return np.clip(codes + zero_point, limits.min, limits.max).astype(to_dtype)


BUGS = (
    Kernel("add-nan-becomes-zero", "nn.add", _add_without_nan),
    Kernel("argmax-minus-one-for-nan", "nn.argmax", _argmax_by_equality),
    Kernel(
        "cast-without-nan-test",
        "nn.cast",
        _cast_without_nan_test,
        f"{FLOAT32} and to_dtype == 'bfloat16'",
    ),
    Kernel("quantize-int32-before-clamp", "nn.quantize", _quantize_before_clamping),
)
