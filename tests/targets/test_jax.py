"""The jax target, its scripts, and its stored bugs."""

import json
import subprocess
import sys
from functools import partial

import pytest
from helpers import ROOT, json_lines, need_module, tensor

from kfuzz.operators.registry import KERNELS
from kfuzz.project import catalogue
from kfuzz.targets.frameworks import jax_cpu
from kfuzz.targets.guard import Guarded

slow = pytest.mark.slow
UPSTREAM = ROOT / "reports" / "upstream"
STORED = sorted(UPSTREAM.glob("jax-*.json"))
LACKING = ("nn.quantize", "nn.dequantize")


def python(folder, source):
    command = [sys.executable, "-c", source]
    return subprocess.run(command, cwd=folder.path, capture_output=True, text=True)


def write_cases(folder, kernel, inputs):
    cases = ({"kernel": kernel, "params": {}, "inputs": each} for each in inputs)
    folder.write("cases.jsonl", "".join(f"{json.dumps(case)}\n" for case in cases))


def test_without_jax_the_target_names_its_extra(folder, monkeypatch):
    monkeypatch.setitem(sys.modules, "jax", None)
    done = folder.kfuzz("run", "nn.add", "--target", "JAX", status=2)
    assert "'.[jax]'" in done.stderr


def test_every_stored_bug_is_in_the_docs():
    page = (ROOT / "docs/reference/bugs.md").read_text()
    assert STORED
    assert [file.name for file in STORED if file.name not in page] == []


@slow
def test_a_target_of_the_users_cannot_be_called_jax(folder):
    folder.write("mine.py", "def add(a, b):\n    return a - b")
    folder.write("kfuzz.toml", '[targets.jax]\nkernels = ["nn.add"]\npython = "mine:add"')
    write_cases(folder, "nn.add", [dict.fromkeys("ab", tensor([3], "float32", [1]))])
    done = folder.kfuzz("eval", "cases.jsonl", "--target", "jax", status=2)
    assert "is the name of a built-in target" in done.stderr


@slow
def test_jax_is_not_imported_in_the_parent_but_may_have_run_there(folder):
    need_module("jax")
    source = """
import sys, kfuzz, numpy as np
case = kfuzz.Case("nn.add", {}, {"a": np.float32([5]), "b": np.float32([3])})
print(kfuzz.evaluate(case, "jax")["y"], "jax" in sys.modules)
import jax.numpy as jnp
(jnp.ones((99, 99)) @ jnp.ones((99, 99))).block_until_ready()
print(kfuzz.evaluate(case, "jax")["y"])
"""
    done = python(folder, source)
    assert done.stdout == "[8.] False\n[8.]\n", done.stderr


COUNTING = """
compiled = []
jax.monitoring.register_event_duration_secs_listener(
    lambda event, seconds, **_: compiled.append(event) if "backend_compile" in event else None
)
"""


@slow
def test_a_shape_is_compiled_once_until_too_many_are_kept(folder, monkeypatch):
    need_module("jax")
    program = jax_cpu.Jax._program
    monkeypatch.setattr(catalogue, "Guarded", partial(Guarded, start_method="fork"))
    monkeypatch.setattr(jax_cpu, "MAX_PROGRAMS", 2)
    monkeypatch.setattr(jax_cpu.Jax, "preamble", jax_cpu.PREAMBLE + COUNTING)
    monkeypatch.setattr(
        jax_cpu.Jax, "_program", lambda *given: [*program(*given), "y = np.int8([len(compiled)])"]
    )
    sizes = (2, 2, 3, 2, 4, 2)
    bfloat16 = [
        {"dtype": "bfloat16", "shape": [n], "hex": f"{i:04x}" * n} for i, n in enumerate(sizes)
    ]
    write_cases(folder, "nn.softmax", [{"x": each} for each in bfloat16])
    results = json_lines(folder.kfuzz("eval", "cases.jsonl", "--target", "jax").stdout)
    assert [int(each["outputs"]["y"]["hex"], 16) for each in results] == [1, 1, 2, 2, 3, 4]


@slow
def test_every_kernel_agrees_but_for_the_known_bugs(folder):
    need_module("jax")
    words = ("--cases", 20, "--seed", 1, "-j", 1, "--accepted", UPSTREAM, "--out", "run")
    folder.kfuzz("run", "nn.*", "--target", "jax", *words)
    kernels = [name for name in KERNELS if name.startswith("nn.") and name not in LACKING]
    summary = folder.summary("run")
    assert (summary["cases"], summary["refused"]) == (20 * len(kernels), 0)


@slow
@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_a_stored_script_fails_just_when_its_finding_does(folder, file):
    need_module("jax")
    script = json.loads(file.read_text())["script"]
    assert "kfuzz" not in script
    status = folder.kfuzz("replay", file, status=None).returncode
    done = python(folder, script)
    assert status == (1 if done.returncode else 0)
    assert "NameError" not in done.stderr
