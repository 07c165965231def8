"""Turns a small draw into a large case, by growing some of its sizes and trimming the rest."""

from bisect import bisect_left
from collections.abc import Collection, Sequence
from random import Random

from kfuzz.core.case import Facts
from kfuzz.engine.search.large_goals import Size
from kfuzz.space.solver import solve
from kfuzz.space.space import Space, nearest

WORK_PER_ELEMENT = 16  # multiply-adds that take as long as filling and checking one element
# A case may cost this many times as much as the cheapest one for its goal, or else FREE_COST.
SLACK, FREE_COST = 2.2, 2**15
PROBE = 2**10  # added to an axis, to see whether a size follows it. It is more than any stride
MAX_SPREAD = 3  # the axes that share one product


def cost_of(facts: Facts) -> float:
    return float(facts["footprint"] + facts["work"] / WORK_PER_ELEMENT)


def large_points(
    space: Space, start: Facts, wanted: Sequence[tuple[Size, int]], rng: Random
) -> list[Facts]:
    """Return points of the space that are like `start` and have about the wanted sizes.

    They are ordered from the most like `start` to the cheapest. The list is empty if none is found.
    """
    if space.plainly_empty:
        return []
    longest = max((value for _, value in wanted), default=FREE_COST)
    facts = _thinned(space, start, max(FREE_COST // longest, 4) if len(wanted) == 1 else 4)
    for size, _ in wanted:
        facts = _with_its_axes(space, facts, size)
    grown: set[str] = set()
    for size, value in wanted:
        facts = _grown(space, facts, size, value, grown, rng)
    found = solve(space, facts, rng, keep=grown) or solve(space, facts, rng)
    if found is None:
        return []
    points = _trimmed(space, found, grown, rng)
    max_cost = max(SLACK * cost_of(points[-1]), FREE_COST)
    return [point for point in points if cost_of(point) <= max_cost]


def _thinned(space: Space, facts: Facts, max_length: int) -> Facts:
    """Shorten the long axes. Those that were equal stay so, as broadcasting needs."""
    long = (name for name in space.signature.axes if facts[name] > max_length)
    return space.facts(facts | {name: 2 + facts[name] % 3 for name in long})


def _grown(
    space: Space, facts: Facts, size: Size, wanted: int, grown: set[str], rng: Random
) -> Facts:
    """Lengthen some axes until a size reaches `wanted`, and add their names to `grown`."""
    knobs = [name for name in _axes_of(space, facts, size) if name not in grown]
    chosen = rng.sample(
        knobs, min(rng.randint(2, MAX_SPREAD) if size.is_product else 1, len(knobs))
    )
    for place, name in enumerate(chosen):
        current, left = max(size.expression.value(facts), 1), len(chosen) - place
        share = min(rng.uniform(0.7, 1.3) / left, 1) if left > 1 else 1
        goal = current * (wanted / current) ** share if left > 1 else wanted
        knobs_now = [name, *twins_of(space, facts, name)]
        facts = _smallest_reaching(space, facts, size, knobs_now, goal)
        grown.update(knobs_now)
    return facts


def _axes_of(space: Space, facts: Facts, size: Size) -> list[str]:
    """Return the knobs by which a size can grow at this point. Other parameters are left alone."""
    support, value = space.support(size.expression), size.expression.value
    axes = support & (space.signature.axes | space.signature.sizes.lengths.keys())
    return [
        name
        for name in sorted(axes or support)
        if space.knobs[name].is_quantity and len(space.allowed[name]) > 1
        if value(space.facts(facts | {name: facts[name] + PROBE})) > value(facts)
    ]


def _with_its_axes(space: Space, facts: Facts, size: Size) -> Facts:
    """Raise the ranks of the inputs, if they lack the axes that a size needs."""
    ranks = {each.length for each in space.signature.lists.values() if not each.is_parameter}
    higher = facts
    while ranks and not _axes_of(space, higher, size):
        raised = {
            name: higher[name] + 1 for name in ranks if higher[name] + 1 in space.allowed[name]
        }
        if not raised:
            return facts
        higher = space.facts(higher | raised)
    return higher


def twins_of(space: Space, facts: Facts, name: str) -> list[str]:
    """Return the axes that have the same length as this one because a rule needs them to."""
    longer = space.facts(facts | {name: facts[name] + 1})
    broken = [check for check in space.checks if check.value(facts) and not check.value(longer)]
    named = frozenset().union(*(check.names for check in broken)) & space.signature.axes
    return sorted(other for other in named - {name} if facts[other] == facts[name])


def _smallest_reaching(
    space: Space, facts: Facts, size: Size, knobs: Sequence[str], goal: float
) -> Facts:
    def at(length: int) -> Facts:
        return space.facts(facts | dict.fromkeys(knobs, length))

    values = space.allowed[knobs[0]]
    if size.expression.name == knobs[0]:
        return at(nearest(values, int(goal)))
    place = bisect_left(values, True, key=lambda length: size.expression.value(at(length)) >= goal)
    return at(values[min(place, len(values) - 1)])


def _trimmed(space: Space, facts: Facts, kept: Collection[str], rng: Random) -> list[Facts]:
    """Return the point, and ever cheaper ones in which one more knob is at its lowest value."""
    costly = space.sources["work"] | space.sources["footprint"]
    names = sorted(name for name in costly if name not in kept and space.knobs[name].is_quantity)
    rng.shuffle(names)
    points = [facts]
    for name in names * 2:  # an image can shrink only once its kernel has
        floor = space.allowed[name][0]
        if points[-1][name] != floor:
            together = (name, *twins_of(space, points[-1], name))
            lower = space.facts(points[-1] | {each: floor for each in together if each not in kept})
            if cost_of(lower) < cost_of(points[-1]) and space.admits(lower):
                points.append(lower)
    return points
