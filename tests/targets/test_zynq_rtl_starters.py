"""The RTL starter of each Zynq kernel passes as it stands."""

import json

import numpy as np
import pytest
from targets.test_rtl import need_simulator

from kfuzz.operators.built_in import MODULE_OF

pytestmark = pytest.mark.slow

KERNELS = [name for name in MODULE_OF if name.startswith("zynq.")]
RUN = ("run", "--seed", 1, "--cases")


@pytest.mark.parametrize(
    ("kernel", "simulator_name", "interface"),
    [
        *((kernel, "cocotb", "stream") for kernel in KERNELS if kernel != "zynq.conv"),
        ("zynq.conv", "verilator", "stream"),
        ("zynq.pool", "verilator", "memory-mapped"),
    ],
)
def test_a_starter_passes(folder, kernel, simulator_name, interface):
    need_simulator(simulator_name)
    folder.kfuzz("init", kernel, "--sim", simulator_name, "--interface", interface)
    cases = 12 if simulator_name == "cocotb" else 100
    assert f"{cases} cases checked and 0 refused" in folder.kfuzz(*RUN, cases).stdout


def test_the_stand_in_rounds_as_numpy_does(folder):
    need_simulator("cocotb")
    folder.kfuzz("init", "zynq.bypass", "--sim", "cocotb")
    ties = [1 + 2**-11, 1 + 3 * 2**-11, 2**-25, 3 * 2**-25, 2**-14 - 2**-25, 65520]
    x = np.float32([*ties, 65519, 1e30, 1e-40, 0]) * np.float32([[1], [-1]])
    given = {"dtype": "float32", "shape": [1, 1, *x.shape], "hex": x.tobytes().hex()}
    case = {"kernel": "zynq.bypass", "params": {}, "inputs": {"x": given}}
    folder.write("case.jsonl", json.dumps(case))
    printed = json.loads(folder.kfuzz("eval", "case.jsonl", "--target", "mine").stdout)
    with np.errstate(over="ignore"):
        assert printed["outputs"]["y"]["hex"] == x.astype(np.float16).tobytes().hex()
