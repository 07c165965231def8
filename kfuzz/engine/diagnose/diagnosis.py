"""Turns a failing case into a finding: confirms it, shrinks it, and learns its trigger."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.finding import FORMAT, Finding, Origin
from kfuzz.core.known_issue import KnownIssue, Source
from kfuzz.core.oracle import Difference
from kfuzz.core.target import Trace
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import describe
from kfuzz.engine.diagnose.same_fault import (
    explaining_by_symptom,
    finding_id,
    has_symptom,
    same_defect,
    same_new_fault,
)
from kfuzz.engine.diagnose.sequence import shortest_sequence
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.triage import triage
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import parse
from kfuzz.space.input_values import without_values
from kfuzz.space.records import from_record, to_record
from kfuzz.space.regions import MAX_FOOTPRINT
from kfuzz.space.space import Space
from kfuzz.space.truth import meeting

# Steps end a shrink or a triage, so that runs repeat. Seconds are a backstop for slow targets.
SHRINK_STEPS = 2500
KNOWN_STEPS = 600  # a run meets dozens of known defects, and each has a reproducer already
TRIAGE_STEPS = 1500
BACKSTOP_SECONDS = 60.0
PATTERN_SAMPLES = 300


def draft(
    comparison: Comparison,
    case: CaseWithFacts,
    verdict: Verdict,
    breaks: str | None,
    origin: Origin | None,
    issues: Sequence[KnownIssue] = (),
) -> Finding:
    """The finding as first seen. `issues` are those that explain it."""
    failure = verdict.failure
    assert failure is not None
    record = to_record(comparison.kernel.signature, case)
    finding = Finding(
        format=FORMAT,
        id="",
        kind=failure.kind,
        known=[issue.label for issue in issues],
        message=failure.message,
        site=failure.site,
        stack=failure.stack,
        build=comparison.target.build(),
        target=comparison.target.name,
        against=comparison.against.name if comparison.against else None,
        defects=None if comparison.defects is None else list(comparison.defects),
        breaks=breaks,
        mismatch=describe.mismatch(failure.difference) if failure.difference else None,
        origin=origin,
        facts=without_values(describe.observed(case, verdict)),
        case=record,
    )
    if not issues:
        finding.id = finding_id(finding, record)
    elif issues[0].source is Source.VENDOR:
        finding.id = "+".join(finding.known)
    else:  # one finding stands for all that the user's issue covers, wherever it fails
        issue = issues[0]
        finding.reason, finding.trigger = issue.reason, copy.copy(issue.trigger)
        finding.id = finding_id(msgspec.structs.replace(finding, site=""), ("known", issue.name))
    return finding


def diagnose_new(
    comparison: Comparison,
    space: Space,
    case: CaseWithFacts,
    first: Finding,
    others: Sequence[Finding] = (),
    seconds: float = BACKSTOP_SECONDS,
    earlier: Sequence[Case] = (),
) -> Finding:
    """Shrinking keeps clear of the `others`, so that it cannot slip into a fault already found.

    `earlier` are the calls that came before, in case it needs them.
    """
    same = same_new_fault(comparison, first, others)
    with comparison.shortened_timeouts():
        alone = comparison.judge_after((), case, first.breaks)
    if alone.failure is None or alone.failure.kind != first.kind:
        return _diagnose_sequence(comparison, space, earlier, case, first, others, seconds)
    # A hang may shrink into a case that is only slow. The target then learns to wait longer.
    for _ in range(2 if first.kind == "hang" else 1):
        small, _ = shrink(Trials(comparison, space, same, SHRINK_STEPS, seconds), case, alone)
        if (verdict := comparison.judge_after((), small, first.breaks)).failure:
            break
    else:  # one variant left behind what made another fail, so each needs a process of its own
        return _diagnose_sequence(comparison, space, (), case, first, others, seconds)
    finding = _shrunk(comparison, small, verdict, first)

    failures: list[tuple[CaseWithFacts, Difference]] = []

    def same_and_noted(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if not same(variant, verdict):
            return False
        if verdict.failure and verdict.failure.difference and len(failures) < PATTERN_SAMPLES:
            failures.append((variant, verdict.failure.difference))
        return True

    trials = Trials(comparison, space, same_and_noted, TRIAGE_STEPS, seconds)
    finding.trigger = triage(trials, Coverage(comparison.kernel, space), small)
    if finding.mismatch:
        needs = list(filter(space.can_evaluate, map(parse, finding.trigger.needs)))
        inside = meeting(needs, [variant.facts for variant, _ in failures])
        differences = [each for (_, each), keep in zip(failures, inside, strict=True) if keep]
        finding.mismatch.pattern = describe.pattern(differences, space.signature.has_images)
    finding.id = finding_id(finding, (sorted(finding.trigger.needs), finding.needs_rare_data))
    return finding


def _diagnose_sequence(
    comparison: Comparison,
    space: Space,
    earlier: Sequence[Case],
    case: CaseWithFacts,
    first: Finding,
    others: Sequence[Finding],
    seconds: float,
) -> Finding:
    """For a failure that does not come back alone in a fresh target."""
    if other := explaining_by_symptom(first, others):
        return other
    same = partial(has_symptom, finding=first)
    found = shortest_sequence(comparison, space, earlier, case, same, seconds)
    if found is None:
        return msgspec.structs.replace(
            first, repeats=False, id=finding_id(first, "does not repeat")
        )
    (*before, last), verdict, finished = found
    finding = _shrunk(comparison, last, verdict, first)
    finding.shrunk = finished
    if before:  # the original passes on its own, and so does a script of one call
        finding.original, finding.script = None, ""
    finding.after = [to_record(comparison.kernel.signature, each) for each in before]
    finding.id = finding_id(finding, "depends on earlier calls")
    return finding


def diagnose_known(
    comparison: Comparison, first: Finding, seconds: float = BACKSTOP_SECONDS
) -> Finding:
    """Shrinks on the model with that defect alone left in. The catalogue gives the trigger."""
    model = comparison.model
    assert model is not None
    alone = comparison.keeping(model, frozenset(first.known))
    case, space = restored(comparison, first)
    verdict = alone.judge(case, first.breaks)
    if verdict.failure is None:  # it strikes only beside another defect
        alone, verdict = comparison, comparison.judge(case, first.breaks)
    same = same_defect(comparison, model, first, is_alone=alone is not comparison)
    small, verdict = shrink(Trials(alone, space, same, KNOWN_STEPS, seconds), case, verdict)
    if model is not comparison.target:  # the finding is about the real thing, so it must fail there
        alone, verdict = comparison, comparison.judge(small, first.breaks)
    if verdict.failure is None:
        return first
    return _shrunk(alone, small, verdict, first)


def restored(comparison: Comparison, finding: Finding) -> tuple[CaseWithFacts, Space]:
    """A finding's case, and the space in which to vary it."""
    case = from_record(comparison.kernel.signature, finding.case, finding.breaks)
    space = space_around(comparison, case, finding.breaks)
    recipes = {name: finding.facts[name] for name in space.recipes if name in finding.facts}
    return replace(case, facts=space.facts(case.facts | recipes)), space


def space_around(comparison: Comparison, case: CaseWithFacts, breaks: str | None) -> Space:
    """A case from a file may lie outside the target's limits. It is varied within the others."""
    whole, facts = comparison.space, comparison.space.facts(case.facts)
    broken = whole.broken_rules(facts)
    rule = next((rule for rule in broken if rule.name == breaks), None)
    space = whole.without([each for each in broken if each != rule], breaks=rule)
    for name, knob in space.knobs.items():
        if facts[name] not in knob.values:  # a float may be any number, and the fault may need it
            space.allowed[name] = (*space.allowed[name], facts[name])
    return space.narrowed(f"work <= {max(facts['work'], 2**18)}", f"footprint <= {MAX_FOOTPRINT}")


def _shrunk(
    comparison: Comparison, small: CaseWithFacts, verdict: Verdict, first: Finding
) -> Finding:
    finding = draft(comparison, small, verdict, first.breaks, first.origin)
    if first.known:
        finding.known, finding.id = first.known, first.id
    if comparison.model:
        trace: Trace = {}
        with suppress(Refusal, Fault):
            comparison.model.run(small, trace)
        finding.trace = describe.outline(trace)
    if not first.breaks:
        kernel, target = comparison.kernel, comparison.target
        got = verdict.outcome if isinstance(verdict.outcome, dict) else None
        finding.notes = kernel.notes(small, kernel.settings_of(target), got)
        finding.script = target.script(small, kernel.expect(small, target).outputs)
    original = first.original or first.case
    finding.original = None if original == finding.case else original
    finding.shrunk, finding.hits = True, first.hits
    return finding
