"""One finding as plain text, for a terminal or a test report."""

import textwrap
from collections.abc import Iterator, Sequence
from itertools import groupby

from kfuzz.core import tensors
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, Trigger
from kfuzz.core.printable import printable
from kfuzz.operators.registry import KERNELS
from kfuzz.space.conditions import all_of

WIDTH = 100
VALUES_SHOWN = 48
ALSO_SHOWN = 3
CALLS_SHOWN = 6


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


def how_well(trigger: Trigger) -> str:
    """What came of trying the trigger on fresh cases. Empty if it was never tried."""
    check = trigger.check
    if check is None:
        return ""
    inside = f"{check.inside_failed} of {plural(check.inside, 'fresh case')} that meet it failed"
    if not check.outside:
        return inside
    return f"{inside}, and {check.outside_failed} of {check.outside} just outside it"


PROVISIONAL = "time ran out, so the case may not be the least, and the trigger may be wrong"
