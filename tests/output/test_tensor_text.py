"""How a finding's case is printed: its tensors and its parameters."""

import numpy as np
import pytest
from output.support import finding, run

from kfuzz.core.casefile import CaseRecord
from kfuzz.core.tensors import TensorRecord, encode
from kfuzz.output import finding_text, html, junit, markdown


def zeros_but(shape, *changes, fill=0, dtype="float32"):
    array = np.full(shape, fill, dtype)
    for index, value in changes:
        array[index] = value
    return array


def ramp_with_nan():
    return zeros_but((100,), (np.s_[:], np.arange(100)), (70, np.nan), (50, -300))


@pytest.mark.parametrize(
    ("array", "printed"),
    [
        (zeros_but((2, 3), ((1, 2), 7)), "0 0 0 / 0 0 7"),
        (zeros_but((64,)), "all 0"),
        (zeros_but((256,), (np.s_[:128], -np.inf)), "0, except -inf at [0:128]"),
        (zeros_but((1, 129), (np.s_[0, :128], -np.inf)), "-inf, except 0 at [0, 128]"),
        (zeros_but((4, 300), (np.s_[:, :128], -np.inf)), "0, except -inf at [0:4, 0:128]"),
        (zeros_but((64,), (np.s_[1::8], 3), dtype="int8"), "0, except 3 at [1:58:8]"),
        (zeros_but((99,), (9, -0.0), (60, np.nan)), "0, except -0 at [9]; nan at [60]"),
        (zeros_but((9, 9), (np.s_[[1, 8], [2, 0]], 5), fill=1), "1, except 5 at [1, 2], [8, 0]"),
        (zeros_but((90, 90), ((89, 3), 2)), "0, except 2 at [89, 3]"),
        (np.arange(64, dtype="int8").reshape(8, 8) // 54, "0, except 1 at [6, 6] to [7, 7]"),
        (np.eye(9, dtype="int8"), "0, except 1 at [0, 0], [1, 1], [2, 2], [3, 3] and 5 more"),
        (
            zeros_but((200,), (np.s_[100:120], np.arange(1, 21))),
            "0, except 20 elements at [100:120]: 1 2 3 4 5 6 7 8 ...; max 20 at [119]",
        ),
        (ramp_with_nan(), "0 1 2 3 4 5 6 7 ...; nan at [70]; min -300 at [50]; max 99 at [99]"),
    ],
)
def test_the_values_that_matter_are_shown_with_their_indices(array, printed):
    found = finding(x=encode(array))
    assert " ".join(finding_text.describe(found).split()).endswith(f"= {printed}")
    assert f"</span> {printed}</dd>" in html.render(run([found]), [found])
    assert f"= {printed}`" in markdown.render(run([found]), [found])
    assert printed in " ".join(junit.render(run([found]), [found]).split())


def test_a_tensor_made_from_a_seed_is_called_random():
    found = finding(x=TensorRecord("int8", [2**13, 2**13], seed=1))
    assert "... (pseudo-random)" in finding_text.describe(found)


def test_a_parameter_declared_as_a_bit_pattern_is_in_hex():
    found = finding()
    found.case = CaseRecord(kernel="cv18xx.max_pool", params={"ins_fp": 128}, inputs={})
    assert "ins_fp=0x0080" in finding_text.describe(found)


OPERATOR = """
import kfuzz

def copy(x, use_fp, bits_fp):
    return x

def wrong(x, use_fp, bits_fp):
    return ~x if use_fp and bits_fp > 2 else x

knobs = {"n": range(1, 5), "use_fp": (False, True), "bits_fp": range(5)}
kfuzz.add_kernel("my.copy", copy, inputs={"x": ("int8", ("n",))}, knobs=knobs)
"""


@pytest.mark.slow
def test_a_users_parameter_is_not_in_hex_for_its_name(folder):
    folder.write("mine.py", OPERATOR)
    folder.write("kfuzz.toml", 'plugins = ["mine.py"]')
    options = ("--target", "mine:wrong", "--seed", 1, "--cases", 40, "-j1", "--out", "out")
    assert "use_fp=True bits_fp=3" in folder.kfuzz("run", "my.copy", *options, status=1).stdout
    assert ">use_fp=True<" in (folder.path / "out/report.html").read_text()
