"""Python targets whose parent process has started threads."""

from importlib.util import find_spec

import pytest

pytestmark = pytest.mark.slow

PLUGIN = """
import kfuzz
kfuzz.add_kernel("my.copy", lambda x: x, inputs={"x": ("int8", ("n",))}, knobs={"n": (1, 5)})
"""
# In a fork, this pool believes that it still has its thread, as those of JAX and OpenMP do.
POOL = """
from concurrent.futures import ThreadPoolExecutor
import numpy as np
import pytest
import kfuzz

POOL = ThreadPoolExecutor(1)
POOL.submit(int).result()
OFFSET = 0

def pooled(x):
    y = np.empty_like(x)
    y[:] = POOL.submit(np.add, x, np.int8(OFFSET)).result()
    return y
"""
PATCH = """
@pytest.fixture(autouse=True)
def patch(monkeypatch):
    monkeypatch.setitem(globals(), "OFFSET", 1)
"""


def run(folder, source, target, *options, status):
    folder.write("plugin.py", PLUGIN)
    folder.write("kfuzz.toml", 'plugins = "plugin.py"')
    (folder.path / "checks").mkdir()
    test = f'test_it = kfuzz.fuzz_test("my.copy", {target}, cases=10)'
    folder.write("checks/test_it.py", f"{source}\n{test}\n")
    return folder.pytest("--kfuzz-out=out", "--kfuzz-seed=1", *options, status=status)


@pytest.mark.parametrize("mode", ["prepend", "importlib"])
def test_a_function_that_needs_its_threads_passes(folder, mode):
    run(folder, POOL, "pooled", f"--import-mode={mode}", status=0)
    assert folder.summary("out")["cases"] == 10


def test_a_plugin_may_start_threads_before_the_workers_of_a_run_are_forked(folder):
    folder.write("plugin.py", PLUGIN + POOL)
    folder.write("kfuzz.toml", 'plugins = "plugin"')
    folder.kfuzz("run", "my.copy", "--target=plugin:pooled", "-j2", "--cases=200", "--out=out")
    assert folder.summary("out")["cases"] == 200


def test_a_fault_is_found_in_a_fresh_interpreter_too(folder):
    run(folder, POOL.replace("y[:] =", "y[:0] = 0;"), "pooled", status=1)
    assert [finding["kind"] for finding in folder.findings("out")] == ["unwritten"]


def test_a_closure_sees_what_the_test_has_patched(folder):
    run(folder, POOL + PATCH, "lambda x: x + np.int8(OFFSET - 1)", status=0)
    assert folder.summary("out")["cases"] == 10


@pytest.mark.parametrize(
    ("function", "words"),
    [("pooled", "'OFFSET' in test_it would have"), ("lambda x: pooled(x)", "cannot be pickled")],
)
def test_what_only_a_fork_can_run_is_an_error_if_it_needs_threads(folder, function, words):
    declared = f'kfuzz.add_target("mine", {function}, kernels="my.copy", timeout=0.05)'
    done = run(folder, f"{POOL}{PATCH}\nimport plugin\n{declared}", '"mine"', status=None)
    assert done.returncode != 0
    assert words in done.stdout
    assert folder.findings("out") == []


@pytest.mark.skipif(not find_spec("jax"), reason="JAX is not installed")
@pytest.mark.parametrize("decorator", ["", "@jax.jit"])
def test_a_jax_function_passes_after_jax_has_run(folder, decorator):
    source = f"""
import jax, jax.numpy as jnp, kfuzz
(jnp.ones((99, 99)) @ jnp.ones((99, 99))).block_until_ready()
{decorator}
def copy(x):
    return jnp.maximum(x, x)
"""
    run(folder, source, "copy", status=0)
    assert folder.summary("out")["cases"] == 10
