"""Permutes the axes of a tensor."""

from functools import partial
from itertools import permutations

from kfuzz import CaseWithFacts, PermutationOf, add_kernel, refs
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.layout.exact import (
    LAYOUT_GROUPS,
    LAYOUT_RECIPES,
    LAYOUT_STARTER,
    expect_exactly,
)
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_x
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    INTEGER_TYPES,
    MAX_RANK,
    ONE_INPUT,
    PLAIN_DTYPES,
    QUANTIZED_TYPES,
    SHAPE,
    SHAPE_FACTS,
    variable_rank_bins,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    OnnxNode,
    Operation,
    Parts,
    TfliteNode,
    add_parts,
    output_shape,
    view_knobs,
)


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    return on_onnx.graph_lines(case, [on_onnx.node("Transpose", "x", perm=case.params["perm"])])


def _litert_lines(case: CaseWithFacts) -> list[str]:
    return on_litert.operator_lines(
        case,
        "TRANSPOSE",
        '"TransposeOptions"',
        {"perm": on_litert.int32_operand(case.params["perm"])},
    )


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    return [f'y = run("TRANSPOSE", [x], {output_shape(case)}, {case.params["perm"]})']


def _read_onnx(node: OnnxNode) -> Operation:
    perm = node.attributes.get("perm", reversed(range(len(node.shape(0)))))
    return "nn.transpose", {"x": node.shape(0)}, {"perm": list(perm)}


def _read_tflite(node: TfliteNode) -> Operation:
    return "nn.transpose", {"x": node.shape(0)}, {"perm": node.constant(1)}


add_kernel(
    "nn.transpose",
    summary="permute the axes",
    inputs=ONE_INPUT,
    knobs={
        "dtype": PLAIN_DTYPES,
        "shape": SHAPE,
        "perm": PermutationOf("shape"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={**SHAPE_FACTS, "moves_last": "perm[-1] != shape_len - 1"},
    extras=dtype_extras(INTEGER_TYPES),
    oracle=partial(expect_exactly, refs.transpose),
    sizes=row_sizes(along_rows="perm0 == 1"),
    strategy=standard.TRANSPOSE,
    fill=fill_x,
    recipes=LAYOUT_RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups={
            **LAYOUT_GROUPS,
            "permutation": [
                f"perm == {list(each)}"
                for rank in range(1, MAX_RANK + 1)
                for each in permutations(range(rank))
            ],
            "last axis": ["moves_last", "not moves_last"],
            "several tiles": [
                f"perm == [1, 0] and shape0 > {n} and shape1 > {n}" for n in (4, 8, 16, 32)
            ],
        },
        crosses=[("tails", "last axis", "dtype")],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=INTEGER_TYPES),
        "torch": on_torch.binding("x.permute({perm}).contiguous()", extras=INTEGER_TYPES),
        **on_litert.bindings(_litert_lines, on_litert.NO_16_BIT_FLOATS, extras=QUANTIZED_TYPES),
        "tosa": on_tosa.binding(_tosa_lines, extras=INTEGER_TYPES),
        "jax": on_jax.binding("jnp.transpose(x, {perm})", extras=INTEGER_TYPES),
    },
)
add_parts(
    "nn.transpose",
    Parts(onnx={"Transpose": _read_onnx}, tflite={"TRANSPOSE": _read_tflite}, c=LAYOUT_STARTER),
)
