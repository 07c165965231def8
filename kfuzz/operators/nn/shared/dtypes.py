"""Groups of dtypes, and conditions on a case's dtype."""

from collections.abc import Sequence

FLOATS = ("float32", "float16", "bfloat16")
INT8 = "dtype == 'int8'"
FLOAT = f"dtype in {FLOATS}"
FLOAT32_ONLY = "dtype == float32"
RAW_INT8_SUMS = "dtype == int8 and out_dtype == int32"
# The clamp is the dtype's whole range. These are for an output that has the input's dtype.
NO_LOW_CLAMP = "act_min == (0 if dtype == 'uint8' else -32768 if dtype == 'int16' else -128)"
NO_HIGH_CLAMP = "act_max == (255 if dtype == 'uint8' else 32767 if dtype == 'int16' else 127)"


def dtype_bins(dtypes: Sequence[str]) -> list[str]:
    return [f"dtype == {dtype!r}" for dtype in dtypes]


def dtype_extras(dtypes: Sequence[str]) -> dict[str, str]:
    """Return one extra for each dtype, named after it."""
    return dict(zip(dtypes, dtype_bins(dtypes), strict=True))
