"""Coverage as text for a reader, and as CSV for a spreadsheet."""

import csv
import io
import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.core.results import Tally, bin_counts
from kfuzz.output.finding_text import WIDTH
from kfuzz.output.holes import BinRow, Covered, Status
from kfuzz.output.overview import percent

COLUMNS = "kernel,target,group,bin,meaning,status,hits,cause,why,command"
HEADINGS = {Status.HOLE: "HOLE", Status.WAIVED: "WAIVED", Status.RULED_OUT: "RULED OUT"}


def as_text(sections: Sequence[Covered]) -> str:
    return printable("".join(f"{line}\n" for section in sections for line in _section(section)))


def totals(tallies: Sequence[Tally], sections: Sequence[Covered]) -> str:
    hit, total = bin_counts(tallies)
    share = percent(hit / total if total else 0)
    rows = [row for section in sections for row in section.rows]
    return f"{hit:,} of {counted(total, 'bin')} hit ({share}){_others(rows)}."


def _others(rows: Sequence[BinRow]) -> str:
    counts = {status: sum(row.status is status for row in rows) for status in Status}
    text = f", {counted(counts[Status.HOLE], 'hole')}"
    apart = [f"{counts[s]:,} {s}" for s in (Status.WAIVED, Status.RULED_OUT) if counts[s]]
    return f"{text}. Not counted: {' and '.join(apart)}" if apart else text


def _section(section: Covered) -> Iterator[str]:
    tally = section.tally
    yield (
        f"{section.title}: {tally.bins_hit:,} of {counted(tally.total_bins, 'bin')} hit by "
        f"{counted(tally.valid, 'case')}{_others(section.rows)}."
    )
    # Hundreds of bins can share a reason, so group them and print the reason once.
    rows = section.missed
    reasons = {(row.status, row.why): place for place, row in reversed(list(enumerate(rows)))}
    rows.sort(key=lambda row: reasons[row.status, row.why])
    for (status, why), group in groupby(rows, key=lambda row: (row.status, row.why)):
        yield ""
        yield _wrap(f"{HEADINGS[status]}  {why}", 2, 4)
        for row in group:
            yield f"    {row.name}  [{row.group}]"
            if row.meaning != row.name:
                yield _wrap(f"means  {row.meaning}", 6, 13)
            if row.command:
                yield f"      run    {row.command}"
    if needless := sorted(tally.waived.keys() & tally.hits.keys()):
        yield ""
        yield _wrap(f"Waived, but hit all the same: {'; '.join(needless)}", 2, 4)
    yield ""


def _wrap(text: str, first: int, rest: int) -> str:
    return textwrap.fill(
        text,
        WIDTH,
        initial_indent=" " * first,
        subsequent_indent=" " * rest,
        break_on_hyphens=False,
    )


def as_csv(sections: Sequence[Covered]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(COLUMNS.split(","))
    for section in sections:
        subject = section.tally.subject
        for row in section.rows:
            what = (subject.kernel, subject.target, row.group, row.name, row.meaning, row.status)
            why = (row.cause, row.why, row.command)
            writer.writerow([*map(_cell, what), row.hits, *map(_cell, why)])
    return text.getvalue()


def _cell(text: str) -> str:
    """Escape text so that a spreadsheet does not reinterpret it.

    It would read `-128 < input_zero_point` as a formula, and `3-4` as a date.
    """
    text = printable(text).replace("\n", " ")
    start = text.lstrip()[:1]
    is_like_number = start.isdigit() and not any(c.isalpha() and c not in "eE" for c in text)
    return f"'{text}" if is_like_number or start in ("=", "+", "-", "@") else text
