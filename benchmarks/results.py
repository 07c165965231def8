"""Reads and writes results.json, which holds the latest result of each benchmark section."""

import fcntl
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import msgspec

RESULTS = Path(__file__).with_name("results.json")

Table = list[list[str]]  # the first row is the header


class Result(msgspec.Struct, forbid_unknown_fields=True):
    """The figures of one section, and how far to trust them."""

    release: str
    # Whether a part of kfuzz, such as "search" or "diagnosis", was tuned on the section's bugs.
    tuned: dict[str, bool]
    tables: list[Table]
    notes: list[str] = []  # remarks on this measurement, which the next one replaces


def table(*rows: Iterable[object]) -> Table:
    """Return the rows as text. The first row is the header."""
    return [[_cell(value) for value in row] for row in rows]


def _cell(value: object) -> str:
    return f"{value:,g}" if isinstance(value, int | float) else str(value)


def load(path: Path = RESULTS) -> dict[str, Result]:
    return msgspec.json.decode(path.read_bytes(), type=dict[str, Result])


def save(results: Mapping[str, Result], path: Path = RESULTS) -> None:
    """Replace the file in one step, so that a reader never sees half of it."""
    temporary = path.with_suffix(".tmp")
    ordered = msgspec.to_builtins(dict(sorted(results.items())))
    temporary.write_text(f"{_formatted(ordered)}\n", encoding="utf-8")
    temporary.replace(path)


def _formatted(value: object, indent: str = "") -> str:
    """Return JSON with one table row on each line, which keeps diffs readable."""
    inner = f"{indent}  "
    if isinstance(value, dict) and value:
        items = (f"{inner}{json.dumps(key)}: {_formatted(v, inner)}" for key, v in value.items())
        return "{\n" + ",\n".join(items) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], list):
        return "[\n" + ",\n".join(inner + _formatted(v, inner) for v in value) + f"\n{indent}]"
    return json.dumps(value)


@contextmanager
def locked(path: Path = RESULTS) -> Iterator[None]:
    """Make other runs wait to update the file. The lock is on its folder, as `save` replaces it."""
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(folder, fcntl.LOCK_EX)
        yield
    finally:
        os.close(folder)


def store(name: str, result: Result, path: Path = RESULTS) -> None:
    """Replace one section's result, and keep what other runs have stored meanwhile."""
    with locked(path):
        save(load(path) | {name: result}, path)
