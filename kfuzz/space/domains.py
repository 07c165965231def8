"""Value domains: the values that an input may hold, such as indices below a length.

A domain generates valid values, and repairs them after an axis is cut or a value is edited. A
target therefore never gets an invalid input by accident.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.core.dtypes import DType, dtype_of
from kfuzz.core.errors import UsageError
from kfuzz.space.conditions import Expression

Rng = np.random.Generator
Shape = tuple[int, ...]
NEAREST_BITS = 40  # a float may be moved up to 2**40 times nearer to an end of its range


class Domain(ABC):
    @abstractmethod
    def generate(self, rng: Rng, dtype: DType, shape: Shape, facts: Facts) -> Array:
        """Return random values. They are valid once they are converted to `dtype` and repaired."""

    @abstractmethod
    def repair(self, array: Array, facts: Facts) -> Array:
        """Return the nearest valid values. Those nearest to all zeros are the simplest."""

    @abstractmethod
    def describe(self, facts: Facts | None) -> str:
        """Return the text after "the values must be", with numbers if `facts` are given."""

    def rules(self, elements: str) -> list[str]:
        """Return the conditions under which valid values exist, given the input's size."""
        return []

    def features(self, name: str) -> list[str]:
        """Return conditions on the values that a bug is likely to need, for use in triggers."""
        return []

    def contains(self, array: Array, facts: Facts) -> bool:
        return self.repair(array, facts).tobytes() == array.tobytes()


@dataclass(frozen=True)
class IndexDomain(Domain):
    below: Expression
    distinct: bool

    def generate(self, rng: Rng, dtype: DType, shape: Shape, facts: Facts) -> Array:
        below, size = max(self.below.value(facts), 1), int(np.prod(shape))
        _check_fits(below - 1, dtype)
        if self.distinct and size <= below:
            values = rng.choice(below, size, replace=False)
        else:
            values = _with_common_ends(rng, 0, below - 1, size)
        return (np.sort(values) if rng.random() < 1 / 8 else values).reshape(shape)

    def repair(self, array: Array, facts: Facts) -> Array:
        """Clip the indices, so that one that was the last stays the last, and replace repeats."""
        below = max(self.below.value(facts), 1)
        values = array.ravel().clip(0, below - 1)
        if self.distinct and values.size <= below:
            is_repeat = np.ones(values.size, bool)
            is_repeat[np.unique(values, return_index=True)[1]] = False
            unused = np.setdiff1d(np.arange(values.size), values)
            values[is_repeat] = unused[: np.count_nonzero(is_repeat)]
        return values.reshape(array.shape)

    def describe(self, facts: Facts | None) -> str:
        return f"{'distinct ' * self.distinct}indices from 0, below {_shown(self.below, facts)}"

    def rules(self, elements: str) -> list[str]:
        return [f"({self.below}) >= {elements if self.distinct else 1}"]

    def features(self, name: str) -> list[str]:
        return [f"max({name}) == ({self.below}) - 1", f"has_repeats({name})"]


@dataclass(frozen=True)
class LengthDomain(Domain):
    at_most: Expression

    def generate(self, rng: Rng, dtype: DType, shape: Shape, facts: Facts) -> Array:
        longest = max(self.at_most.value(facts), 1)
        _check_fits(longest, dtype)
        return _with_common_ends(rng, 1, longest, int(np.prod(shape))).reshape(shape)

    def repair(self, array: Array, facts: Facts) -> Array:
        return np.asarray(array.clip(1, max(self.at_most.value(facts), 1)))

    def describe(self, facts: Facts | None) -> str:
        return f"lengths from 1 to {_shown(self.at_most, facts)}"

    def rules(self, elements: str) -> list[str]:
        return [f"({self.at_most}) >= 1"]

    def features(self, name: str) -> list[str]:
        limit = f"({self.at_most})"
        return [f"max({name}) == {limit}", f"min({name}) < {limit}", _ragged(name)]


@dataclass(frozen=True)
class PartitionDomain(Domain):
    """Sizes of groups, which add up to a total along the last axis."""

    total: Expression

    def generate(self, rng: Rng, dtype: DType, shape: Shape, facts: Facts) -> Array:
        total, (*outer, groups) = max(self.total.value(facts), 0), shape
        _check_fits(total, dtype)
        if rng.random() < 1 / 8:  # groups of equal size, as far as the total allows
            return np.full(shape, total // groups)
        cuts = _with_common_ends(rng, 0, total, int(np.prod(outer)) * (groups - 1))
        return np.diff(np.sort(cuts.reshape(*outer, groups - 1)), prepend=0, append=total)

    def repair(self, array: Array, facts: Facts) -> Array:
        """Cut the last groups short, or extend the last nonempty one. Empty groups stay empty."""
        total = max(self.total.value(facts), 0)
        ends = np.minimum(array.clip(0, total).cumsum(-1), total)
        is_last = ends == ends[..., -1:]
        is_last[..., :-1] &= ends[..., -1:] > 0
        return np.diff(np.where(is_last, total, ends), prepend=0).astype(array.dtype)

    def describe(self, facts: Facts | None) -> str:
        return f"0 or more, and add up to {_shown(self.total, facts)} along the last axis"

    def rules(self, elements: str) -> list[str]:
        return [f"({self.total}) >= 0"]

    def features(self, name: str) -> list[str]:
        return [f"0 in {name}", f"max({name}) == ({self.total})", _ragged(name)]


@dataclass(frozen=True)
class FloatDomain(Domain):
    """Finite floats between two ends, either of which may be infinite to leave that side open."""

    low: float
    high: float

    def generate(self, rng: Rng, dtype: DType, shape: Shape, facts: Facts) -> Array:
        values = self._spread(rng, dtype, shape)
        ends = np.array(self.ends(dtype))[np.isfinite([self.low, self.high])]
        if not ends.size or rng.random() < 2 / 3:
            return values
        # Move some values to an end, or near it at any scale. Evenly spread values would miss the
        # small arguments of a logarithm, for example.
        shares = rng.choice([0, 1, 1], shape) * 2.0 ** -rng.integers(1, NEAREST_BITS, shape)
        moved = rng.choice(ends) * (1 - shares) + values * shares
        return np.where(rng.random(shape) < rng.choice([0.25, 1]), moved, values)

    @np.errstate(over="ignore", invalid="ignore")
    def _spread(self, rng: Rng, dtype: DType, shape: Shape) -> Array:
        low, high = self.ends(dtype)
        if np.isfinite([self.low, self.high]).all():
            # Eighths of the range include both of its ends.
            share = rng.random(shape) if rng.random() < 2 / 3 else rng.integers(0, 9, shape) / 8
            return np.asarray(low * (1 - share) + high * share)
        centre = min(max(0, low), high)
        values = centre + rng.standard_normal(shape) * max(abs(centre), 1)
        mirrored = np.where(values < low, low + (low - values), high + (high - values))
        return np.where((low <= values) & (values <= high), values, mirrored).clip(low, high)

    @np.errstate(invalid="ignore")
    def repair(self, array: Array, facts: Facts) -> Array:
        values, (low, high) = array.astype(np.float64), self.ends(dtype_of(array))
        nearest = np.asarray(np.nan_to_num(values).clip(low, high)).astype(array.dtype)
        return np.where((low <= values) & (values <= high), array, nearest)

    def describe(self, facts: Facts | None) -> str:
        return f"finite, and from {self.low:g} to {self.high:g}"

    def ends(self, dtype: DType) -> tuple[float, float]:
        """Return the ends, rounded inward to `dtype`. They cross if it has no such value."""
        widest = np.array([dtype.lowest, dtype.highest])
        wanted = np.clip([self.low, self.high], *widest)
        ends = wanted.astype(dtype.numpy)
        is_outside = (ends.astype(np.float64) - wanted) * [1, -1] < 0
        inward = np.nextafter(ends, widest[::-1].astype(dtype.numpy))
        low, high = np.where(is_outside, inward, ends).astype(np.float64).tolist()
        return low, high


def _check_fits(largest: int, dtype: DType) -> None:
    if largest > dtype.highest:
        raise UsageError(f"may hold {largest}, which {dtype.name} cannot. Give it dtype='int64'")


def _shown(bound: Expression, facts: Facts | None) -> object:
    return bound if facts is None else bound.value(facts)


def _ragged(name: str) -> str:
    return f"min({name}) != max({name})"


def _with_common_ends(rng: Rng, low: int, high: int, size: int) -> Array:
    """Draw integers in a closed range. Its ends and repeats, where bugs gather, are common."""
    values = rng.integers(low, high, size, endpoint=True)
    favourites = [low, high, int(rng.integers(low, high, endpoint=True))]
    is_favourite = rng.random(size) < rng.choice([0, 0, 0.25, 1])
    return np.where(is_favourite, rng.choice(rng.choice(favourites, 2), size), values)
