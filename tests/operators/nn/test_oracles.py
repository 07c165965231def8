"""The oracle admits every correct way of computing, and still shows small faults."""

from functools import cache
from itertools import product
from random import Random

import numpy as np
import pytest

import kfuzz
from kfuzz.core.case import Case
from kfuzz.core.limits import Limits
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison
from kfuzz.operators.registry import KERNELS
from kfuzz.refs import Axis, Window
from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.window import taps
from kfuzz.space.extras import without_other_extras
from kfuzz.space.reading import facts_of, with_facts
from kfuzz.space.space import Space

CONV, AVERAGE, MAXIMUM = "nn.conv2d", "nn.avg_pool2d", "nn.max_pool2d"
SMALL = "taps <= 30 and footprint < 3000 and work < 20000"
SLOW_FORMATS = [pytest.param(name, marks=pytest.mark.slow) for name in ("float32", "float16")]
SHALLOW = {CONV: "group_channels < 5 and groups == 1", AVERAGE: "not ceil_mode"}


@cache
def cases(name, where, count=60, **settings):
    kernel, rng = KERNELS[name], Random(1)
    limits = kernel.configure(kernel.default_settings | settings)
    space = Space(kernel.signature, without_other_extras(kernel.signature, limits))
    space = space.narrowed(SMALL, where)
    points = (kernel.strategy.sample(space, rng, 50) for _ in range(count))
    return [kernel.signature.case(f, kernel.strategy.tensors(f, i)) for i, f in enumerate(points)]


class Function(Target):
    name = "function"

    def __init__(self, kernel, function, **settings):
        self.function, self.arithmetic = function, settings

    def limits(self, kernel):
        return Limits()

    @np.errstate(all="ignore")
    def run(self, case, trace=None):
        return {"y": np.ascontiguousarray(self.function(case).astype(case.inputs["x"].dtype))}


def failures(name, dtype, function, count=60, **settings):
    comparison = Comparison(KERNELS[name], Function(name, function, **settings))
    where = f"dtype == '{dtype}' and {SHALLOW.get(name, SHALLOW[AVERAGE])}"
    verdicts = [comparison.judge(case) for case in cases(name, where, count)]
    assert not any(verdict.refused for verdict in verdicts)
    return sum(verdict.failure is not None for verdict in verdicts)


def under_taps(case, x, fill=0):
    p, weight = case.params, case.inputs.get("weight")
    kernel = (p["kernel_h"], p["kernel_w"]) if weight is None else weight.shape[2:]
    rows = Axis(kernel[0], p["stride_h"], p["dilation_h"], p["pad_top"], p["pad_bottom"])
    columns = Axis(kernel[1], p["stride_w"], p["dilation_w"], p["pad_left"], p["pad_right"])
    return taps(x, Window(rows, columns), fill)


def terms(case, read=lambda values: values):
    """Each exact product over all outputs, and then the bias."""
    inputs = {name: read(array.astype(float)) for name, array in case.inputs.items()}
    view = under_taps(case, inputs["x"] - case.params.get("input_zero_point", 0))
    if "weight" not in inputs:
        return list(view.reshape(-1, *view.shape[2:]))
    weight = inputs["weight"]
    products = [
        view[r, q, :, c : c + 1] * weight[:, c, r, q, None, None]
        for c, r, q in product(*map(range, weight.shape[1:]))
    ]
    return products + ([inputs["bias"][:, None, None]] if "bias" in inputs else [])


def divisor(case):
    fill = case.params["count_include_pad"]
    return under_taps(case, np.ones(case.inputs["x"].shape), fill).sum(axis=(0, 1))


def rounder(dtype, flush=False):
    def rounded(values):
        near = np.asarray(values).astype(np.float32).astype(FORMATS[dtype].dtype).astype(float)
        return np.where(np.abs(near) < FORMATS[dtype].tiny, 0, near) if flush else near

    return rounded


def chain(values, rounded):
    total = 0.0
    for value in values:
        total = rounded(total + value)
    return total


def tree(values, rounded):
    if len(values) == 1:
        return rounded(values[0])
    half = len(values) // 2
    return rounded(tree(values[:half], rounded) + tree(values[half:], rounded))


ORDERS = {
    "forward": lambda values, rounded: chain(map(rounded, values), rounded),
    "fused, backward": lambda values, rounded: chain(values[::-1], rounded),
    "tree": tree,
}
WAYS = [
    ("bfloat16", "bfloat16", "any"),
    ("bfloat16", "float32", "float32"),
    pytest.param("float32", "float32", "any", marks=pytest.mark.slow),
    pytest.param("float16", "float16", "any", marks=pytest.mark.slow),
    pytest.param("float16", "float32", "float32", marks=pytest.mark.slow),
]


@pytest.mark.parametrize(("dtype", "accumulator", "setting"), WAYS)
def test_any_order_passes(dtype, accumulator, setting):
    for order, flush in zip(ORDERS.values(), (False, True, False), strict=True):

        def convolve(case, order=order, flush=flush):
            return order(terms(case, rounder(dtype, flush)), rounder(accumulator, flush))

        assert failures(CONV, dtype, convolve, accumulator=setting) == 0


@pytest.mark.parametrize(("dtype", "accumulator", "setting"), WAYS)
def test_any_division_passes(dtype, accumulator, setting):
    near = rounder(accumulator)
    for average in (
        lambda case: near(chain(terms(case), near) / divisor(case)),
        lambda case: near(tree(terms(case), near) * near(1 / divisor(case))),
        lambda case: tree([each * near(1 / divisor(case)) for each in terms(case)], near),
    ):
        assert failures(AVERAGE, dtype, average, accumulator=setting) == 0


def toward_zero(values, dtype):
    near = values.astype(FORMATS[dtype].dtype)
    codes = near.view(f"u{near.itemsize}")
    return (codes - (np.abs(near.astype(float)) > np.abs(values))).view(near.dtype)


@pytest.mark.parametrize("dtype", ["bfloat16", *SLOW_FORMATS])
def test_float_faults_show(dtype):
    def dropped(case):
        values = terms(case)
        return sum(values) - values[len(values) // 2] * (len(values) > 8)

    assert failures(CONV, dtype, dropped) >= 10
    # One case in twenty shows this, so it takes more of them.
    assert failures(CONV, dtype, lambda case: toward_zero(sum(terms(case)), dtype), 600) >= 20
    assert failures(AVERAGE, dtype, lambda case: sum(terms(case)) / len(terms(case))) >= 10
    assert failures(AVERAGE, dtype, lambda case: sum(terms(case)) / (divisor(case) + 1)) >= 40
    assert failures(MAXIMUM, dtype, lambda case: np.max(terms(case), axis=0)) >= 10  # pads with 0


@pytest.mark.parametrize("dtype", ["bfloat16", SLOW_FORMATS[1]])
def test_a_narrow_accumulator_shows_where_float32_is_declared(dtype):
    def narrow(case):
        return chain(terms(case), rounder(dtype))

    assert failures(CONV, dtype, narrow, accumulator="float32") >= 10


def rounding(positive, negative):
    """To the nearest whole number, with each sign's ties up (1) or down (-1)."""

    def whole(values):
        up, down = np.floor(values + 0.5), np.ceil(values - 0.5)
        return np.where(np.where(values > 0, positive, negative) > 0, up, down)

    return whole


def requantized(first, second=None):
    def convolve(case):
        p, total = case.params, sum(terms(case))
        multiplier, shift = (case.inputs[name][:, None, None] for name in ("multiplier", "shift"))
        later = 2.0 ** np.minimum(shift, 0) if second else 1
        y = first(total * (multiplier / 2**31) * 2.0**shift / later) * later
        y = (second or first)(y) + p["output_zero_point"]
        return y.clip(p["act_min"], p["act_max"])

    return convolve


UP, DOWN, AWAY, INWARD = rounding(1, 1), rounding(-1, -1), rounding(1, -1), rounding(-1, 1)


@pytest.mark.parametrize(
    ("ways", "passes"),
    [
        ((UP, AWAY), {"double", "any"}),
        ((UP,), {"single", "any"}),
        ((UP, UP), {"any"}),
        ((AWAY,), {"any"}),
        ((INWARD,), {"any"}),
        ((np.rint,), {"any"}),
        ((UP, DOWN), set()),
        ((np.trunc,), set()),
    ],
)
def test_each_int8_rounding_is_told_apart(ways, passes):
    for setting in ("double", "single", "any"):
        wrong = failures(CONV, "int8", requantized(*ways), rounding=setting)
        assert (wrong == 0) == (setting in passes), setting


@pytest.mark.parametrize("whole", [AWAY, UP, DOWN, np.rint, np.trunc])
def test_an_int8_average_rounds_away_from_zero(whole):
    def average(case):
        mean = whole(np.nan_to_num(sum(terms(case)) / divisor(case)))
        return mean.clip(case.params["act_min"], case.params["act_max"])

    assert (failures(AVERAGE, "int8", average) == 0) == (whole is AWAY)


@pytest.mark.parametrize(
    ("change", "extreme"),
    [
        ({"multiplier": 2**30 - 1}, True),
        ({"shift": -31}, True),
        ({"weight": -128}, True),
        ({"bias": 2**31 - 1}, True),
        ({"shift": 30}, True),
        ({"multiplier": -1}, False),
        ({"shift": 31}, False),
    ],
)
def test_unusual_values_count_only_where_they_are_asked_for(change, extreme):
    def crash(case):
        raise kfuzz.Fault("assertion failed")

    values = {"x": 2, "weight": 1, "bias": 0, "multiplier": 2**30, "shift": 0} | change
    inputs = {
        name: np.full((1,) * 4, value, np.int8) if name in ("x", "weight") else np.int32([value])
        for name, value in values.items()
    }
    signature = KERNELS[CONV].signature
    case = with_facts(signature, Case(signature.name, {}, inputs))
    for extremes in (False, True):
        verdict = Comparison(KERNELS[CONV], Function(CONV, crash, extremes=extremes)).judge(case)
        assert (verdict.failure is not None) == (extremes and extreme)


@pytest.mark.parametrize("name", [CONV, "nn.conv_transpose2d"])
@pytest.mark.parametrize("extremes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_int8_cases_are_ordinary_and_rarely_saturate(name, extremes):
    drawn = cases(name, "dtype == 'int8'", 300, extremes=extremes)
    comparison = Comparison(KERNELS[name], Function(name, lambda case: kfuzz.evaluate(case)["y"]))
    verdicts = [comparison.judge(case) for case in drawn]
    assert any(verdict.refused for verdict in verdicts) == extremes
    if not extremes:
        assert np.mean([np.isin(v.outcome["y"], (-128, 127)).mean() for v in verdicts]) < 0.15


@pytest.mark.parametrize("name", [CONV, "nn.conv_transpose2d", AVERAGE, MAXIMUM])
def test_tflite_padding_is_that_of_its_formula(name):
    padded = 0
    for case in cases(name, "True", padding="tflite"):
        facts = facts_of(KERNELS[name].signature, case)
        kinds = {"same", "valid"}
        for a, size, *pads in (("h", "height", "top", "bottom"), ("w", "width", "left", "right")):
            large, small = (facts[size], facts[f"out_{a}"])[:: -1 if "transpose" in name else 1]
            stride, span = facts[f"stride_{a}"], facts[f"span_{a}"]
            sizes = {"same": -(-large // stride), "valid": (large - span) // stride + 1}
            kinds &= {kind for kind in sizes if sizes[kind] == small}
            total = max((small - 1) * stride + span - large, 0)
            assert [facts[f"pad_{side}"] for side in pads] == [total // 2, total - total // 2]
        assert kinds == {kind for kind in ("same", "valid") if facts[f"{kind}_padding"]} != set()
        padded += "valid" not in kinds
    assert 20 < padded < 50


def test_in_ceil_mode_the_only_window_may_be_partial():
    """As in ONNX and PyTorch."""
    x = np.float32([[[[1, 2], [3, 4]]]])
    params = {"kernel_h": 3, "kernel_w": 3, "stride_h": 2, "stride_w": 2}
    for name, value in ((MAXIMUM, 4), (AVERAGE, 2.5)):
        y = kfuzz.evaluate(Case(name, params | {"ceil_mode": True}, {"x": x}))["y"]
        assert y.tolist() == [[[[value]]]]
        with pytest.raises(kfuzz.UsageError, match="window-fits-h"):
            kfuzz.evaluate(Case(name, params, {"x": x}))
    assert any(c.facts["span_h"] > c.facts["extent_h"] for c in cases(MAXIMUM, "ceil_mode", 200))
