"""Coverage in the XML of Accellera's Unified Coverage Interoperability Standard, version 1.0.

A target is an instance, each of its kernels a covergroup, and a group of bins a coverpoint.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from itertools import groupby
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from kfuzz.core.errors import UsageError
from kfuzz.core.printable import printable
from kfuzz.core.results import Summary
from kfuzz.output.holes import BinRow, Covered, Status

VERSION = "1.0"
# The schema requires a source location, but a bin has none.
NOWHERE = {"file": "1", "line": "1", "inlineCount": "1"}


def as_ucis(sections: Sequence[Covered], runs: dict[str, Summary]) -> str:
    """Return the coverage as UCIS XML. `runs` maps each run folder to its summary."""
    root = Element("UCIS", ucisVersion=VERSION, writtenBy="kfuzz")
    root.set("writtenTime", _time(datetime.now(UTC).isoformat()))
    _add(root, "sourceFiles", fileName="kfuzz.toml", id=1)
    for number, (folder, summary) in enumerate(runs.items()):
        _add(
            root,
            "historyNodes",
            historyNodeId=number,
            logicalName=folder,
            testStatus="true" if summary.exit_status == 0 else "false",
            seed=summary.seed,
            date=_time(summary.started),
            toolCategory="UCIS:Simulator",
            ucisVersion=VERSION,
            vendorId="kfuzz",
            vendorTool="kfuzz",
            vendorToolVersion=summary.version,
        )
    by_target = groupby(sorted(sections, key=_target), _target)
    for number, (target, group) in enumerate(by_target):
        instance = _add(root, "instanceCoverages", name=target, key=number, moduleName=target)
        _add(instance, "id", **NOWHERE)
        for section in group:
            _add_kernel(_add(instance, "covergroupCoverage"), section, target)
    indent(root)
    return tostring(root, encoding="unicode") + "\n"


def _target(section: Covered) -> str:
    return section.title.partition(" on ")[2]


def _add_kernel(parent: Element, section: Covered, target: str) -> None:
    kernel = section.tally.subject.kernel
    covergroup = _add(parent, "cgInstance", name=kernel, key=kernel)
    _add(covergroup, "options")
    identity = _add(covergroup, "cgId", cgName=kernel, moduleName=target)
    _add(identity, "cginstSourceId", **NOWHERE)
    _add(identity, "cgSourceId", **NOWHERE)
    for group, members in groupby(section.rows, key=lambda row: row.group):
        rows = list(members)
        counted = [row.name in section.tally.bins and row.status != Status.WAIVED for row in rows]
        point = _add(covergroup, "coverpoint", name=group, key=group)
        # Viewers average over coverpoints, so one with no counted bins must have zero weight.
        _add(point, "options", weight=sum(counted), at_least=1)
        for number, (row, counts) in enumerate(zip(rows, counted, strict=True)):
            _add_bin(point, row, number, counts)


def _add_bin(point: Element, row: BinRow, number: int, counts: bool) -> None:
    kind = "bins" if counts else "ignore"
    element = _add(point, "coverpointBin", name=row.name, key=number, type=kind)
    values = _add(element, "range", **{"from": number, "to": number})
    _add(values, "contents", coverageCount=row.hits)
    for key, text in (("meaning", row.meaning), ("why", row.why), ("command", row.command)):
        if text and text != row.name:
            _add(element, "userAttr", key=key, type="str").text = printable(text)


def _add(parent: Element, tag: str, /, **attributes: object) -> Element:
    """Add a child element, spelling out control characters, most of which XML cannot represent."""
    return SubElement(parent, tag, {k: printable(str(v)) for k, v in attributes.items()})


def _time(stamp: str) -> str:
    """Convert a timestamp to UTC and drop the time zone, which some UCIS readers reject."""
    try:
        return datetime.fromisoformat(stamp).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S")
    except (ValueError, OverflowError):
        raise UsageError(f"a run's `started` is {stamp[:80]!r}, which is not a timestamp") from None
