"""`sum_of_products`, which applies the bound for a sum to a user's reference."""

from collections.abc import Callable

import numpy as np

from kfuzz.bounds import (
    FORMATS,
    accumulator_format,
    bounded,
    input_format,
    linear_sums,
    with_nan_setting,
)
from kfuzz.core.case import Array, CaseWithFacts
from kfuzz.core.errors import UsageError
from kfuzz.core.oracle import Expectation
from kfuzz.operators.kernel import Oracle, Settings


def sum_of_products(reference: Callable[..., Array]) -> Oracle:
    """Return an oracle for a float operator whose outputs are sums of products of its two inputs.

    `reference(**inputs, **params)` is called with float64 arrays. Any order of summation in
    float32 passes. The target's settings `accumulator`, `input_precision` and `nan` allow more, if
    the operator declares them.
    """

    @with_nan_setting
    @np.errstate(all="ignore")
    def oracle(case: CaseWithFacts, settings: Settings) -> Expectation:
        """a sum of products"""
        (first_name, first), (second_name, second) = _two_floats(case)

        def apply(one: Array, other: Array) -> Array:
            operands = {first_name: one.astype(np.float64), second_name: other.astype(np.float64)}
            return np.asarray(reference(**operands, **case.params))

        sums = linear_sums(apply, first, second, None, narrow=input_format(first.dtype, settings))
        y = bounded(sums, FORMATS[first.dtype.name], accumulator_format(first.dtype, settings))
        return Expectation({"y": y})

    return oracle


def _two_floats(case: CaseWithFacts) -> list[tuple[str, Array]]:
    dtypes = {array.dtype.name for array in case.inputs.values()}
    if len(case.inputs) != 2 or len(dtypes) != 1 or not dtypes <= FORMATS.keys():
        raise UsageError(
            f"sum_of_products needs two inputs of one type among {', '.join(FORMATS)}, "
            f"which {case.kernel} does not have"
        )
    return sorted(case.inputs.items(), key=lambda item: item[0])
