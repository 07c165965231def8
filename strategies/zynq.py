"""Draws the knobs of the Zynq kernels.

The drivers change their ways only at large sizes: thousands of filters or channels, or rows of
131,072 values. A case gets there cheaply by making one axis long while the others stay tiny.
"""

import math

from kfuzz.strategies.choices import USUAL_BOLDNESS, amount
from kfuzz.strategies.images import (
    TWO_PADS,
    LongAxis,
    draw_count,
    draw_long_axis,
    draw_window,
    is_long,
)
from kfuzz.strategies.proposal import Proposal, Proposals

MAX_PARTS = 12  # of a concat or a split
PARTS = tuple(f"part{i}" for i in range(MAX_PARTS))
RECIPES = ("lossless", "uniform", "position", "onehot", "positive", "sparse", "zeros", "extremes")
LONG_PERCENT = 8
LONG_LIMITS = {
    "channels": 2**15 + 2,
    "group_channels": 2**15 + 2,
    "height": 2**16 + 2,
    "width": 2**17,
}


def _draw_options(case: Proposal, *long_axes: str) -> LongAxis | None:
    case.set("data", case.pick(("lossless", "lossless", *RECIPES)))
    for flag in filter(case.has, ("has_bias", "split", "dtype", "out_dtype", "mode")):
        case.set_any(flag)
    if case.has("relu"):
        case.set("relu", case.chance(30))
    if case.has("has_bn"):
        fold = case.pick(("none", "scale", "batch norm"))
        case.set("has_scale", fold == "scale")
        case.set("has_bn", fold == "batch norm" and not case["has_scale"])
        case.set_any("epsilon")
        case.set("force_bn_fold", case.chance(5))
    return draw_long_axis(case, (*long_axes, "height", "width"), LONG_PERCENT, LONG_LIMITS)


def _plane(case: Proposal, long: LongAxis | None) -> None:
    for name in ("height", "width"):
        if long and long.knob == name:
            case.set(name, long.length)
        elif long or not case.chance(10):
            case.set(name, case.pick((1, 1, 2) if long else (1, 1, 2, 2, 3, 4, 5, 7, 8)))
        else:
            case.set(name, case.around_tile(name))


def _board(case: Proposal, filters: str) -> None:
    """A small board splits at a few dozen filters, where the real one takes thousands."""
    if len(case.space.allowed["filter_cap"]) == 1 or not case.chance(40):
        return
    block = 4 * case.set("column", case.pick((4, 2, 8)))
    facts = case.space.facts(case.point)
    least = math.ceil(facts["depth"] / (16 * block))  # blocks, below which not one filter fits
    case.set("filter_cap", block * max(least, case.pick((2, 3, 4, 8, 1))))
    capacity = case.space.facts(case.point)["capacity"]
    if case.chance(50) and facts["work"] < 2000:
        if case.has("groups") and case["groups"] > 1:
            blocks = case.pick((1, 1, 2, 3))  # that one group's filters take
            case.set("groups", case.between(2, min(3 * capacity // (blocks * block) + 2, 40)))
            case.set(filters, (blocks - 1) * block + min(case[filters], block))
        else:
            case.set(filters, capacity * case.pick((1, 1, 2)) + case.between(-1, 2))


def _conv(case: Proposal) -> None:
    long = _draw_options(
        case, "group_channels", "group_channels", "group_filters", "groups", "kernel_h"
    )
    draw_window(case, TWO_PADS, long, counts=("group_channels", "group_filters"))
    if is_long(long, "groups"):
        case.set("groups", case.long_length("groups", 512))
    else:
        case.set("groups", case.pick((2, 2, 3, 4, 5)) if case.chance(30) else 1)
    _board(case, "group_filters")


def _dwconv(case: Proposal) -> None:
    long = _draw_options(case, "groups", "kernel_h")
    draw_window(case, TWO_PADS, long, counts=("groups",))
    case.set("multiplier", case.between(2, 3) if case.chance(10) else 1)


def _fc(case: Proposal) -> None:
    long = _draw_options(case, "channels", "channels", "filters")
    _plane(case, long)
    heavy = draw_count(case, "channels", long) * case["height"] * case["width"] > 1000
    draw_count(case, "filters", long, heavy)
    _board(case, "filters")


def _deconv(case: Proposal) -> None:
    long = _draw_options(case, "channels", "filters")
    _plane(case, long)
    # Frameworks mostly use a square kernel that is a multiple of the stride, and V1 takes no other.
    regular = bool(case.space.limits.rules) or case.chance(50)
    stride = kernel = pad = 0
    for a, size in (("h", "height"), ("w", "width")):
        if not (regular and stride):
            stride = case.pick((1, 2) if long else (1, 2, 2, 2, 3, 4))
            kernel = stride * case.pick((1, 1, 2, 2, 3)) if regular else case.between(1, 5)
        stride, kernel = case.set(f"stride_{a}", stride), case.set(f"kernel_{a}", kernel)
        if a == "h" or case.chance(30):
            pad = amount(
                case.draw,
                case.space.allowed[f"pad_{a}"],
                USUAL_BOLDNESS,
                (kernel - 1, kernel, stride),
            )
        case.set(f"pad_{a}", min(pad, ((case[size] - 1) * stride + kernel - 1) // 2))
    heavy = case["height"] * case["width"] * (kernel * stride) ** 2 > 1000
    channels = draw_count(case, "channels", long, heavy)
    draw_count(case, "filters", long, heavy or channels > 8)


def _pool(case: Proposal) -> None:
    long = _draw_options(case, "channels", "kernel_h", "kernel_w")
    draw_window(case, TWO_PADS, long, counts=("channels",))
    if case.chance(4):  # global pooling, of a small or a large image
        side = case.pick((7, 14, 64, 128, 181)) + case.between(0, 2)
        for a, size in (("h", "height"), ("w", "width")):
            case.set(size, case.set(f"kernel_{a}", side))
            case.set(f"pad_{a}", 0)
        case.set("channels", case.between(1, 2))
    if case["mode"] == "max":
        for a in "hw":
            case.set(f"pad_{a}", min(case[f"pad_{a}"], case[f"kernel_{a}"] - 1))


def _image(case: Proposal) -> None:
    long = _draw_options(case, "channels")
    _plane(case, long)
    draw_count(case, "channels", long)


def _parts(case: Proposal) -> None:
    long = _draw_options(case, PARTS[0])
    _plane(case, long)
    parts = case.set("parts", case.between(1, MAX_PARTS) if case.chance(15) else case.between(2, 4))
    for name in PARTS[:parts]:
        draw_count(case, name, long)


CONV = Proposals(_conv)
DWCONV = Proposals(_dwconv)
FC = Proposals(_fc)
DECONV = Proposals(_deconv)
POOL = Proposals(_pool)
IMAGE = Proposals(_image)
PARTED = Proposals(_parts)
