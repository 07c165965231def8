"""Draws a sliding window and the image under it, for any kernel that has one.

Most faults need a relation between two or three parameters, and no more than a tiny tensor. So
most cases are tiny, and a few make one axis long while the others stay short.
"""

from functools import cache

from kfuzz.refs.window import Axis
from kfuzz.space.draw import Draw
from kfuzz.specs.window import AxisNames

# Bold cases reach relations among many parameters. Timid ones leave most at their defaults, so
# that a fault which needs a feature to be off is reached too.
BOLDNESS = (10, 20, 30, 30, 50, 50, 50, 70, 70, 85)
KERNELS = (1, 1, 2, 2, 3, 3, 3, 3, 4, 5, 5, 7)
COMMON_KERNELS = (*[(1, 1), (2, 2), (5, 5)] * 2, *[(3, 3)] * 5, (1, 3), (3, 1), (4, 4), (7, 7))
# Above this many multiply-adds a channel, a case rarely gets a tile's worth of channels as well.
HEAVY_PLANE = 200


def draw_window(
    draw: Draw, axes: tuple[AxisNames, ...], long: str | None, counts: tuple[str, ...]
) -> None:
    """Set each axis's window and size, and then the counts of channels, filters or images."""
    if long not in ("kernel_h", "kernel_w") and draw.chance(40):
        _draw_common_window(draw, axes)
    else:
        for names in axes:
            _draw_axis(draw, names, long)
    work = 1
    for names in axes:
        axis = axis_of(draw, names)
        work *= axis.outputs(_draw_size(draw, names, axis, long)) * axis.kernel
    for knob in filter(draw.has, counts):
        work *= draw_count(draw, knob, long, heavy=work > HEAVY_PLANE)


def draw_count(draw: Draw, knob: str, long: str | None, heavy: bool = False) -> int:
    if long:
        wanted = draw.long(knob) if long == knob else draw.pick((1, 1, 2))
    elif knob == "batch":
        wanted = draw.pick((1, 1, 1, 2, 3) if heavy else (1, 1, 1, 2, 2, 3, 5))
    elif draw.chance(3 if heavy else 30):
        wanted = draw.around_tile(knob)
    else:
        wanted = draw.pick((1, 2, 2, 3) if heavy else (1, 2, 2, 3, 3, 4, 5, 7))
    return int(draw.set(knob, wanted))


@cache
def _knobs(names: AxisNames) -> tuple[str, ...]:
    """In the order of `Axis`."""
    a = names.letter
    return (
        *(f"kernel_{a}", f"stride_{a}", f"dilation_{a}"),
        *(names.before, names.after, f"ins_{a}", f"ins_last_{a}"),
    )


def _draw_common_window(draw: Draw, axes: tuple[AxisNames, ...]) -> None:
    """A window as networks have them, for which kernels keep fast paths.

    One or two parameters may then be off, to catch a dispatch that does not look at them.
    """
    kernels = draw.pick(COMMON_KERNELS)
    stride = draw.pick((1, 1, 1, 2, 2, 0))  # 0: that of the kernel, as in pooling
    padding = draw.pick(("none", "none", "centred", "centred", "trailing"))
    for names, kernel in zip(axes, kernels, strict=True):
        axis = Axis(kernel, stride or kernel)
        # SAME pads by kernel - 1 in all, or by less where the stride leaves some over.
        total = {"none": 0, "centred": kernel - 1, "trailing": max(kernel - 2, 1)}[padding]
        axis = axis._replace(pad_before=total // 2, pad_after=total - total // 2)
        for name, value in zip(_knobs(names), axis, strict=True):
            if draw.has(name):
                draw.set(name, value)
    others = [name for names in axes for name in _knobs(names)[1:] if draw.has(name)]
    for _ in range(draw.pick((0, 0, 1, 1, 1, 2))):
        name = draw.pick(others)
        draw.set(name, draw[name] + draw.pick((1, 1, 1, -1, 2)))


def axis_of(draw: Draw, names: AxisNames) -> Axis:
    return Axis(*map(draw.point.get, _knobs(names), Axis()))


def _draw_axis(draw: Draw, names: AxisNames, long: str | None) -> Axis:
    kernel, stride, dilation, before, after, ins, ins_last = _knobs(names)
    if long == kernel:
        k = draw.set(kernel, draw.long(kernel))
    elif long:
        k = draw.set(kernel, draw.pick((1, 1, 2, 3)))
    else:
        k = draw.set(kernel, draw.between(6, 17) if draw.chance(4) else draw.pick(KERNELS))
    s = draw.feature(stride, k, k + 1) if draw.has(stride) else 1
    d = 1
    if draw.has(dilation):
        d = draw.set(dilation, 1) if long == kernel else draw.feature(dilation)
    span = (k - 1) * d + 1
    if draw.has(before):
        if draw.chance(15):  # SAME, as frameworks pad
            draw.set(before, (span - 1) // 2)
            draw.set(after, span // 2)
        else:
            for pad in dict.fromkeys((before, after)):
                draw.feature(pad, span - 1, span, s)
    if draw.has(ins):
        draw.feature(ins, s - 1, span)
        draw.feature(ins_last)
    return axis_of(draw, names)


def _draw_size(draw: Draw, names: AxisNames, axis: Axis, long: str | None) -> int:
    def size_for(extent: int) -> int:
        return max(1, -((axis.extent(1) - extent) // (axis.ins + 1)) + 1)

    way = draw.below(10)
    if long == names.size:
        size = draw.long(names.size)
    elif way < 4:
        size = draw.pick((1, 2, 3) if long else (1, 2, 3, 3, 4, 5, 6, 7, 8))
    else:
        tiled = not long and draw.chance(12 if names.letter == "w" else 5)
        outputs = draw.around_tile(f"out_{names.letter}") if tiled else draw.between(1, 5)
        leftover = draw.below(axis.stride)  # elements that no window reaches
        size = size_for(axis.span + (outputs - 1) * axis.stride + leftover)
    return int(draw.set(names.size, max(size, size_for(axis.span))))
