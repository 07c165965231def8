"""Int8 arithmetic as TensorFlow Lite Micro and CMSIS-NN define it. Arrays are int64."""

import numpy as np

from kfuzz.refs.window import Array

MIN_SHIFT, MAX_SHIFT = -31, 30


def wrap32(values: Array) -> Array:
    return values.astype(np.int32).astype(np.int64)


def requantize_double(sums: Array, multiplier: Array, shift: Array) -> Array:
    """`sums * multiplier * 2**(shift - 31)`, rounded twice.

    A left shift comes first, and wraps. The product's upper half is rounded with ties upward, and
    a right shift then rounds with ties away from zero.
    """
    return divide_half_away(_upper_half(sums, multiplier, shift), 1 << np.maximum(-shift, 0))


def requantize_double_upward(sums: Array, multiplier: Array, shift: Array) -> Array:
    """Requantise with two roundings whose ties both go up, as a vector unit's shift does."""
    right = np.maximum(-shift, 0)
    half = (1 << right) >> 1  # 0 where there is no right shift
    result: Array = (_upper_half(sums, multiplier, shift) + half) >> right
    return result


def _upper_half(sums: Array, multiplier: Array, shift: Array) -> Array:
    upper: Array = (wrap32(sums << np.maximum(shift, 0)) * multiplier + 2**30) >> 31
    return upper


def requantize_single(sums: Array, multiplier: Array, shift: Array) -> Array:
    """`sums * multiplier * 2**(shift - 31)`, rounded once, with ties upward."""
    return wrap32((sums * multiplier + (1 << (30 - shift))) >> (31 - shift))


def divide_half_away(sums: Array, divisor: Array) -> Array:
    """The nearest quotient, with ties away from zero."""
    quotient: Array = np.sign(sums) * ((np.abs(sums) + divisor // 2) // divisor)
    return quotient


REQUANTIZE = {"double": requantize_double, "single": requantize_single}
