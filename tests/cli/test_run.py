import json
import os
import signal
import subprocess
import time

import pytest
from helpers import ROOT, USER_KERNELS, elements

POOL = ("run", "cv18xx.max_pool", "--seed", 1, "--out", "out", "--target")


@pytest.fixture
def folder(folder):
    folder.write("mine.py", USER_KERNELS)
    return folder


def test_a_wrong_kernel_is_found_shrunk_replayed_and_mended(folder):
    done = folder.kfuzz(*POOL, "mine:swaps_pads", "--cases", 100, status=1)
    assert done.stdout.startswith("Seed 1\n")
    (finding,) = folder.findings("out")
    assert (finding["kind"], finding["known"]) == ("mismatch", [])
    assert elements(finding["case"]) == 1
    # A window that spans the whole padded row has the same maximum whichever side is padded.
    assert finding["trigger"]["needs"] == ["pad_left != pad_right", "extent_w > kernel_w"]
    assert finding["trigger"]["confidence"] == "confirmed"
    assert "expected" in done.stdout
    assert finding["replay"] in done.stdout

    replay = finding["replay"].split()[1:]
    assert "FAILS" in folder.kfuzz(*replay, status=1).stdout
    assert "pass it with --target" in folder.kfuzz(*replay[:2], status=2).stderr
    folder.write("mine.py", USER_KERNELS + "swaps_pads = right")
    assert "FIXED" in folder.kfuzz("replay", "out", "--target", "mine:swaps_pads").stdout


@pytest.mark.slow
def test_a_finding_is_not_fixed_while_its_original_fails(folder):
    folder.kfuzz(*POOL, "mine:swaps_pads", "--fail-fast", "-j1", status=1)
    patch = "def patched(x, **p): return (right if x.size == 1 else swaps_pads)(x, **p)"
    folder.write("mine.py", USER_KERNELS + patch)
    done = folder.kfuzz("replay", "out", "--target", "mine:patched", status=1)
    assert "not the original" in done.stdout


@pytest.mark.parametrize(
    ("function", "kind", "needs"),
    [("raises", "exception", "stride_w > 2"), ("crashes", "crash", "channels > 4")],
)
@pytest.mark.slow
def test_the_run_goes_on_after_a_fault(folder, function, kind, needs):
    done = folder.kfuzz(*POOL, f"mine:{function}", "--cases", 100, status=1)
    (finding,) = folder.findings("out")
    assert (finding["kind"], finding["trigger"]["needs"]) == (kind, [needs])
    assert f"in {function}" in finding["stack"]
    assert folder.summary("out")["cases"] == 100
    assert "\x1b" not in done.stdout


@pytest.mark.slow
def test_a_seed_repeats_a_run_whatever_the_jobs(folder):
    def outcome(jobs):
        targets = ("mine:swaps_pads", "--target", "cv181x")
        folder.kfuzz(*POOL, *targets, "--cases", 410, "-j", jobs, status=1)
        return folder.summary("out") | {"seconds": 0, "started": ""}, folder.findings("out")

    summary, findings = outcome(1)
    assert (summary["cases"], summary["known"]) == (820, ["max-pool-floor"])
    assert outcome(3) == (summary, findings)
    assert len(folder.findings("out/earlier/1")) == len(findings)


@pytest.mark.slow
def test_a_run_that_checks_nothing_fails(folder):
    done = folder.kfuzz(*POOL, "mine:refuses", "--cases", 10, status=2)
    assert "not today" in done.stderr
    assert (folder.summary("out")["cases"], folder.summary("out")["refused"]) == (0, 10)
    folder.kfuzz(*POOL, "mine:refuses", "--cases", 10, "--negative", status=2)


@pytest.mark.slow
def test_two_files_of_one_name_stay_apart(folder):
    for name, function in (("old", "right"), ("new", "swaps_pads")):
        (folder.path / name).mkdir()
        folder.write(f"{name}/signal.py", f"{USER_KERNELS}\npool = {function}")
    sides = ("new/signal.py:pool", "--against", "old/signal.py:pool")
    folder.kfuzz(*POOL, *sides, "--fail-fast", "-j1", status=1)


@pytest.mark.slow
def test_two_targets_that_both_raise_do_not_agree(folder):
    folder.write("other.py", USER_KERNELS)
    sides = ("mine:raises", "--against", "other:raises")
    folder.kfuzz(*POOL, *sides, "--where", "stride_w > 2", "--cases", 1, status=1)


def test_threads_that_an_import_starts_are_alive(folder):
    folder.kfuzz(*POOL, "mine:threaded", "--cases", 5)


@pytest.mark.slow
def test_a_failure_that_does_not_repeat_is_labelled_and_never_called_fixed(folder):
    assert "did not repeat" in folder.kfuzz(*POOL, "mine:once", "--cases", 50, status=1).stdout
    done = folder.kfuzz("replay", "out", "--target", "mine:once", status=2)
    assert "Repeat the run with seed 1" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2, 3])
def test_a_fault_of_the_data_hides_no_other(folder, seed):
    where = "--where", "pad_left in (0, 1, 7)"
    folder.kfuzz(*POOL, "mine:clips_and_inverts", *where, "--seed", seed, "--cases", 200, status=1)
    needs = sorted(finding["trigger"]["needs"] for finding in folder.findings("out"))
    assert ["dtype == 'int8'", "127 in x"] in needs
    assert ["dtype == 'int8'", "pad_left > 6"] in needs
    # A 127 in the padding is clipped too. No conjunction fits both, so it stays a related finding.
    assert all("ins_val > 126" in each for each in needs[2:])


@pytest.mark.parametrize(("how", "jobs"), [(signal.SIGINT, 2), (signal.SIGTERM, 1)])
@pytest.mark.slow
def test_an_interrupt_keeps_the_findings_so_far(folder, how, jobs):
    command = folder.command("kfuzz", *POOL, "mine:slow", "--time", "10m", "-j", jobs)
    with subprocess.Popen(command, cwd=folder.path, stdout=subprocess.PIPE, process_group=0) as run:
        try:
            while not list(folder.path.glob("out/findings/*.json")) and run.poll() is None:
                time.sleep(0.02)
            assert "another run" in folder.kfuzz(*POOL, "cv183x", status=2).stderr
        finally:
            os.killpg(run.pid, how)
        assert b"Interrupted" in run.communicate()[0]
    assert run.returncode == 1
    assert folder.summary("out")["status"] == "interrupted"
    folder.kfuzz("replay", "out", "--target", "mine:slow", status=1)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["depthwise"], "Did you mean 'cv18xx.depthwise'"),
        (["--target", "cv183"], "Did you mean 'cv183x'"),
        (["--fix", "max-pool-flor"], "Did you mean 'max-pool-floor'"),
        (["--target", "mine:right"], "name the kernel"),
        (["cv18xx.max_pool", "--target", "mine:rihgt"], "Did you mean 'right'"),
        (["cv18xx.max_pool", "--target", "nowhere:f"], "No module named 'nowhere'"),
        (["--time", "soon"], "not a duration"),
        (["--time", "1s", "--cases", "1"], "not both"),
        (["--seed", "1", "--shard", "0/2"], "from 1 to N"),
        (["cv18xx.max_pool", "--out", "mine.py/out"], "cannot write"),
    ],
    ids=str,
)
def test_bad_usage(folder, words, message):
    assert message in folder.kfuzz("run", *words, status=2).stderr


def test_shrink_makes_a_finding_of_a_case(folder):
    x = {"dtype": "uint8", "shape": [2, 5, 20, 20], "seed": 7}
    params = {"kernel_h": 3, "kernel_w": 3, "pad_left": 2, "pad_top": 1, "stride_h": 2}
    case = {"kernel": "cv18xx.max_pool", "params": params, "inputs": {"x": x}}
    folder.write("case.jsonl", json.dumps(case))
    folder.kfuzz("shrink", "case.jsonl", "--target", "mine:swaps_pads", "--out", "out", status=1)
    (finding,) = folder.findings("out")
    assert elements(finding["case"]) == 1
    assert finding["original"]["inputs"]["x"]["shape"] == x["shape"]
    assert "passes" in folder.kfuzz("shrink", "case.jsonl", "--target", "mine:right").stdout


def test_list_names_kernels_targets_and_defects(folder):
    listed = folder.kfuzz("list").stdout
    assert all(n in listed for n in ("cv18xx.avg_pool", "sophgo-cv180x", "same-pad-band-stride"))
    assert "ins_last_w" in folder.kfuzz("list", "cv18xx.avg_pool").stdout


@pytest.mark.parametrize(
    ("damage", "message"),
    [({"defects": ["same-pad-band-strid"]}, "Did you mean"), ({"breaks": "nope"}, "unknown rule")],
)
def test_a_damaged_finding_gets_no_verdict(folder, damage, message):
    finding = json.loads((ROOT / "reports/known/same-pad-band-stride.json").read_text())
    folder.write("damaged.json", json.dumps(finding | damage))
    assert message in folder.kfuzz("replay", "damaged.json", status=2).stderr


def test_a_newer_finding_is_refused_and_the_others_replay(folder):
    folder.write("new.json", '{"format": 99}')
    known = ROOT / "reports/known/same-pad-band-stride.json"
    done = folder.kfuzz("replay", "new.json", known, status=2)
    assert "Upgrade kfuzz" in done.stderr
    assert "FAILS" in done.stdout
