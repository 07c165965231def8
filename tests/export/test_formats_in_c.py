"""The narrow and wide formats in C: as a target, in each export, and on a board."""

import json
import shutil

import numpy as np
import pytest
from export.support import HERE, build, cases, localparams, memory, readmemh, run
from export.test_c import M55, QEMU, STARTERS
from helpers import need

pytestmark = pytest.mark.slow
FC = "nn.fully_connected"
CONFIG = """
[presets.unit]
sources = "formats.c"
link = "-lm"
layout = "NHWC"
weights = "OHWI"
scales = "shift"
float8_overflow = "overflow"

[targets.matrix]
preset = "unit"
kernels = "nn.fully_connected"
extras = [
    "uint8", "int16", "float8_e4m3fn", "float8_e5m2", "int4", "uint4", "int8_weights",
    "fp8_weights", "fp6_weights", "fp4_weights", "float_blocks", "mx_blocks", "fp8_blocks",
    "float32_output", "int32_bias",
]
supports = ["work < 1500", "dtype != bfloat16", "dtype != float16"]

[targets.windows]
preset = "unit"
kernels = ["nn.conv1d", "nn.conv3d"]
extras = "int4"
supports = [
    "dtype in (float32, int8)", "groups == 1", "taps == 1", "valid_padding", "work < 1500",
    "stride_d == 1", "stride_h == 1", "stride_w == 1",
]
"""


@pytest.fixture
def project(folder):
    need("cc")
    shutil.copy(HERE / "formats.c", folder.path)
    folder.write("kfuzz.toml", CONFIG)
    return folder


def export(project, format, *more, out="s"):
    project.kfuzz("export", FC, "--target=matrix", f"--format={format}", f"--out={out}", *more)
    return project.path / out


def test_a_correct_adapter_passes(project):
    project.kfuzz("run", "--seed", 1, "--cases", 400, "-j", 1, "--out", "run")
    assert project.summary("run")["cases"] == 1200


def test_the_other_order_of_bits_is_named(project):
    project.write("kfuzz.toml", CONFIG.replace("link =", 'defines = "HIGH_FIRST"\nlink ='))
    words = "--seed", 1, "--cases", 100, "-j", 1, "--where", "weight_dtype == int4", "--out", "run"
    project.kfuzz("run", FC, *words, status=1)
    assert all('set packing = "high-first"' in each["notes"][0] for each in project.findings("run"))


def test_a_suite_passes_on_the_host_and_its_dump_passes_the_check(project):
    suite, adapter = export(project, "c", "--cases=150"), (HERE / "formats.c", "-lm")
    assert "150 passed, 0 failed" in run(build(suite, *adapter))
    project.write("log", run(build(suite, *adapter, "-DKFUZZ_SUITE_DUMP")))
    project.kfuzz("check", "s", "log", "--out", "run")
    assert "FAILED" in run(build(suite, *adapter, "-DHIGH_FIRST"), status=1)


def test_a_suite_runs_on_a_bare_cortex_m55(project):
    need("arm-none-eabi-gcc", "qemu-system-arm")
    suite = export(project, "c", "--cases=60", "--where=work < 100")
    link = ("-nostartfiles", "--specs=rdimon.specs", "-T", STARTERS / "cortex_m55.ld", "-lm")
    more = (*M55, HERE / "formats.c", STARTERS / "cortex_m55.c", *link)
    program = build(suite, *more, compiler="arm-none-eabi-gcc")
    assert "60 passed, 0 failed" in run(*QEMU.split(), "-kernel", program)


def test_hex_is_packed_and_the_others_have_a_byte_for_each_element(project):
    words = "--cases=8", "--seed=1", "--where=weight_dtype == int4"
    lines = cases(export(project, "jsonl", *words, out="s.jsonl"))
    images, archive = (
        export(project, "hex", *words),
        np.load(export(project, "npz", *words, out="s.npz")),
    )
    for line in lines:
        name, codes = line["name"], bytes.fromhex(line["inputs"]["weight"]["hex"])
        assert archive[f"{name}/weight"].tobytes() == codes
        assert json.loads(str(archive[name]))["inputs"]["weight"] == "int4"
        pairs = zip(codes[::2], codes[1::2] + b"\0", strict=False)
        packed = bytes(low | high << 4 for low, high in pairs)
        assert memory(images / name / "weight.hex", 8) == packed
        row = readmemh(images / name / "params.hex")
        assert row[localparams(images)["P_WORDS_WEIGHT"]] == len(packed)
