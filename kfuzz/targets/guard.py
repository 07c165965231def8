"""Runs a target in a child process, so that a crash or a hang is a finding and the run goes on."""

import atexit
import faulthandler
import fcntl
import multiprocessing
import os
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable, Mapping
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import IO, Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import writing
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected
from kfuzz.core.target import Target, Trace
from kfuzz.space.reading import facts_of
from kfuzz.space.signature import Signature
from kfuzz.targets.supervised import ProcessGroup, Supervised, Timeout

# A forked child starts in milliseconds, which matters when a crash is shrunk. It also inherits the
# target, so the target may hold closures that cannot be pickled.
CONTEXT: Any = multiprocessing.get_context("fork")

# Room for a kernel that is written as Python loops, and for a first call that compiles code.
PYTHON_TIMEOUT = Timeout(2.0, work=20_000, confirm=15.0)
KEPT_OUTPUT = 4000  # bytes of what the child printed
KEPT_STACK = 2**16


class Guarded(Supervised):
    def __init__(
        self,
        inner: Target,
        signature: Signature | None = None,
        timeout: Timeout = PYTHON_TIMEOUT,
        board: str | None = None,
    ) -> None:
        """With a `signature`, the timeout grows with a case's work."""
        super().__init__(timeout, board)
        self.name, self.kernels, self.twin = inner.name, inner.kernels, inner.twin
        self.inner, self.arithmetic, self.signature = inner, inner.arithmetic, signature

    def limits(self, kernel: str) -> Limits:
        return self.inner.limits(kernel)

    def build(self) -> dict[str, str]:
        return self.inner.build()

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        return self.inner.script(case, expected)

    def launch(self) -> "_Child":
        child = _Child(self.inner, self.signature)
        try:
            child.await_start(self.name)
        except BaseException:
            child.close()
            raise
        return child


class _Child:
    def __init__(self, target: Target, signature: Signature | None) -> None:
        self.signature, self.alive = signature, True
        with writing(Path("a temporary folder")):
            # These files have no names, so they are removed however the processes end.
            self.output = tempfile.TemporaryFile("a+b")  # noqa: SIM115
            self.stack = tempfile.TemporaryFile("a+b")  # noqa: SIM115
        self.group = ProcessGroup()
        self.pipe, child_pipe = CONTEXT.Pipe()
        self.process: BaseProcess = CONTEXT.Process(
            target=_serve,
            args=(target, child_pipe, self.group, self.output.fileno(), self.stack.fileno()),
        )
        with warnings.catch_warnings():
            # Python warns of forking beside threads. The child touches none of their locks.
            warnings.simplefilter("ignore", DeprecationWarning)
            self.process.start()
        child_pipe.close()
        atexit.register(self.close)  # or the interpreter would wait for the child as it exits

    def await_start(self, name: str) -> None:
        try:
            problem = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            problem = UsageError(f"the target {name} cannot start: {self._exit_fault(0)}")
        if problem:
            raise problem

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        work = facts_of(self.signature, case)["work"] if self.signature else 0
        seconds = timeout(work)
        result: Tensors | Exception | None = None
        try:
            self.pipe.send((case, trace is not None, seconds))
            # The child's own alarm normally fires first, and records a stack. This later timeout
            # is for a kernel that blocks the alarm signal.
            if self.pipe.poll(seconds + 1):
                result, traced = self.pipe.recv()
                if trace is not None:
                    trace.update(traced)
        except (EOFError, OSError):
            self.process.join(5)
        if result is None:
            self.alive = False
            raise self._exit_fault(seconds)
        if isinstance(result, Exception):
            raise result
        return result

    def printed(self) -> str:
        return _tail(self.output)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.pipe.close()
        self.group.close()
        self.process.kill()
        self.process.join()
        self.process.close()
        self.output.close()
        self.stack.close()

    def _exit_fault(self, seconds: float) -> Fault:
        code, printed = self.process.exitcode, self.printed().strip()
        # The stack is cut at this file, since the rest is only the engine that forked the child.
        stack = _tail(self.stack, KEPT_STACK).partition(f'  File "{__file__}"')[0].strip()
        details = f"{printed}\n{stack}".strip()
        if code is None or -code == signal.SIGALRM:
            return Fault(f"no result after {seconds:.1f} s", "hang", stack=details)
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
        message = cause
        if printed:
            message += f": {printed.splitlines()[-1]}"
        return Fault(message, "crash", cause, details)


def _tail(file: IO[bytes], most: int = KEPT_OUTPUT) -> str:
    start = max(os.fstat(file.fileno()).st_size - most, 0)
    return os.pread(file.fileno(), most, start).decode(errors="replace")


def _serve(target: Target, pipe: Connection, group: ProcessGroup, out: int, stack: int) -> None:
    """The child's main loop: it runs each case that arrives, and sends back the result."""
    group.join()  # in a group of its own, the child does not get Ctrl-C; the parent handles that
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with os.fdopen(out, "a", buffering=1) as output, os.fdopen(stack, "w") as stacks:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
        # In append mode, writes go to the start of the file again once it has been truncated.
        fcntl.fcntl(out, fcntl.F_SETFL, os.O_APPEND)
        sys.stdout = sys.stderr = output
        faulthandler.enable(stacks, all_threads=False)
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        faulthandler.register(signal.SIGALRM, stacks, all_threads=False, chain=True)
        try:
            target.start()
        except UsageError as error:
            pipe.send(error)
            return
        pipe.send(None)
        while True:
            case, traced, seconds = pipe.recv()
            if os.fstat(1).st_size:
                output.truncate(0)
            trace: Trace = {}
            result: Tensors | Exception
            signal.setitimer(signal.ITIMER_REAL, seconds)
            try:
                result = target.run(case, trace if traced else None)
            except (Refusal, Fault, UsageError) as error:
                result = error
            signal.setitimer(signal.ITIMER_REAL, 0)
            pipe.send((result, trace))
