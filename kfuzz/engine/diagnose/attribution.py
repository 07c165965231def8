"""Finds the earlier finding, if any, that explains a failure."""

from collections.abc import Sequence
from typing import NamedTuple

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.finding import Finding, Symptom
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.known import users_issue
from kfuzz.engine.diagnose.scope import (
    covers,
    earlier_names,
    explains,
    on_own_call,
    stated,
    terms_of,
)
from kfuzz.engine.diagnose.symptoms import alike
from kfuzz.engine.diagnose.trials import Trial, TrialLog
from kfuzz.space.conditions import Condition
from kfuzz.space.input_values import with_values

# Cases inside a hang's trigger are skipped if at least this share of those tried did hang.
MIN_HANG_RATE = 0.5


def explaining(
    log: TrialLog, trial: Trial, findings: Sequence[Finding], history: Sequence[Case] = ()
) -> Finding | None:
    """Return the finding that explains a failure. `history` are the calls that came before it."""
    symptom = trial.symptom
    assert symptom is not None
    tightest_first = sorted(
        findings, key=lambda finding: -finding.trigger.rate if finding.trigger else 1
    )
    for finding in tightest_first:
        if len(finding.after) < len(trial.calls) and explains(finding, symptom, trial.facts):
            return finding
    stateful = [
        finding for finding in tightest_first if finding.after and alike(finding.symptom, symptom)
    ]
    if not (stateful and history) or log.run_patiently((trial.case,), trial.breaks).symptom:
        return None
    return next(
        (finding for finding in stateful if _follows_its_cause(log, finding, trial, history)), None
    )


def _follows_its_cause(
    log: TrialLog, finding: Finding, trial: Trial, history: Sequence[Case]
) -> bool:
    """Return whether a case that passes alone fails after the finding's earlier call."""
    trigger, space = stated(finding), log.comparison.space
    if trigger is None:
        return True
    if len(finding.after) > 1:  # the user gave it a trigger, which is on the last call alone
        return covers(finding, finding.symptom, trial.facts)
    own = {name: trial.facts[name] for name in space.sources}
    on_earlier = (need.substituted(own) for need in next(terms_of(trigger)) if earlier_names(need))
    needs = [on_own_call(need) for need in on_earlier]
    calls = [call for call in map(space.with_facts, history) if _may_meet(call, needs)]
    # The state comes from the last such call, or from the first if nothing overwrites it.
    for call in [*calls[:-4:-1], *calls[:-3][:1]]:
        pair = log.run_patiently((call, trial.case), trial.breaks)
        if pair.symptom and explains(finding, pair.symptom, pair.facts):
            return True
    return False


def _may_meet(call: CaseWithFacts, needs: Sequence[Condition]) -> bool:
    """Return whether a call meets the conditions, ignoring any on its events."""
    facts = with_values(call.facts, call.inputs)
    return all(need.holds(facts) for need in needs if need.names <= facts.keys())


class ExpectedHang(NamedTuple):
    cause: str  # the words that follow "hang"
    is_accepted: bool  # if False, its finding is new and fails the run


def known_to_hang(
    comparison: Comparison, case: CaseWithFacts, breaks: str | None, findings: Sequence[Finding]
) -> ExpectedHang | None:
    """Return why the case is expected to hang, if it is."""
    facts = with_values(case.facts, case.inputs)
    for finding in findings:
        is_sure = finding.known or (finding.trigger and finding.trigger.rate >= MIN_HANG_RATE)
        if is_sure and not finding.after and covers(finding, Symptom("hang", "", breaks), facts):
            return ExpectedHang(f"like {finding.id}", bool(finding.known))
    if issue := users_issue(comparison, facts, "hang"):
        return ExpectedHang(f"as is known where {issue.name}", True)
    return None
