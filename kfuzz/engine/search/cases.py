"""Chooses the cases of one unit of work.

Every case starts from one that Hypothesis drew. Each draw is run as it is, and is then moved into a
coverage bin by the solver, and run again. A draw costs as much as a small case's whole trial, so
this also halves the cost of drawing.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from random import Random
from typing import NamedTuple

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.search.coverage import CHEAP_WORK, REACH_TRIES, SLACK, Coverage
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import Condition
from kfuzz.space.regions import Region
from kfuzz.space.space import Space

NEGATIVE_SHARE = 0.5
AIMS_A_UNIT = 80
SOLVER_TRIES = 20
AIM_TRIES = 3


class CaseSource(StrEnum):
    """Where a case came from. run.json counts the cases by these."""

    HYPOTHESIS = "hypothesis"  # its parameters are as Hypothesis drew them
    ADJUSTED = "adjusted"  # the draw broke a limit, and the solver moved it inside
    AIMED = "aimed"  # the solver moved a draw into a coverage bin
    NEGATIVE = "negative"  # it breaks one rule on purpose


class ChosenCase(NamedTuple):
    case: CaseWithFacts
    space: Space  # that it lies in, which says what rule it breaks
    source: CaseSource


@dataclass(frozen=True)
class SearchSpace:
    """Where a run searches, for one kernel and target."""

    kernel: Kernel
    valid: Region
    negative: tuple[Region, ...]  # each breaks one rule
    conditions: tuple[Condition, ...] = ()  # the user's

    @cached_property
    def coverage(self) -> Coverage:
        # Narrow conditions rule out most bins, and each of those costs every try.
        return Coverage(self.kernel, self.valid.space, 2 if self.conditions else REACH_TRIES)

    def moved_into(self, region: Region, start: Facts, rng: Random, tries: int) -> Facts:
        """A point of the region, as near to `start` as the solver finds one."""
        starts = [start] * min(tries, AIM_TRIES)
        return self.kernel.strategy.sample(region.space, rng, tries, starts) or region.example


def search(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str]
) -> Iterator[ChosenCase]:
    """Cases without end. The caller keeps `hits` up to date with the bins that they fell in."""
    kernel, rng = search_space.kernel, Random(f"{run_key} {unit}")
    valid = _valid_points(search_space, _aims(search_space, run_key, unit, hits, rng), rng)
    # The user's conditions may leave nothing but negative cases.
    has_valid = search_space.valid.space.breaks is None
    while True:
        if search_space.negative and (not has_valid or rng.random() < NEGATIVE_SHARE):
            region, source = rng.choice(search_space.negative), CaseSource.NEGATIVE
            facts = kernel.strategy.sample(region.space, rng, SOLVER_TRIES) or region.example
        else:
            region = search_space.valid
            facts, source = next(valid)
        tensors = kernel.strategy.tensors(facts, rng.getrandbits(32))
        yield ChosenCase(kernel.signature.case(facts, tensors), region.space, source)


def _valid_points(
    search_space: SearchSpace, aims: Iterator[Region | None], rng: Random
) -> Iterator[tuple[Facts, CaseSource]]:
    valid = search_space.valid
    for point in search_space.kernel.strategy.draws(valid.space, rng):
        facts = valid.space.facts(point)
        if valid.space.admits(facts):
            yield facts, CaseSource.HYPOTHESIS
        else:
            facts = search_space.moved_into(valid, point, rng, SOLVER_TRIES)
            yield facts, CaseSource.ADJUSTED
        if aim := next(aims):
            yield search_space.moved_into(aim, facts, rng, AIM_TRIES), CaseSource.AIMED


def _aims(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str], rng: Random
) -> Iterator[Region | None]:
    """First the bins that fall to this unit and that it has not hit yet, and then any cheap ones.

    Units share no feedback, so that workers and shards change no result. They share one order of
    the bins instead, and each takes the next stretch of it.
    """
    coverage = search_space.coverage
    bins = list(coverage.bins)
    Random(run_key).shuffle(bins)
    start = unit * AIMS_A_UNIT % max(len(bins), 1)
    for each in (bins[start:] + bins[:start])[:AIMS_A_UNIT]:
        if not hits[each.name] and (region := coverage.region(each)):
            yield region
    while True:
        region = coverage.region(rng.choice(bins)) if bins else None
        yield region if region and region.example["work"] * SLACK <= CHEAP_WORK else None
