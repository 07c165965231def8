"""Learns what a failure needs, by varying its shrunk case.

A trigger is a few conditions that hold of that case. Triage goes in rounds. Each fits a trigger to
the variants tried so far, and then tries to prove it wrong: inside it, just outside each of its
conditions, and wherever a rival trigger predicts otherwise. At the end the trigger is checked on
fresh cases, which had no part in choosing it.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import combinations, compress, cycle, islice

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.finding import Check, Trigger
from kfuzz.engine.diagnose.candidates import (
    TILES,
    beyond_defaults,
    candidates,
    in_reading_order,
    transposed,
)
from kfuzz.engine.diagnose.firmness import Firmness
from kfuzz.engine.diagnose.fit import Fit
from kfuzz.engine.diagnose.mirrored import fails_transposed, joins_axes
from kfuzz.engine.diagnose.probes import Probes, Sample
from kfuzz.engine.diagnose.relations import Relations
from kfuzz.engine.diagnose.trials import BudgetExhausted
from kfuzz.engine.search.coverage import Coverage
from kfuzz.engine.search.wanted_data import parted
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.truth import meeting

ROUNDS = 8
FIRST_PROBES = 30
INSIDE_PROBES = 12  # a round
OUTSIDE_PROBES = 8  # for each condition, when it first joins the trigger
RIVALS = 4  # tried in the place of each condition, in a round
RIVAL_MARGIN = 3.5  # a rival scores at most so much less
DOUBT = 1.0  # the further cost of a condition that is not firm
# The share of cases that a doubtful condition must rule out: one on a single name, and a relation.
RULES_OUT, RELATION_RULES_OUT = 0.04, 0.12
SELDOM = 0.22  # of fresh cases. If fewer fail inside a trigger, it does not name the cause
CHECKED = 20  # fresh cases on each side
CHECK_STEPS = 3000  # for that, however few are left
CHECKS = 3  # a check that refutes the trigger is followed by more rounds
TRIALS_WANTED = 250  # with steps for fewer failing trials than this, every count above is cut


class Triage:
    def __init__(self, probes: Probes, coverage: Coverage, unnamed: Sequence[str] = ()) -> None:
        """The trigger says nothing of the knobs that are `unnamed`."""
        self.probes, self.trials, self.space = probes, probes.trials, probes.space
        self.shrunk, self.coverage, self.unnamed = probes.shrunk, coverage, frozenset(unnamed)
        # Shrinking could not move these, which is the first guess at what matters.
        guesses = beyond_defaults(probes.knobs, self.shrunk.facts)
        self.guesses = [each for each in guesses if self._may_name(each) and self._can_fail(each)]
        self.needs = list(self.guesses)
        self.fit = Fit({})
        self.check: Check | None = None
        self.on_either_axis = False
        self.data_is_open = False
        self.effort = 1.0
        self.firmness, self.relations = Firmness(probes), Relations(probes)
        self._passes_without: dict[Condition, list[int]] = {}  # the samples just short of a guess
        self._unwanted: list[Condition] = []
        self._negligible: dict[Condition, bool] = {}
        self._tried: set[frozenset[Condition]] = set()
        self._gone_without: dict[tuple[Sample, Condition], bool | None] = {}

    def run(self, original: CaseWithFacts | None = None) -> Trigger:
        """`original` is the case before it was shrunk, which should meet the trigger too."""
        with suppress(BudgetExhausted):
            self._explore(original)
            self._refine()
        for checks in range(1, CHECKS + 1):
            spare, self.trials.steps = self.trials.steps, CHECK_STEPS
            with suppress(BudgetExhausted):
                self.check = check = self._checked()
                checked = self.needs
                is_false = self.probes.kept and check.rate < SELDOM
                if spare <= 0 or checks == CHECKS or is_false or not self._refit():
                    self.needs = checked
                    if is_false:
                        self._leave_data_open()
                    self._part_the_axes()
                    self.on_either_axis = fails_transposed(self.probes, self.needs)
                    break
                self.check, self.trials.steps = None, spare
                self._refine()
        return self.trigger()

    def _part_the_axes(self) -> None:
        """`(a_h or a_w) and (b_h or b_w)` only approximates `a_h and b_h`, or the same of w."""
        on_knobs, _ = parted(self.space, self.needs)
        if self.check is None or self.check.rate == 1 or not any(n.is_choice for n in on_knobs):
            return
        both = self.needs, self.check
        self._unwanted = [each for each in self.fit.conditions if joins_axes(self.space, each)]
        self._refit()
        self._refine()
        check = self._checked()
        if check.rate > 0.9 and fails_transposed(self.probes, self.needs):
            self.check = check
        else:
            self.needs, self.check = both

    def _leave_data_open(self) -> None:
        """No condition tells which data fails. Those that were chosen only describe the shrunk
        case's own values, so the trigger keeps just flags, fixed values and the guesses."""
        sizes = self.space.sources["work"] | self.space.sources["footprint"]
        modes = [each for each in self.guesses if not each.bound and each.names.isdisjoint(sizes)]
        flags = {knob.name for knob in self.probes.knobs if not knob.is_quantity}
        plain = (each for each in self.needs if each.names <= self.space.knobs.keys())
        kept = [
            each
            for each in plain
            if each in self.guesses or each.names <= flags or (each.bound and each.is_equality)
        ]
        failed = [sample.facts for sample in self.probes.samples if sample.failed]
        kept = [each for each in kept if each in self.guesses or meeting([each], failed).all()]
        self.needs, self.data_is_open = list(dict.fromkeys([*kept, *modes])), True
        self.check = None
        self.check = self._checked()

    def widened(self, shared: Sequence[Condition], other: Trigger) -> Trigger | None:
        """The trigger of the `shared` conditions, if it holds as well as this and the `other` do.

        It does if cases fail between the two, or about as often in it as in them. The other's
        failures must now count as ours.
        """
        probes, count = self.probes, self._count(CHECKED)
        between = [*shared, all_of(*self.needs).negated, all_of(*other.needs).negated]
        found = filter(None, (probes.probe(between, redrawn=0.5) for _ in range(count)))
        # A probe may miss a condition on the data, and then it lies in one of the two.
        missed = (each for each in found if meeting(between, [each.facts])[0])
        holds = sum(bool(self._is_this_fault(each, shared)) for each in missed) >= 2
        rate = np.mean([each.rate if each else 1 for each in (self.check, other.check)])
        # A fault of some rare value strikes between the two as well. It is not one of any data.
        if not holds or other.any_data != self._strikes_on_any_data():
            samples = list(filter(None, (probes.fresh(shared) for _ in range(count))))
            least = 0.85 * rate if rate < 0.9 else 0.94
            holds = sum(each.failed for each in samples) > least * len(samples)
        if not holds:
            return None
        self.needs = list(shared)
        self.check = self._checked()
        return self.trigger()

    def _count(self, wanted: int) -> int:
        return max(round(wanted * self.effort), 2)

    def _count_to_check(self) -> int:
        return self._count(CHECKED)

    def _further_cost(self, condition: Condition) -> float:
        return 0 if self.firmness.is_firm(condition) else DOUBT

    def _explore(self, original: CaseWithFacts | None) -> None:
        probes, least, steps = self.probes, self.shrunk.facts, self.trials.steps
        first = probes.run(self.shrunk)
        self.effort = min(steps / max(steps - self.trials.steps, 1) / TRIALS_WANTED, 1)
        probes.vary_data(original)
        on_data = self.shrunk if probes.fresh_rate < 1 else None
        costs = candidates(self.space, self.coverage, first.facts if first else least, on_data)
        named = filter(self._may_name, costs)
        self.fit = Fit({each: costs[each] + self._further_cost(each) for each in named})
        for guess in self.guesses:
            count = len(probes.samples)
            if not probes.probe(self._without(guess), redrawn=0, near=least):
                self._passes_without[guess] = list(range(count, len(probes.samples)))
        for redrawn in islice(cycle((0.1, 0.2, 0.4)), self._count(FIRST_PROBES)):
            probes.probe(self.needs, redrawn)
        self._take_samples()
        self.fit.keep_likely(self.needs, share=0.6)
        self._refit()

    def _refine(self) -> None:
        for _ in range(ROUNDS if self.probes.fresh_rate > 0 else ROUNDS // 2):
            for need in self.needs:
                self._challenge(need)
            self._try_rivals()
            for redrawn in islice(cycle((0.3, 0.6, 1)), self._count(INSIDE_PROBES)):
                self.probes.probe(self.needs, redrawn)
            if not self._refit():
                return

    def _take_samples(self) -> None:
        new = self.probes.samples[len(self.fit.fails) :]
        self.fit.add([s.facts for s in new], [s.failed for s in new], [s.weight for s in new])

    def _refit(self) -> bool:
        """Returns whether the trigger has changed."""
        before, refuted = set(self.needs), list(self._unwanted)
        self._take_samples()
        while True:
            self.fit.rule_out(refuted)
            self.needs = self.fit.best(self.needs)
            need = next(filter(self._is_refuted, self.needs), None)
            if need is None:
                self._restore_guesses()
                return set(self.needs) != before
            refuted.append(need)

    def _may_name(self, condition: Condition) -> bool:
        on_knobs = self.space.can_evaluate(condition)
        return not on_knobs or self.unnamed.isdisjoint(self.space.support(condition))

    def _can_fail(self, condition: Condition) -> bool:
        """One that the user's own conditions force says nothing of the fault."""
        return not self.space.narrowed(condition.negated).plainly_empty

    def _rest(self, *dropped: Condition) -> list[Condition]:
        return [need for need in self.needs if need not in dropped]

    def _without(self, need: Condition) -> list[Condition]:
        return [*self._rest(need), need.negated]

    def _is_new(self, conditions: Sequence[Condition]) -> bool:
        is_new = frozenset(conditions) not in self._tried
        self._tried.add(frozenset(conditions))
        return is_new

    def _challenge(self, need: Condition) -> None:
        """Tries to fail without one condition, and to pass at whole tiles past a threshold."""
        if not self._is_new([need]):
            return
        for redrawn in islice(cycle((0, 0.2, 0.5, 1)), self._count(OUTSIDE_PROBES)):
            self.probes.probe(self._without(need), redrawn)
        size = need.bound
        if size is None or size.number < 2 or self.effort < 0.5:
            return
        if size.operator == ">":
            # Shrinking can stop short of the threshold of a product, as at 5 x 7 for 33.
            edge = parse(f"{size.name} == {size.number}")
            self.probes.probe([*self._rest(need), edge], redrawn=0.1)
            for tiles in (2, 2, 3, 4):
                whole = parse(f"{size.name} == {tiles * size.number}")
                self.probes.probe([*self.needs, whole], redrawn=0.1)
        if size.operator == "==":  # it may be a tile's tail, which comes round again
            for step in (1, *TILES[:-1], 3):
                again = parse(f"{size.name} == {size.number + step}")
                self.probes.probe([*self._rest(need), again], redrawn=0)

    def _try_rivals(self) -> None:
        """Probes where this trigger and one that fits nearly as well predict differently."""
        score = self.fit.score(self.needs)
        for dropped in (*combinations(self.needs, 1), *combinations(self.needs, 2)):
            rest, outside = self._rest(*dropped), all_of(*dropped).negated
            found = self.fit.additions(rest, score - RIVAL_MARGIN)
            rivals = (each for each in found if each not in dropped)
            untried = (rival for rival in rivals if self._is_new([rival, outside]))
            for rival in islice(untried, self._count(RIVALS)):
                if self.probes.probe([*rest, rival, outside], redrawn=0.1):
                    self.probes.probe([*rest, rival, outside], redrawn=0.4)
                elif self._is_new([*dropped, rival.negated]):
                    self.probes.probe([*self.needs, rival.negated], redrawn=0.1)
        # A further condition is a rival once it explains some of the passes inside the trigger.
        for further in self.fit.additions(self.needs, score - 1.5)[:2]:
            if self._is_new([further.negated]):
                for redrawn in (0, 0.2, 0.4):
                    self.probes.probe([*self.needs, further.negated], redrawn)

    def _is_refuted(self, need: Condition) -> bool:
        """Whether the fault strikes without it, so that it only makes the fault easier to see.

        Failures just outside it may also be a second fault that shares the other conditions. So
        they must be nearly as common as those inside, unless the condition is in doubt anyway.
        """
        inside = self.fit.meeting(self.needs)
        if self._is_negligible(need, inside) or self.relations.is_false(need):
            return True
        outside = self.fit.meeting(self._rest(need)) & ~inside
        failures = [self.probes.samples[i] for i in np.flatnonzero(outside & (self.fit.fails > 0))]
        is_exact = need.is_equality and self.fit.rate(inside) > 0.95
        is_trusted = self.firmness.is_firm(need) or is_exact
        if is_trusted and self.fit.rate(outside) < self.fit.rate(inside) / 2:
            return False
        verdicts = [
            not (is_trusted and self.probes.needs_other_data(each))
            and self._is_this_fault(each, self._rest(need))
            for each in failures[-6:]
        ]
        # One alone may be an accident, but hardly where nothing points to another fault.
        has_strays = self.probes.clear or False in self._gone_without.values()
        least = 2 if is_trusted or has_strays else 1
        return verdicts.count(True) >= max(least, 2 * verdicts.count(False))

    def _is_negligible(self, need: Condition, inside: Array) -> bool:
        """Where a fault does not always show, many rare corners hide it, and none is its cause."""
        always_shows = self.fit.passes[inside].sum() < 0.02 * self.fit.fails[inside].sum()
        if always_shows or self.firmness.is_firm(need) or not self.space.can_evaluate(need):
            return False
        if need.modulus:  # a whole number of tiles may be rare, but it hides no other fault
            return False
        if need not in self._negligible:
            rest, _ = parted(self.space, self._rest(need))
            moved = (self.probes.moved(each, rest) for each in self.probes.background)
            meets = meeting([need], [facts for facts in moved if facts] or [self.shrunk.facts])
            least = RELATION_RULES_OUT if len(need.names) > 1 else RULES_OUT
            self._negligible[need] = bool(meets.mean() > 1 - least)
        return self._negligible[need]

    def _is_this_fault(self, sample: Sample, conditions: Sequence[Condition]) -> bool | None:
        """Whether a failure depends on each of these conditions. None if none could be tried."""
        outcomes = []
        for need in list(filter(self.firmness.is_firm, conditions)) or conditions:
            if (sample, need) not in self._gone_without:
                self._gone_without[sample, need] = self.probes.passes_without(sample.case, need)
            outcomes.append(self._gone_without[sample, need])
        known = [each for each in outcomes if each is not None]
        return all(known) if known else None

    def _restore_guesses(self) -> None:
        """A trigger must tell the shrunk case from its neighbours that pass.

        The fit may not, where failures are few or where other faults fail all around. Too broad a
        trigger would hide those.
        """
        for guess, neighbours in self._passes_without.items():
            is_due = self.firmness.is_firm(guess) or not any(map(self.firmness.is_firm, self.needs))
            if not is_due or not self.fit.meeting(self.needs)[neighbours].any():
                continue
            self.needs.append(guess)
            if self._is_refuted(guess):
                self.needs.pop()

    def _checked(self) -> Check:
        probes, count = self.probes, self._count_to_check()
        inside = list(filter(None, (probes.fresh(self.needs) for _ in range(count))))
        check = Check(len(inside), sum(sample.failed for sample in inside), 0, 0)
        for need in islice(cycle(self.needs), count):
            sample = probes.fresh(self._without(need))
            if sample is None:
                continue
            if sample.failed and self._has_another_cause(sample, need):
                check.unrelated += 1
            else:
                check.outside += 1
                check.outside_failed += sample.failed
        return check

    def _has_another_cause(self, sample: Sample, broken: Condition) -> bool:
        is_ours = self._is_this_fault(sample, self._rest(broken))
        if is_ours is not None:
            return not is_ours
        # It has, if it passes once the knobs that the trigger leaves open are the shrunk case's.
        own = {name: sample.facts[name] for name in self._involved()}
        facts = self.probes.moved(self.shrunk.facts | own, [])
        return bool(facts) and not self.probes.probe([], redrawn=0, near=facts)

    def _involved(self) -> frozenset[str]:
        """The knobs that the trigger speaks of."""
        on_knobs = filter(self.space.can_evaluate, self.needs)
        return frozenset().union(*map(self.space.support, on_knobs))

    def failures(self) -> list[Sample]:
        """The variants that failed inside the trigger."""
        return [sample for sample in self.samples_meeting(self.needs) if sample.failed]

    def samples_meeting(self, conditions: Sequence[Condition]) -> list[Sample]:
        samples = self.probes.samples
        return list(compress(samples, meeting(conditions, [each.facts for each in samples])))

    def trigger(self) -> Trigger:
        needs = in_reading_order(self.space, self.needs)
        failures = [sample.facts for sample in self.failures()]
        steps = [facts["off_by_one"] for facts in failures]
        on_data = not all(map(self.space.can_evaluate, needs))
        seldom_fails = self.check is None or self.check.rate < 0.3
        is_rare = seldom_fails and (self.data_is_open or not self.probes.plain_fails)
        return Trigger(
            needs=[need.text for need in needs],
            also=[[need.renamed(transposed).text for need in needs]] if self.on_either_axis else [],
            firm=[need.text for need in needs if self._is_indispensable(need)],
            features=self.firmness.features(needs),
            independent=list(self._independent(failures)),
            any_data=self._strikes_on_any_data(),
            rare_data=is_rare and not on_data,
            off_by_one=len(steps) >= 5 and sum(steps) > 0.95 * len(steps) and steps[0],
            check=self.check,
        )

    def _strikes_on_any_data(self) -> bool:
        return self.probes.fresh_rate >= 0.75 and all(map(self.space.can_evaluate, self.needs))

    def _is_indispensable(self, need: Condition) -> bool:
        """Without it, a later failure is not put down to this finding. A size may be spared."""
        is_size = self.space.can_evaluate(need) and not (need.is_equality or need.name)
        is_exact = self.check is not None and self.check.outside_failed == 0
        return self.firmness.is_firm(need) or (is_exact and not is_size)

    def _independent(self, failures: Sequence[Facts]) -> Iterator[str]:
        involved = self._involved() | self.unnamed
        involved |= {transposed(name) for name in involved if self.on_either_axis}
        for knob in self.probes.knobs:
            if knob.name not in involved and len({facts[knob.name] for facts in failures}) > 1:
                yield knob.name
