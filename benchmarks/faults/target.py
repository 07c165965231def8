"""The target that bugs are planted in: a correct kernel whose output each bug may alter."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np

from kfuzz.core.case import Array, Case, CaseWithFacts, Tensors
from kfuzz.core.limits import Limits
from kfuzz.core.oracle import bits
from kfuzz.core.target import Model, Target, Trace
from kfuzz.operators.kernel import expectation
from kfuzz.operators.registry import KERNELS
from kfuzz.space.reading import with_facts


class Plantable(Protocol):
    def output(self, case: CaseWithFacts, correct: Array) -> Array:
        """Return `y` as the buggy kernel computes it, or raise `Fault`. Keep `correct` as it is."""


class BuggyTarget(Target):
    """An in-process target that behaves like `correct`, except for the bugs planted in it."""

    name = "buggy"

    def __init__(self, correct: Target, bugs: Sequence[Plantable]) -> None:
        self.correct, self.bugs = correct, bugs
        self.kernels, self.arithmetic = correct.kernels, correct.arithmetic

    def limits(self, kernel: str) -> Limits:
        return self.correct.limits(kernel)

    def run(self, case: Case, trace: Trace | None = None) -> Tensors:
        correct = self._correct_output(case)
        case, y = with_facts(KERNELS[case.kernel].signature, case), correct.copy()
        for bug in self.active_bugs(case):
            wrong = bug.output(case, correct)
            if wrong.shape != y.shape:  # a wrong shape hides what the other bugs do
                return {"y": wrong}
            np.copyto(y, wrong, where=bits(wrong) != bits(correct))
        return {"y": y}

    def active_bugs(self, case: CaseWithFacts) -> Sequence[Plantable]:
        """Return the bugs that may affect this call."""
        return self.bugs

    def _correct_output(self, case: Case) -> Array:
        if isinstance(self.correct, Model):
            return self.correct.run(case)["y"]
        # This is cached, so the comparison does not evaluate the reference again.
        return expectation(KERNELS[case.kernel], case, self).outputs["y"].value
