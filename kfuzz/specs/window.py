"""The knobs and facts that every sliding-window kernel shares."""

from typing import NamedTuple

from kfuzz.core.limits import Rule
from kfuzz.space.signature import Knob, Role

MAX_SIZE = 2**20  # of any one axis
MAX_STEP = 255  # of a stride, pad, dilation or insertion: what a byte holds


class AxisNames(NamedTuple):
    """What a kernel calls the quantities of one spatial axis."""

    letter: str
    size: str
    before: str
    after: str

    def spell(self, text: str) -> str:
        """Fill `{a}`, `{size}`, `{before}` and `{after}` in a condition written for both axes."""
        return text.format(a=self.letter, size=self.size, before=self.before, after=self.after)


FOUR_PADS = (
    AxisNames("h", "height", "pad_top", "pad_bottom"),
    AxisNames("w", "width", "pad_left", "pad_right"),
)
TWO_PADS = (AxisNames("h", "height", "pad_h", "pad_h"), AxisNames("w", "width", "pad_w", "pad_w"))


def size(name: str) -> Knob:
    return Knob(name, range(1, MAX_SIZE + 1), 1, Role.SHAPE)


def steps(*names: str) -> tuple[Knob, ...]:
    """Strides and dilations."""
    return tuple(Knob(name, range(1, MAX_STEP + 1), 1) for name in names)


def gaps(*names: str) -> tuple[Knob, ...]:
    """Pads and insertions."""
    return tuple(Knob(name, range(MAX_STEP + 1), 0) for name in names)


def flag(name: str, role: Role = Role.PARAM, when: str | None = None) -> Knob:
    return Knob(name, (False, True), False, role, when)


def geometry(axes: tuple[AxisNames, ...], knobs: tuple[Knob, ...]) -> dict[str, str]:
    """The facts of a window, leaving out the terms for which the kernel has no knob."""
    has = {knob.name for knob in knobs}
    facts = {}
    for axis in axes:
        a = axis.letter
        extent = axis.size
        if f"ins_{a}" in has:
            extent = f"({axis.size} - 1) * (ins_{a} + 1) + 1 + ins_last_{a}"
        if axis.before in has:
            extent += f" + {axis.before} + {axis.after}"
        dilated = f"dilation_{a}" in has
        facts[f"extent_{a}"] = extent
        facts[f"span_{a}"] = f"(kernel_{a} - 1) * dilation_{a} + 1" if dilated else f"kernel_{a}"
        facts[f"out_{a}"] = f"(extent_{a} - span_{a}) // stride_{a} + 1"
    return facts | {"taps": "kernel_h * kernel_w"}


def window_fits(*, enforced: bool) -> tuple[Rule, ...]:
    return tuple(Rule(f"window-fits-{a}", f"span_{a} <= extent_{a}", enforced) for a in "hw")
