"""Turns a failing case into a finding: confirms it, shrinks it, and learns its trigger."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from kfuzz.core.case import Case
from kfuzz.core.casefile import Specimen, from_record, to_record
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.expr import parse
from kfuzz.core.finding import ACCEPTED, FORMAT, Finding, Origin, Trigger
from kfuzz.core.oracle import Difference
from kfuzz.core.space import Space
from kfuzz.core.target import Trace, plain_name
from kfuzz.core.where import MAX_FOOTPRINT
from kfuzz.engine import describe
from kfuzz.engine.coverage import Coverage, meeting
from kfuzz.engine.lab import Lab
from kfuzz.engine.pairing import Pairing, Verdict
from kfuzz.engine.sequence import shortest_sequence
from kfuzz.engine.shrink import shrink
from kfuzz.engine.triage import triage

# Steps end a shrink or a triage, so that runs repeat. Seconds are a backstop for slow targets.
SHRINK_STEPS = 2500
KNOWN_STEPS = 600  # a run meets dozens of known defects, and each has a reproducer already
TRIAGE_STEPS = 1500
BACKSTOP_SECONDS = 60.0
PATTERN_SAMPLES = 300


def draft(
    pairing: Pairing,
    specimen: Specimen,
    verdict: Verdict,
    breaks: str | None,
    origin: Origin | None,
    known: Sequence[str] = (),
) -> Finding:
    """The finding as first seen."""
    failure = verdict.failure
    assert failure is not None
    record = to_record(pairing.kernel.signature, specimen)
    finding = Finding(
        format=FORMAT,
        id="",
        kind=failure.kind,
        known=list(known),
        message=failure.message,
        site=failure.site,
        stack=failure.stack,
        build=pairing.target.build(),
        target=pairing.target.name,
        against=pairing.against.name if pairing.against else None,
        defects=None if pairing.defects is None else list(pairing.defects),
        breaks=breaks,
        mismatch=describe.mismatch(failure.difference) if failure.difference else None,
        origin=origin,
        facts=describe.observed(specimen, verdict),
        case=record,
    )
    finding.id = "+".join(known) or _id(finding, record)
    if ACCEPTED in known and (excuse := pairing.excuse(specimen.case, failure.kind)):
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
    pairing: Pairing,
    space: Space,
    specimen: Specimen,
    first: Finding,
    others: Sequence[Finding] = (),
    seconds: float = BACKSTOP_SECONDS,
    earlier: Sequence[Case] = (),
) -> Finding:
    """Shrinking keeps clear of the `others`, so that it cannot slip into a fault already found.

    `earlier` are the calls that came before, in case it needs them.
    """

    def same(variant: Specimen, verdict: Verdict) -> bool:
        failure = verdict.failure
        if failure is None or (failure.kind, failure.site) != (first.kind, first.site):
            return False
        facts = describe.observed(variant, verdict)
        if any(other.covers(first.kind, first.site, first.breaks, facts) for other in others):
            return False
        return not pairing.known(variant.case, first.breaks, verdict)

    with pairing.hurrying():
        alone = pairing.judge_after((), specimen.case, first.breaks)
    if alone.failure is None or alone.failure.kind != first.kind:
        return _diagnose_sequence(pairing, space, earlier, specimen, first, others, seconds)
    # A hang may shrink into a case that is only slow. The target then learns to wait longer.
    for _ in range(2 if first.kind == "hang" else 1):
        small, _ = shrink(Lab(pairing, space, same, SHRINK_STEPS, seconds), specimen, alone)
        if (verdict := pairing.judge_after((), small.case, first.breaks)).failure:
            break
    else:  # one variant left behind what made another fail, so each needs a process of its own
        return _diagnose_sequence(pairing, space, (), specimen, first, others, seconds)
    finding = _shrunk(pairing, small, verdict, first)

    failures: list[tuple[Specimen, Difference]] = []

    def alike(variant: Specimen, verdict: Verdict) -> bool:
        if not same(variant, verdict):
            return False
        if verdict.failure and verdict.failure.difference and len(failures) < PATTERN_SAMPLES:
            failures.append((variant, verdict.failure.difference))
        return True

    lab = Lab(pairing, space, alike, TRIAGE_STEPS, seconds)
    finding.trigger = triage(lab, Coverage(pairing.kernel, space), small)
    if finding.mismatch:
        needs = [n for n in finding.trigger.needs if parse(n).names <= space.sources.keys()]
        inside = meeting(needs, [variant.facts for variant, _ in failures])
        differences = [each for (_, each), keep in zip(failures, inside, strict=True) if keep]
        finding.mismatch.pattern = describe.pattern(differences)
    finding.id = _id(finding, (sorted(finding.trigger.needs), finding.needs_rare_data))
    return finding


def _diagnose_sequence(
    pairing: Pairing,
    space: Space,
    earlier: Sequence[Case],
    specimen: Specimen,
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

    found = shortest_sequence(pairing, space, earlier, specimen, same, seconds)
    if found is None:
        return msgspec.structs.replace(first, repeats=False, id=_id(first, "does not repeat"))
    (*before, last), verdict, finished = found
    finding = _shrunk(pairing, last, verdict, first)
    finding.shrunk = finished
    if before:  # the original passes on its own, and so does a script of one call
        finding.original, finding.script = None, ""
    finding.after = [to_record(pairing.kernel.signature, each) for each in before]
    finding.id = _id(finding, "depends on earlier calls")
    return finding


def diagnose_known(pairing: Pairing, first: Finding, seconds: float = BACKSTOP_SECONDS) -> Finding:
    """Shrinks on the model with that defect alone left in. The catalogue gives the trigger."""
    model = pairing.model
    assert model is not None
    alone = pairing.keeping(model, frozenset(first.known))
    specimen, space = restored(pairing, first)
    verdict = alone.judge(specimen.case, first.breaks)
    if verdict.failure is None:  # it strikes only beside another defect
        alone, verdict = pairing, pairing.judge(specimen.case, first.breaks)
    repaired = pairing.keeping(model, frozenset())

    def same(variant: Specimen, verdict: Verdict) -> bool:
        if repaired.judge(variant.case, first.breaks).failure:
            return False
        return alone is not pairing or first.known[0] in pairing.known(
            variant.case, first.breaks, verdict
        )

    small, verdict = shrink(Lab(alone, space, same, KNOWN_STEPS, seconds), specimen, verdict)
    if model is not pairing.target:  # the finding is about the real thing, so it must fail there
        alone, verdict = pairing, pairing.judge(small.case, first.breaks)
    if verdict.failure is None:
        return first
    return _shrunk(alone, small, verdict, first)


def restored(pairing: Pairing, finding: Finding) -> tuple[Specimen, Space]:
    """A finding's case, and the space in which to vary it."""
    specimen = from_record(pairing.kernel.signature, finding.case, finding.breaks)
    space = space_around(pairing, specimen, finding.breaks)
    recipes = {name: finding.facts[name] for name in space.recipes if name in finding.facts}
    return Specimen(specimen.case, space.facts(specimen.facts | recipes)), space


def space_around(pairing: Pairing, specimen: Specimen, breaks: str | None) -> Space:
    """A case from a file may lie outside the target's limits. It is varied within the others."""
    whole, facts = pairing.space, pairing.space.facts(specimen.facts)
    broken = whole.broken_rules(facts)
    rule = next((rule for rule in broken if rule.name == breaks), None)
    space = whole.without([each for each in broken if each != rule], breaks=rule)
    return space.narrowed(f"work <= {max(facts['work'], 2**18)}", f"footprint <= {MAX_FOOTPRINT}")


def _shrunk(pairing: Pairing, small: Specimen, verdict: Verdict, first: Finding) -> Finding:
    finding = draft(pairing, small, verdict, first.breaks, first.origin, first.known)
    if pairing.model:
        trace: Trace = {}
        with suppress(Refusal, Fault):
            pairing.model.run(small.case, trace)
        finding.trace = describe.outline(trace)
    if not first.breaks:
        got = verdict.outcome if isinstance(verdict.outcome, dict) else None
        finding.notes = pairing.kernel.remarks(small.case, pairing.target, got)
        expected = pairing.kernel.expect(small.case, pairing.target).outputs
        finding.script = pairing.target.script(
            small.case, {n: e.value for n, e in expected.items()}
        )
    original = first.original or first.case
    finding.original = None if original == finding.case else original
    finding.shrunk, finding.hits = True, first.hits
    return finding
