"""Draws the knobs of the CV18xx kernels."""

import math

from kfuzz.space.draw import Draw, Strategy
from kfuzz.specs.window import FOUR_PADS
from kfuzz.strategies.cv18xx_data import fill
from kfuzz.strategies.windows import BOLDNESS, draw_window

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


def _propose(draw: Draw) -> None:
    draw.boldness = draw.pick(BOLDNESS)
    long = draw.long_axis(LONG_AXES, 3)
    if long in ("kernel_h", "kernel_w") and not draw.chance(30):
        draw.set("dtype", draw.pick(("int8", "uint8")))  # a bf16 sum goes tap by tap, and is slow
    else:
        draw.any("dtype")
    draw.any("data")
    draw_window(draw, FOUR_PADS, long, counts=("channels", "batch"))
    if draw.has("has_weight"):
        draw.set("has_weight", not draw.chance(20))
    if draw.has("has_bias"):
        draw.any("has_bias")
        draw.set("relu", draw.chance(35))
    if draw["dtype"] == "bfloat16":
        _bf16_constants(draw)
    else:
        _byte_constants(draw)


def _bf16_constants(draw: Draw) -> None:
    def code() -> int:
        if draw.chance(40):
            return draw.pick(BF16_CODES)
        return draw.between(0x3D80, 0x4280) | draw.pick((0, 0x8000))  # 1/16 to 64, either sign

    draw.set("ins_fp", code() if draw.chance(40) else 0)
    if draw.has("avg_const_fp"):
        draw.set("avg_const_fp", code() if draw.chance(50) else 0x3F80)
    if draw.has("has_weight") and not draw["has_weight"]:
        draw.set("weight_const_fp", code())


def _byte_constants(draw: Draw) -> None:
    def byte(low: int, high: int) -> int:
        edges = (1, 2, 3, low, high, -1 if low else 128)
        return draw.pick(edges) if draw.chance(50) else draw.between(low, high)

    draw.set("ins_val", byte(-128, 127) if draw.chance(45) else 0)
    weight = 127
    if draw.has("avg_const"):
        weight = draw.set("avg_const", byte(0, 255))
    if draw.has("has_weight") and not draw["has_weight"]:
        all_unsigned = draw["dtype"] == "uint8" and not draw["has_bias"]
        signed = draw.set("weight_const_signed", all_unsigned or draw.chance(50))
        weight = byte(-128, 127) if signed else byte(0, 255)
        draw.set("weight_const", weight + 256 * draw.chance(5))  # only the low byte counts
    if draw.has("out_dtype"):
        draw.set("out_dtype", "uint8" if draw["relu"] and draw.chance(50) else "int8")
    if draw.has("rshift"):
        taps = draw["kernel_h"] * draw["kernel_w"]
        full = round(math.log2(max(abs(weight), 1) * math.sqrt(taps)))  # fits full-range data
        way = draw.below(20)
        if way < 3:
            draw.set("rshift", 0)
        elif way < 11:
            draw.set("rshift", draw.between(1, full))
        elif way < 19:
            draw.set("rshift", full + draw.between(0, 3))
        else:
            draw.any("rshift")


def _propose_packed(draw: Draw, *, same_pad: bool) -> None:
    _propose(draw)
    if draw.chance(20):
        draw.set("channels", draw.pick(draw.space.allowed["channels"][:32]))
    # The rows must divide evenly, and how many bands they make depends on their factors.
    stride, kernel = draw["stride_h"], draw["kernel_h"]
    rows = max(draw["height"] // stride, 1) * draw.pick((1, 1, 1, 2, 3, 4, 8))
    rows = max(rows, 1 if same_pad else -(-kernel // stride))
    draw.set("height", (rows - 1) * stride + kernel if same_pad else rows * stride)
    draw.any("unpack")
    draw.set("eu_align", 0 if draw.chance(4) else 1)


PLAIN = Strategy(_propose, fill)
SAME = Strategy(lambda draw: _propose_packed(draw, same_pad=False), fill)
SAME_PAD = Strategy(lambda draw: _propose_packed(draw, same_pad=True), fill)
