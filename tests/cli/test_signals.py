"""A stop signal ends a run, whenever it arrives."""

import signal

import pytest

pytestmark = pytest.mark.slow

PLUGIN = """
import os, signal

def stop():
    if signals:
        signal.raise_signal(signals.pop())

class Garbage:
    def __del__(self):
        stop()

signals = [signal.{name}]
{when}
"""
AT_FORK = "os.register_at_fork(before=stop)"
AFTER_FORK = "os.register_at_fork(after_in_parent=stop)"
IN_A_UNIT = """
from kfuzz.engine.run.unit import UnitRunner
run = UnitRunner.run
UnitRunner.run = lambda *arguments: ({}, run(*arguments))[1]
"""
RUN = ("run", "cv18xx.max_pool", "--target=reference", "--seed=1", "--out=out")


def with_signal(folder, name, when):
    folder.write("plugin.py", PLUGIN.format(name=name, when=when))
    folder.write("kfuzz.toml", 'plugins = "plugin.py"')


@pytest.mark.parametrize(
    ("name", "when", "jobs"),
    [
        ("SIGTERM", AT_FORK, 2),
        ("SIGTERM", AFTER_FORK, 2),
        ("SIGHUP", AT_FORK, 2),
        ("SIGTERM", IN_A_UNIT.format("bool(Garbage())"), 1),
        ("SIGHUP", IN_A_UNIT.format("stop()"), 1),
    ],
    ids=["before-fork", "after-fork", "hup-at-fork", "finaliser", "hup"],
)
def test_a_signal_stops_the_run(folder, name, when, jobs):
    with_signal(folder, name, when)
    done = folder.kfuzz(*RUN, "--cases=20000", "-j", jobs, status=130)
    assert (folder.summary("out")["status"], done.stderr) == ("interrupted", "")


@pytest.mark.parametrize("action", ["stop()", "bool(Garbage())"])
def test_a_signal_stops_pytest_too(folder, action):
    with_signal(folder, "SIGHUP", IN_A_UNIT.format(action))
    test = 'test_it = kfuzz.fuzz_test("cv18xx.max_pool", "reference", cases=20000)'
    folder.write("test_it.py", f"import kfuzz\n{test}")
    folder.pytest("--kfuzz-out=out", status=2)
    assert folder.summary("out")["status"] == "interrupted"


def test_a_run_under_nohup_goes_on(folder):
    with_signal(folder, "SIGHUP", IN_A_UNIT.format("stop()"))
    usual = signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        folder.kfuzz(*RUN, "--cases=10", "-j1")
    finally:
        signal.signal(signal.SIGHUP, usual)
