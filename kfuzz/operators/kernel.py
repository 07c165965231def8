"""`Kernel`, the record of a declared operator, and the types of its fields.

Every command works from this record, so a new operator needs no engine code.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

from kfuzz.core.case import Case, CaseWithFacts, Tensors
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import Expectation
from kfuzz.core.target import Target
from kfuzz.space.conditions import parse
from kfuzz.space.parts import Parts, splits_of
from kfuzz.space.reading import facts_of, with_facts
from kfuzz.space.signature import Signature
from kfuzz.space.strategy import Strategy

Settings: TypeAlias = Mapping[str, Any]  # what a target says of how it computes
Oracle: TypeAlias = Callable[[CaseWithFacts, Settings], Expectation]
Notes: TypeAlias = Callable[[CaseWithFacts, Settings, Tensors | None], list[str]]
# A part of a case's batch: its name in words, its inputs, and the index of its share of `y`.
BatchPart: TypeAlias = tuple[str, Tensors, Any]
BatchParts: TypeAlias = Callable[[CaseWithFacts], Iterable[BatchPart]]
Conditions: TypeAlias = Sequence[str] | Mapping[str, str]  # a mapping gives each a name
Release: TypeAlias = tuple[int, ...]  # a framework's major and minor version

FRAMEWORK_NAMES = ("onnxruntime", "torch", "litert", "tflite-micro", "tosa", "jax")


@dataclass(frozen=True, kw_only=True)
class Bins:
    """What a run should cover of a kernel. A bin is a condition that some case should meet."""

    # Bins by group. A group may give its bins names, where their conditions are too long to read.
    groups: Mapping[str, Conditions] = field(default_factory=dict)
    # Each cross names some groups, and adds a bin for every combination of their bins.
    crosses: Sequence[Sequence[str]] = ()
    # Each event that the oracle reports, with the condition under which it is likely.
    events: Mapping[str, str] = field(default_factory=dict)
    # A sentence for each event, with which reports explain its bin.
    descriptions: Mapping[str, str] = field(default_factory=dict)
    # Further conditions in which triage may state a trigger, such as "any pad at all".
    relations: Sequence[str] = ()
    # Sizes that triage may increase, since other parameters may need a larger case to fail.
    growable: Sequence[str] = ()
    # Common uses of the kernel, each in words and as a condition. A finding says which of them
    # reach its bug.
    usages: Mapping[str, str] = field(default_factory=dict)
    # For bins that several kernels share: one that names a fact which this kernel and its target
    # lack is left out. Otherwise such a name is a mistake.
    shared: bool = False

    @property
    def named(self) -> dict[str, str]:
        """The condition of each bin that was given a name."""
        mappings = (each for each in self.groups.values() if isinstance(each, Mapping))
        return {name: text for each in mappings for name, text in each.items() if name != text}


@dataclass(frozen=True)
class Binding:
    """How a framework runs an operator."""

    # Python that computes the array `y` from the input arrays, each under its own name. Facts are
    # numbers, flags and words from a knob's own list, so a case file cannot add code here.
    # For JAX, the lines are the body of a function under `jax.jit`, whose arguments are the inputs.
    lines: Callable[[CaseWithFacts], list[str]]
    # The framework's limits, or a function from its installed release to them.
    supports: Conditions | Callable[[Release | None], Conditions] = ()
    options: Sequence[str] = ()  # the knobs that choose among this framework's code paths
    facts: Mapping[str, str] = field(default_factory=dict)  # for the kernel's `fill` to read
    extras: Sequence[str] | None = None  # the kernel's extras that it supports. By default, all


@dataclass(frozen=True, eq=False, kw_only=True)
class Kernel:
    """A declared operator. The docstring of `add_kernel` explains the fields."""

    signature: Signature
    summary: str
    oracle: Oracle
    strategy: Strategy
    bins: Bins
    limits: Limits
    settings: Mapping[str, Sequence[str | bool]]
    configure: Callable[[Settings], Limits]
    check_outputs: Callable[[Tensors], None]
    notes: Notes
    conventions: Mapping[str, Settings]
    frameworks: Mapping[str, Binding]
    batch_parts: BatchParts | None
    output_axes: Mapping[str, str]
    exact_recipe: str | None

    @property
    def name(self) -> str:
        return self.signature.name

    @cached_property
    def default_settings(self) -> dict[str, Any]:
        return {name: values[0] for name, values in self.settings.items()}

    def settings_of(self, target: Target) -> Settings:
        return {**self.default_settings, **target.arithmetic}

    def expect(self, case: Case, target: Target) -> Expectation:
        """Return the outputs that this target should give for this case, with their bounds."""
        expected = self.expect_under(with_facts(self.signature, case), self.settings_of(target))
        # Shrinking tries invalid values, such as a multiplier of 0. A crash on those is not a bug.
        if expected.unjudged and not target.takes_any_values:
            raise Refusal(expected.unjudged)
        return expected

    def expect_under(self, case: CaseWithFacts, settings: Settings) -> Expectation:
        """Return the oracle's expected outputs for a target with these settings.

        `settings["where"]` maps conditions to overrides, which apply to the cases that meet them.
        LiteRT uses it to allow another rounding on some code paths.
        """
        for text, more in settings.get("where", {}).items():
            if parse(text).holds(case.facts | {"kernel": self.name}):
                settings = {**settings, **more}
        return self.oracle(case, settings)


@lru_cache(maxsize=1)
def expectation(kernel: Kernel, case: Case, target: Target) -> Expectation:
    """Return the cached result of `kernel.expect`, which a target also reads for output shapes."""
    return kernel.expect(case, target)


@lru_cache(maxsize=1)
def parts_of(kernel: Kernel, case: Case, target: Target) -> Parts | None:
    """Return the parts of a case that is too large to check whole, or None for any other case."""
    signature, settings = kernel.signature, kernel.settings_of(target)
    facts = facts_of(signature, case)
    if not (splits := splits_of(signature, facts, settings)) or not signature.admits(facts):
        return None

    def outputs_of(part: CaseWithFacts) -> Tensors:
        outputs = kernel.expect_under(part, settings).outputs
        return {name: want.value for name, want in outputs.items()}

    return Parts(signature, with_facts(signature, case), splits, outputs_of)


def like_outputs(kernel: Kernel, case: Case, target: Target) -> Tensors:
    """Return arrays with the shapes and dtypes of a case's outputs. May raise Refusal."""
    if parts := parts_of(kernel, case, target):
        return parts.blank_outputs()
    return {name: want.value for name, want in expectation(kernel, case, target).outputs.items()}
