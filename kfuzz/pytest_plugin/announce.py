"""Announces failures while a fuzz test is still running, bypassing pytest's output capture."""

import os
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path

import pytest

from kfuzz.engine.run.failure_watch import FailureWatch
from kfuzz.engine.run.ticking import ticking

# All parts in this process share one watcher, so that each failure is announced once.
_watch_of = cache(FailureWatch)


@contextmanager
def announcing_failures(config: pytest.Config, drafts: Path | None) -> Iterator[None]:
    """Write a line to standard error for each new kind of failure.

    It does nothing if another plugin, such as pytest-timeout, is using the timer signal.
    """
    is_main = threading.current_thread() is threading.main_thread()
    if drafts is None or not is_main or signal.getsignal(signal.SIGALRM) != signal.SIG_DFL:
        yield
        return
    capture = config.pluginmanager.getplugin("capturemanager")
    with capture.global_and_fixture_disabled() if capture else nullcontext():
        stderr = os.dup(2)

    def tick() -> None:
        for line in _watch_of(drafts).news():
            # The line break ends pytest's row of dots.
            os.write(stderr, f"\n{line}\n".encode(errors="backslashreplace"))

    try:
        with ticking(tick):
            yield
    finally:
        os.close(stderr)
