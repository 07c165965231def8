"""The cocotb test that serves kfuzz's jobs. Only the simulator imports this.

Every job starts from power-up, where registers and memories are X. The simulator itself stays in
that state, and a fork of it runs the jobs. After a successful job, the fork restores the design's
variables and takes the next. After any other it exits, as it does at `$fatal` or `$finish`, and the
simulator forks again.
"""

import gc
import os
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import FallingEdge, RisingEdge, Timer

from kfuzz.targets.rtl import testbench
from kfuzz.targets.rtl.design import Design
from kfuzz.targets.rtl.messages import Discard, Ended, Job, Reply, Setup
from kfuzz.targets.rtl.power_up import PowerUpState

PERIOD_NS = 10
# A fork's exit codes, which differ from any that the simulator gives.
OWES_NO_REPLY, NO_MORE_JOBS = 101, 102
_KNOWN_ONES = str.maketrans("XZxz", "0000")
_UNDEFINED = str.maketrans("1XZxz", "01111")


class CocotbPins:
    def __init__(self, dut: Any, setup: Setup) -> None:
        self._handles = {name: dut[name] for name in setup.ports}
        self._written: dict[str, int] = {}
        self.clock = self._handles[setup.clock]
        self._edge = RisingEdge(self.clock)
        self._began = 0.0

    def read(self, port: str) -> tuple[int, int]:
        digits = str(self._handles[port].value)
        if digits.isdigit():
            return int(digits, 2), 0
        return int(digits.translate(_KNOWN_ONES), 2), int(digits.translate(_UNDEFINED), 2)

    def write(self, port: str, bits: int) -> None:
        if self._written.get(port) != bits:  # a write costs about as much as a cycle does
            self._written[port] = bits
            self._handles[port].value = bits

    async def edge(self) -> None:
        await self._edge

    def cycle(self) -> int:
        """Return the number of rising edges so far. The clock starts low and rises mid-period."""
        return int(get_sim_time("ns") - self._began + PERIOD_NS // 2) // PERIOD_NS

    def count_from_now(self) -> None:
        self._began = get_sim_time("ns")


async def _serve(dut: Any) -> None:
    await Timer(1, "ns")  # for the design's initial blocks
    pipe, setup, function = testbench.connect()
    pins, state = CocotbPins(dut, setup), PowerUpState(os.environ["COCOTB_TOPLEVEL"])
    _continue_in_forks(pipe)
    Clock(pins.clock, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    while True:
        job = _next_job(pipe)
        pins.count_from_now()
        design = Design(pins, setup, job, dut)
        counter = cocotb.start_soon(_count_cycles(pipe, pins, design))
        reply = await testbench.run(function, design, job)
        counter.cancel()
        # Through cocotb's handle, a testbench may have forced a signal or left a driver running.
        if not isinstance(reply.outcome, dict) or not state.can_restore or design._gave_out_dut:
            _send_last(pipe, reply)
        await FallingEdge(pins.clock)
        testbench.flush()
        pipe.send(reply._replace(is_kept=True))
        state.restore()


def _continue_in_forks(pipe: Connection) -> None:
    """Fork, and fork again whenever the child exits. Only the children return from this."""
    gc.freeze()  # or a collection in a fork would touch, and so copy, every page
    while child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == NO_MORE_JOBS:
            os._exit(0)
        if code != OWES_NO_REPLY:
            pipe.send(Ended(code))


def _next_job(pipe: Connection) -> Job:
    try:
        job: Job | Discard = pipe.recv()
    except EOFError:
        os._exit(NO_MORE_JOBS)
    if isinstance(job, Discard):
        os._exit(OWES_NO_REPLY)
    return job


async def _count_cycles(pipe: Connection, pins: CocotbPins, design: Design) -> None:
    """Report a hang at the cycle limit. A separate task, as the testbench may await anything."""
    while (left := design._cycle_limit() - pins.cycle()) > 0:
        await Timer(left * PERIOD_NS, "ns")
    _send_last(pipe, testbench.reply(design, design._hang()))


def _send_last(pipe: Connection, reply: Reply) -> NoReturn:
    testbench.flush()
    pipe.send(reply)
    os._exit(OWES_NO_REPLY)


serve = cocotb.test()(_serve)
