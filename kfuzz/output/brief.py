"""The one-screen summary of a run. `text.report` gives the full version."""

import shlex
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.core.results import Cause, Summary, Tally, added_up, bin_counts, by_kernel_and_target
from kfuzz.output import by_format, error_text, text
from kfuzz.output.basis import basis_of_run
from kfuzz.output.finding_text import WIDTH, bracketed_caveat, describe, status
from kfuzz.output.overview import percent
from kfuzz.output.trigger_text import caveat, in_one_line

ROWS_SHOWN = 4  # with more rows than this, one sentence replaces the table
NEW_SHOWN, OTHERS_SHOWN = 8, 3  # findings that get a line each
STACK_LINES = 4


def report(summary: Summary, findings: Sequence[Finding], folder: Path) -> Iterator[str]:
    """Yield the paragraphs of the summary. The last one is the verdict."""
    new = [finding for finding in findings if not finding.known]
    accepted = [finding for finding in findings if finding.known and not finding.is_vendors]
    vendors = [finding for finding in findings if finding.is_vendors]
    shown = _to_show(new or accepted or vendors)
    paragraphs = [
        by_format.lines(summary.tallies, findings),
        _tested_lines(summary.tallies),
        [_case(shown)] if shown else [],
        [
            *_first_lines(
                [_line(finding) for finding in new if finding is not shown], NEW_SHOWN, "new"
            ),
            *_first_lines(
                [_line(finding) for finding in accepted if finding is not shown],
                OTHERS_SHOWN,
                "known",
            ),
            *_first_lines(
                [text.fixed(finding) for finding in summary.fixed], OTHERS_SHOWN, "fixed"
            ),
            *_vendor_defects(vendors, shown),
        ],
        [*summary.notes, *text.cautions(summary.tallies, OTHERS_SHOWN), *basis_of_run(summary)],
        _next_steps(summary, findings, folder),
    ]
    yield from (printable("\n".join(lines)) for lines in paragraphs if lines)
    yield text.verdict(summary, folder)


def _tested_lines(tallies: Sequence[Tally]) -> list[str]:
    if not tallies:
        return []
    totals = [added_up(runs) for runs in by_kernel_and_target(tallies)]
    if len(totals) <= ROWS_SHOWN:
        lines = [text.table(tallies)]
    else:
        kernels = {tally.subject.kernel for tally in tallies}
        targets = sorted({text.subject_name(tally.subject) for tally in tallies})
        hit, total = bin_counts(tallies)
        sentence = (
            f"Tested {counted(len(kernels), 'kernel')} on {', '.join(targets)}. "
            f"{hit:,} of {counted(total, 'bin')} were hit ({percent(hit / max(total, 1))})."
        )
        lines = textwrap.wrap(sentence, WIDTH, break_on_hyphens=False)
    capped = [
        name
        for tally in totals
        for name in tally.holes
        if name in tally.obstacles and tally.obstacles[name].cause is Cause.CAP
    ]
    if capped:
        lines.append(f"The size limit keeps every case out of {counted(len(capped), 'bin')}.")
    return lines


def _to_show(findings: Sequence[Finding]) -> Finding | None:
    """Pick the finding to print in full: the best diagnosed, and among those the shortest."""

    def rank(finding: Finding) -> tuple[bool, bool, bool, bool, int]:
        is_doubtful, lines = bool(caveat(finding)), _case(finding).count("\n")
        return not finding.shrunk, finding.provisional, not finding.trigger, is_doubtful, lines

    return min(findings, key=rank, default=None)


def _case(finding: Finding) -> str:
    """Describe a finding in full, with its stack trace cut to a few lines."""
    stack = finding.stack.splitlines()
    if len(stack) > STACK_LINES + 1:
        # A Python stack has its cause last, and a native one has it first.
        is_python = finding.kind == "exception"
        stack = ["...", *stack[-STACK_LINES:]] if is_python else [*stack[:STACK_LINES], "..."]
    return describe(replace(finding, stack="\n".join(stack)))


def _line(finding: Finding) -> str:
    about = in_one_line(finding) or textwrap.shorten(
        finding.message, WIDTH // 2, placeholder=" ..."
    )
    if explanation := error_text.explanation(finding):
        about += f"; {explanation}"
    if finding.related:
        about += f"; related to {', '.join(finding.related)}"
    place = f"{finding.id} on {finding.target}{bracketed_caveat(finding)}"
    line = f"{status(finding)} {finding.kind} {place}: {about}"
    return textwrap.fill(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _first_lines(lines: list[str], limit: int, noun: str) -> list[str]:
    """Return the first few lines, and a line that counts the rest."""
    if len(lines) <= limit + 1:
        return lines
    return [*lines[:limit], f"And {len(lines) - limit:,} more {noun}."]


def _vendor_defects(vendors: Sequence[Finding], shown: Finding | None) -> list[str]:
    others = sorted(
        (finding for finding in vendors if finding is not shown), key=lambda finding: -finding.hits
    )
    if not others:
        return []
    names = ", ".join(finding.id for finding in others[:OTHERS_SHOWN])
    if len(others) > OTHERS_SHOWN:
        names += f" and {len(others) - OTHERS_SHOWN} more"
    line = f"Also hit these known vendor defects, which do not fail the run: {names}."
    return textwrap.wrap(line, WIDTH, subsequent_indent="  ", break_on_hyphens=False)


def _next_steps(summary: Summary, findings: Sequence[Finding], folder: Path) -> list[str]:
    steps = []
    new = [finding for finding in findings if not finding.known]
    if any(finding.repeats for finding in new):
        steps.append("Fix the bug, and run its replay command to see that it has gone.")
    if not all(finding.repeats for finding in new):
        steps.append(
            "A failure that does not repeat may be a race, or a read of uninitialised memory."
        )
    if len(findings) > 1:
        steps.append(f"Read every finding in {folder / 'report.html'}, or add --verbose.")
    hit, total = bin_counts(summary.tallies)
    if hit < total and not summary.new:
        steps.append(f"See what was not tested: {shlex.join(['kfuzz', 'coverage', str(folder)])}")
    if not steps and summary.exit_status == 0:
        steps.append("Every bin was hit. For other cases, run again with another seed, or longer.")
    return [f"{'Next:' if place == 0 else '':<5} {step}" for place, step in enumerate(steps)]
