"""One finding as plain text, for a terminal or a test report."""

import textwrap
from collections.abc import Iterator
from itertools import groupby

from kfuzz.core import tensors
from kfuzz.core.case import Facts
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.finding import Finding, Origin, finish_command
from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.operators.registry import KERNELS
from kfuzz.output import commands, error_text, tensor_text, trigger_text
from kfuzz.output.trigger_text import also_shows, caveat, is_provisional, related
from kfuzz.space.knobs import Knob
from kfuzz.space.signature import Signature

WIDTH = 100
CALLS_SHOWN = 6
PROVISIONAL = (
    "diagnosis stopped early, so the case may not be the smallest, and the trigger may be wrong"
)
FINISH_IN_PYTEST = "run the test again with --kfuzz-cases in place of --kfuzz-time"
STATEFUL = "the case fails in a fresh process but passes when repeated, so calls leave state behind"


def status(finding: Finding) -> str:
    if finding.known:
        return f"KNOWN ({', '.join(finding.known)})"
    return "NEW (regression)" if finding.regression else "NEW"


def bracketed_caveat(finding: Finding) -> str:
    return f" ({words})" if (words := caveat(finding)) else ""


def headline(finding: Finding) -> str:
    against = f" against {finding.against}" if finding.against else ""
    place = f"{finding.case.kernel} on {finding.target}{against}"
    return f"{status(finding)} {finding.kind}: {place}{bracketed_caveat(finding)}"


def describe(finding: Finding) -> str:
    lines = [headline(finding)]
    rows = list(_rows(finding))
    width = max(8, *(len(label) for label, _ in rows))
    for label, text in rows:
        lead = f"  {label:<{width}} "
        indent = " " * len(lead)
        if label in ("replay", "finish", "accept", "stack"):  # a command must paste as one line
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
    elif is_provisional(finding):
        yield "note", f"provisional: {PROVISIONAL}"
    elif not finding.shrunk:
        yield "note", "not shrunk"
    elif finding.provisional:
        yield "note", "not fully shrunk"
    if finding.stateful:
        yield "note", STATEFUL
    if finding.regression:
        yield "note", "it was fixed, and has come back"
    if finding.reason:
        yield "reason", finding.reason
    if finding.first_seen:
        yield "since", finding.first_seen
    if finding.layer:
        yield "layer", finding.layer
    if finding.breaks:
        yield "breaks", f"the rule {finding.breaks}, so the target should have refused it"
    yield from trigger_text.rows(finding)
    if finding.related:
        yield "related", related(finding)
    for calls, record in earlier_calls(finding):
        yield "after", f"{calls}: {call(record)}"
    yield "params", _changed_params(finding.case)
    for name, tensor in finding.case.inputs.items():
        yield name, tensor_line(tensor)
    yield "error", error_text.error(finding)
    for point in error_text.points(finding):
        yield "", point
    if pattern := error_text.pattern(finding):
        yield "pattern", f"as the case was varied, {pattern}"
    for other in finding.other_symptoms:
        yield "also", also_shows(finding, other)
    for note in error_text.notes(finding):
        yield "note", note
    if finding.build:
        yield "build", build(finding)
    if finding.stack:
        yield "stack", finding.stack
    if finding.origin:
        yield "seen", _where_seen(finding.origin, finding.hits)
    if finding.script:
        yield "script", "report.html and the .py file beside the finding reproduce it without kfuzz"
    if finding.replay:
        if is_provisional(finding):
            by_command = finding.replay.startswith("kfuzz replay")
            yield "finish", finish_command(finding.replay) if by_command else FINISH_IN_PYTEST
        if accept := commands.accept_without_trigger(finding):
            yield "accept", accept.text
            if finding.repeats:
                yield "", "edit --where first, since this covers only cases like the one above"
        yield "replay", finding.replay


def _where_seen(origin: Origin, hits: int) -> str:
    case = f"case {origin.index + 1:,} of seed {origin.seed}"
    if origin.indirect:
        also = f"in {counted(hits, 'case')}, and " if hits else ""
        return f"{also}first while diagnosing another failure, that of {case}"
    return f"in {counted(hits, 'case')}, one of them {case}" if hits else f"first in {case}"


def without_hits(finding: Finding) -> str:
    """Say where a finding came from, when none of this run's cases is attributed to it."""
    is_indirect = finding.origin and finding.origin.indirect and not finding.first_seen
    return "met only during diagnosis" if is_indirect else "from an earlier run"


def how_often(finding: Finding) -> str:
    return f"in {counted(finding.hits, 'case')}" if finding.hits else without_hits(finding)


def earlier_calls(finding: Finding) -> list[tuple[str, CaseRecord]]:
    """Return the calls that must precede the failing one, each with its repeat count as text.

    Consecutive equal calls are merged. Of a long sequence, only the last call is returned.
    """
    runs = [(counted(len(list(run)), "call"), record) for record, run in groupby(finding.after)]
    if len(runs) > CALLS_SHOWN:
        return [(f"{counted(len(finding.after), 'call')}, the last of them", finding.after[-1])]
    return runs


def call(record: CaseRecord) -> str:
    inputs = (f"{name} {tensor_line(tensor)}" for name, tensor in record.inputs.items())
    return "; ".join([f"params {_changed_params(record)}", *inputs])


def parameters(record: CaseRecord) -> tuple[list[str], list[str]]:
    """Return the parameters as "name=value", in two lists: non-default values, then defaults."""
    kernel = KERNELS.get(record.kernel)
    defaults = _defaults(kernel.signature, record) if kernel else {}
    changed: list[str] = []
    rest: list[str] = []
    for name, value in record.params.items():
        text = _value(kernel.signature.knobs.get(name) if kernel else None, value)
        (rest if defaults.get(name) == value else changed).append(f"{name}={text}")
    return changed, rest


def _defaults(signature: Signature, record: CaseRecord) -> Facts:
    """Return the knobs' defaults for this case. Some depend on the dtype of an input."""
    specs = (signature.inputs[name] for name in record.inputs if name in signature.inputs)
    dtypes = {spec.dtype.text: record.inputs[spec.name].dtype for spec in specs}
    return signature.defaults_at(record.params | dtypes)


def _value(knob: Knob | None, value: object) -> str:
    if knob and knob.codes and type(value) is int and value >= 0:  # declared as a bit pattern
        digits = len(f"{knob.values[-1]:X}") if isinstance(knob.values, range) else 1
        return f"0x{value:0{digits}X}"
    # Six digits are enough here. The finding's file has the exact value.
    return str(float(f"{value:.6g}") if isinstance(value, float) else value)


def _changed_params(record: CaseRecord) -> str:
    return " ".join(parameters(record)[0]) or "all at their defaults"


def build(finding: Finding) -> str:
    parts = dict(finding.build)
    # It is stored as "COMMAND (VERSION)", and most compilers' versions start with their own name.
    command, bracket, version = parts.get("compiler", "").removesuffix(")").partition(" (")
    if bracket:
        named = version.startswith(f"{command} ")
        parts["compiler"] = version if named else f"{version}, run as {command}"
    return "; ".join(f"{name} {value}" for name, value in parts.items())


def tensor_line(record: tensors.TensorRecord) -> str:
    return f"{record.dtype}{record.shape} = {tensor_text.values(record)}"
