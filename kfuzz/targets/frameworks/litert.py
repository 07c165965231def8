"""LiteRT, formerly TensorFlow Lite: its reference kernels, its optimised ones, and XNNPACK."""

import numpy as np

from kfuzz.core.case import Case, Facts
from kfuzz.core.limits import Limits
from kfuzz.specs import nn
from kfuzz.targets.frameworks.base import Framework, supported
from kfuzz.targets.frameworks.litert_model import PREAMBLE
from kfuzz.targets.frameworks.litert_scales import DIVISOR, Scales, activation, scales

RESOLVERS = {
    "reference": "BUILTIN_REF",
    "optimized": "BUILTIN_WITHOUT_DEFAULT_DELEGATES",
    "xnnpack": "BUILTIN",
}
POOLS = {nn.AVG_POOL2D.name: "AVERAGE_POOL_2D", nn.MAX_POOL2D.name: "MAX_POOL_2D"}
OPTIONS = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
    **dict.fromkeys(POOLS.values(), "Pool2DOptions"),
}


class LiteRT(Framework):
    name = "litert"
    distributions = "ai.edge.litert(.nightly)?"
    preamble = PREAMBLE
    # The other paths round once or twice by operator and by tile, or multiply in float32.
    arithmetic = nn.Arithmetic(any_rounding_when="resolver != 'reference'")

    def limits(self, kernel: str) -> Limits:
        rules, facts = {"dtype": "dtype not in ('float16', 'bfloat16')"}, {}
        if kernel not in POOLS:
            unclamped = "act_min == -128 and act_max == 127"
            rules["relu-clamp"] = f"act_min == output_zero_point or ({unclamped})"
            facts["scale_divisor"] = str(DIVISOR)
        if kernel == nn.CONV_TRANSPOSE2D.name:
            rules["one-group"] = "groups == 1"
        return nn.tflite_padding(kernel) + Limits(supported(rules), facts, options=("resolver",))

    def _supported_facts(self, case: Case) -> Facts:
        """With the activation, zero points and scales, of which some follow from the tensors."""
        facts = super()._supported_facts(case)
        if case.kernel in POOLS:  # whose zero point changes nothing, and so can place any clamp
            zero = facts["act_min"] if facts["dtype"] == "int8" else 0
            facts |= {"input_zero_point": zero, "output_zero_point": zero}
        kind, near = activation(facts["act_min"], facts["act_max"], facts["output_zero_point"])
        found = None if facts["dtype"] == "float32" else Scales(near, [], near)
        if "multiplier" in case.inputs:
            found = scales(case.inputs["multiplier"], case.inputs["shift"], near)
        return facts | {"activation": kind, "scales": found}

    def lines(self, kernel: str, facts: Facts) -> list[str]:
        operator = _operator(kernel, facts)
        options = (f"    {name}={value}," for name, value in _options(operator, facts).items())
        operands = (f"    {name}=({text})," for name, text in _operands(operator, facts).items())
        resolver = f"OpResolverType.{RESOLVERS[facts['resolver']]}"
        return [
            *("options = table(", f'    "{OPTIONS[operator]}",', *options, ")"),
            *("y = run(", f'    "{operator}", options, {resolver},', *operands),
            ").transpose(0, 3, 1, 2)",
        ]


def _operator(kernel: str, facts: Facts) -> str:
    if kernel != nn.CONV2D.name:
        return POOLS.get(kernel, "TRANSPOSE_CONV")
    # Both operators take a single channel. Only the depthwise one can do without a bias.
    depthwise = facts["depthwise"] and (facts["groups"] > 1 or not facts["has_bias"])
    return "DEPTHWISE_CONV_2D" if depthwise else "CONV_2D"


def _options(operator: str, facts: Facts) -> dict[str, object]:
    options = {
        "padding": f"schema.Padding.{'VALID' if facts['valid_padding'] else 'SAME'}",
        "fusedActivationFunction": f"schema.ActivationFunctionType.{facts['activation']}",
        "strideH": facts["stride_h"],
        "strideW": facts["stride_w"],
    }
    if operator in POOLS.values():
        options |= {"filterHeight": facts["kernel_h"], "filterWidth": facts["kernel_w"]}
    elif operator != "TRANSPOSE_CONV":
        options |= {"dilationHFactor": facts["dilation_h"], "dilationWFactor": facts["dilation_w"]}
    if operator == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"] = facts["depth_multiplier"]
    return options


def _operands(operator: str, facts: Facts) -> dict[str, str]:
    """Each one's array, scales and zero point, in the operator's order."""
    found: Scales | None = facts["scales"]
    of_x, of_weight, of_y = ([found.x], found.weight, [found.y]) if found else ([], [], [])
    shape = [facts[name] for name in ("batch", "out_h", "out_w", "filters")]
    operands = {"x": f"x.transpose(0, 2, 3, 1), {of_x}, {facts['input_zero_point']}"}
    if operator not in POOLS.values():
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
