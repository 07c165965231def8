"""Runs units on a Dask cluster. Each worker needs kfuzz, and whatever the targets import."""

import multiprocessing
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.engine.run.pool import Workers

CONNECT_SECONDS = 15
_ONE_AT_A_TIME = threading.Lock()


def _on_worker(function: Callable[..., Any], *args: Any) -> Any:
    # Dask's workers are daemons, which Python forbids to have the children that guard targets.
    multiprocessing.current_process().daemon = False
    with _ONE_AT_A_TIME:  # a worker has several threads, and a target has one child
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
            with _explained():
                self.future = client.submit(_on_worker, *call, pure=False)

        def result(self) -> Any:
            with _explained():
                return self.future.result()

    @contextmanager
    def _explained() -> Iterator[None]:
        try:
            yield
        except (UsageError, KeyboardInterrupt):
            raise
        except Exception as error:  # a lost scheduler, a worker without kfuzz, and many more
            raise UsageError(f"the Dask cluster failed: {type(error).__name__}: {error}") from None

    with client:
        try:
            client.wait_for_workers(1, timeout=CONNECT_SECONDS)
        except TimeoutError:
            raise UsageError(f"the Dask scheduler at {address} has no worker") from None
        submit: Any = Task
        yield Workers(submit, len(client.nthreads()), share_our_disk=False)
