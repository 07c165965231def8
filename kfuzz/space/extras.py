"""Decides which extras a run uses, and rules out the others.

An extra is an optional feature of a kernel, such as an attention mask. Only a target that asks for
it gets cases that use it, so a target need not handle every input, parameter and format.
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

NO_EXTRA = "no-extra-"  # the prefix of each rule that rules out an extra


def extras_asked_by(
    conditions: Iterable[Condition], space: Space, listed: Collection[str] = ()
) -> tuple[str, ...]:
    """Return the extras that are `listed`, that the conditions ask for, or that these need.

    A condition asks for an extra if it names it and does not rule it out. For example,
    `dtype in (float32, int8)` asks for int8, and `dtype != float16` does not.
    """
    signature = space.signature
    extras = signature.extras
    parts = [part for whole in conditions for part in whole.conjuncts if space.can_evaluate(part)]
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
    needs = [extras[name] for name in extras if name in asked] + _named_fact_values(parts, space)
    for narrowed in (*map(wanted.narrowed, needs), wanted):
        asked |= _further_extras(narrowed, asked)
    return tuple(name for name in extras if name in asked)


def _named_fact_values(parts: Sequence[Condition], space: Space) -> list[Condition]:
    """Return `fact == value` for each string that the conditions compare with a computed fact.

    Such a value asks for an extra only if no case has it otherwise. For example,
    `weight_dtype == int8` needs none.
    """
    sample = space.facts({})
    return [
        parse(f"{name} == {word!r}")
        for part in parts
        for comparison in part.comparisons
        for name in sorted(comparison.names & space.signature.facts.keys())
        if isinstance(sample[name], str)
        for word in sorted(comparison.words)
    ]


def can_draw_any(names: Collection[str], signature: Signature, limits: Limits) -> bool:
    """Return whether some case within the limits uses one of the named extras."""
    space = Space(signature, without_other_extras(signature, limits))
    extras = (signature.extras[name] for name in names if name in signature.extras)
    return any(choices_of_extras(space.narrowed(extra)) for extra in extras)


def names_extra(part: Condition, extra: Condition, signature: Signature) -> bool:
    """Return whether a condition mentions an extra.

    It must name the extra's knob. If the extra is a string value, such as a dtype, the condition
    must compare that string with the knob, or with a fact that is computed from the knob.
    """
    subject = extra.conjuncts[0]
    if not subject.words:
        return not subject.names.isdisjoint(part.names)
    for comparison in part.comparisons:
        names = comparison.names
        made_of = (signature.facts[name].names for name in names if name in signature.facts)
        is_about = not subject.names.isdisjoint(names.union(*made_of))
        if is_about and not subject.words.isdisjoint(comparison.words):
            return True
    return False


def _further_extras(space: Space, asked: set[str]) -> set[str]:
    """Return the fewest extras, beyond those asked for, with which the space has a case.

    For example, int4 weights with float inputs need block scales too.
    """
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
    """Return the valid combinations of the non-numeric knobs that the extras depend on."""
    if space.plainly_empty:
        return ()
    about = frozenset().union(*map(space.support, space.signature.extras.values()))
    knobs = [name for name, knob in space.knobs.items() if name in about and not knob.is_quantity]
    return valid_choices(space, knobs)


def without_other_extras(signature: Signature, limits: Limits) -> Limits:
    """Return the limits, with a rule against each extra that they do not list."""
    lacking = {
        NO_EXTRA + name: extra.negated.text
        for name, extra in signature.extras.items()
        if name not in limits.extras
    }
    return replace(limits, rules=(*limits.rules, *unenforced(lacking)))


def own_rules(space: Space) -> list[Rule]:
    """Return the target's rules, without those that only rule out extras."""
    return [rule for rule in space.limits.rules if not rule.name.startswith(NO_EXTRA)]


@cache
def parameters_of_other_extras(signature: Signature, taken: tuple[str, ...]) -> frozenset[str]:
    """Return the parameters that stay at their defaults with only the extras in `taken`."""
    space = Space(signature, without_other_extras(signature, Limits(extras=taken)))
    return frozenset(
        name
        for name in signature.params
        if signature.knobs[name].role is not Role.OPTION
        if space.narrowed(f"{name} != {signature.defaults[name]!r}").plainly_empty
    )


@cache
def inputs_of_other_extras(signature: Signature, taken: tuple[str, ...]) -> frozenset[str]:
    """Return the inputs that are always absent with only the extras in `taken`."""
    if not signature.extras:
        return frozenset()
    space = Space(signature, without_other_extras(signature, Limits(extras=taken)))
    return frozenset(
        name
        for name, spec in signature.inputs.items()
        if spec.when and not choices_of_extras(space.narrowed(spec.when.text))
    )
