"""The matrix kernels in C, with every extra: as a target, as a suite, and on a board."""

import shutil

import pytest
from export.support import HERE, build, run
from export.test_c import M55, QEMU, STARTERS
from helpers import need

pytestmark = pytest.mark.slow
KERNELS = ("nn.matmul", "nn.fully_connected", "nn.attention")
SCRATCH = "-DKFUZZ_SUITE_SCRATCH=400000"  # the adapter keeps all its sums there
CONFIG = """
[targets.unit]
kernels = ["nn.matmul", "nn.fully_connected", "nn.attention"]
sources = "matrix.c"
link = "-lm"
layout = "NHWC"
extras = ["int8", "int32", "per_tensor", "weight_zero_point", "mask", "causal_offset"]
supports = ["work < 20000", "dtype in (float32, float16, bfloat16, int8)"]
"""


@pytest.fixture
def project(folder):
    need("cc")
    shutil.copy(HERE / "matrix.c", folder.path)
    folder.write("kfuzz.toml", CONFIG)
    return folder


def test_a_correct_adapter_passes(project):
    project.kfuzz("run", "--seed", 1, "--cases", 300, "-j", 1, "--out", "run")
    assert project.summary("run")["cases"] == 900


@pytest.mark.parametrize("kernel", KERNELS)
def test_a_suite_passes_a_correct_adapter_and_returns_a_faulty_ones_findings(project, kernel):
    project.kfuzz("export", kernel, "--format=c", "--target=unit", "--cases=40", "--out=s")
    suite, adapter = project.path / "s", (HERE / "matrix.c", "-lm", SCRATCH)
    assert "40 passed, 0 failed" in run(build(suite, *adapter))
    project.write("log", run(build(suite, *adapter, "-DFAULTY", "-DKFUZZ_SUITE_DUMP"), status=1))
    project.kfuzz("check", "s", "log", "--out", "run", status=1)
    project.kfuzz("replay", "run")


def test_a_suite_runs_on_a_bare_cortex_m55(project):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    words = ("--format=c", "--target=unit", "--cases=20", "--where=work < 500", "--out=s")
    project.kfuzz("export", "nn.matmul", *words)
    link = ("-nostartfiles", "--specs=rdimon.specs", "-T", STARTERS / "cortex_m55.ld", "-lm")
    more = (*M55, HERE / "matrix.c", STARTERS / "cortex_m55.c", *link)
    program = build(project.path / "s", *more, compiler="arm-none-eabi-gcc")
    assert "20 passed, 0 failed" in run(*QEMU.split(), "-kernel", program)
