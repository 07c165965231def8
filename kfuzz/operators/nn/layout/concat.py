"""Joins two or three tensors along an axis."""

from functools import partial

from kfuzz import AxisOf, CaseWithFacts, ListOf, Sizes, add_kernel, refs
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.layout.exact import (
    EVERY_AXIS,
    LAYOUT_RECIPES,
    LAYOUT_STARTER,
    expect_exactly,
)
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_parts
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.variable_rank import (
    INTEGER_TYPES,
    PLAIN_DTYPES,
    SHAPE,
    shape_groups,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    SIZE,
    Facts,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    TfliteNode,
    add_parts,
    output_shape,
    unenforced,
    view_knobs,
)

_LIKE_A = ListOf(SIZE, length="a_shape")


def _torch_call(case: CaseWithFacts) -> str:
    return f"torch.cat([{', '.join(case.inputs)}], {{axis}})"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    return on_litert.operator_lines(
        case, "CONCATENATION", f'"ConcatenationOptions", axis={case.params["axis"]}'
    )


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    parts = ", ".join(case.inputs)
    return [f'y = run("CONCAT", [{parts}], {output_shape(case)}, {case.params["axis"]})']


def _jax_call(case: CaseWithFacts) -> str:
    return f"jnp.concatenate([{', '.join(case.inputs)}], {{axis}})"


def _read(node: OnnxNode | TfliteNode) -> Operation:
    if len(node.inputs) not in (2, 3):
        raise LeftOut("it does not have two or three inputs")
    axis = range(len(node.shape(0)))[node.attributes.get("axis", 0)]
    return "nn.concat", node.operands("a", "b", "c"), {"axis": axis}


def _independent_axes(facts: Facts, settings: Settings) -> list[list[str]]:
    others = (axis for axis in range(facts["a_shape_len"]) if axis != facts["axis"])
    return [[f"{name}_shape{axis}" for name in "abc"] for axis in others]


_SIZES = Sizes(
    lengths=["a_shape0", "a_shape_last", "a_length", "b_length"],
    products=["outputs"],
    huge=["a_shape == [huge_rows, huge_row] and b_shape == [huge_rows, 1] and axis == 1"],
    independent=_independent_axes,
)

add_kernel(
    "nn.concat",
    summary="join two or three tensors along an axis",
    inputs={name: ("dtype", (f"*{name}_shape",)) for name in "abc"},
    optional=["c"],
    knobs={
        "dtype": PLAIN_DTYPES,
        "a_shape": SHAPE,
        "b_shape": _LIKE_A,
        "c_shape": _LIKE_A,
        "axis": AxisOf("a_shape"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(several_inputs=True),
    },
    facts={
        "joins_last": "axis == a_shape_len - 1",
        "a_length": "a_shape[axis]",
        "b_length": "b_shape[axis]",
        "outputs": "prod(a_shape) + prod(b_shape) + prod(c_shape) * has_c",
    },
    rules=unenforced(
        {
            "b-fits": " and ".join(
                f"(axis == {i} or b_shape{i} == a_shape{i})" for i in EVERY_AXIS
            ),
            "c-fits": " and ".join(
                f"(axis == {i} or c_shape{i} == a_shape{i} or not has_c)" for i in EVERY_AXIS
            ),
        }
    ),
    extras=dtype_extras(INTEGER_TYPES),
    oracle=partial(expect_exactly, refs.concat),
    sizes=_SIZES,
    strategy=standard.CONCAT,
    fill=fill_parts,
    recipes=LAYOUT_RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups={
            **shape_groups("a_shape"),
            "axis": [
                f"a_shape_len == {r + 1} and axis == {axis}"
                for r in EVERY_AXIS
                for axis in range(r + 1)
            ],
            "tails": tail_bins("a_shape_last"),
            "parts": ["has_c", "not has_c"],
            "lengths": [f"a_shape[axis] {test} b_shape[axis]" for test in ("<", "==", ">")],
        },
        crosses=[("axis", "parts"), ("tails", "dtype"), ("lengths", "parts")],
        relations=["a_shape[axis] != b_shape[axis]"],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(partial(on_onnx.along_axis, "Concat"), extras=INTEGER_TYPES),
        "torch": on_torch.binding(_torch_call, extras=INTEGER_TYPES),
        **on_litert.bindings(_litert_lines, on_litert.NO_16_BIT_FLOATS, extras=INTEGER_TYPES),
        "tosa": on_tosa.binding(_tosa_lines, extras=INTEGER_TYPES),
        "jax": on_jax.binding(_jax_call, extras=INTEGER_TYPES),
    },
)
add_parts(
    "nn.concat",
    Parts(onnx={"Concat": _read}, tflite={"CONCATENATION": _read}, c=LAYOUT_STARTER),
)
