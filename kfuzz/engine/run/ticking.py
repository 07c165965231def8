"""Calls a function at intervals while a run is under way, without a thread."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

TICK_SECONDS = 0.25


@contextmanager
def ticking(tick: Callable[[], None]) -> Iterator[None]:
    """Call `tick` from a timer signal, since one unit of work may take minutes.

    A thread would be unsafe, because the process forks. A fork inherits no timer.
    """

    def on_alarm(*_: object) -> None:
        with suppress(OSError, ValueError):  # a closed pipe must not end the run from here
            tick()
        signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS)

    usual = signal.signal(signal.SIGALRM, on_alarm)
    signal.setitimer(signal.ITIMER_REAL, TICK_SECONDS)
    try:
        yield
    finally:
        signal.signal(signal.SIGALRM, signal.SIG_IGN)  # so that nothing sets the timer again
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, usual)
