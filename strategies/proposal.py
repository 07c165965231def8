"""Holds the knobs of one case while a kernel's strategy draws them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any, TypeVar

from hypothesis import strategies as st
from hypothesis.strategies import SearchStrategy

from kfuzz.core.case import Facts
from kfuzz.space.space import Space, nearest
from kfuzz.strategies.choices import chances, pick

T = TypeVar("T")

LONGEST = 4096
_COPIES = 10  # copies of each option in `pick_or_none`, for finer probabilities
VECTOR_WIDTHS = (4, 8, 16, 32, 64)
_MULTIPLES_AND_OFFSETS = list(product((1, 1, 1, 2, 2, 3), (0, 1, 1, -1, 2, 3)))


class Proposal:
    """The knobs of a case being drawn. Each starts at its default, and keeps to allowed values.

    Every choice is a Hypothesis draw whose first outcome is the simplest, so that it shrinks.
    """

    def __init__(self, draw: st.DrawFn, space: Space) -> None:
        self.draw, self.space = draw, space
        self._axes = space.signature.axes
        self.point: Facts = dict(space.signature.defaults)

    def __getitem__(self, knob: str) -> Any:
        return self.point[knob]

    def has(self, knob: str) -> bool:
        return knob in self.point

    def chance(self, percent: int) -> bool:
        return self.draw(chances(percent))

    def pick(self, options: Sequence[T]) -> T:
        return pick(self.draw, options)

    def pick_or_none(self, options: Sequence[T], none_percent: int) -> T | None:
        """Return None in `none_percent` of calls, and otherwise an option. Uses a single draw."""
        nones = round(len(options) * _COPIES * none_percent / (100 - none_percent))
        place = self.below(len(options) * _COPIES + nones) // _COPIES
        return options[place] if place < len(options) else None

    def between(self, low: int, high: int) -> int:
        return pick(self.draw, range(low, max(low, high) + 1))

    def below(self, limit: int) -> int:
        return self.between(0, limit - 1)

    def set(self, knob: str, wanted: Any) -> Any:
        """Set the knob to the allowed value nearest to `wanted`, and return that value."""
        values = self.space.allowed[knob]
        is_sparse = len(values) > 1 and knob in self._axes and values[1] > values[0] + 1
        if is_sparse and 0 < wanted < values[0]:
            # Under `n % 128 == 0`, every small length would otherwise become one tile.
            wanted = values[min(int(math.log(wanted, 3)), len(values) - 1)]
        value = self.point[knob] = nearest(values, wanted)
        return value

    def set_any(self, knob: str) -> Any:
        return self.set(knob, self.pick(self.space.allowed[knob]))

    def around_tile(self, fact: str) -> int:
        """Draw a size near a multiple of one of the target's tiles, or of a vector width."""
        tiles = self.space.tiles(fact)
        tile = self.pick(tiles if tiles and not self.chance(30) else VECTOR_WIDTHS)
        multiple, offset = self.pick(_MULTIPLES_AND_OFFSETS)
        return max(1, tile * multiple + offset)

    def long_axis(self, knobs: Sequence[str], percent: int) -> str | None:
        """Choose one axis to make long, or None. An axis that can only be long is always chosen."""
        present = [knob for knob in knobs if self.has(knob)]
        for knob in present:
            if self.space.allowed[knob][0] > 128:
                return knob
        return self.pick(present) if self.chance(percent) else None

    def long_length(self, knob: str, max_length: int = LONGEST) -> int:
        """Draw a length up to the knob's limit: log-uniform, or near a power of two."""
        max_length = min(max_length, self.space.allowed[knob][-1])
        power = 2 ** self.between(4, max_length.bit_length())
        if self.chance(65):
            return int(min(max_length, power + self.between(-1, 2)))
        return min(max_length, self.between(power // 2, power))


@dataclass(frozen=True)
class Proposals:
    """A kernel's strategy, built from a function that sets the knobs of one proposal."""

    propose: Callable[[Proposal], None]

    def __call__(self, space: Space) -> SearchStrategy[Facts]:
        return _proposals(self.propose, space)


@st.composite
def _proposals(draw: st.DrawFn, propose: Callable[[Proposal], None], space: Space) -> Facts:
    proposal = Proposal(draw, space)
    propose(proposal)
    return proposal.point
