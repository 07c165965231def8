"""Decides whether two findings are one fault in different words, and makes one of them.

A hidden fault is worse than a duplicate, so they are joined only on evidence.
"""

from msgspec.structs import replace

from kfuzz.core.finding import Finding, OtherSymptom, Trigger
from kfuzz.engine.diagnose.candidates import transposed
from kfuzz.engine.diagnose.known import meets
from kfuzz.engine.diagnose.same_fault import covers_case_of, facts_with_values
from kfuzz.engine.diagnose.symptoms import alike, at_one_line
from kfuzz.space.conditions import parse

MOST_SYMPTOMS = 8
# The kinds of failure that one wrong index or size can lead to, as the case varies.
OF_A_WRONG_INDEX = {
    *("mismatch", "shape", "unwritten", "uninitialised"),
    *("overrun", "sanitizer", "crash", "exception"),
}


def joined(one: Finding, other: Finding) -> Finding | None:
    """One finding for both, if they are one fault. `one` has the case that is preferred."""
    subjects = {(each.case.kernel, each.target, each.against, each.breaks) for each in (one, other)}
    if one.known or other.known or len(subjects) > 1:
        return None
    hits = one.hits + other.hits
    if alike(one.symptom, other.symptom):
        if (one.after and other.stateful) or (other.after and one.stateful):
            return replace(one if one.after else other, hits=hits)
        if _are_one_fault(one, other):
            more = [each for each in other.other_symptoms if each not in one.other_symptoms]
            symptoms = [*one.other_symptoms, *more][:MOST_SYMPTOMS]
            return replace(one, hits=hits, trigger=_widest(one, other), other_symptoms=symptoms)
        return None
    for broad, narrow in ((one, other), (other, one)):
        if covers_case_of(broad, narrow):
            return replace(broad, hits=hits)
        if _is_other_symptom(narrow, broad):
            assert narrow.trigger is not None
            shown = other_symptom(narrow, narrow.trigger.needs)
            symptoms = [*broad.other_symptoms, shown, *narrow.other_symptoms]
            return replace(broad, hits=hits, other_symptoms=symptoms)
    return None


def other_symptom(finding: Finding, needs: list[str]) -> OtherSymptom:
    return OtherSymptom(
        finding.kind, finding.site, finding.message, finding.stack, needs, finding.case
    )


def _are_one_fault(one: Finding, other: Finding) -> bool:
    """The evidence is the same least case, the same line of source, or one trigger for both."""
    if bool(one.after) != bool(other.after) or not (one.repeats and other.repeats):
        return False
    if (one.case, one.after) == (other.case, other.after):
        return True
    if at_one_line(one.symptom, other.symptom):
        return True
    if _explains(one, other) or _explains(other, one):
        return True
    if not (one.trigger and other.trigger):
        return False
    if _have_one_earlier_cause(one.trigger, other.trigger):
        return True
    if _are_both_ends_of_a_range(one.trigger, other.trigger):
        return True
    if _need_one_value(one, other) or _need_one_value(other, one):
        return True
    if one.after or (one.trigger.is_exact and other.trigger.is_exact):
        return False
    # Neither trigger can be taken at its word, so what both surely need decides.
    is_mutual = covers_case_of(one, other, loosely=True) and covers_case_of(
        other, one, loosely=True
    )
    has_same_needs = one.trigger.features and _features(one.trigger) == _features(other.trigger)
    differ = _differ_in_data(one, other) or _differ_in_data(other, one)
    return not differ and bool(is_mutual or has_same_needs)


def _have_one_earlier_cause(one: Trigger, other: Trigger) -> bool:
    """One kind of call leaves one thing behind, whichever later calls then suffer.

    Where the conditions on it differ in part, the later calls must share a condition too.
    """

    def telling(texts: list[str]) -> set[str]:
        return {text for text in texts if parse(text).names != {"dtype"}}

    if one.earlier and one.earlier == other.earlier:
        return True
    ours, theirs = telling(one.earlier), telling(other.earlier)
    is_nested = ours <= theirs or theirs <= ours
    return bool(ours & theirs) and bool(is_nested or telling(one.needs) & telling(other.needs))


def _are_both_ends_of_a_range(one: Trigger, other: Trigger) -> bool:
    """As `max(bias) >= 32768` and `min(bias) <= -32769` are, where a type is too narrow."""
    differing = sorted(set(one.needs) ^ set(other.needs))
    if len(differing) != 2 or len(one.needs) != len(other.needs):
        return False
    high, low = map(parse, differing)
    if not (high.text.startswith("max(") and low.text.startswith("min(")):
        return False
    ends = (*high.numbers, *low.numbers)
    return high.names == low.names and abs(sum(ends)) <= 1 < max(ends)


def _need_one_value(in_data: Finding, in_knob: Finding) -> bool:
    """One needs a value in an input, and the other in a parameter such as a fill. Where that very
    value should come out, both then give the same wrong one."""
    if not (in_data.mismatch and in_knob.mismatch and in_data.trigger and in_knob.trigger):
        return False
    ours, theirs = in_data.mismatch.points[0], in_knob.mismatch.points[0]
    if (ours.expected, ours.actual) != (theirs.expected, theirs.actual):
        return False
    named = frozenset().union(*(parse(text).names for text in in_knob.trigger.needs))
    values = {in_knob.facts[name] for name in named if _is_far(in_knob.facts.get(name))}
    needed = (text.partition(" in ")[0] for text in in_data.trigger.needs if " in " in text)
    return any(text == str(value) == str(ours.expected) for text in needed for value in values)


def _explains(one: Finding, other: Finding) -> bool:
    if one.provisional and not other.provisional:  # its trigger may be far too broad
        return False
    if one.trigger and other.after:
        facts = facts_with_values(other.earlier_facts, other.after[-1])
        if not all(parse(text).holds(facts) for text in one.trigger.earlier):
            return False
    return not _differ_in_data(one, other) and covers_case_of(one, other)


def _differ_in_data(seldom: Finding, other: Finding) -> bool:
    """Whether the first seldom shows, where the other nearly always does."""
    if not (seldom.trigger and other.trigger and other.trigger.any_data):
        return False
    needs_data = not (seldom.trigger.any_data or seldom.trigger.is_exact)
    is_looser = (needs_data or seldom.trigger.is_broad) and other.trigger.is_exact
    return seldom.trigger.rare_data or is_looser


def _widest(one: Finding, other: Finding) -> Trigger | None:
    """A trigger that the failures of both meet."""
    if other.trigger is None or other.provisional:
        return one.trigger
    if one.trigger is None or (_explains(other, one) and not _explains(one, other)):
        return other.trigger
    more = (
        other.trigger.also if _explains(one, other) else [other.trigger.needs, *other.trigger.also]
    )
    known = [one.trigger.needs, *one.trigger.also]
    also = [*one.trigger.also, *(needs for needs in more if needs not in known)]
    off_by_one = one.trigger.off_by_one and other.trigger.off_by_one
    return replace(one.trigger, also=also, off_by_one=off_by_one)


def _is_other_symptom(narrow: Finding, broad: Finding) -> bool:
    """Whether one needs just what the other does, as when a wrong index leaves its buffer too.

    An unrelated fault would have no reason to. But one flag, or one knob just off its default, is
    too little to go by.
    """
    if not (narrow.trigger and broad.trigger) or {narrow.kind, broad.kind} - OF_A_WRONG_INDEX:
        return False
    if any(each.provisional or each.after for each in (narrow, broad)):
        return False
    if not (narrow.trigger.check and broad.trigger.check):
        return False
    needs, features = broad.trigger.needs, broad.trigger.features
    names = frozenset().union(*(parse(text).names for text in needs))
    if len(names) > 1 and set(needs) <= set(narrow.trigger.needs):
        return True
    is_telling = len(features) > 1 or any(_is_far(broad.facts[name]) for name in features)
    facts = facts_with_values(narrow.facts, narrow.case)
    if not (is_telling and meets(broad.trigger, facts, loosely=True)):
        return False
    values = [broad.facts[name] for name in features]
    mirrored = [narrow.facts.get(transposed(name)) for name in features]
    return values in ([narrow.facts[name] for name in features], mirrored)


def _is_far(value: object) -> bool:
    """Whether a knob has to be more than one step from a default of 0 or 1."""
    return isinstance(value, int) and abs(value) > 2


def _features(trigger: Trigger) -> tuple[object, ...]:
    flags_and_events = sorted(need for need in trigger.needs if parse(need).name)
    return trigger.features, flags_and_events


def shared_needs(finding: Finding, other: Finding) -> list[str]:
    """What might be one trigger for both: the conditions of each that both cases meet."""
    if not (finding.trigger and other.trigger and alike(finding.symptom, other.symptom)):
        return []
    if other.known or other.after or other.provisional:
        return []
    both = [
        facts_with_values(finding.facts, finding.case),
        facts_with_values(other.facts, other.case),
    ]
    texts = dict.fromkeys([*other.trigger.needs, *finding.trigger.needs])
    shared = [text for text in texts if all(map(parse(text).holds, both))]
    # They are related only if each of them surely needs one of those.
    is_related = all(set(shared) & set(each.firm) for each in (finding.trigger, other.trigger))
    return shared if is_related else []
