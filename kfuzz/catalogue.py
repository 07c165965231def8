"""The targets that have names, and the vendor defects in them."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.kernel import Kernel
from kfuzz.core.target import Defect, Model, Target, is_python
from kfuzz.devices.cv18xx import HOST_DEFECTS, Cv18xx
from kfuzz.devices.zynq.kd import ZynqKd
from kfuzz.devices.zynq.mobile import ZynqV1, ZynqV2
from kfuzz.kernels import KERNELS
from kfuzz.specs.chips import CHIPS
from kfuzz.targets.frameworks import FRAMEWORKS
from kfuzz.targets.guard import Guarded
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.reference import Reference
from kfuzz.targets.sophgo import Simulator

MODELS: dict[str, Model] = {
    model.name: model for model in (*map(Cv18xx, CHIPS.values()), ZynqKd(), ZynqV1(), ZynqV2())
}
SIMULATORS = {f"sophgo-{name}": chip for name, chip in CHIPS.items()}
BUILT_IN = (*MODELS, *SIMULATORS, *FRAMEWORKS, Reference.name)
DEFECTS: dict[str, Defect] = {d.name: d for model in MODELS.values() for d in model.catalogue}

# Room for a kernel that is written as Python loops over NumPy scalars.
TIMEOUT_SECONDS = 2.0
SECONDS_A_MULTIPLY = 1e-4


def target_name(text: str, python: bool = True) -> str:
    if is_python(text) and python:
        return text
    if text.lower() not in BUILT_IN:
        hint = " A Python target is module:function." * python
        raise UsageError(f"{unknown('built-in target', text, BUILT_IN)}{hint}")
    return text.lower()


def named_by_file(name: str | None, option: str) -> str:
    """A file is data: it may name a built-in target, but never code for kfuzz to run."""
    if not name:
        raise UsageError(f"names no target. Give one with {option}.")
    if is_python(name):
        raise UsageError(
            f"names the target {name!r}, and kfuzz runs no code because a file names it. "
            f"If you trust that target, pass it with {option}."
        )
    return target_name(name)


def model_of(target: str) -> Model | None:
    """The model that a built-in target is, or that mirrors it."""
    return MODELS.get(SIMULATORS[target].name if target in SIMULATORS else target)


def kernels_of(target: str) -> tuple[str, ...]:
    if target in FRAMEWORKS:
        return FRAMEWORKS[target]().kernels
    model = model_of(target)
    return model.kernels if model else tuple(KERNELS)


def repairable(target: str) -> frozenset[str]:
    if target in SIMULATORS:  # only the packing is our code
        return frozenset(HOST_DEFECTS)
    return MODELS[target].defects.present if target in MODELS else frozenset()


def defects_left(
    targets: Sequence[str], fix: Iterable[str], only: str | None
) -> Callable[[Sequence[str]], tuple[str, ...] | None]:
    """Checks `--fix` and `--only-defect`. The result says what they leave in any of the targets."""
    fixed = {name.strip().lower() for text in fix for name in text.split(",")}
    only = only and only.lower()
    if fixed and only:
        raise UsageError("--only-defect already repairs every other defect; leave out --fix")
    for name in sorted((fixed - {"all"}) | ({only} if only else set())):
        if name not in DEFECTS:
            raise unknown("defect", name, DEFECTS)
        if not any(name in repairable(target) for target in targets):
            raise UsageError(f"{name} cannot be repaired in {' or '.join(targets)}")

    def left(among: Sequence[str]) -> tuple[str, ...] | None:
        present = frozenset().union(*map(repairable, among))
        kept = present & {only} if only or "all" in fixed else present - fixed
        return None if kept == present else tuple(sorted(kept))

    return left


def open_target(
    name: str,
    kernel: Kernel,
    defects: Sequence[str] | None = None,
    limits: str | None = None,
    function: Callable[..., Any] | None = None,
) -> Target:
    """`name` must come from the user's command line or test, unless it is built in."""

    def timeout(case: Case) -> float:
        work = kernel.signature.read(case.params, case.inputs)["work"]
        return float(TIMEOUT_SECONDS + SECONDS_A_MULTIPLY * max(work, 0))

    for defect in set(defects or ()) - DEFECTS.keys():
        raise unknown("defect", defect, DEFECTS)
    if function or is_python(name):
        own = open_target(limits, kernel).limits(kernel.name) if limits else kernel.limits
        more, arithmetic = kernel.tailor({n: values[0] for n, values in kernel.settings.items()})
        target = PythonTarget(name, function, kernel.signature, own.borrowed() + more)
        target.arithmetic = arithmetic
        return Guarded(target, timeout)
    if kernel.name not in kernels_of(name):
        raise UsageError(
            f"{name} does not run {kernel.name}. It runs {', '.join(kernels_of(name))}."
        )
    if name in FRAMEWORKS:
        return Guarded(FRAMEWORKS[name](), timeout)
    kept = repairable(name) if defects is None else repairable(name).intersection(defects)
    if name in SIMULATORS:
        return Guarded(Simulator(SIMULATORS[name], kept), timeout)
    return MODELS[name].keeping(kept) if name in MODELS else Reference(KERNELS)
