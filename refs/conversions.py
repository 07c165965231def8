"""Conversions between number formats."""

from collections.abc import Callable

import numpy as np

from kfuzz.refs.nn_formats import FORMATS
from kfuzz.refs.window import Array

# Rounding to the nearest integer, by how it breaks a tie.
TIES: dict[str, Callable[[Array], Array]] = {
    "half-even": np.rint,
    "half-away": lambda values: np.trunc(values + np.copysign(0.5, values)),
}


def quantize(x: Array, scale: float, zero_point: int, dtype: str, ties: str) -> Array:
    """Return `round(x / scale) + zero_point`, clamped to an integer dtype."""
    codes, limits = TIES[ties](x.astype(np.float64) / scale) + zero_point, np.iinfo(dtype)
    return codes.clip(limits.min, limits.max).astype(dtype)


def dequantize(codes: Array, scale: float, zero_point: int) -> Array:
    """Return `(codes - zero_point) * scale`, in float64."""
    values: Array = (codes.astype(np.float64) - zero_point) * scale
    return values


def cast(x: Array, dtype: str) -> Array:
    """Convert to another dtype.

    A float is rounded once, to nearest even. An integer that does not fit wraps. A float that
    becomes an integer loses its fraction, and must fit.
    """
    if dtype in FORMATS:
        return FORMATS[dtype].rounded(x.astype(np.float64)).astype(FORMATS[dtype].dtype)
    return x.astype(dtype)
