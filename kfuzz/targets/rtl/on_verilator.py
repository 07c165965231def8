"""The process that loads a design compiled by Verilator, and serves kfuzz's jobs."""

import ctypes
import os
from contextlib import suppress

from kfuzz.core.errors import UsageError
from kfuzz.targets.rtl import testbench
from kfuzz.targets.rtl.design import Design
from kfuzz.targets.rtl.messages import Ended, Job, Reply, Setup


class _Stopped(BaseException):
    """An assertion failed, or the design called $finish. The testbench must not catch this."""


class VerilatorPins:
    """The pins of a new Verilator model, driven through the functions of runtime/model.cpp.

    Between cycles the model rests just before a rising edge, so a read gives what a register would
    sample at that edge, as in cocotb. The edge itself comes at the start of the next cycle.
    """

    def __init__(self, library: ctypes.CDLL, setup: Setup, job: Job) -> None:
        waveform = os.fsencode(setup.waveform) if setup.waveform else None
        library.kfuzz_open(int(job.fill), job.seed % (2**31 - 1) + 1, waveform)
        self._memory: dict[str, memoryview] = {}
        for index, (name, port) in enumerate(setup.ports.items()):
            block = ctypes.c_ubyte * _bytes_of(port.width)
            self._memory[name] = memoryview(block.from_address(library.kfuzz_port(index))).cast("B")
        self._clock = self._memory[setup.clock]
        self._step = library.kfuzz_step
        self._settle_before_reset(setup)
        self._unwritten: dict[str, int] = {}
        self._cycle = self._last_cycle = 0
        self._stops_enabled = False
        self._forget_stops = library.kfuzz_forget_stops
        self.design = Design(self, setup, job)

    def _settle_before_reset(self, setup: Setup) -> None:
        """Evaluate the design once with reset inactive, so that asserting it makes an edge.

        Verilator sees no edge in a signal's first value, and a register behind a gated clock gets
        its asynchronous reset only from an edge.
        """
        for name, port in setup.ports.items():
            if port.is_input:
                self._memory[name][:] = bytes(len(self._memory[name]))
        if setup.reset:
            self._memory[setup.reset.port][0] = 1 - setup.reset.active
        self._step()

    def read(self, port: str) -> tuple[int, int]:
        return int.from_bytes(self._memory[port], "little"), 0

    def write(self, port: str, bits: int) -> None:
        self._unwritten[port] = bits

    async def edge(self) -> None:
        if self._cycle >= self._last_cycle:
            self._last_cycle = self.design._cycle_limit()  # which stalls may have moved
            if self._cycle >= self._last_cycle:
                raise self.design._hang()
        if self._cycle:
            self._clock[0] = 1
            self._step()
        for port, bits in self._unwritten.items():
            memory = self._memory[port]
            memory[:] = bits.to_bytes(len(memory), "little")
        self._unwritten.clear()
        self._clock[0] = 0
        self._cycle += 1
        if self._step() and self._stops_enabled:
            raise _Stopped

    def cycle(self) -> int:
        return self._cycle

    def enable_stops(self) -> None:
        """Start honouring assertions. During reset they may fail on uninitialised registers."""
        self._forget_stops()
        self._stops_enabled = True


def _bytes_of(width: int) -> int:
    """Return a port's size in Verilator: the smallest integer type that fits, or 32-bit words."""
    for size in (1, 2, 4, 8):
        if width <= 8 * size:
            return size
    return 4 * -(-width // 32)


def _simulate(
    library: ctypes.CDLL, setup: Setup, function: testbench.Function, job: Job
) -> Reply | Ended:
    pins = VerilatorPins(library, setup, job)
    coroutine = testbench.run(function, pins.design, job, pins.enable_stops)
    try:
        # Nothing here ever suspends a coroutine, so one step runs it to its end.
        coroutine.send(None)
        coroutine.close()
        problem = 'its testbench: awaiting a trigger of cocotb needs simulator = "cocotb"'
        return Reply(UsageError(problem))
    except StopIteration as done:
        reply: Reply = done.value
        return reply
    except _Stopped:
        return Ended()
    finally:
        library.kfuzz_close()
        testbench.flush()


def main() -> None:
    pipe, setup, function = testbench.connect()
    library = ctypes.CDLL(str(setup.model))
    library.kfuzz_port.restype = ctypes.c_void_p
    with suppress(EOFError):
        while True:
            pipe.send(_simulate(library, setup, function, pipe.recv()))


if __name__ == "__main__":
    main()
