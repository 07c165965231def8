"""Every command on a finding's card is copied in Chromium, and run where the user ran kfuzz."""

import json
import os
import re
import shutil
import subprocess

import pytest
from output.support import copied
from release_0_1.support import copy_project

from kfuzz.core.finding import REASON_PLACEHOLDER

pytestmark = pytest.mark.slow

KERNEL = """
import os, kfuzz

def pool(x, **p):
    y = kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", p, {{"x": x}}))["y"]
    if {refuses}:
        raise kfuzz.Refusal("too wide")
    if {fault}:
        y.view("u1")[...] ^= 64
    return y
"""
RUN = ("run", "cv18xx.max_pool", "--target", "mine:pool", "-j1", "--seed", 1, "--cases", 20)
STRIDE = 'p["stride_w"] > 2'

PYTEST_FILE = 'import kfuzz, mine\ntest_it = kfuzz.fuzz_test("cv18xx.max_pool", mine.pool)'


def write_kernel(folder, fault, refuses="False"):
    folder.write("mine.py", KERNEL.format(fault=fault, refuses=refuses))
    # Python would take its cached bytecode for a file of the same size and second.
    shutil.rmtree(folder.path / "__pycache__", ignore_errors=True)


@pytest.fixture
def commands(folder, open_file):
    """Those on the first card of a run's report, or of one section of it."""

    def copy_all(run, section="main"):
        # The report stands alone, so it need not be opened where it was written.
        page = open_file(shutil.copy(folder.path / run / "report.html", folder.path / "seen.html"))
        card = page.locator(f"{section} .finding").first
        if card.get_attribute("open") is None:
            card.locator("summary").first.click()
        return [copied(page, button) for button in card.locator(".command button").all()]

    return copy_all


def paste(folder, command, status):
    """Bash splits it into words. Then it runs in a fork, which starts much sooner."""
    split = subprocess.run(
        ["bash", "-c", f"printf '%s\\0' {command}"], capture_output=True, check=True
    )
    program, *words = map(os.fsdecode, split.stdout.split(b"\0")[:-1])
    return getattr(folder, program)(*words, status=status)


def accept_with(folder, command):
    assert "your own words" in paste(folder, command, 2).stderr
    assert not (folder.path / "kfuzz-accepted").exists()
    paste(folder, command.replace(REASON_PLACEHOLDER, "Ticket 412"), 0)


@pytest.mark.parametrize("out", ["my runs/12:30 @night", "-it's $HOME & <é>", "a\tb\udcff\n::c"])
def test_a_new_finding_is_replayed_and_accepted_from_any_folder_name(folder, commands, out):
    write_kernel(folder, STRIDE)
    folder.kfuzz(*RUN, f"--out={out}", status=1)
    replay, accept = commands(out)
    assert "FAILS" in paste(folder, replay, 1).stdout
    accept_with(folder, accept)
    folder.kfuzz(*RUN, "--out", "next", status=0)
    (replay,) = commands("next", "#accepted")
    assert "FAILS" in paste(folder, replay, 1).stdout


def test_a_finding_of_pytest_is_replayed_and_accepted(folder, commands):
    write_kernel(folder, STRIDE)
    folder.write("test_mine.py", PYTEST_FILE)
    done = folder.pytest("--kfuzz-seed=1", "--kfuzz-cases=20", "--kfuzz-out=my run", status=1)
    assert "checked  confirmed: " in done.stdout
    replay, accept = commands("my run")
    assert "1 failed" in paste(folder, replay, 1).stdout
    accept_with(folder, accept)


def run_into_my_run(folder, runner):
    write_kernel(folder, STRIDE)
    if runner == "kfuzz":
        folder.kfuzz(*RUN, "--out", "my run", status=1)
    else:
        folder.write("test_mine.py", PYTEST_FILE)
        folder.pytest("--kfuzz-seed=1", "--kfuzz-cases=20", "--kfuzz-out=my run", status=1)


@pytest.mark.parametrize("runner", ["kfuzz", "pytest"])
def test_the_commands_follow_a_run_folder_that_has_moved(
    folder, open_file, tmp_path_factory, runner
):
    run_into_my_run(folder, runner)
    moved = (folder.path / "my run").rename(tmp_path_factory.mktemp("far") / "it's $& #1 é")
    page = open_file(moved / "report.html")
    replay, accept = (copied(page, each) for each in page.locator("#new .command button").all())
    assert "mismatch" in paste(folder, replay, 1).stdout
    accept_with(folder, accept)


@pytest.mark.parametrize("runner", ["kfuzz", "pytest"])
def test_commands_with_the_old_path_find_a_downloaded_run_folder(folder, runner):
    run_into_my_run(folder, runner)
    (folder.path / "artifacts").mkdir()
    moved = (folder.path / "my run").rename(folder.path / "artifacts/night 1")
    (replay,) = re.findall("```sh\n(.*)\n", (moved / "summary.md").read_text())
    assert replay in (moved / "junit.xml").read_text()
    assert "mismatch" in paste(folder, replay, 1).stdout

    (name,) = (file.name for file in moved.glob("findings/*.json"))
    old_path = f"my run/findings/{name}"
    folder.kfuzz("shrink", old_path, "--target", "mine:pool", status=1)
    folder.kfuzz("accept", old_path, "--reason", "Ticket 412")
    mistyped = folder.kfuzz("replay", f"my rum/findings/{name}", status=2)
    assert "If its run folder has moved" in mistyped.stderr
    shutil.copytree(moved, folder.path / "artifacts/night 2")
    assert f"night 2/findings/{name}" in paste(folder, replay, 2 if runner == "kfuzz" else 4).stderr


def test_a_bug_in_every_case_can_be_accepted(folder, commands):
    write_kernel(folder, "True")
    folder.kfuzz(*RUN, "--out", "out", status=1)
    accept_with(folder, commands("out")[-1])
    folder.kfuzz(*RUN, "--out", "next", status=0)


def rendered_with(folder, **fields):
    """Runs, changes these fields of the finding, and writes the report again into `again`."""
    write_kernel(folder, STRIDE)
    folder.kfuzz(*RUN, "--out", "out", status=1)
    (finding,) = folder.findings("out")
    folder.write(f"out/findings/{finding['id']}.json", json.dumps(finding | fields))
    return folder.kfuzz("report", "out", "--out", "again", status=1).stdout


def test_a_finding_with_no_trigger_is_accepted_for_cases_like_its_own(folder, commands):
    printed = rendered_with(folder, trigger=None)
    _, accept = commands("again")
    assert accept == offered_in_short_reports(folder, "again", printed)
    assert "--where 'stride_w == 3'" in accept
    accept_with(folder, accept)


def offered_in_short_reports(folder, run, printed):
    """Return the accept command of the terminal, which summary.md and JUnit must have too."""
    (accept,) = re.findall(r"^  accept +(.*)", printed, re.MULTILINE)
    for name in ("summary.md", "junit.xml"):
        assert accept in (folder.path / run / name).read_text()
    return accept


def test_a_finding_that_does_not_repeat_is_accepted_for_no_failure_that_does(folder, commands):
    write_kernel(folder, "not os.path.exists('failed') and open('failed', 'w')")
    printed = folder.kfuzz(*RUN, "--corpus", "corpus", "--out", "out", status=1).stdout
    assert "(does not repeat)" in printed
    accept = offered_in_short_reports(folder, "out", printed)
    assert commands("out")[-1] == accept
    accept_with(folder, accept)
    printed = folder.kfuzz(*RUN, "--corpus", "corpus", "--out", "next").stdout
    assert "in any case, if the failure does not repeat" in printed
    write_kernel(folder, STRIDE)
    folder.kfuzz(*RUN, "--corpus", "corpus", "--out", "last", status=1)


def test_a_provisional_finding_is_finished_and_not_accepted(folder, commands):
    rendered_with(folder, provisional=True)
    replay, finish = commands("again")
    paste(folder, replay, 1)
    assert "stride_w > 2" in paste(folder, finish, 1).stdout


def test_a_finding_in_returned_outputs_is_replayed_on_a_target_of_choice(folder, commands):
    write_kernel(folder, "True")
    options = ("--format", "jsonl", "--cases", 3, "--seed", 1, "--out", "suite.jsonl")
    folder.kfuzz("export", "cv18xx.max_pool", *options)
    outputs = folder.kfuzz("eval", "suite.jsonl", "--target", "mine:pool").stdout
    folder.write("outputs.jsonl", outputs)
    folder.kfuzz("check", "suite.jsonl", "outputs.jsonl", "--out", "out", status=1)
    replay, accept = commands("out")
    assert "in place of TARGET" in (folder.path / "out/report.html").read_text()
    paste(folder, replay.replace("TARGET", "mine:pool"), 1)
    accept_with(folder, accept)


@pytest.mark.parametrize(("refuses", "section"), [("False", "#fixed"), (STRIDE, "#refused")])
def test_a_fixed_finding_replays_without_its_first_run(folder, commands, refuses, section):
    write_kernel(folder, STRIDE)
    folder.kfuzz(*RUN, "--corpus", "corpus", "--out", "first", status=1)
    assert "The corpus in 'corpus' was missing" in folder.summary("first")["notes"][0]
    shutil.rmtree(folder.path / "first")
    write_kernel(folder, "False", refuses)
    folder.kfuzz(*RUN, "--corpus", "corpus", "--out", "second")
    (replay,) = commands("second", section)
    assert paste(folder, replay, 0).stdout.startswith("FIXED second/fixed/")


def test_a_vendor_defect_is_replayed_with_and_without_its_repair(folder, commands):
    options = ("--target", "cv183x", "--seed", 1, "--cases", 40, "-j1", "--out", "a run")
    folder.kfuzz("run", "cv18xx.max_pool", *options)
    replay, repaired = commands("a run", "#vendors")
    assert "KNOWN (max-pool-floor)" in paste(folder, replay, 1).stdout
    assert "FIXED" in paste(folder, repaired, 0).stdout
    assert "<li>command <b>max pool</b>" in (folder.path / "a run/report.html").read_text()


def test_an_overrun_in_c_is_drawn_and_replayed(folder, commands, monkeypatch):
    copy_project(folder, monkeypatch)
    options = ("--where", "amount == 4", "--seed", 1, "--cases", 10, "-j1", "--out", "out")
    folder.kfuzz("run", "--target", "dsp", *options, status=1)
    page = (folder.path / "out/report.html").read_text()
    assert "<b>y</b>bytes 0 to 4" in page
    assert "<b>overrun</b>byte 5" in page
    assert "past the end of y" in paste(folder, commands("out")[0], 1).stdout
