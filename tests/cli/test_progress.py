"""What a run says while it is under way."""

import json
import re
import subprocess

import pytest
from helpers import clean_environment

from kfuzz.cli import progress

pytestmark = pytest.mark.slow

OPERATOR = """
import os, time
import kfuzz

def copy(x):
    return x

def slow(x):
    time.sleep(0.002)
    return x

def fails_and_waits(x):
    while any(name.endswith(".json") for name in os.listdir("out/findings")):
        if os.path.exists("go"):
            break
        time.sleep(0.01)
    raise ValueError("no such\\nlength \\x1b[31m")

def slow_and_wrong(x):
    return ~slow(x) if len(x) > 40 else slow(x)

kfuzz.add_kernel("my.copy", copy, inputs={"x": ("int8", ("n",))}, knobs={"n": range(1, 65)})
"""
RUN = ("run", "my.copy", "--seed", 1, "--out", "out")


@pytest.fixture
def project(folder, monkeypatch):
    folder.write("mine.py", OPERATOR)
    folder.write("kfuzz.toml", 'plugins = ["mine.py"]')
    for name in ("SHORTEST_PAUSE", "LONGEST_PAUSE"):
        monkeypatch.setattr(progress, name, 0.01)
    monkeypatch.setattr("kfuzz.engine.run.ticking.TICK_SECONDS", 0.01)
    monkeypatch.setattr("kfuzz.engine.run.progress.SAVE_SECONDS", 0)
    return folder


def counts(printed):
    pairs = re.findall(r"^After \d+ s: (\d+) of (\d+) cases", printed, re.MULTILINE)
    assert pairs
    return [int(done) for done, _ in pairs], {int(total) for _, total in pairs}


WAITING = ("kfuzz", *RUN, "--target", "mine:fails_and_waits", "--cases", 200)
PYTEST = ("pytest", "--kfuzz-seed=1", "--kfuzz-cases=100", "--kfuzz-out=out")


@pytest.mark.parametrize(
    "words",
    [(*WAITING, "-j1"), (*WAITING, "-j2"), PYTEST, (*PYTEST, "-n1")],
    ids=["one process", "two workers", "pytest", "xdist"],
)
def test_a_failure_is_told_once_before_its_diagnosis_ends(project, words):
    test = 'import kfuzz\ntest_it = kfuzz.fuzz_test("my.copy", "mine:fails_and_waits")'
    project.write("test_mine.py", test)
    with subprocess.Popen(
        project.command(*words),
        cwd=project.path,
        env=clean_environment(),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    ) as process:
        line = next(filter(str.strip, process.stderr), "")
        drafts = project.findings("out")
        project.write("go", "")
        out, err = process.stdout.read(), process.stderr.read()
    assert line.startswith("A case failed: exception in my.copy on mine:fails_and_waits: ")
    assert r"no such length \x1b[31m" in line
    assert drafts
    assert not any(draft["shrunk"] for draft in drafts)
    assert "A case failed" not in out + err


def test_a_vendor_defect_is_not_told_as_a_failure(project):
    options = ("--target", "cv183x", "--seed", 1, "--cases", 200, "-j1", "--out", "out")
    assert project.kfuzz("run", "cv18xx.max_pool", *options).stderr == ""
    assert project.summary("out")["known"]


def test_the_count_never_goes_back_when_units_end_out_of_order(project):
    # The second unit is the shorter, and so ends first.
    done, totals = counts(
        project.kfuzz(*RUN, "--target", "mine:slow", "--cases", 130, "-j2").stdout
    )
    assert totals == {130}
    assert done == sorted(done)
    assert 0 < done[-1] <= 130


@pytest.mark.parametrize(("shard", "total"), [("1/2", 130), ("2/2", 100)])
def test_a_shard_counts_up_to_its_own_total(project, shard, total):
    options = ("--target", "mine:slow", "--cases", 230, "--shard", shard, "-j1")
    assert counts(project.kfuzz(*RUN, *options).stdout)[1] == {total}
    assert project.summary("out")["cases"] == total


def test_given_cases_do_not_take_the_count_past_its_total(project):
    inputs = ({"x": {"dtype": "int8", "shape": [n], "hex": "01" * n}} for n in range(1, 20))
    cases = (json.dumps({"kernel": "my.copy", "params": {}, "inputs": each}) for each in inputs)
    project.write("cases.jsonl", "\n".join(cases))
    options = ("--target", "mine:slow", "--cases", 3, "--from", "cases.jsonl", "-j1")
    done, totals = counts(project.kfuzz(*RUN, *options).stdout)
    assert project.summary("out")["cases"] == 22
    assert (done[0], totals) == (0, {3})
    assert max(done) <= 3


def test_a_pipe_stops_speaking_of_a_diagnosis_once_it_has_ended(project):
    options = ("--target", "mine:slow_and_wrong", "--cases", 100, "-j1")
    printed = project.kfuzz(*RUN, *options, status=1).stdout
    lines = [line for line in printed.splitlines() if re.match(r"After \d+ s: \d\d? of", line)]
    busy = ["being diagnosed" in line for line in lines]
    assert False in busy[busy.index(True) :]
