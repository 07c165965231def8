"""Shrinks a failing trial, by running a list of named passes until none of them makes progress.

The passes work on the concrete tensors. Shrinking Hypothesis's draws instead would make new data at
each step, and so lose any bug that depends on the data.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from kfuzz.engine.diagnose import shrink_knobs
from kfuzz.engine.diagnose.shrink_values import simplify_values
from kfuzz.engine.diagnose.shrinker import Shrinker
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import CHEAP, Trial
from kfuzz.space.conditions import Condition

SHRINK_STEPS = 12_000
# The max number of calls that are shrunk one by one. In a longer sequence probably only the count
# matters, so its calls are made identical.
MAX_SHRUNK_SINGLY = 4


class Pass(NamedTuple):
    run: Callable[[Shrinker], None]
    max_cost: float = math.inf


KNOB_PASSES = (
    Pass(shrink_knobs.reset_knobs),
    Pass(shrink_knobs.bisect_knobs),
    Pass(shrink_knobs.drop_axis),
    Pass(shrink_knobs.merge_axes),
    Pass(shrink_knobs.lower_pairs),
    Pass(shrink_knobs.scan_knobs, CHEAP),
    Pass(shrink_knobs.leap, CHEAP),
)


class Shrunk(NamedTuple):
    trial: Trial
    finished: bool  # if False, a smaller case may fail too


def shrink(
    study: Study, trial: Trial, steps: float = SHRINK_STEPS, needs: Sequence[Condition] = ()
) -> Shrunk:
    """Return the smallest trial found that shows the bug and meets the conditions in `needs`."""
    shrinker, finished = Shrinker(study, trial, needs), False
    with study.log.budget(steps):
        if len(trial.calls) > 1:
            _shrink_sequence(shrinker)
        else:
            run_knob_passes(shrinker)
        # Values matter less, and shrinking those of a very large case can exhaust any budget.
        finished = True
        for place in range(-min(len(shrinker.best.calls), MAX_SHRUNK_SINGLY), 0):
            shrinker.focus(place)
            _shrink_values(shrinker)
    return Shrunk(shrinker.best, finished and not study.log.timed_out)


def run_knob_passes(shrinker: Shrinker) -> None:
    """Run the passes in order, and start again from the first whenever one makes progress."""
    shrinker.look_at_data()
    looked_at = shrinker.best
    while True:
        before = shrinker.best
        for shrink_pass in KNOB_PASSES:
            shrinker.max_cost = shrink_pass.max_cost
            shrink_pass.run(shrinker)
            if shrinker.best is not before:
                break
        else:
            if shrinker.best is looked_at:
                return
            # A large case fails on any data, where a small one may need particular values.
            shrinker.look_at_data()
            looked_at = shrinker.best


def _shrink_values(shrinker: Shrinker) -> None:
    """Shrink values and knobs in turn, since progress on either may allow more on the other."""
    while True:
        shrinker.look_at_data()
        simplify_values(shrinker)
        before = shrinker.best
        run_knob_passes(shrinker)
        if shrinker.best is before:
            return


def _shrink_sequence(shrinker: Shrinker) -> None:
    """Shrink a failure that needs earlier calls, to the fewest and simplest calls that show it."""
    _drop_calls(shrinker)
    if len(calls := shrinker.best.calls) > MAX_SHRUNK_SINGLY:
        plain = (shrinker.variants.plainest(),) * len(calls)
        if shrinker.attempt_calls(plain) or shrinker.attempt_calls((*plain[1:], calls[-1])):
            _drop_calls(shrinker)
            return
    # Shrink the calls together first: a cache keyed by shape goes stale only if shapes match.
    for together in (True, False):
        count = 1 if together else min(len(shrinker.best.calls), MAX_SHRUNK_SINGLY)
        for place in range(-count, 0):
            shrinker.focus(place, together)
            run_knob_passes(shrinker)
        shrinker.focus(-1)
        _drop_calls(shrinker)


def _drop_calls(shrinker: Shrinker) -> None:
    kept = 1
    while kept < len(calls := shrinker.best.calls) and not shrinker.attempt_calls(calls[-kept:]):
        kept *= 2  # the cause is usually a recent call
    run = len(shrinker.best.calls) // 2
    while run:
        start = 0
        while start < len(calls := shrinker.best.calls) - 1:
            end = min(start + run, len(calls) - 1)
            if not shrinker.attempt_calls(calls[:start] + calls[end:]):
                start = end
        run //= 2
