"""The tosa and tflite-micro targets.

tosa-tools needs an older NumPy, so CI runs these in an environment of their own, and sets
KFUZZ_REQUIRE_TOSA there.
"""

import importlib.util
import json
import os
import subprocess
import sys

import pytest
from helpers import ROOT

from kfuzz.operators.registry import KERNELS
from kfuzz.targets.frameworks import FRAMEWORKS

UPSTREAM = ROOT / "reports" / "upstream"
MODULES = {"tosa": "tosa_tools", "tflite-micro": "tflite_micro"}
STORED = [file for name in MODULES for file in sorted(UPSTREAM.glob(f"{name}-*.json"))]


def need(target):
    if not importlib.util.find_spec(MODULES[target]) and not os.environ.get("KFUZZ_REQUIRE_TOSA"):
        pytest.skip(f"{target} is not installed")


@pytest.mark.parametrize("name", MODULES)
def test_a_missing_package_names_its_extra(folder, monkeypatch, name):
    monkeypatch.setitem(sys.modules, MODULES[name], None)
    done = folder.kfuzz("run", "nn.add", "--target", name, status=2)
    assert f"'.[{name}]'" in done.stdout + done.stderr


@pytest.mark.slow
@pytest.mark.parametrize("name", MODULES)
def test_every_kernel_agrees_but_for_the_known_bugs(folder, name):
    need(name)
    words = ("--cases", 100, "--seed", 1, "-j", 1, "--accepted", UPSTREAM, "--out", "run")
    folder.kfuzz("run", "nn.*", "--target", name, *words)
    summary, kernels = folder.summary("run"), FRAMEWORKS[name](KERNELS).kernels
    assert len(kernels) >= 18
    assert (summary["cases"], summary["refused"]) == (100 * len(kernels), 0)


@pytest.mark.slow
def test_a_sum_that_tosa_gives_no_result_for_is_not_drawn(folder):
    need("tosa")
    words = ("--where", "dtype == int8 and has_bias and data == extremes", "--seed", 1, "-j", 1)
    folder.kfuzz("run", "nn.conv2d", "--target", "tosa", *words, "--cases", 200, "--out", "run")
    assert folder.summary("run")["refused"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_a_stored_script_fails_as_its_finding_does(folder, file):
    finding = json.loads(file.read_text())
    need(finding["target"])
    assert file.name in (ROOT / "docs/reference/bugs.md").read_text()
    folder.kfuzz("replay", file, status=1)
    assert subprocess.run([sys.executable, "-c", finding["script"]], capture_output=True).returncode
