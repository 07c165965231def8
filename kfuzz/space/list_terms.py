"""Rewrites terms on lists, such as `perm == [1, 0]`, in terms of the lists' knobs."""

import ast

from kfuzz.core.errors import UsageError
from kfuzz.space.conditions import syntax_tree, whole_number
from kfuzz.space.knobs import KnobList
from kfuzz.space.signature import Signature

LIST_FORMS = "Write {0}[0], {0}[-1], len({0}), sum({0}), prod({0}), 1 in {0} or {0} == [1, 2]."


class ListTerms(ast.NodeTransformer):
    """Replaces list terms with knobs. An item past the list's length reads as its default."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature

    def visit_Subscript(self, node: ast.Subscript) -> ast.AST:
        seq = self._list(node.value)
        self.generic_visit(node)
        return syntax_tree(self._item(seq, node.slice)) if seq else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        match node:
            case ast.Call(ast.Name(function), [argument], []) if seq := self._list(argument):
                if function == "len":
                    return ast.Name(seq.length)
                if function == "sum":
                    return syntax_tree(" + ".join(self._items_or(seq, 0)))
                if function == "prod":
                    return syntax_tree(" * ".join(self._items_or(seq, 1)))
        return self.generic_visit(node)

    def visit_Compare(self, node: ast.Compare) -> ast.AST:
        self.generic_visit(node)
        match node:
            case ast.Compare(left, [ast.In() | ast.NotIn()], [right]) if seq := self._list(right):
                tests = (
                    f"{seq.length} > {index} and {item} == ({ast.unparse(left)})"
                    for index, item in enumerate(seq.items)
                )
                text = " or ".join(tests)
            case ast.Compare(
                left, [ast.Eq() | ast.NotEq()], [ast.List(values) | ast.Tuple(values)]
            ):
                if not (seq := self._list(left)):
                    return node
                if len(values) > len(seq.items):
                    raise UsageError(f"{seq.name} has at most {len(seq.items)} items")
                knobs = seq.holding([f"({ast.unparse(value)})" for value in values])
                text = " and ".join(f"{name} == {value}" for name, value in knobs.items())
            case ast.Compare(left, [ast.Eq() | ast.NotEq()], [right]):
                ours, theirs = self._list(left), self._list(right)
                if not (ours and theirs):
                    return node
                if ours.from_end != theirs.from_end:
                    raise UsageError(f"{ours.name} and {theirs.name} must be compared item by item")
                pairs = enumerate(zip(ours.items, theirs.items, strict=False))
                same = (f"({ours.length} <= {index} or {a} == {b})" for index, (a, b) in pairs)
                text = " and ".join([f"{ours.length} == {theirs.length}", *same])
            case _:
                return node
        is_negated = isinstance(node.ops[0], ast.NotIn | ast.NotEq)
        return syntax_tree(f"not ({text})" if is_negated else text)

    def _list(self, node: ast.expr) -> KnobList | None:
        return self.signature.lists.get(node.id) if isinstance(node, ast.Name) else None

    def _items_or(self, seq: KnobList, neutral: int) -> list[str]:
        return [
            item
            if self.signature.defaults[item] == neutral
            else f"({item} if {seq.length} > {index} else {neutral})"
            for index, item in enumerate(seq.items)
        ]

    def _item(self, seq: KnobList, index: ast.expr) -> str:
        number = whole_number(index)
        if number is None:
            position = f"({ast.unparse(index)})"
            if seq.from_end:
                position = f"{seq.length} - 1 - {position}"
            return self._item_at(seq, position)
        if not -len(seq.items) <= number < len(seq.items):
            raise UsageError(f"{seq.name} has at most {len(seq.items)} items")
        if seq.from_end and number < 0:
            return seq.items[-number - 1]
        if seq.from_end:
            return self._item_at(seq, f"{seq.length} - {number + 1}")
        if number >= 0:
            return seq.items[number]
        if number == -1 and f"{seq.name}_last" in self.signature.facts:
            return f"{seq.name}_last"
        return self._item_at(seq, f"{seq.length} - {-number}")

    def _item_at(self, seq: KnobList, position: str) -> str:
        """Return an expression that selects the item whose knob is at `position`."""
        choices = (f"{item} if {position} == {i} else " for i, item in enumerate(seq.items))
        return "".join(choices) + repr(self.signature.defaults[seq.items[0]])
