"""Runs a target in a child process, so that a crash or a hang is a finding and the run goes on."""

import atexit
import faulthandler
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import warnings
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.files import writing
from kfuzz.core.signature import Signature
from kfuzz.core.target import Limits, Target, Trace
from kfuzz.targets.supervised import Patience, Supervised

# A fork restarts in milliseconds, which matters when a crash is shrunk, and it carries closures.
CONTEXT: Any = multiprocessing.get_context("fork")

# Room for a kernel that is written as Python loops, and for a first call that compiles code.
PATIENCE = Patience(2.0, work=20_000, confirm=15.0)
KEPT_OUTPUT = 4000  # bytes of what the child printed


class Guarded(Supervised):
    def __init__(
        self,
        inner: Target,
        signature: Signature | None = None,
        patience: Patience = PATIENCE,
        board: str | None = None,
    ) -> None:
        """With a `signature`, the timeout grows with a case's work."""
        super().__init__(patience, board)
        self.name, self.kernels, self.twin = inner.name, inner.kernels, inner.twin
        self.inner, self.arithmetic, self.signature = inner, inner.arithmetic, signature

    def limits(self, kernel: str) -> Limits:
        return self.inner.limits(kernel)

    def build(self) -> dict[str, str]:
        return self.inner.build()

    def script(self, case: Case, expected: Tensors) -> str:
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
        assert self.process.pid is not None
        self.pid = self.process.pid
        atexit.register(self.close)  # or the interpreter would wait for the child as it exits

    def await_start(self, name: str) -> None:
        try:
            problem = self.pipe.recv()
        except (EOFError, OSError):
            self.process.join(5)
            problem = UsageError(f"the target {name} cannot start: {self._death(0)}")
        if problem:
            raise problem

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        seconds = timeout(self.signature.facts_of(case)["work"] if self.signature else 0)
        result: Tensors | Exception | None = None
        try:
            self.pipe.send((case, trace is not None, seconds))
            # The child's own alarm comes first, and leaves a stack. This is for one that blocks it.
            if self.pipe.poll(seconds + 1):
                result, traced = self.pipe.recv()
                if trace is not None:
                    trace.update(traced)
        except (EOFError, OSError):
            self.process.join(5)
        if result is None:
            self.alive = False
            raise self._death(seconds)
        if isinstance(result, Exception):
            raise result
        return result

    def printed(self) -> str:
        return _tail(self.output)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.pipe.close()
        with suppress(ProcessLookupError):  # and whatever it started
            os.killpg(self.pid, signal.SIGKILL)
        self.process.kill()
        self.process.join()
        self.process.close()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _death(self, seconds: float) -> Fault:
        code, printed = self.process.exitcode, self.printed().strip()
        # Below our own frames lies only the engine that forked the child.
        stack = _tail(self.stack, whole=True).partition(f'  File "{__file__}"')[0].strip()
        details = "\n".join(filter(None, (printed, stack)))
        if code is None or -code == signal.SIGALRM:
            return Fault(f"no result after {seconds:.1f} s", "hang", stack=details)
        cause = f"killed by {signal.Signals(-code).name}" if code < 0 else f"exit status {code}"
        last_words = f": {printed.splitlines()[-1]}" if printed else ""
        return Fault(cause + last_words, "crash", cause, details)


def _tail(path: Path, whole: bool = False) -> str:
    data = path.read_bytes() if path.exists() else b""
    return (data if whole else data[-KEPT_OUTPUT:]).decode(errors="replace")


def _serve(target: Target, pipe: Connection, parents: Connection, out: Path, stack: Path) -> None:
    parents.close()  # so that the parent's death reads as the end of the pipe
    os.setsid()  # Ctrl-C is the parent's to handle, and what the target starts ends with it
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    with out.open("a", buffering=1) as output, stack.open("w") as stacks:
        for stream in (1, 2):
            os.dup2(output.fileno(), stream)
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
            try:
                case, traced, seconds = pipe.recv()
            except (EOFError, OSError):  # the parent was killed, and cannot tidy up
                shutil.rmtree(out.parent, ignore_errors=True)
                os.killpg(0, signal.SIGKILL)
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
            with suppress(OSError):
                pipe.send((result, trace))
