"""Runs a finding's cases again."""

from dataclasses import dataclass

from kfuzz.core.case import Case
from kfuzz.core.errors import UsageError
from kfuzz.core.files import located
from kfuzz.core.finding import Finding
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.diagnosis import draft
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.space.records import from_record

TRIES = 30  # for a finding that did not repeat


@dataclass(frozen=True)
class Replayed:
    failure: Finding | None = None  # as it fails now
    only_original: bool = False  # the shrunk case passes, but the one that it came from does not
    refused: str | None = None


def earlier_calls(comparison: Comparison, finding: Finding) -> list[Case]:
    with located("after"):
        return [from_record(comparison.kernel.signature, each) for each in finding.after]


def replay(comparison: Comparison, finding: Finding) -> Replayed:
    """It is fixed only if all its cases pass: the shrunk one, the original, and any other."""
    refused, earlier = None, earlier_calls(comparison, finding)
    others = (("other_symptoms", each.case) for each in finding.other_symptoms)
    for field, record in (("case", finding.case), ("original", finding.original), *others):
        if record is None:
            continue
        with located(field):
            case = from_record(comparison.kernel.signature, record, finding.breaks)
            comparison.check_breaks(case.facts, finding.breaks)
        try:
            verdict = comparison.judge_after(earlier, case, finding.breaks)
            for _ in range(0 if finding.repeats else TRIES - 1):
                if verdict.failure:
                    break
                verdict = comparison.judge(case, finding.breaks)
        finally:
            comparison.reset()
        refused = refused or verdict.refused
        if verdict.failure:
            known = known_issues(comparison, case, finding.breaks, verdict)
            now = draft(comparison, case, verdict, finding.breaks, None, known)
            now.id, now.shrunk, now.hits = finding.id, finding.shrunk, 0
            now.after = finding.after
            return Replayed(now, only_original=record is finding.original)
    if not finding.repeats:
        seed = f" with seed {finding.origin.seed}" if finding.origin else ""
        raise UsageError(
            f"passed {TRIES} times, which does not show that it is fixed: it did not repeat when "
            f"it was found either. Repeat the run{seed} instead."
        )
    return Replayed(refused=refused)
