"""Functional coverage: named bins over a case's facts and over what happened to its data."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice, product
from random import Random

from kfuzz.core.case import Array, Facts
from kfuzz.engine.search.large_goals import Goal, binned_goals
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.regions import Region
from kfuzz.space.solver import solve
from kfuzz.space.space import Space
from kfuzz.space.truth import ConditionSet, truth_table

REACH_TRIES = 8
DRAWN_EXAMPLES = 40
LARGE_FOOTPRINT = 2**16
# A case aimed at a bin may do this much work, or this many times that of the cheapest one found.
CHEAP_WORK, SLACK = 2**16, 4
EVENTS, USERS = "data", "your own"  # names of bin groups
TILES_OF = "tiles of"  # the prefix of the group for each fact's declared tiles


@dataclass(frozen=True, eq=False)
class Bin:
    group: str
    name: str
    condition: Condition
    aim: Condition  # the condition on knobs that gives a case a chance of hitting it
    parts: tuple["Bin", ...] = ()  # for a cross, the bins that it combines


class Coverage:
    """The bins of one kernel in one space."""

    def __init__(
        self,
        kernel: Kernel,
        space: Space,
        tries: int = REACH_TRIES,
        users: Mapping[str, str] | None = None,
    ) -> None:
        """`users` maps the name of each bin in the configuration to its condition."""
        self.kernel, self.space, self.tries = kernel, space, tries
        declared = {**kernel.bins.groups, **space.limits.bins, **dict(_limit_groups(space))}
        groups = {group: self._group(group, given) for group, given in declared.items()}
        self.uncrossed = [bin_.condition for bins in groups.values() for bin_ in bins]
        self.events = [parse(event) for event in kernel.bins.events]
        self.relations = list(filter(space.can_evaluate, map(parse, kernel.bins.relations)))
        bins = [bin_ for group in groups.values() for bin_ in group]
        for names in kernel.bins.crosses:
            cells = product(*(groups.get(name, ()) for name in names))
            bins += [_crossed(" x ".join(names), cell) for cell in cells]
        for event, aim in kernel.bins.events.items():
            if space.can_evaluate(parse(aim)):
                bins.append(Bin(EVENTS, event, parse(event), parse(aim)))
        distinct: dict[Condition, Bin] = {}
        for bin_ in bins:
            distinct.setdefault(bin_.condition, bin_)
        users = users or {}
        self.bins = [bin_ for bin_ in distinct.values() if bin_.name not in users]
        self.bins += self._group(USERS, users)
        self.example, self.region = cache(self._example), cache(self._region)

    @cached_property
    def large(self) -> dict[Bin, Goal]:
        """The bins at which only large cases aim, each with its goal."""
        taken = {bin_.name for bin_ in self.bins}
        goals = {goal.name: goal for goal in binned_goals(self.space) if goal.name not in taken}
        return {Bin(g.group, name, g.condition, g.condition): g for name, g in goals.items()}

    @cached_property
    def measured(self) -> list[Bin]:
        return [*self.bins, *self.large]

    def _group(self, group: str, given: Sequence[str] | Mapping[str, str]) -> list[Bin]:
        named = given if isinstance(given, Mapping) else {text: text for text in given}
        bins = (Bin(group, name, parse(text), parse(text)) for name, text in named.items())
        return [bin_ for bin_ in bins if self.space.can_evaluate(bin_.condition)]

    def hits(self, cases: Sequence[Facts]) -> Counter[str]:
        """Count how many of these cases, given as their facts and events, fall in each bin."""
        if not cases:
            return Counter()
        counts = self._conditions.table(cases).sum(axis=1).tolist()
        return Counter({b.name: n for b, n in zip(self.measured, counts, strict=True) if n})

    @cached_property
    def _conditions(self) -> ConditionSet:
        return ConditionSet([bin_.condition for bin_ in self.measured])

    @cached_property
    def drawn(self) -> list[Facts]:
        """A sample of the space, cheapest first. Most bins have an example in it."""
        rng = Random(0)
        points = islice(self.kernel.strategy.draws(self.space, rng), DRAWN_EXAMPLES)
        cases = (solve(self.space, point, rng) for point in points)
        return sorted((facts for facts in cases if facts), key=lambda facts: facts["work"])

    @cached_property
    def _drawn_table(self) -> Array:
        return truth_table([bin_.aim for bin_ in self.bins], self.drawn)

    @cached_property
    def common(self) -> frozenset[Bin]:
        """The bins that random draws soon hit. Events are excluded, as they depend on the data."""
        counts = zip(self.bins, self._drawn_table.sum(axis=1), strict=True)
        return frozenset(bin_ for bin_, count in counts if count > 1 and bin_.group != EVENTS)

    @cached_property
    def _drawn_examples(self) -> dict[Bin, Facts]:
        rows = zip(self.bins, self._drawn_table, strict=True)
        return {bin_: self.drawn[row.argmax()] for bin_, row in rows if row.any()}

    def _example(self, wanted: Bin) -> Facts | None:
        """Return a case aimed at the bin, or None if the limits or conditions rule it out."""
        if wanted in self._drawn_examples:
            return self._drawn_examples[wanted]
        if not all(map(self.example, wanted.parts)):
            return None
        rng = Random(0)
        # The last tries start from new draws, which a strategy can shape to suit the bin.
        starts = rng.sample(self.drawn, min(self.tries * 3 // 4, len(self.drawn)))
        # Try large cases last: the solver is slow on them, and seldom finds room to grow.
        starts.sort(key=lambda facts: facts["footprint"] > LARGE_FOOTPRINT)
        return self.kernel.strategy.sample(self.space.narrowed(wanted.aim), rng, self.tries, starts)

    def _region(self, wanted: Bin) -> Region | None:
        """Return a region of cheap cases for a bin, or None if the bin is unreachable."""
        example = self.example(wanted)
        if example is None:
            return None
        space, rng = self.space.narrowed(wanted.aim), Random(0)
        for _ in range(3):
            if example["work"] * SLACK <= CHEAP_WORK:
                break
            cheaper = space.narrowed(f"work <= {example['work'] // 3}")
            found = self.kernel.strategy.sample(cheaper, rng, 2, starts=[example, example])
            if not found:
                break
            example = found
        return Region(
            space.narrowed(f"work <= {max(SLACK * example['work'], CHEAP_WORK)}"), example
        )


def _crossed(group: str, cell: Sequence[Bin]) -> Bin:
    condition = all_of(*(bin_.condition for bin_ in cell))
    return Bin(group, condition.text, condition, condition, tuple(cell))


def _limit_groups(space: Space) -> Iterator[tuple[str, list[str]]]:
    bounds = (parse(rule.condition).bound for rule in space.rules)
    limits = [bound for bound in bounds if bound and bound.operator == "<=" and bound.number >= 0]
    # Some limits, such as one in bytes, cannot be met exactly. The target has its own bins for
    # those.
    own = (parse(text).bound for texts in space.limits.bins.values() for text in texts)
    has_own_bin = {bound.name for bound in own if bound}
    yield "limits", [f"{name} == {limit}" for name, _, limit in limits if name not in has_own_bin]
    for fact, tiles in space.limits.tiles.items():
        edges = ("{0} == {1} - 1", "{0} == {1}", "{0} == {1} + 1", "{0} == 2 * {1}")
        past_two = "{0} > 2 * {1} and {0} % {1} != 0"
        bins = [edge.format(fact, tile) for tile in tiles for edge in (*edges, past_two)]
        yield f"{TILES_OF} {fact}", bins
