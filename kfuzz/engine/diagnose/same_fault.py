"""Decides whether two failures are the same fault.

The question comes up in four places, which are the sections of this file:

1. Does a failure fall under a finding?
2. Is a variant, tried while shrinking, still the fault that is being shrunk?
3. Is a new failure an earlier finding again?
4. Are two findings one fault in different words?

A hidden fault is worse than a duplicate, so each answer needs evidence.
"""

import hashlib
import math
from collections.abc import Sequence
from itertools import chain

from msgspec.structs import replace

from kfuzz.core import tensors
from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.files import encode_json
from kfuzz.core.finding import Finding, OtherSymptom, Symptom, Trigger
from kfuzz.core.target import Model
from kfuzz.core.target_names import plain_name
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.known import known_issues, meets, users_issue
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.symptoms import alike, at_one_line, symptom_of
from kfuzz.engine.diagnose.trials import IsSame, Trials
from kfuzz.space.conditions import parse
from kfuzz.space.input_values import with_values
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

FEW_VALUES = 24
REFILLS = 6
CONFIRMING_STEPS = 400
MOST_SYMPTOMS = 8

# 1. A failure and a finding


def finding_id(finding: Finding, identity: object) -> str:
    """The same for the same symptom and `identity`, whichever case or seed led to it."""
    targets = [plain_name(name) for name in (finding.target, finding.against) if name]
    parts = (targets, finding.kind, finding.site, finding.breaks, identity)
    return f"{finding.case.kernel}-{hashlib.sha256(encode_json(parts)).hexdigest()[:8]}"


def covers(finding: Finding, symptom: Symptom, facts: Facts, loosely: bool = False) -> bool:
    """Whether a failure has one of the finding's symptoms, and meets the trigger of that.

    With `loosely`, the trigger's firm conditions are enough.
    """
    if alike(symptom, finding.symptom) and meets(finding.trigger, facts, loosely):
        return True
    within = finding.trigger.within if finding.trigger else []
    return any(
        alike(symptom, Symptom(other.kind, other.site, finding.breaks, other.stack))
        and meets(Trigger(other.needs, within), facts)
        for other in finding.other_symptoms
    )


def has_symptom_of(finding: Finding, symptom: Symptom) -> bool:
    others = (Symptom(o.kind, o.site, finding.breaks, o.stack) for o in finding.other_symptoms)
    return any(alike(symptom, each) for each in (finding.symptom, *others))


def covers_case_of(one: Finding, other: Finding, loosely: bool = False) -> bool:
    return covers(one, other.symptom, facts_with_values(other), loosely)


def facts_with_values(finding: Finding) -> Facts:
    inputs = {name: tensors.decode(each, name) for name, each in finding.case.inputs.items()}
    return with_values(finding.facts, inputs)


# 2. Variants of a failing case


def same_new_fault(comparison: Comparison, first: Finding, others: Sequence[Finding]) -> IsSame:
    """A variant must fail as `first` did, and not by a fault that is already known or found."""
    alone = [other for other in others if not other.after]

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if verdict.failure is None:
            return False
        symptom = symptom_of(verdict.failure, first.breaks)
        if not alike(symptom, first.symptom):
            return False
        facts = observed(variant, verdict)
        if any(covers(other, symptom, facts) for other in alone):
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


# 3. A new failure and the earlier findings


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
        findings,
        key=lambda each: (bool(each.after), is_accepted_on_some_data(each), each.needs_rare_data),
    )
    for finding in ordered:
        if not covers(finding, symptom, facts):
            continue
        # What needs an earlier call does not explain a case that fails without one.
        if not finding.after or not comparison.judge_after((), case, trials.breaks).failure:
            return finding
    for finding in ordered:
        trigger = finding.trigger
        # A trigger that held on fresh cases is taken at its word, so a failure outside it is news.
        if trigger is None or finding.after or (trigger.is_exact and not finding.known):
            continue
        firm = [parse(text) for text in trigger.firm]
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
    small, verdict, _ = shrink(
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


def slipped(finding: Finding, original: CaseWithFacts, verdict: Verdict) -> bool:
    """Whether shrinking may have led to another fault, so that the original's is still unfound."""
    if finding.trigger is None or finding.provisional or verdict.failure is None:
        return False
    symptom = symptom_of(verdict.failure, finding.breaks)
    return not covers(finding, symptom, observed(original, verdict))


def explaining_by_symptom(first: Finding, others: Sequence[Finding]) -> Finding | None:
    """For a failure that does not come back alone, where no trigger can tell two such apart."""
    for other in others:
        is_unexplained = not other.repeats or (other.after and not other.trigger)
        if is_unexplained and alike(other.symptom, first.symptom):
            return other
    return None


def known_to_hang(
    comparison: Comparison, case: CaseWithFacts, breaks: str | None, findings: Sequence[Finding]
) -> str | None:
    """Why running the case would only cost a timeout, if that is so."""
    facts = with_values(case.facts, case.inputs)
    for finding in findings:
        # A triage that ended before it learnt anything has a trigger that every case meets.
        learnt = finding.trigger and (finding.trigger.needs or finding.trigger.independent)
        if learnt and not finding.after and covers(finding, Symptom("hang", "", breaks), facts):
            return f"it would hang like {finding.id}"
    if issue := users_issue(comparison, facts, "hang"):
        return f"it is known to hang where {issue.name}"
    return None


def _unlimited_trials(comparison: Comparison, space: Space) -> Trials:
    """Any failure counts in these."""
    return Trials(comparison, space, lambda *_: True, steps=10**6, seconds=math.inf)


# 4. Two findings


def joined(one: Finding, other: Finding) -> Finding | None:
    """One finding for both, if they are one fault. `one` has the case that is preferred."""
    subjects = {(each.case.kernel, each.target, each.against, each.breaks) for each in (one, other)}
    if one.known or other.known or len(subjects) > 1:
        return None
    hits = one.hits + other.hits
    if alike(one.symptom, other.symptom):
        if (one.after and other.stateful) or (other.after and one.stateful):
            return replace(one if one.after else other, hits=hits)
        if _are_one_fault(one, other):
            more = [each for each in other.other_symptoms if each not in one.other_symptoms]
            symptoms = [*one.other_symptoms, *more][:MOST_SYMPTOMS]
            return replace(one, hits=hits, trigger=_widest(one, other), other_symptoms=symptoms)
        return None
    for broad, narrow in ((one, other), (other, one)):
        if covers_case_of(broad, narrow):
            return replace(broad, hits=hits)
        if _is_other_symptom(narrow, broad):
            assert narrow.trigger is not None
            shown = other_symptom(narrow, narrow.trigger.needs)
            symptoms = [*broad.other_symptoms, shown, *narrow.other_symptoms]
            return replace(broad, hits=hits, other_symptoms=symptoms)
    return None


def other_symptom(finding: Finding, needs: list[str]) -> OtherSymptom:
    return OtherSymptom(
        finding.kind, finding.site, finding.message, finding.stack, needs, finding.case
    )


def _are_one_fault(one: Finding, other: Finding) -> bool:
    """The evidence is the same least case, the same line of source, or one trigger for both."""
    if bool(one.after) != bool(other.after) or not (one.repeats and other.repeats):
        return False
    if (one.case, one.after) == (other.case, other.after):
        return True
    if at_one_line(one.symptom, other.symptom):
        return True
    if _explains(one, other) or _explains(other, one):
        return True
    if not (one.trigger and other.trigger):
        return False
    if one.trigger.earlier and one.trigger.earlier == other.trigger.earlier:
        return True  # one call leaves one thing behind, whichever later calls then suffer
    if one.trigger.is_exact and other.trigger.is_exact:
        return False
    # Neither trigger can be taken at its word, so what both surely need decides.
    is_mutual = covers_case_of(one, other, loosely=True) and covers_case_of(
        other, one, loosely=True
    )
    has_same_needs = one.trigger.features and _features(one.trigger) == _features(other.trigger)
    return not _differ_in_data(one, other) and bool(is_mutual or has_same_needs)


def _explains(one: Finding, other: Finding) -> bool:
    if one.provisional and not other.provisional:  # its trigger may be far too broad
        return False
    return not _differ_in_data(one, other) and covers_case_of(one, other)


def _differ_in_data(rare: Finding, other: Finding) -> bool:
    return rare.needs_rare_data and bool(other.trigger and other.trigger.any_data)


def _widest(one: Finding, other: Finding) -> Trigger | None:
    """A trigger that both cases meet."""
    if other.trigger is None or other.provisional or _explains(one, other):
        return one.trigger
    if one.trigger is None or _explains(other, one):
        return other.trigger
    also = [*one.trigger.also, other.trigger.needs, *other.trigger.also]
    off_by_one = one.trigger.off_by_one and other.trigger.off_by_one
    return replace(one.trigger, also=also, off_by_one=off_by_one)


def _is_other_symptom(narrow: Finding, broad: Finding) -> bool:
    """Whether one needs all that the other does, as when a wrong index leaves its buffer too.

    An unrelated fault would have no reason to. A data type alone is too little to go by.
    """
    if not (narrow.trigger and broad.trigger) or "hang" in (narrow.kind, broad.kind):
        return False
    if any(each.provisional or each.after for each in (narrow, broad)):
        return False
    core = broad.trigger.firm or broad.trigger.needs
    telling = [
        text for text in core if not isinstance(broad.facts.get(min(parse(text).names)), str)
    ]
    return bool(telling) and set(core) <= set(narrow.trigger.needs)


def _features(trigger: Trigger) -> tuple[object, ...]:
    flags_and_events = sorted(need for need in trigger.needs if parse(need).name)
    return trigger.features, flags_and_events, trigger.rare_data
