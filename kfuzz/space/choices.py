"""Enumerates the valid combinations of a few string or flag knobs, such as a case's formats.

The solver changes one knob at a time, so it seldom gets from one valid combination to another.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from kfuzz.core.case import Facts
from kfuzz.space.conditions import Condition
from kfuzz.space.space import Space

MAX_CACHED = 512
_cache: dict[tuple[Any, ...], tuple[Facts, ...]] = {}


def valid_choices(space: Space, knobs: Sequence[str]) -> tuple[Facts, ...]:
    """Return every setting of the knobs that passes the checks on them alone, simplest first.

    `knobs` must be in the kernel's order, and include every knob that decides whether one of them
    has an effect.
    """
    checks = tuple(check for check in space.checks if space.support(check) <= set(knobs))
    key = (space.signature, checks, *((name, space.allowed[name]) for name in knobs))
    if key not in _cache:
        if len(_cache) >= MAX_CACHED:
            _cache.clear()
        _cache[key] = tuple(_extend(space, {}, knobs, checks))
    return _cache[key]


def _extend(
    space: Space, point: Facts, knobs: Sequence[str], checks: Sequence[Condition]
) -> Iterator[Facts]:
    if not knobs:
        yield point
        return
    knob, later = space.knobs[knobs[0]], knobs[1:]
    values = space.allowed[knob.name]
    if not knob.has_effect(point):
        values = [knob.default] if knob.default in values else []
    due = [check for check in checks if space.support(check).isdisjoint(later)]
    waiting = [check for check in checks if check not in due]
    for value in values:
        longer = point | {knob.name: value}
        facts = (
            longer if all(check.names <= longer.keys() for check in due) else space.facts(longer)
        )
        if all(check.value(facts) for check in due):
            yield from _extend(space, longer, later, waiting)
