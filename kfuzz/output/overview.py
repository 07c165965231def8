"""The facts and wording that all written reports share, so that they cannot disagree."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from enum import Enum

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted, plural_of
from kfuzz.core.results import Subject, Summary, Tally, bin_counts
from kfuzz.output.text import subject_name

# A target's error can be any length, and may hold a whole tensor. The finding's file has all of it.
MESSAGE_SHOWN = 1000
STACK_SHOWN = 3000

_UNFINISHED = {
    "running": "The run has not ended: it is still going, or it was killed.",
    "interrupted": "The run was interrupted before it had tried all of its cases.",
    "incomplete": "A part of the run is missing.",
}
_NOW_REFUSED = "now refused:"


class Status(Enum):
    """The status of a finding in this run. The values are the words that the reports print."""

    NEW = "new"
    FIXED = "fixed"
    REFUSED = "now refused"
    ACCEPTED = "accepted"
    VENDORS = "vendor defect"


@dataclass
class Pairing:
    """The results of one kernel on one target, over all the conditions under which it ran."""

    tally: Tally
    findings: list[Finding] = field(default_factory=list)

    @property
    def kernel(self) -> str:
        return self.tally.subject.kernel

    @property
    def target(self) -> str:
        return subject_name(self.tally.subject)

    @property
    def new(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]


def pairings(summary: Summary, findings: Sequence[Finding]) -> list[Pairing]:
    """Group the run's tallies and findings by kernel and target.

    Every finding is in exactly one pairing, even if its unit ended before it produced a tally.
    """
    found: dict[Subject, Pairing] = {}

    def pairing(subject: Subject) -> Pairing:
        return found.setdefault(subject, Pairing(Tally(subject)))

    for tally in summary.tallies:
        tested = tally.subject
        without_conditions = Subject(tested.kernel, tested.target, tested.against, tested.defects)
        pairing(without_conditions).tally.add(tally)
    for finding in findings:
        pairing(subject_of(finding, list(found))).findings.append(finding)
    return list(found.values())


def subject_of(finding: Finding, subjects: Sequence[Subject]) -> Subject:
    """Return the subject that the finding belongs to, or a new one if none of `subjects` fits."""
    names = (finding.case.kernel, finding.target, finding.against)
    defects = None if finding.defects is None else tuple(finding.defects)
    exact = Subject(*names, defects)
    if exact in subjects:
        return exact
    # A vendor defect's finding names only that defect, even if the run had others enabled too.
    for subject in subjects:
        if (subject.kernel, subject.target, subject.against) == names:
            return subject
    return Subject(*names)


def met(pairing: Pairing, findings: Sequence[Finding]) -> list[tuple[Finding, int | None]]:
    """Return a pairing's findings and the vendor defects it hit, each with its number of cases.

    The number is None for a defect in a run of release 0.1, which stored only the run's total.
    """
    hits = pairing.tally.defect_hits
    own = [
        (finding, None if finding.is_vendors else finding.hits)
        for finding in pairing.findings
        if finding.id not in hits
    ]
    return [*own, *((finding, hits[finding.id]) for finding in findings if finding.id in hits)]


def refusal(fixed: Finding) -> str | None:
    """Return why the target now refuses an earlier finding's case, or None if the case passes."""
    if fixed.message.startswith(_NOW_REFUSED):
        return fixed.message.removeprefix(_NOW_REFUSED).strip()
    return None


def by_status(summary: Summary, findings: Sequence[Finding]) -> dict[Status, list[Finding]]:
    return {
        Status.NEW: [finding for finding in findings if not finding.known],
        Status.FIXED: [finding for finding in summary.fixed if refusal(finding) is None],
        Status.REFUSED: [finding for finding in summary.fixed if refusal(finding) is not None],
        Status.ACCEPTED: [
            finding for finding in findings if finding.known and not finding.is_vendors
        ],
        Status.VENDORS: [finding for finding in findings if finding.is_vendors],
    }


def totals(summary: Summary, findings: Sequence[Finding]) -> list[tuple[Status, int, str]]:
    """Return each status with its count and label. Counts of 0 appear only for new and fixed."""
    counts = {status: len(group) for status, group in by_status(summary, findings).items()}
    counts[Status.NEW] = len(summary.new)  # includes findings whose files are missing
    return [
        (
            status,
            count,
            plural_of(status.value) if status is Status.VENDORS and count > 1 else status.value,
        )
        for status, count in counts.items()
        if count or status in (Status.NEW, Status.FIXED)
    ]


def verdict(summary: Summary) -> str:
    if summary.new:
        new = counted(len(summary.new), "new finding")
        if problems(summary):
            return f"Failed: {new}, and the run is incomplete"
        return f"Failed: {new}"
    if problems(summary):
        return "Incomplete: this run is not a pass"
    return "Passed: no new finding"


def problems(summary: Summary) -> list[str]:
    """Return the reasons why the run cannot pass, even if it has no new finding."""
    if summary.status == "complete":
        return summary.problems
    status = _UNFINISHED.get(summary.status, f"The run's status is {summary.status}.")
    return [status, *summary.problems]


def unlisted(summary: Summary, findings: Sequence[Finding]) -> list[str]:
    """Return the ids of new findings whose files are missing. They still fail the run."""
    listed = {finding.id for finding in findings if not finding.known}
    return [name for name in summary.new if name not in listed]


def coverage(tallies: Sequence[Tally]) -> float:
    """Return the share of bins that were hit, from 0 to 1."""
    hit, total = bin_counts(tallies)
    return hit / total if total else 0.0


def percent(share: float) -> str:
    """Format a share as a percentage. It never rounds up to 100%, which means every bin was hit."""
    if share < 1:
        share = min(share, 0.99)
    return f"{share:.0%}"


def clipped(text: str, max_length: int = MESSAGE_SHOWN) -> str:
    """Shorten a long text by cutting out its middle.

    Both ends are kept, because a Python stack has its cause last and a native one has it first.
    """
    if len(text) <= max_length:
        return text
    half = max_length // 2
    return f"{text[:half]} [... {len(text) - 2 * half:,} characters left out ...] {text[-half:]}"
