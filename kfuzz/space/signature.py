"""What a kernel takes, declared so that the engine can read, check, vary and shrink its cases.

A *knob* is one free quantity of a case: a parameter, an axis length, a dtype, or whether an
optional input is there. A *fact* is a knob or an expression over knobs, such as `out_h`.
"""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from typing import Any

import numpy as np

from kfuzz.core.case import Case, Facts, Params, Tensors
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.limits import Rule
from kfuzz.space.conditions import parse


class Role(Enum):
    PARAM = "parameter"
    OPTION = "option"  # a parameter that only some targets read; it never changes the meaning
    SHAPE = "shape"  # read off the inputs
    RECIPE = "recipe"  # how the tensors are filled; a finished case no longer has it


@dataclass(frozen=True)
class Knob:
    name: str
    values: Sequence[Any]  # all that it can hold: a range, or a tuple with the simplest first
    default: Any  # also where shrinking heads
    role: Role = Role.PARAM
    when: str | None = None  # elsewhere it has no effect, and is held at its default
    stored: str | None = None  # elsewhere an input's shape gives it, and files leave it out
    # For a bit pattern, whose order as a number means nothing: plain values to try instead.
    codes: tuple[int, ...] = ()


@dataclass(frozen=True)
class Input:
    name: str
    dtype: str  # an expression
    shape: tuple[int | str, ...]  # each a length, a knob, or a product of knobs: "a * b"
    when: str | None = None  # the flag that says it is there, for an optional input
    order: str = "NCHW"  # of its axes, if it has four; a weight's is OIHW or IOHW

    def present(self, facts: Facts) -> bool:
        return self.when is None or bool(parse(self.when).value(facts))

    def dtype_at(self, facts: Facts) -> str:
        return str(parse(self.dtype).value(facts))

    def shape_at(self, facts: Facts) -> tuple[int, ...]:
        return tuple(a if isinstance(a, int) else parse(a).value(facts) for a in self.shape)


@dataclass(frozen=True)
class Series:
    """A list of varying length, as knobs: one for its length, and one for each item."""

    length: str
    items: tuple[str, ...]
    param: str | None = None  # the parameter that holds it; without one, it has an input an item


class Signature:
    def __init__(
        self,
        name: str,
        knobs: tuple[Knob, ...],
        inputs: tuple[Input, ...],
        facts: Mapping[str, str],
        rules: tuple[Rule, ...] = (),
        series: Series | None = None,
    ) -> None:
        """`facts` must define `work`, in multiply-adds, and `footprint`, in elements held."""
        self.name = name
        self.knobs = {knob.name: knob for knob in knobs}
        self.inputs = {each.name: each for each in inputs}
        self.facts = dict(facts)
        self.rules = rules
        self.series = series
        self.names = frozenset(self.knobs) | frozenset(facts)
        self.params = {k.name: k for k in knobs if k.role in (Role.PARAM, Role.OPTION)}
        self.defaults = {knob.name: knob.default for knob in knobs}
        self._latest: tuple[Case | None, Facts] = None, {}

    @cached_property
    def axes(self) -> frozenset[str]:
        """The knobs that are lengths of inputs."""
        shapes = (axis for spec in self.inputs.values() for axis in spec.shape)
        return frozenset(name for a in shapes for name in str(a).split(" * ") if name in self.knobs)

    @cached_property
    def given(self) -> tuple[str, ...]:
        """The facts that a C adapter can ask for."""
        knobs = (k.name for k in self.knobs.values() if k.role in (Role.PARAM, Role.SHAPE))
        return (*knobs, *self.facts)

    def admits(self, facts: Facts) -> bool:
        return all(parse(rule.condition).value(facts) for rule in self.rules)

    def elements(self, facts: Facts) -> int:
        return sum(math.prod(s.shape_at(facts)) for s in self.inputs.values() if s.present(facts))

    def case(self, facts: Facts, inputs: Tensors) -> Case:
        params = {name: facts[name] for name in self.params}
        case = Case(self.name, params | self._listed(facts), inputs)
        self._latest = case, facts
        return case

    def facts_of(self, case: Case) -> Facts:
        """A target nearly always gets the case that was made last, which saves reading it."""
        latest, facts = self._latest
        return facts if latest is case else self.read(case.params, case.inputs)

    def _listed(self, facts: Facts) -> Params:
        series = self.series
        if series is None or series.param is None:
            return {}
        return {series.param: [facts[name] for name in series.items[: facts[series.length]]]}

    def stored_params(self, facts: Facts) -> Params:
        """The parameters that a file spells out: those that have an effect on this case."""
        return self._listed(facts) | {
            name: facts[name]
            for name, knob in self.params.items()
            if all(parse(text).value(facts) for text in (knob.when, knob.stored) if text)
            and (knob.role is Role.PARAM or facts[name] != knob.default)
        }

    def read(self, params: Params, inputs: Tensors) -> Facts:
        """The facts of a case, or a UsageError that names the field that is malformed."""
        self.check_input_names(inputs)
        listed = self._listed(self.defaults)
        point = {n: self._read_param(n, value) for n, value in params.items() if n not in listed}
        if self.series:
            point |= self._read_series(self.series, params, inputs)
        for spec in self.inputs.values():
            if spec.when in self.knobs:
                point.setdefault(spec.when, spec.name in inputs)
            if spec.name in inputs:
                self._read_input(spec, inputs, point)
        facts = self.defaults | point
        for knob in self.knobs.values():
            if knob.when and not parse(knob.when).value(facts):
                facts[knob.name] = knob.default
        for name, text in self.facts.items():
            facts[name] = parse(text).value(facts)
        for spec in self.inputs.values():
            self._check_input(spec, inputs, facts)
        return facts

    def check_input_names(self, names: Iterable[str]) -> None:
        for name in names:
            if name not in self.inputs:
                raise UsageError(f"inputs: {unknown('input', name, self.inputs)}")

    def _read_series(self, series: Series, params: Params, inputs: Tensors) -> Facts:
        if series.param is None:
            return {series.length: max(len(inputs), 1)}
        values, field = params.get(series.param), f"params.{series.param}"
        if not isinstance(values, list | tuple) or not 1 <= len(values) <= len(series.items):
            raise UsageError(f"{field}: must be a list of 1 to {len(series.items)} integers")
        items = zip(series.items, values, strict=False)
        return {series.length: len(values)} | {
            n: checked(self.knobs[n], v, field) for n, v in items
        }

    def _read_param(self, name: str, value: Any) -> Any:
        if name not in self.params:
            raise UsageError(f"params: {unknown('parameter', name, self.params)}")
        return checked(self.params[name], value, f"params.{name}")

    def _read_input(self, spec: Input, inputs: Tensors, point: Facts) -> None:
        array, field = inputs[spec.name], f"inputs.{spec.name}"
        if spec.dtype in self.knobs and spec.dtype not in point:
            point[spec.dtype] = checked(self.knobs[spec.dtype], array.dtype.name, f"{field}.dtype")
        if array.ndim != len(spec.shape):
            axes = ", ".join(map(str, spec.shape))
            raise UsageError(f"{field}.shape: is {list(array.shape)}, but must be [{axes}]")
        for axis, length in zip(spec.shape, array.shape, strict=True):
            if isinstance(axis, int):
                continue
            # In a product, the last knob is the one that the length gives.
            *others, name = axis.split(" * ")
            if name in self.knobs and name not in point:
                factor = math.prod(point.get(other, self.defaults[other]) for other in others)
                share = max(length // factor, 1)
                point[name] = checked(self.knobs[name], share, f"{field}.shape ({name})")

    def _check_input(self, spec: Input, inputs: Tensors, facts: Facts) -> None:
        field = f"inputs.{spec.name}"
        if spec.present(facts) != (spec.name in inputs):
            group = [
                n for n, each in self.inputs.items() if each.when == spec.when and n not in inputs
            ]
            reason = (
                f"needs {', '.join(group) or spec.when}" if spec.name in inputs else "is missing"
            )
            raise UsageError(f"{field}: {reason}")
        if spec.name not in inputs:
            return
        array, shape = inputs[spec.name], spec.shape_at(facts)
        if array.dtype.name != spec.dtype_at(facts):
            raise UsageError(f"{field}.dtype: is {array.dtype}, but must be {spec.dtype_at(facts)}")
        if array.shape != shape:
            axes = ", ".join(map(str, spec.shape))
            listed = "".join(f", given {name} of {v}" for name, v in self._listed(facts).items())
            needed = f"[{axes}] = {list(shape)}{listed}"
            raise UsageError(f"{field}.shape: is {list(array.shape)}, but must be {needed}")


def checked(knob: Knob, value: Any, field: str) -> Any:
    """`value` in the knob's own type, or a UsageError that says what it may be."""
    if isinstance(value, str):
        value = value.lower()
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(knob.default, float):  # its values are only those that strategies draw
        if type(value) in (int, float) and 0 <= value < 2**64:
            return float(value)
        raise UsageError(f"{field}: is {repr(value)[:80]}, but must be a number, 0 or more")
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if isinstance(knob.values, range):
        if type(value) is int and value in knob.values:
            return value
        allowed = f"an integer from {knob.values[0]} to {knob.values[-1]}"
        allowed += f", in steps of {knob.values.step}" * (knob.values.step > 1)
    elif value in knob.values:
        return knob.values[knob.values.index(value)]  # so that 1 becomes True
    else:
        allowed = f"one of {', '.join(str(each).lower() for each in knob.values)}"
    raise UsageError(f"{field}: is {repr(value)[:80]}, but must be {allowed}")
