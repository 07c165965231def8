"""Activation functions, whose error is measured in ULPs.

docs/reference/library-operators.md has the bounds.
"""

from functools import partial
from typing import Any

import numpy as np

from kfuzz import CaseWithFacts, Expectation, Expected, Refusal, Values, add_kernel
from kfuzz.bounds import (
    FORMATS,
    INFINITY_CONVENTIONS,
    INFINITY_SETTINGS,
    NAN_CONVENTIONS,
    NAN_SETTINGS,
    STEP_SETTINGS,
    ULP_SETTINGS,
    UNDER_ONE_STEP,
    Format,
    allow_any_where,
    allowed_steps,
    clamp_bounds,
    clamp_ends,
    codes_within,
    float_events,
    floats_between,
    maybe_flushed,
    real_values,
    require_nan,
    with_nan_setting,
)
from kfuzz.operators.nn.elementwise import activation_bindings
from kfuzz.operators.nn.elementwise.infinities import with_infinity_rule
from kfuzz.operators.nn.shared.dtypes import dtype_extras
from kfuzz.operators.nn.shared.fills import fill_activation
from kfuzz.operators.nn.shared.options import VARIABLE_RANK_OPTIONS
from kfuzz.operators.nn.shared.products import CLAMPS
from kfuzz.operators.nn.shared.sizes import row_sizes
from kfuzz.operators.nn.shared.variable_rank import (
    ONE_INPUT,
    QUANTIZED_DTYPES,
    QUANTIZED_TYPES,
    SHAPE,
    SHAPE_FACTS,
    SPECIAL_EVENTS,
    quantized_knobs,
    row_bins,
    shape_groups,
    tail_bins,
    variable_rank_bins,
)
from kfuzz.refs import ACTIVATIONS, activation
from kfuzz.strategies import RECIPES, standard
from kfuzz.toolkit import (
    Array,
    CStarter,
    LeftOut,
    OnnxNode,
    Operation,
    Params,
    Parts,
    Settings,
    TfliteNode,
    add_parts,
    view_knobs,
)

FUNCTIONS = (*ACTIVATIONS, "leaky_relu")
EXACT = ("relu", "relu6")
# These functions are x times a factor from 0 to 1, which libraries compute only to an ULP of 1.
GATED = ("gelu", "gelu_tanh", "silu", "hard_swish")
USUAL_ULPS = {"float32": 8, "float16": 2, "bfloat16": 2}
USUAL_STEPS = {"int8": 1.5, "int16": 32}
TABLE_SPACING = 128  # an int16 function is nearly always interpolated in a table of 513 values
ONNX_ALPHA = float(np.float32(0.01))  # the default of LeakyRelu
_ONNX_FUNCTIONS = {
    **{name: name.lower() for name in ("Relu", "Sigmoid", "Tanh", "Gelu", "Exp")},
    **{"HardSwish": "hard_swish", "LeakyRelu": "leaky_relu", "Clip": "relu6"},
}
_TFLITE_FUNCTIONS = {
    **{name: name.lower() for name in ("RELU", "RELU6", "TANH", "GELU", "EXP", "RSQRT")},
    **{"HARD_SWISH": "hard_swish", "LEAKY_RELU": "leaky_relu", "LOGISTIC": "sigmoid"},
}


@with_nan_setting
@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype.name in FORMATS:
        return Expectation(
            {"y": _expect_floats(case, FORMATS[x.dtype.name], settings)}, float_events(x)
        )
    if p["function"] == "rsqrt" and x.min() < p["input_zero_point"]:
        raise Refusal("no code stands for the root of a negative number")
    real = activation(real_values(case, "x", "input"), p["function"], p["alpha"])
    is_linear = p["function"] in (*EXACT, "leaky_relu")
    steps = allowed_steps(settings, UNDER_ONE_STEP if is_linear else USUAL_STEPS[x.dtype.name])
    is_in_table = x.dtype == np.int16 and not is_linear and settings["steps"] == "usual"
    if is_linear:  # a ReLU is a clamp, and so comes after the change of scale
        rescaled = real_values(case, "x", "input") / p["output_scale"]
        y = allow_any_where(codes_within(real, p, x.dtype.name, steps), np.abs(rescaled) >= 2**29)
        return Expectation({"y": y})
    if not is_in_table:
        return Expectation({"y": codes_within(real, p, x.dtype.name, steps)})
    clipped = real.clip(-(2**15) * p["output_scale"], 2**15 * p["output_scale"])
    return Expectation({"y": codes_within(clipped, p, "int16", steps + _interpolation_error(x, p))})


def _interpolation_error(x: Array, p: Params) -> Array:
    """Return the error of interpolating in a table over all int16 codes, in output steps.

    It is large only where the function bends sharply.
    """
    codes = np.arange(-(2**15) - TABLE_SPACING, 2**15 + 2 * TABLE_SPACING + 1, TABLE_SPACING)
    table = activation(codes * p["input_scale"], p["function"]) / p["output_scale"]
    bends = np.abs(np.diff(np.nan_to_num(table, nan=2**15).clip(-(2**15), 2**15), 2))
    entry = (x.astype(np.int64) + 2**15) // TABLE_SPACING
    # A table may move an entry to halve the error of the interval after it.
    return np.asarray(np.max([bends[entry + i] for i in range(3)], axis=0))


def _expect_floats(case: CaseWithFacts, output_format: Format, settings: Settings) -> Expected:
    function, inputs = case.params["function"], maybe_flushed(case.inputs["x"], output_format)
    results = np.array([activation(each, function, case.params["alpha"]) for each in inputs])
    x, value = inputs[0], results[0]
    ulps = USUAL_ULPS[output_format.dtype.name] if settings["ulps"] == "usual" else settings["ulps"]
    is_absolute = function == "sigmoid" or (
        function == "tanh" and settings["tanh_error"] == "absolute"
    )
    unit = _error_unit(
        function, x, np.full_like(value, 0.5) if is_absolute else value, output_format
    )
    error = 0 if function in EXACT else np.where(np.isfinite(value), ulps * unit, 0)
    low, high = results.min(axis=0) - error, results.max(axis=0) + error
    if clamp := CLAMPS.get(function):
        ends = np.min(inputs, axis=0), np.max(inputs, axis=0)
        low, high = clamp_bounds(*ends, output_format, clamp)
    y = floats_between(value, low, high, output_format)
    # A gate multiplies an infinity by 0, and a cube or a product on the way may overflow.
    may_overflow = function in GATED and np.abs(x) > output_format.largest / 8
    if function == "exp":  # 2^n overflows before its product with a factor below 1 would
        may_overflow = (value > output_format.largest / 2) & (value < 2 * output_format.largest)
    # Newton's method squares the root, which may be flushed.
    y = allow_any_where(
        y,
        may_overflow
        | (function == "rsqrt" and (x < output_format.tiny) | (x > 1 / output_format.tiny)),
    )
    y = with_infinity_rule(require_nan(y, np.isnan(x), clamp_ends(clamp)), [x, value], settings)
    return Expected(y.value, y.low, y.high, error=None if function in EXACT else (value, unit))


def _error_unit(function: str, x: Array, value: Array, output_format: Format) -> Array:
    """Return the ULP in which each output's error is measured."""
    size = np.abs(value)
    if function in GATED:
        size = np.maximum(size, np.abs(x))
    unit = output_format.step(np.minimum(size, output_format.largest))
    # The two roundings in `x * log2(e)` can cost 2 * x ULPs, which is 8 of these units.
    if function == "exp":
        return np.asarray(unit * (1 + np.abs(x).clip(max=128) / 4))
    return np.maximum(unit, output_format.tiny / 2)  # a subnormal on the way may be flushed


def _read_onnx(function: str, node: OnnxNode) -> Operation:
    if function == "gelu" and node.attributes.get("approximate", b"none") != b"none":
        if node.attributes["approximate"] != b"tanh":
            raise LeftOut("its approximation is unknown")
        function = "gelu_tanh"
    if function == "relu6":
        low, high = (
            node.constant(index)[0] if node.has(index) else node.attributes.get(name, default)
            for index, name, default in ((1, "min", -np.inf), (2, "max", np.inf))
        )
        if low != 0 or high not in (6, np.inf, FORMATS["float32"].largest):
            raise LeftOut(f"it clips from {low:g} to {high:g}, which is neither ReLU nor ReLU6")
        function = "relu6" if high == 6 else "relu"
    return _layer(node, function, ONNX_ALPHA)


def _read_tflite(function: str, node: TfliteNode) -> Operation:
    if function == "gelu" and node.attributes.get("approximate"):
        function = "gelu_tanh"
    return _layer(node, function, 0.0)


def _layer(node: OnnxNode | TfliteNode, function: str, default_alpha: float) -> Operation:
    params: dict[str, Any] = {"function": function}
    if function == "leaky_relu":
        params["alpha"] = node.attributes.get("alpha", default_alpha)
    return "nn.activation", {"x": node.shape(0)}, params


add_kernel(
    "nn.activation",
    summary="an activation function: the ReLUs, sigmoid, tanh, GELU, SiLU, hard swish, exp, rsqrt",
    inputs=ONE_INPUT,
    knobs={
        "dtype": QUANTIZED_DTYPES,
        "shape": SHAPE,
        "function": FUNCTIONS,
        "alpha": Values(
            (0.25, 0.009999999776482582, 0.20000000298023224, 1.5), when="function == 'leaky_relu'"
        ),
        **quantized_knobs("input", "output"),
        **VARIABLE_RANK_OPTIONS,
        **view_knobs(in_place=True),
    },
    facts=SHAPE_FACTS,
    extras=dtype_extras(QUANTIZED_TYPES) | {"leaky_relu": "function == 'leaky_relu'"},
    oracle=oracle,
    settings={
        **ULP_SETTINGS,
        **STEP_SETTINGS,
        **NAN_SETTINGS,
        **INFINITY_SETTINGS,
        "tanh_error": ("relative", "absolute"),
    },
    conventions=NAN_CONVENTIONS | INFINITY_CONVENTIONS,
    sizes=row_sizes(),
    strategy=standard.ACTIVATION,
    fill=fill_activation,
    recipes=(*RECIPES, "every"),
    bins=variable_rank_bins(
        QUANTIZED_DTYPES,
        groups={
            **shape_groups(),
            "function": [f"function == {each!r}" for each in FUNCTIONS],
            "elements": row_bins("elements"),
            "tails": tail_bins("elements"),
            "every value": [
                "data == 'every' and dtype == 'int8' and elements >= 256",
                *(
                    f"data == 'every' and dtype == {each!r} and elements >= 65536"
                    for each in ("float16", "bfloat16", "int16")
                ),
            ],
        },
        crosses=[("function", "dtype"), ("function", "tails"), ("function", "every value")],
        events=SPECIAL_EVENTS,
    ),
    frameworks=activation_bindings.BINDINGS,
)
add_parts(
    "nn.activation",
    Parts(
        onnx={name: partial(_read_onnx, function) for name, function in _ONNX_FUNCTIONS.items()},
        tflite={
            name: partial(_read_tflite, function) for name, function in _TFLITE_FUNCTIONS.items()
        },
        c=CStarter("nn/elementwise/activation.c"),
    ),
)
