"""What `add_kernel` makes of lists, of a user's strategy, and of mistakes."""

import json
from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import need, tensor

import kfuzz
from kfuzz import AxisOf, Binding, Bins, Expectation, Expected, Limits, ListOf, Rule, Values
from kfuzz.core.results import Subject
from kfuzz.engine.search.cases import search
from kfuzz.operators.registry import KERNELS
from kfuzz.project.worker import open_runner

LISTS = """
import numpy as np
from hypothesis import strategies as st
from kfuzz import *
from kfuzz.strategies import strides

X = {"x": ("int32", ("*shape",))}
SHAPE = {"shape": ListOf(range(1, 9), length=range(1, 5))}

def total(x, axes):
    return x.sum(tuple(axes), dtype="i4")

add_kernel("my.sum", total, inputs=X, knobs={**SHAPE, "axes": AxesOf("shape")})
add_kernel(
    "my.flip", lambda x, axis: np.flip(x, axis),
    inputs=X, knobs={**SHAPE, "axis": AxisOf("shape")},
)
add_kernel(
    "my.transpose", lambda x, perm: x.transpose(perm),
    inputs=X, knobs={**SHAPE, "perm": PermutationOf("shape")},
)
add_kernel(
    "my.skip", lambda x, step: x[::step], inputs={"x": ("int8", ("n",))},
    knobs={"n": range(1, 40), "step": range(1, 100)},
    strategy=st.fixed_dictionaries({"step": strides(min_value=50, max_value=60)}),
    bins=Bins(groups={"n": ["n > 8"]}),
)

add_kernel(
    "my.pad", lambda x, before: np.pad(x, [(n, 0) for n in before]),
    inputs=X, knobs={**SHAPE, "before": ListOf(range(4), length="shape")},
)

def pads_two_at_most(x, before):
    return np.pad(x, [(min(n, 2), n - min(n, 2)) for n in before])

def first_two_axes(x, axes):
    return total(x, axes[:2]).max(tuple(a - 2 for a in axes[2:]))

def inverse(x, perm):
    return x.transpose(np.argsort(perm))

def never_the_first(x, axis):
    return np.flip(x, axis) if axis == 0 else x

def noting(x, step):
    print(step, file=open("steps", "a"))
    return x[::step]
"""
TRANSPOSE_IN_C = """
#include "kfuzz.h"
kfuzz_status kfuzz_run(kfuzz_call *call) {
  const kfuzz_shape *in = kfuzz_shape_of(call, "x"), *out = kfuzz_shape_of(call, "y");
  const int32_t *x = kfuzz_input(call, "x");
  int32_t *y = kfuzz_output(call, "y"), steps[8], step = 1;
  for (int a = in->rank - 1; a >= 0; a--) steps[a] = step, step *= in->dims[a];
  for (int i = 0; i < step; i++) {
    int rest = i, place = 0;
    for (int a = in->rank - 1; a >= 0; rest /= out->dims[a--])
      place += rest % out->dims[a] * steps[kfuzz_item(call, "perm", a)];
    y[i] = x[place];
  }
  return KFUZZ_OK;
}
"""
RUN = ("--seed", 1, "-j", 1, "--cases", 200, "--out", "out")


@pytest.fixture
def project(folder):
    folder.write("ops.py", LISTS)
    folder.write("kfuzz.toml", 'plugins = "ops"')
    return folder


def least_cases(project):
    cases = [each["case"] for each in project.findings("out")]
    return sorted(((c["inputs"]["x"]["shape"], c["params"]) for c in cases), key=str)


@pytest.mark.slow
def test_a_fault_in_a_list_of_axes_shrinks_to_the_least_rank(project):
    project.kfuzz("run", "my.sum", "--target", "ops:first_two_axes", *RUN, status=1)
    # The bug needs `shape[axes[2]] > 1` or the like, which no one conjunction says.
    smallest = min(least_cases(project), key=lambda case: len(case[0]))
    assert smallest == ([1, 1, 2], {"axes": [0, 1, 2]})
    project.kfuzz("replay", "out", "--target", "ops:total")


@pytest.mark.slow
def test_a_fault_in_a_permutation_shrinks_to_a_cycle_of_three(project):
    project.kfuzz("run", "my.transpose", "--target", "ops:inverse", *RUN, status=1)
    shape, params = min(least_cases(project), key=lambda case: len(case[0]))
    assert sorted(shape) == [1, 1, 2]
    assert params["perm"] in ([1, 2, 0], [2, 0, 1])


@pytest.mark.slow
def test_a_fault_at_any_place_of_a_list_is_one_finding(project):
    project.kfuzz("run", "my.pad", "--target", "ops:pads_two_at_most", *RUN, status=1)
    assert least_cases(project) == [([1], {"before": [3]})]


@pytest.mark.slow
def test_an_axis_number_follows_its_axis_as_the_rank_falls(project):
    project.kfuzz("run", "my.flip", "--target", "ops:never_the_first", *RUN, status=1)
    assert {str(each) for each in least_cases(project)} == {"([1, 2], {'axis': 1})"}


@pytest.mark.slow
def test_c_reads_a_list(project):
    need("cc")
    project.write("adapter.c", TRANSPOSE_IN_C)
    project.write("kfuzz.toml", 'plugins = "ops"\n[targets.c]\nkernels = "my.t*"\nsources = "*.c"')
    project.kfuzz("run", *RUN)
    assert project.summary("out")["cases"] == 200


@pytest.mark.parametrize("format", ["jsonl", "npz", "c", "hex"])
def test_an_output_of_no_axes_exports(project, format):
    options = ("--where", "len(axes) == len(shape)", "--cases", 4, "--out", "suite")
    project.kfuzz("export", "my.sum", "--format", format, *options)


@pytest.mark.parametrize(
    ("axes", "words"),
    [
        ([1, 0], "axes-rising"),
        ([2], "axes-in-range"),
        ([], "list of 1 to 4"),
        (1, "must be a list"),
    ],
)
def test_a_case_file_holds_a_list_as_a_list(project, axes, words):
    def evaluated(axes, status):
        case = {"params": {"axes": axes}, "inputs": {"x": tensor([1, 2], "int32", [1, 2])}}
        project.write("case.json", json.dumps({"kernel": "my.sum", **case}))
        return project.kfuzz("eval", "case.json", "--target", "reference", status=status)

    assert json.loads(evaluated([1], 0).stdout)["outputs"]["y"] == tensor([3], "int32", [1])
    assert words in evaluated(axes, 2).stderr


def test_a_users_strategy_draws_its_knobs(project):
    project.kfuzz("run", "my.skip", "--target", "ops:noting", *RUN)
    steps = set(map(int, (project.path / "steps").read_text().split()))
    assert len(steps) > 5
    assert steps <= set(range(50, 61))


GOOD = {"inputs": {"x": ("int8", ("n",))}, "knobs": {"n": range(1, 5)}, "reference": lambda x: x}


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"oracle": abs}, "either a reference"),
        ({"reference": None}, "either a reference"),
        ({"strategy": {"n": range(1, 5)}}, "values as knobs="),
        ({"strategy": lambda: None}, "Call it"),
        ({"knobs": {"n": range(1, 5), "kernel": range(3)}}, "is reserved"),
        ({"rules": [Rule("r", "n <= 'a'")]}, "is a word"),
        ({"strategy": 3}, "must be a Hypothesis strategy"),
        ({"knobs": {"n": Values(range(1, 5), default=9)}}, "not among its values"),
        ({"knobs": {"n": range(1, 5), "axis": AxisOf("shape")}}, "unknown shape"),
        ({"knobs": {"n": range(1, 5), "p": ListOf(range(3), length=range(99))}}, "0 to 16"),
        ({"inputs": {"x": ("int8", ("*n",))}}, "unknown shape"),
        ({"bins": Bins(groups={"a": ["m > 1"]})}, "bins: unknown name"),
        ({"bins": Bins(crosses=[("a", "b")])}, "unknown group"),
        ({"limits": Limits(rules=(Rule("r", "m < 3"),))}, "limits: unknown name"),
        ({"settings": {"mode": "up"}}, "settings: mode"),
        ({"settings": {"where": ("a", "b")}}, "settings: 'where' is reserved"),
        ({"frameworks": {"caffe": Binding(list)}}, "unknown framework"),
    ],
)
def test_a_mistake_in_a_declaration_is_named(change, words):
    with pytest.raises(kfuzz.UsageError, match=words):
        kfuzz.add_kernel("my.mistaken", **GOOD | change)


@pytest.mark.parametrize(
    ("part", "words"),
    [
        ("oracle=lambda c, s: Expectation({'y': c.inputs['x']})", "must be a kfuzz.Expected"),
        ("oracle=lambda c, s: Expectation({'y': Expected(c.inputs['x'], 0)})", "both low and high"),
        ("oracle=lambda c, s: 1 / 0", "oracle of my.k raised ZeroDivisionError"),
        ("reference=same, notes=lambda c, s, o: 1 / 0", "notes of my.k raised"),
        ("reference=lambda x: abs(x), check_outputs=lambda o: o['z']", "check_outputs of my.k"),
        ("reference=same, error=lambda x: [1] * 9", "an array that fits y"),
        ("reference=same, settings={'layout': ('a', 'b')}", "cannot be named layout"),
        ("reference=same, configure=lambda s: None", "must be a kfuzz.Limits"),
        ("reference=same, strategy=st.just({'n': 99})", "must be an integer from 1 to 4"),
        ("reference=same, strategy=st.just({'m': 1})", "unknown knob 'm'"),
        ("reference=same, strategy=st.nothing()", "gave no example"),
    ],
)
def test_a_mistake_in_a_declared_function_is_no_finding(folder, part, words):
    plugin = f"""
from hypothesis import strategies as st
from kfuzz import *
same = lambda x: x
add_kernel("my.k", inputs={{"x": ("int8", ("n",))}}, knobs={{"n": range(1, 5)}}, {part})
add_target("t", lambda x: abs(x), kernels="my.k")
"""
    folder.write("ops.py", plugin)
    folder.write("kfuzz.toml", 'plugins = "ops"')
    done = folder.kfuzz("run", *RUN, status=None)
    assert done.returncode != 0
    assert words in done.stderr


def test_an_event_may_be_one_of_numpys_booleans(monkeypatch):
    def oracle(case, settings):
        return Expectation({"y": Expected(case.inputs["x"])}, {"negative": np.True_})

    monkeypatch.setitem(KERNELS, "my.events", None)  # so that it is taken out again
    kfuzz.add_kernel("my.events", **GOOD | {"reference": None, "oracle": oracle})
    events = (
        KERNELS["my.events"].oracle(kfuzz.Case("my.events", {}, {"x": np.int8([1])}), {}).events
    )
    assert json.dumps(events) == '{"negative": true}'


@pytest.fixture
def declared(monkeypatch):
    """Adds a kernel for this test alone, and gives some of its cases."""

    def declare(**arguments):
        monkeypatch.setitem(KERNELS, "my.own", None)
        kfuzz.add_kernel("my.own", **GOOD | arguments)
        search_space = open_runner(Subject("my.own", "reference")).search_space
        return [each.case for each in islice(search(search_space, "1", 0, Counter()), 100)]

    return declare


def test_the_axes_of_a_varying_shape_reach_the_edges_of_tiles(declared):
    shape = ListOf(range(1, 65), length=range(1, 4))
    cases = declared(inputs={"x": ("int8", ("*shape",))}, knobs={"shape": shape})
    assert sum(8 < case.inputs["x"].shape[-1] < 64 for case in cases) > 10


def test_fill_may_reuse_its_buffer(declared):
    buffer = np.zeros(4, np.int8)

    def fill(rng, facts):
        buffer[:] = rng.integers(-100, 100, 4)
        return {"x": buffer[: facts["n"]]}

    assert len({int(case.inputs["x"][0]) for case in declared(fill=fill)}) > 30


def test_a_factor_may_be_given_by_a_later_input(declared):
    inputs = {"x": ("int8", ("g * c",)), "w": ("int8", ("g",))}
    knobs = {"g": range(1, 5), "c": range(1, 5)}
    for case in declared(inputs=inputs, knobs=knobs, reference=lambda x, w: x):
        assert kfuzz.evaluate(case)["y"].tolist() == case.inputs["x"].tolist()


def test_a_knob_may_depend_on_an_optional_input(declared):
    cases = declared(
        inputs={"x": ("int8", ("n",)), "bias": ("int8", (1,))},
        optional="bias",
        knobs={"n": range(1, 5), "shift": Values(range(4), when="has_bias")},
        reference=lambda x, bias, shift: x,
    )
    shifts = {("bias" in case.inputs, case.params["shift"] > 0) for case in cases}
    assert shifts == {(False, False), (True, False), (True, True)}
