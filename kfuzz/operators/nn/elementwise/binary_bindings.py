"""The element-wise operators of two tensors on each framework."""

from functools import partial

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.shared.dtypes import NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.shared.variable_rank import INTEGER_TYPES, QUANTIZED_TYPES
from kfuzz.toolkit import output_shape

_LITERT_CLAMP = (
    f"({NO_LOW_CLAMP} or dtype == 'int8' and act_min == output_zero_point) and {NO_HIGH_CLAMP}"
)
# To add, LiteRT first brings both inputs to a common scale, which must be finer than the output's.
_LITERT_COMMON_SCALE = "max(a_scale, b_scale) <= 64 * output_scale"
_JAX_NAMES = {"add": "add", "sub": "subtract", "mul": "multiply"}


def arithmetic(name: str) -> dict[str, Binding]:
    """Return the bindings of "add", "sub" or "mul"."""
    onnx_lines = partial(_onnx_lines, name.title())
    if name == "sub":  # ONNX Runtime has no QLinearSub
        onnx = on_onnx.binding(onnx_lines)
    else:
        onnx = on_onnx.binding(onnx_lines, f"{NO_LOW_CLAMP} and {NO_HIGH_CLAMP}", extras=["int8"])
    return {
        "onnxruntime": onnx,
        "torch": on_torch.binding(f"torch.{name}(a, b)"),
        **on_litert.bindings(
            partial(_litert_arithmetic_lines, name.upper()),
            on_litert.NO_16_BIT_FLOATS,
            _LITERT_CLAMP,
            *([] if name == "mul" else [_LITERT_COMMON_SCALE]),
            extras=[*QUANTIZED_TYPES, "activation"],
        ),
        "tosa": on_tosa.binding(partial(_tosa_lines, name.upper())),
        "jax": on_jax.binding(f"jnp.{_JAX_NAMES[name]}(a, b)"),
    }


def choice(name: str) -> dict[str, Binding]:
    """Return the bindings of "minimum" or "maximum"."""
    return {
        "onnxruntime": on_onnx.binding(partial(_onnx_lines, name[:3].title()), extras=["int32"]),
        "torch": on_torch.binding(f"torch.{name}(a, b)", extras=INTEGER_TYPES),
        **on_litert.bindings(
            partial(_litert_choice_lines, name.upper()),
            on_litert.NO_16_BIT_FLOATS,
            extras=INTEGER_TYPES,
        ),
        "tosa": on_tosa.binding(partial(_tosa_lines, name.upper()), extras=["int32"]),
        "jax": on_jax.binding(f"jnp.{name}(a, b)", extras=INTEGER_TYPES),
    }


def _onnx_lines(operator: str, case: CaseWithFacts) -> list[str]:
    p = case.params
    if operator in ("Min", "Max") or case.facts["dtype"] != "int8":
        return on_onnx.graph_lines(case, [on_onnx.node(operator, "ab")])
    constants = {}
    for name in ("a", "b", "output"):
        constants[f"{name}_scale"] = f"{p[f'{name}_scale']}, np.float32"
        constants[f"{name}_zero_point"] = f"{p[f'{name}_zero_point']}, np.int8"
    names = [*constants]
    inputs = ["a", *names[:2], "b", *names[2:]]
    nodes = [on_onnx.node(f"QLinear{operator}", inputs, domain='"com.microsoft"')]
    return on_onnx.graph_lines(case, nodes, on_onnx.OPSET, **constants)


def _litert_arithmetic_lines(operator: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    is_relu = facts["dtype"] == "int8" and facts["act_min"] > -128
    kind = "RELU" if is_relu else facts["activation"].upper()
    options = f'"{operator.title()}Options", '
    options += f"fusedActivationFunction=schema.ActivationFunctionType.{kind}"
    return on_litert.operator_lines(
        case, operator, options if operator == "MUL" else f"{options}, potScaleInt16=False"
    )


def _litert_choice_lines(operator: str, case: CaseWithFacts) -> list[str]:
    return on_litert.operator_lines(case, operator, '"MaximumMinimumOptions"')


def _tosa_lines(operator: str, case: CaseWithFacts) -> list[str]:
    rank = case.facts["rank"]
    more = {
        "MUL": ", np.int8([0])], {}",
        "MINIMUM": f"], {{}}, {on_tosa.NAN}",
        "MAXIMUM": f"], {{}}, {on_tosa.NAN}",
    }
    rest = more.get(operator, "], {}").format(output_shape(case))
    return [
        f"a, b = (t.reshape((1,) * ({rank} - t.ndim) + t.shape) for t in (a, b))",
        f'y = run("{operator}", [a, b{rest})',
    ]
