"""Softmax along an axis. docs/reference/tolerances.md derives its bounds."""

import math
from functools import partial

import numpy as np

from kfuzz import AxisOf, CaseWithFacts, Expectation, Values, add_kernel, refs
from kfuzz.bounds import (
    FLOAT_CONVENTIONS,
    FLOAT_SETTINGS,
    FORMATS,
    LARGEST_EXPONENT,
    STEP_SETTINGS,
    allow_any_where,
    allowed_steps,
    codes_within,
    float_events,
    floats_between,
    require_nan,
    softmax_arithmetic,
    softmax_growth,
    softmax_weight_bounds,
    with_error_model,
    with_nan_setting,
)
from kfuzz.operators.nn.frameworks import on_jax, on_litert, on_onnx, on_torch
from kfuzz.operators.nn.shared.dtypes import FLOAT, dtype_extras
from kfuzz.operators.nn.shared.fills import fill_softmax
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.sizes import its_axis, row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    AXIS_FACTS,
    AXIS_GROUPS,
    ONE_INPUT,
    QUANTIZED,
    QUANTIZED_DTYPES,
    QUANTIZED_TYPES,
    SCALES,
    SHAPE,
    SPECIAL_EVENTS,
    variable_rank_bins,
)
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    Array,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Parts,
    Settings,
    TfliteNode,
    add_parts,
    view_knobs,
)

# What converters give a quantised softmax, whose values lie from 0 to 1.
SOFTMAX_OUTPUTS = {
    "int8": {"output_scale": 2.0**-8, "output_zero_point": -128},
    "int16": {"output_scale": 2.0**-15, "output_zero_point": 0},
}
SOFTMAX_STEPS = {"int8": 1.5, "int16": 32}
EXP_STEPS = 2  # of an int16 table, which ends at exp(-10) instead of at 0
TOTALS = {f"total_reaches_{n}": n for n in (256, 512, 4096)}


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, axis = case.inputs["x"], case.params["axis"]
    if x.dtype.name not in FORMATS:
        real = refs.softmax(x.astype(np.float64) * case.params["input_scale"], axis)
        steps: float | Array = allowed_steps(settings, SOFTMAX_STEPS[x.dtype.name])
        if x.dtype == np.int16 and settings["steps"] == "usual":
            # The errors of all the exponentials add up in the total, which is 1 over the maximum.
            steps = steps + EXP_STEPS * x.shape[axis] * real * real.max(axis, keepdims=True)
        y = codes_within(real, SOFTMAX_OUTPUTS[x.dtype.name], x.dtype.name, steps)
        # The sum of the exponentials, whose largest is 1. Fixed-point kernels have few bits for it.
        total = 1 / real.max(axis).min()
        return Expectation({"y": y}, {name: bool(total >= n) for name, n in TOTALS.items()})
    arithmetic = softmax_arithmetic(x, settings)
    output_format, scores = arithmetic.output_format, np.moveaxis(x.astype(np.float64), axis, -1)
    top = scores.max(axis=-1, keepdims=True)
    min_weights, max_weights, counted = softmax_weight_bounds(scores, np.zeros(1), top, arithmetic)
    growth = softmax_growth(counted, scores.shape[-1], arithmetic)
    low, high = min_weights / growth - output_format.tiny, max_weights * growth + output_format.tiny
    low, high = (np.moveaxis(each, -1, axis) for each in (low.clip(min=0), high))
    value = refs.softmax(x, axis)
    y = floats_between(value, low, high, output_format)
    # A change of base may overflow the max. Libraries also differ on a row that is all -inf.
    is_too_large = ~(2 * np.abs(top) < output_format.largest)
    y = allow_any_where(y, np.moveaxis(is_too_large, -1, axis))
    y = require_nan(y, np.moveaxis(np.isnan(top), -1, axis))
    y = with_error_model(y, value, partial(refs.softmax, axis=axis), {"x": x}, settings)
    events = float_events(x) | {
        "exp_overflows_float16": bool((top > math.log(FORMATS["float16"].largest)).any()),
        "exp_overflows": bool((top > LARGEST_EXPONENT).any()),
        "exp_underflows": bool((top < -LARGEST_EXPONENT).any()),
    }
    return Expectation({"y": y}, events)


def _litert_lines(case: CaseWithFacts) -> list[str]:
    of_y = {"int8": "[1 / 256], -128", "int16": "[1 / 32768], 0"}.get(
        case.facts["dtype"], on_litert.UNQUANTIZED
    )
    return on_litert.operator_lines(
        case, "SOFTMAX", '"SoftmaxOptions", beta=1.0', codes={"y": of_y}
    )


def _read_onnx(node: OnnxNode) -> Operation:
    shape = node.shape(0)
    if node.opset >= 13:
        return "nn.softmax", {"x": shape}, {"axis": node.axis(-1)}
    axis = node.axis(1)  # before that, all the axes from this one on were taken as one
    return "nn.softmax", {"x": (math.prod(shape[:axis]), math.prod(shape[axis:]))}, {"axis": 1}


def _read_tflite(node: TfliteNode) -> Operation:
    if (beta := node.attributes.get("beta", 0)) != 1:
        raise LeftOut(f"its beta is {beta:g}, and nn.softmax has none")
    return "nn.softmax", {"x": node.shape(0)}, {"axis": len(node.shape(0)) - 1}


add_kernel(
    "nn.softmax",
    summary="softmax along an axis",
    inputs=ONE_INPUT,
    knobs={
        "dtype": QUANTIZED_DTYPES,
        "shape": SHAPE,
        "axis": AxisOf("shape"),
        "input_scale": Values(SCALES, when=QUANTIZED),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(in_place=True),
    },
    facts=AXIS_FACTS,
    exact_recipe="small",
    extras=dtype_extras(QUANTIZED_TYPES),
    oracle=oracle,
    settings=FLOAT_SETTINGS | STEP_SETTINGS,
    conventions=FLOAT_CONVENTIONS,
    sizes=row_sizes(its_axis, "axis == 1", "terms"),
    strategy=standard.ROWS,
    fill=fill_softmax,
    recipes=(*RECIPES, "masked"),
    bins=variable_rank_bins(
        QUANTIZED_DTYPES,
        groups=AXIS_GROUPS,
        crosses=[("tails", "dtype"), ("inner", "dtype"), ("inner", "tails")],
        events={
            **SPECIAL_EVENTS,
            **dict.fromkeys(
                ("exp_overflows_float16", "exp_overflows"), f"{FLOAT} and data == 'large'"
            ),
            "exp_underflows": f"{FLOAT} and data == 'negative'",
            **{
                name: f"{QUANTIZED} and terms > {n * 9 // 8} and input_scale < 0.00002"
                for name, n in TOTALS.items()
            },
        },
    ),
    frameworks={
        "onnxruntime": on_onnx.binding(partial(on_onnx.along_axis, "Softmax")),
        "torch": on_torch.binding("F.softmax(x, {axis})"),
        **on_litert.bindings(
            _litert_lines, on_litert.NO_16_BIT_FLOATS, "reduces_last", extras=QUANTIZED_TYPES
        ),
        "jax": on_jax.binding("jax.nn.softmax(x, {axis})"),
    },
)
add_parts(
    "nn.softmax",
    Parts(
        onnx={"Softmax": _read_onnx},
        tflite={"SOFTMAX": _read_tflite},
        c=CStarter("nn/norm/normalization.c"),
    ),
)
