"""The host's side of V1's register protocol, which is the same for all four PEs."""

from collections.abc import Mapping
from typing import Protocol

from kfuzz.core.case import Array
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

    def call(self, name: str, fields: Mapping[str, int], addresses: Mapping[str, int]) -> bool:
        """Run one job on the PE `name`, and return whether its interrupt came in time."""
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
        return any(self._registers.read(INTERRUPT) == pe.interrupt for _ in range(POLLS))

    def result_pair(self) -> Array:
        """Return the scale pair of the latest result. The register has its halves swapped."""
        return bits_pair(self._registers.read(SCALE_PARAMETER))[::-1]
