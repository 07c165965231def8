"""Bounds around a real value: in ULPs for floats, and in quantisation steps for integers."""

import numpy as np

from kfuzz.bounds.non_finite import require_nan
from kfuzz.bounds.sums import allow_any_where, allow_flush_and_saturation
from kfuzz.core.case import Array, CaseWithFacts, Params
from kfuzz.core.dtypes import DTYPES
from kfuzz.core.oracle import Expected
from kfuzz.operators.kernel import Settings
from kfuzz.refs.nn_formats import Format

# Allows rounding a real value up or down, but requires an integer value to be exact.
UNDER_ONE_STEP = 1 - 2.0**-10
LARGEST_SCALED = 2**29  # as for a product, whose scaled sum must fit in 32 bits with room to round


def floats_between(value: Array, low: Array, high: Array, float_format: Format) -> Expected:
    """Return the range of floats to which this real interval may round.

    Where `value` is NaN, only a NaN passes. Where only an end is NaN, any value does.
    """
    # A subnormal result may be flushed before it would be rounded up to the smallest normal.
    low = np.where((low > 0) & (low < float_format.flushed_below), 0, low)
    high = np.where((high < 0) & (high > -float_format.flushed_below), 0, high)
    ends = allow_flush_and_saturation(
        float_format.rounded(low), float_format.rounded(high), float_format
    )
    y = Expected(np.asarray(float_format.rounded(value).astype(float_format.dtype)), *ends)
    return require_nan(allow_any_where(y, np.isnan(low) | np.isnan(high)), np.isnan(value))


def maybe_flushed(x: Array, float_format: Format) -> list[Array]:
    """Return the values in float64, and again with subnormals as 0 if there are any."""
    values = x.astype(np.float64)
    is_subnormal = (values != 0) & (np.abs(values) < float_format.tiny)
    return [values, np.where(is_subnormal, 0 * values, values)] if is_subnormal.any() else [values]


def real_values(case: CaseWithFacts, tensor: str, prefix: str) -> Array:
    """Dequantise an input to float64, with `{prefix}_scale` and `{prefix}_zero_point`."""
    codes = case.inputs[tensor].astype(np.float64) - case.params[f"{prefix}_zero_point"]
    values: Array = codes * case.params[f"{prefix}_scale"]
    return values


def allowed_steps(settings: Settings, usual: float) -> float:
    """Return the allowed error in quantisation steps, from the target's setting `steps`.

    A setting of 0 requires the nearest integer, though a tie may round either way.
    """
    steps = settings["steps"]
    return usual if steps == "usual" else max(steps, 0.5 + 2.0**-20)


def codes_within(real: Array, p: Params, dtype: str, steps: float | Array) -> Expected:
    """Return the range of quantised outputs within `steps` of the real values, after clamping."""
    ends = int(DTYPES[dtype].lowest), int(DTYPES[dtype].highest)
    clamp = p.get("act_min", ends[0]), p.get("act_max", ends[1])
    exact = np.asarray(real / p["output_scale"] + p["output_zero_point"])
    inside = np.nan_to_num(exact).clip(-(2.0**40), 2.0**40)
    low, high = np.ceil(inside - steps).clip(*clamp), np.floor(inside + steps).clip(*clamp)
    y = Expected(np.asarray(np.rint(inside).clip(*clamp).astype(dtype)), low, high, clamp)
    return allow_any_where(y, ~(np.abs(exact) < LARGEST_SCALED))
