"""The cumulative sum along an axis. Each output is bounded as a sum of its own terms."""

from functools import partial

import numpy as np

from kfuzz import AxisOf, CaseWithFacts, Expectation, Expected, add_kernel
from kfuzz.bounds import (
    FLOAT_CONVENTIONS,
    FLOAT_SETTINGS,
    FORMATS,
    NO_CLAMP,
    accumulator_format,
    bounded,
    float_events,
    linear_sums,
    sum_events,
    with_nan_setting,
)
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch
from kfuzz.operators.nn.shared.dtypes import FLOAT, FLOATS, dtype_extras
from kfuzz.operators.nn.shared.fills import fill_sum
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import its_axis, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    AXIS_FACTS,
    AXIS_GROUPS,
    ONE_INPUT,
    SHAPE,
    SPECIAL_EVENTS,
    variable_rank_bins,
)
from kfuzz.refs import cumsum
from kfuzz.strategies import RECIPES, Rng, standard
from kfuzz.toolkit import (
    FLAG,
    CStarter,
    Facts,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    Tensors,
    TfliteNode,
    add_parts,
    knobs_of,
    view_knobs,
)

_DTYPES = (*FLOATS, "int32")
_MODES = ("exclusive", "reverse")


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    scan = partial(cumsum, axis=p["axis"], exclusive=p["exclusive"], reverse=p["reverse"])
    if x.dtype.name not in FORMATS:
        return Expectation({"y": Expected(scan(x), clamp=NO_CLAMP)})
    sums = linear_sums(lambda values, one: scan(values * one), x, np.ones((), x.dtype), None)
    y = bounded(sums, FORMATS[x.dtype.name], accumulator_format(x.dtype, settings))
    return Expectation({"y": y}, float_events(x) | sum_events(sums.total, y))


def _fill(rng: Rng, facts: Facts) -> Tensors:
    """Fill `x` as for a sum over the one axis. If that sum is exact, so is each part of it."""
    return fill_sum(rng, facts | {"axes_len": 1, "axes0": facts["axis"]})


def _onnx_lines(case: CaseWithFacts) -> list[str]:
    node = on_onnx.node("CumSum", ["x", "axis"], "y", **{m: int(case.params[m]) for m in _MODES})
    return on_onnx.graph_lines(case, [node], axis=str(case.params["axis"]))


def _litert_lines(case: CaseWithFacts) -> list[str]:
    options = '"CumsumOptions", exclusive={exclusive}, reverse={reverse}'.format_map(case.params)
    axis = on_litert.int32_operand(case.params["axis"])
    return on_litert.operator_lines(case, "CUMSUM", options, {"axis": axis})


def _read(node: OnnxNode | TfliteNode) -> Operation:
    shape, modes = node.shape(0), {mode: bool(node.attributes.get(mode)) for mode in _MODES}
    return "nn.cumsum", {"x": shape}, {"axis": range(len(shape))[node.constant(1)[0]], **modes}


add_kernel(
    "nn.cumsum",
    summary="the cumulative sum along an axis",
    inputs=ONE_INPUT,
    knobs={
        "dtype": _DTYPES,
        "shape": SHAPE,
        "axis": AxisOf("shape"),
        **knobs_of(FLAG, *_MODES),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(),
    },
    facts=AXIS_FACTS,
    exact_recipe="small",
    extras=dtype_extras(["int32"]) | {mode: mode for mode in _MODES},
    oracle=oracle,
    settings=FLOAT_SETTINGS,
    conventions=FLOAT_CONVENTIONS,
    sizes=row_sizes(its_axis, "axis == 1", "terms"),
    strategy=standard.ROWS,
    fill=_fill,
    recipes=RECIPES,
    bins=variable_rank_bins(
        _DTYPES,
        groups=AXIS_GROUPS | {"mode": [*_MODES, "exclusive and reverse"]},
        crosses=[("tails", "dtype"), ("inner", "dtype"), ("inner", "tails"), ("mode", "tails")],
        events=SPECIAL_EVENTS | {"judged_exactly": f"{FLOAT} and data == 'small'"},
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(_onnx_lines, extras=["int32", *_MODES]),
        # Without `dtype`, PyTorch would return the sums of int32 in int64.
        "torch": on_torch.binding("x.cumsum({axis}, dtype=x.dtype)", extras=["int32"]),
        **on_litert.bindings(
            _litert_lines,
            on_litert.NO_16_BIT_FLOATS,
            extras=["int32", *_MODES],
            micro_rules=["dtype != 'int32'"],
        ),
        "jax": on_jax.binding("lax.cumsum(x, {axis}, {reverse})", extras=["int32", "reverse"]),
    },
)
add_parts(
    "nn.cumsum",
    Parts(
        onnx={"CumSum": _read},
        tflite={"CUMSUM": _read},
        c=CStarter("nn/reduce/cumsum.c"),
    ),
)
