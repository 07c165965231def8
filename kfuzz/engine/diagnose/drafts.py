"""Builds a finding from a failing case, and restores the case from a finding."""

import copy
import hashlib
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import msgspec

from kfuzz.core.case import CaseWithFacts
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.files import encode_json
from kfuzz.core.finding import FORMAT, Finding, Origin
from kfuzz.core.known_issue import KnownIssue, Source
from kfuzz.core.target import Trace
from kfuzz.core.target_names import plain_name
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import describe
from kfuzz.engine.diagnose.known import calls_behind_defect
from kfuzz.engine.diagnose.trials import Trial
from kfuzz.space.input_values import without_values
from kfuzz.space.parts import MAX_WHOLE
from kfuzz.space.records import from_record, to_record
from kfuzz.space.regions import within_size
from kfuzz.space.space import Space
from kfuzz.space.strategy import DEFAULT_MAX_WORK


def draft(
    comparison: Comparison,
    case: CaseWithFacts,
    verdict: Verdict,
    breaks: str | None,
    origin: Origin | None,
    issues: Sequence[KnownIssue] = (),
) -> Finding:
    """Return the finding as first seen. `issues` are those that explain it."""
    failure = verdict.failure
    assert failure is not None
    record, difference = to_record(comparison.kernel.signature, case), failure.difference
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
        limits=comparison.limits or msgspec.UNSET,
        breaks=breaks,
        mismatch=describe.mismatch(difference, comparison, case) if difference else None,
        wrong_outputs=list(failure.wrong_outputs),
        origin=origin,
        facts=without_values(describe.observed(case, verdict)),
        case=record,
    )
    if not issues:
        finding.id = finding_id(finding, record)
    elif issues[0].source is Source.VENDOR:
        finding.id = "+".join(finding.known)
        earlier = map(comparison.space.with_facts, calls_behind_defect(comparison))
        finding.after = [to_record(comparison.kernel.signature, call) for call in earlier]
    else:  # one finding represents every failure that the user's issue covers, at any site
        issue = issues[0]
        finding.reason, finding.trigger = issue.reason, copy.copy(issue.trigger)
        finding.id = finding_id(
            msgspec.structs.replace(finding, site="", wrong_outputs=[]), ("known", issue.name)
        )
    return finding


def finding_id(finding: Finding, identity: object) -> str:
    """Return an id that depends on the symptom and `identity`, and not on the case or the seed."""
    targets = [plain_name(name) for name in (finding.target, finding.against) if name]
    parts = (targets, finding.kind, finding.site, finding.breaks, identity, *finding.wrong_outputs)
    return f"{finding.case.kernel}-{hashlib.sha256(encode_json(parts)).hexdigest()[:8]}"


def shrunk_finding(comparison: Comparison, smallest: Trial, first: Finding) -> Finding:
    """Return the finding for the smallest trial of the bug that `first` showed."""
    *earlier, case = smallest.calls
    kernel, target, verdict = comparison.kernel, comparison.target, smallest.verdict
    finding = draft(comparison, case, verdict, first.breaks, first.origin)
    if first.known:
        finding.known, finding.id = first.known, first.id
    if comparison.model:
        trace: Trace = {}
        with suppress(Refusal, Fault):
            comparison.model.run(case, trace)
        finding.trace = describe.outline(trace)
    if not first.breaks:
        got = verdict.outcome if isinstance(verdict.outcome, dict) else None
        finding.notes = kernel.notes(case, kernel.settings_of(target), got)
    if earlier:  # the original passes on its own, and so would a script of one call
        finding.after = [to_record(kernel.signature, call) for call in earlier]
        finding.earlier_facts = without_values(smallest.earlier_facts) if len(earlier) == 1 else {}
    else:
        original = first.original or first.case
        finding.original = None if original == finding.case else original
        if not first.breaks:
            finding.script = target.script(case, kernel.expect(case, target).outputs)
    finding.shrunk, finding.hits = True, first.hits
    return finding


def restored(comparison: Comparison, finding: Finding) -> tuple[CaseWithFacts, Space]:
    """Return a finding's case, and the space in which to vary it."""
    case = from_record(comparison.kernel.signature, finding.case, finding.breaks)
    space = space_around(comparison, case, finding.breaks)
    recipes = {name: finding.facts[name] for name in space.recipes if name in finding.facts}
    return replace(case, facts=space.facts(case.facts | recipes)), space


def space_around(comparison: Comparison, case: CaseWithFacts, breaks: str | None) -> Space:
    """Return the space in which to vary a case from a file, without the limits that it breaks."""
    whole, facts = comparison.space, comparison.space.facts(case.facts)
    broken = whole.broken_rules(facts)
    rule = next((rule for rule in broken if rule.name == breaks), None)
    space = whole.without([other for other in broken if other != rule], breaks=rule)
    footprint = max(facts["footprint"], MAX_WHOLE)
    return within_size(space.including(facts), max(facts["work"], DEFAULT_MAX_WORK), footprint)
