"""kfuzz's side of a simulator's process: sends it jobs, and reads what the design printed."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from multiprocessing import Pipe
from pathlib import Path
from typing import Any

from kfuzz.core.errors import Fault, UsageError
from kfuzz.targets.rtl.messages import (
    PIPE_VARIABLE,
    RESET_ENDED,
    Discard,
    Ended,
    Job,
    Reply,
    Setup,
    Testbench,
)
from kfuzz.targets.supervised import ProcessGroup

START_SECONDS = 300.0
PRINTED_READ = 2**26  # bytes of one job's output that are searched for a failed assertion
PRINTED_SHOWN = 2000
# Icarus ends a report with a time and a scope, which distinguish it from the design's own output.
_REST_OF_REPORT = r".*\n(?:(?!.*(?:ERROR|FATAL): ).*\n){0,20}? +Time: \d+ +Scope: "
# As Verilator and Icarus report an assertion, $error or $fatal. Verilator reports $stop so too.
# A report need not start its line, since the design may have left one open with $write.
_ASSERTION = re.compile(
    rf"(?:%(?:Error|Fatal)|(?:ERROR|FATAL)(?={_REST_OF_REPORT}))"
    r": (?P<place>[^\n]+?:\d+): ?"
    r"(?:Assertion failed in \S+:? ?)?(?P<message>.*)"
)


class SimulatorProcess:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str], root: Path, setup: Setup
    ) -> None:
        self.alive = True
        self.has_history = False  # whether the next job runs in a simulation that has run others
        with ExitStack() as cleanup:
            self._output = cleanup.enter_context(tempfile.TemporaryFile(buffering=0))
            self._pipe, theirs = Pipe()
            cleanup.enter_context(self._pipe)
            group = ProcessGroup()
            cleanup.callback(group.close)
            ours = {
                PIPE_VARIABLE: str(theirs.fileno()),
                "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
                "OPENBLAS_NUM_THREADS": "1",  # its threads would not outlive a fork
            }
            with theirs:
                try:
                    self._process = subprocess.Popen(
                        command,
                        cwd=root,
                        env={**os.environ, **ours, **environment},
                        stdin=subprocess.DEVNULL,
                        stdout=self._output,
                        stderr=self._output,
                        pass_fds=[theirs.fileno()],
                        process_group=group.id,
                    )
                except OSError as error:
                    raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None
            cleanup.callback(self._process.wait)
            cleanup.callback(self._process.kill)
            self.testbench = self._greet(setup)
            self._cleanup = cleanup.pop_all()

    def close(self) -> None:
        self._cleanup.close()

    def printed(self) -> str:
        """Return the end of what was printed during the latest job."""
        return self._after_reset()[-8 * PRINTED_SHOWN :]

    def discard_history(self) -> None:
        if self.has_history:
            self.has_history = False
            with suppress(OSError):  # the next job will show that it has ended
                self._pipe.send(Discard())

    def simulate(self, job: Job, seconds: float) -> Reply:
        self._output.seek(0)  # for the simulator too, which shares the position
        self._output.truncate()
        answer = self._exchange(job, seconds)
        self.has_history = isinstance(answer, Reply) and answer.is_kept
        if answer is None:
            reason = f"the simulator gave no result after {seconds:.1f} s"
            raise Fault(reason, "hang", stack=self._output_tail())
        undefined = answer.undefined_ports if isinstance(answer, Reply) else ()
        if assertion := _ASSERTION.search(self._after_reset()):
            return Reply(_assertion_fault(assertion), undefined)
        if isinstance(answer, Reply):
            return answer
        if answer.exit_code < 0:
            cause = f"the simulator was killed: {signal.strsignal(-answer.exit_code)}"
        else:
            cause = "the simulation ended before the testbench did"
        return Reply(Fault(cause, "crash", cause, self._output_tail()))

    def _greet(self, setup: Setup) -> Testbench:
        answer = self._exchange(setup, START_SECONDS)
        if isinstance(answer, UsageError):
            raise answer
        if not isinstance(answer, Testbench):
            raise UsageError(f"the simulator did not start\n{self._output_tail()}".strip())
        return answer

    def _exchange(self, message: object, seconds: float) -> Any:
        """Send a message and return the answer, or None on a timeout."""
        try:
            self._pipe.send(message)
            if self._pipe.poll(min(seconds, 1e6)):
                return self._pipe.recv()
            self.alive = False
            return None
        except (EOFError, OSError):
            self.alive = False
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(5)
            return Ended(self._process.returncode or 0)

    def _after_reset(self) -> str:
        """Return the output since reset ended. Earlier assertions may fail on unset registers."""
        size = min(os.fstat(self._output.fileno()).st_size, PRINTED_READ)
        printed = os.pread(self._output.fileno(), size, 0).decode(errors="replace")
        return printed.split(RESET_ENDED, 1)[-1]

    def _output_tail(self) -> str:
        return self.printed().strip()[-PRINTED_SHOWN:]


def _assertion_fault(report: re.Match[str]) -> Fault:
    place, message = report["place"].removeprefix("./"), report["message"].strip()
    if "did not converge" in message:  # Verilator's message for a combinational loop
        return Fault(f"the logic does not settle, at {place}: {message}", "crash", place)
    reason = f"an assertion failed at {place}" + (f": {message[:500]}" if message else "")
    return Fault(reason, "assertion", place)
