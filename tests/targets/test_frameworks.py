"""The onnxruntime and torch targets, their scripts, and the stored bugs of
docs/reference/bugs.md."""

import faulthandler
import importlib
import importlib.util
import json
import os
import sys
from dataclasses import replace

import numpy as np
import pytest
from helpers import BF16, ROOT, assert_refused_only_if_undefined

from kfuzz.core import tensors
from kfuzz.core.case import Case
from kfuzz.core.errors import Fault, Refusal
from kfuzz.core.oracle import Expected
from kfuzz.engine.finding_files import read_finding
from kfuzz.operators.kernel import Binding
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts
from kfuzz.targets.frameworks import FRAMEWORKS, base, scripts

UPSTREAM = ROOT / "reports" / "upstream"
TARGETS = ("onnxruntime", "torch")
STORED = [file for file in sorted(UPSTREAM.rglob("*.json")) if read_finding(file).target in TARGETS]


@pytest.fixture
def installed(monkeypatch):
    """Skip the test without a framework, except where CI demands it."""
    # oneDNN's AVX-512 and AMX kernels have bugs of their own, which would tie a verdict to a CPU.
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX2")

    def load(name):
        if not importlib.util.find_spec(name) and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
            pytest.skip(f"{name} is not installed")

    return load


def case_of(kernel, x, **params):
    signature = KERNELS[kernel].signature
    return with_facts(signature, Case(signature.name, params, {"x": x}))


def passes(script):
    try:
        exec(script, {})
    except Exception:
        return False
    return True


class Canned(base.Framework):
    """Runs the lines that it is given."""

    name, distributions, preamble = "canned", "none", "import numpy as np\n"

    def __init__(self, *lines):
        frameworks = {self.name: Binding(lambda case: list(lines))}
        super().__init__(
            {"nn.max_pool2d": replace(KERNELS["nn.max_pool2d"], frameworks=frameworks)}
        )


@pytest.mark.parametrize("name", TARGETS)
def test_a_missing_framework_names_its_extra(folder, monkeypatch, name):
    monkeypatch.setitem(sys.modules, name, None)
    folder.kfuzz("list", name)
    done = folder.kfuzz("run", "nn.max_pool2d", "--target", name, status=2)
    assert f"'.[{name}]'" in done.stdout + done.stderr


def test_an_older_release_refuses_a_newer_opset(tmp_path, monkeypatch, request):
    info = tmp_path / "onnxruntime_gpu-1.19.2.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: onnxruntime-gpu\nVersion: 1.19.2\n")
    monkeypatch.syspath_prepend(tmp_path)
    base._installed.cache_clear()
    request.addfinalizer(base._installed.cache_clear)
    target = FRAMEWORKS["onnxruntime"](KERNELS)
    monkeypatch.setattr(type(target), "preamble", "")
    assert target.build() == {"onnxruntime-gpu": "1.19.2"}
    with pytest.raises(Refusal, match="opset < 22"):
        target.run(case_of("nn.max_pool2d", np.ones((1, 1, 1, 1), np.float32), opset=22))


def test_an_exception_is_a_fault_whose_site_has_no_sizes():
    faults = []
    for width in (3, 40):
        with pytest.raises(Fault) as caught:
            case = case_of("nn.max_pool2d", np.ones((1, 1, 1, width), np.float32))
            Canned("raise ValueError(f'{x.size} is too wide')").run(case)
        faults.append((caught.value.kind, caught.value.site))
    assert faults == [("exception", "ValueError: is too wide")] * 2


@pytest.mark.parametrize("dtype", [np.float32, np.float16, BF16, np.int8, np.int16])
@pytest.mark.parametrize("form", ["constant", "listed", "sparse", "packed", "seeded"])
def test_a_script_is_short_and_tells_right_from_wrong(dtype, form):
    dtype, shape = np.dtype(dtype), (1, 2, 4, 5) if form == "listed" else (1, 2, 100, 100)
    x = tensors.seeded(dtype, shape, tensors.PLAIN_SEED)
    if form == "listed" and dtype.kind != "i":
        x.flat[:5] = -0.0, np.inf, -np.inf, np.nan, 1e-7
    elif form == "constant":
        x[...] = 3
    elif form == "sparse":
        x.flat[5:-5] = 0
    elif form == "packed":
        x.flat[:] = x.flat[:7]
    case = case_of("nn.max_pool2d", x)
    right, names = Canned("y = x").script(case, {"y": Expected(x)}), {}
    assert len(right) < 3000
    exec(right, names)
    assert names["x"].tobytes() == scripts.portable(x).tobytes()
    assert not passes(Canned("y = x.copy()", "y.flat[-1] = 100").script(case, {"y": Expected(x)}))
    assert not passes(Canned("y = x[:, :1]").script(case, {"y": Expected(x)}))


def test_a_large_input_of_no_pattern_gets_no_script():
    x = tensors.seeded(np.dtype(np.float32), (1, 1, 100, 100), seed=2)
    assert Canned("y = x").script(case_of("nn.max_pool2d", x), {"y": Expected(x)}) == ""


def test_every_stored_bug_is_in_the_docs():
    page = (ROOT / "docs/reference/bugs.md").read_text()
    assert STORED
    assert [file.name for file in STORED if file.name not in page] == []


MIRRORED = """
import kfuzz

def pool(x, **p):
    y = kfuzz.evaluate(kfuzz.Case("nn.max_pool2d", p, {"x": x}))["y"]
    rows = p["ceil_mode"] and p["stride_h"] > 1 and p["kernel_h"] > 2
    columns = p["ceil_mode"] and p["stride_w"] > 1 and p["kernel_w"] > 2
    return y[:0] if rows or columns else y
"""


@pytest.mark.slow
def test_a_fault_on_either_axis_is_one_finding(folder):
    folder.write("mine.py", MIRRORED)
    words = ("nn.max_pool2d", "--target", "mine:pool", "--where", "dtype == int16, work < 2000")
    folder.kfuzz("run", *words, "--cases", 100, "--seed", 1, "-j", 1, "--out", "run", status=1)
    (finding,) = folder.findings("run")
    needs = {*finding["trigger"]["needs"], *finding["trigger"]["also"][0]}
    assert {"kernel_h > 2", "kernel_w > 2"} <= needs


@pytest.mark.slow
@pytest.mark.parametrize("kernel", [name for name in KERNELS if name.startswith("nn.")])
@pytest.mark.parametrize("name", TARGETS)
def test_agrees_but_for_the_known_bugs(folder, installed, monkeypatch, name, kernel):
    installed(name)
    if kernel in ("nn.matmul", "nn.fully_connected"):
        # If the CPU has VNNI, torch gives int8 products to oneDNN, whose AVX2 kernels saturate.
        monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", "AVX512_CORE_VNNI")
    words = ("--cases", 200, "--seed", 1, "-j", 1, "--accepted", UPSTREAM, "--out", "run")
    folder.kfuzz("run", kernel, "--target", name, *words)
    assert_refused_only_if_undefined(folder.summary("run"), 200)


@pytest.mark.slow
@pytest.mark.parametrize("name", TARGETS)
def test_a_wrong_call_is_a_new_finding_whose_script_fails(folder, installed, monkeypatch, name):
    installed(name)
    kind = FRAMEWORKS[name]
    lines = kind._lines
    monkeypatch.setattr(kind, "_lines", lambda *given: [*lines(*given), "y = y + 1"])
    words = ("--where", "dtype == float32", "--fail-fast", "--accepted", UPSTREAM, "--out", "run")
    folder.kfuzz("run", "nn.avg_pool2d", "--target", name, "--seed", 1, "-j", 1, *words, status=1)
    (file,) = (folder.path / "run" / "findings").glob("*.py")
    script = file.read_text()
    assert "kfuzz" not in script
    assert passes_apart(script.replace("y = y + 1", ""))
    assert not passes_apart(script)


def passes_apart(script):
    """In a fork, since a script changes settings of its process."""
    if (child := os.fork()) == 0:
        faulthandler.disable()  # a script may show a crash
        os._exit(not passes(script))
    return os.waitpid(child, 0)[1] == 0


@pytest.mark.slow
@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_a_stored_script_fails_just_when_its_finding_does(folder, installed, file):
    finding = json.loads(file.read_text())
    installed(finding["target"])
    status = folder.kfuzz("replay", file, status=None).returncode
    assert status == (0 if passes_apart(finding["script"]) else 1)
    assert status == 0 or file.parent.name != "mended"
