"""The host's side of V1's register protocol, which is the same for all four PEs."""

import errno
from collections.abc import Mapping
from typing import Protocol

from kfuzz.core.case import Array
from kfuzz.core.errors import Fault
from kfuzz.devices.zynq.mobile.host import Job
from kfuzz.devices.zynq.mobile.v1_registers import INTERRUPT, PES, SCALE_PARAMETER, WORD, bits_pair

# The vendor polls 6,000,000 times. A modelled PE finishes within the write that starts it, so a
# few reads give the same result.
POLLS = 16


class RegisterFile(Protocol):
    def read(self, offset: int) -> int: ...

    def write(self, offset: int, value: int) -> None: ...


class Link:
    def __init__(self, registers: RegisterFile) -> None:
        self._registers = registers
        self._failed: set[str] = set()  # PEs that timed out; only reopening the device clears them

    def call(
        self, name: str, fields: Mapping[str, int], addresses: Mapping[str, int]
    ) -> tuple[int, Array | None]:
        """Run one job on the PE `name`, and return the status and the result's scale pair.

        The status is 0 or -EIO. The pair is None if an earlier timeout kept the PE from starting.
        """
        if name in self._failed:
            return -errno.EIO, None
        pe, write = PES[name], self._registers.write
        write(SCALE_PARAMETER, 0)
        for buffer, offset in pe.addresses.items():
            write(offset, addresses[buffer])
        for field, offset in pe.fields.items():
            if field != pe.command:
                write(offset, fields[field] & WORD)
        write(pe.fields[pe.command], fields[pe.command])
        # The vendor compares the whole register and uses no mask, so any other pending interrupt
        # makes a finished job time out.
        done = any(self._registers.read(INTERRUPT) == pe.interrupt for _ in range(POLLS))
        if not done:
            self._failed.add(name)
        swapped = bits_pair(self._registers.read(SCALE_PARAMETER))
        status = 0 if done else -errno.EIO
        return status, swapped[::-1]

    def launch(self, job: Job) -> Array:
        status, pair = self.call(job.pe, job.fields, job.addresses)
        if status != 0 or pair is None:
            raise Fault(f"the {job.pe} PE did not signal the end of a job", "timeout", job.pe)
        return pair
