"""Runs a target in a child process, so that a crash or a hang is a finding and the run goes on."""

import atexit
import faulthandler
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import writing
from kfuzz.core.target import Limits, Target, Trace

# A fork restarts in milliseconds, which matters when a crash is shrunk, and it carries closures.
CONTEXT: Any = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")

# Before the first hang is believed, the case is given this long: a first call may compile code.
CONFIRM_SECONDS = 15.0
CONFIRM_FACTOR = 4
# Once a target is known to hang, shrinking meets many hangs. The timeout then comes down to this
# many times what its slowest good call needed, but to no less than this share.
HEADROOM, LEAST_SHARE = 20, 0.1
SLOW_START = 0.25  # seconds; a child that took longer is kept from one unit to the next
KEPT_OUTPUT = 4000  # bytes of what the child printed


class Guarded(Target):
    def __init__(self, inner: Target, timeout: Callable[[Case], float] = lambda case: 10) -> None:
        self.name, self.kernels, self.twin = inner.name, inner.kernels, inner.twin
        self.inner, self.arithmetic = inner, inner.arithmetic
        self.timeout = timeout
        self.echo = False  # pass on what the target prints, to our standard error
        self._hangs = False
        self._slowest = 0.0  # as a share of its timeout
        self._child: _Child | None = None

    def limits(self, kernel: str) -> Limits:
        return self.inner.limits(kernel)

    def build(self) -> dict[str, str]:
        return self.inner.build()

    def script(self, case: Case, expected: Tensors) -> str:
        return self.inner.script(case, expected)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        seconds = self.timeout(case)
        if self._hangs:
            share = min(max(HEADROOM * self._slowest, LEAST_SHARE), CONFIRM_FACTOR)
            return self._call(case, trace, seconds, share)
        try:
            return self._call(case, trace, seconds, 1)
        except Fault as fault:
            if fault.kind != "hang":
                raise
        try:
            return self._call(case, trace, seconds, max(CONFIRM_FACTOR, CONFIRM_SECONDS / seconds))
        except Fault as fault:
            self._hangs = fault.kind == "hang"
            raise

    def start(self) -> None:
        self._started()

    def rest(self) -> None:
        if self._child and self._child.start_seconds < SLOW_START:
            self.reset()

    def reset(self) -> None:
        if self._child:
            self._child.close()
        self._child = None

    def _started(self) -> "_Child":
        if self._child is None:
            self._child = _Child(self.inner)
            with self._reset_on_error():
                self._child.await_start(self.name)
        return self._child

    @contextmanager
    def _reset_on_error(self) -> Iterator[None]:
        try:
            yield
        except BaseException:  # after Ctrl-C too, the child's next answer would be a stale one
            self.reset()
            raise

    def _call(self, case: Case, trace: Trace | None, seconds: float, share: float) -> Tensors:
        child, began = self._started(), time.monotonic()
        with self._reset_on_error():
            result, traced = child.call(case, trace is not None, seconds * share)
        self._slowest = max(self._slowest, (time.monotonic() - began) / seconds)
        if self.echo:
            sys.stderr.write(child.printed())
        if trace is not None:
            trace.update(traced)
        if isinstance(result, Exception):
            raise result
        return result


class _Child:
    def __init__(self, target: Target) -> None:
        with writing(Path("a temporary folder")):
            self.folder = Path(tempfile.mkdtemp(prefix="kfuzz-"))
        self.output, self.stack = self.folder / "output", self.folder / "stack"
        self.pipe, far_end = CONTEXT.Pipe()
        self.process: BaseProcess = CONTEXT.Process(
            target=_serve, args=(target, far_end, self.pipe, self.output, self.stack)
        )
        with warnings.catch_warnings():
            # Python warns of forking beside threads. The child touches none of their locks.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.process.start()
        far_end.close()
        atexit.register(self.close)  # or the interpreter would wait for the child as it exits

    def await_start(self, name: str) -> None:
        began = time.monotonic()
        try:
            problem = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            problem = UsageError(f"the target {name} cannot start: {self._death(0)}")
        self.start_seconds = time.monotonic() - began
        if problem:
            raise problem

    def call(self, case: Case, traced: bool, seconds: float) -> tuple[Tensors | Exception, Trace]:
        try:
            self.pipe.send((case, traced, seconds))
            # The child's own alarm comes first, and leaves a stack. This is for one that blocks it.
            if self.pipe.poll(seconds + 1):
                answer: tuple[Tensors | Exception, Trace] = self.pipe.recv()
                return answer
        except (EOFError, OSError):
            self.process.join(5)
        raise self._death(seconds)

    def printed(self) -> str:
        return _tail(self.output)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.pipe.close()
        self.process.kill()
        self.process.join()
        self.process.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _death(self, seconds: float) -> Fault:
        code, printed = self.process.exitcode, self.printed().strip()
        # Below our own frames lies only the engine that forked the child.
        stack = _tail(self.stack, whole=True).partition(f'  File "{__file__}"')[0].strip()
        details = "\n".join(filter(None, (printed, stack)))
        if code is None or -code == getattr(signal, "SIGALRM", None):
            return Fault(f"no result after {seconds:.1f} s", "hang", stack=details)
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
        last_words = f": {printed.splitlines()[-1]}" if printed else ""
        return Fault(cause + last_words, "crash", cause, details)


def _tail(path: Path, whole: bool = False) -> str:
    data = path.read_bytes() if path.exists() else b""
    return (data if whole else data[-KEPT_OUTPUT:]).decode(errors="replace")


def _serve(target: Target, pipe: Connection, parents: Connection, out: Path, stack: Path) -> None:
    parents.close()  # so that the parent's death reads as the end of the pipe
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the parent's to handle
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with out.open("a", buffering=1) as output, stack.open("w") as stacks:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        sys.stdout = sys.stderr = output
        faulthandler.enable(stacks, all_threads=False)
        alarms = hasattr(signal, "setitimer")
        if alarms:
            signal.signal(signal.SIGALRM, signal.SIG_DFL)
            faulthandler.register(signal.SIGALRM, stacks, all_threads=False, chain=True)
        try:
            target.start()
        except UsageError as error:
            pipe.send(error)
            return
        pipe.send(None)
        while True:
            try:
                case, traced, seconds = pipe.recv()
            except (EOFError, OSError):  # the parent was killed, and cannot tidy up
                shutil.rmtree(out.parent, ignore_errors=True)
                return
            if os.fstat(1).st_size:
                output.truncate(0)
            trace: Trace = {}
            result: Tensors | Exception
            if alarms:
                signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                result = target.run(case, trace if traced else None)
            except (Refusal, Fault, UsageError) as error:
                result = error
            if alarms:
                signal.setitimer(signal.ITIMER_REAL, 0)
            pipe.send((result, trace))
