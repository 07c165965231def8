"""The knobs and the input of a sliding window, and the limits that a target's settings add."""

from kfuzz import Limits, Tensor
from kfuzz.bounds import REQUANTIZATION_SETTINGS
from kfuzz.operators.nn.shared.formats import limits_of_settings
from kfuzz.operators.nn.window.facts import Axes, tflite_padding
from kfuzz.toolkit import GAP, SIX_PADS, SIZE, STEP, Knobs, Settings, knobs_of, unenforced

WINDOW_SETTINGS = {**REQUANTIZATION_SETTINGS, "padding": ("any", "tflite")}
# By the number of spatial axes, as in a kernel's name.
AXES = {rank: SIX_PADS[-rank:] for rank in (2, 1, 3)}


def window_knobs(axes: Axes) -> Knobs:
    def per_axis_names(*names: str) -> list[str]:
        return [axis.spell(name) for name in names for axis in axes]

    return {
        **knobs_of(SIZE, *per_axis_names("{size}", "kernel_{a}")),
        **knobs_of(STEP, *per_axis_names("stride_{a}", "dilation_{a}")),
        **knobs_of(GAP, *(pad for axis in axes for pad in (axis.before, axis.after))),
    }


def image(axes: Axes, channels: str) -> Tensor:
    shape = ("batch", channels, *(axis.size for axis in axes))
    return Tensor("dtype", shape, order=f"NC{letters(axes)}")


def letters(axes: Axes) -> str:
    return "".join(axis.letter for axis in axes).upper()


def window_limits(knobs: Knobs, settings: Settings) -> Limits:
    rules = tflite_padding(knobs) if settings["padding"] == "tflite" else {}
    return Limits(unenforced(rules)) + limits_of_settings(settings)
