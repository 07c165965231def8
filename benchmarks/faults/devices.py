"""Planted bugs of the CV18xx and Zynq kernels, grouped by the kinds seen in public reports."""

from functools import partial

import numpy as np

from faults.arithmetic import (
    StaleBias,
    adding,
    pairs_saturate,
    shifting,
    signed_saturation,
    summing,
    ties_away,
)
from faults.planted import Planted as P
from faults.planted import last_column, last_row, only, reading, tail, unwritten, using, zeroed
from kfuzz.operators.cv18xx.bins import BF16, BYTE

PLAIN = "dilation_h * dilation_w == 1 and ins_h + ins_w == 0"
THREE = "kernel_h == kernel_w == 3"
FLIP = reading("weight", lambda w: w[:, :, ::-1, ::-1])
NO_FILL = using(ins_val="0", ins_fp="0")
MAX_POOL = partial(P, kernel="cv18xx.max_pool")
CONV = partial(P, kernel="zynq.conv")
POOL = partial(P, kernel="zynq.pool")

# fmt: off
BUGS = (
    P("pads taken as equal", "padding", "pad_top != pad_bottom", using(pad_top="pad_bottom")),
    P("pad clamped to the kernel", "padding", "pad_left >= span_w", using(pad_left="span_w - 1")),
    P("three-bit pad", "padding", "pad_top > 7", using(pad_top="pad_top % 8")),
    P("right pad alone skipped", "padding", "pad_right > 0 and pad_left == 0 and stride_w == 2", only(last_column, unwritten)),
    P("one dilation", "axis mix-up", "dilation_h != dilation_w", using(dilation_w="dilation_h")),
    P("ins_last swapped", "axis mix-up", "ins_last_h != ins_last_w", only(last_row, using(ins_last_h="ins_last_w"))),
    P("weights transposed", "axis mix-up", "has_weight and kernel_h == kernel_w > 3", reading("weight", lambda w: w.swapaxes(2, 3))),
    P("phase ignores the pad", "insertion phase", "ins_w > 0 and stride_w > 1 and pad_left % (ins_w + 1) != 0", using(pad_left="up(pad_left, ins_w + 1)")),
    P("stride cancels insertion", "insertion phase", "stride_h == ins_h + 1 > 1 and kernel_h > 1", using(stride_h="1", ins_h="0")),
    P("trailing gap capped", "insertion phase", "ins_last_w > ins_w > 0", using(ins_last_w="ins_w")),
    P("dilation meets insertion", "insertion phase", "gcd(dilation_h, ins_h + 1) > 1 and kernel_h > 1 and pad_top % 2 == 1", using(pad_top="pad_top - 1")),
    P("empty row loses its bias", "empty window", "has_bias and pad_bottom >= span_h", only(last_row, reading("bias", zeroed(...)))),
    P("dilation clamped to the image", "empty window", "dilation_w > width > 1 and kernel_w > 1", using(dilation_w="width")),
    P("fill read as signed", "fill value", "dtype == 'uint8' and ins_val < 0", using(ins_val="0")),
    P("gaps are not filled", "fill value", "fill != 0 and pad_top + pad_bottom + pad_left + pad_right == 0", NO_FILL),
    P("lowest fill means none", "fill value", "ins_val == -128", NO_FILL),
    P("one column ignores the stride", "degenerate extent", "width == 1 and stride_w > 1 and out_w > 1", using(stride_w="1")),
    P("kernel covers the image", "degenerate extent", "kernel_h == height > 1 and kernel_w == width > 1 and out_h * out_w > 1", only(last_column, unwritten)),
    P("one output row", "degenerate extent", "out_h == 1 and stride_h > 1 and pad_top > 0 and out_w > 1", using(pad_top="0", pad_bottom="pad_top + pad_bottom")),
    P("3x3 path ignores dilation", "dispatch", f"{THREE} and stride_h == stride_w == 1 and ins_h + ins_w == 0", using(dilation_h="1", dilation_w="1")),
    P("3x3 stride-2 path pads both sides", "dispatch", f"{THREE} and stride_h == stride_w == 2 and {PLAIN} and pad_top == pad_left == 0 and pad_bottom == pad_right == 1", using(pad_top="1", pad_left="1")),
    P("1x1 path ignores one stride", "dispatch", f"taps == 1 and stride_h == 1 and {PLAIN} and pad_top + pad_left == 0", using(stride_w="1")),
    P("5x5 path drops relu", "dispatch", f"kernel_h == kernel_w == 5 and {PLAIN} and dtype == 'int8' and out_dtype == 'int8'", using(relu="0")),
    P("3x3 same path drops the fill", "dispatch", f"{THREE} and {PLAIN} and stride_h * stride_w == 1 and pad_top == pad_bottom == pad_left == pad_right == 1 and dtype == 'uint8'", NO_FILL),
    P("lone channel past a tile", "channel tail", "channels > 32 and channels % 32 == 1", only(tail(1, 32), unwritten)),
    P("third tile reuses the bias", "channel tail", "has_bias and channels > 64", reading("bias", lambda b: b[np.arange(len(b)) % 64])),
    P("full tiles only", "channel tail", "has_weight and channels == 32 and stride_w > 1", only(lambda y, p: np.s_[:, -1], FLIP)),
    P("width tail at stride 2", "channel tail", "out_w > 16 and out_w % 16 == 1 and stride_w == 2", only(tail(3, 16), unwritten)),
    P("third image", "batch", "batch > 2", reading("x", lambda x: x[np.arange(len(x)) % 2])),
    P("batch pitch counts whole tiles", "batch", "batch > 1 and channels > 32 and channels % 32 != 0", only(lambda y, p: np.s_[1:], unwritten)),
    P("16-bit accumulator", "accumulator", BYTE, summing(lambda t, b: t.sum(axis=0).astype(np.int16) + b)),
    P("pairs saturate", "accumulator", "dtype == 'uint8' and has_weight", summing(pairs_saturate)),
    P("24-bit accumulator", "accumulator", f"{BYTE} and taps > 128", summing(lambda t, b: (t.sum(axis=0) + b + 2**23) % 2**24 - 2**23)),
    P("ties to even", "rounding", BYTE, shifting(lambda s, n: np.rint(s / 2**n))),
    P("negative ties away, at long shifts", "rounding", "rshift > 9", shifting(lambda s, n: np.sign(s) * ((abs(s) + 2 ** (n - 1)) >> n))),
    P("rounds twice", "rounding", "rshift > 8", shifting(lambda s, n: (((s + 128) >> 8) + 2 ** (n - 9)) >> (n - 8))),
    P("bf16 sums round to nearest", "rounding", BF16, adding(add=np.add)),
    P("bf16 ties away", "rounding", BF16, adding(narrow=ties_away)),
    P("four-bit shift", "requantisation", "rshift > 15", using(rshift="rshift % 16")),
    P("shift of 0 rounds up", "requantisation", f"{BYTE} and rshift == 0 and has_bias and not has_weight", shifting(lambda s, n: s + 1)),
    P("unsigned constant read as signed", "requantisation", "weight_const > 127", using(weight_const_signed="1")),
    P("symmetric clamp", "epilogue", f"{BYTE} and not relu", lambda case, run, y: np.maximum(y, -127)),
    P("bias loses its low half", "epilogue", f"{BF16} and has_bias", reading("bias", lambda b: (b.view(np.uint32) >> 16 << 16).view(np.float32))),
    P("bias added first", "epilogue", f"{BF16} and has_bias", adding(order=lambda t: [t[-1], *t[:-1]])),
    P("lowest bias wraps", "epilogue", f"{BYTE} and has_bias", reading("bias", lambda b: np.where(b == -32768, 32767, b))),
    P("subnormal weights count", "float special", BF16, adding(flush_weights=False)),
    P("overflow can be undone", "float special", BF16, adding(overflow_sticks=False)),
    P("saturation keeps the sign", "float special", BF16, adding(narrow=signed_saturation)),
    P("odd planes are misaligned", "alignment", f"{BF16} and batch > 1 and height * width > 8 and height * width % 8 == 1", reading("x", zeroed(np.s_[1:, :, -1, -1]))),
    P("scratch row too short", "alignment", "extent_w > 256", only(last_column, unwritten)),
    P("stale bias", "stale state", "True", StaleBias()),
    MAX_POOL("maximum starts at 0", "fill value", "dtype == 'int8'", lambda case, run, y: np.maximum(y, 0)),
    MAX_POOL("maximum starts at -127", "fill value", "dtype == 'int8' and pad_top + pad_bottom + pad_left + pad_right == 0 and taps > 3", lambda case, run, y: np.maximum(y, -127)),
    MAX_POOL("-Inf loses", "float special", f"{BF16} and taps > 1", reading("x", lambda x: np.where(x == -np.inf, -1e38, x))),
    MAX_POOL("2x2 path on an odd width", "dispatch", "kernel_h == kernel_w == stride_h == stride_w == 2 and extent_w % 2 == 1 and pad_left > 0", using(pad_left="0")),
    CONV("last of a long filter dropped", "accumulator", "depth > 2048", reading("weight", zeroed(np.s_[:, -1, -1, -1]))),
    CONV("filter past a block", "channel tail", "filters > 32 and filters % 32 == 1", only(tail(1, 32), unwritten)),
    CONV("groups share a scale", "requantisation", "groups > 2 and has_scale", reading("scale", lambda s: np.minimum(s, s[-1]))),
    CONV("row padding is read", "alignment", "width * channels % 16 == 15 and pad_w > 0 and height > 1", only(last_column, using(pad_w="pad_w - 1"))),
    CONV("results are truncated", "rounding", "not relu", lambda case, run, y: (y.view(np.uint16) & 0xFFFE).view(np.float16)),
    CONV("1x1 path drops the pad", "dispatch", "taps == 1 and stride_h == stride_w == 2", using(pad_h="0")),
    POOL("padding wins", "fill value", "mode == 'max' and pad_w > 0", only(last_column, lambda case, run, y: np.maximum(y, 0))),
    POOL("square divisor", "divisor", "mode == 'avg' and kernel_h == kernel_w + 1", lambda case, run, y: y * case.params["kernel_w"] / case.params["kernel_h"]),
    POOL("corner divisor", "divisor", "mode == 'avg' and pad_h > 0 and pad_w > pad_h and stride_h > kernel_h", only(last_row, lambda case, run, y: y * 2)),
)
# fmt: on

# Unrelated bugs for one target, to see whether a run tells them apart.
FIVE = (
    "one dilation",
    "third image",
    "ties to even",
    "lone channel past a tile",
    "bias loses its low half",
)
