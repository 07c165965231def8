"""Activation functions, judged in units of the last place.

docs/reference/tolerances.md has the bounds.
"""

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.errors import Refusal
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import allow_any_where
from kfuzz.operators.float_events import float_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import near, ranked
from kfuzz.operators.terms import Values
from kfuzz.refs.functions import ACTIVATIONS, activation
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import plain_data, shapes

FUNCTIONS = (*ACTIVATIONS, "leaky_relu")
EXACT = ("relu", "relu6")
# Each is x times a factor from 0 to 1, and libraries get that factor right only to its place at 1.
GATED = ("gelu", "gelu_tanh", "silu", "hard_swish")
USUAL_ULPS = {"float32": 8, "float16": 2, "bfloat16": 2}
USUAL_STEPS = {"int8": 1.5, "int16": 32}
TABLE_SPACING = 128  # an int16 function is nearly always interpolated in a table of 513 values


@np.errstate(all="ignore")
def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
    p, x = case.params, case.inputs["x"]
    if x.dtype.name in FORMATS:
        return Expectation(
            {"y": _in_floats(case, FORMATS[x.dtype.name], settings)}, float_events(x)
        )
    if p["function"] == "rsqrt" and x.min() < p["input_zero_point"]:
        raise Refusal("no code stands for the root of a negative number")
    real = activation(near.real_values(case, "x", "input"), p["function"], p["alpha"])
    is_linear = p["function"] in (*EXACT, "leaky_relu")
    steps = near.steps_of(settings, near.UNDER_ONE_STEP if is_linear else USUAL_STEPS[x.dtype.name])
    is_in_table = x.dtype == np.int16 and not is_linear and settings["steps"] == "usual"
    if is_linear:  # a ReLU is a clamp, and so comes after the change of scale
        rescaled = near.real_values(case, "x", "input") / p["output_scale"]
        y = allow_any_where(
            near.codes_near(real, p, x.dtype.name, steps), np.abs(rescaled) >= 2**29
        )
        return Expectation({"y": y})
    if not is_in_table:
        return Expectation({"y": near.codes_near(real, p, x.dtype.name, steps)})
    held = real.clip(-(2**15) * p["output_scale"], 2**15 * p["output_scale"])
    return Expectation({"y": near.codes_near(held, p, "int16", steps + _interpolation_error(x, p))})


def _interpolation_error(x: Array, p: Params) -> Array:
    """In steps, for a table over all int16 codes. It is large only at a sharp bend."""
    codes = np.arange(-(2**15) - TABLE_SPACING, 2**15 + 2 * TABLE_SPACING + 1, TABLE_SPACING)
    table = activation(codes * p["input_scale"], p["function"]) / p["output_scale"]
    bends = np.abs(np.diff(np.nan_to_num(table, nan=2**15).clip(-(2**15), 2**15), 2))
    entry = (x.astype(np.int64) + 2**15) // TABLE_SPACING
    # A table may move an entry to halve the error of the interval after it.
    return np.asarray(np.max([bends[entry + i] for i in range(3)], axis=0))


def _in_floats(case: CaseWithFacts, form: Format, settings: Settings) -> Expected:
    function, inputs = case.params["function"], near.maybe_flushed(case.inputs["x"], form)
    results = np.array([activation(each, function, case.params["alpha"]) for each in inputs])
    x, value = inputs[0], results[0]
    ulps = USUAL_ULPS[form.dtype.name] if settings["ulps"] == "usual" else settings["ulps"]
    is_absolute = function == "sigmoid" or (
        function == "tanh" and settings["tanh_error"] == "absolute"
    )
    unit = last_place(function, x, np.full_like(value, 0.5) if is_absolute else value, form)
    error = 0 if function in EXACT else np.where(np.isfinite(value), ulps * unit, 0)
    y = near.floats_between(value, results.min(axis=0) - error, results.max(axis=0) + error, form)
    # A gate multiplies an infinity by 0, and a cube or a product on the way may overflow.
    may_overflow = function in GATED and np.abs(x) > form.largest / 8
    if function == "exp":  # 2^n overflows before its product with a factor below 1 would
        may_overflow = (value > form.largest / 2) & (value < 2 * form.largest)
    # Newton's method squares the root, which may be flushed.
    y = allow_any_where(
        y, may_overflow | (function == "rsqrt" and (x < form.tiny) | (x > 1 / form.tiny))
    )
    return Expected(y.value, y.low, y.high, error=None if function in EXACT else (value, unit))


def last_place(function: str, x: Array, value: Array, form: Format) -> Array:
    """The unit in which each output's error is measured."""
    size = np.abs(value)
    if function in GATED:
        size = np.maximum(size, np.abs(x))
    unit = form.step(np.minimum(size, form.largest))
    # The two roundings in `x * log2(e)` can cost 2 * x places, which is 8 of these units.
    if function == "exp":
        return np.asarray(unit * (1 + np.abs(x).clip(max=128) / 4))
    return np.maximum(unit, form.tiny / 2)  # a subnormal on the way may be flushed


ranked.add_ranked_kernel(
    "nn.activation",
    summary="an activation function: the ReLUs, sigmoid, tanh, GELU, SiLU, hard swish, exp, rsqrt",
    dtypes=ranked.QUANTIZED_DTYPES,
    inputs={"x": ("dtype", ("*shape",))},
    knobs={
        "shape": ranked.SHAPE,
        "function": FUNCTIONS,
        "alpha": Values(
            (0.25, 0.009999999776482582, 0.20000000298023224, 1.5), when="function == 'leaky_relu'"
        ),
        **ranked.quantized_knobs("input", "output"),
    },
    extras={"leaky_relu": "function == 'leaky_relu'"},
    in_place=True,
    oracle=oracle,
    settings={**near.ULPS, **near.STEPS, "tanh_error": ("relative", "absolute")},
    strategy=shapes.ACTIVATION,
    fill=plain_data.fill_activation,
    recipes=(*plain_data.RECIPES, "every"),
    groups={
        **ranked.shape_groups(),
        "function": [f"function == {each!r}" for each in FUNCTIONS],
        "elements": ranked.row_bins("elements"),
        "tails": ranked.tail_bins("elements"),
        "every value": [
            "data == 'every' and dtype == 'int8' and elements >= 256",
            *(
                f"data == 'every' and dtype == {each!r} and elements >= 65536"
                for each in ("float16", "bfloat16", "int16")
            ),
        ],
    },
    crosses=[("function", "dtype"), ("function", "tails"), ("function", "every value")],
    events=ranked.SPECIAL_EVENTS,
)
