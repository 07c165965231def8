"""Conditions as users type them, and the space that they leave to draw from."""

import ast
import re
from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError, unknown
from kfuzz.space.conditions import FUNCTIONS, both, parse, syntax_tree
from kfuzz.space.draw import Strategy
from kfuzz.space.space import Space

# The most multiply-adds in any case, and the most elements that it may hold once padded.
MAX_WORK, MAX_FOOTPRINT = 2**28, 2**26
SEARCH_TRIES = 40


def condition(text: str, space: Space) -> str:
    """`text` in its standard form: `DType = Int8` becomes `dtype == 'int8'`."""
    spelled = re.sub(r"(?<![<>=!])=(?!=)", "==", text.lower())
    tree = syntax_tree(spelled.replace("&&", " and ").replace("||", " or "))
    if isinstance(tree, ast.Tuple):  # commas between conditions
        tree = ast.BoolOp(ast.And(), tree.elts)
    words = {
        v for knob in space.knobs.values() if isinstance(knob.default, str) for v in knob.values
    }

    class Resolve(ast.NodeTransformer):
        def visit_Name(self, node: ast.Name) -> ast.expr:
            if node.id in space.sources or node.id in FUNCTIONS:
                return node
            if node.id in ("true", "false"):
                return ast.Constant(node.id == "true")
            if node.id in words:
                return ast.Constant(node.id)
            raise unknown("name in a condition", node.id, [*space.sources, *words])

        def visit_Constant(self, node: ast.Constant) -> ast.expr:
            if isinstance(node.value, str) and node.value not in words:
                raise unknown("value in a condition", node.value, words)
            return node

    tree = Resolve().visit(tree)
    standard = ast.unparse(tree)
    parse(standard)
    _check_types(tree, space)
    return standard


def _check_types(tree: ast.expr, space: Space) -> None:
    """Words may only be tested for equality, and only against other words."""
    sample = space.facts({})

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


@dataclass(frozen=True)
class Region:
    """A space that is known not to be empty."""

    space: Space
    witness: Facts  # one of its points, for a draw that finds no other


def region(space: Space, strategy: Strategy, conditions: Sequence[str]) -> Region | None:
    """The space under these standard conditions and the smallest budget that leaves a case."""
    for work in (strategy.most_work, 2**23, MAX_WORK):
        footprint = min(2 * work, MAX_FOOTPRINT)
        narrowed = space.narrowed(*conditions, f"work <= {work}", f"footprint <= {footprint}")
        if witness := strategy.sample(narrowed, Random(0), SEARCH_TRIES):
            return Region(narrowed, witness)
    return None


def nothing_satisfies(space: Space, conditions: Sequence[str], target: str) -> UsageError:
    if not conditions:
        limits = ", ".join(rule.condition for rule in space.limits.rules or space.rules)
        return UsageError(
            f"found no case of {space.signature.name} within what {target} supports: {limits}"
        )
    names = frozenset().union(*(parse(each).names for each in conditions))
    rules = [rule.condition for rule in space.rules if names & parse(rule.condition).names]
    limits = f" Its limits include {', '.join(rules)}." if rules else ""
    return UsageError(
        f"found no case of {space.signature.name} on {target} that satisfies "
        f"{both(*conditions)!r}.{limits}"
    )
