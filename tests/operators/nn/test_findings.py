"""What a user is told of a faulty standard operator."""

import msgspec
import numpy as np
import pytest

from kfuzz.core.finding import Finding
from kfuzz.output import drawing

MODULE = """
import kfuzz
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts

def single(x, weight, multiplier, shift, bias=None, **params):
    assert multiplier.min() >= 2**30 and shift.min() >= -30
    inputs = dict(x=x, weight=weight, multiplier=multiplier, shift=shift)
    case = kfuzz.Case("nn.conv2d", params, inputs | ({} if bias is None else {"bias": bias}))
    kernel = KERNELS["nn.conv2d"]
    settings = kernel.default_settings | {"rounding": "single"}
    return kernel.oracle(with_facts(kernel.signature, case), settings).outputs["y"].value

def forgets_output_pad(x, weight, bias=None, **params):
    inputs = dict(x=x, weight=weight) | ({} if bias is None else {"bias": bias})
    y = kfuzz.evaluate(kfuzz.Case("nn.conv_transpose2d", params, inputs))["y"]
    y[..., y.shape[3] - params["output_pad_w"] :] = 0
    return y
"""
CONFIG = """
[targets.double]
python = "mine:single"
kernels = ["nn.conv2d"]
padding = "tflite"

[targets.single]
python = "mine:single"
kernels = ["nn.conv2d"]
rounding = "single"

[targets.transposed]
python = "mine:forgets_output_pad"
kernels = ["nn.conv_transpose2d"]
"""


def findings(folder, target, status=1):
    folder.write("mine.py", MODULE)
    folder.write("kfuzz.toml", CONFIG)
    options = ("--seed", 1, "--cases", 30, "-j", 1, "--out", target, "--fail-fast")
    # The least transposed case would be one pixel, which has no window to draw.
    kind = "dtype == float32 and kernel_w > 1" if target == "transposed" else "dtype == int8"
    where = f"work < 2000 and {kind}"
    folder.kfuzz("run", "--target", target, "--where", where, *options, status=status)
    return folder.findings(target)


@pytest.mark.slow
def test_a_finding_names_the_other_rounding(folder):
    assert findings(folder, "single", status=0) == []
    (finding,) = findings(folder, "double")
    assert finding["kind"] == "mismatch"
    assert 'rounding = "single"' in finding["notes"][0]
    assert "is reachable with" in finding["notes"][-1]
    multiplier = bytes.fromhex(finding["case"]["inputs"]["multiplier"]["hex"])
    (only,) = np.frombuffer(multiplier, np.int32)
    assert only >= 2**30  # shrinking keeps to what the target has promised to take


@pytest.mark.slow
def test_output_padding_is_drawn(folder):
    finding = msgspec.convert(findings(folder, "transposed")[0], Finding)
    columns = drawing.window(finding).columns
    assert finding.facts["output_pad_w"] == 1
    assert columns.extent - columns.span + 1 == finding.facts["out_w"] == columns.start + 1


NARROWS = """
import kfuzz, numpy as np
from kfuzz.refs.nn_int8 import requantize_double

def conv(x, weight, multiplier, shift, bias=0, **p):
    sums = weight[:, :, 0, 0].astype(int) @ (x[0, :, 0, 0].astype(int) - p["input_zero_point"])
    scaled = requantize_double(sums + bias, multiplier.astype(int), shift.astype(int))
    y = scaled.astype(np.{kind}).astype(int) + p["output_zero_point"]
    return y.clip(p["act_min"], p["act_max"]).astype(np.int8).reshape(1, -1, 1, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "status"), [("int32", 0), ("int16", 1)])
def test_a_result_that_wraps_before_the_clamp_is_found(folder, kind, status):
    folder.write("mine.py", NARROWS.format(kind=kind))
    where = "dtype == int8, batch == groups == taps == extent_h == extent_w == 1"
    options = ("--where", where, "--seed", 1, "--cases", 500, "--fail-fast", "-j", 1)
    folder.kfuzz("run", "nn.conv2d", "--target", "mine:conv", *options, status=status)
