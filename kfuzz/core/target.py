"""The interface of a target under test: it takes a case, and returns outputs, refuses or fails."""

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
    """The vendor defects enabled in a model, which tests for each with `if "name" in defects`.

    It records the names that were tested. A defect that a run of the fixed model never tests for
    cannot change that run, so attributing a failure needs to try only the recorded ones.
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
    # The values of its kernels' oracle settings, which describe how it computes.
    arithmetic: Mapping[str, Any] = MappingProxyType({})
    # Whether it is checked even on inputs that no kernel promises to handle, as the reference is.
    takes_any_values: bool = False
    # Set while variants of a failing case are tried. Hundreds may hang, so timeouts must be short.
    short_timeouts: bool = False
    keeps_state: bool = False  # whether one call could leave something behind for the next
    jit: bool = False  # whether it recompiles for any change other than new tensor values
    compilations: int = 0  # the total so far, over all its processes
    # How its C code takes tensors. An exported suite follows this too.
    buffers: Buffers = Buffers()
    # The max work of a large case, unless the user sets one. A slow target has a lower one.
    work_budget: int = 2**27
    is_given_bytes: bool = False  # whether its inputs are packed as `buffers` says

    @abstractmethod
    def limits(self, kernel: str) -> Limits: ...

    @abstractmethod
    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        """Return the outputs, or raise Refusal or Fault. `trace` is filled as the run goes."""

    @contextmanager
    def repacked(self, packing: Packing) -> Iterator[None]:
        """Temporarily give the target its inputs in another packing."""
        own, self.buffers = self.buffers, replace(self.buffers, packing=packing)
        try:
            yield
        finally:
            self.buffers = own

    def build(self) -> dict[str, str]:
        """Describe the code under test for a finding: a version, or a compiler and flags."""
        return {}

    def identity(self) -> dict[str, str]:
        """Return what distinguishes this version of the code. The target must have started."""
        return self.build()

    def script(self, case: Case, expected: Mapping[str, Expected]) -> str:
        """Return a standalone Python reproducer, or an empty string if there is none."""
        return ""

    def tracer(self) -> Tracer | None:
        """Return a new tracer, or None if the target's code cannot be instrumented."""
        return None

    def earlier_calls(self) -> Sequence[Case]:
        """Return the cases that ran before the latest one, since the target last restarted."""
        return ()

    def start(self) -> None:  # noqa: B027 (most targets need no preparing)
        """Get ready to run, or raise UsageError. `run` does this itself where it must."""

    def between_units(self) -> None:
        """Reset the target between units of work, unless restarting it would be slow."""
        self.reset()

    def reset(self) -> None:  # noqa: B027 (most targets hold no state)
        """Forget every earlier call and release what is held. The target stays usable."""


class Model(Target):
    """A built-in model of a device, whose vendor defects can be fixed by name."""

    catalogue: tuple[KnownIssue, ...]
    work_budget = 2**24  # it computes as the hardware does, step by step
    defects: Defects

    @abstractmethod
    def keeping(self, names: Iterable[str]) -> "Model":
        """Return a model of the same device with only these defects enabled."""
