"""Which arguments a Python function takes, and how they are passed to it."""

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from inspect import Parameter
from typing import Any


@dataclass(frozen=True)
class Parameters:
    takes: set[str] | None = None  # None for a function with **kwargs
    required: set[str] = field(default_factory=set)
    positional: list[Parameter] = field(default_factory=list)  # those before a `/`
    # Parameters that a decorated function requires and kfuzz lacks. Its decorator should supply
    # them.
    supplied: set[str] = field(default_factory=set)

    def split(self, arguments: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
        """Return the arguments to pass by position, and those to pass by name."""
        by_name = dict(arguments)
        return [by_name.pop(param.name, param.default) for param in self.positional], by_name

    def not_supplied(self, error: BaseException) -> str | None:
        """Return the argument that the decorator failed to supply, if that caused the error."""
        if isinstance(error, TypeError) and "() missing " in str(error):
            return min((name for name in self.supplied if repr(name) in str(error)), default=None)
        return None


def parameters_of(function: Callable[..., Any], offered: Collection[str]) -> Parameters:
    """Inspect the function's parameters. `offered` names the arguments that kfuzz can pass."""
    outer, inner = _read(function, follow_wrapped=False), _read(function, follow_wrapped=True)
    if outer.takes is not None:
        return outer
    # A decorator with **kwargs passes them on, so the wrapped function's parameters count too.
    named = {param.name for param in _named(_inspect(function, follow_wrapped=False) or [])}
    passed_on = [param for param in inner.positional if param.name in offered and not named]
    return Parameters(
        None if inner.takes is None else inner.takes | named,
        outer.required | inner.required.intersection(offered),
        outer.positional or passed_on,
        inner.required.difference(offered),
    )


def _read(function: Callable[..., Any], follow_wrapped: bool) -> Parameters:
    listed = _inspect(function, follow_wrapped)
    if listed is None:
        return Parameters()
    named = _named(listed)
    takes_any = any(param.kind is Parameter.VAR_KEYWORD for param in listed)
    return Parameters(
        None if takes_any else {param.name for param in named},
        {param.name for param in named if param.default is Parameter.empty},
        [param for param in named if param.kind is Parameter.POSITIONAL_ONLY],
    )


def _inspect(function: Callable[..., Any], follow_wrapped: bool) -> list[Parameter] | None:
    try:
        return list(inspect.signature(function, follow_wrapped=follow_wrapped).parameters.values())
    except (ValueError, TypeError):  # a compiled function may have no signature
        return None


def _named(listed: list[Parameter]) -> list[Parameter]:
    starred = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return [param for param in listed if param.kind not in starred]
