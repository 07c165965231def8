from collections import defaultdict
from itertools import islice

import numpy as np
import pytest
from hypothesis import HealthCheck, find, given, seed, settings
from hypothesis.errors import InvalidArgument

import kfuzz
from kfuzz import strategies
from kfuzz.devices.cv18xx.limits import CHIP_KERNELS
from kfuzz.operators.registry import KERNELS
from kfuzz.project.catalogue import MODELS
from kfuzz.project.worker import runner_of
from kfuzz.space.reading import with_facts

QUICK = settings(deadline=None, database=None, suppress_health_check=list(HealthCheck))
LIMITS = {
    "cv183x": (15, 15, 16),
    "cv182x": (31, 14, 15),
    "cv181x": (31, 14, 15),
    "cv180x": (31, 14, 15),
}


def examples(strategy, count):
    cases = []

    @seed(1)
    @settings(QUICK, max_examples=count)
    @given(strategy)
    def collect(case):
        cases.append(case)

    collect()
    return cases


def is_one_legal_command(case, chip):
    # The repaired model works out limits and memory by itself. It refuses or tiles the rest.
    trace = {}
    MODELS[chip].keeping(()).run(with_facts(KERNELS[case.kernel].signature, case), trace)
    return sum(each["command"] not in ("load", "store") for each in trace["commands"]) == 1


@pytest.mark.parametrize(
    "name", ["depthwise", "depthwise_same", "depthwise_same_pad", "avg_pool", "max_pool"]
)
def test_every_case_is_legal_and_fits(name):
    for case in examples(getattr(strategies, f"{name}_cases")(), 40):
        assert is_one_legal_command(case, "cv183x")


@pytest.mark.parametrize("kernel", CHIP_KERNELS)
def test_a_case_that_nearly_fills_local_memory_still_fits(kernel):
    nearly_full = strategies.cv18xx_cases(kernel, chip="cv180x", where="lane_bytes > 32000")
    for case in examples(nearly_full, 6):
        assert is_one_legal_command(case, "cv180x")


def test_a_kernel_that_the_chip_lacks_has_no_cases():
    with pytest.raises(InvalidArgument, match="kernel of cv183x"):
        strategies.cv18xx_cases("cv18xx.min_pool", chip="cv183x")


@pytest.mark.slow
@pytest.mark.parametrize("chip", LIMITS)
def test_a_run_reaches_every_legal_value_and_no_other(chip, drawn):
    stride, ins, dilation = LIMITS[chip]
    seen = defaultdict(set)
    for facts in drawn("cv18xx.depthwise", chip, 8000):
        for name, value in facts.items():
            seen[name].add(value)
    for a, pads in (("h", ("pad_top", "pad_bottom")), ("w", ("pad_left", "pad_right"))):
        assert seen[f"stride_{a}"] == set(range(1, stride + 1))
        assert seen[f"dilation_{a}"] == set(range(1, dilation + 1))
        assert seen[f"ins_{a}"] == seen[f"ins_last_{a}"] == set(range(ins + 1))
        assert seen[pads[0]] == seen[pads[1]] == set(range(16))


@pytest.fixture
def drawn():
    from random import Random

    from kfuzz.core.results import Subject

    def draw(kernel, target, count):
        search_space, rng = runner_of(Subject(kernel, target)).search_space, Random(1)
        valid = search_space.valid
        points = islice(search_space.kernel.strategy.draws(valid.space, rng), count)
        return [search_space.moved_into(valid, point, rng, 20) for point in points]

    return draw


def test_passes_the_default_health_checks():
    @seed(1)
    @settings(max_examples=30, deadline=None, suppress_health_check=[HealthCheck.too_slow])
    @given(strategies.depthwise_cases())
    def check(case):
        assert case.inputs["x"].ndim == 4

    check()


def test_pins_and_conditions_hold():
    where = "kernel_h == kernel_w > 1 and stride_h <= 2"
    for case in examples(strategies.avg_pool_cases(where=where, dtype="uint8", channels=33), 30):
        assert case.params["kernel_h"] == case.params["kernel_w"] > 1
        assert case.params["stride_h"] <= 2
        assert (case.inputs["x"].dtype, case.inputs["x"].shape[1]) == (np.uint8, 33)


def test_hypothesis_shrinks_to_a_plain_case():
    quick = settings(QUICK, derandomize=True)
    case = find(strategies.max_pool_cases(), lambda c: c.params["pad_top"] > 0, settings=quick)
    assert case.inputs["x"].size <= 4
    assert case.params["pad_top"] <= 2
    assert case.params["stride_h"] == 1


def test_few_outputs_saturate():
    cases = examples(
        strategies.depthwise_cases(dtype="int8", data="uniform", out_dtype="int8"), 150
    )
    shares = [np.isin(kfuzz.evaluate(case)["y"], (-128, 127)).mean() for case in cases]
    assert np.mean(shares) < 0.15


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"chip": "cv183"}, "Did you mean 'cv183x'"),
        ({"stride_h": 16}, "stride_h <= 15"),
        ({"strid_h": 1}, "Did you mean 'stride_h'"),
    ],
)
def test_an_impossible_request_is_a_clear_error(options, message):
    with pytest.raises(InvalidArgument, match=message):
        strategies.depthwise_cases(**options)
