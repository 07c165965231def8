"""Each fault gives one finding, as its least case, with a trigger that is true."""

import json
import shlex
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import ROOT, need

pytestmark = pytest.mark.slow
INT8 = "dtype == int8"


@pytest.fixture
def folder(folder):
    shutil.copy(Path(__file__).with_name("planted_kernels.py"), folder.path / "mine.py")
    return folder


def run(folder, kernel, function, *options, seed=1, cases=200, status=1):
    words = ("--seed", seed, "--cases", cases, "-j", 1, "--out", "out", *options)
    done = folder.kfuzz("run", kernel, "--target", f"mine:{function}", *words, status=status)
    return folder.findings("out"), " ".join(done.stdout.split())


def values(finding, name):
    record = finding["case"]["inputs"][name]
    return np.frombuffer(bytes.fromhex(record["hex"]), record["dtype"]).tolist()


def test_every_seed_shrinks_the_tutorials_bug_to_one_case(folder):
    need("cc")
    shutil.copytree(ROOT / "examples/depthwise", folder.path, dirs_exist_ok=True)
    found = []
    for seed in range(1, 21):
        folder.kfuzz("run", "--seed", seed, "--fail-fast", "-j", 1, "--out", seed, status=1)
        found += folder.findings(str(seed))
    assert len(found) == 20
    assert len({json.dumps(each["case"]) for each in found}) == 1
    assert values(found[0], "bias") == [0] * 8 + [1]
    assert values(found[0], "multiplier") == [2**30] * 9
    assert not any(values(found[0], "x") + values(found[0], "weight"))
    # A clamp to one value hides any bug, and a seed that meets such cases says so.
    needs = {frozenset(each["trigger"]["needs"]) - {"act_max > act_min"} for each in found}
    assert needs == {frozenset({"has_bias", "channels % 8 != 0", "channels > 8"})}


@pytest.mark.parametrize(
    ("kernel", "function", "needs"),
    [
        ("nn.conv2d", "fast_path", ["kernel_h == 3", "kernel_w == 3"]),
        ("nn.conv2d", "narrow_output", ["out_w < stride_w"]),
        ("nn.conv2d", "relu", ["act_min == output_zero_point"]),
        ("nn.max_pool2d", "starts_from_zero", ["negative_maximum"]),
        ("nn.max_pool2d", "large_image", ["height * width > 64"]),
        ("nn.max_pool2d", "first_output", ["stride_h == 3"]),
    ],
)
def test_a_trigger_is_what_an_engineer_would_write(folder, kernel, function, needs):
    (finding,), printed = run(folder, kernel, function, "--where", INT8)
    assert finding["trigger"]["needs"] == needs
    check = finding["trigger"]["check"]
    assert check["inside_failed"] > check["inside"] / 2 > 4
    assert check["outside_failed"] == 0 < check["outside"]
    assert (
        f"{check['inside_failed']} of {check['inside']} fresh cases that meet it failed" in printed
    )


@pytest.mark.parametrize("seed", [1, 2])
def test_a_multiplier_near_its_top_is_named_and_no_rounding_is_blamed(folder, seed):
    (finding,), _ = run(
        folder, "nn.conv2d", "top_multiplier", "--where", INT8, seed=seed, cases=300
    )
    assert finding["trigger"]["needs"] == [f"max(multiplier) >= {2**31 - 2**15}"]
    assert values(finding, "multiplier") == [2**31 - 2**15]
    assert not any("rounding" in note for note in finding["notes"])

    # What was printed as a condition selects the failing cases, and its opposite the others.
    (needs,) = finding["trigger"]["needs"]
    run(folder, "nn.conv2d", "top_multiplier", "--where", f"{INT8} and {needs}", cases=10)
    assert folder.summary("out")["failed"] >= 8
    others = ("--where", f"{INT8} and not {needs}")
    run(folder, "nn.conv2d", "top_multiplier", *others, cases=50, status=0)


@pytest.mark.parametrize("event", ["negative_tie", "accumulator_wraps"])
def test_where_takes_an_event(folder, event):
    words = ("--target", "cv183x", "--fix", "all", "--cases", 10, "--out", "out", "-j", 1)
    folder.kfuzz("run", "cv18xx.depthwise", "--where", event, *words)
    (tally,) = folder.summary("out")["tallies"]
    assert tally["hits"][event] == tally["cases"] == 10


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("x > 3", "x is an input. Write min(x), max(x) or 1 in x."),
        ("max(width) > 3", "width is one value"),
        ("dtype == int8 and max(x) > 127", "found no data of cv18xx.max_pool"),
    ],
)
def test_a_condition_on_the_data_that_cannot_be_met_says_why(folder, where, message):
    words = ("--target", "cv183x", "--where", where, "-j", 1, "--out", "out")
    assert message in folder.kfuzz("run", "cv18xx.max_pool", *words, status=2).stderr


def test_a_clamp_that_is_left_over_says_what_both_calls_need(folder):
    (finding,), printed = run(
        folder, "nn.max_pool2d", "keeps_its_clamp", "--where", INT8, cases=100
    )
    (earlier,) = finding["after"]
    assert (earlier["params"]["act_min"], finding["case"]["params"]["act_min"]) == (-127, -128)
    assert "act_min == -128" in finding["trigger"]["needs"]
    assert finding["trigger"]["earlier"] in (["act_min != -128"], ["act_min > -128"])
    assert "earlier a call where act_min" in printed


@pytest.mark.parametrize(
    ("function", "note"),
    [
        ("left_pad", "The bug is reachable with TensorFlow Lite's SAME padding."),
        ("left_pad_alone", "No case with TensorFlow Lite's SAME padding or with"),
    ],
)
def test_reach_is_said_of_the_fault_and_not_of_its_least_case(folder, function, note):
    (finding,), _ = run(folder, "nn.conv2d", function, "--fail-fast")
    assert (finding["facts"]["pad_left"], finding["facts"]["pad_right"]) == (1, 0)
    assert finding["notes"][-1].startswith(note)


def test_what_was_cut_short_is_provisional_until_it_is_finished(folder):
    folder.write("seconds", "0.5")
    words = ("--target", "mine:slow_past_128_groups", "-j", 1, "--out", "out")
    done = folder.kfuzz(
        "run", "nn.conv2d", "--where", "groups > 150", "--time", 1, *words, status=1
    )
    (finding,) = folder.findings("out")
    assert finding["provisional"]
    assert "provisional" in done.stdout
    accept = ("accept", "--reason", "later")
    refused = folder.kfuzz(*accept, f"out/findings/{finding['id']}.json", status=2)
    assert "is provisional" in refused.stderr

    folder.write("seconds", "0")
    (line,) = (each for each in done.stdout.splitlines() if each.startswith("  finish"))
    folder.kfuzz(*shlex.split(line)[2:], status=1)
    (finished,) = folder.findings("reports/shrunk")
    assert not finished["provisional"]
    assert (finished["trigger"]["needs"], finished["facts"]["groups"]) == (["groups > 128"], 129)
    folder.kfuzz(*accept, f"reports/shrunk/findings/{finished['id']}.json")


def test_two_faults_in_one_fast_path_stay_two(folder):
    findings, _ = run(folder, "nn.max_pool2d", "two_in_one_path", cases=400)
    least = sorted((each["facts"]["batch"], each["facts"]["stride_w"]) for each in findings)
    assert least == [(1, 2), (2, 1)]


def test_both_ends_of_a_narrow_type_are_one_finding(folder):
    (finding,), _ = run(folder, "nn.conv2d", "short_bias", "--where", INT8)
    assert finding["trigger"]["needs"] == ["max(abs(bias)) >= 32768"]


@pytest.mark.parametrize("function", ["negative_image", "sum_of_two"])
@pytest.mark.parametrize("is_accepted", [False, True])
def test_a_fault_of_the_data_hides_none_that_strikes_on_any(folder, function, is_accepted):
    if is_accepted:
        (first,), _ = run(folder, "nn.max_pool2d", function, "--where", INT8)
        where = () if first["trigger"] else ("--where", "stride_w > 1")
        folder.kfuzz("accept", f"out/findings/{first['id']}.json", "--reason", "rare", *where)
        run(folder, "nn.max_pool2d", function, "--where", INT8, seed=3, status=0)
    folder.write("second fault", "")
    findings, _ = run(folder, "nn.max_pool2d", function, "--where", INT8, seed=2)
    assert sorted(each["facts"]["channels"] for each in findings) == [1, 9]


def test_three_faults_give_their_three_triggers(folder):
    findings, _ = run(folder, "nn.max_pool2d", "three", "--where", INT8)
    needs = sorted(" and ".join(each["trigger"]["needs"]) for each in findings)
    assert needs == ["channels % 8 == 7", "pad_top > 2", "stride_w > kernel_w"]


@pytest.mark.parametrize(
    ("function", "causes"),
    [
        ("three", ["% 8 == 7", "pad_top > 2", "stride_w"]),
        ("starts_from_zero", ["negative_maximum"]),
    ],
)
def test_the_mismatches_of_a_returned_suite_are_sorted_too(folder, function, causes):
    export = (
        "--where",
        INT8,
        "--cases",
        300,
        "--seed",
        1,
        "--out",
        "suite.jsonl",
        "--format",
        "jsonl",
    )
    folder.kfuzz("export", "nn.max_pool2d", *export)
    outputs = folder.kfuzz("eval", "suite.jsonl", "--target", f"mine:{function}").stdout
    folder.write("outputs.jsonl", outputs)
    folder.kfuzz("check", "suite.jsonl", "outputs.jsonl", "--out", "out", status=1)
    notes = [each["notes"][-1] for each in folder.findings("out")]
    assert len(notes) == len(causes)
    assert all(sum(cause in note for note in notes) == 1 for cause in causes)


BAD_ACCESS = """
[targets.copy]
kernels = ["nn.max_pool2d"]
sources = ["bad_access.c"]
flags = "-DFAULT={}"
supports = [
  "dtype == int8, taps == stride_h == stride_w == 1, act_min == -128, act_max == 127",
  "extent_h == height, extent_w == width",
]
"""


def bad_access(folder, fault, *options):
    need("cc")
    shutil.copy(Path(__file__).with_name("bad_access.c"), folder.path)
    folder.write("kfuzz.toml", BAD_ACCESS.format(fault))
    folder.kfuzz("run", "--seed", 1, "--cases", 60, "-j", 1, "--out", "out", *options, status=1)
    return folder.findings("out")


def test_a_bad_read_is_followed_from_one_symptom_to_another(folder):
    (finding,) = bad_access(folder, "READS_TOO_FAR")
    assert (finding["kind"], finding["facts"]["channels"]) == ("overrun", 3)
    assert finding["trigger"]["needs"] == ["channels > 2"]

    large = finding["case"] | {
        "inputs": {"x": {"dtype": "int8", "shape": [1, 40, 2, 2], "seed": 1}}
    }
    folder.write("large.json", json.dumps(large))
    folder.kfuzz("shrink", "large.json", "--target", "copy", "--out", "small", status=1)
    (shrunk,) = folder.findings("small")
    assert shrunk["case"] == finding["case"]
    assert [each["kind"] for each in shrunk["other_symptoms"]] in (["sanitizer"], ["crash"])


def test_overruns_at_one_line_are_one_finding(folder):
    (finding,) = bad_access(folder, "WRITES_TOO_FAR")
    triggers = sorted([finding["trigger"]["needs"], *finding["trigger"]["also"]])
    assert triggers == [["batch > 1"], ["width > 5"]]


def test_overruns_at_two_lines_are_two_findings(folder):
    findings = bad_access(folder, "TWO_UNRELATED")
    assert sorted(each["trigger"]["needs"] for each in findings) == [
        ["batch > 1"],
        ["channels > 2"],
    ]
