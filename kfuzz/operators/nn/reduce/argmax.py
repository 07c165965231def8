"""The index of the first maximum along an axis."""

import numpy as np

from kfuzz import AxisOf, CaseWithFacts, Expectation, Expected, add_kernel
from kfuzz.bounds import FORMATS, maybe_flushed
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.reduce.coverage import (
    KEEP_GROUP,
    MAXIMUM_EVENTS,
    REDUCTION_CROSSES,
    maximum_events,
)
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_search
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import its_axis, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    AXIS_FACTS,
    AXIS_GROUPS,
    INTEGER_TYPES,
    ONE_INPUT,
    PLAIN_DTYPES,
    QUANTIZED_TYPES,
    SHAPE,
    variable_rank_bins,
)
from kfuzz.refs import argmax
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    FLAG,
    CStarter,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    add_parts,
    output_shape,
    view_knobs,
)


@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, axis, keep_dims = case.inputs["x"], case.params["axis"], case.params["keep_dims"]
    float_format = FORMATS.get(x.dtype.name)
    versions = maybe_flushed(x, float_format) if float_format else [x]
    first, if_flushed = (argmax(values, axis, keep_dims) for values in (versions[0], versions[-1]))
    has_nan = np.isnan(versions[0]).any(axis, keepdims=keep_dims)  # libraries differ on a NaN
    y, is_open = Expected(first), has_nan | (first != if_flushed)
    if is_open.any():  # but the index must still be in range
        y = Expected(
            first, np.where(is_open, 0, first), np.where(is_open, x.shape[axis] - 1, first)
        )
    return Expectation({"y": y}, maximum_events(x, (axis,)))


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    p = case.params
    search = on_onnx.node(
        "ArgMax", "x", ["index"], axis=p["axis"], keepdims=str(int(p["keep_dims"]))
    )
    return on_onnx.graph_lines(
        case, [search, on_onnx.node("Cast", ["index"], to="TensorProto.INT32")]
    )


def _litert_lines(case: CaseWithFacts) -> list[str]:
    axis, shape = case.params["axis"], case.inputs["x"].shape
    lines = on_litert.operator_lines(
        case,
        "ARG_MAX",
        '"ArgMaxOptions", outputType=schema.TensorType.INT32',
        {"axis": on_litert.int32_operand([axis])},
        codes={"y": on_litert.UNQUANTIZED},
        shape=shape[:axis] + shape[axis + 1 :],
    )
    return [*lines, *([f"y = np.expand_dims(y, {axis})"] if case.params["keep_dims"] else [])]


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    axis, shape = case.params["axis"], case.inputs["x"].shape
    rest = shape[:axis] + shape[axis + 1 :]
    return [
        f'y = run("ARGMAX", [x], {rest}, {axis}, {on_tosa.NAN}, dtype="int32")',
        f"y = y.reshape({output_shape(case)})",
    ]


def _read_onnx(node: OnnxNode) -> Operation:
    return "nn.argmax", {"x": node.shape(0)}, {"axis": node.axis(0), "keep_dims": node.keeps_dims()}


add_kernel(
    "nn.argmax",
    summary="the index of the first maximum along an axis",
    inputs=ONE_INPUT,
    knobs={
        "dtype": PLAIN_DTYPES,
        "shape": SHAPE,
        "axis": AxisOf("shape"),
        "keep_dims": FLAG,
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts=AXIS_FACTS | {"y_dtype": "'int32'"},
    exact_recipe="small",
    extras=dtype_extras(INTEGER_TYPES),
    oracle=oracle,
    sizes=row_sizes(its_axis, "axis == 1", "terms"),
    strategy=standard.ROWS,
    fill=fill_search,
    recipes=RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups=AXIS_GROUPS | KEEP_GROUP,
        crosses=REDUCTION_CROSSES,
        events=MAXIMUM_EVENTS,
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=["int8", "int32"]),
        "torch": on_torch.binding(
            "x.argmax({axis}, keepdim={keep_dims}).int()", extras=INTEGER_TYPES
        ),
        **on_litert.bindings(_litert_lines, on_litert.NO_16_BIT_FLOATS, extras=["int8"]),
        "tosa": on_tosa.binding(_tosa_lines, extras=QUANTIZED_TYPES),
        # In JAX's 64-bit mode, the index is an int64.
        "jax": on_jax.binding(
            "jnp.int32(jnp.argmax(x, {axis}, keepdims={keep_dims}))", extras=INTEGER_TYPES
        ),
    },
)
add_parts("nn.argmax", Parts(onnx={"ArgMax": _read_onnx}, c=CStarter("nn/reduce/reduction.c")))
