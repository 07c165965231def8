"""A finding's trigger in words. Every report takes its wording from here."""

from collections.abc import Sequence

from kfuzz.core.errors import UsageError
from kfuzz.core.finding import Finding, OtherSymptom, Trigger
from kfuzz.core.nouns import counted
from kfuzz.space.conditions import all_of

# A trigger is called loose if fewer than the first share of fresh cases fail inside it, if more
# than the second do just outside it, or if it has more conditions than the third number.
LOOSE_INSIDE, LOOSE_OUTSIDE, MOST_SIMPLE = 0.4, 0.15, 6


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
    if _is_loose(trigger):
        text += "; no simple condition was found that holds well, and this is the nearest"
    # Most knobs play no part in a fault, so they are only counted. These few are named, because a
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
    if trigger.rare_data:
        shows = trigger.check is not None and trigger.check.inside_failed > 0
        text += "; random data seldom shows it" if shows else "; random data does not show it"
    return text


def how_well(trigger: Trigger) -> str:
    """What came of trying the trigger on fresh cases. Empty if it was never tried."""
    check = trigger.check
    if check is None:
        return ""
    inside = f"{check.inside_failed} of {counted(check.inside, 'fresh case')} that meet it failed"
    if not check.inside:
        inside = "no fresh case that meets it was found"
    if not check.outside:
        return inside
    text = f"{inside}, and {check.outside_failed} of {check.outside} just outside it"
    if check.unrelated:
        text += f", besides {check.unrelated} that failed by another cause"
    return text


def _is_loose(trigger: Trigger) -> bool:
    check = trigger.check
    if check is None:
        return False
    misses_failures = check.outside_failed > LOOSE_OUTSIDE * check.outside
    return misses_failures or check.rate < LOOSE_INSIDE or len(trigger.needs) > MOST_SIMPLE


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
