"""A model of the CV18xx chips, on which you can test a driver of your own.

docs/guides/testing-cv18xx-drivers.md has an example, and lists the rules that the model checks.
"""

from kfuzz.devices.cv18xx.commands import Arithmetic, Axis, Compute, Matmul, Unit
from kfuzz.devices.cv18xx.layouts import channel_records, convolution_weight, from_planes, planes
from kfuzz.devices.cv18xx.tensors import Global, Local
from kfuzz.devices.cv18xx.tpu import Tpu

__all__ = [
    "Arithmetic",
    "Axis",
    "Compute",
    "Global",
    "Local",
    "Matmul",
    "Tpu",
    "Unit",
    "channel_records",
    "convolution_weight",
    "from_planes",
    "planes",
]
