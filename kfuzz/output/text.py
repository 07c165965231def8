"""Findings and summaries as plain text, for a terminal or a test report."""

import textwrap
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby
from pathlib import Path

from kfuzz.core import tensors
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, Trigger
from kfuzz.core.printable import printable
from kfuzz.core.results import Subject, Summary, Tally
from kfuzz.operators.registry import KERNELS
from kfuzz.output.basis import basis
from kfuzz.space.conditions import all_of

WIDTH = 100
VALUES_SHOWN = 48
HOLES_SHOWN = 8
ALSO_SHOWN = 3
CALLS_SHOWN = 6
OFTEN_REFUSED = 10  # "often" is more than one refusal for this many checked cases
KNOWN_IN_FULL = 2  # more than this many known defects get a line each


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def headline(finding: Finding) -> str:
    label = f"KNOWN ({', '.join(finding.known)})" if finding.known else "NEW"
    if finding.regression and not finding.known:
        label = "NEW (regression)"
    against = f" against {finding.against}" if finding.against else ""
    return f"{label} {finding.kind}: {finding.case.kernel} on {finding.target}{against}"


def describe(finding: Finding) -> str:
    lines = [headline(finding)]
    rows = list(_rows(finding))
    width = max(8, *(len(label) for label, _ in rows))
    for label, text in rows:
        lead = f"  {label:<{width}} "
        indent = " " * len(lead)
        if label in ("replay", "stack"):  # not wrapped, since a command must paste as one line
            lines.append(lead + text.replace("\n", "\n" + indent))
        else:
            wrapped = textwrap.fill(
                text, WIDTH, initial_indent=lead, subsequent_indent=indent, break_on_hyphens=False
            )
            lines.append(wrapped)
    return printable("\n".join(lines))


def _rows(finding: Finding) -> Iterator[tuple[str, str]]:
    if not finding.repeats:
        yield "note", "did not repeat in a fresh process, even after the same calls"
    elif not finding.shrunk:
        yield "note", "not shrunk"
    if finding.regression:
        yield "note", "it was fixed, and has come back"
    if finding.reason:
        yield "reason", finding.reason
    if finding.first_seen:
        yield "since", finding.first_seen
    if finding.breaks:
        yield "breaks", f"the rule {finding.breaks}, so the target should have refused it"
    if finding.trigger:
        yield "needs", needs(finding.trigger)
        for conditions in finding.trigger.also[:ALSO_SHOWN]:
            yield "or", _conjunction(conditions)
    for calls, record in earlier_calls(finding):
        yield "after", f"{calls}: {call(record)}"
    yield "params", _changed(finding.case)
    for name, tensor in finding.case.inputs.items():
        yield name, _tensor(tensor)
    pattern = finding.mismatch.pattern if finding.mismatch else []
    yield "error", "; ".join([finding.message, *pattern])
    if finding.mismatch:
        for point in finding.mismatch.points:
            place = f"{finding.mismatch.output}{point.index}"
            yield "", f"{place}: expected {point.expected}, got {point.actual}"
    for note in finding.notes:
        yield "note", note
    if finding.build:
        yield "build", build(finding)
    if finding.stack:
        yield "stack", finding.stack
    if finding.origin:
        first = f"case {finding.origin.index + 1:,} of seed {finding.origin.seed}"
        yield "seen", f"in {plural(finding.hits, 'case')}, one of them {first}"
    if finding.script:
        yield "script", "report.html and the .py file beside the finding show it without kfuzz"
    if finding.replay:
        yield "replay", finding.replay


def earlier_calls(finding: Finding) -> list[tuple[str, CaseRecord]]:
    """Equal calls in a row are given once, with their count."""
    runs = [(plural(len(list(run)), "call"), record) for record, run in groupby(finding.after)]
    if len(runs) > CALLS_SHOWN:
        return [(f"{plural(len(finding.after), 'call')}, the last of them", finding.after[-1])]
    return runs


def call(record: CaseRecord) -> str:
    inputs = (f"{name} {_tensor(tensor)}" for name, tensor in record.inputs.items())
    return "; ".join([f"params {_changed(record)}", *inputs])


def _changed(record: CaseRecord) -> str:
    kernel = KERNELS.get(record.kernel)
    defaults = kernel.signature.defaults if kernel else {}
    changed = []
    for name, value in record.params.items():
        if defaults.get(name) == value:
            continue
        if name.endswith("_fp") and isinstance(value, int):  # the bits of a bf16
            changed.append(f"{name}=0x{value:04X}")
        else:
            changed.append(f"{name}={value}")
    if not changed:
        return "all at their defaults"
    return " ".join(changed)


def build(finding: Finding) -> str:
    return "; ".join(f"{name} {value}" for name, value in finding.build.items())


def joined(conditions: Sequence[str]) -> str:
    """As one condition. A report shows even one that a damaged file has left unreadable."""
    try:
        return all_of(*conditions).text
    except UsageError:
        return " and ".join(conditions)


def _conjunction(conditions: Sequence[str]) -> str:
    # The error's pattern says "off by one" in words.
    shown = [each for each in conditions if each != "off_by_one"]
    return joined(shown) if shown else "nothing in particular"


def needs(trigger: Trigger) -> str:
    text = _conjunction(trigger.needs)
    if trigger.within:
        text += f", among cases where {joined(trigger.within)}"
    # Most knobs play no part in a fault, so they are only counted. These few are named, because a
    # reader would suspect them first.
    usual = ("dtype", "batch", "channels", "has_bias", "relu")
    free = [name.removeprefix("has_") for name in usual if name in trigger.independent]
    if others := len(trigger.independent) - len(free):
        free.append(plural(others, "other knob"))
    if trigger.any_data:
        free.append("the data")
    if len(free) == 1:
        text += f"; independent of {free[0]}"
    elif len(free) > 1:
        text += f"; independent of {', '.join(free[:-1])} and {free[-1]}"
    if trigger.rare_data:
        text += "; random data does not show it"
    return text


def _tensor(record: tensors.TensorRecord) -> str:
    values = tensors.decode(record, "inputs").reshape(-1)
    head = f"{record.dtype}{record.shape}"
    if len(values) > VALUES_SHOWN:
        return f"{head} = {' '.join(map(tensors.number, values[:8]))} ..."
    width = record.shape[-1] if record.shape else 1
    rows = [" ".join(map(tensors.number, row)) for row in values.reshape(-1, width)]
    separator = " / " if width > 1 else " "
    return f"{head} = {separator.join(rows)}"


def subject_name(subject: Subject) -> str:
    notes = []
    if subject.against:
        notes.append(f"against {subject.against}")
    if subject.defects:
        notes.append(f"{plural(len(subject.defects), 'defect')} left")
    elif subject.defects is not None:
        notes.append("repaired")
    return f"{subject.target} ({', '.join(notes)})" if notes else subject.target


def report(summary: Summary, findings: Sequence[Finding], folder: Path) -> Iterator[str]:
    """Paragraphs, with what matters most at the end, where a terminal leaves it in view."""
    if summary.tallies:
        yield printable(_table(summary.tallies))
    if negative := [tally for tally in summary.tallies if tally.subject.negative]:
        yield printable(_negative_cases(negative))
    often = [t for t in summary.tallies if t.cases and t.refused > t.cases // OFTEN_REFUSED]
    if often:
        lines = (
            f"  {t.subject.kernel} on {t.subject.target}: {' '.join(t.refusal.split())[:200]}"
            for t in often
        )
        yield printable("\n".join(["Often refused, the first time because:", *lines]))
    if holes := _holes(summary.tallies):
        yield holes
    known = [finding for finding in findings if finding.is_vendors]
    if len(known) > KNOWN_IN_FULL:
        width = max(len(finding.id) for finding in known)
        lines = (f"  {f.id:<{width}}  {plural(f.hits, 'case'):>12}  {f.case.kernel}" for f in known)
        yield "\n".join(
            [f"Known vendor defects, with reproducers in {folder / 'findings'}:", *lines]
        )
    else:
        yield from map(describe, known)
    yield from (describe(each) for each in findings if each.known and not each.is_vendors)
    for finding in summary.fixed:
        yield printable(_fixed(finding))
    yield from (describe(finding) for finding in findings if not finding.known)
    yield from map(printable, summary.notes)
    if rests_on := basis(summary.tallies):
        yield printable("\n".join(rests_on))
    yield verdict(summary, folder)


def _negative_cases(tallies: Sequence[Tally]) -> str:
    total = sum(tally.negative for tally in tallies)
    text = f"{total:,} of the cases broke a rule on purpose."
    without = [f"{t.subject.kernel} on {t.subject.target}" for t in tallies if not t.negative]
    if without:
        text += f" None did for {', '.join(without)}, which may have no rule to break."
    return text


def _fixed(finding: Finding) -> str:
    text = f"FIXED {finding.id}: {finding.case.kernel} on {finding.target}"
    if finding.message.startswith("now refused"):
        text += f", {finding.message}"
    text += "."
    if finding.known:
        text += (
            " Delete its file of acceptance: without a corpus, that would hide the fault's return."
        )
    return text


def verdict(summary: Summary, folder: Path) -> str:
    outcome = plural(len(summary.new), "new finding") if summary.new else "No new finding"
    if summary.status != "complete":
        outcome = f"{summary.status.capitalize()}. {outcome} so far"
    elif summary.problems and not summary.new:
        outcome = f"Not a pass. {outcome}"
    if summary.known:
        outcome += f", {len(summary.known)} known"
    if summary.fixed:
        outcome += f", {len(summary.fixed)} fixed"
    return (
        f"{outcome}: {plural(summary.cases, 'case')} checked and {summary.refused:,} "
        f"refused in {summary.seconds:.1f} s. Seed {summary.seed}. Results are in {folder}"
    )


def _table(tallies: Sequence[Tally]) -> str:
    rows = [("kernel", "target", "cases", "failed", "refused", "bins hit")]
    for tally in tallies:
        counts = (f"{n:,}" for n in (tally.cases, tally.failed, tally.refused))
        covered = f"{len(tally.bins) - len(tally.holes)}/{len(tally.bins)}"
        rows.append((tally.subject.kernel, subject_name(tally.subject), *counts, covered))  # type: ignore[arg-type]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(
        "  ".join(
            cell.ljust(width) if column < 2 else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    )


def _holes(tallies: Sequence[Tally]) -> str:
    holes = Counter((t.subject.kernel, hole) for t in tallies for hole in t.holes)
    if not holes:
        return ""
    lines = [f"  {kernel}: {hole}" for (kernel, hole), _ in holes.most_common(HOLES_SHOWN)]
    rest = len(holes) - len(lines)
    if rest:
        lines.append(f"  and {rest} more; see run.json")
    return "\n".join(["Bins not hit:", *lines])
