"""A complete search of a space: it finds a point, or proves that there is none.

It splits the knobs' values into ever smaller boxes, and drops a box once `intervals.py` shows that
no point in it can pass some check. It is slower than `solver.py`, so it is used only where the
answer must be sure. It tries low values first, so its point is a small one.
"""

import ast
import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Sequence
from typing import Any, TypeAlias

from kfuzz.core.case import Facts
from kfuzz.space import intervals
from kfuzz.space.conditions import Condition
from kfuzz.space.contradictions import has_contradiction
from kfuzz.space.intervals import Possible
from kfuzz.space.space import Space

MAX_BOXES = 8000
FIRST_RESTART = 200  # boxes; a restart begins with the checks that have proved hardest

Box: TypeAlias = dict[str, Sequence[Any]]


class Undecided(Exception):
    """The search ran out of boxes before it found a point or a proof."""


def find_point(space: Space, max_boxes: int = MAX_BOXES) -> Facts | None:
    """Return the facts of a point in the space, or None if it has none. May raise Undecided."""
    if space.plainly_empty:
        return None
    if has_contradiction(space, _possible_values(space, space.allowed, space.checks)):
        return None
    failures: Counter[Condition] = Counter()
    limit = FIRST_RESTART
    while 4 * limit < max_boxes:
        try:
            return _search(space, failures, limit)
        except Undecided:
            max_boxes, limit = max_boxes - limit, 3 * limit
    return _search(space, failures, max_boxes)


def _search(space: Space, failures: Counter[Condition], limit: int) -> Facts | None:
    waiting, checks = [dict(space.allowed)], space.checks
    for _ in range(limit):
        if not waiting:
            return None
        box = waiting.pop()
        names = _possible_values(space, box, checks)
        truths = {c: intervals.truth(intervals.evaluate(c.tree, names)) for c in checks}
        if failed := [check for check, holds in truths.items() if holds is False]:
            failures.update(failed)
            continue
        corner = space.facts({name: _simplest(space, name, box[name]) for name in box})
        if space.admits(corner):
            return corner
        unmet = [check for check in space.checks if not check.value(corner)]
        free = {
            check: [k for k in sorted(space.support(check)) if len(box[k]) > 1] for check in unmet
        }
        if not unmet or not all(free.values()):  # a check fails whatever the other knobs are
            continue
        check = max(unmet, key=lambda each: (1 + failures[each]) / len(free[each]))
        # A flag or a format decides much, and has few values.
        knob = max(free[check], key=lambda k: (not space.knobs[k].is_quantity, _spread(box[k])))
        waiting += [box | {knob: half} for half in reversed(_halves(box[knob]))]
    if waiting:
        raise Undecided
    return None


def _possible_values(space: Space, box: Box, checks: Sequence[Condition]) -> dict[str, Possible]:
    """Return the values that each name in the checks may have at a point that passes them."""
    read = frozenset().union(*(space.reads[name] for check in checks for name in check.names))
    names = {name: intervals.possible(box[name]) for name in read & box.keys()}
    for name, gate, default in space.gates:
        if name in read:
            is_open = intervals.truth(intervals.evaluate(gate.tree, names))
            names[name] = intervals.either(is_open, names[name], intervals.possible((default,)))
    names |= {text: intervals.TRUE for check in checks if (text := _ordering(check))}
    bounds = [check.bound for check in checks if check.bound]
    for name, expression in space.derived:
        if name in read:
            names[name] = intervals.evaluate(expression.tree, names)
            for _, operator, number in (bound for bound in bounds if bound.name == name):
                low = number + (operator == ">") if operator in ("==", ">", ">=") else -math.inf
                high = number - (operator == "<") if operator in ("==", "<", "<=") else math.inf
                names[name] = intervals.clipped(names[name], low, high)
    return names


def _ordering(check: Condition) -> str | None:
    """Return `a <= b` if the check says that of two names."""
    match check.tree:
        case ast.Compare(ast.Name(a), [ast.Lt() | ast.LtE()], [ast.Name(b)]):
            return f"{a} <= {b}"
        case ast.Compare(ast.Name(a), [ast.Gt() | ast.GtE()], [ast.Name(b)]):
            return f"{b} <= {a}"
    return None


def _simplest(space: Space, name: str, values: Sequence[Any]) -> Any:
    default = space.knobs[name].default
    return default if default in values else values[0]


def _spread(values: Sequence[Any]) -> float:
    """Return the ratio of a knob's ends. Sizes multiply, so that is what loosens a bound."""
    if isinstance(values[0], str):
        return len(values)
    return float((max(abs(values[0]), abs(values[-1])) + 1) / (max(values[0], 0) + 1))


def _halves(values: Sequence[Any]) -> tuple[Sequence[Any], Sequence[Any]]:
    """Split values in two. A wide range of sizes is split at its geometric mean."""
    cut = len(values) // 2
    if isinstance(values, range) and values[-1] > 4 * values[0] >= 0:
        cut = bisect_right(values, math.isqrt((values[0] + 1) * values[-1]))
    cut = min(max(cut, 1), len(values) - 1)
    return values[:cut], values[cut:]
