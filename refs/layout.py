"""Operators that only move elements. Each keeps its input's dtype, and every bit."""

from collections.abc import Sequence

import numpy as np

from kfuzz.refs.window import Array


def transpose(x: Array, perm: Sequence[int]) -> Array:
    """Return the tensor whose axis `i` is axis `perm[i]` of `x`."""
    return x.transpose(perm)


def pad(x: Array, pads_before: Sequence[int], pads_after: Sequence[int], value: float) -> Array:
    """Surround `x` with a constant."""
    by_axis = list(zip(pads_before, x.shape, pads_after, strict=True))
    y = np.full([sum(lengths) for lengths in by_axis], value).astype(x.dtype)
    y[tuple(slice(before, before + size) for before, size, _ in by_axis)] = x
    return y


def concat(a: Array, b: Array, axis: int, c: Array | None = None) -> Array:
    return np.concatenate([a, b] if c is None else [a, b, c], axis)


def strided_slice(
    x: Array, starts: Sequence[int], sizes: Sequence[int], steps: Sequence[int]
) -> Array:
    """On each axis, take `size` elements from `start`, which are `step` apart."""
    by_axis = zip(starts, sizes, steps, strict=True)
    return x[tuple(slice(start, start + size * step, step) for start, size, step in by_axis)]


def gather(x: Array, indices: Array, axis: int) -> Array:
    """Take the slices at `indices`, whose axes replace `axis`."""
    return x.take(indices, axis)
