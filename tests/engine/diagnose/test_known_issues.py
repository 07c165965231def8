"""The committed reproducers of vendor defects."""

import json
import re

import pytest
from helpers import ROOT, elements

from kfuzz.project import catalogue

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
