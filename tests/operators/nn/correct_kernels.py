"""Correct matrix kernels, as kernel authors write them. They share no code with the references.

Each `inner` is the type in which a kernel computes: float32, or None for the data's own.
"""

import math

import ml_dtypes
import numpy as np

F32 = np.dtype(np.float32)
LOG2_E = math.log2(math.e)


def unrounded(x):
    return x


def to_bfloat16(x):
    return x.astype(ml_dtypes.bfloat16).astype(F32) if x.dtype == F32 else x


def to_tf32(x):
    """By truncation. A NaN keeps its quiet bit, and so stays one."""
    return (x.view(np.uint32) & 0xFFFFE000).view(F32) if x.dtype == F32 else x


def dot(a, b, inner):
    """[..., m, k] by [..., k, n], with every product and every sum rounded to `inner`."""
    a, b = a.astype(inner), b.astype(inner)
    if inner == F32 or inner.kind == "i":
        return np.einsum("...ik,...kj->...ij", a, b)
    return np.add.accumulate(a[..., None] * b[..., None, :, :], axis=-2, dtype=inner)[..., -1, :]


def tiled(a, b, inner, tile=(24, 40, 32)):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    y = np.zeros((*batch, m, n), inner)
    for i in range(0, m, tile[0]):
        for j in range(0, n, tile[2]):
            for t in range(0, k, tile[1]):
                rows, columns = slice(i, i + tile[0]), slice(j, j + tile[2])
                terms = slice(t, t + tile[1])
                y[..., rows, columns] += dot(a[..., rows, terms], b[..., terms, columns], inner)
    return y


def split(a, b, inner, ways=8):
    """Each lane takes every eighth term, and the lanes are then added as a tree."""
    lanes = range(min(ways, a.shape[-1]))
    parts = [dot(a[..., lane::ways], b[..., lane::ways, :], inner) for lane in lanes]
    while len(parts) > 1:
        parts = [*parts[2:], parts[0] + parts[1]]
    return parts[0]


def requantize(sums, multiplier, shift, p):
    """As gemmlowp has it: a doubling high multiply, and then a rounding division."""
    sums, shift = sums.astype(np.int64), shift.astype(np.int64)
    product = sums * 2 ** np.maximum(shift, 0) * multiplier
    nudged = product + np.where(product >= 0, 2**30, 1 - 2**30)
    high = np.sign(nudged) * (np.abs(nudged) // 2**31)
    mask = 2 ** np.maximum(-shift, 0) - 1
    result = (high >> np.maximum(-shift, 0)) + ((high & mask) > (mask >> 1) + (high < 0))
    return np.clip(result + p["output_zero_point"], p["act_min"], p["act_max"]).astype(np.int8)


def product(order, inner=None, rounded=unrounded):
    """One function for both nn.matmul and nn.fully_connected."""

    @np.errstate(all="ignore")
    def kernel(**p):
        if "weight" in p:
            a, b = p["x"], p["weight"].T
            zeros = p["input_zero_point"], p.get("weight_zero_point", 0)
        else:
            a, b = (p[n].swapaxes(-1, -2) if p[f"transpose_{n}"] else p[n] for n in "ab")
            zeros = p.get("a_zero_point", 0), p.get("b_zero_point", 0)
        if a.dtype != np.int8:
            y = order(rounded(a), rounded(b), np.dtype(inner or a.dtype))
            return (y + p["bias"].astype(y.dtype) if "bias" in p else y).astype(a.dtype)
        sums = order(a.astype("i4") - zeros[0], b.astype("i4") - zeros[1], np.dtype("i4"))
        sums = sums + p.get("bias", 0)
        return requantize(sums, p["multiplier"], p["shift"], p) if "shift" in p else sums

    return kernel


def hidden(p, q_length, kv_length):
    """Which keys each query may not see, and what is added to the others' scores."""
    last = np.arange(q_length)[:, None] + p.get("causal_offset", 0)
    unseen, added = (np.arange(kv_length) > last) & p["causal"], np.zeros((1, kv_length), F32)
    if "mask" not in p:
        return unseen, added
    if p["mask"].dtype == np.uint8:
        return unseen | (p["mask"] == 0), added
    return unseen | np.isneginf(p["mask"].astype(F32)), p["mask"]


def attention(method, inner=None, rounded=unrounded):
    @np.errstate(all="ignore")
    def kernel(q, k, v, **p):
        shared = np.arange(q.shape[1]) * k.shape[1] // q.shape[1]
        unseen, added = hidden(p, q.shape[2], k.shape[2])
        wide = np.dtype(inner or q.dtype)

        def multiply(a, b):
            """A matrix unit takes both factors in the data's type."""
            return dot(rounded(a.astype(q.dtype)), rounded(b.astype(q.dtype)), wide)

        def scores(left, right, factor):
            plain = multiply(left, right[:, shared].swapaxes(-1, -2)) * wide.type(factor)
            return np.where(unseen, wide.type(-np.inf), plain + added.astype(wide))

        return method(q, k, v[:, shared], p["scale"], scores, multiply).astype(q.dtype)

    return kernel


def row_sums(weights):
    return np.add.accumulate(weights, axis=-1, dtype=weights.dtype)[..., -1:]


def three_passes(q, k, v, scale, scores, multiply):
    """With the root of the scale on both q and k, as in ONNX's definition."""
    root = q.dtype.type(math.sqrt(scale))
    s = scores(q * root, k * root, 1)
    weights = np.exp(s - s.max(axis=-1, keepdims=True))
    return multiply(weights / row_sums(weights), v)


def _online(s, v, multiply, block):
    top = np.full_like(s[..., :1], -np.inf)
    total, out = np.zeros_like(top), np.zeros((*s.shape[:-1], v.shape[-1]), s.dtype)
    log2_e = s.dtype.type(LOG2_E)
    for start in range(0, s.shape[-1], block):
        part = s[..., start : start + block]
        new_top = np.maximum(top, part.max(axis=-1, keepdims=True))
        base = np.where(np.isneginf(new_top), s.dtype.type(0), new_top)
        factor = np.exp2((top - base) * log2_e)
        weights = np.exp2(part * log2_e - base * log2_e)
        total = total * factor + row_sums(weights)
        out = out * factor + multiply(weights, v[:, :, start : start + block])
        top = new_top
    return out / total, top + np.log(total)


def online(block):
    def method(q, k, v, scale, scores, multiply):
        return _online(scores(q * q.dtype.type(scale), k, 1), v, multiply, block)[0]

    return method


def split_keys(q, k, v, scale, scores, multiply):
    """As in decoding: each part gives a result, and the logarithm of its sum."""
    s, size = scores(q, k, scale), max(v.shape[2] // 3, 2)
    cuts = [slice(start, start + size) for start in range(0, v.shape[2], size)]
    outs, logs = zip(*(_online(s[..., c], v[:, :, c], multiply, 64) for c in cuts), strict=True)
    shares = [np.exp(each - np.maximum.reduce(logs)) for each in logs]
    stored = [out.astype(q.dtype).astype(s.dtype) for out in outs]
    parts = (
        np.where(w > 0, w * out, 0).astype(s.dtype) for w, out in zip(shares, stored, strict=True)
    )
    return sum(parts) / sum(shares)
