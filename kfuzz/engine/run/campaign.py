"""Cuts a run into units, and runs them in this process or in several."""

import re
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Protocol

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.results import UNIT_CASES, Subject, Unit, UnitResult
from kfuzz.engine.diagnose.diagnosis import BACKSTOP_SECONDS
from kfuzz.engine.run.folder import RunFolder
from kfuzz.engine.run.pool import Submit, pool

DEFAULT_CASES = 1000
AHEAD = 16  # units handed out, for each worker, beyond the oldest that is still running


@dataclass(frozen=True)
class Budget:
    """Cases for each subject, or else seconds for the whole run."""

    cases: int = DEFAULT_CASES
    seconds: float | None = None
    shard: tuple[int, int] = (1, 1)
    fail_fast: bool = False

    @property
    def known_seconds(self) -> float:
        """For shrinking one known defect. A short run must not spend itself on those."""
        return min(self.seconds / 100, BACKSTOP_SECONDS) if self.seconds else BACKSTOP_SECONDS


class Worker(Protocol):
    """Does a run's work. It must pickle, to reach other processes."""

    def run_unit(self, unit: Unit, drafts: Path | None) -> UnitResult: ...

    def shrink_known(self, subject: Subject, finding: Finding, seconds: float) -> Finding: ...


def duration(text: str) -> float:
    match = re.fullmatch(r"\s*(\d{1,9}(?:\.\d+)?)\s*(s|m|h|)\s*", text.lower())
    if not match or float(match[1]) == 0:
        raise UsageError(f"{text!r} is not a duration. Write it as 30s, 10m or 2h.")
    return float(match[1]) * {"": 1, "s": 1, "m": 60, "h": 3600}[match[2]]


def units(
    subjects: Sequence[Subject],
    seed: int,
    budget: Budget,
    jobs: int = 1,
    remembered: Sequence[Finding] = (),
) -> Iterator[Unit]:
    """Each subject's first unit, then each one's second, and so on."""
    shard, shards = budget.shard
    deadline = share = None
    if budget.seconds:
        deadline = time.time() + budget.seconds
        # However short the run, every subject gets a turn.
        share = budget.seconds * min(jobs / len(subjects) / 2, 1)
    counted: set[Subject] = set()
    for index in count():
        cases = UNIT_CASES if deadline else min(UNIT_CASES, budget.cases - index * UNIT_CASES)
        if cases <= 0:
            return
        for position, subject in enumerate(sorted(subjects, key=lambda s: (s.kernel, s.target))):
            if (index + position) % shards != shard - 1:
                continue
            first = subject not in counted
            if deadline and not first and time.time() > deadline:
                return
            counted.add(subject)
            seconds, until = (share, None) if first else (None, deadline)
            own = tuple(filter(subject.owns, remembered))
            yield Unit(subject, seed, index, cases, seconds, until, budget.fail_fast, first, own)


def execute(
    worker: Worker,
    work: Iterator[Unit],
    folder: RunFolder,
    jobs: int,
    budget: Budget,
    on_result: Callable[[UnitResult], None],
    cluster: Submit | None = None,
) -> None:
    """Results are taken in the units' order, so the number of jobs changes none of them."""
    drafts = None if cluster else folder.drafts  # a cluster's workers need not share our disk
    with nullcontext(cluster) if cluster else pool(jobs) as submit:
        running: deque[tuple[Unit, Future[UnitResult | None]]] = deque()
        shrinking: dict[str, Future[Finding]] = {}
        while True:
            while len(running) < (AHEAD * jobs if jobs > 1 else 1) and (unit := next(work, None)):
                running.append((unit, submit(_unless_late, worker, unit, drafts)))
            if not running:
                break
            unit, future = running.popleft()
            if not (result := future.result()):
                continue
            folder.add(result)
            on_result(result)
            for finding in result.findings:
                if finding.is_vendors and finding.id not in shrinking:
                    shrinking[finding.id] = submit(
                        worker.shrink_known, unit.subject, finding, budget.known_seconds
                    )
            if unit.fail_fast and any(not finding.known for finding in result.findings):
                break
        for task in shrinking.values():
            folder.merge.put_shrunk(task.result())


def _unless_late(worker: Worker, unit: Unit, drafts: Path | None) -> UnitResult | None:
    late = unit.deadline and time.time() > unit.deadline
    return None if late else worker.run_unit(unit, drafts)
