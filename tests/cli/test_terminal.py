"""What a run and `kfuzz list` print."""

import re
import shlex

import pytest
from helpers import USER_KERNELS

from kfuzz.cli import progress

slow = pytest.mark.slow
TWO_FAULTS = """
def two_faults(x, **p):
    if p["stride_w"] > 2:
        raise ValueError("no such stride")
    return swaps_pads(x, **p)

def sluggish(x, **p):
    time.sleep(0.1)
    return right(x, **p)
"""


def screen_lines(text):
    return sum(len(line) // 101 + 1 for line in text.splitlines())


def run_mine(folder, function, *words, status):
    folder.write("mine.py", USER_KERNELS + TWO_FAULTS)
    target = ("cv18xx.max_pool", "--target", f"mine:{function}", "--where", "footprint < 300")
    return folder.kfuzz("run", *target, "--seed", 1, "--out", "out", *words, status=status).stdout


@slow
def test_a_run_of_every_model_fits_one_screen(folder):
    printed = folder.kfuzz("run", "--cases", 20, "--seed", 1, "--out", "out").stdout
    assert screen_lines(printed) <= 30
    assert re.search(r"Tested 27 kernels on cv180x, .*zynq-v2", printed)
    assert printed.count("KNOWN (") == 1
    assert "Cases refused" in printed
    assert printed.splitlines()[-1].startswith("No new finding")
    for command in re.findall(r"kfuzz (coverage .*|replay .*)", printed):
        assert folder.kfuzz(*shlex.split(command), status=None).returncode in (0, 1)
    assert "kfuzz coverage out" in printed

    details = folder.kfuzz("report", "out", "--out", "again", "--verbose").stdout
    assert len(re.findall(r"^(?:cv18xx|zynq)\.\w+ ", details, re.MULTILINE)) == 85
    assert all(name in details for name in folder.summary("out")["known"])


@slow
def test_one_new_finding_is_shown_and_each_other_gets_a_line(folder):
    printed = run_mine(folder, "two_faults", "--cases", 60, status=1)
    assert len(folder.findings("out")) == 2
    assert screen_lines(printed) <= 34  # with three on sizes, and perhaps one on progress
    assert printed.count("\n  replay ") == 1
    flowing = " ".join(printed.split())
    for finding in folder.findings("out"):
        assert finding["id"] in printed
        assert all(need in flowing for need in finding["trigger"]["needs"])
    assert "Tested only where: footprint < 300" in printed
    assert "Next: " in printed
    assert printed.splitlines()[-1].startswith("2 new findings")
    details = folder.kfuzz("report", "out", "--out", "again", "-v", status=1).stdout
    assert details.count("\n  replay ") == 2


@slow
def test_a_pipe_is_told_of_progress_even_within_one_unit(folder, monkeypatch):
    monkeypatch.setattr(progress, "SHORTEST_PAUSE", 0.2)
    printed = run_mine(folder, "sluggish", "--cases", 25, status=0)
    counts = re.findall(r"^After \d+ s: (\d+) of 25 cases", printed, re.MULTILINE)
    assert any(0 < int(count) < 25 for count in counts)
    assert printed.splitlines()[-1].startswith("No new finding")


def test_list_is_grouped_by_family_and_device(folder, monkeypatch):
    listed = folder.kfuzz("list").stdout
    monkeypatch.setenv("KFUZZ_CACHE", str(folder.path / "empty"))
    assert folder.kfuzz("list").stdout == listed  # whether or not the simulator is installed
    assert "`kfuzz setup sophgo`" in listed
    assert screen_lines(listed) <= 40
    assert re.search(r"^  nn +nn\.\w+ nn\.conv2d", listed, re.MULTILINE)
    assert re.search(r"^  zynq-v2 +v2-fc-stale-bias", listed, re.MULTILINE)
    assert re.search(r"devices +zynq-v1, zynq-v2", folder.kfuzz("list", "fc-chw-order").stdout)
