"""Decides which trials show the bug under study, and which show another bug or none."""

from collections.abc import Hashable, Iterable, Sequence
from itertools import islice

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.finding import Finding, Symptom
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.diagnose.scope import explains
from kfuzz.engine.diagnose.symptoms import alike, may_hide
from kfuzz.engine.diagnose.trials import (
    FAILURE_COSTS,
    Calls,
    Trial,
    TrialLog,
    knobs_key,
    weight_of_fills,
)
from kfuzz.engine.diagnose.variants import Variants
from kfuzz.space.conditions import Condition
from kfuzz.space.space import Space

# The recipes by which a case is filled again, to see whether its failure needs its own values.
REFILLS = ("plain", "same", "any", "plain", "any", "plain")


class Study:
    def __init__(
        self,
        log: TrialLog,
        space: Space,
        symptom: Symptom,
        others: Sequence[Finding] = (),
        within: Sequence[Condition] = (),
    ) -> None:
        """Start a study of the bug that has this symptom.

        `others` are findings that explain the failures inside their triggers. `within` holds all
        the run's conditions, whereas `space` applies only those on the knobs.
        """
        self.log, self.space, self.symptom = log, space, symptom
        self.others, self.within = list(others), within
        self.variants = Variants(log.comparison.kernel, space)
        self.failure_cost = FAILURE_COSTS.get(symptom.kind, 0)
        self.isolated = False  # each trial gets a new process, so that no state carries over
        self.off_by_one = False  # the bug is off by one, so a larger error is another bug's
        self.on_any_data = False  # knobs count as failing only if every fill of them fails
        # The smallest case has unchecked outputs. Passes with such outputs then count, or whatever
        # leaves an output unchecked would seem to fail every time.
        self.beside_unchecked = False
        self._is_known: dict[Trial, bool] = {}
        self._always_fails: dict[Hashable, bool] = {}

    def run(self, calls: Calls) -> Trial:
        return self.log.run(calls, self.symptom.breaks, self.isolated)

    def shows(self, trial: Trial) -> bool | None:
        """Return True if the trial shows this bug, False if it does not, and None if unknown.

        It is unknown if the trial was refused, if another bug may have hidden this one, or if it
        passed with an unchecked output, which may be where the error is.
        """
        if trial.verdict.refused is not None or trial.breaks != self.symptom.breaks:
            return None
        if not all(condition.holds(trial.facts) for condition in self.within):
            return None
        if trial.symptom is None:
            return None if trial.has_unchecked_output and not self.beside_unchecked else False
        if not alike(trial.symptom, self.symptom):
            return None if may_hide(trial.symptom, self.symptom) else False
        if self.is_explained(trial) or (self.off_by_one and not trial.facts["off_by_one"]):
            return None
        return True

    def is_explained(self, trial: Trial) -> bool:
        """Return whether a failure is that of another finding, or of a known issue."""
        assert trial.symptom is not None
        return self._is_under(self.others, trial) or self._is_known_issue(trial)

    def looks_alike(self, trial: Trial) -> bool:
        """Return whether a trial failed as this bug does, and is not accepted or known."""
        if trial.symptom is None or not alike(trial.symptom, self.symptom):
            return False
        if not all(condition.holds(trial.facts) for condition in self.within):
            return False
        accepted = [other for other in self.others if other.known]
        return not (self._is_under(accepted, trial) or self._is_known_issue(trial))

    def counts_as(self, trial: Trial) -> bool | None:
        """Return a trial's outcome as evidence for the trigger, or None if it is not evidence.

        This is `shows`, except that it leaves out passes inside another finding's trigger and, with
        `on_any_data`, failures that depend on their data.
        """
        shows = self.shows(trial)
        # Failures are left out where another finding covers them, so the passes there must be too.
        if shows is False and not trial.symptom and self._is_under(self.others, trial):
            return None
        if shows and self.on_any_data:
            return self._always_fails.get(knobs_key(self.space.signature, trial.case.facts)) or None
        return shows

    def _is_under(self, findings: Sequence[Finding], trial: Trial) -> bool:
        possible = [finding for finding in findings if len(finding.after) < len(trial.calls)]
        if len(trial.calls) > 1:  # a case that fails only in a new process says nothing of a pair
            possible = [
                finding
                for finding in possible
                if finding.after or finding.known or not finding.stateful
            ]
        return any(
            explains(finding, trial.symptom or self.symptom, trial.facts) for finding in possible
        )

    def _is_known_issue(self, trial: Trial) -> bool:
        comparison = self.log.comparison
        if not (comparison.model or comparison.known_issues):
            return False
        if trial not in self._is_known:
            issues = known_issues(comparison, trial.case, trial.breaks, trial.verdict)
            self._is_known[trial] = bool(issues)
        return self._is_known[trial]

    def fails(self, trial: Trial) -> bool:
        """Return whether the shrinker may continue from this trial."""
        if not self.shows(trial):
            return False
        if not self.on_any_data:
            return True
        key = knobs_key(self.space.signature, trial.case.facts)
        if key not in self._always_fails:
            fills = (self.variants.refilled(trial.case.facts, "plain") for _ in REFILLS)
            self._always_fails[key] = all(self.shows(self.run((fill,))) for fill in fills)
        return self._always_fails[key]

    def first_failing(self, tries: Iterable[Calls], at_most: int) -> Trial | None:
        """Run the same knobs on different data until the bug shows, and return that trial.

        The passing runs share one weight as evidence, since they are not independent.
        """
        passed: list[Trial] = []
        for calls in islice(tries, at_most):
            trial = self.log.keep(self.run(calls))
            if self.fails(trial):
                # The knobs do reach the bug, so the passes are evidence only about the data.
                for earlier in passed:
                    earlier.weight = 1 / (len(passed) + 3)
                return trial
            passed.append(trial)
            for earlier in passed:
                earlier.weight = weight_of_fills(len(passed)) / len(passed)
        return None

    def on_drawn_data(self, failure: Trial) -> Trial | None:
        """Return a failure with the same knobs and normally generated data, if one is found."""
        for recipe in REFILLS * 2:
            calls = tuple(self.variants.refilled(call.facts, recipe) for call in failure.calls)
            trial = self.log.run_patiently(calls, failure.breaks, fresh=False)
            if self.shows(trial):
                return trial
        return None

    def needed_inputs(self, calls: Calls, place: int = -1) -> tuple[str, ...]:
        """Return the inputs of one call whose values the failure needs: none, one, or else all."""
        case = calls[place]
        singles = [(name,) for name in case.inputs] if len(case.inputs) > 1 else []
        for kept in ((), *singles):
            fills = (self.variants.refilled_around(case, kept, case.facts, r) for r in REFILLS)
            trials = (self.run(with_call(calls, place, fill)) for fill in fills)
            failures = islice(filter(self.shows, trials), len(REFILLS) // 2)
            if len(list(failures)) == len(REFILLS) // 2:
                return kept
        return tuple(case.inputs)


def with_call(calls: Calls, place: int, case: CaseWithFacts) -> Calls:
    changed = list(calls)
    changed[place] = case
    return tuple(changed)
