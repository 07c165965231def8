"""Under pytest, a fault of the environment or of kfuzz exits with 2, and loses nothing."""

import pytest
from helpers import USER_KERNELS

pytestmark = pytest.mark.slow

TEST = "import kfuzz\ntest_it = kfuzz.fuzz_test('cv18xx.max_pool', {})\n"
RUN = ("--kfuzz-seed=1", "--kfuzz-out=out")
# Runs `{action}` as the function `{name}` is entered for the `{call}`th time.
CONFTEST = """
import itertools, os, signal
from kfuzz.engine.run.folder import RunFolder
from kfuzz.engine.run.unit import UnitRunner
from kfuzz.pytest_plugin.recorder import Recorder

real, calls = {name}, itertools.count(1)
def spoilt(*args, **keywords):
    if next(calls) == {call}:
        {action}
    return real(*args, **keywords)
{name} = spoilt
"""
TERMINATE = "os.kill(os.getpid(), signal.SIGTERM)"


def test_a_target_that_cannot_start_is_one_error(folder):
    folder.write("test_it.py", TEST.format("'missing:pool'"))
    printed = folder.pytest(*RUN, status=2).stdout
    (problem,) = folder.summary("out")["problems"]
    assert "missing" in problem
    assert printed.count(f"error: {problem}") == 1
    assert folder.summary("out")["status"] == "incomplete"
    folder.write("test_other.py", "def test_it(): assert False")
    folder.pytest(*RUN, status=1)


@pytest.mark.parametrize(
    ("name", "call", "action", "status"),
    [
        ("UnitRunner.run", 2, "raise MemoryError", "incomplete"),
        ("UnitRunner.run", 2, TERMINATE, "interrupted"),
        ("Recorder._shrink_known", 1, TERMINATE, "interrupted"),
        ("Recorder._shrink_known", 1, "raise OSError('no more files')", "incomplete"),
    ],
)
def test_a_run_that_is_cut_short_keeps_its_cases(folder, name, call, action, status):
    folder.write("conftest.py", CONFTEST.format(name=name, call=call, action=action))
    cases = 401 if call == 2 else 100  # with 401, the first part has two units
    folder.write("test_it.py", TEST.format(f"'reference', cases={cases}"))
    assert "Traceback" not in folder.pytest(*RUN, "-kpart1", status=2).stdout
    assert (folder.summary("out")["status"], folder.summary("out")["cases"]) == (status, 100)
    assert (folder.path / "out/report.html").exists()


def test_a_signal_does_not_spoil_the_reports(folder):
    folder.write("conftest.py", CONFTEST.format(name="RunFolder.close", call=1, action=TERMINATE))
    folder.write("test_it.py", TEST.format("'reference', cases=1"))
    folder.pytest(*RUN)
    assert (folder.path / "out/report.html").exists()


def test_a_finding_outlives_an_error(folder):
    folder.write("mine.py", USER_KERNELS)
    conftest = CONFTEST.format(name="UnitRunner.run", call=2, action="raise MemoryError")
    folder.write("conftest.py", conftest)
    folder.write("test_it.py", TEST.format("'mine:raises', cases=401"))
    folder.pytest(*RUN, "-kpart1", status=1)
    assert folder.findings("out")[0]["kind"] == "exception"
    assert "ran out of memory" in folder.summary("out")["problems"][0]


def test_a_worker_that_dies_is_no_finding(folder):
    folder.write(
        "conftest.py", CONFTEST.format(name="UnitRunner.run", call=1, action="os._exit(9)")
    )
    folder.write("test_it.py", TEST.format("'reference', cases=1"))
    assert "error: an xdist worker died" in folder.pytest(*RUN, "-n1", status=2).stdout


@pytest.mark.parametrize("workers", ["-n0", "-n1"])
def test_a_file_that_cannot_be_collected_leaves_no_earlier_pass(folder, workers):
    folder.kfuzz("run", "cv18xx.max_pool", "--target", "reference", "--cases", 1, "--out", "out")
    folder.write("test_it.py", TEST.format("target=kfuzz"))
    assert "not the module kfuzz" in folder.pytest(*RUN, workers, status=2).stdout
    assert folder.summary("out")["problems"] == ["pytest could not collect test_it.py"]


def test_listing_fixtures_is_no_run(folder):
    folder.write("test_it.py", TEST.format("'reference'"))
    folder.pytest(*RUN, "--fixtures")
    assert not (folder.path / "out").exists()


def test_an_empty_option_is_refused(folder):
    assert "--kfuzz-corpus is empty" in folder.pytest("--kfuzz-corpus=", status=4).stderr
