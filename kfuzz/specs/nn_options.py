"""The code paths of frameworks. Each is drawn only for a target whose limits name it."""

from kfuzz.core.signature import Knob, Role
from kfuzz.specs.window import flag

OPTIONS = (
    Knob("opset", (19, 11, 12, 22), 19, Role.OPTION),
    flag("ort_optimize", Role.OPTION),
    Knob("memory_format", ("contiguous", "channels_last"), "contiguous", Role.OPTION),
    flag("mkldnn", Role.OPTION),
    Knob("resolver", ("reference", "optimized", "xnnpack"), "reference", Role.OPTION),
)
