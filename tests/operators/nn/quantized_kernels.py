"""A correct fully connected layer in every format, written from docs/reference/formats.md alone.

It uses Python's integers and fractions, and floats that round at every step.
"""

import math
from fractions import Fraction

import ml_dtypes
import numpy as np

F32 = np.float32
HALF = Fraction(1, 2)
WHOLE = {
    "single": lambda q: math.floor(q + HALF),
    "half-even": round,
    "half-away": lambda q: math.floor(abs(q) + HALF) * (1 if q > 0 else -1),
    "floor": math.floor,
    "toward-zero": math.trunc,
}


def layer(
    rounding="double",
    bits=None,
    saturates=False,
    short=True,
    way="weights",
    inner=F32,
    overflow="saturate",
    wide_bits=64,
):
    """`way` is where scales are applied: to the "weights", to each block's "sums", or "apart"."""

    @np.errstate(all="ignore")
    def kernel(x, weight, **p):
        if x.dtype.kind in "iu":
            return in_integers(x, weight, p, rounding, (bits, wide_bits), saturates, short)
        return in_floats(x, weight, p, way, inner, overflow)

    return kernel


def of_filter(p, name, index):
    return p[name][index % len(p[name])].item()


def in_integers(x, weight, p, rounding, widths, saturates, short):
    out = {"same": x.dtype.name}.get(p.get("out_dtype", "same"), p.get("out_dtype"))
    is_wide = x.dtype == np.int16 and ("bias" not in p or p["bias"].dtype == np.int64)
    half = 2 ** ((widths[0] or (widths[1] if is_wide else 32)) - 1)
    left = (x.astype(int) - p["input_zero_point"]).tolist()
    right = (weight.astype(int) - p.get("weight_zero_point", 0)).tolist()
    y = np.empty((len(x), len(weight)), out)
    for row, column in np.ndindex(y.shape):
        total = of_filter(p, "bias", column) if "bias" in p else 0
        total <<= of_filter(p, "bias_shift", column) if "bias_shift" in p else 0
        for a, b in zip(left[row], right[column], strict=True):
            total += a * b
            total = (
                min(max(total, -half), half - 1)
                if saturates
                else (total + half) % (2 * half) - half
            )
        if out != "int32":
            total = scaled(total, p, column, rounding, is_wide, short) + p["output_zero_point"]
            total = min(max(total, p["act_min"]), p["act_max"])
        y[row, column] = total
    return y


def scaled(total, p, column, rounding, is_wide, short):
    if "right_shift" in p:
        exact = Fraction(total, 2 ** of_filter(p, "right_shift", column))
        return WHOLE.get(rounding, WHOLE["single"])(exact)
    if "output_scale" in p:
        scale = (
            p["input_scale"][0] * F32(of_filter(p, "weight_scale", column)) / p["output_scale"][0]
        )
        return WHOLE.get(rounding, round)(Fraction(float(F32(total) * scale)))
    multiplier, shift = of_filter(p, "multiplier", column), of_filter(p, "shift", column)
    if is_wide and short:
        multiplier = min((multiplier + 2**15) >> 16, 2**15 - 1) << 16
    if rounding == "double" and not is_wide:
        upper = WHOLE["single"](Fraction((total << max(shift, 0)) * multiplier, 2**31))
        return WHOLE["half-away"](Fraction(upper, 2 ** max(-shift, 0)))
    return WHOLE.get(rounding, WHOLE["single"])(Fraction(total * multiplier, 2 ** (31 - shift)))


def dot(a, b, inner):
    products = (a[:, None].astype(float) * b[None].astype(float)).astype(F32).astype(inner)
    return np.add.accumulate(products, axis=2, dtype=inner)[..., -1]


def in_floats(x, weight, p, way, inner, overflow):
    name = p.get("out_dtype", "same")
    out = x.dtype if name == "same" else np.dtype(getattr(ml_dtypes, name, name))
    if inner is None:  # the narrowest that the default setting admits
        inner = max(x.dtype, out, key=lambda each: each.itemsize)
        inner = np.float16 if inner.itemsize == 1 else inner
    total = by_block(x, weight, p, way, inner) if "block_scale" in p else dot(x, weight, inner)
    if "weight_scale" in p:
        total = (total.astype(F32) * (p["input_scale"] * p["weight_scale"])).astype(inner)
    if "bias" in p:
        total = (total.astype(F32) + p["bias"].astype(F32)).astype(inner)
    total = total.astype(F32)
    if p.get("activation", "none") != "none":
        total = total.clip(0, 6 if p["activation"] == "relu6" else np.inf)
    if out.itemsize == 1 and overflow == "saturate":
        largest = float(ml_dtypes.finfo(out).max)
        total = total.clip(-largest, largest)
    return total.astype(out)


def by_block(x, weight, p, way, inner):
    size, total = p["block_size"], np.zeros((len(x), len(weight)), inner)
    is_mxint8 = weight.dtype == np.int8 and p["block_scale"].dtype == ml_dtypes.float8_e8m0fnu
    for block, start in enumerate(range(0, x.shape[1], size)):
        left, codes = (each[:, start : start + size].astype(F32) for each in (x, weight))
        scale = p["block_scale"][:, block].astype(F32) / (64 if is_mxint8 else 1)
        zero = p["block_zero_point"][:, block].astype(F32) if "block_zero_point" in p else 0 * scale
        if "input_block_scale" in p:
            left = left * p["input_block_scale"][:, block, None].astype(F32)
        if way == "weights":
            real = (codes - zero[:, None]) * scale[:, None]
            part = dot(left, real.astype(x.dtype if x.itemsize > 1 else F32), inner)
        elif way == "sums":
            part = dot(left, codes - zero[:, None], inner).astype(F32) * scale
        else:
            ones = np.ones((1, left.shape[1]))
            part = (dot(left, codes, inner).astype(F32) * scale).astype(inner).astype(F32)
            if zero.any():
                part = part - dot(left, ones, inner).astype(F32) * (zero * scale)
        total = (total.astype(F32) + part.astype(inner).astype(F32)).astype(inner)
    return total


def unpacking(kernel, first_shift, by_rows=False):
    """For a target that declares its packing. `first_shift` is 0 for the low nibble first."""

    def unpacked(x, weight, weight_shape, **p):
        filters, channels = weight_shape
        data = weight.ravel()
        nibbles = np.stack([data >> first_shift & 15, data >> 4 - first_shift & 15], 1).ravel()
        row = channels + channels % 2 * by_rows
        codes = np.resize(nibbles, (filters, row))[:, :channels].astype(np.int8)
        return kernel(x, np.where(codes > 7, codes - 16, codes), **p)

    return unpacked
