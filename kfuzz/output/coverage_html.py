"""What the coverage section of the HTML report shows."""

from typing import NamedTuple

from kfuzz.core.results import Summary
from kfuzz.output import holes
from kfuzz.output.holes import BinRow, Covered, Status

# Bins that are explained in the whole report, and at least for each kernel and target. A short run
# of every model leaves thousands.
MOST_SHOWN, FEWEST_EACH = 300, 8


class Reason(NamedTuple):
    """The bins that were missed for one reason."""

    status: Status
    why: str
    rows: list[BinRow]


class Panel(NamedTuple):
    covered: Covered
    counts: dict[str, int]  # of the bins, by status
    reasons: list[Reason]
    left_off: int


def panels(summary: Summary) -> list[Panel]:
    sections = holes.covered(summary.tallies)
    share = max(MOST_SHOWN // max(len(sections), 1), FEWEST_EACH)
    return [_panel(each, share) for each in sections]


def _panel(section: Covered, most: int) -> Panel:
    missed = section.missed
    reasons: dict[tuple[Status, str], Reason] = {}
    for row in missed[:most]:
        reasons.setdefault((row.status, row.why), Reason(row.status, row.why, [])).rows.append(row)
    counts = {status.value: len(section.having(status)) for status in Status}
    return Panel(section, counts, list(reasons.values()), max(len(missed) - most, 0))
