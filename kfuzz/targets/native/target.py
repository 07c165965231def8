"""A C target: a runner that kfuzz builds, starts with a command, or both."""

import re
import shlex
import struct
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, Facts, Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError, unknown
from kfuzz.core.limits import Limits
from kfuzz.core.memory import is_too_large_to_copy
from kfuzz.core.target import Trace
from kfuzz.core.views import Placement, views_of
from kfuzz.operators.kernel import Kernel, like_outputs
from kfuzz.space.extras import inputs_of_other_extras
from kfuzz.space.reading import facts_of
from kfuzz.space.space import Space
from kfuzz.targets import poison
from kfuzz.targets.native import build, crashes, protocol, sanitizers
from kfuzz.targets.native.build import BuildSettings, Program
from kfuzz.targets.native.link import Ended, Link
from kfuzz.targets.native.protocol import NO_PROBE, Damaged, Outcome, Probe, Reply, Request
from kfuzz.targets.native.tracer import NativeTracer, TracingBuild
from kfuzz.targets.output_names import output_names
from kfuzz.targets.supervised import BOARD_WORK_BUDGET, Supervised, Timeout

PROGRAM = "{program}"  # in a command, the path of the runner that kfuzz built
START_SECONDS = 30.0
# A sanitizer may crash at one start in four. This many crashes in a row has odds of 1 in 10^12.
MAX_STARTS = 20
CRASH_OUTPUT_SECONDS = 0.5  # how long a crashed runner may go on printing
ALARM_SLACK = 1.25  # the runner's own alarm should fire first, since it reports a stack
MAX_SUSPECTS = 16  # that are tried, to explain a result that depends on the poison


class _Call(NamedTuple):
    facts: Facts
    like: Tensors  # arrays with the shapes and dtypes of the outputs
    buffers: Buffers
    request: Request


class Native(Supervised):
    """A target whose adapter is called through the runner's protocol."""

    is_given_bytes = True

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        limits: Limits,
        buffers: Buffers,
        root: Path,
        build_settings: BuildSettings | None,
        command: Sequence[str],
        timeout: Timeout,
        board: str | None = None,
        feedback: bool = False,
    ) -> None:
        super().__init__(timeout, board)
        self.name, self.kernels, self.kernel = name, (kernel.name,), kernel
        self._limits, self.buffers = limits, buffers
        self.root, self.build_settings, self.command = root, build_settings, command
        self.feedback = feedback
        if command:  # an emulator, or another machine
            self.work_budget = BOARD_WORK_BUDGET
        self._program: Program | None = None
        self._tracing: TracingBuild | None = None
        self._latest: tuple[Case, _Call] | None = None

    @property
    def chip(self) -> str | None:
        return self.build_settings.chip if self.build_settings else None

    def limits(self, kernel: str) -> Limits:
        return self._limits

    def build(self) -> dict[str, str]:
        built = self.build_settings.described() if self.build_settings else {}
        return built | ({"command": shlex.join(self.command)} if self.command else {})

    def identity(self) -> dict[str, str]:
        program = self.program()
        return {"code": program.digest} if program else {}

    def program(self) -> Program | None:
        """Return the built runner. It is built once, so that every restart tests the same code."""
        if self.build_settings and not (self._program and self._program.path.exists()):
            self._program = build.program(self.build_settings)
        return self._program

    def forget_program(self) -> None:
        self._program = None

    def tracer(self) -> NativeTracer | None:
        program = self.program()
        if not (self.feedback and self.build_settings and program):
            return None
        if self._tracing is None or self._tracing.coverage.digest != program.digest:
            self._tracing = TracingBuild(self.build_settings, program, self.timeout)
        return NativeTracer(self._tracing, lambda case: self.prepared(case).request)

    def prepared(self, case: Case) -> "_Call":
        """Return the request for a case.

        The latest result is cached, because the tracer makes the same call. The cache checks the
        buffers too, because diagnosis may try another packing.
        """
        if self._latest and self._latest[0] is case and self._latest[1].buffers is self.buffers:
            return self._latest[1]
        signature = self.kernel.signature
        facts = facts_of(signature, case)
        if signature.admits(facts):
            shapes = like_outputs(self.kernel, case, self)
            views = views_of(case, self._limits.options, signature.main_output)
        else:  # a case that breaks the kernel's rules has no result, so its outputs are empty
            empty = np.empty((0,) * 4, next(iter(case.inputs.values())).dtype)
            shapes = dict.fromkeys(self._output_names, empty)
            views = {}
        unasked = inputs_of_other_extras(signature, self._limits.extras)
        request = Request(signature, self.buffers, case, facts, shapes, unasked, views)
        self._latest = case, _Call(facts, shapes, self.buffers, request)
        return self._latest[1]

    @cached_property
    def _output_names(self) -> list[str]:
        names = output_names(self.kernel, self._limits, self.kernel.settings_of(self))
        return list(dict.fromkeys(names)) or [self.kernel.signature.main_output]

    def launch(self) -> "_Runner":
        return _Runner(self)

    def supports(self, facts: Facts) -> bool:
        space = Space(self.kernel.signature, self._limits)
        return not space.broken_rules(space.facts(facts))


def _blame_suspect(outputs: Tensors, run: Callable[[Probe], Tensors]) -> None:
    """Raise the runner's Fault for the first read of poison that changes the outputs, if any."""
    for suspect in range(1, MAX_SUSPECTS + 1):
        if not poison.same(outputs, run(Probe(suspect))):
            run(Probe(suspect, report=True))
            return


class _Runner:
    """One running process of the runner, and the connection to it."""

    def __init__(self, target: Native) -> None:
        self.target, self.alive = target, True
        self.signature = target.kernel.signature
        self._connect()

    def printed(self) -> str:
        return self.link.printed()

    def close(self) -> None:
        self.link.close()

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        target = self.target
        facts, shapes, _, request = target.prepared(case)
        if len(request.text) > self.max_text:
            raise self._error(f"needs -DKFUZZ_TEXT={len(request.text) + 256} for this kernel")
        seconds = timeout(facts["work"])

        def receive(fill: int, tight: bool) -> Tensors:
            try:
                reply = self._reply(seconds)
            except Ended:
                reply = self._reply_after_exit(request.body(fill, tight, seconds, True), seconds)
            self._raise_for(reply, facts, shapes, seconds)
            return self._outputs(reply.data, shapes, request.placements, fill)

        def run(fill: int, tight: bool, probe: Probe = NO_PROBE) -> Tensors:
            self.link.send(request.body(fill, tight, seconds, probe=probe))
            return receive(fill, tight)

        tries = (poison.FIRST, False), (poison.SECOND, True)
        if is_too_large_to_copy(case.inputs):
            return run(*tries[0])
        if target.command:  # one at a time, since a serial line drops bytes while the board is busy
            first, second = (run(*attempt) for attempt in tries)
        else:
            self.link.send(*(request.body(*attempt, seconds) for attempt in tries))
            try:
                first = receive(*tries[0])
            except (Refusal, Fault):
                if self.alive:  # read the second reply, or the next case would get it
                    with suppress(Refusal, Fault):
                        receive(*tries[1])
                raise
            second = receive(*tries[1])
        if not self.signature.admits(facts):  # its outputs are empty
            return first
        try:
            return poison.settle(
                first, second, run, partial(poison.weigh_case, target.kernel, case, target)
            )
        except Fault as fault:
            if fault.kind == "uninitialised" and target.chip and self.alive:
                _blame_suspect(first, partial(run, *tries[0]))
            raise

    def _outputs(
        self, data: bytes, shapes: Tensors, placements: Mapping[str, Placement], fill: int
    ) -> Tensors:
        outputs, offset = {}, 0
        sizes = {name: like.size for name, like in shapes.items()}
        sizes |= {name: place.block_size for name, place in placements.items()}
        if len(data) != sum(sizes[name] * like.itemsize for name, like in shapes.items()):
            self.alive = False
            raise Fault("the kernel overwrote the runner's own memory", "overrun", "the runner")
        for name, like in shapes.items():
            flat = np.frombuffer(data, like.dtype, sizes[name], offset)
            offset += flat.nbytes
            if place := placements.get(name):
                place.check_gaps(name, flat, fill)
                flat = place.elements(flat).ravel()
            outputs[name] = self.target.buffers.restored(name, flat, like.shape)
        return outputs

    def _connect(self) -> None:
        target, program = self.target, self.target.program()
        path = str(program.path) if program else PROGRAM
        command = [word.replace(PROGRAM, path) for word in target.command or [PROGRAM]]
        env = sanitizers.environment() if program else {}
        for _ in range(MAX_STARTS):
            try:
                self.link = Link(command, target.root, env)
            except OSError as error:
                raise self._error(f"cannot start: {command[0]}: {error.strerror}") from None
            with ExitStack() as cleanup:
                cleanup.callback(self.close)
                try:
                    self._greet()
                except Ended:
                    ending = self.link.ending(2)
                else:
                    cleanup.pop_all()
                    return
            if not sanitizers.may_have_died_at_start(ending, self.printed()):
                break
        raise self._error(f"cannot start: {ending}", printed=True)

    def _greet(self) -> None:
        seconds = max(START_SECONDS, self.target.timeout.seconds)
        self.link.send(protocol.HELLO)
        try:
            hello = self.link.receive(seconds)
        except TimeoutError:
            problem = f"cannot start: no runner answered within {seconds:.0f} s"
            raise self._error(problem, printed=True) from None
        except Damaged:
            raise self._error("cannot start: its reply is corrupted, or big-endian") from None
        if hello.outcome != Outcome.HELLO:
            raise self._error(f"cannot start: it answered a greeting with outcome {hello.outcome}")
        version, self.max_text = struct.unpack_from("<2I", hello.data.ljust(8, b"\0"))
        if version != protocol.VERSION:
            raise self._error(
                f"has a runner of version {version}, and this kfuzz speaks {protocol.VERSION}"
            )

    def _reply(self, seconds: float, last: bool = True) -> Reply:
        try:
            reply = self.link.receive(ALARM_SLACK * seconds, last)
            if reply.outcome == Outcome.DAMAGED:
                raise Damaged
        except TimeoutError:
            self.alive = False
            raise crashes.hang(seconds, self.printed().strip()) from None
        except Damaged:
            raise self._error("is behind a connection that changes or drops bytes") from None
        return reply

    def _reply_after_exit(self, body: list[protocol.Piece], seconds: float) -> Reply:
        """Decide why a runner exited without replying, and report a crash if the kernel did it.

        The kernel is to blame if a fresh runner gets as far as calling it, and then exits in the
        same way. Otherwise this raises UsageError.
        """
        ending = self.link.ending(2)
        lost = self._error(f"lost its connection: {ending}", printed=True)
        if self.target.command:
            self.close()
            try:
                self._connect()
            except UsageError:
                raise lost from None
            self.link.send(body)
            started = False
            try:
                started = self._reply(seconds, last=False).outcome == Outcome.STARTED
                self._reply(seconds)
                raise lost
            except Ended:
                if not started or self.link.ending(2) != ending:
                    raise lost from None
        return Reply(Outcome.CRASHED, "", ending, b"")

    def _raise_for(self, reply: Reply, facts: Facts, shapes: Tensors, seconds: float) -> None:
        outcome, subject, message, _ = reply
        if outcome == Outcome.OK:
            return
        if outcome == Outcome.UNSUPPORTED:
            raise Refusal(message or "the adapter returned KFUZZ_UNSUPPORTED")
        if outcome == Outcome.ERROR:
            reason = "the adapter returned KFUZZ_ERROR" + (f": {message}" if message else "")
            raise Fault(reason, "error") if self.target.supports(facts) else Refusal(reason)
        if outcome == Outcome.MODIFIED_INPUT:
            raise Fault(message, "modified-input", subject)
        self.alive = False  # its memory can no longer be trusted
        if outcome == Outcome.OVERRUN:
            raise crashes.overrun(reply)
        if outcome == Outcome.FAULT:
            self.link.ending(CRASH_OUTPUT_SECONDS)
            stacks = [self._frames(addresses) for addresses in reply.stacks]
            raise crashes.device_fault(reply, stacks, self.printed())
        if outcome == Outcome.NO_ROOM:
            asked = re.match(r"no room for ([0-9]{1,20}) ", message)
            size = int(asked[1]) if asked else 0
            if size >= 2**31 and subject == "scratch" and self.target.supports(facts):
                reason = (
                    f"the adapter asked for {size} bytes of {subject}, as if for a negative size"
                )
                raise Fault(reason, "error", "scratch size")
            raise Refusal(f"the runner has {message}")
        if outcome == Outcome.UNKNOWN_NAME:
            names = [*self.signature.given, "kernel"] if " value " in message else []
            names = names or [*self.signature.inputs, *shapes]
            hint = "" if subject in names else f": {unknown('name', subject, names)}"
            raise self._error(f"has a mistake in its adapter: {message}{hint}")
        if outcome not in (Outcome.CRASHED, Outcome.TIMED_OUT):
            raise self._error(f"has a runner that answered a call with outcome {outcome}")
        self.link.ending(CRASH_OUTPUT_SECONDS)
        raise crashes.fault_of(reply, self._frames(reply.addresses), self.printed(), seconds)

    def _frames(self, addresses: tuple[int, ...]) -> tuple[crashes.Frame, ...]:
        program, build_settings = self.target.program(), self.target.build_settings
        if program and build_settings:
            return crashes.frames_at(addresses, program.path, build_settings)
        return ()

    def _error(self, problem: str, printed: bool = False) -> UsageError:
        output = self.printed().strip()[-crashes.PRINTED_SHOWN :] if printed else ""
        return UsageError(f"the target {self.target.name} {problem}\n{output}".strip())
