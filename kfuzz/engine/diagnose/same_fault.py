"""Decides whether two failures are the same fault. No other module does.

The question comes up in five places, which are the sections of this file:

1. Does a failure fall under a trigger?
2. Is it a known issue: a vendor's defect, or one that the user has accepted?
3. Is a variant, tried while shrinking, still the fault that is being shrunk?
4. Is a new failure an earlier finding again?
5. Are two findings, made apart in two units, one fault in different words?

Each starts from the *symptom*: two failures are one fault only if they fail in the same way.
"""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import chain
from typing import TypeAlias

from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.files import encode_json
from kfuzz.core.finding import Finding, Symptom, Trigger
from kfuzz.core.known_issue import KnownIssue
from kfuzz.core.oracle import Failure
from kfuzz.core.target import Model
from kfuzz.core.target_names import plain_name
from kfuzz.engine.comparison import Comparison, Verdict, are_alike, outcome
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.space.conditions import parse
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

FEW_VALUES = 24
REFILLS = 6
CONFIRMING_STEPS = 400

# 1. Symptoms and triggers


def symptom_of(failure: Failure, breaks: str | None) -> Symptom:
    return Symptom(failure.kind, failure.site, breaks)


def finding_id(finding: Finding, identity: object) -> str:
    """The same for the same symptom and `identity`, whichever case or seed led to it."""
    targets = [plain_name(name) for name in (finding.target, finding.against) if name]
    digest = hashlib.sha256(encode_json((targets, *finding.symptom, identity))).hexdigest()
    return f"{finding.case.kernel}-{digest[:8]}"


def covers(finding: Finding, symptom: Symptom, facts: Facts, loosely: bool = False) -> bool:
    """Whether a failure has the finding's symptom, and meets its trigger.

    With `loosely`, the trigger's firm conditions are enough.
    """
    return symptom == finding.symptom and _meets(finding.trigger, facts, loosely)


def _meets(trigger: Trigger | None, facts: Facts, loosely: bool = False) -> bool:
    if trigger is None:
        return False
    first = trigger.firm if loosely and trigger.firm else trigger.needs
    return any(
        all(parse(text).holds(facts) for text in (*needs, *trigger.within))
        for needs in (first, *trigger.also)
    )


# 2. Known issues


def known_issues(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """What explains a failure: vendor defects, or else a user's issue. Nothing if it is new."""
    if verdict.failure is None:
        return []
    if defects := _defects_behind(comparison, case, breaks, verdict):
        return defects
    issue = users_issue(comparison, case, verdict.failure.kind)
    return [issue] if issue else []


def users_issue(comparison: Comparison, case: Case, kind: str) -> KnownIssue | None:
    """The first of the user's known issues under which this case may fail in this way."""
    for issue in comparison.known_issues:
        if issue.kind == kind and _meets(issue.trigger, comparison.space.with_facts(case).facts):
            return issue
    return None


def _defects_behind(
    comparison: Comparison, case: Case, breaks: str | None, verdict: Verdict
) -> list[KnownIssue]:
    """A failure must vanish with every repair, and return with the defect alone left in."""
    model = comparison.model
    if model is None or not model.defects.present:
        return []
    if model is not comparison.target and not _is_as_modelled(model, case, breaks, verdict):
        return []
    repaired = model.keeping(())
    if replace(comparison, target=repaired).judge(case, breaks).failure:
        return []

    def fails(names: frozenset[str]) -> bool:
        return comparison.keeping(model, names).judge(case, breaks).failure is not None

    needed = model.defects.present
    if len(needed) > 1:
        consulted = repaired.defects.consulted & needed
        if alone := frozenset(name for name in consulted if fails(frozenset([name]))):
            needed = alone
        else:
            # Some strike only together: repair each in turn, and keep those that the failure needs.
            for name in sorted(needed):
                if fails(needed - {name}):
                    needed -= {name}
    return sorted((each for each in model.catalogue if each.name in needed), key=lambda d: d.name)


def _is_as_modelled(model: Model, case: Case, breaks: str | None, verdict: Verdict) -> bool:
    """A target that is not a model has its defects only if it does exactly what the model does."""
    modelled = outcome(model, case)
    # An invalid case has no right values, and a simulator may fill it from its own heap.
    if breaks and isinstance(modelled, dict):
        return isinstance(verdict.outcome, dict)
    return are_alike(verdict.outcome, modelled)


# 3. Variants of a failing case

IsSame: TypeAlias = Callable[[CaseWithFacts, Verdict], bool]


def has_symptom(verdict: Verdict, finding: Finding) -> bool:
    failure = verdict.failure
    return failure is not None and symptom_of(failure, finding.breaks) == finding.symptom


def same_new_fault(comparison: Comparison, first: Finding, others: Sequence[Finding]) -> IsSame:
    """A variant must fail as `first` did, and not by a fault that is already known or found."""

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if not has_symptom(verdict, first):
            return False
        facts = observed(variant, verdict)
        if any(covers(other, first.symptom, facts) for other in others):
            return False
        return not known_issues(comparison, variant, first.breaks, verdict)

    return is_same


def same_defect(comparison: Comparison, model: Model, first: Finding, is_alone: bool) -> IsSame:
    """A variant must pass with every repair. Beside other defects, it must also be put down to
    this one."""
    repaired = comparison.keeping(model, frozenset())

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if repaired.judge(variant, first.breaks).failure:
            return False
        if is_alone:
            return True
        issues = known_issues(comparison, variant, first.breaks, verdict)
        return any(issue.name == first.known[0] for issue in issues)

    return is_same


# 4. A new failure and the earlier findings


def explaining(
    comparison: Comparison,
    space: Space,
    case: CaseWithFacts,
    verdict: Verdict,
    findings: Sequence[Finding],
) -> Finding | None:
    """The finding whose trigger the case meets, or else on whose firm conditions it depends."""
    assert verdict.failure is not None
    trials = _unlimited_trials(comparison, space)
    symptom, facts = symptom_of(verdict.failure, trials.breaks), observed(case, verdict)
    ordered = sorted(
        findings, key=lambda each: (is_accepted_on_some_data(each), each.needs_rare_data)
    )
    for finding in ordered:
        if covers(finding, symptom, facts):
            return finding
    for finding in ordered:
        firm = [parse(text) for text in finding.trigger.firm] if finding.trigger else []
        if covers(finding, symptom, facts, loosely=True) and trials.depends_on(case, firm):
            return finding
    return None


def failing_on_any_data(
    comparison: Comparison, space: Space, case: CaseWithFacts
) -> tuple[CaseWithFacts, Verdict] | None:
    """The case at its least size, if it then fails on random data every time.

    It is then not a fault that needs a rare value, since so few values are left.
    """
    trials = _unlimited_trials(comparison, space)
    least = dict.fromkeys(space.signature.axes, 1)
    facts = solve(space, case.facts | least, trials.rng, keep=space.signature.params)
    if facts is None or space.signature.elements(facts) > FEW_VALUES:
        return None
    for _ in range(REFILLS):
        case = trials.refilled(facts, "plain")
        failed, verdict = trials.trial(case)
        if not failed:
            return None
    return None if known_issues(comparison, case, trials.breaks, verdict) else (case, verdict)


def is_accepted_on_some_data(finding: Finding) -> bool:
    """Such a fault does not strike every case within its trigger, so another one may be there."""
    return bool(finding.known and finding.trigger and not finding.trigger.any_data)


def beyond_accepted(
    comparison: Comparison,
    space: Space,
    case: CaseWithFacts,
    verdict: Verdict,
    accepted: Finding,
    seconds: float,
) -> tuple[CaseWithFacts, Verdict] | None:
    """The case once shrunk, if it lies within an accepted trigger but is another fault.

    It is if it needs a knob that the accepted one does not, and if it also differs in kind: it is
    off by another amount, or it strikes on most data where the accepted one does not.
    """
    assert accepted.trigger is not None
    trigger, same = accepted.trigger, same_new_fault(comparison, accepted, others=())
    small, verdict = shrink(
        Trials(comparison, space, same, CONFIRMING_STEPS, seconds), case, verdict
    )
    texts = chain(trigger.needs, trigger.within, *trigger.also)
    conditions = filter(space.can_evaluate, map(parse, texts))
    named = frozenset().union(*map(space.support, conditions))
    further = {
        name: accepted.facts.get(name, knob.default)
        for name, knob in space.knobs.items()
        if name not in named
        and name not in space.recipes
        and small.facts[name] not in (knob.default, accepted.facts.get(name))
    }
    if not further:
        return None
    trials = Trials(comparison, space, same, steps=10**6, seconds=math.inf)

    def strikes(facts: Facts) -> int:
        return sum(trials.trial(trials.refilled(facts, "plain"))[0] for _ in range(REFILLS))

    if accepted.facts.get("off_by_one") and not observed(small, verdict)["off_by_one"]:
        return small, verdict
    without = solve(space, small.facts | further, trials.rng)
    if without and strikes(small.facts) >= REFILLS - 1 and not strikes(without):
        return small, verdict
    return None


def accepts(accepted: Finding, stored: Finding, now: Finding) -> bool:
    """Whether an accepted finding covers an earlier one, which fails as `now` does."""
    strikes_on_any_data = bool(stored.trigger and stored.trigger.any_data)
    if is_accepted_on_some_data(accepted) and strikes_on_any_data:
        return False
    return covers_case_of(accepted, now)


def explaining_by_symptom(first: Finding, others: Sequence[Finding]) -> Finding | None:
    """For a failure that needs earlier calls, which no condition on one case can tell apart."""
    for other in others:
        if (other.after or not other.repeats) and other.symptom == first.symptom:
            return other
    return None


def known_to_hang(
    comparison: Comparison, case: CaseWithFacts, breaks: str | None, findings: Sequence[Finding]
) -> str | None:
    """Why running the case would only cost a timeout, if that is so."""
    for finding in findings:
        # A triage that ended before it learnt anything has a trigger that every case meets.
        learnt = finding.trigger and (finding.trigger.needs or finding.trigger.independent)
        if learnt and covers(finding, Symptom("hang", "", breaks), case.facts):
            return f"it would hang like {finding.id}"
    if issue := users_issue(comparison, case, "hang"):
        return f"it is known to hang where {issue.name}"
    return None


def _unlimited_trials(comparison: Comparison, space: Space) -> Trials:
    """Any failure counts in these."""
    return Trials(comparison, space, lambda *_: True, steps=10**6, seconds=math.inf)


# 5. Two findings


def includes(one: Finding, other: Finding) -> bool:
    """Whether `other` is the fault of `one`, which is no larger.

    It is if its shrunk case lies within that one's trigger, if each one's case meets the other's
    firm conditions, or if both need the same features, as 33 and 65 channels do. So are exceptions
    with the same words from the same line.
    """
    if not _are_comparable(one, other) or one.trigger is None:
        return False
    if other.trigger is None:  # a run was cut short before it was shrunk
        return other.repeats and covers_case_of(one, other)
    if one.kind == "exception" and (one.message, one.stack) == (other.message, other.stack):
        return True
    if one.trigger.rare_data and other.trigger.any_data:
        return False
    return (
        covers_case_of(one, other)
        or is_special_case(other, one)
        or (covers_case_of(one, other, loosely=True) and covers_case_of(other, one, loosely=True))
        or (bool(one.trigger.features) and _features(one.trigger) == _features(other.trigger))
    )


def is_special_case(one: Finding, other: Finding) -> bool:
    """It needs all that the other does, and more, such as a bias to make a zeroed output show."""
    if one.first_seen or not (one.trigger and other.trigger and other.trigger.any_data):
        return False
    firm = set(other.trigger.firm)
    return _are_comparable(other, one) and len(firm) > 1 and firm < set(one.trigger.firm)


def covers_case_of(one: Finding, other: Finding, loosely: bool = False) -> bool:
    return covers(one, other.symptom, other.facts, loosely)


def _are_comparable(one: Finding, other: Finding) -> bool:
    """Whether both are new, and are one symptom of one kernel on one target."""
    subjects = {(each.case.kernel, each.target, each.against) for each in (one, other)}
    return not (one.known or other.known) and len(subjects) == 1 and one.symptom == other.symptom


def _features(trigger: Trigger) -> tuple[object, ...]:
    flags_and_events = sorted(need for need in trigger.needs if parse(need).name)
    return trigger.features, flags_and_events, trigger.rare_data
