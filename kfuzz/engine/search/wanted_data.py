"""Generates data that meets conditions on it, such as `negative_tie` or `max(x) < 0`.

The solver changes only knobs. So tensor values are edited to meet a condition, and are redrawn
until an event occurs.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.errors import Refusal, UsageError
from kfuzz.core.target import Target
from kfuzz.operators.kernel import Kernel, expectation
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.input_values import edited, with_values
from kfuzz.space.regions import Region, region
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.truth import meeting

FILLS = 3  # data draws per set of knobs
MAX_MISSES = 400  # consecutive sets of knobs, before the conditions count as unreachable
# A run spends this many sets of knobs, or this much work, on each event that it cannot reach.
EXAMPLE_ATTEMPTS, EXAMPLE_WORK = 300, 2**24


def parted(
    space: Space, conditions: Sequence[Condition]
) -> tuple[list[Condition], list[Condition]]:
    """Split conditions into those on knobs and facts, and those on the data."""
    parts = [part for condition in conditions for part in condition.conjuncts]
    on_data = [part for part in parts if not space.can_evaluate(part)]
    return [part for part in parts if part not in on_data], on_data


def likely_where(kernel: Kernel, space: Space, on_data: Sequence[Condition]) -> list[Condition]:
    """Return, for each event in the conditions, a condition on knobs that makes it likely."""
    events = kernel.bins.events
    named = (condition for condition in on_data if condition.names <= events.keys())
    # Of `a or b`, either will do. `not a` needs no aim.
    wanted = (
        min(condition.names)
        for condition in named
        if not condition.value(dict.fromkeys(condition.names, False))
    )
    aims = (parse(events[event]) for event in wanted)
    return [aim for aim in aims if space.can_evaluate(aim)]


def region_under(
    kernel: Kernel, space: Space, conditions: Sequence[Condition], work_budget: int | None = None
) -> Region | None:
    """Return the region to draw from under a run's conditions, some of which may be on the data."""
    on_knobs, on_data = parted(space, conditions)
    aims = likely_where(kernel, space, on_data)
    if aims and (aimed := region(space, kernel.strategy, [*on_knobs, *aims], work_budget)):
        return aimed
    return region(space, kernel.strategy, on_knobs, work_budget)


def with_edits(
    signature: Signature, case: CaseWithFacts, on_data: Sequence[Condition], rng: Random
) -> CaseWithFacts:
    """Return the case with its values edited to meet the conditions on single inputs."""
    inputs = dict(case.inputs)

    def valid(name: str, array: Array) -> Array:
        domain = signature.domains.get(name)
        return domain.repair(array, case.facts) if domain else array

    def holds(condition: Condition, name: str, array: Array) -> bool:
        return condition.holds(with_values(case.facts, inputs | {name: valid(name, array)}))

    for condition in on_data:
        for name in sorted(condition.names & inputs.keys()):
            named = (case.facts[n] for n in sorted(condition.names & case.facts.keys()))
            numbers = [*condition.numbers, *(n for n in named if isinstance(n, int | float))]
            if "abs(" in condition.text and rng.random() < 0.5:  # either sign will do
                numbers = [-number for number in numbers]
            array = edited(inputs[name], numbers, partial(holds, condition, name), rng)
            if array is not inputs[name]:
                inputs[name] = valid(name, array)
    return CaseWithFacts(case.kernel, case.params, inputs, case.facts)


@dataclass
class WantedData:
    """Generates cases that meet a run's conditions on the data. It is falsy if there are none."""

    kernel: Kernel
    target: Target
    conditions: Sequence[Condition]
    misses: int = 0

    def __bool__(self) -> bool:
        return bool(self.conditions)

    def try_case(self, facts: Facts, seed: int) -> CaseWithFacts | None:
        """Return a case with these knobs, or None if no data is found to meet the conditions."""
        rng, kernel = Random(seed), self.kernel
        for _ in range(FILLS):
            drawn = kernel.signature.case(
                facts, kernel.strategy.tensors(facts, rng.getrandbits(32))
            )
            case = with_edits(kernel.signature, drawn, self.conditions, rng)
            with suppress(Refusal):
                events = expectation(kernel, case, self.target).events
                if meeting(self.conditions, [with_values(facts | events, case.inputs)])[0]:
                    return case
        return None

    def case_at(self, facts: Facts, seed: int) -> CaseWithFacts | None:
        """Like `try_case`, but raise UsageError after MAX_MISSES misses in a row."""
        case = self.try_case(facts, seed)
        self.misses = 0 if case else self.misses + 1
        if self.misses == MAX_MISSES:
            raise self.not_found()
        return case

    def example_attempts(self, valid: Region) -> Iterator[CaseWithFacts | None]:
        """Try for a case in the region, and yield the result of each attempt.

        The attempts depend on no run's seed. So if one succeeds when a report is made, it also
        succeeds in the run that the report suggests.
        """
        rng, facts, work = Random(0), valid.example, 0
        for _ in range(EXAMPLE_ATTEMPTS):
            yield self.try_case(facts, rng.getrandbits(32))
            work += facts["work"]
            if work > EXAMPLE_WORK:
                return
            facts = self.kernel.strategy.sample(valid.space, rng, 1) or valid.example

    def not_found(self) -> UsageError:
        return UsageError(
            f"found no data of {self.kernel.name} on {self.target.name} that satisfies "
            f"{all_of(*self.conditions).text!r}, in {FILLS * MAX_MISSES:,} tries"
        )


def wanted_data(
    kernel: Kernel, target: Target, space: Space, conditions: Sequence[Condition]
) -> WantedData:
    return WantedData(kernel, target, parted(space, conditions)[1])
