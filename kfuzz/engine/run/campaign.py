"""Splits a run into units of work and runs them, for the command line and for pytest alike."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from itertools import chain, count, islice
from pathlib import Path
from typing import TypeAlias

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Learned, Subject, Unit, UnitResult
from kfuzz.engine.diagnose.diagnosis import BACKSTOP_SECONDS
from kfuzz.engine.run.merge import Merge
from kfuzz.engine.run.pool import THIS_PROCESS, Workers
from kfuzz.engine.run.turns import Turns
from kfuzz.engine.search.cases import CaseSource

DEFAULT_CASES = 1000
MIN_GRACE, MAX_GRACE = 2.0, 10.0
SINGLE_SOURCES = (CaseSource.GIVEN, CaseSource.HUGE)
AHEAD = 16  # units queued per worker, counting from the oldest one still running
TIMED_AHEAD = 8  # fewer in a timed run, where results decide which subject runs next


@dataclass(frozen=True)
class Budget:
    """How long a run lasts: a number of cases per subject, or seconds for the whole run."""

    cases: int = DEFAULT_CASES
    seconds: float | None = None
    shard: tuple[int, int] = (1, 1)
    fail_fast: bool = False

    @property
    def grace(self) -> float:
        """The extra seconds for shrinking a finding, and again for triage, after time is up."""
        return min(max((self.seconds or 0) / 2, MIN_GRACE), MAX_GRACE)

    @property
    def known_seconds(self) -> float:
        """The seconds for shrinking one known defect, kept low so as not to fill a short run."""
        return min(self.seconds / 100, BACKSTOP_SECONDS) if self.seconds else BACKSTOP_SECONDS


def duration(text: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*(s|m|h|)\s*", text.lower())
    if not match or float(match[1]) == 0:
        raise UsageError(f"{text!r} is not a duration. Write it as 30s, 10m or 2h.")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


@dataclass(frozen=True)
class Campaign:
    """What to fuzz, and for how long."""

    subjects: Sequence[Subject]
    seed: int
    budget: Budget
    remembered: Sequence[Finding] = ()  # accepted and earlier findings, which are replayed first
    # Whether all shards write to one run folder, as pytest's items do. If so, only one of them
    # needs to list the bins and report the remembered findings.
    shards_share_a_folder: bool = False
    learned: Mapping[str, Learned] = field(default_factory=dict)  # by subject key
    # The number of cases that the user gave, or asked for with `--huge`. Each is its own unit,
    # and runs whatever the budget.
    given: Mapping[Subject, int] = field(default_factory=dict)
    corpus: str | None = None  # the folder in which each new finding is stored at once


RunUnit: TypeAlias = Callable[[Unit, Path | None], UnitResult]


def run_campaign(
    campaign: Campaign,
    run_unit: RunUnit,
    record: Callable[[UnitResult], None],
    drafts: Path | None,
    workers: Workers = THIS_PROCESS,
) -> None:
    """Run a campaign's units, and pass each result to `record`.

    Results are recorded in unit order, so they do not depend on the number of workers. `run_unit`
    writes new findings into `drafts` at once. It must be picklable if the workers are processes.
    """
    turns = Turns(campaign.subjects)
    deadline = time.time() + campaign.budget.seconds if campaign.budget.seconds else None
    waiting = chain(
        _given_units(campaign, deadline), _units(campaign, workers.size, turns, deadline)
    )
    running: deque[Future[UnitResult | None]] = deque()
    ahead = TIMED_AHEAD if campaign.budget.seconds else AHEAD
    max_running = ahead * workers.size if workers.size > 1 else 1
    while True:
        for unit in islice(waiting, max_running - len(running)):
            running.append(workers.submit(_unless_late, run_unit, unit, drafts))
        if not running:
            return
        result = running.popleft().result()
        if result is None:
            continue
        if result.tally.sources.keys().isdisjoint(SINGLE_SOURCES):  # such a unit lists no bins
            turns.add(result.tally)
        record(result)
        if campaign.budget.fail_fast and any(not finding.known for finding in result.findings):
            return


def _remembered(campaign: Campaign, subject: Subject) -> tuple[Finding, ...]:
    """Return the accepted and corpus findings to replay, except those just found by other shards.

    A shard's results would otherwise depend on which shards had started before it.
    """
    budget, (shard, shards) = campaign.budget, campaign.budget.shard
    position = _in_order(campaign.subjects).index(subject)

    def is_another_shards(finding: Finding) -> bool:
        origin = finding.origin
        if finding.first_seen or finding.known or origin is None or origin.seed != campaign.seed:
            return False
        is_in_run = bool(budget.seconds) or origin.index < budget.cases
        return is_in_run and (origin.index // UNIT_CASES + position) % shards != shard - 1

    own = filter(subject.owns, campaign.remembered)
    return tuple(f for f in own if campaign.shards_share_a_folder or not is_another_shards(f))


def _in_order(subjects: Iterable[Subject]) -> list[Subject]:
    return sorted(subjects, key=lambda each: (each.kernel, each.target))


def _given_units(campaign: Campaign, deadline: float | None) -> Iterator[Unit]:
    shard, shards = campaign.budget.shard
    for subject in _in_order(campaign.given):
        for number in range(shard - 1, campaign.given[subject], shards):
            yield Unit(
                subject,
                campaign.seed,
                index=0,
                cases=1,
                deadline=deadline,
                grace=campaign.budget.grace,
                fail_fast=campaign.budget.fail_fast,
                remembered=_remembered(campaign, subject),
                learned=campaign.learned.get(subject.key),
                corpus=campaign.corpus,
                given=number,
            )


def _units(
    campaign: Campaign, workers: int, turns: Turns, deadline: float | None
) -> Iterator[Unit]:
    """Yield the units round-robin over the subjects. A timed run skips some turns."""
    budget = campaign.budget
    subjects = _in_order(campaign.subjects)
    shard, shards = budget.shard
    share = None
    if budget.seconds:
        # However short the run, every subject gets a turn.
        share = budget.seconds * min(workers / len(subjects) / 2, 1)
    remembered = {subject: _remembered(campaign, subject) for subject in subjects}
    begun: set[Subject] = set()
    for index in count():
        cases = UNIT_CASES if deadline else min(UNIT_CASES, budget.cases - index * UNIT_CASES)
        if cases <= 0:
            return
        for position, subject in enumerate(subjects):
            if (index + position) % shards != shard - 1:
                continue
            is_first_here = subject not in begun
            if deadline and not is_first_here and time.time() > deadline:
                return
            if deadline and not is_first_here and not turns.is_due(subject, index // shards):
                continue
            begun.add(subject)
            yield Unit(
                subject,
                campaign.seed,
                index,
                cases,
                seconds=share if is_first_here else None,
                deadline=None if is_first_here else deadline,
                fail_fast=budget.fail_fast,
                grace=budget.grace,
                is_first=index == 0 if campaign.shards_share_a_folder else is_first_here,
                remembered=remembered[subject],
                learned=campaign.learned.get(subject.key),
                corpus=campaign.corpus,
            )


def _unless_late(run_unit: RunUnit, unit: Unit, drafts: Path | None) -> UnitResult | None:
    if unit.given is None and unit.deadline and time.time() > unit.deadline:
        return None
    return run_unit(unit, drafts)


class DefectShrinker:
    """Shrinks one case of each vendor defect that a run hits. Units only count the other cases."""

    def __init__(
        self,
        shrink: Callable[[Subject, Finding, float], Finding],
        budget: Budget,
        workers: Workers,
    ) -> None:
        self.shrink, self.seconds, self.workers = shrink, budget.known_seconds, workers
        self.tasks: dict[str, Future[Finding]] = {}

    def start(self, subject: Subject, findings: Iterable[Finding]) -> None:
        for finding in findings:
            if finding.is_vendors and finding.id not in self.tasks:
                task = self.workers.submit(self.shrink, subject, finding, self.seconds)
                self.tasks[finding.id] = task

    def finish(self, merge: Merge) -> None:
        for task in self.tasks.values():
            merge.put_shrunk(task.result())
