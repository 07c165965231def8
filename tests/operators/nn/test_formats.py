"""Each format and convention, as a user with a correct kernel or a wrong setting meets it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from kfuzz.operators.registry import KERNELS

FC = "nn.fully_connected"
EVERY_EXTRA = f"extras = {json.dumps(list(KERNELS[FC].signature.extras))}\n"
INTEGERS = 'supports = "dtype in (int8, uint8, int16)"\n'
FLOATS = 'supports = "dtype not in (int8, uint8, int16)"\n'
INT4 = 'supports = ["dtype == int8", "weight_dtype == int4"]\n'
FP8 = 'supports = "dtype in (float8_e4m3fn, float8_e5m2)"\n'
SMALL = "--where", "work < 600"
slow = pytest.mark.slow
RECORDER = """
import kfuzz
def run(x, **p):
    with open("calls", "a") as file:
        print(x.dtype, file=file)
    raise kfuzz.Refusal("it only listens")
"""


def project(folder, function, keys, kernels=FC):
    shutil.copy(Path(__file__).with_name("quantized_kernels.py"), folder.path)
    folder.write("mine.py", f"from quantized_kernels import *\nrun = {function}\n")
    target = f'[targets.t]\nkernels = {json.dumps(kernels)}\npython = "mine.py:run"\n'
    folder.write("kfuzz.toml", target + keys)


def run(folder, cases=300, status=0):
    words = "--seed", 1, "-j", 1, "--cases", cases, "--out", "o"
    return folder.kfuzz("run", *words, *SMALL, status=status)


@pytest.mark.parametrize(
    ("function", "keys"),
    [
        ("layer()", INTEGERS),
        ("layer()", FLOATS + 'float8_overflow = "saturate"'),
        *(
            pytest.param(*each, marks=slow)
            for each in [
                ("layer('single')", INTEGERS + 'preset = "TOSA"'),
                ("layer('half-even')", INTEGERS + 'preset = "onnx"'),
                ("layer('floor')", INTEGERS + 'preset = "pytorch"\nrounding = "floor"'),
                ("layer('toward-zero')", INTEGERS + 'rounding = "toward-zero"'),
                (
                    "layer('half-away', short=False)",
                    INTEGERS + 'rounding = "half-away"\nwide_multiplier_bits = 32',
                ),
                ("layer(bits=16)", INTEGERS + "accumulator_bits = 16"),
                ("layer(bits=20)", INTEGERS + 'accumulator_bits = 20\noverflow = "wrap"'),
                (
                    "layer(bits=16, saturates=True)",
                    INTEGERS + 'accumulator_bits = 16\noverflow = "saturate"',
                ),
                (
                    "layer(way='sums', overflow=None)",
                    FLOATS + 'float8_overflow = "overflow"',
                ),
                ("layer(way='apart')", FLOATS),
                *(
                    (f"layer(way={way!r}, inner=None)", FLOATS + 'accumulator = "any"')
                    for way in ("weights", "sums", "apart")
                ),
            ]
        ),
    ],
)
def test_a_correct_kernel_passes_in_every_format(folder, function, keys):
    project(folder, function, EVERY_EXTRA + keys)
    run(folder)
    assert folder.summary("o")["refused"] < 15


@slow
@pytest.mark.parametrize(
    ("function", "keys", "line"),
    [
        ("layer('floor')", 'supports = "dtype == int8"\nscales = "shift"', 'rounding = "floor"'),
        (
            "layer('half-away')",
            'supports = "dtype == uint8"\npreset = "onnx"',
            'rounding = "half-away"',
        ),
        (
            "layer('single')",
            'supports = "dtype == int8"\npreset = "cmsis-nn"',
            'rounding = "single"',
        ),
        (
            "layer('half-even')",
            'supports = "dtype == uint8"\npreset = "onnx"\nrounding = "half-away"',
            'rounding = "half-even"',
        ),
        (
            "layer('single')",
            'supports = "dtype == int8"\nscales = "shift"\nrounding = "floor"',
            'rounding = "single"',
        ),
        ("layer(short=False)", 'supports = "dtype == int16"', "wide_multiplier_bits = 32"),
        (
            "layer(overflow=None)",
            FP8 + 'float8_overflow = "saturate"',
            'float8_overflow = "overflow"',
        ),
        ("unpacking(layer(), 4)", INT4 + 'packing = "low-first"', 'packing = "high-first"'),
        (
            "unpacking(layer(), 0)",
            INT4 + 'packing = "low-first"\npack_rows = true',
            "pack_rows = false",
        ),
        ("unpacking(layer(), 0, True)", INT4 + 'packing = "low-first"', "pack_rows = true"),
    ],
)
def test_a_wrong_convention_is_named_with_the_line_that_mends_it(folder, function, keys, line):
    project(folder, function, keys + "\n")
    run(folder, status=1)
    assert all(f"set {line}." in each["notes"][0] for each in folder.findings("o"))
    kept = (each for each in keys.splitlines() if each.split()[0] != line.split()[0])
    project(folder, function, "\n".join([*kept, line]))
    shutil.rmtree(folder.path / "o")
    run(folder)


@slow
@pytest.mark.parametrize(
    ("function", "keys"),
    [
        ("lambda x, **p: layer('floor' if len(x) > 2 else 'double')(x, **p)", INTEGERS),
        (
            "lambda x, **p: unpacking(layer(), 4 * (len(x) > 2))(x, **p)",
            INT4 + 'packing = "low-first"',
        ),
        ("layer(bits=24)", 'supports = "dtype == int16"'),
    ],
)
def test_a_real_fault_gets_no_such_advice(folder, function, keys):
    project(folder, function, keys)
    run(folder, status=1)
    assert not any("match" in note for each in folder.findings("o") for note in each["notes"])


@pytest.mark.parametrize(
    ("kernel", "where", "nearest"),
    [
        (
            "nn.conv2d",
            "dtype == float16 and weight_dtype == int4",
            "dtype == int8 and weight_dtype == int4",
        ),
        ("nn.conv2d", "dtype == int4", "dtype == int8 and weight_format == int4"),
        (
            "nn.matmul",
            "dtype == int16 and out_dtype == int32",
            "dtype == int16 and out_dtype == same",
        ),
    ],
)
def test_a_combination_that_we_lack_is_refused_with_the_nearest(folder, kernel, where, nearest):
    done = folder.kfuzz("run", kernel, "--target", "reference", "--where", where, status=2)
    assert f"The nearest that kfuzz has is: {nearest}" in " ".join(done.stderr.split())


def test_a_format_brings_along_the_extras_that_it_needs(folder):
    project(folder, "layer()", 'supports = ["dtype == float16", "weight_dtype == float4_e2m1fn"]')
    run(folder, cases=20)


@slow
@pytest.mark.parametrize(
    ("supports", "sent"),
    [
        ("weight_dtype == int8", {"int8"}),
        ("weight_dtype in (int8, int4)", {"int8"}),
        ("has_bias and bias_dtype == int32", {"int8"}),
        ("has_bias and bias_dtype == int64", {"int16"}),
        ("dtype in (int8, uint8) and weight_dtype == int8", {"int8", "uint8"}),
    ],
)
def test_a_named_format_brings_no_inputs_that_it_can_do_without(folder, supports, sent):
    project(folder, "None", f'supports = "{supports}"')
    folder.write("mine.py", RECORDER)
    run(folder, cases=40, status=2)
    assert set((folder.path / "calls").read_text().split()) == sent


@slow
@pytest.mark.parametrize("saturates", [False, True])
@pytest.mark.parametrize("formats", ["int8", "int8 and out_dtype == int32", "int16"])
def test_a_sum_of_the_usual_width_overflows_if_the_target_says_how(folder, formats, saturates):
    keys = f'supports = "dtype == {formats}"\n' + 'extras = ["int32_bias"]\n' * (formats == "int16")
    right, wrong = ("saturate", "wrap") if saturates else ("wrap", "saturate")
    kernel = f"layer(saturates={saturates}, wide_bits=48)"
    project(folder, kernel, f'{keys}overflow = "{right}"')
    run(folder)
    assert folder.summary("o")["refused"] < 15
    shutil.rmtree(folder.path / "o")
    project(folder, kernel, f'{keys}overflow = "{wrong}"')
    run(folder, cases=100, status=1)


@slow
def test_targets_share_a_preset_of_the_users_own(folder):
    shared = '[presets.Ours]\npreset = "tosa"\nrounding = "floor"\naverage_rounding = "floor"\n'
    project(folder, "layer('floor')", f'preset = "ours"\n{INTEGERS}{shared}')
    run(folder, cases=30)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('supports = "dtype == int8"\nextras = ["int16"]', "no case can have int16"),
        ('scales = "shift"\nextras = ["float_scales"]', "no case can have float_scales"),
        ('preset = "a"\n[presets.a]\nroundng = "floor"', "targets.t.preset: roundng"),
        ('preset = "tflight"', "Did you mean 'tflite'?"),
        ('preset = "a"\n[presets.a]\npreset = "b"\n[presets.b]\npreset = "a"', "a includes itself"),
        ('preset = "a"\n[presets.a]\nruonding = "floor"', "Did you mean 'rounding'?"),
        ("preset = 3", "preset"),
    ],
)
def test_a_wrong_preset_is_named(folder, keys, message):
    project(folder, "layer()", keys)
    assert message in run(folder, status=2).stderr


def evaluated(folder, status, **inputs):
    tensors = {
        name: {
            "dtype": dtype,
            "shape": [1, 1] if name in ("x", "weight") else [1],
            "hex": np.array(value, dtype).tobytes().hex(),
        }
        for name, (dtype, value) in inputs.items()
    }
    folder.write("case.jsonl", json.dumps({"kernel": FC, "params": {}, "inputs": tensors}))
    return folder.kfuzz("eval", "case.jsonl", "--target", "reference", status=status)


def test_a_case_file_with_no_scales_is_told_of_the_usual_kind(folder):
    done = evaluated(folder, 2, x=("int8", 1), weight=("int4", 1))
    assert "inputs.multiplier: is missing" in done.stderr
    done = evaluated(folder, 2, x=("float32", 1), weight=("int4", 1))
    assert "weight-format: block_scales is none" in " ".join(done.stderr.split())


@pytest.mark.parametrize(
    ("scales", "code"),
    [
        ({"right_shift": ("int32", -3)}, "08"),
        *(
            (
                {
                    "input_scale": ("float32", 1),
                    "weight_scale": ("float32", weight),
                    "output_scale": ("float32", 0.002),
                },
                code,
            )
            for weight, code in ((1, "7f"), (0, "00"))
        ),
    ],
)
def test_the_reference_has_a_value_for_a_scale_that_is_never_drawn(folder, scales, code):
    done = evaluated(folder, 0, x=("int8", 1), weight=("int8", 1), **scales)
    assert json.loads(done.stdout)["outputs"]["y"]["hex"] == code
