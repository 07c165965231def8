"""Runs a finding's cases again."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError
from kfuzz.core.files import error_context
from kfuzz.core.finding import ACCEPTED, Finding
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.drafts import draft
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.diagnose.scope import covers, facts_of, has_symptom_of, meets
from kfuzz.space.records import from_record

# The limits on retrying a finding that did not repeat: a number of calls, and a time.
MAX_RETRIES, RETRY_SECONDS = 1000, 10


@dataclass(frozen=True)
class Replayed:
    failure: Finding | None = None  # as it fails now
    only_original: bool = False  # the shrunk case passes, but the one that it came from does not
    refused: str | None = None
    calls: int = 1
    is_supported: bool = True  # whether the target still claims the case


def earlier_calls(comparison: Comparison, finding: Finding) -> list[Case]:
    with error_context("after"):
        return [from_record(comparison.kernel.signature, record) for record in finding.after]


def is_undiagnosed(finding: Finding) -> bool:
    """Return whether a finding is still as it was first seen."""
    return finding.repeats and not (finding.known or finding.shrunk or finding.provisional)


def accepts(accepted: Finding, now: Finding) -> bool:
    """Return whether an accepted finding's symptoms and trigger cover a replayed failure."""
    if not (accepted.repeats or now.repeats):
        return has_symptom_of(accepted, now.symptom) and meets(accepted.trigger, facts_of(now))
    return len(accepted.after) <= len(now.after) and covers(accepted, now.symptom, facts_of(now))


def replay(comparison: Comparison, finding: Finding, accepted: Sequence[Finding] = ()) -> Replayed:
    """Replay a finding and return a case that still fails, preferring a new failure to a known one.

    The finding is fixed only if no case fails. If it is accepted, it counts among the `accepted`.
    """
    if finding.known == [ACCEPTED]:
        accepted = [finding, *accepted]
    results = []
    for result in replay_each(comparison, finding):
        results.append(result)
        if (now := result.failure) and not now.known:
            covering = next((other for other in accepted if accepts(other, now)), None)
            if covering is None:
                return result
            now.known, now.reason = [ACCEPTED], covering.reason
    if known := next((result for result in results if result.failure), None):
        return known
    if not finding.repeats:
        seed = f" with seed {finding.origin.seed}" if finding.origin else ""
        raise UsageError(
            f"passed {sum(run.calls for run in results):,} times, which does not show that it is "
            f"fixed: it did not repeat when it was found either. Repeat the run{seed} instead."
        )
    return Replayed(refused=next((result.refused for result in results if result.refused), None))


def replay_each(
    comparison: Comparison, finding: Finding, retry: bool = False, only_supported: bool = False
) -> Iterator[Replayed]:
    """Yield the outcome of each case: the shrunk one, the original, and any other symptom's.

    A passing case is tried repeatedly if `retry` is set, or if the finding did not repeat.
    """
    earlier, space = earlier_calls(comparison, finding), comparison.space
    recipes = {name: finding.facts[name] for name in space.recipes if name in finding.facts}
    others = (("other_symptoms", symptom.case) for symptom in finding.other_symptoms)
    for field, record in (("case", finding.case), ("original", finding.original), *others):
        if record is None:
            continue
        with error_context(field):
            case = from_record(comparison.kernel.signature, record, finding.breaks)
            comparison.check_breaks(case.facts, finding.breaks)
        case = replace(case, facts=space.facts(case.facts | recipes))
        broken = [] if finding.breaks else space.broken_rules(case.facts)
        if broken and only_supported:
            yield Replayed(refused=f"the target supports only {broken[0].condition}")
            continue
        tries = MAX_RETRIES if retry or not finding.repeats else 1
        verdict, calls = _run_until_failure(comparison, earlier, case, finding.breaks, tries)
        now = None
        if verdict.failure:
            known = known_issues(comparison, case, finding.breaks, verdict)
            now = draft(comparison, case, verdict, finding.breaks, None, known)
            now.id, now.shrunk, now.hits = finding.id, finding.shrunk, 0
            now.after, now.earlier_facts = finding.after, finding.earlier_facts
            now.repeats = calls == 1
        yield Replayed(now, record is finding.original, verdict.refused, calls, not broken)


def _run_until_failure(
    comparison: Comparison, earlier: Sequence[Case], case: Case, breaks: str | None, tries: int
) -> tuple[Verdict, int]:
    """Run a case until it fails or is refused. Return the last verdict, and the number of calls."""
    calls, deadline = 1, time.monotonic() + RETRY_SECONDS
    try:
        verdict = comparison.judge_after(earlier, case, breaks)
        while not verdict.failure and verdict.refused is None and calls < tries:
            if time.monotonic() > deadline:
                break
            verdict, calls = comparison.judge(case, breaks), calls + 1
    finally:
        comparison.reset()
    return verdict, calls
