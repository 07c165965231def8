"""What the user's project adds to the catalogue: its kernels, its targets, and known findings."""

import os
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from kfuzz import catalogue, config_file
from kfuzz.config import Config, KnownEntry, read_config
from kfuzz.core.errors import UsageError, unknown
from kfuzz.core.files import located
from kfuzz.core.finding import KINDS, Excuse
from kfuzz.core.space import Space
from kfuzz.core.target import Target, plain_name
from kfuzz.core.where import condition
from kfuzz.kernels import kernel_named, kernels_matching
from kfuzz.targets.python import imported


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

    def excuses(self, kernel: str, target: Target) -> tuple[Excuse, ...]:
        return tuple(
            self._excuse(number, entry, kernel, target)
            for number, entry in enumerate(self.config.known)
            if kernel in kernels_matching(entry.kernel)
            and plain_name(entry.target).lower() == plain_name(target.name).lower()
        )

    def _excuse(self, number: int, entry: KnownEntry, kernel: str, target: Target) -> Excuse:
        with located(f"{self.file}: known[{number}].where"):
            space = Space(kernel_named(kernel).signature, target.limits(kernel))
            return Excuse(entry.kind.lower(), condition(entry.where, space), entry.reason)

    def _path(self, name: str) -> Path:
        return Path(os.path.relpath(self.root / name))


def current() -> Project:
    """The first call imports the project's plugins, and declares its targets."""
    return _project(config_file.find(config_file.start or Path.cwd()))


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
    return Project(shown, path.parent, config)


def _check_known(key: str, entry: KnownEntry) -> None:
    with located(f"{key}.target"):
        target = catalogue.target_name(entry.target)
    with located(f"{key}.kernel"):
        if not set(kernels_matching(entry.kernel)) & set(catalogue.kernels_of(target)):
            raise UsageError(f"{target} does not run {entry.kernel}")
    if entry.kind.lower() not in KINDS:
        raise UsageError(f"{key}.kind: {unknown('kind', entry.kind, KINDS)}")
