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

CONFIRM_FACTOR = 4  # a hang is confirmed with a timeout this many times the usual one
# Once a target is known to hang, waiting out every timeout would be slow. A shortened timeout is
# HEADROOM times what its slowest good call needed, but at least LEAST_SHARE of the usual timeout
# and at least LEAST_SECONDS. A hang that is reported has also hung for the whole timeout.
HEADROOM = 10
LEAST_SHARE = 0.05
LEAST_SECONDS = 0.1
SLOW_START = 0.25  # seconds; a process that took longer is kept from one unit to the next
CALLS_KEPT = 1000


@dataclass(frozen=True)
class Timeout:
    """How long a case may take: `seconds`, and as much again for each `work` multiply-adds."""

    seconds: float
    work: int
    confirm: float = 0  # a target's first hang must last at least this many seconds

    def timeout(self, work: int) -> float:
        return self.seconds * (1 + max(work, 0) / self.work)


class ProcessGroup:
    """A process group that ends when it is closed, or when this process dies in any way."""

    def __init__(self) -> None:
        # The shell leads the group and waits on its standard input. That pipe closes when this
        # process dies, and the shell then kills the whole group.
        command = ("sh", "-c", "read _; kill -KILL 0")
        self._leader = subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0)
        self.id = self._leader.pid

    def join(self) -> None:
        """Moves the calling process into the group. Call it in a forked child."""
        assert self._leader.stdin
        os.setpgid(0, self.id)
        self._leader.stdin.close()

    def close(self) -> None:
        with self._leader, suppress(ProcessLookupError):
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
        self._cleanup = ExitStack()
        self._calls: deque[Case] = deque(maxlen=CALLS_KEPT)
        self._start_seconds = 0.0
        self._known_to_hang = False  # whether a hang has been confirmed
        self._slowest_share = 0.0  # the time of the slowest good call, as a share of its timeout

    @abstractmethod
    def launch(self) -> Process:
        """A process that is ready for calls, or a UsageError."""

    def earlier_calls(self) -> Sequence[Case]:
        return tuple(self._calls)[:-1]

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        if self._known_to_hang and not self.short_timeouts:
            return self._call(case, trace, CONFIRM_FACTOR)
        if self._known_to_hang:
            share, least_seconds = self._shortened_share(), LEAST_SECONDS
            retry_share, retry_least_seconds = share, least_seconds
        else:
            share, least_seconds = 1.0, 0.0
            retry_share, retry_least_seconds = CONFIRM_FACTOR, self.timeout.confirm
        try:
            return self._call(case, trace, share, least_seconds)
        except Fault as fault:
            if fault.kind != "hang":
                raise
        # The machine may only have stalled, so try again. The earlier calls are repeated first,
        # because they may be what causes the hang.
        for earlier in self.earlier_calls():
            with suppress(Refusal, Fault):
                self._call(earlier, None, CONFIRM_FACTOR)
        try:
            return self._call(case, trace, retry_share, retry_least_seconds)
        except Fault as fault:
            if fault.kind == "hang":
                self._known_to_hang = True
            raise

    def start(self) -> None:
        self._running_process()

    def rest(self) -> None:
        if self.board or self._start_seconds < SLOW_START:
            self.reset()

    def reset(self) -> None:
        self._process = None
        self._cleanup.close()

    def _shortened_share(self) -> float:
        """The share of the usual timeout that a call gets once the target is known to hang."""
        wanted = max(HEADROOM * self._slowest_share, LEAST_SHARE)
        # Half the usual timeout is the most, unless a good call has come close to needing that.
        most = max(2 * self._slowest_share, 0.5)
        return min(wanted, most)

    def _running_process(self) -> Process:
        if self._process is None:
            with ExitStack() as cleanup:
                if self.board:
                    cleanup.enter_context(_board_lock(self.board))
                began = time.monotonic()
                self._process = self.launch()
                self._start_seconds = time.monotonic() - began
                cleanup.callback(self._process.close)
                self._cleanup = cleanup.pop_all()
            self._calls.clear()
        return self._process

    def _call(self, case: Case, trace: Trace | None, share: float, least: float = 0) -> Tensors:
        """Runs the case within `share` times its usual timeout, or `least` seconds if longer."""
        process = self._running_process()
        began = time.monotonic()
        usual = math.inf

        def timeout(work: int) -> float:
            nonlocal usual
            usual = self.timeout.timeout(work)
            return max(share * usual, least)

        self._calls.append(case)
        try:
            return process.call(case, trace, timeout)
        except (Refusal, Fault):
            raise
        except BaseException:
            # The call was cut short, perhaps by Ctrl-C. The process may still answer it, and that
            # answer would be taken for the next call's.
            process.alive = False
            raise
        finally:
            if self.echo:
                self.echo(process.printed())
            if process.alive:
                self._slowest_share = max(self._slowest_share, (time.monotonic() - began) / usual)
            else:
                self.reset()


def _board_lock(board: str) -> filelock.BaseFileLock:
    folder = platformdirs.user_cache_path("kfuzz") / "boards"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / f"{board}.lock", thread_local=False)
