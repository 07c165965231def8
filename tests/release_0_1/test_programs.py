"""Programs, configurations, adapters and runners that were written for 0.1."""

import json
import re

import pytest
from helpers import json_lines, need
from release_0_1.support import (
    NN,
    SAMPLES,
    assert_kept,
    configure,
    kernels_run,
    kinds_now,
    kinds_then,
    run,
    shell,
)

slow = pytest.mark.slow
EVERY_KERNEL = "cases/every_kernel.jsonl.gz"
DTYPES = {"int8": 1, "int16": 2, "int32": 4, "int64": 8, "uint8": 1, "uint16": 2, "uint32": 4}
DTYPES |= {"uint64": 8, "float16": 2, "float32": 4, "float64": 8, "bfloat16": 2}


def narrow_patterns(project, name):
    """Apply the changelog's upgrade step for a target that has only the four kernels of 0.1."""
    project.write(name, (project.path / name).read_text().replace('"nn.*"', '"nn.[acm]*2d"'))


@slow
def test_a_program_that_uses_every_public_name(project):
    narrow_patterns(project, "program.py")
    project.pytest("program.py", "--kfuzz-seed", 1, "--kfuzz-out", "out")
    summary = project.summary("out")
    assert (summary["seed"], summary["status"], summary["new"]) == (1, "complete", [])
    assert kernels_run(summary, "standard") == NN
    assert kernels_run(summary, "kernels:any_nn") == NN
    tallies = {tally["subject"]["target"]: tally for tally in summary["tallies"]}
    assert {"zynq-v1", "zynq-v2"} <= tallies.keys()
    assert tallies["nearly"]["cases"] == 20
    assert tallies["nearly"]["bins"]["rows == pairs"]
    assert tallies["cv180x"]["negative"] > 0
    subject = {"against": "cv182x", "limits": "cv181x"}
    assert_kept({"cases": 20, "subject": subject}, tallies["kernels.py:int8_max_pool"])


@slow
def test_the_options_of_pytest(project, monkeypatch):
    test = 'kfuzz.fuzz_test("my.add", "model", where="amount <= 3")'
    project.write("test_it.py", f"import kfuzz\ntest_it = {test}\n")
    folders = ("--kfuzz-corpus", "corpus", "--kfuzz-accepted", "accepted", "--kfuzz-out", "out")
    project.pytest("test_it.py", "--kfuzz-replay=findings/mismatch.json", status=1)
    monkeypatch.setenv("MENDED", "mismatch")
    project.pytest("test_it.py", "--kfuzz-replay=findings/mismatch.json")
    project.pytest("test_it.py", "--kfuzz-cases", 7, "--kfuzz-seed", 3, *folders, status=1)
    expected = {"cases": 7, "seed": 3, "new": ["my.add-9f13a0a5"], "known": ["my.add-b2174c59"]}
    assert_kept(expected | {"fixed": [{"id": "my.add-71196827"}]}, project.summary("out"))
    monkeypatch.setenv("MENDED", "all")
    project.pytest("test_it.py", "--kfuzz-time", "1s", "--kfuzz-out", "timed")
    assert project.summary("timed")["cases"] > 0


def test_a_python_target_gets_the_arguments_that_it_got_and_no_others(project):
    """One more would break a function that has no **params."""
    printed = project.kfuzz("eval", EVERY_KERNEL, "--target", "kernels.py:spy").stdout
    recorded = (SAMPLES / "cases/every_kernel.arguments.jsonl").read_text()
    for old, new in zip(json_lines(recorded), json_lines(printed), strict=True):
        assert sorted(new["refused"].split("; ")) == sorted(old["refused"].split("; "))


def test_a_target_and_a_known_entry_in_pyproject(project):
    (project.path / "kfuzz.toml").unlink()
    (project.path / "configurations/pyproject.toml").rename(project.path / "pyproject.toml")
    narrow_patterns(project, "pyproject.toml")
    summary = run(project, "--where", "stride_w == 2", cases=2)
    assert kernels_run(summary, "mine") == NN
    assert (summary["failed"], summary["new"]) == (8, [])
    reasons = {finding["reason"] for finding in project.findings("out")}
    assert reasons == {"No network of ours has it"}


LIBRARY = """
#include "library.h"
#if !defined(DEFINED) || VALUE != 3 || !defined(FROM_FLAGS) || !defined(FROM_CXX_FLAGS)
#error "a key had no effect"
#endif
extern "C" char from_link;
__attribute__((constructor)) static void use() { char *volatile unused = &from_link; }
"""


@slow
@pytest.mark.parametrize("name", ["kfuzz.toml", "pyproject.toml"])
def test_every_key_of_a_configuration(project, name):
    need("c++")
    text = (SAMPLES / "configurations/every_key.toml").read_text()
    if name == "pyproject.toml":
        text = "[tool.kfuzz]\n" + re.sub(r"(?m)^(\[+)", r"\1tool.kfuzz.", text)
    (project.path / "kfuzz.toml").unlink()
    project.write(name, text)
    (project.path / "library/include").mkdir(parents=True)
    project.write("library/include/library.h", "")
    project.write("library/used.cpp", LIBRARY)
    project.write("library/unused.cpp", "#error")

    summary = run(project, "--target", "model", "--where", "length > 4")
    assert "Ticket 2" in {finding["reason"] for finding in project.findings("out")}
    assert len(summary["history"]) == 2
    run(project, "--target", "strict", "--negative", cases=20, status=1)
    assert {finding["kind"] for finding in project.findings("out")} == {"not-refused"}
    if name == "pyproject.toml":  # the rest are read by now, and once is enough to run them
        return
    targets = ("chip", "pointwise", "built", "board")
    summary = run(project, *(f"--target={target}" for target in targets))
    assert [kernels_run(summary, target) for target in targets] == [
        ["cv18xx.max_pool"],
        ["nn.conv2d"],
        ["nn.conv2d", "nn.max_pool2d"],
        ["my.scale"],
    ]
    assert summary["cases"] == 50


@pytest.mark.parametrize(("amount", "reason"), [(1, "Ticket 1"), (3, "Ticket 3")])
def test_a_known_entry_fails_no_run(project, amount, reason):
    text = (SAMPLES / "configurations/every_key.toml").read_text()
    project.write("kfuzz.toml", re.sub(r"(?m)^(corpus|accepted) = .*", "", text))
    summary = run(project, "--target", "model", "--where", f"amount == {amount} and length > 4")
    assert summary["failed"] == 10
    assert [finding["reason"] for finding in project.findings("out")] == [reason]


@slow
def test_a_runner_gets_the_calls_that_it_got(project):
    configure(project, "wire.toml")
    printed = json_lines(project.kfuzz("eval", EVERY_KERNEL, "--target", "wire").stdout)
    assert all("only my.copy" in line["refused"] for line in printed)
    recorded = json_lines((SAMPLES / "cases/every_kernel.calls.jsonl").read_text())
    calls = json_lines((project.path / "calls.jsonl").read_text())
    assert_kept(recorded, calls)
    # A runner may go by the place of a tensor, and must answer with the outputs in order.
    assert [list(call["tensors"]) for call in calls] == [list(c["tensors"]) for c in recorded]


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
def test_a_runner_that_was_built_from_the_old_runtime(project, monkeypatch):
    shell(project, "cc -c -Isuites/c suites/c/kfuzz_core.c runtime/*.c adapter.c faulty.c")
    shell(project, "cc kfuzz_*.o adapter.o -o right && cc kfuzz_*.o faulty.o -o faulty")
    behind_a_command(project)
    summary = run(project, "--target", "native", "--where", "footprint <= 2000", cases=20)
    assert summary["cases"] == 60
    names = ["error", "overrun", "unwritten", "uninitialised", "alignment", "modified-input"]
    found = kinds_now(project, names, "--target", "dsp", "--where", "amount == 0")
    assert found == kinds_then(names)
    # Behind a command these have no symbols, and so not the site that was stored.
    project.kfuzz("replay", "findings/crash.json", status=1)
    project.kfuzz("replay", "findings/hang.json", status=1)
    monkeypatch.setenv("MENDED", "all")
    project.kfuzz("replay", "findings/crash.json", "findings/hang.json")


@slow
def test_a_build_of_ones_own_and_an_old_port(project):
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
