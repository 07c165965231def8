"""Turns a failing trial into a finding: repeats and shrinks it, then learns its trigger."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec

from kfuzz.core.case import Case
from kfuzz.core.finding import Check, Finding, OtherSymptom
from kfuzz.engine.diagnose import confirm, notes
from kfuzz.engine.diagnose.candidates import in_reading_order
from kfuzz.engine.diagnose.confirm import Terms
from kfuzz.engine.diagnose.cutting import compacted
from kfuzz.engine.diagnose.drafts import finding_id, restored, shrunk_finding
from kfuzz.engine.diagnose.draws import Draws
from kfuzz.engine.diagnose.learner import Learner, failures_inside
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.replay import earlier_calls
from kfuzz.engine.diagnose.scope import earlier_names, on_own_call, stated, trigger_of
from kfuzz.engine.diagnose.shrink import SHRINK_STEPS, Shrunk, shrink
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import CHEAP, RESTART, Trial, TrialLog
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition
from kfuzz.space.space import Space

# Each phase is limited in steps, so runs are repeatable. Seconds are a backstop for slow targets.
BACKSTOP_SECONDS = 60.0
LEARNING_STEPS = 5000
MAX_CHECKS = 4  # a check that changes the trigger is followed by more learning
REPEATS = 3  # a bug that triggers by chance may come back once
MAX_EFFORT_FOR_SIZE = 3
MIN_RATE_OF_EMPTY = 0.8  # "it fails on every case" is a trigger only if that is nearly true


@dataclass
class Diagnoser:
    """Diagnoses the failures of one kernel on one target, and logs every case that it runs."""

    log: TrialLog
    space: Space
    within: Sequence[Condition] = ()  # the run's own conditions
    seconds: float = BACKSTOP_SECONDS  # for shrinking, and again for the trigger
    effort: float = 1  # multiplies the step budgets

    @cached_property
    def coverage(self) -> Coverage:
        return Coverage(self.log.comparison.kernel, self.space)

    @cached_property
    def draws(self) -> Draws:
        return Draws(self.log.comparison.kernel.strategy, self.space)

    def study(self, finding: Finding, others: Sequence[Finding]) -> Study:
        study = Study(self.log, self.space, finding.symptom, others, self.within)
        study.isolated = finding.stateful
        return study

    def repeated(self, study: Study, seen: Trial, history: Sequence[Case]) -> Trial | None:
        """Run a failure again in a new process: alone, or else after the calls before it."""
        log, breaks = self.log, seen.breaks
        with log.comparison.shortened_timeouts():
            trial = log.run_patiently(seen.calls, breaks)
            if study.looks_alike(trial):
                if study.symptom.kind != "hang":
                    study.isolated = not log.run_patiently(seen.calls, breaks, fresh=False).symptom
                return trial
            calls = (*map(log.comparison.space.with_facts, history), seen.case)
            trial = log.run_patiently(calls, breaks) if history else trial
        return trial if study.looks_alike(trial) else None

    def diagnose(self, study: Study, trial: Trial, first: Finding) -> Finding:
        """Return the finding for a trial that has failed again. `first` is its draft."""
        self.log.allow(self.seconds)
        stateful, shrunk = study.isolated, self._shrink_and_repeat(study, trial)
        if shrunk is None:
            return not_repeating(first)
        finding = shrunk_finding(self.log.comparison, shrunk.trial, first)
        finding.stateful, finding.shrunk = stateful, shrunk.finished
        finding.provisional = not shrunk.finished
        if len(shrunk.trial.calls) > 2:
            finding.id = finding_id(finding, "depends on earlier calls")
            return finding
        learner = self.learner(study, shrunk.trial, originals=[trial])
        finding = self.concluded(learner, finding)
        if first.kind != finding.kind and finding.trigger:  # a bad access, which shrinking changed
            needs = finding.trigger.needs
            seen = OtherSymptom(
                first.kind, first.site, first.message, first.stack, needs, first.case
            )
            finding.other_symptoms = [*finding.other_symptoms, seen]
        return finding

    def smallest_of(self, study: Study, finding: Finding) -> Trial:
        """Run a finding's stored case again, after any earlier calls that it needs."""
        comparison = self.log.comparison
        earlier = map(comparison.space.with_facts, earlier_calls(comparison, finding))
        calls = (*earlier, restored(comparison, finding)[0])
        with comparison.shortened_timeouts():
            return self.log.keep(self.log.run_patiently(calls, finding.breaks, study.isolated))

    def probes(self, finding: Finding) -> Probes:
        study = self.study(finding, ())
        return Probes(study, self.smallest_of(study, finding), self.draws)

    def learner(
        self,
        study: Study,
        smallest: Trial,
        originals: Sequence[Trial] = (),
        covering: Sequence[Trial] = (),
    ) -> Learner:
        """Return a learner for a bug, after testing how much the bug depends on the data.

        `originals` are unshrunk failures. The trigger must also hold for those in `covering`.
        """
        self.log.allow(self.seconds)
        study.beside_unchecked = smallest.has_unchecked_output
        probes, first = Probes(study, smallest, self.draws), len(self.log.trials)
        with self.log.budget(LEARNING_STEPS * self._effort(study, smallest)):
            probes.look_at_data()
        failures = [smallest, *originals, *covering, *filter(study.shows, self.log.trials[first:])]
        # State left by a shrunk earlier call may be off by one whatever the bug, so ignore that.
        is_alone = len(smallest.calls) == 1
        study.off_by_one = is_alone and all(trial.facts["off_by_one"] for trial in failures)
        return Learner(probes, self.coverage, covering)

    def concluded(self, learner: Learner, finding: Finding, terms: Terms | None = None) -> Finding:
        """Return the finding with a checked trigger: the given `terms`, or else a learnt one."""
        probes, study = learner.probes, learner.study
        check, is_wide = self._learn_and_check(learner, terms)
        if terms is None:
            terms = [in_reading_order(self.space, learner.needs)]
            finding = self._smallest_inside(probes, learner.needs, finding)
        failures = failures_inside(learner, terms)
        trigger = trigger_of(terms)
        trigger.within, trigger.check = [condition.text for condition in self.within], check
        trigger.off_by_one = study.off_by_one
        on_knobs = all(probes.is_on_knobs(need) for term in terms for need in term)
        trigger.any_data = on_knobs and probes.fresh_rate >= 0.75
        trigger.independent = _independent(probes, terms, failures)
        if check and is_wide and confirm.is_confirmed(probes, terms, check):
            trigger.confidence = "confirmed"
        finding = msgspec.structs.replace(finding, trigger=trigger, guess=msgspec.UNSET)
        if not check or trigger.is_refuted or (not all(terms) and check.rate < MIN_RATE_OF_EMPTY):
            causes = [list(filter(probes.is_on_knobs, learner.causes.among(t))) for t in terms]
            finding.trigger, finding.guess = None, trigger_of(causes)
            finding.guess.off_by_one = study.off_by_one
        notes.add_to(finding, learner, terms[0], failures)
        finding.provisional = not finding.shrunk or check is None
        finding.id = finding_id(finding, _identity(finding))
        return finding

    def _effort(self, study: Study, trial: Trial) -> float:
        """Return the budget multiplier, which grows when each trial is expensive."""
        for_restarts = self.log.overhead(trial.calls, study.isolated) / (4 * RESTART)
        for_size = min(self.log.steps_of([trial.case.facts]) / CHEAP, MAX_EFFORT_FOR_SIZE)
        return self.effort * max(1, for_restarts, for_size)

    def _shrink_and_repeat(self, study: Study, trial: Trial) -> Shrunk | None:
        """Return the smallest trial that fails in a new process, or None if none fails again."""
        for _ in range(2):
            smallest, finished = shrink(study, trial, SHRINK_STEPS * self._effort(study, trial))
            if not finished and len(smallest.calls) == 1:  # its values have not been simplified
                smallest = compacted(study, smallest)
            if again := self._failing_again(study, smallest):
                return Shrunk(self.log.keep(again), finished)
            if len(trial.calls) > 1:
                break
            # Either one variant left state that made another fail, or a hang shrank to a case that
            # is only slow, and the target's timeout has since grown.
            study.isolated = study.symptom.kind != "hang"
        # Shrinking drifted to intermittent failures, but the original may still fail every time.
        again = self._failing_again(study, trial)
        return Shrunk(self.log.keep(again), finished=False) if again else None

    def _failing_again(self, study: Study, smallest: Trial) -> Trial | None:
        is_late = self.log.timed_out and self.log.steps_of([smallest.case.facts]) > CHEAP
        is_slow = is_late or study.symptom.kind == "hang"
        for fresh in (True, *[study.isolated] * (0 if is_slow else REPEATS)):
            trial = self.log.run_patiently(smallest.calls, smallest.breaks, fresh)
            if not study.shows(trial):
                return None
        return trial

    def _learn_and_check(self, learner: Learner, given: Terms | None) -> tuple[Check | None, bool]:
        """Alternate between learning the trigger and checking it on fresh cases.

        Return the last check, and whether it searched widely enough to confirm the trigger.
        """
        log, probes = self.log, learner.probes
        steps = LEARNING_STEPS * self._effort(learner.study, probes.smallest)
        check, is_wide = None, False
        for checks_left in reversed(range(MAX_CHECKS)):
            spent = log.spent
            with log.budget(steps if given is None else 0):
                learner.learn()
            steps -= log.spent - spent
            may_change = given is None and checks_left and steps > 0
            terms, check, is_wide = given or [learner.needs], None, False
            with log.budget(float("inf")):
                inside = confirm.fresh_inside(probes, terms)
                if may_change and learner.refit():
                    continue
                check = Check(len(inside), sum(inside.values()), 0, 0)
                is_wide = confirm.search_outside(probes, terms, check, self.effort)
                if may_change and check.outside_failed and learner.refit():
                    continue
            break
        learner.read_log()
        if given is None and set(learner.needs) != set(terms[0]):  # time ran out during a fit
            return None, False
        return check, is_wide

    def _smallest_inside(
        self, probes: Probes, needs: Sequence[Condition], finding: Finding
    ) -> Finding:
        """Shrink again within the learnt trigger, which may lead to a smaller case."""
        study, before = probes.study, probes.smallest
        on_knobs = list(filter(self.space.can_evaluate, needs))
        if not on_knobs or len(before.calls) > 1 or not finding.shrunk:
            return finding
        within, study.within = study.within, [*study.within, *needs]
        smallest = shrink(study, before, SHRINK_STEPS * self.effort, on_knobs).trial
        is_new = smallest.case.facts != before.case.facts
        again = self._failing_again(study, smallest) if is_new else None
        study.within = within
        if again is None:
            return finding
        smaller = shrunk_finding(self.log.comparison, again, finding)
        smaller.stateful, smaller.other_symptoms = finding.stateful, finding.other_symptoms
        return smaller


def not_repeating(first: Finding) -> Finding:
    finding = msgspec.structs.replace(first, repeats=False)
    # These kinds are inferred from which runs of a call agree, and that may have been chance.
    if finding.kind in ("alignment", "uninitialised") and not finding.site:
        finding.kind, finding.message = "mismatch", "wrong in only some runs of the same call"
    finding.id = finding_id(finding, "does not repeat")
    return finding


def _identity(finding: Finding) -> object:
    trigger = stated(finding)
    assert trigger is not None
    if finding.after:
        return [sorted(texts) for texts in (trigger.needs, trigger.earlier, trigger.unequal)]
    return sorted(trigger.needs), finding.trigger is None


def _independent(probes: Probes, terms: Terms, failures: Sequence[Trial]) -> list[str]:
    """Return the knobs that the trigger does not involve, and that varied among the failures."""
    own = (need for term in terms for need in term if earlier_names(need) != need.names)
    on_knobs = map(on_own_call, filter(probes.is_on_knobs, own))
    involved = frozenset().union(*map(probes.space.support, on_knobs))
    free = (knob.name for knob in probes.knobs if knob.name not in involved)
    return [name for name in free if len({trial.facts[name] for trial in failures}) > 1]
