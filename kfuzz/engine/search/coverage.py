"""Functional coverage: named bins over a case's facts and over what happened to its data."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from itertools import product
from random import Random

import numpy as np

from kfuzz.core.case import Array, Facts
from kfuzz.operators.kernel import Kernel
from kfuzz.space.conditions import both, conjuncts, parse
from kfuzz.space.space import Space
from kfuzz.space.where import Region

REACH_TRIES = 8
# A case for a bin may do this much work, or this many times what the cheapest one found does.
CHEAP_WORK, SLACK = 2**16, 4


@dataclass(frozen=True)
class Bin:
    group: str
    name: str
    condition: str
    aim: str  # the condition on knobs that a case must meet to have a chance of hitting it


class Coverage:
    """The bins of one kernel in one space."""

    def __init__(self, kernel: Kernel, space: Space, tries: int = REACH_TRIES) -> None:
        self.kernel, self.space, self.tries = kernel, space, tries
        plan = kernel.coverage
        declared = {**plan.groups, **space.limits.bins, **dict(_limit_groups(space))}
        groups: dict[str, list[str]] = {}
        labels: dict[str, str] = {}
        for group, given in declared.items():
            texts = given.values() if isinstance(given, Mapping) else given
            labels |= dict(zip(texts, given, strict=True))
            groups[group] = [text for text in texts if parse(text).names <= space.sources.keys()]
        self.points = [text for bins in groups.values() for text in bins]  # without the crosses
        self.events = tuple(plan.events)
        for names in plan.crosses:
            cells = product(*(groups.get(name, ()) for name in names))
            groups[" x ".join(names)] = [both(*cell) for cell in cells]
        bins = [
            Bin(group, labels.get(text, text), text, text)
            for group, texts in groups.items()
            for text in texts
        ]
        bins += [
            Bin("data", event, event, aim)
            for event, aim in plan.events.items()
            if parse(aim).names <= space.sources.keys()
        ]
        self.bins = list({each.condition: each for each in reversed(bins)}.values())[::-1]
        self.witness, self.region = cache(self._witness), cache(self._region)

    def hits(self, cases: Sequence[Facts]) -> Counter[str]:
        """How many of these cases, given by their facts and events, fall in each bin."""
        if not cases:
            return Counter()
        table = truth_table([each.condition for each in self.bins], cases)
        counts = table.sum(axis=1).tolist()
        return Counter({b.name: n for b, n in zip(self.bins, counts, strict=True) if n})

    def _witness(self, target: Bin) -> Facts | None:
        return self.kernel.strategy.sample(self.space.narrowed(target.aim), Random(0), self.tries)

    def _region(self, target: Bin) -> Region | None:
        """Where to draw a cheap case for a bin; None if the limits or conditions rule it out."""
        space, rng, witness = self.space.narrowed(target.aim), Random(0), self.witness(target)
        if witness is None:
            return None
        for _ in range(3):
            if witness["work"] * SLACK > CHEAP_WORK:
                cheaper = space.narrowed(f"work <= {witness['work'] // 3}")
                if not (found := self.kernel.strategy.sample(cheaper, rng, 2)):
                    break
                witness = found
        return Region(
            space.narrowed(f"work <= {max(SLACK * witness['work'], CHEAP_WORK)}"), witness
        )


def truth_table(conditions: Sequence[str], cases: Sequence[Facts]) -> Array:
    """[condition, case]. A name that a case lacks, such as another dtype's event, is false."""

    @cache
    def column(name: str) -> Array:
        return np.array([facts.get(name, False) for facts in cases])

    @cache
    def holds(text: str) -> Array:
        expr = parse(text)
        return np.asarray(expr.column({name: column(name) for name in expr.names}), bool)

    table = np.empty((len(conditions), len(cases)), bool)
    with np.errstate(all="ignore"):
        for row, condition in enumerate(conditions):
            table[row] = reduce(np.logical_and, map(holds, conjuncts(condition)))
    return table


def meeting(conditions: Sequence[str], cases: Sequence[Facts]) -> Array:
    """For each case, whether it meets all the conditions."""
    return np.asarray(truth_table(conditions, cases).all(axis=0))


def _limit_groups(space: Space) -> Iterator[tuple[str, tuple[str, ...]]]:
    limits = (re.fullmatch(r"(\w+) <= (\d+)", rule.condition) for rule in space.rules)
    # A limit on bytes is met in steps, so the target brings a bin of its own for it.
    yield "limits", tuple(f"{m[1]} == {m[2]}" for m in limits if m and not m[1].endswith("_bytes"))
    for fact, tiles in space.limits.tiles.items():
        edges = ("{0} == {1} - 1", "{0} == {1}", "{0} == {1} + 1", "{0} == 2 * {1}")
        past_two = "{0} > 2 * {1} and {0} % {1} != 0"
        bins = (edge.format(fact, tile) for tile in tiles for edge in (*edges, past_two))
        yield f"tiles of {fact}", tuple(bins)
