"""The small language of conditions and facts: `stride_h <= 2 and channels % 32 == 1`.

Declarations and files hold a condition as text, and `parse` turns it into a syntax tree once. Only
this package touches the tree. The engine asks about its structure through the methods here.
"""

import ast
import copy
from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, Self

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_CONDITION_CHARACTERS, MAX_CONDITION_DEPTH
from kfuzz.space.evaluation import Evaluate, evaluator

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
    """A name compared with an integer, such as `channels > 8`."""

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
    """A parsed expression over facts. Two expressions are equal if their texts are."""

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
        """The names of the facts that the expression reads."""
        nodes = list(ast.walk(self.tree))
        called = {node.func for node in nodes if isinstance(node, ast.Call)}
        return frozenset(n.id for n in nodes if isinstance(n, ast.Name) and n not in called)

    @cached_property
    def numbers(self) -> tuple[float, ...]:
        """The numeric literals in the expression, with their signs."""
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
        """The string literals in the expression, such as int8."""
        constants = (node.value for node in ast.walk(self.tree) if isinstance(node, ast.Constant))
        return frozenset(constant for constant in constants if isinstance(constant, str))

    @cached_property
    def value(self) -> Evaluate:
        """A function that evaluates the expression on one case's facts."""
        return evaluator(self.tree, columns=False)

    @cached_property
    def column(self) -> Evaluate:
        """A function that evaluates the expression on facts of which some are arrays.

        Call it with NumPy's floating-point errors ignored.
        """
        return evaluator(self.tree, columns=True)

    @property
    def name(self) -> str | None:
        """The name, if the expression is a bare name."""
        return self.tree.id if isinstance(self.tree, ast.Name) else None

    @cached_property
    def factors(self) -> tuple["Expression", ...]:
        """The factors of a product such as `groups * group_channels`, or else just `self`."""
        match self.tree:
            case ast.BinOp(left=left, op=ast.Mult(), right=right):
                return (*Expression(left).factors, *Expression(right).factors)
            case ast.IfExp(test, ast.Constant(1) as one, whole):
                parts = Expression(whole).factors
                return tuple(Expression(ast.IfExp(test, one, part.tree)) for part in parts)
        return (self,)

    @property
    def full_length(self) -> str:
        """The text of an axis length when not broadcast: `n` for `1 if per_tensor else n`."""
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
        """Return a copy with these names replaced by their values."""
        return self._replacing({name: ast.Constant(value) for name, value in values.items()})

    def renamed(self, new_name: Callable[[str], str]) -> Self:
        changed = (name for name in self.names if new_name(name) != name)
        return self._replacing({name: ast.Name(new_name(name)) for name in changed})

    def abbreviated(self, names: Mapping[str, str]) -> Self:
        """Return a copy with each subexpression whose text is a key replaced by its name."""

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
        """Whether the condition is true of a case. False if the case lacks one of its names."""
        return self.names <= facts.keys() and bool(self.value(facts))

    @cached_property
    def conjuncts(self) -> tuple["Condition", ...]:
        """The conditions that must all hold: the parts of `a and b`, or of `a < b < c`."""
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
        """The operand `a` if the condition is `not a`, otherwise None."""
        match self.tree:
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return _shared(operand)
        return None

    @cached_property
    def negated(self) -> "Condition":
        return Condition(ast.UnaryOp(ast.Not(), self.tree), f"not ({self.text})")

    @cached_property
    def bound(self) -> Bound | None:
        """The condition as a Bound, if it is one. `a > 3`, `3 < a` and `not a <= 3` are alike."""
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
        """The `n % 16` on the left of a comparison such as `n % 16 != 0` or `n % 16 > 8`."""
        match self.tree:
            case ast.Compare(left=ast.BinOp(ast.Name(name), ast.Mod(), ast.Constant(int(divisor)))):
                return Modulus(name, divisor)
        return None

    @property
    def is_equality(self) -> bool:
        """Whether the condition is a single `==` with no `%` on either side."""
        match self.tree:
            case ast.Compare(ops=[ast.Eq()]):
                return not self._uses(ast.Mod)
        return False

    @cached_property
    def picks_out_values(self) -> bool:
        """Whether it takes a remainder, or tests for one of several numbers."""
        is_list = any(isinstance(node, ast.In) for node in ast.walk(self.tree)) and not self.words
        are_equalities = self.is_choice and all(option.is_equality for option in self.disjuncts)
        return self._uses(ast.Mod) or is_list or are_equalities

    @property
    def is_choice(self) -> bool:
        """Whether the condition has the form `a or b`."""
        return isinstance(self.tree, ast.BoolOp) and isinstance(self.tree.op, ast.Or)

    @cached_property
    def crossing(self) -> "Condition":
        """The inequality that crosses over at an equality: `a < b` for `a == b`, else itself."""
        if isinstance(self.tree, ast.Compare) and self.is_equality:
            return Condition(ast.Compare(self.tree.left, [ast.Lt()], self.tree.comparators))
        return self


def syntax_tree(text: str) -> ast.expr:
    if len(text) > MAX_CONDITION_CHARACTERS:
        raise UsageError(f"a condition may have at most {MAX_CONDITION_CHARACTERS} characters")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        reason = error.msg if isinstance(error, SyntaxError) else "it cannot be parsed"
        raise UsageError(f"cannot read the condition {text[:200]!r}: {reason}") from None
    level: list[ast.AST] = [tree]
    for _ in range(MAX_CONDITION_DEPTH):
        level = [child for node in level for child in ast.iter_child_nodes(node)]
        if not level:
            return tree
    raise UsageError(f"a condition may nest at most {MAX_CONDITION_DEPTH} deep")


@lru_cache(maxsize=16384)
def parse(text: str) -> Condition:
    """Parse a condition, or raise a UsageError that says what is wrong with it."""
    condition = Condition(syntax_tree(text), text)
    condition.value  # noqa: B018 (making the evaluator rejects what the language lacks)
    return condition


def parse_expression(text: str) -> Expression:
    """Parse an expression, whose value may be a number or a string."""
    return parse(text)


def all_of(*conditions: Condition | str) -> Condition:
    """Return the conditions joined with `and`."""
    parts = [
        parse(condition) if isinstance(condition, str) else condition for condition in conditions
    ]
    if len(parts) <= 1:
        return parts[0] if parts else parse("True")
    texts = (f"({part})" if _binds_loosely(part.tree) else part.text for part in parts)
    joined = Condition(ast.BoolOp(ast.And(), [part.tree for part in parts]), " and ".join(texts))
    joined.conjuncts = tuple(conjunct for part in parts for conjunct in part.conjuncts)
    return joined


def _shared(tree: ast.expr) -> Condition:
    """Return the cached condition for a subtree, since thousands of bins may share it."""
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
    """Return the value of an integer literal, with its sign, or None for anything else."""
    match tree:
        case ast.Constant(value=int(number)):
            return int(number)
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int(number))):
            return -number
    return None
