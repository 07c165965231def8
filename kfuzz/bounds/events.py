"""Detects events in float data, such as a NaN or an overflow, for coverage and triage."""

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.oracle import Expected
from kfuzz.refs.nn_formats import FORMATS


def sum_events(total: Array, y: Expected) -> dict[str, bool]:
    """Return the events of float sums, given their exact values and their bounds."""
    return {
        "negative_sum": bool((total < 0).any()),
        "sum_past_float16": bool((np.abs(total) > 65504).any()),
        "judged_exactly": bool(np.all(y.low == y.high)),
    }


def float_events(x: Array) -> dict[str, bool]:
    """Return whether the tensor has a NaN, an infinity, a subnormal or -0.0, as events."""
    values = x.astype(np.float32)
    sizes = np.abs(values)
    return {
        "nan_input": bool(np.isnan(sizes).any()),
        "inf_input": bool(np.isinf(sizes).any()),
        "subnormal_input": bool(((sizes > 0) & (sizes < FORMATS[x.dtype.name].tiny)).any()),
        "negative_zero_input": bool((values.view(np.uint32) == 2**31).any()),
    }
