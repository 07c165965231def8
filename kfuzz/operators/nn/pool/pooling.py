"""Declares the average and max pooling operators."""

from functools import partial

from kfuzz import Values, add_kernel
from kfuzz.bounds import (
    AVERAGE_CONVENTIONS,
    AVERAGE_SETTINGS,
    FLOAT_CONVENTIONS,
    FLOAT_SETTINGS,
    INFINITY_CONVENTIONS,
    INFINITY_SETTINGS,
    NAN_CONVENTIONS,
)
from kfuzz.operators.nn.pool import bindings, oracles, readers
from kfuzz.operators.nn.shared.dtypes import FLOAT, FLOAT32_ONLY, FLOATS, dtype_extras
from kfuzz.operators.nn.shared.formats import (
    ACTIVATION,
    FUSED,
    INTEGER,
    INTEGERS,
    Formats,
    clamp_knobs,
    clamp_rules,
)
from kfuzz.operators.nn.shared.options import WINDOW_OPTIONS
from kfuzz.operators.nn.shared.products import PRODUCT_RECIPES
from kfuzz.operators.nn.window.bins import windowed_bins
from kfuzz.operators.nn.window.facts import Axes, each_axis, product_of, sliding_facts
from kfuzz.operators.nn.window.knobs import (
    AXES,
    WINDOW_SETTINGS,
    image,
    window_knobs,
    window_limits,
)
from kfuzz.strategies import standard
from kfuzz.toolkit import (
    FLAG,
    RTL_IMAGE,
    RTL_WINDOW,
    SIZE,
    CStarter,
    Knobs,
    Parts,
    RtlStarter,
    add_parts,
    knobs_of,
    unenforced,
    view_knobs,
    window_sizes,
)

_RULES = {
    # In ceil mode the only window may be a partial one.
    "window-fits-{a}": (
        "span_{a} <= extent_{a} or (ceil_mode and span_{a} < extent_{a} + stride_{a})"
    ),
    # With a longer pad, several windows start in it, and frameworks drop one, all or none of them.
    "ceil-mode-pad-{a}": "not ceil_mode or {after} < span_{a}",
}
_AVERAGE_EVENTS = {
    "negative_sum": "dtype != 'uint8' and data == 'uniform'",
    "positive_tie": f"{INTEGER} and data == 'ties' and taps > 1",
    "negative_tie": "dtype in ('int8', 'int16') and data == 'ties' and taps > 1",
    "sum_past_float16": "dtype == 'float16' and data == 'extremes' and taps > 3",
    "judged_exactly": f"{FLOAT} and data == 'small'",
    "empty_window": "window_in_padding and not count_include_pad",
    "sum_past_16_bits": f"{INTEGER} and data == 'extremes' and taps > 256 and valid_padding",
}
_MAXIMUM_EVENTS = {
    "empty_window": "window_in_padding",
    "negative_maximum": "dtype != 'uint8' and data == 'specials'",
    "lowest_maximum": f"not ({FLOAT}) and data == 'extremes'",
}
_RECIPROCAL = {"a reciprocal that is rounded to the data's format": {"rounded_reciprocal": True}}
_DTYPES = (*FLOATS, *INTEGERS)
_RTL_STARTER = RtlStarter(
    "nn/pool/pool.sv", [*RTL_WINDOW, "act_min", "act_max"], RTL_IMAGE, ["dtype == int8"]
)


def _formats(knobs: Knobs, is_clamped: str, extras: dict[str, str]) -> Formats:
    outputs = "dtype == 'int16'", "dtype == 'uint8'"
    knobs = knobs | clamp_knobs(is_clamped, *outputs)
    knobs["activation"] = Values(ACTIVATION.values, when=FLOAT)
    rules = clamp_rules(outputs[0], f"{outputs[1]} and ({is_clamped})")
    return Formats(knobs, {}, {}, rules, extras | {"activation": FUSED})


_AVERAGE_FORMATS = _formats(
    {"count_overhang": Values(FLAG, when=f"{FLOAT} and ceil_mode and count_include_pad")},
    INTEGER,
    dtype_extras(("uint8", "int16")) | {"count_overhang": "count_overhang"},
)
_MAXIMUM_FORMATS = _formats(
    {"has_clamp": Values(FLAG, when="dtype in ('uint8', 'int16')")},
    "dtype == 'int8' or has_clamp",
    {"clamp": "has_clamp"},
)


def _knobs(axes: Axes) -> Knobs:
    return {**knobs_of(SIZE, "batch", "channels"), **window_knobs(axes), "ceil_mode": FLAG}


def _facts(axes: Axes) -> dict[str, str]:
    return {
        **sliding_facts(_knobs(axes)),
        "filters": "channels",
        "outputs": f"batch * channels * {product_of(axes, 'out_{a}')}",
        "work": "outputs * taps",
        "footprint": f"batch * channels * {product_of(axes, 'extent_{a}')}",
    }


def _declare_average(axes: Axes) -> None:
    name, formats, is_2d = f"nn.avg_pool{len(axes)}d", _AVERAGE_FORMATS, len(axes) == 2
    knobs = _knobs(axes) | {"count_include_pad": Values(FLAG, when=FLOAT)}
    add_kernel(
        name,
        summary="average pooling, with ceil mode",
        inputs={"x": image(axes, "channels")},
        knobs={"dtype": _DTYPES, **knobs, **formats.knobs, **WINDOW_OPTIONS, **view_knobs()},
        facts=_facts(axes),
        rules=[*unenforced(each_axis(axes, _RULES)), *formats.rules],
        extras=formats.extras,
        oracle=oracles.average,
        settings={
            **WINDOW_SETTINGS,
            **FLOAT_SETTINGS,
            **INFINITY_SETTINGS,
            **AVERAGE_SETTINGS,
            "rounded_reciprocal": (False, True),
        },
        configure=partial(window_limits, knobs),
        conventions=AVERAGE_CONVENTIONS | _RECIPROCAL | FLOAT_CONVENTIONS | INFINITY_CONVENTIONS,
        strategy=standard.WINDOWED,
        fill=standard.fill_windowed,
        recipes=PRODUCT_RECIPES,
        bins=windowed_bins(knobs, _DTYPES, formats, WINDOW_OPTIONS, _AVERAGE_EVENTS),
        sizes=window_sizes(knobs),
        frameworks=bindings.average(axes, knobs),
    )
    add_parts(
        name,
        Parts(
            onnx=readers.ONNX_AVERAGE,
            tflite=readers.TFLITE_AVERAGE if is_2d else {},
            c=CStarter("nn/pool/avg_pool.c", [FLOAT32_ONLY, "not ceil_mode"]),
            rtl=_RTL_STARTER if is_2d else None,
        ),
    )


def _declare_maximum(axes: Axes) -> None:
    name, formats, is_2d = f"nn.max_pool{len(axes)}d", _MAXIMUM_FORMATS, len(axes) == 2
    knobs = _knobs(axes)
    add_kernel(
        name,
        summary="max pooling, with ceil mode",
        inputs={"x": image(axes, "channels")},
        knobs={"dtype": _DTYPES, **knobs, **formats.knobs, **WINDOW_OPTIONS, **view_knobs()},
        facts=_facts(axes),
        rules=[*unenforced(each_axis(axes, _RULES)), *formats.rules],
        extras=formats.extras,
        oracle=oracles.maximum,
        settings={**WINDOW_SETTINGS, **FLOAT_SETTINGS, **INFINITY_SETTINGS},
        conventions=NAN_CONVENTIONS | INFINITY_CONVENTIONS,
        configure=partial(window_limits, knobs),
        strategy=standard.WINDOWED,
        fill=standard.fill_windowed,
        recipes=PRODUCT_RECIPES,
        bins=windowed_bins(knobs, _DTYPES, formats, WINDOW_OPTIONS, _MAXIMUM_EVENTS),
        sizes=window_sizes(knobs),
        frameworks=bindings.maximum(axes, knobs),
    )
    add_parts(
        name,
        Parts(
            onnx=readers.ONNX_MAXIMUM,
            tflite=readers.TFLITE_MAXIMUM if is_2d else {},
            c=CStarter("nn/pool/max_pool.c"),
            rtl=_RTL_STARTER if is_2d else None,
        ),
    )


for _axes in AXES.values():
    _declare_average(_axes)
    _declare_maximum(_axes)
