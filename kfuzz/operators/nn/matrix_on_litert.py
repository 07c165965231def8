"""Matmul and fully connected on LiteRT, each as a model of one operator. It has no attention."""

from collections.abc import Mapping

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.operators.kernel import Binding
from kfuzz.operators.nn.facts import INT8, NO_HIGH_CLAMP, NO_LOW_CLAMP
from kfuzz.operators.nn.formats import INTEGER
from kfuzz.operators.nn.litert_scales import (
    DIVISOR,
    RELU6_DIVISOR,
    fused,
    scales,
    tensor_scales,
)
from kfuzz.operators.nn.on_litert import DTYPES, PRODUCT_EXTRAS, PRODUCT_RULES, RESOLVERS

_OPTIONS = ("resolver", "fed_weights")
_ONE_SCALE = "(per_tensor or filters == 1)"


def _scales(case: CaseWithFacts, near: float) -> tuple[list[float], list[float], list[float]]:
    """Those of the two factors, and of the output."""
    if "weight_scale" in case.inputs:
        x, weight, y = (case.inputs[f"{n}_scale"].tolist() for n in ("input", "weight", "output"))
        return x, weight, y
    if "multiplier" not in case.inputs:
        return [], [], []
    multiplier, shift = case.inputs["multiplier"], case.inputs["shift"]
    found = (tensor_scales if len(multiplier) == 1 else scales)(multiplier, shift, near)
    return [found.x], found.weight, [found.y]


def _run_lines(operator: str, facts: Facts, operands: Mapping[str, str]) -> list[str]:
    """Each operand is given as its array, scales and zero point."""
    fed = ", ".join(f'"{name}"' for name in list(operands)[: 2 if facts["fed_weights"] else 1])
    packed = ["    int4=True,"] if facts["weight_format"] == "int4" else []
    return [
        "y = run(",
        f'    "{operator}", options, OpResolverType.{RESOLVERS[facts["resolver"]]}, fed=[{fed}],',
        *packed,
        *(f"    {name}=({text})," for name, text in operands.items()),
        ")",
    ]


def _matmul_lines(case: CaseWithFacts) -> list[str]:
    facts, a, b = case.facts, case.inputs["a"], case.inputs["b"]
    of_a, of_b, of_y = _scales(case, DIVISOR / 16)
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
        *_run_lines("BATCH_MATMUL", facts, operands),
    ]


def _fully_connected_lines(case: CaseWithFacts) -> list[str]:
    facts = case.facts
    kind, near = fused(facts)
    of_x, of_weight, of_y = _scales(case, near if kind == "RELU6" else DIVISOR / 16)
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
        *_run_lines("FULLY_CONNECTED", facts, operands),
    ]


MATMUL = Binding(
    _matmul_lines,
    {
        "dtype": DTYPES,
        "one-scale": f"not {INT8} or out_dtype == 'int32' or per_tensor or n == 1",
        "no-clamp": f"{NO_LOW_CLAMP} and {NO_HIGH_CLAMP}",
        # The kernel for int32 outputs multiplies plain integers, and is given no zero points.
        "plain-raw-sums": "out_dtype != 'int32' or (a_zero_point == 0 and b_zero_point == 0)",
    },
    _OPTIONS,
    {"scale_divisor": str(DIVISOR)},
    ("int8", "int32", "per_tensor"),
)
FULLY_CONNECTED = Binding(
    _fully_connected_lines,
    {
        **PRODUCT_RULES,
        # The reference kernel uses the float scales themselves, and the others a multiplier.
        "scales": f"not {INTEGER} or (scale_kind == 'float') == (resolver == 'reference')",
        "float-scales-clamp": f"scale_kind != 'float' or {NO_HIGH_CLAMP}",
        "constant-int4": "weight_format != 'int4' or not fed_weights",
        "symmetric-channels": f"weight_zero_point == 0 or {_ONE_SCALE}",
    },
    _OPTIONS,
    {"scale_divisor": f"{RELU6_DIVISOR} if not {NO_HIGH_CLAMP} and {_ONE_SCALE} else {DIVISOR}"},
    (*PRODUCT_EXTRAS, "weight_zero_point", "float_scales"),
)
