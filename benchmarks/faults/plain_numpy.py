"""Correct float kernels in plain NumPy, which compute in float32 and are quick to call."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Array = NDArray[Any]
F32 = np.float32
np.seterr(all="ignore")


def matmul(a: Array, b: Array, transpose_a: bool, transpose_b: bool, **_: Any) -> Array:
    a = a.swapaxes(-1, -2) if transpose_a else a
    b = b.swapaxes(-1, -2) if transpose_b else b
    return np.asarray(a.astype(F32) @ b.astype(F32)).astype(a.dtype)


def conv2d(x: Array, weight: Array, groups: int, bias: Array | None = None, **p: Any) -> Array:
    pads = (0, 0), (0, 0), (p["pad_top"], p["pad_bottom"]), (p["pad_left"], p["pad_right"])
    filters, channels, height, width = weight.shape
    spans = (height - 1) * p["dilation_h"] + 1, (width - 1) * p["dilation_w"] + 1
    windows = sliding_window_view(np.pad(x.astype(F32), pads), spans, (2, 3))[
        :, :, :: p["stride_h"], :: p["stride_w"], :: p["dilation_h"], :: p["dilation_w"]
    ]
    windows = windows.reshape(len(x), groups, channels, *windows.shape[2:])
    grouped = weight.astype(F32).reshape(groups, -1, channels, height, width)
    y = np.einsum("ngcyxij,gfcij->ngfyx", windows, grouped)
    y = y.reshape(len(x), filters, *y.shape[3:])
    return np.asarray(y if bias is None else y + bias.astype(F32)[:, None, None]).astype(x.dtype)


def softmax(x: Array, axis: int, **_: Any) -> Array:
    values = x.astype(F32)
    weights = np.exp(values - values.max(axis, keepdims=True))
    return np.asarray(weights / weights.sum(axis, keepdims=True)).astype(x.dtype)


def attention(q: Array, k: Array, v: Array, scale: float, causal: bool, **_: Any) -> Array:
    k, v = (np.repeat(each.astype(F32), q.shape[1] // each.shape[1], 1) for each in (k, v))
    scores = q.astype(F32) @ k.swapaxes(-1, -2) * F32(scale)
    if causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=bool), scores, -np.inf)
    return np.asarray(softmax(scores, -1) @ v).astype(q.dtype)


def rms_norm(x: Array, weight: Array, epsilon: float, **_: Any) -> Array:
    values = x.astype(F32)
    root = np.sqrt(np.square(values).mean(-1, keepdims=True) + F32(epsilon))
    return np.asarray(values / root * weight.astype(F32)).astype(x.dtype)


def layer_norm(x: Array, weight: Array, epsilon: float, bias: Any = 0, **_: Any) -> Array:
    values = x.astype(F32)
    y = rms_norm(values - values.mean(-1, keepdims=True), weight, epsilon)
    return np.asarray(y + F32(0 if bias is None else bias)).astype(x.dtype)


def reduce_sum(x: Array, axes: list[int], keep_dims: bool, **_: Any) -> Array:
    return np.asarray(x.astype(F32).sum(tuple(axes), keepdims=keep_dims)).astype(x.dtype)


def reduce_mean(x: Array, axes: list[int], keep_dims: bool, **_: Any) -> Array:
    return np.asarray(x.astype(F32).mean(tuple(axes), keepdims=keep_dims)).astype(x.dtype)
