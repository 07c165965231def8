"""A user's tests, which use every public name of 0.1 with each of its arguments."""

import kernels
import ml_dtypes
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import kfuzz
from kfuzz import refs, strategies
from kfuzz.refs import Axis, Window

BF16 = ml_dtypes.bfloat16
SMALL = "footprint <= 400"
ROW = np.array([[[[1, -5, 3]]]], np.int8)
PAIRS = Window(w=Axis(kernel=2))
PADDED = Window(Axis(), Axis(2, 1, 1, 1, 0))
few = settings(
    max_examples=3, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)


def same(y, values, dtype):
    assert (y.dtype, y.ndim) == (dtype, 4)
    assert y.ravel().tolist() == values


def test_names():
    assert set(kfuzz.__all__) >= {
        *("Case", "Fault", "Refusal", "UsageError"),
        *("add_kernel", "add_target", "evaluate", "fuzz_test"),
    }
    assert set(refs.__all__) >= {
        *("Axis", "Window", "avg_pool2d", "conv2d", "conv_transpose2d", "max_pool2d"),
        *("max_pool", "pooling_avg_bf16", "pooling_avg_int8"),
    }
    assert set(strategies.__all__) >= {
        *("depthwise_cases", "depthwise_same_cases", "depthwise_same_pad_cases"),
        *("avg_pool_cases", "max_pool_cases", "nn_cases", "zynq_cases"),
    }


def test_evaluate():
    case = kfuzz.Case("cv18xx.max_pool", {"kernel_w": 2}, {"x": ROW})
    assert (case.kernel, case.params, list(case.inputs)) == (
        "cv18xx.max_pool",
        {"kernel_w": 2},
        ["x"],
    )
    same(kfuzz.evaluate(case)["y"], [1, 3], np.int8)
    same(kfuzz.evaluate(case, "cv181x")["y"], [1, 3], np.int8)
    same(kfuzz.evaluate(case=case, target="reference", fix=())["y"], [1, 3], np.int8)


def test_evaluate_with_a_defect_and_without():
    case = kfuzz.Case(kernel="cv18xx.max_pool", params={"ins_val": 2}, inputs={"x": ROW})
    same(kfuzz.evaluate(case, "cv183x")["y"], [2, 2, 3], np.int8)
    for fix in ("all", "max-pool-floor", ["max-pool-floor"]):
        same(kfuzz.evaluate(case, "cv183x", fix=fix)["y"], [1, -5, 3], np.int8)


def test_errors():
    with pytest.raises(kfuzz.UsageError):
        kfuzz.evaluate(kfuzz.Case("cv18xx.max_pool", {"kernel_w": 4}, {"x": ROW}))
    with pytest.raises(kfuzz.Refusal):
        kfuzz.evaluate(
            kfuzz.Case("cv18xx.max_pool", {"stride_w": 99}, {"x": ROW}), "cv183x", fix="all"
        )
    with pytest.raises(kfuzz.Fault) as raised:
        kfuzz.evaluate(kfuzz.Case("my.add", {"amount": 6}, {"x": np.zeros((1, 5), "i1")}), "model")
    for fault in (
        raised.value,
        kfuzz.Fault(
            reason="the bus timed out", kind="fault", site="bus", stack="dma_wait\ndma_copy"
        ),
    ):
        assert str(fault) == fault.reason == "the bus timed out"
        assert (fault.kind, fault.site, fault.stack) == ("fault", "bus", "dma_wait\ndma_copy")
    assert kfuzz.Fault("why").kind == "fault"
    assert str(kfuzz.Refusal("why")) == str(kfuzz.UsageError("why")) == "why"


def test_axis_and_window():
    axis = Axis(kernel=3, stride=2, dilation=4, pad_before=5, pad_after=6, ins=1, ins_last=7)
    assert axis == Axis(3, 2, 4, 5, 6, 1, 7)
    kernel, stride, dilation, before, after, ins, last = Axis()
    assert (kernel, stride, dilation, before, after, ins, last) == (1, 1, 1, 0, 0, 0, 0)
    assert (axis.span, axis.extent(size=4), axis.outputs(size=4)) == (9, 25, 9)
    assert list(range(25))[axis.places(size=4)] == [5, 7, 9, 11]
    assert axis._replace(stride=1).stride == 1
    h, w = Window(h=axis)
    assert (h, w) == (Window(axis, w).h, Window().w) == (axis, Axis())


def test_float64_references():
    weight = np.array([[[[2, 1]]]])
    same(refs.conv2d(ROW, weight, PAIRS), [-3, -7], np.float64)
    x, weights = np.concatenate([ROW, -ROW], axis=1), np.concatenate([weight, 2 * weight])
    same(refs.conv2d(x, weights, PAIRS, 2), [-3, -7, 6, 14], np.float64)
    same(refs.conv2d(x=x, weight=weights, window=PAIRS, groups=2), [-3, -7, 6, 14], np.float64)
    same(refs.conv_transpose2d(ROW, weight, PAIRS), [2, -9, 1, 3], np.float64)
    same(refs.conv_transpose2d(x=ROW, weight=weight, window=PADDED), [-9, 1, 3], np.float64)
    same(refs.avg_pool2d(ROW, PAIRS), [-2, -1], np.float64)
    same(refs.avg_pool2d(x=ROW, window=PADDED), [0.5, -2, -1], np.float64)
    same(refs.max_pool2d(ROW, PAIRS), [1, 3], np.float64)
    same(refs.max_pool2d(x=-ROW, window=PADDED), [-1, 5, 5], np.float64)


def test_device_references():
    same(refs.max_pool(-ROW, PADDED), [0, 5, 5], np.int8)
    same(refs.max_pool(x=ROW - 2, window=PADDED, fill=7, relu=True), [7, 0, 1], np.int8)
    same(refs.pooling_avg_int8(ROW, 40, PADDED), [40, -128, -80], np.int8)
    weight = np.array([[[[4, 100]]]], np.int8)
    options = {"bias": np.array([1], np.int16), "fill": 70, "relu": True}
    y = refs.pooling_avg_int8(
        x=ROW, weight=weight, window=PADDED, rshift=1, out_dtype=np.uint8, **options
    )
    same(y, [191, 0, 141], np.uint8)
    x = ROW.astype(BF16)
    same(refs.pooling_avg_bf16(x, 0.5, PADDED), [0.5, -2, -1], BF16)
    options = {"bias": np.array([1.5], np.float32), "fill": 3.0, "relu": True}
    same(refs.pooling_avg_bf16(x=x, weight=0.5, window=PADDED, **options), [3.5, 0, 0.5], BF16)


@pytest.mark.parametrize(
    ("cases", "kernel"),
    [
        (strategies.depthwise_cases, "cv18xx.depthwise"),
        (strategies.depthwise_same_cases, "cv18xx.depthwise_same"),
        (strategies.depthwise_same_pad_cases, "cv18xx.depthwise_same_pad"),
        (strategies.avg_pool_cases, "cv18xx.avg_pool"),
        (strategies.max_pool_cases, "cv18xx.max_pool"),
    ],
)
@few
@given(data=st.data())
def test_a_strategy_made_inside_a_test(cases, kernel, data):
    assert isinstance(cases(), st.SearchStrategy)
    case = data.draw(cases(chip="cv181x", where="stride_h == 2", dtype="int8", data="small"))
    assert isinstance(case, kfuzz.Case)
    assert (case.kernel, case.params["stride_h"], case.inputs["x"].dtype) == (kernel, 2, np.int8)
    assert np.array_equal(kfuzz.evaluate(case, "cv181x", fix="all")["y"], kfuzz.evaluate(case)["y"])


@few
@given(strategies.max_pool_cases(dtype="int8", where=SMALL))
def test_a_case_has_every_parameter(case):
    params = {name: value for name, value in case.params.items() if name != "ins_fp"}
    assert case.params["ins_fp"] == 0
    assert np.array_equal(kernels.int8_max_pool(**case.inputs, **params), kfuzz.evaluate(case)["y"])


@few
@given(strategies.nn_cases("nn.conv2d", where=SMALL, dtype="int8", has_bias=False), st.data())
def test_nn_cases(case, data):
    assert (case.kernel, set(case.inputs)) == ("nn.conv2d", {"x", "weight", "multiplier", "shift"})
    pool = data.draw(strategies.nn_cases(kernel="nn.max_pool2d", dtype="int16", channels=3))
    y = kfuzz.evaluate(pool)["y"]
    assert (y.dtype, y.shape[1]) == (np.int16, 3)


@few
@given(strategies.zynq_cases("zynq.split", driver="zynq-v1", where=SMALL, parts=3), st.data())
def test_zynq_cases(case, data):
    assert len(case.params["sections"]) == 3
    outputs = kfuzz.evaluate(case)
    assert [outputs[f"y{i}"].shape[1] for i in range(3)] == list(case.params["sections"])
    conv = data.draw(strategies.zynq_cases(kernel="zynq.conv", driver="zynq-kd", relu=True))
    assert (conv.kernel, conv.params["relu"]) == ("zynq.conv", True)


def test_an_added_kernel():
    inputs = {"x": np.array([[100, 104]], np.float32), "bias": np.array([1, 2], np.float32)}
    case = kfuzz.Case("my.scale", {"pairs": 1, "factor": 0.5}, inputs)
    assert kfuzz.evaluate(case)["y"].tolist() == [[51, 54]]
    assert kfuzz.evaluate(case, "nearly")["y"].tolist() == [[51.125, 54.125]]


kfuzz.add_target("standard", kernels.any_nn, kernels="nn.*", supports=SMALL, padding="tflite")

test_added_target = kfuzz.fuzz_test("nn.*", "standard", cases=3)
test_pattern = kfuzz.fuzz_test("nn.*", target=kernels.any_nn, where=SMALL, cases=3)
test_added_kernel = kfuzz.fuzz_test("my.scale", "nearly", cases=20)
test_lambda = kfuzz.fuzz_test("my.copy", lambda x: x.copy(), cases=5)
test_every_model = kfuzz.fuzz_test("zynq.ew_add", fix="all", where=SMALL, cases=5)
test_old_keywords = kfuzz.fuzz_test(
    kernel="cv18xx.max_pool",
    target="kernels.py:int8_max_pool",
    against="cv182x",
    where=["dtype == int8", SMALL],
    fix=["max-pool-floor"],
    limits="cv181x",
    cases=20,
)
test_negative = kfuzz.fuzz_test(
    "cv18xx.avg_pool", "cv180x", negative=True, only_defect="max-pool-floor", cases=20
)
