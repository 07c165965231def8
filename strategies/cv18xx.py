"""Draws the knobs of the CV18xx kernels."""

import math
from functools import partial

from kfuzz.strategies.images import FOUR_PADS, draw_long_axis, draw_window, is_long
from kfuzz.strategies.proposal import Proposal, Proposals

LONG_AXES = (*("channels", "height", "width") * 2, "kernel_h", "kernel_w", "batch")
# 1, -1, 2, 0.5, -0, the largest of each sign, a subnormal, both infinities and NaN.
BF16_CODES = (
    0x3F80,
    0xBF80,
    0x4000,
    0x3F00,
    0x8000,
    0x7F7F,
    0xFF7F,
    0x0040,
    0x7F80,
    0xFF80,
    0x7FC0,
)


def _propose(case: Proposal) -> None:
    long = draw_long_axis(case, LONG_AXES, 3)
    if is_long(long, "kernel_h", "kernel_w") and not case.chance(30):
        case.set("dtype", case.pick(("int8", "uint8")))  # a bf16 sum goes tap by tap, and is slow
    else:
        case.set_any("dtype")
    case.set_any("data")
    draw_window(case, FOUR_PADS, long, counts=("channels", "batch"))
    if case.has("has_weight"):
        case.set("has_weight", not case.chance(20))
    if case.has("has_bias"):
        case.set_any("has_bias")
        case.set("relu", case.chance(35))
    if case["dtype"] == "bfloat16":
        _bf16_constants(case)
    else:
        _byte_constants(case)


def _bf16_constants(case: Proposal) -> None:
    def code() -> int:
        if case.chance(40):
            return case.pick(BF16_CODES)
        return case.between(0x3D80, 0x4280) | case.pick((0, 0x8000))  # 1/16 to 64, either sign

    case.set("ins_fp", code() if case.chance(40) else 0)
    if case.has("avg_const_fp"):
        case.set("avg_const_fp", code() if case.chance(50) else 0x3F80)
    if case.has("has_weight") and not case["has_weight"]:
        case.set("weight_const_fp", code())


def _byte_constants(case: Proposal) -> None:
    def byte(low: int, high: int) -> int:
        edges = (1, 2, 3, low, high, -1 if low else 128)
        return case.pick(edges) if case.chance(50) else case.between(low, high)

    case.set("ins_val", byte(-128, 127) if case.chance(45) else 0)
    weight = 127
    if case.has("avg_const"):
        weight = case.set("avg_const", byte(0, 255))
    if case.has("has_weight") and not case["has_weight"]:
        all_unsigned = case["dtype"] == "uint8" and not case["has_bias"]
        signed = case.set("weight_const_signed", all_unsigned or case.chance(50))
        weight = byte(-128, 127) if signed else byte(0, 255)
        high_byte = 256 if case.chance(5) else 0  # which must have no effect
        case.set("weight_const", weight + high_byte)
    if case.has("out_dtype"):
        case.set("out_dtype", "uint8" if case["relu"] and case.chance(50) else "int8")
    if case.has("rshift"):
        taps = case["kernel_h"] * case["kernel_w"]
        full = round(math.log2(max(abs(weight), 1) * math.sqrt(taps)))  # fits full-range data
        way = case.below(20)
        if way < 3:
            case.set("rshift", 0)
        elif way < 11:
            case.set("rshift", case.between(1, full))
        elif way < 19:
            case.set("rshift", full + case.between(0, 3))
        else:
            case.set_any("rshift")


def _propose_packed(case: Proposal, *, same_pad: bool) -> None:
    _propose(case)
    if case.chance(20):
        case.set("channels", case.pick(case.space.allowed["channels"][:32]))
    # The rows must divide evenly, and how many bands they make depends on their factors.
    stride, kernel = case["stride_h"], case["kernel_h"]
    rows = max(case["height"] // stride, 1) * case.pick((1, 1, 1, 2, 3, 4, 8))
    rows = max(rows, 1 if same_pad else math.ceil(kernel / stride))
    case.set("height", (rows - 1) * stride + kernel if same_pad else rows * stride)
    case.set_any("unpack")
    case.set("eu_align", 0 if case.chance(4) else 1)


PLAIN = Proposals(_propose)
SAME = Proposals(partial(_propose_packed, same_pad=False))
SAME_PAD = Proposals(partial(_propose_packed, same_pad=True))
