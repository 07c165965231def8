"""The knobs, facts and rules that every sliding-window kernel shares."""

from collections.abc import Collection, Iterable
from typing import TypeAlias

from kfuzz.core.limits import Rule
from kfuzz.operators.terms import KnobTerm
from kfuzz.strategies.images import AxisNames

Knobs: TypeAlias = dict[str, KnobTerm]

SIZE = range(1, 2**20 + 1)  # of any one axis
STEP = range(1, 256)  # a stride or a dilation, which must fit in a byte
GAP = range(256)  # a pad or an insertion
FLAG = (False, True)


def knobs_of(term: KnobTerm, *names: str) -> Knobs:
    """Return a knob for each name, all with the same values."""
    return dict.fromkeys(names, term)


def window_facts(axes: tuple[AxisNames, ...], knobs: Collection[str]) -> dict[str, str]:
    """Return the facts of a window, omitting the terms for which the kernel has no knob."""
    facts = {}
    for axis in axes:
        a = axis.letter
        extent = axis.size
        if f"ins_{a}" in knobs:
            extent = f"({axis.size} - 1) * (ins_{a} + 1) + 1 + ins_last_{a}"
        if axis.before in knobs:
            extent += f" + {axis.before} + {axis.after}"
        dilated = f"dilation_{a}" in knobs
        facts[f"extent_{a}"] = extent
        facts[f"span_{a}"] = f"(kernel_{a} - 1) * dilation_{a} + 1" if dilated else f"kernel_{a}"
        facts[f"out_{a}"] = f"(extent_{a} - span_{a}) // stride_{a} + 1"
    return facts | {"taps": " * ".join(f"kernel_{axis.letter}" for axis in axes)}


def window_fits(*, enforced: bool, letters: Iterable[str] = "hw") -> tuple[Rule, ...]:
    """Return the rules that a window is no longer than the padded input along each axis."""
    return tuple(Rule(f"window-fits-{a}", f"span_{a} <= extent_{a}", enforced) for a in letters)
