"""Runs variants of a shrunk case that meet chosen conditions, and keeps what came of each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.finding import Symptom
from kfuzz.core.oracle import Expected
from kfuzz.engine.comparison import Verdict
from kfuzz.engine.diagnose.candidates import varied_knobs
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.symptoms import may_hide, symptom_of
from kfuzz.engine.diagnose.trials import TAME, Trials
from kfuzz.engine.search.wanted_data import likely_where, parted, with_edits
from kfuzz.space.conditions import Condition
from kfuzz.space.solver import solve
from kfuzz.space.truth import meeting

BACKGROUND = 60  # cases that are drawn, for their knobs to be mixed into the variants
SMALL = 20_000  # a variant may always have this much work and footprint
FRESH_FILLS = 16
IN_A_ROW = 8  # so many fresh fills that all fail show that the data plays no part
SPARE_MOVES = 3
EVENT_FILLS = 5  # tries at data that has an event
TAME_FILLS = 4


@dataclass(eq=False)
class Sample:
    case: CaseWithFacts
    verdict: Verdict
    facts: Facts  # with what happened to its data
    failed: bool
    weight: float = 1


class Probes:
    def __init__(
        self, trials: Trials, shrunk: CaseWithFacts, symptom: Symptom, avoid: Sequence[Condition]
    ) -> None:
        """`avoid` are the triggers of other faults. Inside them, a failure would tell nothing."""
        self.trials, self.shrunk, self.symptom, self.rng = trials, shrunk, symptom, trials.rng
        most = {fact: max(4 * shrunk.facts[fact], SMALL) for fact in ("work", "footprint")}
        self.space = trials.space.narrowed(*(f"{fact} <= {n}" for fact, n in most.items()))
        self.clear = [each.negated for each in avoid if not each.value(shrunk.facts)]
        self.knobs = varied_knobs(self.space)
        self._draws = trials.kernel.strategy.draws(self.space, self.rng)
        self.background = [self.space.facts(point) for point in islice(self._draws, BACKGROUND)]
        self.samples: list[Sample] = []
        self.fresh_rate = 1.0  # the share of fresh fills on which the shrunk case fails
        self.plain_fails = True  # whether any fill of uniformly random values does
        self.is_of_rounding = False  # it errs by one step on any data, so more is another fault
        self.kept: Sequence[str] = ()  # the inputs whose values it needs
        self._tame: dict[Sample, bool] = {}

    def run(self, case: CaseWithFacts) -> Sample | None:
        """None if it says nothing of this fault: it was refused, met another, or passed with some
        output unjudged, which may be just the one that is wrong."""
        return self.add(case, *self.trials.trial(case))

    def add(self, case: CaseWithFacts, failed: bool, verdict: Verdict) -> Sample | None:
        if verdict.refused is not None:
            return None
        failure = verdict.failure
        if failure and not failed and may_hide(symptom_of(failure, None), self.symptom):
            return None
        if failure is None and any(map(_is_partly_unjudged, verdict.expected.values())):
            return None
        facts = observed(case, verdict)
        if failed and self.is_of_rounding and not facts["off_by_one"]:
            return None
        self.samples.append(Sample(case, verdict, facts, failed))
        return self.samples[-1]

    def vary_data(self, original: CaseWithFacts | None) -> None:
        """Tries the shrunk case's knobs on fresh data, and the case that it came from."""
        trials, facts, fails = self.trials, self.shrunk.facts, []
        for recipe in ("plain", "any", "plain", "same") * (FRESH_FILLS // 4):
            sample = self.run(trials.refilled(facts, recipe))
            fails.append(bool(sample and sample.failed))
            if fails == [True] * IN_A_ROW:
                break
        self.fresh_rate, self.plain_fails = sum(fails) / len(fails), any(fails[::2])
        steps = [sample.facts["off_by_one"] for sample in self.samples if sample.failed]
        seen = self.run(original) if original else None
        if seen and seen.facts["off_by_one"]:
            steps.append(True)
        self.is_of_rounding = trials.shows_whole_error and len(steps) > 1 and all(steps)
        if self.fresh_rate < 0.5:
            self.kept = trials.needed_inputs(self.shrunk)

    def probe(
        self, conditions: Sequence[Condition], redrawn: float, near: Facts | None = None
    ) -> Sample | None:
        """Tries a variant that meets the conditions, on several data. Returns it if it fails.

        It starts from `near`, or else from any case that failed, with a share of knobs `redrawn`.
        """
        on_knobs, on_data = parted(self.space, conditions)
        facts = self.variant(on_knobs, redrawn, near)
        if facts is None:
            return None
        tried = []
        for case in self._fills(facts):
            if sample := self.run(with_edits(case, on_data, self.rng)):
                tried.append(sample)
                if sample.failed:
                    break
        if len(tried) > 1 and tried[-1].failed and self.needs_other_data(tried[-1]):
            self.samples.remove(tried.pop())
        for sample in tried:
            if not sample.failed:
                sample.weight = 1 / len(tried)
                # Unless the data may be in the trigger, only the knobs' fate matters.
                if tried[-1].failed and self.fresh_rate == 1:
                    sample.weight = 1 / 12
        return tried[-1] if tried and tried[-1].failed else None

    def variant(
        self, on_knobs: Sequence[Condition], redrawn: float, near: Facts | None = None
    ) -> Facts | None:
        """The knobs of what `probe` would try."""
        failures = [sample.facts for sample in self.samples if sample.failed]
        start = near or self.rng.choice(failures or [self.shrunk.facts])
        return self.moved(self._mixed(start, redrawn), on_knobs)

    def fresh(self, conditions: Sequence[Condition]) -> Sample | None:
        """Runs a newly drawn case that is moved into the conditions, as a run would make it."""
        on_knobs, on_data = parted(self.space, conditions)
        facts = self._fresh_point(on_knobs, on_data)
        for _ in range(EVENT_FILLS if facts else 0):
            assert facts is not None
            sample = self.run(with_edits(self.trials.refilled(facts), on_data, self.rng))
            if sample and all(_is_met(each, sample.facts) for each in on_data):
                return sample
        return None

    def _fresh_point(
        self, on_knobs: Sequence[Condition], on_data: Sequence[Condition]
    ) -> Facts | None:
        point = next(self._draws)
        aims = likely_where(self.trials.kernel, self.space, on_data)
        facts = self.moved(point, [*on_knobs, *aims]) if aims else None
        return facts or self.moved(point, on_knobs)

    def moved(self, point: Facts, conditions: Sequence[Condition]) -> Facts | None:
        """The nearest point that meets the conditions, clear of other faults if it can be."""
        space, before = self.space.narrowed(*conditions), self.space.facts(point)
        # Many rivals cannot be told apart at all, and the solver would spend every move on them.
        facts = solve(space, point, self.rng, moves=len(conditions) + SPARE_MOVES)
        if facts is None:
            return None
        opened = [k for k in self.knobs if k.has_effect(facts) and not k.has_effect(before)]
        if opened:
            donors = [each for each in self.background if opened[0].has_effect(each)]
            donor = self.rng.choice(donors or [facts])
            facts = solve(space, facts | {k.name: donor[k.name] for k in opened}, self.rng) or facts
        if not all(each.value(facts) for each in self.clear):
            facts = solve(space.narrowed(*self.clear), facts, self.rng) or facts
        return facts

    def passes_without(self, case: CaseWithFacts, need: Condition) -> bool | None:
        """Whether a failure goes away once one condition is false. None if it cannot be tried."""
        variant = self.trials.without(case, need)
        if variant is None:
            return None
        _, verdict = self.trials.trial(variant)
        return None if verdict.refused is not None else verdict.failure is None

    def needs_other_data(self, sample: Sample) -> bool:
        """Whether its knobs pass on small values, where the shrunk case's fail on any.

        It is then of another fault, which needs some large or special value.
        """
        if self.fresh_rate < 1 or not self._fails_on_tame_data(self.samples[0]):
            return False
        return not self._fails_on_tame_data(sample)

    def _fails_on_tame_data(self, sample: Sample) -> bool:
        if sample not in self._tame:
            tame = {name: TAME for name in self.space.recipes if TAME in self.space.allowed[name]}
            fills = (self.trials.refilled(sample.case.facts | tame) for _ in range(TAME_FILLS))
            self._tame[sample] = any(self.trials.trial(each)[1].failure for each in fills)
        return self._tame[sample]

    def _mixed(self, start: Facts, redrawn: float) -> Facts:
        rng, least = self.rng, self.shrunk.facts
        point = {name: start[name] for name in self.space.knobs}
        donor = rng.choice(self.background)
        for knob in self.knobs:
            if rng.random() >= redrawn:
                continue
            point[knob.name] = donor[knob.name]
            # Most drawn values may lie below the one at which the fault begins.
            if knob.is_quantity and least[knob.name] > knob.default and rng.random() < 0.6:
                point[knob.name] = least[knob.name] + rng.randint(1, abs(least[knob.name]) + 4)
        return point

    def _fills(self, facts: Facts) -> Iterator[CaseWithFacts]:
        trials = self.trials
        if self.kept:
            yield trials.refilled_around(self.shrunk, self.kept, facts, "plain")
            if len(self.kept) < len(self.shrunk.inputs):
                yield trials.refitted(self.shrunk, facts, tiled=True)
        yield trials.refilled(facts, "plain")
        yield trials.refilled(facts, "any")
        if self.fresh_rate < 1:
            yield trials.refilled(facts, "same")


def _is_partly_unjudged(expected: Expected) -> bool:
    if expected.low is None:
        return False
    return bool(np.any((expected.low == -np.inf) & (expected.high == np.inf)))


def _is_met(condition: Condition, facts: Facts) -> bool:
    return bool(meeting([condition], [facts])[0])
