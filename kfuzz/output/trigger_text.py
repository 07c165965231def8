"""A finding's trigger in words. Every report takes its wording from here."""

from collections.abc import Iterator, Sequence

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, OtherSymptom, Trigger
from kfuzz.core.nouns import counted
from kfuzz.space.conditions import all_of

NO_TRIGGER = "no conditions were found that tell its failing cases from passing ones"


def joined(conditions: Sequence[str]) -> str:
    """As one condition. A report shows even one that a damaged file has left unreadable."""
    try:
        return all_of(*conditions).text
    except UsageError:
        return " and ".join(conditions)


def conjunction(conditions: Sequence[str]) -> str:
    # Release 0.1 kept this among the conditions. The error's pattern says it in words.
    shown = [each for each in conditions if each != "off_by_one"]
    return joined(shown) if shown else "nothing in particular"


def needs(trigger: Trigger) -> str:
    text = conjunction(trigger.needs)
    if trigger.within:
        text += f", among cases where {joined(trigger.within)}"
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
    """Return a trigger's confidence, and what came of trying it. Empty if it was never tried."""
    check = trigger.check
    if check is None:
        return ""
    text = f"{check.inside_failed} of {counted(check.inside, 'fresh case')} that meet it failed"
    if check.outside:
        text += f", and {check.outside_failed} of {check.outside} outside it"
    if check.unrelated:
        text += f", besides {check.unrelated} that failed by another cause"
    return f"{trigger.confidence}: {text}"


def accepted_lines(finding: Finding) -> Iterator[str]:
    """Yield all that an accepted finding covers. Any other failure is new."""
    trigger = finding.trigger
    assert trigger is not None
    only = f", after {earlier_needs(trigger)}" if finding.after else ""
    if trigger.off_by_one:
        only += ", if every error is of one step"
    if not finding.repeats:
        only += ", if the failure does not repeat"
    site = f" at {finding.site}" if finding.site else ""
    kind = "" if finding.kind == "mismatch" else f" as {finding.kind}{site}"
    for needs in (trigger.needs, *trigger.also):
        yield f"Accepted{kind} {_where([*needs, *trigger.within])}{only}"
    for other in finding.other_symptoms:
        yield f"Accepted too as {other.kind} {_where([*other.needs, *trigger.within])}"


def _where(conditions: Sequence[str]) -> str:
    return f"where {joined(conditions)}" if conditions else "in any case"


def earlier_needs(trigger: Trigger) -> str:
    """What the call before must be, for a failure that needs one."""
    text = f"a call where {joined(trigger.earlier)}" if trigger.earlier else "any call"
    relations = [
        *(f"the same {name}" for name in trigger.equal),
        *(f"another {name}" for name in trigger.unequal),
    ]
    return f"{text}, with {' and '.join(relations)}" if relations else text


def also_shows(finding: Finding, other: OtherSymptom) -> str:
    is_same = finding.trigger is not None and other.needs == finding.trigger.needs
    where = "in other cases" if is_same else f"where {conjunction(other.needs)}"
    return f"shows as {other.kind} {where}: {' '.join(other.message.split())[:300]}"


def related(finding: Finding) -> str:
    verb = "fails" if len(finding.related) == 1 else "fail"
    return f"{', '.join(finding.related)} {verb} alike, and may be the same bug"
