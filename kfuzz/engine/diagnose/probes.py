"""Plans and runs probes: variants of a bug's smallest case that meet chosen conditions.

A plan has knobs and no data yet, so many can be made and ranked before any costs a trial.
"""

from collections.abc import Iterator, Sequence
from itertools import chain, cycle, islice
from typing import NamedTuple

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.diagnose.candidates import varied_knobs
from kfuzz.engine.diagnose.draws import Draws
from kfuzz.engine.diagnose.scope import earlier_names, on_own_call
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import EARLIER, Calls, Trial, as_earlier
from kfuzz.engine.search.wanted_data import likely_where, parted, with_edits
from kfuzz.space.conditions import Condition
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

# The work that is always allowed for a variant near a failure, and for one grown from it.
SMALL, LARGE = 20_000, 1_000_000
FRESH_FILLS = 16
MAX_FILLS = 12  # the max number of fills for a plan whose first trial is expensive
SPARE_MOVES = 3  # extra solver moves; few, since many plans to separate rivals have no solution
EVENT_FILLS = 5  # attempts to generate data that has a wanted event


class Plan(NamedTuple):
    points: tuple[Facts, ...]  # one for each call
    on_data: tuple[Sequence[Condition], ...]  # what the data of each call should meet

    @property
    def facts(self) -> Facts:
        *earlier, last = self.points
        return last | as_earlier(earlier[0]) if earlier else last


class Probes:
    def __init__(self, study: Study, smallest: Trial, draws: Draws) -> None:
        self.study, self.smallest = study, smallest
        self.variants, self.rng = study.variants, study.variants.rng
        self.space = self._up_to(work=SMALL, footprint=SMALL)
        self._wide_space = self._up_to(work=LARGE, footprint=LARGE // 4)
        self.knobs = varied_knobs(self.space)
        self.starts = [smallest]  # the failures that variants are made from
        self.fresh_rate = 1.0  # the share of new fills on which the smallest case fails
        # For each call, the inputs whose values the failure needs.
        self._kept: list[Sequence[str]] = [() for _ in smallest.calls]
        self._draws = draws

    @property
    def may_need_values(self) -> bool:
        """Whether the failure may depend on the values of an input.

        New fills prove nothing about a value domain, which often has a single member at the
        smallest sizes: an index into one row can only be 0.
        """
        return self.fresh_rate < 1 or bool(self.space.signature.domains)

    def _up_to(self, **limits: int) -> Space:
        calls = self.smallest.calls
        maxima = {name: max(n, *(4 * c.facts[name] for c in calls)) for name, n in limits.items()}
        return self.study.space.narrowed(*(f"{name} <= {n}" for name, n in maxima.items()))

    def look_at_data(self) -> None:
        """Learn how much the failure depends on its input values, by rerunning it on new data."""
        study, calls = self.study, self.smallest.calls
        shown: list[bool] = []
        for recipe in islice(cycle(("plain", "any", "plain", "same")), FRESH_FILLS):
            fills = tuple(self.variants.refilled(call.facts, recipe) for call in calls)
            shown.append(bool(study.shows(study.log.keep(study.run(fills)))))
            if shown == [True] * (FRESH_FILLS // 2):
                break
        self.fresh_rate = sum(shown) / len(shown)
        if self.fresh_rate < 0.5:
            self._kept = [study.needed_inputs(calls, place) for place in range(len(calls))]

    def near(
        self, conditions: Sequence[Condition], redrawn: float, start: Trial | None = None
    ) -> Plan | None:
        """Plan a variant of a failure, with this share of its knobs drawn anew."""
        start = start or self.rng.choice(self.starts)
        changes = self._redraw_knobs(redrawn, self.smallest.case.facts)
        points = [start.case.facts | changes]
        if len(start.calls) == 2:
            if self.rng.random() < 0.5:  # or else the two calls stay alike wherever they were
                changes = self._redraw_knobs(redrawn, self.smallest.calls[0].facts)
            points.insert(0, start.calls[0].facts | changes)
        return self._plan(self.space, points, conditions)

    def drawn(self, conditions: Sequence[Condition]) -> Plan | None:
        """Plan a case as a run would draw it from the whole space, moved into the conditions."""
        points = [self._draws.new() for _ in self.smallest.calls]
        return self._plan(self.study.space, points, conditions, aimed=True)

    def grown(self, conditions: Sequence[Condition]) -> Plan | None:
        """Plan a variant of a failure in which several sizes are far larger.

        Random cases are seldom large on two axes at once, so they miss bugs that need many
        elements.
        """
        space, rng = self._wide_space, self.rng
        *earlier, facts = (call.facts for call in rng.choice(self.starts).calls)
        plan = self._plan(space, [*earlier, facts], conditions)
        if plan is None:
            return None
        *earlier, facts = plan.points
        space = space.narrowed(*filter(space.can_evaluate, conditions))
        sizes = [knob.name for knob in self.knobs if knob.name in space.signature.axes]
        growing = rng.sample(sizes, min(rng.randint(1, 4), len(sizes)))
        while growing:
            name = rng.choice(growing)
            larger = space.facts(facts | {name: 2 * facts[name] + rng.randint(0, 1)})
            if larger[name] > facts[name] and space.admits(larger):
                facts = larger
            else:
                growing.remove(name)
        return plan._replace(points=(*earlier, facts))

    def cost(self, plan: Plan) -> int:
        return self.study.log.cost(plan.points, self.study.isolated)

    def run(self, plan: Plan, thoroughly: bool = True) -> Trial | None:
        """Run the plan on several sets of data, and return the first trial with the bug."""
        count = 1 + thoroughly + 2 * any(self._kept) + (thoroughly and self.may_need_values)
        # Once a plan is compiled, more fills are cheap, and make a pass stronger evidence.
        spare = self.study.log.spare_runs(plan.points, self.study.isolated)
        count = max(count, min(spare, MAX_FILLS))
        fills = (self._with_data_edits(calls, plan) for calls in self._fills(plan))
        return self.study.first_failing(fills, count)

    def run_once(self, plan: Plan, conditions: Sequence[Condition], recipe: str) -> Trial | None:
        """Try the plan on new data, and return the first trial that meets the conditions."""
        for _ in range(EVENT_FILLS):
            calls = tuple(self.variants.refilled(point, recipe) for point in plan.points)
            trial = self.study.log.keep(self.study.run(self._with_data_edits(calls, plan)))
            if all(condition.holds(trial.facts) for condition in conditions):
                return trial
        return None

    def _fills(self, plan: Plan) -> Iterator[Calls]:
        variants = self.variants
        calls = list(zip(self.smallest.calls, self._kept, plan.points, strict=True))
        if any(self._kept):
            yield tuple(variants.refilled_around(*call, "plain") for call in calls)
            yield tuple(variants.refitted(old, point, tiled=True) for old, _, point in calls)
        for recipe in chain(self.rng.sample(("plain", "any"), 2), ["same"], cycle(["any"])):
            yield tuple(variants.refilled(point, recipe) for point in plan.points)

    def _with_data_edits(self, calls: Calls, plan: Plan) -> Calls:
        pairs: Iterator[tuple[CaseWithFacts, Sequence[Condition]]]
        pairs = zip(calls, plan.on_data, strict=True)
        signature = self.space.signature
        return tuple(with_edits(signature, call, on_data, self.rng) for call, on_data in pairs)

    def _redraw_knobs(self, share: float, smallest: Facts) -> Facts:
        rng, changes = self.rng, {}
        donor = rng.choice(self._draws.background)
        for knob in self.knobs:
            if rng.random() < share:
                changes[knob.name], smallest_value = donor[knob.name], smallest[knob.name]
                # Most drawn values may lie below the one at which the bug begins.
                if knob.is_quantity and smallest_value > knob.default and rng.random() < 0.6:
                    changes[knob.name] = smallest_value + rng.randint(1, abs(smallest_value) + 4)
        return changes

    def _plan(
        self,
        space: Space,
        points: Sequence[Facts],
        conditions: Sequence[Condition],
        aimed: bool = False,
    ) -> Plan | None:
        """Move the last call to meet its conditions, then any earlier call to meet the rest."""
        parts = [part for condition in conditions for part in condition.conjuncts]
        own = [part for part in parts if not earlier_names(part)]
        last = self._nearest_plan(space, points[-1], [*own, *self.study.within], aimed)
        if last is None or len(points) == 1:
            return last
        settled = {name: last.facts[name] for name in space.sources}
        on_earlier = (part.substituted(settled) for part in parts if earlier_names(part))
        first = self._nearest_plan(space, points[0], [*map(on_own_call, on_earlier)], aimed)
        return first and Plan(first.points + last.points, first.on_data + last.on_data)

    def _nearest_plan(
        self, whole: Space, point: Facts, conditions: Sequence[Condition], aimed: bool
    ) -> Plan | None:
        """Return a plan whose knobs are near those in `point` and meet the conditions, or None."""
        on_knobs, on_data = parted(whole, conditions)
        point = {name: value for name, value in point.items() if name in whole.knobs}
        aims = likely_where(self.variants.kernel, whole, on_data) if aimed else []
        if aims and (plan := self._nearest_plan(whole, point, [*conditions, *aims], aimed=False)):
            return plan
        moves = len(on_knobs) + SPARE_MOVES
        facts = solve(whole.narrowed(*on_knobs), point, self.rng, moves=moves)
        return None if facts is None else Plan((facts,), (on_data,))

    def is_on_knobs(self, condition: Condition) -> bool:
        return {name.removeprefix(EARLIER) for name in condition.names} <= self.space.sources.keys()
