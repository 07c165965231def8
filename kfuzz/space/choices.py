"""Enumerates the valid combinations of a few string or flag knobs, such as a case's formats.

The solver changes one knob at a time, so it seldom gets from one valid combination to another.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kfuzz.core.case import Facts
from kfuzz.space.conditions import Condition
from kfuzz.space.space import Space

MAX_KEPT = 512
_kept: dict[tuple[Any, ...], tuple[Facts, ...]] = {}


def valid_choices(space: Space, knobs: Sequence[str]) -> tuple[Facts, ...]:
    """Return every setting of the knobs that passes the checks on them alone, simplest first.

    `knobs` must be in the kernel's order, and include every knob that decides whether one of them
    has an effect.
    """
    checks = tuple(each for each in space.checks if space.support(each) <= set(knobs))
    key = (space.signature, checks, *((name, space.allowed[name]) for name in knobs))
    if key not in _kept:
        if len(_kept) >= MAX_KEPT:
            _kept.clear()
        _kept[key] = tuple(_extended(space, {}, knobs, checks))
    return _kept[key]


def _extended(
    space: Space, point: Facts, knobs: Sequence[str], checks: Sequence[Condition]
) -> Iterator[Facts]:
    if not knobs:
        yield point
        return
    knob, later = space.knobs[knobs[0]], knobs[1:]
    values = space.allowed[knob.name]
    if not knob.has_effect(point):
        values = [knob.default] if knob.default in values else []
    due = [each for each in checks if space.support(each).isdisjoint(later)]
    waiting = [each for each in checks if each not in due]
    for value in values:
        longer = point | {knob.name: value}
        facts = longer if all(each.names <= longer.keys() for each in due) else space.facts(longer)
        if all(each.value(facts) for each in due):
            yield from _extended(space, longer, later, waiting)
