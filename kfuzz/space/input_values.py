"""Conditions on an input's values: `max(x) < 0`, `max(abs(x)) > 9`, `77 in x` and the like."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from random import Random

import numpy as np

from kfuzz.core.case import Array, Facts, Tensors
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.size_limits import MAX_ELEMENTS


class InputValues:
    """The values of one input, as a fact under its name. Its min and max ignore NaN."""

    def __init__(self, array: Array) -> None:
        # A tensor past this limit repeats a few slices, so its start has all of its values.
        self._array = array if array.size <= MAX_ELEMENTS else array.reshape(-1)[: 2**24]

    @property
    def _numbers(self) -> Array:
        with np.errstate(invalid="ignore"):
            # Multiplying quiets a signalling NaN, which fmin and fmax would not skip.
            return self._array.astype(np.float64).reshape(-1) * 1.0

    @cached_property
    def minimum(self) -> float:
        return float(np.fmin.reduce(self._numbers))

    @cached_property
    def maximum(self) -> float:
        return float(np.fmax.reduce(self._numbers))

    @property
    def magnitude(self) -> float:
        return max(abs(self.minimum), abs(self.maximum))

    @cached_property
    def has_repeats(self) -> bool:
        return len(np.unique(self._numbers)) < self._array.size

    def has(self, value: float) -> bool:
        return bool((self._numbers == value).any())


def with_values(facts: Facts, inputs: Tensors) -> Facts:
    """Return the facts plus each input's values. If names clash, the existing fact wins."""
    return {name: InputValues(array) for name, array in inputs.items()} | facts


def without_values(facts: Facts) -> Facts:
    return {name: fact for name, fact in facts.items() if not isinstance(fact, InputValues)}


def edited(
    array: Array, numbers: Sequence[float], holds: Callable[[Array], bool], rng: Random
) -> Array:
    """Return the array, edited if needed to meet a condition that compares it with `numbers`.

    The array is returned unchanged if no edit meets the condition.
    """
    if holds(array):
        return array
    dtype = dtype_of(array)
    with np.errstate(all="ignore"):
        values = array.astype(np.float64)
        edits = (edit for number in numbers for edit in _edits(values, number, rng))
        for edit in edits if numbers else _edits_of_repeats(values, rng):
            inside = edit.clip(dtype.lowest, dtype.highest) if dtype.is_integer else edit
            if holds(candidate := inside.astype(array.dtype)):
                return candidate
    return array


def _edits_of_repeats(values: Array, rng: Random) -> Iterator[Array]:
    """Yield the values with one repeated, then with all equal, then with all different."""
    repeated = values.copy()
    repeated.flat[rng.randrange(values.size)] = values.flat[0]
    yield repeated
    yield np.full_like(values, values.flat[0])
    yield np.reshape(rng.sample(range(values.size), values.size), values.shape)


def _edits(values: Array, number: float, rng: Random) -> Iterator[Array]:
    """Yield edited copies of the values, mildest first.

    The edits change one element, then those equal to `number`, then all on one side of it.
    """
    nearby = [number + rng.choice((-1, 1)) * rng.randint(1, 100), number, number + 1, number - 1]
    rng.shuffle(nearby)
    place = rng.randrange(values.size)
    for value in nearby:
        planted = values.copy()
        planted.flat[place] = value
        yield planted
    for step in (1, -1):
        yield np.where(values == number, number + step, values)
    # Mirroring keeps the values as varied as they were, which clipping would not.
    for gap in (0, 1):
        low, high = number + gap, number - gap
        yield high - np.abs(high - values)
        yield low + np.abs(values - low)
    yield np.fmod(values, number)  # for an upper bound on the magnitude
    yield np.full_like(values, number)
