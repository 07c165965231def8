"""Building blocks of the data recipes. Values are float64 or int64, for the caller to cast."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from kfuzz.core.case import Array, Facts

Shape: TypeAlias = tuple[int, ...]
Rng: TypeAlias = np.random.Generator


def integers(rng: Rng, shape: Shape, low: int, high: int) -> Array:
    """Return uniform random integers from `low` to `high`, inclusive."""
    values = np.asarray(rng.random(shape) * (high - low + 1)).astype(np.int64)
    values += low
    return values


def nonzero(rng: Rng, shape: Shape, max_magnitude: int) -> Array:
    """Return random integers up to the given magnitude, excluding 0 so that every tap counts."""
    values = integers(rng, shape, -max_magnitude, max_magnitude - 1)
    result: Array = values + (values >= 0)
    return result


def choose(rng: Rng, shape: Shape, values: Sequence[float] | Array) -> Array:
    """Return an array whose elements are each drawn from `values`."""
    chosen: Array = np.asarray(values)[integers(rng, shape, 0, len(values) - 1)]
    return chosen


def positions(shape: Shape, period: int) -> Array:
    """Return 1, 2, 3, ... repeating, so that a wrong output shows which element was read."""
    return (np.arange(math.prod(shape)) % period + 1).reshape(shape)


def one_hot(rng: Rng, shape: Shape, axes: int = 2) -> Array:
    """Return zeros with a single random 1 in the last `axes` axes, for each leading index."""
    size = math.prod(shape[-axes:])
    places = integers(rng, (*shape[:-axes], 1), 0, size - 1)
    hot: Array = (np.arange(size) == places).astype(np.int64).reshape(shape)
    return hot


def edges_first(rng: Rng, rows: int, length: int, count: int) -> Array:
    """Return a boolean array of shape [rows, length] with `count` elements set in each row.

    The last element is always set. Up to half of the others are at positions that kernels tend to
    miss: the first, the last few, and both sides of each multiple of 16.
    """
    places = np.arange(length)
    is_edge = (places >= length - 3) | np.isin(places % 16, (0, 15))
    order = rng.random((rows, length))
    is_favoured = is_edge & (rng.random((rows, length)) < count / (2 * is_edge.sum()))
    order[is_favoured] -= 1
    order[:, -1] = -2
    last_kept = min(count, length) - 1
    flags: Array = order <= np.partition(order, last_kept, axis=1)[:, last_kept, None]
    return flags


def sprinkle(rng: Rng, values: Array, specials: Sequence[float] | Array, share: float) -> Array:
    """Return `values` with about this share of its elements replaced by some of `specials`."""
    return np.where(rng.random(values.shape) < share, choose(rng, values.shape, specials), values)


def either_target(facts: Facts, flag: str) -> bool:
    """Return whether the target, or the one that it is compared with, sets this flag."""
    return bool(facts.get(flag) or facts.get(f"other_{flag}"))
