"""Draws the knobs of the standard operators."""

import copy

from kfuzz.refs.window import Axis
from kfuzz.space.draw import Draw, Strategy
from kfuzz.space.signature import Role
from kfuzz.specs.window import FOUR_PADS, AxisNames
from kfuzz.strategies.nn_data import fill
from kfuzz.strategies.windows import BOLDNESS, HEAVY_PLANE, axis_of, draw_count, draw_window

LONG_AXES = (
    *("channels", "group_channels", "group_filters", "groups", "height", "width") * 2,
    *("kernel_h", "kernel_w", "batch"),
)
# The sizes of vectors and of channel blocks, at which libraries switch to other code.
BLOCKS = (4, 4, 8, 8, 16, 16, 32, 64)
WINDOW_KNOBS = tuple(
    axis.spell(name)
    for axis in FOUR_PADS
    for name in ("stride_{a}", "dilation_{a}", "{before}", "{after}")
)
SHORT = 8  # how many of such a knob's values most cases draw from


def _propose(draw: Draw) -> None:
    draw.boldness = draw.pick(BOLDNESS)
    long = draw.long_axis(LONG_AXES, 3)
    for knob in draw.space.knobs.values():
        if knob.role in (Role.OPTION, Role.RECIPE) or knob.name == "dtype":
            draw.any(knob.name)
    _draw_window(draw, long)
    padding = _padding(draw)
    if draw.has("ceil_mode"):
        draw.set("ceil_mode", not padding and draw.chance(45))
    if draw.has("count_include_pad"):
        draw.any("count_include_pad")
    settle = _settle_transposed if draw.has("output_pad_h") else _settle
    plane = 1
    for names in FOUR_PADS:
        plane *= settle(draw, names, padding) * draw[f"kernel_{names.letter}"]
    if draw.has("groups"):
        plane *= _draw_groups(draw, long, plane)
        draw.any("has_bias")
    else:
        plane *= _draw_channels(draw, "channels", long, plane)
    draw_count(draw, "batch", long, heavy=plane > 10 * HEAVY_PLANE)
    if draw["dtype"] == "int8":
        _draw_quantisation(draw)


def _draw_window(draw: Draw, long: str | None) -> None:
    """Steps and pads may reach 255, but long ones are costly, and leave most windows empty."""
    space = draw.space
    if not draw.chance(8):
        draw.space = copy.copy(space)
        draw.space.allowed = space.allowed | {n: space.allowed[n][:SHORT] for n in WINDOW_KNOBS}
    draw_window(draw, FOUR_PADS, long, counts=())
    draw.space = space


def _asked(draw: Draw, *facts: str) -> bool:
    """Whether a limit or a condition speaks of one of these facts."""
    return any(not check.names.isdisjoint(facts) for check in draw.space.checks)


def _padding(draw: Draw) -> str | None:
    """Few pads are SAME by luck, so a space that may want them gets them by construction."""
    for kind in ("same", "valid"):
        if any(check.text == f"{kind}_padding" for check in draw.space.checks):
            return kind
    if _asked(draw, "same_padding", "valid_padding") or draw.chance(12):
        return draw.pick(("valid", "same", "same"))
    return None


def _set_pads(draw: Draw, names: AxisNames, total: int) -> None:
    draw.set(names.before, total // 2)
    draw.set(names.after, total - total // 2)


def _settle(draw: Draw, names: AxisNames, padding: str | None) -> int:
    """Make one axis's pads and size suit the kind of padding. Returns its number of outputs."""
    axis, size = axis_of(draw, names), draw[names.size]
    if padding == "same":
        _set_pads(draw, names, max(axis.span - 1 - (size - 1) % axis.stride, 0))
    elif padding == "valid":
        _set_pads(draw, names, 0)
        size = draw.set(names.size, max(size, axis.span + draw.below(2 * axis.stride)))
    else:
        # A window that lies in padding tests little else, so only a few are left there.
        rare = draw.chance(25)
        for pad in (names.before, names.after):
            barred = pad == names.after and draw.point.get("ceil_mode")
            if draw[pad] >= axis.span and (barred or not rare):
                draw.set(pad, axis.span - 1 - draw.below(axis.span))
        size = draw.set(names.size, max(size, axis.span - draw[names.before] - draw[names.after]))
    return max(axis_of(draw, names).outputs(size), 1)


def _settle_transposed(draw: Draw, names: AxisNames, padding: str | None) -> int:
    """The drawn window is that of the convolution which this one undoes. Returns the size."""
    axis, output_pad = axis_of(draw, names), f"output_pad_{names.letter}"
    size = int(draw.set(names.size, max(axis.outputs(draw[names.size]), draw.pick((1, 1, 2, 3)))))
    full = (size - 1) * axis.stride + axis.span
    if padding:
        out = _tflite_output(draw, axis, size, padding)
        _set_pads(draw, names, max(full - out, 0))
        draw.set(output_pad, max(out - full, 0))
        return size
    most = max(axis.stride, axis.dilation) - 1
    full += draw.set(output_pad, draw.pick((0, 0, most, draw.between(0, most))))
    if axis.pad_before + axis.pad_after >= full:
        draw.set(names.after, draw.below(full - draw.set(names.before, draw.below(full))))
    return size


def _tflite_output(draw: Draw, axis: Axis, size: int, padding: str) -> int:
    """The size that Keras gives a transposed convolution, or another that leads back to `size`."""
    least = (size - 1) * axis.stride + (1 if padding == "same" else axis.span)
    if draw.chance(25):
        return least + draw.below(axis.stride)
    return max(size * axis.stride, least)


def _draw_channels(draw: Draw, knob: str, long: str | None, work: int) -> int:
    if not long and draw.chance(20 if work <= 5 * HEAVY_PLANE else 3):
        return int(draw.set(knob, draw.pick(BLOCKS) + draw.pick((0, 0, 0, 0, 1, -1))))
    return draw_count(draw, knob, long, heavy=work > HEAVY_PLANE)


def _draw_groups(draw: Draw, long: str | None, plane: int) -> int:
    """A dense, a depthwise or a grouped convolution. Returns the weights under one tap."""
    kind = draw.pick(("dense", "dense", "dense", "depthwise", "depthwise", "grouped"))
    if len(draw.space.allowed["groups"]) == 1 and draw.set("groups", 1) == 1:
        kind = "dense"
    elif long == "groups" or _wants_depthwise(draw):
        kind = "depthwise"
    if kind == "depthwise":
        draw.set("group_channels", 1)
        multiplier = int(draw.set("group_filters", draw.pick((1, 1, 1, 1, 1, 2, 2, 3, 4, 8))))
        return multiplier * _draw_channels(draw, "groups", long, plane * multiplier)
    count = int(draw.set("groups", 1 if kind == "dense" else draw.pick((2, 2, 3, 4))))
    sides = ("group_channels", "group_filters")
    for knob in sides[:: draw.pick((1, -1))]:
        count *= _draw_channels(draw, knob, long, plane * count // 8)
    return count


def _wants_depthwise(draw: Draw) -> bool:
    said = any(check.text == "depthwise" for check in draw.space.checks)
    return said or _asked(draw, "depth_multiplier") or draw.space.allowed["group_channels"][-1] == 1


def _draw_quantisation(draw: Draw) -> None:
    zero = 0
    if draw.has("input_zero_point"):
        anywhere = draw.between(-128, 127)
        draw.set("input_zero_point", draw.pick((0, 0, -128, 127, 1, -1, anywhere, anywhere)))
        # At either end, half of the outputs saturate unless a bias lifts them.
        ends = (-128, 127) if draw.chance(12) else (0, 0, 1, -1, draw.between(-64, 64))
        zero = draw.set("output_zero_point", draw.pick(ends))
    low, high = -128, 127
    if draw.chance(30):
        low = draw.pick((low, zero, -127, draw.between(-128, min(zero, 0))))
        high = draw.pick((high, draw.between(max(zero, 0), 127)))
    elif draw.chance(2):  # a clamp that leaves the zero point out
        low, high = sorted((draw.between(-128, 127), draw.between(-128, 127)))
    draw.set("act_max", max(high, draw.set("act_min", low)))


STRATEGY = Strategy(_propose, fill)
