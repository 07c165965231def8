"""Looks for a second bug inside the trigger of a bug that shows only on some data.

Such a trigger covers many passing cases, and would hide any other bug among them. The second bug is
recognised because it fails on all data up to a sharp boundary, whereas the first one's failure rate
falls gradually.
"""

from collections.abc import Iterator

from kfuzz.core.case import Facts
from kfuzz.core.finding import Finding
from kfuzz.engine.diagnose.causes import ROOM, Causes
from kfuzz.engine.diagnose.scope import stated, terms_of
from kfuzz.engine.diagnose.shrink import run_knob_passes
from kfuzz.engine.diagnose.shrinker import Shrinker
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import CHEAP, Trial

NESTED_STEPS = 1000
EDGE_FILLS = 12  # on each side of an edge
MIN_TIGHT_RATE = 0.9  # a trigger with a lower failure rate may hide a second bug


def has_room(finding: Finding) -> bool:
    """Return whether a finding's trigger is loose enough to hide a second bug."""
    trigger = finding.trigger
    if finding.after or not finding.repeats or finding.provisional:
        return False
    return trigger is None or not (trigger.any_data or trigger.rate >= MIN_TIGHT_RATE)


def fails_on_any_data(study: Study, trial: Trial) -> bool:
    """Return whether a failing case is cheap to run, and fails on all the data tried.

    From then on, the study counts only failures that do not depend on their data.
    """
    study.on_any_data = True
    with study.log.budget(NESTED_STEPS):
        return study.log.cost([trial.case.facts]) <= CHEAP and study.fails(trial)
    return False


def nested_bug(study: Study, trial: Trial, finding: Finding) -> Trial | None:
    """Return a smaller trial of another bug, if a failure that the finding covers is due to one."""
    shrinker = Shrinker(study, trial)
    with study.log.budget(NESTED_STEPS):
        run_knob_passes(shrinker)
    with study.log.budget(NESTED_STEPS):
        if all(_outcomes(study, shrinker.facts)):
            for facts in _across_edges(shrinker, finding):
                if list(_outcomes(study, facts)).count(False) > EDGE_FILLS / 2:
                    return shrinker.best
    return None


def has_own_cause(causes: Causes, inner: Finding, loose: Finding) -> bool:
    """Return whether a finding fails on any data, under a condition that the outer bug lacks."""
    if inner.trigger is None or not inner.trigger.any_data:
        return False
    theirs = stated(loose)
    shared = {need for term in terms_of(theirs) for need in term} if theirs else set()
    return any(set(causes.among(term)) - shared for term in terms_of(inner.trigger))


def _outcomes(study: Study, facts: Facts) -> Iterator[bool | None]:
    fills = (study.variants.refilled(facts, "plain") for _ in range(EDGE_FILLS))
    return (study.shows(study.run((case,))) for case in fills)


def _only_give_room(shrinker: Shrinker) -> list[str]:
    """Return the names of the small sizes, if the case still fails when they grow.

    A few more elements make most bugs show on any data, so these sizes do not suggest a second bug.
    """
    study, space, facts = shrinker.study, shrinker.space, shrinker.facts
    small = [name for name in study.variants.kernel.bins.growable if facts[name] <= ROOM]
    grown = (space.facts(facts | dict.fromkeys(small, size)) for size in (ROOM, ROOM + 1))
    return small if all(space.admits(f) and all(_outcomes(study, f)) for f in grown) else []


def _across_edges(shrinker: Shrinker, finding: Finding) -> Iterator[Facts]:
    """Yield the case with one knob moved toward the finding's own, inside the finding's trigger."""
    space, facts, trigger = shrinker.space, shrinker.facts, stated(finding)
    terms = [[*filter(space.can_evaluate, term)] for term in terms_of(trigger)] if trigger else [[]]
    spare = _only_give_room(shrinker)
    for knob in shrinker.raised(shrinker.knobs):
        own, value = finding.facts.get(knob.name, knob.default), facts[knob.name]
        if value == own or (knob in shrinker.axes and value < own) or knob.name in spare:
            continue
        moved = space.facts(facts | {knob.name: value - 1 if knob in shrinker.axes else own})
        if space.admits(moved) and any(all(need.value(moved) for need in term) for term in terms):
            yield moved
