"""Whole runs that must reach whole tiles, long axes and full memories."""

import json
import resource
import shutil
import subprocess
from pathlib import Path

import pytest
from helpers import need

pytestmark = pytest.mark.slow
HERE = Path(__file__).parent
RUN = ("run", "--seed", 1, "-j", 1, "--out", "out")
WHOLE_TILES = "m % 128 == 0 and n % 128 == 0 and k % 128 == 0"
LAYER = {"kernel": "nn.matmul", "inputs": {"a": [512, 768], "b": [768, 768]}}


def project(folder, kernel, dtype="float32", **keys):
    for name in ("sized_kernels.py", "long_conv.c"):
        shutil.copy(HERE / name, folder.path)
    keys |= {"kernels": kernel, "supports": [f"dtype == {dtype}", *keys.get("supports", ())]}
    tiles = [f"tiles.{fact} = {size}" for fact, size in keys.pop("tiles", {}).items()]
    lines = [f"{key} = {json.dumps(value)}" for key, value in keys.items()]
    folder.write("kfuzz.toml", "\n".join(["[targets.mine]", *lines, *tiles]))


def tally(folder):
    summary = folder.summary("out")
    (only,) = summary["tallies"]
    return only


def words(done):
    return " ".join((done.stdout + done.stderr).split())


def test_lists_of_sizes_run(folder):
    project(folder, "nn.matmul", python="sized_kernels:matmul")
    where = "m in (128, 256) and k in (128, 256) and n in (128, 256)"
    said = words(folder.kfuzz(*RUN, "--where", where, "--cases", 30))
    assert "m = 256, k = 256, n = 256" in said
    assert "No case with an offset past 2^31 ran" in said


def test_a_compiled_kernel_gets_three_tiles_on_each_axis_whatever_its_budget(folder):
    keys = {"tiles": dict.fromkeys("mnk", 128), "jit": True, "work_budget": 1000}
    project(folder, "nn.matmul", python="sized_kernels:matmul", supports=[WHOLE_TILES], **keys)
    folder.kfuzz(*RUN, "--cases", 100)
    three = (f"{axis} >= 3 * 128 and {axis} % 128 == 0" for axis in "mnk")
    assert tally(folder)["hits"][" and ".join(three)]


def test_one_key_sets_the_work(folder):
    project(folder, "nn.matmul", python="sized_kernels:matmul", work_budget=5000)
    folder.kfuzz(*RUN, "--cases", 100)
    assert 4096 < tally(folder)["largest"]["work"] <= 5000


RANK = """
import kfuzz, numpy as np
def rank(x):
    assert x.shape[1] < 2**14
    return (x[:, :, None] > x[:, None, :]).sum(-1).astype(np.int32)
kfuzz.add_kernel(
    "my.rank",
    rank,
    inputs={"x": ("int16", ("rows", "n"))},
    knobs={"rows": range(1, 4), "n": range(1, 2**20)},
    most_work=2**18,
    sizes=kfuzz.Sizes(tiles={"rows": 2, "n": 128}),
)
"""


def test_a_quadratic_reference_gets_only_lengths_that_fit_in_memory(folder):
    folder.write("ranks.py", RANK)
    folder.write("kfuzz.toml", 'plugins = "ranks.py"')
    folder.kfuzz(*RUN, "my.rank", "--target", "reference", "--cases", 100)
    assert tally(folder)["largest"]["n"] > 2**11


def test_a_timed_run_on_a_slow_target_has_large_cases(folder):
    project(folder, "nn.matmul", python="sized_kernels:slow_matmul", work_budget=2**20)
    folder.kfuzz(*RUN, "--time", "8s")
    assert tally(folder)["sources"]["large"]


def test_large_cases_avoid_what_the_target_refuses(folder):
    project(folder, "nn.matmul", python="sized_kernels:no_transposes")
    folder.kfuzz(*RUN, "--cases", 100, "--allow-untested", 1)
    assert tally(folder)["refused"] > 20
    assert tally(folder)["sources"]["large"] >= 10


@pytest.mark.parametrize(
    ("kernel", "function", "keys", "needs"),
    [
        ("nn.matmul", "whole_tiles", {"tiles": {"m": 128, "n": 128, "k": 32}}, "m % 128 == 0"),
        ("nn.matmul", "wide_matmul", {}, "n > 1024"),
        ("nn.softmax", "long_softmax", {}, "terms > 32768"),
        ("nn.add", "long_add", {}, "> 65536"),
    ],
)
def test_a_bug_that_needs_size_is_found(folder, kernel, function, keys, needs):
    project(folder, kernel, python=f"sized_kernels:{function}", **keys)
    folder.kfuzz(*RUN, "--fail-fast", status=1)
    (finding,) = folder.findings("out")
    assert needs in " and ".join(finding["trigger"]["needs"])
    folder.kfuzz("replay", "out", status=1)


# 256 KiB is the local memory of a CV181x, which only a large image fills.
@pytest.mark.parametrize("defines", [["COUNTER=int16_t"], ["LOCAL_BYTES=262144", "EARLY_TILE=1"]])
def test_a_convolution_that_is_wrong_only_when_large_fails(folder, defines):
    need("cc")
    project(folder, "nn.conv2d", sources=["long_conv.c"], defines=defines, feedback=False)
    folder.kfuzz(*RUN, "--fail-fast", "--time", "20s", status=1)
    (finding,) = folder.findings("out")
    assert finding["kind"] == "mismatch"
    assert finding["facts"]["work"] >= 2**15


def test_feedback_grows_a_case_until_a_loop_runs_three_times(folder):
    need("cc")
    defines = ["LOCAL_BYTES=262144", "EARLY_TILE=2"]
    project(folder, "nn.conv2d", sources=["long_conv.c"], defines=defines)
    folder.kfuzz(*RUN, "--time", "12s", "--fail-fast", status=1)
    assert "large" not in tally(folder)["sources"]


def test_the_same_convolution_passes_when_it_is_right(folder):
    need("cc")
    defines = ["LOCAL_BYTES=262144"]
    project(folder, "nn.conv2d", sources=["long_conv.c"], defines=defines, memory=262144)
    folder.kfuzz(*RUN, "--cases", 200)
    assert sum("< tensor_bytes <=" in name for name in tally(folder)["hits"]) == 3


def test_a_finding_from_a_large_layer_is_small_and_replays_and_shrinks(folder):
    project(folder, "nn.matmul", python="sized_kernels:third_tile")
    folder.write("layers.jsonl", json.dumps(LAYER))
    # With no time, the finding keeps a case that is as large as the layer's bug allows.
    folder.kfuzz(*RUN, "--from", "layers.jsonl", "--time", "0.01s", status=1)
    (file,) = (folder.path / "out" / "findings").glob("*.json")
    assert file.stat().st_size < 100_000
    assert folder.findings("out")[0]["provisional"]
    folder.kfuzz("replay", file, status=1)
    folder.kfuzz("shrink", file, "--time", "3s", "--out", "shrunk", status=1)
    (shrunk,) = folder.findings("shrunk")
    assert 257 * 513 * 513 <= shrunk["facts"]["work"] < 512 * 768 * 768


def test_an_offset_past_31_bits_is_found_and_replayed(folder):
    project(folder, "nn.add", "int8", python="sized_kernels:add_past_31_bits")
    folder.kfuzz(*RUN, "--huge", "--fail-fast", "--time", "1s", status=1)
    (file,) = (folder.path / "out" / "findings").glob("*.json")
    assert file.stat().st_size < 100_000
    folder.kfuzz("replay", file, status=1)


def test_huge_cases_are_refused_without_the_memory(folder):
    project(folder, "nn.add", "int8", python="sized_kernels:add_past_31_bits")
    done = subprocess.run(
        folder.command("kfuzz", *RUN, "--huge"),
        cwd=folder.path,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2**31, 2**31)),
    )
    assert done.returncode == 2
    assert "too little memory" in words(done)
