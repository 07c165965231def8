"""Takes the slices of a tensor at some indices of one axis."""

import math
from dataclasses import replace
from functools import partial

from kfuzz import AxisOf, CaseWithFacts, Indices, ListOf, add_kernel, refs
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.layout.exact import LAYOUT_RECIPES, LAYOUT_STARTER, expect_exactly
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_gather
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import its_axis, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    AXIS_FACTS,
    AXIS_GROUPS,
    INTEGER_TYPES,
    ONE_INPUT,
    PLAIN_DTYPES,
    SHAPE,
    variable_rank_bins,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    SIZE,
    OnnxNode,
    Operation,
    Parts,
    add_parts,
    output_shape,
    view_knobs,
)


def _torch_call(case: CaseWithFacts) -> str:
    shape, axis = case.inputs["x"].shape, case.params["axis"]
    result = (*shape[:axis], *case.inputs["indices"].shape, *shape[axis + 1 :])
    return f"x.index_select({axis}, indices.flatten()).reshape({result})"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    options = f'"GatherOptions", axis={case.params["axis"]}'
    return on_litert.operator_lines(
        case, "GATHER", options, codes={"indices": on_litert.UNQUANTIZED}
    )


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    shape, axis, count = case.inputs["x"].shape, case.params["axis"], case.inputs["indices"].size
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return [
        f"x, indices = x.reshape({outer}, -1, {inner}), np.tile(indices.ravel(), ({outer}, 1))",
        f'y = run("GATHER", [x, indices], {(outer, count, inner)}).reshape({output_shape(case)})',
    ]


def _read_onnx(node: OnnxNode) -> Operation:
    return "nn.gather", node.operands("x", "indices"), {"axis": node.axis(0)}


_SIZES = replace(
    row_sizes(its_axis, "axis == 1"),
    lengths=["terms", "shape_last", "index_shape0"],
    products=["elements", "outputs"],
)

add_kernel(
    "nn.gather",
    summary="take the slices at some indices of an axis",
    inputs=ONE_INPUT | {"indices": Indices("*index_shape", below="terms")},
    knobs={
        "dtype": PLAIN_DTYPES,
        "shape": SHAPE,
        "axis": AxisOf("shape"),
        "index_shape": ListOf(SIZE, length=range(3)),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(several_inputs=True),
    },
    facts={
        **AXIS_FACTS,
        "outputs": "prod(shape) // terms * prod(index_shape)",
        "work": "outputs + prod(shape)",
        "footprint": "work",
    },
    extras=dtype_extras(INTEGER_TYPES),
    oracle=partial(expect_exactly, refs.gather),
    sizes=_SIZES,
    strategy=standard.GATHER,
    fill=fill_gather,
    recipes=LAYOUT_RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups=AXIS_GROUPS | {"indices": [f"index_shape_len == {rank}" for rank in range(3)]},
        crosses=[("inner", "dtype"), ("indices", "rank")],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(partial(on_onnx.along_axis, "Gather"), extras=INTEGER_TYPES),
        "torch": on_torch.binding(_torch_call, extras=INTEGER_TYPES),
        **on_litert.bindings(_litert_lines, on_litert.NO_16_BIT_FLOATS, extras=["int8"]),
        "tosa": on_tosa.binding(_tosa_lines, extras=INTEGER_TYPES),
        "jax": on_jax.binding("jnp.take(x, indices, {axis})", extras=INTEGER_TYPES),
    },
)
add_parts("nn.gather", Parts(onnx={"Gather": _read_onnx}, c=LAYOUT_STARTER))
