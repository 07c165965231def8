"""Calls a declaration's functions, and checks what they give. Their mistakes are no findings."""

import traceback
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts, Tensors
from kfuzz.core.dtypes import BY_NUMPY, DTYPES, dtype_of
from kfuzz.core.errors import ReferenceFailed, Refusal, UsageError, unknown
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.kernel import Oracle, Settings
from kfuzz.space.signature import Signature
from kfuzz.strategies.declared import default_values

Fill: TypeAlias = Callable[[np.random.Generator, Facts], Mapping[str, Any]]


def called(what: str, function: Callable[..., Any], /, *args: Any, **named: Any) -> Any:
    """`what` is the function's role, such as "the reference of my.resize"."""
    try:
        return function(*args, **named)
    except (Refusal, UsageError):
        raise
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        message = f"{what} raised {type(error).__name__}: {error}"
        if frame.filename != __file__:
            message += f" ({frame.filename}, line {frame.lineno})"
        if named:
            given = {n: list(v.shape) if hasattr(v, "shape") else v for n, v in named.items()}
            message += (
                f", given {given}. If such a case is not valid, add a rule or raise kfuzz.Refusal."
            )
        raise ReferenceFailed(message) from None


def filled(
    signature: Signature, fill: Fill | None, has_bound: bool, facts: Facts, rng: np.random.Generator
) -> Tensors:
    """A case's inputs: those that `fill` gives, and the others by the case's recipe."""
    what = f"fill of {signature.name}"
    given = called(f"the {what}", fill, rng, dict(facts)) if fill else {}
    if not isinstance(given, Mapping) or not given.keys() <= signature.inputs.keys():
        raise UsageError(f"{what}: must return a dict with some of {', '.join(signature.inputs)}")
    tensors = {}
    for name, spec in signature.inputs.items():
        if not spec.present(facts):
            continue
        dtype, shape = DTYPES[spec.dtype_at(facts)], spec.shape_at(facts)
        if name in given:
            values = np.array(given[name], order="C", copy=None, ndmin=min(len(shape), 1))
        else:
            values = np.asarray(default_values(rng, dtype, shape, facts["data"], has_bound))
        if values.shape != shape:
            raise UsageError(f"{what}: {name} must be {list(shape)}")
        tensors[name] = values.astype(dtype.numpy, copy=False)
    return tensors


def checked_oracle(
    name: str, oracle: Oracle, case: CaseWithFacts, settings: Settings
) -> Expectation:
    result = called(f"the oracle of {name}", oracle, case, settings)
    if not isinstance(result, Expectation):
        raise UsageError(f"the oracle of {name} must return a kfuzz.Expectation")
    return result


@dataclass(frozen=True)
class ReferenceOracle:
    """Holds a target to what `reference` gives, exactly or to within what `error` gives."""

    signature: Signature
    reference: Callable[..., Any]
    error: Callable[..., Any] | None

    def __call__(self, case: CaseWithFacts, settings: Settings) -> Expectation:
        kernel = self.signature.name
        values = self._result("reference", self.reference, case)
        if not isinstance(values, dict):
            values = {"y": values}
        errors = self._result("error", self.error, case) if self.error else {}
        if not isinstance(errors, dict):
            errors = dict.fromkeys(values, errors)
        if strangers := errors.keys() - values.keys():
            stranger = str(strangers.pop())
            raise UsageError(f"error of {kernel}: {unknown('output', stranger, values)}")
        expected = {}
        for name, given in values.items():
            value = np.array(given, order="C")
            if value.dtype not in BY_NUMPY or not value.size:
                raise UsageError(
                    f"the reference of {kernel} gave {value.dtype}{list(value.shape)} with "
                    f"{case.params}. An output is an array of integers or floats, with at least "
                    "one element. Give flags as uint8."
                )
            is_exact = dtype_of(value).is_integer and name not in errors
            expected[name] = Expected(value) if is_exact else _within(value, errors.get(name, 0))
        return Expectation(expected)

    def notes(self, case: CaseWithFacts, settings: Settings, outputs: Tensors | None) -> list[str]:
        dtypes = (BY_NUMPY.get(array.dtype) for array in (outputs or {}).values())
        if not self.error and any(each and not each.is_integer for each in dtypes):
            return ["Floats are compared exactly, since this kernel was added without `error`."]
        return []

    def _result(self, role: str, function: Callable[..., Any], case: CaseWithFacts) -> Any:
        absent = dict.fromkeys(self.signature.inputs)
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        what = f"the {role} of {self.signature.name}"
        return called(what, function, **absent | inputs | self.signature.arguments(case))


@np.errstate(invalid="ignore")
def _within(value: Array, error: Array | float) -> Expected:
    wide = value.astype(np.float64)
    # Any NaN will do for a NaN, and only an open interval says so.
    is_nan = np.isnan(wide)
    return Expected(
        value, np.where(is_nan, -np.inf, wide - error), np.where(is_nan, np.inf, wide + error)
    )
