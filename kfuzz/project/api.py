"""The public functions `kfuzz.evaluate` and `kfuzz.add_target`."""

from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.target import Target
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS, kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.current import current_project
from kfuzz.space.records import checked_case
from kfuzz.targets.supervised import Supervised


def evaluate(case: Case, target: str = "reference", *, fix: str | Sequence[str] = ()) -> Tensors:
    """Run a case on a target, and return its outputs by name.

    Parameters that are left out take their defaults. Raises Refusal or Fault if the target does,
    and UsageError for an invalid case.
    """
    if case.kernel not in KERNELS or target not in catalogue.BUILT_IN:
        current_project()
    kernel = kernel_named(case.kernel)
    complete = checked_case(kernel.signature, case)
    device = _opened(target, kernel, (fix,) if isinstance(fix, str) else tuple(fix))
    if isinstance(device, Supervised):
        device.forget_program()  # the caller may have edited a source since the last call
    try:
        return device.run(complete)
    finally:
        device.reset()


@cache
def _opened(target: str, kernel: Kernel, fix: tuple[str, ...]) -> Target:
    name = catalogue.target_name(target)
    defects = catalogue.defects_left([name], fix, None)([name])
    return catalogue.open_target(name, kernel, defects)


def add_target(
    name: str, function: Callable[..., Any], *, kernels: str | Sequence[str], **keys: Any
) -> None:
    """Declare a Python function as a named target. `keys` are the target keys of kfuzz.toml."""
    entry = target_entry(name, {"kernels": kernels, **keys}, has_function=True)
    catalogue.declare(name, entry, Path.cwd(), function)
    _opened.cache_clear()
