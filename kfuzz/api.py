"""Evaluates one case from Python."""

from collections.abc import Sequence
from functools import cache

from kfuzz import catalogue
from kfuzz.core.case import Case, Tensors
from kfuzz.core.casefile import checked_case
from kfuzz.core.target import Target
from kfuzz.kernels import kernel_named


def evaluate(case: Case, target: str = "reference", *, fix: str | Sequence[str] = ()) -> Tensors:
    """The case's outputs on a target, by name. Parameters that are left out take their defaults.

    Raises Refusal or Fault as the target does, and UsageError for a case that is not valid.
    """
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
