"""The cocotb test that serves kfuzz's jobs. Only the simulator imports this.

The simulator stays at time zero, and forks for each job. So every job starts from power-up, where
registers and memories are X, and `$fatal` or `$finish` ends only that job.
"""

import gc
import os
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cocotb
from cocotb.clock import Clock
from cocotb.simtime import get_sim_time
from cocotb.triggers import RisingEdge, Timer

from kfuzz.targets.rtl import testbench
from kfuzz.targets.rtl.design import Design
from kfuzz.targets.rtl.messages import Ended, Job, Reply, Setup

PERIOD_NS = 10
# A fork's exit codes, which differ from any that the simulator gives.
REPLIED, NO_MORE_JOBS = 101, 102
_KNOWN_ONES = str.maketrans("XZxz", "0000")
_UNDEFINED = str.maketrans("1XZxz", "01111")


class CocotbPins:
    def __init__(self, dut: Any, setup: Setup) -> None:
        self._handles = {name: dut[name] for name in setup.ports}
        self._written: dict[str, int] = {}
        self.clock = self._handles[setup.clock]
        self._edge = RisingEdge(self.clock)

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
        """The clock starts low, and rises in the middle of each period."""
        return int(get_sim_time("ns") + PERIOD_NS // 2) // PERIOD_NS


async def _serve(dut: Any) -> None:
    pipe, setup, function = testbench.connect()
    pins = CocotbPins(dut, setup)
    gc.freeze()  # or a collection in a fork would touch, and so copy, every page
    while child := os.fork():
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if code == NO_MORE_JOBS:
            os._exit(0)
        if code != REPLIED:
            pipe.send(Ended(code))
    try:
        job: Job = pipe.recv()
    except EOFError:
        os._exit(NO_MORE_JOBS)
    design = Design(pins, setup, job, dut)
    Clock(pins.clock, PERIOD_NS, "ns", impl="gpi").start(start_high=False)
    cocotb.start_soon(_count_cycles(pipe, pins, design))
    _send(pipe, await testbench.run(function, design, job))


async def _count_cycles(pipe: Connection, pins: CocotbPins, design: Design) -> None:
    """A task of its own, since the testbench may be waiting for any trigger of cocotb's."""
    while (left := design._cycle_limit() - pins.cycle()) > 0:
        await Timer(left * PERIOD_NS, "ns")
    _send(pipe, testbench.reply(design, design._hang()))


def _send(pipe: Connection, reply: Reply) -> NoReturn:
    testbench.flush()
    pipe.send(reply)
    os._exit(REPLIED)


serve = cocotb.test()(_serve)
