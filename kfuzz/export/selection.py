"""Chooses the cases of a fixed suite, from a pool of candidates that is several times as large.

First come the few that close the coverage. Such a cover misses many faults, since it meets each
bin once, and in one kind of company. So the rest are those that bring the most conditions together
in new ways.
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
from kfuzz.engine.search.cases import SearchSpace
from kfuzz.engine.search.coverage import Bin, truth_table
from kfuzz.export.combinations import Suspects
from kfuzz.export.suite import Entry, portable
from kfuzz.space.conditions import both
from kfuzz.space.signature import Role
from kfuzz.space.where import Region
from kfuzz.strategies.plans import Plan

POOL_FACTOR = 9  # candidates drawn freely, for each case that is wanted
LEAST_POOL, MOST_SPARE = 60, 4000
AIMED = 8  # a bin with fewer candidates than this gets more that are aimed at it
EVENT_TRIES = 60  # an aimed case only has a chance of an event
HABIT_SHARE = 1 / 600  # of the candidates, which must share parameters to make them a habit
MOST_HABITS = 32
SUSPECTS_A_CASE, MOST_SUSPECTS = 80, 40_000
TYPICAL_BYTES = 8192  # a case of this size costs as much as two tiny ones
BINS_NAMED = 3


@dataclass(frozen=True)
class Selection:
    entries: list[Entry]
    bins: list[Bin]  # those that can be hit
    hits: Array  # [entry, bin]


@dataclass(frozen=True)
class _Candidate:
    plan: Plan  # and not its tensors, which would not all fit in memory
    facts: Facts  # with its events
    size: int
    clarity: float


def entry_of(
    search_space: SearchSpace, target: Target, specimen: CaseWithFacts, why: str
) -> tuple[Entry, Facts]:
    """With its facts and events. The target gives its arithmetic, and is never run."""
    expectation = search_space.kernel.expect(specimen.case, target)
    expected = {name: portable(want) for name, want in expectation.outputs.items()}
    return Entry(specimen, expected, why), specimen.facts | expectation.events


def select(
    search_space: SearchSpace,
    target: Target,
    seed: int,
    most_cases: int,
    most_bytes: float = math.inf,
    given: Sequence[tuple[Entry, Facts]] = (),
) -> Selection:
    """The `given` entries come first, and count toward both budgets."""
    room, spare = most_cases - len(given), most_bytes - sum(entry.size for entry, _ in given)
    pool = _Pool(search_space, target, Random(f"export {seed} {search_space.kernel.name}"))
    pool.stock(room)
    bins = search_space.coverage.bins
    cases = [*(facts for _, facts in given), *(each.facts for each in pool.candidates)]
    hits = truth_table([each.condition for each in bins], cases).T
    count = min(SUSPECTS_A_CASE * room, MOST_SUSPECTS)
    suspects = Suspects(search_space.coverage, cases, pool.habits, count, pool.rng)
    entries, rows = [entry for entry, _ in given], list(range(len(given)))
    for row in rows:
        suspects.meet(row)

    sizes = np.array([0] * len(given) + [each.size for each in pool.candidates])
    appeal = np.array([0] * len(given) + [0.25 + each.clarity for each in pool.candidates])
    model = Comparison(search_space.kernel, target).model
    repaired = model and model.keeping(())
    holes, usual = ~hits[rows].any(axis=0), hits.sum(axis=0)
    while room > 0 and len(among := np.flatnonzero(appeal * (sizes <= spare))):
        # While there are holes, suspects only decide between the cases that close some.
        gains = suspects.gains[among] / (suspects.gains[among].max() + 1) + 0.05
        if (closes := hits[np.ix_(among, holes)].sum(axis=1)).any():
            gains *= closes
        costs = min(TYPICAL_BYTES, spare / room) + sizes[among]
        row = int(among[np.argmax(gains * appeal[among] / costs)])
        appeal[row] = 0
        entry, _ = pool.entry(pool.candidates[row - len(given)].plan)
        # A device's limits do not say all that it declines, and a declined case checks nothing.
        if repaired and isinstance(outcome(repaired, entry.specimen.case), Refusal):
            continue
        columns = sorted(np.flatnonzero(hits[row] & holes), key=usual.__getitem__)
        closed = [bins[column].name for column in columns]
        recipes = [cases[row][name] for name in search_space.valid.space.recipes]
        why = _why(closed, suspects.meet(row), recipes)
        entries.append(replace(entry, why=why))
        rows.append(row)
        holes &= ~hits[row]
        room, spare = room - 1, spare - entry.size
    if not entries:
        least = min(each.size for each in pool.candidates)
        if least <= most_bytes:
            raise UsageError(f"{target.name} refuses every case that was found for the suite")
        raise UsageError(f"no case fits in {most_bytes} bytes: the smallest found takes {least}")
    kept = [i for i, each in enumerate(bins) if usual[i] or search_space.coverage.witness(each)]
    return Selection(entries, [bins[i] for i in kept], hits[np.ix_(rows, kept)])


def just(given: Sequence[tuple[Entry, Facts]]) -> Selection:
    """These entries and no others, with no thought of coverage."""
    return Selection([entry for entry, _ in given], [], np.zeros((len(given), 0), bool))


def _why(closed: list[str], combinations: int, recipes: list[object]) -> str:
    if closed:
        more = f"; and {len(closed) - BINS_NAMED} more" * (len(closed) > BINS_NAMED)
        return f"covers {'; '.join(closed[:BINS_NAMED])}{more}"
    data = f"{' '.join(map(str, recipes)) or 'other'} data"
    return f"variety: {data}" + f", and new combinations: {combinations}" * bool(combinations)


def _clarity(entry: Entry) -> float:
    """From 0 to 1: how well an error would show. Saturation, or a loose bound, hides it."""
    plain = total = 0
    for want in entry.expected.values():
        codes = bits(want.value)
        if want.low is not None and want.high is not None:
            with np.errstate(all="ignore"):
                width = want.high.astype(float) - want.low.astype(float)
                codes = codes[width <= np.abs(want.value.astype(float))]
        counts = np.sort(np.unique(codes, return_counts=True)[1])
        plain += int(counts[:-1].sum())
        total += want.value.size
    # A relu rightly makes half of the outputs alike.
    return min(3 * plain / max(total, 1), 1) * plain / (plain + 4)


class _Pool:
    def __init__(self, search_space: SearchSpace, target: Target, rng: Random) -> None:
        self.search_space, self.target, self.rng = search_space, target, rng
        self.candidates: list[_Candidate] = []
        self.habits: list[str] = []
        self._seen: set[int] = set()

    def entry(self, plan: Plan) -> tuple[Entry, Facts]:
        kernel = self.search_space.kernel
        case = kernel.signature.case(plan.facts, kernel.strategy.tensors(*plan))
        return entry_of(self.search_space, self.target, CaseWithFacts(case, plan.facts), "")

    def stock(self, room: int) -> None:
        if room <= 0:
            return
        coverage = self.search_space.coverage
        for _ in range(max(min(POOL_FACTOR * room, room + MOST_SPARE), LEAST_POOL)):
            self._draw(self.search_space.valid)
        self.habits = self._habits()[: room // 8]
        for habit in self.habits:
            if region := coverage.region(Bin("habits", habit, habit, habit)):
                for _ in range(3 * AIMED):
                    self._draw(region)
        hits = coverage.hits([each.facts for each in self.candidates])
        wanted = min(max(AIMED * room // 300, 2), AIMED)
        rare = sorted(coverage.bins, key=lambda each: hits[each.name])
        regions = ((each, coverage.region(each)) for each in rare if hits[each.name] < wanted)
        # A small suite has no room for them all.
        for each, region in islice(((b, r) for b, r in regions if r), 4 * room):
            self._aim(each, region, wanted - hits[each.name])

    def _habits(self) -> list[str]:
        """The geometries that the strategy draws again and again, as networks do.

        Kernels keep fast paths for those, and each such path has its own code for every mode.
        """
        space = self.search_space.valid.space
        knobs = sorted(k for k in space.sources["work"] if space.knobs[k].role is Role.PARAM)
        usual = Counter(tuple(each.facts[k] for k in knobs) for each in self.candidates)
        return [
            both(*(f"{knob} == {value!r}" for knob, value in zip(knobs, values, strict=True)))
            for values, count in usual.most_common(MOST_HABITS if knobs else 0)
            if count > HABIT_SHARE * len(self.candidates)
        ]

    def _aim(self, target: Bin, region: Region, wanted: int) -> None:
        for _ in range(wanted if target.aim == target.condition else EVENT_TRIES):
            facts = self._draw(region)
            wanted -= bool(truth_table([target.condition], [facts])[0, 0])
            if not wanted:
                return

    def _draw(self, region: Region) -> Facts:
        point = (
            self.search_space.kernel.strategy.sample(region.space, self.rng, 3) or region.witness
        )
        plan = Plan(point, self.rng.getrandbits(32))
        entry, facts = self.entry(plan)
        case = entry.specimen.case
        key = hash((repr(case.params), *((a.shape, a.tobytes()) for a in case.inputs.values())))
        if key not in self._seen:
            self._seen.add(key)
            self.candidates.append(_Candidate(plan, facts, entry.size, _clarity(entry)))
        return facts
