"""One target held against another."""

import json

import pytest
from helpers import tensor

MIRROR = """
import kfuzz
def run(x, **params):
    return kfuzz.evaluate(kfuzz.Case("nn.max_pool2d", params, {"x": x}))
def again(x, **params):
    return run(x, **params)
"""
CONFIG = """
[targets.one]
kernels = "nn.max_pool2d"
python = "mirror:run"
[targets.other]
kernels = "nn.max_pool2d"
python = "mirror:again"
extremes = true
supports = "data == 'extremes'"
"""


def test_a_word_that_is_also_a_fact_of_the_other_target_stays_a_word(folder):
    """`extremes` is a recipe, and the name of the fact that the setting gives to `other`."""
    folder.write("mirror.py", MIRROR)
    folder.write("kfuzz.toml", CONFIG)
    both = "--target", "one", "--against", "other"
    folder.kfuzz("run", *both, "--seed", 1, "--cases", 20, "--out", "out")
    assert folder.summary("out")["cases"] == 20


ARGMAX = """
import numpy as np
def right(x, axis, keep_dims):
    return np.asarray(x.argmax(axis, keepdims=keep_dims), np.int32)
def no_index(x, axis, keep_dims):
    return np.where(np.isnan(x).any(axis, keepdims=keep_dims), -1, right(x, axis, keep_dims))
"""


@pytest.mark.slow
def test_an_index_must_be_in_range_if_the_other_targets_is(folder):
    folder.write("mine.py", ARGMAX)
    x = tensor([1, float("nan"), 2], "float32", [3])
    folder.write("case.json", json.dumps({"kernel": "nn.argmax", "inputs": {"x": x}}))
    shrink = ("shrink", "case.json", "--against", "mine:right", "--target")
    folder.kfuzz(*shrink, "mine:right")
    assert "got -1" in folder.kfuzz(*shrink, "mine:no_index", status=1).stdout
