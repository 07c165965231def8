"""Inference frameworks as targets. Each is imported only when it starts, in the guarded child."""

from kfuzz.targets.frameworks.base import Framework
from kfuzz.targets.frameworks.jax_cpu import Jax
from kfuzz.targets.frameworks.litert import LiteRT
from kfuzz.targets.frameworks.onnx_runtime import OnnxRuntime
from kfuzz.targets.frameworks.pytorch import Torch
from kfuzz.targets.frameworks.tflite_micro import TFLiteMicro
from kfuzz.targets.frameworks.tosa import Tosa

FRAMEWORKS: dict[str, type[Framework]] = {
    each.name: each for each in (OnnxRuntime, Torch, LiteRT, TFLiteMicro, Tosa, Jax)
}
