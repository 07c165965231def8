"""Shrinks a failure that needs earlier calls, to the fewest and plainest calls that show it."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from random import Random

import numpy as np

from kfuzz.core.case import Case, CaseWithFacts
from kfuzz.core.dtypes import dtype_of
from kfuzz.core.errors import Refusal
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.candidates import varied_knobs
from kfuzz.engine.diagnose.shrink import shrink
from kfuzz.engine.diagnose.trials import BudgetExhausted, IsSame, Trials
from kfuzz.space.solver import solve
from kfuzz.space.space import Space

STEPS = 5000
STEPS_A_START = 3  # every trial needs a fresh process
SHRUNK_SINGLY = 4  # calls. A longer sequence is likely a count, and its calls are made alike.
CONFIRMATIONS = 3


class SequenceTrials(Trials):
    """Tries a variant in the place of one of the calls."""

    shows_whole_error = False  # what the least earlier call leaves behind may be off by only one
    calls: list[CaseWithFacts]
    place = -1
    linked: Collection[str] = ()  # the other calls follow in these knobs, where they were equal
    partners: Sequence[CaseWithFacts] = ()  # of two calls, any of these stands for the other one

    def judge(self, case: CaseWithFacts) -> Verdict:
        *earlier, last = self.sequence_with(case)
        self.steps -= STEPS_A_START + len(earlier) // 8
        verdict = self.comparison.judge_after(earlier, last, self.breaks)
        if case is last or self.breaks:
            return verdict
        try:  # what happened to the data of the call that is varied
            return replace(verdict, events=self.kernel.expect(case, self.comparison.target).events)
        except Refusal as refusal:
            return Verdict(refused=str(refusal))

    def sequence_with(self, variant: CaseWithFacts) -> list[CaseWithFacts]:
        calls = [self._following(each, variant) for each in self.calls]
        if self.partners:
            calls = [self.rng.choice(self.partners)] * 2
        calls[self.place] = variant
        return calls

    def _following(self, call: CaseWithFacts, variant: CaseWithFacts) -> CaseWithFacts:
        old = self.calls[self.place].facts
        new = variant.facts
        moved = {
            name: new[name] for name in self.linked if call.facts[name] == old[name] != new[name]
        }
        if not moved:
            return call
        rng, self.rng = self.rng, Random(0)  # the same variant must give the same sequence again
        facts = solve(self.space, call.facts | moved, self.rng)
        followed = self.refitted(call, facts, tiled=True) if facts else call
        self.rng = rng
        return followed

    def roomy_variants(self, call: CaseWithFacts) -> Iterator[CaseWithFacts]:
        """The call on larger sizes and by each recipe, where a fault has more chance to show."""
        sizes = {name: 2 * call.facts[name] + 4 for name in self.kernel.bins.growable}
        facts = solve(self.space, call.facts | sizes, self.rng) or call.facts
        for name in self.space.recipes[:1]:
            yield from (self.refilled(facts | {name: each}) for each in self.space.allowed[name])
        # A clamp that is off by one shows only at an end of the type, which any recipe may miss.
        roomy = self.refilled(facts, "plain")
        name, array = next(iter(roomy.inputs.items()))
        if (dtype := dtype_of(array)).is_integer:
            for end in (dtype.lowest, dtype.highest):
                yield replace(roomy, inputs=roomy.inputs | {name: np.full_like(array, end)})

    def attempt(self, calls: list[CaseWithFacts]) -> bool:
        """Keeps these calls if they fail."""
        before, self.calls, self.place, self.linked = self.calls, calls, -1, ()
        failed = False
        try:
            failed = self.trial(calls[-1])[0]
        finally:
            self.calls = calls if failed else before
        return failed


def shortest_sequence(
    comparison: Comparison,
    space: Space,
    earlier: Sequence[Case],
    last: CaseWithFacts,
    same: IsSame,
    seconds: float,
) -> tuple[list[CaseWithFacts], Verdict, bool] | None:
    """The calls with the failing one last, its verdict, and whether the time sufficed.

    None if the failure does not come back every time.
    """
    trials = SequenceTrials(comparison, space, same, STEPS, seconds)
    signature = comparison.kernel.signature
    read = map(space.with_facts, earlier)
    trials.calls = [*(each for each in read if signature.admits(each.facts)), last]
    if not trials.trial(last)[0]:
        return None
    with suppress(BudgetExhausted):
        _drop_calls(trials)
        for together in (True, False):
            _shrink_calls(trials, together)
            _drop_calls(trials)
        if len(trials.calls) == 2 and _lower_with_new_data(trials):
            _shrink_calls(trials, together=False)
        _shrink_calls(trials, together=True)
        _drop_calls(trials)
    calls, trials.place, trials.linked = trials.calls, -1, ()
    with comparison.shortened_timeouts():
        repeats = all(same(calls[-1], trials.judge(calls[-1])) for _ in range(CONFIRMATIONS))
    if not repeats:
        return None
    verdict = trials.judge(calls[-1])  # with the target's whole timeout
    return (calls, verdict, not trials.timed_out) if same(calls[-1], verdict) else None


def _drop_calls(trials: SequenceTrials) -> None:
    kept = 1
    while kept < len(trials.calls) and not trials.attempt(trials.calls[-kept:]):
        kept *= 2  # the cause is usually a recent call
    run = len(trials.calls) // 2
    while run:
        start = 0
        while start < len(trials.calls) - 1:
            end = min(start + run, len(trials.calls) - 1)
            if not trials.attempt(trials.calls[:start] + trials.calls[end:]):
                start = end
        run //= 2


def _lower_with_new_data(trials: SequenceTrials) -> bool:
    """What the first call leaves may show only on values that the last one no longer has."""
    before = trials.calls
    for knob in varied_knobs(trials.space):
        first, last = trials.calls
        if knob.is_quantity and abs(gap := first.facts[knob.name] - knob.default) > 1:
            change = {knob.name: knob.default + gap // abs(gap)}
            if facts := solve(trials.space, first.facts | change, trials.rng, keep=change):
                lower = trials.refitted(first, facts)
                any(trials.attempt([lower, each]) for each in trials.roomy_variants(last))
    return trials.calls is not before


def _shrink_calls(trials: SequenceTrials, together: bool) -> None:
    count = len(trials.calls)
    if count > SHRUNK_SINGLY and (plainest := solve(trials.space, {}, trials.rng)):
        plain = [trials.refilled(plainest, "plain")] * count
        if trials.attempt(plain) or trials.attempt([*plain[1:], trials.calls[-1]]):
            return
    # When the calls move together, shrinking the last one shrinks them all.
    first = count - 1 if together else max(count - SHRUNK_SINGLY, 0)
    for place in reversed(range(first, count)):
        trials.place = place
        trials.linked = [knob.name for knob in varied_knobs(trials.space)] if together else ()
        small = shrink(trials, trials.calls[place], Verdict()).case
        trials.calls = trials.sequence_with(small)
