"""Exit 1 means a finding. Whatever else goes wrong gets one message, and no traceback."""

import json
import os
import resource
import subprocess
from pathlib import Path

import pytest
from helpers import ROOT, clean_environment, json_lines, tensor

from kfuzz.core.errors import UsageError
from kfuzz.core.files import decode_json, encode_json, json_files

ODD = os.fsdecode(b"caf\xe9")  # a file name that is not UTF-8
FINDING = ROOT / "tests/release_0_1/samples/findings/vendor.json"
CASE = {"kernel": "nn.max_pool2d", "target": "reference", "inputs": {"x": tensor([1, 2])}}
PLUGIN = """
import os, numpy as np, kfuzz
ODD = os.fsdecode(b"caf\\xe9")

def scale(x, factor):
    return x * np.float32(factor)

def wrong_at_a_third(x, factor):
    return scale(x, factor) + np.float32(factor == 0.3)

def always_wrong(x, factor):
    return scale(x, factor) + np.float32(1000)

def raises(x, factor):
    if len(x) > 2:
        raise ValueError(f"cannot open {ODD}")
    return scale(x, factor)

def refuses(x, factor):
    raise kfuzz.Refusal(f"no {ODD}")

kfuzz.add_kernel(
    "q.scale", scale, inputs={"x": ("float32", ("length",))},
    knobs={"length": range(1, 9), "factor": (1.0, 0.5, 2.0)},
)
"""
RUN = ("run", "q.scale", "--cases", 20, "--seed", 1, "-j1")


@pytest.fixture
def project(folder):
    folder.write("plugin.py", PLUGIN)
    folder.write("kfuzz.toml", 'plugins = ["plugin.py"]')
    return folder


def in_a_shell(folder, *words, **options):
    options = {"stdout": subprocess.PIPE, "env": clean_environment()} | options
    command = folder.command("kfuzz", *words)
    return subprocess.run(command, cwd=folder.path, stderr=subprocess.PIPE, text=True, **options)


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (KeyError("k"), 2, "unexpected KeyError: 'k' (" + __file__ + ", line "),
        (EOFError("gone"), 2, "unexpected EOFError: gone"),
        (MemoryError(), 2, "ran out of memory"),
        (OSError(24, "Too many open files", "f"), 2, "f: Too many open files"),
        (SystemExit(1), 2, "sys.exit(1)"),
        (SystemExit(0), 2, "sys.exit(0)"),
        (BrokenPipeError(32, "Broken pipe"), 141, ""),
        (KeyboardInterrupt(), 130, ""),
    ],
)
def test_no_error_exits_with_1(folder, monkeypatch, error, status, message):
    monkeypatch.setattr("kfuzz.cli.listing._section", failing(error))
    complaint = folder.kfuzz("list", status=status).stderr.replace("Aborted!", "").strip()
    assert message in complaint
    assert len(complaint.splitlines()) == bool(message)


@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM"])
def test_a_signal_during_the_imports_exits_with_130(folder, name):
    # The working folder comes first on the path, so this stands in for a slow import.
    folder.write("typer.py", f"import signal\nsignal.raise_signal(signal.{name})")
    done = in_a_shell(folder, "list")
    assert (done.returncode, done.stderr) == (130, "")


def test_a_broken_installation_exits_with_2_and_can_show_its_traceback(folder):
    folder.write("typer.py", "import numpy")
    folder.write("numpy.py", "raise ImportError('no libopenblas')")
    done = in_a_shell(folder, "list")
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "ImportError: no libopenblas" in done.stderr
    done = in_a_shell(folder, "list", env=clean_environment() | {"KFUZZ_TRACEBACK": "1"})
    assert done.returncode == 2
    assert "Traceback" in done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("words", [("eval", "case.json"), ("list",)])
def test_output_to_a_full_disk_exits_with_2(folder, words):
    folder.write("case.json", json.dumps(CASE))
    with Path("/dev/full").open("w") as full:
        done = in_a_shell(folder, *words, stdout=full)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "No space left" in done.stderr


@pytest.mark.slow
def test_the_largest_case_under_a_limit_on_memory_exits_with_2(folder):
    x = {"dtype": "float32", "shape": [1, 1, 2**13, 2**13], "seed": 1}
    folder.write("case.json", json.dumps(CASE | {"kernel": "nn.avg_pool2d", "inputs": {"x": x}}))
    done = in_a_shell(
        folder,
        *("eval", "case.json"),
        env=clean_environment() | {"OPENBLAS_NUM_THREADS": "1"},
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (2_048_000_000,) * 2),
    )
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "Unable to allocate" in done.stderr


LONG = "p" * 300


@pytest.mark.parametrize(
    "words",
    [
        ("replay", LONG),
        ("eval", LONG),
        ("shrink", LONG),
        ("check", LONG, LONG),
        ("report", LONG, "--out", "out"),
        ("accept", LONG, "--reason", "why"),
        ("export", "q.scale", "--format", "jsonl", "--cases", 1, "--out", LONG),
        *((*RUN, "--target", "reference", o, LONG) for o in ("--out", "--corpus", "--accepted")),
    ],
    ids=lambda words: f"{words[0]} {words[-2][:10]}",
)
def test_a_path_that_is_too_long_exits_with_2(project, words):
    assert "File name too long" in project.kfuzz(*words, status=2).stderr


@pytest.fixture
def locked(monkeypatch):
    """Folders named `findings` cannot be listed. Permissions would not stop root."""
    listed = Path.iterdir

    def iterdir(path):
        if path.name == "findings":
            raise PermissionError(13, "Permission denied", str(path))
        return listed(path)

    monkeypatch.setattr(Path, "iterdir", iterdir)


@pytest.mark.parametrize(
    "words",
    [
        ("replay", "all"),
        ("replay", "all/corpus"),
        (*RUN, "--target", "reference", "--corpus", "all/corpus"),
        (*RUN, "--target", "reference", "--accepted", "all/corpus/findings"),
        ("export", "q.scale", "--format", "hex", "--cases", 1, "--out", "all/corpus"),
    ],
)
def test_an_unreadable_folder_is_never_skipped(project, locked, words):
    for name in ("findings", "history"):
        (project.path / "all/corpus" / name).mkdir(parents=True)
    project.write("all/one.json", FINDING.read_text())
    complaint = project.kfuzz(*words, status=2).stderr
    assert "findings: cannot be read: Permission denied" in complaint


def test_only_a_missing_folder_has_no_json_files(tmp_path):
    assert json_files(tmp_path / "missing") == []
    with pytest.raises(UsageError, match="Not a directory"):
        json_files(FINDING)


def test_an_undecodable_name_comes_back_whole_from_json():
    assert decode_json(encode_json({ODD: [ODD, float("nan")]}).decode(), dict) == {ODD: [ODD, None]}


@pytest.mark.slow
def test_a_finding_with_undecodable_names_is_kept_accepted_and_known(project):
    words = (*RUN, "--target", "plugin.py:raises", "--out", ODD)
    project.kfuzz(*words, status=1)
    (finding,) = project.findings(ODD)
    assert ODD in finding["message"]
    assert ODD in finding["replay"]
    project.kfuzz("accept", f"{ODD}/findings/{finding['id']}.json", "--reason", ODD)
    project.kfuzz(*words)
    assert [each["reason"] for each in project.findings(ODD)] == [ODD]
    project.kfuzz("report", ODD, "--out", "merged")


def test_a_refusal_with_an_undecodable_name_is_kept(project):
    project.kfuzz(*RUN, "--target", "plugin.py:refuses", "--out", "out", status=2)
    assert project.summary("out")["tallies"][0]["refusal"] == f"no {ODD}"
    case = {"kernel": "q.scale", "inputs": {"x": tensor([1], "float32", [1])}}
    project.write("case.json", json.dumps(case))
    done = project.kfuzz("eval", "case.json", "--target", "plugin.py:refuses")
    assert json_lines(done.stdout) == [{"refused": f"no {ODD}"}]


@pytest.mark.slow
def test_pytest_keeps_a_finding_with_an_undecodable_name(project):
    test = "import kfuzz\ntest_it = kfuzz.fuzz_test('q.scale', target='plugin.py:raises', cases=20)"
    project.write("test_it.py", test)
    project.pytest("--kfuzz-seed", 1, "--kfuzz-out", "out", status=1)
    (finding,) = project.findings("out")
    assert ODD in finding["message"]


@pytest.mark.parametrize(("target", "factor"), [("wrong_at_a_third", 0.3), ("always_wrong", 0.5)])
def test_shrink_takes_a_float_that_is_never_drawn(project, target, factor):
    x = tensor([1, 2, 3, 4], "float32", [4])
    case = {"kernel": "q.scale", "params": {"factor": 0.3}, "inputs": {"x": x}}
    project.write("case.json", json.dumps(case))
    words = ("shrink", "case.json", "--target", f"plugin.py:{target}", "--out", "out")
    project.kfuzz(*words, status=1)
    (finding,) = project.findings("out")
    assert finding["case"]["params"] == {"factor": factor}
    assert finding["case"]["inputs"]["x"]["shape"] == [1]
    assert finding["trigger"]["needs"] == ([] if factor == 0.5 else ["factor == 0.3"])


def test_a_fraction_in_gcd_is_a_usage_error(folder):
    done = folder.kfuzz("run", "cv18xx.max_pool", "--where", "gcd(width, 2.0) == 1", status=2)
    assert "gcd takes only whole numbers" in done.stderr


def test_list_shows_a_family_and_a_target_without_limits(project):
    assert "q.scale" in project.kfuzz("list", "q").stdout
    assert "nn.conv2d" in project.kfuzz("list", "nn").stdout
    target = '[targets.mine]\nkernels = "q.*"\npython = "plugin.py:scale"'
    project.write("kfuzz.toml", f'plugins = ["plugin.py"]\n{target}')
    assert "mine runs q.scale, with no limits" in project.kfuzz("list", "mine").stdout


@pytest.mark.slow
def test_an_error_in_the_middle_of_a_run_can_show_its_traceback(folder):
    folder.write("broken.py", "from kfuzz.engine.run import unit\nunit.search = None")
    folder.write("kfuzz.toml", 'plugins = "broken.py"')
    words = ("run", "nn.add", "--target=reference", "-j1", "--cases=5")
    done = in_a_shell(folder, *words, env=clean_environment() | {"KFUZZ_TRACEBACK": "1"})
    assert done.returncode == 2
    assert "Traceback" in done.stderr
