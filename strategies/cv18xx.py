"""Draws the knobs of the CV18xx convolutions and pools."""

import math
from functools import partial

from kfuzz.strategies.images import FOUR_PADS, draw_long_axis, draw_window, is_long
from kfuzz.strategies.proposal import Proposal, Proposals

LONG_AXES = (*("channels", "height", "width") * 2, "kernel_h", "kernel_w", "batch", "out_channels")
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


def _propose(proposal: Proposal) -> None:
    long = draw_long_axis(proposal, LONG_AXES, 3)
    if is_long(long, "kernel_h", "kernel_w") and not proposal.chance(30):
        # bf16 is summed tap by tap, which is slow.
        proposal.set("dtype", proposal.pick(("int8", "uint8")))
    else:
        proposal.set_any("dtype")
    proposal.set_any("data")
    draw_window(proposal, FOUR_PADS, long, counts=("channels", "out_channels", "batch"))
    if proposal.has("has_weight"):
        proposal.set("has_weight", not proposal.chance(20))
    if proposal.has("has_bias"):
        proposal.set_any("has_bias")
        proposal.set("relu", proposal.chance(35))
    if proposal.has("left_shifts"):
        proposal.set("left_shifts", proposal.chance(35))
    if proposal["dtype"] == "bfloat16":
        _bf16_constants(proposal)
    elif proposal.has("ins_val"):
        _byte_constants(proposal)


def draw_bf16(proposal: Proposal) -> int:
    """Draw the bits of a special value, or of one from 1/16 to 64 with either sign."""
    if proposal.chance(40):
        return proposal.pick(BF16_CODES)
    return proposal.between(0x3D80, 0x4280) | proposal.pick((0, 0x8000))


def draw_integer(proposal: Proposal, low: int, high: int) -> int:
    edges = (1, 2, 3, low, high, -1 if low else (high + 1) // 2)
    return proposal.pick(edges) if proposal.chance(50) else proposal.between(low, high)


def draw_rshift(proposal: Proposal, full: int) -> int:
    """Draw a shift. `full` is the one that suits data which uses the whole range of its type."""
    way = proposal.below(20)
    if way < 3:
        return 0
    if way < 11:
        return proposal.between(1, full)
    if way < 19:
        return full + proposal.between(0, 3)
    return int(proposal.pick([n for n in proposal.space.allowed["rshift"] if n >= 0] or [0]))


def _bf16_constants(proposal: Proposal) -> None:
    code = partial(draw_bf16, proposal)
    proposal.set("ins_fp", code() if proposal.chance(40) else 0)
    if proposal.has("avg_const_fp"):
        proposal.set("avg_const_fp", code() if proposal.chance(50) else 0x3F80)
    if proposal.has("has_weight") and not proposal["has_weight"]:
        proposal.set("weight_const_fp", code())


def _byte_constants(proposal: Proposal) -> None:
    byte = partial(draw_integer, proposal)
    proposal.set("ins_val", byte(-128, 127) if proposal.chance(45) else 0)
    weight = 127
    if proposal.has("avg_const"):
        weight = proposal.set("avg_const", byte(0, 255))
    if proposal.has("has_weight") and not proposal["has_weight"]:
        all_unsigned = proposal["dtype"] == "uint8" and not proposal["has_bias"]
        signed = proposal.set("weight_const_signed", all_unsigned or proposal.chance(50))
        weight = byte(-128, 127) if signed else byte(0, 255)
        high_byte = 256 if proposal.chance(5) else 0  # the kernel must ignore the high byte
        proposal.set("weight_const", weight + high_byte)
    if proposal.has("out_dtype"):
        proposal.set("out_dtype", "uint8" if proposal["relu"] and proposal.chance(50) else "int8")
    if proposal.has("rshift"):
        taps = proposal["kernel_h"] * proposal["kernel_w"]
        terms = taps * proposal["channels"] if proposal.has("out_channels") else taps
        full = round(math.log2(max(abs(weight), 1) * math.sqrt(terms)))
        proposal.set("rshift", draw_rshift(proposal, full))


def _propose_packed(proposal: Proposal, *, same_pad: bool) -> None:
    _propose(proposal)
    if proposal.chance(20):
        proposal.set("channels", proposal.pick(proposal.space.allowed["channels"][:32]))
    # The height must be a whole number of strides. The factors of that number decide how many bands
    # the image is packed into.
    stride, kernel = proposal["stride_h"], proposal["kernel_h"]
    rows = max(proposal["height"] // stride, 1) * proposal.pick((1, 1, 1, 2, 3, 4, 8))
    rows = max(rows, 1 if same_pad else math.ceil(kernel / stride))
    proposal.set("height", (rows - 1) * stride + kernel if same_pad else rows * stride)
    proposal.set_any("unpack")
    proposal.set("eu_align", 0 if proposal.chance(4) else 1)


PLAIN = Proposals(_propose)
SAME = Proposals(partial(_propose_packed, same_pad=False))
SAME_PAD = Proposals(partial(_propose_packed, same_pad=True))
