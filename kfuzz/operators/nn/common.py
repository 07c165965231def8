"""The parts that the declarations of the standard convolutions and pools share."""

from collections.abc import Mapping, Sequence
from functools import partial

from kfuzz.core.limits import Limits, Rule, unenforced
from kfuzz.operators import conventions
from kfuzz.operators.kernel import Binding, Oracle, Settings
from kfuzz.operators.nn.bins import windowed_bins
from kfuzz.operators.nn.declare import add_nn_kernel
from kfuzz.operators.nn.facts import Axes, tflite_padding
from kfuzz.operators.nn.formats import Formats, limits_of_settings
from kfuzz.operators.terms import Tensor, Values
from kfuzz.operators.window import FLAG, GAP, SIZE, STEP, Knobs, knobs_of
from kfuzz.strategies import nn_data
from kfuzz.strategies.images import SIX_PADS
from kfuzz.strategies.nn import WINDOWED

RECIPES = ("uniform", "small", "position", "onehot", "ties", "extremes", "cancel", "specials")
# The code paths of frameworks. Each is drawn only for a framework whose binding names it.
OPTIONS = {
    # Between them, these select every version of the four operators since opset 7.
    "opset": Values((19, 18, 11, 10, 7, 22), option=True),
    "ort_optimize": Values(FLAG, option=True),
    "memory_format": Values(("contiguous", "channels_last"), option=True),
    "mkldnn": Values(FLAG, option=True),
    "resolver": Values(("reference", "optimized", "xnnpack"), option=True),
    "quantized_engine": Values(("x86", "fbgemm", "onednn", "qnnpack"), option=True),
}
# By the number of spatial axes, as in a kernel's name.
AXES = {rank: SIX_PADS[-rank:] for rank in (2, 1, 3)}


def window_knobs(axes: Axes) -> Knobs:
    def of_each(*names: str) -> list[str]:
        return [axis.spell(name) for name in names for axis in axes]

    return {
        **knobs_of(SIZE, *of_each("{size}", "kernel_{a}")),
        **knobs_of(STEP, *of_each("stride_{a}", "dilation_{a}")),
        **knobs_of(GAP, *(pad for axis in axes for pad in (axis.before, axis.after))),
    }


def image(axes: Axes, channels: str) -> Tensor:
    shape = ("batch", channels, *(axis.size for axis in axes))
    return Tensor("dtype", shape, order=f"NC{letters(axes)}")


def letters(axes: Axes) -> str:
    return "".join(axis.letter for axis in axes).upper()


def add_windowed_kernel(
    name: str,
    *,
    summary: str,
    dtypes: Sequence[str],
    inputs: Mapping[str, Tensor],
    knobs: Knobs,
    formats: Formats,
    facts: Mapping[str, str],
    rules: Sequence[Rule],
    oracle: Oracle,
    events: Mapping[str, str],
    frameworks: Mapping[str, Binding],
    settings: conventions.Choices,
    other_ways: Mapping[str, Settings],
) -> None:
    add_nn_kernel(
        name,
        summary=summary,
        inputs={**inputs, **formats.inputs},
        knobs={"dtype": dtypes, **knobs, **formats.knobs, **OPTIONS},
        facts={**facts, **formats.facts},
        rules=[*rules, *formats.rules],
        extras=formats.extras,
        oracle=oracle,
        strategy=WINDOWED,
        fill=nn_data.fill,
        recipes=RECIPES,
        bins=windowed_bins(knobs, dtypes, formats, OPTIONS, events),
        frameworks=frameworks,
        settings={**conventions.REQUANTIZATION, "padding": ("any", "tflite"), **settings},
        configure=partial(_limits_of_settings, knobs),
        conventions=other_ways,
    )


def _limits_of_settings(knobs: Knobs, settings: Settings) -> Limits:
    rules = tflite_padding(knobs) if settings["padding"] == "tflite" else {}
    return Limits(unenforced(rules)) + limits_of_settings(settings)
