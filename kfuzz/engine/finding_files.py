"""Reads findings from their files."""

import re
from itertools import chain
from pathlib import Path
from typing import Any

from kfuzz.core import tensors
from kfuzz.core.casefile import CaseRecord
from kfuzz.core.errors import UsageError
from kfuzz.core.files import (
    check_format,
    converted,
    entries,
    error_context,
    json_files,
    read_document,
)
from kfuzz.core.finding import FORMAT, Finding
from kfuzz.core.upgrade import upgrade_finding
from kfuzz.space.conditions import parse


def parse_finding(document: Any) -> Finding:
    check_format(document, "finding", FORMAT)
    finding = converted(document, Finding)
    check_finding(finding)
    return finding


def check_finding(finding: Finding) -> None:
    """Validate what the field types cannot express, and upgrade a finding from an older release."""
    for field, names in (("id", [finding.id]), ("replaces", finding.replaces)):
        for name in names:
            if not re.fullmatch(r"\w[\w.+-]{0,199}", name):  # ids are used as file names
                raise UsageError(f"{field}: {name[:80]!r} must be letters, digits and . + - _")
    upgrade_finding(finding)
    if trigger := finding.trigger:
        with error_context("trigger"):
            lists = (trigger.needs, trigger.within, trigger.earlier, *trigger.also)
            list(map(parse, chain(*lists)))
    for index, other in enumerate(finding.other_symptoms):
        with error_context(f"other_symptoms[{index}]"):
            list(map(parse, other.needs))
            _check_tensors(other.case, "case")
            if other.case.kernel != finding.case.kernel:
                raise UsageError("case.kernel: differs from the finding's")
    if finding.original and finding.original.kernel != finding.case.kernel:
        raise UsageError("original.kernel: differs from case.kernel")
    if any(record.kernel != finding.case.kernel for record in finding.after):
        raise UsageError("after: every earlier call must have the same kernel as case.kernel")
    _check_tensors(finding.case, "case")
    for index, record in enumerate(finding.after):
        _check_tensors(record, f"after[{index}]")
    for field, facts in (("facts", finding.facts), ("earlier_facts", finding.earlier_facts)):
        converted(facts, dict[str, bool | int | float | str | None], field)
    converted(finding.trace.get("jobs", []), list[Any], "trace.jobs")
    if re.search("[\ud800-\udfff]", finding.script):  # it will be written to a UTF-8 file
        raise UsageError("script: is not Unicode text")


def _check_tensors(record: CaseRecord, field: str) -> None:
    for name, tensor in record.inputs.items():
        tensors.check(tensor, f"{field}.inputs.{name}")


def read_finding(path: Path) -> Finding:
    document = read_document(path)
    with error_context(path):
        return parse_finding(document)


def finding_files(path: Path) -> list[Path]:
    """Return the path itself if it is a file, or else the finding files under that folder."""
    try:
        return sorted(_within(path)) if path.is_dir() else [path]
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from None


def _within(folder: Path) -> list[Path]:
    if (folder / "run.json").exists():
        return json_files(folder / "findings")
    if (folder / "findings").is_dir() and (folder / "history").is_dir():  # a corpus
        return json_files(folder / "findings")
    inner = [entry for entry in entries(folder) if entry.is_dir() and not entry.is_symlink()]
    return [*json_files(folder), *(file for subfolder in inner for file in _within(subfolder))]
