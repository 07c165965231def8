"""Decides whether two failures are the same fault.

The question comes up in three places, which are the sections of this file:

1. Does a failure fall under a finding?
2. Is a variant, tried while shrinking, still the fault that is being shrunk?
3. Is a new failure an earlier finding again?

`symptoms.py` compares how two cases failed, and `joining.py` compares two finished findings.
"""

import hashlib
import math
from collections.abc import Sequence
from itertools import chain

from kfuzz.core import tensors
from kfuzz.core.case import Case, CaseWithFacts, Facts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.files import encode_json
from kfuzz.core.finding import Finding, Symptom, Trigger
from kfuzz.core.target import Model
from kfuzz.core.target_names import plain_name
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.known import known_issues, meets, users_issue
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.symptoms import alike, symptom_of
from kfuzz.engine.diagnose.trials import TAME, IsSame, Trials
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.input_values import with_values
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

FEW_VALUES = 24
REFILLS = 6
CONFIRMING_STEPS = 400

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
    return covers(one, other.symptom, facts_with_values(other.facts, other.case), loosely)


def facts_with_values(facts: Facts, record: CaseRecord) -> Facts:
    """A finding's file has the facts of its case apart from the values."""
    inputs = {name: tensors.decode(each, name) for name, each in record.inputs.items()}
    return with_values(facts, inputs)


# 2. Variants of a failing case


def same_new_fault(
    comparison: Comparison,
    first: Finding,
    others: Sequence[Finding],
    clear_of: Sequence[Condition] = (),
) -> IsSame:
    """A variant must fail as `first` did, and not by a fault that is already known or found.

    Where it meets one of the conditions `clear_of`, it fails anyway, in whatever way.
    """
    alone = [other for other in others if not other.after]

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if verdict.failure is None or any(each.value(variant.facts) for each in clear_of):
            return False
        symptom = symptom_of(verdict.failure, first.breaks)
        if not alike(symptom, first.symptom):
            return False
        facts = observed(variant, verdict)
        if any(covers(other, symptom, facts) for other in alone):
            return False
        return not known_issues(comparison, variant, first.breaks, verdict)

    return is_same


def on_any_data(comparison: Comparison, space: Space, same: IsSame) -> IsSame:
    """A variant's knobs must also fail on fresh data, every time.

    That keeps shrinking out of a fault that strikes there too, but only on some data.
    """
    trials = Trials(comparison, space, same, steps=10**6, seconds=math.inf)
    strikes: dict[tuple[object, ...], bool] = {}

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if not same(variant, verdict):
            return False
        knobs = tuple(variant.facts[name] for name in space.knobs)
        if knobs not in strikes:
            fills = (trials.refilled(variant.facts, "any") for _ in range(2 * REFILLS))
            strikes[knobs] = all(trials.trial(each)[0] for each in fills)
        return strikes[knobs]

    return is_same


def sure_to_fail(space: Space, findings: Sequence[Finding]) -> list[Condition]:
    """The triggers of those findings that strike on any data."""
    triggers = (each.trigger for each in findings if each.trigger and not each.after)
    lists = (needs for each in triggers if each.any_data for needs in (each.needs, *each.also))
    return list(filter(space.can_evaluate, (all_of(*needs) for needs in lists if needs)))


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
    history: Sequence[Case] = (),
) -> Finding | None:
    """The finding whose trigger the case meets, or else on whose firm conditions it depends.

    `history` are the calls that came before it.
    """
    assert verdict.failure is not None
    trials = _unlimited_trials(comparison, space)
    symptom, facts = symptom_of(verdict.failure, trials.breaks), observed(case, verdict)
    ordered = sorted(
        findings,
        key=lambda each: (
            bool(each.after),
            is_accepted_on_some_data(each),
            bool(each.trigger and each.trigger.is_broad),
        ),
    )
    for finding in ordered:
        if not covers(finding, symptom, facts):
            continue
        if not finding.after or _follows_its_cause(trials, finding, case, history):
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


def _follows_its_cause(
    trials: Trials, finding: Finding, case: CaseWithFacts, history: Sequence[Case]
) -> bool:
    """Whether the case passes alone, and comes after such a call as the finding needs."""
    assert finding.trigger is not None
    space = trials.comparison.space
    needs = list(filter(space.can_evaluate, map(parse, finding.trigger.earlier)))
    calls = (space.with_facts(call).facts for call in reversed(history))
    if not any(all(need.value(facts) for need in needs) for facts in calls):
        return False
    return not trials.comparison.judge_after((), case, trials.breaks).failure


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


def failing_on_tame_data(
    comparison: Comparison, space: Space, case: CaseWithFacts, finding: Finding
) -> tuple[CaseWithFacts, Verdict, Space] | None:
    """The case on small values, if it fails on those where the finding's own knobs do not.

    It is then not that fault, which needs an overflow or some other rare value. The space that
    comes with it keeps to small values.
    """
    recipes = [name for name in space.recipes if TAME in space.allowed[name]]
    if not recipes or not space.knobs.keys() <= finding.facts.keys():
        return None
    tame = space.narrowed(f"{recipes[0]} == {TAME!r}")
    trials = _unlimited_trials(comparison, tame)
    for _ in range(REFILLS):
        case = trials.refilled(case.facts, "any")
        failed, verdict = trials.trial(case)
        if not failed:
            return None
    sizes = {name: finding.facts[name] + 4 for name in comparison.kernel.bins.growable}
    own = solve(tame, finding.facts | sizes, trials.rng)
    if own is None or any(trials.trial(trials.refilled(own, "any"))[0] for _ in range(REFILLS)):
        return None
    return None if known_issues(comparison, case, trials.breaks, verdict) else (case, verdict, tame)


def is_accepted_on_some_data(finding: Finding) -> bool:
    """Such a fault does not strike every case within its trigger, so another one may be there."""
    return bool(finding.known and finding.trigger and not finding.trigger.any_data)


def beyond_trigger(
    comparison: Comparison,
    space: Space,
    case: CaseWithFacts,
    verdict: Verdict,
    finding: Finding,
    seconds: float,
) -> tuple[CaseWithFacts, Verdict] | None:
    """The case once shrunk, if it lies within a broad trigger but is another fault.

    It is if it needs a knob that the finding does not, and if it also differs in kind: it is
    off by another amount, or it strikes on most data where the finding does not.
    """
    assert finding.trigger is not None
    trigger, same = finding.trigger, same_new_fault(comparison, finding, others=())
    small, verdict, _ = shrink(
        Trials(comparison, space, same, CONFIRMING_STEPS, seconds), case, verdict
    )
    texts = chain(trigger.needs, trigger.within, *trigger.also)
    conditions = filter(space.can_evaluate, map(parse, texts))
    named = frozenset().union(*map(space.support, conditions))
    further = {
        name: finding.facts.get(name, knob.default)
        for name, knob in space.knobs.items()
        if name not in named
        and name not in space.recipes
        and small.facts[name] not in (knob.default, finding.facts.get(name))
    }
    if not further:
        return None
    trials = Trials(comparison, space, same, steps=10**6, seconds=math.inf)

    def strikes(facts: Facts) -> int:
        return sum(trials.trial(trials.refilled(facts, "plain"))[0] for _ in range(REFILLS))

    if finding.facts.get("off_by_one") and not observed(small, verdict)["off_by_one"]:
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


def outside_of(
    comparison: Comparison,
    space: Space,
    case: CaseWithFacts,
    finding: Finding,
    findings: Sequence[Finding],
) -> tuple[CaseWithFacts, Verdict] | None:
    """A case within a finding's trigger, moved just out of it, if it then still fails unexplained.

    The trigger would otherwise hide a second fault wherever the two overlap.
    """
    if finding.trigger is None or finding.after or finding.provisional:
        return None
    same = same_new_fault(comparison, finding, findings)
    trials = Trials(comparison, space, same, steps=10**6, seconds=math.inf)
    for text in finding.trigger.needs:
        variant = trials.without(case, parse(text))
        if variant is None:
            continue
        failed, verdict = trials.trial(variant)
        # Where the trigger is known to be too narrow, the rest of it decides.
        rest = [parse(each) for each in finding.trigger.firm if each != text]
        if failed and (finding.trigger.is_exact or not trials.depends_on(variant, rest)):
            return variant, verdict
    return None


def at_lower_rank(
    comparison: Comparison, space: Space, case: CaseWithFacts, findings: Sequence[Finding]
) -> Finding | None:
    """The finding that a shrunk case falls under once an axis of length 1 is taken out of it."""
    trials = _unlimited_trials(comparison, space)
    for lower in trials.with_one_axis_less(case, space):
        failure = (verdict := trials.trial(lower)[1]).failure
        if failure is None:
            continue
        symptom, facts = symptom_of(failure, trials.breaks), observed(lower, verdict)
        new = (each for each in findings if not (each.known or each.after or each.provisional))
        if finding := next((each for each in new if covers(each, symptom, facts)), None):
            return finding
    return None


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
