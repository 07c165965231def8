"""A user's operator that is built from the public toolkit, as in the manual."""

import inspect
import re
import subprocess
import sys
from importlib import import_module

import numpy as np
import pytest
from helpers import ROOT, need_module

from kfuzz import UsageError, strategies, toolkit

MANUAL = (ROOT / "docs/reference/toolkit.md").read_text()
(PLUGIN,) = re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)
TARGETS = """
import numpy as np

@np.errstate(all="ignore")
def right(x, v):
    return (x.astype(np.float32) * v).sum(axis=-1).astype(x.dtype)

def drops_the_partial_tile(x, v):
    end = len(v) // 16 * 16 or len(v)
    return right(x[:, :end], v[:end])

def ignores_the_stride(x, v):
    return right(x, np.lib.stride_tricks.as_strided(v, strides=(v.itemsize,)))
"""
CONFIG = """
plugins = ["matvec.py"]
[targets.mine]
kernels = ["my.matvec"]
python = "mine:{}"
views = ["strided", "padded_rows"]
"""
READER = """
def read(node):
    return "my.matvec", node.operands("x", "v"), {}

toolkit.add_parts("my.matvec", toolkit.Parts(onnx={"MatMul": read}))
"""
RUN = ("run", "my.matvec", "--target", "mine", "--seed", 1, "-j", 1, "--cases", 100, "--out", "o")


def write_project(folder, function, plugin=PLUGIN):
    folder.write("mine.py", TARGETS)
    folder.write("matvec.py", plugin)
    folder.write("kfuzz.toml", CONFIG.format(function))


def test_a_correct_kernel_passes_and_hits_bins_of_views_and_tiles(folder):
    write_project(folder, "right")
    folder.kfuzz(*RUN)
    (tally,) = folder.summary("o")["tallies"]
    assert (tally["cases"], tally["refused"]) == (100, 0)
    assert tally["hits"]["view == 'strided' and view_of == 'second'"] > 0
    assert tally["hits"]["columns > 16 and columns % 16 != 0"] > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "needs"),
    [("drops_the_partial_tile", "columns > 16"), ("ignores_the_stride", "view == 'strided'")],
)
def test_a_planted_bug_is_found(folder, function, needs):
    write_project(folder, function)
    folder.kfuzz(*RUN, status=1)
    (finding,) = folder.findings("o")
    assert needs in finding["trigger"]["needs"]


def test_a_parameter_named_view_offers_no_views(folder):
    plugin = PLUGIN.replace("**toolkit.view_knobs(several_inputs=True)", '"view": ("a", "strided")')
    write_project(folder, "right", plugin)
    assert "my.matvec has none" in folder.kfuzz(*RUN, status=2).stderr


@pytest.mark.slow
def test_a_reader_gives_the_operator_the_layers_of_a_model(folder):
    need_module("onnx")
    import onnx.parser

    text = """<ir_version: 8, opset_import: ["": 17]>
    g (float[3, 17] x, float[17] v) => (float[3] y) { y = MatMul(x, v) }"""
    onnx.save(onnx.parser.parse_model(text), folder.path / "m.onnx")
    write_project(folder, "drops_the_partial_tile", PLUGIN + READER)
    done = folder.kfuzz(*RUN, "--model", "m.onnx", status=1)
    assert "at their true sizes: 1 failed" in done.stdout


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: toolkit.add_parts("my.undeclared", toolkit.Parts()), "my.undeclared"),
        (lambda: toolkit.describe_events(["nan_inputs"]), "nan_inputs"),
        (lambda: strategies.tensor_values(np.random.default_rng(0), "f32", (1,), "ties"), "f32"),
    ],
)
def test_an_unknown_name_is_a_usage_error(call, message):
    with pytest.raises(UsageError, match=message):
        call()


@pytest.mark.parametrize("name", ["bounds", "strategies", "strategies.standard", "toolkit"])
def test_every_public_function_has_a_docstring(name):
    module = import_module(f"kfuzz.{name}")
    functions = filter(inspect.isfunction, (getattr(module, each) for each in module.__all__))
    assert [function.__name__ for function in functions if not function.__doc__] == []


def test_importing_kfuzz_does_not_load_numpy():
    code = "import sys, kfuzz; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
