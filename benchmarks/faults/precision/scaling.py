"""Kernels whose output is wrong by a known factor, for measuring sensitivity."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .arithmetic import F32, Array, Sum
from .attention import Attention
from .kernel import Kernel
from .norms import MeanSquare, Norm, TwoPass
from .products import Conv2d, Matmul
from .softmax import Softmax
from .sums import Mean, Reduce, reduced_length

# For each operator: an accurate kernel, and the length of a row given the kernel's arguments.
_OPERATORS: dict[str, tuple[Callable[..., Array], Callable[[Mapping[str, Any]], int]]] = {
    "nn.matmul": (Matmul(), lambda args: args["a"].shape[-2 if args.get("transpose_a") else -1]),
    "nn.conv2d": (Conv2d(), lambda args: args["weight"][0].size),
    "nn.attention": (Attention(), lambda args: args["k"].shape[2]),
    "nn.softmax": (Softmax(), lambda args: args["x"].shape[args["axis"]]),
    "nn.layer_norm": (Norm(TwoPass()), lambda args: args["x"].shape[-1]),
    "nn.rms_norm": (Norm(MeanSquare()), lambda args: args["x"].shape[-1]),
    "nn.reduce_sum": (Reduce(Sum()), lambda args: reduced_length(args["x"], args["axes"])),
    "nn.reduce_mean": (Reduce(Mean()), lambda args: reduced_length(args["x"], args["axes"])),
}


@dataclass(frozen=True)
class _Scaled:
    operator: str
    dtype: str
    factor: float
    min_row: int

    @np.errstate(all="ignore")
    def __call__(self, **args: Any) -> Array:
        accurate, row_length = _OPERATORS[self.operator]
        y = accurate(**{name: self._in_float32(value) for name, value in args.items()})
        factor = self.factor if row_length(args) >= self.min_row else 1
        return np.asarray(y * F32(factor)).astype(self.dtype)

    def _in_float32(self, value: Any) -> Any:
        is_float_tensor = isinstance(value, np.ndarray) and value.dtype == self.dtype
        return value.astype(F32) if is_float_tensor else value


def scaled(operator: str, dtype: str, factor: float, min_row: int) -> Kernel:
    """Return a kernel that multiplies `y` by `factor` if its rows have at least `min_row` elements.

    A row is what one output sums or normalises. The kernel computes in float32, and applies the
    factor before its one rounding to `dtype`. Raises ValueError for an operator without such rows.
    """
    if operator not in _OPERATORS:
        raise ValueError(f"cannot scale {operator}: choose one of {', '.join(_OPERATORS)}")
    name = (
        f"{operator.removeprefix('nn.').replace('_', '-')}-{dtype}-times-{factor:g}-from-{min_row}"
    )
    return Kernel(name, operator, _Scaled(operator, dtype, factor, min_row), f"dtype == '{dtype}'")


BUGS = (
    # Zeros, but only at the sizes of real layers: on a small case any check would notice them.
    scaled("nn.attention", "bfloat16", 0, 512),
    scaled("nn.layer_norm", "bfloat16", 0, 768),
    scaled("nn.attention", "bfloat16", 1.02, 1),
)
