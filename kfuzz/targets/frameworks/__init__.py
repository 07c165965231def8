"""Inference frameworks as targets. Each is imported only when it starts, in the guarded child."""

from collections.abc import Callable

from kfuzz.core.target import Target

FRAMEWORKS: dict[str, Callable[[], Target]] = {}
