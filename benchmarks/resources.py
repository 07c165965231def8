"""Measures the scaling and memory of `kfuzz run`, and the coverage that it reaches."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from kfuzz.core.results import UNIT_CASES, Subject, Tally, Unit
from kfuzz.project.worker import runner_of

LONG_RUN = 10_000
COVERAGE_CASES = 1000
# getrusage is unsuitable, since a child's peak starts from its parent's.
_REPORTING_PEAK = """
import atexit, kfuzz.cli
atexit.register(lambda: print(open("/proc/self/status").read()))
kfuzz.cli.main()
"""


def _run(seed: int, cases: int, jobs: int) -> tuple[float, int]:
    """Return the run's seconds and peak memory."""
    with tempfile.TemporaryDirectory() as out:
        words = (
            f"run cv18xx.depthwise --target cv183x --fix all --seed {seed} --cases {cases} -j{jobs}"
        )
        command = [sys.executable, "-c", _REPORTING_PEAK, *words.split(), "--out", out]
        printed = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        peak = int(printed.partition("VmHWM:")[2].split()[0])
        return json.loads(Path(out, "run.json").read_text())["seconds"], peak


def scaling_and_memory(seed: int) -> tuple[float, float]:
    """Return two workers' speed relative to one's, and memory relative to a tenth of the run."""
    one, long_memory = _run(seed, LONG_RUN, 1)
    two, _ = _run(seed, LONG_RUN, 2)
    _, short_memory = _run(seed, LONG_RUN // 10, 1)
    return one / two, long_memory / short_memory


def coverage(subject: Subject, seed: int) -> float:
    """Return the share of bins hit. The run stops early once it has hit them all."""
    tally = Tally(subject)
    for index in range(COVERAGE_CASES // UNIT_CASES):
        tally.add(runner_of(subject).run(Unit(subject, seed, index, is_first=not index)).tally)
        if not tally.holes:
            break
    return 1 - len(tally.holes) / len(tally.bins)
