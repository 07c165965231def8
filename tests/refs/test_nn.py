"""The standard operators against loops over Python numbers."""

import math
from fractions import Fraction
from itertools import product
from random import Random

import numpy as np
import pytest
from hypothesis import HealthCheck, given, seed, settings

import kfuzz
from kfuzz.refs import nn_int8
from kfuzz.strategies import nn_cases

AXES = (("h", "pad_top", "pad_bottom"), ("w", "pad_left", "pad_right"))


def truncated(a, b):
    return int(Fraction(a, b))


def twice(total, multiplier, shift):
    product = total * 2 ** max(shift, 0) * multiplier
    upper = truncated(product + (2**30 if product >= 0 else 1 - 2**30), 2**31)
    return away(Fraction(upper, 2 ** max(-shift, 0)))


def once(total, multiplier, shift):
    return math.floor(Fraction(total * multiplier, 2 ** (31 - shift)) + Fraction(1, 2))


def away(value):
    return int(value + (Fraction(1, 2) if value > 0 else -Fraction(1, 2)))


@pytest.mark.parametrize(("way", "scalar"), [("double", twice), ("single", once)])
def test_requantisation(way, scalar):
    rng, rows = Random(1), []
    for _ in range(3000):
        shift = rng.randint(-31, 7) if rng.random() < 0.5 else rng.randint(-3, 1)
        total = rng.randint(-(2**30), 2**30) >> rng.randint(max(shift, 0), 30)
        rows.append((total, rng.choice((2**30, 2**31 - 1, rng.randrange(2**31))), shift))
    assert nn_int8.REQUANTIZE[way](*np.array(rows).T).tolist() == [scalar(*row) for row in rows]


def links(p, size, kernel, axis, transposed):
    """For each output, the input position under each tap. A pad is None."""
    a, before, after = axis
    stride, dilation, before, after = p[f"stride_{a}"], p[f"dilation_{a}"], p[before], p[after]
    span = (kernel - 1) * dilation + 1
    if transposed:
        count = (size - 1) * stride + span - before - after + p[f"output_pad_{a}"]
        return [
            [
                (t, i)
                for t, i in product(range(kernel), range(size))
                if i * stride + t * dilation - before == o
            ]
            for o in range(count)
        ]
    steps = Fraction(before + size + after - span, stride)
    count = 1 + (math.ceil(steps) if p.get("ceil_mode") else math.floor(steps))
    if p.get("ceil_mode") and (count - 1) * stride >= before + size:
        count -= 1
    places = [[o * stride + t * dilation - before for t in range(kernel)] for o in range(count)]
    return [
        [(t, i if 0 <= i < size else None) for t, i in enumerate(each) if i < size + after]
        for each in places
    ]


def convolved(case, n, f, window):
    p, inputs = case.params, case.inputs
    x, weight = inputs["x"], inputs["weight"]
    transposed, per_group = "output_pad_h" in p, x.shape[1] // p["groups"]
    group, within = divmod(f, weight.shape[1] if transposed else len(weight) // p["groups"])
    total = float(inputs["bias"][f]) if "bias" in inputs else 0.0
    for ((r, i), (q, j)), c in product(window, range(per_group)):
        if i is not None and j is not None:
            channel = group * per_group + c
            w = weight[channel, within, r, q] if transposed else weight[f, c, r, q]
            total += (float(x[n, channel, i, j]) - p["input_zero_point"]) * float(w)
    if x.dtype != np.int8:
        return total
    scaled = twice(int(total), int(inputs["multiplier"][f]), int(inputs["shift"][f]))
    return scaled + p["output_zero_point"]


def pooled(case, n, c, window):
    x = case.inputs["x"]
    values = [float(x[n, c, i, j]) for (_, i), (_, j) in window if None not in (i, j)]
    if case.kernel == "nn.max_pool2d":
        return max(values, default=np.iinfo(x.dtype).min if x.dtype.kind in "iu" else -np.inf)
    count = max(len(window if case.params["count_include_pad"] else values), 1)
    return away(Fraction(int(sum(values)), count)) if x.dtype == np.int8 else sum(values) / count


def scalar(case):
    p, x, weight = case.params, case.inputs["x"], case.inputs.get("weight")
    transposed = "output_pad_h" in p
    kernel = (p["kernel_h"], p["kernel_w"]) if weight is None else weight.shape[2:]
    rows, columns = (
        links(p, *each, transposed) for each in zip(x.shape[2:], kernel, AXES, strict=True)
    )
    filters = x.shape[1] if weight is None else len(weight)
    filters = weight.shape[1] * p["groups"] if transposed else filters
    y = np.empty((len(x), filters, len(rows), len(columns)))
    for n, f, i, j in np.ndindex(y.shape):
        window = list(product(rows[i], columns[j]))
        y[n, f, i, j] = (pooled if weight is None else convolved)(case, n, f, window)
    return y.clip(p["act_min"], p["act_max"]) if x.dtype == np.int8 else y


@pytest.mark.parametrize("dtype", ["float32", "int8"])
@pytest.mark.parametrize("name", ["conv2d", "conv_transpose2d", "avg_pool2d", "max_pool2d"])
def test_against_loops(name, dtype):
    finite = "" if dtype == "int8" else " and data not in (specials, extremes)"

    @seed(1)
    @settings(
        max_examples=20, database=None, deadline=None, suppress_health_check=list(HealthCheck)
    )
    @given(nn_cases(f"nn.{name}", dtype=dtype, where=f"work < 1500 and 3 < outputs < 300{finite}"))
    def check(case):
        y, expected = kfuzz.evaluate(case)["y"], scalar(case)
        assert y.dtype == dtype
        np.testing.assert_allclose(y, expected, rtol=2.0**-24, atol=1e-12)

    check()


@pytest.mark.parametrize(
    ("params", "expected"),
    [
        ({}, [1.5, 3.5]),
        ({"ceil_mode": True}, [1.5, 3.5, 5]),
        ({"ceil_mode": True, "count_include_pad": True}, [1.5, 3.5, 5]),
        ({"pad_right": 1, "count_include_pad": True}, [1.5, 3.5, 2.5]),
        # A fourth window would start in the end pad.
        ({"ceil_mode": True, "pad_left": 1, "pad_right": 1}, [1, 2.5, 4.5]),
    ],
)
def test_the_last_window(params, expected):
    x = np.arange(1, 6, dtype=np.float32).reshape(1, 1, 1, 5)
    case = kfuzz.Case("nn.avg_pool2d", {"kernel_w": 2, "stride_w": 2} | params, {"x": x})
    assert kfuzz.evaluate(case)["y"].ravel().tolist() == expected


@pytest.mark.parametrize(("multiplier", "shift", "y"), [(0, 0, 0), (2**29, 2, -128), (1, -31, 0)])
def test_extreme_values_have_a_result(multiplier, shift, y):
    inputs = {
        "x": np.ones((1, 1, 1, 1), np.int8),
        "weight": np.full((1, 1, 1, 1), -128, np.int8),
        "multiplier": np.int32([multiplier]),
        "shift": np.int32([shift]),
    }
    assert kfuzz.evaluate(kfuzz.Case("nn.conv2d", {}, inputs))["y"].item() == y
