"""Measures what `jit = true` saves: compilations on a Python target, and time on Pallas."""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median
from typing import Any

EXAMPLE = Path(__file__).parent.parent / "examples" / "pallas"
CASES, SECONDS = 1000, 60
BUG_SEEDS = range(21, 31)  # diagnosis was tuned on earlier seeds
MASK = "    a = jnp.where(jax.lax.broadcasted_iota(jnp.int32, a.shape, 1) < terms_left, a, 0)\n"
OTHER_MASK = (
    "    b = jnp.where(jax.lax.broadcasted_iota(jnp.int32, b.shape, 0) < terms_left, b, 0)\n"
)
TARGET = """
import numpy as np
import kfuzz

def right(kernel, **arguments):
    inputs = {name: each for name, each in arguments.items() if hasattr(each, "shape")}
    params = {name: each for name, each in arguments.items() if name not in inputs}
    return kfuzz.evaluate(kfuzz.Case(kernel, params, inputs))["y"]

def wrong(kernel, **arguments):
    y = right(kernel, **arguments)
    y[np.s_[:, 128:] if kernel == "nn.conv2d" else np.s_[..., 128:]] = 0
    return y
"""
TILED = {"nn.conv2d": "filters", "nn.matmul": "n"}  # the axis that `wrong` cuts short


def _run(folder: Path, seed: int, *words: object) -> dict[str, Any]:
    command = ["run", "-j1", "--seed", seed, "--out", "out", *words]
    subprocess.run(
        [sys.executable, "-m", "kfuzz", *map(str, command)], cwd=folder, capture_output=True
    )
    summary = json.loads((folder / "out" / "run.json").read_text())
    assert summary["status"] == "complete"
    files = (folder / "out" / "findings").glob("*.json")
    return summary | {"findings": [json.loads(each.read_text()) for each in files]}


def _run_python(kernel: str, function: str, keys: str, seed: int, cases: int) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as name:
        Path(name, "target.py").write_text(TARGET)
        target = f'[targets.t]\nkernels = "{kernel}"\npython = "target:{function}"\n{keys}'
        Path(name, "kfuzz.toml").write_text(target)
        return _run(Path(name), seed, "--cases", cases)


def coverage(kernel: str, seed: int) -> tuple[int, float]:
    """Return a `jit` run's compilations, and its share of the bins that a plain run hits."""
    plain, few = (_run_python(kernel, "right", keys, seed, CASES) for keys in ("", "jit = true"))
    theirs, ours = (
        run["tallies"][0]["hits"].keys() & run["tallies"][0]["bins"].keys() for run in (plain, few)
    )
    return few["compilations"], len(ours & theirs) / len(theirs)


def tile_bug(kernel: str, seed: int) -> tuple[int, bool]:
    """Return the compilations for 100 cases, and whether they gave only the exact finding."""
    axis = TILED[kernel]
    run = _run_python(kernel, "wrong", f"jit = true\ntiles = {{ {axis} = 128 }}", seed, 100)
    reported = [(each["facts"][axis], each["trigger"]["needs"]) for each in run["findings"]]
    return run["compilations"], reported == [(129, [f"{axis} > 128"])]


def row(kernel: str, seeds: range) -> tuple[object, ...]:
    counts, shares = zip(*(coverage(kernel, seed) for seed in seeds), strict=True)
    spent, are_right = zip(*(tile_bug(kernel, seed) for seed in BUG_SEEDS), strict=True)
    return (
        f"`{kernel}`",
        max(counts),
        f"{min(shares):.1%}",
        f"{median(spent):g} ({min(spent)} to {max(spent)})",
        f"{sum(are_right)} of {len(are_right)}",
    )


def pallas_speed(seed: int) -> float:
    """Return the fixed example's cases a second with `jit`, relative to without."""
    rates = []
    for jit in ("true", "false"):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(shutil.copytree(EXAMPLE, f"{name}/example"))
            source, settings = folder / "matmul.py", folder / "kfuzz.toml"
            source.write_text(source.read_text().replace(MASK, MASK + OTHER_MASK))
            settings.write_text(settings.read_text().replace("jit = true", f"jit = {jit}"))
            run = _run(folder, seed, "--time", SECONDS)
            assert not run["new"]
            rates.append(run["cases"] / run["seconds"])
    return rates[0] / rates[1]
