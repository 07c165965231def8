"""The `kfuzz` command's entry point, which turns every error into a message and an exit status.

Heavy imports wait until `main` can handle Ctrl-C and import errors.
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
    # Exit at once on a signal during imports. An import may swallow a KeyboardInterrupt or turn it
    # into another error, and there are no results to save yet.
    handlers = {signum: signal.getsignal(signum) for signum in STOP_SIGNALS}
    for signum, handler in handlers.items():
        # It is ignored under nohup, and in a shell's background job.
        if handler is not signal.SIG_IGN:
            signal.signal(signum, lambda *_: os._exit(INTERRUPTED))
    from kfuzz.cli.commands import run_command

    for signum, handler in handlers.items():
        signal.signal(signum, handler)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack a target's characters
        sys.stdout.reconfigure(errors="backslashreplace")
    with stopping_on_signals():
        run_command()


def _complain(error: BaseException) -> None:
    from kfuzz.core.errors import explained, show_traceback

    show_traceback(error)
    print(f"kfuzz: error: {printable(explained(error))}", file=sys.stderr)


def _drop_unwritable_output() -> None:
    """Flush stdout and stderr, and discard what cannot be written.

    Otherwise Python would try again as it exits, print an error, and change the exit status.
    """
    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            if not stream.closed:
                stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
