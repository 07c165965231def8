"""Bounds around a real value: in ULPs for floats, and in quantisation steps for integers."""

import numpy as np

from kfuzz.bounds.sums import allow_any_where, allow_flush_and_saturation
from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.oracle import Expected
from kfuzz.operators.kernel import Settings
from kfuzz.refs.nn_formats import Format

# Either neighbour of the real value passes, but not a whole step from one that is itself whole.
UNDER_ONE_STEP = 1 - 2.0**-10
LARGEST_SCALED = 2**29  # as for a product, whose scaled sum must fit in 32 bits with room to round


def floats_between(value: Array, low: Array, high: Array, float_format: Format) -> Expected:
    """Return the floats to which a real value in this interval may round. For NaN, any passes."""
    # A subnormal result may be flushed before it would be rounded up to the smallest normal.
    low = np.where((low > 0) & (low < float_format.flushed_below), 0, low)
    high = np.where((high < 0) & (high > -float_format.flushed_below), 0, high)
    ends = allow_flush_and_saturation(
        float_format.rounded(low), float_format.rounded(high), float_format
    )
    y = Expected(np.asarray(float_format.rounded(value).astype(float_format.dtype)), *ends)
    return allow_any_where(y, np.isnan(value) | np.isnan(low) | np.isnan(high))


def maybe_flushed(x: Array, float_format: Format) -> list[Array]:
    """Return the values in float64, and again with subnormals as 0 if there are any."""
    values = x.astype(np.float64)
    is_subnormal = (values != 0) & (np.abs(values) < float_format.tiny)
    return [values, np.where(is_subnormal, 0 * values, values)] if is_subnormal.any() else [values]


def real_values(case: CaseWithFacts, tensor: str, prefix: str) -> Array:
    """Return a quantised input in float64, by the parameters `{prefix}_scale` and so on."""
    codes = case.inputs[tensor].astype(np.float64) - case.params[f"{prefix}_zero_point"]
    values: Array = codes * case.params[f"{prefix}_scale"]
    return values


def allowed_steps(settings: Settings, usual: float) -> float:
    """Return the error that the setting `steps` allows. With 0, only a tie may go either way."""
    steps = settings["steps"]
    return usual if steps == "usual" else max(steps, 0.5 + 2.0**-20)


def codes_within(real: Array, p: Params, dtype: str, steps: float | Array) -> Expected:
    """Return the codes within `steps` of the real values, under the output's scale and clamp."""
    ends = int(DTYPES[dtype].lowest), int(DTYPES[dtype].highest)
    clamp = p.get("act_min", ends[0]), p.get("act_max", ends[1])
    exact = np.asarray(real / p["output_scale"] + p["output_zero_point"])
    inside = np.nan_to_num(exact).clip(-(2.0**40), 2.0**40)
    low, high = np.ceil(inside - steps).clip(*clamp), np.floor(inside + steps).clip(*clamp)
    y = Expected(np.asarray(np.rint(inside).clip(*clamp).astype(dtype)), low, high, clamp)
    return allow_any_where(y, ~(np.abs(exact) < LARGEST_SCALED))
