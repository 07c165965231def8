"""The CV18xx operators once more, an element at a time and in exact rational arithmetic."""

import math
import struct
from fractions import Fraction
from itertools import product

import numpy as np
from helpers import BF16

TINY = Fraction(1, 2**126)
FLOAT32_MAX = (2**24 - 1) * 2**104
BF16_MAX = 255 * 2**120


def number(bits):
    return struct.unpack("<f", struct.pack("<I", bits << 16))[0]


def flush(value):
    return Fraction(0) if abs(value) < TINY else Fraction(value)


def rounded(value, digits, to_integer):
    if value == 0:
        return value
    step = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length() - digits)
    while abs(value) >= step * 2**digits:
        step *= 2
    return to_integer(value / step) * step


def source(position, size, before, ins):
    """The index of the input element at a position of the padded image, or None for fill."""
    index, rest = divmod(position - before, ins + 1)
    return index if 0 <= index < size and rest == 0 else None


def windows(x, p, kh, kw, fill):
    """The output's shape, and each output's index with the values that it reads."""
    sizes = []
    for a, size, k, pads in (
        ("h", x.shape[2], kh, ("pad_top", "pad_bottom")),
        ("w", x.shape[3], kw, ("pad_left", "pad_right")),
    ):
        length = size + (size - 1) * p.get(f"ins_{a}", 0) + p.get(f"ins_last_{a}", 0)
        length += sum(p.get(pad, 0) for pad in pads)
        last_start = length - 1 - (k - 1) * p.get(f"dilation_{a}", 1)
        sizes.append(len(range(0, last_start + 1, p[f"stride_{a}"])))
    shape = (*x.shape[:2], *sizes)

    def read(n, c, i, j):
        for r, q in product(range(kh), range(kw)):
            row = i * p["stride_h"] + r * p.get("dilation_h", 1)
            column = j * p["stride_w"] + q * p.get("dilation_w", 1)
            row = source(row, x.shape[2], p.get("pad_top", 0), p.get("ins_h", 0))
            column = source(column, x.shape[3], p["pad_left"], p.get("ins_w", 0))
            yield fill if row is None or column is None else x[n, c, row, column].item()

    return shape, ((index, list(read(*index))) for index in np.ndindex(shape))


def dot_bf16(values, weights, bias, relu):
    if not all(map(math.isfinite, [*values, *weights, bias])):
        return BF16_MAX
    total = Fraction(0)
    for term in [*(flush(v) * flush(w) for v, w in zip(values, weights, strict=True)), bias]:
        total = flush(rounded(total + flush(term), 24, math.trunc))
        if abs(term) >= FLOAT32_MAX or abs(total) >= FLOAT32_MAX:
            return BF16_MAX
    total = rounded(total, 8, round)  # Python rounds ties to even
    return BF16_MAX if abs(total) > BF16_MAX else max(total, 0) if relu else total


def dot_int8(values, weights, bias, p, dtype):
    total = sum(v * w for v, w in zip(values, weights, strict=True)) + bias
    total = (total + 2**31) % 2**32 - 2**31
    total = math.floor(Fraction(total, 2 ** p["rshift"]) + Fraction(1, 2))
    limits = np.iinfo(dtype)
    return min(max(total, 0 if p.get("relu") else limits.min), limits.max)


def constant(kernel, p, is_bf16, taps):
    if kernel == "cv18xx.avg_pool" and is_bf16:
        value = number(p["avg_const_fp"])
        if not math.isfinite(value):
            return BF16_MAX if math.isinf(value) else value
        return float(np.array(float(rounded(Fraction(value) / taps, 24, round))).astype(BF16))
    if kernel == "cv18xx.avg_pool":
        return p["avg_const"]
    if is_bf16:
        return number(p["weight_const_fp"])
    return int.from_bytes([p["weight_const"] % 256], signed=p["weight_const_signed"])


def evaluate(case):
    p, x = case.params, case.inputs["x"]
    weight, bias = case.inputs.get("weight"), case.inputs.get("bias")
    is_bf16, is_max = x.dtype == BF16, case.kernel == "cv18xx.max_pool"
    kh, kw = (p["kernel_h"], p["kernel_w"]) if weight is None else weight.shape[2:]
    if is_bf16:
        fill = number(p["ins_fp"])
    else:
        fill = p["ins_val"] % 256 if x.dtype == np.uint8 else p["ins_val"] or -128 * is_max
    dtype = x.dtype if is_bf16 else np.dtype(p.get("out_dtype", x.dtype))
    shape, outputs = windows(x, p, kh, kw, fill)
    y = np.zeros(shape)
    for index, values in outputs:
        if is_max:
            finite = all(map(math.isfinite, values))
            y[index] = max(map(flush, values)) if finite else BF16_MAX
            continue
        if weight is None:
            weights = [constant(case.kernel, p, is_bf16, kh * kw)] * (kh * kw)
        else:
            weights = [w.item() for w in weight[0, index[1]].flat]
        b = 0 if bias is None else bias[index[1]].item()
        if is_bf16:
            y[index] = dot_bf16(values, weights, b, p.get("relu"))
        else:
            y[index] = dot_int8(values, weights, b, p, dtype)
    return y.astype(dtype)
