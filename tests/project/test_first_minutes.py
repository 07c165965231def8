"""The README's first commands, as a newcomer runs them."""

import re

import pytest
from helpers import ROOT

README = (ROOT / "README.md").read_text()


@pytest.mark.slow
def test_the_examples_bug_is_found_replayed_and_fixed(folder, monkeypatch):
    monkeypatch.setenv("CC", "false")  # the example needs no compiler
    init, test = (line.split()[1:] for line in re.findall(r"^\$ (.*)", README, re.M))
    folder.kfuzz(*init)
    folder.pytest(*test, "--maxprocesses=2", "--kfuzz-seed=1", status=1)
    summary = folder.summary("first")
    targets = {tally["subject"]["target"] for tally in summary["tallies"] if tally["cases"]}
    assert targets == {"driver", "cv181x", "zynq-kd"}
    (finding,) = (finding for finding in folder.findings("first") if not finding["known"])
    assert finding["trigger"]["needs"] == ["pad_left != pad_right"]
    assert finding["trigger"]["confidence"] == "confirmed"
    assert finding["replay"] in README
    replay = finding["replay"].split()[1:]
    folder.kfuzz(*replay, status=1)

    old, new = ("".join(re.findall(rf"^\{sign}( {{8}}.*\n)", README, re.M)) for sign in "-+")
    folder.write("driver.py", (folder.path / "driver.py").read_text().replace(old, new))
    assert "FIXED" in folder.kfuzz(*replay).stdout
    folder.kfuzz("run", "-j1", "--seed", 2, "--cases", 200)
