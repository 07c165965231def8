"""nn.matmul, and the example that declares the same operator as a user's plugin."""

import json
import subprocess
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, need
from hypothesis import given, settings

import kfuzz
from kfuzz.strategies import cases

DECLARATION = ROOT / "examples/matmul.py"
CONFIG = """
plugins = ["copied.py"]
[targets.right]
kernels = ["nn.matmul", "my.matmul"]
sources = "adapter.c"
supports = "dtype == float32"
layout = "NHWC"
[targets.faulty]
kernels = ["nn.matmul", "my.matmul"]
sources = "adapter.c"
supports = "dtype == float32"
defines = "FAULTY"
"""
IN_PYTHON = """
import numpy as np

def operands(a, b, transpose_a, transpose_b):
    return (a.swapaxes(-1, -2) if transpose_a else a), (b.swapaxes(-1, -2) if transpose_b else b)

@np.errstate(all="ignore")
def backward_in_its_own_type(**given):
    a, b = operands(**given)
    return sum(a[..., t, None] * b[..., t, None, :] for t in reversed(range(a.shape[-1])))

@np.errstate(all="ignore")
def drops_a_tail(**given):
    a, b = operands(**given)
    kept = a.shape[-1] if a.shape[-1] < 8 else a.shape[-1] // 8 * 8
    return (a[..., :kept].astype("f4") @ b[..., :kept, :].astype("f4")).astype(a.dtype)
"""
RUN = ("--seed", 1, "-j", 1, "--cases", 200)


@pytest.fixture
def project(folder):
    need("cc")
    folder.write("copied.py", DECLARATION.read_text())
    folder.write("adapter.c", Path(__file__).with_name("matmul_adapter.c").read_text())
    folder.write("kfuzz.toml", CONFIG)
    return folder


@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(cases("nn.matmul", where="work < 200 and data == small"))
def test_the_reference_is_the_exact_sum(case):
    a, b = (np.vectorize(lambda v: Fraction(float(v)), "O")(case.inputs[n]) for n in "ab")
    left = "...ki" if case.params["transpose_a"] else "...ik"
    right = "...jk" if case.params["transpose_b"] else "...kj"
    exact = np.einsum(f"{left},{right}->...ij", a, b).astype(float)
    y = kfuzz.evaluate(case)["y"]
    assert y.dtype == case.inputs["a"].dtype
    assert y.astype(float).tolist() == exact.astype(y.dtype).astype(float).tolist()


@pytest.mark.slow
def test_any_order_passes_and_a_narrow_sum_must_be_declared(folder):
    folder.write("mine.py", IN_PYTHON)
    target = '[targets.t]\nkernels = "nn.matmul"\npython = "mine:backward_in_its_own_type"\n'
    folder.write("kfuzz.toml", target + 'accumulator = "any"')
    folder.kfuzz("run", *RUN)
    folder.write("kfuzz.toml", target)
    folder.kfuzz("run", *RUN, "--fail-fast", "--where", "dtype == bfloat16", status=1)


@pytest.mark.slow
def test_a_dropped_tail_shrinks_to_one_term_past_the_tile(folder):
    folder.write("mine.py", IN_PYTHON)
    folder.kfuzz("run", "nn.matmul", "--target", "mine:drops_a_tail", *RUN, "--out", "o", status=1)
    (finding,) = folder.findings("o")
    assert [each["shape"] for each in finding["case"]["inputs"].values()] == [[1, 9], [9, 1]]
    assert set(finding["trigger"]["needs"]) == {"k > 8", "k % 8 != 0"}


@pytest.mark.slow
def test_the_copy_fuzzes_shrinks_and_covers_as_the_built_in_one_does(project):
    project.kfuzz("run", "--target", "right", *RUN, "--out", "right")
    for tally in project.summary("right")["tallies"]:
        assert len(tally["hits"]) > 0.8 * len(tally["bins"]) > 80

    project.kfuzz("run", "--target", "faulty", *RUN, "--out", "faulty", status=1)
    findings = project.findings("faulty")
    assert {each["case"]["kernel"] for each in findings} == {"my.matmul", "nn.matmul"}
    for finding in findings:
        shapes = [each["shape"] for each in finding["case"]["inputs"].values()]
        assert shapes == [[1, 1], [2, 1, 1]]
    project.kfuzz("replay", "faulty", "--target", "right")


@pytest.mark.parametrize("format", ["jsonl", "npz", "hex"])
def test_the_copy_exports(project, format):
    options = ("--target", "right", "--cases", 8, "--format", format, "--out", "suite")
    assert "Wrote 8 cases of my.matmul" in project.kfuzz("export", "my.matmul", *options).stdout
    if format == "jsonl":
        expected = [json.loads(line) for line in (project.path / "suite").read_text().splitlines()]
        got = project.kfuzz("eval", "suite", "--target", "reference").stdout.splitlines()
        assert len(got) == len(expected) == 8


@pytest.mark.slow
def test_a_c_suite_of_the_copy_tells_right_from_faulty(project):
    options = ("--target", "right", "--cases", 30, "--format", "c", "--out", "s")
    project.kfuzz("export", "my.matmul", *options)
    for flag, passes in (("", True), ("-DFAULTY", False)):
        subprocess.run(f"cc {flag} -Is s/*.c adapter.c", shell=True, cwd=project.path, check=True)
        done = subprocess.run("./a.out", cwd=project.path, capture_output=True)
        assert (done.returncode == 0) == passes
