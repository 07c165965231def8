"""Runners that the user writes from docs/reference/protocol.md, or builds from the C runtime."""

import json
import re

import pytest
from helpers import json_lines, need
from release_0_1.support import (
    SAMPLES,
    assert_kept,
    configure,
    copy_project,
    kernels_run,
    run,
    shell,
)

slow = pytest.mark.slow
DTYPES = {"int8": 1, "int16": 2, "int32": 4, "int64": 8, "uint8": 1, "uint16": 2, "uint32": 4}
DTYPES |= {"uint64": 8, "float16": 2, "float32": 4, "float64": 8, "bfloat16": 2}


@pytest.fixture
def project(folder, monkeypatch):
    return copy_project(folder, monkeypatch)


def test_each_dtype_keeps_its_code(project):
    configure(project, "wire.toml")
    tensors = [
        {"dtype": dtype, "shape": [2, 1], "hex": bytes(range(1, 2 * size + 1)).hex()}
        for dtype, size in DTYPES.items()
    ]
    cases = [json.dumps({"kernel": "my.copy", "inputs": {"x": x}}) for x in tensors]
    project.write("cases.jsonl", "\n".join(cases))
    printed = json_lines(project.kfuzz("eval", "cases.jsonl", "--target", "wire").stdout)
    assert_kept([{"outputs": {"y": x}} for x in tensors], printed)
    assert run(project, "my.copy", "--target", "wire")["cases"] == 10


@slow
@pytest.mark.parametrize(
    ("outcome", "kind"),
    [(2, "error"), (3, "overrun"), (4, "modified-input"), (7, "crash"), (8, "hang")],
)
def test_each_outcome_keeps_its_meaning(project, monkeypatch, outcome, kind):
    configure(project, "wire.toml")
    monkeypatch.setenv("OUTCOME", str(outcome))
    printed = project.kfuzz("replay", "findings/mismatch.json", "--target", "wire", status=1).stdout
    assert kind in re.findall(r"[\w-]+", printed)


@slow
@pytest.mark.parametrize("suffix", ["c", "cpp"])
def test_an_adapter_builds_and_passes(project, suffix):
    need("c++")
    (project.path / "adapter.c").rename(project.path / f"adapter.{suffix}")
    text = (SAMPLES / "kfuzz.toml").read_text()
    project.write("kfuzz.toml", text.replace("adapter.c", f"adapter.{suffix}"))
    summary = run(project, "--target", "native", cases=20)
    assert kernels_run(summary, "native") == ["my.scale", "nn.conv2d", "nn.max_pool2d"]
    assert summary["cases"] == 60


def behind_a_command(project):
    text = (SAMPLES / "kfuzz.toml").read_text()
    text = text.replace('sources = ["adapter.c"]', 'command = "./right"')
    text = text.replace('sources = ["faulty.c"]', 'command = "./faulty"')
    project.write("kfuzz.toml", text.replace("sanitize = false", ""))


@slow
def test_a_runner_can_be_built_by_hand_with_a_port(project):
    project.kfuzz("build", "native", "--out", "right")
    project.kfuzz("build", "--runtime", "copy")
    sources = "-Icopy copy/kfuzz_core.c copy/kfuzz_runner.c"
    shell(project, f"cc {sources} port.c faulty.c -o faulty")
    behind_a_command(project)
    assert run(project, "my.scale", "--target", "native")["cases"] == 10
    file = "findings/crash.json"
    assert "BusFault" in project.kfuzz("replay", file, status=1).stdout
    shell(project, f"cc {sources} copy/kfuzz_posix.c adapter.c -o right")
    assert run(project, "my.scale", "--target", "native")["cases"] == 10
