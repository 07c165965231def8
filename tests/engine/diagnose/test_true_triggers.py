"""Bugs of which a finding could easily say something false."""

import numpy as np
import pytest
from compilations import tile_bug

import kfuzz
from kfuzz.space.conditions import all_of

pytestmark = pytest.mark.slow
SEEDS = [1, 2, 3]


@pytest.mark.parametrize("seed", range(1, 7))
def test_a_wrong_tail_and_a_wrong_first_column_are_two_findings(planted, seed):
    def add(case, y):
        if y.ndim:
            y[..., 16:] = 0
        if y.ndim == 4:
            y[..., 0] = 0
        return y

    findings = planted("nn.add", add).findings(seed, units=2)
    assert sorted(each.facts["rank"] for each in findings) == [1, 4]


@pytest.mark.parametrize("seed", SEEDS)
def test_a_softmax_that_does_not_subtract_its_max_is_one_finding(planted, seed):
    def softmax(case, y):
        with np.errstate(all="ignore"):
            powers = np.exp(case.inputs["x"].astype(np.float32))
            return (powers / powers.sum(case.params["axis"], keepdims=True)).astype(y.dtype)

    floats = "dtype in (float32, float16, bfloat16)"
    (finding,) = planted("nn.softmax", softmax, floats).findings(seed, units=3)
    assert finding.trigger is None or finding.trigger.check.rate > 0.5


@pytest.mark.parametrize("seed", SEEDS)
def test_shrinking_stays_inside_the_conditions_of_the_run(planted, seed):
    def conv(case, y):
        is_wrong = case.inputs["shift"].max() > 0 or case.facts["stride_w"] > 1
        return ~y if is_wrong else y

    (finding,) = planted("nn.conv2d", conv, "dtype == int8", "not left_shift").findings(seed)
    assert not finding.facts["left_shift"]
    assert finding.trigger.needs == ["stride_w > 1"]


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize(
    ("kernel", "needs"),
    [("nn.conv2d", ["dilation_h == 1", "group_filters == 1"]), ("nn.add", ["rank == 4"])],
)
def test_the_simpler_condition_is_preferred(planted, kernel, needs, seed):
    (finding,) = planted(kernel, all_of(*needs).text).findings(seed)
    assert sorted(finding.trigger.needs) == needs
    assert finding.trigger.confidence == "confirmed"


@pytest.mark.parametrize("seed", SEEDS)
def test_a_limit_on_all_blocks_is_not_confirmed_as_one_on_an_axis(planted, seed):
    def add(case, y):
        rows, columns = (1, 1, *y.shape)[-2:]
        return np.zeros_like(y) if -(-rows // 16) * -(-columns // 16) > 64 else y

    findings = planted("nn.add", add, "rank == 2").findings(seed, units=1)
    assert findings
    assert all(not each.trigger or each.trigger.confidence == "partial" for each in findings)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_square_that_overflows_needs_a_magnitude(planted, seed):
    def square(case, y):
        with np.errstate(all="ignore"):
            is_lost = np.isinf(np.square(case.inputs["x"])) & np.isfinite(case.inputs["x"])
        return np.full_like(y, 2) if is_lost.any() else y

    (finding,) = planted("nn.softmax", square, "dtype == float16").findings(seed, units=2)
    assert finding.trigger.needs in (["max(abs(x)) >= 256"], ["max(abs(x)) > 255"])


@pytest.mark.parametrize("seed", SEEDS)
def test_what_leaves_an_output_unchecked_is_not_taken_for_the_trigger(planted, seed):
    def pool(case, y):
        p = case.params
        swapped = p | {"pad_top": p["pad_bottom"], "pad_bottom": p["pad_top"]}
        is_wrong = case.facts["channels"] > 5 and p["stride_h"] == 1
        return kfuzz.evaluate(kfuzz.Case(case.kernel, swapped, case.inputs))["y"] if is_wrong else y

    (finding,) = planted("nn.max_pool2d", pool, "not ceil_mode").findings(seed, units=3)
    assert {"channels > 5", "pad_top != pad_bottom"} <= set(finding.trigger.needs)


@pytest.mark.parametrize("seed", [3, 6, 11])
def test_a_form_that_passes_by_chance_adds_no_condition_and_few_compilations(seed):
    compiled, is_exact = tile_bug("nn.conv2d", seed)
    assert is_exact
    assert compiled < 120  # on seed 11, a large case widens the first trigger in a second diagnosis


@pytest.mark.parametrize("seed", SEEDS)
def test_a_tail_of_one_is_not_confirmed_as_a_size_of_one(planted, seed):
    target = planted("nn.max_pool2d", "batch > 1 and dilation_h > 1 and taps % 16 == 1")
    (finding,) = target.findings(seed, units=4)
    assert "taps % 16 == 1" in finding.trigger.needs
