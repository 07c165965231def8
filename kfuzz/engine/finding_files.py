"""Reads findings from their files."""

import re
from pathlib import Path
from typing import Any

from kfuzz.core.errors import UsageError
from kfuzz.core.files import check_format, converted, entries, json_files, located, read_document
from kfuzz.core.finding import FORMAT, Finding
from kfuzz.space.conditions import parse


def parse_finding(document: Any) -> Finding:
    check_format(document, "finding", FORMAT)
    finding = converted(document, Finding)
    if not re.fullmatch(r"\w[\w.+-]{0,199}", finding.id):  # it names files
        raise UsageError(f"id: {finding.id[:80]!r} must be letters, digits and . + - _")
    if trigger := finding.trigger:
        with located("trigger"):
            for conditions in (trigger.needs, trigger.within, trigger.firm, *trigger.also):
                list(map(parse, conditions))
    if finding.original and finding.original.kernel != finding.case.kernel:
        raise UsageError("original.kernel: differs from case.kernel")
    if any(each.kernel != finding.case.kernel for each in finding.after):
        raise UsageError("after: has a kernel that differs from case.kernel")
    return finding


def read_finding(path: Path) -> Finding:
    document = read_document(path)
    with located(path):
        return parse_finding(document)


def finding_files(path: Path) -> list[Path]:
    """The file itself, or the findings in a run folder, a corpus or any other folder."""
    try:
        return sorted(_within(path)) if path.is_dir() else [path]
    except OSError as error:
        raise UsageError(f"{error.filename}: cannot be read: {error.strerror}") from None


def _within(folder: Path) -> list[Path]:
    if (folder / "run.json").exists():
        return json_files(folder / "findings")
    if (folder / "findings").is_dir() and (folder / "history").is_dir():  # a corpus
        return json_files(folder / "findings")
    inner = [each for each in entries(folder) if each.is_dir() and not each.is_symlink()]
    return [*json_files(folder), *(file for each in inner for file in _within(each))]
