"""Runs that follow one another, that are spread over machines, and that are cut short."""

import json
import os
import shutil
import signal
import socket
import subprocess
import time
from contextlib import ExitStack

import pytest
from helpers import clean_environment

KERNEL = """
import kfuzz

def pool(x, **p):
    y = kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", p, {{"x": x}}))["y"]
    if {fault}:
        y.view("u1")[..., -1] ^= 64
    return y
"""
RUN = ("run", "cv18xx.max_pool", "--target", "mine:pool", "-j1")
FIRST, SECOND = 'p["stride_w"] > 2', "len(x) > 2"


@pytest.mark.slow
def test_nights(folder):
    def night(seed, fault, status):
        folder.write("mine.py", KERNEL.format(fault=fault) + "#" * seed)
        options = ("--seed", seed, "--cases", 60, "--corpus", "corpus", "--out", "out")
        folder.kfuzz(*RUN, *options, status=status)
        summary = folder.summary("out")
        return summary, (summary["new"], summary["known"], [f["id"] for f in summary["fixed"]])

    summary, ((name,), _, _) = night(1, FIRST, status=1)
    assert "was missing" in summary["notes"][0]
    assert f"kfuzz accept out/findings/{name}.json" in (folder.path / "out/report.html").read_text()
    accept = ("accept", f"out/findings/{name}.json", "--reason", "no network has it", "--where")
    assert "does not meet" in folder.kfuzz(*accept, "stride_w > 9", status=2).stderr
    folder.kfuzz(*accept, "stride_w > 2")
    assert night(2, FIRST, status=0)[1] == ([], [name], [])
    assert "no network has it" in (folder.path / "out/report.html").read_text()

    (second,), known, _ = night(3, f"{FIRST} or {SECOND}", status=1)[1]
    assert known == [name]
    # No case of this night meets the second fault, so only the corpus can.
    folder.kfuzz(*RUN, "--cases", 1, "--where", "batch == 1", "--corpus", "corpus", status=1)
    summary, outcome = night(4, "False", status=0)
    assert outcome == ([], [], sorted([name, second]))
    assert [each["new"] for each in summary["history"]] == [1, 0, 1, 1]
    # A fault that comes back is new again, under its old name.
    assert night(5, SECOND, status=1)[1][0] == [second]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.fixture
def spawn(folder):
    """Starts commands that are killed, with their children, when the test ends."""

    def kill(process):
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    with ExitStack() as stack:

        def start(*words, **options):
            options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
            command = folder.command(*words)
            process = subprocess.Popen(command, cwd=folder.path, process_group=0, **options)
            stack.callback(kill, process)
            return process

        yield start


@pytest.mark.slow
def test_every_way_of_spreading_a_run_gives_the_same(folder, spawn):
    folder.write("mine.py", KERNEL.format(fault=FIRST))
    folder.write(
        "test_mine.py", 'import kfuzz\ntest_it = kfuzz.fuzz_test("cv18xx.max_pool", "mine:pool")'
    )
    scheduler, ports = f"tcp://127.0.0.1:{free_port()}", [free_port(), free_port()]
    quiet = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")
    spawn("dask", "scheduler", *quiet, "--port", scheduler.rpartition(":")[2])
    spawn("dask", "worker", scheduler, *quiet[:3], "--nworkers", 2)
    for port in ports:
        spawn("execnet.script.socketserver", f"127.0.0.1:{port}")

    run = (*RUN, "--seed", 1, "--cases", 310)
    folder.kfuzz(*run, "--out", "one", status=1)
    for shard in (1, 2, 3, 4):
        folder.kfuzz(*run, "--shard", f"{shard}/4", "--out", f"shard{shard}", status=None)
    shards = ["shard1", "shard2", "shard3", "shard4"]
    folder.kfuzz("report", *shards, "--out", "merged", status=1)
    folder.kfuzz(*run, "--scheduler", scheduler, "--out", "dask", status=1)
    sockets = [f"--tx=socket=127.0.0.1:{port}//chdir={folder.path}" for port in ports]
    options = ("--dist=load", "--kfuzz-seed=1", "--kfuzz-cases=310", "--kfuzz-out=xdist")
    folder.pytest(*sockets, *options, status=1)

    def outcome(name):
        findings = [finding | {"replay": ""} for finding in folder.findings(name)]
        return folder.summary(name)["tallies"], findings

    for name in ("merged", "dask", "xdist"):
        assert outcome(name) == outcome("one"), name
        assert (folder.path / name / "report.html").exists()


def test_a_missing_shard_is_never_a_pass(folder):
    run = ("run", "cv18xx.max_pool", "--target", "reference", "--seed", 1, "--cases", 101)
    folder.kfuzz(*run, "--shard", "2/2", "--out", "b")
    done = folder.kfuzz("report", "b", "--out", "merged", status=2)
    assert "shard 1/2 of seed 1 is missing" in done.stderr
    assert folder.summary("merged")["status"] == "incomplete"
    assert "<error" in (folder.path / "merged/junit.xml").read_text()
    shutil.copytree(folder.path / "b", folder.path / "copy")
    assert "count twice" in folder.kfuzz("report", "b", "copy", "--out", "merged", status=2).stderr


@pytest.mark.parametrize("victim", ["worker", "run"])
@pytest.mark.slow
def test_a_kill_leaves_files_that_open_and_replay(folder, spawn, victim):
    folder.write("mine.py", KERNEL.format(fault=FIRST))
    run = spawn("kfuzz", *RUN[:-1], "-j2", "--time", "10m", "--out", "out")
    while not list(folder.path.glob("out/findings/*.json")) and run.poll() is None:
        time.sleep(0.02)
    if victim == "run":
        os.killpg(run.pid, signal.SIGKILL)
    else:
        workers = subprocess.check_output(["pgrep", "-P", str(run.pid)]).split()
        os.kill(int(workers[-1]), signal.SIGKILL)
    assert run.wait() == (-signal.SIGKILL if victim == "run" else 1)
    assert all(json.loads(file.read_text()) for file in folder.path.glob("out/**/*.json"))
    assert "FIXED" not in folder.kfuzz("replay", "out", "--target", "mine:pool", status=1).stdout
    folder.kfuzz("report", "out", "--out", "merged", status=1)
    assert folder.summary("merged")["status"] == "incomplete"


def test_shards_of_two_runs_do_not_complete_each_other(folder):
    run = ("run", "cv18xx.max_pool", "--fix", "all", "--seed", 1, "--cases", 101, "--target")
    for shard, target in ((1, "cv180x"), (2, "cv181x")):
        folder.kfuzz(*run, target, "--shard", f"{shard}/2", "--out", target)
    folder.kfuzz("report", "cv180x", "cv181x", "--out", "merged", status=2)


@pytest.mark.slow
def test_what_is_remembered_hides_nothing_else(folder):
    def run(fault, *options, status):
        folder.write("mine.py", KERNEL.format(fault=fault))
        folder.kfuzz(*RUN, "--seed", 1, "--cases", 99, "--out", "out", *options, status=status)
        return folder.summary("out")

    (narrow,) = run(FIRST, "--where", "stride_w > 4", "--corpus", "corpus", status=1)["new"]
    folder.kfuzz("accept", f"out/findings/{narrow}.json", "--reason", "rare")
    folder.write("corpus/history/damaged.json", "")
    summary = run(f"{SECOND} or p['stride_w'] > 4", "--corpus", "corpus", status=1)
    assert (len(summary["new"]), summary["known"]) == (1, [narrow])
    assert "damaged.json" in summary["notes"][0]
    # The accepted case now raises, and the search is kept away from it.
    summary = run("1 // (p['stride_w'] < 5) == 0", "--where", "stride_w < 3", status=1)
    (finding,) = folder.findings("out")
    assert summary["new"] == [finding["id"]]
    assert (finding["kind"], finding["trigger"]["needs"]) == ("exception", ["stride_w > 4"])


@pytest.mark.slow
def test_sigterm_under_pytest_still_writes_the_reports(folder, spawn):
    folder.write("test_it.py", 'import kfuzz\ntest_it = kfuzz.fuzz_test("zynq.scale", fix="all")')
    run = spawn(
        "pytest",
        "-p",
        "no:hypothesispytest",
        "-s",
        "--kfuzz-time=10m",
        "--kfuzz-out=out",
        stdout=subprocess.PIPE,
        env=clean_environment(),
    )
    next(line for line in run.stdout if b"kfuzz: seed" in line)
    run.terminate()
    run.communicate()
    assert (run.returncode, folder.summary("out")["status"]) == (2, "interrupted")
    assert (folder.path / "out/report.html").exists()
