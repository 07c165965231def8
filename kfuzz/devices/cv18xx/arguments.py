"""Checks the arguments of `Tpu`, so that a wrong call gets a clear message."""

import operator
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from kfuzz.core.errors import UsageError
from kfuzz.devices.cv18xx.commands import (
    ARITHMETIC_UNITS,
    WINDOW_UNITS,
    Arithmetic,
    Axis,
    Computation,
    Compute,
    Matmul,
)
from kfuzz.devices.cv18xx.tensors import Local, Quad

_C = TypeVar("_C", bound=Computation)
_UNITS = {Compute: WINDOW_UNITS, Arithmetic: ARITHMETIC_UNITS}
_TENSORS = {"y", "x", "a", "b", "weight", "bias", "records", "y_high", "a_high", "b_high"}


def _wrong(what: str, wanted: str, value: Any) -> UsageError:
    given = repr(value)[:80] if np.isscalar(value) or value is None else type(value).__name__
    return UsageError(f"{what} must be {wanted}, not {given}")


def as_integer(what: str, value: Any) -> int:
    """Return a Python integer, whose arithmetic cannot overflow as that of a NumPy scalar can."""
    try:
        return int(value) if isinstance(value, np.bool_) else operator.index(value)
    except TypeError:
        raise _wrong(what, "an integer", value) from None


def as_shape(shape: Sequence[int]) -> Quad:
    """Return a shape with leading 1s, so that it has four axes."""
    if not isinstance(shape, tuple | list):
        raise _wrong("a shape", "a tuple", shape)
    sizes = [size if type(size) is int else as_integer("a length", size) for size in shape]
    if len(sizes) > 4 or min(sizes, default=0) < 0:
        raise UsageError(f"a shape has at most four axes, none of them negative, unlike {shape}")
    n, c, h, w = (*[1] * (4 - len(sizes)), *sizes)
    return n, c, h, w


def checked_command(command: _C) -> _C:
    """Return the command with its numbers as Python integers."""
    if not isinstance(command, Compute | Matmul | Arithmetic):
        raise _wrong("a command", "a Compute, a Matmul or an Arithmetic", command)
    units = _UNITS.get(type(command))
    if units and command.unit not in units:
        names = ", ".join(f"Unit.{unit.name}" for unit in units)
        raise UsageError(f"{type(command).__name__} takes {names}, not {command.unit}")
    converted: dict[str, Any] = {}
    for field, value in zip(command._fields, command, strict=True):
        if field in _TENSORS:
            is_optional = value is None and field in command._field_defaults
            if not (is_optional or type(value) is Local):
                raise _wrong(field, "a tensor in local memory", value)
        elif field in ("rows", "columns"):
            if type(value) is not Axis:
                raise _wrong(field, "an Axis", value)
            converted[field] = Axis(*(as_integer(f"each of {field}", each) for each in value))
        elif field != "unit" and not isinstance(value, int):
            converted[field] = as_integer(field, value)
    return command._replace(**converted)  # type: ignore[return-value]
