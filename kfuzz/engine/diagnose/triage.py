"""Learns what a failure needs, by varying its shrunk case.

A trigger is a few conditions that hold of that case. Variants are tried inside the trigger and just
outside each of its conditions, and the trigger that best explains which of them failed is kept.
The fit is statistical because the evidence is noisy: a variant can miss the fault by its data, or
run into another fault.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, combinations, islice
from typing import Any

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts, Tensors
from kfuzz.core.finding import Trigger
from kfuzz.core.oracle import Expected, compare
from kfuzz.engine.diagnose.candidates import (
    TILES,
    beyond_defaults,
    candidates,
    cost,
    fit,
    transposed,
)
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.trials import BudgetExhausted, Trials
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.solver import solve
from kfuzz.space.truth import meeting, truth_table

ROUNDS = 5
INSIDE_PROBES = 12  # a round
OUTSIDE_PROBES = 6  # for each condition, when it first joins the trigger
FAR_PROBES = 10  # for each condition that is not firm, at the end
BACKGROUND = 100  # cases that are drawn but not run, to tell how broad each condition is


def triage(trials: Trials, coverage: Coverage, shrunk: CaseWithFacts) -> Trigger:
    search = _Triage(trials, coverage, shrunk)
    with suppress(BudgetExhausted):
        search.run()
    return search.trigger()


def _with_rows_for_columns(tensors: Tensors) -> Tensors:
    return {name: a.swapaxes(2, 3).copy() if a.ndim == 4 else a for name, a in tensors.items()}


class _Triage:
    def __init__(self, trials: Trials, coverage: Coverage, shrunk: CaseWithFacts) -> None:
        self.trials, self.shrunk, self.events = trials, shrunk, coverage.events
        most = {fact: max(4 * shrunk.facts[fact], 20_000) for fact in ("work", "footprint")}
        self.space = trials.space.narrowed(*(f"{fact} <= {n}" for fact, n in most.items()))
        self.knobs = [knob for knob in self.space.knobs.values() if knob.role is not Role.RECIPE]
        points = islice(trials.kernel.strategy.draws(self.space, trials.rng), BACKGROUND)
        drawn = (solve(self.space, point, trials.rng) for point in points)
        self.background = [facts for facts in drawn if facts] or [shrunk.facts]
        self.conditions = candidates(self.space, coverage, shrunk.facts)
        self.in_background = truth_table(self.conditions, self.background)
        self.points, self.failed = (
            [shrunk.facts],
            [True],
        )  # each variant's knobs, and whether it failed
        self.runs: list[
            tuple[Facts, bool]
        ] = []  # each trial's facts and events, and whether it failed
        self.any_data = self.rare_data = False
        self.event: Condition | None = None  # what the data must do
        self.on_either_axis = False
        # Shrinking could not move these, which is the first guess at what matters.
        guess = beyond_defaults(self.knobs, shrunk.facts)
        self.needs = [each for each in guess if each in self.conditions and self._can_fail(each)]

    def _can_fail(self, condition: Condition) -> bool:
        """One that the user's own conditions force says nothing of the fault."""
        return not self.space.narrowed(condition.negated).plainly_empty

    def run(self) -> None:
        unrefuted = list(filter(self._is_firm, self.needs))
        self._trial(self.shrunk)
        outcomes = [
            self._trial(self.trials.refilled(self.shrunk.facts, r)) for r in ("plain", "same") * 6
        ]
        self.any_data, self.rare_data = sum(outcomes) >= 9, not any(outcomes[::2])
        for knob in self.knobs:
            for value in self._other_values(knob):
                self._probe([f"{knob.name} == {value!r}"], redrawn=0)
        self._move_equal_knobs()
        challenged: set[Condition] = set()
        for _ in range(ROUNDS):
            for need in self.needs:
                if need not in challenged:
                    challenged.add(need)
                    self._challenge(need)
                    self._challenge_by_relations(need)
                    self._try_whole_tiles(need)
            for probe in range(INSIDE_PROBES):
                self._probe(self.needs, redrawn=(0.15, 0.3, 0.6)[probe % 3])
            before, self.needs = self.needs, self._fit(self.points, self.failed)
            if set(before) == set(self.needs):
                break
        if event := self._needed_event():
            # Conditions that only serve to bring the event about are no part of the fault.
            runs = [run for run in self.runs if event.holds(run[0])]
            self.event = event
            self.needs = self._fit([facts for facts, _ in runs], [failed for _, failed in runs])
        self._restore(unrefuted)
        for need in [each for each in self.needs if not self._is_firm(each)]:
            self._drop_if_unneeded(need)
        self.on_either_axis = self._fails_transposed()

    def _fails_transposed(self) -> bool:
        """Whether the case, with rows for columns, leaves the trigger and still fails alike.

        No variant finds this by chance, since every knob of both axes has to move at once.
        """
        old, names = self.shrunk.facts, self.space.sources.keys()
        said = {name for need in self.needs for name in need.names}
        if not all(transposed(name) in names for name in (*self.space.knobs, *said)):
            return False
        facts = self.space.facts({name: old[transposed(name)] for name in self.space.knobs})
        inputs, specs = _with_rows_for_columns(self.shrunk.inputs), self.space.signature.inputs
        fits = all(array.shape == specs[name].shape_at(facts) for name, array in inputs.items())
        if not (fits and self.space.admits(facts)) or meeting(self.needs, [facts])[0]:
            return False
        failed, verdict = self.trials.trial(self.trials.signature.case(facts, inputs))
        ours, theirs = self.trials.trial(self.shrunk)[1].outcome, verdict.outcome
        if not (failed and isinstance(ours, dict) and isinstance(theirs, dict)):
            return failed
        return (
            compare({n: Expected(y) for n, y in _with_rows_for_columns(ours).items()}, theirs)
            is None
        )

    def _restore(self, guesses: list[Condition]) -> None:
        """Where failures are few, no condition earns its place. Too broad a trigger would hide
        other faults, so one that shrinking kept stays unless variants often failed without it."""
        failing = [facts for facts, failed in zip(self.points, self.failed, strict=True) if failed]
        named = frozenset().union(*(self.space.support(need) for need in self.needs))
        for guess in guesses:
            if guess.names.isdisjoint(named) and meeting([guess], failing).mean() > 0.85:
                self.needs.append(guess)

    def trigger(self) -> Trigger:
        inside = meeting(self.needs, self.points) & np.array(self.failed)
        failing = [facts for facts, keep in zip(self.points, inside, strict=True) if keep]
        involved = frozenset().union(*(self.space.support(need) for need in self.needs))
        involved |= {transposed(name) for name in involved if self.on_either_axis}
        independent = [
            knob.name
            for knob in self.knobs
            if knob.name not in involved and len({facts[knob.name] for facts in failing}) > 1
        ]
        steps = [facts["off_by_one"] for facts, failed in self.runs if failed]
        single_steps = len(steps) >= 5 and steps[0] and sum(steps) > 0.9 * len(steps)
        needs = list(self.needs)
        if self.event:
            needs.append(self.event)
        if single_steps:
            needs.append(parse("off_by_one"))
        return Trigger(
            needs=[need.text for need in needs],
            also=[[need.renamed(transposed).text for need in needs]] if self.on_either_axis else [],
            firm=[need.text for need in self._firm()],
            features=self._features(),
            independent=independent,
            any_data=self.any_data and not self.event,
            rare_data=self.rare_data and not self.event,
        )

    def _features(self) -> list[str]:
        """Of the knobs that the firm conditions name, those that the case has off their default."""
        firm = filter(self._is_firm, self.needs)
        named = frozenset().union(*map(self.space.support, firm))
        named -= set(self.trials.kernel.bins.growable)
        return [
            k.name for k in self.knobs if k.name in named and self.shrunk.facts[k.name] != k.default
        ]

    def _firm(self) -> list[Condition]:
        firm = list(filter(self._is_firm, self.needs))
        return [*firm, self.event] if self.event else firm

    def _is_firm(self, need: Condition) -> bool:
        """A condition that the plainest case meets too may only keep the fault in view: a large
        shift hides any error. So may a small least size, which gives the fault room to show."""
        is_tail = need.remainder is not None and need.remainder.value > 0
        if need.value(self.space.facts({})) and not is_tail:
            return False
        sizes = self.trials.kernel.bins.growable if self.any_data else self.space.signature.axes
        bound = need.bound
        is_small_least = bound is not None and bound.operator == ">" and bound.number < 4
        return not (is_small_least and self.space.support(need).intersection(sizes))

    def _fit(self, cases: list[Facts], failed: list[bool]) -> list[Condition]:
        start = [self.conditions.index(need) for need in self.needs]
        costs = np.array([cost(condition, self.space) for condition in self.conditions])
        rows = fit(truth_table(self.conditions, cases), costs, np.array(failed), start)
        return [self.conditions[row] for row in sorted(rows)]

    def _other_values(self, knob: Knob) -> list[Any]:
        value = self.shrunk.facts[knob.name]
        if not knob.has_effect(self.shrunk.facts):
            return []
        options = knob.values
        if isinstance(knob.values, range):
            steps = (value - 1, value + 1, value + 2, 2 * value + 3)
            options = (knob.default, *(knob.codes[:3] or steps))
        allowed = self.space.allowed[knob.name]
        return [each for each in dict.fromkeys(options) if each != value and each in allowed]

    def _move_equal_knobs(self) -> None:
        """Two knobs that are equal may have to be, so they are also moved together."""
        facts = self.shrunk.facts
        raised = [k.name for k in self.knobs if k.is_quantity and facts[k.name] > k.default]
        for a, b in combinations(raised, 2):
            if facts[a] == facts[b]:
                for value in (facts[a] - 1, facts[a] + 1, facts[a] + 2):
                    self._probe([f"{a} == {value}", f"{b} == {value}"], redrawn=0)

    def _without(self, need: Condition) -> list[Condition]:
        return [*(other for other in self.needs if other != need), need.negated]

    def _challenge(self, need: Condition) -> None:
        """Try to fail without one condition: with more room, or with a broader one in its place."""
        without = self._without(need)
        for probe in range(OUTSIDE_PROBES):
            self._probe(without, redrawn=0.05, grow=probe > 1)
        size = need.bound
        if size and size.operator == "==" and size.number >= TILES[0] - 1:
            for step in (*TILES, 96, 1, 2):  # it may be a tile's tail, which comes round again
                self._probe([*without, f"{size.name} == {size.number + step}"], redrawn=0)
        table = self.in_background
        ours = table[self.conditions.index(need)]
        broader = table[:, ours].all(axis=1) & table[:, ~ours].any(axis=1) & (~table).any(axis=1)
        ranked = sorted(np.flatnonzero(broader).tolist(), key=lambda row: table[row].sum())
        support, others = self.space.support(need), [self.conditions[row] for row in ranked]
        for other in [each for each in others if support & self.space.support(each)][:5]:
            for probe in range(3):
                self._probe([*without, other], redrawn=0, grow=probe > 0)

    def _challenge_by_relations(self, need: Condition) -> None:
        """`a > 0 and b == 0` may be the least case of `a != b`."""
        named = frozenset().union(*(each.names for each in self.needs))
        relations = [
            each
            for each in self.conditions
            if need.names < each.names <= named and not each.has_addition
        ]
        for relation in relations[:4]:
            rest = [each for each in self.needs if not each.names <= relation.names]
            for _ in range(3):
                self._probe([*rest, relation, need.negated], redrawn=0, grow=True)

    def _try_whole_tiles(self, need: Condition) -> None:
        """What starts just past one tile may be in the tail, which whole tiles do not have."""
        size = need.bound
        if size and size.operator == ">" and size.number in (4, *TILES):
            for tiles in range(2, 6):
                self._probe([*self.needs, f"{size.name} == {tiles * size.number}"], redrawn=0)

    def _drop_if_unneeded(self, need: Condition) -> None:
        """Drop a condition if a quite different case fails without it, and by the same fault."""
        counterexamples = 0  # one alone may be an accident
        for _ in range(FAR_PROBES):
            case = self._probe(self._without(need), redrawn=0.5, grow=True)
            shows_event = not self.event or self.event.holds(self.runs[-1][0])
            if case and shows_event and self.trials.depends_on(case, self._firm()):
                counterexamples += 1
            if counterexamples == 2:
                self.needs.remove(need)
                return

    def _probe(
        self, conditions: Sequence[Condition | str], redrawn: float, grow: bool = False
    ) -> CaseWithFacts | None:
        """Try a variant that meets the conditions, with a share of its knobs `redrawn`.

        Returns it if it fails, with the shrunk case's data or with some other.
        """
        rng, old = self.trials.rng, self.shrunk.facts
        space = self.space.narrowed(*conditions)
        other_case = rng.choice(self.background)
        point = old | {
            knob.name: other_case[knob.name] for knob in self.knobs if rng.random() < redrawn
        }
        if grow:
            for name in self.trials.kernel.bins.growable:
                point[name] += rng.randint(0, 4)
        facts = solve(space, point, rng)
        if facts and (opened := self.trials.with_gates_opened(old, facts)) != facts:
            facts = solve(space, opened, rng)
        if facts is None:
            return None
        recipes = ("plain", "same") if self.any_data else ("same", "plain", "same")
        variants = chain(
            [self.trials.refitted(self.shrunk, facts, tiled=not self.any_data)],
            (self.trials.refilled(facts, recipe) for recipe in recipes),
        )
        recorded = len(self.runs)
        failing = next(filter(self._trial, variants), None)
        if failing and self.rare_data and self._fails_on_plain_data(facts):
            del self.runs[recorded:]  # which this fault does not, so it is likely another
            return None
        if failing or len(self.runs) - recorded > len(recipes):
            self.points.append(facts)
            self.failed.append(failing is not None)
        return failing

    def _fails_on_plain_data(self, facts: Facts) -> bool:
        return all(self.trials.trial(self.trials.refilled(facts, "plain"))[0] for _ in range(2))

    def _trial(self, case: CaseWithFacts) -> bool:
        failed, verdict = self.trials.trial(case)
        # A variant that is refused, or that meets another finding, says nothing of this one.
        if failed or (verdict.failure is None and verdict.refused is None) or not self.runs:
            self.runs.append((observed(case, verdict), failed))
        return failed

    def _needed_event(self) -> Condition | None:
        """An event that comes with every failure, and whose absence explains most of the passes."""
        cases, failed = (
            [facts for facts, _ in self.runs],
            np.array([failed for _, failed in self.runs]),
        )
        events = [event for event in self.events if event.holds(cases[0])]
        inside = meeting(self.needs, cases)
        failing, passing = inside & failed, inside & ~failed
        if not events or min(failing.sum(), passing.sum()) < 5:
            return None
        table = truth_table(events, cases)
        with_every_failure = table[:, failing].mean(axis=1) > 0.97
        explained = np.where(with_every_failure, (~table[:, passing]).mean(axis=1), 0)
        return events[explained.argmax()] if explained.max() > 0.5 else None
