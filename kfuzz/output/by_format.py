"""The table of results by kernel and number format, which opens the report on a whole library."""

from collections.abc import Sequence
from typing import NamedTuple

from kfuzz.core.finding import Finding
from kfuzz.core.results import Counts, Tally, added_up, by_kernel_and_target
from kfuzz.output.formats import findings_in

MIN_KERNELS = 5
NOT_TESTED = "not tested"


class Cell(NamedTuple):
    text: str = ""  # empty where the kernel lacks the format
    tone: str = ""  # "good", "bad" or "warn"; empty for grey
    findings: Sequence[Finding] = ()  # those that may explain the failures, likeliest first


def table(tallies: Sequence[Tally], findings: Sequence[Finding]) -> dict[str, dict[str, Cell]]:
    """Return the cells by kernel and format. It is empty unless one target ran many kernels."""
    totals = [total for total in map(added_up, by_kernel_and_target(tallies)) if total.by_dtype]
    if len(totals) < MIN_KERNELS or len({tally.subject.target for tally in tallies}) > 1:
        return {}
    dtypes = dict.fromkeys(dtype for total in totals for dtype in total.by_dtype)
    return {
        total.subject.kernel: {
            dtype: _cell(total.by_dtype.get(dtype), findings_in(dtype, total, findings))
            for dtype in dtypes
        }
        for total in totals
    }


def _cell(counts: Counts | None, findings: Sequence[Finding]) -> Cell:
    if counts is None:
        return Cell()
    if counts.failed and findings and all(finding.known for finding in findings):
        word = "known" if any(finding.is_vendors for finding in findings) else "accepted"
        return Cell(f"{counts.failed:,} {word}", "", findings)
    if counts.failed:
        return Cell(f"{counts.failed:,} failed", "bad", findings)
    if counts.refused:
        return Cell(f"passed, {counts.refused:,} refused" if counts.passed else "refused", "warn")
    return Cell("passed", "good") if counts.passed else Cell(NOT_TESTED)


def lines(tallies: Sequence[Tally], findings: Sequence[Finding]) -> list[str]:
    """Return the table as text, with one line for the rare formats that no case had.

    A column for each of those would make it wider than a terminal.
    """
    cells = table(tallies, findings)
    columns, untested = [["kernel", *cells]], []
    for dtype in next(iter(cells.values()), {}):
        texts = [row[dtype].text for row in cells.values()]
        if set(texts) <= {"", NOT_TESTED} and 2 * texts.count(NOT_TESTED) <= len(texts):
            untested.append(dtype)
        else:
            columns.append([dtype, *texts])
    widths = [max(map(len, column)) for column in columns]
    rows = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in zip(*columns, strict=True)]
    if untested:
        rows.append(f"Not tested in any kernel: {', '.join(untested)}.")
    return rows if cells else []
