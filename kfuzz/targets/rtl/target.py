"""An RTL design as a target. Each case is simulated without stalls, and then with them."""

import shlex
import shutil
import tempfile
import zlib
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, Facts, Tensors
from kfuzz.core.errors import Fault, FaultWithOutputs, Refusal, UsageError, unknown
from kfuzz.core.files import error_context, writing
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected, compare
from kfuzz.core.target import Trace
from kfuzz.operators.kernel import Kernel, expectation
from kfuzz.space.conditions import parse
from kfuzz.space.reading import facts_of
from kfuzz.targets.rtl import building, icarus, outputs, ports, verilator
from kfuzz.targets.rtl.building import Build
from kfuzz.targets.rtl.messages import CYCLE_LIMIT, Fill, Job, Setup
from kfuzz.targets.rtl.outputs import Outcome
from kfuzz.targets.rtl.process import SimulatorProcess
from kfuzz.targets.rtl.settings import VERILATOR, RtlSettings
from kfuzz.targets.supervised import Supervised, Timeout

# Hangs are normally counted in cycles. This timeout catches a simulator whose time stops advancing,
# and its work is the case's cycle limit.
RTL_TIMEOUT = Timeout(5.0, work=10_000)
# Without `max_cycles`, a case gets some cycles, and more for each multiply-add and each element.
MIN_CYCLES, CYCLES_PER_ITEM = 1000, 16


class RtlTarget(Supervised):
    is_given_bytes = True
    keeps_state = False  # each simulation starts from power-up
    work_budget = 2**13

    def __init__(
        self,
        name: str,
        kernel: Kernel,
        limits: Limits,
        buffers: Buffers,
        root: Path,
        settings: RtlSettings,
        timeout: Timeout,
        board: str | None = None,
    ) -> None:
        super().__init__(timeout, board)
        self.name, self.kernels, self.kernel = name, (kernel.name,), kernel
        self._limits, self.buffers, self.root = limits, buffers, root.absolute()
        self.settings = settings
        self.simulator = verilator if settings.simulator == VERILATOR else icarus
        self._built: Build | None = None
        self._version = self._testbench_digest = ""
        self.decisive_job: Job | None = None  # the simulation that the latest outcome came from

    def limits(self, kernel: str) -> Limits:
        return self._limits

    def build(self) -> dict[str, str]:
        self._version = self._version or self.simulator.version()
        flags = shlex.join(self.simulator.options(self.settings))
        return {"simulator": self._version, "flags": flags}

    def identity(self) -> dict[str, str]:
        return {"code": self.built().digest, "testbench": self._testbench_digest}

    def built(self) -> Build:
        """Return the build, made on first use and kept so that restarts test the same design."""
        if not (self._built and self._built.model.exists()):
            with error_context(f"targets.{self.name}.rtl"):
                self._built = self.simulator.build(self.settings, self.root)
        return self._built

    def forget_program(self) -> None:
        self._built = None

    def launch(self) -> "_Simulator":
        simulator = _Simulator(self, records=False)
        self._testbench_digest = simulator.process.testbench.digest
        return simulator

    def earlier_calls(self) -> Sequence[Case]:
        return ()

    def is_timeout(self, fault: Fault) -> bool:
        return super().is_timeout(fault) and fault.site != CYCLE_LIMIT

    def between_units(self) -> None:
        if self.board:
            self.reset()

    def write_waveform(self, case: Case, path: Path) -> bool:
        """Write the waveform of the case's failing simulation, or of its last one if it passes.

        Return False if there is no waveform to write.
        """
        self.decisive_job = None
        try:
            with suppress(Fault, Refusal):
                self.run(case)
        finally:
            self.reset()
        job = self.decisive_job
        if job is None:
            return False
        simulator = _Simulator(self, records=True)
        try:
            with suppress(Fault):
                simulator.process.simulate(job, self.timeout.timeout(job.max_cycles))
            if not simulator.waveform.exists():
                return False
            with writing(path):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(simulator.waveform, path)
        finally:
            simulator.close()
        return True


class _Simulation(NamedTuple):
    outcome: Outcome
    undefined_ports: tuple[str, ...]


class _Simulator:
    def __init__(self, target: RtlTarget, records: bool) -> None:
        self.target, self._printed = target, ""
        settings, root, build = target.settings, target.root, target.built()
        with ExitStack() as cleanup, error_context(f"targets.{target.name}.rtl"):
            # A relative name, since Icarus refuses a waveform whose path is not plain ASCII.
            folder = building.cache_folder(root).relative_to(root)
            if records:
                temporary = tempfile.TemporaryDirectory(dir=root / folder)
                folder /= Path(cleanup.enter_context(temporary)).name
            self.waveform = root / folder / "waves.vcd"
            waveform = str(self.waveform.relative_to(root)) if records else None
            clock = ports.clock_of(build.ports, settings.clock)
            reset = ports.reset_of(build.ports, settings.reset)
            setup = Setup(build.model, build.ports, clock, reset, settings.testbench, waveform)
            command, environment = target.simulator.command(setup, settings.top)
            self.process = SimulatorProcess(command, environment, root, setup)
            cleanup.callback(self.process.close)
            self._check_arguments()
            self._cleanup = cleanup.pop_all()
        self.alive = True

    def printed(self) -> str:
        return self._printed

    def close(self) -> None:
        self._cleanup.close()

    def call(self, case: Case, trace: Trace | None, timeout: Callable[[int], float]) -> Tensors:
        target, signature = self.target, self.target.kernel.signature
        facts = facts_of(signature, case)
        expected: dict[str, Expected] = {}
        if signature.admits(facts):  # a negative case may have no meaning
            expected = expectation(target.kernel, case, target).outputs
        cycles = self._max_cycles(case, facts, expected)
        outputs = signature.returned_at(facts) + signature.mutated_at(facts)
        job = Job(self._arguments(case, facts), outputs, cycles, _seed(case), False, Fill.ONES)
        seconds = timeout(cycles)

        plain = self._simulate_checking_x(job, expected, seconds)
        if isinstance(plain, Fault):
            raise plain
        if not target.settings.stalls or compare(expected, plain):
            return plain
        job = replace(job, stalls=True, fill=Fill.RANDOM)
        stalled = self._simulate_checking_x(job, expected, seconds, usual=plain)
        if isinstance(stalled, Fault):
            stalled.reason = f"only with stalls: {stalled.reason}"
            raise stalled
        # The two may differ and both be right, if stalls change the order of a float sum.
        if compare(expected, stalled):
            reason = "right without stalls, but wrong with them"
            raise FaultWithOutputs(reason, "mismatch", "stalls", stalled)
        return plain

    def _simulate_checking_x(
        self, job: Job, expected: dict[str, Expected], seconds: float, usual: Tensors | None = None
    ) -> Outcome:
        """Return the job's outcome, or a Fault if it depends on the value substituted for X."""
        first = self._simulate(job, expected, seconds)
        may_be_undefined = bool(first.undefined_ports) or not self.target.simulator.HAS_X
        is_usual = usual is not None and outputs.are_same(first.outcome, usual)
        if is_usual or not may_be_undefined or not self.alive:
            return first.outcome
        printed = self._printed
        second = self._simulate(replace(job, fill=Fill.ZEROS), expected, seconds)
        if outputs.are_same(first.outcome, second.outcome):
            return first.outcome
        wrong = second
        if _is_wrong(first.outcome, expected):
            wrong, self.target.decisive_job, self._printed = first, job, printed
        cause = "a value that was never set"
        if first.undefined_ports:
            cause = f"an X or Z on {', '.join(first.undefined_ports)}"
        reason = f"{cause} decides {outputs.difference(first.outcome, second.outcome)}"
        if isinstance(wrong.outcome, Fault):
            return Fault(reason, "undefined", wrong.outcome.site)
        return FaultWithOutputs(reason, "undefined", "", wrong.outcome)

    def _simulate(self, job: Job, expected: dict[str, Expected], seconds: float) -> _Simulation:
        had_history = self.process.has_history
        simulation = self._simulate_once(job, expected, seconds)
        if had_history and self.alive and _is_wrong(simulation.outcome, expected):
            # Some state cannot be restored, such as a process that waits in the middle of its
            # block. So a failure counts only in a simulation that has run nothing else.
            self.process.discard_history()
            return self._simulate_once(job, expected, seconds)
        return simulation

    def _simulate_once(
        self, job: Job, expected: dict[str, Expected], seconds: float
    ) -> _Simulation:
        self.target.decisive_job = job
        try:
            outcome, undefined_ports, _ = self.process.simulate(job, seconds)
        finally:
            self.alive = self.process.alive
            if self.target.echo:
                self._printed = self.process.printed()
        if isinstance(outcome, UsageError):
            raise UsageError(f"the target {self.target.name} has a mistake in {outcome}")
        if isinstance(outcome, Refusal):
            self.target.decisive_job = None
            raise outcome
        if isinstance(outcome, dict):
            outcome = outputs.shaped(outcome, expected, self.target.buffers)
        return _Simulation(outcome, undefined_ports)

    def _check_arguments(self) -> None:
        target, signature = self.target, self.target.kernel.signature
        offered = {"kernel", *signature.inputs, *signature.argument_names, *signature.names}
        for name, is_required in self.process.testbench.arguments.items():
            if is_required and name not in offered:
                problem = unknown(f"name of {signature.name}", name, offered)
                raise UsageError(f"{target.settings.testbench} takes an {problem}")

    def _arguments(self, case: Case, facts: Facts) -> dict[str, Any]:
        signature, buffers = self.target.kernel.signature, self.target.buffers
        values = {"kernel": case.kernel} | facts | signature.arguments(case)
        for name, declared in signature.inputs.items():
            tensor = case.inputs.get(name)
            values[name] = None if tensor is None else buffers.arranged(tensor, declared.order)
        return {name: values[name] for name in self.process.testbench.arguments if name in values}

    def _max_cycles(self, case: Case, facts: Facts, expected: dict[str, Expected]) -> int:
        given = self.target.settings.max_cycles
        if isinstance(given, str):
            return max(int(parse(given).value(facts)), 1)
        tensors = [*case.inputs.values(), *(want.value for want in expected.values())]
        items = max(int(facts["work"]), 0) + sum(tensor.size for tensor in tensors)
        return given or MIN_CYCLES + CYCLES_PER_ITEM * items


def _is_wrong(outcome: Outcome, expected: dict[str, Expected]) -> bool:
    return isinstance(outcome, Fault) or compare(expected, outcome) is not None


def _seed(case: Case) -> int:
    """Derive the simulation's seed from the first element of each input.

    Stalls then vary even on a design of one fixed size, yet stay the same while shrinking cuts the
    axes and clears the other elements.
    """
    return zlib.crc32(
        b"".join(np.ravel(case.inputs[name])[:1].tobytes() for name in sorted(case.inputs))
    )
