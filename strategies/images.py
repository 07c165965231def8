"""Draws a sliding window and the size of its input image, for any kernel that has one.

Most bugs need a relation between two or three parameters, and only a tiny tensor. So most cases are
tiny, and a few make one axis long while the others stay short.
"""

import math
from collections.abc import Container, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple, TypeAlias

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Facts
from kfuzz.refs.window import Axis, Window
from kfuzz.strategies.geometry import KERNEL_SIZES, axes, common_windows, tuned_windows, windows
from kfuzz.strategies.proposal import LONGEST, Proposal

# Above this many multiply-adds per channel, a case rarely also gets a full tile of channels.
HEAVY_PLANE = 200
TILED_PERCENT = {
    "d": 2,
    "h": 5,
    "w": 12,
}  # how often the number of outputs lies at the edge of a tile
SAME_PERCENT = 15  # how often an arbitrary window gets SAME padding
SHORT_KERNELS = (1, 2, 3)  # the kernel sizes of a case that has a long axis
MAX_KERNEL_IN_3D = 5
_DEFAULT_AXIS = Axis()


class AxisNames(NamedTuple):
    """The names of the knobs that describe one spatial axis."""

    letter: str
    size: str
    before: str
    after: str

    def spell(self, text: str) -> str:
        """Substitute this axis's names for `{a}`, `{size}`, `{before}` and `{after}` in `text`."""
        return text.format(a=self.letter, size=self.size, before=self.before, after=self.after)


FOUR_PADS = (
    AxisNames("h", "height", "pad_top", "pad_bottom"),
    AxisNames("w", "width", "pad_left", "pad_right"),
)
SIX_PADS = (AxisNames("d", "depth", "pad_front", "pad_back"), *FOUR_PADS)
TWO_PADS = (AxisNames("h", "height", "pad_h", "pad_h"), AxisNames("w", "width", "pad_w", "pad_w"))


def spatial_axes(names: Container[str]) -> tuple[AxisNames, ...]:
    """Return the one to three spatial axes of a standard operator with these knob names."""
    return tuple(axis for axis in SIX_PADS if axis.size in names)


class LongAxis(NamedTuple):
    """The one knob that a case makes long, and its length."""

    knob: str
    length: int


def draw_long_axis(
    proposal: Proposal, knobs: Sequence[str], percent: int, longest: Mapping[str, int] | None = None
) -> LongAxis | None:
    """Choose a knob to make long, in `percent` of cases. `longest` overrides its max length."""
    knob = proposal.long_axis(knobs, percent)
    if knob is None:
        return None
    return LongAxis(knob, proposal.long_length(knob, (longest or {}).get(knob, LONGEST)))


def is_long(long: LongAxis | None, *knobs: str) -> bool:
    return long is not None and long.knob in knobs


def draw_window(
    proposal: Proposal,
    names: tuple[AxisNames, ...],
    long: LongAxis | None,
    counts: tuple[str, ...] = (),
    max_values: int | None = None,
    tuned_percent: int = 0,
) -> None:
    """Draw each axis's window and size, and then the counts of channels, filters or images.

    `max_values` limits strides, dilations and pads to that many of their smallest values.
    `tuned_percent` is how often to draw a window for which libraries have specialised code.
    """
    is_short = not is_long(long, "kernel_d", "kernel_h", "kernel_w")
    is_tuned = is_short and tuned_percent > 0 and proposal.chance(tuned_percent)
    is_common = is_tuned or (is_short and proposal.chance(40))
    window: Sequence[Axis]
    if is_common:
        h, w = proposal.draw(tuned_windows() if is_tuned else common_windows())
        window = (h, h, w)[-len(names) :]
    else:
        options = (_options(proposal, axis_names, long, max_values) for axis_names in names)
        window = proposal.draw(_window_within(*options))
        if proposal.chance(SAME_PERCENT):
            window = tuple(map(_with_same_padding, window))
    for axis_names, axis in zip(names, window, strict=True):
        for knob, value in zip(_knobs(axis_names), axis, strict=True):
            if proposal.has(knob):
                proposal.set(knob, value)
    if is_common:
        _move_off_common(proposal, names)
    if is_tuned and not long and proposal.chance(30):
        long = _narrow_axis(proposal, proposal.pick(names))
    work = 1
    for axis_names in names:
        axis = axis_at(proposal.point, axis_names)
        work *= axis.outputs(_draw_size(proposal, axis_names, axis, long)) * axis.kernel
    for knob in filter(proposal.has, counts):
        work *= draw_count(proposal, knob, long, heavy=work > HEAVY_PLANE)


def draw_count(proposal: Proposal, knob: str, long: LongAxis | None, heavy: bool = False) -> int:
    if long:
        wanted = long.length if long.knob == knob else proposal.pick((1, 1, 2))
    elif knob == "batch":
        wanted = proposal.pick((1, 1, 1, 2, 3) if heavy else (1, 1, 1, 2, 2, 3, 5))
    elif heavy:
        wanted = proposal.pick_or_none((1, 2, 2, 3), 3) or proposal.around_tile(knob)
    else:
        wanted = proposal.pick_or_none((1, 2, 2, 3, 3, 4, 5, 7), 30) or proposal.around_tile(knob)
    return int(proposal.set(knob, wanted))


def axis_at(facts: Facts, names: AxisNames) -> Axis:
    """Return the window along one axis. Parameters that the kernel lacks take their defaults."""
    return Axis(*map(facts.get, _knobs(names), _DEFAULT_AXIS))


def window_at(facts: Facts, names: tuple[AxisNames, ...] = FOUR_PADS) -> Window:
    return Window(*(axis_at(facts, axis_names) for axis_names in names))


def axes_at(facts: Facts) -> tuple[Axis, ...]:
    """Return the window of a standard operator, as one `Axis` per spatial axis."""
    return tuple(axis_at(facts, axis_names) for axis_names in spatial_axes(facts))


@cache
def _knobs(names: AxisNames) -> tuple[str, ...]:
    """Return the names of an axis's knobs, in the order of the fields of `Axis`."""
    a = names.letter
    return (
        *(f"kernel_{a}", f"stride_{a}", f"dilation_{a}"),
        *(names.before, names.after, f"ins_{a}", f"ins_last_{a}"),
    )


_Options: TypeAlias = tuple[Sequence[int], ...]  # the valid values of each field of an `Axis`


def _options(
    proposal: Proposal, names: AxisNames, long: LongAxis | None, max_values: int | None
) -> _Options:
    kernel, *others = _knobs(names)
    allowed = proposal.space.allowed
    stride, dilation, before, after, ins, ins_last = (
        allowed[knob][:max_values] if knob in allowed else (plainest,)
        for knob, plainest in zip(others, _DEFAULT_AXIS[1:], strict=True)
    )
    sizes: Sequence[int] = SHORT_KERNELS if long else KERNEL_SIZES
    if proposal.has("depth"):  # the work grows as the cube
        sizes = sizes[:MAX_KERNEL_IN_3D]
    if long and long.knob == kernel:
        sizes, dilation = (long.length,), dilation[:1]
    return sizes, stride, dilation, before, after, ins, ins_last


@lru_cache(maxsize=1024)
def _window_within(*options: _Options) -> SearchStrategy[Sequence[Axis]]:
    per_axis = [axes(**dict(zip(Axis._fields, fields, strict=True))) for fields in options]
    return windows(h=per_axis[0], w=per_axis[1]) if len(per_axis) == 2 else st.tuples(*per_axis)


def _with_same_padding(axis: Axis) -> Axis:
    return axis._replace(pad_before=(axis.span - 1) // 2, pad_after=axis.span // 2)


def _move_off_common(proposal: Proposal, names: tuple[AxisNames, ...]) -> None:
    """Change up to two parameters of a common window, to catch a fast path that ignores them."""
    knobs = [knob for axis_names in names for knob in _knobs(axis_names)[1:] if proposal.has(knob)]
    for _ in range(proposal.pick((0, 0, 1, 1, 1, 2))):
        knob = proposal.pick(knobs)
        proposal.set(knob, proposal[knob] + proposal.pick((1, 1, 1, -1, 2)))


def _narrow_axis(proposal: Proposal, names: AxisNames) -> LongAxis:
    """Make the image narrower than its window, which unrolled code often fails to handle."""
    axis = axis_at(proposal.point, names)
    size = proposal.between(1, axis.span - 1)
    lacking = max(axis.span - axis.extent(size), 0)
    pad = proposal.pick((names.after, names.after, names.before))
    proposal.set(pad, proposal[pad] + lacking)
    return LongAxis(names.size, size)


def _draw_size(proposal: Proposal, names: AxisNames, axis: Axis, long: LongAxis | None) -> int:
    def size_for(extent: int) -> int:
        """Return the smallest size that reaches this extent after padding and insertion."""
        return max(1, math.ceil((extent - axis.extent(1)) / (axis.ins + 1)) + 1)

    if long and long.knob == names.size:
        size = long.length
    elif small := proposal.pick_or_none((1, 2, 3) if long else (1, 2, 3, 3, 4, 5, 6, 7, 8), 60):
        size = small
    else:
        tiled_percent = 0 if long else TILED_PERCENT[names.letter]
        outputs = proposal.pick_or_none(range(1, 6), tiled_percent)
        outputs = outputs or proposal.around_tile(f"out_{names.letter}")
        leftover = proposal.below(axis.stride)  # elements that no window reaches
        size = size_for(axis.span + (outputs - 1) * axis.stride + leftover)
    return int(proposal.set(names.size, max(size, size_for(axis.span))))
