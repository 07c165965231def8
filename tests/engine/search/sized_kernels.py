"""NumPy kernels, correct and with bugs that need size."""

import time

import numpy as np

import kfuzz

np.seterr(all="ignore")


def matmul(a, b, transpose_a, transpose_b):
    left = a.swapaxes(-1, -2) if transpose_a else a
    right = b.swapaxes(-1, -2) if transpose_b else b
    return (left.astype(np.float32) @ right.astype(np.float32)).astype(a.dtype)


def whole_tiles(a, b, transpose_a, transpose_b):
    y, k = matmul(a, b, transpose_a, transpose_b), a.shape[-2 if transpose_a else -1]
    if y.shape[-2] % 128 == y.shape[-1] % 128 == k % 32 == 0:
        y[..., -1, :] = 0
    return y


def wide_matmul(a, b, transpose_a, transpose_b):
    y = matmul(a, b, transpose_a, transpose_b)
    y[..., 1024:] = 0
    return y


def third_tile(a, b, transpose_a, transpose_b):
    y = matmul(a, b, transpose_a, transpose_b)
    if a.shape[-2 if transpose_a else -1] > 512:
        y[..., 256:, 512:] = 0
    return y


def slow_matmul(a, b, transpose_a, transpose_b):
    time.sleep(0.05)
    return matmul(a, b, transpose_a, transpose_b)


def no_transposes(a, b, transpose_a, transpose_b):
    if transpose_a or transpose_b:
        raise kfuzz.Refusal("no transposes")
    return matmul(a, b, False, False)


def long_softmax(x, axis):
    powers = np.exp(x.astype(np.float64) - x.max(axis, keepdims=True))
    y = (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)
    np.moveaxis(y, axis, 0)[32768:] = 0
    return y


def long_add(a, b):
    y = np.asarray(a + b)
    return y.ravel()[np.arange(y.size) % 65536].reshape(y.shape)


def add_past_31_bits(a, b, a_scale, b_scale, output_scale, **codes):
    """An int8 add by table, whose reads wrap at element 2**31."""
    first, second = np.indices((256, 256)).astype(np.int8).astype(float)
    real = (first - codes["a_zero_point"]) * a_scale + (second - codes["b_zero_point"]) * b_scale
    table = np.rint(real / output_scale + codes["output_zero_point"])
    table = table.clip(codes["act_min"], codes["act_max"]).astype(np.int8).ravel()
    a, b = np.broadcast_arrays(a, b)
    y, step = np.empty(a.size, np.int8), 2**18
    left, right = a.reshape(-1).view(np.uint8), b.reshape(-1).view(np.uint8)
    for start in range(0, y.size, step):
        read = slice(start % 2**31, start % 2**31 + min(step, y.size - start))
        y[start : start + step] = table.take(left[read].astype(np.uint16) << 8 | right[read])
    return y.reshape(a.shape)
