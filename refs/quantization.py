"""Requantises exact integer sums to an output's range, under any library's convention.

Arrays are int64. Each may have one value for the tensor, or one for each channel.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kfuzz.refs import nn_int8
from kfuzz.refs.window import Array


class Scale(NamedTuple):
    """A scale as `multiplier / 2**right_shift`, which holds every kind of scale exactly."""

    multiplier: Array
    right_shift: Array

    @classmethod
    def of_multiplier(cls, multiplier: Array, shift: Array) -> "Scale":
        """Make a scale from TensorFlow Lite's form: a fraction of 31 bits, and an exponent."""
        return cls(multiplier, 31 - shift)

    @classmethod
    def of_float(cls, scale: Array) -> "Scale":
        digits = np.finfo(scale.dtype).nmant + 1
        fraction, exponent = np.frexp(scale.astype(np.float64))
        return cls((fraction * 2**digits).astype(np.int64), digits - exponent.astype(np.int64))

    @classmethod
    def of_shift(cls, right_shift: Array) -> "Scale":
        return cls(1 << np.maximum(-right_shift, 0), np.maximum(right_shift, 0))

    @property
    def value(self) -> Array:
        exact: Array = np.ldexp(self.multiplier, -self.right_shift)
        return exact

    def cut_to_16_bits(self) -> "Scale":
        """Round a 31-bit multiplier to 16 bits, so its product with a 48-bit sum fits in 64."""
        short = np.minimum((self.multiplier + 2**15) >> 16, 0x7FFF)
        return Scale(short, np.maximum(self.right_shift - 16, 0))


@dataclass(frozen=True)
class Quantization:
    """A library's settings for requantising its sums, such as the rounding mode."""

    rounding: str = "double"  # one of ROUNDINGS
    accumulator_bits: int = 32
    saturates: bool = False  # or else a sum that is too large wraps
    short_multiplier: bool = False  # whether a multiplier is first cut to 16 bits

    def accumulated(self, sums: Array) -> Array:
        half = 1 << (self.accumulator_bits - 1)
        if self.saturates:
            return sums.clip(-half, half - 1)
        spare = 64 - self.accumulator_bits
        wrapped: Array = (sums << spare) >> spare
        return wrapped

    def scaled(self, sums: Array, scale: Scale) -> Array:
        """Return the sums times the scale, rounded to integers that wrap to 32 bits."""
        sums = self.accumulated(sums)
        if self.rounding in TWICE:
            return TWICE[self.rounding](sums, scale.multiplier, 31 - scale.right_shift)
        multiplier, right_shift = scale.cut_to_16_bits() if self.short_multiplier else scale
        if int(np.abs(sums).max()) * int(multiplier.max()) >= 2**62 or right_shift.max() > 62:
            # Python's own integers, which are slow but cannot overflow.
            sums, multiplier, right_shift = (
                e.astype(object) for e in (sums, multiplier, right_shift)
            )
        quotient = divided(sums * multiplier, 1 << right_shift, self.rounding)
        return nn_int8.wrap32((quotient % 2**32).astype(np.int64))


def divided(values: Array, divisor: Array, rounding: str) -> Array:
    """Divide by positive integers, and round once to an integer."""
    floor, remainder = values // divisor, values % divisor
    past_half, is_tie = remainder > divisor - remainder, remainder == divisor - remainder
    goes_up = ONCE[rounding](past_half, is_tie, floor, remainder)
    result: Array = floor + np.asarray(goes_up, bool)
    return result


# Whether a quotient goes up from its floor.
ONCE: dict[str, Callable[[Array, Array, Array, Array], Array | bool]] = {
    "single": lambda past_half, is_tie, floor, remainder: past_half | is_tie,
    "half-even": lambda past_half, is_tie, floor, remainder: past_half | is_tie & (floor % 2 == 1),
    "half-away": lambda past_half, is_tie, floor, remainder: past_half | is_tie & (floor >= 0),
    "floor": lambda past_half, is_tie, floor, remainder: False,
    "toward-zero": lambda past_half, is_tie, floor, remainder: (floor < 0) & (remainder > 0),
}
# These are defined for sums of 32 bits and multipliers of 31.
TWICE = {"double": nn_int8.requantize_double, "double-upward": nn_int8.requantize_double_upward}
ROUNDINGS = (*TWICE, *ONCE)
