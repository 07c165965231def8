"""Where a Python target's process comes from, and what it gets of its parent's."""

import subprocess
import sys
from importlib.util import find_spec

import pytest
from helpers import clean_environment

pytestmark = pytest.mark.slow

PLUGIN = """
import kfuzz
kfuzz.add_kernel("my.copy", lambda x: x, inputs={"x": ("int8", ("n",))}, knobs={"n": range(1, 6)})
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


def test_a_bug_is_found_in_a_fresh_interpreter_too(folder):
    run(folder, POOL.replace("y[:] =", "y[:0] = 0;"), "pooled", status=1)
    assert [finding["kind"] for finding in folder.findings("out")] == ["unwritten"]


def test_a_lambda_gets_both_its_threads_and_what_the_test_has_patched(folder):
    run(folder, POOL + PATCH, "lambda x: pooled(x) - np.int8(1)", status=0)
    assert folder.summary("out")["cases"] == 10


# Its kernel is right only once all of its settings have been changed.
LIBRARY = """
import numpy as np
A = B = 1
TABLE = {"c": 1}

class Options:
    d = 1
    def __init__(self):
        self.e = 1

OPTIONS = Options()

def f():
    return 1

def set_b(value):
    global B
    B = value

def copy(x):
    return x + np.int8(A + B + TABLE["c"] + TABLE.get("new", 1) + OPTIONS.d + OPTIONS.e + f())
"""
FIXTURE = """
import kfuzz, library, pytest

@pytest.fixture(autouse=True)
def patch(monkeypatch):
    monkeypatch.setattr(library, "A", 0)
    library.set_b(0)
    monkeypatch.setitem(library.TABLE, "c", 0)
    monkeypatch.setitem(library.TABLE, "new", 0)
    monkeypatch.setattr(library.Options, "d", 0)
    monkeypatch.setattr(library.OPTIONS, "e", 0)
    monkeypatch.setattr(library, "f", lambda: 0)
"""


@pytest.mark.parametrize("target", ["library.copy", '"library:copy"'])
def test_what_a_fixture_changes_in_the_users_modules_reaches_the_target(folder, target):
    folder.write("library.py", LIBRARY)
    run(folder, FIXTURE, target, "-Werror::UserWarning", status=0)
    assert folder.summary("out")["cases"] == 10


STATE = """
import kfuzz, numpy as np, plugin, pytest
offset = 1

def calibrate():
    global offset
    offset = 0

def copy(x):
    return x + np.int8(offset)

@pytest.fixture(autouse=True)
def calibrated():
    calibrate()
"""


@pytest.mark.parametrize(
    ("method", "status", "warns"), [(None, 1, True), ("spawn", 1, False), ("fork", 0, False)]
)
def test_a_modules_own_state_is_only_in_a_fork(folder, method, status, warns):
    declared = f'kfuzz.add_target("mine", copy, kernels="my.copy", start_method={method!r})'
    done = run(folder, STATE + declared, '"mine"', status=status)
    assert ("has stored in test_it.offset" in done.stdout) == warns


LOCKED = """
import kfuzz, plugin, threading

def made(lock):
    def copy(x):
        with lock:
            assert len(x) <= {max_length}
            return x.copy()
    return copy

kfuzz.add_target("mine", made(threading.Lock()), kernels="my.copy", start_method={method!r})
"""


def test_a_closure_that_cannot_be_pickled_runs_in_a_fork(folder):
    run(folder, LOCKED.format(max_length=3, method=None), '"mine"', status=1)
    (finding,) = folder.findings("out")
    assert finding["case"]["inputs"]["x"]["shape"] == [4]
    assert "ran in a fork" in finding["message"]


@pytest.mark.parametrize(
    ("method", "words"), [("spawn", "cannot be pickled"), ("thread", 'must be "spawn" or "fork"')]
)
def test_a_start_method_that_cannot_be_used_is_an_error(folder, method, words):
    done = run(folder, LOCKED.format(max_length=5, method=method), '"mine"', status=2)
    assert words in done.stdout


SCRIPT = f"""{PLUGIN}
import numpy as np, library
library.SCALE = 3
print("started")
offset = np.int8(4)
kfuzz.add_target("mine", lambda x: library.scaled(x) + offset, kernels="my.copy")
print(kfuzz.evaluate(kfuzz.Case("my.copy", {{}}, {{"x": np.int8([1, 2])}}), "mine")["y"])
"""


@pytest.mark.parametrize("words", [["script.py"], ["-c", SCRIPT], ["-c", "import script"]])
def test_a_script_or_a_notebook_is_not_run_again(folder, words):
    folder.write("library.py", "SCALE = 1\ndef scaled(x):\n    return x * SCALE\n")
    folder.write("script.py", SCRIPT)
    done = subprocess.run(
        [sys.executable, *words],
        cwd=folder.path,
        env=clean_environment(),
        capture_output=True,
        text=True,
    )
    assert (done.stdout, done.stderr) == ("started\n[ 7 10]\n", "")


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
