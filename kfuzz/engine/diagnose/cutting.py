"""Cuts down a large failing case before it is diagnosed, in as few trials as it can.

Normal shrinking stores the case and runs it hundreds of times. This only shortens the axes, each by
bisection, and tries each length once.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from random import Random

from kfuzz.core import tensors
from kfuzz.core.case import CaseWithFacts, Facts
from kfuzz.core.finding import Trigger
from kfuzz.engine.diagnose.shrink_values import MAX_EDITED
from kfuzz.engine.diagnose.study import Study
from kfuzz.engine.diagnose.trials import CHEAP, BudgetExhausted, Trial
from kfuzz.engine.search.growing import twins_of
from kfuzz.space.large_inputs import redrawn
from kfuzz.space.parts import MAX_WHOLE
from kfuzz.space.solver import solve

# An axis keeps its remainder by this tile, on which a whole-tile path or a tail may depend.
TILE = 128
JUST_PAST = 1.1


def is_large(study: Study, trial: Trial) -> bool:
    return study.log.steps_of([trial.case.facts]) > CHEAP


def is_too_large_to_study(trial: Trial) -> bool:
    return bool(trial.case.facts["footprint"] > MAX_WHOLE)


def compacted(study: Study, trial: Trial) -> Trial:
    """Return the failure with its large inputs made by a recipe, if it still fails then."""
    case, inputs = trial.case, dict(trial.case.inputs)
    for place, (name, array) in enumerate(case.inputs.items()):
        if array.size > MAX_EDITED and not tensors.is_compact(array):
            inputs[name] = redrawn(array, place)
    if all(inputs[name] is array for name, array in case.inputs.items()):
        return trial
    calls = (study.space.signature.case(case.facts, inputs),)
    # This one trial runs however late it is, or the finding would store megabytes of data.
    again = study.log.run_patiently(calls, trial.breaks, study.isolated)
    return again if study.shows(again) else trial


class Cutter:
    def __init__(self, study: Study, trial: Trial) -> None:
        self.study, self.space, self.best = study, study.space, trial
        self.passed: list[Facts] = []

    def run(self) -> Trial:
        """Return the smallest failure found before it became cheap, or the time ran out."""
        longest_first = sorted(self.space.signature.axes, key=lambda n: (-self._facts[n], n))
        with suppress(BudgetExhausted):
            for name in longest_first:
                if is_large(self.study, self.best) and self._facts[name] > 1:
                    self._shorten(name)
                if is_too_large_to_study(self.best) and self.trigger():
                    break  # no axis can be much shorter, and each trial takes seconds
        return self.best

    def trigger(self) -> Trigger | None:
        """Return a size limit that the failure is just past, and no smaller case that passed is."""
        sizes = self.space.signature.sizes
        for size in (*sizes.products.values(), *sizes.lengths.values()):
            value = size.value(self._facts)
            edge = 2 ** max((value - 1).bit_length() - 1, 0)
            passing = max(map(size.value, self.passed), default=math.inf)
            if passing <= edge < value <= JUST_PAST * edge:
                return Trigger([f"{size.name or f'({size})'} > {edge}"])
        return None

    @property
    def _facts(self) -> Facts:
        return self.best.case.facts

    def _shorten(self, name: str) -> None:
        length, allowed = self._facts[name], self.space.allowed[name]
        if self._fails_at(name, allowed[0]):
            return
        same_remainder = range((length - 1) % TILE + 1, length, TILE)
        lengths: Sequence[int] = [n for n in same_remainder if n in allowed and n > allowed[0]]
        # Most bugs need few tiles. Otherwise the case may already be just past the bug's limit.
        places = iter((0, len(lengths) // 2 - 1, -1))
        while lengths and is_large(self.study, self.best):
            place = next(places, len(lengths) // 2) % len(lengths)
            lengths = (
                lengths[:place] if self._fails_at(name, lengths[place]) else lengths[place + 1 :]
            )

    def _fails_at(self, name: str, length: int) -> bool:
        changes = dict.fromkeys((name, *twins_of(self.space, self._facts, name)), length)
        facts = solve(self.space, self._facts | changes, Random(0), keep=[name])
        if facts is None or facts[name] != length or facts["work"] > self._facts["work"]:
            return False
        for case in self._cases_at(facts):
            trial = self.study.run((case,))
            if shows := self.study.shows(trial):
                self.best = trial
                return True
        if shows is False:
            self.passed.append(facts)
        return False

    def _cases_at(self, facts: Facts) -> Iterator[CaseWithFacts]:
        variants = self.study.variants
        yield variants.refilled(facts)
        if facts["footprint"] <= MAX_WHOLE:  # the bug may need the old values
            yield variants.refitted(self.best.case, facts)
