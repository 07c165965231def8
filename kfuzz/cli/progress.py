"""Shows a run's progress, and announces each new failure as soon as it is seen.

A terminal gets a progress bar, and a pipe gets an occasional line.
"""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from kfuzz.core.nouns import counted
from kfuzz.core.results import UNIT_CASES, UnitResult
from kfuzz.engine.run.campaign import Budget
from kfuzz.engine.run.failure_watch import FailureWatch
from kfuzz.engine.run.folder import RunFolder
from kfuzz.engine.run.progress import cases_under_way, generated_cases
from kfuzz.engine.run.ticking import ticking

# Seconds between progress lines. The pause grows, so that a nightly run does not fill the log.
SHORTEST_PAUSE, LONGEST_PAUSE = 15.0, 120.0


@contextmanager
def progress(
    folder: RunFolder, budget: Budget, subjects: int
) -> Iterator[Callable[[UnitResult], None]]:
    """Show progress. Yields a function to call after each unit's result is added to the folder."""
    display = _Display(folder, budget, subjects)
    with display.bar, ticking(display.tick):
        yield display.add


class _Display:
    def __init__(self, folder: RunFolder, budget: Budget, subjects: int) -> None:
        self.folder, self.budget = folder, budget
        self.total = budget.seconds or _cases_of_shard(budget, subjects)
        self.finished_cases = self.cases = self.new_findings = 0
        self.watch = FailureWatch(folder.drafts)
        self.next_line = SHORTEST_PAUSE
        console = Console(stderr=True)
        # No thread redraws it, since this process forks.
        self.bar = Progress(
            BarColumn(),
            TextColumn("{task.description}", markup=False),
            TimeRemainingColumn(),
            console=console,
            transient=True,
            auto_refresh=False,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=not console.is_terminal,
        )
        self.task = self.bar.add_task("starting", total=self.total)

    def add(self, result: UnitResult) -> None:
        self.finished_cases += generated_cases(result.tally)
        if any(not finding.known for finding in result.findings):
            self.new_findings = sum(not finding.known for finding in self.folder.merge.findings())

    def tick(self) -> None:
        for line in self.watch.news():
            if self.bar.disable:
                _write(sys.stderr, line)
            else:
                self.bar.console.out(line, highlight=False)
        # A finished unit is in neither count until all earlier units finish, so the sum can dip.
        self.cases = max(self.cases, self.finished_cases + cases_under_way(self.folder.drafts))
        seconds = time.time() - self.folder.started
        done = min(seconds if self.budget.seconds else self.cases, self.total)
        findings = counted(self.new_findings, "new finding")
        busy = self.watch.is_diagnosing(self.folder.merge.candidates)
        diagnosing = ", and a failure being diagnosed" if busy else ""
        if not self.bar.disable:
            status = f"{counted(self.cases, 'case')}, {findings}{diagnosing}"
            self.bar.update(self.task, completed=done, description=status, refresh=True)
        if seconds >= self.next_line and sys.stdout is not None and not sys.stdout.isatty():
            self.next_line = seconds + min(max(seconds / 4, SHORTEST_PAUSE), LONGEST_PAUSE)
            if self.budget.seconds:
                count = f"{done:,.0f} of {self.total:,.0f} s: {counted(self.cases, 'case')}"
            else:
                count = f"{seconds:,.0f} s: {done:,} of {counted(int(self.total), 'case')}"
            _write(sys.stdout, f"After {count}, {findings} so far{diagnosing}")


def _cases_of_shard(budget: Budget, subjects: int) -> int:
    """Return how many cases the run will generate. Shards take whole units, and so are uneven."""
    shard, shards = budget.shard
    whole_units, rest = divmod(budget.cases, UNIT_CASES)
    total = 0
    for position in range(subjects):
        own_units = range((shard - 1 - position) % shards, whole_units + 1, shards)
        total += len(own_units) * UNIT_CASES - (UNIT_CASES - rest) * (whole_units in own_units)
    return total


def _write(stream: TextIO | None, line: str) -> None:
    # Avoid print, which is not reentrant: the timer signal may have interrupted a call to it.
    if stream is not None:
        os.write(stream.fileno(), f"{line}\n".encode(stream.encoding, "backslashreplace"))
