"""Explains why a combination of formats has no case, and suggests the nearest one that has."""

import json
from collections.abc import Sequence

from kfuzz.core.case import Facts
from kfuzz.core.limits import Limits
from kfuzz.space.conditions import Condition, all_of, parse
from kfuzz.space.extras import choices_of_extras, names_extra, own_rules
from kfuzz.space.space import Space


def missing_format(space: Space, conditions: Sequence[Condition], target: str) -> str | None:
    """Return the explanation, or None if the formats are not why the space is empty."""
    signature = space.signature
    if not signature.extras or choices_of_extras(space.narrowed(*conditions)):
        return None
    whole = Space(signature, Limits(facts=space.limits.facts, memory=space.limits.memory))
    choices = choices_of_extras(whole)
    knobs = set(choices[0])

    def about_formats(given: Sequence[Condition]) -> list[Condition]:
        parts = (
            part for condition in given for part in condition.conjuncts if whole.can_evaluate(part)
        )
        return [part for part in parts if whole.support(part) <= knobs]

    limits = about_formats([parse(rule.condition) for rule in own_rules(space)])
    wanted = about_formats(conditions)
    if not wanted:
        wanted, limits = limits, []
    if not wanted:
        return None
    asked = all_of(*wanted)
    if unasked := choices_of_extras(whole.narrowed(*wanted, *limits)):
        lacking = {n: e for n, e in signature.extras.items() if n not in space.limits.extras}
        names = min(
            ([n for n, e in lacking.items() if e.holds(choice)] for choice in unasked), key=len
        )
        return (
            f"found no case of {signature.name} on {target} that satisfies {asked.text!r}, since "
            f"it has not asked for such cases. Add extras = {json.dumps(names)} to its table."
        )
    is_ours = bool(limits and choices_of_extras(whole.narrowed(*wanted)))
    offered = choices_of_extras(space) if is_ours else choices
    if not offered:
        return None
    nearest = min(map(whole.facts, offered), key=lambda facts: _distance(whole, wanted, facts))
    has = "that it has" if is_ours else "that kfuzz has"
    return (
        f"found no case of {signature.name} on {target} that satisfies {asked.text!r}. "
        f"The nearest {has} is: {_describe(whole, asked, nearest)}"
    )


def _distance(space: Space, wanted: Sequence[Condition], facts: Facts) -> tuple[int, ...]:
    """Return a sort key for how far a combination of formats is from the wanted one.

    It counts unmet conditions first. Next come those whose strings appear nowhere in the facts,
    starting with the ones that name an extra. Last come the extras in use.
    """
    unmet = [part for part in wanted if not part.value(facts)]
    words = {value for value in facts.values() if isinstance(value, str)}
    absent = [part for part in unmet if part.words.isdisjoint(words)]
    extras = space.signature.extras.values()
    rare = [part for part in absent if any(names_extra(part, e, space.signature) for e in extras)]
    return len(unmet), len(rare), len(absent), sum(bool(extra.value(facts)) for extra in extras)


def _describe(space: Space, asked: Condition, facts: Facts) -> str:
    """Write as a condition the names in `asked`, and other string knobs not at their default."""
    moved = (name for name, knob in space.knobs.items() if facts[name] != knob.default)
    names = [name for name in space.sources if name in asked.names]
    told = frozenset().union(*(space.sources[name] for name in names if name not in space.knobs))
    names += [
        name for name in moved if isinstance(facts[name], str) and name not in {*names, *told}
    ]
    return " and ".join(f"{name} == {facts[name]}" for name in names)
