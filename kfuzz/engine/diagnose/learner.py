"""Learns a failure's trigger: a few conditions that hold for its smallest case.

The learner fits a conjunction to the log of trials, then plans probes that could prove it wrong:
inside it, just outside each condition, and wherever a rival trigger predicts otherwise. It runs a
probe if the outcome is uncertain enough to justify the cost. A fast target thus runs them all, and
one that compiles runs only the most informative.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations

import numpy as np

from kfuzz.engine.diagnose.candidates import TILES, beyond_defaults, candidates, pair_candidates
from kfuzz.engine.diagnose.causes import Causes
from kfuzz.engine.diagnose.fit import Fit
from kfuzz.engine.diagnose.probes import Plan, Probes
from kfuzz.engine.diagnose.scope import on_earlier_call
from kfuzz.engine.diagnose.trials import Trial, knobs_key
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.truth import meeting

# A probe is worth MIN_WORTH steps, plus WORTH_OF_DOUBT times the chance of an unexpected outcome.
MIN_WORTH, WORTH_OF_DOUBT = 15, 5000
STEPS_BETWEEN_FITS = 100
MAX_PROBES = 300
MAX_READ = 800  # trials read at once; earlier diagnoses leave many, and a sample is enough
MIN_TO_PRUNE = 30  # after this many failures, the conditions that most of them lack are dropped
REDRAWN = (0, 0.1, 0.2, 0.2, 0.4, 0.6, 1, 1)  # the share of knobs that each variant draws anew
NEARLY_ALL, LOOSE_RATE = 0.95, 0.5
TIGHT_RATE = 0.7  # if the causes alone give a higher failure rate, few passes need explaining
RIVALS = 4  # the number of alternatives tried for each condition
RIVAL_MARGIN = 3.5  # a rival scores at most this much less
NOT_A_CAUSE = 1.0  # the extra cost of a condition that may only make the bug visible
MAX_TESTED = 6  # the max number of failures without a condition to test for being this bug


class Learner:
    def __init__(self, probes: Probes, coverage: Coverage, covering: Sequence[Trial] = ()) -> None:
        """Start from the smallest case. The trigger must also hold for those in `covering`."""
        self.probes, self.study, self.causes = probes, probes.study, Causes(probes)
        anchors = [probes.smallest, *covering]
        costs: dict[Condition, float] = {}
        for anchor in reversed(anchors):
            costs |= self._candidates(coverage, anchor)
        costs = {c: cost for c, cost in costs.items() if all(c.holds(a.facts) for a in anchors)}
        self._may_be_refuted = {need for need in costs if not self.causes.is_cause(need)}
        # `stride % 8 == 1` counts as a cause, and would stand in for `stride == 1` if it cost less.
        self._may_fit_by_chance = self._may_be_refuted | {need for need in costs if need.remainder}
        self.fit = Fit(
            {c: cost + NOT_A_CAUSE * (c in self._may_be_refuted) for c, cost in costs.items()}
        )
        self.evidence: list[Trial] = []  # the rows of the fit
        # Shrinking could not move these knobs, which is the first guess at what matters.
        self.needs = [need for need in self._off_default() if need in self.fit]
        self._own_causes = [] if covering else self.causes.among(self.needs)
        self._read = 0  # how many of the log's trials have been read
        self._plans: list[Plan] = []
        self._asked: set[Hashable] = set()
        self._probes_left = MAX_PROBES

    def learn(self) -> None:
        """Alternate between running probes and refitting, until no probe is worth its cost."""
        self._probes_left = max(self._probes_left, MAX_PROBES // 5)
        self._plan_probes()
        self.refit()
        while True:
            if len(self.probes.starts) >= MIN_TO_PRUNE:
                self.fit.keep_likely([*self.needs, *self._own_causes])
            self._plan_probes()
            if not self._run_best_probes():
                return
            self.refit()

    def keep_true_of(self, terms: Sequence[Sequence[Condition]]) -> None:
        """Fit only conditions that nearly all failures inside each of these conjunctions meet."""
        self.read_log()
        for term in terms:
            rows = meeting(term, [trial.facts for trial in self.evidence])
            self.fit.keep(self.fit.common(rows, NEARLY_ALL))
        self.needs = [need for need in self.needs if need in self.fit]
        self.refit()

    def refit(self) -> bool:
        """Fit the trigger to all trials so far, and return whether its conditions changed."""
        before = set(self.needs)
        witnesses: list[int] = []
        self.read_log()
        while True:
            self.fit.rule_out(self._may_be_refuted, witnesses)
            self.needs = self.fit.best(self.needs)
            more = next(filter(None, map(self._refuting_rows, self.needs)), None)
            if more is None:
                break
            witnesses += more
        if self._is_off_track():
            self.needs = self._own_causes
        # Some condition will fit any outlying pass by chance. So each time one is dropped, the
        # others like it cost more. Otherwise the learner would try them all in turn.
        has_few_passes = self.fit.rate(self.fit.meeting(self.causes.among(self.needs))) > TIGHT_RATE
        if has_few_passes and self._may_be_refuted & (before - set(self.needs)):
            self.fit.charge(self._may_fit_by_chance - set(self.needs), NOT_A_CAUSE)
        self.probes.starts = self._failures(self.fit.meeting(self.needs)) or self.probes.starts
        return set(self.needs) != before

    def _is_off_track(self) -> bool:
        """Return whether the trigger fits only because it includes the failures of other bugs.

        It then lacks a condition that causes the smallest case to fail, and fewer cases fail inside
        it than under those conditions.
        """
        fit, own = self.fit, self._own_causes
        if set(own) <= set(self.needs):
            return False
        return fit.rate(fit.meeting(self.needs)) < min(fit.rate(fit.meeting(own)), LOOSE_RATE)

    def _candidates(self, coverage: Coverage, anchor: Trial) -> dict[Condition, float]:
        space, with_data = self.probes.space, self.probes.may_need_values
        costs = candidates(space, coverage, anchor.facts, anchor.case if with_data else None)
        if len(anchor.calls) == 2:
            first = anchor.calls[0]
            own = candidates(space, coverage, anchor.earlier_facts, first if with_data else None)
            costs |= {on_earlier_call(condition): cost for condition, cost in own.items()}
            costs |= pair_candidates(space, first.facts, anchor.facts)
        return costs

    def _off_default(self) -> Iterator[Condition]:
        *earlier, last = self.probes.smallest.calls
        yield from beyond_defaults(self.probes.knobs, last.facts)
        for call in earlier:
            yield from map(on_earlier_call, beyond_defaults(self.probes.knobs, call.facts))

    def read_log(self) -> None:
        trials, count = self.study.log.trials, len(self.probes.smallest.calls)
        new = [trial for trial in trials[self._read :] if len(trial.calls) == count]
        new = new[:: len(new) // MAX_READ + 1]
        judged = {t: shown for t in new if (shown := self.study.counts_as(t)) is not None}
        self._read = len(trials)
        # Where no condition is on the values, passing fills with equal events make one row.
        rows: dict[Hashable, list[Trial]] = {}
        for trial, shown in judged.items():
            is_own_row = shown or self.probes.may_need_values
            knobs = (knobs_key(self.probes.space.signature, call.facts) for call in trial.calls)
            key = (*knobs, *trial.verdict.events.values())
            rows.setdefault(trial if is_own_row else key, []).append(trial)
        firsts = [group[0] for group in rows.values()]
        weights = [sum(map(_weight, group)) for group in rows.values()]
        self.evidence += firsts
        self.fit.add(
            [trial.facts for trial in firsts], [judged[trial] for trial in firsts], weights
        )

    def _failures(self, rows: np.ndarray) -> list[Trial]:
        return [self.evidence[row] for row in np.flatnonzero(rows & (self.fit.fails > 0))]

    def _rest(self, *dropped: Condition) -> list[Condition]:
        return [need for need in self.needs if need not in dropped]

    def _refuting_rows(self, need: Condition) -> list[int]:
        """Return the rows in which the bug shows without a condition that is not a cause.

        A failure that lacks the condition may be another bug's. It counts as this one's if it
        depends on the causes, and so do most like it.
        """
        if need not in self._may_be_refuted:
            return []
        rest, fit = self._rest(need), self.fit
        strays = np.flatnonzero(fit.meeting(rest) & ~fit.meeting([need]) & (fit.fails > 0))
        tested = self.causes.among(rest)
        ours = {r: self.causes.depends_on(self.evidence[r], tested) for r in strays[:MAX_TESTED]}
        rows = [int(row) for row, is_ours in ours.items() if is_ours]
        return rows if len(rows) > 2 * list(ours.values()).count(False) else []

    def _run_best_probes(self) -> bool:
        """Run the plans that are most worth their cost, and return whether there was one."""
        probes, log = self.probes, self.study.log
        if not self._plans or self._probes_left <= 0:
            return False
        # A plan has no data yet, so assume that its data is like the smallest case's.
        predicted = [probes.smallest.facts | plan.facts for plan in self._plans]
        chances = self.fit.chances(self.needs, predicted)
        costs = np.array([probes.cost(plan) for plan in self._plans])
        costs = costs + chances * self.study.failure_cost
        worth = (MIN_WORTH + WORTH_OF_DOUBT * np.minimum(chances, 1 - chances)) / costs
        done, limit = set(), log.spent + STEPS_BETWEEN_FITS
        for place in np.argsort(-worth, kind="stable"):
            if worth[place] < 1 or log.spent >= limit:
                break
            probes.run(self._plans[place])
            done.add(place)
        self._plans = [plan for place, plan in enumerate(self._plans) if place not in done]
        self._probes_left -= len(done)
        return bool(done)

    def _plan_probes(self) -> None:
        self._plans += filter(None, self._new_plans())

    def _is_new(self, *conditions: Condition) -> bool:
        is_new = frozenset(conditions) not in self._asked
        self._asked.add(frozenset(conditions))
        return is_new

    def _new_plans(self) -> Iterator[Plan | None]:
        near, needs = self.probes.near, self.needs
        if self._is_new(*needs):
            yield from (near(needs, redrawn) for redrawn in REDRAWN * 2)
        for need in needs:
            if self._is_new(need.negated):
                without = [*self._rest(need), need.negated]
                yield near(without, 0, self.probes.smallest)
                yield from (near(without, redrawn) for redrawn in REDRAWN[1:])
                for size in self._distinguishing_sizes(need):
                    yield near([*self._rest(need), size], 0, self.probes.smallest)
        if self.evidence:
            yield from self._plans_against_rivals()

    def _distinguishing_sizes(self, need: Condition) -> Iterator[Condition]:
        """Yield sizes that distinguish a threshold or a single value from a partial last tile."""
        for name in sorted(need.names):
            value = self.probes.smallest.facts[name]
            if type(value) is int:
                sizes = [4 * number for number in need.numbers if number > value]
                if value > 2:
                    sizes += [tiles * (value - 1) for tiles in (2, 3)]
                    sizes += [value + step for step in (-1, 1, 3)]
                if value > 2 or (value > 0 and need.is_equality):
                    sizes += [value + tile for tile in TILES]
                yield from filter(self._is_new, (parse(f"{name} == {size}") for size in sizes))

    def _plans_against_rivals(self) -> Iterator[Plan | None]:
        """Plan probes that tell this trigger from others that fit nearly as well."""
        near, needs, cutoff = (
            self.probes.near,
            self.needs,
            self.fit.score(self.needs) - RIVAL_MARGIN,
        )
        for dropped in (*combinations(needs, 1), *combinations(needs, 2)):
            rest, outside = self._rest(*dropped), all_of(*dropped).negated
            rivals = [rival for rival in self.fit.additions(rest, cutoff) if rival not in dropped]
            for rival in rivals[:RIVALS]:
                if self._is_new(rival, outside):
                    yield near([*rest, rival, outside], 0.1)
                    yield near([*needs, rival.negated], 0.1)


def _weight(trial: Trial) -> float:
    """Return a trial's weight as evidence.

    A pass whose outputs are all zero counts for less: every window may lie in the padding.
    """
    outputs = trial.verdict.outcome
    if trial.symptom or not isinstance(outputs, dict):
        return trial.weight
    return trial.weight if any(map(np.count_nonzero, outputs.values())) else trial.weight / 4


def failures_inside(learner: Learner, terms: Sequence[Sequence[Condition]]) -> list[Trial]:
    """Return the trials that showed the bug, and that meet one of the conjunctions."""
    failures = [trial for trial in learner.evidence if learner.study.shows(trial)]
    facts = [trial.facts for trial in failures]
    inside = np.any([meeting(term, facts) for term in terms], axis=0)
    return [trial for trial, is_inside in zip(failures, inside, strict=True) if is_inside]
