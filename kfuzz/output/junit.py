"""A run as JUnit XML: a test case for each kernel and target, and one for the run itself."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec.structs import replace

from kfuzz.core.finding import Finding
from kfuzz.core.nouns import counted
from kfuzz.core.printable import printable
from kfuzz.core.results import Summary
from kfuzz.output import error_text, overview
from kfuzz.output.basis import basis, basis_of_run
from kfuzz.output.finding_text import describe, headline
from kfuzz.output.overview import STACK_SHOWN, Pairing, Status, clipped
from kfuzz.output.trigger_text import accepted_lines, caveat


def render(summary: Summary, findings: Sequence[Finding]) -> str:
    root = Element("testsuites", name="kfuzz")
    # The JUnit schema allows no time zone.
    suite = _add(root, "testsuite", name="kfuzz", timestamp=summary.started.removesuffix("+00:00"))
    _add(_add(suite, "properties"), "property", name="seed", value=str(summary.seed))
    _run_case(suite, summary, findings)
    for pairing in overview.pairings(summary, findings):
        _pairing_case(suite, pairing, findings)
    tags = {"tests": "testcase", "failures": "failure", "errors": "error"}
    for element in (root, suite):
        element.set("time", f"{summary.seconds:.3f}")
        for name, tag in tags.items():
            element.set(name, str(len(suite.findall(f".//{tag}"))))
    # The schema of Jenkins's xUnit plugin allows this count on a suite, but not on the root.
    suite.set("skipped", str(len(suite.findall(".//skipped"))))
    indent(root)
    return f'<?xml version="1.0" encoding="utf-8"?>\n{tostring(root, encoding="unicode")}\n'


def _add(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    """Add a child element, spelling out control characters.

    XML cannot represent most of them, and ElementTree would write them anyway.
    """
    element = SubElement(
        parent, tag, {name: printable(value) for name, value in attributes.items()}
    )
    element.text = printable(text) or None
    return element


def _run_case(suite: Element, summary: Summary, findings: Sequence[Finding]) -> None:
    """Add the test case for the run itself, even if it passes, so that CI keeps its history."""
    case = _add(suite, "testcase", classname="kfuzz", name="the run is complete")
    problems = [clipped(problem) for problem in overview.problems(summary)]
    problems += [
        f"New finding {name} has no file." for name in overview.unlisted(summary, findings)
    ]
    if problems:
        _add(case, "error", "\n".join(problems), type="incomplete", message=" ".join(problems))
    groups = overview.by_status(summary, findings)
    lines = [*basis_of_run(summary), *summary.notes]
    for status in (Status.FIXED, Status.REFUSED):
        lines += (f"{status.value.capitalize()}: {finding.id}" for finding in groups[status])
    if lines:
        _add(case, "system-out", "\n".join(lines))


def _pairing_case(suite: Element, pairing: Pairing, findings: Sequence[Finding]) -> None:
    tally, new = pairing.tally, pairing.new
    case = _add(suite, "testcase", classname=pairing.kernel, name=pairing.target)
    if new:
        # Use one element for all findings, since many viewers show only a test case's first
        # failure.
        count = counted(len(new), "new finding")
        if caveats := sorted(set(filter(None, map(caveat, new)))):
            count += f" ({', '.join(caveats)})"
        message = f"{count}: {clipped(error_text.error(new[0])) or new[0].kind}"
        if explanation := error_text.explanation(new[0]):
            message += f"; {clipped(explanation)}"
        _add(case, "failure", "\n\n".join(map(_brief, new)), type=new[0].kind, message=message)
    elif not tally.cases:
        _add(case, "skipped", message=clipped(tally.refusal) or "no case was checked")
    lines = [
        f"{tally.cases:,} checked, {tally.failed:,} failed, {tally.refused:,} refused",
        *basis([tally]),
    ]
    for finding, hits in overview.met(pairing, findings):
        if finding.is_vendors:
            cases = "" if hits is None else f", in {counted(hits, 'case')}"
            lines.append(f"Vendor defect {finding.id}{cases}")
        elif finding.known:
            reason = f": {finding.reason}" if finding.reason else ""
            lines.append(headline(finding) + reason)
            lines += (f"  {line}" for line in accepted_lines(finding))
    _add(case, "system-out", "\n".join(lines))


def _brief(finding: Finding) -> str:
    """Return the finding as the terminal shows it, with a long message or stack clipped."""
    stack = clipped(finding.stack, STACK_SHOWN)
    return describe(replace(finding, message=clipped(finding.message), stack=stack))
