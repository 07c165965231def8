"""A *view* is a way for a tensor to lie in memory, other than densely in the order of its axes.

The parameter `view` names one, and `view_of` the tensors that have it.
"""

import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Case
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Fault

DENSE, IN_PLACE = "dense", "in_place"
VIEWS = (DENSE, "padded_rows", "strided", "transposed", "channels_last", IN_PLACE)
ROW_MULTIPLE = 8  # a padded row has a multiple of this many elements


class Placement(NamedTuple):
    """Where a tensor's elements lie in its block of memory, counted in elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    block_size: int

    def elements(self, block: Array) -> Array:
        """Return the tensor as a view of this flat block."""
        strides = [stride * block.itemsize for stride in self.strides]
        return np.ndarray(self.shape, block.dtype, block, 0, strides)

    def block(self, array: Array, poison: int) -> Array:
        """Return a flat block that holds the array, with the `poison` byte in its gaps."""
        block = np.full(self.block_size * array.itemsize, poison, np.uint8).view(array.dtype)
        self.elements(block)[...] = array
        return block

    def check_gaps(self, name: str, block: Array, poison: int) -> None:
        if self.block(self.elements(block), poison).tobytes() != block.tobytes():
            raise Fault(f"wrote into a gap between the elements of {name}", "overrun", name)


def placement(view: str, shape: Sequence[int]) -> Placement:
    rank = len(shape)
    outermost_first = list(range(rank))
    if view == "transposed" and rank > 1:
        outermost_first[-2:] = rank - 1, rank - 2
    if view == "channels_last" and rank > 2:
        outermost_first.append(outermost_first.pop(1))
    strides, size = [0] * rank, 2 if view == "strided" else 1
    for axis in reversed(outermost_first):
        strides[axis] = size
        size *= shape[axis]
        if view == "padded_rows" and axis == rank - 1:
            size = ROW_MULTIPLE * math.ceil((size + 1) / ROW_MULTIPLE)
    return Placement(tuple(shape), tuple(strides), size)


def views_of(case: Case, options: Collection[str], output: str) -> dict[str, str]:
    """Return the view of each tensor that is not dense, for a target that reads these options.

    The `output` is `in_place` if it shares memory with the first input. Packed inputs are always
    dense.
    """
    view = case.params.get("view", DENSE) if "view" in options else DENSE
    if view == DENSE:
        return {}
    if view == IN_PLACE:
        return {output: view}
    inputs = list(case.inputs)
    names = {"first": inputs[:1], "second": inputs[1:2], "output": [output]}
    names["all"] = [*inputs, output]
    packed = {name for name, array in case.inputs.items() if dtype_of(array).is_packed}
    return {name: view for name in names[case.params["view_of"]] if name not in packed}
