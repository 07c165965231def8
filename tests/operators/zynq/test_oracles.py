"""The bounds admit every correct way of computing, and still show small faults."""

from collections import Counter
from itertools import islice

import numpy as np
import pytest
from helpers import vectors

import kfuzz
from kfuzz.core.case import Case
from kfuzz.core.casefile import parse_record
from kfuzz.core.results import Subject, Unit
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.engine.diagnose.known import known_issues
from kfuzz.engine.search.cases import search
from kfuzz.operators.registry import KERNELS
from kfuzz.project.worker import open_comparison, open_runner, runner_of
from kfuzz.space.reading import with_facts
from kfuzz.space.records import from_record


class Altered(Target):
    """A repaired driver, with its case or its outputs tampered with."""

    def __init__(self, comparison, before=None, after=None):
        self.inner, self.before, self.after = comparison.target, before, after
        self.name, self.arithmetic = "altered", self.inner.arithmetic

    def limits(self, kernel):
        return self.inner.limits(kernel)

    def run(self, case, trace=None):
        inputs = {name: array.copy() for name, array in case.inputs.items()}
        if self.before:
            self.before(inputs)
        outputs = self.inner.run(Case(case.kernel, case.params, inputs))
        if self.after:
            self.after(outputs)
        return outputs


def failures(kernel, driver, where, **alteration):
    """The kind of failure, or None, for each of 40 cases."""

    runner = runner_of(Subject(kernel, driver, defects=(), where=(where,)))
    comparison = Comparison(KERNELS[kernel], Altered(runner.comparison, **alteration))
    cases = islice(search(runner.search_space, "1", 0, Counter()), 40)
    verdicts = [comparison.judge(case) for case, _, _ in cases]
    return [v.failure and v.failure.kind for v in verdicts if v.refused is None]


@pytest.mark.parametrize(
    ("kernel", "driver", "size"),
    [
        ("zynq.fc", "zynq-kd", "2304 <= depth <= 4000 and filter_cap == 2048"),
        ("zynq.fc", "zynq-v1", "2304 <= depth <= 4000"),
        (
            "zynq.conv",
            "zynq-kd",
            "2100 < group_channels < 2400 and width == taps == 1 and pad_h + pad_w == 0",
        ),
    ],
)
def test_one_dropped_tap_among_thousands_shows(kernel, driver, size):
    def drop(inputs):
        inputs["weight"].reshape(len(inputs["weight"]), -1)[:, -1] = 0

    where = f"{size} and data == lossless and not relu and filters < 5"
    assert not any(failures(kernel, driver, where))
    kinds = failures(kernel, driver, where, before=drop)
    assert kinds.count("mismatch") > 0.9 * len(kinds) > 0


@pytest.mark.parametrize("kernel", ["zynq.conv", "zynq.deconv", "zynq.pool", "zynq.ew_add"])
def test_one_step_of_float16_shows_on_lossless_data(kernel):
    def nudge(outputs):
        outputs["y"].reshape(-1).view(np.uint16)[-1] ^= 1

    kinds = failures(kernel, "zynq-v1", "data == lossless and work < 999", after=nudge)
    assert kinds.count("mismatch") > 0.75 * len(kinds) > 0


@pytest.mark.parametrize("factors", [(0.999, 1 / 0.999), (1.001, 1 / 1.001), (1, 1.001)])
def test_a_wrong_scale_pair_shows(factors):
    def skew(outputs):
        outputs["y.scale"] = outputs["y.scale"] * np.float32(factors)

    assert set(failures("zynq.scale", "zynq-kd", "data == uniform", after=skew)) == {"scale-pair"}


@pytest.mark.parametrize("driver", ["zynq-v1", "zynq-v2"])
def test_swapped_coefficients_show(driver):
    def swap(inputs):
        inputs["x0"], inputs["x1"] = inputs["x1"], inputs["x0"]

    where = "work < 999 and data == uniform and not relu and const0 {} const1"
    assert not any(failures("zynq.ew_add", driver, where.format("=="), before=swap))
    assert all(failures("zynq.ew_add", driver, where.format("!="), before=swap))


def test_a_target_that_asks_for_no_coefficient_gets_none():
    def ew_add(x0, x1, **params):
        assert params.keys() == {"relu"}
        with np.errstate(over="ignore"):
            return np.maximum(x0 + x1, 0) if params["relu"] else x0 + x1

    subject = Subject("zynq.ew_add", "mine:ew_add", limits="zynq-v1")
    tally = open_runner(subject, ew_add).run(Unit(subject, 1, 0, cases=40)).tally
    assert (tally.cases, tally.failed) == (40, 0)


def test_a_plain_float32_kernel_raises_no_false_alarm():
    def fc(x, weight, bias=None, *, relu):
        y = np.zeros(len(weight), np.float32) if bias is None else bias.copy()
        y += np.cumsum(weight.reshape(len(weight), -1) * x.ravel(), axis=1)[:, -1]
        with np.errstate(over="ignore"):
            return (np.maximum(y, 0) if relu else y).astype(np.float16).reshape(1, -1, 1, 1)

    subject = Subject("zynq.fc", "mine:fc")
    runner = open_runner(subject, fc)
    for index in range(3):
        tally = runner.run(Unit(subject, 1, index)).tally
        assert (tally.cases, tally.failed) == (100, 0)


@pytest.mark.parametrize("name", ["zynq-kd", "zynq-v1-v2"])
def test_a_vector_fails_only_by_defects_that_it_is_tagged_with(name):
    failed = 0
    for line in vectors(name)[1]:
        case = from_record(KERNELS[line["kernel"]].signature, parse_record(line))
        if case.facts["work"] > 200_000:
            continue
        comparison = open_comparison(Subject(line["kernel"], line["target"]))
        verdict = comparison.judge(case)
        if verdict.failure:
            failed += 1
            known = {issue.name for issue in known_issues(comparison, case, None, verdict)}
            assert known & {*line.get("defects", ()), "deconv-scale-last-wins"}, line["params"]
    assert failed > 20


def test_a_python_target_may_sum_in_parts_as_kd_does():
    def conv(x, weight, **given):
        inputs = {name: given.pop(name) for name in list(given) if hasattr(given[name], "shape")}
        case = kfuzz.Case("zynq.conv", given, {"x": x, "weight": weight, **inputs})
        return kfuzz.evaluate(case, "zynq-kd", fix="all")

    where = "groups == width == 1 and 2047 < group_channels < 5000 and group_filters < 3"
    subject = Subject("zynq.conv", "mine:conv", where=(where, "kernel_h == kernel_w == 1"))
    tally = open_runner(subject, conv).run(Unit(subject, 1, 0, cases=25)).tally
    assert tally.failed == 0 < tally.cases


def test_a_python_target_may_quantise_per_tensor_where_kd_sums_in_parts():
    x, weight = np.zeros((1, 2048, 1, 1), np.float16), np.zeros((2, 2048, 1, 1), np.float32)
    x[0, 0], weight[0, 1], weight[1, 0] = 1, 1, 1 / 64
    kernel = KERNELS["zynq.conv"]
    case = with_facts(kernel.signature, Case(kernel.name, {}, {"x": x, "weight": weight}))
    y = kernel.expect_under(case, kernel.default_settings).outputs["y"]
    assert y.low[0, 1] <= np.float16(2 / 127) <= y.high[0, 1] < 2.1 / 127


def test_one_driver_is_not_blamed_for_anothers_fault(folder):
    sides = ("--target", "zynq-v2", "--against", "zynq-v1")
    where = ("--where", "groups == group_filters == 2")
    done = folder.kfuzz("run", "zynq.conv", *sides, *where, "--cases", 3, status=2)
    assert "zynq-v1: " in done.stderr
