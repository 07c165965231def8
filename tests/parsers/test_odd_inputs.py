"""Inputs that once gave a traceback, or took time or memory without bound."""

import json
import shutil
import zipfile

import numpy as np
import pytest
from release_0_1.support import SAMPLES, read

from kfuzz.core.errors import UsageError
from kfuzz.core.files import read_toml
from kfuzz.engine.finding_files import parse_finding
from kfuzz.engine.run.merge_folders import merge_folders
from kfuzz.export import returned
from kfuzz.export.check import read_suite
from kfuzz.operators.registry import KERNELS
from kfuzz.output.finding_text import describe
from kfuzz.project import catalogue
from kfuzz.space.conditions import parse
from kfuzz.space.space import Space
from kfuzz.space.where import read_condition

FINDING = read(SAMPLES / "findings/vendor.json")
HUGE = f"{2**40} * {2**40}"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gcd(epsilon, 2) == 1", "gcd takes only whole numbers"),
        ("relu or divisor(width * 0.5, 4) == 1", "divisor takes only whole numbers"),
        (f"stride_h + {HUGE} > 3", "too large"),
    ],
)
def test_a_condition_that_cannot_be_worked_out(text, message):
    kernel = KERNELS["zynq.conv"]
    space = Space(kernel.signature, catalogue.limits_of("reference", kernel))
    with pytest.raises(UsageError, match=message):
        space.narrowed(read_condition(text, space))


@pytest.mark.parametrize("text", ["dtype > 3", "-dtype", f"dtype * {2**40}", "gcd(4, 2.0)"])
def test_a_stored_trigger_that_cannot_be_worked_out(text):
    with pytest.raises(UsageError, match="cannot be evaluated on"):
        parse(text).holds({"dtype": "int8"})


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"trace": {"jobs": 3}}, "trace.jobs"),
        ({"facts": {"width": [1]}}, "facts"),
        ({"script": "\udcff"}, "script"),
        ({"\udcff": 1}, "not Unicode"),
        ({"case": FINDING["case"] | {"inputs": {"x": {"dtype": "int8", "shape": []}}}}, "inputs.x"),
    ],
)
def test_a_damaged_finding_is_refused_before_any_report_meets_it(fields, message):
    with pytest.raises(UsageError, match=message):
        parse_finding(FINDING | fields)


def test_a_bit_pattern_that_is_no_integer_is_shown_as_it_is():
    finding = parse_finding(FINDING | {"case": FINDING["case"] | {"params": {"ins_fp": 7.0}}})
    assert "ins_fp=7.0" in describe(finding)


def merged(folder, **fields):
    run = read(SAMPLES / "run/run.json") | {"new": [], "known": []} | fields
    (folder / "run.json").write_text(json.dumps(run))
    return merge_folders([folder], folder / "out", folder / "corpus", {})[0]


def test_a_fixed_finding_in_a_run_is_checked_like_any_other(tmp_path):
    with pytest.raises(UsageError, match=r"fixed\[0\]: id"):
        merged(tmp_path, fixed=[FINDING | {"id": "../elsewhere", "known": []}])


def test_a_great_many_missing_shards_are_counted(tmp_path):
    problems = merged(tmp_path, shard="1/999999").problems
    assert len(problems) == 21
    assert "999,978 more shards" in problems[-1]


def test_a_dotted_key_of_very_many_parts(tmp_path):
    (tmp_path / "kfuzz.toml").write_text("a." * 5000 + "a = 1")
    with pytest.raises(UsageError, match="nested too deeply"):
        read_toml(tmp_path / "kfuzz.toml")


def test_a_suite_with_text_that_is_not_unicode(tmp_path):
    shutil.copy(SAMPLES / "suites/conv.jsonl.manifest.json", tmp_path)
    text = (SAMPLES / "suites/conv.jsonl").read_text().replace("case_000", "\\udcff")
    (tmp_path / "conv.jsonl").write_text(text)
    with pytest.raises(UsageError, match="its cases are not those"):
        read_suite(tmp_path / "conv.jsonl")


def outputs(path):
    return returned.read(path, read_suite(SAMPLES / "suites/hex")[1], 32)


@pytest.mark.parametrize(
    ("descr", "shape"),
    [("|i1", (2**64,)), ((), (1,)), ("<,2", (1,)), ("|V0", (2**40,)), ("|i1", (1, 2**63))],
)
def test_an_array_with_a_damaged_header(tmp_path, descr, shape):
    header = repr({"descr": descr, "fortran_order": False, "shape": shape}).encode()
    with zipfile.ZipFile(tmp_path / "y.npz", "w") as archive:
        archive.writestr("y.npy", b"\x93NUMPY\x01\x00" + len(header).to_bytes(2, "little") + header)
    with pytest.raises(UsageError, match="damaged"):
        outputs(tmp_path / "y.npz")


def test_a_text_array_with_a_code_that_is_no_character(tmp_path):
    np.savez(tmp_path / "y.npz", y=np.uint32([2**31]).view("U1"))
    with pytest.raises(UsageError, match="damaged"):
        outputs(tmp_path / "y.npz")


def test_a_returned_output_cannot_be_a_large_seed(tmp_path):
    line = {"outputs": {"y": {"dtype": "float64", "shape": [2**26], "seed": 1}}}
    (tmp_path / "y.jsonl").write_text(json.dumps(line))
    with pytest.raises(UsageError, match="needs hex"):
        outputs(tmp_path / "y.jsonl")


def test_hex_text_with_very_many_comments_that_never_close(tmp_path):
    (tmp_path / "case_000.y.hex").write_text("/* " * 300_000)
    (problem,) = outputs(tmp_path).problems
    assert "'/*' is not a word in hex" in problem
