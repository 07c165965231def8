"""Turns a syntax tree into a function of a case's facts.

Each allowed node becomes a closure, and any other node is an error. Nothing is passed to `eval`. A
tree is evaluated on single values, or on NumPy columns to test many cases at once.
"""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from functools import lru_cache, reduce
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.errors import UsageError
from kfuzz.space.input_values import InputValues

Evaluate: TypeAlias = Callable[[Mapping[str, Any]], Any]
MAX_DIVISOR = 256
MAX_NUMBER = 2**40  # leaves room for products in the int64 of a column
_UNDEFINED = (TypeError, ValueError, OverflowError)


@lru_cache(maxsize=4096)
def _divisor(n: int, at_most: int) -> int:
    """The largest divisor of n that is at most `at_most` and MAX_DIVISOR, or 1."""
    return next((d for d in range(min(n, at_most, MAX_DIVISOR), 1, -1) if n % d == 0), 1)


def _divisors(n: Any, at_most: Any) -> Any:
    largest = np.ones(np.broadcast(n, at_most).shape, int)
    for d in range(2, int(min(np.max(at_most), MAX_DIVISOR)) + 1):
        largest[(n % d == 0) & (d <= np.minimum(n, at_most))] = d
    return largest


def _times(a: Any, b: Any) -> Any:
    return (a + 0) * (b + 0)  # `+ 0` rejects a string, which `*` would repeat until memory ran out


def _floordiv(a: Any, b: Any) -> Any:
    return a // b if b else 0  # NumPy's answer, so that both ways of evaluating agree


def _mod(a: Any, b: Any) -> Any:
    return a % b if b else 0


def _times_columns(a: Any, b: Any) -> Any:
    return _count(a) * _count(b)


def _floordiv_columns(a: Any, b: Any) -> Any:
    if type(b) is int and b and type(a) is int:  # much of a formula does not read the column
        return a // b
    return _zero_where_undefined(np.floor_divide(a, b), b)


def _mod_columns(a: Any, b: Any) -> Any:
    return _zero_where_undefined(np.mod(a, b), b)


def _zero_where_undefined(result: Any, divisor: Any) -> Any:
    """Make division by zero give 0 for floats, as NumPy does for integers."""
    return np.where(divisor == 0, 0, result) if result.dtype.kind == "f" else result


def _count(column: Any) -> Any:
    """Convert a column to numbers, since NumPy would add two boolean columns as `or`."""
    is_integers = type(column) is np.ndarray and column.dtype.kind == "i"
    return column if is_integers else column + 0


# Each operation over single values, and over columns.
_Operation: TypeAlias = tuple[Callable[..., Any], Callable[..., Any]]


_OPERATORS: dict[type[ast.AST], _Operation] = {
    ast.Add: (operator.add, lambda a, b: _count(a) + b),
    ast.Sub: (operator.sub, lambda a, b: _count(a) - b),
    ast.Mult: (_times, _times_columns),
    ast.FloorDiv: (_floordiv, _floordiv_columns),
    ast.Mod: (_mod, _mod_columns),
    ast.USub: (operator.neg, lambda a: -_count(a)),
    ast.Not: (operator.not_, np.logical_not),
    ast.Eq: (operator.eq, operator.eq),
    ast.NotEq: (operator.ne, operator.ne),
    ast.Lt: (operator.lt, operator.lt),
    ast.LtE: (operator.le, operator.le),
    ast.Gt: (operator.gt, operator.gt),
    ast.GtE: (operator.ge, operator.ge),
}


FUNCTIONS: dict[str, _Operation] = {
    "min": (min, np.minimum),
    "max": (max, np.maximum),
    "gcd": (math.gcd, np.gcd),
    "up": (lambda n, a: -_floordiv(-n, a) * a, lambda n, a: -_floordiv_columns(-n, a) * a),
    "divisor": (_divisor, _divisors),
}


def evaluator(node: ast.expr, columns: bool) -> Evaluate:
    match node:
        case ast.Name(id=name) if name not in FUNCTIONS:
            return operator.itemgetter(name)
        case ast.Constant(value=str() | int() | float() as constant):
            if not isinstance(constant, str) and abs(constant) > MAX_NUMBER:
                raise UsageError(f"numbers in a condition may be at most {MAX_NUMBER}")
            return lambda facts: constant
        case ast.UnaryOp(op=op, operand=operand) if type(op) in _OPERATORS:
            return _unary(_OPERATORS[type(op)], operand, columns)
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _OPERATORS:
            return _binary(_OPERATORS[type(op)], left, right, columns)
        case ast.Call(func=ast.Name(id=name), args=[left, right], keywords=[]) if name in FUNCTIONS:
            return _binary(FUNCTIONS[name], left, right, columns)
        case ast.Call(ast.Name("min" | "max" as function), [ast.Name(name)], []):
            end = operator.attrgetter("minimum" if function == "min" else "maximum")
            return _of_input(name, lambda values, _: end(values), math.nan, columns)
        case ast.Call(ast.Name("max"), [ast.Call(ast.Name("abs"), [ast.Name(name)], [])], []):
            return _of_input(name, lambda values, _: values.magnitude, math.nan, columns)
        case ast.Call(ast.Name("has_repeats"), [ast.Name(name)], []):
            return _of_input(name, lambda values, _: values.has_repeats, False, columns)
        case ast.Compare(left=left, ops=ops, comparators=rights):
            links = zip([left, *rights], ops, rights, strict=False)
            return _join(True, [_compare(*link, columns) for link in links], columns)
        case ast.BoolOp(op=op, values=values):
            parts = [evaluator(value, columns) for value in values]
            return _join(isinstance(op, ast.And), parts, columns)
        case ast.IfExp(test=test, body=body, orelse=orelse):
            ask, yes, no = (evaluator(part, columns) for part in (test, body, orelse))
            if columns:
                return lambda facts: np.where(ask(facts), yes(facts), no(facts))
            return lambda facts: yes(facts) if ask(facts) else no(facts)
    raise _not_allowed(node)


def _select(operation: _Operation, columns: bool) -> Callable[..., Any]:
    over_values, over_columns = operation
    return over_columns if columns else over_values


def _not_allowed(node: ast.expr) -> UsageError:
    return UsageError(
        f"{ast.unparse(node)[:200]!r} is not allowed in a condition. Use names, numbers, "
        f"+ - * // %, comparisons, in (...), and, or, not, and {'(a, b), '.join(FUNCTIONS)}(a, b)."
    )


def _undefined(error: Exception, *operands: ast.expr) -> UsageError:
    named = " and ".join(repr(ast.unparse(operand)[:200]) for operand in operands)
    why = "a string, a fraction or a number that is too large"
    if isinstance(error, OverflowError):
        why = "a number that is too large"
    return UsageError(f"a condition cannot be evaluated on {named}: it involves {why}")


def _unary(operation: _Operation, operand: ast.expr, columns: bool) -> Evaluate:
    apply, inner = _select(operation, columns), evaluator(operand, columns)

    def evaluate(facts: Mapping[str, Any]) -> Any:
        try:
            return apply(inner(facts))
        except _UNDEFINED as error:
            raise _undefined(error, operand) from None

    return evaluate


def _binary(operation: _Operation, left: ast.expr, right: ast.expr, columns: bool) -> Evaluate:
    apply, a, b = _select(operation, columns), evaluator(left, columns), evaluator(right, columns)
    constant = right.value if isinstance(right, ast.Constant) else None

    def evaluate(facts: Mapping[str, Any]) -> Any:
        try:
            # A constant on the right is by far the commonest form, and this is a third faster.
            return apply(a(facts), b(facts) if constant is None else constant)
        except _UNDEFINED as error:
            raise _undefined(error, left, right) from None

    return evaluate


def _compare(left: ast.expr, op: ast.cmpop, right: ast.expr, columns: bool) -> Evaluate:
    if type(op) in _OPERATORS:
        return _binary(_OPERATORS[type(op)], left, right, columns)
    if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.Tuple | ast.List | ast.Set):
        outside = isinstance(op, ast.NotIn)
        test = _OPERATORS[ast.NotEq if outside else ast.Eq]
        if right.elts:
            return _join(outside, [_binary(test, left, e, columns) for e in right.elts], columns)
    if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.Name):
        wanted = isinstance(op, ast.In)
        value = evaluator(left, columns)
        return _of_input(
            right.id, lambda values, v: values.has(v) == wanted, not wanted, columns, value
        )
    raise _not_allowed(ast.Compare(left, [op], [right]))


def _of_input(
    name: str,
    read: Callable[[InputValues, Any], Any],
    if_absent: Any,
    columns: bool,
    argument: Evaluate = lambda facts: None,
) -> Evaluate:
    def of_one(values: Any, given: Any) -> Any:
        return read(values, given) if isinstance(values, InputValues) else if_absent

    def of_column(facts: Mapping[str, Any]) -> Any:
        pairs = np.broadcast(facts[name], argument(facts))
        return np.array([of_one(values, given) for values, given in pairs])

    return of_column if columns else lambda facts: of_one(facts.get(name), argument(facts))


def _join(conjunction: bool, parts: list[Evaluate], columns: bool) -> Evaluate:
    if len(parts) == 1:
        return parts[0]
    if columns:
        merge = np.logical_and if conjunction else np.logical_or
        return lambda facts: reduce(merge, [part(facts) for part in parts])

    def short_circuit(facts: Mapping[str, Any]) -> bool:
        for part in parts:
            if bool(part(facts)) != conjunction:
                return not conjunction
        return conjunction

    return short_circuit
