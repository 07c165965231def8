"""Kernels in plain float32 NumPy, each of which may be given one fault."""

import numpy as np

F32 = np.float32


def quiet(function):
    return np.errstate(all="ignore")(function)


def softmax(subtracts_maximum=True):
    def kernel(x, axis, **_):
        values = x.astype(F32)
        powers = np.exp(values - values.max(axis, keepdims=True) if subtracts_maximum else values)
        return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)

    return quiet(kernel)


def layer_norm(has_epsilon=True, lost_degrees=0):
    def kernel(x, weight, epsilon, bias=0, **_):
        centred = x.astype(F32) - x.astype(F32).mean(-1, keepdims=True)
        variance = (centred * centred).sum(-1, keepdims=True) / max(x.shape[-1] - lost_degrees, 1)
        y = centred / np.sqrt(variance + F32(epsilon * has_epsilon)) * weight.astype(F32)
        return (y + np.asarray(bias, F32)).astype(x.dtype)

    return quiet(kernel)


def reduce_max(start=-np.inf):
    def kernel(x, axes, keep_dims, **_):
        y = x.astype(F32).max(tuple(axes), keepdims=keep_dims, initial=start)
        return np.asarray(y).astype(x.dtype)

    return quiet(kernel)


def reduce_sum(most_terms=None):
    def kernel(x, axes, keep_dims, **_):
        kept = x[(slice(None),) * axes[-1] + (slice(most_terms),)]
        return np.asarray(kept.astype(F32).sum(tuple(axes), keepdims=keep_dims)).astype(x.dtype)

    return quiet(kernel)


def argmax(takes_last=False):
    def kernel(x, axis, keep_dims, **_):
        values = x.astype(F32)
        index = (np.flip(values, axis) if takes_last else values).argmax(axis, keepdims=keep_dims)
        return np.asarray(x.shape[axis] - 1 - index if takes_last else index, np.int32)

    return quiet(kernel)


def cumsum(restarts_every=2**20):
    def kernel(x, axis):
        tiles = np.split(x.astype(F32), range(restarts_every, x.shape[axis], restarts_every), axis)
        return np.concatenate([tile.cumsum(axis) for tile in tiles], axis).astype(x.dtype)

    return quiet(kernel)


def sub(swaps_for_scalar=False):
    def kernel(a, b, **_):
        if swaps_for_scalar and a.size == 1 < b.size:
            a, b = b, a
        return np.asarray(a.astype(F32) - b.astype(F32)).astype(a.dtype)

    return quiet(kernel)


def gelu_tanh(cubic=0.044715):
    def kernel(x, **_):
        v = x.astype(F32)
        return (v / 2 * (1 + np.tanh(F32(0.7978845608) * (v + F32(cubic) * v**3)))).astype(x.dtype)

    return quiet(kernel)


def transpose(inverts=False):
    def kernel(x, perm, **_):
        shape = x.transpose(perm).shape
        return x.transpose(np.argsort(perm) if inverts else perm).reshape(shape)

    return kernel
