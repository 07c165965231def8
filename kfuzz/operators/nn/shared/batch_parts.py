"""Cuts a batch into parts, to test that a kernel is batch invariant."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from kfuzz import CaseWithFacts
from kfuzz.toolkit import BatchPart


def parts_along(
    case: CaseWithFacts, noun: str, input_axes: Mapping[str, int], output_axis: int, length: int
) -> Iterator[BatchPart]:
    """Yield parts of a batch that lies along one axis of `y` and of some inputs.

    Axes are counted from the end. The larger parts are for a target that refuses the smaller ones.
    """
    if length == 1:
        return
    cuts = {
        f"its last {noun} alone": slice(length - 1, None),
        f"a batch with each {noun} in the opposite place": slice(None, None, -1),
    }
    for count in (2**power for power in reversed(range((length - 1).bit_length()))):
        cuts[f"a batch that ends with {noun} {count - 1}"] = slice(count)
    for words, cut in cuts.items():
        inputs = {
            name: np.ascontiguousarray(case.inputs[name][_index(axis, cut)])
            for name, axis in input_axes.items()
            if name in case.inputs
        }
        yield words, case.inputs | inputs, _index(output_axis, cut)


def _index(axis: int, cut: slice) -> Any:
    return (..., cut, *[slice(None)] * (-1 - axis))
