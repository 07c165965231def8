"""The ranges of quantised operands and scales, which must not hide a kernel's bug."""

import json
import shutil
from pathlib import Path

import pytest
from helpers import tensor

slow = pytest.mark.slow
KERNELS = """
import numpy as np
from quantized_kernels import layer

right = layer("half-even")

def clips_weights(x, weight, **p):
    return right(x, weight.clip(-64, 63), **p)

def lacks_min_weight(x, weight, **p):
    return right(x, weight.clip(-127, 127), **p)

def adds_pairs_in_16_bits(x, weight, **p):
    largest = max(int(x.max()), p["input_zero_point"])  # which padding would hold
    assert 2 * largest * np.abs(weight.astype(int)).max() < 2**15
    return right(x, weight, **p)

def drops_sign_of_scale(x, weight, block_scale, **p):
    return right(x, weight, block_scale=np.abs(block_scale), **p)
"""
BYTES = 'supports = ["dtype == uint8", "weight_dtype == int8"]\n'
BLOCKS = 'supports = ["weight_dtype == {}", "block_scales == {}"]\n'
GROUPED = BLOCKS.format("int4", "float")


def configure(folder, function, keys):
    shutil.copy(Path(__file__).with_name("quantized_kernels.py"), folder.path)
    folder.write("mine.py", KERNELS)
    target = f'[targets.t]\nkernels = "nn.fully_connected"\npython = "mine:{function}"\n'
    folder.write("kfuzz.toml", target + keys)


def run(folder, status):
    words = "--seed", 1, "-j", 1, "--cases", 100, "--where", "work < 600", "--fail-fast"
    folder.kfuzz("run", *words, "--out", "o", status=status)
    assert folder.summary("o")["refused"] < 5


@slow
@pytest.mark.parametrize(
    ("function", "keys", "status"),
    [
        ("clips_weights", 'preset = "pytorch"', 1),
        ("lacks_min_weight", 'preset = "pytorch"', 1),
        ("clips_weights", 'preset = "pytorch"\nreduce_range = true', 0),
        ("adds_pairs_in_16_bits", 'preset = "pytorch"', 0),
        ("adds_pairs_in_16_bits", 'preset = "onnx"', 0),
        ("adds_pairs_in_16_bits", 'preset = "pytorch"\nreduce_range = false', 1),
    ],
)
def test_pytorch_narrows_activations_and_not_weights(folder, function, keys, status):
    configure(folder, function, BYTES + keys)
    run(folder, status)


@slow
@pytest.mark.parametrize(
    ("x", "weight", "status"),
    [(127, -128, 1), (255, -64, 1), (128, -65, 2)],
    ids=["narrow input", "narrow weight, as 0.2 stored", "neither"],
)
def test_pytorch_judges_a_case_in_which_either_operand_is_narrow(folder, x, weight, status):
    configure(folder, "wrong", BYTES + 'preset = "pytorch"\nextras = ["int32"]')
    folder.write("mine.py", KERNELS + "def wrong(**given): return right(**given) + 1")
    inputs = {"x": tensor([x], "uint8", [1, 1]), "weight": tensor([weight], "int8", [1, 1])}
    case = {"kernel": "nn.fully_connected", "params": {"out_dtype": "int32"}, "inputs": inputs}
    folder.write("case.json", json.dumps(case))
    done = folder.kfuzz("shrink", "case.json", "--target", "t", "--time", "1s", status=status)
    assert ("refuses the case" in done.stderr) == (status == 2)


@slow
@pytest.mark.parametrize(
    ("function", "keys", "status"),
    [
        ("drops_sign_of_scale", GROUPED, 1),
        ("right", GROUPED, 0),
        ("drops_sign_of_scale", GROUPED + "signed_block_scales = false", 0),
        ("drops_sign_of_scale", BLOCKS.format("float4_e2m1fn", "float8_e4m3fn"), 0),
    ],
)
def test_block_scales_are_negative_for_a_target_that_takes_them(folder, function, keys, status):
    configure(folder, function, keys)
    run(folder, status)


@slow
def test_declaring_positive_scales_ends_a_finding_that_needs_a_negative_one(folder):
    configure(folder, "drops_sign_of_scale", GROUPED)
    run(folder, status=1)
    configure(folder, "drops_sign_of_scale", GROUPED + "signed_block_scales = false")
    assert "signed_block_scales is false" in folder.kfuzz("replay", "o").stdout
