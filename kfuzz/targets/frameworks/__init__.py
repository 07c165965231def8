"""Inference frameworks as targets. Each is imported only when it starts, in the guarded child."""

from collections.abc import Callable

from kfuzz.core.target import Target
from kfuzz.targets.frameworks.litert import LiteRT
from kfuzz.targets.frameworks.onnx_runtime import OnnxRuntime
from kfuzz.targets.frameworks.pytorch import Torch

FRAMEWORKS: dict[str, Callable[[], Target]] = {
    each.name: each for each in (OnnxRuntime, Torch, LiteRT)
}
