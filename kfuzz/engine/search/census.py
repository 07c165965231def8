"""Which bins count in a run's total, and what keeps its cases out of the others."""

import time
from collections.abc import Callable, Mapping
from functools import cache, cached_property
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.results import Cause, Obstacle, Tally
from kfuzz.engine.search.cases import SearchSpace
from kfuzz.engine.search.coverage import EVENTS, Bin, Coverage
from kfuzz.engine.search.wanted_data import parted
from kfuzz.space.conditions import parse
from kfuzz.space.regions import MAX_FOOTPRINT, MAX_WORK
from kfuzz.space.space import Space

# Fewer than for a bin within the cap. Nearly every bin that gets this far is impossible, and so
# costs every try.
TRIES = 3
RULES_NAMED = 3


class Census:
    def __init__(self, search_space: SearchSpace, whole: Space) -> None:
        """`whole` has the target's limits, but neither the run's conditions nor its cap on work."""
        self.search_space, self.whole = search_space, whole
        self.conditions, _ = parted(whole, search_space.conditions)
        self.obstacle = cache(self._obstacle)
        # From the group of each bin, by its name, to the reason for each that is waived.
        self.waive: Callable[[Mapping[str, str]], dict[str, str]] = lambda groups: {}

    @property
    def coverage(self) -> Coverage:
        return self.search_space.coverage

    def fill(self, tally: Tally, in_full: bool, until: float) -> None:
        """Lists the bins that the tally's cases hit and, `in_full`, all the others."""
        hit = (each for each in self.coverage.measured if each.name in tally.hits)
        # An event may also happen by luck where no case can be aimed at it. If it counted then,
        # the total would differ from seed to seed.
        tally.bins = {b.name: b.group for b in hit if b.group != EVENTS or self.coverage.example(b)}
        tally.users_bins = dict(self.search_space.users_bins or {})
        if not in_full:
            return
        # The last bins are the likeliest to lie beyond the cap, so they come before time is up.
        for each in reversed(self.coverage.measured):
            if each.name in tally.bins:
                continue
            is_late = time.time() > until
            obstacle = Obstacle(Cause.UNSURE, each.group) if is_late else self.obstacle(each)
            if obstacle:
                tally.obstacles[each.name] = obstacle
            if obstacle is None or obstacle.counts:
                tally.bins[each.name] = each.group
        tally.waived = self.waive(tally.groups)

    @cached_property
    def _uncapped(self) -> Space:
        """Still within what any run may draw, so that `--where` can reach what is found here."""
        return self.whole.narrowed(f"work <= {MAX_WORK}", f"footprint <= {MAX_FOOTPRINT}")

    @cached_property
    def _without_conditions(self) -> Coverage:
        return Coverage(self.coverage.kernel, self._uncapped, TRIES)

    def _obstacle(self, wanted: Bin) -> Obstacle | None:
        if self.coverage.example(wanted):
            return None
        for part in filter(None, map(self.obstacle, wanted.parts)):
            if part.cause is Cause.LIMIT:
                return Obstacle(Cause.LIMIT, wanted.group, part.detail)
        space = self._uncapped.narrowed(wanted.aim)
        sample = self.coverage.kernel.strategy.sample
        starts = self.coverage.drawn[:TRIES]
        if found := sample(space.narrowed(*self.conditions), Random(0), TRIES, starts):
            if self.coverage.space.admits(found):
                return None
            return Obstacle(Cause.CAP, wanted.group, f"{found['work']:,}")
        if self.conditions and sample(space, Random(0), TRIES, self._starts(wanted)):
            return Obstacle(Cause.CONDITION, wanted.group)
        return Obstacle(Cause.LIMIT, wanted.group, self._rules_about(wanted, space))

    def _starts(self, wanted: Bin) -> list[Facts]:
        """A drawn case that is in the bin already spares the solver its work."""
        drawn = self._without_conditions.drawn
        return [each for each in drawn if wanted.aim.value(each)][:1] or drawn[:TRIES]

    def _rules_about(self, wanted: Bin, space: Space) -> str:
        """Those that name a knob to which the bin leaves no value, or else one of its facts."""
        emptied = {name for name, values in space.allowed.items() if not values}
        names = emptied or wanted.aim.names
        rules = (*space.limits.rules, *space.signature.rules)
        about = [rule.condition for rule in rules if parse(rule.condition).names & names]
        return "; ".join(about[:RULES_NAMED])
