"""Decides which of a unit's cases to run, among those that are expected to hang."""

from collections import Counter

from kfuzz.core.case import CaseWithFacts
from kfuzz.engine.comparison import Comparison, Verdict
from kfuzz.engine.diagnose.attribution import ExpectedHang

# A short run has few units in which to notice that only some cases of an accepted hang still hang.
# So the first unit always runs the first 8 such cases, and then every third.
FIRST_HANGS, HANG_INTERVAL = 8, 3


class ExpectedHangs:
    def __init__(self, comparison: Comparison, is_first_unit: bool) -> None:
        self.comparison, self.is_first_unit = comparison, is_first_unit
        self._leads: Counter[ExpectedHang] = Counter()  # hangs minus non-hangs
        self._met: Counter[ExpectedHang] = Counter()

    def judge(self, case: CaseWithFacts, breaks: str | None, expected: ExpectedHang) -> Verdict:
        """Run a case that is expected to hang, or skip it if most like it in this unit have hung.

        An acceptance may be stale or too broad, and would then hide other bugs. Each unit checks
        this for itself, so that its result does not depend on what its worker ran before.
        """
        self._met[expected] = met = self._met[expected] + 1
        is_sampled = self.is_first_unit and (met <= FIRST_HANGS or met % HANG_INTERVAL == 0)
        if not expected.is_accepted or (self._leads[expected] > 0 and not is_sampled):
            return Verdict(refused=f"not run, since it would hang {expected.cause}")
        with self.comparison.shortened_timeouts():
            verdict = self.comparison.judge(case, breaks)
        failure = verdict.failure
        if failure and failure.kind == "hang":
            self._leads[expected] += 1
            # A shortened timeout does not prove a hang, so this case counts as unchecked.
            return verdict if failure.site else Verdict(refused=f"it hangs {expected.cause}")
        if verdict.refused is None:
            self._leads[expected] -= 1
        return verdict
