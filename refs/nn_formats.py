"""The float formats of the standard operators."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from kfuzz.refs.formats import BF16_MAX, BFLOAT16, FLOAT32_MAX, FLOAT32_TINY
from kfuzz.refs.window import Array


class Format(NamedTuple):
    dtype: np.dtype[Any]
    precision: int  # in bits, the implicit one included
    tiny: float  # the smallest normal
    largest: float
    may_flush: bool = True  # whether a correct kernel may take a subnormal for 0
    may_saturate: bool = True  # or give the largest finite value for one that overflows
    # More than 1 if a unit splits each input into bfloat16 parts, and multiplies those in this many
    # passes. `precision` is then what the product of the parts keeps.
    passes: int = 1

    @property
    def flushed_below(self) -> float:
        return self.tiny if self.may_flush else 0.0

    @property
    def unit_roundoff(self) -> float:
        """The largest relative error of rounding to nearest."""
        return 2.0**-self.precision

    def step(self, values: Array) -> Array:
        """Return the ULP of each value: the distance between its two neighbours in the format."""
        exponent = np.frexp(np.maximum(np.abs(values), self.tiny))[1]
        result: Array = np.ldexp(1.0, exponent - self.precision)
        return result

    def rounded(self, values: Array) -> Array:
        """Round to nearest even, and stay in float64. A cast to bfloat16 would round twice."""
        step = self.step(values)
        near = np.rint(values / step) * step
        result: Array = np.where(np.abs(near) > self.largest, np.copysign(np.inf, near), near)
        return result

    def cast(self, values: Array) -> Array:
        """Convert to the format's dtype. A finite value that is too large saturates."""
        inside = np.where(np.isfinite(values), values.clip(-self.largest, self.largest), values)
        with np.errstate(invalid="ignore"):
            return self.rounded(inside).astype(self.dtype)


FORMATS = {
    "float32": Format(np.dtype(np.float32), 24, FLOAT32_TINY, FLOAT32_MAX),
    "float16": Format(np.dtype(np.float16), 11, 2.0**-14, 65504.0),
    "bfloat16": Format(BFLOAT16, 8, FLOAT32_TINY, BF16_MAX),
    # Ordinary data has subnormals in these, and their specification requires them.
    "float8_e4m3fn": Format(np.dtype(ml_dtypes.float8_e4m3fn), 4, 2.0**-6, 448.0, may_flush=False),
    "float8_e5m2": Format(np.dtype(ml_dtypes.float8_e5m2), 3, 2.0**-14, 57344.0, may_flush=False),
}
# Of weights that are scaled by block. They have no infinity and no NaN, and no output has one.
BLOCK_FORMATS = {
    "float6_e2m3fn": Format(np.dtype(ml_dtypes.float6_e2m3fn), 4, 1.0, 7.5, may_flush=False),
    "float6_e3m2fn": Format(np.dtype(ml_dtypes.float6_e3m2fn), 3, 0.25, 28.0, may_flush=False),
    "float4_e2m1fn": Format(np.dtype(ml_dtypes.float4_e2m1fn), 2, 1.0, 6.0, may_flush=False),
}
# Those to which a matrix unit may round float32 inputs. TF32 is held in a float32.
INPUT_FORMATS = {
    "tf32": Format(np.dtype(np.float32), 11, FLOAT32_TINY, (2 - 2.0**-10) * 2.0**127),
    "bfloat16": FORMATS["bfloat16"],
    "bfloat16x3": Format(np.dtype(np.float32), 14, FLOAT32_TINY, BF16_MAX, passes=3),
    "bfloat16x6": Format(np.dtype(np.float32), 21, FLOAT32_TINY, BF16_MAX, passes=6),
}
# A float32 accumulator that truncates is as accurate as one that rounds with one bit less.
TRUNCATING = FORMATS["float32"]._replace(precision=23)
