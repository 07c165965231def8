"""One record for each operator. Every command works from it, so a new one needs no engine code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from kfuzz.core.case import Case, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expectation, Failure
from kfuzz.core.target import Target
from kfuzz.space.draw import Strategy
from kfuzz.space.signature import Signature


@dataclass(frozen=True)
class CoveragePlan:
    """Bins are conditions. One that names a fact which the kernel lacks is left out."""

    # A group may give its bins names, where their conditions are too long to read.
    groups: Mapping[str, tuple[str, ...] | Mapping[str, str]] = field(default_factory=dict)
    # Each names groups, and adds a bin for every combination of their bins.
    crosses: tuple[tuple[str, ...], ...] = ()
    # Each event that the oracle reports, with the condition under which it is likely.
    events: Mapping[str, str] = field(default_factory=dict)
    # Further conditions in which triage may state a trigger, such as "any pad at all".
    relations: tuple[str, ...] = ()
    # Sizes that triage raises, to give a fault room to show under other parameters.
    room: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Kernel:
    signature: Signature
    summary: str
    # The reference and the oracle: what this target should give for this case, and how closely.
    expect: Callable[[Case, Target], Expectation]
    strategy: Strategy
    limits: Limits  # for a target that declares none of its own
    coverage: CoveragePlan
    # Checks what a target reports beside outputs that have passed, such as their scale pairs.
    audit: Callable[[Tensors], Failure | None] = lambda outputs: None
    # What a user's target may say of itself in the configuration, each with its default first.
    settings: Mapping[str, tuple[str | bool, ...]] = field(default_factory=dict)
    # From a value for each setting: limits to add to the target's, and its arithmetic.
    configure: Callable[[Mapping[str, str | bool]], tuple[Limits, object]] = lambda _: (
        Limits(),
        None,
    )
    # Sentences for a finding, from its case, its target, and the outputs if there were any.
    remarks: Callable[[Case, Target, Tensors | None], list[str]] = lambda *_: []

    @property
    def name(self) -> str:
        return self.signature.name


@lru_cache(maxsize=1)
def expectation(kernel: Kernel, case: Case, target: Target) -> Expectation:
    """A C target needs the outputs' shapes, just before the oracle needs their values."""
    return kernel.expect(case, target)
