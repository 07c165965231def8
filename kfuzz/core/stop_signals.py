"""Makes SIGTERM and SIGHUP stop a run as Ctrl-C does, so that it keeps every finding so far."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
RETRY_SECONDS = 0.005


@contextmanager
def stopping_on_signals() -> Iterator[None]:
    """Raise KeyboardInterrupt on each stop signal that is not already ignored or handled.

    Python drops an exception that is raised in a fork hook, a finaliser or a garbage collector
    callback. An interrupt that is dropped there is raised again a moment later.
    """
    taken = [number for number in STOP_SIGNALS if signal.getsignal(number) is signal.SIG_DFL]
    usual_hook = sys.unraisablehook

    def retry(dropped: "sys.UnraisableHookArgs") -> None:
        if dropped.exc_type is KeyboardInterrupt:
            # Raised from here, it would be dropped again.
            signal.signal(signal.SIGALRM, _interrupt_unless_ignored)
            signal.setitimer(signal.ITIMER_REAL, RETRY_SECONDS)
        else:
            usual_hook(dropped)

    for number in taken:
        signal.signal(number, signal.default_int_handler)
    sys.unraisablehook = retry
    try:
        yield
    finally:
        sys.unraisablehook = usual_hook
        for number in taken:
            if signal.getsignal(number) is signal.default_int_handler:
                signal.signal(number, signal.SIG_DFL)


def _interrupt_unless_ignored(*_: object) -> None:
    if signal.getsignal(signal.SIGTERM) is not signal.SIG_IGN:  # as it is while reports are written
        raise KeyboardInterrupt
