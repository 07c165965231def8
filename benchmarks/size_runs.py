"""Runs the bugs that need size, and measures what large cases cost."""

import json
import os
import resource
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import numpy as np
from faults.correct import correct_kernel
from faults.sizes import generated

from kfuzz.core.case import Case, Tensors
from kfuzz.core.errors import Refusal
from kfuzz.core.limits import Limits
from kfuzz.core.results import UNIT_CASES, Subject, Unit
from kfuzz.core.target import Target, Trace
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.operators.registry import KERNELS

CASES = 1000
SIDE, TILE = 4096, 128


class _Found(Exception):
    """Ends a run early."""


def cases_to_find(seed: int, number: int) -> int | None:
    """Return how many cases of a default run it takes to find one of a seed's bugs."""
    bug = list(generated(seed, number + 1))[-1]
    plain, search_space = correct_kernel(bug.kernel, tuple(bug.keys.items()))
    kernel, count = plain.kernel, 0

    class Watched(Comparison):
        def judge(self, case: Case, breaks: str | None = None) -> Verdict:
            nonlocal count
            count += 1
            whole = self.space.with_facts(case)
            if misread := bug.misread(whole):
                read = kernel.signature.case(whole.facts, whole.inputs | misread)
                with suppress(Refusal):
                    y = kernel.expect(read, self.target).outputs["y"].value
                    if Comparison(kernel, _Returning(y)).judge(case).failure:
                        raise _Found
            return super().judge(case, breaks)

    subject = Subject(bug.kernel, "sizes")
    runner = UnitRunner(subject, Watched(kernel, plain.target), search_space)
    try:
        for index in range(CASES // UNIT_CASES):
            runner.run(Unit(subject, 1000 * seed + number, index))
    except _Found:
        return count
    return None


class _Returning(Target):
    name, kernels = "returning", ()

    def __init__(self, y: np.ndarray) -> None:
        self.y = y

    def limits(self, kernel: str) -> Limits:
        return Limits()

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        return {"y": self.y}


class LargeMatmul(NamedTuple):
    share_of_numpy: float  # the time to check a correct result, over NumPy's to compute it
    tiles_found: int


def large_matmul(seed: int, tiles: int) -> LargeMatmul:
    """Check a correct bfloat16 product, and then with one tile at a time 2% too large."""
    kernel, rng = KERNELS["nn.matmul"], np.random.default_rng(seed)
    facts = kernel.signature.completed({"dtype": "bfloat16"} | dict.fromkeys("mkn", SIDE))
    a, b = rng.standard_normal((2, SIDE, SIDE), np.float32).astype("bfloat16")
    case, factors = kernel.signature.case(facts, {"a": a, "b": b}), np.float32([a, b])
    began = time.perf_counter()
    product = factors[0] @ factors[1]
    numpy_seconds, y = time.perf_counter() - began, product.astype(a.dtype)
    began = time.perf_counter()
    assert Comparison(kernel, _Returning(y)).judge(case).failure is None
    seconds, found = time.perf_counter() - began, 0
    corners = [(0, 0), (SIDE - TILE,) * 2, *rng.integers(SIDE - TILE, size=(tiles - 2, 2))]
    for row, column in corners:
        wrong, tile = y.copy(), np.s_[row : row + TILE, column : column + TILE]
        wrong[tile] = 1.02 * product[tile]
        found += Comparison(kernel, _Returning(wrong)).judge(case).failure is not None
    return LargeMatmul(seconds / numpy_seconds, found)


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int  # of its largest process


def cost_of_run(operator: str, seed: int, tree: Path) -> Cost:
    """Measure a default run on a NumPy kernel."""
    path = os.pathsep.join(map(str, (tree, Path(__file__).with_name("faults"))))
    project = f'kernels = ["{operator}"]\npython = "plain_numpy:{operator.removeprefix("nn.")}"'
    with TemporaryDirectory() as folder:
        supports = 'supports = "dtype in (float32, float16, bfloat16)"'
        Path(folder, "kfuzz.toml").write_text(f"[targets.mine]\n{project}\n{supports}")
        command = [sys.executable, *f"-m kfuzz run --seed {seed} -j1 --out out".split()]
        env = os.environ | {"PYTHONPATH": path}
        with subprocess.Popen(command, cwd=folder, env=env, stdout=subprocess.DEVNULL) as process:
            usage: resource.struct_rusage = os.wait4(process.pid, 0)[2]
        summary = json.loads(Path(folder, "out", "run.json").read_text())
    assert (summary["cases"], summary["failed"]) == (CASES, 0)
    return Cost(summary["seconds"], usage.ru_maxrss * 1024)
