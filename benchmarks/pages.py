"""Writes the figures of results.json into the documentation.

A page marks a section's place with `<!-- Begin results: NAME -->` and `<!-- End results -->`.
`make bench` updates the pages. Run this file to update them without measuring anything.
"""

import re
from collections.abc import Mapping
from pathlib import Path

from results import Result, Table, load, locked

ROOT = Path(__file__).parent.parent
BENCHMARK_PAGE = ROOT / "docs" / "benchmark.md"
PAGES = (BENCHMARK_PAGE,)
BLOCK = re.compile(r"(<!-- Begin results: (\w+) -->\n).*?(<!-- End results -->)", re.DOTALL)


def markdown(table: Table) -> str:
    header, *body = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def rendered(name: str, result: Result | None) -> str:
    """Return a section's tables and notes, and a caption that says how they were measured."""
    command = f"`make bench SECTIONS={name}`"
    if result is None:
        return f"No figures are stored yet. {command} measures them."
    caption = [f"Measured on release {result.release}."]
    for part, tuned in result.tuned.items():
        caption.append(f"The {part} was {'' if tuned else 'not '}tuned on this set.")
    caption.append(f"To measure again: {command}.")
    return "\n\n".join([*map(markdown, result.tables), *result.notes, " ".join(caption)])


def updated(page: str, results: Mapping[str, Result]) -> str:
    """Return the text of a page, with the stored figures between its markers."""

    def block(match: re.Match[str]) -> str:
        begin, name, end = match.groups()
        return f"{begin}\n{rendered(name, results.get(name))}\n\n{end}"

    return BLOCK.sub(block, page)


def write() -> None:
    with locked():
        results = load()
        for path in PAGES:
            path.write_text(updated(path.read_text(encoding="utf-8"), results), encoding="utf-8")


if __name__ == "__main__":
    write()
