"""Moves a point into a space by changing as few knobs as it can.

This is min-conflicts search: take a failing check, try each knob that it depends on at many values
at once, and keep the value that fixes it and breaks the fewest others. The search is incomplete, so
None means "not found". A caller that needs to be sure uses `exact.py`.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import lru_cache
from random import Random
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.space.conditions import Condition
from kfuzz.space.knobs import Role
from kfuzz.space.narrowing import MAX_SCAN
from kfuzz.space.space import Space, nearest

MAX_MOVES = 10
MAX_RESTARTS = 2
WINDOW = 40  # values tried at the start of a knob's range, and on each side of its current value
DENSE = 2048  # values tried at the start of the range, for a goal that few values meet
MAX_COLUMN_VALUE = 2**62  # a point with larger sizes would overflow a column
_EXPONENTS = np.linspace(0, 1, 2 * WINDOW)


class _Move(NamedTuple):
    conflicts: int  # checks that hold now and would not
    knob: str
    value: Any


def solve(
    space: Space, point: Facts, rng: Random, keep: Collection[str] = (), moves: int = MAX_MOVES
) -> Facts | None:
    """Return the facts of a nearby point in the space, without changing the knobs in `keep`."""
    if space.plainly_empty:
        return None
    given = space.signature.defaults | point
    point = _nearest_point(space, given)
    # Knobs at a conditional default follow it, so a full-range clamp stays so if the dtype changes.
    followers = {
        name: knob
        for name, knob in space.knobs.items()
        if knob.other_defaults and name not in keep and given[name] == knob.default_at(given)
    }
    last, restarts = None, 0
    for _ in range(moves + space.moves_for_a_dtype):
        followers.pop(last or "", None)
        for name, follower in followers.items():
            point[name] = nearest(space.allowed[name], follower.default_at(point))
        facts = space.facts(point)
        broken = [check for check in space.checks if not check.value(facts)]
        if not broken:
            return facts
        if abs(facts.get("work", 0)) + abs(facts.get("footprint", 0)) > MAX_COLUMN_VALUE:
            return None
        goal = rng.choice(broken)
        knobs = sorted(
            k for k in space.support(goal) if k not in keep and len(space.allowed[k]) > 1
        )
        if not knobs or restarts > MAX_RESTARTS:
            return None
        rng.shuffle(knobs)
        # Sizes first, since a parameter that is moved changes what the case is about. The knob
        # that was just moved comes last, or two checks would pass it back and forth.
        knobs.sort(key=lambda k: (k == last, space.knobs[k].role is not Role.SHAPE))
        held = [check for check in space.checks if check not in broken]
        if move := _Step(space, point, facts, goal, held, rng).best_move(knobs):
            last, point[move.knob] = move.knob, move.value
        elif restarts and goal.is_choice:  # each alternative needs several moves, so commit to one
            chosen = space.narrowed(rng.choice(goal.disjuncts))
            if not chosen.plainly_empty and all(point[k] in chosen.allowed[k] for k in keep):
                space, point = chosen, _nearest_point(chosen, point)
            restarts += 1
        else:  # no single knob fixes it, so re-randomise some of them
            restarts += 1
            for knob in knobs[: rng.randint(1, len(knobs))]:
                point[knob] = rng.choice(space.allowed[knob][: rng.choice((1, 1, 4, 16))])
    return None


def _nearest_point(space: Space, point: Facts) -> Facts:
    return {
        name: point[name] if point[name] in values else nearest(values, point[name])
        for name, values in space.allowed.items()
    }


@dataclass(frozen=True)
class _Step:
    """The search for one move that satisfies `goal`."""

    space: Space
    point: Facts
    facts: Facts
    goal: Condition
    held: list[Condition]
    rng: Random

    @np.errstate(all="ignore")
    def best_move(self, knobs: list[str]) -> _Move | None:
        best = None
        for knob in knobs:
            values = self._fixing_values(knob)
            if len(values):
                move = self._choose(knob, values)
                best = move if best is None or move.conflicts < best.conflicts else best
                if best.conflicts == 0:
                    break
        return best

    def _fixing_values(self, knob: str) -> Array:
        """Return values of the knob that satisfy the goal."""
        allowed, current = self.space.allowed[knob], self.point[knob]
        values = _sample_values(allowed, current)
        if len(values) == len(allowed):
            return self._satisfying(knob, values)
        if self.goal.picks_out_values and max(self.goal.numbers, default=0) > WINDOW:
            # A multiple of 128, or a listed size, lies between the sampled values.
            named = [number for number in self.goal.numbers if number in allowed]
            more = [_as_array(allowed[:DENSE]), np.array(named, int)]
            return self._satisfying(knob, _distinct(np.concatenate([values, *more])))
        # Most values were skipped, so scan the gaps across which the goal flips. An equality may
        # hold at no sampled value, but its two sides cross between two of them.
        turning = self._column(self.goal.crossing, knob, values)
        turns = np.flatnonzero(turning[1:] != turning[:-1])
        gaps = [range(values[i], values[i + 1], allowed[1] - allowed[0]) for i in turns[:2]]
        between = [_as_array(gap) for gap in gaps if 1 < len(gap) <= MAX_SCAN]
        if not self.goal.is_equality and not between:
            found: Array = values[turning]
            return found
        return self._satisfying(knob, _distinct(np.concatenate([values, *between])))

    def _satisfying(self, knob: str, values: Array) -> Array:
        found: Array = values[self._column(self.goal, knob, values)]
        return found

    def _choose(self, knob: str, values: Array) -> _Move:
        """Choose a value that breaks the fewest checks: usually the closest, on a boundary."""
        if values.dtype.kind == "i":
            values = values[np.argsort(np.abs(values - self.point[knob]), kind="stable")]
            values = np.concatenate(
                [values[: 4 * WINDOW], values[4 * WINDOW :: len(values) // WINDOW + 1]]
            )
        affected = [check for check in self.held if knob in self.space.support(check)]
        columns = self._columns(affected, knob, values)
        conflicts = np.zeros(len(values), int)
        for check in affected:
            conflicts += np.logical_not(check.column(columns))
        choices = values[conflicts == conflicts.min()]
        rank = 0 if self.rng.random() < 0.6 else self.rng.randrange(min(len(choices), 5))
        return _Move(int(conflicts.min()), knob, choices[rank].item())

    def _column(self, expr: Condition, knob: str, values: Array) -> Array:
        return np.asarray(expr.column(self._columns([expr], knob, values)), bool)

    def _columns(self, exprs: list[Condition], knob: str, values: Array) -> Facts:
        """Return the facts that these expressions read, as columns over one knob's values."""
        space, columns = self.space, self.facts | {knob: values}
        wanted = frozenset().union(*(space.reads[name] for expr in exprs for name in expr.names))
        for name, gate, default in space.gates:
            if name in wanted and knob in space.sources[name]:
                ungated = values if name == knob else self.point[name]
                columns[name] = np.where(gate.column(columns), ungated, default)
        for name, expr in space.derived:
            if name in wanted and knob in space.sources[name]:
                columns[name] = expr.column(columns)
        return columns


def _distinct(values: Array) -> Array:
    """Return the values in order, each once. `np.unique` hashes them, which is far slower."""
    values = np.sort(values)
    distinct: Array = values[np.append(True, values[1:] != values[:-1])]
    return distinct


def _as_array(values: Sequence[Any]) -> Array:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return np.array(values)


@lru_cache(maxsize=1024)
def _sample_values(values: Sequence[Any], current: Any) -> Array:
    """Sample a knob's values: the first, those near `current`, and log-spaced others."""
    if not isinstance(values, range) or len(values) <= 2 * WINDOW:
        return _as_array(values)
    here = values.index(current)
    spread = (len(values) ** _EXPONENTS).round().astype(int) - 1
    places = np.concatenate([np.arange(WINDOW), np.arange(here - WINDOW, here + WINDOW), spread])
    chosen: Array = values.start + values.step * _distinct(places.clip(0, len(values) - 1))
    return chosen
