"""Looks up and opens targets by name, and lists the vendor defects in each."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.limits import Limits
from kfuzz.core.target import Model, Target
from kfuzz.core.target_names import is_python, plain_name
from kfuzz.devices.cv18xx import HOST_DEFECTS, Cv18xx
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.devices.cv18xx.nn_limits import NN_KERNELS, nn_limits, nn_settings
from kfuzz.devices.defects import VENDOR_DEFECTS
from kfuzz.devices.zynq.kd import ZynqKd
from kfuzz.devices.zynq.mobile import ZynqV1, ZynqV2
from kfuzz.operators.kernel import Kernel, Settings
from kfuzz.operators.registry import KERNELS
from kfuzz.project.config import BrokenTarget
from kfuzz.project.entries import TargetEntry
from kfuzz.project.patterns import kernels_matching
from kfuzz.project.shared_limits import CannotRun, SharedLimits
from kfuzz.project.user_target import UserTarget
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
DEFECTS: dict[str, KnownIssue] = VENDOR_DEFECTS

# The target in a finding of `kfuzz check`, if the outputs came from no declared target.
OFFLINE = "offline"
USER_TARGETS: dict[str, UserTarget] = {}
BROKEN_TARGETS: dict[str, BrokenTarget] = {}


def check_name(name: str) -> None:
    if name in (*BUILT_IN, OFFLINE):
        raise UsageError(f"targets.{name}: is the name of a built-in target. Choose another")


def declare(
    name: str, entry: TargetEntry, root: Path, function: Callable[..., Any] | None = None
) -> None:
    """Check a user's target and add it to the catalogue."""
    check_name(name)
    declared = UserTarget(name, entry, root, built_in_limits, function)
    declared.check()
    USER_TARGETS[name] = declared
    BROKEN_TARGETS.pop(name, None)


def check_none_is_broken(kernels: Sequence[str] = ()) -> None:
    """Raise the error of a broken target that may run one of `kernels`, or any kernel if empty."""
    for problem, patterns in BROKEN_TARGETS.values():
        try:
            own = {name for pattern in patterns for name in kernels_matching(pattern)}
        except UsageError:
            own = set()
        if not (own and kernels) or own.intersection(kernels):
            raise UsageError(problem)


def is_built_in(target: str) -> bool:
    return target in BUILT_IN


def built_in_limits(target: str, kernel: Kernel, given: Settings) -> SharedLimits:
    """Return what `limits = target` gives to a target whose own settings are `given`."""
    name = target.lower()
    if name not in BUILT_IN:
        raise unknown("built-in target", target, BUILT_IN)
    if kernel.name in standard_kernels_of(name):
        limits = nn_limits(SIMULATORS.get(name) or CHIPS[name], kernel.name, given)
        settings = {key: v for key, v in nn_settings(given).items() if key in kernel.settings}
        return SharedLimits(limits, settings)
    if not runs(name, kernel.name):
        kernels = (*kernels_of(name), *standard_kernels_of(name))
        raise CannotRun(f"{name} cannot run {kernel.name}. It can run {', '.join(kernels)}.")
    if name in FRAMEWORKS:
        return SharedLimits(FRAMEWORKS[name](KERNELS).limits(kernel.name).borrowed(), {})
    return SharedLimits(limits_of(name, kernel).borrowed(), {})


def standard_kernels_of(target: str) -> tuple[str, ...]:
    """Return the `nn.*` kernels for which a chip has limits, though its model does not run them."""
    return NN_KERNELS if target in CHIPS or target in SIMULATORS else ()


def limits_of(target: str, kernel: Kernel) -> Limits:
    """Return a target's limits without importing, starting or needing to install it."""
    name = SIMULATORS[target].name if target in SIMULATORS else target
    return open_target(name, kernel).limits(kernel.name)


def target_name(text: str) -> str:
    """Return the canonical name of a target. Raises UsageError if it is unknown or broken."""
    if is_python(text):
        return text
    if text.lower() in BROKEN_TARGETS:
        raise UsageError(BROKEN_TARGETS[text.lower()].problem)
    names = [*BUILT_IN, *USER_TARGETS, *BROKEN_TARGETS]
    if text.lower() not in names:
        advice = "Give your own target as module:function, or declare it in kfuzz.toml."
        raise UsageError(f"{unknown('target', text, names)} {advice}")
    return text.lower()


def named_by_file(name: str | None, option: str) -> str:
    """Return the target that a case file or a finding names.

    It must be built in or configured, so that opening a file never runs code of the file's choice.
    """
    if not name or name == OFFLINE:
        raise UsageError(f"names no target. Give one with {option}.")
    if not is_python(name):
        return target_name(name)
    for declared in USER_TARGETS.values():
        if plain_name(declared.python or "") == plain_name(name):
            return declared.name
    raise UsageError(
        f"names the target {name!r}, and kfuzz runs no code because a file names it. "
        f"If you trust that target, pass it with {option}."
    )


def model_of(target: str) -> Model | None:
    """Return the device model for a model's name, or for the simulator of the same chip."""
    return MODELS.get(SIMULATORS[target].name if target in SIMULATORS else target)


def board_of(target: str) -> str | None:
    """Return the board that an exclusive target locks, or None for any other target."""
    return USER_TARGETS[target].board if target in USER_TARGETS else None


def kernels_of(target: str) -> tuple[str, ...]:
    if target in USER_TARGETS:
        return USER_TARGETS[target].kernels
    if target in FRAMEWORKS:
        return FRAMEWORKS[target](KERNELS).kernels
    model = model_of(target)
    return model.kernels if model else tuple(KERNELS)


def runs(target: str, kernel: str) -> bool:
    if target in FRAMEWORKS:
        return target in KERNELS[kernel].frameworks
    return kernel in kernels_of(target)


def repairable(target: str) -> frozenset[str]:
    """Return the vendor defects that `--fix` can remove from a target."""
    if target in SIMULATORS:  # only the packing is our code
        return frozenset(HOST_DEFECTS)
    return MODELS[target].defects.present if target in MODELS else frozenset()


def defects_left(
    targets: Sequence[str], fix: Iterable[str], only: str | None
) -> Callable[[Sequence[str]], tuple[str, ...] | None]:
    """Check `--fix` and `--only-defect`, and return a function that applies them.

    Given some targets, the function returns the defects left in them, or None if none was removed.
    """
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
    extras: tuple[str, ...] = (),
) -> Target:
    """Return the named target, ready to run one kernel.

    A `name` of the form module:function is imported, so it must come from the user's command line
    or test. `extras` are the extras that the run's conditions ask for.
    """
    if unknown_names := set(defects or ()) - DEFECTS.keys():
        raise unknown("defect", min(unknown_names), DEFECTS)
    if function or is_python(name):
        shared = SharedLimits(kernel.limits.borrowed(), {})
        if limits:
            shared = built_in_limits(limits, kernel, {})
        arithmetic = {**kernel.default_settings, **shared.settings}
        own = shared.limits + kernel.configure(arithmetic) + Limits(extras=extras)
        target = PythonTarget(name, function or name, kernel, own)
        target.arithmetic = arithmetic
        return Guarded(target, kernel.signature)
    if not runs(name, kernel.name):
        raise UsageError(
            f"{name} does not run {kernel.name}. It runs {', '.join(kernels_of(name))}."
        )
    if name in USER_TARGETS:
        return USER_TARGETS[name].open(kernel, extras)
    if name in FRAMEWORKS:
        return Guarded(FRAMEWORKS[name](KERNELS), kernel.signature)
    kept = repairable(name) if defects is None else repairable(name).intersection(defects)
    if name in SIMULATORS:
        return Guarded(Simulator(SIMULATORS[name], kept), kernel.signature)
    return MODELS[name].keeping(kept) if name in MODELS else Reference(KERNELS, extras)
