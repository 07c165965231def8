"""Chooses the cases of one unit of work.

Every case starts from a Hypothesis draw. A draw costs as much as running a small case, so each is
used for up to four cases. First it is run unchanged. Then its sizes and windows are combined with
the *modes* of earlier draws, meaning all the other knobs, such as the dtype and the data recipe.
The solver also moves most of those combinations into a coverage bin.

A target that compiles gets a few forms from `forms.py` instead, each with several data recipes.
"""

from collections import Counter, deque
from collections.abc import Iterator, Sequence
from enum import StrEnum
from itertools import cycle, islice
from random import Random
from typing import NamedTuple

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.results import UNIT_CASES
from kfuzz.engine.search.forms import FORMS_A_UNIT
from kfuzz.engine.search.given import Given, mutate, shorten_axes
from kfuzz.engine.search.large_cases import LARGE_A_UNIT, LARGE_FORMS_A_UNIT
from kfuzz.engine.search.neighbours import neighbour
from kfuzz.engine.search.search_space import AIM_TRIES, SearchSpace
from kfuzz.engine.search.wanted_data import MAX_MISSES, WantedData
from kfuzz.space.regions import Region
from kfuzz.space.space import Space

SMALL_A_UNIT = UNIT_CASES - LARGE_A_UNIT
NEGATIVE_SHARE = 0.5
AIMS_A_UNIT = 60
MIN_REACHABLE = 12  # a unit's slice of bins is extended until it has this many reachable ones
# The share of cases that are run exactly as drawn. More would be slower, and fewer would give too
# few different geometries.
DRAWN_SHARE = 0.28
SMALL_WORK = 2**12  # a larger case takes longer to run than a new one does to draw
MAX_DERIVED = 3  # extra cases derived from one draw
AIMED_SHARE = 0.85  # of derived cases, while there are bins to aim at
NEAR_GIVEN_SHARE = 0.5  # in a run with a model, or a list of cases
FOLLOWED_SHARE = 0.1  # of small cases are followed by their neighbours
NEIGHBOURS = 3
NEW_DATA_SHARE = 0.15  # of neighbours change only the data
SOLVER_TRIES = 20
# With conditions on the data: after this many consecutive misses a unit retries knobs that worked
# before, and after this many it repeats an earlier case.
MISSES_TO_REFILL, MISSES_TO_REPEAT = 10, 40
REFILLS = 5
EARLIER_KEPT = 16  # not all, since cases may be large


class CaseSource(StrEnum):
    """Where a case came from. run.json counts the cases by these."""

    HYPOTHESIS = "hypothesis"  # its parameters are as Hypothesis drew them
    ADJUSTED = "adjusted"  # the draw broke a limit, and the solver moved it inside
    RECOMBINED = "recombined"  # one draw's sizes and windows, with another's modes
    AIMED = "aimed"  # the solver moved a draw into a coverage bin
    NEIGHBOUR = "neighbour"  # the case before it, with one thing changed
    REFILLED = "refilled"  # an earlier case with new data, which costs no compilation
    REPEATED = "repeated"  # no new data was found that meets the run's conditions
    EXPLORED = "explored"  # the solver moved a case toward a path in the target's code
    CORPUS = "corpus"  # it reached new code in an earlier run
    LARGE = "large"  # a draw that was given long axes, many tiles or the sizes of a real model
    HUGE = "huge"  # an offset in it passes 2**31
    GIVEN = "given"  # a layer of the user's network, or one of the user's cases
    NEAR_GIVEN = "near-given"  # a given case, made smaller and changed slightly
    NEGATIVE = "negative"  # it breaks one rule on purpose


class ChosenCase(NamedTuple):
    case: CaseWithFacts
    space: Space  # the space that it lies in, which says which rule it breaks, if any
    source: CaseSource


class _Point(NamedTuple):
    """A chosen case that has no data yet."""

    facts: Facts
    space: Space
    source: CaseSource


def search(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str]
) -> Iterator[ChosenCase]:
    """Yield cases forever. The caller must keep `hits` updated with the bins that they hit."""
    rng = Random(f"{run_key} {unit}")
    attempts = _attempts(search_space, run_key, unit, hits, rng)
    if search_space.wanted_data:
        return _despite_misses(search_space, search_space.wanted_data, attempts, rng)
    return filter(None, attempts)


def large_cases(
    search_space: SearchSpace, run_key: str, unit: int, starts: Sequence[Facts]
) -> Iterator[ChosenCase]:
    """Yield a unit's large cases, grown from `starts` if there are any."""
    if large := search_space.large:
        count = LARGE_FORMS_A_UNIT if search_space.jit else LARGE_A_UNIT
        rng, fills = Random(f"{run_key} {unit} large data"), LARGE_A_UNIT // count
        for facts in large.of_unit(run_key, unit, count, starts):
            point = _Point(facts, search_space.space_of(facts), CaseSource.LARGE)
            yield from filter(None, _cases_at_point(search_space, point, fills, rng))


def _despite_misses(
    search_space: SearchSpace,
    wanted: WantedData,
    attempts: Iterator[ChosenCase | None],
    rng: Random,
) -> Iterator[ChosenCase]:
    """Yield the cases that meet the conditions on data, reusing earlier ones if such data is rare.

    This raises UsageError only if it has yielded nothing, so a unit that gives up loses no hits.
    """
    space = search_space.valid.space
    found: deque[CaseWithFacts] = deque(maxlen=EARLIER_KEPT)
    misses = 0
    for attempt in attempts:
        chosen = attempt
        misses += chosen is None
        if chosen is None and found and misses % MISSES_TO_REFILL == 0:
            earlier = rng.choice(found)
            refills = (wanted.try_case(earlier.facts, rng.getrandbits(32)) for _ in range(REFILLS))
            if case := next(filter(None, refills), None):
                chosen = ChosenCase(case, space, CaseSource.REFILLED)
            elif misses >= MISSES_TO_REPEAT:
                chosen = ChosenCase(earlier, space, CaseSource.REPEATED)
        elif misses == MISSES_TO_REPEAT and (example := search_space.data_example):
            chosen = ChosenCase(example, space, CaseSource.AIMED)
        if chosen:
            misses = 0
            found.append(chosen.case)
            yield chosen
        elif misses == MAX_MISSES:
            raise wanted.not_found()


def _attempts(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str], rng: Random
) -> Iterator[ChosenCase | None]:
    """Yield each case, or None where no data was found that meets the run's conditions."""
    if search_space.jit:
        forms = search_space.forms(run_key).of_unit(unit)
        valid = (
            (facts, CaseSource.HYPOTHESIS if is_as_drawn else CaseSource.AIMED)
            for facts, is_as_drawn in forms
        )
        yield from _with_many_fills(search_space, _points(search_space, valid, rng), rng)
        return
    drawn = valid_points(search_space, _aims(search_space, run_key, unit, hits), rng)
    for facts, space, source in _points(search_space, drawn, rng):
        seed = rng.getrandbits(32)
        case = search_space.try_case(facts, seed)
        yield ChosenCase(case, space, source) if case else None
        is_cheap = source is not CaseSource.NEGATIVE and facts["work"] <= SMALL_WORK
        if search_space.has_neighbours and is_cheap and rng.random() < FOLLOWED_SHARE:
            yield from _neighbours(search_space, facts, seed, rng)


def _points(
    search_space: SearchSpace, valid: Iterator[tuple[Facts, CaseSource]], rng: Random
) -> Iterator[_Point]:
    """Yield the valid points, mixed with negative ones and variants of the user's cases."""
    strategy = search_space.kernel.strategy
    # The user's conditions may leave nothing but negative cases.
    has_valid = search_space.valid.space.breaks is None
    while True:
        if search_space.negative and (not has_valid or rng.random() < NEGATIVE_SHARE):
            region, source = rng.choice(search_space.negative), CaseSource.NEGATIVE
            facts = strategy.sample(region.space, rng, SOLVER_TRIES) or region.example
        elif search_space.given and rng.random() < NEAR_GIVEN_SHARE:
            region, source = search_space.valid, CaseSource.NEAR_GIVEN
            facts = near_given(search_space, rng.choice(search_space.given), next(valid)[0], rng)
        else:
            region = search_space.valid
            facts, source = next(valid)
        yield _Point(facts, region.space, source)


def _with_many_fills(
    search_space: SearchSpace, points: Iterator[_Point], rng: Random
) -> Iterator[ChosenCase | None]:
    """Divide a unit's cases evenly among a few shapes, for a target that compiles each one.

    The last shape differs from the one before it in a single knob. This catches a target that
    wrongly reuses compiled code.
    """
    valid, forms, turn = search_space.valid.space, FORMS_A_UNIT + 1, 0
    for point in points:
        if point.source is CaseSource.NEGATIVE:  # it is refused whatever its data
            yield from _cases_at_point(search_space, point, 1, rng)
            continue
        in_turn = [point]
        if turn % forms == FORMS_A_UNIT - 1:
            variant = neighbour(valid, point.facts, rng, _donor(search_space, rng)) or point.facts
            in_turn.append(_Point(variant, valid, CaseSource.NEIGHBOUR))
        for form_point in in_turn:
            fills = SMALL_A_UNIT * (turn + 1) // forms - SMALL_A_UNIT * turn // forms
            yield from _cases_at_point(search_space, form_point, fills, rng)
            turn += 1


def _cases_at_point(
    search_space: SearchSpace, point: _Point, fills: int, rng: Random
) -> Iterator[ChosenCase | None]:
    """Yield `fills` cases for a point, cycling through the data recipes, starting with its own."""
    space, source = point.space, point.source
    others = [
        space.facts(point.facts | {name: value})
        for name in space.recipes
        for value in space.allowed[name]
        if value != point.facts[name]
    ]
    rng.shuffle(others)
    for facts in islice(cycle([point.facts, *filter(space.admits, others)]), fills):
        if case := search_space.try_case(facts, rng.getrandbits(32)):
            yield ChosenCase(case, space, source)
            source = CaseSource.REFILLED
        else:
            yield None


def near_given(search_space: SearchSpace, given: Given, drawn: Facts, rng: Random) -> Facts:
    """Return a small variant of a user's case. Half take their dtype and flags from `drawn`."""
    valid, space = search_space.valid, search_space.valid.space
    max_work = search_space.kernel.strategy.most_work >> rng.randrange(1, 7)
    start = shorten_axes(space, given.facts, max_work, rng)
    modes = _modes(space) if rng.random() < 0.5 else space.recipes
    start = search_space.moved_into(
        valid, start | {name: drawn[name] for name in modes}, rng, AIM_TRIES
    )
    return mutate(space, start, rng)


def _modes(space: Space) -> list[str]:
    geometry = space.sources["work"] | space.sources["footprint"]
    return [name for name in space.knobs if name not in geometry]


def _neighbours(
    search_space: SearchSpace, facts: Facts, seed: int, rng: Random
) -> Iterator[ChosenCase]:
    """Yield cases that each differ from the previous one in one knob, or only in their data."""
    space = search_space.valid.space
    for _ in range(NEIGHBOURS):
        other = _donor(search_space, rng)
        moved = None if rng.random() < NEW_DATA_SHARE else neighbour(space, facts, rng, other)
        facts, seed = (moved, seed) if moved else (facts, rng.getrandbits(32))
        if case := search_space.try_case(facts, seed):
            yield ChosenCase(case, space, CaseSource.NEIGHBOUR)


def _donor(search_space: SearchSpace, rng: Random) -> Facts | None:
    """Draw a case from the user's strategy, if any, to supply a neighbour's changed value.

    A user's strategy may leave out some values on purpose.
    """
    strategy = search_space.kernel.strategy
    return strategy.sample(search_space.valid.space, rng, 1) if strategy.is_users else None


def valid_points(
    search_space: SearchSpace, aims: Iterator[Region], rng: Random
) -> Iterator[tuple[Facts, CaseSource]]:
    valid, space = search_space.valid, search_space.valid.space
    modes = _modes(space)
    earlier: list[Facts] = []
    as_drawn = total = 0
    drawn_share = DRAWN_SHARE * (1 + FOLLOWED_SHARE * NEIGHBOURS * search_space.has_neighbours)
    for point in search_space.kernel.strategy.draws(space, rng):
        facts = space.facts(point)
        if space.admits(facts):
            as_drawn += 1
            yield facts, CaseSource.HYPOTHESIS
        else:
            facts = search_space.moved_into(valid, point, rng, SOLVER_TRIES)
            yield facts, CaseSource.ADJUSTED
        total += 1
        earlier.append(facts)
        if facts["work"] > SMALL_WORK or len(earlier) == 1:
            continue
        for derived in range(MAX_DERIVED):
            if derived and as_drawn < drawn_share * (total + 1):
                break
            total += 1
            other = rng.choice(earlier[:-1])
            start = facts | {name: other[name] for name in modes}
            if rng.random() < AIMED_SHARE and (aim := next(aims, None)):
                yield search_space.moved_into(aim, start, rng, AIM_TRIES), CaseSource.AIMED
            else:
                yield search_space.moved_into(valid, start, rng, AIM_TRIES), CaseSource.RECOMBINED


def _aims(
    search_space: SearchSpace, run_key: str, unit: int, hits: Counter[str]
) -> Iterator[Region]:
    """Yield a region to aim at for each bin that is assigned to this unit and not yet hit.

    Units share no feedback, so that results do not depend on workers or shards. Instead they share
    one ordering of the rare bins, and each takes the next slice of it. The slice is extended if
    narrow limits make most of it unreachable. Common bins that are still not hit come last.
    """
    coverage = search_space.coverage
    rare = [bin_ for bin_ in coverage.bins if bin_ not in coverage.common]
    Random(run_key).shuffle(rare)
    start = unit * AIMS_A_UNIT % max(len(rare), 1)
    common = [bin_ for bin_ in coverage.bins if bin_ in coverage.common]
    Random(f"{run_key} {unit}").shuffle(common)
    reachable = 0
    for place, bin_ in enumerate(rare[start:] + rare[:start]):
        if place >= AIMS_A_UNIT and reachable >= MIN_REACHABLE:
            break
        if hits[bin_.name]:
            reachable += 1
        elif region := coverage.region(bin_):
            reachable += 1
            yield region
    for bin_ in common:
        if not hits[bin_.name] and (region := coverage.region(bin_)):
            yield region
