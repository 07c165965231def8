"""Draws the knobs of the Zynq kernels.

The drivers switch code paths only at large sizes: thousands of filters or channels, or rows of
131,072 values. A case reaches those cheaply by making one axis long while the others stay tiny.
"""

import math

from kfuzz.strategies.choices import USUAL_OFF_DEFAULT, amount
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
# Events on the board are rare, because the defect that each shows hides every other in a case.
EVENT_PERCENTS = {"evict": 5, "lost_interrupt": 3}
LONG_LIMITS = {
    "channels": 2**15 + 2,
    "group_channels": 2**15 + 2,
    "height": 2**16 + 2,
    "width": 2**17,
}


def _varies(proposal: Proposal, knob: str) -> bool:
    return proposal.has(knob) and len(proposal.space.allowed[knob]) > 1


def _draw_options(proposal: Proposal, *long_axes: str) -> LongAxis | None:
    proposal.set("data", proposal.pick(("lossless", "lossless", *RECIPES)))
    for flag in filter(proposal.has, ("has_bias", "split", "dtype", "out_dtype", "mode")):
        proposal.set_any(flag)
    if proposal.has("relu"):
        proposal.set("relu", proposal.chance(30))
    if proposal.has("has_bn"):
        fold = proposal.pick(("none", "scale", "batch norm"))
        proposal.set("has_scale", fold == "scale")
        proposal.set("has_bn", fold == "batch norm" and not proposal["has_scale"])
        proposal.set_any("epsilon")
        proposal.set("force_bn_fold", proposal.chance(5))
    for event, percent in EVENT_PERCENTS.items():
        if _varies(proposal, event):
            proposal.set(event, proposal.chance(percent))
    for coefficient in ("const0", "const1"):
        if _varies(proposal, coefficient) and proposal.chance(50):
            proposal.set_any(coefficient)
    return draw_long_axis(proposal, (*long_axes, "height", "width"), LONG_PERCENT, LONG_LIMITS)


def _plane(proposal: Proposal, long: LongAxis | None) -> None:
    for name in ("height", "width"):
        if long and long.knob == name:
            proposal.set(name, long.length)
        elif long or not proposal.chance(10):
            proposal.set(name, proposal.pick((1, 1, 2) if long else (1, 1, 2, 2, 3, 4, 5, 7, 8)))
        else:
            proposal.set(name, proposal.around_tile(name))


def _board(proposal: Proposal, filters: str) -> None:
    """Sometimes draw a small filter store, which splits layers at dozens of filters."""
    if len(proposal.space.allowed["filter_cap"]) == 1 or not proposal.chance(40):
        return
    block = 4 * proposal.set("column", proposal.pick((4, 2, 8)))
    facts = proposal.space.facts(proposal.point)
    min_blocks = math.ceil(facts["depth"] / (16 * block))  # the blocks that one filter needs
    proposal.set("filter_cap", block * max(min_blocks, proposal.pick((2, 3, 4, 8, 1))))
    capacity = proposal.space.facts(proposal.point)["capacity"]
    if proposal.chance(50) and facts["work"] < 2000:
        if proposal.has("groups") and proposal["groups"] > 1:
            blocks = proposal.pick((1, 1, 2, 3))  # blocks taken by one group's filters
            proposal.set(
                "groups", proposal.between(2, min(3 * capacity // (blocks * block) + 2, 40))
            )
            proposal.set(filters, (blocks - 1) * block + min(proposal[filters], block))
        else:
            proposal.set(filters, capacity * proposal.pick((1, 1, 2)) + proposal.between(-1, 2))


def _conv(proposal: Proposal) -> None:
    long = _draw_options(
        proposal, "group_channels", "group_channels", "group_filters", "groups", "kernel_h"
    )
    draw_window(proposal, TWO_PADS, long, counts=("group_channels", "group_filters"))
    if is_long(long, "groups"):
        proposal.set("groups", proposal.long_length("groups", 512))
    else:
        proposal.set("groups", proposal.pick((2, 2, 3, 4, 5)) if proposal.chance(30) else 1)
    _board(proposal, "group_filters")


def _dwconv(proposal: Proposal) -> None:
    long = _draw_options(proposal, "groups", "kernel_h")
    draw_window(proposal, TWO_PADS, long, counts=("groups",))
    proposal.set("multiplier", proposal.between(2, 3) if proposal.chance(10) else 1)


def _fc(proposal: Proposal) -> None:
    long = _draw_options(proposal, "channels", "channels", "filters")
    _plane(proposal, long)
    heavy = draw_count(proposal, "channels", long) * proposal["height"] * proposal["width"] > 1000
    draw_count(proposal, "filters", long, heavy)
    _board(proposal, "filters")


def _deconv(proposal: Proposal) -> None:
    long = _draw_options(proposal, "channels", "filters")
    _plane(proposal, long)
    # Frameworks mostly use a square kernel that is a multiple of the stride. V1 accepts no other.
    regular = bool(proposal.space.limits.rules) or proposal.chance(50)
    stride = kernel = pad = 0
    for a, size in (("h", "height"), ("w", "width")):
        if not (regular and stride):
            stride = proposal.pick((1, 2) if long else (1, 2, 2, 2, 3, 4))
            kernel = stride * proposal.pick((1, 1, 2, 2, 3)) if regular else proposal.between(1, 5)
        stride, kernel = proposal.set(f"stride_{a}", stride), proposal.set(f"kernel_{a}", kernel)
        if a == "h" or proposal.chance(30):
            pad = amount(
                proposal.draw,
                proposal.space.allowed[f"pad_{a}"],
                USUAL_OFF_DEFAULT,
                (kernel - 1, kernel, stride),
            )
        proposal.set(f"pad_{a}", min(pad, ((proposal[size] - 1) * stride + kernel - 1) // 2))
    heavy = proposal["height"] * proposal["width"] * (kernel * stride) ** 2 > 1000
    channels = draw_count(proposal, "channels", long, heavy)
    draw_count(proposal, "filters", long, heavy or channels > 8)


def _pool(proposal: Proposal) -> None:
    long = _draw_options(proposal, "channels", "kernel_h", "kernel_w")
    draw_window(proposal, TWO_PADS, long, counts=("channels",))
    if proposal.chance(4):  # global pooling, of a small or a large image
        side = proposal.pick((7, 14, 64, 128, 181)) + proposal.between(0, 2)
        for a, size in (("h", "height"), ("w", "width")):
            proposal.set(size, proposal.set(f"kernel_{a}", side))
            proposal.set(f"pad_{a}", 0)
        proposal.set("channels", proposal.between(1, 2))
    if proposal["mode"] == "max":
        for a in "hw":
            proposal.set(f"pad_{a}", min(proposal[f"pad_{a}"], proposal[f"kernel_{a}"] - 1))


def _image(proposal: Proposal) -> None:
    long = _draw_options(proposal, "channels")
    _plane(proposal, long)
    draw_count(proposal, "channels", long)


def _parts(proposal: Proposal) -> None:
    long = _draw_options(proposal, PARTS[0])
    _plane(proposal, long)
    parts = proposal.set(
        "parts", proposal.between(1, MAX_PARTS) if proposal.chance(15) else proposal.between(2, 4)
    )
    for name in PARTS[:parts]:
        draw_count(proposal, name, long)


CONV = Proposals(_conv)
DWCONV = Proposals(_dwconv)
FC = Proposals(_fc)
DECONV = Proposals(_deconv)
POOL = Proposals(_pool)
IMAGE = Proposals(_image)
PARTED = Proposals(_parts)
