"""The log of trials: every case that a unit ran on its target, with its facts, outcome and cost.

Costs are counted in steps, which unlike seconds are the same on every machine. The rest of
diagnosis does not know whether a target compiles, restarts or is slow: it sees only trial costs.
"""

import math
import time
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.errors import ReferenceFailed, Refusal
from kfuzz.core.finding import Symptom
from kfuzz.core.oracle import Expected
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.describe import observed
from kfuzz.engine.diagnose.symptoms import symptom_of
from kfuzz.space.input_values import with_values
from kfuzz.space.signature import Signature

WORK_A_STEP = 25_000  # multiply-adds
# Only matrix code has more work than this in one case, and it does the rest this much faster.
FAST_WORK, FAST_FACTOR = 2**22, 64
CHEAP = 40  # the max steps of a trial that may be run hundreds of times
RESTART = 12
COMPILATION = 100
# A hang takes its whole timeout, and the others end the target's process.
FAILURE_COSTS = {"hang": 60} | dict.fromkeys(
    ("crash", "sanitizer", "overrun", "exception"), RESTART
)
# Where a trial has two calls, the first one's facts have this prefix.
EARLIER = "earlier_"

Calls: TypeAlias = tuple[CaseWithFacts, ...]  # the last call is checked; the others run before it


class BudgetExhausted(Exception):
    """The steps or the seconds of the current part of a diagnosis have run out."""


@dataclass(eq=False)
class Trial:
    calls: Calls
    verdict: Verdict
    breaks: str | None = None  # the rule that a negative case breaks
    cost: int = 0
    # Several fills of the same knobs are not independent evidence, so they share one weight.
    weight: float = 1
    earlier_events: dict[str, bool] = field(default_factory=dict)

    @property
    def case(self) -> CaseWithFacts:
        return self.calls[-1]

    @cached_property
    def symptom(self) -> Symptom | None:
        return symptom_of(self.verdict.failure, self.breaks) if self.verdict.failure else None

    @cached_property
    def facts(self) -> Facts:
        """Everything that a condition can read: knobs, derived facts, events and input values."""
        facts = observed(self.case, self.verdict)
        return facts | as_earlier(self.earlier_facts) if len(self.calls) == 2 else facts

    @property
    def earlier_facts(self) -> Facts:
        return with_values(self.calls[0].facts | self.earlier_events, self.calls[0].inputs)

    @cached_property
    def has_unchecked_output(self) -> bool:
        return any(map(_is_partly_unchecked, self.verdict.expected.values()))


class TrialLog:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self.trials: list[Trial] = []
        self.spent = 0
        self.timed_out = False
        self._limit, self._deadline = math.inf, math.inf
        self._compiled: set[Hashable] = set()
        self._fills: Counter[Hashable] = Counter()

    def add(self, case: CaseWithFacts, verdict: Verdict, breaks: str | None) -> Trial:
        """Record a case that the search ran. It is evidence that costs a diagnosis nothing."""
        trial = Trial((case,), verdict, breaks)
        if self.comparison.jit:
            # The first failure of a set of knobs has full weight, however many fills passed.
            key = self._compile_key(case.facts), verdict.failure is None
            self._fills[key] = fills = self._fills[key] + 1
            trial.weight = weight_of_fills(fills) - weight_of_fills(fills - 1)
        self._note_compiled(trial, fresh=False)
        self.trials.append(trial)
        return trial

    def keep(self, trial: Trial) -> Trial:
        """Record a trial as evidence, and return it."""
        if trial.verdict.failure is None:  # the reference's bounds are most of a trial's memory
            trial.has_unchecked_output  # noqa: B018 (cached while they are there)
            trial.verdict = replace(trial.verdict, expected={})
        self.trials.append(trial)
        return trial

    def cost(self, points: Sequence[Facts], fresh: bool = False) -> int:
        """Return the steps that calls with these facts would take if they passed."""
        fresh = fresh or len(points) > 1
        steps = self.steps_of(points) + RESTART * fresh
        if self.comparison.jit:
            keys = set(map(self._compile_key, points))
            steps += COMPILATION * len(keys if fresh else keys - self._compiled)
        return steps

    def spare_runs(self, points: Sequence[Facts], fresh: bool = False) -> int:
        """Return how many runs on new data cost a third as much as compiling this case."""
        if fresh or len(points) > 1:  # each starts a process, and compiles again
            return 0
        return (self.cost(points) - self.steps_of(points)) // (3 * self.steps_of(points))

    def overhead(self, calls: Calls, fresh: bool) -> int:
        """Return the steps that running these calls again would spend on starting and compiling."""
        points = [call.facts for call in calls]
        return self.cost(points, fresh) - self.steps_of(points) if fresh or len(calls) > 1 else 0

    def steps_of(self, points: Sequence[Facts]) -> int:
        """Return the steps that the calls themselves take, without starting or compiling."""
        work = sum(max(_timed_work(point["work"]), 4 * point["footprint"], 0) for point in points)
        return int(1 + len(points) // 8 + work // WORK_A_STEP)

    def run(self, calls: Calls, breaks: str | None, fresh: bool = False) -> Trial:
        """Run the calls with a short timeout. The caller may `keep` the trial as evidence.

        With `fresh`, or with several calls, they run in a new process.
        """
        self.timed_out = self.timed_out or time.monotonic() > self._deadline
        if self.spent >= self._limit or time.monotonic() > self._deadline:
            raise BudgetExhausted
        with self.comparison.shortened_timeouts():
            return self.run_patiently(calls, breaks, fresh)

    def run_patiently(self, calls: Calls, breaks: str | None, fresh: bool = True) -> Trial:
        """Run the calls without shortening the timeout, even if the budget is spent."""
        comparison, (*earlier, last) = self.comparison, calls
        cost, events = self.cost([call.facts for call in calls], fresh), {}
        try:
            if len(earlier) == 1 and not breaks:
                events = comparison.kernel.expect(earlier[0], comparison.target).events
            if fresh or earlier:
                verdict = comparison.judge_after(earlier, last, breaks)
            else:
                verdict = comparison.judge(last, breaks)
        except (ReferenceFailed, Refusal) as error:  # slicing may put an index out of range
            verdict = Verdict(refused=str(error))
        cost += FAILURE_COSTS.get(verdict.failure.kind, 0) if verdict.failure else 0
        self.spent += cost
        trial = Trial(calls, verdict, breaks, cost, earlier_events=events)
        self._note_compiled(trial, fresh)
        return trial

    def allow(self, seconds: float) -> None:
        """Start the time limit, which stops a slow target before it has used up its steps."""
        self._deadline, self.timed_out = time.monotonic() + seconds, False

    @contextmanager
    def budget(self, steps: float) -> Iterator[None]:
        """End the block quietly once it has spent these steps, or the time is up."""
        outer, self._limit = self._limit, self.spent + steps
        try:
            with suppress(BudgetExhausted):
                yield
        finally:
            self._limit = outer

    def _note_compiled(self, trial: Trial, fresh: bool) -> None:
        if fresh or len(trial.calls) > 1:
            self._compiled.clear()
        if self.comparison.jit:
            self._compiled.update(self._compile_key(call.facts) for call in trial.calls)

    def _compile_key(self, facts: Facts) -> Hashable:
        return knobs_key(self.comparison.space.signature, facts)


def _timed_work(work: int) -> int:
    return min(work, FAST_WORK + (work - FAST_WORK) // FAST_FACTOR) if work > FAST_WORK else work


def weight_of_fills(count: int) -> float:
    """Return how much evidence `count` runs of the same knobs give. One run gives 1."""
    return math.cbrt(count)


def knobs_key(signature: Signature, facts: Facts) -> Hashable:
    """Return a key that is equal for cases which differ only in their data."""
    return tuple(facts[name] for name, knob in signature.knobs.items() if not knob.is_recipe)


def as_earlier(facts: Facts) -> Facts:
    return {EARLIER + name: value for name, value in facts.items()}


def _is_partly_unchecked(expected: Expected) -> bool:
    if expected.low is None:
        return False
    return bool(np.any((expected.low == -np.inf) & (expected.high == np.inf)))
