"""Turns the `knobs` argument of `add_kernel` into knobs, with the lists and rules they imply."""

import keyword
import re
from collections.abc import Collection, Sequence
from itertools import combinations, pairwise
from typing import Any

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.limits import Rule
from kfuzz.core.size_limits import MAX_LIST_ITEMS
from kfuzz.operators.terms import AxesOf, AxisOf, KnobTerm, ListOf, PermutationOf, Values
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.knobs import Knob, KnobList, Role
from kfuzz.space.signature import Signature
from kfuzz.space.where import read_expression


class KnobTable:
    def __init__(self, read_off_inputs: Collection[str]) -> None:
        self.read_off_inputs = read_off_inputs
        self.knobs: list[Knob] = []
        self.lists: dict[str, KnobList] = {}
        self.rules: list[Rule] = []

    def add(self, name: str, term: KnobTerm) -> None:
        match term:
            case ListOf():
                self._add_list(name, term)
            case AxisOf(shape):
                axes = self._shape(shape)
                self.knobs.append(Knob(name, range(len(axes.items)), 0, axis_of=shape))
                self._require(f"{name}-in-range", f"{name} < {axes.length}")
            case AxesOf(shape):
                self._add_axes(name, self._shape(shape))
            case PermutationOf(shape):
                self._add_permutation(name, self._shape(shape))
            case Values():
                self._add_values(name, term)
            case _:
                self._add_values(name, _in_order(term))

    def _add_values(self, name: str, term: Values) -> None:
        values = _validate_values(term.values)
        default = _default_value(values) if term.default is None else term.default
        for value in (default, *term.default_where.values()):
            if value not in values:
                raise UsageError(f"the default {value!r} is not among its values")
        is_parameter = (
            name not in self.read_off_inputs if term.parameter is None else term.parameter
        )
        role = Role.PARAM if is_parameter else Role.SHAPE
        self.knobs.append(
            Knob(
                name,
                values,
                default,
                Role.OPTION if term.option else role,
                when=self._condition(term.when) if term.when else None,
                stored=parse(term.stored) if term.stored else None,
                codes=term.codes,
                other_defaults=tuple(
                    (self._condition(text), value) for text, value in term.default_where.items()
                ),
            )
        )

    def _condition(self, text: str) -> Condition:
        """Parse a knob's condition. It may name only earlier knobs, since knobs apply in order."""
        earlier = Signature("", self.knobs, lists=list(self.lists.values()))
        return read_expression(text, earlier, earlier.names)

    def _add_list(self, name: str, term: ListOf) -> None:
        if not isinstance(term.values, range):
            raise UsageError("the values of a list must be a range")
        is_parameter = name not in self.read_off_inputs
        if is_parameter and term.from_end:
            raise UsageError("from_end is only for a list that is a part of a shape")
        role = Role.ITEM if is_parameter else Role.SHAPE
        follows = term.length if isinstance(term.length, str) else None
        if isinstance(term.length, str):
            length = self._knob(self._shape(term.length).length)
        else:
            length = self._add_length(term.length_name or f"{name}_len", term.length, role)
        stem, count = term.item_name or name, length.values[-1]
        items = [f"{stem}_{i + 1}" if term.from_end else f"{stem}{i}" for i in range(count)]
        values = _validate_values(term.values)
        self._add_items(items, length, values, [_default_value(values)] * count, role)
        self.lists[name] = KnobList(
            name, length.name, tuple(items), is_parameter, term.from_end, follows
        )

    def _add_axes(self, name: str, shape: KnobList) -> None:
        rank = len(shape.items)
        length = self._add_length(f"{name}_len", range(1, rank + 1), Role.ITEM)
        items = [f"{name}{i}" for i in range(rank)]
        self._add_items(items, length, range(rank), range(rank), Role.ITEM)
        self.lists[name] = KnobList(name, length.name, tuple(items), True, axes_of=shape.name)
        self._require_in_range(self.lists[name], shape)
        pairs = enumerate(pairwise(items), 1)
        rising = (f"({length.name} <= {i} or {before} < {item})" for i, (before, item) in pairs)
        self._require(f"{name}-rising", *rising)

    def _add_permutation(self, name: str, shape: KnobList) -> None:
        rank = len(shape.items)
        items = [f"{name}{i}" for i in range(rank)]
        self._add_items(items, self._knob(shape.length), range(rank), range(rank), Role.ITEM)
        self.lists[name] = KnobList(
            name, shape.length, tuple(items), True, follows=shape.name, axes_of=shape.name
        )
        self._require_in_range(self.lists[name], shape)
        self._require(f"{name}-distinct", *(f"{a} != {b}" for a, b in combinations(items, 2)))

    def _add_length(self, name: str, lengths: range, role: Role) -> Knob:
        is_range = isinstance(lengths, range) and lengths and lengths.step == 1
        if not is_range or not (lengths[0] >= 0 and 1 <= lengths[-1] <= MAX_LIST_ITEMS):
            raise UsageError(
                f"length must be a shape's name, or a range within 0 to {MAX_LIST_ITEMS}"
            )
        self.knobs.append(Knob(name, lengths, lengths[0], role))
        return self.knobs[-1]

    def _add_items(
        self,
        names: Sequence[str],
        length: Knob,
        values: Sequence[int],
        defaults: Sequence[int],
        role: Role,
    ) -> None:
        for index, (name, default) in enumerate(zip(names, defaults, strict=True)):
            is_always_there = index < length.values[0]
            when = None if is_always_there else parse(f"{length.name} > {index}")
            self.knobs.append(Knob(name, values, default, role, when))

    def _require_in_range(self, axes: KnobList, shape: KnobList) -> None:
        items = enumerate(axes.items)
        tests = (f"({axes.length} <= {i} or {item} < {shape.length})" for i, item in items)
        self._require(f"{axes.name}-in-range", *tests)

    def _require(self, name: str, *conditions: str) -> None:
        if conditions:
            self.rules.append(Rule(name, " and ".join(conditions), enforced=False))

    def _knob(self, name: str) -> Knob:
        return next(knob for knob in self.knobs if knob.name == name)

    def _shape(self, name: str) -> KnobList:
        shapes = {n: knob_list for n, knob_list in self.lists.items() if not knob_list.is_parameter}
        if name not in shapes:
            raise UsageError(f"{unknown('shape', name, shapes)} A shape must be declared first.")
        if shapes[name].from_end:
            raise UsageError(
                f"cannot refer to {name}: it has from_end=True, so its axes have no fixed numbers"
            )
        return shapes[name]


def is_word(text: object) -> bool:
    if not isinstance(text, str):
        return False
    return bool(re.fullmatch(r"[a-z][a-z0-9_]*", text)) and not keyword.iskeyword(text)


def _validate_values(values: Sequence[Any]) -> Sequence[Any]:
    if isinstance(values, range) and values and values.step > 0:
        return values
    are_alike = isinstance(values, list | tuple) and len({type(value) for value in values}) == 1
    if are_alike and (isinstance(values[0], int | float) or all(map(is_word, values))):
        return tuple(dict.fromkeys(values))
    raise UsageError(
        "must be an ascending range, or a tuple of booleans, integers, floats or lower-case words"
    )


def _in_order(given: Sequence[Any]) -> Values:
    """Turn a plain sequence into `Values`. A tuple of numbers defaults to the one nearest 0."""
    values = _validate_values(given)
    if isinstance(values, range) or isinstance(values[0], str):
        return Values(values)
    return Values(tuple(sorted(values)), default=min(values, key=abs))


def _default_value(values: Sequence[Any]) -> Any:
    return 0 if isinstance(values, range) and 0 in values else values[0]
