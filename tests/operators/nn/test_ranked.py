"""Element-wise, reducing, normalising and layout kernels, as a user's library meets them."""

import importlib
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from kfuzz.operators.built_in import MODULE_OF
from kfuzz.operators.registry import KERNELS

FAULTS = [
    ("softmax", "softmax", "False"),
    ("layer_norm", "layer_norm", "has_epsilon=False"),
    ("layer_norm", "layer_norm", "lost_degrees=1"),
    ("reduce_max", "reduce_max", "start=0"),
    ("reduce_sum", "reduce_sum", "most_terms=1024"),
    ("argmax", "argmax", "takes_last=True"),
    ("cumsum", "cumsum", "restarts_every=1024"),
    ("sub", "sub", "swaps_for_scalar=True"),
    ("activation", "gelu_tanh", "cubic=0.0447"),
    ("transpose", "transpose", "inverts=True"),
]


def run(folder, kernel, function, cases, status):
    shutil.copy(Path(__file__).with_name("ranked_kernels.py"), folder.path)
    folder.write("mine.py", f"from ranked_kernels import *\nrun = {function}\n")
    where = ("--where", "function == gelu_tanh") if kernel == "activation" else ()
    words = "--seed", 1, "-j", 1, "--cases", cases, "--out", "o", "--fail-fast"
    return folder.kfuzz(
        "run", f"nn.{kernel}", "--target", "mine:run", *where, *words, status=status
    )


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "function"), sorted({each[:2] for each in FAULTS}))
def test_a_correct_kernel_passes(folder, kernel, function):
    done = run(folder, kernel, f"{function}()", 300, status=0)
    assert ("Worst error of a function:" in done.stdout) == (kernel == "activation")


@pytest.mark.slow
@pytest.mark.parametrize(("kernel", "function", "fault"), FAULTS)
def test_a_usual_fault_is_found_and_shrunk(folder, kernel, function, fault):
    run(folder, kernel, f"{function}({fault})", 1000, status=1)
    (finding,) = folder.findings("o")
    assert finding["kind"] == "mismatch"
    assert max(max(each["shape"], default=1) for each in finding["case"]["inputs"].values()) <= (
        1025 if "1024" in fault else 3
    )


LIBRARY = """
import numpy as np
import kfuzz

def run(a, b, **params):
    if a.dtype == np.float16:
        raise kfuzz.Refusal("no halves")
    return np.asarray(np.maximum(a, b))
"""


@pytest.mark.slow
def test_the_report_of_a_library_opens_with_its_kernels_by_format(folder):
    kernels = [f"nn.{name}" for name in ("add", "sub", "mul", "minimum", "maximum")]
    folder.write("mine.py", LIBRARY)
    folder.write(
        "kfuzz.toml",
        f'[targets.t]\nkernels = {json.dumps(kernels)}\npython = "mine.py:run"\n'
        'supports = ["dtype in (float32, float16, int32)", "data == uniform", "outputs < 9"]',
    )
    done = folder.kfuzz("run", "--seed", 1, "-j", 1, "--cases", 30, "--out", "o", status=None)
    lines = [line for line in done.stdout.splitlines() if line.startswith(("kernel", "nn."))]
    head, *rows = (re.split(r"  +", line) for line in lines)
    table = {row[0]: dict(zip(head, row, strict=False)) for row in rows}
    own = [table["nn.maximum"][each] for each in ("float32", "float16", "bfloat16", "int32")]
    assert own == ["passed", "refused", "not tested", "passed"]
    assert re.fullmatch(r"\d+ failed", table["nn.add"]["float32"])
    assert table["nn.add"]["float16"] == "refused"
    assert "Kernels by format" in (folder.path / "o" / "report.html").read_text()


@pytest.mark.slow
def test_a_run_declares_only_the_kernels_that_it_needs():
    code = (
        "import kfuzz.strategies, sys; kfuzz.strategies.nn_cases('nn.softmax'); print(*sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert "kfuzz.operators.nn.norm.softmax" in done.stdout.split()
    assert "kfuzz.operators.nn.conv.convolution" not in done.stdout.split()


@pytest.mark.parametrize(("name", "module"), MODULE_OF.items())
def test_each_listed_kernel_is_declared(name, module):
    importlib.import_module(module)
    assert KERNELS.declared[name].name == name
