"""The committed reproducers of vendor defects."""

import json
import re

import numpy as np
import pytest
from helpers import ROOT, elements

from kfuzz.core.case import Case
from kfuzz.core.results import Subject
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.project import catalogue
from kfuzz.project.worker import open_runner
from kfuzz.refs.formats import BFLOAT16

KNOWN = ROOT / "reports" / "known"
FILES = sorted(KNOWN.glob("*.json"))


def on_simulator(file):
    return json.loads(file.read_text())["target"].startswith("sophgo-")


def check_replays(folder, files):
    done = folder.kfuzz("replay", *files, status=1)
    assert f"{len(files)} still failing, 0 fixed" in done.stdout
    for file in files:
        assert f"KNOWN ({file.stem})" in done.stdout


def test_each_fails_on_its_model_until_repaired(folder):
    files = [file for file in FILES if not on_simulator(file)]
    check_replays(folder, files)
    folder.kfuzz("replay", *files, "--fix", "all")


def test_each_fails_on_the_simulator(folder, simulator):
    files = list(filter(on_simulator, FILES))
    check_replays(folder, files)
    for chip in ("cv183x", "cv182x"):
        own = [f for f in files if json.loads(f.read_text())["target"] == f"sophgo-{chip}"]
        folder.kfuzz("replay", *own, "--target", chip, "--fix", "all")


def test_every_defect_has_one_or_a_documented_reason():
    docs = (
        (ROOT / "docs/reference/zynq.md")
        .read_text()
        .partition("## Defects that no run can find")[2]
    )
    missing = catalogue.DEFECTS.keys() - {file.stem for file in FILES} - {"packing-overread"}
    assert missing == set(re.findall(r"^\| `(.+?)` ", docs, re.MULTILINE))


@pytest.mark.parametrize("name", ["bf16-fill-integer", "max-pool-floor", "same-pad-band-stride"])
def test_is_small(name):
    assert elements(json.loads((KNOWN / f"{name}.json").read_text())["case"]) <= 8


@pytest.mark.slow
def test_fuzzing_the_simulator_rediscovers_its_defects(folder, simulator):
    folder.kfuzz(
        "run",
        "*_pool",
        "*_pad",
        "--target",
        "sophgo-cv183x",
        "--cases",
        60,
        "--seed",
        2,
        "--out",
        "out",
    )
    sizes = {each["id"]: elements(each["case"]) for each in folder.findings("out")}
    for name in ("bf16-fill-integer", "max-pool-floor", "same-pad-band-stride"):
        assert sizes[name] <= 8


def test_a_defect_is_known_in_a_case_that_is_checked_in_parts(simulator):
    comparison = open_runner(Subject("cv18xx.conv", "sophgo-cv181x")).comparison
    inputs = {"x": np.ones((1, 396, 686, 1), BFLOAT16), "weight": np.ones((2, 396, 1, 1), BFLOAT16)}
    params = {"stride_h": 3, "pad_left": 15, "ins_fp": 0x3F80}
    case = comparison.space.with_facts(Case("cv18xx.conv", params, inputs))
    verdict = comparison.judge(case)
    assert "in the first part" in verdict.failure.message
    issues = known_issues(comparison, case, None, verdict)
    comparison.reset()
    assert [issue.name for issue in issues] == ["bf16-fill-integer"]
