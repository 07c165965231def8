"""Shrinks a failing case in few compilations, for a target with `jit`.

Data costs nothing there, so it is varied first, and each smaller form is tried on several fills.
Knobs go back to their defaults many at a time. A size that cannot is lowered by bisection: first
among the sizes just past a tile, and then between two of those.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import combinations
from typing import Any

from kfuzz.core.case import Facts, form_of
from kfuzz.engine.diagnose.shrink_knobs import Shrinker
from kfuzz.space.knobs import Knob
from kfuzz.space.space import nearest

MOST_HALVINGS = 10  # in one bisection
MOST_WORDS = 3  # plainer values that are tried for a knob that is no number
# Places from which shorter axes are cut. A failure that shows on any data of a large case may still
# need a value that a small one seldom has. So a few are always tried, where they cost little.
CUTS, CUTS_ON_ANY_DATA, CHEAP_WORK = 24, 8, 4096
MOST_PAIRED = 4  # with more knobs than this off their defaults, pairs of them would cost too much


class FormShrinker(Shrinker):
    settled: Hashable = None  # the form that was left when no knob could be lowered

    def run(self) -> None:
        if not self.needs:
            self.refills, self.kept = True, self.trials.needed_inputs(self.best)
        super().run()

    def _shrink_knobs(self) -> None:
        # Plainer values may let a case shrink further, but only one that needs its values.
        while form_of(self.best) != self.settled or self.kept:
            before = form_of(self.best)
            self._reset(self.others)
            self._reset([knob for knob in self.axes if not self._is_past_a_tile(knob)])
            self._reset([knob for knob in self.axes if self._is_past_a_tile(knob)])
            for knob in self._raised():
                self._lower(knob)
            if form_of(self.best) == before and not self._move_several():
                self.settled = before
                return

    def _move_several(self) -> bool:
        if self._drop_an_axis():
            return True
        return len(self._raised()) <= MOST_PAIRED and (self._merge_axes() or self._lower_pairs())

    def _raised(self, knobs: Sequence[Knob] | None = None) -> list[Knob]:
        among = self.knobs if knobs is None else knobs
        return [knob for knob in among if self.best.facts[knob.name] != self._floor(knob)]

    def _is_past_a_tile(self, knob: Knob) -> bool:
        return any(self.best.facts[knob.name] > tile for tile in self.space.tiles(knob.name))

    def _reset(self, knobs: Sequence[Knob]) -> None:
        """Puts them all at their defaults. If the case then passes, each half of them in turn."""
        raised = self._raised(knobs)
        if raised and not self._move({k.name: self._floor(k) for k in raised}) and raised[1:]:
            self._reset(raised[: len(raised) // 2])
            self._reset(raised[len(raised) // 2 :])

    def _lower(self, knob: Knob) -> None:
        if not knob.is_quantity or self.best.facts[knob.name] not in self.space.allowed[knob.name]:
            for value in list(self._lower_values(knob))[:MOST_WORDS]:
                if self._set(knob, value):
                    return
            return
        if not self._between(knob) or self._set(knob, self._between(knob)[0]):
            return
        if self.best.facts[knob.name] < 0 and self._set(knob, 1):
            return
        passing = self._lower_to_a_tail(knob)
        below = self._between(knob, passing)
        # The size just below may pass only because it fills its tile.
        if any(self._set(knob, value) for value in below[:-3:-1]):
            self._bisect(knob, self._between(knob, passing))
        else:
            self._bisect(knob, self._same_remainders(knob))

    def _lower_to_a_tail(self, knob: Knob) -> int | None:
        """To the least size that fails and is one past a tile. Returns the one below, that passed.

        A declared tile is the likeliest, and so is tried before any power of two.
        """
        for tile in sorted(self.space.tiles(knob.name)):
            if any(self._set(knob, size) for size in self._allowed_below(knob, [tile + 1])):
                break
        tails = self._tails(knob)
        is_declared = self.best.facts[knob.name] - 1 in self.space.tiles(knob.name)
        if tails and (not is_declared or self._set(knob, tails[-1])):
            self._bisect(knob, self._tails(knob))
        return max(self._tails(knob), default=None)

    def _tails(self, knob: Knob) -> list[int]:
        powers = range(1, self.best.facts[knob.name].bit_length())
        tiles = (*(2**power for power in powers), *self.space.tiles(knob.name))
        return self._allowed_below(knob, [tile + 1 for tile in tiles])

    def _same_remainders(self, knob: Knob) -> list[int]:
        """Smaller sizes that end as this one does, in the first or second tile of some size."""
        value, tails = self.best.facts[knob.name], self._tails(knob)
        tiles = [2**power for power in range(1, value.bit_length())]
        sizes = [whole + (value - 1) % tile + 1 for tile in tiles for whole in (0, tile)]
        return [size for size in self._allowed_below(knob, sizes) if size not in tails]

    def _allowed_below(self, knob: Knob, sizes: Sequence[int]) -> list[int]:
        """Each size, or the next that is allowed, if it lies between the floor and the case."""
        allowed = {nearest(self.space.allowed[knob.name], size) for size in sizes}
        return sorted(s for s in allowed if self._floor(knob) < s < self.best.facts[knob.name])

    def _between(self, knob: Knob, start: int | None = None) -> Sequence[Any]:
        """The allowed values from `start`, or the floor, to the case's own, without those two."""
        values = self.space.allowed[knob.name]
        first = values.index(self._floor(knob) if start is None else start)
        last = values.index(self.best.facts[knob.name])
        return values[first + 1 : last] if first < last else values[last + 1 : first][::-1]

    def _bisect(self, knob: Knob, values: Sequence[Any]) -> None:
        """To the first of these that fails, if all after it fail too."""
        for _ in range(MOST_HALVINGS):
            if not values:
                return
            middle = len(values) // 2
            values = values[:middle] if self._set(knob, values[middle]) else values[middle + 1 :]

    def _lower_pairs(self) -> bool:
        facts = self.best.facts
        numbers = [k for k in self._raised() if k.is_quantity and facts[k.name] > self._floor(k)]
        for pair in combinations(numbers, 2):
            gap = min(facts[knob.name] - self._floor(knob) for knob in pair)
            for step in dict.fromkeys((gap, max(gap - 1, 1), 1)):
                if self._move({knob.name: facts[knob.name] - step for knob in pair}):
                    return True
        return False

    def _set(self, knob: Knob, value: Any) -> bool:
        return self._move({knob.name: value})

    def _move(self, changes: Facts, starts: dict[str, int] | None = None) -> bool:
        facts = self._lighter_point(changes)
        if facts is None:
            return False
        return any(self._try_at(facts, each) for each in (starts, *self._cuts(facts)))

    def _cuts(self, facts: Facts) -> Iterator[dict[str, int]]:
        """Where the shorter axes may start, so as to keep the values that the failure needs."""
        spare = {knob.name: self.best.facts[knob.name] - facts[knob.name] for knob in self.axes}
        spare = {name: count for name, count in spare.items() if count > 0}
        if not spare or (not self.kept and facts["work"] > CHEAP_WORK):
            return
        yield spare
        for _ in range(CUTS if self.kept else CUTS_ON_ANY_DATA):
            yield {name: self.trials.rng.randint(0, count) for name, count in spare.items()}
