"""What kfuzz and the simulator's process tell each other."""

from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple

from kfuzz.core.case import Tensors
from kfuzz.core.errors import Fault, Refusal, UsageError

PIPE_VARIABLE = "KFUZZ_RTL_PIPE"  # holds the file descriptor of the process's end
RESET_ENDED = "\x1ekfuzz: the reset has ended\n"  # marks the end of reset in the output
CYCLE_LIMIT = "cycle limit"  # the site of a hang that was counted in cycles


class Port(NamedTuple):
    is_input: bool
    width: int


class Reset(NamedTuple):
    port: str
    active: int  # the level at which it resets


class Fill(IntEnum):
    """The value substituted for each X bit. The numbers are those of Verilator's `randReset`."""

    ZEROS = 0
    ONES = 1
    RANDOM = 2


@dataclass(frozen=True)
class Setup:
    model: Path  # the compiled design
    ports: dict[str, Port]
    clock: str
    reset: Reset | None
    testbench: str  # file.py:function
    waveform: str | None


class Testbench(NamedTuple):
    """The simulator's answer to a `Setup`, which describes the user's testbench."""

    arguments: dict[str, bool]  # the names that its function takes, and whether each is required
    digest: str


@dataclass(frozen=True)
class Job:
    """One simulation, from power-up."""

    arguments: dict[str, Any]
    outputs: tuple[str, ...]  # the names of what the testbench returns, in order
    max_cycles: int
    seed: int
    stalls: bool
    fill: Fill


class Reply(NamedTuple):
    outcome: Tensors | Fault | Refusal | UsageError
    undefined_ports: tuple[str, ...] = ()  # the ports from which the testbench read X or Z
    is_kept: bool = False  # whether the next job reuses this simulation, restored to power-up


class Discard:
    """A request to end a kept simulation, so that the next job gets a new one."""


class Ended(NamedTuple):
    """Sent in place of a reply if the simulation ended before the testbench did."""

    exit_code: int = 0  # negative for a signal
