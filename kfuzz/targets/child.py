"""The guarded child's side: it answers each request that arrives on its pipe."""

import faulthandler
import fcntl
import os
import signal
import sys
from multiprocessing.connection import Connection
from typing import Any, NamedTuple, NoReturn, Protocol

from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.targets import large_messages

# Slow imports that start no thread and open no device, so the template process may import them
# before it forks. That holds for every module of the packages, but only for the top level of the
# libraries.
_FORK_SAFE_PACKAGES = ("kfuzz", "numpy", "scipy", "hypothesis", "pytest", "_pytest", "onnx")
_FORK_SAFE_LIBRARIES = ("torch", "jax", "triton")


class Worker(Protocol):
    """The half of a target that runs in the child."""

    def start(self) -> None: ...

    def identity(self) -> dict[str, str]:
        """Return whatever part of the target's identity only the child can know."""

    def call(self, request: Any, trace: dict[str, Any] | None) -> Any: ...


class Imports(NamedTuple):
    """What the template process imports for a target, so that its children need not."""

    environment: tuple[tuple[str, str], ...]  # libraries read it as they are imported
    libraries: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()

    @classmethod
    def none(cls) -> "Imports":
        variables = (item for item in os.environ.items() if item[0] != "PYTEST_CURRENT_TEST")
        return cls(tuple(sorted(variables)))

    @classmethod
    def so_far(cls) -> "Imports":
        names = list(sys.modules)
        return cls.none()._replace(
            libraries=tuple(name for name in _FORK_SAFE_LIBRARIES if name in names),
            modules=tuple(name for name in names if name.split(".")[0] in _FORK_SAFE_PACKAGES),
        )


def serve(pipe: Connection, output: int, stack: int, worker: Worker | None) -> NoReturn:
    """Answer requests until the pipe closes. Without a `worker`, the parent sends one.

    `output` is the file for what the child prints, and `stack` for its stack at a crash or a hang.
    """
    try:
        group, identify, parcel = large_messages.receive(pipe)
        os.setpgid(0, group)
        os.set_inheritable(pipe.fileno(), False)  # or a program that it starts would hide a crash
        _redirect(output, stack)
        _serve(pipe, output, worker or parcel.load(), identify)
    except Exception as error:
        # The target's own exceptions have become Faults by now, so this one is kfuzz's.
        cause = "out of memory" if isinstance(error, MemoryError) else repr(error)
        unexpected = UsageError(f"kfuzz failed in the target's process: {cause}")
        large_messages.send(
            pipe, (error if isinstance(error, UsageError) else unexpected, {}, None)
        )
    finally:
        os._exit(2)  # without waiting for the target's threads


def _redirect(output: int, stack: int) -> None:
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(output, stream)
    # In append mode, writes go to the start of the file again once it has been truncated.
    fcntl.fcntl(output, fcntl.F_SETFL, os.O_APPEND)
    sys.stdout = sys.stderr = os.fdopen(
        output, "a", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    faulthandler.enable(stack, all_threads=False)
    faulthandler.register(signal.SIGALRM, stack, all_threads=False, chain=True)


def _serve(pipe: Connection, output: int, worker: Worker, identify: bool) -> None:
    worker.start()
    result: Any = worker.identity() if identify else {}
    trace: dict[str, Any] = {}
    module_count = 0
    while True:
        imports = Imports.so_far() if len(sys.modules) != module_count else None
        module_count = len(sys.modules)
        request = None  # freed first, since each may be large
        large_messages.send(pipe, (result, trace, imports))
        result = None
        request, traced, seconds = large_messages.receive(pipe)
        if os.fstat(output).st_size:
            os.ftruncate(output, 0)
        trace = {}
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            result = worker.call(request, trace if traced else None)
        except (Refusal, Fault) as error:
            result = error
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
