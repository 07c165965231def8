"""`kfuzz.fuzz_test`, and the pytest items that one fuzz test is spread over."""

import inspect
import math
import os
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import pytest

from kfuzz.core.errors import UsageError, explained
from kfuzz.core.printable import printable
from kfuzz.core.results import UNIT_CASES, Dims, Subject
from kfuzz.core.size_limits import MAX_GENERATED_WORK
from kfuzz.engine.run.campaign import DEFAULT_CASES, Budget
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project.given.dims import MissingDims, checked_dims, parse_dims
from kfuzz.project.subjects import Request, subjects_of
from kfuzz.project.worker import Function, open_runner
from kfuzz.pytest_plugin import ITEM_TAG, REPLAY_TAG, SESSION, Session, misuse
from kfuzz.pytest_plugin.outcomes import read_failures
from kfuzz.pytest_plugin.parts import Part, Replay
from kfuzz.targets.patches import remember_globals

PARTS_A_WORKER = 4  # xdist hands out items two or more at a time, and they vary in length
PART_SECONDS = 20  # a part reports only when it ends, so an interrupt loses its counts
_UNNAMED = "python:function"
_PARAMETER = "kfuzz_part"
_uncollected: dict["FuzzTest", misuse.Place] = {}


def _work_budget(given: int) -> int:
    if misuse.count("work_budget", given) > MAX_GENERATED_WORK:
        raise UsageError(f"work_budget: must be at most {MAX_GENERATED_WORK}")
    return given


@misuse.explaining_wrong_calls
def fuzz_test(
    kernel: str,
    target: str | Callable[..., Any] | None = None,
    *,
    against: str | None = None,
    where: str | Sequence[str] = (),
    negative: bool = False,
    fix: str | Sequence[str] = (),
    only_defect: str | None = None,
    limits: str | None = None,
    cases: int = DEFAULT_CASES,
    allow_untested: float | None = None,
    model: str | os.PathLike[str] | None = None,
    cases_from: str | os.PathLike[str] | None = None,
    dims: Mapping[str, int] | None = None,
    work_budget: int | None = None,
    huge: bool = False,
) -> Callable[..., None]:
    """Return a pytest test that fuzzes `kernel` on `target`.

    Assign it to a name that starts with `test_`. `target` is a function, "module:function" or the
    name of a target. The default is your own targets, or else every device model. The options are
    those of `kfuzz run`, with `cases_from` for `--from` and `dims` for `--dim`. `--kfuzz-cases`
    and `--kfuzz-time` override `cases`.
    """
    place = misuse.calling_place()
    if place is None and "PYTEST_CURRENT_TEST" in os.environ:
        raise UsageError(misuse.INSIDE_A_TEST)
    if inspect.isfunction(kernel):
        raise UsageError(f"fuzz_test takes a kernel's name, and is not a decorator. {misuse.USAGE}")
    misuse.check_name("kernel", kernel, 'one name or pattern, such as "nn.*"')
    for name, value, wanted in (
        ("against", against, 'a target\'s name or "module:function"'),
        ("only_defect", only_defect, "a defect's name"),
        ("limits", limits, "a built-in target's name"),
    ):
        if value is not None:
            misuse.check_name(name, value, wanted)
    where = misuse.strings("where", where, "a condition in a string")
    fix = misuse.strings("fix", fix, 'a defect\'s name or "all"')
    negative, cases = misuse.flag("negative", negative), misuse.count("cases", cases)
    targets = []
    if target is not None:
        misuse.check_target(target)
        targets.append(target if isinstance(target, str) else _UNNAMED)
    files = _resolve_path(place, "model", model), _resolve_path(place, "cases_from", cases_from)
    asked = Request(
        [kernel],
        targets,
        against,
        fix,
        only_defect,
        limits,
        where,
        negative,
        allow_untested,
        *files,
        checked_dims({} if dims is None else dims),
        work_budget=None if work_budget is None else _work_budget(work_budget),
        huge=misuse.flag("huge", huge),
    )
    try:
        subjects = subjects_of(asked)
    except MissingDims:  # which --kfuzz-dim may yet give
        subjects = []
    except UsageError as error:  # its advice refers to command-line options
        raise UsageError(f"{error}\nThis is a fuzz_test. {misuse.USAGE}") from None
    test = FuzzTest(asked, subjects, target if callable(target) else None, cases)
    if place:
        _uncollected[test] = place
    return _test_function(test)


def _resolve_path(place: misuse.Place | None, name: str, path: object) -> str | None:
    """Resolve a path against the test file's folder if it exists there, else the working folder."""
    if path is None:
        return None
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"{name} must be the path of a file. {misuse.USAGE}")
    relative = Path(place[0]).parent / path if place else Path(path)
    return str(relative if relative.exists() else Path(path).absolute())


def _test_function(test: "FuzzTest") -> Callable[..., None]:
    def run(*arguments: object, request: pytest.FixtureRequest | None = None, **_: object) -> None:
        if request is None:
            __tracebackhide__ = True
            raise misuse.called_directly(arguments)
        if SESSION not in request.config.stash:
            pytest.exit(f"kfuzz: {misuse.PLUGIN_IS_OFF}", pytest.ExitCode.USAGE_ERROR)
        part = _part_of(request.node)
        if part is None:
            raise misuse.called_directly(())
        if failure := test.run(part, request.config.stash[SESSION]):
            pytest.fail(printable(failure), pytrace=False)

    # The signature that pytest sees. `_self` lets the test be a member of a class.
    def as_collected(_self: object = None, /, *, request: pytest.FixtureRequest) -> None: ...

    vars(run).update(kfuzz=test, __signature__=inspect.signature(as_collected))
    return run


def _part_of(item: pytest.Item) -> Part | Replay | None:
    spec = getattr(item, "callspec", None)
    return spec.params.get(_PARAMETER) if spec else None


class FuzzTest:
    def __init__(
        self, asked: Request, subjects: list[Subject], function: Function | None, cases: int
    ) -> None:
        self.asked, self.subjects, self.function, self.cases = asked, subjects, function, cases
        self.runners: dict[Subject, UnitRunner] = {}

    def runner(self, subject: Subject) -> UnitRunner:
        if subject not in self.runners:
            self.runners[subject] = open_runner(subject, self.function)
        return self.runners[subject]

    def run(self, part: Part | Replay, session: Session) -> str | None:
        """Run one item, and return its failure message, or None if it passes."""
        try:
            return part.run(self, session)
        except Exception as error:
            problem = explained(error)
        session.unreported["kfuzz_problem"] = True
        if problem in session.problems_shown:
            return "kfuzz: stopped by the same error as an earlier part"
        session.problems_shown.add(problem)
        return f"kfuzz: {problem}"

    def _subjects(self, config: pytest.Config) -> list[Subject]:
        """Return the test's subjects, with the sizes that --kfuzz-dim gives its own model."""
        options, asked = config.option, self.asked
        if options.kfuzz_model or options.kfuzz_from or options.kfuzz_replay:  # it goes unused
            return self.subjects or subjects_of(replace(asked, model=None, dims=()))
        if self.subjects and not (asked.model and options.kfuzz_dim):
            return self.subjects
        try:
            dims = dict(asked.dims) | dict(_dims_of(config))
            return subjects_of(replace(asked, dims=checked_dims(dims)))
        except UsageError as error:
            problem = f"{error}\nUnder pytest, give sizes with --kfuzz-dim or fuzz_test(dims=...)."
        pytest.fail(f"kfuzz: {problem}", pytrace=False)

    def parametrize(self, metafunc: pytest.Metafunc, session: Session) -> None:
        _uncollected.pop(self, None)
        name, subjects = metafunc.definition.nodeid, self._subjects(metafunc.config)
        if self.function:
            target = _name_of(self.function) or name
            subjects = [msgspec.structs.replace(subject, target=target) for subject in subjects]
        subjects = [_with_given(subject, metafunc.config) for subject in subjects]
        if metafunc.config.option.kfuzz_huge:
            subjects = [msgspec.structs.replace(subject, huge=True) for subject in subjects]
        budget = Budget(metafunc.config.option.kfuzz_cases or self.cases, session.seconds)
        count = _part_count(budget, session.workers, len(subjects))
        failures = read_failures(session.failures).of_test(name)
        if failures:  # pytest reruns by id, so keep the earlier parts even if -n has changed
            before = max(failure.parts for failure in failures)
            count = before if metafunc.config.getoption("lf") else max(count, before)
        parts: dict[str, Part | Replay] = {}
        for subject in subjects:
            label = f"-{subject.kernel}-{subject.target}" if len(subjects) > 1 else ""
            if session.replays:
                for number, (file, finding) in enumerate(session.replays, 1):
                    parts[f"{REPLAY_TAG}{number}{label}"] = Replay(subject, file, finding)
                continue
            for number in range(1, count + 1):
                own = (
                    failure
                    for failure in failures
                    if (failure.subject, failure.part) == (subject, number)
                )
                parts[f"{ITEM_TAG}{number}{label}"] = Part(
                    name,
                    subject,
                    replace(budget, shard=(number, count)),
                    siblings=count * len(subjects),
                    failed=[finding for failure in own for finding in failure.findings],
                )
        # The parameter is not in the function's signature, so that with the plugin off the function
        # still runs and can explain the problem.
        metafunc.fixturenames.append(_PARAMETER)
        metafunc.parametrize(_PARAMETER, list(parts.values()), ids=list(parts))


def _with_given(subject: Subject, config: pytest.Config) -> Subject:
    """Return the subject with --kfuzz-model and --kfuzz-from in place of the test's own files."""
    named = {"model": config.option.kfuzz_model, "cases_from": config.option.kfuzz_from}
    if not any(named.values()):
        return subject
    here = config.invocation_params.dir
    files = {key: str(here / path) if path else None for key, path in named.items()}
    has_model = bool(config.option.kfuzz_model)
    dims = _dims_of(config) if has_model else ()
    return msgspec.structs.replace(subject, **files, dims=dims, is_named=has_model)


def _dims_of(config: pytest.Config) -> Dims:
    return parse_dims(config.option.kfuzz_dim or (), "--kfuzz-dim")


def _part_count(budget: Budget, workers: int, subjects: int) -> int:
    """Return the number of pytest items to use for each pair of a kernel and a target."""
    count = workers * PARTS_A_WORKER // subjects or 1
    if budget.seconds:
        return max(count, workers * int(budget.seconds / PART_SECONDS) // subjects)
    return min(count, math.ceil(budget.cases / UNIT_CASES))


def _name_of(function: Function) -> str | None:
    """Return the function's `module:function` name, or None if it cannot be imported by name."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    try:
        found: object = reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        return None
    return f"{module}:{name}" if found is function else None


def finish_collection(session: pytest.Session, files: set[Path]) -> None:
    """Update the fuzz tests' items once pytest has selected those to run.

    `files` are the test files that were collected.
    """
    _warn_of_uncollected(session.config, files)
    remember_globals()  # so that later changes by fixtures can be sent to a target's process
    parts = dict.fromkeys(p for p in map(_part_of, session.items) if isinstance(p, Part))
    selected = Counter(part.test for part in parts)
    led = set()
    for part in sorted(parts, key=lambda part: part.budget.shard):
        part.leads = (part.test, part.subject) not in led
        led.add((part.test, part.subject))
        part.selected = selected[part.test]


def _warn_of_uncollected(config: pytest.Config, files: set[Path]) -> None:
    places = list(dict.fromkeys(_uncollected.values()))
    _uncollected.clear()
    # pytest does not look into the classes of a file from which tests are picked by name.
    picked = (argument.partition("::")[0] for argument in config.args if "::" in argument)
    files = files - {(config.invocation_params.dir / path).resolve() for path in picked}
    for file, line in places:
        # A test defined in any other module may belong to a file that this session does not
        # collect.
        if Path(file) in files or Path(file).name == "conftest.py":
            warning = pytest.PytestCollectionWarning(misuse.NEVER_COLLECTED)
            try:
                warnings.warn_explicit(warning, None, file, line)
            except Warning:  # under -W error, pytest would report this as an internal error
                raise pytest.UsageError(f"{file}:{line}: {warning}") from None


def keep_replays(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Deselect every item but the best-matching replays of each finding.

    A finding is replayed by the tests of its own kernel and target or, failing that, of its kernel.
    """
    replays = {item: part for item in items if isinstance(part := _part_of(item), Replay)}
    best: dict[Path, Replay] = {}
    for candidate in sorted(replays.values(), key=lambda replay: replay.fit):
        best[candidate.file] = candidate
    # A finding that fits no test keeps one item, which fails and says so.
    kept = [
        item
        for item, replay in replays.items()
        if replay is best[replay.file] or replay.fit == best[replay.file].fit > 0
    ]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept
