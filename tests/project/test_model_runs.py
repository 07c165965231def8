"""Whole runs of a model: `--dim`, and the share of its multiply-adds that ran."""

import numpy as np
import pytest
from helpers import ROOT, json_lines
from model_files import onnx_file

from kfuzz import UsageError, fuzz_test

pytestmark = pytest.mark.slow
RUN = ("run", "-j1", "--seed", 1, "--cases", 1, "--target", "reference", "--model", "net.onnx")
# With 4 rows, the products have 96, 48 and 48 multiply-adds.
NET = """g (float[rows, 3] x) => (float[] y) {{
    wide = {}(x, w)
    narrow = MatMul(x, v)
    y = Gemm(x, v)
}}"""
EINSUM = 'Einsum<equation = "ij,jk">'


def write_net(folder, first="MatMul", columns=8):
    weights = {"w": np.ones((3, columns), np.float32), "v": np.ones((3, 4), np.float32)}
    onnx_file(folder.path, NET.format(first), **weights)


def words(done):
    return " ".join((done.stdout + done.stderr).split())


def test_a_run_that_leaves_out_most_exits_2_and_its_advice_works(folder):
    write_net(folder, EINSUM, 24)
    sized = (*RUN, "--dim", "rows=4", "--out", "out")
    said = words(folder.kfuzz(*sized, status=2))
    assert "of net.onnx (rows=4) that ran on reference: 25% (96 of 384)" in said
    assert "75% of the multiply-adds were left out" in said
    assert "no kernel for Einsum" in said
    assert "--allow-untested 0.9" in said
    folder.kfuzz(*sized, "--allow-untested", 0.9)
    said = words(folder.kfuzz(*sized, "nn.matmul"))
    assert "12.5% (48 of 384), and 100% of those of the kernels asked for" in said


def test_shards_merge_into_one_share(folder):
    write_net(folder)
    for shard in (1, 2):
        options = ("--cases", 101, "--shard", f"{shard}/2", "--out", f"shard{shard}")
        assert "100% (192" not in words(folder.kfuzz(*RUN, "--dim", "rows=4", *options))
    assert "100% (192 of 192)" in words(folder.kfuzz("report", "shard1", "shard2", "--out", "all"))


def test_a_count_that_is_unknown_is_said(folder):
    write_net(folder, "local.Mystery")
    said = words(folder.kfuzz(*RUN, "--dim", "rows=4"))
    assert "could be counted (96 of 96). The count is unknown for 1 layer" in said


def test_a_product_of_unknown_size_exits_2_until_the_size_is_given(folder):
    text = """g (float[4, 3] x, bool[4] keep) => (float[] y) {
        p = MatMul(x, v)
        q = MatMul(p, p)
        kept = Compress<axis = 0>(x, keep)
        y = MatMul(kept, v)
    }"""
    onnx_file(folder.path, text, v=np.ones((3, 4), np.float32))
    assert "--dim kept:0=SIZE" in words(folder.kfuzz(*RUN, status=2))
    assert "100% (136 of 136)" in words(folder.kfuzz(*RUN, "--dim", "kept:0=2"))


def test_a_suite_has_the_given_sizes(folder):
    write_net(folder)
    export = ("export", "nn.fully_connected", "--model", "net.onnx", "--cases", 1)
    export += ("--format", "jsonl", "--out", "suite.jsonl")
    assert "--dim rows=SIZE" in folder.kfuzz(*export, status=2).stderr
    assert "write NAME=SIZE" in folder.kfuzz(*export, "--dim", "rows", status=2).stderr
    folder.kfuzz(*export, "--dim", "rows=5")
    (case,) = json_lines((folder.path / "suite.jsonl").read_text())
    assert case["inputs"]["x"]["shape"] == [5, 3]


@pytest.mark.parametrize(
    ("arguments", "options"),
    [
        (', model="net.onnx", dims={"rows": 4}', ()),
        (', model="net.onnx"', ("--kfuzz-dim=rows=4",)),
        ("", ("--kfuzz-model=net.onnx", "--kfuzz-dim=rows=4")),
    ],
)
def test_pytest_takes_the_sizes(folder, arguments, options):
    write_net(folder)
    test = f'import kfuzz\ntest_it = kfuzz.fuzz_test("nn.matmul", "reference"{arguments})\n'
    folder.write("test_it.py", test)
    assert "75% (144 of 192)" in words(folder.pytest("--kfuzz-cases=1", *options))


def test_a_replay_under_pytest_needs_no_sizes(folder):
    write_net(folder)
    test = 'test_it = kfuzz.fuzz_test("cv18xx.max_pool", "cv181x", model="net.onnx")'
    folder.write("test_it.py", f"import kfuzz\n{test}\n")
    assert "--kfuzz-dim" in words(folder.pytest(status=2))
    finding = min((ROOT / "tests/release_0_1/samples/shards/1/findings").glob("*.json"))
    assert "kfuzz-replay1" in words(
        folder.pytest("--collect-only", "-v", f"--kfuzz-replay={finding}")
    )


@pytest.mark.parametrize("dims", [["rows"], {"rows": -1}, {"rows": "4"}, {"rows": 2**40}])
def test_bad_sizes_are_refused(monkeypatch, dims):
    monkeypatch.delenv("PYTEST_CURRENT_TEST")
    with pytest.raises(UsageError, match=r"must map names|must be an integer"):
        fuzz_test("nn.matmul", "reference", model="net.onnx", dims=dims)
