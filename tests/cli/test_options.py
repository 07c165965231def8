"""Options of the commands and of pytest that no other test uses."""

import json

import pytest
from release_0_1.support import SAMPLES, assert_kept, copy_project, kernels_run, read, run

slow = pytest.mark.slow
SMALL = ("--where", "footprint <= 200")
POOL = "kernels.py:faulty_max_pool"


@pytest.fixture
def project(folder, monkeypatch):
    return copy_project(folder, monkeypatch)


@slow
def test_the_flags_of_run(project):
    options = ("--target", POOL, "--against", "cv182x", "--fix", "all", "--limits", "cv181x")
    where = (*SMALL, "--where", "pad_left == pad_right")
    summary = run(project, "cv18xx.max_pool", *options, *where)
    subject = {"target": POOL, "against": "cv182x", "limits": "cv181x"}
    assert_kept([{"cases": 10, "failed": 0, "subject": subject}], summary["tallies"])

    options = ("--target", "zynq-v1", "--target", "zynq-v2", "--only-defect", "v2-ew-relu-dropped")
    summary = run(
        project, "zynq.ew_add", "zynq.concat", *options, *SMALL, "--where", "relu", cases=30
    )
    assert summary["known"] == ["v2-ew-relu-dropped"]
    assert "zynq.ew_add" in kernels_run(summary, "zynq-v1")

    options = ("--target", "model", "--where", "amount == 2", "--accepted", "accepted")
    shards = [run(project, *options, "--shard", f"{i}/2", cases=400) for i in (1, 2)]
    assert [summary["shard"] for summary in shards] == ["1/2", "2/2"]
    assert sum(summary["cases"] for summary in shards) == 400

    options = ("--target", "model", "--where", "amount == 1 and length > 4", "--fail-fast")
    assert run(project, *options, cases=1000, status=1)["cases"] < 1000

    project.kfuzz("run", "--target", "nearly", "--time", "1s", "--jobs", 1)
    (out,) = (project.path / "reports").glob("*/run.json")
    assert read(out)["cases"] > 0


@slow
def test_the_flags_of_eval(project):
    def evaluate(*options):
        return json.loads(project.kfuzz("eval", "findings/vendor-jobs.json", *options).stdout)

    wrong, right = evaluate()["outputs"], evaluate("--target", "reference")["outputs"]
    assert wrong != right
    assert evaluate("--fix", "v2-ew-relu-dropped")["outputs"] == right
    assert evaluate("--only-defect", "v2-fc-stale-bias")["outputs"] == right
    assert len(evaluate("--trace")["jobs"]) == 1


def test_the_flags_of_replay_and_accept(project):
    project.kfuzz("replay", "findings/vendor.json", "--against", "cv182x")
    options = ("--reason", "Ticket 1", "--where", "length > 4", "--where", "amount == 1")
    project.kfuzz("accept", "findings/mismatch.json", *options, "--accepted", "ours")
    summary = run(project, "--target", "model", "--where", "amount == 1", "--accepted", "ours")
    assert summary["known"] == [read(SAMPLES / "findings/mismatch.json")["id"]]


@slow
def test_shrink(project):
    project.kfuzz("shrink", "cases/one.json", status=1)
    (finding,) = project.findings("reports/shrunk")
    assert (finding["kind"], finding["case"]["inputs"]["x"]["shape"]) == ("mismatch", [1, 5])
    options = ("--target", POOL, "--against", "cv182x", "--fix", "all", "--limits", "cv181x")
    options += ("--time", "5s", "--out", "out")
    project.kfuzz("shrink", "findings/against.json", *options, status=1)
    assert_kept(
        [{"kind": "mismatch", "target": POOL, "against": "cv182x"}], project.findings("out")
    )


@slow
@pytest.mark.parametrize("language", ["c", "c++", "python"])
def test_init_writes_a_project_that_passes(folder, language):
    folder.kfuzz("init", "nn.max_pool2d", "--language", language)
    folder.kfuzz("build", status=None if language == "python" else 0)
    assert run(folder)["cases"] == 10


@pytest.mark.parametrize(
    "options",
    ["", "--board qemu-m55", "--example depthwise", "--example python", "--example operator"],
)
def test_init_takes_its_flags(folder, options):
    folder.kfuzz("init", *options.split())
    assert (folder.path / "kfuzz.toml").exists()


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
