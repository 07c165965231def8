"""Shrinks a failing case: its parameters, its shapes, and then its values.

It works on the concrete tensors. Shrinking the draws instead would make new data at each step, and
so lose any fault that depends on the data.
"""

from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from kfuzz.core.case import CaseWithFacts
from kfuzz.engine.comparison import Verdict
from kfuzz.engine.diagnose.shrink_forms import FormShrinker
from kfuzz.engine.diagnose.shrink_knobs import Shrinker
from kfuzz.engine.diagnose.trials import BudgetExhausted, Trials
from kfuzz.space.conditions import Condition


class Shrunk(NamedTuple):
    case: CaseWithFacts
    verdict: Verdict
    finished: bool  # or else a smaller case may fail too


def shrink(
    trials: Trials, case: CaseWithFacts, verdict: Verdict, needs: Sequence[Condition] = ()
) -> Shrunk:
    """`needs` are conditions on the knobs that the failure is known to need.

    With those it can also leap: from `groups=9` to `group_channels=9`, say, where either fails.
    """
    kind = FormShrinker if trials.comparison.jit else Shrinker
    shrinker = kind(trials, case, verdict, needs)
    with suppress(BudgetExhausted):
        shrinker.run()
    # The values of a very large case can outlast any number of steps, and matter less.
    finished = shrinker.has_least_knobs and not trials.timed_out
    return Shrunk(shrinker.best, shrinker.verdict, finished)
