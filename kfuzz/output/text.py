"""A run's summary in full, as plain text for a terminal or a test report."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.core.results import Subject, Summary, Tally, added_up, by_kernel_and_target
from kfuzz.output import by_format
from kfuzz.output.basis import basis_of_run
from kfuzz.output.finding_text import describe

HOLES_SHOWN = 8
OFTEN_REFUSED = 10  # "often" is more than one refusal for this many checked cases
KNOWN_IN_FULL = 2  # more than this many known defects get a line each


def subject_name(subject: Subject) -> str:
    notes = []
    if subject.against:
        notes.append(f"against {subject.against}")
    if subject.defects:
        notes.append(f"{counted(len(subject.defects), 'defect')} left")
    elif subject.defects is not None:
        notes.append("repaired")
    return f"{subject.target} ({', '.join(notes)})" if notes else subject.target


def report(summary: Summary, findings: Sequence[Finding], folder: Path) -> Iterator[str]:
    """Yield the report's paragraphs, most important last, where a terminal leaves them in view."""
    if formats := by_format.lines(summary.tallies, findings):
        yield printable("\n".join(formats))
    if summary.tallies:
        yield printable(table(summary.tallies))
    if lines := cautions(summary.tallies):
        yield printable("\n".join(lines))
    if holes := _holes(summary.tallies, folder):
        yield printable(holes)
    known = [finding for finding in findings if finding.is_vendors]
    if len(known) > KNOWN_IN_FULL:
        width = max(len(finding.id) for finding in known)
        lines = [
            f"  {f.id:<{width}}  {counted(f.hits, 'case'):>12}  {f.case.kernel}" for f in known
        ]
        yield "\n".join(
            [f"Known vendor defects, with reproducers in {folder / 'findings'}:", *lines]
        )
    else:
        yield from map(describe, known)
    yield from (
        describe(finding) for finding in findings if finding.known and not finding.is_vendors
    )
    for finding in summary.fixed:
        yield printable(fixed(finding))
    yield from (describe(finding) for finding in findings if not finding.known)
    yield from map(printable, summary.notes)
    if basis_lines := basis_of_run(summary):
        yield printable("\n".join(basis_lines))
    yield verdict(summary, folder)


def cautions(tallies: Sequence[Tally], max_refusals: int | None = None) -> list[str]:
    """Return lines on the negative cases, and on targets that refused many cases."""
    lines = []
    if negative := [tally for tally in tallies if tally.subject.negative]:
        lines.append(_negative_cases(negative))
    often = [t for t in tallies if t.cases and t.refused > t.cases // OFTEN_REFUSED]
    if often:
        lines.append("Often refused, the first time because:")
    shown = often[:max_refusals]
    for t in shown:
        reason = " ".join(t.refusal.split())[:200]
        lines.append(f"  {t.subject.kernel} on {t.subject.target}: {reason}")
    if len(shown) < len(often):
        lines.append(f"  and {len(often) - len(shown)} more")
    return lines


def _negative_cases(tallies: Sequence[Tally]) -> str:
    total = sum(tally.negative for tally in tallies)
    text = f"{total:,} of the cases broke a rule on purpose."
    without = [f"{t.subject.kernel} on {t.subject.target}" for t in tallies if not t.negative]
    if without:
        text += f" None did for {', '.join(without)}, which may have no rule to break."
    return text


def fixed(finding: Finding) -> str:
    text = f"FIXED {finding.id}: {finding.case.kernel} on {finding.target}"
    if finding.message.startswith("now refused"):
        text += f", {finding.message}"
    text += "."
    if finding.known:
        text += " Delete its acceptance file: without a corpus, that would hide a regression."
    return text


def verdict(summary: Summary, folder: Path) -> str:
    outcome = counted(len(summary.new), "new finding") if summary.new else "No new finding"
    if summary.status != "complete":
        outcome = f"{summary.status.capitalize()}. {outcome} so far"
    elif summary.problems and not summary.new:
        outcome = f"Not a pass. {outcome}"
    if summary.known:
        outcome += f", {len(summary.known)} known"
    if summary.fixed:
        outcome += f", {len(summary.fixed)} fixed"
    return (
        f"{outcome}: {counted(summary.cases, 'case')} checked and {summary.refused:,} "
        f"refused in {summary.seconds:.1f} s. Seed {summary.seed}. Results are in {folder}"
    )


def table(tallies: Sequence[Tally]) -> str:
    """Return a table with a row for each kernel and target, summed over all their conditions."""
    rows = [["kernel", "target", "cases", "failed", "refused", "bins hit"]]
    for runs in by_kernel_and_target(tallies):
        total = added_up(runs)
        names = ", ".join(dict.fromkeys(subject_name(tally.subject) for tally in runs))
        if total.subject.limits:
            names += f" (limits of {total.subject.limits})"
        counts = (f"{n:,}" for n in (total.cases, total.failed, total.refused))
        rows.append([total.subject.kernel, names, *counts, f"{total.bins_hit}/{total.total_bins}"])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def _holes(tallies: Sequence[Tally], folder: Path) -> str:
    totals = map(added_up, by_kernel_and_target(tallies))
    holes = Counter((t.subject.kernel, hole) for t in totals for hole in t.holes)
    if not holes:
        return ""
    lines = [f"  {kernel}: {hole}" for (kernel, hole), _ in holes.most_common(HOLES_SHOWN)]
    if rest := len(holes) - len(lines):
        lines.append(f"  and {rest:,} more")
    command = shlex.join(["kfuzz", "coverage", str(folder)])
    return "\n".join(["Bins not hit:", *lines, f"To see why: {command}"])
