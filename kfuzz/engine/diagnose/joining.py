"""Merges findings of the same bug from different units, without running any case.

`identity.py` states the rule. This module applies it using only what the findings record.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from kfuzz.core.finding import Finding, OtherSymptom, Trigger
from kfuzz.engine.diagnose.scope import covers_case_of
from kfuzz.engine.diagnose.symptoms import alike, at_one_line

MAX_SYMPTOMS = 8


def joined(one: Finding, other: Finding) -> Finding | None:
    """Return one finding for both, if they are one bug. `one` has the case that is preferred."""
    if one.known or other.known or _subject(one) != _subject(other):
        return None
    best = _representative(one, other)
    if best is None:
        return None
    best = with_terms_of(with_terms_of(best, one), other)
    if one.first_seen and not (best.first_seen or one.provisional):  # it keeps its name and age
        best = replace(best, id=one.id, first_seen=one.first_seen, regression=one.regression)
    return replace(
        best,
        hits=one.hits + other.hits,
        other_symptoms=joined_symptoms(best, one, other),
        replaces=sorted({*one.replaces, *other.replaces}),
    )


def with_terms_of(best: Finding, other: Finding) -> Finding:
    """Return `best`, with its trigger extended to any further region where `other` saw the bug."""
    ours, theirs = best.trigger, other.trigger
    if best.known or ours is None or theirs is None or other.id in best.replaces:
        return best
    if all(needs in (ours.needs, *ours.also) for needs in theirs.also):
        return best
    return replace(best, trigger=_either(ours, theirs))


def have_one_origin(one: Finding, other: Finding) -> bool:
    """Return whether two findings have the same smallest case, or fail at the same source line."""
    if not alike(one.symptom, other.symptom) or not (one.repeats and other.repeats):
        return False
    if (one.case, one.after) == (other.case, other.after):
        return True
    return bool(one.after) == bool(other.after) and at_one_line(one.symptom, other.symptom)


def joined_symptoms(*findings: Finding) -> list[OtherSymptom]:
    """Return the findings' other symptoms, without duplicates."""
    symptoms: dict[tuple[str, ...], OtherSymptom] = {}
    for other in (other for finding in findings for other in finding.other_symptoms):
        symptoms.setdefault((other.kind, other.site, *other.needs), other)
    return list(symptoms.values())[:MAX_SYMPTOMS]


def takes_in(broad: Finding, narrow: Finding) -> bool:
    """Return whether one finding's trigger explains another finding.

    A finding that needs particular data does not explain one that fails on any data.
    """
    if broad.provisional and not narrow.provisional:  # its trigger may be far too broad
        return False
    if narrow.trigger and not broad.trigger:  # a guess may hold of every case
        return False
    is_sharper = _fails_on_any_data(narrow) and not _fails_on_any_data(broad)
    return not (is_sharper and alike(broad.symptom, narrow.symptom)) and covers_case_of(
        broad, narrow
    )


def mark_related(findings: Sequence[Finding]) -> None:
    """Record in each finding the others with the same symptom.

    If any of those is new, the trigger may cover only part of the bug, so it is marked partial.
    """
    ours = [finding for finding in findings if not finding.is_vendors]
    for finding in (candidate for candidate in ours if not candidate.known):
        look_alikes = [
            other
            for other in ours
            if other is not finding and _subject(other) == _subject(finding)
            if alike(other.symptom, finding.symptom)
        ]
        finding.related = sorted(other.id for other in look_alikes)
        if finding.trigger and not all(other.known for other in look_alikes):
            finding.trigger = replace(finding.trigger, confidence="partial")


def _subject(finding: Finding) -> tuple[str | None, ...]:
    return finding.case.kernel, finding.target, finding.against, finding.breaks


def _fails_on_any_data(finding: Finding) -> bool:
    return bool(finding.trigger and finding.trigger.any_data)


def _representative(one: Finding, other: Finding) -> Finding | None:
    for newer, older in ((one, other), (other, one)):
        if older.id in newer.replaces:
            return newer
        # The older case fails only in some states of the target, and the newer one says which.
        if newer.after and older.stateful and alike(one.symptom, other.symptom):
            return newer
    if takes_in(one, other):
        return one
    if takes_in(other, one):
        return other
    if have_one_origin(one, other) or set(one.replaces) & set(other.replaces):
        return replace(one, trigger=_either(one.trigger, other.trigger))
    return None


def _either(one: Trigger | None, other: Trigger | None) -> Trigger | None:
    """Return a trigger that holds where either does. No search has confirmed it as a whole."""
    if one is None or other is None:
        either = one or other
        return either and replace(either, confidence="partial")
    more = [needs for needs in (other.needs, *other.also) if needs not in (one.needs, *one.also)]
    off_by_one = one.off_by_one and other.off_by_one
    return replace(one, also=[*one.also, *more], off_by_one=off_by_one, confidence="partial")
