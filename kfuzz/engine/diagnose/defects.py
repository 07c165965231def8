"""Shrinks a case of a vendor defect. Its trigger is in the catalogue, so none is learnt."""

from kfuzz.core.finding import Finding
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.diagnosis import BACKSTOP_SECONDS
from kfuzz.engine.diagnose.drafts import restored, shrunk_finding
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.diagnose.replay import earlier_calls
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import RESTART, Calls, Trial, TrialLog
from kfuzz.space.space import Space

DEFECT_STEPS = 600  # a run meets dozens of known defects, and each has a reproducer already


class _DefectStudy(Study):
    """A study in which a trial shows the defect if it fails, but passes on the fixed model."""

    def __init__(self, log: TrialLog, space: Space, first: Finding, is_alone: bool) -> None:
        super().__init__(log, space, first.symptom)
        model = log.comparison.model
        assert model is not None
        self.repaired = log.comparison.keeping(model, frozenset())
        self.name, self.is_alone = first.known[0], is_alone

    def shows(self, trial: Trial) -> bool:
        if trial.symptom is None or self.repaired.judge(trial.case, trial.breaks).failure:
            return False
        if self.is_alone:
            return True
        issues = known_issues(self.log.comparison, trial.case, trial.breaks, trial.verdict)
        return any(issue.name == self.name for issue in issues)


def diagnose_known(
    comparison: Comparison, first: Finding, seconds: float = BACKSTOP_SECONDS
) -> Finding:
    """Shrink a vendor defect's case, on a model in which every other defect is fixed."""
    model = comparison.model
    assert model is not None
    alone = comparison.keeping(model, frozenset(first.known))
    case, space = restored(comparison, first)
    calls: Calls = (case,)
    verdict = alone.judge(case, first.breaks)
    if verdict.failure is None and first.after:  # it needs the state that earlier calls left
        calls = (*map(alone.space.with_facts, earlier_calls(alone, first)), case)
        verdict = alone.judge_after(calls[:-1], case, first.breaks)
    if verdict.failure is None:  # it triggers only together with another defect
        alone, verdict = comparison, comparison.judge(case, first.breaks)
    log = TrialLog(alone)
    log.allow(seconds)
    study = _DefectStudy(log, space, first, is_alone=alone is not comparison)
    steps = DEFECT_STEPS if len(calls) == 1 else DEFECT_STEPS * RESTART  # as each trial restarts
    smallest = shrink(study, Trial(calls, verdict, first.breaks), steps).trial
    if model is not comparison.target:  # the case must also fail on the real target
        alone = comparison
        smallest = Trial(
            smallest.calls, comparison.judge(smallest.case, first.breaks), first.breaks
        )
    if smallest.symptom is None:
        return first
    finding = shrunk_finding(alone, smallest, first)
    finding.provisional = log.timed_out
    return finding
