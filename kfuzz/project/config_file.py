"""Finds the configuration file. Every pytest run imports this, so it imports little itself."""

from pathlib import Path

NAME = "kfuzz.toml"

# Where the search begins. The pytest plugin sets it, because tests may change the working folder.
start: Path | None = None


def find(folder: Path) -> Path | None:
    """Return the nearest kfuzz.toml, or pyproject.toml with [tool.kfuzz], in or above `folder`."""
    for parent in (folder, *folder.parents):
        if (parent / NAME).is_file():
            return parent / NAME
        pyproject = parent / "pyproject.toml"
        if pyproject.is_file() and b"tool.kfuzz" in pyproject.read_bytes().lower():
            return pyproject
    return None
