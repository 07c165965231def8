"""Runs a target in a child process, so that a crash or a hang is a finding and the run goes on."""

import atexit
import os
import re
import signal
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from multiprocessing import Pipe
from typing import IO, Any

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Fault, UsageError
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected
from kfuzz.core.packing import Packing
from kfuzz.core.target import Target, Trace
from kfuzz.space.reading import facts_of
from kfuzz.space.signature import Signature
from kfuzz.targets import child, fresh, large_messages, threads
from kfuzz.targets.frameworks.base import Framework
from kfuzz.targets.python import PythonTarget
from kfuzz.targets.supervised import ProcessGroup, Supervised, Timeout

PYTHON_TIMEOUT = Timeout(2.0, work=20_000)  # room for a kernel that is written as Python loops
START_SECONDS = 300.0  # the least that an import is given
IDLE_SECONDS = 0.5  # a fork that does nothing for so long may be waiting for a thread that it lacks
KEPT_OUTPUT = 4000  # bytes of what the child printed
KEPT_STACK = 2**16
# In a stack, the libraries that wait for their own threads.
_THREADED = re.compile(r'File "[^"]*/(jax|concurrent/futures)/')
# As XLA and other users of Abseil log the reason for an abort, before a long stack.
_FAILED_CHECK = re.compile(r"^F\d{4} [\d:.]+ +\d+ (.*)", re.MULTILINE)


class _Stuck(Exception):
    """A forked child may have failed only for want of its parent's threads."""


class Guarded(Supervised):
    """The child is a fork. That starts in milliseconds, which matters when a crash is shrunk, and
    it inherits closures and whatever a test has set up. But it lacks its parent's threads, so a
    Python function that gets stuck in a fork is moved to a fresh interpreter, if it can be."""

    warm_up_factor = 15

    def __init__(
        self,
        inner: Target,
        signature: Signature | None = None,
        timeout: Timeout = PYTHON_TIMEOUT,
        board: str | None = None,
    ) -> None:
        """With a `signature`, the timeout grows with a case's work."""
        super().__init__(timeout, board)
        self.name, self.modelled_by = inner.name, inner.modelled_by
        self.inner, self.arithmetic, self.signature = inner, inner.arithmetic, signature
        self.buffers, self.is_given_bytes = inner.buffers, inner.is_given_bytes
        self.jit = inner.jit
        self._identity: dict[str, str] | None = None
        self._recipe: bytes | None = None  # for fresh interpreters, once a fork has got stuck
        self._must_fork: str | None = None  # why a fresh interpreter will not do
        # Once set, it stays set: a worker of the run is itself a fork, and sees no threads.
        self._forked_beside_threads = False

    @property
    def kernels(self) -> tuple[str, ...]:  # type: ignore[override]
        return self.inner.kernels

    def limits(self, kernel: str) -> Limits:
        return self.inner.limits(kernel)

    @contextmanager
    def repacked(self, packing: Packing) -> Iterator[None]:
        """The child has its own copy of the inner target, and so must start again."""
        with self.inner.repacked(packing):
            self.reset()
            try:
                yield
            finally:
                self.reset()

    def build(self) -> dict[str, str]:
        return self.inner.build()

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        return self.inner.script(case, expected)

    def identity(self) -> dict[str, str]:
        """What the inner target said of itself in the first child."""
        return dict(self._identity or {})

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        try:
            return super().run(case, trace)
        except _Stuck:
            self._leave_forks()
        except Fault as fault:
            if fault.kind == "hang" and self._lacks_threads and _THREADED.search(fault.stack):
                raise UsageError(
                    f"the target {self.name} is stuck. {self._fork_advice()}"
                ) from None
            raise
        return self.run(case, trace)

    def hang_advice(self) -> str:
        if not isinstance(self.inner, PythonTarget):
            return ""  # a built-in target has no settings
        advice = f"{super().hang_advice()} or kfuzz.add_target"
        return f"{advice}. {self._fork_advice()}" if self._lacks_threads else advice

    def launch(self) -> "_Child":
        if isinstance(self.inner, Framework) and not self.inner.survives_fork():
            self._recipe = fresh.framework_recipe(self.inner)
            return self._started_child()
        try:
            return self._started_child()
        except _Stuck:
            self._leave_forks()
        except fresh.Unfaithful as reason:
            self._recipe, self._must_fork = None, str(reason)
        return self.launch()

    @property
    def _lacks_threads(self) -> bool:
        return self._forked_beside_threads and not self._recipe

    def _started_child(self) -> "_Child":
        started = _Child(self.inner, self.signature, self._recipe, self._identity is None)
        try:
            # Threads are counted after the fork, as OpenBLAS ends its own at that moment.
            if isinstance(self.inner, PythonTarget) and threads.has_foreign_threads():
                self._forked_beside_threads = True
            started.on_trial = self._lacks_threads and not self._must_fork
            seconds = max(START_SECONDS, self.warm_up_factor * self.timeout.seconds)
            identity = started.await_start(seconds)
        except BaseException:
            started.close()
            raise
        if self._identity is None:
            self._identity = identity
        return started

    def _leave_forks(self) -> None:
        assert isinstance(self.inner, PythonTarget)
        try:
            self._recipe = fresh.recipe(self.inner)
        except fresh.Unfaithful as reason:
            self._must_fork = str(reason)

    def _fork_advice(self) -> str:
        return (
            "It ran in a fork, which lacks the threads that this process has started. kfuzz could "
            f"not use a fresh interpreter, because {self._must_fork}. If the function needs those "
            "threads, define it at the top level of a module, and set it up as that is imported"
        )


class _Child:
    def __init__(
        self, target: Target, signature: Signature | None, recipe: bytes | None, identify: bool
    ) -> None:
        self.target, self.signature, self.alive = target, signature, True
        self.on_trial = False  # whether it raises _Stuck at the first sign of trouble
        try:
            with ExitStack() as cleanup:
                # These files have no names, so they are removed however the processes end.
                self.output = cleanup.enter_context(tempfile.TemporaryFile("a+b"))
                self.stack = cleanup.enter_context(tempfile.TemporaryFile("a+b"))
                group = ProcessGroup()
                cleanup.callback(group.close)
                self.pipe, child_pipe = Pipe()
                cleanup.enter_context(self.pipe)
                with child_pipe:
                    ends = child.Ends(child_pipe, self.output.fileno(), self.stack.fileno())
                    if recipe:
                        self.process: child.Process = fresh.Interpreter(ends, group, identify)
                    else:
                        self.process = child.fork(target, ends, group, identify)
                self._cleanup = cleanup.pop_all()
        except OSError as error:
            raise UsageError(
                f"cannot make a process and temporary files for {target.name}: {error}"
            ) from None
        self._recipe = recipe
        atexit.register(self.close)  # or the interpreter would wait for the child as it exits

    def await_start(self, seconds: float) -> dict[str, str]:
        """The target's identity, if it was asked for."""
        answer: dict[str, str] | Exception | None = self._exchange(self._recipe, seconds)
        if answer is None:
            name = self.target.name
            raise UsageError(f"the target {name} cannot start: {self._exit_fault(seconds)}")
        if isinstance(answer, Exception):
            raise answer
        return answer

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        work = facts_of(self.signature, case)["work"] if self.signature else 0
        seconds = timeout(work)
        # The child's own alarm normally fires first, and records a stack. The further second is
        # for a kernel that blocks the alarm signal.
        with suppress(OSError):  # a child that has ended may have said why
            large_messages.send(self.pipe, (case, trace is not None, seconds))
        answer = self._exchange(None, seconds + 1)
        if answer is None:
            self.alive = False
            fault = self._exit_fault(seconds)
            raise _Stuck if self.on_trial and fault.kind == "hang" else fault
        if isinstance(answer, Exception):
            raise answer
        result: Tensors | Exception = answer[0]
        if trace is not None:
            trace.update(answer[1])
        if isinstance(result, Fault) and self.on_trial and "forked" in result.reason:
            self.alive = False  # as CUDA says: "Cannot re-initialize CUDA in forked subprocess"
            raise _Stuck
        if isinstance(result, Exception):
            raise result
        return result

    def _exchange(self, message: object, seconds: float) -> Any:
        """Sends any message, and returns the answer. None if the child ends or stays silent."""
        deadline = time.monotonic() + seconds
        try:
            while True:
                if message is not None:
                    with suppress(OSError):  # a child that has ended may have said why
                        self.pipe.send(message)
                if not self._answers_by(deadline):
                    return None
                answer = self.pipe.recv()
                if not isinstance(answer, fresh.Question):
                    return answer
                assert isinstance(self.target, PythonTarget | Framework)
                message = answer.put_to(self.target.operator)
        except (EOFError, OSError):
            self.process.join(5)
            return None

    def _answers_by(self, deadline: float) -> bool:
        before = None
        while not self.pipe.poll(min(max(deadline - time.monotonic(), 0), IDLE_SECONDS)):
            if time.monotonic() > deadline:
                return self.pipe.poll()
            if self.on_trial:
                now = threads.ticks_if_asleep(self.process.pid)
                if now is not None and now == before:
                    raise _Stuck
                before = now
        return True

    def printed(self) -> str:
        return _tail(self.output)

    def close(self) -> None:
        atexit.unregister(self.close)
        self.process.kill()
        self._cleanup.close()
        self.process.join()
        self.process.close()

    def _exit_fault(self, seconds: float) -> Fault:
        code, printed = self.process.exitcode, self.printed().strip()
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


def _tail(file: IO[bytes], most: int = KEPT_OUTPUT) -> str:
    start = max(os.fstat(file.fileno()).st_size - most, 0)
    return os.pread(file.fileno(), most, start).decode(errors="replace")
