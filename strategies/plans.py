"""Puts Hypothesis behind a kernel's `Strategy`."""

from functools import cache
from random import Random
from typing import NamedTuple

from hypothesis import strategies as st

from kfuzz.core.case import Case, Facts
from kfuzz.space.draw import Strategy
from kfuzz.space.where import Region

TRIES = 20


class Plan(NamedTuple):
    """A case before its tensors are made. Hypothesis holds too few choices for the tensors."""

    facts: Facts
    seed: int


@cache
def _below(n: int) -> st.SearchStrategy[int]:
    return st.integers(0, n - 1)


def plans(region: Region, strategy: Strategy) -> st.SearchStrategy[Plan]:
    @st.composite
    def plan(draw: st.DrawFn) -> Plan:
        seed = draw(_below(2**32))
        facts = strategy.sample(region.space, Random(seed), TRIES, lambda n: draw(_below(n)))
        return Plan(facts or region.witness, seed)

    return plan()


def cases(region: Region, strategy: Strategy) -> st.SearchStrategy[Case]:
    def build(plan: Plan) -> Case:
        return region.space.signature.case(plan.facts, strategy.tensors(*plan))

    return plans(region, strategy).map(build)
