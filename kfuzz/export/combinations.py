"""Scores candidate cases for a suite by the random combinations of conditions that they meet.

A real bug usually needs a few conditions at once: a path through the code, and often a mode such as
a dtype or a kind of data. A combination is a few conditions that all hold for some candidate. A
case scores highly if it meets many combinations that the suite so far has seldom met.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from random import Random

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.space import Space
from kfuzz.space.truth import truth_table

VALUES_TRIED = 6  # the most common values of each knob
THRESHOLDS = (2, 4, 8, 32)
MAX_SHARE = 0.05  # drop combinations that more of the cases meet, since any suite has them
# A combination's starting score. One case may miss a bug because of its data, so each case that
# meets the combination only halves the score. Scores are integers, so their sums are exact in any
# order and on any machine.
WORTH = 8
CHUNK = 1024
TRIES = 24  # attempts to find a condition that narrows a combination without emptying it


class Combinations:
    def __init__(
        self,
        coverage: Coverage,
        cases: Sequence[Facts],
        common_geometries: Sequence[Condition],
        count: int,
        rng: Random,
    ) -> None:
        """Draw up to `count` random sets of conditions, each met by one of the `cases`.

        `common_geometries` are the geometries for which a kernel is likely to have a fast path.
        """
        self.size = len(cases)
        made = Counter(_random_combinations(coverage, cases, common_geometries, count, rng))
        length = math.ceil(self.size / 8)
        packed = b"".join(members.to_bytes(length, "little") for members in made)
        self._members = np.frombuffer(packed, np.uint8).reshape(-1, length)
        self._repeats = np.array(list(made.values()), int)
        self._worths = np.full(len(made), WORTH)
        self.gains = self._sum(np.arange(len(made)), self._worths)  # the score of each case

    def meet(self, case: int) -> int:
        """Add a case to the suite, and return how many combinations it is the first to meet."""
        is_member = (self._members[:, case // 8] >> case % 8 & 1) == 1
        rows = np.flatnonzero(is_member & (self._worths > 0))
        before = self._worths[rows]
        self._worths[rows] //= 2
        self.gains -= self._sum(rows, before - before // 2)
        return int((before == WORTH).sum())

    def _sum(self, rows: Array, worths: Array) -> Array:
        total, weights = np.zeros(self.size), (worths * self._repeats[rows]).astype(np.float32)
        for start in range(0, len(rows), CHUNK):
            packed = self._members[rows[start : start + CHUNK]]
            members = np.unpackbits(packed, axis=1, count=self.size, bitorder="little")
            total += weights[start : start + CHUNK] @ members
        return total


def _random_combinations(
    coverage: Coverage,
    cases: Sequence[Facts],
    common_geometries: Sequence[Condition],
    count: int,
    rng: Random,
) -> Iterator[int]:
    """Yield random combinations, each as a bit mask of the cases that meet it."""

    def sets(conditions: Sequence[Condition]) -> list[int]:
        rows = np.packbits(truth_table(conditions, cases), axis=1, bitorder="little")
        found = dict.fromkeys(int.from_bytes(row.tobytes(), "little") for row in rows)
        return [members for members in found if members]

    space = coverage.space

    def is_mode(condition: Condition) -> bool:
        knobs = (space.sources.get(name, frozenset()) for name in condition.names)
        return all(sources.isdisjoint(space.sources["work"]) for sources in knobs)

    declared = (*coverage.uncrossed, *coverage.events, *coverage.relations)
    conditions = list(dict.fromkeys((*declared, *map(parse, _knob_conditions(space, cases)))))
    modes = sets(list(filter(is_mode, conditions)))
    paths = sets([condition for condition in conditions if not is_mode(condition)])
    bins = sets([coverage_bin.condition for coverage_bin in coverage.bins])
    # Each row gives the first condition's pool, how many paths and how many modes to add, and the
    # row's relative frequency.
    shapes = (
        (paths, (1, 2, 2, 3), (0, 1, 1), 10),
        (bins, (0, 0, 1), (0, 1, 1, 2), 6),
        (sets(common_geometries), (0,), (1, 2, 2), 3),
        (sets(coverage.events), (0, 0, 1), (0, 1, 2), 1),
    )
    kinds = [kind[:3] for kind in shapes if kind[0] for _ in range(kind[3])]
    for starts, more_paths, more_modes in rng.choices(kinds, k=count if kinds else 0):
        members = rng.choice(starts)
        for among, times in ((paths, more_paths), (modes, more_modes)):
            for _ in range(rng.choice(times) if among else 0):
                narrower = (members & rng.choice(among) for _ in range(TRIES))
                members = next((subset for subset in narrower if 0 < subset < members), members)
        if members.bit_count() <= MAX_SHARE * len(cases):
            yield members


def _knob_conditions(space: Space, cases: Sequence[Facts]) -> Iterator[str]:
    """Yield simple conditions on each knob: its most common values, and a few thresholds."""
    for name, knob in space.knobs.items():
        by_frequency = Counter(facts[name] for facts in cases).most_common()
        if isinstance(knob.default, float):
            continue
        if not isinstance(knob.values, range):
            yield from (f"{name} == {value!r}" for value, _ in by_frequency)
            continue
        yield from (
            f"{name} == {value}" for value, n in by_frequency[:VALUES_TRIED] if n > len(cases) / 50
        )
        if not knob.codes:
            yield from (f"{name} > {limit}" for limit in (knob.default, *THRESHOLDS))
