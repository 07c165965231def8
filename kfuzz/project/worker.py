"""Opens subjects by name and runs their units of work, in any process."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.limits import Limits
from kfuzz.core.results import Identity, Subject, Unit, UnitResult
from kfuzz.core.target import Target
from kfuzz.core.target_names import plain_name
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.defects import diagnose_known
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.engine.search.given import Given
from kfuzz.engine.search.huge_cases import huge_points
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.engine.search.wanted_data import parted, region_under, wanted_data
from kfuzz.operators.kernel import Kernel
from kfuzz.operators.registry import KERNELS, kernel_named
from kfuzz.project import bins, catalogue
from kfuzz.project.current import current_project, forget_project
from kfuzz.project.given.files import work_of
from kfuzz.project.given.fitting import extras_of_layers, given_cases
from kfuzz.space.conditions import Condition
from kfuzz.space.extras import extras_asked_by
from kfuzz.space.regions import nothing_satisfies
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition, words_of
from kfuzz.targets.native.build import sharing_programs

Function = Callable[..., Any]


def open_comparison(subject: Subject, function: Function | None = None) -> Comparison:
    """Open a subject's target, and the target that it is compared with."""
    project = current_project()  # a cluster's worker may not have loaded it yet
    kernel = kernel_named(subject.kernel)
    options, extras = (kernel, subject.defects, subject.limits), _extras_asked(subject, kernel)
    if subject.model and subject.target == "reference":  # which has every extra
        extras = tuple(sorted({*extras, *extras_of_layers(subject, kernel)}))
    name = subject.target if function else catalogue.target_name(subject.target)
    target = catalogue.open_target(name, *options, function, extras)
    against = None
    if subject.against:
        against = catalogue.open_target(subject.against, *options, extras=extras)
    boards = [catalogue.board_of(side) for side in (name, subject.against or "")]
    if boards[0] and boards[0] == boards[1]:
        raise UsageError(f"{name} and {subject.against} are exclusive, and cannot both be open")
    known = project.known_issues(kernel.name, name)
    both_own = not any(map(catalogue.is_built_in, (name, subject.against or "reference")))
    return Comparison(kernel, target, against, subject.defects, known, both_own, subject.limits)


def _extras_asked(subject: Subject, kernel: Kernel) -> tuple[str, ...]:
    if not (subject.where and kernel.signature.extras):
        return ()
    space = Space(kernel.signature, Limits())
    conditions: list[Condition] = []
    for text in subject.where:
        with suppress(UsageError):  # `open_runner` reads it again, with the target's facts too
            conditions += _read(bins.spelled_out(text, kernel, {}), kernel, space).conjuncts
    return extras_asked_by(conditions, space)


def _read(text: str, kernel: Kernel, space: Space) -> Condition:
    """Read a `--where` condition, which may name a value that only another kernel has.

    Importing every kernel to learn those values is slow, so it is done only if the first try fails.
    """
    with suppress(UsageError):
        return read_condition(text, space, (), kernel.bins.events)
    words = words_of(other.signature for other in KERNELS.values())
    return read_condition(text, space, words, kernel.bins.events)


class Unsuitable(UsageError):
    """No case of this subject meets the run's conditions. Other subjects may still have some."""


def open_runner(subject: Subject, function: Function | None = None) -> UnitRunner:
    """Open a subject's targets and set up its search. Raises Unsuitable if it has no case."""
    comparison = open_comparison(subject, function)
    space, kernel = comparison.space, comparison.kernel
    config = current_project().config
    users = bins.users_bins(config, subject.target, space)
    try:
        where = [bins.spelled_out(text, kernel, users) for text in subject.where]
        conditions = [_read(text, kernel, space) for text in where]
    except UsageError as error:
        raise Unsuitable(f"{subject.kernel}: {error}") from None
    budget = subject.work_budget or space.limits.work_budget
    valid = region_under(kernel, space, conditions, budget)
    wanted = wanted_data(kernel, comparison.target, space, conditions)
    if wanted and subject.negative:
        raise UsageError(
            "a condition on the data cannot be used with --negative: such cases have no result"
        )
    rules = [rule for rule in space.rules if rule.enforced and subject.negative]
    broken = (
        region_under(kernel, space.without(breaks=rule), conditions, budget) for rule in rules
    )
    negative = tuple(filter(None, broken))
    if valid is None and not negative:
        raise Unsuitable(str(nothing_satisfies(space, conditions, subject.target)))
    huge = huge_points(space.narrowed(*parted(space, conditions)[0])) if subject.huge else []
    comparison.check_starts()
    comparison.target.tracer()  # build it now, once for all the workers
    functions = [side.identity().get("function") for side in comparison.sides]
    if comparison.against and functions[0] and functions[0] == functions[1]:
        raise UsageError(
            f"{subject.against} is the same target as {subject.target}. Compare with another"
        )
    given, layers = given_cases(subject, kernel, space, parted(space, conditions)[0])
    search_space = SearchSpace(
        kernel,
        valid or negative[0],
        negative,
        tuple(conditions),
        wanted,
        users,
        has_neighbours=comparison.target.keeps_state,
        given=tuple(given),
        jit=comparison.jit,
        whole=space,
        work_budget=budget or comparison.work_budget,
        huge=tuple(Given([], facts) for facts in huge),
    )
    targets = {plain_name(side.name): _identity(side) for side in comparison.sides}
    own = (catalogue.USER_TARGETS.get(side.name) for side in comparison.sides)
    supports = [text for target in own if target for text in target.supports(comparison.kernel)]
    runner = UnitRunner(subject, comparison, search_space, targets, supports, layers)
    runner.models = work_of(subject)
    runner.bin_reachability.waive = partial(bins.waived, config, subject.kernel, subject.target)
    return runner


def _identity(target: Target) -> Identity:
    own = catalogue.USER_TARGETS.get(target.name)
    return Identity(own.settings if own else {}, target.identity())


_runners: dict[Subject, UnitRunner] = {}


def runner_of(subject: Subject) -> UnitRunner:
    if subject not in _runners:
        _runners[subject] = open_runner(subject)
    return _runners[subject]


def release_targets() -> None:
    """Stop the target processes that were kept between units."""
    for runner in _runners.values():
        runner.comparison.reset()


def suitable(
    subjects: Sequence[Subject], open_subject: Callable[[Subject], UnitRunner] = runner_of
) -> tuple[list[Subject], list[str]]:
    """Return the subjects that have cases under the run's conditions, and why the others do not.

    Raises UsageError if no subject has any.
    """
    kept, reasons = [], []
    with sharing_programs():
        for subject in subjects:
            try:
                open_subject(subject)
                kept.append(subject)
            except Unsuitable as reason:
                reasons.append(str(reason))
    if not kept:
        raise UsageError(reasons[0])
    return kept, list(dict.fromkeys(reasons))


# These open their subject by name, so that they can be sent to any process.


def run_unit(unit: Unit, drafts: Path | None) -> UnitResult:
    return runner_of(unit.subject).run(unit, drafts)


def shrink_known(subject: Subject, finding: Finding, seconds: float) -> Finding:
    comparison = runner_of(subject).comparison
    try:
        return diagnose_known(comparison, finding, seconds)
    finally:
        comparison.reset()


_latest_run = ""


def run_unit_on_cluster(run: str, unit: Unit, drafts: Path | None) -> UnitResult:
    """Run a unit on a cluster's worker, first dropping any builds left from an earlier run."""
    global _latest_run
    if run != _latest_run:
        release_targets()
        _runners.clear()
        forget_project()
        _latest_run = run
    return run_unit(unit, drafts)
