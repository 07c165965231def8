"""Renders a run as short Markdown, for a CI job's page or a ticket.

Text from a target appears only in code spans and blocks, where markup, links and @mentions have no
effect. There are no tables, because renderers disagree on how to escape "|" in a cell.
"""

import re
from collections.abc import Iterator, Sequence

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.core.results import Summary
from kfuzz.output import commands, error_text, overview, trigger_text
from kfuzz.output.basis import basis_of_run
from kfuzz.output.finding_text import (
    PROVISIONAL,
    bracketed_caveat,
    how_often,
    parameters,
    tensor_line,
)
from kfuzz.output.overview import Status, clipped

SHOWN = 10  # findings listed for each status
LINE_SHOWN = 300


def render(summary: Summary, findings: Sequence[Finding]) -> str:
    return "\n\n".join(_paragraphs(summary, findings)) + "\n"


def _paragraphs(summary: Summary, findings: Sequence[Finding]) -> Iterator[str]:
    yield f"## kfuzz · {overview.verdict(summary)}"
    if problems := overview.problems(summary):
        yield _block("\n".join(map(clipped, problems)))
    yield _totals(summary, findings)
    if lines := basis_of_run(summary):
        yield _block("\n".join(lines))
    yield from (f"Note: {_prose(note)}" for note in summary.notes)

    groups = overview.by_status(summary, findings)
    new = groups[Status.NEW]
    if new or summary.new:
        yield "### New"
    for finding in new[:SHOWN]:
        yield from _in_full(finding)
    if len(new) > SHOWN:
        yield f"And {len(new) - SHOWN:,} more, in `report.html`."
    if unlisted := overview.unlisted(summary, findings):
        yield _list([f"{_code(name)}, which has no file" for name in unlisted])

    for status in (Status.FIXED, Status.REFUSED, Status.ACCEPTED):
        if group := groups[status]:
            yield f"### {status.value.capitalize()}"
            yield _list([_in_brief(finding) for finding in group])
    if vendors := len(groups[Status.VENDORS]):
        yield f"The run also hit {counted(vendors, 'known vendor defect')}: see `report.html`."


def _totals(summary: Summary, findings: Sequence[Finding]) -> str:
    new, *others = (f"{count:,} {word}" for _, count, word in overview.totals(summary, findings))
    share = overview.percent(overview.coverage(summary.tallies))
    shard = f", shard {_code(summary.shard)}" if summary.shard else ""
    return (
        f"**{new}**, {', '.join(others)}. {counted(summary.cases, 'case')} checked and "
        f"{summary.refused:,} refused in {summary.seconds:,.1f} s, hitting {share} of the "
        f"coverage bins. Seed {summary.seed}{shard}."
    )


def _place(finding: Finding) -> str:
    against = f" against {_code(finding.against)}" if finding.against else ""
    return f"{_code(finding.case.kernel)} on {_code(finding.target)}{against}"


def _in_full(finding: Finding) -> Iterator[str]:
    lines = [f"#### {_code(finding.kind)} in {_place(finding)}{bracketed_caveat(finding)}", ""]
    lines.append(f"- Finding: {_code(finding.id)}, {how_often(finding)}")
    if finding.provisional:
        lines.append(f"- **Provisional**: {PROVISIONAL}.")
    for label, text in trigger_text.rows(finding):
        is_prose = label == "checked" or trigger_text.lacks_trigger(finding)
        lines.append(f"- {label.capitalize()}: {f'{text}.' if is_prose else _whole_code(text)}")
    if finding.related:
        names = ", ".join(map(_code, finding.related))
        lines.append(f"- Related: {names} {trigger_text.related_remark(finding)}.")
    if changed := parameters(finding.case)[0]:
        lines.append(f"- Parameters: {_code(' '.join(changed))}")
    lines += (
        f"- Input {_code(name)}: {_code(tensor_line(x))}" for name, x in finding.case.inputs.items()
    )
    if finding.message:
        lines.append(f"- Error: {_code(error_text.error(finding))}")
    if pattern := error_text.pattern(finding):
        lines.append(f"- Pattern, as the case was varied: {_code(pattern)}")
    lines += (
        f"- Also: {_code(trigger_text.also_shows(finding, other))}"
        for other in finding.other_symptoms
    )
    if finding.regression:
        lines.append("- It is a regression: it was fixed, and has come back.")
    if finding.after:
        lines.append(f"- It fails only after {counted(len(finding.after), 'earlier call')}.")
    lines += (f"- Note: {_prose(note)}" for note in error_text.notes(finding))
    if not finding.repeats:
        lines.append("- It did not repeat in a fresh process.")
    yield "\n".join(lines)
    for offer in (commands.replay, commands.finish, commands.accept_without_trigger):
        if command := offer(finding):
            yield f"{command.label}:"
            yield _block(command.text, "sh")


def _in_brief(finding: Finding) -> str:
    why = overview.refusal(finding) or finding.reason
    reason = f": {_code(why)}" if why else ""
    lines = [f"{_code(finding.id)}, {_place(finding)}{reason}"]
    if trigger_text.is_accepted(finding):
        lines += (f"  - Accepted {_whole_code(text)}" for text in trigger_text.covered(finding))
    return "\n".join(lines)


def _list(items: Sequence[str]) -> str:
    lines = [f"- {item}" for item in items[:SHOWN]]
    if len(items) > SHOWN:
        lines.append(f"- and {len(items) - SHOWN:,} more")
    return "\n".join(lines)


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def _fence(text: str, min_length: int) -> str:
    """Return a fence longer than any run of backticks in the text, so the text cannot close it."""
    return "`" * max([min_length, *(len(run) + 1 for run in re.findall("`+", text))])


def _code(text: str) -> str:
    return _whole_code(clipped(text, LINE_SHOWN))


def _whole_code(text: str) -> str:
    """Return a code span without clipping it, since clipping changes a condition's meaning."""
    text = _one_line(text) or " "
    fence = _fence(text, 1)
    space = " " if "`" in text else ""  # keeps a backtick in the text apart from the fence
    return f"{fence}{space}{text}{space}{fence}"


def _block(text: str, language: str = "text") -> str:
    fence = _fence(text, 3)
    return f"{fence}{language}\n{printable(text)}\n{fence}"


def _prose(text: str) -> str:
    """Return the text on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>&~|$]", r"\\\g<0>", _one_line(clipped(text)))
