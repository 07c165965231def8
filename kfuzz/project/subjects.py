"""Expands a run's options into subjects. A subject is one kernel on one target."""

import secrets
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.results import Dims, Subject
from kfuzz.core.target_names import is_python, plain_name
from kfuzz.operators.registry import KERNELS
from kfuzz.project import catalogue
from kfuzz.project.current import current_project
from kfuzz.project.entries import CommandEntry, RtlEntry
from kfuzz.project.given.files import layers_in
from kfuzz.project.given.layer import Layer
from kfuzz.project.patterns import kernels_matching


@dataclass(frozen=True)
class Request:
    """What to test, as the command line or a test gives it."""

    kernels: Sequence[str] = ()
    targets: Sequence[str] = ()
    against: str | None = None
    fix: Sequence[str] = ()
    only_defect: str | None = None
    limits: str | None = None
    where: Sequence[str] = ()
    negative: bool = False
    allow_untested: float | None = None
    model: str | None = None
    cases_from: str | None = None
    dims: Dims = ()
    work_budget: int | None = None
    huge: bool = False


def new_seed() -> int:
    return secrets.randbelow(10**9)


def subjects_of(request: Request) -> list[Subject]:
    """Return a subject for each requested kernel on each requested target that runs it."""
    current_project()
    kernels = [name for pattern in request.kernels for name in kernels_matching(pattern)]
    # A pattern such as `nn.*`, which takes in every standard kernel, chooses nothing.
    is_named = bool(request.model and kernels) and not {*kernels_matching("nn.*")} <= {*kernels}
    if layers := layers_in(request.model, request.cases_from, request.dims):
        request, kernels = _for_layers(request, kernels, layers)
    targets = [catalogue.target_name(text) for text in request.targets]
    against = None if request.against is None else catalogue.target_name(request.against)
    against = None if against == "reference" else against
    limits = request.limits and request.limits.lower()
    if not kernels and any(map(is_python, [*targets, against or ""])):
        raise UsageError("name the kernel that the Python target implements; see `kfuzz list`")
    if limits and not any(map(is_python, [*targets, against or ""])):
        raise UsageError("--limits is only for a target given as module:function")
    targets = targets or _default_targets(request, kernels)
    sides = [against] if against else []
    if against:
        others = [target for target in targets if _code_of(target) != _code_of(against)]
        if not others or (others != targets and request.targets):
            raise UsageError(
                f"{against} is the same target as the one under test. Compare with another"
            )
        targets = others
    left = catalogue.defects_left([*targets, *sides], request.fix, request.only_defect)
    subjects = [
        Subject(
            kernel,
            target,
            against,
            left([target, *sides]),
            limits,
            tuple(request.where),
            request.negative,
            allowed_untested(target, request.allow_untested),
            request.model,
            request.cases_from,
            request.dims,
            is_named,
            work_budget=request.work_budget,
            huge=request.huge,
        )
        for kernel in dict.fromkeys(kernels or KERNELS)
        for target in dict.fromkeys(targets)
        if all(is_python(side) or catalogue.runs(side, kernel) for side in [target, *sides])
    ]
    asked = [text.lower() for text in request.kernels if text.lower() in KERNELS]
    if limits:  # a pattern takes only what the limits cover. Opening any other subject says why
        covered = {*asked, *catalogue.kernels_of(limits), *catalogue.standard_kernels_of(limits)}
        subjects = [subject for subject in subjects if subject.kernel in covered] or subjects
    unmet = [name for name in asked if all(subject.kernel != name for subject in subjects)]
    if unmet or not subjects:
        what = ", ".join(unmet or kernels) or "a kernel in common"
        raise UsageError(f"{' and '.join([*targets, *sides])} cannot run {what}; see `kfuzz list`")
    return subjects


def _for_layers(
    request: Request, kernels: Sequence[str], layers: Sequence[Layer]
) -> tuple[Request, list[str]]:
    """Narrow the kernels to those that some layer uses."""
    present = {layer.kernel for layer in layers}
    kept = [name for name in kernels or KERNELS if name in present]
    if not kept:
        wanted = ", ".join(request.kernels) or "any kernel that kfuzz knows"
        reasons = [*dict.fromkeys(layer.left_out for layer in layers if layer.left_out)][:3]
        why = f". Layers were left out, as {'; and as '.join(reasons)}" if reasons else ""
        raise UsageError(f"{request.model or request.cases_from}: has no layer for {wanted}{why}")
    if kernels or not any(map(is_python, [*request.targets, request.against or ""])):
        return request, kept
    # A module:function target names no kernel, so infer one only if the file has exactly one.
    return (replace(request, kernels=kept), kept) if len(kept) == 1 else (request, [])


def allowed_untested(target: str, given: float | None) -> float | None:
    if given is not None and not (isinstance(given, int | float) and 0 <= given <= 1):
        raise UsageError(f"allow_untested is {given!r}, but must be a share from 0 to 1")
    own = catalogue.USER_TARGETS.get(target)
    return own.entry.allow_untested if own and given is None else given


def _code_of(target: str) -> object:
    """Return a value that is equal for two targets that run the same function, build or design."""
    own = catalogue.USER_TARGETS.get(target)
    if own is None:
        return plain_name(target)
    if isinstance(own.entry, RtlEntry):
        return own.entry.rtl
    if isinstance(own.entry, CommandEntry):
        return own.build_settings and replace(own.build_settings, name=""), own.entry.command
    return own.function or plain_name(own.python or target)


def _default_targets(request: Request, kernels: Sequence[str]) -> list[str]:
    """Return the targets of a run that names none.

    These are the user's own that run the kernels. They are the device models if there is no such
    target, or if the run has `--fix` or `--only-defect`.
    """
    if not (request.fix or request.only_defect):
        catalogue.check_none_is_broken(kernels)  # a run must not pass by skipping one
    own = [
        name
        for name, target in catalogue.USER_TARGETS.items()
        if set(kernels or target.kernels) & set(target.kernels) and name != request.against
    ]
    if own and not (request.fix or request.only_defect):
        return own
    models = catalogue.MODELS.values()
    if kernels and not any(set(kernels) & set(model.kernels) for model in models):
        if catalogue.USER_TARGETS and not (own or request.against):
            raise UsageError(
                f"none of your targets runs {', '.join(kernels)}. Add to a target's `kernels`, "
                "or name another target with --target."
            )
        raise UsageError(
            f"no device model runs {', '.join(kernels)}. Name a target with --target, or make one "
            "of your own with `kfuzz init`."
        )
    only = (request.only_defect or "").lower()
    having = [name for name in catalogue.MODELS if only in catalogue.repairable(name)]
    return having or list(catalogue.MODELS)


def orphans(findings: Sequence[Finding]) -> list[str]:
    """Return a note for each target that has open findings but no longer exists."""
    named = {catalogue.OFFLINE, *catalogue.BUILT_IN, *catalogue.USER_TARGETS}
    named |= catalogue.BROKEN_TARGETS.keys()
    open_findings = (finding for finding in findings if not (finding.fixed or finding.known))
    gone = Counter(finding.target for finding in open_findings if not is_python(finding.target))
    return [
        f"Not replayed: {count} of the corpus's findings, whose target {name} no longer exists."
        for name, count in sorted(gone.items())
        if name not in named
    ]
