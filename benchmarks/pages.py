"""Writes the figures of results.json into the documentation.

A page marks a section's place with `<!-- Begin results: NAME -->` and `<!-- End results -->`.
The README's summary has the name `headline`.

`make bench` updates the pages. Run this file to update them without measuring anything.
"""

import re
import textwrap
from collections.abc import Mapping
from pathlib import Path

from results import Result, Table, load, locked

ROOT = Path(__file__).parent.parent
BENCHMARK_PAGE = ROOT / "docs" / "benchmark.md"
PAGES = (BENCHMARK_PAGE, ROOT / "README.md")
BLOCK = re.compile(r"(<!-- Begin results: (\w+) -->\n).*?(<!-- End results -->)", re.DOTALL)


def markdown(table: Table) -> str:
    header, *body = table
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, ["---"] * len(header), *body))


def rendered(name: str, result: Result | None) -> str:
    """Return a section's tables and notes, and a caption that says how they were measured."""
    command = f"`make bench SECTIONS={name}`"
    if result is None:
        return f"No figures are stored yet. {command} measures them."
    caption = [f"{command}, on release {result.release}."]
    for part, tuned in result.tuned.items():
        caption.append(f"The {part} was {'' if tuned else 'not '}tuned on this set.")
    return "\n\n".join([*map(markdown, result.tables), *result.notes, " ".join(caption)])


def headline(detection: Result) -> str:
    """Return the README's summary of the comparison with the baselines."""
    header, (label, *counts), *_ = detection.tables[0]
    found = dict(zip(header[1:], counts, strict=True))
    text = (
        f"In the [benchmark](docs/benchmark.md), kfuzz found {found['kfuzz']} of "
        f"{label.split()[-1]} planted bugs within 2,000 cases. Uniform random testing found "
        f"{found['uniform']}, and an ordinary Hypothesis test found {found['hypothesis']}. "
        f"This was measured on release {detection.release}."
    )
    if detection.tuned["search"]:
        text += " The search was tuned on those same bugs, so expect other bugs to take longer."
    return textwrap.fill(text, width=100)


def updated(page: str, results: Mapping[str, Result]) -> str:
    """Return the text of a page, with the stored figures between its markers."""

    def block(match: re.Match[str]) -> str:
        begin, name, end = match.groups()
        if name == "headline":
            text = headline(results["detection"])
        else:
            text = rendered(name, results.get(name))
        return f"{begin}{text}\n{end}"

    return BLOCK.sub(block, page)


def write() -> None:
    with locked():
        results = load()
        for path in PAGES:
            path.write_text(updated(path.read_text(encoding="utf-8"), results), encoding="utf-8")


if __name__ == "__main__":
    write()
