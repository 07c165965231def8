"""Whatever way a correct matrix kernel computes, it passes."""

import json
from pathlib import Path

import pytest

PRODUCTS = ["nn.matmul", "nn.fully_connected"]
EXTRAS = {
    "product": ["int8", "int32", "per_tensor", "weight_zero_point"],
    "attention": ["mask", "causal_offset"],
}
NARROW = 'accumulator = "any"'
KERNELS = {
    "product(tiled)": NARROW,
    "product(split)": NARROW,
    "product(tiled, F32)": "",
    "product(split, F32, to_tf32)": 'input_precision = "tf32"',
    "product(tiled, F32, to_bfloat16)": 'input_precision = "bfloat16"',
    "attention(three_passes)": NARROW,
    "attention(online(16))": NARROW,
    "attention(online(3))": NARROW,
    "attention(split_keys)": NARROW,
    "attention(three_passes, F32)": "",
    "attention(online(32), F32)": "",
    "attention(split_keys, F32, to_tf32)": 'input_precision = "tf32"',
    "attention(online(64), F32, to_bfloat16)": 'input_precision = "bfloat16"',
}


def project(folder, kernel, settings):
    source = Path(__file__).with_name("correct_kernels.py").read_text()
    family = kernel.partition("(")[0]
    kernels = PRODUCTS if family == "product" else ["nn.attention"]
    folder.write("mine.py", f"{source}\nrun = {kernel}\n")
    keys = f"kernels = {json.dumps(kernels)}\nextras = {json.dumps(EXTRAS[family])}"
    folder.write("kfuzz.toml", f'[targets.t]\npython = "mine.py:run"\n{keys}\n{settings}')


@pytest.mark.slow
@pytest.mark.parametrize("kernel", KERNELS)
def test_it_passes_in_every_format(folder, kernel):
    project(folder, kernel, KERNELS[kernel])
    folder.kfuzz("run", "--seed", 1, "-j", 1, "--cases", 300, "--out", "o")
    for tally in folder.summary("o")["tallies"]:
        formats = [name for name, group in tally["bins"].items() if group == "dtype"]
        assert len(formats) >= 3
        assert all(tally["hits"][name] > 20 for name in formats)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kernel", "name", "precision"),
    [
        ("product(tiled, F32, to_tf32)", "nn.matmul", "tf32"),
        ("product(tiled, F32, to_bfloat16)", "nn.fully_connected", "bfloat16"),
        ("attention(online(32), F32, to_tf32)", "nn.attention", "tf32"),
    ],
)
def test_rounded_inputs_are_one_finding_that_names_the_setting(folder, kernel, name, precision):
    project(folder, kernel, "")
    folder.kfuzz("run", name, "--seed", 1, "-j", 1, "--cases", 200, "--out", "o", status=1)
    (finding,) = folder.findings("o")
    assert f'set input_precision = "{precision}"' in " ".join(finding["notes"])
