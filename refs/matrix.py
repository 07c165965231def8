"""Matrix products, over the real numbers, in float64."""

import numpy as np

from kfuzz.refs.window import Array


def matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """[..., m, k] times [..., k, n]. A transposed input has its last two axes swapped.

    The leading axes broadcast.
    """
    left = a.swapaxes(-2, -1) if transpose_a else a
    right = b.swapaxes(-2, -1) if transpose_b else b
    product: Array = left.astype(np.float64, copy=False) @ right.astype(np.float64, copy=False)
    return product
