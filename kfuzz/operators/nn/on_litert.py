"""The standard convolutions and pools on LiteRT, each as a model of one operator."""

from collections.abc import Collection
from functools import partial

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts, Tensors
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import NO_HIGH_CLAMP, NO_LOW_CLAMP, tflite_padding
from kfuzz.operators.nn.litert_scales import (
    DIVISOR,
    RELU6_DIVISOR,
    Scales,
    fused,
    scales,
    tensor_scales,
)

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
RELU_CLAMP = f"act_min == output_zero_point or ({NO_LOW_CLAMP} and {NO_HIGH_CLAMP})"
PRODUCT_EXTRAS = ("uint8", "int16", "int4", "int32_bias", "per_tensor", "activation")
PRODUCT_RULES = {
    "dtype": DTYPES,
    "relu-clamp": RELU_CLAMP,
    # Too few output scales put a ReLU6 at exactly the case's step, of so many.
    "int16-clamp": "dtype != 'int16' or act_max == 32767",
    "uint8-scale": "dtype != 'uint8' or per_tensor",
    "int4-beside-int8": "weight_format != 'int4' or dtype == 'int8'",
    # Its optimised int16 kernels keep sums of 32 bits, whatever the bias.
    "int16-reference": "dtype != 'int16' or resolver == 'reference'",
}


def convolution(knobs: Collection[str]) -> Binding:
    rules = tflite_padding(knobs) | PRODUCT_RULES
    if "output_pad_h" in knobs:
        rules |= {"one-group": "groups == 1", "no-int4": "weight_format == 'usual'"}
    else:
        rules["depthwise-bias"] = "bias_format == 'usual' or not (depthwise and groups > 1)"
    divisor = f"{RELU6_DIVISOR} if dtype == 'uint8' and act_max < 255 else {DIVISOR}"
    facts = {"scale_divisor": divisor}
    return Binding(_convolution_lines, rules, ("resolver",), facts, PRODUCT_EXTRAS)


def pool(operator: str, knobs: Collection[str]) -> Binding:
    rules, extras = tflite_padding(knobs) | {"dtype": DTYPES}, ["activation"]
    if operator == "AVERAGE_POOL_2D":
        extras += ["uint8", "int16"]
        rules["int16-clamp"] = "dtype != 'int16' or (act_min in (-32768, 0) and act_max == 32767)"
    return Binding(partial(_pool_lines, operator), rules, ("resolver",), extras=extras)


def _convolution_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    if "output_pad_h" in facts:
        return _lines("TRANSPOSE_CONV", facts, case.inputs)
    # Both operators take a single channel. Only the depthwise one can do without a bias.
    depthwise = facts["depthwise"] and (facts["groups"] > 1 or not facts["has_bias"])
    return _lines("DEPTHWISE_CONV_2D" if depthwise else "CONV_2D", facts, case.inputs)


def _pool_lines(operator: str, case: CaseWithFacts) -> list[str]:
    # A pool's zero point changes nothing, and so can place any clamp.
    facts, dtype = case.facts, case.facts["dtype"]
    if dtype in ("uint8", "int16") and operator == "MAX_POOL_2D":  # those cases have no clamp
        facts = facts | {"act_min": np.iinfo(dtype).min, "act_max": np.iinfo(dtype).max}
    zero = facts["act_min"] if dtype in ("int8", "uint8") else 0
    facts = facts | {"input_zero_point": zero, "output_zero_point": zero}
    return _lines(operator, facts, case.inputs)


def _lines(operator: str, facts: Facts, inputs: Tensors) -> list[str]:
    kind, near = fused(facts)
    found = None if facts["dtype"] == "float32" else Scales(near, [], near)
    if "multiplier" in inputs:
        is_unsigned = facts["dtype"] == "uint8"
        if is_unsigned and kind != "RELU6":
            near = DIVISOR / 16
        found = (tensor_scales if is_unsigned else scales)(
            inputs["multiplier"], inputs["shift"], near
        )
    options = (f"    {name}={value}," for name, value in _options(operator, facts, kind).items())
    operands = (f"    {name}=({text})," for name, text in _operands(operator, facts, found).items())
    resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
    packed = " int4=True," if facts.get("weight_format") == "int4" else ""
    return [
        *("options = table(", f'    "{OPTIONS[operator]}",', *options, ")"),
        *("y = run(", f'    "{operator}", options, {resolver},{packed}', *operands),
        ").transpose(0, 3, 1, 2)",
    ]


def _options(operator: str, facts: Facts, kind: str) -> dict[str, object]:
    options = {
        "padding": f"schema.Padding.{'VALID' if facts['valid_padding'] else 'SAME'}",
        "fusedActivationFunction": f"schema.ActivationFunctionType.{kind}",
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
        weight = {"weight": f"weight.transpose{order}, {of_weight}, {facts['weight_zero_point']}"}
        if operator == "TRANSPOSE_CONV":
            operands = {"shape": f"np.int32({shape}), [], 0", **weight, **operands}
        else:
            operands |= weight
        of_bias = [float(np.float32(of_x[0] * each)) for each in of_weight]
        if facts["has_bias"]:
            operands["bias"] = f"bias, {of_bias}, 0"
        elif operator == "CONV_2D" or facts["wide_sums"]:  # its type chooses the accumulator
            zeros = f"np.zeros({facts['filters']}, np.{facts['bias_dtype']})"
            operands["bias"] = f"{zeros}, {of_bias}, 0"
    return operands | {"y": f"np.empty({shape}, x.dtype), {of_y}, {facts['output_zero_point']}"}
