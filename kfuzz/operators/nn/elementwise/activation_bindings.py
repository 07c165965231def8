"""The activation functions on each framework."""

from kfuzz import CaseWithFacts
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.shared.variable_rank import QUANTIZED_TYPES

_ONNX_OPERATORS = {
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "tanh": "Tanh",
    "gelu": "Gelu",
    "hard_swish": "HardSwish",
    "exp": "Exp",
}

_TORCH_CALLS = {
    "relu": "F.relu(x)",
    "relu6": "F.relu6(x)",
    "leaky_relu": "F.leaky_relu(x, {alpha})",
    "gelu": "F.gelu(x)",
    "gelu_tanh": 'F.gelu(x, approximate="tanh")',
    "silu": "F.silu(x)",
    "hard_swish": "F.hardswish(x)",
    **{name: f"torch.{name}(x)" for name in ("sigmoid", "tanh", "exp", "rsqrt")},
}

_JAX_CALLS = {
    **{name: f"jax.nn.{name}(x)" for name in ("relu", "relu6", "sigmoid", "silu", "hard_swish")},
    **{name: f"lax.{name}(x)" for name in ("tanh", "exp", "rsqrt")},
    "leaky_relu": "jax.nn.leaky_relu(x, {alpha})",
    "gelu": "jax.nn.gelu(x, approximate=False)",
    "gelu_tanh": "jax.nn.gelu(x, approximate=True)",
}
_LITERT_OPERATORS = {
    "sigmoid": "LOGISTIC",
    "gelu_tanh": "GELU",
}  # the others are named in upper case
_LITERT_RULES = [
    "function != 'hard_swish' or dtype != 'int8' or input_scale < 128 * output_scale",
    on_litert.NO_16_BIT_FLOATS,
    "function != 'silu'",
    "function != 'hard_swish' or dtype != 'int16'",
    "function != 'sigmoid' or dtype != 'int8' or "
    "(output_scale == 0.00390625 and output_zero_point == -128)",
    "function not in ('sigmoid', 'tanh') or dtype != 'int16' or output_scale == 0.000030517578125",
]
_MICRO_RULES = [
    "function not in ('gelu', 'gelu_tanh')",
    "function != 'tanh' or dtype != 'int8' or "
    "(output_scale == 0.0078125 and output_zero_point == 0)",
    "function != 'exp' or dtype == 'float32'",
]


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    function, dtype = case.params["function"], case.facts["dtype"]
    if function == "relu6":
        ends = {"low": f"0, np.{dtype}", "high": f"6, np.{dtype}"}
        return on_onnx.graph_lines(
            case, [on_onnx.node("Clip", ["x", *ends])], on_onnx.OPSET, **ends
        )
    graphs = {
        "leaky_relu": [on_onnx.node("LeakyRelu", "x", alpha=case.params["alpha"])],
        "gelu_tanh": [on_onnx.node("Gelu", "x", approximate='"tanh"')],
        "silu": [on_onnx.node("Sigmoid", "x", ["gate"]), on_onnx.node("Mul", ["x", "gate"])],
        "rsqrt": [on_onnx.node("Sqrt", "x", ["root"]), on_onnx.node("Reciprocal", ["root"])],
    }
    return on_onnx.graph_lines(
        case, graphs.get(function) or [on_onnx.node(_ONNX_OPERATORS[function], "x")]
    )


def _litert_lines(case: CaseWithFacts) -> list[str]:
    function = case.params["function"]
    options = {
        "leaky_relu": f'"LeakyReluOptions", alpha={case.params["alpha"]}',
        "gelu": '"GeluOptions"',
        "gelu_tanh": '"GeluOptions", approximate=True',
    }
    return on_litert.operator_lines(
        case, _LITERT_OPERATORS.get(function, function.upper()), options.get(function)
    )


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    function = case.params["function"]
    if function not in ("relu", "relu6"):
        return [f'y = run("{function.upper()}", [x], x.shape)']
    ends_as_bytes = "ends.view(np.uint8).reshape(2, -1).tolist()"
    return [
        f"ends = np.array([0, {'6' if function == 'relu6' else 'np.inf'}], x.dtype)",
        f'y = run("CLAMP", [x], x.shape, *{ends_as_bytes}, {on_tosa.NAN})',
    ]


BINDINGS = {
    "onnxruntime": on_onnx.binding(_onnx_lines, extras=["leaky_relu"]),
    "torch": on_torch.binding(
        lambda case: _TORCH_CALLS[case.params["function"]], extras=["leaky_relu"]
    ),
    **on_litert.bindings(
        _litert_lines,
        *_LITERT_RULES,
        extras=[*QUANTIZED_TYPES, "leaky_relu"],
        micro_rules=_MICRO_RULES,
    ),
    "tosa": on_tosa.binding(
        _tosa_lines, "function in ('relu', 'relu6', 'sigmoid', 'tanh', 'exp', 'rsqrt')"
    ),
    "jax": on_jax.binding(lambda case: _JAX_CALLS[case.params["function"]], extras=["leaky_relu"]),
}
