"""Lists the conditions that a trigger may use, each with a cost. Simpler conditions cost less.

A cost is the log-likelihood that a condition must gain to be included in a trigger.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import combinations
from typing import TypeAlias

import numpy as np

from kfuzz.core.case import Array, CaseWithFacts, Facts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.size_limits import MAX_RANK
from kfuzz.engine.diagnose.trials import EARLIER
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.evaluation import MAX_NUMBER
from kfuzz.space.knobs import Knob, Role
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space
from kfuzz.space.where import read_expression

Costed: TypeAlias = Iterator[tuple[str, float]]

PLAIN = 3.0  # a knob compared with a number
FOR_EACH_SOURCE = 0.1  # extra cost of a derived fact, for each knob that it depends on
DECLARED = 3.7  # a relation, bin or event that the kernel declares
ON_VALUES = 4.2
# Relating two facts of the same axis or kind costs less than comparing each with a number. Other
# pairs cost more, because there are so many that some fit by chance.
RELATED, UNRELATED = 5.0, 7.5
OF_DECLARED_TILE = 1.2  # the discount for a condition on a tile that the target declares

TILES = (2, 4, 8, 16, 32, 64, 128)
ODD_TILES = (3, 5, 6, 12)
_EDGES = (*range(17), *(2**k + off for k in range(5, 12) for off in (-1, 0)), 24, 48, 96)
MAX_RELATED_SOURCES = 8
MAX_GAP = 4  # in a condition such as `pad_left > pad_right + 1`
MAX_VALUES = 3  # the max number of one input's values that conditions may name
MAX_LISTED = 16  # a float knob with more values, such as a scale, gets bounds instead of `!=`
_OPPOSITES = ({"positive", "negative"}, {"low", "high"}, {"overflows", "underflows"})
_ACROSS = {"h": "w", "height": "width", "top": "left", "bottom": "right"}
_ACROSS |= {columns: rows for rows, columns in _ACROSS.items()}


def candidates(
    space: Space, coverage: Coverage, facts: Facts, case: CaseWithFacts | None = None
) -> dict[Condition, float]:
    """Return the conditions that hold for these facts, with their costs.

    If `case` is given, conditions on its input values are included.
    """
    costed = [*_about_knobs(space, facts), *_about_facts(space, facts), *_relations(space, facts)]
    signature = space.signature
    for text, cost in _about_any_item(signature, facts):
        costed.append((_in_facts(signature, parse(text)).text, cost))
    declared = [part for bin_condition in coverage.uncrossed for part in bin_condition.conjuncts]
    declared = [_in_facts(signature, part) for part in declared]
    relations = [_in_facts(signature, relation) for relation in coverage.relations]
    costed += ((condition.text, _declared_cost(condition)) for condition in (*declared, *relations))
    costed += _about_events([event.text for event in coverage.events], facts)
    if case:
        for name in sorted(case.inputs.keys() - space.sources.keys()):
            costed += _about_values(name, case.inputs[name])
            if domain := signature.domains.get(name):
                costed += (
                    (_without_extra_brackets(text), DECLARED) for text in domain.features(name)
                )
    costs: dict[Condition, float] = {}
    for text, cost in costed:
        condition = parse(text)
        if condition not in costs and condition.holds(facts):
            # The tiny increment breaks ties in favour of the earlier condition.
            costs[condition] = cost + 1e-6 * len(costs) - _discount(space, condition)
    for relation in relations:
        if relation in costs:
            costs[relation] = min(costs[relation], _declared_cost(relation))
    return costs


def pair_candidates(space: Space, earlier: Facts, last: Facts) -> dict[Condition, float]:
    """Return the conditions that compare a knob of two calls."""
    names = (knob.name for knob in varied_knobs(space))
    tests = {name: "==" if earlier[name] == last[name] else "!=" for name in names}
    return {parse(f"{EARLIER}{name} {test} {name}"): DECLARED for name, test in tests.items()}


def _discount(space: Space, condition: Condition) -> float:
    if not space.limits.tiles or len(condition.names) != 1:
        return 0
    return OF_DECLARED_TILE * any(n in space.tiles(min(condition.names)) for n in condition.numbers)


@lru_cache(maxsize=4096)
def _in_facts(signature: Signature, condition: Condition) -> Condition:
    """Replace long expressions in a condition with the names of the facts that equal them.

    A term on a list, such as `prod(shape)`, is expanded item by item, which is hard to read.
    """
    if not signature.lists or len(condition.names) < 3:
        return condition
    facts = reversed(signature.facts.items())  # so that the first of two equal ones counts
    return condition.abbreviated(
        {
            fact.text: name
            for name, fact in facts
            if len(fact.names) > 2 and name not in ("work", "footprint")
        }
    )


def _without_extra_brackets(text: str) -> str:
    """Return a condition without needless brackets."""
    return Condition(parse(text).tree).text


def _declared_cost(condition: Condition) -> float:
    return DECLARED + 0.2 * len(condition.names)


def varied_knobs(space: Space) -> list[Knob]:
    knobs = (knob for knob in space.knobs.values() if knob.role is not Role.RECIPE)
    return [knob for knob in knobs if len(space.allowed[knob.name]) > 1]


def beyond_defaults(knobs: Iterable[Knob], facts: Facts) -> list[Condition]:
    """Return a condition for each knob that is not at its default, such as `stride > 1`."""
    moved = (knob for knob in knobs if facts[knob.name] != knob.default_at(facts))
    return [parse(_beyond_default(knob, facts)) for knob in moved]


def _beyond_default(knob: Knob, facts: Facts) -> str:
    name, value, default = knob.name, facts[knob.name], knob.default_at(facts)
    if isinstance(value, bool):
        return name if value else f"not {name}"
    if not isinstance(value, int):
        return f"{name} == {value!r}"
    only_rises = knob.is_quantity and knob.values[0] == knob.default
    return f"{name} > {value - 1}" if only_rises else f"{name} != {default}"


def _about_knobs(space: Space, facts: Facts) -> Costed:
    knobs = varied_knobs(space)
    yield from ((condition.text, PLAIN) for condition in beyond_defaults(knobs, facts))
    for knob in knobs:
        name, value = knob.name, facts[knob.name]
        if knob.is_quantity:
            yield from _about_number(space, name, value, PLAIN, is_signed=knob.values[0] < 0)
        elif isinstance(value, bool):
            yield name if value else f"not {name}", PLAIN
        else:
            yield f"{name} == {value!r}", PLAIN
            if isinstance(value, float) and len(knob.values) > MAX_LISTED:
                yield f"{name} != {knob.default!r}", PLAIN + 0.1
                for edge in filter(_is_power_of_two, knob.values):
                    yield from ((f"{name} {test} {edge!r}", PLAIN + 0.2) for test in "<>")
            elif not knob.codes:
                yield from ((f"{name} != {other!r}", PLAIN + 0.1) for other in knob.values)
            # `all` includes the other values. Other pairs are left out: each may have its own bug.
            if isinstance(value, str) and value != "all" and "all" in knob.values:
                yield f"{name} in {(value, 'all')}", PLAIN + 0.05


def _is_power_of_two(value: float) -> bool:
    return math.frexp(value)[0] == 0.5


def _about_facts(space: Space, facts: Facts) -> Costed:
    for name in _useful_facts(space):
        value, sources = facts[name], len(space.sources[name])
        cost = PLAIN + 0.1 + FOR_EACH_SOURCE * sources
        if isinstance(value, bool):
            yield name if value else f"not {name}", cost
        elif isinstance(value, int):
            if _depends_on_number(space, name):
                yield from _about_number(space, name, value, cost, is_signed=value < 0)
        else:
            yield f"{name} == {value!r}", cost


def _depends_on_number(space: Space, name: str) -> bool:
    """Return whether a fact depends on a numeric knob.

    A number that depends only on a dtype, such as the element size, is better stated as that dtype.
    """
    return any(space.knobs[source].is_quantity for source in space.sources[name])


def _useful_facts(space: Space) -> list[str]:
    """Return the derived facts that vary, except total work and size, which explain nothing."""
    names = (name for name, _ in space.derived if name not in ("work", "footprint"))
    varied = {knob.name for knob in varied_knobs(space)}
    return [name for name in names if space.sources[name] & varied]


def _about_number(space: Space, name: str, value: int, cost: float, is_signed: bool) -> Costed:
    if value:
        yield f"{name} > {value - 1}", cost + 0.01
    yield f"{name} == {value}", cost + 0.02
    edges = [*_EDGES, *space.tiles(name), value - 2, value + 1]
    if is_signed:
        edges = [value - 1, value + 1, *range(-128, 128, 8), -1, 126, 127]
        yield from ((f"{name} != {other}", cost + 0.1) for other in (0, -128, 127))
    for edge in sorted({value, *edges}, key=lambda edge: abs(edge - value)):
        if edge < value:
            yield f"{name} > {edge}", cost + 0.05
        else:
            yield f"{name} < {edge + 1}", cost + 0.05
    if is_signed or _has_few_values(space, name):
        return
    for tile in dict.fromkeys((*space.tiles(name), *TILES, *ODD_TILES)):
        extra_cost = 1.5 if tile in ODD_TILES and tile not in space.tiles(name) else 0.3
        if tile > 2 * value + 8:
            continue
        if value % tile and tile > 2:
            yield f"{name} % {tile} != 0", cost + extra_cost
        yield f"{name} % {tile} == {value % tile}", cost + extra_cost + 0.2


def _has_few_values(space: Space, name: str) -> bool:
    """Return whether a fact has so few values, like a rank, that it cannot be tiled."""
    return all(len(space.knobs[source].values) <= MAX_RANK for source in space.sources[name])


def _relations(space: Space, facts: Facts) -> Costed:
    knobs = [k for k in varied_knobs(space) if k.is_quantity and k.has_effect(facts)]
    signed = {knob.name for knob in knobs if knob.values[0] < 0}
    derived = [
        name
        for name in _useful_facts(space)
        if type(facts[name]) is int and len(space.sources[name]) <= MAX_RELATED_SOURCES
        if _depends_on_number(space, name)
    ]
    for b, a in combinations([*(knob.name for knob in knobs), *derived], 2):
        if (a in signed) != (b in signed):
            continue
        is_related = a in signed or _are_related(space, a, b)
        cost = RELATED if is_related else UNRELATED
        cost += FOR_EACH_SOURCE * sum(len(space.sources[n]) for n in (a, b) if n in derived) / 2
        if abs(facts[a] - facts[b]) == 1 and is_related and a not in derived:
            larger, smaller = (a, b) if facts[a] > facts[b] else (b, a)
            yield f"{larger} == {smaller} + 1", cost + 1.5
        if 1 < abs(gap := facts[a] - facts[b]) <= MAX_GAP and is_related and a not in derived:
            larger, smaller = (a, b) if gap > 0 else (b, a)
            yield f"{larger} > {smaller} + {abs(gap) - 1}", cost + 1
        if {a, b} <= space.signature.axes and (product := facts[a] * facts[b]) > MAX_GAP:
            yield f"{b} * {a} > {product - 1}", RELATED + (0 if transposed(a) == b else 1)
        if facts[a] == facts[b]:
            tests = ["==", "<=", ">="]
        else:
            tests = ["<", "<=", "!="] if facts[a] < facts[b] else [">", ">=", "!="]
        yield from ((f"{a} {test} {b}", cost) for test in tests)
        if is_related and a not in signed:
            for top, bottom in ((a, b), (b, a)):
                if bottom not in derived and space.knobs[bottom].values[0] > 0:
                    test = "!=" if facts[top] % facts[bottom] else "=="
                    yield f"{top} % {bottom} {test} 0", cost + 1


def _are_related(space: Space, a: str, b: str) -> bool:
    """Return whether two names are closely related.

    They are if they share a prefix, mirror each other as height and width do, or both feed one fact
    that has few sources, such as the output length on one axis.
    """
    if a.partition("_")[0] == b.partition("_")[0] or transposed(a) == b:
        return True
    both = space.sources[a] | space.sources[b]
    return any(
        both <= sources and len(sources) <= MAX_RELATED_SOURCES
        for sources in space.sources.values()
    )


def _about_any_item(signature: Signature, facts: Facts) -> Costed:
    """Yield conditions on lists that name no fixed position, as `3 in pads` does."""
    for knob in signature.knobs.values():
        if knob.axis_of:  # the knob is an axis number, so test that axis's length
            length = read_expression(f"{knob.axis_of}[{knob.name}]", signature, signature.names)
            for threshold in sorted({1, length.value(facts) - 1}):
                yield f"({length}) > {threshold}", DECLARED
    for knob_list in signature.lists.values():
        if knob_list.axes_of:  # its items are axis numbers
            moved = (
                f"{knob_list.length} > {i} and {item} != {i}"
                for i, item in enumerate(knob_list.items)
            )
            yield " or ".join(moved), RELATED
            continue
        default = signature.defaults[knob_list.items[0]]
        for value in sorted({value for value in knob_list.values_at(facts) if value > default}):
            for test in (f"== {value}", f"> {value - 1}"):
                yield " or ".join(f"{item} {test}" for item in knob_list.items), RELATED


def _about_events(events: Sequence[str], facts: Facts) -> Costed:
    """Yield a condition for each event, and for each pair of opposite events.

    Opposites, such as `positive_tie` and `negative_tie`, may have one cause.
    """
    yield from ((event, DECLARED) for event in events)
    for a, b in combinations((event for event in events if event in facts), 2):
        if set(a.split("_")) ^ set(b.split("_")) in _OPPOSITES:
            yield f"{a} or {b}", DECLARED + 0.5


def _about_values(name: str, array: Array) -> Costed:
    """Yield conditions on the values of one input.

    The thresholds come from its own values, since shrinking leaves each value that matters at the
    boundary between passing and failing.
    """
    for end in ("max", "min"):
        yield from ((f"{end}({name}) {test} 0", ON_VALUES) for test in ("<", ">"))
    is_integer = dtype_of(array).is_integer
    with np.errstate(invalid="ignore"):
        values = np.unique(array.astype(np.float64))
        values = values[(np.abs(values) < MAX_NUMBER) & (values * 8 % 1 == 0)]  # these read well
    for value in sorted(values.tolist(), key=abs)[-MAX_VALUES:]:
        number = int(value) if value.is_integer() else value
        if value.is_integer():
            yield f"{number} in {name}", ON_VALUES + (0.1 if is_integer else 0.5)
        # Shrinking ends at a whole number, so for a float the edge lies just short of it.
        edges = {0: ON_VALUES + 0.2} | ({} if is_integer else {1: ON_VALUES + 0.25})
        for short, cost in edges.items():
            above, below = (">", "<") if short else (">=", "<=")
            for end in ("max", "min"):
                yield f"{end}({name}) {above} {number - short}", cost
                yield f"{end}({name}) {below} {number + short}", cost
            if abs(number) > 1:
                yield f"max(abs({name})) {above} {abs(number) - short}", cost + 0.1


def in_reading_order(space: Space, needs: Sequence[Condition]) -> list[Condition]:
    """Sort conditions in the order that the kernel declares its names, with those on data last."""
    places = {name: place for place, name in enumerate(space.sources)}
    return sorted(
        needs, key=lambda need: (max(places.get(n, len(places)) for n in need.names), need.text)
    )


def transposed(name: str) -> str:
    """Return the name with rows and columns swapped: `pad_left` for `pad_top`."""
    return "_".join(_ACROSS.get(word, word) for word in name.split("_"))
