"""Learns what a failure needs, by varying its shrunk case.

A trigger is a few conditions that hold of that case. Variants are tried inside the trigger and just
outside each of its conditions, and the trigger that best explains which of them failed is kept.
The fit is statistical because the evidence is noisy: a variant can miss the fault by its data, or
run into another fault.
"""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.casefile import Specimen
from kfuzz.core.expr import Facts, conjuncts, negation, parse
from kfuzz.core.finding import Trigger
from kfuzz.core.signature import Knob, Role
from kfuzz.core.solver import solve
from kfuzz.engine.coverage import Coverage, meeting, truth_table
from kfuzz.engine.describe import observed
from kfuzz.engine.lab import Lab, Spent

ROUNDS = 5
INSIDE_PROBES = 14  # a round
OUTSIDE_PROBES = 8  # for each condition, when it first joins the trigger
BACKGROUND = 120  # cases that are drawn but not run, to tell how broad each condition is
MOST_SOURCES = 8  # a fact of more knobs than this, such as the total work, explains nothing
STRAY_RATE = 0.01  # the chance that a variant outside the trigger fails all the same
CONDITION_COST = 3.0  # the log-likelihood that a condition must earn


def triage(lab: Lab, coverage: Coverage, seed: Specimen) -> Trigger:
    study = _Study(lab, coverage, seed)
    with suppress(Spent):
        study.run()
    return study.trigger()


class _Study:
    def __init__(self, lab: Lab, coverage: Coverage, seed: Specimen) -> None:
        self.lab, self.seed, self.events = lab, seed, coverage.events
        most = {fact: max(4 * seed.facts[fact], 20_000) for fact in ("work", "footprint")}
        self.space = lab.space.narrowed(*(f"{fact} <= {n}" for fact, n in most.items()))
        self.knobs = [knob for knob in self.space.knobs.values() if knob.role is not Role.RECIPE]
        drawn = (lab.kernel.strategy.sample(self.space, lab.rng, 1) for _ in range(BACKGROUND))
        self.background = [facts for facts in drawn if facts] or [seed.facts]
        self.conditions = list(dict.fromkeys(self._candidates(coverage)))
        self.in_background = truth_table(self.conditions, self.background)
        self.points, self.failed = [seed.facts], [True]  # each variant's knobs, and its fate
        self.runs: list[tuple[Facts, bool]] = []  # each trial's facts and events, and its fate
        self.any_data = self.rare_data = False
        # Shrinking could not move these, which is the first guess at what matters.
        guess = (self._beyond_default(knob) for knob in self.knobs)
        self.needs = [self.conditions.index(text) for text in guess if text in self.conditions]

    def run(self) -> None:
        self._trial(self.seed)
        refills = (self.lab.refilled(self.seed.facts, r) for r in ("plain", "same") * 3)
        fates = [self._trial(each) for each in refills]
        self.any_data, self.rare_data = sum(fates) >= 5, not any(fates[::2])
        for knob in self.knobs:
            for value in self._other_values(knob):
                self._probe([f"{knob.name} == {value!r}"], stir=0)
        challenged: set[int] = set()
        for _ in range(ROUNDS):
            needs = [self.conditions[index] for index in self.needs]
            for index in self.needs:
                if index not in challenged:
                    challenged.add(index)
                    self._challenge(index, needs)
            for probe in range(INSIDE_PROBES):
                self._probe(needs, stir=(0.15, 0.3, 0.6)[probe % 3])
            before, self.needs = self.needs, self._fit()
            if set(before) == set(self.needs):
                return

    def trigger(self) -> Trigger:
        needs = [self.conditions[index] for index in sorted(self.needs)]
        inside = meeting(needs, self.points) & np.array(self.failed)
        failing = [facts for facts, keep in zip(self.points, inside, strict=True) if keep]
        involved = frozenset().union(*(self.space.support(parse(need)) for need in needs))
        independent = [
            knob.name
            for knob in self.knobs
            if knob.name not in involved and len({facts[knob.name] for facts in failing}) > 1
        ]
        events = self._needed_events(needs)
        unexplained = set(events) <= {"off_by_one"}
        return Trigger(
            needs + events,
            independent,
            self.any_data and unexplained,
            self.rare_data and unexplained,
        )

    def _candidates(self, coverage: Coverage) -> Iterator[str]:
        """Conditions that hold of the case. Among equals, the earlier one is preferred."""
        facts = self.seed.facts
        texts = [self._beyond_default(knob) for knob in self.knobs]
        for knob in self.knobs:
            name, value = knob.name, facts[knob.name]
            if isinstance(value, bool):
                texts.append(f"not {name}")
            elif isinstance(value, str):
                texts += [f"{name} == {value!r}", *(f"{name} != {v!r}" for v in knob.values)]
            else:
                texts.append(f"{name} == {value}")
                texts += [] if knob.codes else _about_number(name, value)
        for name, _ in self.space.derived:
            if 0 < len(self.space.sources[name]) <= MOST_SOURCES:
                texts += [f"{name} == {facts[name]}", *_about_number(name, facts[name])]
        for point in coverage.points:
            texts += conjuncts(point)
        texts += [text for text in self.lab.kernel.coverage.relations if self._applies(text)]
        return (text for text in texts if parse(text).value(facts))

    def _applies(self, condition: str) -> bool:
        return parse(condition).names <= self.space.sources.keys()

    def _beyond_default(self, knob: Knob) -> str:
        """That the knob is off its default in the direction that the case has it."""
        name, value = knob.name, self.seed.facts[knob.name]
        if value == knob.default:
            return "False"
        if isinstance(value, bool):
            return name if value else f"not {name}"
        if isinstance(value, str):
            return f"{name} == {value!r}"
        signed = knob.codes or knob.values[0] < knob.default or not isinstance(knob.values, range)
        return f"{name} {'!=' if signed else '>'} {knob.default}"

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

    def _challenge(self, index: int, needs: list[str]) -> None:
        """Try to fail without one condition: with more room, or with a broader one in its place."""
        need = self.conditions[index]
        without = [*(other for other in needs if other != need), negation(need)]
        for probe in range(OUTSIDE_PROBES):
            self._probe(without, stir=0.05, grow=probe > 1)
        ours, table = self.in_background[index], self.in_background
        broader = table[:, ours].all(axis=1) & table[:, ~ours].any(axis=1) & (~table).any(axis=1)
        support = self.space.support(parse(need))
        ranked = sorted(np.flatnonzero(broader).tolist(), key=lambda other: table[other].sum())
        related = [i for i in ranked if support & self.space.support(parse(self.conditions[i]))]
        for other in related[:5]:
            for probe in range(3):
                self._probe([*without, self.conditions[other]], stir=0, grow=probe > 0)

    def _probe(self, conditions: list[str], stir: float, grow: bool = False) -> None:
        """Try a variant that meets the conditions, with a share `stir` of its knobs redrawn."""
        rng, old = self.lab.rng, self.seed.facts
        space = self.space.narrowed(*conditions)
        donor = rng.choice(self.background)
        point = old | {knob.name: donor[knob.name] for knob in self.knobs if rng.random() < stir}
        if grow:
            for name in self.lab.kernel.coverage.room:
                point[name] = old[name] + rng.randint(0, 4)
        facts = solve(space, point, rng)
        if facts and (opened := self.lab.with_gates_opened(old, facts)) != facts:
            facts = solve(space, opened, rng)
        if facts is None:
            return
        recipes = ("plain", "same") if self.any_data else ("same", "plain", "same")
        failed = self._trial(self.lab.refitted(self.seed, facts, tiled=not self.any_data)) or any(
            self._trial(self.lab.refilled(facts, recipe)) for recipe in recipes
        )
        self.points.append(facts)
        self.failed.append(failed)

    def _trial(self, specimen: Specimen) -> bool:
        failed, verdict = self.lab.trial(specimen)
        self.runs.append((observed(specimen, verdict), failed))
        return failed

    def _fit(self) -> list[int]:
        """Climb from the present trigger by dropping, adding or swapping one condition."""
        table, failed = truth_table(self.conditions, self.points), np.array(self.failed)
        # The order of the candidates decides between two ways to say one thing.
        bonus = -1e-4 * np.arange(len(self.conditions)) / len(self.conditions)

        def score(needs: list[int]) -> float:
            inside = np.asarray(table[needs].all(axis=0))
            fit = _log_likelihood(inside[None], failed)[0] + bonus[needs].sum()
            return float(fit - CONDITION_COST * len(needs))

        best = list(self.needs)
        while True:
            bases = [best, *([i for i in best if i != dropped] for dropped in best)]
            options = list(bases)
            for base in bases:
                gains = _log_likelihood(table & table[base].all(axis=0), failed) + bonus
                options.append(list(dict.fromkeys([*base, int(gains.argmax())])))
            winner = max(options, key=score)
            if score(winner) <= score(best):
                return best
            best = winner

    def _needed_events(self, needs: list[str]) -> list[str]:
        """What the data must do, and whether the error is always a single step."""
        if not self.runs:
            return []
        cases = [facts for facts, _ in self.runs]
        inside = meeting(needs, cases)
        failed = np.array([fate for _, fate in self.runs])
        failing, passing = inside & failed, inside & ~failed
        if failing.sum() < 5:
            return []
        own = cases[0]
        events = [name for name in self.events if own.get(name)]
        needed = []
        if passing.sum() >= 5 and events:
            table = truth_table(events, cases)
            explained = (~table[:, passing]).mean(axis=1) * (table[:, failing].mean(axis=1) > 0.97)
            needed += [events[explained.argmax()]] if explained.max() > 0.6 else []
        if own.get("off_by_one") and truth_table(["off_by_one"], cases)[0, failing].mean() > 0.9:
            needed.append("off_by_one")
        return needed


def _about_number(name: str, value: int) -> list[str]:
    texts = [f"{name} > {value - 1}", f"{name} < {value + 1}", f"{name} != 0", f"{name} < 0"]
    texts += [f"{name} > {limit}" for limit in (0, 1, 2, 4, 8, 16, 32, 64, 128, 256)]
    if value > 1:
        texts += [f"{name} % {tile} {op} 0" for tile in (2, 4, 8, 16, 32) for op in ("!=", "==")]
    return texts


def _log_likelihood(inside: Array, failed: Array) -> Array:
    """Of the variants' fates, for each row's idea of which variants lie inside the trigger."""
    fails, passes = (inside & failed).sum(axis=1), (inside & ~failed).sum(axis=1)
    rate = (fails + 0.5) / (fails + passes + 1)
    strays = failed.sum() - fails
    result: Array = fails * np.log(rate) + passes * np.log1p(-rate) + strays * np.log(STRAY_RATE)
    return result
