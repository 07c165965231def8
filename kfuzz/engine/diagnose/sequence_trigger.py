"""Learns what each of two calls needs, where the first leaves something that spoils the second."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.finding import Symptom, Trigger
from kfuzz.engine.diagnose.candidates import varied_knobs
from kfuzz.engine.diagnose.probes import Probes
from kfuzz.engine.diagnose.sequence import SequenceTrials
from kfuzz.engine.diagnose.triage import Triage
from kfuzz.engine.diagnose.trials import BudgetExhausted
from kfuzz.engine.search.coverage import Coverage
from kfuzz.space.knobs import Knob
from kfuzz.space.solver import solve

STEPS = 4000  # for each call


def triage_pair(trials: SequenceTrials, coverage: Coverage, symptom: Symptom) -> Trigger | None:
    """Each call is varied while the other stays. None if time ran out before that began."""
    trials.steps = STEPS
    equal = unequal = None
    with suppress(BudgetExhausted):
        knobs = varied_knobs(trials.space)
        equal = [knob.name for knob in knobs if _must_be_equal(trials, knob)]
        unequal = [knob.name for knob in knobs if _must_differ(trials, knob)]
    if equal is None or unequal is None:
        return None

    def learnt(place: int) -> Trigger:
        trials.place, trials.linked, trials.steps = place, equal, STEPS
        return Triage(Probes(trials, trials.calls[place], symptom, ()), coverage, unequal).run()

    trigger = learnt(1)
    trigger.earlier = learnt(0).needs
    trigger.equal, trigger.unequal, trigger.also, trigger.off_by_one = equal, unequal, [], False
    trigger.independent = [name for name in trigger.independent if name not in equal]
    return trigger


def _must_be_equal(trials: SequenceTrials, knob: Knob) -> bool:
    """As with a table that is cached by shape: it fails if both calls move, but not if one does."""
    first, last = (call.facts[knob.name] for call in trials.calls)
    others = _other_values(trials, knob, last)
    if first != last or not others:
        return False
    alone = (_fails_at(trials, knob, first, value) for value in others)
    return not any(alone) and any(_fails_at(trials, knob, value, value) for value in others)


def _must_differ(trials: SequenceTrials, knob: Knob) -> bool:
    """As with a parameter that is read once: any two values fail, unless they are equal."""
    first, last = (call.facts[knob.name] for call in trials.calls)
    if (
        first == last
        or _fails_at(trials, knob, first, first)
        or _fails_at(trials, knob, last, last)
    ):
        return False
    others = _other_values(trials, knob, max(first, last) if knob.is_quantity else first)
    pairs = [(last, first), *pairwise(others)]
    if any(_fails_at(trials, knob, value, value) for value in others):
        return False
    return all(_fails_at(trials, knob, a, b) for a, b in pairs)


def _other_values(trials: SequenceTrials, knob: Knob, value: Any) -> list[Any]:
    if not all(knob.has_effect(call.facts) for call in trials.calls):
        return []
    options = (value + 1, value + 2, value - 1, value - 2) if knob.is_quantity else knob.codes
    allowed = trials.space.allowed[knob.name]
    return [each for each in options or knob.values if each != value and each in allowed][:2]


def _fails_at(trials: SequenceTrials, knob: Knob, first: Any, last: Any) -> bool:
    """With these values of one knob in the two calls, on their own data or on fresh data."""
    calls, points = trials.calls, []
    for call, value in zip(calls, (first, last), strict=True):
        changes = {knob.name: value}
        facts = solve(trials.space, call.facts | changes, trials.rng, keep=changes)
        if facts is None:
            return False
        points.append(facts)
    try:
        return any(map(trials.attempt, _variants(trials, calls, points)))
    finally:
        trials.calls = calls


def _variants(
    trials: SequenceTrials, calls: Sequence[CaseWithFacts], points: Sequence[Facts]
) -> Iterator[list[CaseWithFacts]]:
    pairs = zip(calls, points, strict=True)
    yield [trials.refitted(call, facts, tiled=True) for call, facts in pairs]
    yield [trials.refilled(facts, "plain") for facts in points]
    # A stride shows only where there is room for a second window.
    sizes = trials.kernel.bins.growable
    grown = (facts | {name: 3 * facts[name] + 4 for name in sizes} for facts in points)
    solved = [solve(trials.space, point, trials.rng) for point in grown]
    if all(solved):
        yield [trials.refilled(facts, "plain") for facts in solved if facts]
