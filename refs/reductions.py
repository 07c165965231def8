"""Sums, means and maxima along axes, in float64.

With `keep_dims`, each reduced axis stays, with a length of 1.
"""

from collections.abc import Sequence

import numpy as np

from kfuzz.refs.window import Array


def reduce_sum(x: Array, axes: Sequence[int], keep_dims: bool) -> Array:
    return np.asarray(x.astype(np.float64, copy=False).sum(tuple(axes), keepdims=keep_dims))


def reduce_mean(x: Array, axes: Sequence[int], keep_dims: bool) -> Array:
    return np.asarray(x.astype(np.float64, copy=False).mean(tuple(axes), keepdims=keep_dims))


def reduce_max(x: Array, axes: Sequence[int], keep_dims: bool) -> Array:
    """Return the maximum, which is NaN if any element is."""
    return np.asarray(x.astype(np.float64, copy=False).max(tuple(axes), keepdims=keep_dims))


def argmax(x: Array, axis: int, keep_dims: bool) -> Array:
    """Return the index of the first maximum, in int32."""
    return np.asarray(x.argmax(axis, keepdims=keep_dims), np.int32)


def cumsum(x: Array, axis: int, exclusive: bool = False, reverse: bool = False) -> Array:
    """Return the running sums along an axis: in float64, or for int32 with wraparound.

    With `exclusive`, each sum leaves out its own element. With `reverse`, it starts from the end.
    """
    direction = slice(None, None, -1 if reverse else 1)
    terms = np.moveaxis(x, axis, 0)[direction]
    if exclusive:  # subtracting each element from its sum would turn an infinity into NaN
        terms = np.concatenate([np.zeros_like(terms[:1]), terms[:-1]])
    dtype = np.int32 if x.dtype == np.int32 else np.float64
    sums = terms.astype(dtype).cumsum(axis=0, dtype=dtype)
    return np.ascontiguousarray(np.moveaxis(sums[direction], 0, axis))
