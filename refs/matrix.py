"""Matrix products and attention, over the real numbers, in float64."""

import numpy as np

from kfuzz.refs.window import Array


def matmul(a: Array, b: Array, transpose_a: bool = False, transpose_b: bool = False) -> Array:
    """Multiply [..., m, k] by [..., k, n], broadcasting the leading axes.

    A transposed input has its last two axes swapped.
    """
    left = a.swapaxes(-2, -1) if transpose_a else a
    right = b.swapaxes(-2, -1) if transpose_b else b
    product: Array = left.astype(np.float64, copy=False) @ right.astype(np.float64, copy=False)
    return product


def fully_connected(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """Return `x @ weight.T + bias`, for [batch, channels] and [filters, channels]."""
    sums = matmul(x, weight, transpose_b=True)
    return sums if bias is None else sums + bias.astype(np.float64)


def attention(
    q: Array,
    k: Array,
    v: Array,
    scale: float,
    causal: bool = False,
    causal_offset: int = 0,
    mask: Array | None = None,
) -> Array:
    """`softmax(scale * q @ k.T) @ v` for each head, on [batch, heads, length, head_size].

    Neighbouring heads of `q` share a head of `k` and `v`. A query that sees no key gives 0.
    `score_bias` explains the other arguments.
    """
    bias = score_bias(q.shape[2], k.shape[2], causal, causal_offset, mask)
    products = matmul(q, for_each_head(k, q), transpose_b=True)
    scores = np.where(bias == -np.inf, -np.inf, scale * products + bias)
    top = scores.max(axis=-1, keepdims=True)
    weights = np.exp(scores - np.where(top == -np.inf, 0, top))
    total = np.maximum(weights.sum(axis=-1, keepdims=True), 1)  # only a sum of no keys is less
    return matmul(weights / total, for_each_head(v, q))


def for_each_head(keys: Array, q: Array) -> Array:
    """Repeat each head of `k` or `v` for the query heads that share it."""
    return keys.repeat(q.shape[1] // keys.shape[1], axis=1)


def score_bias(
    q_length: int, kv_length: int, causal: bool, causal_offset: int, mask: Array | None
) -> Array:
    """Return the mask to add to the attention scores: -inf where a query does not see a key.

    If `causal`, query i sees keys 0 to `i + causal_offset`. A mask of integers or flags hides a key
    where it is 0. A mask of floats is added.
    """
    bias = np.zeros((q_length, kv_length))
    if mask is not None and mask.dtype.kind in "biu":
        bias = np.where(mask == 0, -np.inf, bias)
    elif mask is not None:
        bias = bias + mask.astype(np.float64)
    if causal:
        bias = np.where(np.tri(q_length, kv_length, causal_offset, bool), bias, -np.inf)
    return bias
