"""An operator with two outputs, on the kinds of target that have to be told their names."""

import pytest
from helpers import need, need_module

pytestmark = pytest.mark.slow

PLUGIN = """
import kfuzz

def split(x, group):
    return {{"y": x & 15, "hi": x >> 4}}

binding = kfuzz.Binding(lambda case: {lines})
kfuzz.add_kernel(
    "my.split",
    split,
    inputs={{"x": ("uint8", ("n",))}},
    knobs={{"n": range(1, 17), "group": range(1, 5)}},
    rules=["n % group == 0"],
    frameworks={{"torch": binding, "jax": binding}},
)
"""
ADAPTER = """
#include "kfuzz.h"

kfuzz_status kfuzz_run(kfuzz_call *call) {
  const uint8_t *x = kfuzz_input(call, "x");
  uint8_t *y = kfuzz_output(call, "y"), *hi = kfuzz_output(call, "hi");
  const int n = kfuzz_int(call, "n");
  if (n % kfuzz_int(call, "group")) return KFUZZ_UNSUPPORTED;
  for (int i = 0; i < n; i++) y[i] = x[i] & 15, hi[i] = x[i] >> 4;
  return KFUZZ_OK;
}
"""
TARGET = '[targets.c]\nkernels = "my.split"\nsources = "a.c"\nenforces = "n % group == 0"'
RUN = ("run", "my.split", "-j1", "--seed=1", "--out=out")


def project(folder, *lines):
    folder.write("plugin.py", PLUGIN.format(lines=list(lines)))
    folder.write("a.c", ADAPTER)
    folder.write("kfuzz.toml", f'plugins = "plugin.py"\n{TARGET}')


@pytest.mark.parametrize("framework", ["torch", "jax"])
def test_a_binding_sets_each_output(folder, framework):
    need_module(framework)
    project(folder, "y = x & 15", "hi = x >> 4")
    folder.kfuzz(*RUN, "--cases=10", "--target", framework)
    assert folder.summary("out")["cases"] == 10


def test_a_bindings_second_output_is_checked(folder):
    need_module("torch")
    project(folder, "y = x & 15", "hi = ~x")
    folder.kfuzz(*RUN, "--cases=10", "--target=torch", status=1)
    (finding,) = folder.findings("out")
    assert "hi" in finding["message"]


def test_a_binding_that_leaves_an_output_out_is_an_error(folder):
    need_module("torch")
    project(folder, "y = x & 15")
    assert "do not set hi" in folder.kfuzz(*RUN, "--target=torch", status=2).stderr


def test_a_negative_case_in_c_has_each_output(folder):
    need("cc")
    project(folder)
    folder.kfuzz(*RUN, "--cases=100", "--negative")
    assert folder.summary("out")["sources"]["negative"] > 0
