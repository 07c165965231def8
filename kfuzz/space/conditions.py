"""The small language of conditions and facts: `stride_h <= 2 and channels % 32 == 1`.

Declarations and files hold a condition as text. `parse` makes a tree of it once, and whatever the
engine wants to know of its form is a method here. Only this package works on the tree itself.
"""

import ast
import copy
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError
from kfuzz.space.evaluation import Evaluate, evaluator

MAX_LENGTH = 4000
MAX_DEPTH = 100

_SYMBOLS: dict[type[ast.cmpop], str] = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
}
_MIRRORED = {"==": "==", "!=": "!=", "<": ">", "<=": ">=", ">": "<", ">=": "<="}
_NEGATED = {"==": "!=", "!=": "==", "<": ">=", "<=": ">", ">": "<=", ">=": "<"}


class Bound(NamedTuple):
    """A name compared with a whole number, such as `channels > 8`."""

    name: str
    operator: str
    number: int


class Remainder(NamedTuple):
    """`name % divisor == value`"""

    name: str
    divisor: int
    value: int


class Modulus(NamedTuple):
    """`name % divisor`"""

    name: str
    divisor: int


class Expression:
    """Two expressions are equal if their texts are."""

    def __init__(self, tree: ast.expr, text: str | None = None) -> None:
        self.tree = tree
        self.text = ast.unparse(tree) if text is None else text

    def __str__(self) -> str:
        return self.text

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.text!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and self.text == other.text

    def __hash__(self) -> int:
        return hash(self.text)

    @cached_property
    def names(self) -> frozenset[str]:
        """The facts that it reads."""
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return frozenset(n.id for n in nodes if isinstance(n, ast.Name) and n not in called)

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """The numbers written in it, each with its sign."""
        nodes = list(ast.walk(self.tree))
        signs = (n for n in nodes if isinstance(n, ast.UnaryOp) and isinstance(n.op, ast.USub))
        negative = {sign.operand for sign in signs}
        return tuple(
            -node.value if node in negative else node.value
            for node in nodes
            if isinstance(node, ast.Constant) and isinstance(node.value, int | float)
        )

    @cached_property
    def words(self) -> frozenset[str]:
        """The words written in it, such as int8."""
        constants = (node.value for node in ast.walk(self.tree) if isinstance(node, ast.Constant))
        return frozenset(each for each in constants if isinstance(each, str))

    @cached_property
    def value(self) -> Evaluate:
        """Evaluates it over one case's facts."""
        return evaluator(self.tree, columns=False)

    @cached_property
    def column(self) -> Evaluate:
        """Evaluates it over facts of which some are arrays. Call it with NumPy's errors ignored."""
        return evaluator(self.tree, columns=True)

    @property
    def name(self) -> str | None:
        """The name, if it is nothing more than one."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @cached_property
    def factors(self) -> tuple["Expression", ...]:
        """`groups * group_channels` has two. What is no product is its own only factor."""
        match self.tree:
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return (*Expression(left).factors, *Expression(right).factors)
            case ast.IfExp(test, ast.Constant(1) as one, whole):
                parts = Expression(whole).factors
                return tuple(Expression(ast.IfExp(test, one, each.tree)) for each in parts)
        return (self,)

    @property
    def full_length(self) -> str:
        """The text of a length, without the choice in `1 if per_tensor else filters`."""
        match self.tree:
            case ast.IfExp(_, ast.Constant(1), whole):
                return ast.unparse(whole)
        return self.text

    @property
    def has_addition(self) -> bool:
        return self._uses(ast.Add)

    def _uses(self, operator: type[ast.operator]) -> bool:
        return any(isinstance(node, operator) for node in ast.walk(self.tree))

    def substituted(self, values: Mapping[str, Any]) -> Self:
        """With these values in the place of their names."""
        return self._replacing({name: ast.Constant(value) for name, value in values.items()})

    def renamed(self, new_name: Callable[[str], str]) -> Self:
        changed = (name for name in self.names if new_name(name) != name)
        return self._replacing({name: ast.Name(new_name(name)) for name in changed})

    def abbreviated(self, names: Mapping[str, str]) -> Self:
        """With a name in the place of each part whose text is among the keys."""

        class Abbreviate(ast.NodeTransformer):
            def visit(self, node: ast.AST) -> ast.AST:
                name = isinstance(node, ast.expr) and names.get(ast.unparse(node))
                return ast.Name(name) if name else self.generic_visit(node)

        tree = Abbreviate().visit(copy.deepcopy(self.tree))
        assert isinstance(tree, ast.expr)
        return type(self)(tree)

    def _replacing(self, nodes: Mapping[str, ast.expr]) -> Self:
        if self.names.isdisjoint(nodes):
            return self

        class Replace(ast.NodeTransformer):
            def visit_Name(self, node: ast.Name) -> ast.expr:
                return nodes.get(node.id, node)

        return type(self)(Replace().visit(copy.deepcopy(self.tree)))


class Condition(Expression):
    """An expression that is true or false of a case."""

    def holds(self, facts: Facts) -> bool:
        """It does not hold of a case that lacks one of its names."""
        return self.names <= facts.keys() and bool(self.value(facts))

    @cached_property
    def conjuncts(self) -> tuple["Condition", ...]:
        """`a and b`, or `a < b < c`, as conditions that can be met one at a time."""
        match self.tree:
            case ast.BoolOp(op=ast.And(), values=values):
                return tuple(part for value in values for part in _shared(value).conjuncts)
            case ast.Compare(left=first, ops=ops, comparators=rights) if len(ops) > 1:
                lefts = [first, *rights[:-1]]
                if all(isinstance(op, ast.Eq) for op in ops):  # a == b == 3 pins both a and b
                    rights = [rights[-1]] * len(rights)
                links = zip(lefts, ops, rights, strict=True)
                return tuple(_shared(ast.Compare(left, [op], [right])) for left, op, right in links)
        return (self,)

    @cached_property
    def disjuncts(self) -> tuple["Condition", ...]:
        """The conditions of which one must hold: both sides of `a or b`, or of `not (a and b)`."""
        match self.tree:
            case ast.BoolOp(op=ast.Or(), values=values):
                return tuple(part for value in values for part in _shared(value).disjuncts)
            case ast.UnaryOp(op=ast.Not(), operand=ast.BoolOp(op=ast.And(), values=values)):
                return tuple(_shared(value).negated for value in values)
        return (self,)

    @cached_property
    def comparisons(self) -> tuple["Condition", ...]:
        return tuple(_shared(node) for node in ast.walk(self.tree) if isinstance(node, ast.Compare))

    @cached_property
    def denied(self) -> "Condition | None":
        """`a`, if it is `not a`."""
        match self.tree:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _shared(operand)
        return None

    @cached_property
    def negated(self) -> "Condition":
        return Condition(ast.UnaryOp(ast.Not(), self.tree), f"not ({self.text})")

    @cached_property
    def bound(self) -> Bound | None:
        """`a > 3`, `3 < a` and `not a <= 3` are all the same bound."""
        return _bound(self.tree)

    @cached_property
    def remainder(self) -> Remainder | None:
        match self.tree:
            case ast.Compare(
                left=ast.BinOp(ast.Name(name), ast.Mod(), ast.Constant(int(divisor))),
                ops=[ast.Eq()],
                comparators=[ast.Constant(int(value))],
            ):
                return Remainder(name, divisor, value)
        return None

    @property
    def modulus(self) -> Modulus | None:
        """The remainder that it compares in any way, as `n % 16 != 0` and `n % 16 > 8` do."""
        match self.tree:
            case ast.Compare(left=ast.BinOp(ast.Name(name), ast.Mod(), ast.Constant(int(divisor)))):
                return Modulus(name, divisor)
        return None

    @property
    def is_equality(self) -> bool:
        """Whether it is one `==`, with no remainder on either side."""
        match self.tree:
            case ast.Compare(ops=[ast.Eq()]):
                return not self._uses(ast.Mod)
        return False

    @property
    def is_choice(self) -> bool:
        """Whether it is `a or b`."""
        return isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.Or)

    @cached_property
    def crossing(self) -> "Condition":
        """A condition that turns where this one may hold: `a < b` for `a == b`, else itself."""
        if isinstance(self.tree, ast.Compare) and self.is_equality:
            return Condition(ast.Compare(self.tree.left, [ast.Lt()], self.tree.comparators))
        return self


def syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_LENGTH:
        raise UsageError(f"a condition may have at most {MAX_LENGTH} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        raise UsageError(f"cannot read the condition {text[:200]!r}: {reason}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise UsageError(f"a condition may nest at most {MAX_DEPTH} deep")


@lru_cache(maxsize=16384)
def parse(text: str) -> Condition:
    """The condition, or a UsageError that says what is wrong with it."""
    condition = Condition(syntax_tree(text), text)
    condition.value  # noqa: B018 (making the evaluator rejects what the language lacks)
    return condition


def parse_expression(text: str) -> Expression:
    """The same language, where the value may be a number or a word."""
    return parse(text)


def all_of(*conditions: Condition | str) -> Condition:
    """The condition that all of these hold."""
    parts = [parse(each) if isinstance(each, str) else each for each in conditions]
    if len(parts) <= 1:
        return parts[0] if parts else parse("True")
    texts = (f"({part})" if _binds_loosely(part.tree) else part.text for part in parts)
    joined = Condition(ast.BoolOp(ast.And(), [part.tree for part in parts]), " and ".join(texts))
    joined.conjuncts = tuple(each for part in parts for each in part.conjuncts)
    return joined


def _shared(tree: ast.expr) -> Condition:
    """Thousands of bins have a part in common, which is then compiled only once."""
    return parse(ast.unparse(tree))


def _binds_loosely(tree: ast.expr) -> bool:
    is_or = isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.Or)
    return is_or or isinstance(tree, ast.IfExp)


def _bound(tree: ast.expr) -> Bound | None:
    match tree:
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            inner = _bound(operand)
            return inner and inner._replace(operator=_NEGATED[inner.operator])
        case ast.Compare(left=left, ops=[op], comparators=[right]) if type(op) in _SYMBOLS:
            symbol = _SYMBOLS[type(op)]
            if isinstance(right, ast.Name):
                left, symbol, right = right, _MIRRORED[symbol], left
            number = whole_number(right)
            if isinstance(left, ast.Name) and number is not None:
                return Bound(left.id, symbol, number)
    return None


def whole_number(tree: ast.expr) -> int | None:
    """Its value, if it is a whole number written out."""
    match tree:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return None
