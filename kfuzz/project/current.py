"""Loads the user's project: its plugins, targets, known issues and coverage bins."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import error_context
from kfuzz.core.finding import KINDS
from kfuzz.core.known_issue import KnownIssue, configured_issue
from kfuzz.core.target_names import plain_name
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue, config_file
from kfuzz.project.bins import check_bins
from kfuzz.project.config import BrokenTarget, read_config
from kfuzz.project.entries import Config, KnownEntry
from kfuzz.project.patterns import kernels_matching
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition
from kfuzz.targets.importing import imported


@dataclass(frozen=True)
class Project:
    """The configuration in use, and where it was found."""

    file: Path | None = None  # relative to the working folder, for messages
    root: Path = Path()
    config: Config = field(default_factory=Config)

    @property
    def corpus(self) -> Path | None:
        return self._path(self.config.corpus) if self.config.corpus else None

    @property
    def accepted(self) -> Path:
        return self._path(self.config.accepted or "kfuzz-accepted")

    def known_issues(self, kernel: str, target: str) -> tuple[KnownIssue, ...]:
        return tuple(
            _known_issue(entry, kernel)
            for entry in self.config.known
            if kernel in kernels_matching(entry.kernel)
            and plain_name(entry.target).lower() == plain_name(target).lower()
        )

    def _path(self, name: str) -> Path:
        return Path(os.path.relpath(self.root / name))


def current_project() -> Project:
    """Return the project. The first call imports its plugins and declares its targets."""
    return _project(config_file.find(config_file.start or Path.cwd()))


def forget_project() -> None:
    """Make the next call of `current_project` read the configuration again."""
    _project.cache_clear()


@cache
def _project(path: Path | None) -> Project:
    if path is None:
        return Project()
    shown = Path(os.path.relpath(path))
    config, broken = read_config(shown)
    with error_context(shown):
        for name in config.plugins:
            with error_context("plugins"):
                imported(name, path.parent, repr(name))
        for name in (*config.targets, *broken):
            catalogue.check_name(name)
        catalogue.BROKEN_TARGETS.clear()
        catalogue.BROKEN_TARGETS.update(broken)

        @contextmanager
        def isolating_errors(target: str | None) -> Iterator[None]:
            """On a UsageError, mark the target as broken. Re-raise if it is not in the file."""
            name = (target or "").lower()
            try:
                yield
            except UsageError as error:
                if name not in (*config.targets, *broken):
                    raise
                kernels = config.targets[name].kernels if name in config.targets else ()
                catalogue.BROKEN_TARGETS.setdefault(
                    name, BrokenTarget(f"{shown}: {error}", kernels)
                )
                catalogue.USER_TARGETS.pop(name, None)

        for name, entry in config.targets.items():
            with isolating_errors(name):
                catalogue.declare(name, entry, path.parent)
        for number, known in enumerate(config.known):
            with isolating_errors(known.target):
                _check_known(f"known[{number}]", known)
        check_bins(config, isolating_errors)
    return Project(shown, path.parent, config)


def _check_known(key: str, entry: KnownEntry) -> None:
    with error_context(f"{key}.target"):
        target = catalogue.target_name(entry.target)
    with error_context(f"{key}.kernel"):
        matching = kernels_matching(entry.kernel)
        kernels = [k for k in matching if k in catalogue.kernels_of(target)]
        if not kernels:
            raise UsageError(f"{target} does not run {entry.kernel}")
    for kernel in kernels:
        with error_context(f"{key}.where, for {kernel}"):
            _known_issue(entry, kernel)
    if entry.kind.lower() not in KINDS:
        raise UsageError(f"{key}.kind: {unknown('kind', entry.kind, KINDS)}")


def _known_issue(entry: KnownEntry, name: str) -> KnownIssue:
    kernel, target = kernel_named(name), catalogue.target_name(entry.target)
    space = Space(kernel.signature, catalogue.limits_of(target, kernel))
    where = read_condition(entry.where, space, events=kernel.bins.events)
    return configured_issue(entry.kind.lower(), where.text, entry.reason)
