"""Correct kernels that follow a fast method or a chip's own rule, which each of them declares."""

from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import ml_dtypes
import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from .arithmetic import F32, Array, Dot, blocks, steps, to_format
from .kernel import BFLOAT16, FLOAT32, FLOATS, Kernel
from .products import Conv2d, Matmul

# The matrices B^T, G and A^T of Lavin and Gray's F(2x2, 3x3) and F(4x4, 3x3).
_TRANSFORMS = {
    2: (
        [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]],
        np.array([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]]) / 2,
        [[1, 1, 1, 0], [0, 1, -1, -1]],
    ),
    4: (
        [
            *([4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0]),
            *([0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]),
        ],
        np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24,
        [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]],
    ),
}
_SIDES = (("top", "bottom"), ("left", "right"))
_STEPS = ("stride_h", "stride_w", "dilation_h", "dilation_w")


def in_bfloat16_passes(a: Array, b: Array, parts: int) -> Array:
    """Multiply matrices from 2 or 3 bfloat16 parts of each, which takes 3 or 6 passes."""

    def split(x: Array) -> list[Array]:
        pieces = []
        for _ in range(parts):
            pieces.append((x.view(np.uint32) & 0xFFFF0000).view(F32))
            x = x - pieces[-1]
        return pieces

    left, right = split(a), split(b)
    pairs = [(i, j) for i, j in product(range(parts), repeat=2) if i + j < parts]
    return sum((left[i] @ right[j] for i, j in reversed(pairs)), np.zeros((), F32))


def truncating_multiply_add(a: Array, b: Array) -> Array:
    """Multiply matrices as a tensor core does, with each addition rounded toward zero."""
    total = np.zeros((), F32)
    for column, row in steps(a.astype(np.float64), b.astype(np.float64)):
        exact = column * row + total
        nearest = exact.astype(F32)
        total = np.where(np.abs(nearest) > np.abs(exact), np.nextafter(nearest, F32(0)), nearest)
    return total


def quantized_by_block(a: Array, b: Array) -> Array:
    """Multiply matrices as ggml does: each 32 elements of a row become int8 and a float16 scale."""
    total = np.zeros((), F32)
    for part in blocks(a.shape[-1], 32):
        scale = np.abs(a[..., part]).max(axis=-1, keepdims=True) / F32(127)
        codes = np.rint(np.where(scale == 0, F32(0), a[..., part] / scale)).clip(-127, 127)
        total = total + (codes * to_format(scale, np.float16)) @ b[..., part, :]
    return total


def quantized_by_row(a: Array, b: Array) -> Array:
    """Multiply matrices as KleidiAI does: each row becomes int8 with a scale and a zero point."""
    low, high = a.min(-1, keepdims=True, initial=0), a.max(-1, keepdims=True, initial=0)
    scale = np.where(high == low, F32(1), (high - low) / F32(255))
    zero_point = np.rint(-128 - low / scale)
    codes = (np.rint(a / scale) + zero_point).clip(-128, 127)
    return np.asarray(((codes - zero_point) * scale) @ b)


def as_on_cv18xx(y: Array, dtype: Any) -> Array:
    return np.where(np.isfinite(y), y, F32(ml_dtypes.finfo(dtype).max))


def clamped_ignoring_nan(y: Array, dtype: Any) -> Array:
    return np.fmax(y, F32(-np.inf))


@dataclass(frozen=True)
class Winograd:
    """A convolution that takes Winograd's method for a plain 3 by 3 window."""

    tile: int

    @np.errstate(all="ignore")
    def __call__(self, x: Array, weight: Array, bias: Array | None = None, **params: Any) -> Array:
        if weight.shape[2:] != (3, 3) or any(params[name] != 1 for name in _STEPS):
            return Conv2d()(x, weight, bias, **params)
        of_input, of_filter, of_output = (np.array(each, F32) for each in _TRANSFORMS[self.tile])
        pads = [(params[f"pad_{a}"], params[f"pad_{b}"]) for a, b in _SIDES]
        out = [size + sum(pad) - 2 for size, pad in zip(x.shape[2:], pads, strict=True)]
        whole = [(a, b + -size % self.tile) for (a, b), size in zip(pads, out, strict=True)]
        padded = np.pad(x.astype(F32), [(0, 0), (0, 0), *whole])
        tiles = sliding_window_view(padded, (self.tile + 2,) * 2, axis=(2, 3))
        tiles = to_format(of_input @ tiles[:, :, :: self.tile, :: self.tile] @ of_input.T, x.dtype)
        filters = to_format(of_filter @ weight.astype(F32) @ of_filter.T, x.dtype)
        groups = params["groups"]
        sums = np.einsum(
            "ngchwij,gfcij->ngfhwij",
            tiles.reshape(len(x), groups, -1, *tiles.shape[2:]),
            filters.reshape(groups, -1, *filters.shape[1:]),
        )
        y = (of_output @ sums @ of_output.T).swapaxes(-3, -2)
        y = y.reshape(len(x), len(weight), y.shape[3] * self.tile, -1)[:, :, : out[0], : out[1]]
        return (y if bias is None else y + bias.astype(F32)[:, None, None]).astype(x.dtype)


def _matmul(name: str, run: Matmul, when: str, **settings: Any) -> Kernel:
    return Kernel(f"matmul-declared-{name}", "nn.matmul", run, when, settings)


def _conv2d(name: str, run: Conv2d | Winograd, when: str, **settings: Any) -> Kernel:
    return Kernel(f"conv2d-declared-{name}", "nn.conv2d", run, when, settings)


CORRECT = (
    *(
        _matmul(
            f"{passes}-passes",
            Matmul(Dot(partial(in_bfloat16_passes, parts=parts))),
            FLOAT32,
            input_precision=f"bfloat16x{passes}",
        )
        for parts, passes in ((2, 3), (3, 6))
    ),
    _matmul("truncating", Matmul(Dot(truncating_multiply_add)), FLOATS, accumulator="truncating"),
    _matmul("int8-blocks", Matmul(Dot(quantized_by_block)), FLOAT32, dynamic_quantization="block"),
    _matmul("int8-rows", Matmul(Dot(quantized_by_row)), FLOAT32, dynamic_quantization="row"),
    _matmul("clamp-ignores-nan", Matmul(output=clamped_ignoring_nan), FLOATS, nan="lowest"),
    _conv2d("winograd-2", Winograd(2), FLOATS, winograd=2),
    _conv2d("winograd-4", Winograd(4), FLOAT32, winograd=4),
    _conv2d("cv18xx-infinities", Conv2d(output=as_on_cv18xx), BFLOAT16, infinities="cv18xx"),
)
