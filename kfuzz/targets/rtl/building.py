"""What the builds for both simulators share."""

import glob
import hashlib
import os
import shutil
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import filelock

from kfuzz.core.errors import UsageError
from kfuzz.core.files import writing
from kfuzz.targets.native import toolchain
from kfuzz.targets.native.build import CACHE, KEPT_SECONDS
from kfuzz.targets.rtl.messages import Port

RUNTIME = Path(__file__).parent / "runtime"
MESSAGE_SHOWN = 4000  # characters of what a tool printed


class Build(NamedTuple):
    model: Path
    digest: str  # of the build's inputs; the same wherever the project is checked out
    ports: dict[str, Port]


def require(program: str, package: str) -> None:
    if not shutil.which(program):
        conda = "cxx-compiler" if package == "g++" else package
        raise UsageError(
            f"{program} is not installed. On Debian or Ubuntu: apt install {package}. "
            f"With conda: conda install -c conda-forge {conda}"
        )


def source_files(patterns: Sequence[str], root: Path) -> list[str]:
    """Expand the patterns in order, since a package must come before the modules that use it."""
    files: list[str] = []
    for pattern in patterns:
        # Unlike Path.glob, this takes absolute patterns too.
        found = glob.glob(pattern.removeprefix("!"), root_dir=root, recursive=True)  # noqa: PTH207
        found = sorted(os.path.normpath(name) for name in found if (root / name).is_file())
        if not found:
            raise UsageError(f"sources: {pattern!r} matches no file in {root}")
        if pattern.startswith("!"):
            files = [name for name in files if name not in found]
        else:
            files += found
    # The tools would take a name that starts with - or + for an option.
    return [f"./{name}" if name.startswith(("-", "+")) else name for name in dict.fromkeys(files)]


def cache_folder(root: Path) -> Path:
    folder = root / CACHE / "rtl"
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        (root / CACHE / ".gitignore").write_text("*\n")
    return folder


@contextmanager
def work_folder(root: Path) -> Iterator[Path]:
    """Lock the cache, and yield an empty temporary folder in it, relative to `root`."""
    cache = cache_folder(root)
    with writing(cache), filelock.FileLock(cache / "lock"):
        for old in cache.glob("model-*"):
            if old.stat().st_mtime < time.time() - KEPT_SECONDS:
                old.unlink()
        with tempfile.TemporaryDirectory(dir=cache) as name:
            yield Path(name).relative_to(root)


def call(command: Sequence[str], folder: Path) -> str:
    """Run a build tool and return its output, or raise a UsageError if it fails."""
    done = toolchain.tool(command, folder)
    printed = (done.stdout + done.stderr).strip()
    if done.returncode:
        raise UsageError(f"{command[0]} cannot build the design:\n{printed[:MESSAGE_SHOWN]}")
    return printed


def digest_of(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()
