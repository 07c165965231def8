"""Reads conditions as people type them, with bare words, any letter case, and terms on lists."""

import ast
import re
from collections.abc import Collection, Iterable

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError, unknown
from kfuzz.space.conditions import Condition, parse, syntax_tree
from kfuzz.space.evaluation import FUNCTIONS
from kfuzz.space.list_terms import LIST_FORMS, ListTerms
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space


def read_condition(
    text: str,
    space: Space,
    other_words: Collection[str] = (),
    events: Collection[str] | None = None,
) -> Condition:
    """Parse a typed condition and normalise it: `DType = Int8` becomes `dtype == 'int8'`.

    A condition meant for several kernels may use `other_words`, which this kernel lacks. If
    `events` is given, the condition may refer to those events and to the inputs' values.
    """
    spelled = re.sub(r"(?<![<>=!])=(?!=)", "==", text.lower())
    tree = syntax_tree(spelled.replace("&&", " and ").replace("||", " or "))
    if isinstance(tree, ast.Tuple):  # commas between conditions
        tree = ast.BoolOp(ast.And(), tree.elts)
    words = {*words_of([space.signature]), *other_words}
    inputs = set() if events is None else space.signature.inputs.keys() - space.sources.keys()
    tree = _resolve(tree, space.signature, [*space.sources, *(events or ()), *inputs], words)
    _check_input_terms(tree, inputs)
    for node in ast.walk(tree):
        if isinstance(node, ast.Constant) and isinstance(node.value, str):  # noqa: SIM102
            if node.value not in words:
                raise unknown("value in a condition", node.value, words)
    condition = parse(ast.unparse(tree))
    sample = space.facts({})
    check_types(condition.tree, sample)
    _check_whole_numbers(condition.tree, sample)
    return condition


def read_expression(text: str, signature: Signature, names: Collection[str]) -> Condition:
    """Parse a fact, rule or bin of a declaration, which may use these names.

    The text is kept as written unless a bare word or a list term has to be expanded.
    """
    tree = syntax_tree(text)
    used = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if not all(name in names or name in FUNCTIONS for name in used):
        tree = _resolve(tree, signature, names, words_of([signature]))
        text = ast.unparse(tree)
    _check_input_terms(tree, inputs=())
    return parse(text)


def words_of(signatures: Iterable[Signature]) -> set[str]:
    """Return the string values of the signatures' knobs and facts, such as int8."""
    words: set[str] = set()
    for signature in signatures:
        knobs = (knob for knob in signature.knobs.values() if isinstance(knob.default, str))
        words.update(*(knob.values for knob in knobs))
        words.update(*(fact.words for fact in signature.facts.values()))
    return words


def _resolve(
    tree: ast.expr, signature: Signature, names: Collection[str], words: set[str]
) -> ast.expr:
    """Resolve bare words and list terms, leaving only constants and `names`."""

    class Resolve(ast.NodeTransformer):
        def visit_Compare(self, node: ast.Compare) -> ast.AST:
            knob = signature.knobs.get(node.left.id) if isinstance(node.left, ast.Name) else None
            if knob and isinstance(knob.default, str):
                for side in node.comparators:
                    for term in ast.walk(side):
                        if isinstance(term, ast.Name) and term.id not in {*names, *words}:
                            raise unknown(f"value of {knob.name}", term.id, knob.values)
            return self.generic_visit(node)

        def visit_BinOp(self, node: ast.BinOp) -> ast.AST:
            match node:  # a scale such as 1 / 256. Facts are divided only with //.
                case ast.BinOp(ast.Constant(int(top)), ast.Div(), ast.Constant(int(bottom))):
                    if 0 < bottom < 2**64 and top < 2**64:
                        return ast.Constant(top / bottom)
            return self.generic_visit(node)

        def visit_Call(self, node: ast.Call) -> ast.AST:
            match node:
                case ast.Call(ast.Name("max"), [ast.Call(ast.Name("abs"), [name]) as inner]):
                    inner.args = [self.visit(name)]
                    return node
                case ast.Call(ast.Name("has_repeats"), [name]):
                    node.args = [self.visit(name)]
                    return node
            return self.generic_visit(node)

        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id in names or node.id in FUNCTIONS:
                return node
            if node.id in ("true", "false"):
                return ast.Constant(node.id == "true")
            if node.id in words:
                return ast.Constant(node.id)
            if node.id in signature.lists:
                raise UsageError(f"{node.id} is a list. {LIST_FORMS.format(node.id)}")
            raise unknown("name in a condition", node.id, [*names, *words, *signature.lists])

    resolved: ast.expr = Resolve().visit(ListTerms(signature).visit(tree))
    return resolved


def _check_input_terms(tree: ast.expr, inputs: Collection[str]) -> None:
    """Check that inputs, and only inputs, appear in terms such as `min(x)` and `1 in x`."""
    as_input: list[ast.AST] = []
    for node in ast.walk(tree):
        match node:
            case ast.Call(ast.Name("min" | "max" | "abs" | "has_repeats"), [argument]):
                as_input.append(argument)
            case ast.Compare(_, ops, sides):
                pairs = zip(ops, sides, strict=True)
                as_input += [side for op, side in pairs if isinstance(op, ast.In | ast.NotIn)]
    for node in ast.walk(tree):
        if not isinstance(node, ast.Name):
            continue
        if node.id in inputs and node not in as_input:
            name = node.id
            raise UsageError(f"{name} is an input. Write min({name}), max({name}) or 1 in {name}.")
        if node.id not in inputs and node in as_input:
            raise UsageError(
                f"{ast.unparse(tree)[:200]!r} is not allowed in a condition: {node.id} is one "
                "value, where several are needed"
            )


def _check_whole_numbers(tree: ast.expr, sample: Facts) -> None:
    for node in ast.walk(tree):
        match node:
            case ast.Call(func=ast.Name("gcd" | "divisor" as function)):
                if _is_fractional(node, sample):
                    raise UsageError(
                        f"in the condition {ast.unparse(tree)[:200]!r}, {function} takes only "
                        "whole numbers, written without a decimal point"
                    )


def _is_fractional(node: ast.AST, sample: Facts) -> bool:
    match node:
        case ast.Constant(value=value):
            return isinstance(value, float)
        case ast.Name(id=name):
            return isinstance(sample.get(name), float)
        case ast.Compare() | ast.BoolOp() | ast.UnaryOp(op=ast.Not()):
            return False
    return any(_is_fractional(child, sample) for child in ast.iter_child_nodes(node))


def check_types(tree: ast.expr, sample: Facts) -> None:
    """Check that strings are only tested for equality, and only against other strings."""

    def is_word(node: ast.AST) -> bool:
        value = sample.get(node.id) if isinstance(node, ast.Name) else getattr(node, "value", None)
        return isinstance(value, str)

    stray = {node for node in ast.walk(tree) if is_word(node)}
    for node in ast.walk(tree):
        if isinstance(node, ast.Compare):
            sides = [e for s in (node.left, *node.comparators) for e in getattr(s, "elts", [s])]
            equality = all(
                isinstance(op, ast.Eq | ast.NotEq | ast.In | ast.NotIn) for op in node.ops
            )
            if equality and all(map(is_word, sides)):
                stray -= set(sides)
    if stray:
        word = min(map(ast.unparse, stray))
        raise UsageError(
            f"in the condition {ast.unparse(tree)!r}, {word} is a word: it can only be compared "
            "with another word, by ==, != or in"
        )
