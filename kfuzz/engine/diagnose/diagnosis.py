"""Turns a failing case into a finding: confirms it, shrinks it, and learns its trigger."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import msgspec

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.finding import BATCH_VARIANCE, FORMAT, Finding, Origin, Trigger
from kfuzz.core.known_issue import KnownIssue, Source
from kfuzz.core.target import Trace
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose import describe, notes
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.joining import other_symptom, shared_needs
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.same_fault import (
    at_lower_rank,
    covers_case_of,
    explaining,
    explaining_by_symptom,
    finding_id,
    on_any_data,
    same_defect,
    same_new_fault,
    sure_to_fail,
)
from kfuzz.engine.diagnose.sequence import CONFIRMATIONS, SequenceTrials, shortest_sequence
from kfuzz.engine.diagnose.sequence_trigger import triage_pair
from kfuzz.engine.diagnose.shrink import Shrunk, shrink
from kfuzz.engine.diagnose.symptoms import alike, symptom_of
from kfuzz.engine.diagnose.triage import Triage
from kfuzz.engine.diagnose.triage_forms import FormProbes, FormTriage
from kfuzz.engine.diagnose.trials import BudgetExhausted, IsSame, Trials
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.input_values import without_values
from kfuzz.space.records import from_record, to_record
from kfuzz.space.regions import MAX_FOOTPRINT
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

# Steps end a shrink or a triage, so that runs repeat. Seconds are a backstop for slow targets.
SHRINK_STEPS = 4000
KNOWN_STEPS = 600  # a run meets dozens of known defects, and each has a reproducer already
TRIAGE_STEPS = 2500
BACKSTOP_SECONDS = 60.0
# A compilation may take seconds. This is not for a sequence of calls, which would use all of it.
JIT_BACKSTOP_SECONDS = 600.0
ESCAPE_STEPS = 300
ESCAPES = 6  # tries to leave one trigger
WIDENING_STEPS = 900
NOTE_STEPS = 200
SHRINK_ATTEMPTS = 2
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
        breaks=breaks,
        mismatch=describe.mismatch(difference, comparison, case) if difference else None,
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
    steps: int = SHRINK_STEPS,
    needs_no_data: bool = False,
    sequence_seconds: float | None = None,
) -> Finding:
    """Shrinking keeps clear of the `others`, so that it cannot slip into a fault already found.

    `earlier` are the calls that came before, in case it needs them. `seconds` are for shrinking,
    and as many again for triage; `sequence_seconds` replace them if it does need earlier calls.
    With `needs_no_data`, it keeps to knobs that fail on any data.
    """
    as_sequence = partial(
        _diagnose_sequence, comparison, space, seconds=sequence_seconds or seconds
    )
    same = same_new_fault(comparison, first, others)
    with comparison.shortened_timeouts():
        alone = comparison.judge_after((), case, first.breaks)
        if not same(case, alone):
            is_alike = alone.failure and alike(
                symptom_of(alone.failure, first.breaks), first.symptom
            )
            if is_alike and (other := explaining(comparison, space, case, alone, others)):
                return other
            return as_sequence(earlier, case, first, others)
        stateful = first.kind != "hang" and not comparison.judge(case, first.breaks).failure
    isolated = stateful
    trials = Trials(comparison, space, same, ESCAPE_STEPS, seconds, isolated)
    case, alone, clear_of = _clear_of_others(trials, case, alone, sure_to_fail(space, others))
    same = same_new_fault(comparison, first, others, clear_of)
    if needs_no_data and (strict := on_any_data(comparison, space, same))(case, alone):
        same = strict
    for _ in range(SHRINK_ATTEMPTS):
        shrinking = Trials(comparison, space, same, steps, seconds, isolated)
        shrunk = shrink(shrinking, case, alone)
        verdict = comparison.judge_after((), shrunk.case, first.breaks)
        if same(shrunk.case, verdict) and _repeats(comparison, shrunk.case, first, same):
            break
        # One variant left behind what made another fail. Or a hang shrank into a case that is only
        # slow, and the target has now learnt to wait longer.
        isolated = first.kind != "hang"
    else:
        return as_sequence((), case, first, others)

    shrunk = shrunk._replace(verdict=verdict)
    finding = _shrunk(comparison, shrunk.case, verdict, first)
    same = same_new_fault(comparison, finding, others, clear_of)
    trials = Trials(comparison, space, same, TRIAGE_STEPS, seconds, isolated)
    start, coverage = (trials, shrunk.case, finding.symptom), Coverage(comparison.kernel, space)
    if comparison.jit:
        triage: Triage = FormTriage(
            FormProbes(*start, clear_of), coverage, shrinking.forms.values()
        )
    else:
        triage = Triage(Probes(*start, clear_of), coverage)
    trigger = triage.run(original=case)
    finding = _least_within(trials, triage.needs, shrunk, first) or finding
    finding.trigger, finding.stateful = trigger, stateful
    finding.trigger = trigger = _widened(finding, triage, others, clear_of) or trigger
    _add_what_triage_saw(finding, triage, trials)
    if finding.kind != first.kind:
        finding.other_symptoms = [other_symptom(first, trigger.needs)]
    finding.shrunk, finding.provisional = shrunk.finished, trials.timed_out or not shrunk.finished
    if finding.provisional:
        finding.id = first.id
        return finding
    other = at_lower_rank(comparison, space, shrunk.case, others)
    if other and other.trigger and alike(other.symptom, finding.symptom):
        # With the same least case, the two will be joined.
        wider = msgspec.structs.replace(other.trigger, also=[*other.trigger.also, trigger.needs])
        finding = msgspec.structs.replace(other, trigger=wider, first_seen="", hits=first.hits)
    finding.id = finding_id(finding, (sorted(trigger.needs), finding.needs_rare_data))
    return finding


def _repeats(comparison: Comparison, case: CaseWithFacts, first: Finding, same: IsSame) -> bool:
    """A fault that strikes by chance may come back once. A hang is too slow to try again."""
    tries = 0 if first.kind == "hang" else CONFIRMATIONS
    return all(same(case, comparison.judge_after((), case, first.breaks)) for _ in range(tries))


def _clear_of_others(
    trials: Trials, case: CaseWithFacts, verdict: Verdict, triggers: Sequence[Condition]
) -> tuple[CaseWithFacts, Verdict, list[Condition]]:
    """The failure, moved out of those triggers that it can leave, and the triggers it is clear of.

    One fault may fail in several ways. So inside its trigger, a new way shows no new fault.
    """
    with suppress(BudgetExhausted):
        for trigger in [each for each in triggers if each.value(case.facts)]:
            clear = [each.negated for each in triggers if not each.value(case.facts)]
            space = trials.space.narrowed(trigger.negated, *clear)
            for _ in range(ESCAPES if trigger.value(case.facts) else 0):
                if facts := solve(space, case.facts, trials.rng):
                    variant = trials.refitted(case, facts, tiled=True)
                    failed, outcome = trials.trial(variant)
                    if failed:
                        case, verdict = variant, outcome
                        break
    return case, verdict, [each for each in triggers if not each.value(case.facts)]


def _widened(
    finding: Finding, triage: Triage, others: Sequence[Finding], clear_of: Sequence[Condition]
) -> Trigger | None:
    """Two triggers that share a condition may be parts of one, which then joins their findings."""
    trials, same = triage.trials, triage.trials.same
    for other in others:
        shared = shared_needs(finding, other)
        if not (shared and other.trigger) or covers_case_of(finding, other):
            continue
        rest = [each for each in others if each is not other]
        clear = set(clear_of) - set(sure_to_fail(trials.space, [other]))
        trials.same = same_new_fault(trials.comparison, finding, rest, list(clear))
        triage.probes.clear = [
            each for each in triage.probes.clear if each in {c.negated for c in clear}
        ]
        trials.steps, wider = WIDENING_STEPS, None
        with suppress(BudgetExhausted):
            wider = triage.widened([*map(parse, shared)], other.trigger)
        if wider:
            return wider
        trials.same = same
    return None


def _least_within(
    trials: Trials, needs: Sequence[Condition], shrunk: Shrunk, first: Finding
) -> Finding | None:
    """Shrinks again, now that the trigger shows where else the fault lies. None if no further."""
    on_knobs, same = list(filter(trials.space.can_evaluate, needs)), trials.same

    def is_same(variant: CaseWithFacts, verdict: Verdict) -> bool:
        facts = observed(variant, verdict)
        return same(variant, verdict) and all(need.holds(facts) for need in needs)

    if not on_knobs:
        return None
    trials.same, trials.steps = is_same, SHRINK_STEPS
    least = shrink(trials, shrunk.case, shrunk.verdict, on_knobs).case
    trials.same = same
    if least is shrunk.case:
        return None
    verdict = trials.comparison.judge_after((), least, first.breaks)
    return _shrunk(trials.comparison, least, verdict, first) if is_same(least, verdict) else None


def _add_what_triage_saw(finding: Finding, triage: Triage, trials: Trials) -> None:
    failures = triage.failures()
    if finding.mismatch:
        found = (each.verdict.failure for each in failures[:PATTERN_SAMPLES])
        differences = [each.difference for each in found if each and each.difference]
        describe.add_pattern(finding, differences, trials.comparison)
    if finding.breaks:
        return
    # Its outputs are within their bounds already, so any convention would seem to explain it.
    if finding.kind != BATCH_VARIANCE:
        passes = [each for each in triage.probes.samples if each.verdict.failure is None]
        evidence = trials.comparison, failures, passes
        finding.notes[:0] = [*notes.conventions_met(*evidence)] or notes.packing_met(*evidence)
    trials.steps = NOTE_STEPS
    with suppress(BudgetExhausted):
        finding.notes += notes.reach(triage.probes, triage.needs, failures)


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
    same = same_new_fault(comparison, first, others)
    found = shortest_sequence(comparison, space, earlier, case, same, seconds)
    if found is None:
        return _not_repeating(first)
    (*before, last), verdict, finished = found
    finding = _shrunk(comparison, last, verdict, first)
    finding.shrunk, finding.provisional = finished, not finished
    if before:  # the original passes on its own, and so does a script of one call
        finding.original, finding.script = None, ""
    finding.after = [to_record(comparison.kernel.signature, each) for each in before]
    for other in others:
        is_again = (other.case, other.after) == (finding.case, finding.after)
        if before and is_again and alike(other.symptom, finding.symptom) and not other.provisional:
            return other  # triage would only say the same, and each of its trials costs a process
    identity: object = "depends on earlier calls"
    if finished and len(before) == 1:
        trials = SequenceTrials(comparison, space, same, 0, seconds)
        trials.calls = [*before, last]
        finding.trigger = triage_pair(trials, Coverage(comparison.kernel, space), finding.symptom)
        finding.provisional = trials.timed_out
        events = comparison.judge_after((), before[0], None).events
        finding.earlier_facts = before[0].facts | events
    if trigger := finding.trigger:
        identity = [sorted(each) for each in (trigger.needs, trigger.earlier, trigger.unequal)]
    finding.id = finding_id(finding, identity)
    return finding


def _not_repeating(first: Finding) -> Finding:
    finding = msgspec.structs.replace(first, repeats=False)
    # These kinds are inferred from which runs of a call agree, and that may have been chance.
    if finding.kind in ("alignment", "uninitialised") and not finding.site:
        finding.kind, finding.message = "mismatch", "wrong in only some runs of the same call"
    finding.id = finding_id(finding, "does not repeat")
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
    trials = Trials(alone, space, same, KNOWN_STEPS, seconds)
    small, verdict, _ = shrink(trials, case, verdict)
    if model is not comparison.target:  # the finding is about the real thing, so it must fail there
        alone, verdict = comparison, comparison.judge(small, first.breaks)
    if verdict.failure is None:
        return first
    finding = _shrunk(alone, small, verdict, first)
    finding.provisional = trials.timed_out
    return finding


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
