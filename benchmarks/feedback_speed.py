"""Measures the speed of the C example with coverage feedback, relative to without."""

import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / "examples" / "depthwise"
CASES = 3000


def _seconds(folder: Path, seed: int, cases: int) -> tuple[float, float]:
    """Return a run's wall-clock and CPU seconds."""
    words = ["run", "-j1", "--seed", str(seed), "--cases", str(cases), "--out", "out"]
    began, before = time.perf_counter(), resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(
        [sys.executable, "-m", "kfuzz", *words], cwd=folder, capture_output=True, check=True
    )
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.perf_counter() - began, sum(after[:2]) - sum(before[:2])


def ratios(seeds: range) -> list[tuple[float, float]]:
    """Return each seed's wall-clock and CPU ratios, for a whole command without the build."""
    with tempfile.TemporaryDirectory() as name:
        folders = [Path(shutil.copytree(EXAMPLE, f"{name}/{each}")) for each in ("false", "true")]
        for folder in folders:
            source, settings = folder / "depthwise.c", folder / "kfuzz.toml"
            source.write_text(source.read_text().replace("bias[k]", "bias[c + k]"))
            settings.write_text(f"{settings.read_text()}feedback = {folder.name}\n")
            _seconds(folder, 0, 10)
        times = [[_seconds(folder, seed, CASES) for folder in folders] for seed in seeds]
    return [(without[0] / fed[0], without[1] / fed[1]) for without, fed in times]
