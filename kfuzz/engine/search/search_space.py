"""The cases that a run may generate for one kernel and target, small and large."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache, partial
from random import Random

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.search.coverage import REACH_TRIES, Coverage
from kfuzz.engine.search.forms import Forms
from kfuzz.engine.search.given import Given
from kfuzz.engine.search.large_cases import LargeCases
from kfuzz.engine.search.wanted_data import WantedData, parted
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import Condition
from kfuzz.space.regions import Region, within_size
from kfuzz.space.space import Space

AIM_TRIES = 3


@dataclass(frozen=True)
class SearchSpace:
    """The cases that a run may generate for one kernel and target."""

    kernel: Kernel
    valid: Region
    negative: tuple[Region, ...]  # each breaks one rule
    conditions: tuple[Condition, ...] = ()  # the user's
    wanted_data: WantedData | None = None  # generates data for the conditions on data
    users_bins: Mapping[str, str] | None = None
    has_neighbours: bool = False  # needed only if the target can keep state between calls
    given: tuple[Given, ...] = ()
    jit: bool = False  # whether each new form costs a compilation
    whole: Space | None = None  # without a size limit. If it is None, there are no large cases
    work_budget: int = 0  # the max work of a large case
    huge: tuple[Given, ...] = ()

    @property
    def single_cases(self) -> tuple[Given, ...]:
        """The cases that each are a unit of their own, and run whatever the budget."""
        return self.given + self.huge

    @cached_property
    def coverage(self) -> Coverage:
        # Narrow conditions make most bins unreachable, and each of those uses up every try.
        tries = 2 if self.conditions else REACH_TRIES
        return Coverage(self.kernel, self.valid.space, tries, self.users_bins)

    @cached_property
    def large(self) -> LargeCases | None:
        if self.whole is None or self.valid.space.breaks:
            return None
        on_knobs = parted(self.whole, self.conditions)[0]
        return LargeCases(
            self.coverage, self.valid, self.whole.narrowed(*on_knobs), self.work_budget
        )

    @cached_property
    def forms(self) -> Callable[[str], Forms]:
        """A function from a run's key to its forms, cached so that they are planned only once."""
        return lru_cache(maxsize=1)(partial(Forms, self.coverage, self.valid))

    def space_of(self, facts: Facts) -> Space:
        """Return the space in which to vary a generated case, whether it is small or large."""
        if self.large is None or self.valid.space.admits(facts):
            return self.valid.space
        return space_up_to(self.large.space, self.kernel, facts)

    def case_at(self, facts: Facts, seed: int) -> CaseWithFacts | None:
        """Generate data for these knobs, or return None if none meets the user's conditions."""
        if self.wanted_data:
            return self.wanted_data.case_at(facts, seed)
        return self.kernel.signature.case(facts, self.kernel.strategy.tensors(facts, seed))

    def try_case(self, facts: Facts, seed: int) -> CaseWithFacts | None:
        """Like `case_at`, but never give up with an error, however many calls have found none."""
        if self.wanted_data:
            return self.wanted_data.try_case(facts, seed)
        return self.case_at(facts, seed)

    @cached_property
    def data_example(self) -> CaseWithFacts | None:
        """A case that meets the conditions on the data, and is the same for every seed."""
        attempts = self.wanted_data.example_attempts(self.valid) if self.wanted_data else ()
        return next(filter(None, attempts), None)

    def moved_into(self, region: Region, start: Facts, rng: Random, tries: int) -> Facts:
        """Return knobs that meet the region's conditions, as close to `start` as possible."""
        starts = [start] * min(tries, AIM_TRIES)
        return self.kernel.strategy.sample(region.space, rng, tries, starts) or region.example


def space_up_to(whole: Space, kernel: Kernel, facts: Facts) -> Space:
    """Return the space in which to vary a case that is larger than a run's small ones."""
    small = kernel.strategy.most_work
    return within_size(
        whole.including(facts), max(2 * facts["work"], small), 2 * max(facts["footprint"], small)
    )
