"""Handles what differs in the files that earlier releases stored.

A field that an earlier release lacked needs only a default in its struct. Any other difference is
handled here. The `upgrade_` functions change a record as it is read. The others interpret a record
that is left as it was stored.
"""

from collections.abc import Iterable, Sequence

from kfuzz.core.finding import Finding, Plane
from kfuzz.core.results import Summary

_PLANE_SIDE_OF_0_1 = 12  # release 0.1 cropped heat maps to this many rows and columns


def upgrade_finding(finding: Finding) -> None:
    """Demote a trigger that its own check refuted to a guess. Release 0.2 stored it as the cause.

    An accepted finding keeps it, because there it defines what the acceptance covers.
    """
    if finding.trigger and finding.trigger.is_refuted and not finding.known:
        finding.guess, finding.trigger = finding.trigger, None


def upgrade_summary(summary: Summary) -> None:
    """Fill in each tally's conditions and sources, which release 0.1 did not record."""
    for tally in summary.tallies:
        tally.narrowed_by = tally.narrowed_by or list(tally.subject.where)
        if tally.cases and not tally.sources:
            tally.sources = {"unrecorded": tally.cases}


def shown_conditions(conditions: Sequence[str]) -> list[str]:
    """Return a trigger's conditions without "off_by_one", which release 0.1 stored among them.

    It describes the error and not the case. It stays in the record, where it limits the failures
    that the trigger covers.
    """
    return [text for text in conditions if text != "off_by_one"]


def plane_axes(plane: Plane) -> list[int]:
    """Return the output axes of a heat map. Release 0.1 stored none, and used the last two."""
    rank = len(plane.corner)
    return plane.axes or [rank - 2, rank - 1]


def may_be_cropped(shown: int) -> bool:
    """Return whether a heat map's axis may be cropped, if release 0.1 left its length unknown."""
    return shown >= _PLANE_SIDE_OF_0_1


def missing_coverage_notes(summaries: Iterable[Summary]) -> list[str]:
    """Return a note if some run is too old to have recorded all its coverage bins."""
    if any(summary.version.startswith("0.1.") for summary in summaries):
        return [
            "Release 0.1 did not record the bins that it ruled out, even those over the size limit."
        ]
    return []
