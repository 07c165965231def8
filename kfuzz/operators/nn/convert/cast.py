"""Converts a tensor to another number format."""

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected, add_kernel
from kfuzz.bounds import (
    FORMATS,
    NAN_CONVENTIONS,
    NAN_SETTINGS,
    NO_CLAMP,
    allow_any_where,
    floats_between,
    maybe_flushed,
    with_nan_setting,
)
from kfuzz.operators.nn.convert.coverage import CODES, CONVERSION_GROUPS
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.shared.dtypes import FLOAT, FLOATS
from kfuzz.operators.nn.shared.fills import fill_conversion
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    ONE_INPUT,
    SHAPE,
    SHAPE_FACTS,
    variable_rank_bins,
)
from kfuzz.refs import cast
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
    view_knobs,
)

EVERY_DTYPE = (*FLOATS, *CODES, "int32")
_ONNX_TYPES = {"float32": "FLOAT"}  # the others are their names in upper case
_TOSA_RULES = [
    "to_dtype != dtype and dtype != 'uint8' and to_dtype != 'uint8'",
    "dtype not in ('float16', 'bfloat16') or to_dtype not in ('float16', 'bfloat16')",
    # It rounds a float to the nearest integer, where the others cut off the fraction.
    "dtype in ('int8', 'int16', 'int32') or to_dtype not in ('int8', 'int16', 'int32')",
]


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, wanted = case.inputs["x"], DTYPES[case.params["to_dtype"]]
    if DTYPES[x.dtype.name].is_integer and wanted.is_integer:
        return Expectation({"y": Expected(cast(x, wanted.name), clamp=NO_CLAMP)})
    values = x.astype(np.float64)
    if wanted.is_integer:
        fits = (wanted.lowest <= np.trunc(values)) & (np.trunc(values) <= wanted.highest)
        y = Expected(cast(np.where(fits, values, 0), wanted.name), clamp=NO_CLAMP)
        return Expectation({"y": allow_any_where(y, ~fits)})
    # An int32 may be rounded to float32 on its way, and a subnormal may be flushed.
    versions = [values, FORMATS["float32"].rounded(values)]
    if not DTYPES[x.dtype.name].is_integer:
        versions += maybe_flushed(x, FORMATS[x.dtype.name])
    low, high = np.min(versions, axis=0), np.max(versions, axis=0)
    value = cast(values, wanted.name).astype(np.float64)
    return Expectation({"y": floats_between(value, low, high, FORMATS[wanted.name])})


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    dtype = case.params["to_dtype"]
    element = _ONNX_TYPES.get(dtype, dtype.upper())
    return on_onnx.graph_lines(case, [on_onnx.node("Cast", "x", to=f"TensorProto.{element}")])


def _litert_lines(case: CaseWithFacts) -> list[str]:
    return on_litert.operator_lines(
        case, "CAST", None, codes={"x": on_litert.UNQUANTIZED, "y": on_litert.UNQUANTIZED}
    )


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    return [f'y = run("CAST", [x], x.shape, dtype="{case.params["to_dtype"]}")']


def _read_onnx(node: OnnxNode) -> Operation:
    if not {node.dtype(0), node.output.dtype} <= {*EVERY_DTYPE}:
        raise LeftOut("it casts from or to a dtype that nn.cast lacks")
    node.ignore("to", "saturate", "round_mode")  # the last two apply only to fp8
    return "nn.cast", {"x": node.shape(0)}, {"to_dtype": node.output.dtype}


add_kernel(
    "nn.cast",
    summary="one number format to another",
    inputs=ONE_INPUT,
    knobs={
        "dtype": EVERY_DTYPE,
        "shape": SHAPE,
        "to_dtype": EVERY_DTYPE,
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={**SHAPE_FACTS, "y_dtype": "to_dtype"},
    oracle=oracle,
    settings=NAN_SETTINGS,
    conventions=NAN_CONVENTIONS,
    sizes=row_sizes(),
    strategy=standard.CONVERSION,
    fill=fill_conversion,
    recipes=RECIPES,
    bins=variable_rank_bins(
        EVERY_DTYPE,
        groups=CONVERSION_GROUPS | {"output": [f"to_dtype == {each!r}" for each in EVERY_DTYPE]},
        crosses=[("dtype", "output"), ("tails", "output"), ("tails", "dtype")],
        relations=[FLOAT.replace("dtype", "to_dtype")],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, "to_dtype != 'bfloat16'"),
        "torch": on_torch.binding("x.to(torch.{to_dtype})"),
        **on_litert.bindings(
            _litert_lines,
            on_litert.NO_16_BIT_FLOATS,
            "to_dtype not in ('float16', 'bfloat16')",
            micro_rules=["dtype != 'uint8' and to_dtype != 'uint8'"],
        ),
        "tosa": on_tosa.binding(_tosa_lines, *_TOSA_RULES),
        "jax": on_jax.binding("x.astype(jnp.{to_dtype})"),
    },
)
add_parts(
    "nn.cast",
    Parts(
        onnx={"Cast": _read_onnx},
        c=CStarter("nn/convert/conversion.c", ["dtype == to_dtype == float32"]),
    ),
)
