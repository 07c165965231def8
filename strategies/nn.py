"""Draws the knobs of the standard convolutions and pools."""

from kfuzz.refs.window import Axis
from kfuzz.space.knobs import Role
from kfuzz.strategies.images import (
    FOUR_PADS,
    HEAVY_PLANE,
    AxisNames,
    LongAxis,
    axis_at,
    draw_count,
    draw_long_axis,
    draw_window,
    is_long,
)
from kfuzz.strategies.proposal import Proposal, Proposals

LONG_AXES = (
    *("channels", "group_channels", "group_filters", "groups", "height", "width") * 2,
    *("kernel_h", "kernel_w", "batch"),
)
# The sizes of vectors and of channel blocks, at which libraries switch to other code.
BLOCKS = (4, 4, 8, 8, 16, 16, 32, 64)
# Steps and pads may reach 255, but long ones are costly and leave most windows empty. So most cases
# draw from only this many of their values.
SHORT = 8


def _propose(case: Proposal) -> None:
    long = draw_long_axis(case, LONG_AXES, 3)
    for knob in case.space.knobs.values():
        if knob.role in (Role.OPTION, Role.RECIPE) or knob.name == "dtype":
            case.set_any(knob.name)
    draw_window(case, FOUR_PADS, long, most_values=None if case.chance(8) else SHORT)
    padding = _padding(case)
    if case.has("ceil_mode"):
        case.set("ceil_mode", not padding and case.chance(45))
    if case.has("count_include_pad"):
        case.set_any("count_include_pad")
    fit_axis = _fit_transposed_axis if case.has("output_pad_h") else _fit_axis
    plane = 1
    for names in FOUR_PADS:
        plane *= fit_axis(case, names, padding) * case[f"kernel_{names.letter}"]
    if case.has("groups"):
        plane *= _draw_groups(case, long, plane)
        case.set_any("has_bias")
    else:
        plane *= _draw_channels(case, "channels", long, plane)
    draw_count(case, "batch", long, heavy=plane > 10 * HEAVY_PLANE)
    if case["dtype"] == "int8":
        _draw_quantisation(case)


def _asked(case: Proposal, *facts: str) -> bool:
    """Whether a limit or a condition speaks of one of these facts."""
    return any(not check.names.isdisjoint(facts) for check in case.space.checks)


def _required(case: Proposal, flag: str) -> bool:
    """Whether a limit or a condition is that this fact is true."""
    return any(check.name == flag for check in case.space.checks)


def _padding(case: Proposal) -> str | None:
    """Few pads are SAME by luck, so a space that may want them gets them by construction."""
    for kind in ("same", "valid"):
        if _required(case, f"{kind}_padding"):
            return kind
    if _asked(case, "same_padding", "valid_padding") or case.chance(12):
        return case.pick(("valid", "same", "same"))
    return None


def _set_pads(case: Proposal, names: AxisNames, total: int) -> None:
    case.set(names.before, total // 2)
    case.set(names.after, total - total // 2)


def _fit_axis(case: Proposal, names: AxisNames, padding: str | None) -> int:
    """Make one axis's pads and size suit the kind of padding. Returns its number of outputs."""
    axis, size = axis_at(case.point, names), case[names.size]
    if padding == "same":
        _set_pads(case, names, max(axis.span - 1 - (size - 1) % axis.stride, 0))
    elif padding == "valid":
        _set_pads(case, names, 0)
        size = case.set(names.size, max(size, axis.span + case.below(2 * axis.stride)))
    else:
        # A window that lies in padding tests little else, so only a few are left there.
        rare = case.chance(25)
        for pad in (names.before, names.after):
            barred = pad == names.after and case.point.get("ceil_mode")
            if case[pad] >= axis.span and (barred or not rare):
                case.set(pad, axis.span - 1 - case.below(axis.span))
        size = case.set(names.size, max(size, axis.span - case[names.before] - case[names.after]))
    return max(axis_at(case.point, names).outputs(size), 1)


def _fit_transposed_axis(case: Proposal, names: AxisNames, padding: str | None) -> int:
    """The drawn window is that of the convolution which this one undoes. Returns the size."""
    axis, output_pad = axis_at(case.point, names), f"output_pad_{names.letter}"
    size = int(case.set(names.size, max(axis.outputs(case[names.size]), case.pick((1, 1, 2, 3)))))
    full = (size - 1) * axis.stride + axis.span
    if padding:
        out = _tflite_output(case, axis, size, padding)
        _set_pads(case, names, max(full - out, 0))
        case.set(output_pad, max(out - full, 0))
        return size
    most = max(axis.stride, axis.dilation) - 1
    full += case.set(output_pad, case.pick((0, 0, most, case.between(0, most))))
    if axis.pad_before + axis.pad_after >= full:
        before = case.set(names.before, case.below(full))
        case.set(names.after, case.below(full - before))
    return size


def _tflite_output(case: Proposal, axis: Axis, size: int, padding: str) -> int:
    """The size that Keras gives a transposed convolution, or another that leads back to `size`."""
    least = (size - 1) * axis.stride + (1 if padding == "same" else axis.span)
    if case.chance(25):
        return least + case.below(axis.stride)
    return max(size * axis.stride, least)


def _draw_channels(case: Proposal, knob: str, long: LongAxis | None, work: int) -> int:
    if not long and case.chance(20 if work <= 5 * HEAVY_PLANE else 3):
        return int(case.set(knob, case.pick(BLOCKS) + case.pick((0, 0, 0, 0, 1, -1))))
    return draw_count(case, knob, long, heavy=work > HEAVY_PLANE)


def _draw_groups(case: Proposal, long: LongAxis | None, plane: int) -> int:
    """A dense, a depthwise or a grouped convolution. Returns the weights under one tap."""
    kind = case.pick(("dense", "dense", "dense", "depthwise", "depthwise", "grouped"))
    if len(case.space.allowed["groups"]) == 1 and case.set("groups", 1) == 1:
        kind = "dense"
    elif is_long(long, "groups") or _wants_depthwise(case):
        kind = "depthwise"
    if kind == "depthwise":
        case.set("group_channels", 1)
        multiplier = int(case.set("group_filters", case.pick((1, 1, 1, 1, 1, 2, 2, 3, 4, 8))))
        return multiplier * _draw_channels(case, "groups", long, plane * multiplier)
    count = int(case.set("groups", 1 if kind == "dense" else case.pick((2, 2, 3, 4))))
    sides = ("group_channels", "group_filters")
    for knob in reversed(sides) if case.chance(50) else sides:  # the first is likelier to be large
        count *= _draw_channels(case, knob, long, plane * count // 8)
    return count


def _wants_depthwise(case: Proposal) -> bool:
    one_channel = case.space.allowed["group_channels"][-1] == 1
    return one_channel or _required(case, "depthwise") or _asked(case, "depth_multiplier")


def _draw_quantisation(case: Proposal) -> None:
    zero = 0
    if case.has("input_zero_point"):
        anywhere = case.between(-128, 127)
        case.set("input_zero_point", case.pick((0, 0, -128, 127, 1, -1, anywhere, anywhere)))
        # At either end, half of the outputs saturate unless a bias lifts them.
        ends = (-128, 127) if case.chance(12) else (0, 0, 1, -1, case.between(-64, 64))
        zero = case.set("output_zero_point", case.pick(ends))
    low, high = -128, 127
    if case.chance(30):
        low = case.pick((low, zero, -127, case.between(-128, min(zero, 0))))
        high = case.pick((high, case.between(max(zero, 0), 127)))
    elif case.chance(2):  # a clamp that leaves the zero point out
        low, high = sorted((case.between(-128, 127), case.between(-128, 127)))
    low = case.set("act_min", low)
    case.set("act_max", max(high, low))


WINDOWED = Proposals(_propose)
