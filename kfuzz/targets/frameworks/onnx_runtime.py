"""ONNX Runtime's CPU provider."""

from types import MappingProxyType

from kfuzz.core.presets import PRESETS
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework


class OnnxRuntime(Framework):
    name = "onnxruntime"
    arithmetic = MappingProxyType(PRESETS["onnx"])
    distributions = r"onnxruntime([-_](gpu|directml|openvino|qnn|rocm|training))?|ort[-_]nightly.*"
    preamble = f"""\
import ctypes
import sys

import numpy as np
import onnxruntime as ort
from onnx import TensorProto, helper, numpy_helper, parser

{POISON_HEAP}"""
