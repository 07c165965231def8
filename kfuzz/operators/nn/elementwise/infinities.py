"""The setting `infinities`, for the element-wise operators."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce

import numpy as np

from kfuzz import Expected
from kfuzz.bounds import FORMATS
from kfuzz.toolkit import Array, Settings


def with_infinity_rule(y: Expected, numbers: Sequence[Array], settings: Settings) -> Expected:
    """Return `y` as the target treats infinity and NaN.

    `numbers` are the operands, and the exact result if it can overflow. Where any of them is not
    finite in the output's format, a CV18xx gives the largest positive value.
    """
    if settings["infinities"] != "cv18xx":
        return y
    assert y.low is not None and y.high is not None
    own = FORMATS[y.value.dtype.name]
    is_special = reduce(np.logical_or, (~np.isfinite(own.rounded(each)) for each in numbers))
    return replace(
        y,
        value=np.where(is_special, np.array(own.largest, own.dtype), y.value),
        low=np.where(is_special, own.largest, y.low),
        high=np.where(is_special, np.inf, y.high),
    )
