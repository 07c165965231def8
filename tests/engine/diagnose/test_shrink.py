"""Where shrinking ends, on faults whose least case is known."""

from itertools import islice
from random import Random

import numpy as np
import pytest

import kfuzz
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.shrink import SHRINK_STEPS, shrink
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import TrialLog
from kfuzz.operators.registry import KERNELS
from kfuzz.space.conditions import parse
from kfuzz.space.reading import facts_of


class Crashing(Target):
    name = "crashing"

    def __init__(self, kernel, where, data):
        self.kernel, self.where, self.data = KERNELS[kernel], parse(where), data

    def limits(self, kernel):
        return kfuzz.Limits()

    def run(self, case, trace=None):
        # From the tensors alone, so that facts which have gone stale would show.
        plain = kfuzz.Case(case.kernel, case.params, case.inputs)
        if self.where.holds(facts_of(self.kernel.signature, plain)) and self.data(case.inputs):
            raise kfuzz.Fault("planted")
        return kfuzz.evaluate(plain)


def shrunk(kernel, where, data=lambda inputs: True, count=6, steps=SHRINK_STEPS, rule="True"):
    """Pairs of a failing case and what it shrinks to."""
    comparison = Comparison(KERNELS[kernel], Crashing(kernel, where, data))
    space = comparison.space.narrowed("work <= 20000", "footprint <= 40000", rule)
    strategy, rng = comparison.kernel.strategy, Random(1)
    points = (strategy.sample(space.narrowed(where), rng, 20) for _ in range(300))
    cases = (space.signature.case(f, strategy.tensors(f, i)) for i, f in enumerate(points) if f)
    failing = list(islice((case for case in cases if comparison.judge(case).failure), count))
    assert len(failing) == count
    for case in failing:
        log = TrialLog(comparison)
        trial = log.run((case,), None)
        small = shrink(Study(log, space, trial.symptom), trial, steps).trial.case
        assert comparison.judge(small).failure
        assert space.admits(small.facts)
        yield case, small


def off_default(case):
    knobs = KERNELS[case.kernel].signature.knobs
    return {n: case.facts[n] for n in knobs if n != "data" and case.facts[n] != knobs[n].default}


@pytest.mark.parametrize(
    ("kernel", "where", "least"),
    [
        ("nn.max_pool2d", "stride_w > 2", {"stride_w": 3}),
        ("nn.max_pool2d", "channels % 8 == 3 and channels > 8", {"channels": 11}),
        ("nn.max_pool2d", "pad_top == stride_h > 1", {"pad_top": 2, "stride_h": 2}),
        ("nn.conv2d", "has_bias and groups > 1", {"has_bias": True, "groups": 2}),
        ("cv18xx.avg_pool", "ins_w > 1 and width > 1", {"ins_w": 2, "width": 2}),
        ("zynq.split", "parts > 2 and part1 > 3", {"parts": 3, "part1": 4}),
        ("nn.matmul", "transpose_b and k > 16", {"transpose_b": True, "k": 17}),
        ("nn.matmul", "b_is_broadcast", {"a_batch_len": 1, "a_batch_1": 2}),
    ],
)
def test_every_start_ends_at_the_least_case(kernel, where, least):
    for _, small in shrunk(kernel, where):
        assert off_default(small) == least
        assert not any(small.inputs[name].any() for name in ("x", "a") if name in small.inputs)


def test_a_length_falls_to_the_least_multiple_that_a_rule_allows():
    for _, small in shrunk("nn.max_pool2d", "channels > 40", rule="channels % 21 == 0"):
        assert off_default(small) == {"channels": 42}


def test_the_one_value_that_matters_is_kept_and_made_plain():
    def has_large(inputs):
        return inputs["x"].max() > 100

    for _, small in shrunk("nn.max_pool2d", "dtype == 'int8'", has_large):
        assert small.inputs["x"].ravel().tolist() == [101]


def test_data_follows_its_axes_through_a_transposition():
    def has_negative(inputs):
        return bool(np.any(inputs["a"] < 0))

    for _, small in shrunk("nn.matmul", "transpose_a and a_batch_len > 0", has_negative):
        assert small.inputs["a"].tolist() == [[[-1]]]


@pytest.mark.parametrize("steps", [0, 3, 20])
def test_a_shrink_that_is_cut_short_still_fails_and_is_no_larger(steps):
    signature = KERNELS["nn.matmul"].signature
    for case, small in shrunk("nn.matmul", "m > 1", steps=steps):
        assert signature.elements(small.facts) <= signature.elements(case.facts)


def test_a_signalling_nan_among_the_values_is_shrunk_like_any_other(planted):
    target = planted("nn.transpose", "True")
    case = target.case(dtype="float16")
    case.inputs["x"].view("u2")[...] = 0x7C01
    trial = target.log.run((case,), None)
    small = shrink(Study(target.log, target.space, trial.symptom), trial)
    assert small.finished and not small.trial.case.inputs["x"].any()
