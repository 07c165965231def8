"""The shrink passes that move a failing case's knobs toward their defaults."""

from collections.abc import Iterator, Sequence
from itertools import combinations, islice, permutations
from random import Random
from typing import Any

from kfuzz.core.case import Facts
from kfuzz.engine.diagnose.candidates import transposed
from kfuzz.engine.diagnose.shrinker import Shrinker, position
from kfuzz.space.knobs import Knob
from kfuzz.space.solver import solve
from kfuzz.space.space import nearest

MAX_OPTIONS_TRIED = 3  # how many simpler values `bisect_knobs` tries for a non-numeric knob
MAX_SCANNED = 128  # how many lengths of an axis are scanned for the smallest that the rules allow
MANY_ELEMENTS = 48  # above this, one long axis reads better than several
FAR_POINTS = 8  # how many points `leap` asks the solver for


def reset_knobs(shrinker: Shrinker) -> None:
    """Put many knobs at their defaults at once. Most of them play no part in a bug."""

    def reset(knobs: Sequence[Knob]) -> None:
        raised = shrinker.raised(knobs)
        floors = {knob.name: shrinker.floor(knob) for knob in raised}
        if not shrinker.move(floors) and len(raised) > 1:
            reset(raised[: len(raised) // 2])
            reset(raised[len(raised) // 2 :])

    def is_past_a_tile(knob: Knob) -> bool:
        return any(shrinker.facts[knob.name] > tile for tile in shrinker.space.tiles(knob.name))

    reset(shrinker.parameters)
    reset([knob for knob in shrinker.axes if not is_past_a_tile(knob)])
    reset(shrinker.axes)


def bisect_knobs(shrinker: Shrinker) -> None:
    """Lower each numeric knob by bisection, trying sizes just past a tile boundary first."""
    for knob in shrinker.raised(shrinker.knobs):
        if knob.is_quantity and shrinker.facts[knob.name] in shrinker.space.allowed[knob.name]:
            _Bisection(shrinker, knob).run()
        else:
            values = islice(_lower_values(shrinker, knob), MAX_OPTIONS_TRIED)
            any(shrinker.move({knob.name: value}) for value in values)


def scan_knobs(shrinker: Shrinker) -> None:
    """Try many lower values of each knob, for a bug that bisection steps over."""
    for knob in shrinker.knobs:
        while any(shrinker.move({knob.name: value}) for value in _lower_values(shrinker, knob)):
            pass


def drop_axis(shrinker: Shrinker) -> None:
    """Remove an axis of length 1, if the operator's rank varies."""
    lower = shrinker.variants.with_one_axis_less(shrinker.case, shrinker.space)
    any(shrinker.attempt(case) for case in lower if shrinker.is_lighter(case.facts))


def merge_axes(shrinker: Shrinker) -> None:
    """Move one axis's length into another, for a bug that needs many elements in total."""
    facts = shrinker.facts
    long = [knob.name for knob in shrinker.axes if facts[knob.name] > 1]
    if shrinker.signature.elements(facts) > MANY_ELEMENTS:
        any(shrinker.move({a: 1, b: facts[a] * facts[b]}) for a, b in permutations(long, 2))


def lower_pairs(shrinker: Shrinker) -> None:
    """Lower two knobs at once. Some can only move together, as in `pad_top == kernel_h`."""
    facts, numbers = shrinker.facts, (knob for knob in shrinker.knobs if knob.is_quantity)
    gaps = {knob.name: facts[knob.name] - shrinker.floor(knob) for knob in numbers}
    for a, b in combinations((name for name, gap in gaps.items() if gap > 0), 2):
        gap = min(gaps[a], gaps[b])
        halves = (gaps[a] + 1) // 2, (gaps[b] + 1) // 2
        for first, second in ((gaps[a], gaps[b]), (gap, gap), halves, (1, 1)):
            if shrinker.move({a: facts[a] - first, b: facts[b] - second}):
                return


def leap(shrinker: Shrinker) -> None:
    """Try the smallest cases that meet the trigger, however far they are from the current case.

    So `group_channels=9` becomes `groups=9` if either fails, and every seed gives the same case.
    """
    points = _far_points(shrinker) if shrinker.needs else ()
    admitted = [facts for facts in points if facts and shrinker.space.admits(facts)]
    recipes = {name: shrinker.facts[name] for name in shrinker.space.recipes}
    lightest = sorted(admitted, key=shrinker.weight)[: 2 * FAR_POINTS]
    any(shrinker.move_to(facts | recipes) for facts in lightest)


def _far_points(shrinker: Shrinker) -> Iterator[Facts | None]:
    space, rng, old = shrinker.space, Random(0), shrinker.facts
    yield from (solve(space, {}, rng) for _ in range(FAR_POINTS))
    # The solver seldom reaches these formats from the defaults, as several knobs must change.
    if formats := {n: old[n] for n in space.signature.knobs_of_extras if isinstance(old[n], str)}:
        yield from (solve(space, formats, rng) for _ in range(FAR_POINTS // 2))
    if all(transposed(name) in space.knobs for name in space.knobs):
        yield space.facts({name: old[transposed(name)] for name in space.knobs})
    numbers = [knob for knob in shrinker.knobs if knob.is_quantity]
    for knob in shrinker.raised(numbers):
        lowered = {knob.name: shrinker.floor(knob)}
        # Another knob takes this one's place: one that the solver picks, or any.
        yield from (solve(space, old | lowered, rng, keep=lowered) for _ in range(FAR_POINTS // 2))
        for other in numbers:
            moved = old[other.name] + old[knob.name] - shrinker.floor(knob)
            yield space.facts(old | {other.name: moved} | lowered)


def _lower_values(shrinker: Shrinker, knob: Knob) -> Iterator[Any]:
    value, floor = shrinker.facts[knob.name], shrinker.floor(knob)
    if value == floor:
        return
    yield floor
    if not isinstance(knob.values, range):
        yield from (other for other in knob.values[: position(knob, value)] if other != floor)
    elif knob.codes:
        yield from knob.codes
    else:
        sign, gap = (1 if value > floor else -1), abs(value - floor)
        # Small values first, then ever smaller steps down. A power of two keeps a remainder.
        near = [gap - 2**power for power in reversed(range(gap.bit_length()))]
        gaps = dict.fromkeys([1, 2, gap // 2, *near, gap - 3])
        yield from (floor + sign * step for step in gaps if 0 < step < gap)
        # A rule such as `channels % 9 == 0` may leave none of the usual steps down.
        space, facts = shrinker.space, shrinker.facts
        lower = (n for n in space.allowed[knob.name][:MAX_SCANNED] if floor < n < value)
        yield from islice(
            (n for n in lower if space.admits(space.facts(facts | {knob.name: n}))), 3
        )


class _Bisection:
    """Lowers one number in few trials."""

    def __init__(self, shrinker: Shrinker, knob: Knob) -> None:
        self.shrinker, self.name, self.floor = shrinker, knob.name, shrinker.floor(knob)
        self.allowed, self.tiles = (
            shrinker.space.allowed[knob.name],
            shrinker.space.tiles(knob.name),
        )

    @property
    def value(self) -> int:
        return int(self.shrinker.facts[self.name])

    def run(self) -> None:
        if self._set(self.floor) or not self._between() or self._set(self._between()[0]):
            return
        passing = self._lower_to_a_tail()
        # The size just below may pass only because it fills its tile.
        if any(map(self._set, self._between(passing)[:-3:-1])):
            self._bisect(self._between(passing))
        else:
            self._bisect(self._same_remainders())

    def _set(self, value: int) -> bool:
        return self.shrinker.move({self.name: value})

    def _lower_to_a_tail(self) -> int | None:
        """Move to the smallest failing size that is one past a tile.

        Return the next smaller such size, which is assumed to pass, or None if there is none.
        """
        any(map(self._set, self._allowed_below([tile + 1 for tile in self.tiles])))
        tails = self._tails()
        if tails and (self.value - 1 not in self.tiles or self._set(tails[-1])):
            self._bisect(self._tails())
        return max(self._tails(), default=None)

    def _powers(self) -> list[int]:
        return [2**power for power in range(1, self.value.bit_length())]

    def _tails(self) -> list[int]:
        return self._allowed_below([tile + 1 for tile in (*self._powers(), *self.tiles)])

    def _same_remainders(self) -> list[int]:
        """Return smaller sizes with the same remainder as this one, in the first or second tile."""
        ends = [(tile, (self.value - 1) % tile + 1) for tile in self._powers()]
        sizes = self._allowed_below([whole + end for tile, end in ends for whole in (0, tile)])
        return [size for size in sizes if size not in self._tails()]

    def _allowed_below(self, sizes: Sequence[int]) -> list[int]:
        allowed = {nearest(self.allowed, size) for size in sizes}
        return sorted(size for size in allowed if self.floor < size < self.value)

    def _between(self, start: int | None = None) -> Sequence[int]:
        """Return the allowed values from `start`, or the simplest one, up to the current value."""
        first = self.allowed.index(self.floor if start is None else start)
        if self.value not in self.allowed:  # a change of dtype has disabled this knob
            return ()
        last = self.allowed.index(self.value)
        if first < last:
            return self.allowed[first + 1 : last]
        return self.allowed[last + 1 : first][::-1]

    def _bisect(self, values: Sequence[int]) -> None:
        """Move to the first of these values that fails, assuming that all later ones fail too."""
        while values:
            middle = len(values) // 2
            values = values[:middle] if self._set(values[middle]) else values[middle + 1 :]
