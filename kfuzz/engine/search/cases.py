"""Chooses the cases of one unit of work: some drawn by Hypothesis, the rest aimed at holes."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from random import Random

from hypothesis import HealthCheck, given, settings

from kfuzz.core.case import CaseWithFacts
from kfuzz.engine.search.coverage import REACH_TRIES, Coverage
from kfuzz.operators.kernel import Kernel
from kfuzz.space.where import Region
from kfuzz.strategies.plans import TRIES, Plan, plans

# Hypothesis takes about as long to draw a case as the rest of its trial. So it draws one case in
# this many, and the same strategy draws the others from a seeded generator.
HYPOTHESIS_EVERY = 8
CHOICE_BYTES = 1024
NEGATIVE_SHARE = 0.5
AIMS_A_UNIT = 80


@dataclass(frozen=True)
class SearchSpace:
    """Where a run searches, for one kernel and target."""

    kernel: Kernel
    valid: Region
    negative: tuple[Region, ...]  # each breaks one rule
    conditions: tuple[str, ...] = ()  # the user's

    @cached_property
    def coverage(self) -> Coverage:
        # Narrow conditions rule out most bins, and each of those costs every try.
        return Coverage(self.kernel, self.valid.space, 2 if self.conditions else REACH_TRIES)

    @cached_property
    def hypothesis_plan(self) -> Callable[[bytes], Plan | None]:
        drawn: list[Plan] = []

        @settings(database=None, deadline=None, suppress_health_check=list(HealthCheck))
        @given(plans(self.valid, self.kernel.strategy))
        def record(plan: Plan) -> None:
            drawn.append(plan)

        # Unlike calling the test, this leaves seeds, budgets and the spread of cases to us.
        fuzz_one_input = record.hypothesis.fuzz_one_input  # type: ignore[attr-defined]

        def decode(choices: bytes) -> Plan | None:
            fuzz_one_input(choices)
            return drawn.pop() if drawn else None

        return decode


def search(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str]
) -> Iterator[tuple[CaseWithFacts, Region]]:
    """Cases without end. The caller keeps `hits` up to date with the bins that they fell in."""
    kernel, rng = search_space.kernel, Random(f"{run_key} {unit}")
    holes = _holes(search_space, run_key, unit, hits)
    for index in count():
        region, plan = search_space.valid, None
        # The user's conditions may leave nothing but negative cases.
        if search_space.negative and (region.space.breaks or rng.random() < NEGATIVE_SHARE):
            region = rng.choice(search_space.negative)
        elif index % HYPOTHESIS_EVERY == 0:
            plan = search_space.hypothesis_plan(rng.randbytes(CHOICE_BYTES))
        elif index % 2 and (hole := next(holes, None)):
            plan = _draw(kernel, hole, rng, tries=3)
        plan = plan or _draw(kernel, region, rng, TRIES)
        case = kernel.signature.case(plan.facts, kernel.strategy.tensors(*plan))
        yield CaseWithFacts(case, plan.facts), region


def _draw(kernel: Kernel, region: Region, rng: Random, tries: int) -> Plan:
    facts = kernel.strategy.sample(region.space, rng, tries)
    return Plan(facts or region.witness, rng.getrandbits(32))


def _holes(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str]
) -> Iterator[Region]:
    """Where to draw for the bins that fall to this unit, and that it has not hit yet.

    Units share no feedback, so that workers and shards change no result. They share one order of
    the bins instead, and each takes the next stretch of it.
    """
    bins = list(search_space.coverage.bins)
    Random(run_key).shuffle(bins)
    start = unit * AIMS_A_UNIT % max(len(bins), 1)
    for each in (bins[start:] + bins[:start])[:AIMS_A_UNIT]:
        if not hits[each.name] and (region := search_space.coverage.region(each)):
            yield region
