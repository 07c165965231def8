"""Draws the knobs of fresh cases from the whole space, for probes and checks."""

from itertools import islice
from random import Random

from kfuzz.core.case import Facts
from kfuzz.space.space import Space
from kfuzz.space.strategy import Strategy

BACKGROUND = 60  # cases that are drawn at the start
NEW_SHARE = 0.3  # a draw costs as much as a trial, so the other cases mix two earlier draws


class Draws:
    def __init__(self, strategy: Strategy, space: Space) -> None:
        self.space, self._rng = space, Random(0)
        self._draws = map(space.facts, strategy.draws(space, self._rng))
        self.background = list(islice(self._draws, BACKGROUND))
        self._geometry = space.sources["work"] | space.sources["footprint"]

    def new(self) -> Facts:
        """Return a new draw, or one draw's sizes and windows with the other knobs of another."""
        if self._rng.random() < NEW_SHARE:
            self.background.append(next(self._draws))
            return self.background[-1]
        sizes, modes = self._rng.sample(self.background, 2)
        return modes | {name: sizes[name] for name in self._geometry}
