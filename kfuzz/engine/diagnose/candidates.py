"""The conditions in which a trigger may be stated, and the choice among them."""

import re
from collections.abc import Iterator
from itertools import permutations

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import conjuncts, parse
from kfuzz.space.signature import Knob, Role
from kfuzz.space.space import Space

MOST_SOURCES = 8  # a fact of more knobs than this, such as the total work, explains nothing
TILES = (8, 16, 32, 64)
STRAY_RATE = 0.01  # the chance that a variant outside the trigger fails all the same
CONDITION_COST = 3.0  # the log-likelihood that a condition must earn
_ACROSS = {"h": "w", "height": "width", "top": "left", "bottom": "right"}
_ACROSS |= {columns: rows for rows, columns in _ACROSS.items()}


def candidates(space: Space, coverage: Coverage, facts: Facts) -> list[str]:
    """Conditions that hold of the case. Among equals, the earlier one is preferred."""
    knobs = [knob for knob in space.knobs.values() if knob.role is not Role.RECIPE]
    texts = [beyond_default(knob, facts[knob.name]) for knob in knobs]
    for knob in knobs:
        texts += _about_knob(knob, facts[knob.name])
    for name, _ in space.derived:
        if 0 < len(space.sources[name]) <= MOST_SOURCES:
            is_flag = isinstance(facts[name], bool)
            texts += (name, f"not {name}") if is_flag else _about_number(name, facts[name])
    texts += (part for point in coverage.points for part in conjuncts(point))
    relations = coverage.kernel.coverage.relations
    texts += (text for text in relations if parse(text).names <= space.sources.keys())
    texts += _mix_ups(knobs)
    return [text for text in dict.fromkeys(texts) if parse(text).value(facts)]


def _mix_ups(knobs: list[Knob]) -> Iterator[str]:
    """Code that reads one pad or stride in place of another is right while the two are equal."""
    numbers = [k.name for k in knobs if isinstance(k.values, range) and not k.codes]
    for a, b in permutations(numbers, 2):
        (kind, _, side), (other_kind, _, other_side) = a.rpartition("_"), b.rpartition("_")
        if kind and kind == other_kind and {side, other_side} <= _ACROSS.keys():
            yield from [f"{a} != {b}"] * (a < b)
            yield f"{a} > {b}"


def transposed(text: str) -> str:
    """A name or a condition, said of columns where it speaks of rows, and the other way round."""
    return re.sub(r"[a-z]+", lambda word: _ACROSS.get(word[0], word[0]), text)


def beyond_default(knob: Knob, value: object) -> str:
    """That the knob is off its default, in the direction of this value."""
    name = knob.name
    if value == knob.default:
        return "False"
    if isinstance(value, bool):
        return name if value else f"not {name}"
    if isinstance(value, str):
        return f"{name} == {value!r}"
    signed = knob.codes or knob.values[0] < knob.default or not isinstance(knob.values, range)
    return f"{name} {'!=' if signed else '>'} {knob.default}"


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


def cost(condition: str, space: Space) -> float:
    """`taps == 25` can stand for two plain conditions, which read better. So it costs more."""
    expr = parse(condition)
    shorthand = " == " in condition and "%" not in condition and len(space.support(expr)) > 1
    gated = len(expr.names) == 1 and min(expr.names) in space.knobs
    return CONDITION_COST * (2.05 if shorthand and not gated else 1)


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
