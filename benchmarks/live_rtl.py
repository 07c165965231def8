"""Measures the speed of a live cocotb simulator, relative to one started for each case.

Both run the same cases of the RTL example, with its bug fixed and already compiled. They alternate,
so that other load on the machine slows both alike. Run this file to print the figures.
"""

import shutil
import tempfile
import time
from pathlib import Path
from random import Random
from statistics import median
from typing import NamedTuple

from kfuzz.core.case import Case
from kfuzz.engine.comparison import Comparison
from kfuzz.operators.registry import kernel_named
from kfuzz.project.config import read_config
from kfuzz.project.user_target import UserTarget

EXAMPLE = Path(__file__).parent.parent / "examples" / "rtl"
CASES = 20


class Rates(NamedTuple):
    """The cases a second of each simulator."""

    live: float
    restarted: float


def _comparison(folder: Path) -> Comparison:
    kernel = kernel_named("nn.matmul")
    entry = read_config(folder / "kfuzz.toml")[0].targets["systolic"]
    target = UserTarget("systolic", entry, folder, lambda _, each: each.limits).open(kernel)
    target.start()
    return Comparison(kernel, target)


def _cases(comparison: Comparison, seed: int) -> list[Case]:
    kernel, rng = comparison.kernel, Random(seed)
    cases = []
    while len(cases) < CASES:
        if facts := kernel.strategy.sample(comparison.space, rng, tries=4):
            tensors = kernel.strategy.tensors(facts, rng.getrandbits(32))
            cases.append(kernel.signature.case(facts, tensors))
    return cases


def _seconds(comparison: Comparison, case: Case) -> float:
    began = time.perf_counter()
    verdict = comparison.judge(case)
    if verdict.failure or verdict.refused:
        raise RuntimeError(f"the fixed example does not pass: {verdict}")
    return time.perf_counter() - began


def rates(seeds: range, simulator: str = "cocotb") -> list[Rates]:
    """Return the rates for each seed."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree(EXAMPLE, f"{name}/rtl"))
        design, settings = folder / "systolic.sv", folder / "kfuzz.toml"
        design.write_text(design.read_text().replace("row * columns", "row * SIZE"))
        settings.write_text(settings.read_text().replace('= "verilator"', f'= "{simulator}"'))
        live, restarted = _comparison(folder), _comparison(folder)
        for seed in seeds:
            live_seconds = restarted_seconds = 0.0
            for case in _cases(live, seed):
                restarted.reset()
                restarted_seconds += _seconds(restarted, case)
                live_seconds += _seconds(live, case)
            results.append(Rates(CASES / live_seconds, CASES / restarted_seconds))
        live.reset()
        restarted.reset()
    return results


def ratios(seeds: range) -> list[float]:
    return [each.live / each.restarted for each in rates(seeds)]


if __name__ == "__main__":
    measured = rates(range(1, 6))
    for each in measured:
        print(f"live {each.live:.1f}, restarted {each.restarted:.2f} cases a second")
    print(f"The median ratio is {median(each.live / each.restarted for each in measured):.1f}")
