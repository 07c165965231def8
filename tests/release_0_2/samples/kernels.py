"""Python targets with planted bugs. FIXED in the environment names one to leave out, or `all`."""

import os
import zlib

import numpy as np
from operators import add

import kfuzz

previous = None


def has(bug):
    return os.environ.get("FIXED") not in (bug, "all")


def three_bugs(x, amount, flip):
    y = add(x, amount, flip)
    if amount == 1 and x.shape[1] > 4 and has("mismatch"):
        y[0, -1] ^= 1
    if amount == 2 and x.shape[1] > 4 and has("shape"):
        return y[:, 1:]
    if amount == 3 and x.shape[1] > 4 and has("exception"):
        raise ValueError("too long")
    return y


def either(x, amount, flip):
    if (x.shape[0] > 5 or (flip and amount == 4)) and has("either"):
        raise IndexError("no such descriptor")
    return add(x, amount, flip)


def stale(x, amount, flip):
    """Keeps the previous call's amount while the length stays the same."""
    global previous
    if previous is None or previous[0] != x.shape[1] or not has("stale"):
        previous = x.shape[1], amount
    return add(x, previous[1], flip)


def rare(x, amount, flip):
    y = add(x, amount, flip)
    if flip and x.size > 3 and zlib.crc32(x.tobytes()) % 97 == 0 and has("rare"):
        y[0, 0] ^= 4
    return y


def softmax(x, axis, **params):
    """Does not subtract the maximum."""
    wide = x.astype(np.float32)
    with np.errstate(all="ignore"):
        if not has("softmax"):
            wide = wide - wide.max(axis, keepdims=True)
        powers = np.exp(wide)
        return (powers / powers.sum(axis, keepdims=True)).astype(x.dtype)


def edge_tile(a, b, **params):
    y = a @ b
    if y.shape[-1] > 16 and y.shape[-1] % 16 and has("edge"):
        y[..., y.shape[-1] // 16 * 16 :] = 0
    return y


def wide_layer(x, weight, bias=None, **params):
    inputs = {"x": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    y = kfuzz.evaluate(kfuzz.Case("nn.fully_connected", params, inputs))["y"]
    if weight.shape[0] > 40 and has("layer"):
        y[..., 40:] = 0
    return y


def padded_pool(x, **params):
    """Pads with zeros, which shows only where a window's own values are negative."""
    y = kfuzz.evaluate(kfuzz.Case("nn.max_pool2d", params, {"x": x}))["y"]
    if params["pad_left"] and params["stride_w"] > 1 and has("pool"):
        y[..., 0] = np.maximum(y[..., 0], 0)
    return y
