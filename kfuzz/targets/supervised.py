"""What all targets in another process share: restarts, timeouts, and taking turns on one board."""

import math
import os
import signal
import subprocess
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Protocol

import filelock
import platformdirs

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.files import writing
from kfuzz.core.target import Target, Trace

CONFIRM_FACTOR = 4
# Once a target is known to hang, a shortened timeout is this many times what its slowest good
# call needed, within these floors. Whatever is reported has also hung for the whole timeout.
HEADROOM, LEAST_SHARE, LEAST_SECONDS = 10, 0.05, 0.1
SLOW_START = 0.25  # seconds; a process that took longer is kept from one unit to the next
CALLS_KEPT = 1000


@dataclass(frozen=True)
class Timeout:
    """How long a case may take: `seconds`, and as much again for each `work` multiply-adds."""

    seconds: float
    work: int
    confirm: float = 0  # the least seconds before a first hang is believed

    def timeout(self, work: int) -> float:
        return self.seconds * (1 + max(work, 0) / self.work)


class ProcessGroup:
    """A process group that ends when it is closed, or when this process dies in any way."""

    def __init__(self) -> None:
        keeper = ("sh", "-c", "read _; kill -KILL 0")
        self._keeper = subprocess.Popen(keeper, stdin=subprocess.PIPE, process_group=0)
        self.id = self._keeper.pid

    def join(self) -> None:
        """In a fork."""
        assert self._keeper.stdin
        os.setpgid(0, self.id)
        self._keeper.stdin.close()

    def close(self) -> None:
        with self._keeper, suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)


class Process(Protocol):
    alive: bool  # false once a call has ended it

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        """`timeout` gives the seconds for the case's work."""

    def printed(self) -> str: ...

    def close(self) -> None: ...


class Supervised(Target):
    def __init__(self, timeout: Timeout, board: str | None = None) -> None:
        """Of all the targets that name one `board`, only one runs at a time on this machine."""
        self.timeout, self.board = timeout, board
        self.echo: Callable[[str], object] | None = None  # is given what the target prints
        self._process: Process | None = None
        self._held = ExitStack()
        self._calls: deque[Case] = deque(maxlen=CALLS_KEPT)
        self._start_seconds = 0.0
        self._hangs = False
        self._slowest = 0.0  # as a share of its timeout

    @abstractmethod
    def launch(self) -> Process:
        """A process that is ready for calls, or a UsageError."""

    def earlier_calls(self) -> Sequence[Case]:
        return tuple(self._calls)[:-1]

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if self._hangs and not self.short_timeouts:
            return self._call(case, trace, CONFIRM_FACTOR)
        first, second = (1.0, 0.0), (float(CONFIRM_FACTOR), self.timeout.confirm)
        if self._hangs:
            share = min(max(HEADROOM * self._slowest, LEAST_SHARE), max(2 * self._slowest, 0.5))
            first = second = share, LEAST_SECONDS
        try:
            return self._call(case, trace, *first)
        except Fault as fault:
            if fault.kind != "hang":
                raise
        # The machine may have stalled. So try again, after the same calls, which may be the cause.
        for earlier in self.earlier_calls():
            with suppress(Refusal, Fault):
                self._call(earlier, None, CONFIRM_FACTOR)
        try:
            return self._call(case, trace, *second)
        except Fault as fault:
            self._hangs |= fault.kind == "hang"
            raise

    def start(self) -> None:
        self._started()

    def rest(self) -> None:
        if self.board or self._start_seconds < SLOW_START:
            self.reset()

    def reset(self) -> None:
        self._process = None
        self._held.close()

    def _started(self) -> Process:
        if self._process is None:
            with ExitStack() as held:
                if self.board:
                    held.enter_context(_turn_on(self.board))
                began = time.monotonic()
                self._process = self.launch()
                self._start_seconds = time.monotonic() - began
                held.callback(self._process.close)
                self._held = held.pop_all()
            self._calls.clear()
        return self._process

    def _call(self, case: Case, trace: Trace | None, share: float, least: float = 0) -> Tensors:
        process, began, usual = self._started(), time.monotonic(), math.inf

        def timeout(work: int) -> float:
            nonlocal usual
            usual = self.timeout.timeout(work)
            return max(share * usual, least)

        self._calls.append(case)
        try:
            return process.call(case, trace, timeout)
        except (Refusal, Fault):
            raise
        except BaseException:  # after Ctrl-C too, the next answer would be a stale one
            process.alive = False
            raise
        finally:
            if self.echo:
                self.echo(process.printed())
            if process.alive:
                self._slowest = max(self._slowest, (time.monotonic() - began) / usual)
            else:
                self.reset()


def _turn_on(board: str) -> filelock.BaseFileLock:
    folder = platformdirs.user_cache_path("kfuzz") / "boards"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / f"{board}.lock", thread_local=False)
