"""Suites that 0.2 exported, the outputs that came back, and case files."""

import gzip
import json

import numpy as np
import pytest
from helpers import json_lines
from release_0_1.support import assert_kept, read, run
from release_0_2.support import SAMPLES

# For each format: the suite, its manifest, and the outputs that came back.
SUITES = {
    "jsonl": ("suites/matmul.jsonl", "suites/matmul.jsonl.manifest.json", "returned/matmul.jsonl"),
    "npz": ("suites/softmax.npz", "suites/softmax.npz.manifest.json", "returned/softmax.npz"),
    "c": ("suites/c", "suites/c/manifest.json", "returned/c.jsonl"),
    "hex": ("suites/hex", "suites/hex/manifest.json", "returned/hex"),
}


def corrupt_first_output(path):
    if path.is_dir():
        file = path / "case_000.y.hex"
        comment, first, *rest = file.read_text().splitlines()
        file.write_text("\n".join([comment, f"{int(first, 16) ^ 1:0{len(first)}x}", *rest]))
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


@pytest.mark.parametrize(
    "written_as", ["jsonl", "npz", "hex", pytest.param("c", marks=pytest.mark.slow)]
)
def test_check_passes_right_outputs_and_fails_wrong_ones(project, written_as):
    suite, manifest, returned = SUITES[written_as]
    manifest = read(SAMPLES / manifest)
    project.kfuzz("check", suite, returned, "--out", "right")
    assert project.summary("right")["cases"] == len(manifest["cases"])
    corrupt_first_output(project.path / returned)
    project.kfuzz("check", suite, returned, "--out", "wrong", status=1)
    (finding,) = project.findings("wrong")
    assert (finding["kind"], finding["case"]["kernel"]) == ("mismatch", manifest["kernel"])


@pytest.mark.slow
def test_every_kernel_means_what_it_meant(project):
    file = "cases/every_kernel.jsonl.gz"
    cases = json_lines(gzip.decompress((SAMPLES / file).read_bytes()).decode())
    printed = json_lines(project.kfuzz("eval", file).stdout)
    assert_kept([{"outputs": case["expected"]} for case in cases], printed)


@pytest.mark.slow
def test_a_list_of_layers_runs(project, monkeypatch):
    monkeypatch.setenv("FIXED", "all")
    summary = run(project, "--target", "dense", "--from", "cases/layers.jsonl", cases=1)
    assert summary["cases"] == 2
    assert "head" in json.dumps(summary["layers"])
