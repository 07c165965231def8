"""The parent's handle on a guarded child: it sends requests, and explains a child's death."""

import atexit
import os
import re
import signal
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from multiprocessing import Pipe
from typing import IO, Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.memory import forget_repeats
from kfuzz.core.target import Trace
from kfuzz.space.reading import facts_of
from kfuzz.space.signature import Signature
from kfuzz.targets import child, large_messages, template
from kfuzz.targets.child import Imports, Worker
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.split import SplitTarget
from kfuzz.targets.supervised import ProcessGroup
from kfuzz.targets.transfer import Parcel

ABORTED = ("exception", "fault", "crash", "hang")  # Fault kinds in which a call did not return
EXIT_SECONDS = 5.0
KEPT_OUTPUT = 4000  # bytes of what the child printed
KEPT_STACK = 2**16
# How XLA and other users of Abseil log the reason for an abort, before a long stack trace.
_FAILED_CHECK = re.compile(r"^F\d{4} [\d:.]+ +\d+ (.*)", re.MULTILINE)
_IMPORTED_BY_SETUP = ("kfuzz.operators.declare", "kfuzz.project.api", "pytest")
_imports: dict[object, Imports] = {}  # what earlier children of the same code have imported


class ChildProcess:
    def __init__(
        self, target: SplitTarget, signature: Signature | None, parcel: Parcel | None
    ) -> None:
        """Prepare a child. Without a pickled worker in `parcel`, it is a fork of this process."""
        self.target, self.signature, self.parcel, self.alive = target, signature, parcel, True
        self.setup_seconds = 0.0
        self._pid: int | None = None
        self._exit_code: int | None = None
        self._cleanup = ExitStack()
        self._no_imports = Imports.none()
        function = getattr(target, "function", None)
        code = getattr(function, "__module__", function) or target.name
        self._key = code, parcel and parcel.setup, self._no_imports

    def start(self, worker: Worker, identify: bool, seconds: float) -> dict[str, str]:
        """Start the child and its worker. Return the worker's identity if `identify` is set."""
        name = self.target.name
        atexit.register(self.close)
        try:
            began = time.monotonic()
            group = self._launch(worker)
            if self._status.poll(seconds):
                self._pid = self._status.recv()
            self.setup_seconds = time.monotonic() - began
            identity: dict[str, str] = self._exchange((group, identify, self.parcel), None, seconds)
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | EOFError):
                reason = str(error) or "its template process has ended"
                raise UsageError(f"cannot make a process for {name}: {reason}") from None
            if isinstance(error, Fault):
                raise UsageError(f"the target {name} cannot start: {error}") from None
            raise
        return identity

    def _launch(self, worker: Worker) -> int:
        """Start the child process, and return the process group that it will join."""
        # These files have no names, so they are removed however the processes end.
        self.output = self._cleanup.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self.stack = self._cleanup.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        group = self._cleanup.enter_context(closing(ProcessGroup()))
        (status, their_status), (pipe, their_pipe) = Pipe(), Pipe()
        self._status, self.pipe = map(self._cleanup.enter_context, (status, pipe))
        with their_status, their_pipe:
            files = [file.fileno() for file in (their_status, their_pipe, self.output, self.stack)]
            if self.parcel:
                imports = _imports.get(self._key) or self._likely_imports(self.parcel)
                template.spawn(files, imports)
                self._status.send([*imports.libraries, *imports.modules])
            else:
                template.fork(files, worker, group.detach)
        return group.id

    def _likely_imports(self, parcel: Parcel) -> Imports:
        """Return the libraries that the first child will need, for the template to import."""
        names = _IMPORTED_BY_SETUP if parcel.setup else ()
        modules = ("kfuzz.targets.python_worker", *(name for name in names if name in sys.modules))
        return self._no_imports._replace(modules=modules)

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        seconds = timeout(facts_of(self.signature, case)["work"] if self.signature else 0)

        def call(request: object, trace: Trace | None) -> Any:
            try:
                return self._exchange((request, trace is not None, seconds), trace, seconds)
            except Fault as fault:
                # After an illegal memory access on a GPU, every later call in that process fails.
                if fault.kind in ABORTED and isinstance(self.target, PythonTarget):
                    self.alive = False
                raise

        return self.target.run_with(call, case, trace)

    def _exchange(self, message: object, trace: Trace | None, seconds: float) -> Any:
        """Send a message and return the answer. Raise Fault if the child ends or stays silent."""
        with suppress(OSError):  # a child that has ended may have said why
            large_messages.send(self.pipe, message)
        forget_repeats()
        try:
            # The child's own alarm normally fires first, and records a stack. The further second
            # is for a kernel that blocks the alarm signal.
            answer = large_messages.receive(self.pipe) if self.pipe.poll(seconds + 1) else None
        except (EOFError, OSError):
            answer = None
            self._await_exit(EXIT_SECONDS)
        if answer is None:
            self.alive = False
            self._await_exit(0)
            raise self._exit_fault(seconds)
        result, traced, imports = answer
        if imports and self.parcel:
            self._learn(imports)
        if trace is not None:
            trace.update(traced)
        if isinstance(result, Exception):
            raise result
        return result

    def _learn(self, imports: Imports) -> None:
        """Record the child's imports. Only a change of libraries needs a new template process."""
        known = _imports.get(self._key, self._no_imports)
        if imports.libraries == known.libraries:
            imports = known._replace(modules=imports.modules)
        _imports[self._key] = imports

    def _await_exit(self, seconds: float) -> None:
        with suppress(EOFError, OSError):
            if self._exit_code is None and self._status.poll(seconds):
                self._exit_code = self._status.recv()

    def printed(self) -> str:
        return _tail(self.output)

    def close(self) -> None:
        """End the child, and wait until it has released whatever device it held."""
        atexit.unregister(self.close)
        with self._cleanup:
            if self._pid:
                self._await_exit(0)
            if self._pid and self._exit_code is None:
                with suppress(ProcessLookupError):
                    os.kill(self._pid, signal.SIGKILL)
                self._await_exit(EXIT_SECONDS)

    def _exit_fault(self, seconds: float) -> Fault:
        code, printed = self._exit_code, self.printed().strip()
        # The stack is cut at the child's loop, since the rest is only the engine that forked it.
        stack = _tail(self.stack, KEPT_STACK).partition(f'  File "{child.__file__}"')[0].strip()
        details = f"{printed}\n{stack}".strip()
        if code is None or -code == signal.SIGALRM:
            return Fault(f"no result after {seconds:.1f} s", "hang", stack=details)
        cause = f"killed by {_signal_name(-code)}" if code < 0 else f"exit status {code}"
        message = cause
        if printed:
            checks = _FAILED_CHECK.findall(printed)
            message += f": {(checks or printed.splitlines())[-1].strip()}"
        return Fault(message, "crash", cause, details)


def _signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:  # most real-time signals have no name
        return f"signal {number}"


def _tail(file: IO[bytes], size: int = KEPT_OUTPUT) -> str:
    start = max(os.fstat(file.fileno()).st_size - size, 0)
    return os.pread(file.fileno(), size, start).decode(errors="replace")
