"""Models the comparisons traced in a target's code as conditions on a case's facts."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random
from typing import NamedTuple

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.core.tracing import BOTH_WAYS, EQUAL, GREATER, LESS, Compared, Site
from kfuzz.engine.search.operands import Operands
from kfuzz.space.space import Space

ANY_OUTCOME = LESS | EQUAL | GREATER
OPERATORS = {
    EQUAL: "==",
    LESS: "<",
    GREATER: ">",
    LESS | EQUAL: "<=",
    EQUAL | GREATER: ">=",
    LESS | GREATER: "!=",
}
CALLS_STUDIED = 32  # calls per comparison that are used to infer its operands
TILES = (2, 4, 8, 16, 32, 64)
FLAG_LOOKBACK = 32  # how far back to look for the comparison that set a flag
MIN_TRIPS = 3  # a first tile, a middle one and a last one
MAX_STEPS = 8  # the max number of earlier comparisons that constrain a case
# Until a comparison has been reached this often, most branches that always preceded it did so by
# chance. So only those that are seldom taken are assumed to lead to it.
ENOUGH_CALLS, SELDOM = 5, 0.6

Way = tuple[Site, int]  # a branch: a comparison, and the basic block that ran next


class Call(NamedTuple):
    facts: Facts
    row: Array  # from `Operands.row`
    comparisons: dict[Site, Compared]
    ways: frozenset[Way]


@dataclass
class SiteRecord:
    calls: list[Call] = field(default_factory=list)
    outcomes: int = 0
    repeats: int = 0  # the most of any call
    operands: set[tuple[int, int]] = field(default_factory=set)
    leads_to: dict[int, int] = field(default_factory=dict)  # the outcomes for each next block
    always_after: frozenset[Way] = frozenset()  # the branches that all of its calls took
    guesses: tuple[int, list[str], list[str]] | None = None  # call count, left and right

    @property
    def is_short_loop(self) -> bool:
        """Whether this seems to be the test of a loop that has never run MIN_TRIPS times in a row.

        A loop whose operands are the same in every call has a fixed count, and is left out.
        """
        return (
            bool(self.outcomes & BOTH_WAYS) and self.repeats < MIN_TRIPS and len(self.operands) > 1
        )

    @property
    def largest_operand(self) -> int:
        return max(abs(operand) for pair in self.operands for operand in pair)

    @property
    def is_open(self) -> bool:
        """Whether this comparison may have a branch that no call has taken."""
        return len(self.leads_to) < 2 and self.outcomes < ANY_OUTCOME


class CodeMap:
    def __init__(self, space: Space) -> None:
        self.operands = Operands(space)
        self.sites: dict[Site, SiteRecord] = {}
        self.way_counts: Counter[Way] = Counter()

    def add(self, facts: Facts, comparisons: dict[Site, Compared]) -> Call:
        ways = frozenset(_ways(comparisons))
        call = Call(facts, self.operands.row(facts), comparisons, ways)
        self.way_counts.update(ways)
        for site, compared in comparisons.items():
            record = self.sites.get(site)
            if record is None:
                record = self.sites[site] = SiteRecord(always_after=ways)
            elif not record.always_after <= ways:
                record.always_after &= ways
            record.calls.append(call)
            record.outcomes |= compared.outcomes
            record.repeats = max(record.repeats, compared.repeats)
            record.operands.add((compared.a, compared.b))
            block = _next_block(site, compared)
            record.leads_to[block] = record.leads_to.get(block, 0) | compared.outcomes
        return call

    def condition(self, site: Site, outcomes: int, rng: Random) -> str | None:
        """Return a condition that may give the comparison one of these outcomes, or None."""
        lefts, rights = self._guesses(site)
        if not (lefts and rights and outcomes in OPERATORS):
            return None
        # Favour the earlier guesses, which are simpler.
        left, right = (
            min(rng.choices(options, k=2), key=options.index) for options in (lefts, rights)
        )
        return f"{left} {OPERATORS[outcomes]} {right}"

    def way_to(self, site: Site, call: Call, rng: Random) -> list[str]:
        """Return conditions that seem to lead to the comparison, the nearest one first."""
        record, conditions = self.sites[site], []
        for earlier in self.before(site, call):
            way = earlier, _next_block(earlier, call.comparisons[earlier])
            share = self.way_counts[way] / len(self.sites[earlier].calls)
            max_share = 1 if len(record.calls) >= ENOUGH_CALLS else SELDOM
            if way in record.always_after and share < max_share:
                conditions += self.same_way(earlier, call, rng)
            if len(conditions) == MAX_STEPS:
                break
        return conditions

    def same_way(self, site: Site, call: Call, rng: Random) -> list[str]:
        """Return the condition for taking the same branch as this call, or [] if unknown."""
        outcomes = self.sites[site].leads_to[_next_block(site, call.comparisons[site])]
        condition = self.condition(site, outcomes, rng)
        return [condition] if condition else []

    def before(self, site: Site, call: Call) -> list[Site]:
        """Return the comparisons that the call made before this one, the latest first."""
        sites = list(call.comparisons)
        return sites[: sites.index(site)][::-1]

    def _guesses(self, site: Site) -> tuple[list[str], list[str]]:
        record = self.sites[site]
        count = len(record.calls)
        # After many calls, guess again only when their number has doubled.
        if record.guesses is None or count > record.guesses[0] * (1 + (count > CALLS_STUDIED)):
            half = CALLS_STUDIED // 2
            calls = record.calls[:half] + record.calls[half:][-half:]
            record.guesses = count, *self._sides(site, calls)
        return record.guesses[1:]

    def _sides(self, site: Site, calls: list[Call]) -> tuple[list[str], list[str]]:
        rows = np.array([call.row for call in calls])
        pairs = [call.comparisons[site] for call in calls]
        a, b = np.array([pair.a for pair in pairs]), np.array([pair.b for pair in pairs])
        if pairs[0].is_constant:
            # No code compares a remainder with a number that it cannot reach.
            guesses = self.operands.guesses(rows, b)
            if _is_flag(pairs):
                guesses = [*self._stored_comparisons(site, calls, b), *guesses]
            if a[0] == 0 and b.min() > 0:  # it may be a remainder that has never wrapped
                moduli = [tile for tile in TILES if tile > b.max()]
                names = [guess for guess in guesses if guess.isidentifier()][:3]
                guesses += [f"{name} % {modulus}" for name in names for modulus in moduli]
            return [str(a[0])], [guess for guess in guesses if _can_reach(guess, int(a[0]))]
        lefts, rights = (self.operands.guesses(rows, side) for side in (a, b))
        # A variable that never changes, such as a tile's size, is as good as a constant.
        if not lefts and a.min() == a.max():
            lefts = [str(a[0])]
        elif not rights and b.min() == b.max():
            rights = [str(b[0])]
        if lefts and rights:
            return lefts, rights
        return self.operands.guesses(rows, a - b), ["0"]

    def _stored_comparisons(self, site: Site, calls: list[Call], flags: Array) -> Iterator[str]:
        """Yield earlier comparisons whose result a flag may hold, as in `is_3x3 = size == 3`."""
        for earlier in self.before(site, calls[0])[:FLAG_LOOKBACK]:
            pairs = [call.comparisons.get(earlier) for call in calls]
            made = [pair for pair in pairs if pair]
            # A comparison that the code branches on is handled by `way_to` instead.
            is_stored = len(self.sites[earlier].leads_to) == 1 and not earlier[1]
            if len(made) < len(pairs) or not is_stored or _is_flag(made):
                continue
            lefts, rights = self._guesses(earlier)
            for outcomes, operator in OPERATORS.items() if lefts and rights else ():
                if [bool(pair.outcomes & outcomes) for pair in made] == flags.tolist():
                    yield f"({lefts[0]} {operator} {rights[0]})"


def _is_flag(pairs: list[Compared]) -> bool:
    return all(pair.is_constant and pair.a == 0 and pair.b in (0, 1) for pair in pairs)


def _can_reach(guess: str, number: int) -> bool:
    modulus = guess.rpartition(" % ")[2]
    return not modulus.isdigit() or number < int(modulus)


def _ways(comparisons: dict[Site, Compared]) -> Iterator[Way]:
    for site, compared in comparisons.items():
        if not compared.outcomes & BOTH_WAYS:
            yield site, _next_block(site, compared)


def _next_block(site: Site, compared: Compared) -> int:
    """Return the block that ran next. A switch case has none, so use 1 if it matched, or 0."""
    return int(bool(compared.outcomes & EQUAL)) if site[1] else compared.next_block
