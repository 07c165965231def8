"""Evaluates an expression over sets of values, to learn which results are impossible.

A result may include values that the expression never takes, but it never lacks one that it does.
"""

import ast
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from kfuzz.space.evaluation import FUNCTIONS, MAX_DIVISOR


class Span(NamedTuple):
    """The numbers from `low` to `high`. A flag is 0 or 1."""

    low: float
    high: float
    step: int | None = None  # of integers, or 0 for a single one. None allows any real number


Possible: TypeAlias = Span | frozenset[str]
FALSE, TRUE, EITHER = Span(0, 0, 0), Span(1, 1, 0), Span(0, 1, 1)
ANY_NUMBER = Span(-math.inf, math.inf)


def possible(values: Sequence[Any]) -> Possible:
    """Return the set that covers a knob's values."""
    if isinstance(values, range):
        return Span(values[0], values[-1], values.step if len(values) > 1 else 0)
    if isinstance(values[0], str):
        return frozenset(values)
    if any(isinstance(value, float) for value in values):
        return Span(min(values), max(values))
    return Span(min(values), max(values), math.gcd(*(value - values[0] for value in values)))


def truth(result: Possible) -> bool | None:
    """Return whether a condition with these possible results holds, or None if that depends."""
    if not isinstance(result, Span):
        return None
    return {TRUE: False, FALSE: True}.get(_equal(result, FALSE))


def either(test: bool | None, yes: Possible, no: Possible) -> Possible:
    """Return the possible results of `yes if test else no`."""
    if test is not None:
        return yes if test else no
    if isinstance(yes, Span) and isinstance(no, Span):
        return _union(yes, no)
    return yes | no if isinstance(yes, frozenset) and isinstance(no, frozenset) else ANY_NUMBER


def clipped(values: Possible, low: float = -math.inf, high: float = math.inf) -> Possible:
    """Return the integers among these values that lie in a range. If none do, all are kept."""
    if not isinstance(values, Span) or not values.step:
        return values
    first = values.low if low <= values.low else low + (values.low - low) % values.step
    last = values.high if high >= values.high else high - (high - values.low) % values.step
    return values if first > last else Span(first, last, values.step if first < last else 0)


def evaluate(tree: ast.expr, names: Mapping[str, Possible]) -> Possible:
    """Return the possible results of an expression, given the possible values of its names.

    A key such as "span <= extent" says that this holds, which bounds `extent - span`.
    """
    match tree:
        case ast.Name(name):
            return names[name]
        case ast.Constant(value):
            return possible((value,))
        case ast.BinOp(ast.Name(larger), ast.Sub(), ast.Name(smaller)) if (
            f"{smaller} <= {larger}" in names
        ):
            return clipped(_arithmetic(_difference, names[larger], names[smaller]), low=0)
        case ast.BinOp(left, op, right):
            return _arithmetic(_OPERATORS[type(op)], evaluate(left, names), evaluate(right, names))
        case ast.Compare(first, ops, rights):
            links = zip([first, *rights], ops, rights, strict=False)
            return _joined(True, [_compared(*link, names) for link in links])
        case ast.BoolOp(op, values):
            return _joined(isinstance(op, ast.And), [evaluate(value, names) for value in values])
        case ast.IfExp(test, yes, no):
            return either(truth(evaluate(test, names)), evaluate(yes, names), evaluate(no, names))
        case ast.UnaryOp(ast.Not(), operand):
            return _negated(evaluate(operand, names))
        case ast.UnaryOp(ast.USub(), operand):
            return _arithmetic(_difference, FALSE, evaluate(operand, names))
        case ast.Call(ast.Name(name), [left, right]):
            a, b = evaluate(left, names), evaluate(right, names)
            if isinstance(a, Span) and isinstance(b, Span) and a.step == b.step == 0:
                return possible((FUNCTIONS[name][0](int(a.low), int(b.low)),))
            return _arithmetic(_FUNCTIONS[name], a, b)
    return ANY_NUMBER


def _negated(result: Possible) -> Span:
    return _flag(None if (holds := truth(result)) is None else not holds)


def _flag(holds: bool | None) -> Span:
    return EITHER if holds is None else TRUE if holds else FALSE


def _joined(is_and: bool, parts: Sequence[Possible]) -> Span:
    truths = set(map(truth, parts))
    if (not is_and) in truths:
        return _flag(not is_and)
    return EITHER if None in truths else _flag(is_and)


def _compared(
    left: ast.expr, op: ast.cmpop, right: ast.expr, names: Mapping[str, Possible]
) -> Span:
    a = evaluate(left, names)
    if isinstance(op, ast.In | ast.NotIn):
        if not isinstance(right, ast.Tuple | ast.List | ast.Set):
            return EITHER
        items = [evaluate(item, names) for item in right.elts]
        is_in = _joined(False, [_equal(a, item) for item in items])
        return is_in if isinstance(op, ast.In) else _negated(is_in)
    b = evaluate(right, names)
    if isinstance(op, ast.Eq | ast.NotEq):
        return _equal(a, b) if isinstance(op, ast.Eq) else _negated(_equal(a, b))
    if not (isinstance(a, Span) and isinstance(b, Span)):
        return EITHER
    if isinstance(op, ast.Gt | ast.LtE):
        a, b = b, a
    is_less = TRUE if a.high < b.low else FALSE if a.low >= b.high else EITHER
    return is_less if isinstance(op, ast.Lt | ast.Gt) else _negated(is_less)


def _equal(a: Possible, b: Possible) -> Span:
    if isinstance(a, frozenset) and isinstance(b, frozenset):
        return FALSE if a.isdisjoint(b) else TRUE if len(a | b) == 1 else EITHER
    if not (isinstance(a, Span) and isinstance(b, Span)):
        return EITHER if ANY_NUMBER in (a, b) else FALSE
    if a.high < b.low or b.high < a.low:
        return FALSE
    if a.low == a.high == b.low == b.high:
        return TRUE
    if a.step is not None and b.step is not None and (a.low - b.low) % math.gcd(a.step, b.step):
        return FALSE
    return EITHER


def _arithmetic(operation: Callable[[Span, Span], Span], a: Possible, b: Possible) -> Span:
    if not (isinstance(a, Span) and isinstance(b, Span)) or ANY_NUMBER in (a, b):
        return ANY_NUMBER
    result = operation(a, b)
    return result._replace(step=0) if result.step and result.low == result.high else result


def _union(a: Span, b: Span) -> Span:
    step = None
    if a.step is not None and b.step is not None:
        step = math.gcd(a.step, b.step, int(a.low - b.low))
    return Span(min(a.low, b.low), max(a.high, b.high), step)


def _sum(a: Span, b: Span) -> Span:
    step = None if a.step is None or b.step is None else math.gcd(a.step, b.step)
    return Span(a.low + b.low, a.high + b.high, step)


def _difference(a: Span, b: Span) -> Span:
    return _sum(a, Span(-b.high, -b.low, b.step))


def _product(a: Span, b: Span) -> Span:
    corners = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
    step = None
    if a.step is not None and b.step is not None:
        step = math.gcd(int(a.low) * b.step, int(b.low) * a.step, a.step * b.step)
    return Span(min(corners), max(corners), step)


def _quotient(a: Span, b: Span) -> Span:
    if a.step is None or b.step is None:
        return ANY_NUMBER
    divisors = [end for end in (b.low, b.high, -1, 1) if end and b.low <= end <= b.high]
    results = [x // y for x in (a.low, a.high) for y in divisors] + [0] * (b.low <= 0 <= b.high)
    return Span(min(results), max(results), 1)


def _remainder(a: Span, b: Span) -> Span:
    if a.step is None or b.step is None:
        return ANY_NUMBER
    if b.step == 0 and b.low > 0:
        if a.low // b.low == a.high // b.low:
            return Span(a.low % b.low, a.high % b.low, a.step)
        step = math.gcd(a.step, int(b.low))
        return Span(a.low % step, b.low - step + a.low % step, step)
    if 0 <= a.low <= a.high < b.low:
        return a
    return Span(min(b.low + 1, 0), max(b.high - 1, 0), 1)


def _extreme(choose: Callable[[float, float], float], a: Span, b: Span) -> Span:
    return Span(choose(a.low, b.low), choose(a.high, b.high), _union(a, b).step)


def _rounded_up(a: Span, b: Span) -> Span:
    count = _arithmetic(_quotient, _difference(FALSE, a), b)
    return _arithmetic(_product, _arithmetic(_difference, FALSE, count), b)


_OPERATORS: dict[type[ast.operator], Callable[[Span, Span], Span]] = {
    ast.Add: _sum,
    ast.Sub: _difference,
    ast.Mult: _product,
    ast.FloorDiv: _quotient,
    ast.Mod: _remainder,
}
_FUNCTIONS: dict[str, Callable[[Span, Span], Span]] = {
    "min": lambda a, b: _extreme(min, a, b),
    "max": lambda a, b: _extreme(max, a, b),
    "gcd": lambda a, b: Span(0, max(-a.low, a.high, -b.low, b.high), 1),
    "up": _rounded_up,
    "divisor": lambda a, b: Span(1, max(min(a.high, b.high, MAX_DIVISOR), 1), 1),
}
