"""Shows how far a run has come: as a bar in a terminal, and as a line now and then in a pipe."""

import os
import signal
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

from kfuzz.core.nouns import counted
from kfuzz.core.results import UnitResult
from kfuzz.engine.run.campaign import Budget
from kfuzz.engine.run.folder import RunFolder
from kfuzz.engine.run.progress import cases_under_way

# Seconds between lines. They grow with the run, so that a night does not fill the log.
SHORTEST_PAUSE, LONGEST_PAUSE = 15.0, 120.0


@contextmanager
def progress(
    folder: RunFolder, budget: Budget, subjects: int
) -> Iterator[Callable[[UnitResult], None]]:
    """Gives a function to call once the folder has a unit's result."""
    console = Console(stderr=True)
    columns = (BarColumn(), TextColumn("{task.description}", markup=False), TimeRemainingColumn())
    # No thread redraws it, since this process forks.
    bar = Progress(
        *columns,
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
        redirect_stderr=False,
        disable=not console.is_terminal,
    )
    total = budget.seconds or budget.cases * subjects / budget.shard[1]
    task = bar.add_task("starting", total=total)
    tried = new = 0

    def advance(result: UnitResult) -> None:
        nonlocal tried, new
        tried += result.tally.cases + result.tally.refused
        if any(not finding.known for finding in result.findings):
            new = sum(not finding.known for finding in folder.merge.findings())
        if not bar.disable:
            status = f"{counted(tried, 'case')}, {counted(new, 'new finding')}"
            done = time.time() - folder.started if budget.seconds else tried
            bar.update(task, completed=done, description=status, refresh=True)

    def line() -> str:
        seconds, cases = time.time() - folder.started, tried + cases_under_way(folder.drafts)
        if budget.seconds:
            done = f"{seconds:,.0f} of {total:,.0f} s: {counted(cases, 'case')}"
        else:
            done = f"{seconds:,.0f} s: {cases:,} of {counted(round(total), 'case')}"
        # A unit writes a draft as soon as it meets a failure, and then takes its time over it.
        drafts = {file.stem for file in folder.drafts.glob("*.json")}
        busy = ", and a failure being diagnosed" if drafts - folder.merge.candidates.keys() else ""
        return f"After {done}, {counted(new, 'new finding')} so far{busy}"

    with bar, _now_and_then(line):
        yield advance


@contextmanager
def _now_and_then(line: Callable[[], str]) -> Iterator[None]:
    """By a timer, as one unit of a slow target takes minutes. A fork inherits no timer."""
    if sys.stdout is None or sys.stdout.isatty():
        yield
        return
    started = time.monotonic()

    def show(*_: object) -> None:
        # Not print, which the signal may have come in the middle of.
        with suppress(OSError, ValueError):
            os.write(sys.stdout.fileno(), f"{line()}\n".encode())
        pause = min(max((time.monotonic() - started) / 4, SHORTEST_PAUSE), LONGEST_PAUSE)
        signal.setitimer(signal.ITIMER_REAL, pause)

    usual = signal.signal(signal.SIGALRM, show)
    signal.setitimer(signal.ITIMER_REAL, SHORTEST_PAUSE)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # so that nothing sets the timer again
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
