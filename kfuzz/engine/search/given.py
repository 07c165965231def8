"""The cases that the user gave, at their real sizes, and small variants of them."""

import math
from dataclasses import dataclass
from random import Random

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.engine.search.neighbours import neighbour
from kfuzz.space.space import Space

MAX_STEPS = 40
MAX_CHANGES = 2


@dataclass(frozen=True, eq=False)
class Given:
    names: list[str]  # of the layers that it stands for. A case of `--huge` has none
    facts: Facts
    case: CaseWithFacts | None = None  # if the user gave its data too
    remark: str = ""  # how it differs from what the user gave


def shorten_axes(space: Space, facts: Facts, max_work: int, rng: Random) -> Facts:
    """Shorten axes until the case is cheap. A long axis keeps its remainder modulo 16."""
    for _ in range(MAX_STEPS):
        long = sorted(name for name in space.signature.axes if facts[name] > 3)
        if not long or max(facts["work"], facts["footprint"] // 2) <= max_work:
            break
        (name,) = rng.choices(long, [math.log2(facts[axis]) ** 2 for axis in long])
        length = facts[name]
        half = length // 32 * 16 + length % 16 if length > 32 else rng.randint(2, length - 1)
        # Another axis may have to keep the same length as this one.
        twins = [axis for axis in long if facts[axis] == length]
        for names in ([name], twins):
            moved = space.facts(facts | dict.fromkeys(names, half))
            if space.signature.admits(moved):
                facts = moved
                break
    return facts


def mutate(space: Space, facts: Facts, rng: Random) -> Facts:
    for _ in range(rng.randint(0, MAX_CHANGES)):
        facts = neighbour(space, facts, rng) or facts
    return facts
