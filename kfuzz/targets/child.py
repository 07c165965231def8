"""The guarded child's side: it runs each case that arrives, and sends back the result."""

import faulthandler
import fcntl
import multiprocessing
import os
import signal
import sys
import warnings
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import NamedTuple, NoReturn, Protocol

from kfuzz.core.case import Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError
from kfuzz.core.target import Target, Trace
from kfuzz.targets import large_messages
from kfuzz.targets.supervised import ProcessGroup


class Ends(NamedTuple):
    """What joins a child to its parent."""

    pipe: Connection
    output: int  # the file for what it prints
    stack: int  # the file for its stack at a crash or a hang


class Process(Protocol):
    """The part of `multiprocessing.Process` that a parent uses."""

    @property
    def pid(self) -> int | None: ...

    @property
    def exitcode(self) -> int | None: ...

    def join(self, timeout: float | None = None) -> None: ...

    def kill(self) -> None: ...

    def close(self) -> None: ...


def fork(target: Target, ends: Ends, group: ProcessGroup, identify: bool) -> Process:
    def main() -> None:
        group.join()  # in a group of its own, the child does not get Ctrl-C; the parent handles it
        serve(lambda: target, ends, identify)

    process = multiprocessing.get_context("fork").Process(target=main)
    with warnings.catch_warnings():
        # Python and JAX warn of forking beside threads. `Guarded` sees to a child that needs them.
        warnings.simplefilter("ignore", DeprecationWarning)
        warnings.filterwarnings("ignore", r"os\.fork", RuntimeWarning)
        process.start()
    return process


def serve(load: Callable[[], Target], ends: Ends, identify: bool) -> NoReturn:
    """An exception that is sent by itself, and not as a case's result, is the child's last word."""
    try:
        _serve(load, ends, identify)
    except UsageError as error:
        ends.pipe.send(error)
    except Exception as error:
        # A target's own exceptions have become faults by now, so this is no finding.
        cause = "out of memory" if isinstance(error, MemoryError) else repr(error)
        ends.pipe.send(UsageError(f"kfuzz failed in the target's process: {cause}"))
    os._exit(2)  # without waiting for the target's threads


def _serve(load: Callable[[], Target], ends: Ends, identify: bool) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    for stream in (1, 2):
        os.dup2(ends.output, stream)
    # In append mode, writes go to the start of the file again once it has been truncated.
    fcntl.fcntl(ends.output, fcntl.F_SETFL, os.O_APPEND)
    sys.stdout = sys.stderr = output = os.fdopen(
        ends.output, "a", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False
    )
    faulthandler.enable(ends.stack, all_threads=False)
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    faulthandler.register(signal.SIGALRM, ends.stack, all_threads=False, chain=True)
    target = load()
    target.start()
    ends.pipe.send(getattr(target, "identity", dict)() if identify else {})
    while True:
        case, traced, seconds = large_messages.receive(ends.pipe)
        if os.fstat(ends.output).st_size:
            output.truncate(0)
        trace: Trace = {}
        result: Tensors | Exception
        signal.setitimer(signal.ITIMER_REAL, seconds)
        try:
            result = target.run(case, trace if traced else None)
        except (Refusal, Fault, UsageError) as error:
            result = error
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
        ends.pipe.send((result, trace))
        del case  # before the next one comes, since each may be large
