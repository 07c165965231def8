"""Turns a failing case into a finding: confirms it, shrinks it, and learns its trigger."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.finding import ACCEPTED, FORMAT, Finding, Origin, Trigger
from kfuzz.core.oracle import Difference
from kfuzz.core.target import Trace, plain_name
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import describe
from kfuzz.engine.diagnose.sequence import shortest_sequence
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.triage import triage
from kfuzz.engine.diagnose.trials import Trials
from kfuzz.engine.search.coverage import Coverage, meeting
from kfuzz.space.conditions import parse
from kfuzz.space.records import from_record, to_record
from kfuzz.space.space import Space
from kfuzz.space.where import MAX_FOOTPRINT

# Steps end a shrink or a triage, so that runs repeat. Seconds are a backstop for slow targets.
SHRINK_STEPS = 2500
KNOWN_STEPS = 600  # a run meets dozens of known defects, and each has a reproducer already
TRIAGE_STEPS = 1500
BACKSTOP_SECONDS = 60.0
PATTERN_SAMPLES = 300


def draft(
    comparison: Comparison,
    specimen: CaseWithFacts,
    verdict: Verdict,
    breaks: str | None,
    origin: Origin | None,
    known: Sequence[str] = (),
) -> Finding:
    """The finding as first seen."""
    failure = verdict.failure
    assert failure is not None
    record = to_record(comparison.kernel.signature, specimen)
    finding = Finding(
        format=FORMAT,
        id="",
        kind=failure.kind,
        known=list(known),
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
        facts=describe.observed(specimen, verdict),
        case=record,
    )
    finding.id = "+".join(known) or _id(finding, record)
    if ACCEPTED in known and (excuse := comparison.excuse(specimen.case, failure.kind)):
        finding.reason, finding.trigger = excuse.reason, Trigger([excuse.where])
        finding.id = _id(msgspec.structs.replace(finding, site=""), ("known", excuse.where))
    return finding


def _id(finding: Finding, identity: object) -> str:
    """The same for the same trigger, whichever case or seed led to it."""
    targets = [plain_name(name) for name in (finding.target, finding.against) if name]
    key = (targets, finding.kind, finding.site, finding.breaks, identity)
    digest = hashlib.sha256(msgspec.json.encode(key)).hexdigest()
    return f"{finding.case.kernel}-{digest[:8]}"


def diagnose_new(
    comparison: Comparison,
    space: Space,
    specimen: CaseWithFacts,
    first: Finding,
    others: Sequence[Finding] = (),
    seconds: float = BACKSTOP_SECONDS,
    earlier: Sequence[Case] = (),
) -> Finding:
    """Shrinking keeps clear of the `others`, so that it cannot slip into a fault already found.

    `earlier` are the calls that came before, in case it needs them.
    """

    def same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        failure = verdict.failure
        if failure is None or (failure.kind, failure.site) != (first.kind, first.site):
            return False
        facts = describe.observed(variant, verdict)
        if any(other.covers(first.kind, first.site, first.breaks, facts) for other in others):
            return False
        return not comparison.known(variant.case, first.breaks, verdict)

    with comparison.shortened_timeouts():
        alone = comparison.judge_after((), specimen.case, first.breaks)
    if alone.failure is None or alone.failure.kind != first.kind:
        return _diagnose_sequence(comparison, space, earlier, specimen, first, others, seconds)
    # A hang may shrink into a case that is only slow. The target then learns to wait longer.
    for _ in range(2 if first.kind == "hang" else 1):
        small, _ = shrink(Trials(comparison, space, same, SHRINK_STEPS, seconds), specimen, alone)
        if (verdict := comparison.judge_after((), small.case, first.breaks)).failure:
            break
    else:  # one variant left behind what made another fail, so each needs a process of its own
        return _diagnose_sequence(comparison, space, (), specimen, first, others, seconds)
    finding = _shrunk(comparison, small, verdict, first)

    failures: list[tuple[CaseWithFacts, Difference]] = []

    def alike(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if not same(variant, verdict):
            return False
        if verdict.failure and verdict.failure.difference and len(failures) < PATTERN_SAMPLES:
            failures.append((variant, verdict.failure.difference))
        return True

    trials = Trials(comparison, space, alike, TRIAGE_STEPS, seconds)
    finding.trigger = triage(trials, Coverage(comparison.kernel, space), small)
    if finding.mismatch:
        needs = [n for n in finding.trigger.needs if parse(n).names <= space.sources.keys()]
        inside = meeting(needs, [variant.facts for variant, _ in failures])
        differences = [each for (_, each), keep in zip(failures, inside, strict=True) if keep]
        finding.mismatch.pattern = describe.pattern(differences)
    finding.id = _id(finding, (sorted(finding.trigger.needs), finding.needs_rare_data))
    return finding


def _diagnose_sequence(
    comparison: Comparison,
    space: Space,
    earlier: Sequence[Case],
    specimen: CaseWithFacts,
    first: Finding,
    others: Sequence[Finding],
    seconds: float,
) -> Finding:
    """No condition on one case can tell such faults apart, so their symptom has to."""
    symptom = first.kind, first.site, first.breaks
    for other in others:
        if (other.after or not other.repeats) and (other.kind, other.site, other.breaks) == symptom:
            return other

    def same(verdict: Verdict) -> bool:
        failure = verdict.failure
        return failure is not None and (failure.kind, failure.site) == symptom[:2]

    found = shortest_sequence(comparison, space, earlier, specimen, same, seconds)
    if found is None:
        return msgspec.structs.replace(first, repeats=False, id=_id(first, "does not repeat"))
    (*before, last), verdict, finished = found
    finding = _shrunk(comparison, last, verdict, first)
    finding.shrunk = finished
    if before:  # the original passes on its own, and so does a script of one call
        finding.original, finding.script = None, ""
    finding.after = [to_record(comparison.kernel.signature, each) for each in before]
    finding.id = _id(finding, "depends on earlier calls")
    return finding


def diagnose_known(
    comparison: Comparison, first: Finding, seconds: float = BACKSTOP_SECONDS
) -> Finding:
    """Shrinks on the model with that defect alone left in. The catalogue gives the trigger."""
    model = comparison.model
    assert model is not None
    alone = comparison.keeping(model, frozenset(first.known))
    specimen, space = restored(comparison, first)
    verdict = alone.judge(specimen.case, first.breaks)
    if verdict.failure is None:  # it strikes only beside another defect
        alone, verdict = comparison, comparison.judge(specimen.case, first.breaks)
    repaired = comparison.keeping(model, frozenset())

    def same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        if repaired.judge(variant.case, first.breaks).failure:
            return False
        return alone is not comparison or first.known[0] in comparison.known(
            variant.case, first.breaks, verdict
        )

    small, verdict = shrink(Trials(alone, space, same, KNOWN_STEPS, seconds), specimen, verdict)
    if model is not comparison.target:  # the finding is about the real thing, so it must fail there
        alone, verdict = comparison, comparison.judge(small.case, first.breaks)
    if verdict.failure is None:
        return first
    return _shrunk(alone, small, verdict, first)


def restored(comparison: Comparison, finding: Finding) -> tuple[CaseWithFacts, Space]:
    """A finding's case, and the space in which to vary it."""
    specimen = from_record(comparison.kernel.signature, finding.case, finding.breaks)
    space = space_around(comparison, specimen, finding.breaks)
    recipes = {name: finding.facts[name] for name in space.recipes if name in finding.facts}
    return CaseWithFacts(specimen.case, space.facts(specimen.facts | recipes)), space


def space_around(comparison: Comparison, specimen: CaseWithFacts, breaks: str | None) -> Space:
    """A case from a file may lie outside the target's limits. It is varied within the others."""
    whole, facts = comparison.space, comparison.space.facts(specimen.facts)
    broken = whole.broken_rules(facts)
    rule = next((rule for rule in broken if rule.name == breaks), None)
    space = whole.without([each for each in broken if each != rule], breaks=rule)
    return space.narrowed(f"work <= {max(facts['work'], 2**18)}", f"footprint <= {MAX_FOOTPRINT}")


def _shrunk(
    comparison: Comparison, small: CaseWithFacts, verdict: Verdict, first: Finding
) -> Finding:
    finding = draft(comparison, small, verdict, first.breaks, first.origin, first.known)
    if comparison.model:
        trace: Trace = {}
        with suppress(Refusal, Fault):
            comparison.model.run(small.case, trace)
        finding.trace = describe.outline(trace)
    if not first.breaks:
        got = verdict.outcome if isinstance(verdict.outcome, dict) else None
        finding.notes = comparison.kernel.remarks(small.case, comparison.target, got)
        expected = comparison.kernel.expect(small.case, comparison.target).outputs
        finding.script = comparison.target.script(
            small.case, {n: e.value for n, e in expected.items()}
        )
    original = first.original or first.case
    finding.original = None if original == finding.case else original
    finding.shrunk, finding.hits = True, first.hits
    return finding
