"""What went wrong in a finding, in the words that every report uses."""

from typing import NamedTuple

from kfuzz.core.finding import BATCH_VARIANCE, Finding

PROMISE = (
    "Both results are close enough to the reference, but the target sets batch_invariant, so they "
    "must have the same bits."
)


class Terms(NamedTuple):
    """What the two sides of a comparison are called."""

    expected: str
    actual: str
    marked: str  # an element in which they differ
    difference: str
    point: str


_USUAL = Terms(
    "Expected", "Actual", "wrong", "actual minus expected", "expected {expected}, got {actual}"
)
# Neither side is the right one here: both are the target's own.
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
    """The message, and where the output is wrong."""
    mismatch, message = finding.mismatch, finding.message
    if mismatch is None:
        return message
    if not mismatch.axes:
        return "; ".join([message, *mismatch.pattern])
    if not mismatch.where:
        return message
    if finding.kind == BATCH_VARIANCE:  # its message ends by naming other rows: those that were run
        return f"{message}; the difference is in {mismatch.where}"
    return f"{message}: {mismatch.where}"


def explanation(finding: Finding) -> str:
    """For where the notes are not shown, since a finding that a setting explains may be no bug."""
    for note in finding.notes:
        if setting := note.partition(_BEFORE_SETTING)[2].removesuffix("."):
            return f"the setting {setting} would explain it"
    return ""


def pattern(finding: Finding) -> str:
    """It is given apart where `error` speaks of the one case, so that the two are not confused."""
    mismatch = finding.mismatch
    return "; ".join(mismatch.pattern) if mismatch and mismatch.axes else ""


def points(finding: Finding) -> list[str]:
    mismatch, form = finding.mismatch, terms(finding).point
    if mismatch is None:
        return []
    return [
        f"{mismatch.output}{each.index}: {form.format(expected=each.expected, actual=each.actual)}"
        for each in mismatch.points
    ]


def notes(finding: Finding) -> list[str]:
    return [PROMISE, *finding.notes] if finding.kind == BATCH_VARIANCE else finding.notes
