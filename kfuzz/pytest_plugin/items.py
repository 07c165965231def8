"""`kfuzz.fuzz_test`, and the pytest items that one fuzz test is spread over."""

import math
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from pathlib import Path
from typing import Any

import msgspec
import pytest

from kfuzz.core.errors import UsageError
from kfuzz.core.files import located
from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Subject, Tally, UnitResult, nothing_checked
from kfuzz.core.target_names import plain_name
from kfuzz.engine.diagnose.replay import replay
from kfuzz.engine.run.campaign import DEFAULT_CASES, Budget, Campaign, run_campaign
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.output import text
from kfuzz.project.subjects import Request, subjects_of
from kfuzz.project.worker import Function, Unsuitable, open_comparison, open_runner, suitable
from kfuzz.pytest_plugin import ITEM_TAG, REPLAY_TAG, RESULTS, SESSION, Session

PARTS_A_WORKER = 4  # xdist hands out items two or more at a time, and they vary in length
PART_SECONDS = 20  # a part reports only when it ends, so an interrupt loses its counts
_UNNAMED = "python:function"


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
) -> Callable[..., None]:
    """A pytest test that fuzzes `kernel` on `target`. Bind it to a name that starts with `test_`.

    `target` is a function, "module:function" or a built-in target; by default, every model. The
    options are those of `kfuzz run`. `--kfuzz-cases` and `--kfuzz-time` override `cases`.
    """
    __tracebackhide__ = True
    if cases < 1:
        raise UsageError("cases must be at least 1")
    function = target if callable(target) else None
    targets = []
    if target is not None:
        targets.append(target if isinstance(target, str) else _UNNAMED)
    where, fix = ([each] if isinstance(each, str) else each for each in (where, fix))
    asked = Request([kernel], targets, against, fix, only_defect, limits, where, negative)
    try:
        test = FuzzTest(subjects_of(asked), function, cases)
    except UsageError as error:
        raise error.with_traceback(None) from None

    # `_self` is there for a test that is bound in a class.
    def run(
        _self: object = None, /, *, kfuzz_part: "Part | Replay", request: pytest.FixtureRequest
    ) -> None:
        try:
            problem = kfuzz_part.run(test, request.node)
        except UsageError as error:
            problem = f"kfuzz: {error}"
        if problem:
            pytest.fail(text.printable(problem), pytrace=False)

    vars(run)["kfuzz"] = test
    return run


class FuzzTest:
    def __init__(self, subjects: list[Subject], function: Function | None, cases: int):
        self.subjects, self.function, self.cases = subjects, function, cases
        self.runners: dict[Subject, UnitRunner] = {}

    def runner(self, subject: Subject) -> UnitRunner:
        if subject not in self.runners:
            self.runners[subject] = open_runner(subject, self.function)
        return self.runners[subject]

    def parametrize(self, metafunc: pytest.Metafunc, session: Session) -> None:
        subjects = self.subjects
        if self.function:
            name = _name_of(self.function) or metafunc.definition.nodeid
            subjects = [msgspec.structs.replace(each, target=name) for each in subjects]
        parts: dict[str, Part | Replay] = {}
        for subject in subjects:
            label = f"-{subject.kernel}-{subject.target}" if len(subjects) > 1 else ""
            if session.replays:
                for number, (file, finding) in enumerate(session.replays, 1):
                    parts[f"{REPLAY_TAG}{number}{label}"] = Replay(subject, file, finding)
                continue
            budget = Budget(metafunc.config.option.kfuzz_cases or self.cases, session.seconds)
            count = session.workers * PARTS_A_WORKER // len(subjects) or 1
            if budget.seconds:
                count = max(
                    count, session.workers * int(budget.seconds / PART_SECONDS) // len(subjects)
                )
            else:
                count = min(count, math.ceil(budget.cases / UNIT_CASES))
            for part in range(1, count + 1):
                parts[f"{ITEM_TAG}{part}{label}"] = Part(
                    subject, replace(budget, shard=(part, count))
                )
        metafunc.parametrize("kfuzz_part", list(parts.values()), ids=list(parts))


def _name_of(function: Function) -> str | None:
    """`module:function`, if that leads to it. A lambda or a closure is named after its test."""
    module, name = getattr(function, "__module__", ""), getattr(function, "__qualname__", "")
    try:
        found: object = reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        return None
    return f"{module}:{name}" if found is function else None


@dataclass(frozen=True)
class Part:
    """One shard of a fuzz test's units."""

    subject: Subject
    budget: Budget

    def run(self, test: FuzzTest, item: pytest.Item) -> str | None:
        session, budget = item.config.stash[SESSION], self.budget
        if budget.seconds:
            share = budget.seconds * min(session.workers / session.fuzz_items, 1)
            budget = replace(budget, seconds=share)
        try:
            runner = test.runner(self.subject)
        except Unsuitable as reason:
            suitable(test.subjects, test.runner)  # which raises if no subject is
            pytest.skip(f"Left out: {reason}")
        merge = Merge()
        earlier = msgspec.json.decode(session.earlier, type=list[Finding])
        campaign = Campaign(
            [self.subject], session.seed, budget, earlier, shards_share_a_folder=True
        )
        run_campaign(campaign, runner.run, merge.add, session.drafts)
        tally = merge.tallies.get(self.subject, Tally(self.subject))
        result = UnitResult(tally, list(merge.candidates.values()), list(merge.fixed.values()))
        item.stash[RESULTS] = msgspec.json.encode(result).decode()
        new = [finding for finding in merge.findings() if not finding.known]
        if not new:
            # In a short last part, a few refusals say nothing.
            telling = tally.refused >= UNIT_CASES // 4 or budget.shard == (1, 1)
            return nothing_checked([tally]) if telling else None
        # The summary prints each finding in full, once; many parts may have met the same one.
        lines = (f"{text.headline(f)}: {f.message}" for f in new)
        return "\n".join([*lines, f"Seed {session.seed}. The kfuzz section has the details."])


@dataclass(frozen=True)
class Replay:
    subject: Subject
    file: Path
    finding: Finding

    @property
    def fit(self) -> int:
        """2 for the finding's own kernel and target, 1 for its kernel alone, and else 0."""
        if self.subject.kernel != self.finding.case.kernel:
            return 0
        return 2 if plain_name(self.subject.target) == plain_name(self.finding.target) else 1

    def run(self, test: FuzzTest, item: pytest.Item) -> str | None:
        if not self.fit:
            return (
                f"{self.file} was not replayed: no fuzz test here is for {self.finding.case.kernel}"
            )
        with located(self.file):
            result = replay(open_comparison(self.subject, test.function), self.finding)
        if result.failure is None:
            return None
        return f"{self.file} still fails\n{text.describe(result.failure)}"


def keep_replays(config: pytest.Config, items: list[pytest.Item]) -> None:
    """Each finding goes to the tests of its own target or, if there is none, of its kernel."""
    parts = {item: getattr(item, "callspec", None) for item in items}
    replays = {
        item: part
        for item, spec in parts.items()
        if spec and isinstance(part := spec.params.get("kfuzz_part"), Replay)
    }
    best: dict[Path, Replay] = {}
    for each in sorted(replays.values(), key=lambda each: each.fit):
        best[each.file] = each
    # A finding that fits no test keeps one item, which fails and says so.
    kept = [
        item
        for item, each in replays.items()
        if each is best[each.file] or each.fit == best[each.file].fit > 0
    ]
    config.hook.pytest_deselected(items=[item for item in items if item not in kept])
    items[:] = kept
