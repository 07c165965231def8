"""Calls the functions in a kernel's declaration, and validates their results.

A mistake in one of them is reported as the user's error, never as a finding against the target.
"""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Params, Tensors
from kfuzz.core.dtypes import BY_NUMPY, DTYPES, dtype_of
from kfuzz.core.errors import Fault, ReferenceFailed, Refusal, UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.limits import Limits, Rule
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.core.outputs import by_name, is_tuple_of_tensors
from kfuzz.operators.kernel import BatchPart, BatchParts, Binding, Notes, Oracle, Release, Settings
from kfuzz.space.signature import Signature
from kfuzz.space.where import read_expression
from kfuzz.strategies.declared import default_values

Fill: TypeAlias = Callable[[np.random.Generator, Facts], Mapping[str, Any]]

AN_OUTPUT = (
    "An output is an array of integers or floats, with at least one element. Give flags as uint8."
)


def call_user_code(what: str, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """Call a user's function, and turn an unexpected exception into `ReferenceFailed`.

    `what` names the function in the message, such as "the reference of my.resize".
    """
    try:
        return function(*args, **named)
    except (Refusal, UsageError):
        raise
    except Exception as error:
        raise _failure(what, error, named) from None


def _failure(what: str, error: Exception, arguments: Params | None = None) -> ReferenceFailed:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    message = f"{what} raised {type(error).__name__}: {error}"
    if frame.filename != __file__:
        message += f" ({frame.filename}, line {frame.lineno})"
    if arguments:
        given = {n: list(v.shape) if hasattr(v, "shape") else v for n, v in arguments.items()}
        advice = "If such a case is not valid, add a rule or raise kfuzz.Refusal."
        if isinstance(error, MemoryError):
            advice = "Declare the fact `work`, so that kfuzz knows how large a case is."
        message += f", given {given}. {advice}"
    return ReferenceFailed(message)


def filled(
    signature: Signature, fill: Fill | None, has_bound: bool, facts: Facts, rng: np.random.Generator
) -> Tensors:
    """Generate a case's inputs. Any that `fill` leaves out follow the case's data recipe."""
    what = f"fill of {signature.name}"
    given = call_user_code(f"the {what}", fill, rng, dict(facts)) if fill else {}
    if not isinstance(given, Mapping) or not given.keys() <= signature.inputs.keys():
        raise UsageError(f"{what}: must return a dict with some of {', '.join(signature.inputs)}")
    tensors = {}
    for name, spec in signature.inputs.items():
        if not spec.present(facts):
            continue
        dtype, shape = DTYPES[spec.dtype_at(facts)], spec.shape_at(facts)
        if name in given:
            values = np.array(given[name], order="C", copy=None, ndmin=min(len(shape), 1))
        elif spec.domain:
            with error_context(f"the input {name} of {signature.name}"):
                values = spec.domain.generate(rng, dtype, shape, facts).astype(dtype.numpy)
            values = spec.domain.repair(values, facts)
        else:
            values = np.asarray(default_values(rng, dtype, shape, facts["data"], has_bound))
        if values.shape != shape:
            raise UsageError(f"{what}: {name} must have the shape {list(shape)}")
        tensors[name] = values.astype(dtype.numpy)  # a copy, since `fill` may reuse its buffers
        if name in given and spec.domain and not spec.domain.contains(tensors[name], facts):
            raise UsageError(f"{what}: the values of {name} must be {spec.domain.describe(facts)}")
    return tensors


def checked_oracle(
    name: str, oracle: Oracle, case: CaseWithFacts, settings: Settings
) -> Expectation:
    what = f"the oracle of {name}"
    result = call_user_code(what, oracle, case, settings)
    if not isinstance(result, Expectation) or not result.outputs:
        raise UsageError(f"{what} must return a kfuzz.Expectation with at least one output")
    for output, want in result.outputs.items():
        if not isinstance(want, Expected) or not isinstance(want.value, np.ndarray):
            raise UsageError(f"{what}: the output {output} must be a kfuzz.Expected of an array")
        if want.value.dtype not in BY_NUMPY or not want.value.size:
            given = f"{want.value.dtype}{list(want.value.shape)}"
            raise UsageError(f"{what} gave {given} with {case.params}. {AN_OUTPUT}")
        if (want.low is None) != (want.high is None):
            raise UsageError(f"{what}: the output {output} needs both low and high, or neither")
    # NumPy's own booleans cannot be written to a file.
    events = {event: bool(happened) for event, happened in result.events.items()}
    return Expectation(result.outputs, events, result.unjudged)


def as_declared(
    signature: Signature, oracle: Oracle, case: CaseWithFacts, settings: Settings
) -> Expectation:
    """Return the oracle's result, after checking it against the declared outputs."""
    result, facts = oracle(case, settings), case.facts
    declared = {name: spec for name, spec in signature.outputs.items() if spec.present(facts)}
    at = f", with {case.params}" if case.params else ""
    for name, spec in declared.items():
        want = result.outputs.get(name)
        needed = f"{spec.dtype_at(facts)}{list(spec.shape_at(facts))}"
        given = f"{want.value.dtype}{list(want.value.shape)}" if want else "nothing"
        if given != needed:
            raise UsageError(
                f"the output {name} of {signature.name} is declared as {needed}, but its "
                f"reference or oracle gives {given} for it{at}"
            )
    if spare := [name for name in result.outputs if name not in declared]:
        raise UsageError(
            f"the reference or oracle of {signature.name} gives {spare[0]}{at}, but the declared "
            f"outputs are only {', '.join(declared)}"
        )
    return result


def checked_outputs(name: str, check: Callable[[Tensors], None], outputs: Tensors) -> None:
    try:
        check(outputs)
    except Fault:
        raise
    except Exception as error:
        raise _failure(f"check_outputs of {name}", error) from None


def checked_notes(name: str, notes: Notes, *args: Any) -> list[str]:
    given = call_user_code(f"notes of {name}", notes, *args)
    if not isinstance(given, list | tuple):
        raise UsageError(f"notes of {name}: must return a list of sentences")
    return [str(note) for note in given]


def checked_batch_parts(name: str, parts: BatchParts, case: CaseWithFacts) -> list[BatchPart]:
    given: list[BatchPart] = call_user_code(f"batch_parts of {name}", lambda: list(parts(case)))
    return given


def checked_binding(what: str, binding: Binding, signature: Signature) -> Binding:
    """Return the binding with validated results, and `supports` as a function of the release."""

    def lines(case: CaseWithFacts) -> list[str]:
        given = call_user_code(f"the lines of {what}", binding.lines, case)
        if not isinstance(given, list | tuple) or not all(isinstance(x, str) for x in given):
            raise UsageError(f"the lines of {what} must be a list of strings")
        return list(given)

    def supports(release: Release | None) -> dict[str, str]:
        given: Any = binding.supports
        if callable(given):
            given = call_user_code(f"supports of {what}", given, release)
        with error_context(f"supports of {what}"):
            texts = [given] if isinstance(given, str) else given
            named = texts if isinstance(texts, Mapping) else {text: text for text in texts}
            return {
                name: read_expression(text, signature, signature.names).text
                for name, text in named.items()
            }

    return replace(binding, lines=lines, supports=supports)


def checked_limits(what: str, limits: object, signature: Signature) -> Limits:
    """Validate a target's limits, and return them with their conditions in standard form."""
    with error_context(what):
        if not isinstance(limits, Limits):
            raise UsageError("must be a kfuzz.Limits")
        names, facts = set(signature.names), {}
        for name, text in limits.facts.items():
            facts[name] = read_expression(str(text), signature, names).text
            names.add(name)

        def standard(text: str) -> str:
            return read_expression(text, signature, names).text

        rules = [Rule(r, r, enforced=False) if isinstance(r, str) else r for r in limits.rules]
        if unknown_names := {*limits.tiles, *limits.options} - names:
            raise unknown("name", min(unknown_names), names)
        return Limits(
            tuple(replace(rule, condition=standard(rule.condition)) for rule in rules),
            facts,
            tuple(limits.options),
            {name: tuple(np.atleast_1d(sizes).tolist()) for name, sizes in limits.tiles.items()},
            {group: tuple(map(standard, texts)) for group, texts in limits.bins.items()},
            tuple(limits.extras),
            limits.memory,
            limits.work_budget,
        )


@dataclass(frozen=True)
class ReferenceOracle:
    """An oracle that expects the result of `reference`, exactly or within the bound `error`."""

    signature: Signature
    reference: Callable[..., Any]
    error: Callable[..., Any] | None

    def __call__(self, case: CaseWithFacts, settings: Settings) -> Expectation:
        kernel = self.signature.name
        values = self._values(case)
        errors = self._errors(case, list(values))
        expected = {}
        for name, given in values.items():
            value = np.array(given, order="C")
            if value.dtype not in BY_NUMPY or not value.size:
                raise UsageError(
                    f"the reference of {kernel} gave {value.dtype}{list(value.shape)} with "
                    f"{case.params}. {AN_OUTPUT}"
                )
            is_exact = dtype_of(value).is_integer and name not in errors
            try:
                error = np.broadcast_to(np.asarray(errors.get(name, 0), float), value.shape)
            except (ValueError, TypeError):
                raise UsageError(
                    f"error of {kernel}: must give a number, or an array that fits {name}, which "
                    f"is {list(value.shape)} with {case.params}"
                ) from None
            expected[name] = Expected(value) if is_exact else _within(value, error)
        return Expectation(expected)

    def _values(self, case: CaseWithFacts) -> dict[str, Any]:
        """Return what the reference returns, and the final contents of the inputs it updates."""
        signature = self.signature
        what, mutated = f"the reference of {signature.name}", signature.mutated_at(case.facts)
        result, inputs = self._call("reference", self.reference, case)
        if is_tuple_of_tensors(result) and not signature.declares_outputs:
            raise UsageError(f"{what} returns a tuple. Declare its outputs, or return a dict.")
        values = by_name(result, signature.returned_at(case.facts), mutated)
        for name in mutated:
            # Otherwise the old contents would be expected, and a kernel that does nothing pass.
            if name in values and np.asarray(values[name]).tobytes() != inputs[name].tobytes():
                raise UsageError(
                    f"{what} returns new contents for {name}. It must write them to the array "
                    f"that it is given, as in {name}[...] = new"
                )
            values[name] = inputs[name]
        return values

    def _errors(self, case: CaseWithFacts, names: list[str]) -> dict[str, Any]:
        """Return the allowed error of each output that has one."""
        if not self.error:
            return {}
        signature = self.signature
        what, errors = f"error of {signature.name}", self._call("error", self.error, case)[0]
        if isinstance(errors, tuple) and signature.declares_outputs:
            order = signature.returned_at(case.facts) + signature.mutated_at(case.facts)
            if len(errors) != len(order):
                raise UsageError(f"{what}: must give one item for each of {', '.join(order)}")
            errors = dict(zip(order, errors, strict=True))
        elif not isinstance(errors, dict):
            # A bound that suits the values would also excuse wrong indices, or a damaged cache.
            if len(signature.outputs) > 1:
                raise UsageError(
                    f"{what}: must give a dict by output name, since there are several outputs. "
                    "One that it leaves out must be exact."
                )
            errors = dict.fromkeys(names, errors)
        if unknown_names := errors.keys() - {*names, *signature.outputs}:
            raise UsageError(f"{what}: {unknown('output', str(unknown_names.pop()), names)}")
        return {name: error for name, error in errors.items() if error is not None}

    def notes(self, case: CaseWithFacts, settings: Settings, outputs: Tensors | None) -> list[str]:
        dtypes = (BY_NUMPY.get(array.dtype) for array in (outputs or {}).values())
        if not self.error and any(dtype and not dtype.is_integer for dtype in dtypes):
            return ["Floats are compared exactly, since this kernel was added without `error`."]
        return []

    def _call(
        self, role: str, function: Callable[..., Any], case: CaseWithFacts
    ) -> tuple[Any, Tensors]:
        """Return the function's result, and its own copies of the inputs as it left them."""
        absent = dict.fromkeys(self.signature.inputs)
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        what = f"the {role} of {self.signature.name}"
        arguments = absent | inputs | self.signature.arguments(case)
        return call_user_code(what, function, **arguments), inputs


@np.errstate(invalid="ignore")
def _within(value: Array, error: Array | float) -> Expected:
    exact = value.astype(np.float64)
    # An expected NaN must match any NaN, and only an unbounded interval allows that.
    is_nan = np.isnan(exact)
    return Expected(
        value, np.where(is_nan, -np.inf, exact - error), np.where(is_nan, np.inf, exact + error)
    )
