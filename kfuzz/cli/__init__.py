"""The `kfuzz` command's entry point, which turns every error into a message and an exit status.

It imports nothing heavy until `main` is ready for Ctrl-C, and for an import that fails.
"""

import io
import os
import signal
import sys
from contextlib import suppress

from kfuzz.core.printable import printable
from kfuzz.core.stop_signals import STOP_SIGNALS, stopping_on_signals

ERROR, INTERRUPTED, CLOSED_PIPE = 2, 130, 141


def main() -> None:
    try:
        _run()
    except KeyboardInterrupt:
        sys.exit(INTERRUPTED)
    except BrokenPipeError:  # as under `| head`
        sys.exit(CLOSED_PIPE)
    except SystemExit:
        raise
    except BaseException as error:  # Python would exit with 1, which means a finding
        with suppress(OSError, ValueError):  # standard error may be full, or closed
            _complain(error)
        sys.exit(ERROR)
    finally:
        _drop_unwritable_output()


def _run() -> None:
    # An import may swallow a KeyboardInterrupt or turn it into another error, and so far there is
    # nothing to save.
    usual = {each: signal.getsignal(each) for each in STOP_SIGNALS}
    for each, handler in usual.items():
        if handler is not signal.SIG_IGN:  # as under nohup, or in a shell's background job
            signal.signal(each, lambda *_: os._exit(INTERRUPTED))
    from kfuzz.cli.commands import run_command

    for each, handler in usual.items():
        signal.signal(each, handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a target's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    with stopping_on_signals():
        run_command()


def _complain(error: BaseException) -> None:
    from kfuzz.core.errors import explained, show_traceback

    show_traceback(error)
    print(f"kfuzz: error: {printable(explained(error))}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Python would try to write it again as it exits, complain, and change the exit status."""
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            if not stream.closed:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
