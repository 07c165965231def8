"""Softmax, layer norm and RMS norm. docs/reference/tolerances.md derives their bounds."""

import math

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.operators.bounds import accumulator_format, allow_any_where
from kfuzz.operators.float_events import float_events
from kfuzz.operators.kernel import Settings
from kfuzz.operators.nn import attention_bounds, near, ranked
from kfuzz.operators.nn.facts import FLOAT, FLOATS
from kfuzz.operators.nn.ranked import QUANTIZED
from kfuzz.operators.nn.settings import FLOAT_SETTINGS
from kfuzz.operators.terms import AxisOf, Values
from kfuzz.refs import functions
from kfuzz.refs.nn_formats import FORMATS, Format
from kfuzz.strategies import plain_data, shapes

# What converters give a quantised softmax, whose values lie from 0 to 1.
SOFTMAX_OUTPUTS = {
    "int8": {"output_scale": 2.0**-8, "output_zero_point": -128},
    "int16": {"output_scale": 2.0**-15, "output_zero_point": 0},
}
SOFTMAX_STEPS = {"int8": 1.5, "int16": 32}
EXP_STEPS = 2  # of an int16 table, which ends at exp(-10) instead of at 0
# The difference from the mean, the root and its reciprocal, two products, the bias, and one spare.
NORM_ROUNDINGS = 7
STATISTIC_ROUNDINGS = 4  # beside a sum's additions: a difference, its square, and the division
TOTALS = {f"total_reaches_{n}": n for n in (256, 512, 4096)}
EPSILONS = tuple(float(np.float32(each)) for each in (1e-5, 1e-6, 1e-3, 1e-12, 0.1))


@np.errstate(all="ignore")
def _softmax(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, axis = case.inputs["x"], case.params["axis"]
    if x.dtype.name not in FORMATS:
        real = functions.softmax(x.astype(np.float64) * case.params["input_scale"], axis)
        steps: float | Array = near.steps_of(settings, SOFTMAX_STEPS[x.dtype.name])
        if x.dtype == np.int16 and settings["steps"] == "usual":
            # The errors of all the exponentials add up in the total, which is 1 over the maximum.
            steps = steps + EXP_STEPS * x.shape[axis] * real * real.max(axis, keepdims=True)
        y = near.codes_near(real, SOFTMAX_OUTPUTS[x.dtype.name], x.dtype.name, steps)
        # Of the exponentials, where the largest is 1. Fixed-point kernels have few bits for it.
        total = 1 / real.max(axis).min()
        return Expectation({"y": y}, {name: bool(total >= n) for name, n in TOTALS.items()})
    arithmetic = attention_bounds.arithmetic_of(x, settings)
    form, scores = arithmetic.form, np.moveaxis(x.astype(np.float64), axis, -1)
    top = scores.max(axis=-1, keepdims=True)
    least, most, counted = attention_bounds.softmax_weights(scores, np.zeros(1), top, arithmetic)
    growth = attention_bounds.growth_of_division(counted, scores.shape[-1], arithmetic)
    low, high = least / growth - form.tiny, most * growth + form.tiny
    low, high = (np.moveaxis(each, -1, axis) for each in (low.clip(min=0), high))
    y = near.floats_between(functions.softmax(x, axis), low, high, form)
    sizes = np.where(scores == -np.inf, 0, np.abs(scores))
    is_too_large = ~(2 * sizes.max(axis=-1, keepdims=True) < form.largest)
    events = float_events(x) | {
        "exp_overflows_float16": bool((top > math.log(FORMATS["float16"].largest)).any()),
        "exp_overflows": bool((top > attention_bounds.LARGEST_EXPONENT).any()),
        "exp_underflows": bool((top < -attention_bounds.LARGEST_EXPONENT).any()),
    }
    return Expectation({"y": allow_any_where(y, np.moveaxis(is_too_large, -1, axis))}, events)


@np.errstate(all="ignore")
def _norm(case: CaseWithFacts, settings: Settings) -> Expectation:
    x, weight, bias = (case.inputs.get(name, np.zeros(1)) for name in ("x", "weight", "bias"))
    form, wide = FORMATS[x.dtype.name], accumulator_format(x.dtype, settings)
    epsilon, is_centred = case.params["epsilon"], "has_bias" in case.facts
    if is_centred:
        value = functions.layer_norm(x, weight, bias, epsilon)
    else:
        value = functions.rms_norm(x, weight, epsilon)
    inputs = (each.astype(np.float64) for each in (x, weight, bias))
    y, variance = _norm_bounds(
        value, *inputs, epsilon=epsilon, is_centred=is_centred, form=form, wide=wide
    )
    events = float_events(x) | {"epsilon_matters": bool((variance < 10 * epsilon).any())}
    return Expectation({"y": y}, events)


def _norm_bounds(
    value: Array,
    x: Array,
    weight: Array,
    bias: Array,
    *,
    epsilon: float,
    is_centred: bool,
    form: Format,
    wide: Format,
) -> tuple[Expected, Array]:
    """The variance may be that of centred values, or the mean square less the mean's square."""

    def mean_of(values: Array) -> Array:
        return np.asarray(values.mean(axis=-1, keepdims=True))

    length, unit = x.shape[-1], form.unit + FORMATS["float32"].unit
    # Adding 0 rounds nothing, but a centred value is seldom 0.
    terms = length if is_centred else np.count_nonzero(x, axis=-1, keepdims=True)
    growth = np.expm1((terms + STATISTIC_ROUNDINGS) * math.log1p(wide.unit * (1 + 2.0**-11)))
    mean, square = mean_of(x) * is_centred, mean_of(x * x)
    mean_error = (growth * mean_of(np.abs(x)) + unit * np.abs(mean)) * is_centred + form.tiny
    flushed = np.where(np.abs(x) < form.tiny, np.abs(x), 0)  # what flushing an input can lose
    mean_error += mean_of(flushed) * is_centred
    variance = mean_of((x - mean) ** 2)
    spread = growth * square + mean_error * (2 * np.abs(mean) + mean_error)
    spread += 2 * unit * (variance + epsilon) + 3 * wide.tiny + 2 * form.tiny * np.sqrt(square)
    least = variance + epsilon - spread
    root, most_root = (variance + epsilon) ** -0.5, least**-0.5
    centred = np.abs(x - mean)
    centred_error = mean_error + flushed * is_centred
    # A subnormal difference from the mean may be flushed too.
    may_vanish = is_centred & (centred < form.tiny + centred_error)
    centred_error = np.where(may_vanish, np.maximum(centred_error, centred), centred_error)
    error = np.abs(weight) * (centred * (most_root - root) + centred_error * most_root)
    # Some kernels scale x and the mean apart, and subtract afterwards.
    sizes = (np.abs(x) + np.abs(mean)) * most_root * np.abs(weight) + np.abs(bias)
    error += math.expm1(NORM_ROUNDINGS * math.log1p(unit)) * sizes
    error += form.tiny * (2 + np.abs(weight) + centred * most_root)
    y = near.floats_between(value, value - error, value + error, form)
    may_overflow = (4 * square * length > wide.largest) | (
        2 * np.maximum(sizes, most_root) > form.largest
    )
    return allow_any_where(y, ~(least > 0) | may_overflow), variance


ranked.add_ranked_kernel(
    "nn.softmax",
    summary="softmax along an axis",
    dtypes=ranked.QUANTIZED_DTYPES,
    inputs={"x": ("dtype", ("*shape",))},
    knobs={
        "shape": ranked.SHAPE,
        "axis": AxisOf("shape"),
        "input_scale": Values(ranked.SCALES, when=QUANTIZED),
    },
    facts=ranked.AXIS_FACTS,
    in_place=True,
    oracle=_softmax,
    settings=FLOAT_SETTINGS | near.STEPS,
    strategy=shapes.ROWS,
    fill=plain_data.fill_search,
    groups=ranked.AXIS_GROUPS,
    crosses=[("tails", "dtype"), ("inner", "dtype"), ("inner", "tails")],
    events={
        **ranked.SPECIAL_EVENTS,
        **dict.fromkeys(("exp_overflows_float16", "exp_overflows"), f"{FLOAT} and data == 'large'"),
        "exp_underflows": f"{FLOAT} and data == 'negative'",
        **{
            name: f"{QUANTIZED} and terms > {n * 9 // 8} and input_scale < 0.00002"
            for name, n in TOTALS.items()
        },
    },
)

for _name, _optional in (("layer_norm", ["bias"]), ("rms_norm", [])):
    ranked.add_ranked_kernel(
        f"nn.{_name}",
        summary=f"{'layer' if _optional else 'root mean square'} normalisation over the last axis",
        dtypes=FLOATS,
        inputs={
            "x": ("dtype", ("*shape",)),
            **dict.fromkeys(["weight", *_optional], ("dtype", ("shape_last",))),
        },
        optional=_optional,
        knobs={"shape": ranked.SHAPE, "epsilon": EPSILONS},
        facts={"rows": "prod(shape) // shape_last"},
        in_place=True,
        oracle=_norm,
        settings=FLOAT_SETTINGS,
        strategy=shapes.ROWS,
        fill=plain_data.fill_norm,
        groups={
            **ranked.shape_groups(),
            "row": ranked.row_bins("shape_last"),
            "tails": ranked.tail_bins("shape_last"),
            "rows": ["rows == 1", *ranked.tail_bins("rows")],
            "bias": ["has_bias", "not has_bias"] if _optional else [],
        },
        crosses=[("tails", "dtype"), ("tails", "rows"), ("tails", "bias")],
        events=ranked.SPECIAL_EVENTS | {"epsilon_matters": "data == 'tiny'"},
    )
