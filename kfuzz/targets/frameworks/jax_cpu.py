"""JAX, on the CPU. A binding's lines become the body of one function, which XLA compiles."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from kfuzz.core.case import Array, Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.operators.kernel import Kernel
from kfuzz.targets.frameworks.base import POISON_HEAP, Framework, Request

# JAX keeps traces of its own functions for each shape, so dropping ours alone would not free them.
# Everything is dropped together, once this many programs have been compiled.
MAX_PROGRAMS = 200

PREAMBLE = f"""\
import ctypes
import os
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

{POISON_HEAP}\
os.environ["PJRT_NPROC"] = "1"  # the size of XLA's thread pools
jax.config.update("jax_platforms", "cpu")
jax.config.update("jax_cpu_enable_async_dispatch", False)
"""
_NARROW_SUMS = ("nn.avg_pool1d", "nn.avg_pool2d", "nn.avg_pool3d", "nn.cumsum")
_PRODUCTS = (
    *("nn.conv1d", "nn.conv2d", "nn.conv3d", "nn.conv_transpose2d"),
    *("nn.matmul", "nn.fully_connected"),
)
_FP8 = ("float8_e4m3fn", "float8_e5m2")
_WIDEN = '{y} = {y}.astype(np.float32) if {y}.dtype.name.startswith(("bfloat", "float8")) else {y}'


class Jax(Framework):
    name = "jax"
    distributions = "jax"
    preamble = PREAMBLE
    jit = True
    arithmetic = MappingProxyType(
        {
            "separate_bias": True,  # no product takes a bias, so a binding adds it afterwards
            "variance": "one-pass",  # the default of `jax.nn.standardize`
            "where": {
                # `lax.reduce_window` and `lax.cumsum` add in the data's own format.
                f"kernel in {_NARROW_SUMS}": {"accumulator": "any"},
                # An fp8 result is rounded to float16 first.
                f"kernel in {_PRODUCTS} and y_dtype in {_FP8}": {"accumulator": "any"},
            },
        }
    )

    def __init__(self, catalogue: Mapping[str, Kernel]) -> None:
        super().__init__(catalogue)
        self._programs: dict[tuple[object, ...], object] = {}

    def _program(self, lines: list[str], case: Case, outputs: list[str]) -> list[str]:
        names, results = ", ".join(case.inputs), ", ".join(outputs)
        body = [f"    {line}" for line in lines]
        definition = ["@jax.jit", f"def call({names}):", *body, f"    return {results}"]
        narrow = {name: each for name, each in case.inputs.items() if not dtype_of(each).in_numpy}
        return [
            *definition,
            "",
            *(f"{name} = {_in_own_type(name, array)}" for name, array in narrow.items()),
            f"{results} = jax.tree.map(np.asarray, call({names}))",
            *(_WIDEN.format(y=name) for name in outputs),
        ]

    def _execute(self, request: Request, names: dict[str, Any]) -> None:
        """Run a case, and reuse the function of an earlier one with the same source and shapes.

        JAX caches by a function's identity, so a new definition would be compiled again.
        """
        assert self._names is not None
        definition, _, call = request.source.rpartition("\n\n")
        key = (definition, *((each.shape, each.dtype) for each in request.inputs.values()))
        if key not in self._programs:
            if len(self._programs) >= MAX_PROGRAMS:
                self._programs.clear()
                names["jax"].clear_caches()
            defined = dict(self._names)  # without the inputs, which the function would keep alive
            exec(definition, defined)
            self._programs[key] = defined["call"]
        names["call"] = self._programs[key]
        exec(call, names)


def _in_own_type(name: str, array: Array) -> str:
    """Return an expression that converts an input to its dtype in NumPy. JAX would compile it."""
    if array.dtype.name == "bfloat16":  # `astype` would change the bits of a NaN
        return f"np.int16({name}.view(np.int32) >> 16).view(jnp.bfloat16)"
    return f"{name}.astype(jnp.{array.dtype.name})"
