"""The state that the shrink passes share: the smallest failing trial, and the ways to change it."""

import math
from collections.abc import Hashable, Iterator, Sequence
from random import Random
from typing import Any

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.diagnose.study import Study, with_call
from kfuzz.engine.diagnose.trials import CHEAP, Calls, Trial, knobs_key
from kfuzz.space.conditions import Condition
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.solver import solve

# A non-default parameter weighs as much as this many elements, so a case may grow a little in order
# to drop one.
FEATURE_WEIGHT = 12
# How many sets of data smaller knobs are tried on: more when the first trial is expensive.
MIN_FILLS, MAX_FILLS = 7, 28
LARGE_FILLS = 2  # for a large case that fails on any data


class Shrinker:
    def __init__(self, study: Study, best: Trial, needs: Sequence[Condition] = ()) -> None:
        """Start from the failing trial `best`. Every variant's knobs must meet `needs`."""
        self.study, self.variants, self.best = study, study.variants, best
        self.needs, self.space = needs, study.space.narrowed(*needs)
        self.signature = self.space.signature
        knobs = [knob for knob in self.space.knobs.values() if not knob.is_recipe]
        self.axes = [knob for knob in knobs if knob.name in self.signature.axes]
        self.parameters = [knob for knob in knobs if knob.name not in self.signature.axes]
        self.knobs = self.axes + self.parameters
        self.place = -1  # which of several calls is being shrunk
        self.together = False  # whether knobs that are equal across the calls change together
        self.kept: Sequence[str] = ()  # the inputs whose values the failure needs
        self.max_cost = math.inf  # more expensive moves are skipped
        self._passed: set[Hashable] = set()

    @property
    def case(self) -> CaseWithFacts:
        return self.best.calls[self.place]

    @property
    def facts(self) -> Facts:
        return self.case.facts

    def focus(self, place: int, together: bool = False) -> None:
        """Choose which of several calls the passes shrink."""
        if len(self.best.calls) > 1:
            self._passed.clear()
        self.place, self.together = place, together

    def look_at_data(self) -> None:
        """Learn which input values the failure needs. A change that passed before may now fail."""
        self.kept = self.study.needed_inputs(self.best.calls, self.place)
        if self.kept:
            self._passed.clear()

    def floor(self, knob: Knob) -> Any:
        """Return the value toward which a knob shrinks."""
        values, default = self.space.allowed[knob.name], knob.default_at(self.facts)
        return default if default in values else values[0]

    def raised(self, knobs: Sequence[Knob]) -> list[Knob]:
        """Return the knobs that can still shrink."""
        return [knob for knob in knobs if self.facts[knob.name] != self.floor(knob)]

    def move(self, changes: Facts) -> bool:
        """Try the case with these knobs changed, and keep it if it is smaller and still fails."""
        old = self.facts
        if all(old[name] == value for name, value in changes.items()):
            return False
        if any(value not in self.space.allowed[name] for name, value in changes.items()):
            return False
        point = self.variants.with_gates_opened(old, old | changes)
        # Other knobs may have to change too: a smaller image may no longer hold the kernel. The
        # seed is fixed so that the same move gives the same point, which is then run only once.
        facts = solve(self.space, point, Random(0), keep=changes)
        return facts is not None and self.move_to(facts)

    def move_to(self, facts: Facts) -> bool:
        key, cost = knobs_key(self.signature, facts), self.study.log.cost([facts])
        if key in self._passed or cost > self.max_cost or not self.is_lighter(facts):
            return False
        spare = self.study.log.spare_runs([facts], self.study.isolated or len(self.best.calls) > 1)
        tries = self._tries(facts)
        is_large = not self.kept and 2 * self.study.log.steps_of([facts]) > CHEAP
        count = LARGE_FILLS if is_large else min(max(spare, MIN_FILLS), MAX_FILLS)
        failing = self.study.first_failing(tries, count)
        if failing is None:
            self._passed.add(key)
        self.best = failing or self.best
        return failing is not None

    def attempt(self, case: CaseWithFacts) -> bool:
        """Try one variant as it is. Its data is unusual, so it is not evidence for the trigger."""
        return self.attempt_calls(self._calls_with(case))

    def attempt_calls(self, calls: Calls) -> bool:
        study, was_sequence = self.study, len(self.best.calls) > 1
        trial = study.log.run(calls, study.symptom.breaks, study.isolated or was_sequence)
        self.best = trial if self.study.fails(trial) else self.best
        return self.best is trial

    def is_refused(self, case: CaseWithFacts) -> bool:
        return self.study.run(self._calls_with(case)).verdict.refused is not None

    def is_lighter(self, facts: Facts) -> bool:
        return self.weight(facts) < self.weight(self.facts)

    def weight(self, facts: Facts) -> tuple[int, ...]:
        """Return a sort key that orders all cases with no ties, so that there is one smallest.

        Non-default flags and options count first. If they could be traded against elements, a case
        might keep one only because it drops an input, and the result would depend on the start.
        """
        counted = (knob for knob in self.parameters if self._is_feature(knob))
        features = [knob for knob in counted if facts[knob.name] != knob.default]
        numbers = [knob for knob in features if knob.is_quantity]
        size = self.signature.elements(facts)
        size += sum(FEATURE_WEIGHT + _rank(knob, facts) // 2 for knob in numbers)
        ranks = [_rank(knob, facts) for knob in self.knobs]
        long_axes = sum(facts[knob.name] > 1 for knob in self.axes)
        return (len(features) - len(numbers), size, long_axes, sum(ranks), *ranks)

    def _is_feature(self, knob: Knob) -> bool:
        """Return whether a non-default value of this knob counts against a case when shrinking.

        A knob that comes with a dtype does not count, or no case could shrink to that dtype.
        """
        is_extra = not knob.is_quantity and knob.name in self.signature.knobs_of_extras
        return knob.when is None or knob.role is Role.ITEM or is_extra

    def _tries(self, facts: Facts) -> Iterator[Calls]:
        tries = map(self._calls_with, self._fills(facts))
        yield (first := next(tries))
        if len(first) > 1:  # a stale parameter that is nearly right shows only on extreme values
            yield from (with_call(first, -1, c) for c in self.variants.at_extremes(first[-1]))
        yield from tries

    def _fills(self, facts: Facts) -> Iterator[CaseWithFacts]:
        """Yield data for smaller knobs: slices of the old data, and new data, likeliest first."""
        variants, old = self.variants, self.case
        spare = {knob.name: old.facts[knob.name] - facts[knob.name] for knob in self.axes}
        spare = {name: count for name, count in spare.items() if count > 0}
        needs_all = len(self.kept) == len(old.inputs)
        yield variants.refitted(old, facts)
        if spare:
            yield variants.refitted(old, facts, spare)
        if needs_all:  # random fills seldom give matching values, as a tie needs
            ones = {n: np.ones_like(array) for n, array in variants.refilled(facts).inputs.items()}
            yield self.signature.case(facts, ones)
        while True:
            for recipe in ("plain", "same", "any"):
                yield variants.refilled_around(old, () if needs_all else self.kept, facts, recipe)
                if spare and self.kept:
                    starts = {name: variants.rng.randint(0, count) for name, count in spare.items()}
                    yield variants.refitted(old, facts, starts)

    def _calls_with(self, variant: CaseWithFacts) -> Calls:
        calls = self.best.calls
        if self.together:
            calls = tuple(self._with_same_changes(call, variant) for call in calls)
        return with_call(calls, self.place, variant)

    def _with_same_changes(self, call: CaseWithFacts, variant: CaseWithFacts) -> CaseWithFacts:
        old, new = self.facts, variant.facts
        names = (knob.name for knob in self.knobs)
        moved = {name: new[name] for name in names if call.facts[name] == old[name] != new[name]}
        facts = solve(self.space, call.facts | moved, Random(0)) if moved else None
        return self.variants.refitted(call, facts, tiled=True) if facts else call


def position(knob: Knob, value: Any) -> int:
    """Return a value's index among a knob's values. An unlisted float from a file comes last."""
    return knob.values.index(value) if value in knob.values else len(knob.values)


def _rank(knob: Knob, facts: Facts) -> int:
    value, default = facts[knob.name], knob.default_at(facts)
    if value == default:
        return 0
    if not isinstance(knob.values, range):
        return position(knob, value) + 1
    if knob.codes:
        return 1 + (knob.codes.index(value) if value in knob.codes else len(knob.codes))
    distance = 2 * int(abs(value - default))
    return distance + 1 if value < default else distance  # so that 1 comes before -1
