"""Makes a whole kernel from a user's reference and the ranges of its knobs."""

import keyword
import math
import re
import traceback
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kfuzz.core.case import Array, Case, Facts, Tensors
from kfuzz.core.errors import ReferenceFailed, Refusal, UsageError, unknown
from kfuzz.core.files import located
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.core.target import Target
from kfuzz.core.tensors import DTYPES, MAX_RANK
from kfuzz.operators.kernel import CoveragePlan, Kernel
from kfuzz.space.conditions import FUNCTIONS, parse
from kfuzz.space.draw import Draw, Strategy
from kfuzz.space.signature import Input, Knob, Role, Signature
from kfuzz.space.space import Space
from kfuzz.space.where import condition
from kfuzz.strategies import data

_DATA = Knob("data", ("uniform", "small", "position", "extremes"), "uniform", Role.RECIPE)
_RESERVED = ("data", "kernel", "true", "false", *FUNCTIONS)


@dataclass(frozen=True)
class Definition:
    """The arguments of `kfuzz.add_kernel`."""

    name: str
    reference: Callable[..., Any]
    inputs: Mapping[str, tuple[str, Sequence[int | str]]]
    strategy: Mapping[str, Sequence[Any]]
    optional: Collection[str]
    facts: Mapping[str, str]
    rules: Sequence[str]
    bins: Sequence[str]
    fill: Callable[[np.random.Generator, Facts], Mapping[str, Any]] | None
    error: Callable[..., Any] | None

    def kernel(self) -> Kernel:
        signature = self._signature()
        space = Space(signature, Limits())
        with located("bins"):
            groups = {"own": tuple(condition(text, space) for text in self.bins)}
        groups |= {k.name: tuple(_bins(k)) for k in signature.knobs.values() if k is not _DATA}
        params = list(signature.params)
        crosses = tuple((a, b) for i, a in enumerate(params) for b in params[i + 1 :])
        strategy = Strategy(_propose, lambda facts, rng: self._fill(signature, facts, rng))
        plan = CoveragePlan(groups, crosses, room=tuple(sorted(signature.axes)))
        summary = (self.reference.__doc__ or "your own").strip().partition("\n")[0]
        return Kernel(
            signature, summary, self._expect, strategy, Limits(), plan, remarks=self._remarks
        )

    def _signature(self) -> Signature:
        flags = [f"has_{name}" for name in self.optional]
        names = [*self.inputs, *self.strategy, *self.facts, *flags]
        for name in names:
            if not _is_word(name) or name in _RESERVED or names.count(name) > 1:
                raise UsageError(f"{name!r} must be a lower-case name that has no other use")
        if not self.inputs:
            raise UsageError("inputs: is empty")
        for name in set(self.optional) - set(self.inputs):
            raise UsageError(f"optional: {unknown('input', name, self.inputs)}")
        inputs = tuple(map(self._input, self.inputs))
        # A size is read off an input. That of an optional input must be a parameter as well.
        read = {word for each in inputs if not each.when for word in (each.dtype, *each.shape)}
        knobs = [_knob(name, values, name in read) for name, values in self.strategy.items()]
        knobs += [*(Knob(name, (False, True), False, Role.SHAPE) for name in flags), _DATA]
        facts: dict[str, str] = {}
        for name, text in self.facts.items():
            with located(f"facts[{name!r}]"):
                for each in parse(str(text)).names - {*self.strategy, *flags, *facts}:
                    raise unknown("name", each, [*self.strategy, *flags, *facts])
            facts[name] = str(text)
        elements = " + ".join(" * ".join(map(str, each.shape)) for each in inputs)
        facts |= {name: facts.get(name, elements) for name in ("work", "footprint")}
        space = Space(Signature(self.name, tuple(knobs), inputs, facts), Limits())
        with located("rules"):
            texts = [condition(text, space) for text in self.rules]
        rules = tuple(Rule(text, text, enforced=False) for text in texts)
        return Signature(self.name, tuple(knobs), inputs, facts, rules)

    def _input(self, name: str) -> Input:
        with located(f"inputs[{name!r}]"):
            match self.inputs[name]:
                case (str(dtype), [*shape]) if 1 <= len(shape) <= MAX_RANK:
                    pass
                case _:
                    raise UsageError(f"must be a dtype's name and a shape of 1 to {MAX_RANK} axes")
            for each in set(self.strategy.get(dtype, [dtype])) - set(DTYPES):
                raise unknown("dtype", str(each), DTYPES)
            for axis in shape:
                lengths = self.strategy.get(str(axis), [1 if axis in self.facts else axis])
                if isinstance(axis, str) and axis in lengths:
                    raise unknown("size", axis, [*self.strategy, *self.facts])
                if not all(type(n) is int and n > 0 for n in (*lengths[:1], *lengths[-1:])):
                    raise UsageError(f"the length {axis} must be a whole number, 1 or more")
        dtype = dtype if dtype in self.strategy else repr(dtype)
        when = f"has_{name}" if name in self.optional else None
        return Input(name, dtype, tuple(shape), when, "OIHW" if name == "weight" else "NCHW")

    def _fill(self, signature: Signature, facts: Facts, rng: np.random.Generator) -> Tensors:
        given = self._called("fill", self.fill, rng, dict(facts)) if self.fill else {}
        if not isinstance(given, Mapping) or given.keys() - signature.inputs.keys():
            names = ", ".join(signature.inputs)
            raise UsageError(f"fill of {self.name}: must return a dict with some of {names}")
        tensors = {}
        for name, spec in signature.inputs.items():
            if spec.present(facts):
                dtype, shape = DTYPES[spec.dtype_at(facts)], spec.shape_at(facts)
                values = given[name] if name in given else self._values(rng, dtype, shape, facts)
                tensors[name] = np.ascontiguousarray(values).astype(dtype)
                if tensors[name].shape != shape:
                    raise UsageError(f"fill of {self.name}: {name} must be {list(shape)}")
        return tensors

    def _values(
        self, rng: np.random.Generator, dtype: np.dtype[Any], shape: data.Shape, facts: Facts
    ) -> Array:
        recipe = facts["data"]
        if recipe == "position":
            return data.positions(shape, 100)
        if recipe == "small":
            return data.integers(rng, shape, -3 * (dtype.kind != "u"), 3)
        if dtype.kind not in "iu":
            # Without a bound, only whole numbers, whose sums are the same in any order.
            return rng.standard_normal(shape) if self.error else data.nonzero(rng, shape, 8)
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        if recipe == "extremes":
            return data.choose(rng, shape, np.array([low, low + 1, 0, high - 1, high], dtype))
        return np.asarray(rng.integers(low, high, shape, dtype, endpoint=True))

    def _expect(self, case: Case, target: Target) -> Expectation:
        def result(role: str, function: Callable[..., Any]) -> Any:
            inputs = {name: array.copy() for name, array in case.inputs.items()}
            arguments = dict.fromkeys(self.optional) | inputs | case.params
            return self._called(role, function, **arguments)

        values = result("reference", self.reference)
        values = values if isinstance(values, dict) else {"y": values}
        errors = result("error", self.error) if self.error else {}
        errors = errors if isinstance(errors, dict) else dict.fromkeys(values, errors)
        for name in errors.keys() - values.keys():
            raise UsageError(f"error of {self.name}: {unknown('output', str(name), values)}")
        expected = {}
        for name, given in values.items():
            value = np.array(given, order="C")
            if value.dtype not in DTYPES.values() or not value.size or not value.ndim:
                raise UsageError(
                    f"the reference of {self.name} gave {value.dtype}{list(value.shape)} with "
                    f"{case.params}. An output is an array of integers or floats, with at least "
                    "one axis and one element: give a scalar the shape [1], and flags as uint8."
                )
            exact = value.dtype.kind in "iu" and name not in errors
            expected[name] = Expected(value) if exact else _bounded(value, errors.get(name, 0))
        return Expectation(expected)

    def _called(self, role: str, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
        try:
            return function(*args, **named)
        except Refusal:
            raise
        except Exception as error:
            frame = traceback.extract_tb(error.__traceback__)[-1]
            place = (
                "" if frame.filename == __file__ else f" ({frame.filename}, line {frame.lineno})"
            )
            given = {n: list(v.shape) if hasattr(v, "shape") else v for n, v in named.items()}
            advice = "If such a case is not valid, add a rule or raise kfuzz.Refusal."
            raise ReferenceFailed(
                f"the {role} of {self.name} raised {type(error).__name__}: {error}{place}"
                + f", given {given}. {advice}" * bool(given)
            ) from None

    def _remarks(self, case: Case, target: Target, outputs: Tensors | None) -> list[str]:
        floats = any(array.dtype.kind not in "iu" for array in (outputs or {}).values())
        exactly = "Floats are compared exactly, since this kernel was added without `error`."
        return [exactly] if floats and not self.error else []


@np.errstate(invalid="ignore")
def _bounded(value: Array, error: Array | float) -> Expected:
    wide = value.astype(np.float64)
    # Any NaN will do for a NaN, and only an open interval says so.
    return Expected(
        value, *(np.where(np.isnan(wide), s * np.inf, wide + s * error) for s in (-1, 1))
    )


def _is_word(text: object) -> bool:
    word = isinstance(text, str) and re.fullmatch(r"[a-z][a-z0-9_]*", text)
    return bool(word) and not keyword.iskeyword(str(text))


def _knob(name: str, values: Sequence[Any], is_shape: bool) -> Knob:
    role = Role.SHAPE if is_shape else Role.PARAM
    if isinstance(values, range) and values and values.step > 0:
        return Knob(name, values, 0 if 0 in values else values[0], role)
    if isinstance(values, list | tuple) and len({type(each) for each in values}) == 1:
        if isinstance(values[0], int) or (isinstance(values[0], float) and min(values) >= 0):
            return Knob(name, tuple(sorted(set(values))), min(values, key=abs), role)
        if all(map(_is_word, values)):
            return Knob(name, tuple(dict.fromkeys(values)), values[0], role)
    raise UsageError(
        f"strategy[{name!r}]: must be a rising range, or a tuple of flags, of integers, of "
        "lower-case words or of floats from 0 up"
    )


def _bins(knob: Knob) -> Iterator[str]:
    values = knob.values
    shown = values if len(values) <= 6 else (values[0], knob.default, values[1], values[-1])
    yield from (f"{knob.name} == {value!r}" for value in dict.fromkeys(shown))
    if len(values) > 6 and isinstance(values, range):
        yield f"{values[1]} < {knob.name} < {values[-1]}"


def _propose(draw: Draw) -> None:
    signature = draw.space.signature
    draw.boldness = draw.pick((20, 50, 50, 80))
    long = draw.long_axis(sorted(signature.axes), 10) if signature.axes else None
    for name, knob in signature.knobs.items():
        if name == long:
            draw.set(name, draw.long(name))
        elif name in signature.axes:
            tiled = not long and draw.chance(math.ceil(60 / len(signature.axes)))
            draw.set(name, draw.around_tile(name) if tiled else draw.pick((1, 1, 2, 2, 3, 4, 5, 7)))
        elif isinstance(knob.values, range) and knob.values[0] == knob.default:
            draw.feature(name)
        else:
            draw.any(name)
