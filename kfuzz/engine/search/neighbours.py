"""A *neighbour* is a case with one thing changed, which runs right after the original.

It catches a kernel that caches something between calls, under a key that omits the changed value.
Two independently drawn cases almost never share such a key.
"""

from random import Random

from kfuzz.core.case import Facts
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.space import Space

# Cache keys mostly consist of shapes, so a parameter is the most likely omission.
WEIGHTS = {Role.PARAM: 4, Role.ITEM: 4, Role.OPTION: 2, Role.SHAPE: 1, Role.RECIPE: 0}
TRIES = 8


def neighbour(space: Space, facts: Facts, rng: Random, other: Facts | None = None) -> Facts | None:
    """Return the case with one knob changed, or None if no valid change is found.

    The new value comes from `other` if that is given. Otherwise a quantity moves one step up or
    down.
    """
    knobs = [
        knob
        for name, knob in space.knobs.items()
        if len(space.allowed[name]) > 1 and knob.has_effect(facts) and WEIGHTS[knob.role]
    ]
    weights = [WEIGHTS[knob.role] for knob in knobs]
    for knob in rng.choices(knobs, weights, k=TRIES) if knobs else ():
        value = other[knob.name] if other else _other_value(space, knob, facts, rng)
        moved = space.facts(facts | {knob.name: value})
        if value != facts[knob.name] and space.admits(moved):
            return moved
    return None


def _other_value(space: Space, knob: Knob, facts: Facts, rng: Random) -> object:
    values, value = space.allowed[knob.name], facts[knob.name]
    if isinstance(value, float) and value in values:
        values = sorted(values)
    elif not knob.is_quantity:
        return rng.choice([other for other in values if other != value])
    place = values.index(value)
    step = 1 if place == 0 else -1 if place == len(values) - 1 else rng.choice((1, -1))
    return values[place + step]
