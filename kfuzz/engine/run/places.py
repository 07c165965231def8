"""Checks that a run's folder and its corpus can both be used, before any case is run."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path

from kfuzz.core.errors import UsageError
from kfuzz.core.files import writing
from kfuzz.engine.run.corpus import Corpus

# The files and folders that the next run into the same folder moves to earlier/.
RUN_CONTENTS = (
    *("run.json", "findings", "variants", "fixed"),
    *("report.html", "junit.xml", "summary.md"),
)
CORPUS_FOLDERS = ("findings", "history", "learned")


def check_apart(out: Path, corpus: Corpus) -> None:
    """Raise UsageError if a run into `out` would move the corpus's files, or write among them.

    One may otherwise lie inside the other, as with `--out reports --corpus reports/corpus`.
    """
    run, store = (Path(os.path.realpath(path)) for path in (out, corpus.path))
    if run == store or _is_in(store, run, RUN_CONTENTS) or _is_in(run, store, CORPUS_FOLDERS):
        raise UsageError(
            f"the output folder {out} and the corpus {corpus.path} overlap, so a run would lose "
            "stored findings. Give each a folder of its own."
        )


def check_is_no_corpus(out: Path) -> None:
    """Raise UsageError if `out` is a corpus, even one that this run was not given."""
    if (out / "findings").is_dir() and (out / "history").is_dir():
        raise UsageError(
            f"the output folder {out} is a corpus, and a run would move its findings away. "
            "Choose another output folder."
        )


def check_writable(corpus: Corpus) -> None:
    """Create the corpus if it is missing, and raise UsageError unless files can be added to it."""
    corpus.create()
    for name in CORPUS_FOLDERS:
        with writing(corpus.path / name):
            (corpus.path / name).mkdir(exist_ok=True)
            tempfile.TemporaryFile(dir=corpus.path / name).close()


def is_writable(corpus: Corpus) -> bool:
    """Create the corpus if it is missing, and return whether files can be added to it."""
    try:
        check_writable(corpus)
    except UsageError:
        return False
    return True


def _is_in(path: Path, folder: Path, names: Iterable[str]) -> bool:
    return any(path.is_relative_to(folder / name) for name in names)
