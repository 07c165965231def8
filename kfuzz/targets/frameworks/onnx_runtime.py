"""ONNX Runtime's CPU provider."""

from types import MappingProxyType

from kfuzz.core.presets import PRESETS
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework

_MAX_POOLS = ("nn.max_pool1d", "nn.max_pool2d", "nn.max_pool3d")


class OnnxRuntime(Framework):
    name = "onnxruntime"
    arithmetic = MappingProxyType(
        # After a NaN, the vector maximum gives its other operand, which may be a pad's -inf.
        PRESETS["onnx"] | {"where": {f"kernel in {_MAX_POOLS}": {"nan": "lowest"}}}
    )
    distributions = r"onnxruntime([-_](gpu|directml|openvino|qnn|rocm|training))?|ort[-_]nightly.*"
    preamble = f"""\
import ctypes
import sys

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, parser

{POISON_HEAP}"""
