"""Saves the counts of running units, so that an interrupted run can report them."""

import secrets
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.files import converted, read_document, write_json, writing
from kfuzz.core.results import Tally
from kfuzz.engine.search.cases import CaseSource

SAVE_SECONDS = 1.0


def progress_folder(drafts: Path) -> Path:
    return drafts.with_name(".progress")


@contextmanager
def saving_progress(tally: Tally, drafts: Path | None) -> Iterator[Callable[[], None]]:
    """Yield a function to call after each case. Its file is removed if the unit finishes."""
    if drafts is None:
        yield lambda: None
        return
    file = progress_folder(drafts) / f"{secrets.token_hex(8)}.json"
    saved = time.monotonic()

    def save() -> None:
        with writing(file.parent):
            file.parent.mkdir(exist_ok=True)
        write_json(file, tally)

    def save_now_and_then() -> None:
        nonlocal saved
        if time.monotonic() > saved + SAVE_SECONDS:
            save()
            saved = time.monotonic()

    try:
        yield save_now_and_then
    except BaseException:
        with suppress(UsageError):  # the original error matters more
            save()
        raise
    file.unlink(missing_ok=True)


def generated_cases(tally: Tally) -> int:
    """Return how many cases a unit has tried, without those that the user gave."""
    return tally.cases + tally.refused - tally.sources.get(CaseSource.GIVEN, 0)


def cases_under_way(drafts: Path) -> int:
    """Return how many generated cases the units that are still running have tried."""
    cases = 0
    for file in progress_folder(drafts).glob("*.json"):
        with suppress(UsageError):  # its unit has just ended
            cases += generated_cases(converted(read_document(file), Tally))
    return cases


def take_progress(drafts: Path) -> list[Tally]:
    """Return the tallies of the units that never finished, and remove their files."""
    folder = progress_folder(drafts)
    tallies = [converted(read_document(file), Tally) for file in sorted(folder.glob("*.json"))]
    shutil.rmtree(folder, ignore_errors=True)
    return [tally for tally in tallies if tally.cases or tally.refused]
