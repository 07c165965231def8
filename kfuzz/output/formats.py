"""Works out the number formats in which each finding fails.

A run counts the failed cases of each format, but does not record which finding caused them. So a
finding is assumed to affect every format that has failed cases, unless its trigger excludes it.
"""

from collections.abc import Sequence
from typing import NamedTuple

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding
from kfuzz.core.results import Tally
from kfuzz.space.conditions import parse


class Formats(NamedTuple):
    """The formats in which one finding fails."""

    certain: list[str]
    possible: list[str]  # another finding may account for the failed cases there


def findings_in(dtype: str, tally: Tally, findings: Sequence[Finding]) -> list[Finding]:
    """Return the findings that may account for a format's failed cases, the new ones first."""
    counts = tally.by_dtype.get(dtype)
    if not (counts and counts.failed):
        return []
    met = [
        finding
        for finding in findings
        if finding.id in tally.defect_hits or (tally.subject.owns(finding) and not finding.breaks)
    ]
    allowed = [finding for finding in met if _may_fail_in(dtype, finding)]
    return sorted(allowed or met, key=lambda f: (bool(f.known), dtype != f.facts.get("dtype")))


def formats_by_finding(tallies: Sequence[Tally], findings: Sequence[Finding]) -> dict[str, Formats]:
    """Return the formats of each finding, by its id."""
    certain = {finding.id: _own_format(finding) for finding in findings}
    possible: dict[str, list[str]] = {finding.id: [] for finding in findings}
    for tally in tallies:
        for dtype in tally.by_dtype:
            candidates = findings_in(dtype, tally, findings)
            for finding in candidates:
                if len(candidates) == 1:
                    certain[finding.id].append(dtype)
                elif not finding.is_vendors:  # it has no trigger, so it would match every format
                    possible[finding.id].append(dtype)
    return {
        name: Formats(
            list(dict.fromkeys(dtypes)),
            [dtype for dtype in dict.fromkeys(possible[name]) if dtype not in dtypes],
        )
        for name, dtypes in certain.items()
    }


def _own_format(finding: Finding) -> list[str]:
    return [str(finding.facts["dtype"])] if "dtype" in finding.facts else []


def _may_fail_in(dtype: str, finding: Finding) -> bool:
    trigger = finding.trigger
    if trigger is None or dtype in _own_format(finding):
        return True
    return any(
        all(_allows(dtype, text) for text in needs) for needs in (trigger.needs, *trigger.also)
    )


def _allows(dtype: str, text: str) -> bool:
    try:
        parts = [part for part in parse(text).conjuncts if part.names == {"dtype"}]
        return all(part.holds({"dtype": dtype}) for part in parts)
    except UsageError:  # one corrupt finding must not break the whole report
        return True
