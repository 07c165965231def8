"""Derives a case's facts from its parameters and tensors, and reports what is malformed."""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

from kfuzz.core.case import Array, Case, CaseWithFacts, Facts, Tensors
from kfuzz.core.errors import UsageError, unknown
from kfuzz.space.knobs import KnobList, Role
from kfuzz.space.signature import Signature
from kfuzz.space.tensor_spec import TensorSpec


def facts_of(signature: Signature, case: Case) -> Facts:
    """Return the facts of a case, or raise a UsageError that names the malformed field."""
    if isinstance(case, CaseWithFacts):
        return case.facts
    check_input_names(signature, case.inputs)
    point = {
        name: _parameter(signature, name, value)
        for name, value in case.params.items()
        if name not in signature.list_params
    }
    for spec in signature.inputs.values():
        _read_presence(signature, spec, spec.name in case.inputs, point)
        if spec.name in case.inputs:
            _read_input(signature, spec, case.inputs[spec.name], point)
    for spec in signature.inputs.values():
        if spec.name in case.inputs and spec.has_product:  # another input may have given a factor
            _read_input(signature, spec, case.inputs[spec.name], point)
    _read_choices(signature, case.inputs, point)
    for name, knob_list in signature.list_params.items():
        # A list that follows a shape may be left out, since the shape gives its length.
        if name in case.params or not knob_list.follows:
            point |= read_list(signature, knob_list, case.params.get(name), point, f"params.{name}")
    facts = signature.completed(point)
    for spec in signature.inputs.values():
        _check_input(signature, spec, case.inputs, facts)
    return facts


def with_facts(signature: Signature, case: Case) -> CaseWithFacts:
    if isinstance(case, CaseWithFacts):
        return case
    facts = facts_of(signature, case)
    check_values(signature, case.inputs, facts)
    return signature.case(facts, case.inputs)


def check_values(signature: Signature, inputs: Tensors, facts: Facts) -> None:
    """Raise a UsageError if an input holds values that lie outside its domain."""
    for name, domain in signature.domains.items():
        if name in inputs and not domain.contains(inputs[name], facts):
            raise UsageError(f"inputs.{name}: the values must be {domain.describe(facts)}")


def check_input_names(signature: Signature, names: Iterable[str]) -> None:
    for name in names:
        if name not in signature.inputs:
            raise UsageError(f"inputs: {unknown('input', name, signature.inputs)}")


def read_list(
    signature: Signature, knob_list: KnobList, values: Any, point: Facts, field: str
) -> Facts:
    """Validate a list and return its knobs. Its length must match any length in `point`."""
    length = knob_list.length
    lengths = [point[length]] if length in point else signature.knobs[length].values
    if not isinstance(values, list | tuple) or len(values) not in lengths:
        count = f"{lengths[0]} to {lengths[-1]}" if len(lengths) > 1 else lengths[0]
        raise UsageError(f"{field}: must be a list of {count} integers")
    knobs = knob_list.holding(values)
    return {name: signature.knobs[name].checked(value, field) for name, value in knobs.items()}


def _parameter(signature: Signature, name: str, value: Any) -> Any:
    if name not in signature.params:
        names = [*signature.params, *signature.list_params]
        raise UsageError(f"params: {unknown('parameter', name, names)}")
    return signature.params[name].checked(value, f"params.{name}")


def _read_presence(signature: Signature, spec: TensorSpec, is_there: bool, point: Facts) -> None:
    """Set the knob that an optional input implies: `has_bias`, or the count in `parts > 2`."""
    if spec.when is None:
        return
    flag, bound = spec.when.name, spec.when.bound
    if flag and flag in signature.knobs:
        point.setdefault(flag, is_there)
    elif is_there and bound and bound.operator == ">":
        count = signature.knobs.get(bound.name)
        if count and count.role is Role.SHAPE and count.name not in signature.axes:
            point[count.name] = max(point.get(count.name, 0), bound.number + 1)


def _read_choices(signature: Signature, inputs: Tensors, point: Facts) -> None:
    """Infer the string and flag knobs that show only in the inputs' presence and dtypes."""

    def misfits(name: str, value: Any) -> tuple[int, bool]:
        """Return how many of the given inputs do not fit, and whether any is missing."""
        facts = signature.completed(point | {name: value})
        needed = {n: s.dtype_at(facts) for n, s in signature.inputs.items() if s.present(facts)}
        wrong = sum(array.dtype.name != needed.get(n) for n, array in inputs.items())
        return wrong, not needed.keys() <= inputs.keys()

    for name, knob in signature.knobs.items():
        is_unread = knob.role is Role.SHAPE and not knob.is_quantity and name not in point
        if is_unread and any(misfits(name, knob.default)):
            point[name] = min(knob.values, key=partial(misfits, name))


def _read_input(signature: Signature, spec: TensorSpec, array: Array, point: Facts) -> None:
    """Set the knobs that this input's dtype and shape imply, unless they are already set."""
    knobs, field = signature.knobs, f"inputs.{spec.name}"
    dtype = spec.dtype.name
    if dtype and dtype in knobs and dtype not in point:
        point[dtype] = knobs[dtype].checked(array.dtype.name, f"{field}.dtype")
    if (varying := spec.varying_axes) and varying.length not in point:
        others, lengths = len(spec.shape) - 1, knobs[varying.length].values
        if array.ndim - others not in lengths:
            ranks = f"{lengths[0] + others} to {lengths[-1] + others}"
            raise UsageError(f"{field}.shape: is {list(array.shape)}, but must have {ranks} axes")
        point[varying.length] = array.ndim - others
    axes = spec.axes_at(signature.defaults | point)
    if array.ndim != len(axes):
        raise UsageError(f"{field}.shape: is {list(array.shape)}, but must be {spec.written_shape}")
    for axis, length in zip(axes, array.shape, strict=True):
        # In a product, the length determines the last factor.
        *known, last = axis.factors
        unread = (knobs.get(factor.text) for factor in known if factor.text not in point)
        if any(knob and knob.role is Role.SHAPE for knob in unread):
            continue
        if last.name and last.name in knobs and last.name not in point:
            share = length // math.prod(
                factor.value(signature.defaults | point) for factor in known
            )
            point[last.name] = knobs[last.name].checked(max(share, 1), f"{field}.shape ({last})")


def _check_input(signature: Signature, spec: TensorSpec, inputs: Tensors, facts: Facts) -> None:
    field = f"inputs.{spec.name}"
    if spec.name not in inputs:
        if spec.present(facts):
            raise UsageError(f"{field}: is missing")
        return
    if not spec.present(facts):
        together = (name for name, other in signature.inputs.items() if other.when == spec.when)
        missing = ", ".join(name for name in together if name not in inputs)
        raise UsageError(f"{field}: needs {missing or spec.when}")
    array, shape = inputs[spec.name], spec.shape_at(facts)
    if array.dtype.name != spec.dtype_at(facts):
        choices = sorted(spec.dtype.names - {signature.dtype_knob})
        given = "".join(f", given {name} of {facts[name]!r}" for name in choices)
        raise UsageError(
            f"{field}.dtype: is {array.dtype}, but must be {spec.dtype_at(facts)}{given}"
        )
    if array.shape != shape:
        needed = f"{spec.written_shape} = {list(shape)}"
        if spec.is_transposed(facts):
            needed += f", given {spec.transposed}"
        for name, knob_list in signature.list_params.items():
            needed += f", given {name} of {knob_list.values_at(facts)}"
        raise UsageError(f"{field}.shape: is {list(array.shape)}, but must be {needed}")
