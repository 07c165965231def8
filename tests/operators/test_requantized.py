"""A user's int8 operator, declared by its sums alone."""

import re
from pathlib import Path

import pytest
from helpers import ROOT

MANUAL = (ROOT / "docs/guides/adding-operators.md").read_text()
(EXAMPLE,) = re.findall(r"```python\n(def conv1d_sums.*?)```", MANUAL, re.DOTALL)
PLUGIN = f"import numpy as np\nimport kfuzz\n{EXAMPLE}"
TARGETS = """
def right(x, weight, multiplier, shift, bias=0, **params):
    taps = weight.shape[1]
    rows = [x[at : at + taps].astype(int) @ weight.T for at in range(len(x) - taps + 1)]
    y = requantize(np.array(rows) + bias, multiplier, shift, params)
    with open("inside", "a") as file:
        print(((params["act_min"] < y) & (y < params["act_max"])).mean(), file=file)
    return y

def drops_a_tap(weight, **given):
    return right(weight=weight * (np.arange(weight.shape[1]) != 8), **given)
"""
RUN = ("run", "my.conv1d", "--seed", 1, "-j", 1, "--cases", 100, "--out", "o")


@pytest.fixture
def project(folder):
    correct = Path(__file__).with_name("nn") / "correct_kernels.py"
    folder.write("mine.py", correct.read_text() + TARGETS)
    folder.write("conv1d.py", PLUGIN)
    folder.write("kfuzz.toml", 'plugins = ["conv1d.py"]')
    return folder


def test_a_right_kernel_passes_and_few_of_its_outputs_saturate(project):
    project.kfuzz(*RUN, "--target", "mine:right")
    inside = [float(each) for each in (project.path / "inside").read_text().split()]
    assert len(inside) >= 100
    assert sum(inside) / len(inside) > 0.75


@pytest.mark.slow
def test_a_dropped_tap_is_one_finding(project):
    project.kfuzz(*RUN, "--target", "mine:drops_a_tap", status=1)
    (finding,) = project.findings("o")
    assert finding["trigger"]["needs"] == ["taps > 8"]
    assert finding["case"]["inputs"]["weight"]["shape"] == [1, 9]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("bias=True", "oracle=print", "supplies oracle itself"),
        ('"taps": range', '"shift": range', "declares shift itself"),
        ("@ weight.T", "@ weight.T / 2", "must be integers"),
        ("bias=True", "axis=2", "channels along axis 2"),
        ('channels="filters"', 'channels="filter"', "filter"),
    ],
)
def test_a_mistake_in_the_declaration_is_named(project, old, new, message):
    project.write("conv1d.py", PLUGIN.replace(old, new))
    assert message in project.kfuzz(*RUN, "--target", "reference", status=2).stderr
