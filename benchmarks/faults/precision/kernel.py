"""The record that describes one kernel, and the conditions and settings that several share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from .arithmetic import Array

FLOAT32 = "dtype == 'float32'"
FLOAT16 = "dtype == 'float16'"
BFLOAT16 = "dtype == 'bfloat16'"
SIXTEEN_BITS = "dtype in ('float16', 'bfloat16')"
FLOATS = "dtype in ('float32', 'float16', 'bfloat16')"

ANY_ACCUMULATOR = {"accumulator": "any"}
ONE_PASS = {"variance": "one-pass"}
TF32_INPUTS = {"input_precision": "tf32"}
BFLOAT16_INPUTS = {"input_precision": "bfloat16"}


@dataclass(frozen=True)
class Kernel:
    """One implementation of an operator, as a Python target.

    `run` takes the inputs and parameters by name, and returns `y`. `when` is a condition for the
    cases that it supports, and `settings` holds the keys that it needs in kfuzz.toml.
    """

    name: str
    operator: str
    run: Callable[..., Array]
    when: str = "True"
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)
