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
from kfuzz.space.conditions import Condition
from kfuzz.space.knobs import Knob
from kfuzz.space.solver import solve

FIRST_STEPS = 2000  # for the relations between the calls, and for choosing partners
STEPS = 4000  # for the trigger of each call
MOST_CROSSED = 24  # pairs of calls that are tried against one condition
MOST_PARTNERS = 16


def triage_pair(trials: SequenceTrials, coverage: Coverage, symptom: Symptom) -> Trigger | None:
    """Each call is varied in turn. None if time ran out before that began.

    The other call is not held at its shrunk case, which shows the fault only just. A trigger learnt
    against that one alone would describe its values.
    """
    trials.steps, calls = FIRST_STEPS, trials.calls
    try:
        knobs = varied_knobs(trials.space)
        equal = [knob.name for knob in knobs if _must_be_equal(trials, knob)]
        unequal = [knob.name for knob in knobs if _must_differ(trials, knob)]
        variants = () if equal else trials.roomy_variants(calls[1])
        lasts = [each for each in variants if trials.attempt([calls[0], each])]
    except BudgetExhausted:
        return None
    finally:
        trials.calls = calls

    def triage_of(place: int, partners: Sequence[CaseWithFacts]) -> Triage:
        trials.place, trials.linked, trials.partners, trials.steps = place, equal, partners, STEPS
        return Triage(Probes(trials, calls[place], symptom, ()), coverage, unequal)

    of_first = triage_of(0, lasts)
    of_first.run()
    trials.steps, trials.partners, firsts = FIRST_STEPS, (), []
    with suppress(BudgetExhausted):
        if not (equal or unequal):
            firsts = _strongest(trials, [each.case for each in of_first.failures()], calls[1])
    trials.calls = calls
    of_last = triage_of(1, firsts)
    of_last.run()
    trials.steps, trials.partners = STEPS, ()
    with suppress(BudgetExhausted):
        if not equal:
            _drop_needs_of_one_partner(trials, [of_first, of_last], 0)
            _drop_needs_of_one_partner(trials, [of_first, of_last], 1)
    trials.calls = calls
    earlier, trigger = of_first.trigger().needs, of_last.trigger()
    trigger.earlier, trigger.equal, trigger.unequal = earlier, equal, unequal
    trigger.also, trigger.off_by_one = [], False
    trigger.independent = [name for name in trigger.independent if name not in equal]
    return trigger


def _drop_needs_of_one_partner(
    trials: SequenceTrials, triages: Sequence[Triage], place: int
) -> None:
    """Drops the conditions on one call that are not needed beside other variants of the other.

    A stale shift shows wherever the two shifts differ. Beside a last call with no shift, the first
    one seems to need a dtype that has one.
    """
    ours, theirs = triages[place], triages[1 - place]
    partners = [each.case for each in theirs.failures()]
    for need in list(ours.needs) if partners else ():
        rest = [each for each in ours.needs if each is not need]
        outside = [each.case for each in ours.samples_meeting([*rest, need.negated])]
        strikes = 0
        for case in trials.rng.sample(outside, min(len(outside), MOST_CROSSED)):
            calls = [trials.rng.choice(partners)] * 2
            calls[place] = case
            needs = [theirs.needs] * 2
            needs[place] = rest
            firm = [
                list(filter(triage.firmness.is_firm, each))
                for triage, each in zip(triages, needs, strict=True)
            ]
            strikes += _fails_only_with(trials, calls, firm)
            if strikes == 2:  # one alone may be an accident
                ours.needs = rest
                break


def _fails_only_with(
    trials: SequenceTrials, calls: list[CaseWithFacts], needs: Sequence[Sequence[Condition]]
) -> bool:
    """Whether the last call fails, but neither alone nor without any of each call's `needs`.

    That keeps another fault from counting as this one.
    """
    if not any(needs) or not trials.attempt(calls) or trials.attempt(calls[1:]):
        return False
    for place, conditions in enumerate(needs):
        trials.calls, trials.place = calls, place
        if conditions and not trials.depends_on(calls[place], conditions):
            return False
    return True


def _strongest(
    trials: SequenceTrials, firsts: list[CaseWithFacts], last: CaseWithFacts
) -> list[CaseWithFacts]:
    """Of these earlier calls, some that spoil the last one on random data as well as on its own."""
    tried = trials.rng.sample(firsts, min(len(firsts), MOST_PARTNERS))
    return [
        first
        for first in tried
        if trials.attempt([first, trials.refilled(last.facts, "plain")])
        and trials.attempt([first, last])
    ]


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
