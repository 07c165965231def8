"""`limits = "cv181x"` on the standard operators: the chip's rules, arithmetic and operators."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import BF16

import kfuzz
from kfuzz.core.limits import FITS_IN_MEMORY
from kfuzz.operators.registry import kernel_named
from kfuzz.project import catalogue
from kfuzz.project.config import target_entry
from kfuzz.project.user_target import UserTarget
from kfuzz.space.records import checked_case

# Each of the other operators shares its limits with one of these.
ON_CHIPS = {
    "cv181x": ("nn.conv2d", "nn.max_pool1d", "nn.sub"),
    "cv183x": ("nn.conv_transpose2d", "nn.matmul"),
    "cv182x": ("nn.avg_pool2d", "nn.mul", "nn.minimum"),
    "cv180x": ("nn.fully_connected", "nn.activation"),
}
# With --negative, a case that breaks one of the limits must break one of the model's rules too.
PLUGIN = """
import kfuzz, one_command
from kfuzz.cv18xx import Tpu
from kfuzz.devices.cv18xx.chips import CHIPS
from kfuzz.targets import sophgo, sophgo_setup

def run(**arguments):
    backend = sophgo._Runtime.of(CHIPS[CHIP], sophgo_setup.locate()) if IS_SIMULATED else None
    try:
        return one_command.run(Tpu(CHIP, backend=backend), KERNEL, **arguments)
    except kfuzz.Fault as fault:
        raise kfuzz.Refusal(str(fault)) from None

kfuzz.add_target("driver", run, kernels=KERNEL, limits=CHIP, **KEYS)
"""


def declared(kernels, **keys):
    entry = target_entry("mine", {"kernels": kernels, "python": "a:b", **keys})
    target = UserTarget("mine", entry, Path(), catalogue.built_in_limits)
    target.check()
    return target


def opened(kernel, **keys):
    return declared(kernel, **keys).open(kernel_named(kernel))


def expected(kernel, params, inputs, **keys):
    case = checked_case(kernel_named(kernel).signature, kfuzz.Case(kernel, params, inputs))
    return kernel_named(kernel).expect(case, opened(kernel, **keys)).outputs["y"]


def test_a_pattern_takes_what_the_chip_can_run_and_any_other_name_is_an_error():
    own = {"nn.reduce_max": {"limits": "reference"}}
    target = declared("nn.*max*", limits="Sophgo-CV181x", per_kernel=own)
    assert set(target.kernels) == {"nn.max_pool1d", "nn.max_pool2d", "nn.maximum", "nn.reduce_max"}
    for kernels in (["nn.add", "nn.softmax"], "nn.soft*"):
        with pytest.raises(kfuzz.UsageError, match=r"limits: cv181x cannot run nn.softmax.*nn.add"):
            declared(kernels, limits="cv181x")


def test_the_targets_own_keys_and_preset_override_the_chips_arithmetic():
    def settings(**keys):
        arithmetic = opened("nn.conv2d", limits="cv181x", **keys).arithmetic
        return [arithmetic[name] for name in ("scales", "bias_bits", "max_shift", "infinities")]

    assert settings() == ["shift", 16, "usual", "cv18xx"]
    assert settings(bias_bits=12, infinities="ieee") == ["shift", 12, "usual", "ieee"]
    assert settings(preset="tflite") == ["multiplier", "usual", 0, "cv18xx"]


def test_a_target_that_tiles_drops_only_the_rule_on_local_memory():
    whole, tiled = (
        {rule.name for rule in opened("nn.add", limits="cv180x", **keys).limits("nn.add").rules}
        for keys in ({}, {"memory": 65536})
    )
    assert whole - tiled == {FITS_IN_MEMORY}


def test_ties_round_up_and_a_bias_past_16_bits_is_unchecked():
    def outputs(bias):
        inputs = {
            "x": np.array([[-3], [-1], [1], [3]], np.int8),
            "weight": np.ones((1, 1), np.int8),
            "bias": np.array([bias], np.int32),
            "right_shift": np.array([1], np.int32),
        }
        y = expected("nn.fully_connected", {"per_tensor": True}, inputs, limits="cv181x")
        return y.value.ravel().tolist()

    assert outputs(0) == [-1, 0, 1, 2]
    assert outputs(-(2**15)) == [-128] * 4
    with pytest.raises(kfuzz.Refusal, match="bias_bits = 16"):
        outputs(2**15)


def test_a_bfloat16_average_may_use_the_chips_rounded_reciprocal():
    params, x = {"kernel_w": 3}, np.array([[[[255, 255, 256]]]], BF16)
    on_chip = kfuzz.Case("cv18xx.avg_pool", params | {"avg_const_fp": 0x3F80}, {"x": x})
    y = kfuzz.evaluate(on_chip, "cv181x")["y"].item()
    loose, strict = (
        expected("nn.avg_pool2d", params, {"x": x}, **keys) for keys in ({"limits": "cv181x"}, {})
    )
    assert loose.low <= strict.low <= strict.high < y == loose.high


def test_list_shows_the_limits_and_the_settings(folder):
    printed = " ".join(folder.kfuzz("list", "cv183x").stdout.split())
    convolution = printed.partition('nn.conv2d, for a target with limits = "cv183x"')[2]
    assert "stride_h <= 15" in convolution.partition("Limits of")[0]
    assert 'scales = "shift", bias_bits = 16' in convolution.partition("Limits of")[0]


def fuzz_one_command(folder, kernel, chip, *options, is_simulated=False, **keys):
    shutil.copy(Path(__file__).parent / "chip/one_command.py", folder.path)
    values = f"KERNEL, CHIP, IS_SIMULATED, KEYS = {kernel, chip, is_simulated, keys}"
    folder.write("plugin.py", values + PLUGIN)
    folder.write("kfuzz.toml", 'plugins = "plugin.py"')
    folder.kfuzz("run", "-j1", "--seed", 1, "--out", "out", *options)
    summary = folder.summary("out")
    assert summary["refused"] == 0
    return summary


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "chip"), [(kernel, chip) for chip, kernels in ON_CHIPS.items() for kernel in kernels]
)
def test_one_command_runs_every_case_within_the_limits_and_none_outside(folder, kernel, chip):
    summary = fuzz_one_command(folder, kernel, chip, "--cases", 100, "--negative")
    assert 20 < summary["tallies"][0]["negative"] < 80


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "keys"),
    [("nn.conv2d", {}), ("nn.add", {}), ("nn.fully_connected", {"scales": "multiplier"})],
)
def test_one_command_passes_on_the_simulator(folder, simulator, kernel, keys):
    fuzz_one_command(folder, kernel, "cv181x", "--cases", 100, is_simulated=True, **keys)


@pytest.mark.slow
def test_the_option_brings_the_arithmetic_to_a_run_and_to_its_replay(folder):
    right = "def add(a, b, **p): return one_command.run(Tpu('cv181x'), 'nn.add', a=a, b=b, **p)"
    shutil.copy(Path(__file__).parent / "chip/one_command.py", folder.path)
    folder.write("mine.py", "def add(a, b, **p): return a + b")  # whose infinities are IEEE's
    options = (
        "--limits",
        "cv181x",
        "--where",
        "dtype == bfloat16 and activation == none and rank == 1",
    )
    run = ("run", "nn.add", "--target", "mine:add", "-j1", "--seed", 1, "--cases", 100, *options)
    folder.kfuzz(*run, "--out", "out", "--fail-fast", status=1)
    replay = folder.findings("out")[0]["replay"].split()[1:]
    folder.kfuzz(*replay, status=1)
    folder.write("mine.py", f"import one_command\nfrom kfuzz.cv18xx import Tpu\n{right}")
    folder.kfuzz(*replay)
    folder.kfuzz(*run)
