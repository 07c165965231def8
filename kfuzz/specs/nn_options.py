"""The code paths of frameworks. Each is drawn only for a target whose limits name it."""

from kfuzz.space.signature import Knob, Role
from kfuzz.specs.window import flag

OPTIONS = (
    # Between them, these select every version of the four operators since opset 7.
    Knob("opset", (19, 18, 11, 10, 7, 22), 19, Role.OPTION),
    flag("ort_optimize", Role.OPTION),
    Knob("memory_format", ("contiguous", "channels_last"), "contiguous", Role.OPTION),
    flag("mkldnn", Role.OPTION),
    Knob("resolver", ("reference", "optimized", "xnnpack"), "reference", Role.OPTION),
)
