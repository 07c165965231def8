"""Starts child processes by forking a template: a fresh interpreter that has run no user code.

A child therefore inherits no device, thread pool or lock from the process that asked for it, and
still starts in milliseconds. `multiprocessing`'s fork server would not do: it runs the main
program again in every child, and a forked worker cannot use its parent's server.
"""

import importlib
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import lru_cache
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import NoReturn

from kfuzz.targets import child

MAX_TEMPLATES = 4  # kept at once. There is one for each environment and set of libraries.
# It forks first, so that nobody has to wait for it. It exits when its socket is closed.
_PROGRAM = (
    "import os, sys; os.fork() and os._exit(0); sys.path[:] = sys.argv[1:]; del sys.argv[1:];"
    "from kfuzz.targets.template import main; main()"
)


def spawn(files: Sequence[int], imports: child.Imports) -> None:
    """Ask a template for a child. The template then reads the modules to import from `files[0]`."""
    template = _template(imports.libraries, imports.environment)
    with socket.fromfd(template.fileno(), socket.AF_UNIX, socket.SOCK_STREAM) as link:
        socket.send_fds(link, [b"\0"], files)  # one byte, so forked workers can share the socket


def fork(files: Sequence[int], worker: child.Worker, after_fork: Callable[[], None]) -> None:
    """Fork a child from this process instead of a template."""
    with warnings.catch_warnings():
        # Python and JAX warn against forking beside threads, which is what was asked for.
        warnings.simplefilter("ignore")
        if pid := os.fork():
            os.waitpid(pid, 0)
            return
        try:
            after_fork()
            if os.fork() == 0:  # an orphan, like a template, so that nobody has to wait for it
                _monitor(files, worker)
        finally:
            os._exit(0)


@lru_cache(MAX_TEMPLATES)
def _template(libraries: tuple[str, ...], environment: tuple[tuple[str, str], ...]) -> Connection:
    ours, theirs = Pipe()
    # The standard library comes first, since a user's kernel may be in select.py or copy.py.
    path = [sysconfig.get_path("stdlib"), sysconfig.get_config_var("DESTSHARED") or "", *sys.path]
    with theirs:
        subprocess.run(
            [sys.executable, "-c", _PROGRAM, *path],
            stdin=theirs.fileno(),
            stdout=subprocess.DEVNULL,
            env=dict(environment),
            process_group=0,  # out of reach of Ctrl-C, which is the parent's to handle
            check=True,
        )
    return ours


def main() -> None:
    link = socket.socket(fileno=os.dup(0))
    for stream in (0, 2):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # no zombies
    while files := socket.recv_fds(link, 1, 4)[1]:
        with suppress(EOFError, OSError):  # the process that asked has gone
            for name in Connection(os.dup(files[0])).recv():
                with suppress(Exception):  # the child will meet the error again, and report it
                    importlib.import_module(name)
            if os.fork() == 0:
                link.close()
                _monitor(files, None)
        for file in files:
            os.close(file)
    os._exit(0)


def _monitor(files: Sequence[int], worker: child.Worker | None) -> NoReturn:
    """Fork the child, and send its process id and then its exit code over the first file."""
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        status, pipe, output, stack = files
        if (pid := os.fork()) == 0:
            os.close(status)
            child.serve(Connection(pipe), output, stack, worker)
        os.close(pipe)
        report = Connection(status)
        report.send(pid)
        report.send(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
    finally:
        os._exit(0)
