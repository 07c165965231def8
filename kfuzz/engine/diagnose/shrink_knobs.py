"""Moves a failing case's knobs toward their defaults, for as long as it still fails."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations
from random import Random
from typing import Any

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.comparison import Verdict
from kfuzz.engine.diagnose.candidates import transposed
from kfuzz.engine.diagnose.shrink_values import ValueShrinker
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.space.conditions import Condition
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.solver import solve

# A parameter off its default weighs as much as this many elements, so a case may grow a little to
# be rid of one.
FEATURE_WEIGHT = 12
REFILLS = ("plain", "same", "any")
RARE_REFILLS = 3
SOLVES = 8  # for points far from the case
LEAPS = 10  # of those that are tried
MANY_ELEMENTS = 48
MOST_SCANNED = 128  # of an axis's lengths, in search of the least that the rules allow


class Shrinker:
    def __init__(
        self, trials: Trials, case: CaseWithFacts, verdict: Verdict, needs: Sequence[Condition]
    ) -> None:
        self.trials, self.needs, self.space = trials, needs, trials.space.narrowed(*needs)
        self.best, self.verdict = case, verdict
        knobs = [knob for knob in self.space.knobs.values() if knob.role is not Role.RECIPE]
        lengths = trials.signature.axes
        self.axes = [knob for knob in knobs if knob.name in lengths]
        self.others = [knob for knob in knobs if knob.name not in lengths]
        self.knobs = self.axes + self.others
        self.refills = False  # whether a move that passes is tried on new data too
        self.kept: Sequence[str] = ()  # the inputs that a refill leaves as they are
        self.has_least_knobs = False
        self.tried: set[tuple[Any, ...]] = set()

    def run(self) -> None:
        if self.needs:
            self.has_least_knobs = True
            self.refills, self.kept = True, self.trials.needed_inputs(self.best)
            before = self.best
            while self._leap():
                self._shrink_knobs()
            if self.best is before:
                return
        else:
            self._shrink_knobs()
            # What is left may be held up by the data alone: another tie in another place would do.
            self.refills, self.kept = True, self.trials.needed_inputs(self.best)
            if self.kept:
                self._jump_to_smallest()
            self._shrink_knobs()
            self.has_least_knobs = True
        self.refills = False
        while True:
            ValueShrinker(self.trials, self.best, self._try).run(self.kept)
            before = self.best
            self._shrink_knobs()
            if self.best is before:
                return

    def _jump_to_smallest(self) -> None:
        """Data that is rare among large cases may be common among the smallest, or the reverse.

        So those are tried first, since no path of small steps need lead there.
        """
        geometry = self.space.sources["work"] | self.space.sources["footprint"]
        sizes = {k.name: self._floor(k) for k in self.knobs if k.name in geometry and k.is_quantity}
        others = [k for k in self.others if k.name not in geometry and k.is_quantity]
        nearly_off = {k.name: k.default + 1 for k in others if self.best.facts[k.name] > k.default}
        for changes in (sizes | nearly_off, sizes):
            facts = solve(self.space, self.best.facts | changes, self.trials.rng)
            is_less = facts and self._weight(facts) < self._weight(self.best.facts)
            if facts and is_less and any(self._try_at(facts) for _ in range(2)):
                return

    def _leap(self) -> bool:
        """Tries the least points that meet the needs, however far they lie from this one."""
        old = self.best.facts
        admitted = (facts for facts in self._far_points() if facts and self.space.admits(facts))
        weighed = {self._weight(facts): facts for facts in admitted}
        lighter = sorted(weight for weight in weighed if weight < self._weight(old))
        recipes = {name: old[name] for name in self.space.recipes}
        return any(self._try_at(weighed[weight] | recipes) for weight in lighter[:LEAPS])

    def _far_points(self) -> Iterator[Facts | None]:
        space, rng, old = self.space, Random(0), self.best.facts
        yield from (solve(space, {}, rng) for _ in range(SOLVES))
        # The solver seldom gets from the plainest formats to these, as several move at once.
        if formats := {
            n: old[n] for n in space.signature.knobs_of_extras if isinstance(old[n], str)
        }:
            yield from (solve(space, formats, rng) for _ in range(SOLVES // 2))
        if all(transposed(name) in space.knobs for name in space.knobs):
            yield space.facts({name: old[transposed(name)] for name in space.knobs})
        for knob in self.knobs:
            lowered = {knob.name: self._floor(knob)}
            if old[knob.name] == self._floor(knob) or not knob.is_quantity:
                continue
            # Another knob takes this one's place: one that the solver picks, or any.
            yield from (solve(space, old | lowered, rng, keep=lowered) for _ in range(SOLVES // 2))
            for other in self.knobs:
                if other.is_quantity and other is not knob:
                    moved = old[other.name] + old[knob.name] - self._floor(knob)
                    yield space.facts(old | lowered | {other.name: moved})

    def _shrink_knobs(self) -> None:
        self.tried.clear()
        while True:
            before = self.best
            for knob in self.axes:
                self._move({knob.name: self._floor(knob)})
            for knob in self.others:
                self._move({knob.name: self._floor(knob)})
            for knob in self.knobs:
                self._lower(knob)
            if self.best is not before:
                continue
            if not (self._drop_an_axis() or self._lower_pairs() or self._merge_axes()):
                return

    def _floor(self, knob: Knob) -> Any:
        values, default = self.space.allowed[knob.name], knob.default_at(self.best.facts)
        return default if default in values else values[0]

    def _lower(self, knob: Knob) -> None:
        while any(self._cut(knob, value) for value in self._lower_values(knob)):
            pass

    def _lower_values(self, knob: Knob) -> Iterator[Any]:
        value, floor = self.best.facts[knob.name], self._floor(knob)
        if value == floor:
            return
        yield floor
        if not isinstance(knob.values, range):
            yield from knob.values[: _place(knob, value)]
        elif knob.codes:
            yield from knob.codes
        else:
            sign, gap = (1 if value > floor else -1), abs(value - floor)
            powers = [2**k for k in range(gap.bit_length())]
            # Small values first, then ever smaller steps down; a power of two keeps a remainder.
            near = [gap - step for step in reversed(powers)] + [gap - 3]
            gaps = dict.fromkeys([1, 2, gap // 2, *near])
            if value < 0:
                yield 1
            yield from (floor + sign * each for each in gaps if 0 < each < gap)
            if knob in self.axes:
                yield from islice(self._valid_below(knob, value), 3)

    def _valid_below(self, knob: Knob, value: int) -> Iterator[int]:
        """A rule such as `channels % 9 == 0` may leave none of the usual steps down."""
        for lower in self.space.allowed[knob.name][:MOST_SCANNED]:
            if lower >= value:
                return
            if self.space.admits(self.space.facts(self.best.facts | {knob.name: lower})):
                yield lower

    def _cut(self, knob: Knob, value: Any) -> bool:
        """Lower one knob. An axis may keep its start, its end, or the part with the first error."""
        if self._move({knob.name: value}):
            return True
        if knob not in self.axes:
            return False
        spare = self.best.facts[knob.name] - value
        starts = range(1, spare + 1) if spare <= 4 else (spare, spare // 2)
        return any(self._move({knob.name: value}, {knob.name: start}) for start in starts)

    def _drop_an_axis(self) -> bool:
        weight = self._weight(self.best.facts)
        lower = self.trials.with_one_axis_less(self.best, self.space)
        return any(self._try(case) for case in lower if self._weight(case.facts) < weight)

    def _lower_pairs(self) -> bool:
        """Some knobs can only move together, as in `pad_top == kernel_h`."""
        facts = self.best.facts
        raised = [
            knob for knob in self.knobs if knob.is_quantity and facts[knob.name] > self._floor(knob)
        ]
        for pair in combinations(raised, 2):
            gaps = [facts[knob.name] - self._floor(knob) for knob in pair]
            options = [gaps, [min(gaps)] * 2, [(gap + 1) // 2 for gap in gaps], [1, 1]]
            for steps in options:
                changes = {k.name: facts[k.name] - s for k, s in zip(pair, steps, strict=True)}
                if self._move(changes):
                    return True
        return False

    def _merge_axes(self) -> bool:
        """Past a limit on a product, one long axis reads better than several."""
        facts = self.best.facts
        long = [knob.name for knob in self.axes if facts[knob.name] > 1]
        pairs = (
            permutations(long, 2) if self.trials.signature.elements(facts) > MANY_ELEMENTS else ()
        )
        return any(self._move({a: 1, b: facts[a] * facts[b]}) for a, b in pairs)

    def _lighter_point(self, changes: Facts) -> Facts | None:
        old = self.best.facts
        if all(old[name] == value for name, value in changes.items()):
            return None
        if any(value not in self.space.allowed[name] for name, value in changes.items()):
            return None
        point = self.trials.with_gates_opened(old, old | changes)
        # Other knobs may have to follow: a smaller image may no longer hold the kernel.
        facts = solve(self.space, point, self.trials.rng, keep=changes)
        return facts if facts and self._weight(facts) < self._weight(old) else None

    def _move(self, changes: Facts, starts: dict[str, int] | None = None) -> bool:
        facts = self._lighter_point(changes)
        if facts is None:
            return False
        key = (*(facts[knob.name] for knob in self.knobs), *(starts or {}).items())
        if key in self.tried:
            return False
        self.tried.add(key)
        return self._try_at(facts, starts)

    def _try_at(self, facts: Facts, starts: dict[str, int] | None = None) -> bool:
        if self._try(self.trials.refitted(self.best, facts, starts)):
            return True
        return not starts and self.refills and any(map(self._try, self._refilled(facts)))

    def _refilled(self, facts: Facts) -> Iterator[CaseWithFacts]:
        trials = self.trials
        needs_all = len(self.kept) == len(self.best.inputs)
        for recipe in REFILLS:
            yield trials.refilled_around(self.best, () if needs_all else self.kept, facts, recipe)
        if needs_all:  # values that suit each other, as for a tie, come from few fills
            ones = {n: np.ones_like(each) for n, each in trials.refilled(facts).inputs.items()}
            yield trials.signature.case(facts, ones)
            yield from (trials.refilled(facts, "same") for _ in range(RARE_REFILLS))

    def _weight(self, facts: Facts) -> tuple[int, ...]:
        """Orders all cases, with no ties, so that there is one least.

        Flags and words come first. Were one worth some elements, a case might keep it only because
        it drops an input, and where shrinking ended would depend on where it began.
        """
        # A knob that comes with a dtype is no feature, or no case could move to that dtype.
        counted = (k for k in self.others if self._is_feature(k))
        features = [knob for knob in counted if facts[knob.name] != knob.default]
        numbers = [knob for knob in features if knob.is_quantity]
        size = self.trials.signature.elements(facts)
        size += sum(FEATURE_WEIGHT + _rank(knob, facts) // 2 for knob in numbers)
        ranks = [_rank(knob, facts) for knob in self.knobs]
        long_axes = sum(facts[knob.name] > 1 for knob in self.axes)
        return (len(features) - len(numbers), size, long_axes, sum(ranks), *ranks)

    def _is_feature(self, knob: Knob) -> bool:
        is_extra = not knob.is_quantity and knob.name in self.trials.signature.knobs_of_extras
        return knob.when is None or knob.role is Role.ITEM or is_extra

    def _try(self, case: CaseWithFacts) -> bool:
        failed, verdict = self.trials.trial(case)
        if failed:
            self.best, self.verdict = case, verdict
        return failed


def _place(knob: Knob, value: Any) -> int:
    """A float from a file need not be among the knob's values, and then comes after them all."""
    return knob.values.index(value) if value in knob.values else len(knob.values)


def _rank(knob: Knob, facts: Facts) -> int:
    value, default = facts[knob.name], knob.default_at(facts)
    if value == default:
        return 0
    if not isinstance(knob.values, range):
        return _place(knob, value) + 1
    if knob.codes:
        return 1 + (knob.codes.index(value) if value in knob.codes else len(knob.codes))
    distance = 2 * int(abs(value - default))
    return distance + 1 if value < default else distance  # so that 1 comes before -1
