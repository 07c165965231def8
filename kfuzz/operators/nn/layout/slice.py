"""Takes evenly spaced elements along each axis of a tensor."""

from functools import partial

from kfuzz import CaseWithFacts, ListOf, Sizes, add_kernel, refs
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch, on_tosa
from kfuzz.operators.nn.layout.exact import (
    EVERY_AXIS,
    LAYOUT_GROUPS,
    LAYOUT_RECIPES,
    LAYOUT_STARTER,
    expect_exactly,
)
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_x
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.variable_rank import (
    INTEGER_TYPES,
    ONE_INPUT,
    PLAIN_DTYPES,
    SHAPE,
    SHAPE_FACTS,
    variable_rank_bins,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    SIZE,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    add_parts,
    unenforced,
    view_knobs,
)


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    starts, sizes, steps = (case.params[name] for name in ("starts", "sizes", "steps"))
    ends = [start + size * step for start, size, step in zip(starts, sizes, steps, strict=True)]
    nodes = [on_onnx.node("Slice", ["x", "starts", "ends", "axes", "steps"])]
    axes = list(range(len(starts)))
    return on_onnx.graph_lines(
        case, nodes, starts=str(starts), ends=str(ends), axes=str(axes), steps=str(steps)
    )


def _torch_call(case: CaseWithFacts) -> str:
    by_axis = zip(*(case.params[name] for name in ("starts", "sizes", "steps")), strict=True)
    slices = ", ".join(f"{start}:{start + size * step}:{step}" for start, size, step in by_axis)
    return f"x[{slices}].contiguous()"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    starts, sizes, steps = (case.params[name] for name in ("starts", "sizes", "steps"))
    if not case.facts["is_strided"]:
        constants = {
            "starts": on_litert.int32_operand(starts),
            "sizes": on_litert.int32_operand(sizes),
        }
        return on_litert.operator_lines(case, "SLICE", '"SliceOptions"', constants)
    ends = [at + (n - 1) * step + 1 for at, n, step in zip(starts, sizes, steps, strict=True)]
    constants = {
        "starts": on_litert.int32_operand(starts),
        "ends": on_litert.int32_operand(ends),
        "steps": on_litert.int32_operand(steps),
    }
    return on_litert.operator_lines(case, "STRIDED_SLICE", '"StridedSliceOptions"', constants)


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    starts, sizes = case.params["starts"], case.params["sizes"]
    return [f'y = run("SLICE", [x, {starts}, {sizes}], {sizes})']


def _jax_call(case: CaseWithFacts) -> str:
    by_axis = zip(*(case.params[name] for name in ("starts", "sizes", "steps")), strict=True)
    ends = [start + (size - 1) * step + 1 for start, size, step in by_axis]
    return f"lax.slice(x, {{starts}}, {ends}, {{steps}})"


def _read_onnx(node: OnnxNode) -> Operation:
    if node.opset < 10:
        starts, ends = node.attributes["starts"], node.attributes["ends"]
    else:
        starts, ends = node.constant(1), node.constant(2)
    axes = node.constant(3) if node.has(3) else node.attributes.get("axes", range(len(starts)))
    steps = node.constant(4) if node.has(4) else [1] * len(starts)
    taken = [range(length) for length in node.shape(0)]
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        taken[axis] = taken[axis][start:end:step]
    if not all(indices and indices.step > 0 for indices in taken):
        raise LeftOut("it is empty, or runs backwards")
    params = {
        "starts": [indices.start for indices in taken],
        "sizes": [len(indices) for indices in taken],
        "steps": [indices.step for indices in taken],
    }
    return "nn.slice", {"x": node.shape(0)}, params


_SIZES = Sizes(lengths=["shape0", "shape_last", "sizes0", "last_size", "last_start"])

add_kernel(
    "nn.slice",
    summary="take evenly spaced elements along each axis",
    inputs=ONE_INPUT,
    knobs={
        "dtype": PLAIN_DTYPES,
        "shape": SHAPE,
        "starts": ListOf(range(SIZE[-1]), length="shape"),
        "sizes": ListOf(SIZE, length="shape"),
        "steps": ListOf(range(1, 256), length="shape"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={
        **SHAPE_FACTS,
        "outputs": "prod(sizes)",
        "is_strided": "prod(steps) > 1",
        "last_start": "starts[-1]",
        "last_size": "sizes[-1]",
        "last_step": "steps[-1]",
        "total_start": "sum(starts)",
    },
    rules=unenforced(
        {
            "inside": " and ".join(
                f"starts{i} + (sizes{i} - 1) * steps{i} < shape{i}" for i in EVERY_AXIS
            )
        }
    ),
    extras=dtype_extras(INTEGER_TYPES),
    oracle=partial(expect_exactly, refs.strided_slice),
    sizes=_SIZES,
    strategy=standard.SLICE,
    fill=fill_x,
    recipes=LAYOUT_RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups={
            **LAYOUT_GROUPS,
            "starts": [f"starts{i} > 0" for i in EVERY_AXIS],
            "steps": ["not is_strided", *(f"steps{i} > 1 and sizes{i} > 1" for i in EVERY_AXIS)],
            "sizes": [
                "outputs == 1",
                "outputs == prod(shape) > 1",
                *(f"1 < sizes{i} < shape{i}" for i in EVERY_AXIS),
            ],
        },
        crosses=[("tails", "dtype"), ("steps", "dtype")],
        relations=["sum(starts) > 0", "starts[-1] > 0", "steps[-1] > 1"],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=INTEGER_TYPES),
        "torch": on_torch.binding(_torch_call, extras=INTEGER_TYPES),
        **on_litert.bindings(
            _litert_lines,
            on_litert.NO_16_BIT_FLOATS,
            extras=INTEGER_TYPES,
            micro_rules=["not is_strided or shape_len < 5"],
        ),
        "tosa": on_tosa.binding(_tosa_lines, "not is_strided", extras=INTEGER_TYPES),
        "jax": on_jax.binding(_jax_call, extras=INTEGER_TYPES),
    },
)
add_parts("nn.slice", Parts(onnx={"Slice": _read_onnx}, c=LAYOUT_STARTER))
