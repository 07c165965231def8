"""Follows docs/guides/testing-pallas-kernels.md."""

import re
import shlex

import pytest
from helpers import ROOT, need_module


@pytest.mark.slow
def test_the_guide_finds_replays_and_mends_the_fault(folder):
    need_module("jax")
    guide = (ROOT / "docs/guides/testing-pallas-kernels.md").read_text()
    commands = re.findall(r"^```sh\nkfuzz (.*)\n```", guide, re.MULTILINE)
    init, find, replay, replay_again, run_again = map(shlex.split, commands)
    folder.kfuzz(*init)
    folder.kfuzz(*find, status=1)
    (finding,) = folder.findings("first")
    assert finding["trigger"]["needs"] == ["k % 128 != 0", "k > 128"]
    assert finding["facts"]["k"] == 129
    assert folder.summary("first")["compilations"] <= 100
    folder.kfuzz(*replay, status=1)

    kept, added = re.search(r"```diff\n (.*)\n\+(.*)\n```", guide).groups()
    source = (folder.path / "matmul.py").read_text()
    folder.write("matmul.py", source.replace(kept, f"{kept}\n{added}"))
    assert "FIXED" in folder.kfuzz(*replay_again).stdout
    folder.kfuzz(*run_again)
