"""Chooses the large cases with which each unit ends.

They form one sequence, which depends only on the run's seed, and each unit takes its own slice. The
kinds in `large_goals.py` take turns. Each case starts from a Hypothesis draw, which gives it its
dtype, flags and window, and `growing.py` then gives it its sizes.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from itertools import cycle, islice
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.results import Cause, Obstacle
from kfuzz.engine.search.coverage import EVENTS, TILES_OF, USERS, Bin, Coverage
from kfuzz.engine.search.growing import cost_of, large_points
from kfuzz.engine.search.large_goals import (
    POWERS,
    Goal,
    Size,
    memory_goals,
    real_goals,
    thin_goal,
    thin_sizes,
    tile_goals,
)
from kfuzz.engine.search.reference_memory import max_lengths
from kfuzz.space.regions import ROOM, Region, any_size
from kfuzz.space.space import Space

LARGE_A_UNIT = 12
LARGE_FORMS_A_UNIT = 3  # for a target that compiles. Each then gets several fills
# The order in which the kinds take turns. A kind that has no goal gives its turn to the next.
TURNS = (
    *("tiles", "longest", "memory", "thin", "real", "bins", "longest", "thin"),
    *("tiles", "memory", "longest", "thin", "bins", "thin", "memory", "longest", "thin"),
)
MAX_FOOTPRINT, WORK_PER_ELEMENT = 2**21, 64  # past that footprint, it grows with the work budget
TRIES = 3
TELLING_SHARE = 0.75  # of cases get the data recipe in which one wrong element is likeliest to show


class LargeCases:
    def __init__(self, coverage: Coverage, valid: Region, wanted: Space, work_budget: int) -> None:
        """`wanted` has the target's limits and the run's conditions, but no size limit."""
        self.kernel, self.coverage, self.valid = coverage.kernel, coverage, valid
        self.space, self.work_budget = any_size(wanted), work_budget
        self.max_footprint = max(
            min(2 * work_budget, MAX_FOOTPRINT), work_budget // WORK_PER_ELEMENT
        )
        self._example, self._thin = cache(self._find_example), cache(thin_goal)

    def of_unit(
        self, run_key: str, unit: int, count: int, starts: Sequence[Facts] = ()
    ) -> Iterator[Facts]:
        """Yield the facts of a unit's cases. There are none if no goal can be reached.

        They are grown from `starts`, or if there are none from new draws.
        """
        rng = Random(f"{run_key} {unit} large")
        points = cycle(rng.sample(starts, len(starts))) if starts else None
        draws = map(self.space.facts, points or self.kernel.strategy.draws(self.valid.space, rng))
        for goal in islice(self._sequence(run_key), unit * count, (unit + 1) * count):
            attempts = (self._affordable(goal, next(draws), rng) for _ in range(TRIES))
            facts = next(filter(None, attempts), None) or self._example(goal)
            assert facts is not None
            yield self._with_telling_data(facts, rng)

    def grown(self, size: Size, power: int, start: Facts, rng: Random) -> Facts | None:
        """Return a case like `start` with a size past 2**power, if the budget allows it."""
        return self._affordable(self._thin(size, power), start, rng)

    def obstacle(self, wanted: Bin) -> Obstacle | None:
        """Return what keeps every large case out of a bin, or None if nothing does."""
        goal = self._goals_of_bins[wanted]
        example = self._example(goal)
        if example is None:
            return Obstacle(Cause.LIMIT, wanted.group)
        is_drawn = self._is_affordable(goal, example)
        return None if is_drawn else Obstacle(Cause.CAP, wanted.group, f"{example['work']:,}")

    def aims_at(self, wanted: Bin) -> bool:
        return wanted in self._goals_of_bins

    @cached_property
    def _goals_of_bins(self) -> dict[Bin, Goal]:
        """The bins of large cases, and some others that no small case reaches.

        Those are the user's bins, the target's, and those of its tiles. If the target takes no
        really small case, as one that needs whole tiles does, they are the kernel's own bins too.
        """
        goals = dict(self.coverage.large)
        has_no_small_case = ROOM * self.valid.example["work"] > self.kernel.strategy.most_work
        for bin_ in self.coverage.bins:
            is_declared = bin_.group.startswith(TILES_OF)
            is_own = bin_.group == USERS or bin_.group in self.space.limits.bins
            is_wanted = is_own or (has_no_small_case and bin_.group != EVENTS)
            if (is_declared or is_wanted) and not self.coverage.example(bin_):
                goals[bin_] = Goal(bin_.group, bin_.name, bin_.aim, has_room=is_declared)
        return goals

    def _sequence(self, run_key: str) -> Iterator[Goal]:
        rng, kinds = Random(f"{run_key} large"), self._goals_by_kind
        turns = [kind for kind in TURNS if kinds[kind]]
        waiting: dict[str, list[Goal]] = {kind: [] for kind in turns}
        while turns:
            for kind in turns:
                if not waiting[kind]:
                    rounds = [rng.sample(goals, len(goals)) for goals in kinds[kind]]
                    waiting[kind] = [goal for goals in rounds for goal in goals][::-1]
                yield waiting[kind].pop()

    @cached_property
    def _goals_by_kind(self) -> dict[str, list[list[Goal]]]:
        """The goals that can be reached, in rounds. A run shuffles each round."""

        def reachable(goals: Sequence[Goal]) -> list[Goal]:
            return [goal for goal in goals if self._is_affordable(goal, self._example(goal))]

        powers = {size: POWERS[: self._highest_power(size)] for size in thin_sizes(self.space)}
        longest = [
            [self._thin(size, each[place]) for size, each in powers.items() if len(each) >= -place]
            for place in (-1, -2)
        ]
        # In each round, every size gets another power, so that a short run has all the powers.
        thin = [
            [
                self._thin(size, each[(turn + place) % len(each)])
                for place, (size, each) in enumerate((s, p[:-2]) for s, p in powers.items())
                if turn < len(each)
            ]
            for turn in range(len(POWERS))
        ]
        edges = [
            goal for bin_, goal in self._goals_of_bins.items() if bin_ not in self.coverage.large
        ]
        kinds = {
            "longest": longest,
            "thin": thin,
            "tiles": [[goal] for goal in reachable(tile_goals(self.space))],
            "bins": [reachable(edges)],
            "real": [reachable(real_goals(self.space))],
            "memory": [[goal] for goal in reachable(memory_goals(self.space))],
        }
        return {kind: list(filter(None, rounds)) for kind, rounds in kinds.items()}

    def _highest_power(self, size: Size) -> int:
        """Return how many of POWERS a size can pass."""

        def is_out_of_reach(power: int) -> bool:
            goal = self._thin(size, power)
            return not self._is_affordable(goal, self._example(goal))

        if not is_out_of_reach(POWERS[-1]):
            return len(POWERS)
        return bisect_left(POWERS, True, key=is_out_of_reach)

    def _find_example(self, goal: Goal) -> Facts | None:
        """Return a cheap case for a goal, whatever the budget. It is the same for every seed."""
        rng, space = Random(0), self.space.narrowed(goal.condition)
        if space.plainly_empty:
            return None
        drawn, found = self.coverage.drawn, []
        for start in (space.facts({}), *drawn[:: max(len(drawn) // TRIES, 1)]):
            found += large_points(space, start, goal.wanted(rng), rng)[-1:]
            if found and self._is_affordable(goal, found[-1]):
                return found[-1]
        return min(found, key=cost_of, default=None)

    def _affordable(self, goal: Goal, start: Facts, rng: Random) -> Facts | None:
        points = large_points(self.space.narrowed(goal.condition), start, goal.wanted(rng), rng)
        within_budget = (point for point in points if self._is_within_budget(point))
        return next(within_budget, points[-1] if points and goal.has_room else None)

    def _is_affordable(self, goal: Goal, facts: Facts | None) -> bool:
        return facts is not None and (goal.has_room or self._is_within_budget(facts))

    def _is_within_budget(self, facts: Facts) -> bool:
        return (
            facts["work"] <= self.work_budget
            and facts["footprint"] <= self.max_footprint
            and all(size.expression.value(facts) <= n for size, n in self._max_lengths.items())
        )

    @cached_property
    def _max_lengths(self) -> dict[Size, int]:
        return max_lengths(self.kernel, self.space)

    def _with_telling_data(self, facts: Facts, rng: Random) -> Facts:
        """Usually replace the drawn recipe. Many leave most elements zero, or alike."""
        knob = self.space.knobs[self.space.recipes[0]]
        recipe = rng.choice((knob.default, self.kernel.exact_recipe or knob.default))
        telling = self.space.facts(facts | {knob.name: recipe})
        return telling if rng.random() < TELLING_SHARE and self.space.admits(telling) else facts
