"""Every way in which a user's kernel can fail, in Python, in C, and on a bare Cortex-M55."""

import json
import os
import shutil
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
from helpers import json_lines, need

FAULTY = Path(__file__).with_name("faulty")
MARK = f"1000.{os.getpid()}"
slow = pytest.mark.slow


def set_up(folder, place, fault, monkeypatch, more=""):
    if place == "qemu":
        need("arm-none-eabi-gcc", "qemu-system-arm")
        folder.kfuzz("init", "--board", "qemu-m55")
        written = (folder.path / "kfuzz.toml").read_text().partition("\nkernels")[2]
        keys = "\n".join(
            line for line in written.splitlines()[1:] if not line.startswith("supports")
        )
    else:
        keys = 'python = "addition.py:add"' if place == "python" else 'sources = "adapter.c"'
    if place == "clang":
        need("clang")
        keys += '\ncompiler = "clang"'
    keys += f'\ndefines = "FAULT={fault}"' * (place != "python")
    keys += "\ntimeout = 0.25" * ("HANG" in fault)
    shutil.copytree(FAULTY, folder.path, dirs_exist_ok=True)
    head = 'plugins = "addition.py"\n[targets.mine]\nkernels = "my.add"'
    folder.write("kfuzz.toml", f"{head}\n{keys}\n{more}\n")
    monkeypatch.setenv("FAULT", fault)
    monkeypatch.setenv("MARK", MARK)


def run(folder, status, cases=40):
    return folder.kfuzz("run", "--seed", 1, "--cases", cases, "--out", "out", status=status)


def is_running(words):
    """Read /proc instead of calling pgrep, which a minimal system lacks."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it may have just ended
            if words.encode() in (process / "cmdline").read_bytes().replace(b"\0", b" "):
                return True
    return False


def left_behind(folder):
    """A killed process may take a moment to go."""
    for _ in range(100):
        if not (is_running(f"{folder.path}/.kfuzz") or is_running(f"sleep {MARK}")):
            return False
        time.sleep(0.05)
    return True


# The fault, its kind, words that the finding must have, and where it applies.
# What applies to C is tried with clang too.
WAYS = [
    ("WRONG", "mismatch", "1 of 5 elements", "python c qemu"),
    ("SHAPE", "shape", "[1, 4], not [1, 5]", "python"),
    ("DTYPE", "dtype", "int16, not int8", "python"),
    ("EXCEPTION", "exception", "addition.py", "python"),
    ("ERROR", "error", "too long", "c qemu"),
    ("NEGATIVE", "error", "as if for a negative size", "c qemu"),
    ("SIGNAL", "crash", "in add", "python"),
    ("SIGNAL", "crash", "strike at adapter.c:23", "c qemu"),
    ("EXIT", "crash", "exit", "c qemu"),
    ("VANISH", "crash", "exit status 0", "c qemu"),
    ("HANG", "hang", "no result", "python qemu"),
    ("HANG", "hang", "strike at adapter.c:26", "c"),
    ("OVERRUN", "overrun", "wrote past the end of", "python c qemu"),
    ("UNDERRUN", "overrun", "before the start of y", "c qemu"),
    ("OVERREAD", "overrun", "read past the end of x, at byte 5 of 5 in strike", "c"),
    ("SMALL_SCRATCH", "overrun", "scratch, at byte 4 of 4", "c qemu"),
    ("FREED", "sanitizer", "heap-use-after-free in strike (adapter.c:34)", "c"),
    ("UNDEFINED", "sanitizer", "signed integer overflow", "c"),
    ("UNWRITTEN", "unwritten", "1 of 5 elements of y", "python c qemu"),
    ("MODIFIED", "modified-input", "input x", "python c qemu"),
    ("SCRATCH", "uninitialised", "never set", "python c qemu"),
    ("HEAP", "uninitialised", "never set", "c"),
    ("LOCAL", "uninitialised", "never set", "c qemu"),
    ("ALIGNED", "alignment", "least alignment", "c qemu"),
]


@pytest.mark.parametrize(
    ("place", "fault", "kind", "words"),
    [
        pytest.param(
            place,
            *way,
            id=f"{place}-{way[0]}",
            marks=() if way[0] == "UNWRITTEN" and place in ("python", "c") else slow,
        )
        for *way, places in WAYS
        for place in places.replace("c", "c clang").split()
    ],
)
def test_each_way_to_fail_gives_one_minimal_finding(folder, monkeypatch, place, fault, kind, words):
    set_up(folder, place, fault, monkeypatch)
    run(folder, status=1)
    (finding,) = folder.findings("out")
    assert (finding["kind"], finding["repeats"], finding["after"]) == (kind, True, [])
    assert words in f"{finding['message']} {finding['stack']}"
    assert finding["case"]["params"] == {"amount": 0}
    assert finding["case"]["inputs"]["x"] == {"dtype": "int8", "shape": [1, 5], "hex": "00" * 5}
    summary = folder.summary("out")
    assert summary["cases"] + summary["refused"] == 40  # the run went on
    folder.kfuzz("replay", "out", status=1)
    assert not left_behind(folder)


@pytest.mark.parametrize(
    ("place", "fault", "kind", "lengths"),
    [
        ("python", "STALE", "mismatch", [5, 1]),
        pytest.param("python", "TIRED", "mismatch", [1] * 6, marks=slow),  # each runs twice
        pytest.param("c", "STALE", "mismatch", [5, 1], marks=slow),
        pytest.param("clang", "STALE", "mismatch", [5, 1], marks=slow),
        pytest.param("c", "STALE_HANG", "hang", [5, 1], marks=slow),
        pytest.param("qemu", "STALE", "mismatch", [5, 1], marks=slow),
    ],
)
@pytest.mark.slow
def test_a_failure_after_earlier_calls_is_shrunk_to_the_fewest(
    folder, monkeypatch, place, fault, kind, lengths
):
    set_up(folder, place, fault, monkeypatch)
    assert "after " in run(folder, status=1).stdout
    (finding,) = folder.findings("out")
    calls = [*finding["after"], finding["case"]]
    assert finding["kind"] == kind
    assert [call["inputs"]["x"]["shape"] for call in calls] == [[1, n] for n in lengths]
    folder.kfuzz("replay", "out", status=1)
    set_up(folder, "python", "NONE", monkeypatch)
    folder.kfuzz("replay", "out", status=0)


@slow
def test_a_failure_by_chance_is_labelled_and_gets_no_sequence(folder, monkeypatch):
    set_up(folder, "python", "CHANCE", monkeypatch)
    run(folder, status=1, cases=500)
    assert [(f["repeats"], f["after"]) for f in folder.findings("out")] == [(False, [])]


@pytest.mark.parametrize("place", ["c", *(pytest.param(p, marks=slow) for p in ("clang", "qemu"))])
def test_what_a_kernel_prints_does_no_harm(folder, monkeypatch, place):
    set_up(folder, place, "CHATTY", monkeypatch)
    run(folder, status=0)
    assert folder.summary("out")["cases"] == 40
    x = {"dtype": "int8", "shape": [1, 2], "hex": "0102"}
    folder.write("case.json", json.dumps({"kernel": "my.add", "inputs": {"x": x}}))
    done = folder.kfuzz("eval", "case.json", "--target", "mine")
    assert json.loads(done.stdout) == {"outputs": {"y": x}}
    assert "no end of line" in done.stderr


@slow
@pytest.mark.parametrize(
    ("fault", "key"),
    [
        ("OVERREAD", "overread = { x = 1 }"),
        ("ALIGNED", "align = { x = 4 }"),
        ("ERROR", 'enforces = "length < 5"'),
    ],
)
def test_what_a_target_declares_is_no_finding(folder, monkeypatch, fault, key):
    set_up(folder, "c", fault, monkeypatch, key)
    folder.kfuzz("run", "--negative", "--cases", 100, "--out", "out")
    assert folder.summary("out")["cases"] == 100


@slow
def test_leave_to_read_is_no_leave_to_write(folder, monkeypatch):
    set_up(folder, "c", "OVERRUN", monkeypatch, "overread = 16")
    run(folder, status=1)
    assert [finding["kind"] for finding in folder.findings("out")] == ["overrun"]


@slow
@pytest.mark.parametrize("place", ["c", "clang", "qemu"])
def test_mistakes_of_the_adapter_are_no_findings(folder, monkeypatch, place):
    set_up(folder, place, "TYPO", monkeypatch)
    assert "Did you mean 'length'?" in run(folder, status=2).stderr


def case_line(length):
    x = {"dtype": "int8", "shape": [1, length], "seed": 1}
    return json.dumps({"kernel": "my.add", "inputs": {"x": x}})


@pytest.mark.parametrize(
    ("place", "fault", "length", "words"),
    [("c", "DECLINES", 100_000, "UNSUPPORTED"), ("qemu", "NONE", 5_000_000, "no room for")],
)
@slow
def test_a_large_case_that_is_refused_does_not_spoil_the_next(
    folder, monkeypatch, place, fault, length, words
):
    set_up(folder, place, fault, monkeypatch)
    plugin = folder.path / "addition.py"
    plugin.write_text(plugin.read_text().replace("range(1, 41)", "range(1, 2**23)"))
    folder.write("cases.jsonl", f"{case_line(length)}\n{case_line(1)}")
    large, small = json_lines(folder.kfuzz("eval", "cases.jsonl", "--target", "mine").stdout)
    assert words in large["refused"]
    assert "outputs" in small


@pytest.mark.parametrize("fault", ["FORKS", "RESIZES"])
def test_an_unusual_but_right_python_kernel_passes(folder, monkeypatch, fault):
    set_up(folder, "python", fault, monkeypatch)
    run(folder, status=0, cases=10)


@slow
def test_a_hang_does_not_shrink_into_a_case_that_is_only_slow(folder, monkeypatch):
    set_up(folder, "python", "HANG_OR_SLOW", monkeypatch)
    folder.kfuzz(
        "run", "--seed", 1, "--cases", 10, "--where", "length > 9", "--out", "out", status=1
    )
    (finding,) = folder.findings("out")
    assert (finding["kind"], finding["case"]["inputs"]["x"]["shape"]) == ("hang", [1, 12])


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("./missing", "cannot start: ./missing"),
        ("echo no route to the board >&2; exit 255", "no route to the board"),
        ("dd bs=1 count=3000 status=none | ./runner", "lost its connection"),
        ("test -e used && exit 255; touch used; ./runner", "cannot start"),
        ("stdbuf -o0 tr x y | ./runner", "changes or drops bytes"),
    ],
)
@slow
def test_a_broken_connection_is_an_error_and_no_finding(folder, monkeypatch, command, words):
    set_up(folder, "c", "NONE", monkeypatch)
    folder.kfuzz("build", "--out", "runner")
    command = ["sh", "-c", command] if " " in command else [command]
    toml = 'plugins = "addition.py"\n[targets.mine]\nkernels = "my.add"\ncommand = {}'
    folder.write("kfuzz.toml", toml.format(json.dumps(command)))
    assert words in run(folder, status=2).stderr
    assert folder.findings("out") == []


@slow
def test_an_exclusive_target_never_runs_twice_at_once(folder, monkeypatch):
    set_up(folder, "c", "NONE", monkeypatch)
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder.path / "cache"))
    folder.kfuzz("build", "--out", "runner")
    folder.write(
        "test_it.py", 'import kfuzz\ntest_it = kfuzz.fuzz_test("my.add", "mine", cases=800)'
    )
    # The lock is flock's own, and a second holder fails at once.
    command = '["flock", "--no-fork", "-n", "board", "sh", "-c", "sleep 0.2; exec ./runner"]'
    toml = f'plugins = "addition.py"\n[targets.mine]\nkernels = "my.add"\ncommand = {command}\n'
    folder.write("kfuzz.toml", toml)
    assert "cannot start" in folder.kfuzz("run", "-j2", status=2).stderr
    folder.write("kfuzz.toml", f"{toml}exclusive = true")
    folder.pytest("-n2", "--kfuzz-out=out")
    assert folder.summary("out")["cases"] == 800


@slow
def test_a_killed_run_leaves_nothing_that_a_python_kernel_started(folder, monkeypatch):
    set_up(folder, "python", "HANG", monkeypatch)
    with subprocess.Popen(folder.command("kfuzz", "run", "-j1"), cwd=folder.path) as process:
        while not is_running(f"sleep {MARK}") and process.poll() is None:
            time.sleep(0.02)
        process.kill()
    assert not left_behind(folder)


@slow
def test_a_killed_run_leaves_no_runner(folder, monkeypatch):
    set_up(
        folder, "c", "NONE", monkeypatch, f'command = ["sh", "-c", "sleep {MARK} & {{program}}"]'
    )
    with subprocess.Popen(
        folder.command("kfuzz", "run", "--time", "1m"), cwd=folder.path
    ) as process:
        while not (folder.path / "reports").exists() and process.poll() is None:
            time.sleep(0.05)
        time.sleep(0.3)
        process.kill()
    assert not left_behind(folder)


@slow
def test_the_first_call_in_c_may_start_a_simulator(folder):
    folder.kfuzz("init", "nn.max_pool2d")
    adapter, settings = ((folder.path / name).read_text() for name in ("adapter.c", "kfuzz.toml"))
    # That is more than a later call is allowed, and a third of what the first one is.
    warm_up = "  static int calls;\n  if (!calls++) usleep(2500000);\n  return KFUZZ_OK;"
    adapter = adapter.replace("  return KFUZZ_OK;", warm_up)
    folder.write("adapter.c", f"#include <unistd.h>\n{adapter}")
    folder.write("kfuzz.toml", f"{settings}timeout = 0.5\n")
    assert "Lines run" in run(folder, status=0, cases=20).stdout
    assert folder.summary("out")["cases"] == 20
