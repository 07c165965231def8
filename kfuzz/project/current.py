"""What the user's project adds to the catalogue: its kernels, its targets, and known findings."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import located
from kfuzz.core.finding import KINDS
from kfuzz.core.known_issue import KnownIssue, configured_issue
from kfuzz.core.target_names import plain_name
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue, config_file
from kfuzz.project.bins import check_bins
from kfuzz.project.config import Config, KnownEntry, read_config
from kfuzz.project.patterns import kernels_matching
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition
from kfuzz.targets.importing import imported


@dataclass(frozen=True)
class Project:
    file: Path | None = None  # as messages give it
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
    """The first call imports the project's plugins, and declares its targets."""
    return _project(config_file.find(config_file.start or Path.cwd()))


def forget_project() -> None:
    """The configuration is read again when it is next needed."""
    _project.cache_clear()


@cache
def _project(path: Path | None) -> Project:
    if path is None:
        return Project()
    shown = Path(os.path.relpath(path))
    config = read_config(shown)
    with located(shown):
        for name in config.plugins:
            with located("plugins"):
                imported(name, path.parent, repr(name))
        for name, entry in config.targets.items():
            catalogue.declare(name, entry, path.parent)
        for number, known in enumerate(config.known):
            _check_known(f"known[{number}]", known)
        check_bins(config)
    return Project(shown, path.parent, config)


def _check_known(key: str, entry: KnownEntry) -> None:
    with located(f"{key}.target"):
        target = catalogue.target_name(entry.target)
    with located(f"{key}.kernel"):
        matching = kernels_matching(entry.kernel)
        kernels = [k for k in matching if k in catalogue.kernels_of(target)]
        if not kernels:
            raise UsageError(f"{target} does not run {entry.kernel}")
    for kernel in kernels:
        with located(f"{key}.where, for {kernel}"):
            _known_issue(entry, kernel)
    if entry.kind.lower() not in KINDS:
        raise UsageError(f"{key}.kind: {unknown('kind', entry.kind, KINDS)}")


def _known_issue(entry: KnownEntry, name: str) -> KnownIssue:
    kernel, target = kernel_named(name), catalogue.target_name(entry.target)
    space = Space(kernel.signature, catalogue.limits_of(target, kernel))
    where = read_condition(entry.where, space, events=kernel.bins.events)
    return configured_issue(entry.kind.lower(), where.text, entry.reason)
