"""A target is what is under test: a case goes in, and outputs, a refusal or a fault come out."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from types import MappingProxyType
from typing import Any, TypeAlias

from kfuzz.core.buffers import Buffers
from kfuzz.core.case import Case, Tensors
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expected
from kfuzz.core.packing import Packing
from kfuzz.core.tracing import Tracer

# What `kfuzz eval --trace` prints beside the result: JSON values, with arrays for tensors.
Trace: TypeAlias = dict[str, Any]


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


class Target(ABC):
    name: str
    kernels: tuple[str, ...]
    # For a target that is not itself a model: the model that should behave exactly as it does.
    modelled_by: "Model | None" = None
    # How it computes, for its kernels' oracles: values for their settings.
    arithmetic: Mapping[str, Any] = MappingProxyType({})
    # Whether it is judged even on values that no kernel promises to take, as the reference is.
    takes_any_values: bool = False
    # Set while variants are tried, hundreds of which may hang. A short timeout will then do.
    short_timeouts: bool = False
    keeps_state: bool = False  # whether one call could leave something behind for the next
    jit: bool = False  # whether any change but new tensor data costs it a compilation
    compilations: int = 0  # how many that has come to, in all its processes
    # How its C code takes tensors. An exported suite follows this too.
    buffers: Buffers = Buffers()
    is_given_bytes: bool = False  # whether its inputs are packed as `buffers` says

    @abstractmethod
    def limits(self, kernel: str) -> Limits: ...

    @abstractmethod
    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        """Return the outputs, or raise Refusal or Fault. `trace` is filled as the run goes."""

    @contextmanager
    def repacked(self, packing: Packing) -> Iterator[None]:
        """For a while, gives it its inputs in another packing."""
        own, self.buffers = self.buffers, replace(self.buffers, packing=packing)
        try:
            yield
        finally:
            self.buffers = own

    def build(self) -> dict[str, str]:
        """What a finding records of the code under test: a version, or a compiler and flags."""
        return {}

    def identity(self) -> dict[str, str]:
        """What tells this code from another version of it, once it has started."""
        return self.build()

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        """A Python program that shows a failure without kfuzz, if the target can write one."""
        return ""

    def tracer(self) -> Tracer | None:
        """A new one, if kfuzz can see into this target's code."""
        return None

    def earlier_calls(self) -> Sequence[Case]:
        """What it ran before its latest case, since it last started afresh."""
        return ()

    def start(self) -> None:  # noqa: B027 (most targets need no preparing)
        """Get ready to run, or raise UsageError. `run` does this itself where it must."""

    def between_units(self) -> None:
        """Reset, unless starting again would take long."""
        self.reset()

    def reset(self) -> None:  # noqa: B027 (most targets hold no state)
        """Forget every earlier call and release what is held. The target stays usable."""


class Model(Target):
    """A built-in device, whose vendor defects can be repaired by name."""

    catalogue: tuple[KnownIssue, ...]
    defects: Defects

    @abstractmethod
    def keeping(self, names: Iterable[str]) -> "Model":
        """The same device with only these defects left in."""
