"""The convolutions on each framework."""

from collections.abc import Collection
from functools import partial

import numpy as np

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.frameworks.litert_scales import (
    DIVISOR,
    RELU6_DIVISOR,
    Scales,
    fused_activation,
    scales,
    tensor_scales,
)
from kfuzz.operators.nn.shared.dtypes import FLOAT
from kfuzz.operators.nn.window.facts import Axes, each_axis, pad_pairs, per_axis, tflite_padding
from kfuzz.toolkit import Facts, Release, spatial_axes

# ONNX's specification can be read as allowing an output padding up to the dilation. ONNX Runtime
# rejects that from this release on.
FIRST_TO_CHECK_OUTPUT_PAD = (1, 28)
_ONNX_OPTIONS = ("opset", "ort_optimize")
_LITERT_TABLES = {
    "CONV_2D": "Conv2DOptions",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2DOptions",
    "TRANSPOSE_CONV": "TransposeConvOptions",
}
# XLA expands an integer depthwise filter to a dense one, which takes 64 GiB at 2**16 groups.
_JAX_RULES = {
    **on_jax.WEIGHTED_RULES,
    "integer-groups": "groups <= 2048 or group_channels > 1 or out_dtype != 'int32'",
}


def forward(axes: Axes, knobs: Collection[str]) -> dict[str, Binding]:
    onnx_rules = {
        "dtype": on_onnx.NO_BFLOAT16,
        "raw-sums": "out_dtype != 'int32' or not has_bias",
        **on_onnx.QUANTIZED_RULES,
    }
    frameworks = {
        "onnxruntime": Binding(
            partial(_onnx_lines, "Conv"),
            on_onnx.supports(onnx_rules),
            _ONNX_OPTIONS,
            extras=(*on_onnx.QUANTIZED_EXTRAS, "weight_zero_point"),
        ),
        "torch": Binding(
            partial(_torch_lines, f"conv{len(axes)}d"),
            {"dtype": "dtype != 'int8'", **on_torch.QUANTIZED_RULES},
            (*on_torch.memory_format_option(axes), "mkldnn", "quantized_engine"),
            extras=on_torch.QUANTIZED_EXTRAS,
        ),
        "jax": Binding(_jax_lines, _JAX_RULES, extras=on_jax.PRODUCT_EXTRAS),
    }
    if len(axes) == 2:
        bias = "bias_format == 'usual' or not (depthwise and groups > 1)"
        frameworks["litert"] = _litert_binding(knobs, {"depthwise-bias": bias})
    if len(axes) > 1:
        groups = "groups == 1 or depthwise" if len(axes) == 2 else "groups == 1"
        rules = {"groups": groups, **each_axis(axes, on_tosa.WHOLE_STRIDES)}
        frameworks["tosa"] = Binding(partial(on_tosa.with_bfloat16, _tosa_lines), rules, extras=())
    return frameworks


def transposed(knobs: Collection[str]) -> dict[str, Binding]:
    return {
        "onnxruntime": Binding(
            partial(_onnx_lines, "ConvTranspose"), _onnx_transposed_limits, _ONNX_OPTIONS, extras=()
        ),
        "torch": Binding(
            partial(_torch_lines, "conv_transpose2d"),
            {"dtype": FLOAT},
            ("memory_format", "mkldnn"),
            extras=(),
        ),
        "litert": _litert_binding(
            knobs, {"one-group": "groups == 1", "no-int4": "weight_format == 'usual'"}
        ),
        "jax": Binding(_jax_transposed_lines, _JAX_RULES, extras=on_jax.PRODUCT_EXTRAS),
    }


def _tensor_names(facts: Facts) -> list[str]:
    return ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]


def _onnx_lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts, tensors, zero_points = case.facts, _tensor_names(case.facts), []
    inputs = tensors
    if operator == "Conv" and facts["out_dtype"] == "int32":
        operator, zero_points = "ConvInteger", ["input_zero_point", "weight_zero_point"]
        inputs = tensors + zero_points
    elif operator == "Conv" and facts["scale_kind"] == "float":
        operator = "QLinearConv"
        zero_points = ["input_zero_point", "weight_zero_point", "output_zero_point"]
        inputs = on_onnx.quantized_inputs(tensors[:2], zero_points) + tensors[2:]
    convolution = on_onnx.node(operator, inputs, **on_onnx.window_attributes(facts))
    return on_onnx.product_lines(facts, [convolution], tensors, zero_points)


def _onnx_transposed_limits(release: Release | None) -> dict[str, str]:
    limits = {"dtype": on_onnx.FLOAT_ONLY, **on_onnx.known_opsets(release)}
    if release is None or release >= FIRST_TO_CHECK_OUTPUT_PAD:
        limits["output-pad"] = "output_pad_h < stride_h and output_pad_w < stride_w"
    return limits


def _torch_lines(function: str, case: CaseWithFacts) -> list[str]:
    """Return the lines for PyTorch, which takes one pad for both ends of an axis.

    The rest of the padding is added to the input, or cut from a transposed convolution's output.
    """
    facts, tensors = case.facts, _tensor_names(case.facts)
    lines = [f"torch.backends.mkldnn.enabled = {facts['mkldnn']}"]
    own = [min(pair) for pair in pad_pairs(facts)]
    rest = on_torch.split_pads(facts, own)
    if facts["dtype"] == "uint8":
        return [*lines, *_torch_quantized_lines(function, facts, own, rest)]
    lines += on_torch.to_tensors(tensors, facts["dtype"])
    is_transposed = function == "conv_transpose2d"
    if not is_transposed:
        lines += on_torch.pad_lines(rest, "0")
    lines += on_torch.window_call(function, facts, tensors, own)
    if is_transposed and any(map(any, rest)):
        rows, columns = (f"{before or ''}:{-after or ''}" for before, after in rest)
        lines.append(f"y = y[:, :, {rows}, {columns}]")
    return [*lines, on_torch.to_numpy(facts["dtype"])]


def _torch_quantized_lines(
    function: str, facts: Facts, own: list[int], rest: list[tuple[int, int]]
) -> list[str]:
    lines = []
    if any(map(any, rest)):
        pads = [(0, 0), (0, 0), *rest]
        lines.append(f"x = np.pad(x, {pads}, constant_values={facts['input_zero_point']})")
    window = [per_axis(facts, "stride"), own, per_axis(facts, "dilation"), facts["groups"]]
    return [*lines, *on_torch.quantized_lines(function, facts, window)]


def _litert_binding(knobs: Collection[str], rules: dict[str, str]) -> Binding:
    divisor = f"{RELU6_DIVISOR} if dtype == 'uint8' and act_max < 255 else {DIVISOR}"
    return Binding(
        _litert_lines,
        tflite_padding(knobs) | on_litert.PRODUCT_RULES | rules,
        ("resolver",),
        {"scale_divisor": divisor},
        on_litert.PRODUCT_EXTRAS,
    )


def _litert_operator(facts: Facts) -> str:
    if "output_pad_h" in facts:
        return "TRANSPOSE_CONV"
    # Both operators take a single channel. Only the depthwise one can do without a bias.
    is_depthwise = facts["depthwise"] and (facts["groups"] > 1 or not facts["has_bias"])
    return "DEPTHWISE_CONV_2D" if is_depthwise else "CONV_2D"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    facts, inputs, operator = case.facts, case.inputs, _litert_operator(case.facts)
    activation, output_scale = fused_activation(facts)
    found = None if facts["dtype"] == "float32" else Scales(output_scale, [], output_scale)
    if "multiplier" in inputs:
        is_unsigned = facts["dtype"] == "uint8"
        if is_unsigned and activation != "RELU6":
            output_scale = DIVISOR / 16
        find_scales = tensor_scales if is_unsigned else scales
        found = find_scales(inputs["multiplier"], inputs["shift"], output_scale)
    options = on_litert.window_options(facts, activation)
    if operator != "TRANSPOSE_CONV":
        options |= {"dilationHFactor": facts["dilation_h"], "dilationWFactor": facts["dilation_w"]}
    if operator == "DEPTHWISE_CONV_2D":
        options["depthMultiplier"] = facts["depth_multiplier"]
    operands = _litert_operands(operator, facts, found)
    return on_litert.window_lines(operator, _LITERT_TABLES[operator], facts, options, operands)


def _litert_operands(operator: str, facts: Facts, found: Scales | None) -> dict[str, str]:
    """Return each operand's array, scales and zero point, in the operator's order."""
    of_x, of_weight, of_y = ([found.x], found.weight, [found.y]) if found else ([], [], [])
    shape = on_litert.nhwc_output_shape(facts)
    order = (0, 2, 3, 1) if operator == "CONV_2D" else (1, 2, 3, 0)
    x = f"x.transpose(0, 2, 3, 1), {of_x}, {facts['input_zero_point']}"
    weight = f"weight.transpose{order}, {of_weight}, {facts['weight_zero_point']}"
    if operator == "TRANSPOSE_CONV":
        operands = {"shape": f"np.int32({shape}), [], 0", "weight": weight, "x": x}
    else:
        operands = {"x": x, "weight": weight}
    of_bias = [float(np.float32(of_x[0] * scale)) for scale in of_weight]
    if facts["has_bias"]:
        operands["bias"] = f"bias, {of_bias}, 0"
    elif operator == "CONV_2D" or facts["wide_sums"]:  # the bias's type chooses the accumulator
        zeros = f"np.zeros({facts['filters']}, np.{facts['bias_dtype']})"
        operands["bias"] = f"{zeros}, {of_bias}, 0"
    return operands | {"y": f"np.empty({shape}, x.dtype), {of_y}, {facts['output_zero_point']}"}


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    facts, is_int8 = case.facts, case.facts["dtype"] == "int8"
    sums, accumulator = ("int32", "INT32") if is_int8 else (facts["dtype"], "FP32")
    lines = ["x, weight = np.moveaxis(x, 1, -1), np.moveaxis(weight, 1, -1)"]
    operator = f"CONV{len(spatial_axes(facts))}D"
    if facts["groups"] > 1:
        operator = "DEPTHWISE_CONV2D"
        shape = (*per_axis(facts, "kernel"), facts["groups"], -1)
        lines.append(f"weight = np.moveaxis(weight, 0, -1).reshape{shape}")
    if not facts["has_bias"]:
        lines.append(f'bias = np.zeros({facts["filters"]}, "{sums}")')
    zeros = on_tosa.zero_point("x", facts["input_zero_point"]), on_tosa.zero_point("weight", 0)
    window = on_tosa.flat_pads(facts), per_axis(facts, "stride"), per_axis(facts, "dilation")
    y_shape = on_tosa.nhwc_output_shape(case)
    lines += [
        f"inputs = [x, weight, bias, {', '.join(zeros)}]",
        f"attributes = [*{window}, True, ts.DType.{accumulator}]",
        f'y = run("{operator}", inputs, {y_shape}, *attributes, dtype="{sums}")',
    ]
    if is_int8:
        zeros = "np.int32([0])", f"np.int8([{facts['output_zero_point']}])"
        lines += [
            f"inputs = [y, multiplier, np.int8(31 - shift), {', '.join(zeros)}]",
            "attributes = [True, ts.RoundingMode.SINGLE_ROUND, True, False, False]",
            'y = run("RESCALE", inputs, y.shape, *attributes, dtype="int8")',
            *on_tosa.clamp_lines(facts),
        ]
    return [*lines, "y = np.moveaxis(y, -1, 1)"]


def _jax_convolve(
    facts: Facts, strides: list[int], pads: list[tuple[int, int]], *more: str
) -> list[str]:
    arguments = [*more, *on_jax.output_type(facts)]
    if max(per_axis(facts, "dilation")) > 1:
        arguments.append(f"rhs_dilation={per_axis(facts, 'dilation')}")
    if facts["groups"] > 1:
        arguments.append(f"feature_group_count={facts['groups']}")
    window = f"x, weight, {strides}, {pads}"
    lines = [f"y = lax.conv_general_dilated({', '.join([window, *arguments])})"]
    if facts["has_bias"]:
        lines.append(f"y += bias.reshape{(-1, *[1] * len(strides))}")
    return lines


def _jax_lines(case: CaseWithFacts) -> list[str]:
    return _jax_convolve(case.facts, per_axis(case.facts, "stride"), pad_pairs(case.facts))


def _jax_transposed_lines(case: CaseWithFacts) -> list[str]:
    """Return the call that `lax.conv_transpose` would make, but with groups, which it lacks."""
    facts = case.facts
    by_axis = zip(
        per_axis(facts, "span"), pad_pairs(facts), per_axis(facts, "output_pad"), strict=True
    )
    pads = [(span - 1 - before, span - 1 - after + more) for span, (before, after), more in by_axis]
    kernel, channels = per_axis(facts, "kernel"), facts["group_channels"]
    by_group = (facts["groups"], channels, facts["group_filters"], *kernel)
    return [
        f"weight = jnp.flip(weight, (2, 3)).reshape{by_group}",
        f"weight = weight.swapaxes(1, 2).reshape{(facts['filters'], channels, *kernel)}",
        *_jax_convolve(facts, [1, 1], pads, f"lhs_dilation={per_axis(facts, 'stride')}"),
    ]
