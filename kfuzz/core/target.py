"""A target is what is under test: a case goes in, and outputs, a refusal or a fault come out."""

import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, Tensors
from kfuzz.core.limits import Limits

# What `kfuzz eval --trace` prints beside the result: JSON values, with arrays for tensors.
Trace: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Defect:
    """A catalogued vendor defect, which a model shows until it is repaired."""

    name: str
    trigger: str  # when it strikes
    effect: str  # what goes wrong
    repair: str  # what the model does instead under --fix
    origin: str  # the vendor's code and version
    certainty: str  # how it is known


class Defects:
    """The defects that are left in a model: `if "name" in defects` marks each departure.

    It notes the names that were asked about. A defect that a repaired run never asks about cannot
    change that run, so attributing a failure needs to try only those few.
    """

    def __init__(self, present: Iterable[str] = ()) -> None:
        self.present = frozenset(present)
        self.consulted: set[str] = set()

    def __contains__(self, name: str) -> bool:
        self.consulted.add(name)
        return name in self.present


def is_python(target: str) -> bool:
    return ":" in target


def plain_name(target: str) -> str:
    """The same for `pkg.pool:f` and `./pkg/pool.py:f`, so that seeds and ids agree."""
    module, colon, function = target.rpartition(":")
    return re.sub(r"[./\\]+", ".", module.removesuffix(".py")).strip(".") + colon + function


class Target(ABC):
    name: str
    kernels: tuple[str, ...]
    # For a target that is not itself a model: the model that should behave exactly as it does.
    twin: "Model | None" = None
    # How it computes, in a record that its kernels' oracles know. None admits any usual way.
    arithmetic: object = None
    # Set while variants are tried, hundreds of which may hang. A short timeout will then do.
    short_timeouts: bool = False
    # How its C code takes tensors. An exported suite follows this too.
    buffers: Buffers = Buffers()

    @abstractmethod
    def limits(self, kernel: str) -> Limits: ...

    @abstractmethod
    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        """Return the outputs, or raise Refusal or Fault. `trace` is filled as the run goes."""

    def build(self) -> dict[str, str]:
        """What a finding records of the code under test: a version, or a compiler and flags."""
        return {}

    def script(self, case: Case, expected: Tensors) -> str:
        """A Python program that shows a failure without kfuzz, if the target can write one."""
        return ""

    def earlier_calls(self) -> Sequence[Case]:
        """What it ran before its latest case, since it last started afresh."""
        return ()

    def start(self) -> None:  # noqa: B027 (most targets need no preparing)
        """Get ready to run, or raise UsageError. `run` does this itself where it must."""

    def rest(self) -> None:
        """Between units: reset, unless starting again would take long."""
        self.reset()

    def reset(self) -> None:  # noqa: B027 (most targets hold no state)
        """Forget every earlier call and release what is held. The target stays usable."""


class Model(Target):
    """A built-in device, whose vendor defects can be repaired by name."""

    catalogue: tuple[Defect, ...]
    defects: Defects

    @abstractmethod
    def keeping(self, names: Iterable[str]) -> "Model":
        """The same device with only these defects left in."""
