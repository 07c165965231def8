"""The C suite, compiled and run."""

import re
import shutil

import numpy as np
import pytest
from conftest import Folder
from export.support import HERE, STRICT, array, build, cases, manifest, run
from helpers import ROOT, need

from kfuzz.core.oracle import Expected, compare

CONFIG = """
[targets.pool]
kernels = "cv18xx.max_pool"
sources = "pool.c"
supports = ["dtype == int8", "channels > 1"]
layout = "NHWC"
align = { x = 4 }
"""
STARTERS = ROOT / "kfuzz" / "cli" / "starters"
M55 = ("-mcpu=cortex-m55", "-mfloat-abi=hard", "-O2")
QEMU = "qemu-system-arm -M mps3-an547 -display none -serial none -monitor none -semihosting"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need("cc")
    folder = Folder(tmp_path_factory.mktemp("c"))
    shutil.copy(HERE / "pool.c", folder.path)
    folder.write("kfuzz.toml", CONFIG)
    folder.kfuzz(
        "export", "cv18xx.max_pool", "--format=c", "--target=pool", "--cases=12", "--out=s"
    )
    build(folder.path / "s", HERE / "pool.c").rename(folder.path / "runner")
    return folder


@pytest.mark.parametrize(
    ("fault", "status", "pattern"),
    [
        ("", 0, r"12 passed, 0 failed, 0 skipped"),
        ("one-element", 1, r"case_000: FAILED\n  y\[0, 1, 0, 0\]: expected -?\d+, got -?\d+\n"),
        ("skips-last", 1, r"as if never written(.|\n)*\n0 passed"),
        ("overruns", 1, r"FAILED: wrote past the end of y"),
        ("overruns-scratch", 1, r"FAILED: wrote past the end of scratch"),
        ("modifies", 1, r"FAILED: wrote to its input x"),
        ("wants-alignment", 1, r"\n0 passed, 12 failed"),
        ("greedy", 1, r"no room for 1048576 bytes of scratch; raise KFUZZ_SUITE_SCRATCH"),
        ("declines-some", 0, r'skipped: not "this"(.|\n)* 0 failed, [1-9] skipped'),
        ("declines", 2, r"no case was checked"),
    ],
)
def test_the_runner_passes_a_correct_kernel_and_names_each_fault(project, fault, status, pattern):
    assert re.search(pattern, run(project.path / "runner", env={"FAULT": fault}, status=status))


def test_the_stated_ram_is_enough_and_not_much_more(project):
    printed = run(project.path / "runner", env={"FAULT": ""})
    used = int(re.search(r"held at most (\d+)", printed)[1])
    scratch = max(line["inputs"]["x"]["shape"][1] for line in cases(project.path / "s")) + 320
    assert used - scratch <= manifest(project.path / "s")["peak_ram"] <= used + 1000


@pytest.mark.slow
def test_dumped_outputs_become_a_finding_that_replays_on_the_same_adapter(project):
    program = build(project.path / "s", HERE / "pool.c", "-DKFUZZ_SUITE_DUMP")
    project.write("good.log", run(program, env={"FAULT": "declines-some"}))
    project.kfuzz("check", "s", "good.log", "--out", "good")
    assert 0 < project.summary("good")["refused"] == 12 - project.summary("good")["cases"]
    project.write("bad.log", run(program, env={"FAULT": "one-element"}, status=1))
    project.kfuzz("check", "s", "bad.log", "--out", "bad", status=1)
    (finding,) = project.findings("bad")
    assert (finding["hits"], finding["mismatch"]["points"][0]["index"]) == (12, [0, 1, 0, 0])
    for fault, status in (("one-element", 1), ("", 0)):
        project.write("kfuzz.toml", f"{CONFIG}defines = ['FAULT=\"{fault}\"']\nsanitize = false")
        project.kfuzz("replay", "bad", status=status)


def test_raw_outputs_are_in_the_suites_layout(project):
    (project.path / "raw").mkdir()
    for line in cases(project.path / "s"):
        nhwc = array(line["expected"]["y"]).transpose(0, 2, 3, 1)
        (project.path / "raw" / f"{line['name']}.y.bin").write_bytes(nhwc.tobytes())
    project.kfuzz("check", "s", "raw", "--out", "run")


@pytest.mark.slow
@pytest.mark.parametrize("compiler", [("cc", "-O2", "-fno-pic"), ("arm-none-eabi-gcc", *M55)])
def test_a_freestanding_suite_needs_no_library(project, tmp_path, compiler):
    need(compiler[0], "nm")
    sources = sorted((project.path / "s").glob("*.c"))
    flags = ("-ffreestanding", "-fno-stack-protector", "-nostdlib", "-r")
    run(*compiler, *STRICT, *flags, *sources, "-o", tmp_path / "suite.o")
    # Any compiler may call these two, and GCC requires them of a freestanding system.
    needed = set(re.findall(r"U (\w+)", run("nm", tmp_path / "suite.o"))) - {"memcpy", "memset"}
    assert needed == {"kfuzz_run"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "status", "text"), [("", 0, "12 passed"), ("one-element", 1, "y[0, 1, 0, 0]: exp")]
)
def test_the_suite_runs_on_a_bare_cortex_m55(project, fault, status, text):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    link = ("-nostartfiles", "--specs=rdimon.specs", "-T", STARTERS / "cortex_m55.ld")
    more = (*M55, f'-DFAULT="{fault}"', HERE / "pool.c", STARTERS / "cortex_m55.c", *link)
    program = build(project.path / "s", *more, compiler="arm-none-eabi-gcc")
    assert text in run(*QEMU.split(), "-kernel", program, status=status)


@pytest.mark.slow
def test_the_runner_judges_bounds_as_kfuzz_does(folder):
    need("cc")
    words = ("--cases", 40, "--where", "work < 40 and kernel_h == 1", "--out", "s")
    folder.kfuzz("export", "zynq.dwconv", "--format", "c", *words)
    program = build(folder.path / "s", HERE / "mirror.c")
    lines, verdicts = cases(folder.path / "s"), set()
    assert any(np.isinf(array(b["low"])).any() for c in lines for b in c.get("bounds", {}).values())
    for alter in (
        lambda low, high: low,
        lambda low, high: high,
        lambda low, high: np.nextafter(low, -np.inf),
        lambda low, high: np.nextafter(high, np.inf),
        lambda low, high: np.where(np.isinf(low) | np.isinf(high), np.nan, high),
        lambda low, high: np.where(low == 0, -low, low),
    ):
        stream, wanted = b"", []
        for line in lines:
            value = array(line["expected"]["y"])
            ends = [array(end) for end in line.get("bounds", {}).get("y", {}).values()]
            with np.errstate(all="ignore"):
                got = alter(*ends or (value, value)).astype(value.dtype)
            passes = compare({"y": Expected(value, *ends)}, {"y": got}) is None
            stream += got.tobytes() * (1 + passes)  # a case that passes is run again
            wanted.append("passed" if passes else "FAILED")
        printed = run(program, input=stream, status=int("FAILED" in wanted))
        assert re.findall(r"^(passed|FAILED)$", printed, re.MULTILINE) == wanted
        verdicts |= set(wanted)
    assert len(verdicts) == 2
