"""A finding's trigger in words. Every report takes its wording from here."""

from collections.abc import Iterator, Sequence

from kfuzz.core.bad_access import function_of, is_bad_access
from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, OtherSymptom, Symptom, Trigger
from kfuzz.core.nouns import counted
from kfuzz.core.upgrade import shown_conditions
from kfuzz.space.conditions import all_of

NO_TRIGGER = "no conditions were found that tell its failing cases from passing ones"


def shown_trigger(finding: Finding) -> Trigger | None:
    """Return the finding's trigger, or None if it has none or the trigger was refuted.

    An accepted finding of release 0.2 may hold a refuted trigger. That says which cases the
    acceptance covers, but must not be shown as the cause.
    """
    trigger = finding.trigger
    return None if trigger is None or trigger.is_refuted else trigger


def is_provisional(finding: Finding) -> bool:
    """Return whether the trigger may be wrong because the diagnosis was cut short.

    This never holds for a vendor defect, whose trigger is documented.
    """
    return finding.provisional and not finding.is_vendors


def is_accepted(finding: Finding) -> bool:
    """Return whether `kfuzz accept` or a [[known]] entry currently covers the finding."""
    return bool(finding.known) and not (finding.is_vendors or finding.fixed)


def lacks_trigger(finding: Finding) -> bool:
    """Return whether a diagnosis ended without a trigger."""
    # A replay's result has no hits and no replay command, and no trigger was sought for it.
    is_diagnosed = finding.shrunk and bool(finding.hits or finding.replay)
    return is_diagnosed and not finding.known and shown_trigger(finding) is None


def caveat(finding: Finding) -> str:
    """Return the few words that a headline adds for a finding with no confirmed trigger."""
    if finding.known:
        return ""
    if not finding.repeats:
        return "does not repeat"
    if finding.provisional:
        return "provisional"
    if trigger := shown_trigger(finding):
        return "partial trigger" if trigger.confidence == "partial" else ""
    if not finding.shrunk:
        return "not shrunk"
    return "no trigger" if lacks_trigger(finding) else ""


def rows(finding: Finding) -> Iterator[tuple[str, str]]:
    """Yield a label and a text for each line that says when a finding fails."""
    trigger = shown_trigger(finding)
    if is_accepted(finding):
        yield from (("accepted", text) for text in covered(finding))
        if trigger and trigger.check:
            yield "checked", how_well(trigger)
    elif trigger:
        yield "needs" if shown_conditions(trigger.needs) else "trigger", needs(trigger)
        yield from (("or", _conjunction(conditions)) for conditions in trigger.also)
        if finding.after:
            yield "earlier", earlier_needs(trigger)
        yield "checked", how_well(trigger)
    elif lacks_trigger(finding):
        yield "trigger", f"none: {NO_TRIGGER}"


def in_one_line(finding: Finding) -> str:
    """Return when a finding fails, for a list of findings. Empty if that is not known."""
    if is_accepted(finding):
        return "; ".join(f"accepted {text}" for text in covered(finding))
    trigger = shown_trigger(finding)
    if trigger is None:
        return ""
    if shown_conditions(trigger.needs):
        text = "needs " + ", or ".join(map(_conjunction, (trigger.needs, *trigger.also)))
    else:
        text = _without_conditions(trigger)
    after = f", after {earlier_needs(trigger)}" if finding.after else ""
    return text + _among(trigger) + after


def joined(conditions: Sequence[str]) -> str:
    """Join conditions with "and", even if one from a corrupt file does not parse."""
    try:
        return all_of(*conditions).text
    except UsageError:
        return " and ".join(conditions)


def _conjunction(conditions: Sequence[str]) -> str:
    return joined(shown_conditions(conditions)) if shown_conditions(conditions) else "any case"


def _among(trigger: Trigger) -> str:
    return f", among cases where {joined(trigger.within)}" if trigger.within else ""


def _without_conditions(trigger: Trigger) -> str:
    if trigger.rate == 1:
        return "fails on every case tried"
    if trigger.check is None:
        return "fails with every setting of the knobs tried"
    return f"fails on {trigger.check.inside_failed} of {trigger.check.inside} cases tried"


def needs(trigger: Trigger) -> str:
    """Return a trigger's conditions and, after a semicolon, what the bug does not depend on."""
    if not shown_conditions(trigger.needs):
        return _without_conditions(trigger) + _among(trigger)
    text = _conjunction(trigger.needs) + _among(trigger)
    # Most knobs play no part in a bug, so they are only counted. These few are named, because a
    # reader would suspect them first.
    usual = ("dtype", "batch", "channels", "has_bias", "relu")
    free = [name.removeprefix("has_") for name in usual if name in trigger.independent]
    if others := len(trigger.independent) - len(free):
        free.append(counted(others, "other knob"))
    if trigger.any_data:
        free.append("the data")
    if len(free) == 1:
        text += f"; independent of {free[0]}"
    elif len(free) > 1:
        text += f"; independent of {', '.join(free[:-1])} and {free[-1]}"
    return text


def how_well(trigger: Trigger) -> str:
    """Return a trigger's confidence, and the result of checking it on fresh cases."""
    check = trigger.check
    if check is None:
        return f"{trigger.confidence}: it was not tried on fresh cases"
    text = f"{check.inside_failed} of {counted(check.inside, 'fresh case')} that meet it failed"
    if check.outside:
        text += f", and {check.outside_failed} of {check.outside} outside it"
    if check.unrelated:
        text += f", besides {check.unrelated} that failed by another cause"
    return f"{trigger.confidence}: {text}"


def accepted_lines(finding: Finding) -> Iterator[str]:
    """Yield a line for each set of failures that an accepted finding covers. Any other is new."""
    return (f"Accepted {text}" for text in covered(finding))


def covered(finding: Finding) -> Iterator[str]:
    """Yield each set of failures that an acceptance covers, as text to follow "accepted"."""
    trigger = finding.trigger
    if trigger is None:
        return
    broken = f", if the case breaks the rule {finding.breaks}" if finding.breaks else ""
    only = broken + (f", after {earlier_needs(trigger)}" if finding.after else "")
    if trigger.off_by_one:
        only += ", if every error is off by one"
    if finding.wrong_outputs and finding.first_seen:
        only += f", if the errors are only in {', '.join(finding.wrong_outputs)}"
    if not finding.repeats:
        only += ", if the failure does not repeat"
    # Only `kfuzz accept` sets `first_seen`. A [[known]] entry covers one kind, at every site.
    site = _at(finding.site) if finding.first_seen else ""
    kind = "" if finding.kind == "mismatch" else f"as {finding.kind}{site} "
    alike = _alike_kinds(finding.symptom) if finding.first_seen else ""
    for conditions in (trigger.needs, *trigger.also):
        yield f"{kind}{_where([*conditions, *trigger.within])}{only}{alike}"
    for other in finding.other_symptoms:
        where = _where([*other.needs, *trigger.within])
        alike = _alike_kinds(Symptom(other.kind, other.site, finding.breaks, other.stack))
        yield f"too as {other.kind}{_at(other.site)} {where}{broken}{alike}"


def _alike_kinds(symptom: Symptom) -> str:
    """Describe the other kinds of failure that are covered by accepting a bad memory access."""
    if not is_bad_access(symptom):
        return ""
    exceptions = []
    if function := function_of(symptom):
        exceptions.append(f"one in a function other than {function}")
    if symptom.kind == "overrun":
        exceptions.append("another overrun" + (" at another line" if function else ""))
    text = ", and there as any bad access (overrun, sanitizer, crash or uninitialised)"
    return f"{text} except {' or '.join(exceptions)}" if exceptions else text


def _at(site: str) -> str:
    return f" ({site})" if site else ""


def _where(conditions: Sequence[str]) -> str:
    return f"where {joined(conditions)}" if conditions else "in any case"


def earlier_needs(trigger: Trigger) -> str:
    """Describe the earlier call that a stateful failure needs."""
    text = f"a call where {joined(trigger.earlier)}" if trigger.earlier else "any call"
    relations = [
        *(f"the same {name}" for name in trigger.equal),
        *(f"another {name}" for name in trigger.unequal),
    ]
    return f"{text}, with {' and '.join(relations)}" if relations else text


def also_shows(finding: Finding, other: OtherSymptom) -> str:
    trigger, where = shown_trigger(finding), "in other cases"
    # The symptom's conditions came from the trigger, so omit them if that was refuted.
    if trigger and shown_conditions(other.needs) and other.needs != trigger.needs:
        where = f"where {_conjunction(other.needs)}"
    return f"shows as {other.kind} {where}: {' '.join(other.message.split())[:300]}"


def related(finding: Finding) -> str:
    return f"{', '.join(finding.related)} {related_remark(finding)}"


def related_remark(finding: Finding) -> str:
    return f"{'fails' if len(finding.related) == 1 else 'fail'} alike, and may be the same bug"
