"""The connection to a runner, through the standard streams of a command.

Requests go to the command's input. Its output mixes replies with whatever the kernel prints, and
this module separates the two.
"""

import os
import select
import signal
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from kfuzz.core.memory import forget_repeats
from kfuzz.targets.native.protocol import ANSWERING, ASKING, Damaged, Piece, Reply, split_reply
from kfuzz.targets.supervised import ProcessGroup

KEPT_OUTPUT = 16_000  # bytes of what it printed
REST_OF_REPLY_SECONDS = 30.0


class Ended(Exception):
    """The command closed its output."""


class Link:
    def __init__(self, command: Sequence[str], folder: Path, env: dict[str, str]) -> None:
        pipe = subprocess.PIPE
        self._group = ProcessGroup()
        try:
            self._process = subprocess.Popen(
                command,
                cwd=folder,
                env=os.environ | env,
                stdin=pipe,
                stdout=pipe,
                stderr=pipe,
                process_group=self._group.id,
            )
        except BaseException:
            self._group.close()
            raise
        streams = (self._process.stdin, self._process.stdout, self._process.stderr)
        self._in, self._out, self._err = (stream.fileno() for stream in streams if stream)
        os.set_blocking(self._in, False)
        self._poll = select.poll()
        self._open = {self._out, self._err}
        for stream in self._open:
            self._poll.register(stream, select.POLLIN)
        self._unsent: deque[Piece] = deque()
        self._received, self._printed = bytearray(), bytearray()
        self._tokens: deque[bytes] = deque()

    def send(self, *bodies: list[Piece]) -> None:
        """Send one request for each body, and discard what was printed so far."""
        # A kernel cannot print a token that it does not know, so it cannot forge a reply.
        self._tokens = deque(os.urandom(4) for _ in bodies)
        self._unsent.clear()
        for token, body in zip(self._tokens, bodies, strict=True):
            self._unsent += [ASKING + token, *body]
        self._printed.clear()
        self._write()

    def receive(self, seconds: float, last: bool = True) -> Reply:
        """Return the next reply to the oldest request, or raise TimeoutError, Ended or Damaged."""
        deadline = time.monotonic() + seconds
        begun = False
        while True:
            printed, reply = split_reply(self._received, self._tokens[0])
            self._keep_printed(printed)
            if reply:
                if last:
                    self._tokens.popleft()
                return reply
            if self._out not in self._open:
                raise Ended
            if not begun and self._received.startswith(ANSWERING + self._tokens[0]):
                # The kernel has returned, so any delay from here on is the connection's.
                begun = True
                deadline += REST_OF_REPLY_SECONDS
            if not self._transfer(deadline):
                raise Damaged if begun else TimeoutError

    def printed(self) -> str:
        unparsed = self._received.partition(ANSWERING)[0]
        return (self._printed + unparsed).decode(errors="replace")

    def ending(self, seconds: float) -> str:
        """Read the command's remaining output, and describe how the command ended, if it has."""
        deadline = time.monotonic() + seconds
        while self._open and self._transfer(deadline):
            pass
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(max(deadline - time.monotonic(), 0))
        code = self._process.returncode
        if code is None:
            return "closed its output"
        if code >= 0:
            return f"exit status {code}"
        try:
            return f"killed by {signal.Signals(-code).name}"
        except ValueError:  # most real-time signals have no name
            return f"killed by signal {-code}"

    def finish(self, seconds: float) -> None:
        """Close the command's input, and wait for it to end."""
        assert self._process.stdin
        self._process.stdin.close()
        self.ending(seconds)

    def close(self) -> None:
        self._group.close()
        with self._process:
            self._process.kill()  # it may have left the group

    def _transfer(self, deadline: float) -> bool:
        """Wait for the pipes once, then read and write. Return False if the deadline had passed."""
        left = deadline - time.monotonic()
        if self._unsent:
            self._poll.register(self._in, select.POLLOUT)
        events = self._poll.poll(min(max(left, 0), 1e6) * 1000)
        if self._unsent:
            self._poll.unregister(self._in)
        for stream, _ in events:
            if stream == self._in:
                self._write()
                continue
            data = os.read(stream, 1 << 16)
            if not data:
                self._open.remove(stream)
                self._poll.unregister(stream)
            elif stream == self._out:
                self._received += data
            else:
                self._keep_printed(data)
        return left > 0

    def _write(self) -> None:
        try:
            written = os.writev(self._in, self._unsent)
            while self._unsent and written >= len(self._unsent[0]):
                written -= len(self._unsent.popleft())
            if written:
                self._unsent[0] = memoryview(self._unsent[0])[written:]
            if not self._unsent:
                forget_repeats()
        except BlockingIOError:
            pass
        except BrokenPipeError:
            # The command has stopped reading. `receive` finds out why from its output.
            self._unsent.clear()

    def _keep_printed(self, printed: bytes) -> None:
        self._printed += printed
        del self._printed[:-KEPT_OUTPUT]
