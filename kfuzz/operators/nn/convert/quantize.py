"""Converts between float32 and integer codes, with a scale and a zero point."""

import math
from functools import partial

import numpy as np

from kfuzz import Binding, CaseWithFacts, Expectation, Expected, Refusal, Values, add_kernel
from kfuzz.bounds import FORMATS, allow_any_where, floats_between
from kfuzz.operators.nn.convert.coverage import CODES, CONVERSION_GROUPS
from kfuzz.operators.nn.frameworks import on_litert, on_onnx, on_torch
from kfuzz.operators.nn.shared.dtypes import FLOATS
from kfuzz.operators.nn.shared.fills import fill_conversion, fill_x
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    ONE_INPUT,
    SCALES,
    SHAPE,
    SHAPE_FACTS,
    variable_rank_bins,
)
from kfuzz.refs import TIES, dequantize, quantize
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    DTYPES,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    add_parts,
    unenforced,
    view_knobs,
)

_FLOAT32 = FORMATS["float32"]
DIVISION_ROUNDINGS = 3  # a reciprocal, a product, and the sum with the zero point
FAR_OUTSIDE = 2**20  # steps, past which every code saturates
_ZERO_POINTS = {
    "zero point": ["zero_point == 0", "zero_point < 0", "0 < zero_point < 128", "zero_point > 127"]
}
_TORCH_TYPES = {"int8": "torch.qint8", "uint8": "torch.quint8"}


def _code_knobs(dtype: str) -> dict[str, Values]:
    return {
        "scale": Values(SCALES),
        "zero_point": Values(range(-128, 256), when=f"{dtype} != 'int16'"),
    }


def _zero_point_rules(dtype: str) -> dict[str, str]:
    return {
        "signed-zero-point": f"{dtype} == 'uint8' or zero_point <= 127",
        "unsigned-zero-point": f"{dtype} != 'uint8' or zero_point >= 0",
    }


@np.errstate(all="ignore")
def _expect_codes(case: CaseWithFacts, settings: Settings) -> Expectation:
    dtype, ties = DTYPES[case.params["to_dtype"]], settings["ties"]
    scale, zero_point = case.params["scale"], case.params["zero_point"]
    if not scale:
        raise Refusal("a scale of 0 has no meaning")
    x = case.inputs["x"].astype(np.float64)
    is_defined = ~np.isnan(x)  # no code stands for NaN
    x = np.where(is_defined, x, 0).clip(-FAR_OUTSIDE * abs(scale), FAR_OUTSIDE * abs(scale))
    value = quantize(x, scale, zero_point, dtype.name, ties if ties in TIES else "half-even")
    exact = x / scale
    error = (np.abs(exact) * DIVISION_ROUNDINGS + 256) * _FLOAT32.unit_roundoff
    ends = np.ceil(exact - error - 0.5), np.floor(exact + error + 0.5)
    low, high = ((end + zero_point).clip(dtype.lowest, dtype.highest) for end in ends)
    is_tie, is_power_of_two = exact % 1 == 0.5, math.frexp(scale)[0] == 0.5
    if is_power_of_two and ties in TIES:
        low, high = np.where(is_tie, value, [low, high])
    y = allow_any_where(Expected(value, low, high), ~is_defined)
    saturates = (exact + zero_point < dtype.lowest) | (exact + zero_point > dtype.highest)
    return Expectation({"y": y}, {"tie": bool(is_tie.any()), "saturates": bool(saturates.any())})


def _expect_reals(case: CaseWithFacts, settings: Settings) -> Expectation:
    """Return the dequantised values. A kernel may scale the code and the zero point separately."""
    p, codes = case.params, case.inputs["x"].astype(np.float64)
    value = dequantize(codes, p["scale"], p["zero_point"])
    is_power = math.frexp(p["scale"])[0] == 0.5
    error = (
        0
        if is_power
        else (np.abs(codes) + abs(p["zero_point"])) * p["scale"] * _FLOAT32.unit_roundoff
    )
    return Expectation({"y": floats_between(value, value - error, value + error, _FLOAT32)})


def _onnx_lines(operator: str, codes: str, case: CaseWithFacts) -> list[str]:
    facts = case.facts
    scale, zero = f"{facts['scale']}, np.float32", f"{facts['zero_point']}, np.{facts[codes]}"
    return on_onnx.graph_lines(
        case, [on_onnx.node(operator, ["x", "scale", "zero"])], scale=scale, zero=zero
    )


def _torch_quantize(case: CaseWithFacts) -> str:
    dtype = _TORCH_TYPES[case.params["to_dtype"]]
    return f"torch.quantize_per_tensor(x, {{scale}}, {{zero_point}}, {dtype}).int_repr()"


def _litert_lines(operator: str, case: CaseWithFacts) -> list[str]:
    codes = f"[{case.params['scale']}], {case.params['zero_point']}"
    of_x, of_y = (
        (on_litert.UNQUANTIZED, codes) if operator == "QUANTIZE" else (codes, on_litert.UNQUANTIZED)
    )
    return on_litert.operator_lines(case, operator, None, codes={"x": of_x, "y": of_y})


def _per_tensor_input(node: OnnxNode) -> dict[str, tuple[int, ...]]:
    if math.prod(node.shape(1)) != 1:
        raise LeftOut("it has more than one scale")
    if node.has(2) and node.dtype(2) == "int16" and any(node.constant(2)):
        raise LeftOut("it has a zero point for int16 codes")
    # The zero point is generated, and one scale needs no axis. `saturate` applies only to fp8.
    node.ignore(2, "axis", "block_size", "output_dtype", "saturate")
    return {"x": node.shape(0)}


def _read_onnx_quantize(node: OnnxNode) -> Operation:
    if (dtype := node.output.dtype) not in CODES:
        raise LeftOut(f"its output is not one of {', '.join(CODES)}")
    return "nn.quantize", _per_tensor_input(node), {"to_dtype": dtype}


def _read_onnx_dequantize(node: OnnxNode) -> Operation:
    if node.dtype(0) not in CODES:
        raise LeftOut(f"its input is not one of {', '.join(CODES)}")
    return "nn.dequantize", _per_tensor_input(node), {}


add_kernel(
    "nn.quantize",
    summary="float32 to integer codes, with a scale and a zero point",
    inputs=ONE_INPUT,
    knobs={
        "dtype": FLOATS[:1],
        "shape": SHAPE,
        "to_dtype": CODES,
        **_code_knobs("to_dtype"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={**SHAPE_FACTS, "y_dtype": "to_dtype"},
    rules=unenforced(_zero_point_rules("to_dtype")),
    oracle=_expect_codes,
    settings={"ties": ("any", *TIES)},
    conventions={f"ties that are rounded {name}": {"ties": name} for name in TIES},
    sizes=row_sizes(),
    strategy=standard.CONVERSION,
    fill=fill_conversion,
    recipes=RECIPES,
    bins=variable_rank_bins(
        FLOATS[:1],
        groups=CONVERSION_GROUPS
        | _ZERO_POINTS
        | {"output": [f"to_dtype == {each!r}" for each in CODES]},
        crosses=[("tails", "output"), ("zero point", "output")],
        events={"tie": "data == 'ties' and scale == 1", "saturates": "data == 'large'"},
    ),
    frameworks={
        "onnxruntime": Binding(partial(_onnx_lines, "QuantizeLinear", "to_dtype")),
        "torch": on_torch.binding(_torch_quantize, "to_dtype != 'int16'"),
        **on_litert.bindings(
            partial(_litert_lines, "QUANTIZE"), micro_rules=["to_dtype != 'uint8'"]
        ),
    },
)
add_parts(
    "nn.quantize",
    Parts(
        onnx={"QuantizeLinear": _read_onnx_quantize},
        c=CStarter("nn/convert/conversion.c", ["to_dtype == int8"]),
    ),
)

add_kernel(
    "nn.dequantize",
    summary="integer codes to float32, with a scale and a zero point",
    inputs=ONE_INPUT,
    knobs={
        "dtype": CODES,
        "shape": SHAPE,
        **_code_knobs("dtype"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={**SHAPE_FACTS, "y_dtype": "'float32'"},
    rules=unenforced(_zero_point_rules("dtype")),
    oracle=_expect_reals,
    sizes=row_sizes(),
    strategy=standard.CONVERSION,
    fill=fill_x,
    recipes=RECIPES,
    bins=variable_rank_bins(
        CODES,
        groups=CONVERSION_GROUPS | _ZERO_POINTS,
        crosses=[("tails", "dtype"), ("zero point", "dtype")],
    ),
    frameworks={
        "onnxruntime": Binding(partial(_onnx_lines, "DequantizeLinear", "dtype")),
        "torch": on_torch.binding(
            "torch._make_per_tensor_quantized_tensor(x, {scale}, {zero_point}).dequantize()",
            "dtype != 'int16'",
        ),
        **on_litert.bindings(partial(_litert_lines, "DEQUANTIZE")),
    },
)
add_parts(
    "nn.dequantize",
    Parts(
        onnx={"DequantizeLinear": _read_onnx_dequantize},
        c=CStarter("nn/convert/conversion.c", ["dtype == int8"]),
    ),
)
