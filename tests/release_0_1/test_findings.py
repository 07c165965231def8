"""Findings, runs, shards, corpora and accepted findings that 0.1 wrote."""

import json
import shutil

import pytest
from release_0_1.support import SAMPLES, assert_kept, kinds_now, kinds_then, read, run, without

slow = pytest.mark.slow
FINDINGS = {file.stem: read(file) for file in sorted((SAMPLES / "findings").glob("*.json"))}
IN_PYTHON = ["mismatch", "shape", "dtype", "missing-output", "exception", "fault"]
IN_C = ["error", "crash", "sanitizer", "overrun", "unwritten", "uninitialised", "alignment"]
IN_C += ["modified-input"]
AGAINST = ("--against", "cv181x", "--fix", "all")
# The fields that say where a finding now is, and in which format.
REWRITTEN = ("format", "replay")
MISMATCH, SHAPE, DTYPE = "my.add-71196827", "my.add-b2174c59", "my.add-9f13a0a5"
CONV2D = "nn.conv2d-4121ff5f"


def test_each_kind_has_a_sample():
    kinds = [*IN_PYTHON, *IN_C, "hang", "not-refused", "scale-pair", "undefined"]
    assert [FINDINGS[kind]["kind"] for kind in kinds] == kinds
    assert FINDINGS["after"]["after"]


@pytest.mark.parametrize(
    ("names", "options"),
    [
        (IN_PYTHON, ["my.add", "--where", "amount == 0"]),
        (["after"], ["my.add", "--where", "amount == 0"]),
        (["not-refused"], ["my.add"]),
        pytest.param(["conv2d"], ["nn.conv2d", "--where", "not has_bias"], marks=slow),
        (["split"], ["zynq.split", "--where", "parts == 1"]),
        (["scale-pair"], ["zynq.split", "--where", "footprint <= 10"]),
        (
            ["against"],
            ["cv18xx.max_pool", "--where", "pad_left == pad_right", *AGAINST],
        ),
        pytest.param(IN_C, ["my.add", "--where", "amount == 0"], marks=slow),
        pytest.param(["hang"], ["my.add", "--where", "length == 1"], marks=slow),
    ],
    ids=["python", "after", "not-refused", "conv2d", "split", "scale-pair", "against", "c", "hang"],
)
def test_findings_fail_as_they_did_until_they_are_mended(project, monkeypatch, names, options):
    target = FINDINGS[names[0]]["target"]
    assert kinds_now(project, names, *options, "--target", target) == kinds_then(names)
    replay = [f"findings/{name}.json" for name in names]
    if ":" in target:  # a file alone may not name a function
        replay += ["--target", target]
    project.kfuzz("replay", *replay, status=1)
    monkeypatch.setenv("MENDED", "all")
    project.kfuzz("replay", *replay, status=0)


@pytest.mark.parametrize("name", ["vendor", "vendor-jobs"])
def test_a_vendor_defect_fails_until_it_is_fixed(project, name):
    file, (defect,) = f"findings/{name}.json", FINDINGS[name]["known"]
    project.kfuzz("replay", file, status=1)
    project.kfuzz("replay", file, "--fix", defect, status=0)


def test_a_finding_of_returned_outputs_replays_on_a_live_target(project):
    project.kfuzz("replay", "findings/undefined.json", "--target", "cv181x", "--fix", "all")


def test_the_original_case_is_replayed_too(project):
    finding = read(project.path / "findings/mismatch.json")
    finding["case"]["params"]["amount"] = 0
    project.write("finding.json", json.dumps(finding))
    project.kfuzz("replay", "finding.json", status=1)


def test_every_field_of_every_finding_survives_a_report(project):
    """Each is in a run of its own, as findings in one run may be merged."""
    summary = project.summary("run") | {"new": [], "known": [], "fixed": [], "unmerged": {}}
    left = list(FINDINGS.values())
    while left:
        batch = {(each["kind"], each["target"]): each for each in left}.values()
        left = [each for each in left if each not in batch]
        shutil.rmtree(project.path / "run/findings")
        (project.path / "run/findings").mkdir()
        project.write("run/run.json", json.dumps(summary))
        for finding in batch:
            project.write(f"run/findings/{finding['id']}.json", json.dumps(finding))
        project.kfuzz("report", "run", "--out", "out", status=1)
        for finding in batch:
            written = read(project.path / f"out/findings/{finding['id']}.json")
            assert_kept(without(finding, *REWRITTEN), written, finding["id"])


@pytest.mark.parametrize("name", ["conv2d", "split", "sanitizer"])
def test_every_field_survives_being_accepted(project, name):
    finding = FINDINGS[name]
    project.kfuzz("accept", f"findings/{name}.json", "--reason", "Ticket 412")
    written = read(project.path / f"kfuzz-accepted/{finding['id']}.json")
    assert_kept(without(finding, *REWRITTEN, "known", "reason", "first_seen"), written)
    assert (written["known"], written["reason"]) == (["accepted"], "Ticket 412")


def test_a_run_survives_a_report(project):
    project.kfuzz("report", "run", "--out", "out", status=1)
    old, new = project.summary("run"), project.summary("out")
    assert (new["new"], new["known"]) == ([MISMATCH], [SHAPE])
    # A report has no plan, and takes its history from a corpus.
    assert_kept(without(old, "format", "plan", "history", "fixed"), new)
    assert_kept([without(each, *REWRITTEN) for each in old["fixed"]], new["fixed"])
    findings = [without(each, *REWRITTEN) for each in project.findings("run")]
    assert_kept(findings, project.findings("out"))
    for name in ("report.html", "junit.xml", "summary.md"):
        assert MISMATCH in (project.path / "out" / name).read_text()


def test_a_run_folder_replays(project, monkeypatch):
    project.kfuzz("replay", "run", status=1)
    monkeypatch.setenv("MENDED", "all")
    project.kfuzz("replay", "run", "corpus/findings", "accepted", status=0)


def test_a_run_into_an_old_folder_keeps_the_earlier_one(project):
    project.kfuzz("run", "--target", "nearly", "--cases", 5, "-j1", "--out", "run")
    (earlier,) = (project.path / "run/earlier").iterdir()
    assert read(earlier / "run.json") == read(SAMPLES / "run/run.json")
    assert (earlier / f"findings/{MISMATCH}.json").exists()


def test_shards_merge_as_they_did(project):
    project.kfuzz("report", "shards/1", "shards/2", "--out", "out", status=1)
    merged = read(SAMPLES / "shards/merged.json")
    assert_kept(without(merged, "format"), project.summary("out"))
    findings = project.findings("out")
    assert [finding["id"] for finding in findings] == sorted(merged["new"])
    assert sum(finding["hits"] for finding in findings) == merged["failed"]


def test_a_missing_shard_is_noticed(project):
    project.kfuzz("report", "shards/2", "--out", "out", status=1)
    assert project.summary("out")["status"] == "incomplete"


def test_a_corpus_keeps_its_ids_and_its_history(project, monkeypatch):
    monkeypatch.setenv("MENDED", "shape")
    summary = run(
        project, "--target", "model", "--where", "amount == 0", "--corpus", "corpus", status=1
    )
    assert sorted(summary["new"]) == [MISMATCH, DTYPE]  # the second was fixed, and has come back
    assert [finding["id"] for finding in summary["fixed"]] == [SHAPE]
    nights = [read(file) for file in sorted((SAMPLES / "corpus/history").iterdir())]
    assert_kept(nights, summary["history"])
    assert len(list((project.path / "corpus/history").iterdir())) == 3
    for name in (MISMATCH, SHAPE, DTYPE):
        file = f"corpus/findings/{name}.json"
        old, new = read(SAMPLES / file), read(project.path / file)
        assert_kept({key: old[key] for key in ("kind", "first_seen", "trigger", "case")}, new)
        assert new["fixed"] == (name == SHAPE)


def test_a_report_adds_to_a_corpus(project):
    project.kfuzz("report", "shards/1", "shards/2", "--corpus", "corpus", "--out", "out", status=1)
    summary = project.summary("out")
    assert [night["seed"] for night in summary["history"]] == [1, 2]
    kept = {file.stem for file in (project.path / "corpus/findings").iterdir()}
    assert kept == {MISMATCH, SHAPE, DTYPE, *summary["new"]}


@pytest.mark.parametrize(
    ("target", "where", "name"),
    [
        ("model", "amount == 2 and length > 4", SHAPE),
        pytest.param("conv", "has_bias and stride_w == 2 and work <= 500", CONV2D, marks=slow),
    ],
)
def test_an_accepted_finding_fails_no_run(project, monkeypatch, target, where, name):
    (project.path / "accepted").rename(project.path / "kfuzz-accepted")
    summary = run(project, "--target", target, "--where", where, cases=20)
    assert summary["failed"] > 0
    assert (summary["new"], summary["known"]) == ([], [name])
    (finding,) = project.findings("out")
    assert finding["reason"] == read(SAMPLES / f"accepted/{name}.json")["reason"]
    monkeypatch.setenv("MENDED", "all")
    summary = run(project, "--target", target, "--where", where, cases=1)
    assert [finding["id"] for finding in summary["fixed"]] == [name]


def test_an_accepted_finding_covers_no_more_than_it_prints(project):
    """Its firm conditions, `amount > 0` and `length > 4`, hold for the larger amount too."""
    (project.path / "accepted").rename(project.path / "kfuzz-accepted")
    kernels = (project.path / "kernels.py").read_text()
    project.write("kernels.py", kernels.replace("amount == 2", "amount in (2, 9)"))
    where = ("--where", "amount in (2, 9) and length > 4")
    assert run(project, "--target", "model", *where, cases=20, status=1)["known"] == [SHAPE]
    new = [each for each in project.findings("out") if not each["known"]]
    assert ("shape", 9) in [(each["kind"], each["case"]["params"]["amount"]) for each in new]
