"""Detects a target that seems to compile for each new shape or parameter, but lacks `jit`."""

import time
from collections import deque
from statistics import median

from kfuzz.core.case import CaseWithFacts
from kfuzz.engine.comparison import Comparison

CASES = 5  # how many of the latest successful cases are run again
MIN_SECONDS = 0.015  # per case; below this, `jit` would gain little
FACTOR = 3  # how much faster the second run must be


class CompileWatch:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        self._timed: deque[tuple[CaseWithFacts, float]] = deque(maxlen=CASES)

    def note(self, case: CaseWithFacts, seconds: float) -> None:
        self._timed.append((case, seconds))

    def seems_to_compile(self) -> bool:
        """Return whether slow cases run much faster a second time, with new data."""
        # Skip the process's first call, which is slow in any target, and calls to earlier
        # processes, whose compiled code is gone.
        calls = self.comparison.target.earlier_calls()[1:]
        timed = [(case, seconds) for case, seconds in self._timed if case in calls]
        if len(timed) < CASES // 2 + 1 or median(duration for _, duration in timed) < MIN_SECONDS:
            return False
        kernel, slow_again = self.comparison.kernel, 0
        for case, seconds in timed:
            again = kernel.signature.case(case.facts, kernel.strategy.tensors(case.facts, 0))
            began = time.monotonic()
            self.comparison.judge(again)
            slow_again += FACTOR * (time.monotonic() - began) > seconds
            if slow_again > 1:
                return False
        return True
