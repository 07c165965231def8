"""What Python callers use: evaluating a case, and adding kernels and targets of their own."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import UsageError
from kfuzz.core.files import located
from kfuzz.core.target import Target
from kfuzz.kernels import KERNELS, kernel_named
from kfuzz.kernels.custom import Definition
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.current import current_project
from kfuzz.space.records import checked_case

_BUILT_IN_FAMILIES = frozenset(name.partition(".")[0] for name in KERNELS)


def evaluate(case: Case, target: str = "reference", *, fix: str | Sequence[str] = ()) -> Tensors:
    """The case's outputs on a target, by name. Parameters that are left out take their defaults.

    Raises Refusal or Fault as the target does, and UsageError for a case that is not valid.
    """
    if case.kernel not in KERNELS or target not in catalogue.BUILT_IN:
        current_project()
    kernel = kernel_named(case.kernel)
    complete = checked_case(kernel.signature, case).case
    device = _opened(target, kernel.name, (fix,) if isinstance(fix, str) else tuple(fix))
    try:
        return device.run(complete)
    finally:
        device.reset()


@cache
def _opened(target: str, kernel: str, fix: tuple[str, ...]) -> Target:
    name = catalogue.target_name(target)
    defects = catalogue.defects_left([name], fix, None)([name])
    return catalogue.open_target(name, kernel_named(kernel), defects)


def add_kernel(
    name: str,
    reference: Callable[..., Any],
    *,
    inputs: Mapping[str, tuple[str, Sequence[int | str]]],
    strategy: Mapping[str, Sequence[Any]],
    optional: Collection[str] = (),
    facts: Mapping[str, str] | None = None,
    rules: Sequence[str] = (),
    bins: Sequence[str] = (),
    fill: Callable[..., Mapping[str, Any]] | None = None,
    error: Callable[..., Any] | None = None,
) -> None:
    """Add an operator of your own, named `family.operator`. docs/extending.md has an example.

    `reference(**inputs, **params)` gives the output. `inputs` gives each tensor's dtype and shape,
    and `strategy` the values that each size and parameter is drawn from.
    """
    with located(f"add_kernel({name!r})"):
        parts = re.fullmatch(r"([a-z][a-z0-9_]{0,39})\.[a-z0-9_]{1,60}", name)
        if not parts or parts[1] in _BUILT_IN_FAMILIES:
            raise UsageError("the name must be like my.resize, in a family that is not built in")
        optional, rules, bins = (
            [x] if isinstance(x, str) else [*x] for x in (optional, rules, bins)
        )
        given = (name, reference, inputs, strategy, optional, facts or {}, rules, bins, fill, error)
        KERNELS[name] = Definition(*given).kernel()
    _opened.cache_clear()


def add_target(
    name: str, function: Callable[..., Any], *, kernels: str | Sequence[str], **keys: Any
) -> None:
    """Give a name to a device model or any other Python target. `keys` are those of kfuzz.toml."""
    entry = target_entry(name, {"kernels": kernels, **keys})
    catalogue.declare(name, entry, Path.cwd(), function)
    _opened.cache_clear()
