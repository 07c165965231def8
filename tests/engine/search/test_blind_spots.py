"""Faults that no bin on a single case's knobs would lead to."""

import numpy as np
import pytest
from faults.blind_spots import SPOTS, first_failing_case

import kfuzz
from kfuzz.operators.registry import KERNELS
from kfuzz.project import catalogue
from kfuzz.space.reading import with_facts


@pytest.mark.slow
@pytest.mark.parametrize("name", SPOTS)
def test_it_is_found_within_2000_cases(name, monkeypatch):
    monkeypatch.setattr(catalogue, "USER_TARGETS", {})
    assert first_failing_case(name, seed=0)


@pytest.mark.parametrize(("rounding", "is_judged"), [("single", True), ("double", False)])
def test_a_sum_of_2_to_the_30_is_judged_unless_a_left_shift_would_overflow(rounding, is_judged):
    inputs = {
        "x": np.zeros((1, 1, 1, 1), np.int8),
        "weight": np.zeros((1, 1, 1, 1), np.int8),
        "bias": np.int32([2**30]),
        "multiplier": np.int32([2**30]),
        "shift": np.int32([1]),
    }
    kernel, case = KERNELS["nn.conv2d"], kfuzz.Case("nn.conv2d", {}, inputs)
    case = with_facts(kernel.signature, case)
    expected = kernel.expect_under(case, kernel.default_settings | {"rounding": rounding})
    assert (not expected.unjudged) == is_judged
    assert not is_judged or expected.outputs["y"].value.item() == 127


@pytest.mark.slow
@pytest.mark.parametrize("promise", ["out_w >= 1", "span_w <= extent_w", "window-fits-w"])
def test_a_promise_may_take_in_a_rule_of_the_kernel(folder, promise):
    folder.write("mine.py", "import numpy\ndef conv(**arguments):\n    return numpy.zeros(1)\n")
    target = '[targets.mine]\nkernels = "nn.conv2d"\npython = "mine.py:conv"\n'
    folder.write("kfuzz.toml", f'{target}enforces = "{promise}"\n')
    words = ("--negative", "--where", "out_w < 1", "--cases", 1, "--seed", 1, "--out", "out")
    folder.kfuzz("run", *words, status=1)
    assert [each["kind"] for each in folder.findings("out")] == ["not-refused"]
