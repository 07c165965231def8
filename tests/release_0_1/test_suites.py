"""Suites that 0.1 exported, the outputs that came back, and case files."""

import gzip
import json
import re

import numpy as np
import pytest
from helpers import json_lines
from release_0_1.support import SAMPLES, assert_kept, read, shell

# For each format: the suite, its manifest, and the outputs that came back.
SUITES = {
    "jsonl": ("suites/conv.jsonl", "suites/conv.jsonl.manifest.json", "returned/conv.jsonl"),
    "npz": ("suites/pool.npz", "suites/pool.npz.manifest.json", "returned/pool.npz"),
    "c": ("suites/c", "suites/c/manifest.json", "returned/c.jsonl"),
    "hex": ("suites/hex", "suites/hex/manifest.json", "returned/hex"),
}


def spoil(path):
    """Changes the first case's output."""
    if path.is_dir():
        file = path / "case_000.y.hex"
        file.write_text(file.read_text().replace("4480e680", "4480e681"))
    elif path.suffix == ".npz":
        with np.load(path) as archive:
            arrays = dict(archive)
        arrays["case_000/y"] ^= 0x4000
        np.savez(path, **arrays)
    else:
        lines = json_lines(path.read_text())
        y = lines[0]["outputs"]["y"]
        y["hex"] = "70" * (len(y["hex"]) // 2)
        path.write_text("".join(json.dumps(line) + "\n" for line in lines))


@pytest.mark.parametrize("written_as", SUITES)
def test_check_passes_right_outputs_and_fails_spoilt_ones(project, written_as):
    suite, manifest, returned = SUITES[written_as]
    manifest = read(SAMPLES / manifest)
    project.kfuzz("check", suite, returned, "--out", "right")
    assert project.summary("right")["cases"] == len(manifest["cases"])
    spoil(project.path / returned)
    project.kfuzz("check", suite, returned, "--out", "spoilt", status=1)
    (finding,) = project.findings("spoilt")
    assert (finding["kind"], finding["hits"]) == ("mismatch", 1)
    assert finding["case"]["kernel"] == manifest["kernel"]


@pytest.mark.slow
def test_check_takes_each_kind_of_file(project):
    first, second = json_lines((SAMPLES / "suites/hex/cases.jsonl").read_text())
    y = first["expected"]["y"]
    (project.path / "arrays/case_000").mkdir(parents=True)
    array = np.frombuffer(bytes.fromhex(y["hex"]), np.int8).reshape(y["shape"])
    np.save(project.path / "arrays/case_000/y.npy", array)
    data = bytes.fromhex(second["expected"]["y"]["hex"])
    (project.path / "arrays/case_001.y.bin").write_bytes(data)
    project.kfuzz("check", "suites/hex", "arrays")

    (project.path / "arrays/case_001.y.bin").unlink()
    project.kfuzz("check", "suites/hex", "arrays", status=2)
    project.write("arrays/case_001.y.mem", data.hex("\n"))
    project.kfuzz("check", "suites/hex", "arrays", "--width", 8)
    project.write("arrays/case_001.y.mem", "xx" + data.hex("\n")[2:])
    project.kfuzz("check", "suites/hex", "arrays", "--width", 8, "--out", "out", status=1)
    assert [finding["kind"] for finding in project.findings("out")] == ["undefined"]


@pytest.mark.slow
@pytest.mark.parametrize("written_as", SUITES)
def test_an_export_replaces_an_old_suite(project, written_as):
    suite, manifest, _ = SUITES[written_as]
    old = read(SAMPLES / manifest)
    options = ["--format", written_as, "--target", old["target"], "--out", suite]
    options += ["--cases", 1, "--seed", 7, "--where", "footprint <= 40", "--bytes", "4K"]
    if written_as == "hex":
        options += ["--width", 32]
    project.kfuzz("export", old["kernel"], *options)
    new = read(project.path / manifest)
    assert new.keys() >= old.keys()
    assert (new["seed"], len(new["cases"])) == (7, 1)
    for key in ("kernel", "target", "written_as", "layout", "width"):
        assert new[key] == old[key]
    assert new["files"].keys() >= {name for name in old["files"] if "case_001" not in name}
    assert not (project.path / suite / "case_001").exists()
    if written_as == "hex":  # a testbench names these
        constants = re.compile(r"localparam (CASES|WIDTH|PARAMS|P_\w+|MAX_\w+|V_DTYPE_\w+|R_END)\b")
        before, after = (
            (root / suite / "suite.vh").read_text() for root in (SAMPLES, project.path)
        )
        assert set(constants.findall(after)) >= set(constants.findall(before))
    if written_as == "c":
        shell(project, "cc -std=c99 -Isuites/c suites/c/*.c adapter.c -o suite && ./suite")


def test_an_export_refuses_an_old_suite_that_was_edited(project):
    project.write("suites/hex/case_000/x.hex", "00\n")
    options = ("--format", "hex", "--cases", 1, "--out", "suites/hex")
    project.kfuzz("export", "cv18xx.max_pool", *options, status=2)
    assert (project.path / "suites/hex/case_000/x.hex").read_text() == "00\n"


def test_an_old_finding_is_exported(project):
    options = ("--finding", "findings/after.json", "--only-findings", "--target", "model")
    project.kfuzz("export", "my.add", *options, "--format", "jsonl", "--out", "suite.jsonl")
    finding = read(SAMPLES / "findings/after.json")
    cases = json_lines((project.path / "suite.jsonl").read_text())
    assert_kept([*finding["after"], finding["case"]], cases[:2])


def test_case_files_give_what_they_gave(project):
    printed = json_lines(project.kfuzz("eval", "cases/typed.jsonl").stdout)
    assert_kept(json_lines((SAMPLES / "cases/typed.outputs.jsonl").read_text()), printed)
    y = json.loads(project.kfuzz("eval", "cases/one.json").stdout)["outputs"]["y"]
    assert y == {"dtype": "int8", "shape": [2, 6], "hex": "0102030405070708090a0b0c"}


def test_every_kernel_means_what_it_meant(project):
    file = "cases/every_kernel.jsonl.gz"
    cases = json_lines(gzip.decompress((SAMPLES / file).read_bytes()).decode())
    printed = json_lines(project.kfuzz("eval", file).stdout)
    assert_kept([{"outputs": case["expected"]} for case in cases], printed)
