"""Moves a point into a space by changing as few knobs as it can.

This is min-conflicts search: take a broken check, try each knob behind it at many values at once,
and keep the value that mends it and breaks the fewest others. It is not complete, so None means
"not found", and callers that need to be sure try again from other points.
"""

from collections.abc import Collection, Sequence
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.expr import Expr, Facts
from kfuzz.core.signature import Role
from kfuzz.core.space import MAX_SCAN, Space, nearest

MAX_MOVES = 10
NEAR = 40  # values tried at the start of a knob's range, and on each side of where it is


class _Move(NamedTuple):
    conflicts: int  # checks that hold now and would not
    knob: str
    value: Any


def solve(space: Space, point: Facts, rng: Random, keep: Collection[str] = ()) -> Facts | None:
    """The facts of a nearby point that the space admits, with the knobs in `keep` unmoved."""
    if space.plainly_empty:
        return None
    given = space.signature.defaults | point
    point = {name: nearest(values, given[name]) for name, values in space.allowed.items()}
    last = None
    for _ in range(MAX_MOVES):
        facts = space.facts(point)
        broken = [check for check in space.checks if not check.value(facts)]
        if not broken:
            return facts
        goal = rng.choice(broken)
        knobs = sorted(k for k in space.support(goal) if k not in keep and space.allowed[k][1:])
        if not knobs:
            return None
        rng.shuffle(knobs)
        # Sizes first, since a parameter that is moved changes what the case is about. The knob
        # that was just moved comes last, or two checks would pass it back and forth.
        knobs.sort(key=lambda k: (k == last, space.knobs[k].role is not Role.SHAPE))
        held = [check for check in space.checks if check not in broken]
        move = _best_move(space, point, facts, goal, held, knobs, rng, thorough=False)
        move = move or _best_move(space, point, facts, goal, held, knobs, rng, thorough=True)
        if move:
            last, point[move.knob] = move.knob, move.value
        else:  # no one knob mends it, so start some of them afresh
            for knob in knobs[: rng.randint(1, len(knobs))]:
                point[knob] = rng.choice(space.allowed[knob][: rng.choice((1, 4, 16))])
    return None


def _best_move(
    space: Space,
    point: Facts,
    facts: Facts,
    goal: Expr,
    held: list[Expr],
    knobs: list[str],
    rng: Random,
    thorough: bool,
) -> _Move | None:
    best = None
    for knob in knobs:
        allowed = space.allowed[knob]
        if thorough and not 2 * NEAR < len(allowed) <= MAX_SCAN:
            continue
        values = _every(allowed) if thorough else _some(allowed, point[knob])
        move = _choose(space, point, facts, goal, held, knob, values, rng)
        if (
            move
            and not thorough
            and isinstance(allowed, range)
            and abs(move.value - point[knob]) > NEAR
        ):
            # It came off the ladder, whose rungs are few. The boundary lies somewhere below it.
            rung = allowed.index(move.value)
            between = allowed[rung * 3 // 4 : rung * 5 // 4 + 2]
            if len(between) <= MAX_SCAN:
                move = _choose(space, point, facts, goal, held, knob, _every(between), rng)
        if move and (best is None or move.conflicts < best.conflicts):
            best = move
            if best.conflicts == 0:
                break
    return best


@np.errstate(all="ignore")
def _choose(
    space: Space,
    point: Facts,
    facts: Facts,
    goal: Expr,
    held: list[Expr],
    knob: str,
    values: Array,
    rng: Random,
) -> _Move | None:
    """Of the values that mend the goal and break least, usually the closest: a boundary."""
    columns, varying = _columns(space, point, facts, knob, values)
    mends = np.flatnonzero(goal.column(columns))
    if not len(mends):
        return None
    conflicts = np.zeros(len(values), int)
    for check in held:
        if not varying.isdisjoint(check.names):
            conflicts += np.logical_not(check.column(columns))
    fewest = int(conflicts[mends].min())
    choices = values[mends[conflicts[mends] == fewest]]
    if choices.dtype.kind == "i":
        choices = choices[np.argsort(np.abs(choices - point[knob]), kind="stable")]
    rank = 0 if rng.random() < 0.6 else rng.randrange(min(len(choices), 5))
    return _Move(fewest, knob, choices[rank].item())


def _columns(
    space: Space, point: Facts, facts: Facts, knob: str, values: Array
) -> tuple[Facts, set[str]]:
    """The facts for each value of one knob, and the names of those that vary with it."""
    columns, varying = facts | {knob: values}, {knob}
    for name, gate, default in space.gates:
        if name == knob or not varying.isdisjoint(gate.names):
            ungated = values if name == knob else point[name]
            columns[name] = np.where(gate.column(columns), ungated, default)
            varying.add(name)
    for name, expr in space.derived:
        if not varying.isdisjoint(expr.names):
            columns[name] = expr.column(columns)
            varying.add(name)
    return columns, varying


def _every(values: Sequence[Any]) -> Array:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return np.array(values)


@lru_cache(maxsize=1024)
def _some(values: Sequence[Any], current: Any) -> Array:
    """The first values, those around the current one, and a geometric ladder through the rest."""
    if not isinstance(values, range) or len(values) <= 2 * NEAR:
        return _every(values)
    here = values.index(current)
    ladder = np.geomspace(1, len(values), 2 * NEAR).round().astype(int) - 1
    places = np.concatenate([np.arange(NEAR), np.arange(here - NEAR, here + NEAR), ladder])
    chosen: Array = values.start + values.step * np.unique(places.clip(0, len(values) - 1))
    return chosen
