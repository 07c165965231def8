"""`kfuzz check`, on outputs as boards and simulators write them."""

import json
import shutil

import numpy as np
import pytest
from export.support import Here, array, cases, record
from helpers import ROOT, USER_KERNELS, json_lines

CASES = 16


@pytest.fixture
def here(tmp_path):
    return Here(tmp_path)


@pytest.fixture(scope="module")
def suite(tmp_path_factory):
    folder = Here(tmp_path_factory.mktemp("suite"))
    words = ("--cases", CASES, "--where", "channels == 3", "--out", "s.jsonl")
    folder.kfuzz("export", "cv18xx.max_pool", "--format", "jsonl", *words)
    return folder.path / "s.jsonl"


def words(y, size=1):
    data = y.tobytes() + bytes(-y.nbytes % size)
    return [data[i : i + size][::-1].hex() for i in range(0, len(data), size)]


def send(folder, suite, name="{}.y.bin", encode=lambda y: y.tobytes()):
    for line in cases(suite):
        file, data = (
            folder.path / "back" / name.format(line["name"]),
            encode(array(line["expected"]["y"])),
        )
        file = file.with_name(file.name.upper()) if name.endswith("BIN") else file
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data.encode() if isinstance(data, str) else data)
    return folder.path / "back"


def padded_with_x(y):
    *whole, last = words(y, 4)
    spare = 2 * (-y.nbytes % 4)
    return "// 0x00000000\n" + "\n".join([*whole, "x" * spare + last[spare:]]) + "\n"


@pytest.mark.parametrize(
    ("name", "width", "encode"),
    [
        ("{}.Y.BIN", 8, lambda y: y.tobytes()),
        ("{}/y.hex", 8, lambda y: "\ufeff/* a\r\nb */ @10\r\n" + "\r\n".join(words(y)).upper()),
        ("{}.y.hex", 8, lambda y: " ".join(hex(int(word, 16)) for word in words(y)) + "\n"),
        ("{}.y.mem", 32, padded_with_x),
    ],
)
def test_right_outputs_pass_in_any_usual_form(here, suite, name, width, encode):
    send(here, suite, name, encode)
    here.write("back/.DS_Store", "")
    here.kfuzz("check", suite, "back", "--width", width, "--out", "run")
    assert here.summary("run")["cases"] == CASES


def test_an_npz_suite_takes_an_archive_back(here):
    words = ("--cases", 3, "--where", "dtype == bfloat16", "--out", "s.npz")
    here.kfuzz("export", "cv18xx.max_pool", "--format", "npz", *words)
    archive = np.load(here.path / "s.npz")
    outputs = {k.removesuffix(".expected"): archive[k] for k in archive if k.endswith("expected")}
    np.savez(here.path / "good.npz", **outputs)
    np.savez(here.path / "bad.npz", **{name: y ^ 1 for name, y in outputs.items()})
    here.kfuzz("check", "s.npz", "good.npz", "--out", "run")
    here.kfuzz("check", "s.npz", "bad.npz", "--out", "run", status=1)


def test_one_fault_is_one_finding_that_replays_and_shrinks(folder, suite):
    folder.write("mine.py", USER_KERNELS)
    folder.write("back", folder.kfuzz("eval", suite, "--target", "mine:swaps_pads").stdout)
    printed = zip(json_lines((folder.path / "back").read_text()), cases(suite), strict=True)
    wrong = [line["name"] for got, line in printed if got["outputs"] != line["expected"]]
    done = folder.kfuzz("check", suite, "back", "--out", "run", status=1)
    (finding,) = folder.findings("run")
    assert finding["hits"] == folder.summary("run")["failed"] == len(wrong) > 3
    assert (
        all(name in finding["notes"][0] for name in wrong[:4]) and "--target TARGET" in done.stdout
    )
    assert finding["id"] in (folder.path / "run" / "report.html").read_text()
    folder.kfuzz("replay", "run", status=2)  # and not "fixed", by some other target
    folder.kfuzz("replay", "run", "--target", "mine:swaps_pads", status=1)
    folder.kfuzz("replay", "run", "--target", "mine:right")


@pytest.mark.slow
def test_a_finding_shrinks_later_on_a_live_target(folder, suite):
    folder.write("mine.py", USER_KERNELS)
    folder.write("back", folder.kfuzz("eval", suite, "--target", "mine:swaps_pads").stdout)
    folder.kfuzz("check", suite, "back", "--out", "run", status=1)
    (file,) = folder.path.glob("run/findings/*.json")
    folder.kfuzz("shrink", file, "--target", "mine:swaps_pads", "--out", "small", status=1)
    assert array(folder.findings("small")[0]["case"]["inputs"]["x"]).size == 1


@pytest.mark.slow
def test_a_vendors_defect_is_known_only_if_the_output_is_the_models(folder):
    known = ("--finding", ROOT / "reports/known/max-pool-floor.json", "--only-findings")
    folder.kfuzz(
        "export", "cv18xx.max_pool", "--format=jsonl", "--target=cv183x", *known, "--out=s"
    )
    lines = json_lines(folder.kfuzz("eval", "s").stdout)
    folder.write("back", "\n".join(map(json.dumps, lines)))
    folder.kfuzz("check", "s", "back", "--out", "run")
    assert folder.summary("run")["known"] == ["max-pool-floor"]
    lines[0]["outputs"]["y"] = record(array(lines[0]["outputs"]["y"]) + 7)
    folder.write("back", "\n".join(map(json.dumps, lines)))
    folder.kfuzz("check", "s", "back", "--out", "run", status=1)


def test_unknown_bits_are_a_finding(here, suite):
    send(here, suite, "{}.y.hex", lambda y: "\n".join(["Z", *words(y)[1:]]))
    here.kfuzz("check", suite, "back", "--out", "run", status=1)
    (finding,) = here.findings("run")
    assert finding["message"].endswith("have x or z bits, first y[0, 0, 0, 0]")


def test_no_missing_damaged_or_extra_file_is_a_pass(here, suite):
    back = send(here, suite, "{}.y.hex", lambda y: "\n".join(words(y)))
    texts = [file.read_text() for file in sorted(back.iterdir())]
    (back / "case_000.y.hex").unlink()
    (back / "case_001.y.hex").rename(back / "case_001.y.bin")
    for name, text in {
        "case_002.y.hex": texts[2][:-1],
        "case_003.y.hex": texts[3][:-3],
        "case_004.y.hex": texts[4] + "\n00\n",
        "case_005.y.hex": "ffffff" + texts[5],
        "case_006.y.hex": "-3" + texts[6][2:],
        "case_007.y.hex": texts[7].replace("\n", "\n@2\n", 1),
        "case_008.y.mem": texts[8],
        "case_099.y.hex": "00",
    }.items():
        here.write(f"back/{name}", text)
    here.kfuzz("check", suite, "back", "--out", "run", status=2)
    summary = here.summary("run")
    reasons = (
        *("bytes, but", "middle of a word", "words, but", "words, but", "wider than 8 bits"),
        *("line 1: '-3' is not", "no word at the address 1", "a second file", "is not named for"),
        "has missing or incomplete outputs for case_000, case_001, case_002",
    )
    assert all(r in p for r, p in zip(reasons, summary["problems"], strict=True)), summary
    assert (summary["cases"], summary["status"]) == (CASES - 8, "incomplete")


@pytest.mark.parametrize(
    ("alter", "reason"),
    [
        (lambda lines: lines[1:], "matched to its case only by its position"),
        (lambda lines: [], "has no output to check"),
        (lambda lines: [{"refused": "no"}] * CASES, f"all {CASES} were refused"),
        (lambda lines: [lines[0] | {"name": "case_000"}] * CASES, "is there twice"),
        (lambda lines: [{"expected": line["outputs"]} for line in lines], 'one of "outputs"'),
    ],
)
def test_no_incomplete_list_of_outputs_is_a_pass(here, suite, alter, reason):
    lines = alter([{"outputs": line["expected"]} for line in cases(suite)])
    here.write("back.jsonl", "\n".join(map(json.dumps, lines)))
    assert reason in here.kfuzz("check", suite, "back.jsonl", "--out", "run", status=2).stderr


def test_a_suite_must_be_the_one_in_its_manifest(here, suite):
    send(here, suite)
    here.write("s", suite.read_text().replace("\n", "\r\n"))
    assert "manifest.json is missing" in here.kfuzz("check", "s", "back", status=2).stderr
    shutil.copy(f"{suite}.manifest.json", here.path / "s.manifest.json")
    here.kfuzz("check", "s", "back")
    here.write("s", suite.read_text().replace('"stride_h":1', '"stride_h":2', 1))
    assert "are not those that" in here.kfuzz("check", "s", "back", status=2).stderr
