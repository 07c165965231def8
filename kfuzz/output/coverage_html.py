"""The coverage section of the HTML report, as data for its template."""

from collections.abc import Iterable
from typing import NamedTuple

from kfuzz.core.results import Summary
from kfuzz.output import holes
from kfuzz.output.holes import BinRow, Covered, Status

# Every hole is listed, but tight limits can rule out thousands of other bins, which need no action.
# The report lists about MAX_RULED_OUT of those in total, and allows at least MIN_RULED_OUT_EACH for
# each kernel and target.
MAX_RULED_OUT, MIN_RULED_OUT_EACH = 300, 8


class Reason(NamedTuple):
    """The bins that were missed for one reason."""

    status: Status
    why: str
    rows: list[BinRow]


class Panel(NamedTuple):
    covered: Covered
    counts: dict[str, int]  # number of bins, by status
    holes: list[Reason]
    not_counted: list[Reason]  # waived or ruled out
    left_off: int  # number of ruled-out bins that are not listed


def panels(summary: Summary) -> list[Panel]:
    """Return a panel for each kernel and target, those with holes first."""
    sections = holes.covered(summary.tallies)
    sections.sort(key=lambda section: not section.tally.holes)
    share = max(MAX_RULED_OUT // max(len(sections), 1), MIN_RULED_OUT_EACH)
    return [_panel(section, share) for section in sections]


def _panel(section: Covered, max_ruled_out: int) -> Panel:
    missed = section.missed
    open_bins, waived, ruled_out = (
        [row for row in missed if row.status is status]
        for status in (Status.HOLE, Status.WAIVED, Status.RULED_OUT)
    )
    return Panel(
        section,
        {status.value: len(section.having(status)) for status in Status},
        _by_reason(open_bins),
        _by_reason([*waived, *ruled_out[:max_ruled_out]]),
        len(ruled_out[max_ruled_out:]),
    )


def _by_reason(rows: Iterable[BinRow]) -> list[Reason]:
    reasons: dict[tuple[Status, str], Reason] = {}
    for row in rows:
        reasons.setdefault((row.status, row.why), Reason(row.status, row.why, [])).rows.append(row)
    return list(reasons.values())
