"""The part of a space that a run draws from, within the user's conditions and a size limit."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_GENERATED_ELEMENTS, MAX_GENERATED_WORK
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.extras import own_rules
from kfuzz.space.nearest import missing_format
from kfuzz.space.space import Space
from kfuzz.space.strategy import Strategy

SEARCH_TRIES = 40


@dataclass(frozen=True)
class Region:
    """A space that is known not to be empty."""

    space: Space
    example: Facts  # one valid point, as the fallback when a draw finds no other


def region(space: Space, strategy: Strategy, conditions: Sequence[Condition]) -> Region | None:
    """Narrow the space by the conditions and by the smallest size limit that leaves a case."""
    for work in (strategy.most_work, 2**23, MAX_GENERATED_WORK):
        footprint = min(2 * work, MAX_GENERATED_ELEMENTS)
        narrowed = space.narrowed(*conditions, f"work <= {work}", f"footprint <= {footprint}")
        if example := strategy.sample(narrowed, Random(0), SEARCH_TRIES):
            return Region(narrowed, example)
    return None


def nothing_satisfies(space: Space, conditions: Sequence[Condition], target: str) -> UsageError:
    if advice := missing_format(space, conditions, target):
        return UsageError(advice)
    if not conditions:
        limits = ", ".join(rule.condition for rule in own_rules(space) or space.signature.rules)
        return UsageError(
            f"found no case of {space.signature.name} within what {target} supports: {limits}"
        )
    wanted = all_of(*conditions)
    every = (*space.signature.rules, *own_rules(space))
    rules = [rule.condition for rule in every if wanted.names & parse(rule.condition).names]
    limits = f" Its limits include {', '.join(rules)}." if rules else ""
    return UsageError(
        f"found no case of {space.signature.name} on {target} that satisfies "
        f"{wanted.text!r}.{limits}"
    )
