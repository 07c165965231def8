"""Finds two or three checks that contradict each other, such as `m > n` and `n > m`.

Splitting values cannot prove that, since both may hold in every box along the diagonal. Here each
comparison becomes a polynomial that must be 0 or more, and a sum of such polynomials must be too.
"""

import ast
from collections import defaultdict
from collections.abc import Iterator, Mapping
from itertools import combinations, product
from typing import TypeAlias

from kfuzz.space import intervals
from kfuzz.space.intervals import Possible, Span
from kfuzz.space.space import Space

# Maps each product of variables to its coefficient. A variable is how far a knob, or an expression
# that is no polynomial, lies above its lowest value. So no variable is ever negative.
Polynomial: TypeAlias = dict[tuple[str, ...], int]
MAX_TERMS, MAX_INEQUALITIES = 64, 40


def has_contradiction(space: Space, names: Mapping[str, Possible]) -> bool:
    """Return True if the checks cannot all hold, given the possible values of their `names`."""
    expander = _Expander(space, names)
    found = [each for check in space.checks for each in expander.inequalities(check.tree)]
    inequalities = found[-MAX_INEQUALITIES:]
    groups = (group for count in (1, 2, 3) for group in combinations(inequalities, count))
    return any(_is_negative(_sum(*group)) for group in groups)


def _is_negative(polynomial: Polynomial) -> bool:
    return polynomial.get((), 0) < 0 and all(factor <= 0 for factor in polynomial.values())


def _sum(*terms: Polynomial) -> Polynomial:
    total: Polynomial = defaultdict(int)
    for term in terms:
        for variables, factor in term.items():
            total[variables] += factor
    return total


def _product(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum(*({tuple(sorted(x + y)): a[x] * b[y]} for x, y in product(a, b)))


def _difference(a: Polynomial, b: Polynomial) -> Polynomial:
    return _sum(a, _product(b, {(): -1}))


class _Expander:
    def __init__(self, space: Space, names: Mapping[str, Possible]) -> None:
        self.names, self.facts = names, dict(space.derived)

    def inequalities(self, check: ast.expr) -> Iterator[Polynomial]:
        """Yield polynomials that are 0 or more wherever the check holds."""
        match check:
            case ast.Compare(left, [op], [right]):
                a, b = self.expanded(left), self.expanded(right)
                if a is None or b is None:
                    return
                gap: Polynomial = {(): -1 if isinstance(op, ast.Lt | ast.Gt) else 0}
                if isinstance(op, ast.Gt | ast.GtE | ast.Eq):
                    yield _sum(_difference(a, b), gap)
                if isinstance(op, ast.Lt | ast.LtE | ast.Eq):
                    yield _sum(_difference(b, a), gap)

    def expanded(self, tree: ast.expr) -> Polynomial | None:
        """Return an expression as a polynomial, or None if it may be no integer."""
        values = intervals.evaluate(tree, self.names)
        if not isinstance(values, Span) or values.step is None:
            return None
        lowest: Polynomial = {(): int(values.low)}
        if values.low == values.high:
            return lowest
        match tree:
            case ast.Name(name) if name in self.facts:
                return self.expanded(self.facts[name].tree)
            case ast.BinOp(left, ast.Add() | ast.Sub() | ast.Mult() as op, right):
                a, b = self.expanded(left), self.expanded(right)
                if a is not None and b is not None and len(a) * len(b) <= MAX_TERMS:
                    if isinstance(op, ast.Mult):
                        return _product(a, b)
                    return _sum(a, b) if isinstance(op, ast.Add) else _difference(a, b)
        return lowest | {(ast.unparse(tree),): 1}
