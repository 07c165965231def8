"""One target that serves many kernels."""

import pytest
from hypothesis import HealthCheck, given, settings

from kfuzz import strategies
from kfuzz.core.results import Subject, Tally
from kfuzz.engine.run.turns import MAX_IDLE_UNITS, Turns

RUN = ("run", "-j1", "--seed", 1, "--out", "out", "--cases")
FUNCTIONS = """
import numpy as np

def binary(kernel, a, b, **params):
    with np.errstate(all="ignore"):
        return {"nn.minimum": np.minimum, "nn.maximum": np.maximum}[kernel](a, b)

def transpose(x, perm, kernel="its own"):
    assert kernel == "its own" and x.ndim == 2
    return x.transpose(perm)
"""
LIBRARY = """
[targets.lib]
kernels = ["nn.minimum", "nn.maximum", "nn.transpose"]
python = "mine.py:binary"
supports = "dtype == float32"

[targets.lib.per_kernel."nn.transpose"]
python = "mine.py:transpose"
supports = "shape_len == 2"

[targets.lib.per_kernel."nn.m*"]
tiles = { row = 24 }
"""


def test_each_kernel_has_the_shared_keys_and_its_own(folder):
    folder.write("mine.py", FUNCTIONS)
    folder.write("kfuzz.toml", LIBRARY)
    folder.kfuzz(*RUN, 50)
    tallies = {each["subject"]["kernel"]: each for each in folder.summary("out")["tallies"]}
    assert tallies["nn.transpose"]["narrowed_by"] == ["dtype == 'float32'", "shape_len == 2"]
    assert tallies["nn.minimum"]["narrowed_by"] == ["dtype == 'float32'"]
    assert "tiles of row" in tallies["nn.maximum"]["bins"].values()


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ('[targets.lib.per_kernel."nn.add"]', "matches none of the target's kernels"),
        ("[targets.lib.per_kernel.nn.minimum]", "Write a kernel's name in quotes"),
        ('[targets.lib."nn.minimum"]', 'such as [targets.lib.per_kernel."nn.minimum"]'),
        ("[targets.lib.nn.minimum]", "such as [targets.lib.per_kernel."),
        ('[targets.lib.per_kernel."nn.minimum"]\ntile = { row = 8 }', "Did you mean 'tiles'?"),
        ('[targets.lib.per_kernel."nn.minimum"]\nflags = "-O2"', "must be the same for all"),
        ('[targets.lib.per_kernel."nn.minimum"]\nulps = 3', '"nn.minimum".ulps: applies only to'),
        ('[targets.lib.per_kernel."nn.minimum"]\nsupports = "perm0 == 1"', "perm0"),
        ('[targets.lib.per_kernel."nn.minimum"]\nlayout = "NHWC"', "is for C and RTL targets"),
        ('[targets.lib.per_kernel."nn.minimum"]\ntimeout = "long"', "timeout"),
    ],
)
def test_a_mistake_in_a_kernels_table_is_named(folder, table, message):
    folder.write("kfuzz.toml", f"{LIBRARY}\n{table}\n")
    assert message in folder.kfuzz(*RUN, 10, status=2).stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "nn.mul"], "none of your targets runs nn.mul"),
        (["run", "nn"], "write 'nn.*'"),
        (["init", "nn"], "write 'nn.*'"),
    ],
)
def test_a_mistake_in_naming_kernels_is_named(folder, words, message):
    folder.write("kfuzz.toml", LIBRARY)
    assert message in folder.kfuzz(*words, status=2).stderr


def test_a_kernel_without_a_function_is_named(folder):
    folder.write("kfuzz.toml", LIBRARY.replace('python = "mine.py:binary"', ""))
    assert "needs the key python for nn.minimum" in folder.kfuzz(*RUN, 10, status=2).stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "kernels"),
    [
        (["nn.*"], 36),
        (["nn.add", "NN.Gather", "nn.add", "--language", "c++"], 2),
        (["nn.reduce_*", "cv18xx.max_pool", "--language", "python"], 4),
    ],
)
def test_what_init_writes_for_several_kernels_passes(folder, words, kernels):
    folder.kfuzz("init", *words)
    folder.kfuzz(*RUN, 200)
    assert [each["cases"] for each in folder.summary("out")["tallies"]] == [200] * kernels


def test_time_goes_to_a_kernel_while_it_still_closes_bins():
    closed, unfinished = subjects = [Subject(name, "mine") for name in ("nn.add", "nn.pad")]
    turns, bins = Turns(subjects), {"a": "group", "b": "group"}

    def turns_of_eight():
        return [sum(turns.is_due(each, turn) for turn in range(8)) for each in subjects]

    turns.add(Tally(closed, bins=bins, hits={"a": 1, "b": 1}))
    turns.add(Tally(unfinished, bins=bins, hits={"a": 1}))
    assert turns_of_eight() == [2, 8]
    for _ in range(MAX_IDLE_UNITS):
        turns.add(Tally(unfinished, hits={"a": 1}))
    assert turns_of_eight() == [8, 8]


@pytest.mark.parametrize(
    ("kernel", "where", "holds"),
    [
        ("nn.add", "a_shape == b_shape", lambda c: c.inputs["a"].shape == c.inputs["b"].shape),
        ("nn.add", "a_shape != b_shape", lambda c: c.inputs["a"].shape != c.inputs["b"].shape),
        ("nn.quantize", "scale == 1 / 256", lambda c: c.params["scale"] == 2**-8),
        (
            "nn.conv2d",
            "dtype in (int8, int16) and (dtype == int8 or bias_dtype == int64)",
            lambda c: "multiplier" in c.inputs,
        ),
    ],
)
def test_conditions_that_libraries_need(kernel, where, holds):
    @settings(
        max_examples=15,
        derandomize=True,
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(strategies.cases(kernel, where=where))
    def check(case):
        assert holds(case)

    check()
