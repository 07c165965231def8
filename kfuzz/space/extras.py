"""An *extra* is a part of a kernel that is drawn only for a target that asks for it, as a mask is.

A kernel can then gain inputs, parameters and formats, and still call older targets as they expect.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cache

from kfuzz.core.case import Facts
from kfuzz.core.limits import Limits, Rule, unenforced
from kfuzz.space.choices import valid_choices
from kfuzz.space.conditions import Condition, parse
from kfuzz.space.knobs import Role
from kfuzz.space.signature import Signature
from kfuzz.space.space import Space

NO_EXTRA = "no-extra-"  # begins the name of each rule against an extra


def extras_asked_by(
    conditions: Iterable[Condition], space: Space, listed: Collection[str] = ()
) -> tuple[str, ...]:
    """Those that are listed, that a condition names and does not rule out, or that these need.

    So `dtype in (float32, int8)` asks for int8, and `dtype != float16` does not.
    """
    signature = space.signature
    extras = signature.extras
    parts = [part for each in conditions for part in each.conjuncts if space.can_evaluate(part)]
    if not (extras and (parts or listed)):
        return ()
    wanted = space.narrowed(*parts)
    asked = set(listed) & extras.keys()
    for name, extra in extras.items():
        subject = extra.conjuncts[0]
        naming = (part for part in parts if not subject.names.isdisjoint(part.names))
        if any(names_extra(part, extra, signature) for part in naming):
            if not wanted.narrowed(extra).plainly_empty:
                asked.add(name)
        elif not wanted.plainly_empty and wanted.narrowed(extra.negated).plainly_empty:
            asked.add(name)
    needs = [extras[name] for name in extras if name in asked] + _words_of_facts(parts, space)
    for needy in (*map(wanted.narrowed, needs), wanted):
        asked |= _further_extras(needy, asked)
    return tuple(name for name in extras if name in asked)


def _words_of_facts(parts: Sequence[Condition], space: Space) -> list[Condition]:
    """Each value that is named for a fact, such as `weight_dtype`.

    It asks for an extra only if no case would have it otherwise: int8 weights need none.
    """
    sample = space.facts({})
    return [
        parse(f"{name} == {word!r}")
        for part in parts
        for each in part.comparisons
        for name in sorted(each.names & space.signature.facts.keys())
        if isinstance(sample[name], str)
        for word in sorted(each.words)
    ]


def can_draw_any(names: Collection[str], signature: Signature, limits: Limits) -> bool:
    space = Space(signature, without_other_extras(signature, limits))
    extras = (signature.extras[name] for name in names if name in signature.extras)
    return any(choices_of_extras(space.narrowed(extra)) for extra in extras)


def names_extra(part: Condition, extra: Condition, signature: Signature) -> bool:
    """It names the extra's knob, or a fact that is made of it, and then its word if it has one."""
    subject = extra.conjuncts[0]
    if not subject.words:
        return not subject.names.isdisjoint(part.names)
    for each in part.comparisons:
        made_of = (signature.facts[name].names for name in each.names if name in signature.facts)
        is_about = not subject.names.isdisjoint(each.names.union(*made_of))
        if is_about and not subject.words.isdisjoint(each.words):
            return True
    return False


def _further_extras(space: Space, asked: set[str]) -> set[str]:
    """The fewest with which the space has a case: int4 weights for floats need block scales."""
    extras = space.signature.extras
    lacking = {name: extra for name, extra in extras.items() if name not in asked}
    if choices_of_extras(space.narrowed(*(extra.negated for extra in lacking.values()))):
        return set()
    needs = (
        {name for name, extra in lacking.items() if extra.holds(choice)}
        for choice in choices_of_extras(space)
    )
    return min(needs, key=len, default=set())


def choices_of_extras(space: Space) -> Sequence[Facts]:
    """The valid combinations of the words and flags that the kernel's extras are about."""
    if space.plainly_empty:
        return ()
    about = frozenset().union(*map(space.support, space.signature.extras.values()))
    knobs = [name for name, knob in space.knobs.items() if name in about and not knob.is_quantity]
    return valid_choices(space, knobs)


def without_other_extras(signature: Signature, limits: Limits) -> Limits:
    """The limits, with a rule against each extra that they do not list."""
    lacking = {
        NO_EXTRA + name: extra.negated.text
        for name, extra in signature.extras.items()
        if name not in limits.extras
    }
    return replace(limits, rules=(*limits.rules, *unenforced(lacking)))


def own_rules(space: Space) -> list[Rule]:
    """The target's, without those against the extras that it did not ask for."""
    return [rule for rule in space.limits.rules if not rule.name.startswith(NO_EXTRA)]


@cache
def parameters_of_other_extras(signature: Signature, taken: tuple[str, ...]) -> frozenset[str]:
    """The parameters that cannot leave their defaults unless a further extra is taken."""
    space = Space(signature, without_other_extras(signature, Limits(extras=taken)))
    return frozenset(
        name
        for name in signature.params
        if signature.knobs[name].role is not Role.OPTION
        if space.narrowed(f"{name} != {signature.defaults[name]!r}").plainly_empty
    )


@cache
def inputs_of_other_extras(signature: Signature, taken: tuple[str, ...]) -> frozenset[str]:
    """The inputs that no case has unless a further extra is taken."""
    if not signature.extras:
        return frozenset()
    space = Space(signature, without_other_extras(signature, Limits(extras=taken)))
    return frozenset(
        name
        for name, spec in signature.inputs.items()
        if spec.when and not choices_of_extras(space.narrowed(spec.when.text))
    )
