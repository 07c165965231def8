"""What a strategy draws knobs with. The choices come from Hypothesis or from a seeded generator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any, TypeVar

import numpy as np

from kfuzz.core.case import Facts, Tensors
from kfuzz.space.solver import solve
from kfuzz.space.space import Space, nearest

T = TypeVar("T")


class Draw:
    """A choice of 0 always gives the plainest outcome, so that Hypothesis shrinks toward it."""

    def __init__(self, space: Space, below: Callable[[int], int]) -> None:
        self.space = space
        self.below = below  # a number from 0 up to, but not including, its argument
        self.point: Facts = dict(space.signature.defaults)
        # How often, in percent, a feature of this case leaves its default.
        self.boldness = 50
        self.longest: Mapping[str, int] = {}  # for axes that may be longer than 4,096

    def __getitem__(self, knob: str) -> Any:
        return self.point[knob]

    def has(self, knob: str) -> bool:
        return knob in self.point

    def chance(self, percent: int) -> bool:
        return self.below(100) >= 100 - percent

    def pick(self, options: Sequence[T]) -> T:
        return options[self.below(len(options))] if len(options) > 1 else options[0]

    def between(self, low: int, high: int) -> int:
        return low + self.below(high - low + 1) if high > low else low

    def set(self, knob: str, wanted: Any) -> Any:
        """Give the knob this value, or the nearest that the space allows."""
        value = self.point[knob] = nearest(self.space.allowed[knob], wanted)
        return value

    def any(self, knob: str) -> Any:
        return self.set(knob, self.pick(self.space.allowed[knob]))

    def feature(self, knob: str, *telling: int) -> Any:
        """Leave the knob at its default, or give it a small, telling, largest or any value."""
        values = self.space.allowed[knob]
        default = self.space.knobs[knob].default
        if not self.chance(self.boldness):
            return self.set(knob, default)
        others = values[1:] if values[0] == default else values
        if len(others) <= 1:
            return self.set(knob, values[-1])
        way = self.below(20)
        if way < (11 if telling else 16):
            return self.set(
                knob, others[min((0, 0, 0, 1, 1, 2, 3)[self.below(7)], len(others) - 1)]
            )
        if way < 16:
            return self.set(knob, self.pick(telling))
        return self.set(knob, others[-1] if way == 19 else self.pick(others))

    def around_tile(self, fact: str) -> int:
        """A size next to a multiple of one of the target's tiles, or of a common vector width."""
        tiles = self.space.limits.tiles.get(fact, ())
        tile = self.pick(tiles) if tiles and not self.chance(30) else self.pick((4, 8, 16, 32, 64))
        return max(1, tile * self.pick((1, 1, 1, 2, 2, 3)) + self.pick((0, 1, 1, -1, 2, 3)))

    def long_axis(self, knobs: Sequence[str], percent: int) -> str | None:
        """The one axis to make long, if any. It may be that the space leaves it no choice."""
        present = [knob for knob in knobs if knob in self.point]
        for knob in present:
            if self.space.allowed[knob][0] > 128:
                return knob
        return self.pick(present) if self.chance(percent) else None

    def long(self, knob: str, most: int = 4096) -> int:
        """A length up to the knob's limit: evenly spread in scale, or next to a power of two."""
        most = min(self.longest.get(knob, most), self.space.allowed[knob][-1])
        power = 2 ** self.between(4, max(most.bit_length(), 4))
        way = self.below(3)
        return min(most, power + self.between(-1, 2) if way else self.between(power // 2, power))


@dataclass(frozen=True)
class Strategy:
    """How a kernel's cases are made: its knobs first, then tensors that suit them."""

    propose: Callable[[Draw], None]  # should give a valid case; the solver mends the exceptions
    fill: Callable[[Facts, np.random.Generator], Tensors]
    most_work: int = 2**18  # multiply-adds in a case, unless the user's conditions ask for more

    def tensors(self, facts: Facts, seed: int) -> Tensors:
        return self.fill(facts, np.random.Generator(np.random.SFC64(seed)))

    def sample(
        self, space: Space, rng: Random, tries: int, first: Callable[[int], int] | None = None
    ) -> Facts | None:
        """A point of the space. `first`, if given, makes the choices of the first proposal."""
        if space.plainly_empty:
            return None
        for attempt in range(tries):
            below = first if first and not attempt else lambda n: int(rng.random() * n)
            draw = Draw(space, below)
            self.propose(draw)
            if attempt % 2:  # a case at one limit usually has to be small in every other way
                for knob in sorted(space.sources["work"] | space.sources["footprint"]):
                    if rng.random() < 0.8:
                        draw.set(knob, space.knobs[knob].default)
            if facts := solve(space, draw.point, rng):
                return facts
        return None
