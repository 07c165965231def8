"""The fixed generators by which a stored tensor is made from a seed.

Stored findings depend on every bit that these return, so they must never change. Another way to
generate gets another function, and another recipe name in `tensors.py`.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kfuzz.core.case import Array
from kfuzz.core.dtypes import BY_NUMPY

CHUNK = 2**16  # elements generated at a time, since each needs 24 bytes of temporary memory
MAX_SOURCE_LENGTH = 2**16  # of an axis that `gathered` draws from


def _splitmix64(seed: int, start: int, count: int) -> Array:
    state = np.arange(start + 1, start + count + 1, dtype=np.uint64)
    state *= 0x9E3779B97F4A7C15
    state += seed
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        state ^= state >> shift
        state *= multiplier
    state ^= state >> 31
    return state


def seeded(dtype: np.dtype[Any], shape: tuple[int, ...], seed: int) -> Array:
    """Generate the tensor for a seed, from the top 16 bits of each output of splitmix64.

    An integer type keeps as many of the low bits as fit. A float type scales the 16 bits to [-2,
    2), and an unsigned float type takes the magnitude.
    """
    values = np.empty(math.prod(shape), dtype)
    for start in range(0, len(values), CHUNK):
        part = values[start : start + CHUNK]
        top = _splitmix64(seed, start, len(part)).view(np.int64) >> 48
        if BY_NUMPY[dtype].is_integer:
            part[:] = top.astype(dtype)
        elif BY_NUMPY[dtype].is_signed:
            part[:] = top.astype(np.float32) / 2**14
        else:
            part[:] = np.maximum(np.abs(top), 1).astype(np.float32) / 2**14
    return values.reshape(shape)


def gathered(source: Array, lengths: Sequence[int], seed: int) -> Array:
    """Lengthen each axis of `source` to its item of `lengths`, by drawing its slices at random.

    Slice `i` is the source's slice `r * n >> 16`, where `n` is the source's length, and `r` is the
    top 16 bits of output `i` of splitmix64. So two tensors with one seed stay aligned.
    """
    array = source.view(f"u{source.itemsize}")
    for axis, (had, length) in enumerate(zip(source.shape, lengths, strict=True)):
        if had != length:
            picks = np.empty(length, np.uint16)
            for start in range(0, length, CHUNK):
                part = picks[start : start + CHUNK]
                part[:] = (_splitmix64(seed, start, len(part)) >> 48) * had >> 16
            array = array[picks] if array.ndim == 1 else array.take(picks, axis)
    return array.view(source.dtype)
