"""Locates a finding whose run folder has moved since its report was written.

A report's commands name the original path, but a CI artifact is downloaded to a different one.
"""

import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.engine.finding_files import read_finding

# Enough for `artifacts/NAME/reports/nightly/shard-1`, without reading all of a large source tree.
MAX_DEPTH = 5


def after_move(path: Path) -> Path:
    """Return the path, or else the finding that was written there and now lies in another folder.

    Only run folders below the current one are searched. A file counts only if its own replay
    command names `path`, so a mistyped path never leads to another run's finding.
    """
    is_in_run = path.suffix == ".json" and path.parent.name in ("findings", "fixed")
    if not is_in_run or os.path.lexists(path):
        return path
    files = (folder / path.parent.name / path.name for folder in _run_folders())
    moved = sorted(file for file in files if _was_written_at(file, path))
    if len(moved) > 1:
        choices = ", ".join(map(str, moved))
        raise UsageError(f"{path}: has moved, and there are several copies. Name one: {choices}")
    if not moved:
        raise UsageError(
            f"{path}: no such file. If its run folder has moved, give the file's new path, or "
            "put that folder below the current one"
        )
    return moved[0]


def _run_folders() -> Iterator[Path]:
    for name, subfolders, files in os.walk("."):
        folder = Path(name)
        if "run.json" in files:
            yield folder
        is_leaf = len(folder.parts) == MAX_DEPTH or "pyvenv.cfg" in files
        subfolders[:] = [] if is_leaf else [sub for sub in subfolders if not sub.startswith(".")]


def _was_written_at(file: Path, path: Path) -> bool:
    try:
        words = shlex.split(read_finding(file).replay)
    except (UsageError, ValueError):  # it is missing from this run, or damaged
        return False
    return any(Path(word.removeprefix("--kfuzz-replay=")) == path for word in words)
