"""Measures how many special paths of a generated C convolution kfuzz and libFuzzer reach.

`python benchmarks/special_paths.py SEED...` prints the paths that a run misses.
"""

import resource
import subprocess
import sys
import tempfile
from pathlib import Path
from random import Random
from typing import NamedTuple

PATHS, CASES = 20, 2000
MAX_WORK = 2**18
SOURCES = Path(__file__).with_name("convolution_paths")
# Values for a path's conditions: those that libraries have fast paths for, and some unusual ones.
VALUES = {
    "batch": (1, 1, 2, 3, 4),
    "groups": (1, 1, 1, 2, 3, 4, 8, 16, 24),
    "group_channels": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64),
    "group_filters": (1, 2, 3, 4, 5, 8, 12, 16, 20, 32),
    "height": (*range(1, 16), 28),
    "width": (*range(1, 20), 28, 32, 56, 64, 112),
    **dict.fromkeys(("kernel_h", "kernel_w"), (1, 2, 3, 3, 4, 5, 7, 9, 11)),
    **dict.fromkeys(("stride_h", "stride_w"), (1, 1, 2, 2, 3, 4)),
    **dict.fromkeys(("dilation_h", "dilation_w"), (1, 1, 1, 2, 3, 4)),
    **dict.fromkeys(("pad_top", "pad_bottom", "pad_left", "pad_right"), (0, 0, 1, 1, 2, 3)),
}
NAMES = (*VALUES, "channels", "filters", "out_h", "out_w")
SIZES = ("group_channels", "group_filters", "channels", "filters", "width", "out_w", "out_h")
SETTINGS = """
[targets.mine]
kernels = "nn.conv2d"
sources = ["adapter.c"]
supports = "dtype == float32"
"""


class Reached(NamedTuple):
    paths: set[int]
    seconds: float  # of CPU, without the build


def _witness(rng: Random) -> dict[str, int]:
    """Draw a valid case. Conditions derived from it can therefore all be met at once."""
    while True:
        p = {name: rng.choice(values) for name, values in VALUES.items()}
        for axis, size, pads in (("h", "height", "top bottom"), ("w", "width", "left right")):
            span = (p[f"kernel_{axis}"] - 1) * p[f"dilation_{axis}"] + 1
            padded = p[size] + sum(p[f"pad_{side}"] for side in pads.split())
            p[f"out_{axis}"] = (padded - span) // p[f"stride_{axis}"] + 1
        p["channels"] = p["groups"] * p["group_channels"]
        p["filters"] = p["groups"] * p["group_filters"]
        outputs = p["batch"] * p["filters"] * p["out_h"] * p["out_w"]
        work = outputs * p["group_channels"] * p["kernel_h"] * p["kernel_w"]
        if min(p["out_h"], p["out_w"]) > 0 and work <= MAX_WORK // 2:
            return p


def _condition(p: dict[str, int], rng: Random) -> tuple[str, set[str]]:
    """Return a condition that `p` meets, valid in both C and Python, and the names in it."""
    while True:
        a, b = rng.sample(NAMES, 2)
        size, other = rng.sample(SIZES, 2)
        tile = rng.choice((4, 8, 16))
        forms = [
            *[(f"{a} == {p[a]}", {a}, p[a] > 1)] * 4,
            (f"{size} % {tile} == {p[size] % tile}", {size}, p[size] >= tile),
            (f"{size} % {tile} == 0", {size}, p[size] % tile == 0),
            (f"{size} >= {p[size]}", {size}, p[size] > 8),
            (f"{a} == {b}", {a, b}, p[a] == p[b] > 1),
            (f"{a} == 2 * {b}", {a, b}, p[a] == 2 * p[b] > 0),
            (
                f"{size} * {other} > {p[size] * p[other] - 1}",
                {size, other},
                p[size] * p[other] > 64,
            ),
        ]
        text, names, is_selective = rng.choice(forms)
        if is_selective:
            return text, names


def generated_paths(seed: int) -> list[str]:
    """Generate paths of two to five conditions each. No earlier path shadows a later one."""
    rng, paths = Random(seed), []
    while len(paths) < PATHS:
        witness, conditions, named = _witness(rng), [], set()
        wanted = rng.randint(2, 5)
        for text, names in (_condition(witness, rng) for _ in range(50)):
            if len(conditions) < wanted and named.isdisjoint(names):
                conditions.append(text)
                named |= names
        is_taken = any(eval(each.replace("&&", "and"), {}, witness) for each in paths)
        if len(conditions) == wanted and not is_taken:
            paths.append(" && ".join(conditions))
    return paths


def _write(folder: Path, seed: int) -> None:
    for source in SOURCES.iterdir():
        (folder / source.name).write_text(source.read_text())
    tests = (f"if ({each}) reached({n});\nelse " for n, each in enumerate(generated_paths(seed)))
    (folder / "paths.h").write_text("".join(tests) + "{}\n")


def _reached(folder: Path, command: list[str]) -> Reached:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run(command, cwd=folder, capture_output=True, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    marks = {int(each.suffix[1:]) for each in folder.glob("reached.*")}
    return Reached(marks, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime)


def by_kfuzz(seed: int, feedback: bool = True) -> Reached:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder, seed)
        (folder / "kfuzz.toml").write_text(f"{SETTINGS}feedback = {str(feedback).lower()}\n")
        run = [sys.executable, "-m", "kfuzz", "run", "-j1", "--seed", str(seed), "--cases"]
        subprocess.run([*run, "1", "--out", "built"], cwd=folder, capture_output=True)
        return _reached(folder, [*run, str(CASES), "--out", "out"])


def by_libfuzzer(seed: int, seconds: float) -> Reached:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _write(folder, seed)
        flags = ["-O1", "-g", "-fsanitize=fuzzer,address,undefined", "harness.c", "-lm"]
        subprocess.run(["clang", *flags, "-o", "fuzzer"], cwd=folder, check=True)
        # Limit CPU time, since libFuzzer's own limit is wall-clock time, which depends on load.
        options = f"-seed={seed + 1} -use_value_profile=1 -max_len=32"
        script = f"ulimit -t {round(seconds)}; ./fuzzer {options}; true"
        return _reached(folder, ["sh", "-c", script])


if __name__ == "__main__":
    for number in map(int, sys.argv[1:]):
        found = by_kfuzz(number)
        print(f"seed {number}: {len(found.paths)} of {PATHS} in {found.seconds:.1f} s", flush=True)
        for place, path in enumerate(generated_paths(number)):
            if place not in found.paths:
                print(f"    {path}")
