"""The parts that the declarations of matmul, fully connected and attention share."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np

from kfuzz.core.case import CaseWithFacts
from kfuzz.operators import conventions
from kfuzz.operators.kernel import BatchPart
from kfuzz.operators.nn.common import RECIPES as WINDOW_RECIPES
from kfuzz.operators.nn.settings import PRECISIONS, PRODUCT_SETTINGS
from kfuzz.refs.matrix import matmul

# Enough for a case with a second tile of 128 along every axis. Few cases come near it.
MAX_WORK = 2**22
RECIPES = (*WINDOW_RECIPES, "dense")
SETTINGS = conventions.PRODUCTS | PRODUCT_SETTINGS | {"signed_block_scales": (True, False)}
CONVENTIONS = conventions.OF_PRODUCTS | PRECISIONS

rows_by_rows = partial(matmul, transpose_b=True)  # of factors that each have a row for each sum


def parts_along(
    case: CaseWithFacts, noun: str, input_axes: Mapping[str, int], output_axis: int, length: int
) -> Iterator[BatchPart]:
    """Parts of a batch that lies along one axis, counted from the end, of `y` and of some inputs.

    The larger parts are for a target that does not take the smaller ones.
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
            name: np.ascontiguousarray(case.inputs[name][_at(axis, cut)])
            for name, axis in input_axes.items()
            if name in case.inputs
        }
        yield words, case.inputs | inputs, _at(output_axis, cut)


def _at(axis: int, cut: slice) -> Any:
    return (..., cut, *[slice(None)] * (-1 - axis))
