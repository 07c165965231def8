"""The keys of a configuration, in kfuzz.toml and in pyproject.toml."""

import re

import pytest
from helpers import need
from release_0_1.support import SAMPLES, copy_project, kernels_run, run

slow = pytest.mark.slow
NN = ["nn.avg_pool2d", "nn.conv2d", "nn.conv_transpose2d", "nn.max_pool2d"]


@pytest.fixture
def project(folder, monkeypatch):
    return copy_project(folder, monkeypatch)


@slow
def test_a_target_and_a_known_entry_in_pyproject(project):
    (project.path / "kfuzz.toml").unlink()
    text = (SAMPLES / "configurations/pyproject.toml").read_text()
    project.write("pyproject.toml", text.replace('"nn.*"', '"nn.[acm]*2d"'))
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
