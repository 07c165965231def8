"""What a kernel must give where the result is NaN, and the settings that relax it."""

from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.oracle import Expectation, Expected
from kfuzz.refs.nn_formats import FORMATS

Range = tuple[Array | float, Array | float]
NO_NUMBER: Range = (np.inf, -np.inf)


@np.errstate(invalid="ignore")
def require_nan(expected: Expected, where: Array | bool, also: Range = NO_NUMBER) -> Expected:
    """Return `expected` with NaN as the result where `where` is true.

    Only a NaN passes there, or a number in the range `also`. That is for a maximum or a ReLU, which
    may ignore a NaN and give its other operand.
    """
    if not np.any(where):
        return expected
    value, low, high = expected.value, expected.low, expected.high
    if low is None or high is None:
        low = high = value.astype(np.float64)
    return replace(
        expected,
        value=np.where(where & ~np.isnan(value), np.array(np.nan, value.dtype), value),
        low=np.where(where, also[0], low),
        high=np.where(where, also[1], high),
        spread=expected.spread and expected.spread.without(where),
    )


def with_nan_setting(oracle: Callable[..., Expectation]) -> Callable[..., Expectation]:
    """Make an oracle follow the target's setting `nan`. The settings are its last argument."""

    @wraps(oracle)
    def relaxed(*arguments: Any) -> Expectation:
        result, rule = oracle(*arguments), arguments[-1].get("nan", "propagate")
        if rule == "propagate":
            return result
        outputs = {name: _relaxed(want, rule) for name, want in result.outputs.items()}
        return replace(result, outputs=outputs)

    return relaxed


@np.errstate(invalid="ignore")
def _relaxed(want: Expected, rule: str) -> Expected:
    if want.low is None or want.high is None or want.value.dtype.name not in FORMATS:
        return want
    largest, is_nan = FORMATS[want.value.dtype.name].largest, np.isnan(want.value)
    ends = {"lowest": (-np.inf, -largest), "highest": (largest, np.inf), "any": (-np.inf, np.inf)}
    low, high = np.minimum(want.low, ends[rule][0]), np.maximum(want.high, ends[rule][1])
    return replace(
        want, low=np.where(is_nan, low, want.low), high=np.where(is_nan, high, want.high)
    )
