"""Accepting the bug of a guide hides no other bug of the same kernel."""

import json
import re

import pytest
from helpers import ROOT

pytestmark = pytest.mark.slow
RUN = ("run", "-j1", "--out", "out")
TILED = """
[targets.tiled]
kernels = ["nn.matmul"]
python = "my_kernels:matmul"
supports = ["dtype == float32"]
enforces = ["not transpose_a", "not transpose_b"]
tiles = { k = 8 }
"""


def edit(folder, name, old, new):
    text = (folder.path / name).read_text()
    assert old in text
    folder.write(name, text.replace(old, new))


def accept_the_bug(folder, cases):
    folder.kfuzz(*RUN, "--seed", 1, "--cases", cases, status=1)
    (name,) = folder.summary("out")["new"]
    return name, folder.kfuzz("accept", f"out/findings/{name}.json", "--reason", "later").stdout


def new_findings(folder):
    return [finding for finding in folder.findings("out") if not finding["known"]]


def layer(name, k):
    inputs = {"a": {"shape": [4, k]}, "b": {"shape": [k, 4]}}
    return json.dumps({"name": name, "kernel": "nn.matmul", "inputs": inputs})


def test_the_python_guide(folder):
    guide = (ROOT / "docs/guides/testing-python-kernels.md").read_text()
    blocks = re.findall(r"```python[^\n]*\n(.*?)```", guide, re.DOTALL)
    folder.write("my_kernels.py", next(block for block in blocks if "TILE = 8" in block))
    folder.write("kfuzz.toml", TILED)
    name, printed = accept_the_bug(folder, 100)
    assert printed.splitlines()[:-1] == ["Accepted where k % 8 != 0 and k > 8"]
    folder.write("layers.jsonl", f"{layer('tail', 100)}\n{layer('whole', 768)}")
    given = ("--seed", 2, "--cases", 1, "--from", "layers.jsonl")
    assert f"tail: failed by the accepted finding {name}" in folder.kfuzz(*RUN, *given).stdout

    edit(folder, "my_kernels.py", "return y", "return y * 0 + 7 if a.shape[-1] % 32 == 0 else y")
    for options in (("--seed", 2, "--cases", 200), given):
        folder.kfuzz(*RUN, *options, status=1)
        assert folder.summary("out")["known"] == [name]
        (finding,) = new_findings(folder)
        assert finding["trigger"]["needs"] == ["k % 32 == 0"]
    assert finding["layer"] == "whole"


def test_the_tutorial(folder):
    folder.kfuzz("init", "--example", "depthwise")
    name, _ = accept_the_bug(folder, 200)
    folder.kfuzz(*RUN, "--seed", 2, "--cases", 100)
    edit(folder, "depthwise.c", "sums[k] = bias ? bias[c + k] : 0", "sums[k] = bias ? bias[0] : 0")
    folder.kfuzz(*RUN, "--seed", 2, "--cases", 100, "--where", "groups % 8 == 0", status=1)
    assert folder.summary("out")["known"] == [name]
    # The wrong bias may also overflow a sum, which the sanitizer reports apart.
    (wrong,) = (finding for finding in new_findings(folder) if finding["kind"] == "mismatch")
    assert wrong["facts"]["groups"] == 8
