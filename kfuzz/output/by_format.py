"""The table of operators by formats, with which the report of a whole library opens."""

from collections import Counter
from collections.abc import Sequence

from kfuzz.core.results import Counts, Tally, added_up, by_kernel_and_target

LEAST_KERNELS = 5
NOT_TESTED = "not tested"


def rows(tallies: Sequence[Tally]) -> list[list[str]]:
    """The heading and then each kernel. There are none unless one target ran many kernels.

    A cell is empty where the kernel lacks the format. A format has a column if it was drawn, or if
    most of the kernels have it.
    """
    totals = [each for each in map(added_up, by_kernel_and_target(tallies)) if each.by_dtype]
    if len(totals) < LEAST_KERNELS or len({each.subject.target for each in tallies}) > 1:
        return []
    counted = [pair for each in totals for pair in each.by_dtype.items()]
    drawn = {dtype for dtype, counts in counted if counts != Counts()}
    kernels_with = Counter(dtype for dtype, _ in counted)
    dtypes = [d for d, count in kernels_with.items() if d in drawn or 2 * count > len(totals)]
    return [
        ["kernel", *dtypes],
        *([t.subject.kernel, *(_cell(t.by_dtype.get(dtype)) for dtype in dtypes)] for t in totals),
    ]


def _cell(counts: Counts | None) -> str:
    if counts is None:
        return ""
    if counts.failed:
        return f"{counts.failed:,} failed"
    if counts.refused:
        return f"passed, {counts.refused:,} refused" if counts.passed else "refused"
    return "passed" if counts.passed else NOT_TESTED


def lines(tallies: Sequence[Tally]) -> list[str]:
    table = rows(tallies)
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in table]
