"""The parts that the declarations of the standard convolutions and pools share."""

from collections.abc import Mapping, Sequence
from functools import partial

from kfuzz.core.limits import Limits, Rule, unenforced
from kfuzz.operators import requantization
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import Binding, Oracle, Settings
from kfuzz.operators.nn.bins import windowed_bins
from kfuzz.operators.nn.facts import INT8, tflite_padding
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of
from kfuzz.refs.nn_formats import INPUT_FORMATS
from kfuzz.strategies import nn_data
from kfuzz.strategies.nn import WINDOWED

RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")
FLOAT_SETTINGS: dict[str, tuple[str | bool, ...]] = {
    # Of float16 and bfloat16 sums. "any" admits the data's own type too.
    "accumulator": ("any", "float32"),
}
# For kernels that multiply two tensors.
PRODUCT_SETTINGS = FLOAT_SETTINGS | {"input_precision": ("float32", *INPUT_FORMATS)}
PRECISIONS = {
    "a unit that rounds float32 inputs to TF32": {"input_precision": "tf32"},
    "a unit that rounds float32 inputs to bfloat16": {"input_precision": "bfloat16"},
}
# The code paths of frameworks. Each is drawn only for a framework whose binding names it.
OPTIONS = {
    # Between them, these select every version of the four operators since opset 7.
    "opset": Values((19, 18, 11, 10, 7, 22), option=True),
    "ort_optimize": Values(FLAG, option=True),
    "memory_format": Values(("contiguous", "channels_last"), option=True),
    "mkldnn": Values(FLAG, option=True),
    "resolver": Values(("reference", "optimized", "xnnpack"), option=True),
}

WINDOW: Knobs = {
    **knobs_of(SIZE, "height", "width", "kernel_h", "kernel_w"),
    **knobs_of(STEP, "stride_h", "stride_w", "dilation_h", "dilation_w"),
    **knobs_of(GAP, "pad_top", "pad_bottom", "pad_left", "pad_right"),
}
ZERO_POINT = Values(range(-128, 128), when=INT8)


def add_windowed_kernel(
    name: str,
    *,
    summary: str,
    dtypes: Sequence[str],
    inputs: Mapping[str, Tensor],
    knobs: Knobs,
    facts: Mapping[str, str],
    rules: Sequence[Rule],
    oracle: Oracle,
    events: Mapping[str, str],
    frameworks: Mapping[str, Binding],
) -> None:
    add_kernel(
        name,
        summary=summary,
        inputs=inputs,
        knobs={"dtype": dtypes, **knobs, **requantization.clamp_knobs(INT8), **OPTIONS},
        facts=facts,
        rules=[*rules, requantization.CLAMP_IN_ORDER],
        oracle=oracle,
        strategy=WINDOWED,
        fill=nn_data.fill,
        recipes=RECIPES,
        bins=windowed_bins(knobs, dtypes, OPTIONS, events),
        frameworks=frameworks,
        settings={
            **requantization.SETTINGS,
            "padding": ("any", "tflite"),
            **(PRODUCT_SETTINGS if "weight" in inputs else FLOAT_SETTINGS),
        },
        configure=partial(_limits_of_settings, knobs),
        conventions=requantization.ROUNDINGS | PRECISIONS if "weight" in inputs else {},
    )


def _limits_of_settings(knobs: Knobs, settings: Settings) -> Limits:
    rules = tflite_padding(knobs) if settings["padding"] == "tflite" else {}
    return Limits(unenforced(rules), requantization.facts_of_settings(settings))
