"""Coverage-guided search: traces a target's code, and chooses cases that reach its special paths.

The cases form one sequence that depends only on the seed, the build and the corpus. Each unit takes
its own slice, and a worker that has not seen the earlier cases traces them again. So the search
learns, but no result depends on which worker ran what.
"""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import count, islice
from random import Random
from typing import NamedTuple

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.results import Learned
from kfuzz.core.tracing import EQUAL, GREATER, LESS, Site, Tracer
from kfuzz.engine.search.cases import CaseSource, ChosenCase, valid_points
from kfuzz.engine.search.code_map import Call, CodeMap
from kfuzz.engine.search.large_goals import thin_sizes
from kfuzz.engine.search.search_space import SearchSpace
from kfuzz.space.knobs import Role

CASES_A_UNIT = 60  # while it is still learning
MAX_CASES = 30 * CASES_A_UNIT
FIRST_DRAWS = 20  # random draws before aiming at any comparison
IDLE_DRAWS = 20  # learning stops after this many draws with no new edge and nothing to aim at
DRAW_EVERY = 8  # cases, since random draws reach paths that integer comparisons do not reveal
FEW_CALLS = 24  # below this many calls, a guess at a comparison's operands is unreliable
MAX_TRIES = 40  # per comparison
# The tries for a comparison whose operands are no known function of the facts, such as a clamp.
MAX_UNGUIDED_TRIES = 8
SOLVER_TRIES = 2
VARIED_A_UNIT = 20  # after learning: cases per unit that vary within the paths found
GROW_AFTER, MAX_GROWN_LOOPS = 120, 4  # cases, and the loops that are then grown
GROWN_POWERS = (13, 15, 17, 18, 19, 20)
MAX_KEPT = 300
OUTCOMES = (EQUAL, LESS, GREATER)


class _Step(NamedTuple):
    facts: Facts
    seed: int
    source: CaseSource


class Explorer:
    def __init__(
        self, search_space: SearchSpace, tracer: Tracer, key: str, earlier: Sequence[Facts]
    ) -> None:
        """`earlier` are the knobs of the cases that reached new code in an earlier run."""
        self.search_space, self.tracer, self.key = search_space, tracer, key
        self.space, self.rng = search_space.valid.space, Random(f"{key} explorer")
        self.map = CodeMap(self.space)
        self.steps: list[_Step] = []
        self.kept: list[Facts] = []  # the cases that took a new edge
        self.untried = list(earlier)
        self._edges: set[int] = set()
        self._grown: set[Site] = set()
        self._tries: Counter[Site] = Counter()
        self._impossible: set[str] = set()
        self._reached: list[tuple[Site, Call]] = []  # where an aimed case took a new branch
        self._draws = valid_points(search_space, iter(()), Random(f"{key} explorer's draws"))
        self._learning = self._learn()
        self._paths: list[tuple[list[str], Facts]] | None = None

    def cases(self, unit: int, deadline: float) -> Iterator[ChosenCase]:
        """Yield this unit's slice of the cases."""
        for position in range(unit * CASES_A_UNIT, (unit + 1) * CASES_A_UNIT):
            case = None
            while len(self.steps) <= position and (case := next(self._learning, None)):
                if time.time() > deadline:
                    return
            if position >= len(self.steps):
                yield from self._path_variants(unit)
                return
            facts, seed, source = self.steps[position]
            if case := case or self.search_space.try_case(facts, seed):
                yield ChosenCase(case, self.search_space.space_of(facts), source)

    def learned(self) -> Learned:
        knobs = [knob for knob in self.space.knobs.values() if knob.role is not Role.RECIPE]
        points = [
            {knob.name: facts[knob.name] for knob in knobs if facts[knob.name] != knob.default}
            for facts in self.kept
        ]
        return Learned(len(self.steps), [*points, *self.untried][:MAX_KEPT])

    def _learn(self) -> Iterator[CaseWithFacts]:
        for facts, source, site in self._points():
            seed = self.rng.getrandbits(32)
            if not (case := self.search_space.try_case(facts, seed)):
                continue
            self._trace(case, site)
            self.steps.append(_Step(facts, seed, source))
            if len(self.steps) % CASES_A_UNIT == 0:
                self.tracer.close()  # so that leftover state is the same on every worker
            yield case
            if len(self.steps) == MAX_CASES:
                break
        self.tracer.close()

    def _trace(self, case: CaseWithFacts, aim: Site | None) -> None:
        trace = self.tracer.trace(case)
        if trace is None:
            if aim:  # that path seems to crash, which the checked call will show
                self._tries[aim] += MAX_UNGUIDED_TRIES
            return
        was_open = aim is not None and self.map.sites[aim].is_open
        call = self.map.add(case.facts, trace.comparisons)
        if not self._edges.issuperset(trace.edges):
            self._edges.update(trace.edges)
            self.kept.append(case.facts)
        if aim and was_open and aim in call.comparisons and not self.map.sites[aim].is_open:
            self._reached.append((aim, call))

    def _points(self) -> Iterator[tuple[Facts, CaseSource, Site | None]]:
        """Yield points, each with its source and the comparison that it aims at, if any."""
        for point in list(self.untried):
            if facts := self._facts_if_allowed(point):
                self.untried.remove(point)
                yield facts, CaseSource.CORPUS, None
        idle = 0
        for number in count():
            known = len(self._edges)
            may_aim = number >= FIRST_DRAWS and (number % DRAW_EVERY or idle)
            if may_aim and (aimed := self._next_aimed_point()):
                idle = 0
                yield aimed[0], CaseSource.EXPLORED, aimed[1]
                continue
            yield *next(self._draws), None
            idle = idle + 1 if may_aim and len(self._edges) == known else 0
            if idle == IDLE_DRAWS or number == GROW_AFTER:
                yield from self._grown_points()
            if idle == IDLE_DRAWS:
                return

    def _grown_points(self) -> Iterator[tuple[Facts, CaseSource, None]]:
        """Yield ever larger cases, until each loop that has run at most twice runs three times.

        Such a loop usually goes over tiles that are as large as a buffer allows. A size is grown
        further only while that raises an operand of the loop's test.
        """
        large = self.search_space.large
        loops = [site for site, record in self.map.sites.items() if record.is_short_loop]
        for site in islice((site for site in loops if site not in self._grown), MAX_GROWN_LOOPS):
            self._grown.add(site)
            record = self.map.sites[site]
            start = record.calls[-1].facts
            for size in thin_sizes(self.space):
                for power in GROWN_POWERS:
                    before = record.largest_operand
                    facts = (
                        large and record.is_short_loop and large.grown(size, power, start, self.rng)
                    )
                    if facts:
                        yield facts, CaseSource.EXPLORED, None
                    if record.largest_operand <= before:
                        break

    def _facts_if_allowed(self, point: Facts) -> Facts | None:
        """Return a stored point's facts, or None if this release or run does not allow it."""
        knobs = self.space.knobs
        for name, value in point.items():
            if name not in knobs or type(value) is not type(knobs[name].default):
                return None
            if value not in self.space.allowed[name]:
                return None
        facts = self.space.facts(point)
        return facts if self.space.admits(facts) else None

    def _next_aimed_point(self) -> tuple[Facts, Site] | None:
        """Return knobs aimed at the untaken branch with the fewest tries, preferring the newest."""
        sites = [site for site, record in reversed(self.map.sites.items()) if record.is_open]
        while sites := [site for site in sites if self._tries[site] < MAX_TRIES]:
            site = min(sites, key=self._tries.__getitem__)
            self._tries[site] += 1
            calls = self.map.sites[site].calls
            call = self.rng.choice(calls[-8:])
            goal = self._goal(site)
            facts = self._solve_for_goal(goal, site, call) if goal else None
            if facts is None and len(calls) < FEW_CALLS:
                # The guess may be wrong, and another case that reaches this site will test it.
                facts = self._solve(
                    self.map.way_to(site, call, self.rng), self._mix_with_draw(call.facts)
                )
            if facts:
                return facts, site
        return None

    def _goal(self, site: Site) -> str | None:
        """Return a condition that may give the comparison a new outcome."""
        seen = self.map.sites[site].outcomes
        unseen = [outcome for outcome in OUTCOMES if not seen & outcome]
        if site[1]:  # a case of a switch
            unseen = unseen[:1]
        condition = self.map.condition(site, unseen[self._tries[site] // 2 % len(unseen)], self.rng)
        if condition is None:
            self._tries[site] += MAX_TRIES // MAX_UNGUIDED_TRIES
        return condition

    def _solve_for_goal(self, goal: str, site: Site, call: Call) -> Facts | None:
        """Return a point that follows the call's path to the comparison, and meets the goal."""
        if goal in self._impossible:
            return None
        way = self.map.way_to(site, call, self.rng)
        # A start that is partly a new draw shows which of several guesses is right.
        start = self._mix_with_draw(call.facts) if self._tries[site] > 1 else call.facts
        if facts := self._solve([goal, *way], start):
            return facts
        if facts := self._solve([goal, *way[: self.rng.randrange(len(way) + 1)]], call.facts):
            return facts
        if not self._solve([goal], self.search_space.valid.example):
            self._impossible.add(goal)
        return None

    def _mix_with_draw(self, facts: Facts) -> Facts:
        (drawn, _), share = next(self._draws), self.rng.choice((0.2, 0.5, 0.8))
        return facts | {name: drawn[name] for name in self.space.knobs if self.rng.random() < share}

    def _solve(
        self, conditions: Sequence[str], start: Facts, rng: Random | None = None
    ) -> Facts | None:
        space, strategy = self.space.narrowed(*conditions), self.search_space.kernel.strategy
        return strategy.sample(space, rng or self.rng, SOLVER_TRIES, [start] * SOLVER_TRIES)

    def _path_variants(self, unit: int) -> Iterator[ChosenCase]:
        """Yield new random cases that follow the code paths found, since one case is not a test."""
        if self._paths is None:
            self._paths = self._deepest_paths()
        rng = Random(f"{self.key} varied {unit}")
        draws = valid_points(self.search_space, iter(()), rng)
        for _ in range(min(VARIED_A_UNIT, 2 * len(self._paths))):
            conditions, example = rng.choice(self._paths)
            facts = self._solve(conditions, next(draws)[0], rng) or example
            if case := self.search_space.try_case(facts, rng.getrandbits(32)):
                yield ChosenCase(case, self.space, CaseSource.EXPLORED)

    def _deepest_paths(self) -> list[tuple[list[str], Facts]]:
        """Return the conditions of each code path found, except prefixes of other paths."""
        paths = []
        for site, call in self._reached:
            conditions = self.map.same_way(site, call, self.rng)
            paths.append((conditions + self.map.way_to(site, call, self.rng), call.facts))
        return [
            (conditions, facts)
            for conditions, facts in paths
            if conditions and not any(set(conditions) < set(other) for other, _ in paths)
        ]
