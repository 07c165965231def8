"""The standard convolutions and pools on LiteRT, each as a model of one operator."""

from collections.abc import Collection
from functools import partial

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts, Tensors
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import tflite_padding
from kfuzz.operators.nn.litert_scales import DIVISOR, Scales, activation, scales

RESOLVERS = {
    "reference": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}
POOLS = ("AVERAGE_POOL_2D", "MAX_POOL_2D")
OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    **dict.fromkeys(POOLS, "Pool2DOptions"),
}
DTYPES = "dtype not in ('float16', 'bfloat16')"
UNCLAMPED = "act_min == -128 and act_max == 127"
RELU_CLAMP = f"act_min == output_zero_point or ({UNCLAMPED})"


def convolution(knobs: Collection[str]) -> Binding:
    rules = tflite_padding(knobs) | {"dtype": DTYPES, "relu-clamp": RELU_CLAMP}
    if "output_pad_h" in knobs:
        rules["one-group"] = "groups == 1"
    return Binding(_convolution_lines, rules, ("resolver",), {"scale_divisor": str(DIVISOR)})


def pool(operator: str, knobs: Collection[str]) -> Binding:
    rules = tflite_padding(knobs) | {"dtype": DTYPES}
    return Binding(partial(_pool_lines, operator), rules, ("resolver",))


def _convolution_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    if "output_pad_h" in facts:
        return _lines("TRANSPOSE_CONV", facts, case.inputs)
    # Both operators take a single channel. Only the depthwise one can do without a bias.
    depthwise = facts["depthwise"] and (facts["groups"] > 1 or not facts["has_bias"])
    return _lines("DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", facts, case.inputs)


def _pool_lines(operator: str, case: CaseWithFacts) -> list[str]:
    # A pool's zero point changes nothing, and so can place any clamp.
    zero = case.facts["act_min"] if case.facts["dtype"] == "int8" else 0
    facts = case.facts | {"input_zero_point": zero, "output_zero_point": zero}
    return _lines(operator, facts, case.inputs)


def _lines(operator: str, facts: Facts, inputs: Tensors) -> list[str]:
    kind, near = activation(facts["act_min"], facts["act_max"], facts["output_zero_point"])
    found = None if facts["dtype"] == "float32" else Scales(near, [], near)
    if "multiplier" in inputs:
        found = scales(inputs["multiplier"], inputs["shift"], near)
    options = (f"    {name}={value}," for name, value in _options(operator, facts, kind).items())
    operands = (f"    {name}=({text})," for name, text in _operands(operator, facts, found).items())
    resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
    return [
        *("options = table(", f'    "{OPTIONS[operator]}",', *options, ")"),
        *("y = run(", f'    "{operator}", options, {resolver},', *operands),
        ").transpose(0, 3, 1, 2)",
    ]


def _options(operator: str, facts: Facts, fused: str) -> dict[str, object]:
    options = {
        "padding": f"schema.Padding.{'VALID' if facts['valid_padding'] else 'SAME'}",
        "fusedActivationFunction": f"schema.ActivationFunctionType.{fused}",
        "strideH": facts["stride_h"],
        "strideW": facts["stride_w"],
    }
    if operator in POOLS:
        options |= {"filterHeight": facts["kernel_h"], "filterWidth": facts["kernel_w"]}
    elif operator != "TRANSPOSE_CONV":
        options |= {"dilationHFactor": facts["dilation_h"], "dilationWFactor": facts["dilation_w"]}
    if operator == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"] = facts["depth_multiplier"]
    return options


def _operands(operator: str, facts: Facts, found: Scales | None) -> dict[str, str]:
    """Each one's array, scales and zero point, in the operator's order."""
    of_x, of_weight, of_y = ([found.x], found.weight, [found.y]) if found else ([], [], [])
    shape = [facts[name] for name in ("batch", "out_h", "out_w", "filters")]
    operands = {"x": f"x.transpose(0, 2, 3, 1), {of_x}, {facts['input_zero_point']}"}
    if operator not in POOLS:
        order = (0, 2, 3, 1) if operator == "CONV_2D" else (1, 2, 3, 0)
        weight = {"weight": f"weight.transpose{order}, {of_weight}, 0"}
        if operator == "TRANSPOSE_CONV":
            operands = {"shape": f"np.int32({shape}), [], 0", **weight, **operands}
        else:
            operands |= weight
        of_bias = [float(np.float32(of_x[0] * each)) for each in of_weight]
        if facts["has_bias"]:
            operands["bias"] = f"bias, {of_bias}, 0"
        elif operator == "CONV_2D":
            zeros = f"np.zeros({facts['filters']}, np.{'int32' if found else 'float32'})"
            operands["bias"] = f"{zeros}, {of_bias}, 0"
    return operands | {"y": f"np.empty({shape}, x.dtype), {of_y}, {facts['output_zero_point']}"}
