"""The fully connected layer on each framework."""

import numpy as np

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch
from kfuzz.operators.nn.frameworks.litert_scales import DIVISOR, RELU6_DIVISOR, fused_activation
from kfuzz.operators.nn.matmul.product_bindings import (
    LITERT_OPTIONS,
    ONNX_RULES,
    TORCH_RAW_SUMS,
    litert_run_lines,
    litert_scales_of,
    onnx_integer_product,
    torch_product_lines,
)
from kfuzz.operators.nn.shared.dtypes import FLOATS, INT8, NO_HIGH_CLAMP
from kfuzz.operators.nn.shared.formats import BLOCKED, FP8, INTEGER
from kfuzz.toolkit import Facts

_ONE_SCALE = "(per_tensor or filters == 1)"
_SCALE_DIVISOR = f"{RELU6_DIVISOR} if not {NO_HIGH_CLAMP} and {_ONE_SCALE} else {DIVISOR}"


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    tensors = ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]
    if "block_scale" in case.inputs:
        return _onnx_blocked_lines(facts)
    if facts["dtype"].startswith("float"):
        return on_onnx.product_lines(facts, [on_onnx.node("Gemm", tensors, transB=1)], tensors)
    zero_points = ["input_zero_point", "weight_zero_point"]
    sums = "sums" if facts["has_bias"] else "y"
    nodes = [
        on_onnx.node("Transpose", ["weight"], ["weight_t"]),
        onnx_integer_product(facts, ["x", "weight_t"], zero_points, sums),
    ]
    if facts["has_bias"]:
        nodes.append(on_onnx.node("Add", [sums, "bias"]))
    return on_onnx.product_lines(facts, nodes, tensors, zero_points)


def _onnx_blocked_lines(facts: Facts) -> list[str]:
    """Return the lines for MatMulNBits. It takes whole blocks, and two codes to a byte.

    Each row starts in a new byte.
    """
    filters, channels, blocks, size = (
        facts[n] for n in ("filters", "channels", "blocks", "block_size")
    )
    inputs = ["x", "weight", "block_scale", "zeros", *(["", "bias"] if facts["has_bias"] else [])]
    attributes = {"K": channels, "N": filters, "bits": 4, "block_size": size}
    product = on_onnx.node("MatMulNBits", inputs, ["y"], domain='"com.microsoft"', **attributes)
    return [
        f"weight = np.pad(weight, ((0, 0), (0, {blocks * size - channels})))",
        f"weight = (weight[:, ::2] | weight[:, 1::2] << 4).reshape({filters}, {blocks}, -1)",
        f"zeros = np.pad(block_zero_point, ((0, 0), (0, {blocks % 2})))",
        "zeros = zeros[:, ::2] | zeros[:, 1::2] << 4",
        *on_onnx.model_lines(
            facts, [product], ["x"], list(filter(None, inputs[1:])), ["com.microsoft"]
        ),
    ]


def _torch_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    if facts["dtype"] == "uint8":
        return on_torch.quantized_lines("linear", facts)
    if facts["has_scales"]:
        return _torch_fp8_lines(facts)
    if facts["dtype"] == "int8":
        bias = " + torch.tensor(bias)" if facts["has_bias"] else ""
        return torch_product_lines(facts, ["x", "weight"], f"torch._int_mm(x, weight.T){bias}")
    names = ["x", "weight", "bias"] if facts["has_bias"] else ["x", "weight"]
    return torch_product_lines(facts, names, f"F.linear({', '.join(names)})")


def _torch_fp8_lines(facts: Facts) -> list[str]:
    lines = [
        f"torch.backends.mkldnn.enabled = {facts['mkldnn']}",
        *on_torch.to_tensors(["x"], facts["dtype"]),
    ]
    lines += on_torch.to_tensors(["weight"], facts["weight_dtype"])
    lines += on_torch.to_tensors(["input_scale", "weight_scale"], "float32")
    lines += (
        on_torch.to_tensors(["bias"], facts["bias_dtype"]) if facts["has_bias"] else ["bias = None"]
    )
    arguments = f"input_scale, weight_scale, bias, out_dtype=torch.{facts['y_dtype']}"
    return [
        *lines,
        f"y = torch._scaled_mm(x, weight.T, {arguments})",
        on_torch.to_numpy(facts["y_dtype"]),
    ]


def _litert_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    kind, wanted_scale = fused_activation(facts)
    of_x, of_weight, of_y = litert_scales_of(
        case, wanted_scale if kind == "RELU6" else DIVISOR / 16
    )
    operands = {
        "x": f"x, {of_x}, {facts['input_zero_point']}",
        "weight": f"weight, {of_weight}, {facts['weight_zero_point']}",
    }
    if facts["has_bias"]:
        operands["bias"] = f"bias, {[float(np.float32(of_x[0] * each)) for each in of_weight]}, 0"
    shape = [facts["batch"], facts["filters"]]
    operands["y"] = f"np.empty({shape}, x.dtype), {of_y}, {facts['output_zero_point']}"
    return [
        f"fused = schema.ActivationFunctionType.{kind}",
        'options = table("FullyConnectedOptions", fusedActivationFunction=fused)',
        *litert_run_lines("FULLY_CONNECTED", facts, operands),
    ]


def _jax_lines(case: CaseWithFacts) -> list[str]:
    """Return a call of `lax.dot_general`, which unlike `jnp.matmul` does not promote dtypes."""
    axes, y_dtype = (((1,), (1,)), ((), ())), case.facts["y_dtype"]
    lines = [f"y = lax.dot_general(x, weight, {axes}, preferred_element_type=jnp.{y_dtype})"]
    if case.facts["has_bias"]:
        lines.append("y += bias")
    return lines


BINDINGS = {
    "onnxruntime": Binding(
        _onnx_lines,
        on_onnx.supports(
            {
                **ONNX_RULES,
                "bias-opset": f"has_bias or opset >= 11 or {INTEGER} or {BLOCKED}",
                # Building a model copies its constants several times over.
                "constant-size": "not ort_optimize or filters * channels <= 16777216",
                "qlinear-has-no-bias": "scale_kind != 'float' or not has_bias",
                "uint4-blocks": f"not {BLOCKED} or weight_format == 'uint4'",
            }
        ),
        ("opset", "ort_optimize"),
        extras=(*on_onnx.QUANTIZED_EXTRAS, "weight_zero_point", "uint4", "float_blocks"),
    ),
    "torch": Binding(
        _torch_lines,
        {
            **TORCH_RAW_SUMS,
            **on_torch.QUANTIZED_RULES,
            "no-zero-points": f"not {INT8} or input_zero_point == 0",
            "no-raw-uint8": "dtype != 'uint8' or out_dtype == 'same'",
            "fp8-scales": f"dtype not in {FP8} or (has_scales and per_tensor)",
            "fp8-outputs": f"dtype in {FP8} or out_dtype in ('same', 'int32')",
        },
        options=("mkldnn", "quantized_engine"),
        extras=(
            *(*on_torch.QUANTIZED_EXTRAS, "int32"),
            *(*FP8, "fp8_weights", "fp8_scales", *(f"{name}_output" for name in FLOATS)),
        ),
    ),
    "litert": Binding(
        _litert_lines,
        {
            **on_litert.PRODUCT_RULES,
            # The reference kernel uses the float scales themselves, and the others a multiplier.
            "scales": f"not {INTEGER} or (scale_kind == 'float') == (resolver == 'reference')",
            "float-scales-clamp": f"scale_kind != 'float' or {NO_HIGH_CLAMP}",
            "constant-int4": "weight_format != 'int4' or not fed_weights",
            "symmetric-channels": f"weight_zero_point == 0 or {_ONE_SCALE}",
        },
        LITERT_OPTIONS,
        {"scale_divisor": _SCALE_DIVISOR},
        (*on_litert.PRODUCT_EXTRAS, "weight_zero_point", "float_scales"),
    ),
    "jax": Binding(
        _jax_lines,
        on_jax.WEIGHTED_RULES,
        extras=(*on_jax.PRODUCT_EXTRAS, "int4", "int8_weights", "fp8_weights"),
    ),
}
