"""Narrows one knob's values by a condition on that knob alone, so that it holds by construction."""

import ast
import math
from bisect import bisect_left
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.case import Array
from kfuzz.space.conditions import Condition, whole_number

# More values than this are not tested one by one. The solver then has to meet the condition.
MAX_SCAN = 2**18
MAX_LISTED = 4096


class Narrowed(NamedTuple):
    values: Sequence[Any]  # those that may meet the condition
    is_exact: bool  # whether all of them do


@lru_cache(maxsize=16384)
def narrow(name: str, values: Sequence[Any], condition: Condition) -> Narrowed:
    """Return the values that may meet a condition. Multiples, lists and ranges need no scan."""

    def holds(value: Any) -> bool:
        return bool(condition.value({name: value}))

    if not isinstance(values, range):
        return Narrowed(tuple(filter(holds, values)), True)
    if not values:
        return Narrowed(values, True)
    bound = condition.bound
    if bound and bound.operator == "==":
        return Narrowed(range(bound.number, bound.number + (bound.number in values)), True)
    if bound and bound.operator != "!=":
        first = holds(values[0])
        turn = bisect_left(values, True, key=lambda value: holds(value) != first)
        return Narrowed(values[:turn] if first else values[turn:], True)
    if len(values) <= MAX_SCAN:
        return _scanned(name, values, condition)
    if (listed := _listed(name, values, condition)) is not None:
        return Narrowed(tuple(sorted(listed)), True)
    return _periodic(name, values, condition) or Narrowed(values, False)


def _passing(name: str, values: range, condition: Condition) -> Array:
    column = np.arange(values.start, values.stop, values.step)
    with np.errstate(all="ignore"):
        return np.compress(np.asarray(condition.column({name: column}), bool), column)


def _scanned(name: str, values: range, condition: Condition) -> Narrowed:
    kept = _passing(name, values, condition)
    strides = np.diff(kept)
    if len(kept) > 1 and (strides == strides[0]).all():
        return Narrowed(range(kept[0], kept[-1] + 1, strides[0]), True)
    if len(kept) > MAX_LISTED:
        return Narrowed(range(kept[0], kept[-1] + 1, values.step), False)
    return Narrowed(tuple(kept.tolist()), True)


def _listed(name: str, values: range, condition: Condition) -> set[int] | None:
    """Return the few values that meet `n in (128, 256)` or `n < 4 or n == 64`, or else None."""
    match condition.tree:
        case ast.Compare(ast.Name(), [ast.In()], [ast.Tuple(items) | ast.List(items)]):
            numbers = [whole_number(item) for item in items]
            if None not in numbers:
                return {number for number in numbers if number is not None and number in values}
    if len(condition.disjuncts) == 1:
        return None
    listed: set[int] = set()
    for option in condition.disjuncts:
        kept: Sequence[int] = values
        for part in option.conjuncts:
            kept, is_exact = narrow(name, kept, part) if part.names else (kept, False)
            if not is_exact:
                return None
        if len(kept) > MAX_LISTED:
            return None
        listed.update(kept)
    return listed


def _periodic(name: str, values: range, condition: Condition) -> Narrowed | None:
    """Narrow by a condition on remainders, such as `n % 128 == 0`, by testing one period."""
    period = _period(condition.tree)
    if not period or period > MAX_SCAN // 2:
        return None
    kept = _passing(name, values[: 2 * period], condition)
    if not len(kept):
        return Narrowed(range(0), True)
    strides = np.diff(kept)
    if (strides == strides[0]).all():
        return Narrowed(range(kept[0], values.stop, strides[0]), True)
    return None


def _period(tree: ast.AST) -> int:
    """Return a step in its one name after which an expression repeats, or 0 if none is known."""
    match tree:
        case ast.BinOp(left, ast.Mod(), ast.Constant(int(divisor))) if _is_polynomial(left):
            return divisor
        case ast.Name():
            return 0
    return math.lcm(*map(_period, ast.iter_child_nodes(tree)))


def _is_polynomial(tree: ast.expr) -> bool:
    match tree:
        case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult(), right):
            return _is_polynomial(left) and _is_polynomial(right)
    return isinstance(tree, ast.Name) or whole_number(tree) is not None
