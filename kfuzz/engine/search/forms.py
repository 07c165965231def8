"""Chooses a few forms that each hit many bins, for a target that compiles each new form.

A *form* is everything about a case except its tensors' values. Each starts from a Hypothesis draw.
The solver then moves it into one unhit bin after another, while keeping it in the earlier ones. A
run's forms are one sequence that does not depend on any result. Each unit takes its own slice, so
results do not depend on workers or shards.
"""

from collections import Counter
from collections.abc import Iterator
from itertools import count
from random import Random

from kfuzz.core.case import Facts
from kfuzz.engine.search.coverage import EVENTS, TILES_OF, Bin, Coverage
from kfuzz.space.regions import Region
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

FORMS_A_UNIT = 13
# All bins count as unhit again after this many forms, so a worker need not plan earlier rounds.
FORMS_A_ROUND = 10 * FORMS_A_UNIT
FORMS_AN_EVENT = 3  # since a form aimed at an event may still miss it
MAX_SOLVES = 30  # for one form
SOLVER_TRIES = 3
MOVES = 4  # a bin that is further away is left to another form


class Forms:
    def __init__(self, coverage: Coverage, valid: Region, run_key: str) -> None:
        self.coverage, self.valid, self.run_key = coverage, valid, run_key
        self._round: _Round | None = None

    def of_unit(self, unit: int) -> Iterator[tuple[Facts, bool]]:
        """Yield forms forever, each as its facts and whether they are exactly as drawn."""
        for place in count(unit * FORMS_A_UNIT):
            number, index = divmod(place, FORMS_A_ROUND)
            key = f"{self.run_key} round {number}"
            if self._round is None or self._round.key != key:
                self._round = _Round(self.coverage, self.valid, key)
            yield self._round.form(index)


class _Round:
    def __init__(self, coverage: Coverage, valid: Region, key: str) -> None:
        self.coverage, self.valid, self.key, self.rng = coverage, valid, key, Random(key)
        self.strategy = coverage.kernel.strategy
        self.draws = self.strategy.draws(valid.space, self.rng)
        self.forms: list[tuple[Facts, bool]] = []
        bins = self.rng.sample(coverage.bins, len(coverage.bins))
        # Tile edges come first, as bugs are most likely there. Common bins are soon hit anyway.
        bins.sort(key=lambda each: (not each.group.startswith(TILES_OF), each in coverage.common))
        # How many more forms each bin needs.
        self.open = Counter({bin_: FORMS_AN_EVENT if bin_.group == EVENTS else 1 for bin_ in bins})

    def form(self, index: int) -> tuple[Facts, bool]:
        while len(self.forms) <= index:
            drawn = self.valid.space.facts(next(self.draws))
            facts = self._moved_into_bins(drawn)
            self.open -= Counter(self._open_bins_at(facts))
            self.forms.append((facts, facts == drawn))
        return self.forms[index]

    def _moved_into_bins(self, drawn: Facts) -> Facts:
        space, facts = self._moved_into_first_bin(drawn)
        hit = self._open_bins_at(facts)
        solves = 0
        for bin_ in self.open:
            if solves == MAX_SOLVES:
                break
            if bin_ in hit:
                continue
            narrower = space.narrowed(bin_.aim)
            if narrower.plainly_empty or not self.coverage.example(bin_):
                continue
            solves += 1
            moved = solve(narrower, facts, self.rng, moves=MOVES)
            if moved and len(more := self._open_bins_at(moved)) > len(hit):
                space, facts, hit = narrower, moved, more
        return facts

    def _moved_into_first_bin(self, drawn: Facts) -> tuple[Space, Facts]:
        """Move a draw into the first reachable unhit bin. Return its space and the facts."""
        space, example = self.valid.space, self.valid.example
        for bin_ in list(self.open):
            if found := self.coverage.example(bin_):
                space, example = space.narrowed(bin_.aim), found
                break
            del self.open[bin_]  # the limits or the conditions rule it out
        facts = self.strategy.sample(space, self.rng, SOLVER_TRIES, [drawn] * SOLVER_TRIES)
        return space, facts or example

    def _open_bins_at(self, facts: Facts) -> list[Bin]:
        return [bin_ for bin_ in self.open if bin_.aim.value(facts)]
