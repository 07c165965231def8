"""Which cases `kfuzz export` chooses, and where it puts them."""

import gzip
import subprocess

import pytest
from export.support import Here, array, as_finding, cases, contents, manifest, tensors
from helpers import ROOT, clean_environment, json_lines, tensor

POOL = ("export", "cv18xx.max_pool", "--format", "jsonl")
TINY = ("export", "zynq.bypass", "--cases", 2, "--where", "width == 1")
CASE = {"kernel": "cv18xx.max_pool", "params": {"kernel_w": 2}, "inputs": {"x": tensor([1, -5, 3])}}


@pytest.fixture
def here(tmp_path):
    return Here(tmp_path)


def test_a_suite_closes_the_coverage_with_cases_that_the_device_passes(folder):
    where = "kernel_h == 4 and dtype == bfloat16"
    done = folder.kfuzz(*POOL, "--target", "cv181x", "--cases", 60, "--where", where, "--out", "s")
    lines, listing = cases(folder.path / "s"), manifest(folder.path / "s")
    assert len(lines) == 60 and listing["uncovered"] == [] and "uncovered" not in done.stdout
    assert {(c["params"]["kernel_h"], c["inputs"]["x"]["dtype"]) for c in lines} == {
        (4, "bfloat16")
    }
    assert {each["why"].split()[0] for each in listing["cases"]} == {"covers", "variety:"}
    # The manifest's claims hold of the cases themselves, for data as for parameters.
    for name, holds in {
        "nan_input": lambda c: ((array(c["inputs"]["x"]).view("u2") & 0x7FFF) > 0x7F80).any(),
        "pad_left == 15": lambda c: c["params"]["pad_left"] == 15,
    }.items():
        bit = list(listing["bins"]).index(name)
        claimed = [bool(int(each["bins"], 16) >> bit & 1) for each in listing["cases"]]
        assert claimed == list(map(holds, lines)) and any(claimed)
    printed = json_lines(folder.kfuzz("eval", "s", "--fix", "all").stdout)
    assert [line["outputs"] for line in printed] == [line["expected"] for line in lines]


@pytest.mark.parametrize("budget", [("--cases", 3), ("--cases", 30, "--bytes", "0.25K")])
def test_a_budget_is_a_cap_and_what_it_leaves_uncovered_is_listed(here, budget):
    done = here.kfuzz("export", "zynq.bypass", "--format", "jsonl", *budget, "--out", "s")
    lines, listing = cases(here.path / "s"), manifest(here.path / "s")
    size = sum(len(t["hex"]) // 2 for line in lines for t in tensors(line).values())
    assert size == listing["bytes"]
    assert len(lines) == 3 if len(budget) == 2 else 128 < size <= 256
    assert f"uncovered:\n  {listing['uncovered'][0]}\n" in done.stdout


@pytest.mark.slow
def test_a_seed_gives_the_same_bytes_in_another_process_and_folder(folder):
    script = """
from kfuzz.cli.commands import app
for format, out in (("jsonl", "s.jsonl.gz"), ("npz", "s.npz"), ("c", "c"), ("hex", "hex")):
    words = f"export cv18xx.max_pool --format {format} --cases 24 --seed 5 --out {out}"
    app([*words.split(), "--where", "kernel_h == 2"], standalone_mode=False)
"""
    for name in "12":
        (folder.path / name).mkdir()
        env = clean_environment() | {"PYTHONHASHSEED": name, "TZ": f"UTC+{name}"}
        command = [folder.command()[0], "-c", script]
        subprocess.run(command, cwd=folder.path / name, env=env, check=True, capture_output=True)
    first = contents(folder.path / "1")
    assert first == contents(folder.path / "2")
    folder.kfuzz(*POOL, "--cases", 24, "--seed", 6, "--where", "kernel_h == 2", "--out", "other")
    assert gzip.decompress(first["s.jsonl.gz"]) == first["c/cases.jsonl"]
    assert (folder.path / "other").read_bytes() != first["c/cases.jsonl"]


@pytest.mark.slow
def test_a_suite_has_no_case_that_its_device_declines(here):
    words = ("export", "zynq.fc", "--target", "zynq-kd", "--format", "jsonl", "--cases", 1)
    where = "depth > 40000 and filters == 1 and filter_cap == 2048"
    assert "refuses every case" in here.kfuzz(*words, "--where", where, "--out=s", status=2).stderr


def test_findings_come_first_or_alone(here):
    original = CASE | {"inputs": {"x": tensor([1, -5, 3, 9])}}
    here.write("f.json", as_finding(CASE, "mine", original=original))
    here.kfuzz(*POOL, "--finding", "f.json", "--only-findings", "--out", "one")
    alone = cases(here.path / "one")
    assert [line["expected"]["y"] for line in alone] == [tensor([1, 3]), tensor([1, 3, 9])]
    known = ("--finding", ROOT / "reports" / "known")
    here.kfuzz(*POOL, "--finding", "f.json", *known, "--cases", 6, "--out", "more")
    whys = [each["why"] for each in manifest(here.path / "more")["cases"]]
    assert whys[0] == "finding mine" and "finding max-pool-floor" in whys
    assert len(whys) == 6 and whys[-1].startswith("covers")


def test_an_export_replaces_an_earlier_suite_and_nothing_else(here):
    suite = here.path / "s"
    here.kfuzz(*TINY, "--format", "hex", "--out", "s")
    here.kfuzz(*TINY, "--format", "npz", "--out", "s")
    assert sorted(f.name for f in here.path.rglob("*")) == ["cases.npz", "manifest.json", "s"]
    here.write("s/adapter.c", "mine")
    here.write("notes", "mine")
    here.kfuzz(*TINY, "--format", "jsonl", "--out", "s.jsonl")
    here.write("s.jsonl", "edited")
    before = contents(here.path)
    for format, out, reason in (
        ("c", suite, "adapter.c is not part of a suite"),
        ("jsonl", "notes", "notes is not part of a suite"),
        ("jsonl", "s.jsonl", "has changed since"),
        ("jsonl", "s", "must be a file"),
        ("hex", "notes", "must be a folder"),
        ("hex", "notes/s", "Not a directory"),
        ("hex", ".", "working folder"),
    ):
        assert reason in here.kfuzz(*TINY, "--format", format, "--out", out, status=2).stderr
    assert contents(here.path) == before


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("cv18xx.* --format c", "a suite has one kernel"),
        ("zynq.bypass --format verilog", "unknown format"),
        ("zynq.bypass --format c --target cv183x", "cannot run zynq.bypass"),
        ("zynq.bypass --format c --where width<1", "found no case"),
        ("zynq.bypass --format c --cases 1 --bytes 1", "no case fits in 1 bytes"),
        ("zynq.bypass --format c --bytes lots", "write a size"),
        ("zynq.bypass --format hex --width 12", "multiple of 8"),
        ("zynq.bypass --format c --only-findings", "needs --finding"),
        ("zynq.bypass --format c --finding f.json", "is a finding of cv18xx.max_pool"),
        ("cv18xx.max_pool --format c --finding f.json", "outside the limits"),
    ],
)
def test_bad_usage_is_named_and_writes_nothing(here, words, reason):
    here.write("f.json", as_finding(CASE | {"params": {"stride_w": 200}}, "far"))
    assert reason in here.kfuzz("export", *words.split(), "--out", "s", status=2).stderr
    assert [file.name for file in here.path.iterdir()] == ["f.json"]


def test_a_users_target_gives_its_limits_and_is_never_started(folder):
    folder.write(
        "kfuzz.toml",
        '[targets.board]\nkernels = "zynq.bypass"\ncommand = "touch started"\n'
        'supports = ["width == 3", "work < 99"]\n',
    )
    folder.kfuzz("export", "zynq.bypass", "--target", "board", "--format=c", "--cases=4", "--out=s")
    assert [line["inputs"]["x"]["shape"][3] for line in cases(folder.path / "s")] == [3] * 4
    assert not (folder.path / "started").exists()


@pytest.mark.slow
def test_300_cases_catch_nine_in_ten_planted_faults(folder):
    from suites import KERNEL, PLANTED, missed

    from kfuzz.export.check import read_suite

    folder.kfuzz("export", KERNEL, "--format", "jsonl", "--target", "cv183x", "--out", "s")
    _, suite = read_suite(folder.path / "s")
    assert len(suite.entries) == 300 and not suite.manifest.uncovered
    assert len(missed(PLANTED, suite.entries)) <= len(PLANTED) // 10
    assert len(missed(PLANTED, suite.entries[:10])) > len(PLANTED) // 10
