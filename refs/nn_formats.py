"""The float formats of the standard operators."""

from typing import Any, NamedTuple

import numpy as np

from kfuzz.refs.formats import BF16_MAX, BFLOAT16, FLOAT32_MAX, FLOAT32_TINY
from kfuzz.refs.window import Array


class Format(NamedTuple):
    dtype: np.dtype[Any]
    digits: int  # binary, the implicit one included
    tiny: float  # the smallest normal
    largest: float

    @property
    def unit(self) -> float:
        """The most by which rounding to nearest is off, relative to the value."""
        return 2.0**-self.digits

    def step(self, values: Array) -> Array:
        """The distance between the two numbers of the format that each value lies between."""
        exponent = np.frexp(np.maximum(np.abs(values), self.tiny))[1]
        result: Array = np.ldexp(1.0, exponent - self.digits)
        return result

    def rounded(self, values: Array) -> Array:
        """To nearest even, still in float64. A cast to bfloat16 would round twice."""
        step = self.step(values)
        near = np.rint(values / step) * step
        result: Array = np.where(np.abs(near) > self.largest, np.copysign(np.inf, near), near)
        return result


FORMATS = {
    "float32": Format(np.dtype(np.float32), 24, FLOAT32_TINY, FLOAT32_MAX),
    "float16": Format(np.dtype(np.float16), 11, 2.0**-14, 65504.0),
    "bfloat16": Format(BFLOAT16, 8, FLOAT32_TINY, BF16_MAX),
}
# Those to which a matrix unit may round float32 inputs. TF32 is held in a float32.
INPUT_FORMATS = {
    "tf32": Format(np.dtype(np.float32), 11, FLOAT32_TINY, (2 - 2.0**-10) * 2.0**127),
    "bfloat16": FORMATS["bfloat16"],
}
