"""Sessions that run only some of a fuzz test's parts."""

import re

import pytest

pytestmark = pytest.mark.slow

SEED = 1
TEST = """
import os, kfuzz

def pool(x, **p):
    y = kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", p, {{"x": x}}))["y"]
    if os.environ.get("BROKEN") and p["stride_w"] > 2 and p["stride_h"] > 1 and p["pad_top"]:
        y.view("u1")[...] ^= 64
    return y

test_pool = kfuzz.fuzz_test("cv18xx.max_pool", pool, cases={cases})

def test_other():
    assert not os.environ.get("BROKEN")
"""


def failed_parts(done):
    return set(re.findall(r"FAILED \S+kfuzz-part(\d+)", done.stdout))


@pytest.fixture
def broken(folder, monkeypatch):
    monkeypatch.setenv("BROKEN", "1")
    folder.write("test_it.py", TEST.format(cases=600))
    return folder


@pytest.mark.parametrize("again", [["--lf"], ["--lf", "-n1"], ["--ff"]], ids=" ".join)
def test_what_failed_is_replayed_whatever_the_workers_and_the_seed(broken, monkeypatch, again):
    # There is no such part without two workers.
    first = broken.pytest(
        "-n2", "-kpart6 or other", f"--kfuzz-seed={SEED}", "--kfuzz-out=a", status=1
    )
    assert failed_parts(first) == {"6"}
    # With one case, only a replay can meet the fault.
    again = [*again, "--kfuzz-cases=1", "--kfuzz-seed=2", "--kfuzz-out=b"]
    assert failed_parts(broken.pytest(*again, status=1)) == {"6"}
    assert broken.summary("b")["new"] == broken.summary("a")["new"]
    monkeypatch.delenv("BROKEN")
    broken.pytest(*again)
    assert [each["id"] for each in broken.summary("b")["fixed"]] == broken.summary("a")["new"]


def test_last_failed_keeps_the_seed_and_heeds_an_acceptance(broken):
    only = ("-kpart2", "--kfuzz-cases=200")
    broken.pytest(*only, f"--kfuzz-seed={SEED}", "--kfuzz-out=a", status=1)
    (name,) = broken.summary("a")["new"]
    broken.kfuzz("accept", f"a/findings/{name}.json", "--reason", "no network has it")
    broken.pytest("--lf", "--kfuzz-cases=200", "--kfuzz-out=b")
    assert (broken.summary("b")["seed"], broken.summary("b")["known"]) == (SEED, [name])


def test_one_part_has_all_the_bins_and_says_that_it_is_one(folder):
    folder.write("test_it.py", TEST.format(cases=101))
    whole = folder.pytest("--kfuzz-seed=1", "--kfuzz-out=whole")
    part = folder.pytest("--kfuzz-seed=1", "--kfuzz-out=part", "-kpart2")
    assert folder.summary("part")["cases"] == 1
    bins = [folder.summary(each)["tallies"][0]["bins"] for each in ("whole", "part")]
    # An event, such as a tie in rounding, may be a bin only where it was hit.
    assert bins[1].keys() <= bins[0].keys()
    assert len(bins[1]) > 0.95 * len(bins[0])
    note = "only 1 of the 2 parts of test_it.py::test_pool ran"
    assert note in part.stdout
    assert note in (folder.path / "part/report.html").read_text()
    assert "not a whole run" not in whole.stdout


def test_any_part_replays_the_corpus(broken):
    options = ("-kpart2", "--kfuzz-corpus=corpus", f"--kfuzz-seed={SEED}")
    broken.pytest(*options, "--kfuzz-cases=200", "--kfuzz-out=a", status=1)
    broken.pytest(*options, "--kfuzz-cases=101", "--kfuzz-out=b", status=1)
    assert broken.summary("b")["new"] == broken.summary("a")["new"]
    assert broken.summary("b")["failed"] == 0
