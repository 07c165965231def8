"""LiteRT against the references, on each of its code paths."""

import importlib.util
import math
import os
import subprocess
import sys

import numpy as np
import pytest
from helpers import assert_refused_only_if_undefined

import kfuzz
from kfuzz.core.case import Case
from kfuzz.core.oracle import Expected
from kfuzz.operators.nn.frameworks.litert_scales import activation, scales
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts
from kfuzz.targets.frameworks.litert import LiteRT

# What leaves out the upstream bugs that docs/reference/bugs.md describes.
FINE_TABLE = "(dtype != int16 or input_scale <= min(0.0026, 128 * output_scale))"
ORDINARY = "data not in (specials, extremes)"
SHORT_BILINEAR = "(mode == nearest or dtype == float32 or max(out_h, out_w) <= 45)"
SHORT_INT16_ROW = "(dtype != int16 or terms <= 65536)"
SOUND = {
    "nn.conv2d": "has_bias and filters <= 4832 and (dtype == int8 or data != specials)",
    **dict.fromkeys(("nn.reduce_sum", "nn.reduce_mean"), "(dtype != int8 or terms <= 4096)"),
    "nn.resize2d": f"{SHORT_BILINEAR} and (mode == bilinear or max(out_h, out_w) <= 256)",
    "nn.quantize": "max(abs(x)) < 2147483000 * scale",
    "nn.softmax": f"(dtype != int16 or input_scale <= 2) and {SHORT_INT16_ROW}",
    "nn.fully_connected": "(weight_format != int4 or resolver != xnnpack or not has_bias)",
    "nn.activation": f"{FINE_TABLE} and (function not in (exp, sigmoid) or {ORDINARY})",
}
SOUND_IN_REFERENCE = {
    "nn.softmax": f"(dtype != int8 or terms < 512) and {SHORT_INT16_ROW}",
    "nn.activation": FINE_TABLE,
    "nn.resize2d": SHORT_BILINEAR,
    "nn.quantize": SOUND["nn.quantize"],
}


@pytest.fixture
def litert():
    if not importlib.util.find_spec("ai_edge_litert") and not os.environ.get("KFUZZ_REQUIRE_TOOLS"):
        pytest.skip("ai-edge-litert is not installed")


def convolution(multiplier, **params):
    inputs = {
        "x": np.arange(-60, 60, dtype=np.int8).reshape(1, 2, 6, 10),
        "weight": np.full((len(multiplier), 2, 2, 1), 3, np.int8),
        "multiplier": np.int32(multiplier),
        "shift": np.full(len(multiplier), -2, np.int32),
    }
    signature = KERNELS["nn.conv2d"].signature
    return with_facts(signature, Case(signature.name, params, inputs))


def test_scales_give_back_the_multiplier_and_the_clamp():
    rng = np.random.default_rng(1)
    for steps in range(0, 255, 3):
        scale = float(np.float32(rng.uniform(1, 2))) / rng.integers(1, 4096)
        multiplier = np.array([round(math.frexp(scale)[0] * 2**31)])
        shift = rng.integers(-30, 8, 1)
        found = scales(multiplier, shift, activation(-128, steps - 128, -128)[1])
        x, weight, y = (float(np.float32(each)) for each in (found.x, *found.weight, found.y))
        fraction, exponent = math.frexp(x * weight / y)
        assert (math.floor(fraction * 2**31 + 0.5), exponent) == (multiplier[0], shift[0])
        assert round(6 / y) == steps


def test_a_missing_package_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "ai_edge_litert", None)
    with pytest.raises(kfuzz.UsageError, match=r"\[litert\]"):
        LiteRT(KERNELS).start()


@pytest.mark.slow
@pytest.mark.parametrize("name", LiteRT(KERNELS).kernels)
def test_every_path_agrees(litert, folder, name):
    paths = {"all": "true"}
    if "resolver" in KERNELS[name].signature.knobs:
        others = f"resolver != reference and {SOUND.get(name, 'true')}"
        exact = f"resolver == reference and {SOUND_IN_REFERENCE.get(name, 'true')}"
        paths = {"exact": exact, "others": others}
    for out, where in paths.items():
        options = ("--where", where, "--cases", 300, "--seed", 1, "-j", 1, "--out", out)
        folder.kfuzz("run", name, "--target", "litert", *options)
        assert_refused_only_if_undefined(folder.summary(out), 300)


@pytest.mark.slow
@pytest.mark.parametrize(
    "case",
    [convolution([2**30], pad_top=1), convolution([2**30 + 12345 * i * i + 1 for i in range(8)])],
)
def test_what_a_model_cannot_say_is_refused(litert, case):
    with pytest.raises(kfuzz.Refusal):
        kfuzz.evaluate(case, "litert")


@pytest.mark.slow
@pytest.mark.parametrize("wrong", [0, 1])
def test_a_script_stands_alone(litert, wrong):
    case = convolution([1234567891], pad_bottom=1, output_zero_point=-9, act_min=-9, act_max=40)
    script = LiteRT(KERNELS).script(case, {"y": Expected(kfuzz.evaluate(case)["y"] + wrong)})
    assert "kfuzz" not in script
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, "AssertionError" in done.stderr) == (wrong, bool(wrong)), done.stderr
