"""Turns tensors into the words of a port, and back."""

import operator
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.errors import UsageError


def bits_of(value: int, width: int, port: str) -> int:
    """Return a signed or unsigned value as `width` bits of two's complement."""
    if not -(1 << width - 1) <= value < 1 << width:
        raise UsageError(
            f"{value} does not fit in {width} bits of {port}. If the design cannot take such a "
            "case, rule it out with supports"
        )
    return value & (1 << width) - 1


def packed(values: Any, width: int, port: str) -> list[int]:
    """Pack a list into one word per number, or a matrix into one word per row."""
    array = _integers(values)
    if array.ndim > 2:
        raise UsageError(
            f"the words for {port} have the shape {list(array.shape)}. Give a list of words, or a "
            "matrix with a row for each word"
        )
    if array.ndim < 2:
        array = array.reshape(-1, 1)
    lane_width = _lane_width(array.shape[1], width, port)
    words = []
    for row in array.tolist():
        word = 0
        for value in reversed(row):
            word = word << lane_width | bits_of(operator.index(value), lane_width, port)
        words.append(word)
    return words


def unpacked(words: list[int], lanes: int | None, width: int, port: str, signed: bool) -> Array:
    """Unpack words into one number each or, with `lanes`, into one row each."""
    lane_width = _lane_width(1 if lanes is None else lanes, width, port)
    mask = (1 << lane_width) - 1
    values = [word >> shift & mask for word in words for shift in range(0, width, lane_width)]
    if signed:
        sign = 1 << lane_width - 1
        values = [(value ^ sign) - sign for value in values]
    fits_int64 = lane_width < 64 or (signed and lane_width == 64)
    array = np.array(values, np.int64 if fits_int64 else object)
    return array if lanes is None else array.reshape(-1, lanes)


def _integers(values: Any) -> Array:
    array = np.asarray(values)
    if array.dtype.kind in "iubO":
        return array
    if array.dtype == np.float64 and not isinstance(values, np.ndarray):
        return np.array(values, object)  # NumPy makes floats of some wide Python integers
    return array.view(f"u{array.itemsize}")  # a float is sent as its bits


def _lane_width(lanes: int, width: int, port: str) -> int:
    if lanes < 1 or width % lanes:
        raise UsageError(f"{port} has {width} bits, which do not divide into {lanes} lanes")
    return width // lanes
