"""The operators whose ranks vary against ONNX's node tests. `pytest -m slow -s` prints counts."""

from collections import Counter
from functools import partial, reduce

import numpy as np
import pytest
from onnx_nodes import NotExpressible, node_tests

import kfuzz


def evaluate(kernel, params, **inputs):
    present = {name: np.array(array) for name, array in inputs.items() if array is not None}
    if kernel in ("add", "sub", "mul") and inputs["a"].dtype.kind != "f":
        raise NotExpressible("integers that wrap")
    return kfuzz.evaluate(kfuzz.Case(f"nn.{kernel}", params, present))["y"]


def require(condition, feature):
    if not condition:
        raise NotExpressible(feature)


def axis_of(test, default):
    return test.attributes.get("axis", default) % test.inputs[0].ndim


def binary(kernel, test):
    return reduce(lambda a, b: evaluate(kernel, {}, a=a, b=b), test.inputs)


def activation(function, test):
    params = {"function": function}
    if function == "leaky_relu":
        params["alpha"] = test.attributes.get("alpha", 0.01)
    if test.attributes.get("approximate") == b"tanh":
        params["function"] = "gelu_tanh"
    return evaluate("activation", params, x=test.inputs[0])


def reduction(kernel, test):
    x, axes = test.padded_inputs(2)
    axes = test.attributes.get("axes", [] if axes is None else axes.tolist())
    require(axes or not test.attributes.get("noop_with_empty_axes"), "no axes")
    axes = sorted(axis % x.ndim for axis in axes or range(x.ndim))
    params = {"axes": axes, "keep_dims": bool(test.attributes.get("keepdims", 1))}
    return evaluate(kernel, params, x=x)


def argmax(test):
    require(not test.attributes.get("select_last_index"), "the last maximum")
    params = {"axis": axis_of(test, 0), "keep_dims": bool(test.attributes.get("keepdims", 1))}
    return evaluate("argmax", params, x=test.inputs[0]).astype(np.int64)


def cumsum(test):
    """Most of these tests are in float64, on small whole numbers that float32 holds."""
    x, axis = test.inputs
    params = {mode: bool(test.attributes.get(mode)) for mode in ("exclusive", "reverse")}
    narrow = x.astype(np.float32) if x.dtype == np.float64 else x
    return evaluate("cumsum", params | {"axis": int(axis) % x.ndim}, x=narrow).astype(x.dtype)


def norm(kernel, test):
    """Over several last axes, which are one in memory."""
    x, weight, bias = test.padded_inputs(3)
    rows = x.reshape(*x.shape[: axis_of(test, -1)], -1)
    params = {"epsilon": test.attributes.get("epsilon", 1e-5)}
    bias = None if bias is None else bias.ravel()
    return evaluate(kernel, params, x=rows, weight=weight.ravel(), bias=bias).reshape(x.shape)


def transpose(test):
    (x,) = test.inputs
    return evaluate("transpose", {"perm": test.attributes.get("perm", [*range(x.ndim)][::-1])}, x=x)


def pad(test):
    require(test.attributes.get("mode", b"constant") == b"constant", "another mode of padding")
    x, pads, value, axes = test.padded_inputs(4)
    ends = np.zeros((2, x.ndim), int)
    ends[:, slice(None) if axes is None else axes] = pads.reshape(2, -1)
    params = {"pads_before": ends[0].tolist(), "pads_after": ends[1].tolist()}
    return evaluate("pad", params | {"value": float(value or 0)}, x=x)


def concat(test):
    return evaluate(
        "concat", {"axis": axis_of(test, 0)}, **dict(zip("abc", test.inputs, strict=False))
    )


def sliced(test):
    x, starts, ends, axes, steps = test.padded_inputs(5)
    taken = [range(length) for length in x.shape]
    for i, axis in enumerate(range(len(starts)) if axes is None else axes):
        taken[axis] = taken[axis][starts[i] : ends[i] : 1 if steps is None else steps[i]]
    require(all(each and each.step > 0 for each in taken), "an empty or backward slice")
    params = {
        "starts": [each.start for each in taken],
        "sizes": [len(each) for each in taken],
        "steps": [each.step for each in taken],
    }
    return evaluate("slice", params, x=x)


def gather(test):
    (x, indices), axis = test.inputs, axis_of(test, 0)
    return evaluate("gather", {"axis": axis}, x=x, indices=np.int32(indices % x.shape[axis]))


def resize(test):
    given = {k: v.decode() if isinstance(v, bytes) else v for k, v in test.attributes.items()}
    x, _, scales, _ = test.padded_inputs(4)
    mode = {"nearest": "nearest", "linear": "bilinear"}.get(given.get("mode", "nearest"))
    coordinates = given.get("coordinate_transformation_mode", "half_pixel")
    require(mode and not given.get("antialias"), "another filter")
    require(coordinates in ("half_pixel", "asymmetric", "align_corners"), "other coordinates")
    ties = "floor" if coordinates == "asymmetric" else "round_prefer_ceil"
    require(mode != "nearest" or given.get("nearest_mode") == ties, "another rounding of positions")
    out_h, out_w = test.expected.shape[2:]
    is_whole = scales is None or sorted(scales[-2:]) == sorted(
        [out_h / x.shape[2], out_w / x.shape[3]]
    )
    require(is_whole, "a scale that is not the ratio of the sizes")
    params = {"mode": mode, "coordinates": coordinates, "out_h": out_h, "out_w": out_w}
    return evaluate("resize2d", params, x=x)


def codes(kernel, test):
    x, scale, zero = test.padded_inputs(3)
    require(scale.size == 1 and scale.dtype == np.float32, "several scales, or narrow ones")
    params = {"scale": scale.item(), "zero_point": 0 if zero is None else int(zero.item())}
    if kernel == "quantize":
        params["to_dtype"] = test.expected.dtype.name
    is_symmetric = "int16" not in (x.dtype.name, test.expected.dtype.name)
    require(is_symmetric or not params["zero_point"], "a zero point for int16")
    return evaluate(kernel, params, x=x)


OPERATORS = {
    **{name: partial(binary, name.lower()) for name in ("Add", "Sub", "Mul")},
    "Min": partial(binary, "minimum"),
    "Max": partial(binary, "maximum"),
    **{n: partial(activation, n.lower()) for n in ("Relu", "Sigmoid", "Tanh", "Gelu", "Exp")},
    "LeakyRelu": partial(activation, "leaky_relu"),
    "HardSwish": partial(activation, "hard_swish"),
    "Swish": partial(activation, "silu"),
    **{f"Reduce{n}": partial(reduction, f"reduce_{n.lower()}") for n in ("Sum", "Mean", "Max")},
    "ArgMax": argmax,
    "CumSum": cumsum,
    "Softmax": lambda test: evaluate("softmax", {"axis": axis_of(test, -1)}, x=test.inputs[0]),
    "LayerNormalization": partial(norm, "layer_norm"),
    "RMSNormalization": partial(norm, "rms_norm"),
    "Transpose": transpose,
    "Pad": pad,
    "Concat": concat,
    "Slice": sliced,
    "Gather": gather,
    "Resize": resize,
    "QuantizeLinear": partial(codes, "quantize"),
    "DequantizeLinear": partial(codes, "dequantize"),
    "Cast": lambda test: evaluate("cast", {"to_dtype": test.expected.dtype.name}, x=test.inputs[0]),
}


@pytest.mark.slow
def test_the_references_agree_with_onnx():
    right, wrong, lacking = Counter(), [], Counter()
    for op_type, restated in OPERATORS.items():
        for test in node_tests(op_type):
            try:
                if test.agrees_with(restated(test)):
                    right[op_type] += 1
                else:
                    wrong.append(test.name)
            except (NotExpressible, kfuzz.UsageError) as feature:
                lacking[f"{op_type}: {str(feature)[:60]}"] += 1
    print(f"\n{right.total()} right, {len(wrong)} wrong, {lacking.total()} left: {lacking}")
    assert not wrong
    assert right.keys() == OPERATORS.keys()
