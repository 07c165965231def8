"""Runs work in this process, or in a pool of forked ones."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from typing import Any, NamedTuple

from kfuzz.core.errors import UsageError


class Workers(NamedTuple):
    submit: Callable[..., Future[Any]]  # takes a function and its arguments
    size: int
    share_our_disk: bool = True


def _run_now(function: Callable[..., Any], *args: Any) -> Future[Any]:
    future: Future[Any] = Future()
    future.set_result(function(*args))
    return future


THIS_PROCESS = Workers(_run_now, 1)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def pool(jobs: int) -> Iterator[Workers]:
    if jobs == 1:
        yield THIS_PROCESS
        return
    # A forked worker starts with every module loaded and every subject prepared.
    others = set(multiprocessing.active_children())
    context = multiprocessing.get_context("fork" if hasattr(os, "fork") else "spawn")
    executor = ProcessPoolExecutor(jobs, context, initializer=_start_worker)
    try:
        yield Workers(executor.submit, jobs)
    except BrokenProcessPool:
        raise UsageError("a worker was killed, perhaps because memory ran out") from None
    finally:
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
        executor.shutdown(cancel_futures=True)


def _start_worker() -> None:
    for number in (signal.SIGINT, signal.SIGHUP):  # a terminal's signals are the parent's to handle
        signal.signal(number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def die_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threading.Thread(target=die_with_parent, daemon=True).start()
