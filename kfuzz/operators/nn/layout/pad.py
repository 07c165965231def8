"""Pads each axis of a tensor with a constant."""

from functools import partial

from kfuzz import CaseWithFacts, ListOf, Refusal, add_kernel, refs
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
from kfuzz.operators.nn.shared.sizes import row_sizes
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
    DTYPES,
    GAP,
    Array,
    Facts,
    LeftOut,
    OnnxNode,
    Operation,
    Params,
    Parts,
    TfliteNode,
    add_parts,
    output_shape,
    view_knobs,
)

_PADS = ListOf(GAP, length="shape")


def _checked_pad(x: Array, pads_before: list[int], pads_after: list[int], value: float) -> Array:
    dtype = DTYPES[x.dtype.name]
    if not dtype.lowest <= value <= dtype.highest or (dtype.is_integer and not value.is_integer()):
        raise Refusal(f"{x.dtype} does not hold the value {value}")
    return refs.pad(x, pads_before, pads_after, value)


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    p = case.params
    pads, value = str(p["pads_before"] + p["pads_after"]), f"{p['value']}, np.{case.facts['dtype']}"
    return on_onnx.graph_lines(
        case, [on_onnx.node("Pad", ["x", "pads", "value"])], pads=pads, value=value
    )


def _torch_call(case: CaseWithFacts) -> str:
    pairs = zip(case.params["pads_before"], case.params["pads_after"], strict=True)
    from_last = [pad for pair in reversed(list(pairs)) for pad in pair]
    return f"F.pad(x, {from_last}, value={{value}})"


def _litert_lines(case: CaseWithFacts) -> list[str]:
    p, facts = case.params, case.facts
    pads = on_litert.int32_operand(list(zip(p["pads_before"], p["pads_after"], strict=True)))
    if not p["value"]:
        return on_litert.operator_lines(case, "PAD", '"PadOptions"', {"pads": pads})
    value = (
        f"np.array([{p['value']}], np.{facts['dtype']}), {on_litert.quantization(facts, 'input')}"
    )
    return on_litert.operator_lines(case, "PADV2", '"PadV2Options"', {"pads": pads, "value": value})


def _tosa_lines(case: CaseWithFacts) -> list[str]:
    p = case.params
    pads = [pad for pair in zip(p["pads_before"], p["pads_after"], strict=True) for pad in pair]
    value = f"np.array([{p['value']}]).astype(x.dtype)"
    return [f'y = run("PAD", [x, {pads}, {value}], {output_shape(case)})']


def _jax_call(case: CaseWithFacts) -> str:
    pads = list(zip(case.params["pads_before"], case.params["pads_after"], strict=True))
    return f"jnp.pad(x, {pads}, constant_values={{value}})"


def _read_onnx(node: OnnxNode) -> Operation:
    if node.attributes.get("mode", b"constant") != b"constant":
        raise LeftOut("it does not pad with a constant")
    rank = len(node.shape(0))
    pads = node.attributes["pads"] if node.opset < 11 else node.constant(1)
    axes = node.constant(3) if node.has(3) else range(rank)
    before, after = [0] * rank, [0] * rank
    for axis, first, last in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        before[axis], after[axis] = first, last
    value = node.constant(2)[0] if node.has(2) else node.attributes.get("value", 0)
    params = {"pads_before": before, "pads_after": after, "value": float(value)}
    return "nn.pad", {"x": node.shape(0)}, params


def _read_tflite(node: TfliteNode) -> Operation:
    pads = node.constant(1)
    params: Params = {"pads_before": pads[::2], "pads_after": pads[1::2]}
    if node.has(2):
        params["value"] = float(node.constant(2)[0])
    elif node.dtype(0) not in ("int8", "uint8"):  # which pad with their zero point, a drawn one
        params["value"] = 0.0
    return "nn.pad", {"x": node.shape(0)}, params


def _padded_axes(facts: Facts) -> list[int]:
    return [i for i in EVERY_AXIS if facts[f"pads_before{i}"] or facts[f"pads_after{i}"]]


add_kernel(
    "nn.pad",
    summary="pad each axis with a constant",
    inputs=ONE_INPUT,
    knobs={
        "dtype": PLAIN_DTYPES,
        "shape": SHAPE,
        "pads_before": _PADS,
        "pads_after": _PADS,
        "value": (0.0, 1.0, -1.0, 7.0, 100.0, -128.0),  # every dtype holds these
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts={
        **SHAPE_FACTS,
        "outputs": " * ".join(f"(pads_before{i} + shape{i} + pads_after{i})" for i in EVERY_AXIS),
        "total_before": "sum(pads_before)",
        "total_after": "sum(pads_after)",
        "last_before": "pads_before[-1]",
        "last_after": "pads_after[-1]",
        "work": "outputs",
        "footprint": "outputs",
    },
    extras=dtype_extras(INTEGER_TYPES),
    oracle=partial(expect_exactly, _checked_pad),
    sizes=row_sizes(_padded_axes, "total_before == last_before == 1"),
    strategy=standard.PAD,
    fill=fill_x,
    recipes=LAYOUT_RECIPES,
    bins=variable_rank_bins(
        PLAIN_DTYPES,
        groups={
            **LAYOUT_GROUPS,
            "pads": [
                "sum(pads_before) + sum(pads_after) == 0",
                *(f"pads_before{i} > 0 and pads_after{i} == 0" for i in EVERY_AXIS),
                *(f"pads_before{i} == 0 and pads_after{i} > 0" for i in EVERY_AXIS),
                *(f"0 < pads_before{i} != pads_after{i} > 0" for i in EVERY_AXIS),
                "pads_before[-1] > shape_last",
            ],
            "value": ["value == 0", "value > 0", "value < 0"],
        },
        crosses=[("value", "dtype"), ("tails", "dtype")],
        relations=[
            "sum(pads_before) > 0",
            "sum(pads_after) > 0",
            "sum(pads_before) + sum(pads_after) > 0",
            "pads_before[-1] > 0",
            "pads_after[-1] > 0",
        ],
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=["int8", "int32"]),
        "torch": on_torch.binding(_torch_call, extras=INTEGER_TYPES),
        **on_litert.bindings(_litert_lines, on_litert.NO_16_BIT_FLOATS, extras=INTEGER_TYPES),
        "tosa": on_tosa.binding(_tosa_lines, extras=INTEGER_TYPES),
        "jax": on_jax.binding(_jax_call, extras=INTEGER_TYPES),
    },
)
add_parts(
    "nn.pad",
    Parts(
        onnx={"Pad": _read_onnx},
        tflite=dict.fromkeys(("PAD", "PADV2"), _read_tflite),
        c=LAYOUT_STARTER,
    ),
)
