"""Learns what a failure needs, by varying its shrunk case.

A trigger is a few conditions that hold of that case. Variants are tried inside the trigger and just
outside each of its conditions, and the trigger that best explains which of them failed is kept.
The fit is statistical because the evidence is noisy: a variant can miss the fault by its data, or
run into another fault.
"""

import re
from contextlib import suppress
from itertools import chain, combinations
from typing import Any

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts, Tensors
from kfuzz.core.finding import Trigger
from kfuzz.core.oracle import Expected, compare
from kfuzz.engine.diagnose.candidates import (
    TILES,
    beyond_default,
    candidates,
    cost,
    fit,
    transposed,
)
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.trials import BudgetExhausted, Trials
from kfuzz.engine.search.coverage import Coverage, meeting, truth_table
from kfuzz.space.conditions import negation, parse
from kfuzz.space.signature import Knob, Role
from kfuzz.space.solver import solve

ROUNDS = 5
INSIDE_PROBES = 12  # a round
OUTSIDE_PROBES = 6  # for each condition, when it first joins the trigger
FAR_PROBES = 10  # for each condition that is not firm, at the end
BACKGROUND = 100  # cases that are drawn but not run, to tell how broad each condition is


def triage(trials: Trials, coverage: Coverage, seed: CaseWithFacts) -> Trigger:
    study = _Study(trials, coverage, seed)
    with suppress(BudgetExhausted):
        study.run()
    return study.trigger()


def _turned(tensors: Tensors) -> Tensors:
    return {name: a.swapaxes(2, 3).copy() if a.ndim == 4 else a for name, a in tensors.items()}


class _Study:
    def __init__(self, trials: Trials, coverage: Coverage, seed: CaseWithFacts) -> None:
        self.trials, self.seed, self.events = trials, seed, coverage.events
        most = {fact: max(4 * seed.facts[fact], 20_000) for fact in ("work", "footprint")}
        self.space = trials.space.narrowed(*(f"{fact} <= {n}" for fact, n in most.items()))
        self.knobs = [knob for knob in self.space.knobs.values() if knob.role is not Role.RECIPE]
        drawn = (
            trials.kernel.strategy.sample(self.space, trials.rng, 1) for _ in range(BACKGROUND)
        )
        self.background = [facts for facts in drawn if facts] or [seed.facts]
        self.conditions = candidates(self.space, coverage, seed.facts)
        self.in_background = truth_table(self.conditions, self.background)
        self.points, self.failed = [seed.facts], [True]  # each variant's knobs, and its fate
        self.runs: list[tuple[Facts, bool]] = []  # each trial's facts and events, and its fate
        self.any_data = self.rare_data = False
        self.event: str | None = None  # what the data must do
        self.on_either_axis = False
        # Shrinking could not move these, which is the first guess at what matters.
        guess = (beyond_default(knob, seed.facts[knob.name]) for knob in self.knobs)
        self.needs = [text for text in guess if text in self.conditions and self._can_fail(text)]

    def _can_fail(self, condition: str) -> bool:
        """One that the user's own conditions force says nothing of the fault."""
        return not self.space.narrowed(negation(condition)).plainly_empty

    def run(self) -> None:
        unrefuted = list(filter(self._is_firm, self.needs))
        self._trial(self.seed)
        fates = [
            self._trial(self.trials.refilled(self.seed.facts, r)) for r in ("plain", "same") * 6
        ]
        self.any_data, self.rare_data = sum(fates) >= 9, not any(fates[::2])
        for knob in self.knobs:
            for value in self._other_values(knob):
                self._probe([f"{knob.name} == {value!r}"], stir=0)
        self._move_twins()
        challenged: set[str] = set()
        for _ in range(ROUNDS):
            for need in self.needs:
                if need not in challenged:
                    challenged.add(need)
                    self._challenge(need)
                    self._challenge_by_relations(need)
                    self._try_whole_tiles(need)
            for probe in range(INSIDE_PROBES):
                self._probe(self.needs, stir=(0.15, 0.3, 0.6)[probe % 3])
            before, self.needs = self.needs, self._fit(self.points, self.failed)
            if set(before) == set(self.needs):
                break
        if event := self._needed_event():
            # Conditions that only serve to bring the event about are no part of the fault.
            runs = [run for run in self.runs if run[0].get(event)]
            self.event = event
            self.needs = self._fit([facts for facts, _ in runs], [failed for _, failed in runs])
        self._restore(unrefuted)
        for need in [each for each in self.needs if not self._is_firm(each)]:
            self._doubt(need)
        self.on_either_axis = self._fails_transposed()

    def _fails_transposed(self) -> bool:
        """Whether the case, with rows for columns, leaves the trigger and still fails alike.

        No variant finds this by chance, since every knob of both axes has to move at once.
        """
        old, names = self.seed.facts, self.space.sources.keys()
        said = {name for need in self.needs for name in parse(need).names}
        if not all(transposed(name) in names for name in (*self.space.knobs, *said)):
            return False
        facts = self.space.facts({name: old[transposed(name)] for name in self.space.knobs})
        inputs, specs = _turned(self.seed.case.inputs), self.space.signature.inputs
        fits = all(array.shape == specs[name].shape_at(facts) for name, array in inputs.items())
        if not (fits and self.space.admits(facts)) or meeting(self.needs, [facts])[0]:
            return False
        failed, verdict = self.trials.trial(self.trials.specimen(facts, inputs))
        ours, theirs = self.trials.trial(self.seed)[1].outcome, verdict.outcome
        if not (failed and isinstance(ours, dict) and isinstance(theirs, dict)):
            return failed
        return compare({n: Expected(y) for n, y in _turned(ours).items()}, theirs) is None

    def _restore(self, guesses: list[str]) -> None:
        """Where failures are few, no condition earns its place. Too broad a trigger would hide
        other faults, so one that shrinking kept stays unless variants often failed without it."""
        failing = [facts for facts, failed in zip(self.points, self.failed, strict=True) if failed]
        named = frozenset().union(*(self.space.support(parse(need)) for need in self.needs))
        for guess in guesses:
            if parse(guess).names.isdisjoint(named) and meeting([guess], failing).mean() > 0.85:
                self.needs.append(guess)

    def trigger(self) -> Trigger:
        inside = meeting(self.needs, self.points) & np.array(self.failed)
        failing = [facts for facts, keep in zip(self.points, inside, strict=True) if keep]
        involved = frozenset().union(*(self.space.support(parse(need)) for need in self.needs))
        involved |= {transposed(name) for name in involved if self.on_either_axis}
        independent = [
            knob.name
            for knob in self.knobs
            if knob.name not in involved and len({facts[knob.name] for facts in failing}) > 1
        ]
        steps = [facts["off_by_one"] for facts, failed in self.runs if failed]
        single_steps = len(steps) >= 5 and steps[0] and sum(steps) > 0.9 * len(steps)
        needs = [*self.needs, *filter(None, [self.event, "off_by_one" * single_steps])]
        return Trigger(
            needs=needs,
            also=[list(map(transposed, needs))] if self.on_either_axis else [],
            firm=self._firm(),
            features=self._features(),
            independent=independent,
            any_data=self.any_data and not self.event,
            rare_data=self.rare_data and not self.event,
        )

    def _features(self) -> list[str]:
        """Of the knobs that the firm conditions name, those that the case has off their default."""
        firm = (parse(need) for need in filter(self._is_firm, self.needs))
        named = frozenset().union(*map(self.space.support, firm))
        named -= set(self.trials.kernel.coverage.room)
        return [
            k.name for k in self.knobs if k.name in named and self.seed.facts[k.name] != k.default
        ]

    def _firm(self) -> list[str]:
        return [*filter(self._is_firm, self.needs), *filter(None, [self.event])]

    def _is_firm(self, need: str) -> bool:
        """A condition that the plainest case meets too may only keep the fault in view: a large
        shift hides any error. So may a small least size, which gives the fault room to show."""
        expr = parse(need)
        if expr.value(self.space.facts({})) and not re.fullmatch(r"\w+ % \d+ == [1-9]\d*", need):
            return False
        sizes = self.trials.kernel.coverage.room if self.any_data else self.space.signature.axes
        least = re.fullmatch(r"\w+ > (\d+)", need)
        return not (least and int(least[1]) < 4 and self.space.support(expr).intersection(sizes))

    def _fit(self, cases: list[Facts], failed: list[bool]) -> list[str]:
        start = [self.conditions.index(need) for need in self.needs]
        costs = np.array([cost(condition, self.space) for condition in self.conditions])
        rows = fit(truth_table(self.conditions, cases), costs, np.array(failed), start)
        return [self.conditions[row] for row in sorted(rows)]

    def _other_values(self, knob: Knob) -> list[Any]:
        value = self.seed.facts[knob.name]
        if knob.when and not parse(knob.when).value(self.seed.facts):
            return []
        options = knob.values
        if isinstance(knob.values, range):
            steps = (value - 1, value + 1, value + 2, 2 * value + 3)
            options = (knob.default, *(knob.codes[:3] or steps))
        allowed = self.space.allowed[knob.name]
        return [each for each in dict.fromkeys(options) if each != value and each in allowed]

    def _move_twins(self) -> None:
        """Two knobs that are equal may have to be, so they are also moved together."""
        facts = self.seed.facts
        raised = [
            k.name
            for k in self.knobs
            if isinstance(k.values, range) and not k.codes and facts[k.name] > k.default
        ]
        for a, b in combinations(raised, 2):
            for value in (facts[a] - 1, facts[a] + 1, facts[a] + 2) if facts[a] == facts[b] else ():
                self._probe([f"{a} == {value}", f"{b} == {value}"], stir=0)

    def _without(self, need: str) -> list[str]:
        return [*(other for other in self.needs if other != need), negation(need)]

    def _challenge(self, need: str) -> None:
        """Try to fail without one condition: with more room, or with a broader one in its place."""
        without = self._without(need)
        for probe in range(OUTSIDE_PROBES):
            self._probe(without, stir=0.05, grow=probe > 1)
        if (size := re.fullmatch(r"(\w+) == (\d+)", need)) and int(size[2]) >= TILES[0] - 1:
            for step in (*TILES, 96, 1, 2):  # it may be a tile's tail, which comes round again
                self._probe([*without, f"{size[1]} == {int(size[2]) + step}"], stir=0)
        table = self.in_background
        ours = table[self.conditions.index(need)]
        broader = table[:, ours].all(axis=1) & table[:, ~ours].any(axis=1) & (~table).any(axis=1)
        ranked = sorted(np.flatnonzero(broader).tolist(), key=lambda row: table[row].sum())
        support, texts = self.space.support(parse(need)), [self.conditions[row] for row in ranked]
        for other in [text for text in texts if support & self.space.support(parse(text))][:5]:
            for probe in range(3):
                self._probe([*without, other], stir=0, grow=probe > 0)

    def _challenge_by_relations(self, need: str) -> None:
        """`a > 0 and b == 0` may be the least case of `a != b`."""
        named = frozenset().union(*(parse(each).names for each in self.needs))
        relations = [
            text
            for text in self.conditions
            if parse(need).names < parse(text).names <= named and " + " not in text
        ]
        for relation in relations[:4]:
            rest = [each for each in self.needs if not parse(each).names <= parse(relation).names]
            for _ in range(3):
                self._probe([*rest, relation, negation(need)], stir=0, grow=True)

    def _try_whole_tiles(self, need: str) -> None:
        """What starts just past one tile may be in the tail, which whole tiles do not have."""
        size = re.fullmatch(r"(\w+) > (\d+)", need)
        if size and int(size[2]) in (4, *TILES):
            for tiles in range(2, 6):
                self._probe([*self.needs, f"{size[1]} == {tiles * int(size[2])}"], stir=0)

    def _doubt(self, need: str) -> None:
        """Drop a condition if a quite different case fails without it, and by the same fault."""
        witnesses = 0  # one alone may be an accident
        for _ in range(FAR_PROBES):
            specimen = self._probe(self._without(need), stir=0.5, grow=True)
            shows_event = not self.event or self.runs[-1][0].get(self.event)
            if specimen and shows_event and self.trials.depends_on(specimen, self._firm()):
                witnesses += 1
            if witnesses == 2:
                self.needs.remove(need)
                return

    def _probe(
        self, conditions: list[str], stir: float, grow: bool = False
    ) -> CaseWithFacts | None:
        """Try a variant that meets the conditions, with a share `stir` of its knobs redrawn.

        Returns it if it fails, with the shrunk case's data or with some other.
        """
        rng, old = self.trials.rng, self.seed.facts
        space = self.space.narrowed(*conditions)
        donor = rng.choice(self.background)
        point = old | {knob.name: donor[knob.name] for knob in self.knobs if rng.random() < stir}
        if grow:
            for name in self.trials.kernel.coverage.room:
                point[name] += rng.randint(0, 4)
        facts = solve(space, point, rng)
        if facts and (opened := self.trials.with_gates_opened(old, facts)) != facts:
            facts = solve(space, opened, rng)
        if facts is None:
            return None
        recipes = ("plain", "same") if self.any_data else ("same", "plain", "same")
        variants = chain(
            [self.trials.refitted(self.seed, facts, tiled=not self.any_data)],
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

    def _trial(self, specimen: CaseWithFacts) -> bool:
        failed, verdict = self.trials.trial(specimen)
        # A variant that is refused, or that meets another finding, says nothing of this one.
        if failed or (verdict.failure is None and verdict.refused is None) or not self.runs:
            self.runs.append((observed(specimen, verdict), failed))
        return failed

    def _needed_event(self) -> str | None:
        """An event that comes with every failure, and whose absence explains most of the passes."""
        cases, failed = [facts for facts, _ in self.runs], np.array([fate for _, fate in self.runs])
        events = [name for name in self.events if cases[0].get(name)]
        inside = meeting(self.needs, cases)
        failing, passing = inside & failed, inside & ~failed
        if not events or min(failing.sum(), passing.sum()) < 5:
            return None
        table = truth_table(events, cases)
        explained = (~table[:, passing]).mean(axis=1) * (table[:, failing].mean(axis=1) > 0.97)
        return events[explained.argmax()] if explained.max() > 0.5 else None
