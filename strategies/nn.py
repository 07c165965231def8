"""Draws the knobs of the standard convolutions and pools."""

from kfuzz.refs.window import Axis
from kfuzz.space.knobs import Role
from kfuzz.strategies.formats import draw_formats, draw_overflowing_sum
from kfuzz.strategies.images import (
    HEAVY_PLANE,
    AxisNames,
    LongAxis,
    axis_at,
    draw_count,
    draw_long_axis,
    draw_window,
    is_long,
    spatial_axes,
)
from kfuzz.strategies.proposal import Proposal, Proposals

LONG_AXES = (
    *("channels", "group_channels", "group_filters", "groups", "height", "width") * 2,
    *("kernel_h", "kernel_w", "batch", "depth", "kernel_d"),
)
# Vector widths and channel block sizes, at which libraries switch code paths.
BLOCKS = (4, 4, 8, 8, 16, 16, 32, 64)
# Strides, dilations and pads may reach 255, but large ones are slow and leave most windows empty.
# So most cases draw from only this many of their smallest values.
SHORT = 8
TUNED_PERCENT = 25


def _propose(proposal: Proposal) -> None:
    long = draw_long_axis(proposal, LONG_AXES, 3)
    for knob in proposal.space.knobs.values():
        if knob.role in (Role.OPTION, Role.RECIPE):
            proposal.set_any(knob.name)
    draw_formats(proposal)
    if terms := draw_overflowing_sum(proposal):
        long = LongAxis("kernel_w" if _wants_depthwise(proposal) else "group_channels", terms)
    axes = spatial_axes(proposal.point)
    max_values = None if proposal.chance(8) else SHORT
    draw_window(proposal, axes, long, max_values=max_values, tuned_percent=TUNED_PERCENT)
    padding = _padding(proposal)
    if proposal.has("ceil_mode"):
        proposal.set("ceil_mode", not padding and proposal.chance(45))
    if proposal.has("count_include_pad"):
        proposal.set_any("count_overhang")
        proposal.set_any("count_include_pad")
    fit_axis = _fit_transposed_axis if proposal.has("output_pad_h") else _fit_axis
    plane = 1
    for names in axes:
        plane *= fit_axis(proposal, names, padding) * proposal[f"kernel_{names.letter}"]
    if proposal.has("groups"):
        plane *= _draw_groups(proposal, long, plane)
    else:
        plane *= _draw_channels(proposal, "channels", long, plane)
    draw_count(proposal, "batch", long, heavy=plane > 10 * HEAVY_PLANE)


def _is_mentioned(proposal: Proposal, *facts: str) -> bool:
    """Return whether a limit or a condition mentions one of these facts."""
    return any(not check.names.isdisjoint(facts) for check in proposal.space.checks)


def _is_required(proposal: Proposal, flag: str) -> bool:
    """Return whether a limit or a condition requires this fact to be true."""
    return any(check.name == flag for check in proposal.space.checks)


def _padding(proposal: Proposal) -> str | None:
    """Choose "same", "valid" or arbitrary (None) padding. Random pads are rarely SAME by chance."""
    for kind in ("same", "valid"):
        if _is_required(proposal, f"{kind}_padding"):
            return kind
    if _is_mentioned(proposal, "same_padding", "valid_padding") or proposal.chance(12):
        return proposal.pick(("valid", "same", "same"))
    return None


def _set_pads(proposal: Proposal, names: AxisNames, total: int) -> None:
    proposal.set(names.before, total // 2)
    proposal.set(names.after, total - total // 2)


def _fit_axis(proposal: Proposal, names: AxisNames, padding: str | None) -> int:
    """Adjust one axis's pads and size to the padding mode, and return its number of outputs."""
    axis, size = axis_at(proposal.point, names), proposal[names.size]
    if padding == "same":
        _set_pads(proposal, names, max(axis.span - 1 - (size - 1) % axis.stride, 0))
    elif padding == "valid":
        _set_pads(proposal, names, 0)
        size = proposal.set(names.size, max(size, axis.span + proposal.below(2 * axis.stride)))
    else:
        # A window that lies wholly in the padding tests little else, so keep those rare.
        rare = proposal.chance(25)
        for pad in (names.before, names.after):
            barred = pad == names.after and proposal.point.get("ceil_mode")
            if proposal[pad] >= axis.span and (barred or not rare):
                proposal.set(pad, axis.span - 1 - proposal.below(axis.span))
        whole_window = axis.span - proposal[names.before] - proposal[names.after]
        size = proposal.set(names.size, max(size, whole_window))
        if proposal.point.get("ceil_mode") and axis.stride > 1 and proposal.chance(10):
            size = proposal.set(names.size, whole_window - proposal.between(1, axis.stride - 1))
    return max(axis_at(proposal.point, names).outputs(size), 1)


def _fit_transposed_axis(proposal: Proposal, names: AxisNames, padding: str | None) -> int:
    """Adjust one axis of a transposed convolution, and return its input size.

    The window was drawn for the corresponding forward convolution.
    """
    axis, output_pad = axis_at(proposal.point, names), f"output_pad_{names.letter}"
    size = int(
        proposal.set(
            names.size, max(axis.outputs(proposal[names.size]), proposal.pick((1, 1, 2, 3)))
        )
    )
    full = (size - 1) * axis.stride + axis.span
    if padding:
        out = _tflite_output(proposal, axis, size, padding)
        _set_pads(proposal, names, max(full - out, 0))
        proposal.set(output_pad, max(out - full, 0))
        return size
    max_output_pad = max(axis.stride, axis.dilation) - 1
    full += proposal.set(
        output_pad, proposal.pick((0, 0, max_output_pad, proposal.between(0, max_output_pad)))
    )
    if axis.pad_before + axis.pad_after >= full:
        before = proposal.set(names.before, proposal.below(full))
        proposal.set(names.after, proposal.below(full - before))
    return size


def _tflite_output(proposal: Proposal, axis: Axis, size: int, padding: str) -> int:
    """Return an output size for a transposed convolution of an input of this `size`.

    It is usually the one that Keras uses, and otherwise any that convolves back to `size`.
    """
    min_output = (size - 1) * axis.stride + (1 if padding == "same" else axis.span)
    if proposal.chance(25):
        return min_output + proposal.below(axis.stride)
    return max(size * axis.stride, min_output)


def _draw_channels(proposal: Proposal, knob: str, long: LongAxis | None, work: int) -> int:
    if not long and proposal.chance(20 if work <= 5 * HEAVY_PLANE else 3):
        return int(proposal.set(knob, proposal.pick(BLOCKS) + proposal.pick((0, 0, 0, 0, 1, -1))))
    return draw_count(proposal, knob, long, heavy=work > HEAVY_PLANE)


def _draw_groups(proposal: Proposal, long: LongAxis | None, plane: int) -> int:
    """Draw a dense, depthwise or grouped convolution, and return the number of weights per tap."""
    kind = proposal.pick(("dense", "dense", "dense", "depthwise", "depthwise", "grouped"))
    if len(proposal.space.allowed["groups"]) == 1 and proposal.set("groups", 1) == 1:
        kind = "dense"
    elif is_long(long, "groups") or _wants_depthwise(proposal):
        kind = "depthwise"
    elif is_long(long, "group_channels") and kind == "depthwise":
        kind = "dense"
    if kind == "depthwise":
        proposal.set("group_channels", 1)
        multiplier = int(
            proposal.set("group_filters", proposal.pick((1, 1, 1, 1, 1, 2, 2, 3, 4, 8)))
        )
        return multiplier * _draw_channels(proposal, "groups", long, plane * multiplier)
    count = int(proposal.set("groups", 1 if kind == "dense" else proposal.pick((2, 2, 3, 4))))
    sides = ("group_channels", "group_filters")
    for knob in (
        reversed(sides) if proposal.chance(50) else sides
    ):  # the first is likelier to be large
        count *= _draw_channels(proposal, knob, long, plane * count // 8)
    return count


def _wants_depthwise(proposal: Proposal) -> bool:
    one_channel = proposal.space.allowed["group_channels"][-1] == 1
    return (
        one_channel
        or _is_required(proposal, "depthwise")
        or _is_mentioned(proposal, "depth_multiplier")
    )


WINDOWED = Proposals(_propose)
