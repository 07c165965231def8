"""Chooses the cases of an exported suite from a much larger pool of candidates.

The first cases are a small set that hits every bin. That alone misses many bugs, since it hits each
bin once, with one choice of the other knobs. So the remaining cases are those that add the most new
combinations of conditions.
"""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import islice
from random import Random

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.errors import Refusal, UsageError
from kfuzz.core.oracle import bits
from kfuzz.core.target import Target
from kfuzz.engine.comparison import Comparison, outcome
from kfuzz.engine.search.coverage import Bin
from kfuzz.engine.search.search_space import AIM_TRIES, SearchSpace
from kfuzz.export.combinations import Combinations
from kfuzz.export.suite import Entry, portable
from kfuzz.space.conditions import Condition, all_of
from kfuzz.space.knobs import Role
from kfuzz.space.regions import Region
from kfuzz.space.truth import truth_table

POOL_FACTOR = 9  # random candidates drawn for each case requested
MIN_POOL, MAX_SPARE = 60, 4000
AIMED = 8  # a bin with fewer candidates than this gets more that are aimed at it
EVENT_TRIES = 60  # a case aimed at an event may still not produce it
COMMON_SHARE = 1 / 600  # a geometry is common if over this share of candidates have it
MAX_COMMON = 32
COMBINATIONS_A_CASE, MAX_COMBINATIONS = 80, 40_000
TYPICAL_BYTES = 8192  # a case of this size costs as much as two tiny ones
BINS_NAMED = 3


@dataclass(frozen=True)
class Selection:
    entries: list[Entry]
    bins: list[Bin]  # the reachable bins
    hits: Array  # [entry, bin]


@dataclass(frozen=True)
class _Candidate:
    point: Facts
    seed: int  # regenerates its tensors, since the whole pool's would not fit in memory
    facts: Facts  # includes its events
    size: int
    clarity: float


def entry_of(
    search_space: SearchSpace, target: Target, case: CaseWithFacts, why: str
) -> tuple[Entry, Facts]:
    """Return a suite entry for the case, and the case's facts and events.

    The target only supplies its arithmetic settings. It is never run.
    """
    expectation = search_space.kernel.expect(case, target)
    expected = {name: portable(want) for name, want in expectation.outputs.items()}
    return Entry(case, expected, why), case.facts | expectation.events


def select(
    search_space: SearchSpace,
    target: Target,
    seed: int,
    max_cases: int,
    max_bytes: float = math.inf,
    given: Sequence[tuple[Entry, Facts]] = (),
) -> Selection:
    """Choose a suite's cases within a limit on their number and on their total bytes.

    The `given` entries come first, and count toward both limits.
    """
    room, spare = max_cases - len(given), max_bytes - sum(entry.size for entry, _ in given)
    pool = _Pool(search_space, target, Random(f"export {seed} {search_space.kernel.name}"))
    pool.fill(room)
    bins = search_space.coverage.bins
    cases = [*(facts for _, facts in given), *(candidate.facts for candidate in pool.candidates)]
    hits = truth_table([coverage_bin.condition for coverage_bin in bins], cases).T
    count = min(COMBINATIONS_A_CASE * room, MAX_COMBINATIONS)
    combinations = Combinations(
        search_space.coverage, cases, pool.common_geometries, count, pool.rng
    )
    entries, rows = [entry for entry, _ in given], list(range(len(given)))
    for row in rows:
        combinations.meet(row)

    sizes = np.array([0] * len(given) + [candidate.size for candidate in pool.candidates])
    appeal = np.array(
        [0] * len(given) + [0.25 + candidate.clarity for candidate in pool.candidates]
    )
    model = Comparison(search_space.kernel, target).model
    repaired = model and model.keeping(())
    holes, bin_totals = ~hits[rows].any(axis=0), hits.sum(axis=0)
    while room > 0 and len(eligible := np.flatnonzero((appeal > 0) & (sizes <= spare))):
        # While there are holes, combinations only rank the cases that close some.
        gains = combinations.gains[eligible] / (combinations.gains[eligible].max() + 1) + 0.05
        if (closes := hits[np.ix_(eligible, holes)].sum(axis=1)).any():
            gains *= closes
        costs = min(TYPICAL_BYTES, spare / room) + sizes[eligible]
        row = int(eligible[np.argmax(gains * appeal[eligible] / costs)])
        appeal[row] = 0
        chosen = pool.candidates[row - len(given)]
        entry, _ = pool.entry(chosen.point, chosen.seed)
        # A device may refuse cases that are within its limits, and a refused case checks nothing.
        if repaired and isinstance(outcome(repaired, entry.case), Refusal):
            continue
        columns = sorted(np.flatnonzero(hits[row] & holes), key=bin_totals.__getitem__)
        closed = [bins[column].name for column in columns]
        recipes = [cases[row][name] for name in search_space.valid.space.recipes]
        why = _why(closed, combinations.meet(row), recipes)
        entries.append(replace(entry, why=why))
        rows.append(row)
        holes &= ~hits[row]
        room, spare = room - 1, spare - entry.size
    if not entries:
        smallest = min(candidate.size for candidate in pool.candidates)
        if smallest <= max_bytes:
            raise UsageError(f"{target.name} refuses every case that was found for the suite")
        raise UsageError(f"no case fits in {max_bytes} bytes: the smallest found takes {smallest}")
    kept = [
        i
        for i, coverage_bin in enumerate(bins)
        if bin_totals[i] or search_space.coverage.example(coverage_bin)
    ]
    return Selection(entries, [bins[i] for i in kept], hits[np.ix_(rows, kept)])


def only_given(given: Sequence[tuple[Entry, Facts]]) -> Selection:
    """Return a selection of only the given entries, with no coverage data."""
    return Selection([entry for entry, _ in given], [], np.zeros((len(given), 0), bool))


def _why(closed: list[str], combinations: int, recipes: list[object]) -> str:
    if closed:
        more = f"; and {len(closed) - BINS_NAMED} more" if len(closed) > BINS_NAMED else ""
        return f"covers {'; '.join(closed[:BINS_NAMED])}{more}"
    data = f"{' '.join(map(str, recipes)) or 'other'} data"
    if combinations:
        return f"variety: {data}, and new combinations: {combinations}"
    return f"variety: {data}"


def _clarity(entry: Entry) -> float:
    """Score from 0 to 1 how visible an error would be. Saturation and loose bounds hide errors."""
    informative = total = 0
    for want in entry.expected.values():
        codes = bits(want.value)
        if want.low is not None and want.high is not None:
            with np.errstate(all="ignore"):
                width = want.high.astype(float) - want.low.astype(float)
                codes = codes[width <= np.abs(want.value.astype(float))]
        counts = np.sort(np.unique(codes, return_counts=True)[1])
        informative += int(counts[:-1].sum())
        total += want.value.size
    # The factor of 3 allows for a ReLU, which correctly makes half of the outputs equal.
    return min(3 * informative / max(total, 1), 1) * informative / (informative + 4)


class _Pool:
    def __init__(self, search_space: SearchSpace, target: Target, rng: Random) -> None:
        self.search_space, self.target, self.rng = search_space, target, rng
        self.candidates: list[_Candidate] = []
        self.common_geometries: list[Condition] = []
        self._seen: set[int] = set()
        self._draws = search_space.kernel.strategy.draws(search_space.valid.space, rng)

    def entry(self, point: Facts, seed: int) -> tuple[Entry, Facts]:
        case = self.search_space.case_at(point, seed)
        assert case is not None  # it was drawn once already
        return entry_of(self.search_space, self.target, case, "")

    def fill(self, room: int) -> None:
        if room <= 0:
            return
        coverage = self.search_space.coverage
        for _ in range(max(min(POOL_FACTOR * room, room + MAX_SPARE), MIN_POOL)):
            self._draw(self.search_space.valid)
        self.common_geometries = self._common_geometries()[: room // 8]
        for geometry in self.common_geometries:
            if region := coverage.region(Bin("geometries", geometry.text, geometry, geometry)):
                for _ in range(3 * AIMED):
                    self._draw(region)
        hits = coverage.hits([candidate.facts for candidate in self.candidates])
        wanted = min(max(AIMED * room // 300, 2), AIMED)
        rare = sorted(coverage.bins, key=lambda coverage_bin: hits[coverage_bin.name])
        regions = (
            (coverage_bin, coverage.region(coverage_bin))
            for coverage_bin in rare
            if hits[coverage_bin.name] < wanted
        )
        # A small suite has no room for every rare bin.
        for coverage_bin, region in islice(((b, r) for b, r in regions if r), 4 * room):
            self._aim(coverage_bin, region, wanted - hits[coverage_bin.name])

    def _common_geometries(self) -> list[Condition]:
        """Return the geometries that the strategy draws most often, as real networks use them.

        Kernels have fast paths for these, and each such path has its own code for every mode.
        """
        space = self.search_space.valid.space
        knobs = sorted(k for k in space.sources["work"] if space.knobs[k].role is Role.PARAM)
        counts = Counter(tuple(candidate.facts[k] for k in knobs) for candidate in self.candidates)
        return [
            all_of(*(f"{knob} == {value!r}" for knob, value in zip(knobs, values, strict=True)))
            for values, count in counts.most_common(MAX_COMMON if knobs else 0)
            if count > COMMON_SHARE * len(self.candidates)
        ]

    def _aim(self, target: Bin, region: Region, wanted: int) -> None:
        for _ in range(wanted if target.aim == target.condition else EVENT_TRIES):
            facts = self._draw(region)
            if target.condition.holds(facts):
                wanted -= 1
            if not wanted:
                return

    def _draw(self, region: Region) -> Facts:
        point = self.search_space.moved_into(region, next(self._draws), self.rng, AIM_TRIES)
        seed = self.rng.getrandbits(32)
        case = self.search_space.case_at(point, seed)
        if case is None:
            return {}
        entry, facts = entry_of(self.search_space, self.target, case, "")
        key = hash((repr(case.params), *((a.shape, a.tobytes()) for a in case.inputs.values())))
        if key not in self._seen:
            self._seen.add(key)
            self.candidates.append(_Candidate(point, seed, facts, entry.size, _clarity(entry)))
        return facts
