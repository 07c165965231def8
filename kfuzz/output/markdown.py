"""A run as short Markdown, for a CI job's page or a ticket.

Text from a target goes only in code, where markup, links and @mentions have no effect. There are
no tables, since renderers disagree on how a table's cell may hold a bar.
"""

import re
from collections.abc import Iterator, Sequence

from kfuzz.core.finding import Finding
from kfuzz.core.printable import printable
from kfuzz.core.results import Summary
from kfuzz.output import overview
from kfuzz.output.basis import basis
from kfuzz.output.finding_text import needs, plural
from kfuzz.output.overview import clipped

SHOWN = 10  # of each kind of finding
LINE_SHOWN = 300


def render(summary: Summary, findings: Sequence[Finding]) -> str:
    return "\n\n".join(_paragraphs(summary, findings)) + "\n"


def _paragraphs(summary: Summary, findings: Sequence[Finding]) -> Iterator[str]:
    yield f"## kfuzz · {overview.verdict(summary)}"
    if problems := overview.problems(summary):
        yield _block("\n".join(map(clipped, problems)))
    yield _totals(summary)
    if lines := basis(summary.tallies):
        yield _block("\n".join(lines))
    yield from (f"Note: {_prose(note)}" for note in summary.notes)

    new = [finding for finding in findings if not finding.known]
    if new or summary.new:
        yield "### New"
    for finding in new[:SHOWN]:
        yield from _in_full(finding)
    if len(new) > SHOWN:
        yield f"And {len(new) - SHOWN:,} more, in `report.html`."
    if unlisted := overview.unlisted(summary, findings):
        yield _list([f"{_code(name)}, which has no file" for name in unlisted])

    accepted = [finding for finding in findings if finding.known and not finding.is_vendors]
    for title, group in (("Fixed", summary.fixed), ("Accepted", accepted)):
        if group:
            yield f"### {title}"
            yield _list([_in_brief(finding) for finding in group])
    if vendors := sum(finding.is_vendors for finding in findings):
        yield f"The run also met {plural(vendors, 'known vendor defect')}: see `report.html`."


def _totals(summary: Summary) -> str:
    share = overview.percent(overview.coverage(summary.tallies))
    shard = f", shard {_code(summary.shard)}" if summary.shard else ""
    return (
        f"**{len(summary.new):,} new**, {len(summary.fixed):,} fixed, "
        f"{len(summary.known):,} known. {plural(summary.cases, 'case')} checked and "
        f"{summary.refused:,} refused in {summary.seconds:,.1f} s, hitting {share} of the "
        f"coverage bins. Seed {summary.seed}{shard}."
    )


def _place(finding: Finding) -> str:
    against = f" against {_code(finding.against)}" if finding.against else ""
    return f"{_code(finding.case.kernel)} on {_code(finding.target)}{against}"


def _in_full(finding: Finding) -> Iterator[str]:
    lines = [f"#### {_code(finding.kind)} in {_place(finding)}", ""]
    lines.append(f"- Finding: {_code(finding.id)}, in {plural(finding.hits, 'case')}")
    if finding.trigger:
        lines.append(f"- Needs: {_code(needs(finding.trigger))}")
    if finding.message:
        lines.append(f"- Error: {_code(finding.message)}")
    if finding.regression:
        lines.append("- It is a regression: it was fixed, and has come back.")
    if finding.after:
        lines.append(f"- It fails only after {plural(len(finding.after), 'earlier call')}.")
    lines += (f"- Note: {_prose(note)}" for note in finding.notes)
    if not finding.repeats:
        lines.append("- It did not repeat in a fresh process.")
    yield "\n".join(lines)
    if finding.replay:
        yield _block(finding.replay, "sh")


def _in_brief(finding: Finding) -> str:
    reason = f": {_code(finding.reason)}" if finding.reason else ""
    return f"{_code(finding.id)}, {_place(finding)}{reason}"


def _list(items: Sequence[str]) -> str:
    lines = [f"- {item}" for item in items[:SHOWN]]
    if len(items) > SHOWN:
        lines.append(f"- and {len(items) - SHOWN:,} more")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _fence(text: str, least: int) -> str:
    """More backticks than the text has in a row, so that it cannot close its own quotation."""
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    text = _one_line(clipped(text, LINE_SHOWN)) or " "
    fence = _fence(text, 1)
    space = " " if "`" in text else ""  # keeps a backtick in the text apart from the fence
    return f"{fence}{space}{text}{space}{fence}"


def _block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _prose(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>&~|$]", r"\\\g<0>", _one_line(clipped(text)))
