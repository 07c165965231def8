"""Convolution and pooling against ONNX's node tests. `pytest -m slow -s` prints the counts."""

from collections import Counter

import numpy as np
import pytest
from onnx_nodes import NotExpressible, node_tests

import kfuzz

AXES = (("d", "front", "back"), ("h", "top", "bottom"), ("w", "left", "right"))


def evaluate(kernel, params, **inputs):
    present = {name: np.array(array) for name, array in inputs.items() if array is not None}
    return kfuzz.evaluate(kfuzz.Case(kernel, params, present))["y"]


def window(attributes, sizes, kernel, total_pad):
    """`total_pad(size, stride, span, axis)` gives what automatic padding shares out."""
    rank, params = len(sizes), {}
    auto = attributes.get("auto_pad", b"NOTSET").decode()
    pads = attributes.get("pads", [0] * 2 * rank)
    for i, (a, before, after) in enumerate(AXES[-rank:]):
        stride, dilation = (attributes.get(n, [1] * rank)[i] for n in ("strides", "dilations"))
        ends = pads[i], pads[rank + i]
        if auto.startswith("SAME") or "output_shape" in attributes:
            total = total_pad(sizes[i], stride, (kernel[i] - 1) * dilation + 1, i)
            ends = (total // 2, total - total // 2)[:: 1 if auto == "SAME_UPPER" else -1]
        params |= {f"stride_{a}": stride, f"dilation_{a}": dilation}
        params |= {f"pad_{before}": ends[0], f"pad_{after}": ends[1]}
    return params


def same(size, stride, span, axis):
    return max((-(-size // stride) - 1) * stride + span - size, 0)


def conv(test, x=None, weight=None, params=None, **inputs):
    if x is None:
        x, weight, inputs["bias"] = test.padded_inputs(3)
    params = (params or {}) | window(test.attributes, x.shape[2:], weight.shape[2:], same)
    params["groups"] = test.attributes.get("group", 1)
    return evaluate(f"nn.conv{x.ndim - 2}d", params, x=x, weight=weight, **inputs)


def zero_points(**given):
    if any(each is not None and len(np.unique(each)) > 1 for each in given.values()):
        raise NotExpressible("a zero point for each filter")
    present = {name: each for name, each in given.items() if each is not None}
    return {f"{name}_zero_point": each.flat[0].item() for name, each in present.items()}


def conv_integer(test):
    x, weight, of_x, of_weight = test.padded_inputs(4)
    return conv(test, x, weight, zero_points(input=of_x, weight=of_weight) | {"out_dtype": "int32"})


def qlinear_conv(test):
    x, x_scale, x_zero, weight, weight_scale, weight_zero, y_scale, y_zero = test.inputs
    params = zero_points(input=x_zero, weight=weight_zero, output=y_zero)
    scales = {"input_scale": x_scale, "weight_scale": weight_scale, "output_scale": y_scale}
    return conv(test, x, weight, params, **{name: each.ravel() for name, each in scales.items()})


def conv_transpose(test):
    (x, weight, bias), attributes = test.padded_inputs(3), test.attributes
    if x.ndim == 5:
        raise NotExpressible("a transposed convolution in three dimensions")
    rank = x.ndim - 2
    more = list(attributes.get("output_padding", [0] * rank))

    def total_pad(size, stride, span, axis):
        wanted = attributes.get("output_shape", [size * stride] * rank)[axis]
        total = (size - 1) * stride + span + more[axis] - wanted
        more[axis] += max(-total, 0)
        return max(total, 0)

    params = window(attributes, x.shape[2:], weight.shape[2:], total_pad)
    params |= {f"output_pad_{a}": pad for a, pad in zip("hw"[-rank:], more, strict=True)}
    params["groups"] = attributes.get("group", 1)
    if rank == 1:  # as an image of one row
        x, weight = x[:, :, None], weight[:, :, None]
    y = evaluate("nn.conv_transpose2d", params, x=x, weight=weight, bias=bias)
    return y[:, :, 0] if rank == 1 else y


def pool(name):
    def restated(test):
        (x,), attributes = test.inputs, test.attributes
        kernel = attributes.get("kernel_shape", x.shape[2:])
        params = window(attributes, x.shape[2:], kernel, same)
        params |= {f"kernel_{a}": k for a, k in zip("dhw"[-len(kernel) :], kernel, strict=True)}
        flags = ("ceil_mode", "count_include_pad")
        params |= {flag: attributes[flag] for flag in flags if flag in attributes}
        if name == "avg":  # ONNX's tests count what ceil mode reaches beyond the pads, too
            params["count_overhang"] = True
        return evaluate(f"nn.{name}_pool{len(kernel)}d", params, x=x)

    return restated


OPERATORS = {
    "Conv": conv,
    "ConvInteger": conv_integer,
    "QLinearConv": qlinear_conv,
    "ConvTranspose": conv_transpose,
    "AveragePool": pool("avg"),
    "GlobalAveragePool": pool("avg"),
    "MaxPool": pool("max"),
    "GlobalMaxPool": pool("max"),
}


@pytest.mark.slow
def test_the_references_agree_with_onnx():
    right, wrong, lacking = [], [], Counter()
    for op_type, restated in OPERATORS.items():
        for test in node_tests(op_type):
            try:
                (right if test.agrees_with(restated(test)) else wrong).append(test.name)
            except (NotExpressible, kfuzz.UsageError) as feature:
                lacking[f"{test.name}: {feature}"] += 1
    print(f"\n{len(right)} right, {len(wrong)} wrong, not expressible: {list(lacking)}")
    assert not wrong
    assert lacking.total() <= len(right) // 15  # or a slip above could excuse them all
