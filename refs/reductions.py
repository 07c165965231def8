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
