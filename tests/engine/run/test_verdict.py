"""Runs that must not pass, and what a pass says of itself."""

from importlib import metadata
from xml.etree import ElementTree

import pytest

from kfuzz.engine.search.coverage import Coverage

OPERATOR = """
import os, signal, time
from pathlib import Path
import numpy as np
import kfuzz

def add(x, amount):
    return np.clip(x.astype(int) + amount, -128, 127).astype("i1")

kfuzz.add_kernel(
    "my.add", add, inputs={"x": ("int8", ("n",))},
    knobs={"n": range(1, 9), "amount": range(9)},
)

def mostly_clamped(name, share):
    def fill(rng, facts):
        return {"x": np.full(facts["n"], 127 if rng.random() < share else 5)}
    knobs = {"n": range(1, 9), "amount": range(9)}
    kfuzz.add_kernel(name, add, inputs={"x": ("int8", ("n",))}, knobs=knobs, fill=fill)

mostly_clamped("my.often", 0.8)
mostly_clamped("my.always", 1)

def good(x, amount):
    return add(x, amount)

def also_good(x, amount):
    return add(x, amount)

def wrong_when_long(x, amount):
    return add(x, amount) ^ np.int8(len(x) > 4)

def with_an_extra_axis(x, amount):
    return add(x, amount)[None]

calls = 0

def refuses(x, amount):
    global calls
    calls += 1
    if calls > 2:
        raise kfuzz.Refusal("busy\\n::error::x")
    return add(x, amount)

RUN_PID = Path("run.pid")  # the run imports this module before its target's process does
if not RUN_PID.exists():
    RUN_PID.write_text(str(os.getpid()))

def interrupts(x, amount):
    global calls
    calls += 1
    if calls == 30:
        os.kill(int(RUN_PID.read_text()), signal.SIGINT)
        time.sleep(60)
    return add(x, amount)

def counted_and_wrong(x, amount):
    print(file=open("calls", "a"))
    time.sleep(0.05)
    return ~add(x, amount)
"""
CONFIG = 'plugins = "ops"\n[targets.mine]\nkernels = "{}"\npython = "ops:{}"\n'
RUN = ("run", "--seed", 1, "-j", 1)


@pytest.fixture
def project(folder):
    folder.write("ops.py", OPERATOR)
    folder.write("kfuzz.toml", CONFIG.format("my.add", "good"))
    return folder


def reports(folder, printed):
    names = ("report.html", "junit.xml", "summary.md")
    return [printed, *((folder.path / "out" / name).read_text() for name in names)]


def test_every_report_says_what_a_pass_rests_on(project):
    project.write("kfuzz.toml", CONFIG.format("my.often", "good") + 'supports = "n != 7"')
    done = project.kfuzz(*RUN, "--cases", 200, "--where", "amount != 3", "--out", "out")
    (tally,) = project.summary("out")["tallies"]
    assert 140 < tally["uninformative"] < 180
    for report in reports(project, done.stdout):
        assert "Tested only where: amount != 3; n != 7." in report
        assert "Cases refused: 0%." in report
        assert f"Saturated or unchecked outputs: {tally['uninformative'] / 200:.0%}." in report


@pytest.mark.parametrize(
    ("kernel", "function", "cause"),
    [("my.add", "refuses", "99 were refused"), ("my.always", "good", "was saturated")],
)
@pytest.mark.slow
def test_a_kernel_that_was_hardly_tested_passes_only_if_allowed(project, kernel, function, cause):
    config, run = CONFIG.format(kernel, function), (*RUN, "--cases", 100, "--out", "out")
    project.write("kfuzz.toml", config)
    done = project.kfuzz(*run, status=2)
    assert cause in done.stderr
    assert "--allow-untested" in done.stderr
    assert "Not a pass" in done.stdout
    assert "Passed" not in (project.path / "out/report.html").read_text()
    assert not any(
        line.lstrip().startswith("::") for line in (done.stdout + done.stderr).split("\n")
    )
    project.kfuzz(*run, "--allow-untested", 1)
    project.write("kfuzz.toml", config + "allow_untested = 1.0")
    project.kfuzz(*run)
    project.kfuzz("report", "out", "--out", "merged")


@pytest.mark.parametrize(
    "sides", [("ops:good", "ops.py:good"), ("mine", "ops:good"), ("cv180x",) * 2]
)
def test_a_target_is_not_held_against_itself(project, sides):
    done = project.kfuzz("run", "my.add", "--target", sides[0], "--against", sides[1], status=2)
    assert "is the same target as" in done.stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "key"),
    [
        ("kfuzz.toml", "ops:good", "ops:also_good", "`python`"),
        ("kfuzz.toml", "python =", 'supports = "n < 5"\npython =', "`supports`"),
        ("ops.py", "calls = 0", "calls = 1", "`code`"),
    ],
)
@pytest.mark.slow
def test_shards_of_different_targets_do_not_merge(project, file, old, new, key):
    def shard(number):
        project.kfuzz(*RUN, "--cases", 120, "--shard", f"{number}/2", "--out", number)

    shard(1), shard(2)
    project.kfuzz("report", 1, 2, "--out", "merged")
    merged = project.summary("merged")
    assert merged["version"] == metadata.version("kfuzz")
    assert merged["targets"]["mine"]["settings"]["python"] == "ops:good"
    project.write(file, (project.path / file).read_text().replace(old, new))
    shard(2)
    assert key in project.kfuzz("report", 1, 2, "--out", "merged", status=2).stderr


@pytest.mark.parametrize(
    ("file", "words"), [("ops.py", ()), ("kfuzz.toml", ()), ("other", ("--no-such-option",))]
)
def test_a_run_that_cannot_start_leaves_no_earlier_pass_in_view(project, file, words):
    run = (*RUN, "--cases", 20, "--shard", "1/1", "--out", "shard")
    project.kfuzz(*run)
    project.kfuzz("report", "shard", "--out", "merged")
    project.write(file, "(")
    project.kfuzz(*run, *words, status=2)
    project.write("ops.py", OPERATOR)
    project.write("kfuzz.toml", "")
    project.kfuzz("report", "shard", "--out", "merged", status=2)
    assert not (project.path / "merged/run.json").exists()
    assert (project.path / "shard/earlier/1/run.json").exists()


def test_an_interrupted_unit_keeps_its_count(project):
    project.write("kfuzz.toml", CONFIG.format("my.add", "interrupts"))
    project.kfuzz(*RUN, "--out", "out", status=130)
    assert project.summary("out")["cases"] == 14  # each takes two calls


@pytest.mark.slow
def test_a_timed_shard_does_not_run_the_first_units_again(project):
    project.write("kfuzz.toml", CONFIG.format("my.add", "counted_and_wrong"))
    project.kfuzz(*RUN, "--time", "1s", "--shard", "4/4", status=1)
    # A second of search, and two each for shrinking and triage, hold 100 calls at most.
    assert len((project.path / "calls").read_text()) < 150


def test_a_fault_of_kfuzz_itself_is_no_finding_and_loses_nothing(project, monkeypatch):
    project.write("kfuzz.toml", CONFIG.format("my.add", "good"))
    hits, calls = Coverage.hits, []

    def failing_later(*args):
        calls.append(args)
        if len(calls) > 3:
            raise MemoryError
        return hits(*args)

    monkeypatch.setattr(Coverage, "hits", failing_later)
    project.kfuzz(*RUN, "--out", "out", status=2)
    summary = project.summary("out")
    assert (summary["status"], summary["cases"] >= 100) == ("incomplete", True)


def test_runs_of_one_seed_in_one_second_each_have_a_history_record(project):
    for _ in range(3):
        project.kfuzz(*RUN, "--cases", 1, "--corpus", "corpus", "--out", "out")
    for _ in range(2):
        project.kfuzz("report", "out", "--corpus", "corpus", "--out", "merged")
    assert len(list(project.path.glob("corpus/history/*.json"))) == 4


def test_junit_has_no_attribute_that_jenkins_refuses(project):
    project.kfuzz(*RUN, "--cases", 1, "--out", "out")
    root = ElementTree.parse(project.path / "out/junit.xml").getroot()
    assert set(root.attrib) == {"name", "time", "tests", "failures", "errors"}
    assert root[0].get("skipped") == "0"


def test_each_kernel_takes_the_words_that_it_has(folder):
    folder.write("both.py", POOL_OR_LAYER)
    target = '[targets.t]\nkernels = ["nn.max_pool2d", "nn.fully_connected"]\npython = "both:run"\n'
    folder.write("kfuzz.toml", target + 'supports = ["dtype in (int8, float8_e5m2)"]')
    folder.kfuzz(*RUN, "--cases", 30, "--out", "out")
    hit = {
        tally["subject"]["kernel"]: {
            name for name in tally["hits"] if name.startswith("dtype ==") and " and " not in name
        }
        for tally in folder.summary("out")["tallies"]
    }
    assert hit["nn.max_pool2d"] == {"dtype == 'int8'"}
    assert hit["nn.fully_connected"] == {"dtype == 'int8'", "dtype == 'float8_e5m2'"}


POOL_OR_LAYER = """
import kfuzz
def run(**params):
    names = ("x", "weight", "bias", "multiplier", "shift")
    inputs = {name: params.pop(name) for name in names if name in params}
    kernel = "nn.fully_connected" if "weight" in inputs else "nn.max_pool2d"
    return kfuzz.evaluate(kfuzz.Case(kernel, params, inputs))
"""


@pytest.mark.slow
def test_the_same_holds_under_pytest(project):
    test = "import kfuzz, ops\ntest_it = kfuzz.fuzz_test('my.always', ops.good, cases=50, {})"
    project.write("test_it.py", test.format("where='n < 4'"))
    assert "allow_untested" in project.pytest(status=2).stdout
    project.write("test_it.py", test.format("against='ops:good'"))
    assert "is the same target as" in project.pytest(status=2).stdout
    project.write("test_it.py", test.format("where='n < 4', allow_untested=1"))
    assert "Tested only where: n < 4." in project.pytest("--kfuzz-out=out").stdout
    assert project.summary("out")["targets"]["ops:good"]["build"]["code"]
    project.write("kfuzz.toml", "(")
    project.pytest("--kfuzz-out=out", status=4)
    assert not (project.path / "out/run.json").exists()


def test_a_function_is_not_held_against_itself_under_another_name(project):
    project.write("package.py", "from ops import wrong_when_long as kernel")
    sides = ("--target", "ops:wrong_when_long", "--against", "package:kernel")
    assert "is the same target as" in project.kfuzz(*RUN, "my.add", *sides, status=2).stderr


def test_a_malformed_stand_in_for_the_reference_is_not_the_targets_fault(project):
    against = "ops:with_an_extra_axis"
    done = project.kfuzz(*RUN, "my.add", "--against", against, "--cases", 10, status=2)
    assert f"{against}: y is [1, " in done.stderr


@pytest.mark.slow
def test_a_corpus_follows_what_the_target_now_is(project):
    config = CONFIG.format("my.add", "wrong_when_long")
    run = (*RUN, "--cases", 30, "--corpus", "corpus")
    project.write("kfuzz.toml", config)
    project.kfuzz(*run, status=1)
    project.write("kfuzz.toml", config.replace("mine", "renamed"))
    assert "mine no longer exists" in project.kfuzz(*run, "--where", "n < 5").stdout
    project.write("kfuzz.toml", config + 'supports = "n < 5"')
    assert "the target supports only n < 5" in project.kfuzz(*run).stdout
