"""Runs the same streams of cases on an earlier release, taken from git, and on this code."""

import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE_0_1 = "f4450af"
# Each tree has its own `detection` module, and its own copy of the planted faults.
STREAM = """
import dataclasses, json, sys, detection
result = detection.stream("kfuzz", sys.argv[1], sys.argv[2], int(sys.argv[3]))
print(json.dumps(dataclasses.asdict(result)))
"""


def unpack(commit: str, folder: Path) -> None:
    """Lays the release out as an installed package is, so that it imports from `folder`."""
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    for name in ("refs", "strategies"):
        (folder / name).rename(folder / "kfuzz" / name)


def stream(tree: Path, kernel: str, target: str, seed: int) -> dict:
    """In a fresh process, so that neither side starts with anything prepared."""
    done = subprocess.run(
        [sys.executable, "-c", STREAM, kernel, target, str(seed)],
        cwd=tree,
        env=os.environ | {"PYTHONPATH": str(tree / "benchmarks")},
        capture_output=True,
        check=True,
    )
    return json.loads(done.stdout)
