"""`kfuzz coverage`, and the holes in the HTML report."""

import csv
import html
import io
import json
import re
import shlex
import shutil
from itertools import permutations

import pytest
from helpers import ROOT

from kfuzz.core.results import Cause, Obstacle, Subject, Tally, added_up
from kfuzz.operators.registry import KERNELS
from kfuzz.project.bins import spelled_out
from kfuzz.project.worker import runner_of
from kfuzz.space.where import read_condition

slow = pytest.mark.slow

OPERATORS = """
import numpy as np
import kfuzz

def product(a, b):
    return a.astype(np.int32) @ b.astype(np.int32)

SIZE = range(1, 513)
kfuzz.add_kernel(
    "my.matmul",
    product,
    inputs={"a": ("int8", ("m", "k")), "b": ("int8", ("k", "n"))},
    knobs={"m": SIZE, "k": SIZE, "n": SIZE},
    facts={"work": "m * k * n"},
)
"""
CONFIG = """
plugins = ["operators.py"]
[targets.mine]
kernels = "my.matmul"
python = "operators.py:product"
supports = "n != 2"
tiles = { m = 64, k = 64, n = 64 }
"""
SPANS = "m > 64 and k > 64 and n > 64"
WIDE = "m == 400 and k == 400 and n == 50"
OVER_BUDGET = f'work_budget = 1_000_000\n[[bins]]\nkernel = "my.matmul"\nwhere = "{WIDE}"\n'
POOL = ("cv18xx.max_pool", "--target", "cv181x", "--fix", "all")
NAMED = "1x1 at stride 1, only pad_left off"


@pytest.fixture
def project(folder):
    folder.write("operators.py", OPERATORS)
    folder.write("kfuzz.toml", CONFIG)
    return folder


def run(folder, out, *words, cases=5, seed=1):
    return folder.kfuzz("run", *words, "--cases", cases, "--seed", seed, "-j1", "--out", out).stdout


def rows(folder, *runs):
    text = folder.kfuzz("coverage", *runs, "--format", "csv").stdout
    return {row["bin"]: row for row in csv.DictReader(io.StringIO(text))}


def closes(folder, command, name, *earlier):
    """Runs the command as it stands, and merges the folder that it names with the earlier ones."""
    program, *words = shlex.split(command)
    assert program == "kfuzz"
    new = folder.kfuzz(*words).stdout.split()[-1]
    return rows(folder, *earlier, new)[name]["status"] == "hit"


def add(folder, text):
    folder.write("kfuzz.toml", CONFIG + text)


@slow
def test_a_bin_past_the_work_budget_is_a_hole_that_names_the_cap(project):
    add(project, OVER_BUDGET)
    printed = run(project, "a", cases=300)
    assert "The size limit keeps every case out of 1 bin" in printed
    found = rows(project, "a")
    assert {name: r["cause"] for name, r in found.items() if r["status"] == "hole"} == {WIDE: "cap"}
    hit = sum(row["status"] == "hit" for row in found.values())
    assert f"{hit}/{hit + 1}" in printed
    project.kfuzz("coverage", "a", "--fail-under", 100, status=1)
    run(project, "b", "--work-budget", 2**24, cases=300)
    project.kfuzz("coverage", "b", "--fail-under", 100)


@slow
def test_each_cause_is_told_apart_and_its_command_closes_the_hole(project):
    run(project, "a", "--where", "k > 1")
    found = rows(project, "a")
    assert (found["n == 2"]["cause"], found["n == 2"]["command"]) == ("limit", "")
    assert "n != 2" in found["n == 2"]["why"]
    assert (found["k == 1"]["cause"], found["k == 1"]["status"]) == ("condition", "ruled out")
    assert "k > 1" in found["k == 1"]["why"]
    assert found["m == 512"]["cause"] == "too few cases"
    assert "5 valid cases" in found["m == 512"]["why"]
    text = project.kfuzz("coverage", "a").stdout
    assert "Tested only where: k > 1" in text
    for name in ("k == 1", "m == 512", SPANS):
        assert f"run    {found[name]['command']}\n" in text
        assert closes(project, found[name]["command"], name, "a")


@slow
def test_a_named_hole_is_explained_and_closed(folder):
    run(folder, "a", *POOL)
    row = rows(folder, "a")[NAMED]
    assert "kernel_h == kernel_w == 1" in row["meaning"]
    assert "pad_left != 0" in row["meaning"]
    assert "--fix all" in row["command"]
    assert closes(folder, row["command"], NAMED, "a")
    suite = ("--cases", 2, "--format", "jsonl", "--out", "s.jsonl")
    folder.kfuzz("export", *POOL[:3], "--where", NAMED.upper(), *suite)


def test_a_misspelt_name_gets_the_nearest(folder):
    done = folder.kfuzz("run", *POOL, "--where", NAMED.replace("left", "lft"), status=2)
    assert f"Did you mean {NAMED!r}?" in done.stderr


@slow
def test_the_hole_of_an_event_is_closed(folder):
    run(folder, "a", *POOL, cases=1)
    row = rows(folder, "a")["nan_input"]
    assert row["status"] == "hole"
    assert closes(folder, row["command"], "nan_input", "a")


@pytest.mark.parametrize(
    ("kernel", "target"),
    [("cv18xx.depthwise_same", "cv180x"), ("zynq.conv", "zynq-kd"), ("nn.conv2d", "reference")],
)
def test_the_name_of_every_bin_reads_as_its_condition(kernel, target):
    runner = runner_of(Subject(kernel, target))
    coverage, space = runner.search_space.coverage, runner.comparison.space
    for each in coverage.measured:
        if each.name not in coverage.kernel.bins.events:
            read = read_condition(spelled_out(each.name, coverage.kernel, {}), space)
            assert read == read_condition(each.condition.text, space)


@slow
def test_a_report_on_three_runs_has_one_row_and_no_hole_that_was_hit(project):
    run(project, "a")
    run(project, "b", seed=2)
    run(project, "c", "--where", "m == 512", cases=8)
    assert rows(project, "a", "b")["m == 512"]["status"] == "hole"
    printed = project.kfuzz("report", "a", "b", "c", "--out", "all", "--verbose").stdout
    (row,) = re.findall(r"^my\.matmul +mine +18 .* (\d+)/(\d+)$", printed, re.MULTILINE)
    assert "m == 512" not in printed
    assert "Tested only where: n != 2" in printed
    merged = project.kfuzz("coverage", "a", "b", "c").stdout
    assert merged.splitlines()[-1].startswith("{} of {} bins hit".format(*row))
    assert project.kfuzz("coverage", "all").stdout == merged
    assert rows(project, "a", "b", "c", "./c/run.json")["m == 512"]["hits"] == "8"


def test_an_event_that_is_hit_by_luck_leaves_the_total_as_it_is():
    runner = runner_of(Subject("nn.conv2d", "reference", where=("data == uniform",)))
    plain, lucky = Tally(runner.subject), Tally(runner.subject, hits={"sum_past_16_bits": 1})
    for tally in (plain, lucky):
        runner.bin_reachability.fill(tally, in_full=True, until=float("inf"))
    assert lucky.bins == plain.bins
    assert "negative_sum" in plain.bins


@slow
def test_runs_of_one_target_have_one_total(folder):
    totals = set()
    for seed, cases in ((1, 2), (2, 100), (3, 100)):
        run(folder, seed, "nn.conv2d", "--target", "reference", seed=seed, cases=cases)
        totals.add(frozenset(folder.summary(str(seed))["tallies"][0]["bins"]))
    assert len(totals) == 1


def test_what_runs_say_of_a_bin_merges_in_any_order():
    def tally(cause):
        obstacle = Obstacle(cause, "g")
        bins = {"b": "g"} if obstacle.counts else {}
        return Tally(Subject("k", "t"), bins=bins, obstacles={"b": obstacle})

    some = [tally(cause) for cause in (Cause.UNSURE, Cause.LIMIT, Cause.CONDITION)]
    for order in permutations(some):
        total = added_up(order)
        assert (total.holes, total.obstacles["b"].cause) == ([], Cause.LIMIT)
    for order in permutations([*some, Tally(Subject("k", "t"), bins={"b": "g"})]):
        assert (added_up(order).holes, added_up(order).obstacles) == (["b"], {})


@slow
def test_a_users_bin_is_aimed_at_and_can_be_asked_for(project):
    run(project, "before")
    add(project, '[[Bins]]\nkernel = "my.*"\nname = "Our layer"\nwhere = "M = 37 and n == 41"\n')
    row = rows(project, "before")["Our layer"]
    assert (row["status"], row["cause"]) == ("hole", "unmeasured")
    assert row["meaning"] == "m == 37 and n == 41"
    assert closes(project, row["command"], "Our layer", "before")
    run(project, "after", cases=200)
    assert rows(project, "after")["Our layer"]["status"] == "hit"
    add(project, '[[bins]]\nkernel = "my.*"\nname = "Our layer"\nwhere = "m == 38"\n')
    assert rows(project, "after")["Our layer"]["cause"] == "unmeasured"


@slow
def test_waived_bins_are_shown_and_not_counted(project, tmp_path_factory):
    add(project, OVER_BUDGET)
    run(project, "a", cases=300)
    project.kfuzz("coverage", "a", "--fail-under", "100%", status=1)
    waiver = '[[waivers]]\nkernel = "my.matmul"\n{}\nreason = "Too slow on the board"\n'
    waivers = waiver.format('groups = "Your own"') + waiver.format('bins = "M==1"')
    add(project, OVER_BUDGET + waivers)
    text = project.kfuzz("coverage", "a", "--fail-under", 100).stdout
    assert re.search(rf"WAIVED  Too slow on the board\n(.+\n)*    {WIDE}", text)
    assert "Waived, but hit all the same: m == 1" in text
    assert "(100%), 0 holes. Not counted: 1 waived" in text

    # The folder alone says as much.
    assert "size limit" not in run(project, "b")
    project.path, made = tmp_path_factory.mktemp("elsewhere"), project.path / "b"
    assert rows(project, made)[WIDE]["why"] == "Too slow on the board"
    assert "Too slow on the board" in (made / "report.html").read_text()


@pytest.mark.parametrize(
    ("entry", "words"),
    [
        ('[[waivers]]\nkernel="my.matmul"\nbins="m == 513"\nreason="r"', "unknown bin 'm == 513'"),
        ('[[waivers]]\nkernel="my.matmul"\ngroups="tile"\nreason="r"', "unknown group 'tile'"),
        ('[[waivers]]\nkernel="my.matmul"\nbins="m == 1"', "`reason`"),
        ('[[waivers]]\nkernel="my.matmul"\nbins="m == 1"\nreason=" "', "waivers[0].reason"),
        ('[[waivers]]\nkernel="my.matmul"\nreason="r"', "needs the key bins or groups"),
        ('[[bins]]\nkernel="my.matmul"\nwhere="rows > 1"', "bins[0]: where: unknown name"),
        ('[[bins]]\nkernel="my.matmul"\nname="work"\nwhere="m > 1"', "already has a bin or a fact"),
        ('[[bins]]\nkernel="my.matmul"\ntarget="cv181x"\nwhere="m > 1"', "cv181x does not run"),
        ('[bins]\nkernel="my.matmul"', "must be a list of tables"),
    ],
)
def test_a_wrong_entry_is_named(project, entry, words):
    add(project, entry)
    assert words in project.kfuzz("list", status=2).stderr


@pytest.fixture
def old(folder):
    shutil.copytree(ROOT / "tests/release_0_1/samples/run", folder.path / "old")
    return folder


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (("nowhere",), "nowhere/run.json: cannot be read"),
        (("old", "--format", "cobertura"), "unknown format 'cobertura'"),
        (("old", "--format", "lcov"), "no lines of code are counted"),
        (("old", "--fail-under", "nan"), "from 0 to 100"),
        (("old", "--fail-under", "101"), "from 0 to 100"),
        (("old", "--out", "old"), "cannot write old"),
    ],
)
def test_bad_usage(old, words, message):
    assert message in old.kfuzz("coverage", *words, status=2).stderr


def with_holes(folder, names):
    summary = folder.summary("old")
    summary["tallies"][0]["bins"] |= dict.fromkeys(names, "odd <group>")
    folder.write("old/run.json", json.dumps(summary))
    return summary["tallies"][0]


def test_a_run_of_the_first_release_is_read_from_its_folder_alone(old):
    tally = with_holes(old, ["rows == 77"])
    done = old.kfuzz("coverage", "old", "--fail-under", 100, status=1)
    hit = len(tally["hits"])
    assert done.stdout.splitlines()[-1].startswith(f"Under 100%: {hit} of {hit + 1} bins hit")
    assert "--where 'amount <= 3' --where 'rows == 77'" in done.stdout
    assert "Release 0.1 did not record" in done.stdout


def test_cells_stay_text_in_a_spreadsheet(old):
    names = ["-128 < zero", "=1+1", "@x", "+1", "3-4", 'a, "b"']
    with_holes(old, names)
    old.kfuzz("coverage", "old", "--out", "new/bins.CSV")
    with (old.path / "new/bins.CSV").open(newline="") as file:
        cells = {row["bin"] for row in csv.DictReader(file) if row["status"] == "hole"}
    assert cells == {*(f"'{name}" for name in names[:-1]), names[-1]}


@slow
def test_pyucis_reads_the_xml_back(project):
    from ucis.report.coverage_report_builder import CoverageReportBuilder
    from ucis.xml import validate_ucis_xml
    from ucis.xml.xml_factory import XmlFactory

    odd = 'a <b> & "c"'
    add(
        project,
        f"[[bins]]\nkernel = 'my.matmul'\nname = '{odd}'\nwhere = 'm < 9'\n"
        f'[[waivers]]\nkernel = "my.matmul"\nbins = "{SPANS}"\nreason = "<\\u0001>"\n',
    )
    run(project, "a")
    run(project, "b", *POOL)
    project.kfuzz("coverage", "a", "b", "--format", "UCIS", "--out", "bins.xml")
    path = str(project.path / "bins.xml")
    assert validate_ucis_xml(path)
    groups = CoverageReportBuilder.build(XmlFactory.read(path)).covergroups
    assert {group.name for group in groups} == {"my.matmul", "cv18xx.max_pool"}
    (group,) = (each for each in groups if each.name == "my.matmul")
    counts = {b.name: b.count for point in group.coverpoints for b in point.bins}
    expected = rows(project, "a")
    counted = (row for row in expected.values() if row["status"] in ("hit", "hole"))
    assert counts == {row["bin"]: int(row["hits"]) for row in counted}
    assert odd in counts
    ignored = {b.name for point in group.coverpoints for b in point.ignore_bins}
    assert {SPANS, "n == 2"} <= ignored == expected.keys() - counts.keys()
    hit = sum(count > 0 for count in counts.values())
    assert group.coverage == pytest.approx(100 * hit / len(counts), abs=0.01)


def shown(page):
    """The commands of the report's coverage section."""
    section = re.search(r'<section id="coverage">.*?</section>', page.read_text(), re.DOTALL)[0]
    return [html.unescape(each) for each in re.findall(r"<code>(kfuzz .*?)</code>", section)]


@slow
def test_every_command_for_a_hole_in_the_report_closes_it(project):
    add(project, OVER_BUDGET)
    run(project, "a", "--where", "k > 1", cases=40)
    commands = shown(project.path / "a/report.html")
    missed = {row["command"]: row for row in rows(project, "a").values() if row["command"]}
    assert sorted(commands) == sorted(missed)
    assert {row["cause"] for row in missed.values()} == {"cap", "condition", "too few cases"}
    for command in commands:
        assert closes(project, command, missed[command]["bin"])


@slow
def test_a_report_lists_every_hole_before_what_is_ruled_out(folder):
    run(folder, "a", "cv18xx.*", *POOL[1:], "--where", "dtype != uint8 and width < 9", cases=1)
    page = folder.path / "a/report.html"
    text = folder.kfuzz("coverage", "a", "--format", "csv").stdout
    holes = [row for row in csv.DictReader(io.StringIO(text)) if row["status"] == "hole"]
    assert len(holes) > 500
    assert {row["command"] for row in holes if row["command"]} <= set(shown(page))
    for panel in page.read_text().split('<details class="panel">')[1:]:
        unfolded, _, folded = panel.partition("<summary>Not counted")
        assert ">hole<" in unfolded
        assert ">ruled out<" not in unfolded
        assert ">hole<" not in folded
    sentence = KERNELS["cv18xx.max_pool"].bins.descriptions["negative_maximum"]
    assert sentence in html.unescape(page.read_text())
    assert sentence in {row["meaning"] for row in holes}


@slow
def test_every_command_of_a_default_report_closes_its_hole(folder):
    kernels = ("cv18xx.avg_pool", "cv18xx.depthwise_same_pad")  # these have the rarest events
    folder.kfuzz("run", *kernels, "--seed", 1, "--out", "default")
    text = folder.kfuzz("coverage", "default", "--format", "csv").stdout
    missed = [row for row in csv.DictReader(io.StringIO(text)) if row["status"] != "hit"]
    assert all(row["command"] or row["cause"] in ("limit", "no data", "refused") for row in missed)
    bins = {row["command"]: row["bin"] for row in missed if row["command"]}
    commands = [each for each in shown(folder.path / "default/report.html") if "--where" in each]
    assert commands
    assert sorted(commands) == sorted(bins)
    for command in commands:
        assert closes(folder, command, bins[command]), command


@slow
def test_a_rare_event_is_hit_in_every_case_of_a_long_run(folder):
    options = ("cv18xx.avg_pool", "--target", "cv180x", "--fix", "all")
    run(folder, "a", *options, "--where", "rounding_overflows_below", cases=120)
    assert rows(folder, "a")["rounding_overflows_below"]["hits"] == "120"


EVENTS = """
import kfuzz

def copy(x):
    return x

def picky(x):
    if len(x) == 1:
        raise kfuzz.Refusal("too short")
    return x

def oracle(case, settings):
    x = case.inputs["x"]
    first.setdefault("x", x.tobytes())
    events = {"never": False, "negative": bool(x[0] < 0), "lucky": x.tobytes() == first["x"]}
    return kfuzz.Expectation({"y": kfuzz.Expected(x)}, events)

first = {}

kfuzz.add_kernel(
    "my.copy",
    inputs={"x": ("int8", ("n",))},
    knobs={"n": range(1, 33)},
    oracle=oracle,
    recipes=("uniform",),
    bins=kfuzz.Bins(
        groups={"length": ("n == 1", "n > 1")},
        events={"never": "n > 1", "negative": "n > 0", "lucky": "n == 32"},
        descriptions={"never": "It cannot <happen>."},
    ),
)
"""


@pytest.fixture
def events(folder):
    folder.write("mine.py", EVENTS)
    folder.write("kfuzz.toml", 'plugins = ["mine.py"]')
    return folder


@slow
def test_an_event_that_no_command_can_hit_offers_none_and_says_why(events):
    run(events, "a", "my.copy", "--target", "mine:copy", "--where", "not negative")
    found = rows(events, "a")
    never, negative = found["never"], found["negative"]
    assert (never["status"], never["cause"], never["command"]) == ("hole", "no data", "")
    assert never["meaning"] == "It cannot <happen>."
    page = (events.path / "a/report.html").read_text()
    assert "It cannot &lt;happen&gt;." in page
    assert never["why"] in page
    assert negative["cause"] == "condition"
    assert closes(events, negative["command"], "negative", "a")


@slow
def test_a_run_that_has_hit_an_event_does_not_give_up(events):
    """The event is in the first data that the oracle sees, and in no other."""
    run(events, "a", "my.copy", "--target", "mine:copy", "--where", "lucky", cases=3)
    assert rows(events, "a")["lucky"]["hits"] == "3"
    assert events.summary("a")["sources"]["repeated"] == 2


@slow
def test_a_bin_whose_cases_were_all_refused_offers_no_command(events):
    run(events, "a", "my.copy", "--target", "mine:picky", cases=60)
    row = rows(events, "a")["n == 1"]
    assert (row["status"], row["cause"], row["command"]) == ("hole", "refused", "")
    assert f"{events.summary('a')['refused']} in all" in row["why"]
