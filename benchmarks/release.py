"""Runs the detection benchmark on the previous release, taken from git, or on the working tree."""

import io
import json
import os
import subprocess
import sys
import sysconfig
import tarfile
import tomllib
from pathlib import Path
from typing import Any

from detection import Stream
from faults.planted import DEVICES

ROOT = Path(__file__).parent.parent
PREVIOUS, PREVIOUS_COMMIT = "0.2", "bbf3051"
# Each tree has its own `detection` module, and its own copy of the planted bugs.
STREAM = """
import dataclasses, json, pathlib, sys, detection, kfuzz
assert pathlib.Path.cwd() in pathlib.Path(kfuzz.__file__).resolve().parents, kfuzz.__file__
result = detection.stream("kfuzz", *json.loads(sys.argv[1]))
print(json.dumps(dataclasses.asdict(result)))
"""


def _pyproject(tree: Path) -> dict[str, Any]:
    return tomllib.loads((tree / "pyproject.toml").read_text(encoding="utf-8"))


def current() -> str:
    """Return the working tree's version, such as "0.3" for 0.3.0."""
    return str(_pyproject(ROOT)["project"]["version"]).removesuffix(".0")


def install_previous(folder: Path) -> None:
    """Unpack and build the previous release, so that it imports from `folder`."""
    command = ["git", "archive", PREVIOUS_COMMIT]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    # Without its C extensions the release would fall back on NumPy, and seem slower than it is.
    compiler = ["cc", "-shared", "-fPIC", f"-I{sysconfig.get_path('include')}"]
    for extension in _pyproject(folder)["tool"]["setuptools"]["ext-modules"]:
        (source,) = extension["sources"]
        library = Path(source).with_suffix(".abi3.so")
        flags = extension["extra-compile-args"]
        subprocess.run([*compiler, *flags, source, "-o", library], cwd=folder, check=True)
    for name in ("refs", "strategies"):
        (folder / name).rename(folder / "kfuzz" / name)


def stream(tree: Path, kernel: str, seed: int, cases: int) -> Stream:
    """Run kfuzz from `tree` in a new process, so that neither release starts with warm caches."""
    done = subprocess.run(
        [sys.executable, "-c", STREAM, json.dumps([kernel, DEVICES[kernel], seed, cases])],
        cwd=tree,
        env=os.environ | {"PYTHONPATH": str(tree / "benchmarks")},
        stdout=subprocess.PIPE,
        check=True,
    )
    return Stream(**json.loads(done.stdout))
