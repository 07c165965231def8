"""Runs units on a Dask cluster. Each worker needs kfuzz, and whatever the targets import."""

import multiprocessing
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import version
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.engine.run.pool import Workers

CONNECT_SECONDS = 15
POLL_SECONDS = 5
NO_WORKER_SECONDS = 60  # long enough for Dask to restart one
_ONE_AT_A_TIME = threading.Lock()


def _on_worker(function: Callable[..., Any], *args: Any) -> Any:
    # Dask's workers are daemons, and Python does not let a daemon start the child processes in
    # which targets run.
    multiprocessing.current_process().daemon = False
    # Dask's own threads use the `random` module, and Hypothesis blames whichever strategy it is
    # drawing from at that moment.
    warnings.filterwarnings("ignore", "Do not use the `random` module inside strategies")
    with _ONE_AT_A_TIME:  # a worker has several threads, but a target has one child process
        return function(*args)


@contextmanager
def connect(address: str) -> Iterator[Workers]:
    try:
        import distributed
    except ImportError:
        raise UsageError("--scheduler needs Dask: install kfuzz with its extra `dask`") from None
    dask: Any = distributed
    try:
        client = dask.Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise UsageError(f"cannot reach the Dask scheduler at {address}: {error}") from None

    class Task:
        def __init__(self, *call: Any) -> None:
            with _as_usage_error():
                self.future = client.submit(_on_worker, *call, pure=False)

        def result(self) -> Any:
            with _as_usage_error():
                return _result(client, self.future)

    @contextmanager
    def _as_usage_error() -> Iterator[None]:
        try:
            yield
        except (UsageError, KeyboardInterrupt):
            raise
        except Exception as error:  # a lost scheduler, a worker without kfuzz, and many more
            raise UsageError(f"the Dask cluster failed: {type(error).__name__}: {error}") from None

    with client:
        with _as_usage_error():
            try:
                client.wait_for_workers(1, timeout=CONNECT_SECONDS)
            except TimeoutError:
                raise UsageError(f"the Dask scheduler at {address} has no worker") from None
            versions = client.run(version, "kfuzz")
        for worker, theirs in versions.items():
            if theirs != version("kfuzz"):  # it would generate different cases from the same seed
                raise UsageError(
                    f"the Dask worker {worker} has kfuzz {theirs}, and this is {version('kfuzz')}"
                )
        submit: Any = Task
        # A single worker is given one unit at a time, which would starve those that join later.
        yield Workers(submit, max(len(versions), 2), share_our_disk=False)


def _result(client: Any, future: Any) -> Any:
    """Wait for a future, but raise if the cluster has no workers left. Dask would wait forever."""
    last_seen = time.monotonic()
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=POLL_SECONDS)
        if future.done() or client.nthreads():
            last_seen = time.monotonic()
        elif time.monotonic() > last_seen + NO_WORKER_SECONDS:
            raise UsageError("the Dask cluster has lost all its workers")
    return future.result()
