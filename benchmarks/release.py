"""Runs the same streams of cases on an earlier release, taken from git, and on this code."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

ROOT = Path(__file__).parent.parent
RELEASE_0_1 = "f4450af"
# Each tree has its own `detection` module, and its own copy of the planted faults.
STREAM = """
import dataclasses, json, sys, detection
result = detection.stream("kfuzz", sys.argv[1], sys.argv[2], int(sys.argv[3]))
print(json.dumps(dataclasses.asdict(result)))
"""
START_UP = """
import atexit, time, kfuzz.cli
peak = lambda: open("/proc/self/status").read().partition("VmHWM:")[2].split()[0]
atexit.register(lambda: print(time.process_time(), peak()))
kfuzz.cli.main()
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


def start_up(tree: Path, kernel: str, target: str) -> tuple[float, int]:
    """The CPU seconds and the peak memory of a run of one case."""
    with tempfile.TemporaryDirectory() as out:
        words = ["run", kernel, "--target", target, "--cases", "1", "--seed", "1", "--out", out]
        done = subprocess.run(
            [sys.executable, "-c", START_UP, *words],
            cwd=tree,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": ""},  # an install has compiled modules
            capture_output=True,
            text=True,
            check=True,
        )
    seconds, peak = done.stdout.split()[-2:]
    return float(seconds), int(peak)
