import gzip
import hashlib
import importlib.util
import json
import os
import shutil
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

ROOT = Path(__file__).parent.parent
BF16 = np.dtype(ml_dtypes.bfloat16)


def clean_environment():
    # Without cached bytecode, pytest rewrites all of Hypothesis each time that it starts.
    unwanted = ("PYTEST_", "PYTHONDONTWRITEBYTECODE")
    return {name: value for name, value in os.environ.items() if not name.startswith(unwanted)}


def need(*programs):
    """Skips the test without them, except where CI demands them."""
    if missing := [each for each in programs if not shutil.which(each)]:
        (pytest.fail if os.environ.get("KFUZZ_REQUIRE_TOOLS") else pytest.skip)(f"needs {missing}")


def need_module(name):
    """Imports it here, so that each forked child does not. CI may not skip the test."""
    if not importlib.util.find_spec(name) and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip(f"{name} is not installed")
    importlib.import_module(name)


def assert_refused_only_if_undefined(summary, cases):
    """A quantised sum of 2**17 terms may overflow 32 bits, and its result is then undefined."""
    assert summary["cases"] >= 0.99 * cases
    assert not summary["refused"] or summary["tallies"][0]["refusal"].startswith("reference: ")


def vectors(name):
    path = ROOT / "tests" / "vectors" / f"{name}.jsonl.gz"
    with gzip.open(path) as file:
        return path, [json.loads(line) for line in file]


def same_tensor(printed, recorded):
    """A tensor that kfuzz printed, against one that is recorded in full or as a digest."""
    if "sha256" in recorded:
        digest = hashlib.sha256(bytes.fromhex(printed["hex"])).hexdigest()
        printed = {"dtype": printed["dtype"], "shape": printed["shape"], "sha256": digest}
    return printed == recorded


def tensor(values, dtype="int8", shape=None):
    array = np.array(values, dtype)
    shape = shape or [1] * (4 - array.ndim) + list(array.shape)
    return {"dtype": dtype, "shape": shape, "hex": array.tobytes().hex()}


def bf16(*codes):
    return np.array(codes, np.uint16).view(BF16).reshape(1, 1, 1, -1)


def elements(case):
    return sum(int(np.prod(each["shape"])) for each in case["inputs"].values())


def json_lines(text):
    return [json.loads(line) for line in text.splitlines()]


# A user's module of max-pool kernels: one right, and the others wrong in one way each.
USER_KERNELS = """
import os, signal, time
import kfuzz

def right(x, **params):
    return kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", params, {"x": x}))["y"]

def swaps_pads(x, **p):
    return right(x, **p | {"pad_left": p["pad_right"], "pad_right": p["pad_left"]})

def raises(x, **p):
    if p["stride_w"] > 2:
        raise ValueError("no such stride \\x1b[31m")
    return right(x, **p)

def crashes(x, **p):
    if x.shape[1] > 4:
        os.kill(os.getpid(), signal.SIGSEGV)
    return right(x, **p)

def refuses(x, **p):
    raise kfuzz.Refusal("not today")

def clips(x, **p):
    y = right(x, **p)
    if x.dtype == "int8":
        y[y == 127] = 0
    return y

def clips_and_inverts(x, **p):
    return ~right(x, **p) if p["pad_left"] == 7 and x.dtype == "int8" else clips(x, **p)

def once(x, **p):
    first = not os.path.exists("failed")
    open("failed", "w").close()
    return right(x, **p)[first:]

from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
def threaded(x, **p):
    return pool.submit(right, x, **p).result()

def slow(x, **p):
    time.sleep(0.002)
    return swaps_pads(x, **p)
"""
