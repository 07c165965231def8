"""Measures the speed of the C example with sanitizers, relative to a direct call."""

import ctypes
import shutil
import subprocess
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from kfuzz.core.case import Case, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.results import Subject, Unit
from kfuzz.core.target import Target, Trace
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.project import config_file
from kfuzz.project.worker import open_runner
from kfuzz.space.reading import facts_of

EXAMPLE = Path(__file__).parent.parent / "examples" / "depthwise"
UNITS = 30
FIELDS = (
    "batch channels height width out_h out_w kernel_h kernel_w stride_h stride_w dilation_h "
    "dilation_w pad_top pad_left input_zero_point output_zero_point act_min act_max"
)


class InProcess(Target):
    """Calls the kernel once through ctypes, at -O2, with no guard bytes, poison or sanitizer."""

    def __init__(self, library: Path, like: Target, runner: UnitRunner) -> None:
        self.name, self.kernels, self.arithmetic = like.name, like.kernels, like.arithmetic
        self.like, self.signature = like, runner.comparison.kernel.signature
        self.depthwise = ctypes.CDLL(str(library)).depthwise
        self.depthwise.argtypes = [ctypes.c_void_p] * 8

    def limits(self, kernel: str) -> Limits:
        return self.like.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        facts, inputs = facts_of(self.signature, case), case.inputs
        y = np.empty([facts[name] for name in ("batch", "out_h", "out_w", "channels")], np.int8)
        arrays = (
            np.array([facts[name] for name in FIELDS.split()], np.int32),
            inputs["x"].transpose(0, 2, 3, 1).copy(),
            inputs["weight"].transpose(1, 2, 3, 0).copy(),
            *map(inputs.get, ("bias", "multiplier", "shift")),
            y,
            np.empty(2 * facts["taps"], np.intp),
        )
        self.depthwise(*(None if each is None else each.ctypes.data for each in arrays))
        return {"y": y.transpose(0, 3, 1, 2).copy()}


def ratios(seeds: range) -> list[float]:
    """Return the ratio of speeds for each seed. The two targets alternate, unit by unit."""
    with tempfile.TemporaryDirectory() as name:
        config_file.start = folder = Path(shutil.copytree(EXAMPLE, name, dirs_exist_ok=True))
        source, library = folder / "depthwise.c", folder / "depthwise.so"
        source.write_text(source.read_text().replace("bias[k]", "bias[c + k]"))
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", source, "-o", library], check=True)
        settings = folder / "kfuzz.toml"
        settings.write_text(f"{settings.read_text()}feedback = false\n")
        subject = Subject("nn.conv2d", "depthwise")
        guarded = open_runner(subject)
        target = InProcess(library, guarded.comparison.target, guarded)
        direct = UnitRunner(
            subject, replace(guarded.comparison, target=target), guarded.search_space
        )
        config_file.start = None

        def seconds(runner: UnitRunner, unit: Unit) -> float:
            began = time.perf_counter()
            tally = runner.run(unit).tally
            assert (tally.cases, tally.failed) == (unit.cases, 0)
            return time.perf_counter() - began

        for index in range(UNITS):  # warm up the bins' regions, which both targets share
            seconds(direct, Unit(subject, 0, index))
        times = [
            [
                [seconds(each, Unit(subject, seed, index)) for each in (direct, guarded)]
                for index in range(UNITS)
            ]
            for seed in seeds
        ]
    return [float(ours / theirs) for ours, theirs in np.sum(times, axis=1)]
