"""Draws the knobs of the Zynq kernels.

The drivers change their ways only at large sizes: thousands of filters or channels, or rows of
131,072 values. A case gets there cheaply by making one axis long while the others stay tiny.
"""

from functools import partial

from kfuzz.space.draw import Draw, Strategy
from kfuzz.specs import zynq as specs
from kfuzz.specs.window import TWO_PADS
from kfuzz.specs.zynq import MAX_PARTS, PARTS
from kfuzz.strategies.windows import BOLDNESS, draw_count, draw_window
from kfuzz.strategies.zynq_data import fill

MOST_WORK = 2**21  # enough for 33 filters of 32,768 weights
LONG_PERCENT = 8
LONGEST = {"channels": 2**15 + 2, "group_channels": 2**15 + 2, "height": 2**16 + 2, "width": 2**17}


def _begin(draw: Draw, *long_axes: str) -> str | None:
    draw.boldness = draw.pick(BOLDNESS)
    draw.longest = LONGEST
    draw.set("data", draw.pick(("lossless", "lossless", *specs.RECIPES)))
    for flag in filter(draw.has, ("has_bias", "split", "dtype", "out_dtype", "mode")):
        draw.any(flag)
    if draw.has("relu"):
        draw.set("relu", draw.chance(30))
    if draw.has("has_bn"):
        fold = draw.pick(("none", "scale", "batch norm"))
        draw.set("has_scale", fold == "scale")
        draw.set("has_bn", fold == "batch norm" and not draw["has_scale"])
        draw.any("epsilon")
        draw.set("force_bn_fold", draw.chance(5))
    return draw.long_axis((*long_axes, "height", "width"), LONG_PERCENT)


def _plane(draw: Draw, long: str | None) -> None:
    for name in ("height", "width"):
        if long == name:
            draw.set(name, draw.long(name))
        elif long or not draw.chance(10):
            draw.set(name, draw.pick((1, 1, 2) if long else (1, 1, 2, 2, 3, 4, 5, 7, 8)))
        else:
            draw.set(name, draw.around_tile(name))


def _board(draw: Draw, filters: str) -> None:
    """A small board splits at a few dozen filters, where the real one takes thousands."""
    if len(draw.space.allowed["filter_cap"]) == 1 or not draw.chance(40):
        return
    block = 4 * draw.set("column", draw.pick((4, 2, 8)))
    facts = draw.space.facts(draw.point)
    least = -(-facts["depth"] // (16 * block))  # blocks, below which not one filter fits
    draw.set("filter_cap", block * max(least, draw.pick((2, 3, 4, 8, 1))))
    capacity = draw.space.facts(draw.point)["capacity"]
    if draw.chance(50) and facts["work"] < 2000:
        if draw.has("groups") and draw["groups"] > 1:
            blocks = draw.pick((1, 1, 2, 3))  # that one group's filters take
            draw.set("groups", draw.between(2, min(3 * capacity // (blocks * block) + 2, 40)))
            draw.set(filters, (blocks - 1) * block + min(draw[filters], block))
        else:
            draw.set(filters, capacity * draw.pick((1, 1, 2)) + draw.between(-1, 2))


def _conv(draw: Draw) -> None:
    long = _begin(draw, "group_channels", "group_channels", "group_filters", "groups", "kernel_h")
    draw_window(draw, TWO_PADS, long, counts=("group_channels", "group_filters"))
    if long == "groups":
        draw.set("groups", draw.long("groups", 512))
    else:
        draw.set("groups", draw.pick((2, 2, 3, 4, 5)) if draw.chance(30) else 1)
    _board(draw, "group_filters")


def _dwconv(draw: Draw) -> None:
    long = _begin(draw, "groups", "kernel_h")
    draw_window(draw, TWO_PADS, long, counts=("groups",))
    draw.set("multiplier", draw.between(2, 3) if draw.chance(10) else 1)


def _fc(draw: Draw) -> None:
    long = _begin(draw, "channels", "channels", "filters")
    _plane(draw, long)
    heavy = draw_count(draw, "channels", long) * draw["height"] * draw["width"] > 1000
    draw_count(draw, "filters", long, heavy)
    _board(draw, "filters")


def _deconv(draw: Draw) -> None:
    long = _begin(draw, "channels", "filters")
    _plane(draw, long)
    # Frameworks mostly use a square kernel that is a multiple of the stride, and V1 takes no other.
    regular = bool(draw.space.limits.rules) or draw.chance(50)
    stride = kernel = pad = 0
    for a, size in (("h", "height"), ("w", "width")):
        if not (regular and stride):
            stride = draw.pick((1, 2) if long else (1, 2, 2, 2, 3, 4))
            kernel = stride * draw.pick((1, 1, 2, 2, 3)) if regular else draw.between(1, 5)
        stride, kernel = draw.set(f"stride_{a}", stride), draw.set(f"kernel_{a}", kernel)
        if a == "h" or draw.chance(30):
            pad = draw.feature(f"pad_{a}", kernel - 1, kernel, stride)
        draw.set(f"pad_{a}", min(pad, ((draw[size] - 1) * stride + kernel - 1) // 2))
    heavy = draw["height"] * draw["width"] * (kernel * stride) ** 2 > 1000
    draw_count(draw, "filters", long, draw_count(draw, "channels", long, heavy) > 8 or heavy)


def _pool(draw: Draw) -> None:
    long = _begin(draw, "channels", "kernel_h", "kernel_w")
    draw_window(draw, TWO_PADS, long, counts=("channels",))
    if draw.chance(4):  # global pooling, of a small or a large image
        side = draw.pick((7, 14, 64, 128, 181)) + draw.between(0, 2)
        for a, size in (("h", "height"), ("w", "width")):
            draw.set(size, draw.set(f"kernel_{a}", side))
            draw.set(f"pad_{a}", 0)
        draw.set("channels", draw.between(1, 2))
    if draw["mode"] == "max":
        for a in "hw":
            draw.set(f"pad_{a}", min(draw[f"pad_{a}"], draw[f"kernel_{a}"] - 1))


def _image(draw: Draw) -> None:
    long = _begin(draw, "channels")
    _plane(draw, long)
    draw_count(draw, "channels", long)


def _parts(draw: Draw) -> None:
    long = _begin(draw, PARTS[0])
    _plane(draw, long)
    parts = draw.set("parts", draw.between(1, MAX_PARTS) if draw.chance(15) else draw.between(2, 4))
    for name in PARTS[:parts]:
        draw_count(draw, name, long)


STRATEGIES = {
    signature.name: Strategy(propose, partial(fill, signature), MOST_WORK)
    for signature, propose in (
        (specs.CONV, _conv),
        (specs.DWCONV, _dwconv),
        (specs.FC, _fc),
        (specs.DECONV, _deconv),
        (specs.SCALE, _image),
        (specs.POOL, _pool),
        (specs.EW_ADD, _image),
        (specs.BYPASS, _image),
        (specs.CONCAT, _parts),
        (specs.SPLIT, _parts),
    )
}
