import re
import shlex

import pytest
from helpers import ROOT, USER_KERNELS

TEST = """
import kfuzz
test_pool = kfuzz.fuzz_test("cv18xx.max_pool", target={target})
"""


@pytest.fixture
def folder(folder):
    folder.write("mine.py", USER_KERNELS)
    return folder


@pytest.mark.slow
def test_a_wrong_target_fails_replays_and_passes_once_mended(folder):
    folder.write("test_mine.py", TEST.format(target='"mine:swaps_pads"'))
    done = folder.pytest("-n2", "-v", "--kfuzz-cases=200", "--kfuzz-out=first", status=1)
    assert set(re.findall(r"\[(gw\d)\].*FAILED", done.stdout)) == {"gw0", "gw1"}
    seed = re.search(r"--kfuzz-seed (\d+)", done.stdout)[1]
    finding = folder.findings("first")[0]
    assert finding["replay"] in done.stdout

    replay = shlex.split(finding["replay"])[1:]
    assert "still fails" in folder.pytest(*replay, status=1).stdout
    # The command line, given the seed, makes the same run.
    run = ("run", "cv18xx.max_pool", "--target", "mine:swaps_pads", "--cases", 200)
    folder.kfuzz(*run, "--seed", seed, "--out", "second", status=1)
    assert folder.summary("second")["tallies"] == folder.summary("first")["tallies"]
    assert folder.findings("second")[0] | {"replay": ""} == finding | {"replay": ""}

    folder.write("mine.py", USER_KERNELS + "swaps_pads = right")
    assert "1 passed" in folder.pytest(*replay).stdout
    folder.pytest(f"--kfuzz-seed={seed}", "--kfuzz-cases=100")


@pytest.mark.slow
def test_a_callable_and_a_time_budget(folder):
    target = "lambda x, **p: __import__('mine').right(x, **p)"
    folder.write("test_mine.py", TEST.format(target=target))
    folder.pytest("--kfuzz-time=0.5s", "--kfuzz-out=out")
    summary = folder.summary("out")
    assert summary["cases"] > 0
    assert summary["tallies"][0]["subject"]["target"] == "test_mine.py::test_pool"


@pytest.mark.slow
def test_each_run_has_a_new_seed_even_in_ci(folder, monkeypatch):
    monkeypatch.setenv("CI", "true")
    folder.write("test_mine.py", TEST.format(target='"cv183x", cases=50'))
    for out in "ab":
        folder.pytest(f"--kfuzz-out={out}")
    assert folder.summary("a")["seed"] != folder.summary("b")["seed"]


@pytest.mark.slow
def test_a_target_that_refuses_everything_does_not_pass(folder):
    folder.write("test_mine.py", TEST.format(target='"mine:refuses", cases=5'))
    assert "not today" in folder.pytest(status=2).stdout


@pytest.mark.slow
def test_a_test_in_a_class_and_a_finding_that_fits_no_test(folder):
    test = TEST.format(target='"cv183x", cases=1, fix="all"')
    folder.write("test_mine.py", test.replace("test_pool", "class TestIt:\n    test_pool"))
    folder.pytest()
    done = folder.pytest(f"--kfuzz-replay={ROOT}/reports/known/same-pad-assert.json", status=2)
    assert "no fuzz test here is for cv18xx.depthwise_same_pad" in done.stdout


def test_a_run_that_does_not_fuzz_is_left_alone(folder):
    folder.write("test_plain.py", "import sys\ndef test_it(): assert 'numpy' not in sys.modules")
    done = folder.pytest("-p", "no:hypothesispytest", "-p", "no:xdist", "-q")
    assert "kfuzz" not in done.stdout
    assert not (folder.path / "reports").exists()
