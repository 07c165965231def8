"""The parts that the declarations of the standard convolutions and pools share."""

from collections.abc import Mapping, Sequence
from functools import partial

from kfuzz.core.limits import Limits, Rule, unenforced
from kfuzz.operators.declare import add_kernel
from kfuzz.operators.kernel import Binding, Oracle, Settings
from kfuzz.operators.nn.bins import windowed_bins
from kfuzz.operators.nn.facts import INT8, tflite_padding
from kfuzz.operators.nn.matmul import SIZE
from kfuzz.operators.nn.oracles import UPWARD
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, STEP, Knobs, knobs_of
from kfuzz.strategies import nn_data
from kfuzz.strategies.nn import WINDOWED

RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")
SETTINGS: dict[str, tuple[str | bool, ...]] = {
    # Of int8 requantisation. "any" admits a float32 product too.
    "rounding": ("double", "single", "any"),
    "padding": ("any", "tflite"),
    # Whether it takes any multiplier from 0, a shift of -31, a weight of -128 and sums that wrap.
    "extremes": (False, True),
    # Of float16 and bfloat16 sums. "any" admits the data's own type too.
    "accumulator": ("any", "float32"),
}
ROUNDINGS = {
    "double rounding": {"rounding": "double"},
    "single rounding": {"rounding": "single"},
    "double rounding whose shift takes ties upward": {"rounding": UPWARD},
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
CLAMP: Knobs = {
    "act_min": Values(range(-128, 128), default=-128, when=INT8),
    "act_max": Values(range(-128, 128), default=127, when=INT8),
}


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
        knobs={"dtype": dtypes, **knobs, **CLAMP, **OPTIONS},
        facts=facts,
        rules=[*rules, Rule("clamp-in-order", "act_min <= act_max", enforced=False)],
        oracle=oracle,
        strategy=WINDOWED,
        fill=nn_data.fill,
        recipes=RECIPES,
        bins=windowed_bins(knobs, dtypes, OPTIONS, events),
        frameworks=frameworks,
        settings=SETTINGS,
        configure=partial(_limits_of_settings, knobs),
        conventions=ROUNDINGS if "multiplier" in inputs else {},
    )


def _limits_of_settings(knobs: Knobs, settings: Settings) -> Limits:
    rules = tflite_padding(knobs) if settings["padding"] == "tflite" else {}
    facts = {"extremes": "True"} if settings["extremes"] else {}  # the data recipes read it
    return Limits(unenforced(rules), facts)
