"""A finding reaches the corpus when it is first seen, and is there once when its run has ended."""

import os
import shutil
import signal
import subprocess
import time

import pytest
from helpers import clean_environment

from kfuzz.core.finding import replay_command
from kfuzz.core.results import Subject, Tally, UnitResult
from kfuzz.engine.run.corpus import Corpus
from kfuzz.engine.run.folder import RunFolder

slow = pytest.mark.slow
LONG, TWO_BUGS = "n > 9", "n > 13 or (amount == 3 and n < 6)"
# The run is held at its first call after a draft is stored, until the test stops it.
WAIT = 'while Path("hold").exists() and any(Path("corpus").glob("findings/*.json")): time.sleep(1)'
RUN = ("kfuzz", "run", "--seed=1", "--cases=400", "--out=stopped")
PYTEST = ("pytest", "--kfuzz-seed=1", "--kfuzz-cases=400", "--kfuzz-out=stopped")


def stop_at_first_finding(nights, number, *words):
    folder = nights.folder
    folder.write("hold", "")
    process = subprocess.Popen(
        folder.command(*words),
        cwd=folder.path,
        env=clean_environment(),
        process_group=0,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    )
    deadline = time.monotonic() + 60
    while not nights.files() and process.poll() is None and time.monotonic() < deadline:
        time.sleep(0.02)
    os.killpg(process.pid, number)
    process.wait()
    (folder.path / "hold").unlink()


@slow
@pytest.mark.parametrize(
    ("number", "words"),
    [
        (signal.SIGKILL, (*RUN, "-j1")),
        (signal.SIGHUP, (*RUN, "-j1")),
        (signal.SIGKILL, (*RUN, "-j2")),
        (signal.SIGKILL, (*RUN, "-j1", "--shard=4/4")),
        (signal.SIGKILL, PYTEST),
        (signal.SIGKILL, (*PYTEST, "-n2")),
    ],
    ids=["kill", "hup", "jobs", "shard", "pytest", "xdist"],
)
def test_the_next_run_finishes_the_finding_of_a_stopped_one(nights, number, words):
    nights.plant(LONG, WAIT)
    stop_at_first_finding(nights, number, *words)
    assert {finding["shrunk"] for finding in nights.stored()} == {False}
    (name,) = nights.run("--where", "n < 3", seed=2, cases=5, status=1)["new"]
    assert nights.files() == [name]
    (finding,) = nights.stored()
    assert finding["trigger"]["needs"] == [LONG]
    assert (finding["hits"], finding["regression"]) == (0, False)
    nights.plant(False)
    assert [each["id"] for each in nights.run(status=0)["fixed"]] == [name]


@slow
def test_a_draft_whose_bug_was_fixed_meanwhile_is_reported_as_fixed(nights):
    nights.plant(LONG, WAIT)
    stop_at_first_finding(nights, signal.SIGKILL, *RUN, "-j1")
    nights.plant(False)
    (fixed,) = nights.run(status=0)["fixed"]
    assert nights.files() == [fixed["id"]]


@slow
def test_a_draft_that_fails_only_when_retried_is_not_fixed(nights):
    nights.plant(LONG, WAIT)
    stop_at_first_finding(nights, signal.SIGKILL, *RUN, "-j1")
    nights.plant(f"{LONG} and calls == 300")
    summary = nights.run("--where", "n < 3", cases=5, status=1)
    assert (summary["fixed"], nights.files()) == ([], summary["new"])
    assert "failed again on call" in nights.printed


@slow
@pytest.mark.parametrize("way", ["jobs", "xdist", "shards"])
def test_a_whole_run_leaves_each_finding_in_the_corpus_once(nights, way):
    nights.plant(TWO_BUGS)
    expected = nights.run("--corpus", "other", cases=400, out="alone", status=1)["new"]
    for _ in range(2):
        if way == "jobs":
            nights.run(cases=400, jobs=2, status=1)
        elif way == "xdist":
            nights.folder.pytest(*PYTEST[1:3], "--kfuzz-out=out", "-n2", status=1)
        else:
            for shard in (2, 1):
                nights.run("--shard", f"{shard}/2", cases=400, out=f"shard{shard}", status=1)
            nights.folder.kfuzz("report", "shard1", "shard2", "--out", "out", status=1)
        assert nights.files() == sorted(nights.folder.summary("out")["new"]) == sorted(expected)
    assert all(each["first_seen"] and not each["regression"] for each in nights.stored())


def test_the_finding_of_a_remote_worker_is_stored_when_it_arrives(nights):
    nights.plant(LONG)
    (name,) = nights.run("--corpus", "other", status=1)["new"]
    path = nights.folder.path
    (finding,) = Corpus(path / "other").findings()
    folder = RunFolder(path / "remote", 1, replay_command, corpus=Corpus(path / "corpus"))
    folder.add(UnitResult(Tally(Subject("my.add", "mine")), [finding]))
    assert nights.files() == [f"{name}.draft"]
    folder.close("complete", [], {})
    assert nights.files() == [name]


@slow
def test_fail_fast_leaves_no_draft_of_the_bug_that_it_reports(nights):
    nights.plant(LONG)
    assert nights.run("--fail-fast", cases=800, jobs=2, status=1)["new"] == nights.files()


@slow
def test_a_shard_does_not_depend_on_the_drafts_of_the_others(nights):
    nights.plant(LONG)
    nights.run("--shard", "2/2", "--corpus", "other", cases=110, out="alone", status=1)
    nights.run("--shard", "1/2", cases=110, status=1)
    nights.run("--shard", "2/2", cases=110, status=1)
    alone, second = (nights.folder.findings(name) for name in ("alone", "out"))
    assert [each | {"replay": ""} for each in alone] == [each | {"replay": ""} for each in second]


@slow
def test_a_kernel_that_is_wrong_on_one_call_in_250_is_kept_until_it_is_accepted(nights):
    # The count is kept in a file, so that no sequence of calls in a new process repeats it.
    count = 'print(file=open("count", "a"), flush=True)'
    nights.plant('Path("count").stat().st_size % 250 == 0', count)
    (name,) = nights.run(cases=200, status=1)["new"]
    assert [(each["id"], each["repeats"]) for each in nights.stored()] == [(name, False)]
    assert nights.run(seed=2, cases=5, status=1)["new"] == [name]
    assert "failed again on call" in nights.printed
    nights.plant(False)
    assert nights.run(seed=3, cases=5, status=1)["new"] == nights.files() == [name]
    assert "It stays until you accept it or delete it" in nights.printed
    assert "if the failure does not repeat" in nights.accept(name)
    assert nights.run(seed=4, cases=5, status=0)["known"] == [name]
    shutil.rmtree(nights.folder.path / "kfuzz-accepted")
    (nights.folder.path / f"corpus/findings/{name}.json").unlink()
    assert nights.run(seed=5, cases=5, status=0)["known"] == []


@slow
def test_a_bug_that_returns_by_another_case_is_a_regression(nights):
    nights.plant(LONG)
    (name,) = nights.run(status=1)["new"]
    nights.accept(name)
    nights.plant(False)
    nights.run(status=0)
    passing = {"dtype": "int8", "shape": [1], "hex": "00"}

    def make_its_case_pass(finding):
        finding["case"]["inputs"]["x"], finding["original"] = passing, None

    nights.edit(f"corpus/findings/{name}.json", make_its_case_pass)
    nights.plant(LONG)
    for _ in range(2):
        assert nights.run(status=1)["new"] == nights.files() == [name]
        assert "NEW (regression)" in nights.printed


@slow
def test_a_kernel_that_is_wrong_on_a_late_call_of_its_process_fails_every_night(nights):
    nights.plant("calls == 151")
    first = nights.run(cases=100, status=1)["new"]
    assert nights.run(seed=2, cases=5, status=1)["new"] == nights.files() == first
