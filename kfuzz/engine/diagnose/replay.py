"""Runs a finding's cases again."""

import time
from collections.abc import Iterator
from dataclasses import dataclass

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError
from kfuzz.core.files import located
from kfuzz.core.finding import Finding
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.drafts import draft
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.space.records import from_record

# A finding that did not repeat is tried this often, or for this long.
MAX_RETRIES, RETRY_SECONDS = 1000, 10


@dataclass(frozen=True)
class Replayed:
    failure: Finding | None = None  # as it fails now
    only_original: bool = False  # the shrunk case passes, but the one that it came from does not
    refused: str | None = None
    calls: int = 1


def earlier_calls(comparison: Comparison, finding: Finding) -> list[Case]:
    with located("after"):
        return [from_record(comparison.kernel.signature, each) for each in finding.after]


def replay(comparison: Comparison, finding: Finding) -> Replayed:
    """Return the first of a finding's cases that still fails. It is fixed only if none does."""
    refused, calls = None, 0
    for result in replay_each(comparison, finding):
        if result.failure:
            return result
        refused, calls = refused or result.refused, calls + result.calls
    if not finding.repeats:
        seed = f" with seed {finding.origin.seed}" if finding.origin else ""
        raise UsageError(
            f"passed {calls:,} times, which does not show that it is fixed: it did not repeat when "
            f"it was found either. Repeat the run{seed} instead."
        )
    return Replayed(refused=refused)


def replay_each(comparison: Comparison, finding: Finding) -> Iterator[Replayed]:
    """Yield the outcome of each case: the shrunk one, the original, and any other symptom's."""
    earlier = earlier_calls(comparison, finding)
    others = (("other_symptoms", each.case) for each in finding.other_symptoms)
    for field, record in (("case", finding.case), ("original", finding.original), *others):
        if record is None:
            continue
        with located(field):
            case = from_record(comparison.kernel.signature, record, finding.breaks)
            comparison.check_breaks(case.facts, finding.breaks)
        calls, deadline = 1, time.monotonic() + RETRY_SECONDS
        try:
            verdict = comparison.judge_after(earlier, case, finding.breaks)
            while not (finding.repeats or verdict.failure) and calls < MAX_RETRIES:
                if time.monotonic() > deadline:
                    break
                verdict, calls = comparison.judge(case, finding.breaks), calls + 1
        finally:
            comparison.reset()
        now = None
        if verdict.failure:
            known = known_issues(comparison, case, finding.breaks, verdict)
            now = draft(comparison, case, verdict, finding.breaks, None, known)
            now.id, now.shrunk, now.hits = finding.id, finding.shrunk, 0
            now.after, now.earlier_facts = finding.after, finding.earlier_facts
        yield Replayed(now, record is finding.original, verdict.refused, calls)
