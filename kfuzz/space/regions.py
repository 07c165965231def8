"""The part of a space that a run draws from, within the user's conditions and a size limit."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from random import Random

from kfuzz.core.case import Facts
from kfuzz.core.errors import UsageError
from kfuzz.core.size_limits import MAX_ELEMENTS, MAX_GENERATED_WORK, MAX_WORK
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.exact import Undecided, find_point
from kfuzz.space.extras import own_rules
from kfuzz.space.nearest import missing_format
from kfuzz.space.solver import solve
from kfuzz.space.space import Space
from kfuzz.space.strategy import Strategy

SEARCH_TRIES = 12
# Conditions may leave only large cases. The limit is then raised to this many times the work of the
# smallest, so that the shapes still vary, but past MAX_VARIED_WORK only to under twice that work.
ROOM, MAX_VARIED_WORK = 8, 2**24
MAX_SHRINKING_BOXES = 300


@dataclass(frozen=True)
class Region:
    """A space that is known not to be empty."""

    space: Space
    example: Facts  # one valid point, as the fallback when a draw finds no other


def within_size(space: Space, work: int, footprint: int) -> Space:
    return space.narrowed(f"work <= {work}", f"footprint <= {footprint}")


def any_size(space: Space) -> Space:
    """Return the space under only the size limit that no generated case may pass."""
    return within_size(space, _max_work(space), MAX_ELEMENTS)


def _max_work(space: Space) -> int:
    return MAX_GENERATED_WORK if space.signature.sizes.checksum else MAX_WORK


def region(
    space: Space,
    strategy: Strategy,
    conditions: Sequence[Condition],
    work_budget: int | None = None,
) -> Region | None:
    """Narrow the space by the conditions, and by a size limit that leaves room for varied cases."""
    wanted, work = space.narrowed(*conditions), min(strategy.most_work, work_budget or MAX_WORK)
    usual = within_size(wanted, work, min(2 * work, MAX_ELEMENTS))
    example = strategy.sample(usual, Random(0), SEARCH_TRIES)
    if example and (ROOM * example["work"] <= work or work == work_budget):
        return Region(usual, example)
    smallest = smallest_point(any_size(wanted), strategy, example)
    if smallest is None:
        return None
    work, footprint = (
        min(max(usual_limit, min(ROOM * size, MAX_VARIED_WORK), 2 * size - 1), hard_limit)
        for size, usual_limit, hard_limit in (
            (smallest["work"], work, _max_work(space)),
            (smallest["footprint"], 2 * work, MAX_ELEMENTS),
        )
    )
    return Region(within_size(wanted, work, footprint), smallest)


def smallest_point(space: Space, strategy: Strategy, known: Facts | None = None) -> Facts | None:
    """Return a point with close to the least work, or None if the search finds no point."""
    found = solve(space, {}, Random(0)) or known or strategy.sample(space, Random(0), SEARCH_TRIES)
    with suppress(Undecided):
        found = found or find_point(space)
        while found and found["work"] > 1:
            cheaper = space.narrowed(f"work <= {found['work'] // 2}")
            smaller = solve(cheaper, found, Random(0)) or find_point(cheaper, MAX_SHRINKING_BOXES)
            if smaller is None:
                break
            found = smaller
    return found


def nothing_satisfies(space: Space, conditions: Sequence[Condition], target: str) -> UsageError:
    """Return the error for a space in which `region` found no case, saying how sure that is."""
    if advice := missing_format(space, conditions, target):
        return UsageError(advice)
    subject = f"{space.signature.name} on {target}"
    if conditions:
        subject += f" that satisfies {all_of(*conditions).text!r}"
    try:
        find_point(any_size(space.narrowed(*conditions)))
    except Undecided:
        return UsageError(
            f"gave up the search for a case of {subject}. There may be one: state the sizes "
            "directly, as in `m == 128` or `m % 128 == 0`."
        )
    with suppress(Undecided):
        if found := find_point(space.narrowed(*conditions), MAX_SHRINKING_BOXES):
            return UsageError(
                f"every case of {subject} is too large to generate. One has {found['work']:,} "
                f"multiply-adds and {found['footprint']:,} elements, and the limits are "
                f"{_max_work(space):,} and {MAX_ELEMENTS:,}. A case from --from may be larger."
            )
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
