"""Matrix multiplication on each framework."""

from functools import partial

import numpy as np

from kfuzz import Binding, CaseWithFacts
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_tosa
from kfuzz.operators.nn.frameworks.litert_scales import DIVISOR
from kfuzz.operators.nn.matmul.product_bindings import (
    LITERT_OPTIONS,
    ONNX_RULES,
    TORCH_RAW_SUMS,
    litert_run_lines,
    litert_scales_of,
    onnx_integer_product,
    torch_product_lines,
)
from kfuzz.operators.nn.shared.dtypes import INT8, NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.toolkit import output_shape

_SCALES_OF_ONE_MATRIX = "scale_kind != 'float' or per_tensor or b_batch_len == 0"


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    """Return the lines for a product after any `Transpose` nodes, to test their fusion."""
    facts, nodes, operands = case.facts, [], []
    for name in "ab":
        operands.append(f"{name}_t" if facts[f"transpose_{name}"] else name)
        if facts[f"transpose_{name}"]:
            *batch, rows, columns = range(case.inputs[name].ndim)
            nodes.append(
                on_onnx.node("Transpose", [name], operands[-1:], perm=[*batch, columns, rows])
            )
    if facts["dtype"].startswith("float"):
        return on_onnx.product_lines(facts, [*nodes, on_onnx.node("MatMul", operands)], "ab")
    zero_points = ["a_zero_point", "b_zero_point"]
    nodes.append(onnx_integer_product(facts, operands, zero_points))
    return on_onnx.product_lines(facts, nodes, "ab", zero_points)


def _torch_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    a, b = (f"{name}.mT" if facts[f"transpose_{name}"] else name for name in "ab")
    function = "_int_mm" if facts["dtype"] == "int8" else "matmul"
    return torch_product_lines(facts, ["a", "b"], f"torch.{function}({a}, {b})")


def _litert_lines(case: CaseWithFacts) -> list[str]:
    facts, a, b = case.facts, case.inputs["a"], case.inputs["b"]
    of_a, of_b, of_y = litert_scales_of(case, DIVISOR / 16)
    is_raw = facts["out_dtype"] == "int32"
    if is_raw:
        of_a = of_b = of_y = [1.0]
    shape = [*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), facts["m"], facts["n"]]
    output = f"np.empty({shape}, {'np.int32' if is_raw else 'a.dtype'})"
    operands = {
        "a": f"a, {of_a}, {facts['a_zero_point']}",
        "b": f"b, {of_b}, {facts['b_zero_point']}",
        "y": f"{output}, {of_y}, {facts['output_zero_point']}",
    }
    adjoints = f"adjX={facts['transpose_a']}, adjY={facts['transpose_b']}"
    return [
        f'options = table("BatchMatMulOptions", {adjoints})',
        *litert_run_lines("BATCH_MATMUL", facts, operands),
    ]


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    facts, shape = case.facts, output_shape(case)
    sums = "int32" if facts["dtype"] == "int8" else "float32"
    zeros = ", ".join(on_tosa.zero_point(name, facts[f"{name}_zero_point"]) for name in "ab")
    return [
        *(f"{name} = {name}.mT" for name in "ab" if facts[f"transpose_{name}"]),
        f"a, b = (np.broadcast_to(t, {shape[:-2]} + t.shape[-2:]) for t in (a, b))",
        "a, b = (t.reshape(-1, *t.shape[-2:]) for t in (a, b))",
        f'y = run("MATMUL", [a, b, {zeros}], [len(a), *{shape[-2:]}], dtype="{sums}")',
        f"y = y.reshape({shape})",
    ]


def _jax_lines(case: CaseWithFacts) -> list[str]:
    factors = [f"{name}.mT" if case.facts[f"transpose_{name}"] else name for name in "ab"]
    return [f"y = jnp.matmul({', '.join([*factors, *on_jax.output_type(case.facts)])})"]


BINDINGS = {
    "onnxruntime": Binding(
        _onnx_lines,
        on_onnx.supports(ONNX_RULES | {"column-scales": _SCALES_OF_ONE_MATRIX}),
        ("opset", "ort_optimize"),
        extras=("int8", *on_onnx.QUANTIZED_EXTRAS),
    ),
    "torch": Binding(
        _torch_lines,
        {
            **TORCH_RAW_SUMS,
            "no-zero-points": "a_zero_point == 0 and b_zero_point == 0",
            "int8-matrices": f"not {INT8} or (a_batch_len == 0 and b_batch_len == 0)",
        },
        options=("mkldnn",),
        extras=("int8", "int32"),
    ),
    "litert": Binding(
        _litert_lines,
        {
            "dtype": on_litert.NO_16_BIT_FLOATS,
            "one-scale": f"not {INT8} or out_dtype == 'int32' or per_tensor or n == 1",
            "no-clamp": f"{NO_LOW_CLAMP} and {NO_HIGH_CLAMP}",
            # The kernel for int32 outputs multiplies plain integers, and is given no zero points.
            "plain-raw-sums": "out_dtype != 'int32' or (a_zero_point == 0 and b_zero_point == 0)",
        },
        LITERT_OPTIONS,
        {"scale_divisor": str(DIVISOR)},
        ("int8", "int32", "per_tensor"),
    ),
    "tosa": Binding(
        partial(on_tosa.with_bfloat16, _tosa_lines),
        {"wide-sums": "y_dtype in ('float32', 'int32')"},
        extras=("int8", "int32", "float32_output"),
    ),
    "jax": Binding(
        _jax_lines,
        on_jax.product_rules(("a_zero_point", "b_zero_point")),
        extras=("int8", *on_jax.PRODUCT_EXTRAS),
    ),
}
