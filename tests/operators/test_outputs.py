"""An operator with two outputs, an index input and an in-place input, on every kind of target."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from export.support import array, build, cases, localparams, run
from helpers import ROOT, need, need_module

import kfuzz

slow = pytest.mark.slow
RUN = ("run", "my.swap", "--seed", 1, "-j", 1, "--out", "out", "--cases", 30, "--target")
KERNELS = """
def right(rows, slots, cache):
    evicted = cache[slots]
    cache[slots] = rows
    return evicted, rows.sum(1, dtype="int32")

def by_name(rows, slots, cache):
    evicted, sums = right(rows, slots, cache)
    return {"sums": sums, "evicted": evicted}

def returns_the_cache_too(rows, slots, cache):
    return *right(rows, slots, cache), cache

def updates_a_copy(rows, slots, cache):
    copy = cache.copy()
    return by_name(rows, slots, copy) | {"cache": copy}

def returns_one(rows, slots, cache):
    return right(rows, slots, cache)[:1]

def clears_rows(rows, slots, cache):
    result = right(rows, slots, cache)
    rows[...] = 0
    return result

def on_torch(rows, slots, cache):
    import torch
    evicted = cache.index_select(0, slots)
    cache.index_copy_(0, slots.long(), rows)
    return evicted, rows.sum(1, dtype=torch.int32)

def on_jax(rows, slots, cache):
    return cache[slots], rows.sum(1, dtype="int32"), cache.at[slots].set(rows)
"""


@pytest.fixture
def project(folder):
    shutil.copytree(ROOT / "examples/cache", folder.path, dirs_exist_ok=True)
    folder.write("mine.py", KERNELS)
    source = (folder.path / "cache.c").read_text()
    folder.write("fixed.c", source.replace("if (slots[i] <", "if (slots[i] <="))
    tables = {"fixed": 'sources = "fixed.c"\nalign = { sums = 16, cache = 8 }'}
    tables |= {f"on_{n}": f'python = "mine:on_{n}"\narrays = "{n}"' for n in ("torch", "jax")}
    with (folder.path / "kfuzz.toml").open("a") as config:
        config.writelines(f'[targets.{n}]\nkernels = "my.swap"\n{t}\n' for n, t in tables.items())
    return folder


@pytest.mark.parametrize("function", ["right", "by_name", "returns_the_cache_too"])
def test_a_python_kernel_returns_a_tuple_or_a_dict(project, function):
    project.kfuzz(*RUN, f"mine:{function}")


@slow
@pytest.mark.parametrize(
    ("target", "module"), [("torch", "torch"), ("on_torch", "torch"), ("on_jax", "jax")]
)
def test_it_runs_on_frameworks(project, target, module):
    need_module(module)
    project.kfuzz(*RUN, target, "--cases", 10)


@slow
@pytest.mark.parametrize(
    ("function", "kind", "words"),
    [
        ("updates_a_copy", "mismatch", "of cache wrong"),
        ("returns_one", "missing-output", "sums"),
        ("clears_rows", "modified-input", "input rows"),
    ],
)
def test_each_wrong_way_to_give_the_outputs_is_a_finding(project, function, kind, words):
    project.kfuzz(*RUN, f"mine:{function}", status=1)
    (finding,) = project.findings("out")
    assert finding["kind"] == kind
    assert words in finding["message"]


@slow
def test_the_guides_c_bug_is_found_and_its_fix_passes(project):
    need("cc")
    printed = project.kfuzz(*RUN, "mine", status=1).stdout
    guide = (ROOT / "docs/guides/outputs-and-domains.md").read_text()
    quoted = guide.partition("```text\n")[2].partition("```")[0].splitlines()
    assert len(quoted) == 2 and all(line in printed for line in quoted)
    assert "cache" in (project.path / "out/report.html").read_text()
    project.kfuzz("replay", "out", status=1)
    project.kfuzz("replay", "out", "--target", "fixed")
    project.kfuzz(*RUN, "fixed")


@slow
def test_an_exported_c_suite_checks_the_input_that_is_updated(project):
    need("cc")
    project.kfuzz("export", "my.swap", "--format=c", "--target=fixed", "--cases=8", "--out=s")
    assert "8 passed" in run(build(project.path / "s", project.path / "fixed.c"))
    dumping = build(project.path / "s", project.path / "cache.c", "-DKFUZZ_SUITE_DUMP")
    project.write("board.log", run(dumping, status=1))
    project.kfuzz("check", "s", "board.log", "--out", "out", status=1)
    assert {finding["mismatch"]["output"] for finding in project.findings("out")} == {"cache"}


@slow
def test_the_other_formats_hold_an_input_both_before_and_after(project):
    same = ("--seed=1", "--target=reference")
    for kind in ("jsonl", "npz", "hex"):
        project.kfuzz("export", "my.swap", f"--format={kind}", "--cases=8", *same, f"--out={kind}")
    archive = np.load(project.path / "npz/cases.npz")
    for case in cases(project.path / "jsonl"):
        rows, slots, cache = (array(case["inputs"][name]) for name in ("rows", "slots", "cache"))
        after = cache.copy()
        after[slots] = rows
        assert np.array_equal(array(case["expected"]["cache"]), after)
        assert np.array_equal(array(case["expected"]["evicted"]), cache[slots])
        assert np.array_equal(archive[f"{case['name']}/cache"], cache)
        assert np.array_equal(archive[f"{case['name']}/cache.expected"], after)
    assert (project.path / "hex/case_000/cache.expected.hex").exists()
    assert [n for n in localparams(project.path / "hex") if "P_WORDS_CACHE" in n] == [
        "P_WORDS_CACHE"
    ]


DECAY = """
import kfuzz

def decay(step, weight):
    weight -= step[0] * (weight > 0)

kfuzz.add_kernel(
    "my.decay", decay, outputs={}, mutates="weight",
    inputs={"step": ("int8", (1,)), "weight": ("int8", ("o", "i", "h", 2))},
    knobs={"o": range(2, 5), "i": range(2, 5), "h": range(2, 5)},
)
"""
DECAY_IN_C = """
#include "kfuzz.h"
kfuzz_status kfuzz_run(kfuzz_call *call) {
  int8_t step = *(const int8_t *)kfuzz_input(call, "step");
  int8_t *weight = (int8_t *)kfuzz_output(call, "weight");
  for (size_t i = 0; i < kfuzz_shape_of(call, "weight")->bytes; i++)
    if (weight[i] > 0) weight[i] = (int8_t)(weight[i] - step);
  return KFUZZ_OK;
}
"""


@slow
def test_an_updated_weight_keeps_its_own_layout(folder):
    need("cc")
    folder.write("decay.py", DECAY)
    folder.write("decay.c", DECAY_IN_C)
    table = 'kernels = "my.decay"\nsources = "decay.c"\nlayout = "NHWC"\nweights = "HWIO"'
    folder.write("kfuzz.toml", f'plugins = "decay.py"\n[targets.t]\n{table}')
    for target in ("t", "decay:decay"):
        folder.kfuzz("run", "my.decay", "--target", target, "--cases", 10, "--seed", 1, "-j", 1)
    for kind in ("c", "hex"):
        folder.kfuzz(
            "export", "my.decay", f"--format={kind}", "--target=t", "--cases=3", f"--out={kind}"
        )
    assert "3 passed" in run(build(folder.path / "c", folder.path / "decay.c"))
    (folder.path / "back").mkdir()
    for file in (folder.path / "hex").glob("*/weight.expected.hex"):
        shutil.copy(file, folder.path / "back" / f"{file.parent.name}.weight.hex")
    folder.kfuzz("check", "hex", "back")


def test_a_reference_that_breaks_its_declaration_is_no_finding(project):
    plugin = (project.path / "cache.py").read_text()
    project.write("cache.py", plugin.replace("dtype=np.int32", "dtype=np.int64"))
    message = project.kfuzz(*RUN, "mine:right", status=2).stderr
    assert "the output sums of my.swap is declared as int32[" in message


def test_the_listing_shows_outputs_and_domains(project):
    listing = " ".join(project.kfuzz("list", "my.swap").stdout.split())
    assert "distinct indices from 0, below capacity" in listing
    assert "sums [count] of int32 cache the input, updated in place" in listing


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"mutates": ["z"]}, "mutates: unknown input 'z'"),
        ({"mutates": ["x", "x"]}, "listed twice"),
        ({"mutates": ["x"], "inputs": {"x": ("int4", ("n",))}}, "under 8 bits"),
        ({"outputs": {}}, "outputs: is empty"),
        ({"mutates": ["x"]}, "needs outputs too"),
        ({"mutates": True}, "mutates: unknown input"),
        ({"outputs": ["y"]}, "outputs: must be a dict"),
        ({"outputs": {"y": ("int4", ("n",))}}, "under 8 bits"),
        ({"outputs": {"y": kfuzz.Indices("n", below=3)}}, "only an input has a value domain"),
        ({"exact_recipe": "tiny"}, "exact_recipe: unknown recipe"),
        ({"outputs": {"x": ("int8", ("n",))}}, "list it in mutates"),
        ({"outputs": {"y": ("int8", ("m",))}}, "unknown size 'm'"),
        ({"outputs": {"y": "int8"}}, "name and a shape"),
    ],
)
def test_a_mistake_in_the_outputs_is_named(change, words):
    good = {"inputs": {"x": ("int8", ("n",))}, "knobs": {"n": range(1, 5)}}
    with pytest.raises(kfuzz.UsageError, match=words):
        kfuzz.add_kernel("my.wrong", lambda x: x, **good | change)


def declare(folder, reference, more, kernels=""):
    """Write a project whose operator my.op has the int8 input x."""
    lines = [
        "import numpy as np\nimport kfuzz\nX = 'int8', ('n',)",
        f"reference = {reference}",
        f"options = dict(inputs={{'x': X}}, knobs={{'n': range(1, 9)}}) | dict({more})",
        "kfuzz.add_kernel('my.op', reference, **options)",
    ]
    folder.write("op.py", "\n".join([*lines, kernels]))
    folder.write("kfuzz.toml", 'plugins = "op.py"')


OP = ("run", "my.op", "--seed", 1, "-j", 1, "--cases", 20, "--target")
TWO = "outputs={'a': X, 'b': X}"


@pytest.mark.parametrize(
    ("reference", "more", "words"),
    [
        ("lambda x: ~x", "outputs={}, mutates='x'", "returns new contents for x"),
        ("lambda x: {'x': ~x}", "outputs={}, mutates='x'", "returns new contents for x"),
        ("lambda x: (x, ~x)", "outputs={'a': X}, mutates='x'", "returns new contents for x"),
        ("lambda x: (x, x)", "", "returns a tuple. Declare its outputs"),
        ("lambda x: (x, x, x)", TWO, "gives item 3, but the declared outputs are only a, b"),
        ("lambda x: (x, x)", f"{TWO}, error=lambda x: 1", "must give a dict by output name"),
        ("lambda x: (x, x)", f"{TWO}, error=lambda x: (1,)", "one item for each of a, b"),
    ],
)
def test_a_reference_that_would_leave_an_output_unchecked_is_an_error(
    folder, reference, more, words
):
    declare(folder, reference, more)
    assert words in folder.kfuzz(*OP, "op:reference", status=2).stderr


@slow
def test_accepting_errors_in_one_output_excuses_no_other(folder):
    kernels = "def first(x): return ~x, x\ndef both(x): return ~x, ~x\n"
    declare(
        folder, "lambda x: (x, x)", TWO, f"{kernels}kfuzz.add_target('t', first, kernels='my.op')"
    )
    folder.kfuzz(*OP, "t", "--out", "one", status=1)
    (file,) = (folder.path / "one/findings").glob("*.json")
    assert (
        "only in a" in folder.kfuzz("accept", file, "--reason", "ties", "--where", "n >= 1").stdout
    )
    folder.kfuzz(*OP, "t")
    plugin = (folder.path / "op.py").read_text()
    folder.write("op.py", plugin.replace("'t', first", "'t', both"))
    assert "of a wrong (and some of b)" in folder.kfuzz(*OP, "t", "--out", "two", status=1).stdout
    (new,) = (finding for finding in folder.findings("two") if not finding["known"])
    assert new["wrong_outputs"] == ["a", "b"] and new["id"] != file.stem


@slow
def test_a_findings_script_fails_whatever_the_outputs_are_called(folder):
    need_module("torch")
    binding = "frameworks={'torch': kfuzz.Binding(lambda case: ['a, expected = x, ~x'])}"
    declare(folder, "lambda x: (x, x)", f"outputs={{'a': X, 'expected': X}}, {binding}")
    folder.kfuzz(*OP, "torch", "--out", "out", status=1)
    (script,) = (folder.path / "out/findings").glob("*.py")
    ran = subprocess.run([sys.executable, script], capture_output=True, text=True, check=False)
    assert "AssertionError" in ran.stderr and "allclose(expected.astype" in ran.stderr


def test_a_hex_suite_tells_an_input_named_y_from_the_output(folder):
    declare(folder, "lambda y: np.int32([y.sum()])", "inputs={'y': X}")
    folder.kfuzz("export", "my.op", "--format=hex", "--target=reference", "--cases=2", "--out=s")
    params = (folder.path / "s/case_000/params.hex").read_text()
    assert "bits_y = 8\n" in params and "bits_y_expected = 32\n" in params


@slow
def test_a_layer_keeps_its_format_whatever_the_knob_is_called(folder):
    inputs = "inputs={'at': kfuzz.Indices('n', below='n'), 'x': ('t', ('n',))}"
    knobs = "knobs={'n': range(1, 99), 't': ('float32', 'int8', 'int16', 'float16')}"
    declare(folder, "lambda at, x: x[at]", f"{inputs}, {knobs}")
    shapes = {"at": {"dtype": "int32", "shape": [77]}, "x": {"dtype": "int16", "shape": [77]}}
    folder.write("layers.jsonl", json.dumps({"kernel": "my.op", "inputs": shapes}))
    folder.kfuzz(*OP, "op:reference", "--from", "layers.jsonl", "--cases", 1, "--out", "out")
    (tally,) = json.loads((folder.path / "out/run.json").read_text())["tallies"]
    assert tally["by_dtype"]["int16"]["passed"] == 1


ADDER = """
module adder (input clk, input [7:0] step, old, output reg [7:0] flipped, sum);
  always @(posedge clk) {flipped, sum} <= {~step, step + old};
endmodule
"""
ADDER_TESTBENCH = """
async def run(design, x, total):
    flipped, sums = [], []
    for step, old in zip(x.tolist(), total.tolist()):
        design["step"], design["old"] = step, old
        await design.tick()
        await design.tick()
        flipped.append(design["flipped"])
        sums.append(design["sum"])
    return {}
"""
ADDER_TARGET = """
plugins = "op.py"
[targets.t]
kernels = "my.op"
rtl = { simulator = "cocotb", sources = ["adder.sv"], top = "adder", reset = false }
"""


@slow
@pytest.mark.parametrize(
    ("result", "problem"),
    [
        ("flipped, sums", None),
        ("dict(total=sums, a=flipped)", None),
        ("flipped, total", "of total wrong"),
        ("(flipped,)", "but not total"),
    ],
)
def test_a_testbench_returns_its_outputs_and_then_the_updated_inputs(folder, result, problem):
    need_module("cocotb")
    need("iverilog")
    more = "inputs={'x': X, 'total': X}, outputs={'a': X}, mutates='total'"
    declare(folder, "lambda x, total: (~x, np.add(total, x, out=total))", more)
    folder.write("adder.sv", ADDER)
    folder.write("testbench.py", ADDER_TESTBENCH.format(result))
    folder.write("kfuzz.toml", ADDER_TARGET)
    assert (problem or "No new finding") in folder.kfuzz(*OP, "t", status=int(bool(problem))).stdout
