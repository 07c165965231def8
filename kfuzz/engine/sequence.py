"""Shrinks a failure that needs earlier calls, to the fewest and plainest calls that show it."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from kfuzz.core.case import Case
from kfuzz.core.casefile import Specimen
from kfuzz.core.signature import Role
from kfuzz.core.solver import solve
from kfuzz.core.space import Space
from kfuzz.engine.lab import Lab, Spent
from kfuzz.engine.pairing import Pairing, Verdict
from kfuzz.engine.shrink import shrink

STEPS = 5000
STEPS_A_START = 3  # every trial needs a fresh process
SHRUNK_SINGLY = 4  # calls. A longer sequence is likely a count, and its calls are made alike.
CONFIRMATIONS = 3


class _SequenceLab(Lab):
    """Tries a variant in the place of one of the calls."""

    calls: list[Specimen]
    place = -1
    together = False  # the other calls follow, in each knob where they were equal to this one

    def judge(self, specimen: Specimen) -> Verdict:
        *earlier, last = (each.case for each in self.sequence_with(specimen))
        self.steps -= STEPS_A_START + len(earlier) // 8
        return self.pairing.judge_after(earlier, last, self.breaks)

    def sequence_with(self, variant: Specimen) -> list[Specimen]:
        calls = [self._following(each, variant) if self.together else each for each in self.calls]
        calls[self.place] = variant
        return calls

    def _following(self, call: Specimen, variant: Specimen) -> Specimen:
        old = self.calls[self.place].facts
        knobs = (name for name, knob in self.space.knobs.items() if knob.role is not Role.RECIPE)
        moved = {n: variant.facts[n] for n in knobs if call.facts[n] == old[n] != variant.facts[n]}
        self.rng.seed(0)  # the same variant must give the same sequence again
        facts = solve(self.space, call.facts | moved, self.rng) if moved else None
        return self.refitted(call, facts) if facts else call

    def attempt(self, calls: list[Specimen]) -> bool:
        """Keeps these calls if they fail."""
        before, self.calls, self.place, self.together = self.calls, calls, -1, False
        failed = False
        try:
            failed = self.trial(calls[-1])[0]
        finally:
            self.calls = calls if failed else before
        return failed


def shortest_sequence(
    pairing: Pairing,
    space: Space,
    earlier: Sequence[Case],
    last: Specimen,
    same: Callable[[Verdict], bool],
    seconds: float,
) -> tuple[list[Specimen], Verdict, bool] | None:
    """The calls with the failing one last, its verdict, and whether the budget sufficed.

    None if the failure does not come back every time.
    """
    lab = _SequenceLab(pairing, space, lambda _, verdict: same(verdict), STEPS, seconds)
    signature = pairing.kernel.signature
    read = (Specimen(case, space.facts(signature.facts_of(case))) for case in earlier)
    lab.calls = [*(each for each in read if signature.admits(each.facts)), last]
    if not lab.trial(last)[0]:
        return None
    finished = False
    with suppress(Spent):
        _drop_calls(lab)
        for together in (True, False, True):
            _shrink_calls(lab, together)
            _drop_calls(lab)
        finished = True
    calls, lab.place, lab.together = lab.calls, -1, False
    with pairing.hurrying():
        repeats = all(same(lab.judge(calls[-1])) for _ in range(CONFIRMATIONS))
    return (calls, verdict, finished) if repeats and same(verdict := lab.judge(calls[-1])) else None


def _drop_calls(lab: _SequenceLab) -> None:
    kept = 1
    while kept < len(lab.calls) and not lab.attempt(lab.calls[-kept:]):
        kept *= 2  # the cause is usually a recent call
    run = len(lab.calls) // 2
    while run:
        start = 0
        while start < len(lab.calls) - 1:
            end = min(start + run, len(lab.calls) - 1)
            if not lab.attempt(lab.calls[:start] + lab.calls[end:]):
                start = end
        run //= 2


def _shrink_calls(lab: _SequenceLab, together: bool) -> None:
    count = len(lab.calls)
    if count > SHRUNK_SINGLY and (plainest := solve(lab.space, {}, lab.rng)):
        plain = [lab.refilled(plainest, "plain")] * count
        if lab.attempt(plain) or lab.attempt([*plain[1:], lab.calls[-1]]):
            return
    for place in reversed(range(count)[-1 if together else -SHRUNK_SINGLY :]):
        lab.place, lab.together = place, together
        small, _ = shrink(lab, lab.calls[place], Verdict())
        lab.calls = lab.sequence_with(small)
