"""Turns what the user asked for into subjects, and does their units of work."""

import secrets
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from kfuzz import catalogue, project
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.results import Subject, Unit, UnitResult
from kfuzz.core.target import is_python
from kfuzz.core.where import condition, nothing_satisfies, region
from kfuzz.engine.diagnosis import diagnose_known
from kfuzz.engine.pairing import Pairing
from kfuzz.engine.search import Ground
from kfuzz.engine.station import Station
from kfuzz.kernels import KERNELS, kernel_named, kernels_matching

Function = Callable[..., Any]


@dataclass(frozen=True)
class Request:
    kernels: Sequence[str] = ()
    targets: Sequence[str] = ()
    against: str | None = None
    fix: Sequence[str] = ()
    only_defect: str | None = None
    limits: str | None = None
    where: Sequence[str] = ()
    negative: bool = False


def new_seed() -> int:
    return secrets.randbelow(10**9)


def subjects_of(request: Request) -> list[Subject]:
    """Each kernel on each target that runs it. Without targets, see `_usual_targets`."""
    project.current()
    kernels = [name for text in request.kernels for name in kernels_matching(text)]
    targets = [catalogue.target_name(text) for text in request.targets]
    against = None if request.against is None else catalogue.target_name(request.against)
    against = None if against == "reference" else against
    limits = request.limits and request.limits.lower()
    if not kernels and any(map(is_python, [*targets, against or ""])):
        raise UsageError("name the kernel that the Python target implements; see `kfuzz list`")
    if limits and not any(map(is_python, [*targets, against or ""])):
        raise UsageError("--limits is for a Python target; any other has its own")
    targets = targets or _usual_targets(request, kernels)
    sides = [against] if against else []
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
        )
        for kernel in dict.fromkeys(kernels or KERNELS)
        for target in dict.fromkeys(targets)
        if all(kernel in catalogue.kernels_of(side) for side in [target, *sides])
    ]
    asked = [text.lower() for text in request.kernels if text.lower() in KERNELS]
    unmet = [name for name in asked if all(subject.kernel != name for subject in subjects)]
    if unmet or not subjects:
        what = ", ".join(unmet or kernels) or "a kernel in common"
        raise UsageError(f"{' and '.join([*targets, *sides])} cannot run {what}; see `kfuzz list`")
    return subjects


def _usual_targets(request: Request, kernels: Sequence[str]) -> list[str]:
    """The user's own, if they run these kernels and nothing asks for a model. Else the models."""
    own = [
        name
        for name, each in catalogue.DECLARED.items()
        if set(kernels or each.kernels) & set(each.kernels) and name != request.against
    ]
    if own and not (request.fix or request.only_defect):
        return own
    if kernels and not any(set(kernels) & set(each.kernels) for each in catalogue.MODELS.values()):
        raise UsageError(
            f"no device model runs {', '.join(kernels)}. Name a target with --target, or make one "
            "of your own with `kfuzz init`."
        )
    only = (request.only_defect or "").lower()
    having = [name for name in catalogue.MODELS if only in catalogue.repairable(name)]
    return having or list(catalogue.MODELS)


def open_pairing(subject: Subject, function: Function | None = None) -> Pairing:
    here = project.current()  # on another machine, this may be the first that it is needed
    kernel = kernel_named(subject.kernel)
    options = (kernel, subject.defects, subject.limits)
    name = subject.target if function else catalogue.target_name(subject.target)
    target = catalogue.open_target(name, *options, function)
    against = catalogue.open_target(subject.against, *options) if subject.against else None
    boards = [catalogue.board_of(side) for side in (name, subject.against or "")]
    if boards[0] and boards[0] == boards[1]:
        raise UsageError(f"{name} and {subject.against} are exclusive, and cannot both be open")
    return Pairing(kernel, target, against, subject.defects, here.excuses(kernel.name, name))


class Unsuitable(UsageError):
    """The user's conditions leave nothing of this subject, though they may of another."""


def open_station(subject: Subject, function: Function | None = None) -> Station:
    pairing = open_pairing(subject, function)
    space, strategy = pairing.space, pairing.kernel.strategy
    try:
        conditions = [condition(text, space) for text in subject.where]
    except UsageError as error:
        raise Unsuitable(f"{subject.kernel}: {error}") from None
    valid = region(space, strategy, conditions)
    rules = [rule for rule in space.rules if rule.enforced and subject.negative]
    broken = (region(space.without(breaks=rule), strategy, conditions) for rule in rules)
    negative = tuple(filter(None, broken))
    if valid is None and not negative:
        raise Unsuitable(str(nothing_satisfies(space, conditions, subject.target)))
    pairing.check_starts()
    return Station(
        subject, pairing, Ground(pairing.kernel, valid or negative[0], negative, tuple(conditions))
    )


_stations: dict[Subject, Station] = {}


def station(subject: Subject) -> Station:
    if subject not in _stations:
        _stations[subject] = open_station(subject)
    return _stations[subject]


def release_targets() -> None:
    """Ends the processes that were kept between units."""
    for each in _stations.values():
        each.pairing.reset()


class NamedWorkshop:
    """Does the work for subjects that any process can open by name."""

    def run_unit(self, unit: Unit, drafts: Path | None) -> UnitResult:
        return station(unit.subject).run(unit, drafts)

    def shrink_known(self, subject: Subject, finding: Finding, seconds: float) -> Finding:
        pairing = station(subject).pairing
        try:
            return diagnose_known(pairing, finding, seconds)
        finally:
            pairing.reset()
