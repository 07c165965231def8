"""Decides which bins count toward a run's coverage, and why the others are unreachable."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import cache, cached_property
from itertools import islice
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.results import Cause, Obstacle, Tally
from kfuzz.engine.search.coverage import EVENTS, Bin, Coverage
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.engine.search.wanted_data import (
    WantedData,
    likely_where,
    parted,
    region_under,
    wanted_data,
)
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.regions import any_size
from kfuzz.space.space import Space

# Fewer tries than for a bin within the size limit. Nearly every bin that gets this far is
# impossible, and so uses up every try.
TRIES = 3
RULES_NAMED = 3
# A run's conditions are taken to exclude an event if they make it this many times harder to find.
RARER_UNDER_CONDITIONS = 40


class BinReachability:
    def __init__(self, search_space: SearchSpace, whole: Space) -> None:
        """`whole` has the target's limits, but not the run's conditions or its size limit."""
        self.search_space, self.whole = search_space, whole
        on_knobs, on_data = parted(whole, search_space.conditions)
        # Under `--where EVENT`, a run draws only the knobs for which that event is likely.
        aims = likely_where(search_space.kernel, whole, on_data)
        is_aimed = all(aim.holds(search_space.valid.example) for aim in aims)
        self.conditions = [*on_knobs, *(aims if is_aimed else ())]
        self.obstacle = cache(self._obstacle)
        # Maps {bin name: group} to {bin name: reason} for the bins that are waived.
        self.waive: Callable[[Mapping[str, str]], dict[str, str]] = lambda groups: {}

    @property
    def coverage(self) -> Coverage:
        return self.search_space.coverage

    def fill(self, tally: Tally, in_full: bool, until: float) -> None:
        """Add the bins that were hit to the tally. With `in_full`, also classify all the others."""
        hit = (bin_ for bin_ in self.coverage.measured if bin_.name in tally.hits)
        # An event may happen by luck even if no case can be aimed at it. Counting it then would
        # make the total differ from seed to seed.
        tally.bins = {b.name: b.group for b in hit if b.group != EVENTS or self.coverage.example(b)}
        tally.users_bins = dict(self.search_space.users_bins or {})
        if not in_full:
            return
        # The last bins are the most likely to exceed the size limit, so classify them before time
        # runs out. Events are the most expensive, so they come after all the others.
        last_first = self.coverage.measured[::-1]
        for bin_ in sorted(last_first, key=lambda b: b.group == EVENTS):
            if bin_.name in tally.bins:
                continue
            is_late = time.time() > until
            obstacle = Obstacle(Cause.UNSURE, bin_.group) if is_late else self.obstacle(bin_)
            if bin_.group == EVENTS and not is_late:
                obstacle = self._event_obstacle(bin_, obstacle, until)
            if obstacle:
                tally.obstacles[bin_.name] = obstacle
            if obstacle is None or obstacle.counts:
                tally.bins[bin_.name] = bin_.group
        tally.waived = self.waive(tally.groups)

    def _event_obstacle(self, event: Bin, of_aim: Obstacle | None, until: float) -> Obstacle | None:
        """Check that a run with `--where EVENT` would find data, since reports suggest that run.

        `of_aim` is the obstacle, if any, to the knob values under which the event is likely.
        """
        data = self.search_space.wanted_data
        if data is None or (of_aim and of_aim.cause is Cause.LIMIT):
            return of_aim
        own = self.search_space.conditions
        is_excluded = of_aim is not None and of_aim.cause is Cause.CONDITION
        alone = self._attempts_needed(data, [event.condition], None, until)
        if alone and (is_excluded or not own):
            return of_aim
        limit = alone and alone * RARER_UNDER_CONDITIONS
        both = [*own, event.condition]
        has_valid_cases = self.search_space.valid.space.breaks is None
        if (
            own
            and has_valid_cases
            and not is_excluded
            and self._attempts_needed(data, both, limit, until)
        ):
            return of_aim
        if time.time() > until:
            return Obstacle(Cause.UNSURE, EVENTS)
        if alone:
            return Obstacle(Cause.CONDITION, EVENTS)
        # A bin that the run's conditions exclude stays out of the total.
        return Obstacle(Cause.LIMIT if is_excluded else Cause.NO_DATA, EVENTS)

    def _attempts_needed(
        self, data: WantedData, conditions: Sequence[Condition], limit: int | None, until: float
    ) -> int | None:
        """Return how many attempts it takes to meet the conditions, or None if none succeeds."""
        valid = region_under(data.kernel, self.whole, conditions)
        wanted = wanted_data(data.kernel, data.target, self.whole, conditions)
        attempts = islice(wanted.example_attempts(valid) if valid else (), limit)
        for number, case in enumerate(attempts, 1):
            if case:
                return number
            if time.time() > until:
                break
        return None

    @cached_property
    def _without_size_limit(self) -> Space:
        """The space without this run's size limit, but within the one that `--where` can reach."""
        return any_size(self.whole)

    @cached_property
    def _without_conditions(self) -> Coverage:
        return Coverage(self.coverage.kernel, self._without_size_limit, TRIES)

    def _obstacle(self, wanted: Bin) -> Obstacle | None:
        large = self.search_space.large
        if large and large.aims_at(wanted):
            obstacle = large.obstacle(wanted)
            if obstacle is None or obstacle.cause is Cause.CAP:
                return obstacle
            return self._condition_or_limit(wanted)
        if self.coverage.example(wanted):
            return None
        for part in filter(None, map(self.obstacle, wanted.parts)):
            if part.cause is Cause.LIMIT:
                return Obstacle(Cause.LIMIT, wanted.group, part.detail)
        space = self._without_size_limit.narrowed(wanted.aim)
        sample = self.coverage.kernel.strategy.sample
        starts = self.coverage.drawn[:TRIES]
        if found := sample(space.narrowed(*self.conditions), Random(0), TRIES, starts):
            if self.coverage.space.admits(found):
                return None
            return Obstacle(Cause.CAP, wanted.group, f"{found['work']:,}")
        return self._condition_or_limit(wanted)

    def _condition_or_limit(self, wanted: Bin) -> Obstacle:
        space, sample = (
            self._without_size_limit.narrowed(wanted.aim),
            self.coverage.kernel.strategy.sample,
        )
        if self.conditions and sample(space, Random(0), TRIES, self._starts(wanted)):
            return Obstacle(Cause.CONDITION, wanted.group)
        return Obstacle(Cause.LIMIT, wanted.group, self._rules_about(wanted, space))

    def _starts(self, wanted: Bin) -> list[Facts]:
        """Return starting points for the solver, preferring a drawn case that is in the bin."""
        drawn = self._without_conditions.drawn
        return [facts for facts in drawn if wanted.aim.value(facts)][:1] or drawn[:TRIES]

    def _rules_about(self, wanted: Bin, space: Space) -> str:
        """Return the rules that probably exclude a bin, as text.

        These mention a knob for which the bin leaves no value, or failing that, any of its facts.
        """
        emptied = {name for name, values in space.allowed.items() if not values}
        names = emptied or wanted.aim.names
        rules = (*space.limits.rules, *space.signature.rules)
        about = [rule.condition for rule in rules if parse(rule.condition).names & names]
        return "; ".join(about[:RULES_NAMED])
