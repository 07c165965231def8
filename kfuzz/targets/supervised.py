"""What all targets in another process share: restarts, timeouts, and taking turns on one board."""

import math
import os
import signal
import subprocess
import time
from abc import abstractmethod
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol

import filelock
import platformdirs

from kfuzz.core.case import Case, Tensors, form_of
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.files import writing
from kfuzz.core.target import Target, Trace

CONFIRM_FACTOR = 4  # a call may take this many times its usual timeout before it is a hang
# A call that warms up may take this many times the smallest case's timeout. It is a multiple so
# that a larger timeout never allows less.
WARM_UP_FACTOR = 15
# Once a target is known to hang, waiting out every timeout would be slow. A shortened timeout is
# HEADROOM times what its slowest good call needed, but at least MIN_SHARE of the usual timeout and
# at least MIN_SECONDS. A hang is reported only after it has also used the full timeout.
HEADROOM = 10
MIN_SHARE = 0.05
MIN_SECONDS = 0.1
# A process that took more seconds than this to start, or over one call, is kept from one unit to
# the next. It may hold compiled code, which a new process would have to make again.
SLOW_START = 0.25
CALLS_KEPT = 1000
# A process with more compilations is replaced after the unit, as few compilers free their programs.
MAX_COMPILED = 400
BOARD_WORK_BUDGET = 2**18  # its memory is small, and its link may be a serial line
# A timeout allows for the slowest targets, so for a large case it would be hours. Past this work,
# it grows only as far as RATE_HEADROOM times what the largest good call says the case needs.
MAX_TIMED_WORK, RATE_HEADROOM = 2**20, 10


@dataclass(frozen=True)
class Timeout:
    """How long a case may take: `seconds`, plus the same again per `work` multiply-adds."""

    seconds: float
    work: int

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

    def detach(self) -> None:
        """Close a forked child's copy of the pipe, which would keep the group alive."""
        assert self._leader.stdin
        self._leader.stdin.close()

    def close(self) -> None:
        with self._leader, suppress(ProcessLookupError):
            os.killpg(self.id, signal.SIGKILL)


class Process(Protocol):
    alive: bool  # false once a call has ended it

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        """Run a case. `timeout` maps the case's work to the seconds allowed."""

    def printed(self) -> str: ...

    def close(self) -> None: ...


class Supervised(Target):
    # Whether any call may need the warm-up time, to compile. Otherwise only a process's first does.
    compiles = False
    keeps_state = True

    def __init__(self, timeout: Timeout, board: str | None = None) -> None:
        """Set up a target. Those with the same `board` run one at a time on this machine."""
        self.timeout, self.board = timeout, board
        if board:
            self.work_budget = min(self.work_budget, BOARD_WORK_BUDGET)
        self._largest_call = (0, 0.0)  # the work and the seconds of the largest good call
        self.echo: Callable[[str], object] | None = None  # receives what the target prints
        self._process: Process | None = None
        self._board_lock: filelock.BaseFileLock | None = None
        self._calls: deque[Case] = deque(maxlen=CALLS_KEPT)
        # The `form_of` keys that the running process has seen.
        self._compiled: set[Hashable] = set()
        self._costly = False  # whether the running process would take long to replace
        self._known_to_hang = False  # whether a hang has been confirmed
        self._slowest_share = 0.0  # the time of the slowest good call, as a share of its timeout
        self._slowest_seconds = 0.0
        self._warm_up_seconds: float | None = None  # the quickest good first call of any process

    @abstractmethod
    def launch(self) -> Process:
        """Start a process that is ready for calls, or raise UsageError."""

    def earlier_calls(self) -> Sequence[Case]:
        return tuple(self._calls)[:-1]

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        is_short = self._known_to_hang and self.short_timeouts
        # The first try is the long one, since ending a process loses what it has compiled.
        try:
            return self._call(case, trace, self._short_limit if is_short else self._full_limit)
        except Fault as fault:
            if not self.is_timeout(fault):
                raise
            hang = Fault(fault.reason + self.hang_advice(), "hang", fault.site, fault.stack)
        if self._known_to_hang and not is_short:
            raise hang
        # The machine may only have stalled, so try again. The earlier calls are repeated first,
        # because they may be what causes the hang.
        for earlier in self.earlier_calls():
            with suppress(Refusal, Fault):
                self._call(earlier, None, self._full_limit)
        try:
            return self._call(case, trace, self._short_limit if is_short else self._retry_limit)
        except Fault as fault:
            if not self.is_timeout(fault):
                raise
        self._known_to_hang = True
        raise hang

    def is_timeout(self, fault: Fault) -> bool:
        """Whether the failure is a wall-clock timeout, which a stalled machine could also cause."""
        return fault.kind == "hang"

    def forget_program(self) -> None:
        """Make the next start rebuild the target from its sources, if it has any."""

    def hang_advice(self) -> str:
        """Return the advice that is appended to the message of a hang."""
        return (
            f". If the target is only slow, give it a timeout above {self.timeout.seconds:g} "
            "in kfuzz.toml"
        )

    def start(self) -> None:
        self._running_process()

    def between_units(self) -> None:
        if self.board or not self._costly or len(self._compiled) > MAX_COMPILED:
            self.reset()

    def reset(self) -> None:
        self.end_process()
        if self._board_lock:
            self._board_lock.release()

    def end_process(self) -> None:
        """End the process, but keep the board locked for the next one.

        Two workers that each hold one side of a comparison would otherwise wait for each other.
        """
        process, self._process = self._process, None
        if process:
            process.close()

    # Each limit is the seconds that a call may take, given its usual timeout.

    def _full_limit(self, usual: float) -> float:
        may_warm_up = self.compiles or len(self._calls) <= 1
        warm_up = WARM_UP_FACTOR * self.timeout.seconds if may_warm_up else 0.0
        if self._known_to_hang and self._slowest_seconds:
            # More hangs are likely, and the good calls have shown how long its warm-up takes.
            warm_up = min(warm_up, HEADROOM * self._slowest_seconds)
        return max(CONFIRM_FACTOR * usual, warm_up)

    def _retry_limit(self, usual: float) -> float:
        return min(max(usual, 2 * self._slowest_seconds), self._full_limit(usual))

    def _short_limit(self, usual: float) -> float:
        wanted = max(HEADROOM * self._slowest_share, MIN_SHARE)
        # At most half the usual timeout, unless a good call has come close to needing that.
        max_share = max(2 * self._slowest_share, 0.5)
        seconds = min(wanted, max_share) * usual
        if len(self._calls) == 1 and self._warm_up_seconds:
            seconds = max(seconds, 2 * self._warm_up_seconds)
        return max(min(seconds, self._full_limit(usual)), MIN_SECONDS)

    def _usual_timeout(self, work: int) -> float:
        largest, seconds = self._largest_call
        expected = seconds * work / largest if largest else math.inf
        enough = max(self.timeout.timeout(MAX_TIMED_WORK), RATE_HEADROOM * expected)
        return min(self.timeout.timeout(work), enough)

    def _note_good_call(self, seconds: float, usual: float, work: int) -> None:
        self._largest_call = max(self._largest_call, (work, seconds))
        self._slowest_share = max(self._slowest_share, seconds / usual)
        self._slowest_seconds = max(self._slowest_seconds, seconds)
        if len(self._calls) == 1:
            self._warm_up_seconds = min(self._warm_up_seconds or math.inf, seconds)
        if seconds > SLOW_START:
            self._costly = True

    def _running_process(self) -> Process:
        if self._process is None:
            if self.board and not (self._board_lock and self._board_lock.is_locked):
                self._board_lock = _board_lock(self.board)
                self._board_lock.acquire()
            began = time.monotonic()
            try:
                self._process = self.launch()
            except BaseException:
                self.reset()
                raise
            # The time spent starting a template process is not spent again at a restart.
            once = getattr(self._process, "setup_seconds", 0.0)
            self._costly = time.monotonic() - began - once > SLOW_START
            self._calls.clear()
            self._compiled.clear()
        return self._process

    def _call(self, case: Case, trace: Trace | None, limit: Callable[[float], float]) -> Tensors:
        process = self._running_process()
        began = time.monotonic()
        usual, its_work = math.inf, 0

        def timeout(work: int) -> float:
            nonlocal usual, its_work
            usual, its_work = self._usual_timeout(work), work
            return limit(usual)

        self._calls.append(case)
        if self.jit and form_of(case) not in self._compiled:
            self._compiled.add(form_of(case))
            self.compilations += 1
        refused = False
        try:
            return process.call(case, trace, timeout)
        except Refusal:
            refused = True  # a refusal may precede the warm-up, so it says nothing about speed
            raise
        except Fault:
            raise
        except BaseException:
            # The call was cut short, perhaps by Ctrl-C. The process may still answer it, and that
            # answer would be taken for the next call's.
            process.alive = False
            raise
        finally:
            if self.echo:
                self.echo(process.printed())
            if not process.alive:
                self.end_process()
            elif not refused:
                self._note_good_call(time.monotonic() - began, usual, its_work)


def _board_lock(board: str) -> filelock.BaseFileLock:
    folder = platformdirs.user_cache_path("kfuzz") / "boards"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    return filelock.FileLock(folder / f"{board}.lock", thread_local=False)
