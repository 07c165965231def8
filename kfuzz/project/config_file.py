"""Finds the project's configuration. pytest imports this in every run, so it stays light."""

from pathlib import Path

NAME = "kfuzz.toml"

# Where the search begins, if not in the working folder. Tests may change that one.
start: Path | None = None


def find(folder: Path) -> Path | None:
    """The nearest kfuzz.toml, or pyproject.toml with a [tool.kfuzz], in this folder or above."""
    for each in (folder, *folder.parents):
        if (each / NAME).is_file():
            return each / NAME
        shared = each / "pyproject.toml"
        if shared.is_file() and b"tool.kfuzz" in shared.read_bytes().lower():
            return shared
    return None
