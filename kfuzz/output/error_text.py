"""The description of a finding's error, shared by every report."""

from typing import NamedTuple

from kfuzz.core.finding import BATCH_VARIANCE, Finding

PROMISE = (
    "Both results are close enough to the reference, but the target sets batch_invariant, so they "
    "must have the same bits."
)


class Terms(NamedTuple):
    """The labels for the two sides of a comparison."""

    expected: str
    actual: str
    marked: str  # the adjective for an element in which they differ
    difference: str
    point: str


_USUAL = Terms(
    "Expected", "Actual", "wrong", "actual minus expected", "expected {expected}, got {actual}"
)
# Both results come from the target, so neither can be called the expected one.
_BATCHES = Terms(
    "In the changed batch",
    "In the original batch",
    "differing",
    "the original batch's result minus the changed one's",
    "{actual} in the original batch, {expected} in the changed one",
)
_BEFORE_SETTING = " If the target is meant to work that way, set "


def terms(finding: Finding) -> Terms:
    return _BATCHES if finding.kind == BATCH_VARIANCE else _USUAL


def error(finding: Finding) -> str:
    """Return the finding's message, followed by which part of the output is wrong."""
    mismatch, message = finding.mismatch, finding.message
    if mismatch is None:
        return message
    if not mismatch.axes:
        return "; ".join([message, *mismatch.pattern])
    if not mismatch.where:
        return message
    if finding.kind == BATCH_VARIANCE:  # the message already ends with the rows that were run
        return f"{message}; the difference is in {mismatch.where}"
    return f"{message}: {mismatch.where}"


def explanation(finding: Finding) -> str:
    """Return a phrase that names a target setting that would explain the finding, or "".

    Reports that omit the notes print this instead, because such a finding may not be a bug.
    """
    for note in finding.notes:
        if setting := note.partition(_BEFORE_SETTING)[2].removesuffix("."):
            return f"the setting {setting} would explain it"
    return ""


def pattern(finding: Finding) -> str:
    """Return the error pattern seen across variations of the case, or "" if `error` includes it.

    It is kept apart when `error` locates the error in one case, so that the two are not confused.
    """
    mismatch = finding.mismatch
    return "; ".join(mismatch.pattern) if mismatch and mismatch.axes else ""


def points(finding: Finding) -> list[str]:
    mismatch, template = finding.mismatch, terms(finding).point
    if mismatch is None:
        return []
    return [
        f"{mismatch.output}{point.index}: "
        + template.format(expected=point.expected, actual=point.actual)
        for point in mismatch.points
    ]


def notes(finding: Finding) -> list[str]:
    return [PROMISE, *finding.notes] if finding.kind == BATCH_VARIANCE else finding.notes
