"""The conditions in which a trigger may be stated, and the choice among them."""

from collections.abc import Iterable, Iterator
from itertools import permutations

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space

MOST_SOURCES = 8  # a fact of more knobs than this, such as the total work, explains nothing
TILES = (8, 16, 32, 64)
STRAY_RATE = 0.01  # the chance that a variant outside the trigger fails all the same
CONDITION_COST = 3.0  # the log-likelihood that a condition must earn
_ACROSS = {"h": "w", "height": "width", "top": "left", "bottom": "right"}
_ACROSS |= {columns: rows for rows, columns in _ACROSS.items()}


def candidates(space: Space, coverage: Coverage, facts: Facts) -> list[Condition]:
    """Conditions that hold of the case. Among equals, the earlier one is preferred."""
    knobs = [knob for knob in space.knobs.values() if knob.role is not Role.RECIPE]
    texts = []
    for knob in knobs:
        texts += _about_knob(knob, facts[knob.name])
    for name, _ in space.derived:
        if 0 < len(space.sources[name]) <= MOST_SOURCES:
            texts += _about_fact(name, facts[name])
    conditions = [*beyond_defaults(knobs, facts), *map(parse, texts)]
    conditions += (part for each in coverage.uncrossed for part in each.conjuncts)
    conditions += coverage.relations
    conditions += _about_any_item(space.signature, facts)
    conditions += map(parse, _mix_ups(knobs))
    return [each for each in dict.fromkeys(conditions) if each.value(facts)]


def _about_any_item(signature: Signature, facts: Facts) -> Iterator[Condition]:
    """A fault may strike at whichever place of a list has a value, as in `3 in pads`."""
    for each in signature.lists.values():
        if each.axes_of:  # its items are places themselves
            continue
        default = signature.defaults[each.items[0]]
        for value in sorted({value for value in each.values_at(facts) if value > default}):
            for test in (f"== {value}", f"> {value - 1}"):
                yield parse(" or ".join(f"{item} {test}" for item in each.items))


def _mix_ups(knobs: list[Knob]) -> Iterator[str]:
    """Code that reads one pad or stride in place of another is right while the two are equal."""
    numbers = [k.name for k in knobs if k.is_quantity]
    for a, b in permutations(numbers, 2):
        (kind, _, side), (other_kind, _, other_side) = a.rpartition("_"), b.rpartition("_")
        if kind and kind == other_kind and {side, other_side} <= _ACROSS.keys():
            if a < b:  # once for each pair
                yield f"{a} != {b}"
            yield f"{a} > {b}"


def transposed(name: str) -> str:
    """The name that says of columns what this one says of rows, and the other way round."""
    return "_".join(_ACROSS.get(word, word) for word in name.split("_"))


def beyond_defaults(knobs: Iterable[Knob], facts: Facts) -> list[Condition]:
    """For each knob that is off its default, that it is so in that direction."""
    moved = (knob for knob in knobs if facts[knob.name] != knob.default)
    return [parse(_beyond_default(knob, facts[knob.name])) for knob in moved]


def _beyond_default(knob: Knob, value: object) -> str:
    name = knob.name
    if isinstance(value, bool):
        return name if value else f"not {name}"
    if isinstance(value, str):
        return f"{name} == {value!r}"
    only_rises = knob.is_quantity and knob.values[0] == knob.default
    return f"{name} > {knob.default}" if only_rises else f"{name} != {knob.default}"


def _about_fact(name: str, value: bool | str | float) -> list[str]:
    if isinstance(value, bool):
        return [name, f"not {name}"]
    if isinstance(value, int):
        return list(_about_number(name, value))
    return [f"{name} == {value!r}"]


def _about_knob(knob: Knob, value: bool | str | float) -> list[str]:
    name = knob.name
    if isinstance(value, bool):
        return [name, f"not {name}"]
    if isinstance(value, str):
        return [f"{name} == {value!r}", *(f"{name} != {other!r}" for other in knob.values)]
    if knob.codes or isinstance(value, float):
        return [f"{name} == {value}"]
    return list(_about_number(name, value))


def _about_number(name: str, value: int) -> Iterator[str]:
    yield from (f"{name} == {value}", f"{name} != 0", f"{name} < 0")
    yield from (f"{name} > {limit}" for limit in (value - 1, 0, *(2**k for k in range(20))))
    yield f"{name} < {value + 1}"
    for tile in (2, 4, *TILES):
        if value >= tile - 1 and value > 1:
            yield from (f"{name} % {tile} != 0", f"{name} % {tile} == {value % tile}")


def cost(condition: Condition, space: Space) -> float:
    """`taps == 25` can stand for two plain conditions, which read better. So it costs more."""
    is_about_one_knob = len(condition.names) == 1 and condition.names <= space.knobs.keys()
    if condition.is_equality and len(space.support(condition)) > 1 and not is_about_one_knob:
        return 2.05 * CONDITION_COST
    return CONDITION_COST


def fit(table: Array, costs: Array, failed: Array, start: list[int]) -> list[int]:
    """The rows of `table` whose conjunction best explains which of its columns failed.

    It climbs from `start` by dropping a row, adding one or two, or both.
    """
    # The order of the rows decides between two ways to say one thing.
    bonus = -costs - 1e-4 * np.arange(len(table)) / len(table)

    def score(rows: list[int]) -> float:
        inside = np.asarray(table[rows].all(axis=0))
        return float(_log_likelihood(inside[None], failed)[0] + bonus[rows].sum())

    best = start
    while True:
        options = []
        for dropped in (None, *best):
            rows = [row for row in best if row != dropped]
            options.append(rows)
            for _ in range(2):
                gains = _log_likelihood(table & table[rows].all(axis=0), failed) + bonus
                gains[best + rows] = -np.inf
                rows = [*rows, int(gains.argmax())]
                options.append(rows)
        winner = max(options, key=score)
        if score(winner) <= score(best):
            return best
        best = winner


def _log_likelihood(inside: Array, failed: Array) -> Array:
    """Of the variants' fates, for each row's idea of which variants lie inside the trigger."""
    fails, passes = (inside & failed).sum(axis=1), (inside & ~failed).sum(axis=1)
    rate = (fails + 0.5) / (fails + passes + 1)
    strays = failed.sum() - fails
    result: Array = fails * np.log(rate) + passes * np.log1p(-rate) + strays * np.log(STRAY_RATE)
    return result
