"""Findings, runs, shards, corpora and accepted findings that 0.2 wrote."""

import json
import shutil

import pytest
from release_0_1.support import assert_kept, read, run, without
from release_0_2.support import SAMPLES, lasting

# The sample kernels overflow in NumPy, which outside this suite is no error.
pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
slow = pytest.mark.slow
FINDINGS = {file.stem: read(file) for file in sorted((SAMPLES / "findings").glob("*.json"))}
MISMATCH, SHAPE, EXCEPTION = "my.add-273d3a19", "my.add-40941928", "my.add-cedcab9a"
GUIDE, GUIDE_AS_FUNCTION = "nn.matmul-324dc021", "nn.matmul-171c3004"
TUTORIAL = "nn.conv2d-1118afb2"


def edit(project, name, old, new):
    text = (project.path / name).read_text()
    assert old in text
    project.write(name, text.replace(old, new))


def fix_every_bug(project, monkeypatch):
    monkeypatch.setenv("FIXED", "all")
    edit(project, "depthwise.c", "bias ? bias[k]", "bias ? bias[c + k]")
    edit(project, "my_kernels.py", "a.shape[-1] // TILE", "(a.shape[-1] + TILE - 1) // TILE")


@pytest.mark.parametrize(
    "name",
    [name if name in ("also", "matrix") else pytest.param(name, marks=slow) for name in FINDINGS],
)
def test_a_finding_fails_until_its_bug_is_fixed(project, monkeypatch, name):
    project.kfuzz("replay", f"findings/{name}.json", status=1)
    fix_every_bug(project, monkeypatch)
    project.kfuzz("replay", f"findings/{name}.json", status=0)


@pytest.mark.parametrize("name", FINDINGS)
def test_every_field_of_a_finding_survives_a_report(project, name):
    finding = FINDINGS[name]
    summary = project.summary("run") | {"new": [], "known": [], "fixed": [], "unmerged": {}}
    shutil.rmtree(project.path / "run/findings")
    (project.path / "run/findings").mkdir()
    project.write("run/run.json", json.dumps(summary))
    project.write(f"run/findings/{finding['id']}.json", json.dumps(finding))
    project.kfuzz("report", "run", "--out", "out", status=1)
    assert_kept([lasting(finding)], project.findings("out"))


@slow
def test_a_provisional_finding_can_be_finished(project):
    project.kfuzz("shrink", "findings/provisional.json", "--out", "out", status=1)
    (finding,) = project.findings("out")
    assert (finding["kind"], finding["provisional"]) == ("mismatch", False)


def test_a_run_survives_a_report(project):
    project.kfuzz("report", "run", "--out", "out", status=1)
    old, new = project.summary("run"), project.summary("out")
    assert (new["new"], new["known"]) == ([MISMATCH], [SHAPE])
    # A report has no plan, and takes its history from a corpus.
    assert_kept(without(old, "format", "version", "plan", "history", "fixed"), new)
    assert_kept([*map(lasting, old["fixed"])], new["fixed"])
    assert_kept([*map(lasting, project.findings("run"))], project.findings("out"))
    for name in ("report.html", "junit.xml", "summary.md"):
        assert MISMATCH in (project.path / "out" / name).read_text()


def test_folders_of_findings_replay(project, monkeypatch):
    project.kfuzz("replay", "run", status=1)
    project.kfuzz("replay", "corpus/findings", status=1)
    monkeypatch.setenv("FIXED", "all")
    project.kfuzz("replay", "run", "run/fixed", "corpus/findings", "shards/1", status=0)


def test_shards_merge_without_losing_a_failure(project):
    project.kfuzz("report", "shards/1", "shards/2", "--out", "out", status=1)
    old, new = read(SAMPLES / "shards/merged.json"), project.summary("out")
    # A later release may keep apart the findings that 0.2 joined.
    assert_kept(without(old, "format", "version", "new"), new)
    assert set(new["new"]) >= set(old["new"])
    assert sum(finding["hits"] for finding in project.findings("out")) == old["failed"]


def test_a_corpus_keeps_its_findings_and_its_history(project, monkeypatch):
    monkeypatch.setenv("FIXED", "shape")
    options = ("--target", "model", "--where", "amount == 0", "--corpus", "corpus")
    summary = run(project, *options, status=1)
    assert sorted(summary["new"]) == [MISMATCH, EXCEPTION]
    regressions = [each["id"] for each in project.findings("out") if each["regression"]]
    assert regressions == [EXCEPTION]
    assert [finding["id"] for finding in summary["fixed"]] == [SHAPE]
    nights = [read(file) for file in sorted((SAMPLES / "corpus/history").iterdir())]
    assert_kept(nights, summary["history"])
    for name in (MISMATCH, SHAPE, EXCEPTION):
        file = f"corpus/findings/{name}.json"
        old, new = read(SAMPLES / file), read(project.path / file)
        assert_kept({key: old[key] for key in ("kind", "first_seen", "case")}, new)
        assert new["fixed"] == (name == SHAPE)


@slow
def test_a_run_starts_from_what_the_corpus_has_learned(project, monkeypatch):
    fix_every_bug(project, monkeypatch)
    summary = run(project, "--target", "depthwise", "--corpus", "corpus", cases=30)
    points = read(SAMPLES / "corpus/learned/nn.conv2d-depthwise.json")["points"]
    assert summary["sources"]["corpus"] == len(points)


@slow
@pytest.mark.parametrize(
    ("name", "options"),
    [
        (GUIDE, ["--target", "tiled"]),
        (GUIDE_AS_FUNCTION, ["nn.matmul", "--target", "my_kernels:matmul", "--allow-untested", 1]),
        (TUTORIAL, ["--target", "depthwise", "--where", "groups > 8 and groups % 8 != 0"]),
        (SHAPE, ["--target", "model", "--where", "amount == 2"]),
        ("my.add-11236efe", ["--target", "either"]),
        ("my.add-9d08c4c6", ["--target", "stale", "--where", "length == 3"]),
    ],
    ids=["guide", "guide-as-function", "tutorial", "shape", "also", "earlier-call"],
)
def test_an_accepted_finding_fails_no_run(project, monkeypatch, name, options):
    options = [*options, "--accepted", "accepted"]
    if name == GUIDE_AS_FUNCTION:
        options += ["--where", "dtype == float32"]
    summary = run(project, *options, cases=60)
    assert summary["failed"] > 0
    assert (summary["new"], summary["known"]) == ([], [name])
    (finding,) = project.findings("out")
    assert finding["reason"] == read(SAMPLES / f"accepted/{name}.json")["reason"]
    fix_every_bug(project, monkeypatch)
    assert [finding["id"] for finding in run(project, *options)["fixed"]] == [name]


def test_every_accepted_finding_opens(project):
    options = ("--target", "model", "--where", "amount == 0", "--accepted", "accepted")
    assert run(project, *options)["known"] == [SHAPE]


@slow
@pytest.mark.parametrize(
    ("name", "options", "file", "old", "new"),
    [
        (GUIDE, ["tiled"], "my_kernels.py", "return y", "return y + (a.shape[-1] % 32 == 0)"),
        (
            SHAPE,
            ["model", "--where", "amount == 2"],
            "kernels.py",
            "x.shape[1] > 4",
            "x.shape[1] > 2",
        ),
        ("my.add-11236efe", ["either"], "kernels.py", "amount == 4", "amount >= 4"),
    ],
    ids=["guide", "shape", "also"],
)
def test_an_accepted_finding_covers_no_more_than_it_prints(project, name, options, file, old, new):
    edit(project, file, old, new)
    summary = run(project, "--target", *options, "--accepted", "accepted", cases=100, status=1)
    assert summary["known"] == [name]
