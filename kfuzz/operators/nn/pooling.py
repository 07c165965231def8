"""Average and max pooling, along one, two or three axes."""

from kfuzz.core.limits import unenforced
from kfuzz.operators import conventions
from kfuzz.operators.nn import (
    common,
    formats,
    on_jax,
    on_litert,
    on_onnx,
    on_torch,
    on_tosa,
    oracles,
)
from kfuzz.operators.nn.bins import AVERAGE_EVENTS, MAXIMUM_EVENTS
from kfuzz.operators.nn.facts import FLOAT, FLOATS, Axes, each_axis, product_of, sliding_facts
from kfuzz.operators.nn.settings import FLOAT_SETTINGS
from kfuzz.operators.terms import Values
from kfuzz.operators.window import FLAG, SIZE, Knobs, knobs_of

_RULES = {
    # In ceil mode the only window may be a partial one.
    "window-fits-{a}": (
        "span_{a} <= extent_{a} or (ceil_mode and span_{a} < extent_{a} + stride_{a})"
    ),
    # With a longer pad, several windows start in it, and frameworks drop one, all or none of them.
    "ceil-mode-pad-{a}": "not ceil_mode or {after} < span_{a}",
}


def _formats(knobs: Knobs, is_clamped: str, extras: dict[str, str]) -> formats.Formats:
    outputs = "dtype == 'int16'", "dtype == 'uint8'"
    knobs = knobs | formats.clamp_knobs(is_clamped, *outputs)
    knobs["activation"] = Values(formats.ACTIVATION.values, when=FLOAT)
    rules = formats.clamp_rules(outputs[0], f"{outputs[1]} and ({is_clamped})")
    return formats.Formats(knobs, {}, {}, rules, extras | {"activation": formats.FUSED})


_OF_AVERAGE = _formats(
    {"count_overhang": Values(FLAG, when=f"{FLOAT} and ceil_mode and count_include_pad")},
    formats.INTEGER,
    formats.dtype_extras(("uint8", "int16")) | {"count_overhang": "count_overhang"},
)
_OF_MAXIMUM = _formats(
    {"has_clamp": Values(FLAG, when="dtype in ('uint8', 'int16')")},
    "dtype == 'int8' or has_clamp",
    {"clamp": "has_clamp"},
)


def _add_pools(axes: Axes) -> None:
    rank = len(axes)
    knobs = {**knobs_of(SIZE, "batch", "channels"), **common.window_knobs(axes), "ceil_mode": FLAG}
    average_knobs: Knobs = {**knobs, "count_include_pad": Values(FLAG, when=FLOAT)}
    facts = {
        **sliding_facts(knobs),
        "filters": "channels",
        "outputs": f"batch * channels * {product_of(axes, 'out_{a}')}",
        "work": "outputs * taps",
        "footprint": f"batch * channels * {product_of(axes, 'extent_{a}')}",
    }
    inputs, rules = {"x": common.image(axes, "channels")}, unenforced(each_axis(axes, _RULES))
    average = {"onnxruntime": on_onnx.average_pool(axes), "torch": on_torch.average_pool(axes)}
    maximum = {"onnxruntime": on_onnx.max_pool(axes), "torch": on_torch.max_pool(axes)}
    average["jax"], maximum["jax"] = on_jax.AVERAGE_POOL, on_jax.MAX_POOL
    if rank == 2:
        average["litert"] = on_litert.pool("AVERAGE_POOL_2D", average_knobs)
        maximum["litert"] = on_litert.pool("MAX_POOL_2D", knobs)
        average["tosa"] = on_tosa.pool("AVG_POOL2D", axes)
        maximum["tosa"] = on_tosa.pool("MAX_POOL2D", axes)
    common.add_windowed_kernel(
        f"nn.avg_pool{rank}d",
        summary="average pooling, with ceil mode",
        dtypes=(*FLOATS, *formats.INTEGERS),
        inputs=inputs,
        knobs=average_knobs,
        formats=_OF_AVERAGE,
        facts=facts,
        rules=rules,
        oracle=oracles.average,
        events=AVERAGE_EVENTS,
        frameworks=average,
        settings=FLOAT_SETTINGS | conventions.AVERAGE,
        other_ways=conventions.OF_AVERAGE,
    )
    common.add_windowed_kernel(
        f"nn.max_pool{rank}d",
        summary="max pooling, with ceil mode",
        dtypes=(*FLOATS, *formats.INTEGERS),
        inputs=inputs,
        knobs=knobs,
        formats=_OF_MAXIMUM,
        facts=facts,
        rules=rules,
        oracle=oracles.maximum,
        events=MAXIMUM_EVENTS,
        frameworks=maximum,
        settings=FLOAT_SETTINGS,
        other_ways={},
    )


for _axes in common.AXES.values():
    _add_pools(_axes)
